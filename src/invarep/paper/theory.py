"""Theorem 6: how far the objective on a sample can be from its true value."""

import math

from invarep._errors import InputError
from invarep.paper.protocol import check_count

A = 0.22
"""The constant of the paper's proof, which divides the error among three U-statistics."""


def error_bound(
    n_rows: int, n_components: int, *, max_square: float = 1.0, delta: float = 0.05
) -> float:
    """Return Theorem 6's bound, r M sqrt(log(6 / delta) / (a^2 n)) with a = 0.22.

    With probability at least 1 - delta, the objective (1 - tau) dep(z, y) - tau dep(z, s) on
    `n_rows` rows is this close to its true value, up to a term of order 1 / n.

    The encoder must be fixed before the rows are drawn, so the bound is for held-out rows. The
    paper also states it for a fitted encoder's training rows, where it can fail. The kernels on y
    and s must be at most 1, whereas `invarep.metrics.dep` scales them to total variance 1.

    Parameters
    ----------
    n_rows : int
    n_components : int
        r, the number of columns of z.
    max_square : float, default=1.0
        M, a bound on the square of every entry of z.
    delta : float, default=0.05

    Examples
    --------
    >>> round(error_bound(10_000, 1), 3)
    0.099
    """
    check_count("n_rows", n_rows, least=2)
    check_count("n_components", n_components)
    if not max_square >= 0:
        raise InputError(f"max_square cannot be {max_square!r}. Pass the largest square in z.")
    if not 0 < delta < 1:
        raise InputError(f"delta cannot be {delta!r}. Pass a probability between 0 and 1.")
    return n_components * max_square * math.sqrt(math.log(6 / delta) / (A**2 * n_rows))
