"""Choosing the regularisation from moments alone.

Moments here are those of [phi_x, raw label columns], and `targets` maps the latter to what is
to be predicted.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import blas, lapack

from invarep._typing import Array
from invarep.core.moments import Moments
from invarep.core.ridge import Whitener

FOLDS = 5
WIDEST_FOLDED = 3000
ENOUGH_HELD_OUT = 10_000
"""Held-out rows beyond this no longer move the choice of gamma."""

MOST_TARGETS = 64
"""Columns whose errors are added up to judge a gamma. With more, solving outweighs factorising."""

BALANCING_ROUNDS = 2
PRIOR_FEATURES = 3
"""A part's weight is drawn to the common one as if by this many average features."""


def folds_needed(n_rows: int, width: int) -> int:
    """How many of the folds to hold out in turn. Each costs a width-by-width matrix."""
    return 1 if width > WIDEST_FOLDED else min(FOLDS, -(-ENOUGH_HELD_OUT * FOLDS // n_rows))


def fold_numbers(draws: Array, n_held_out: int) -> Array:
    """Turn uniform draws into folds. Those that are never held out share the last number."""
    return np.minimum((draws * FOLDS).astype(int), n_held_out)


def balance_parts(
    total: Moments, targets: Array, widths: Sequence[int], n_rows: int, precision: float
) -> Array:
    """Return a relative penalty for each feature, the same within each part of the kernel.

    One column may need its finest steps while another's only fit noise. This is MacKay's evidence
    update: a part's penalty is its effective number of features over its squared coefficients.
    """
    x, labels = slice(-len(targets)), slice(-len(targets), None)
    covariance = total.covariance(x, x, _dtype(precision))
    cross = total.covariance(x, labels) @ targets
    variance = np.sum(targets * (total.covariance(labels, labels) @ targets))
    part = np.repeat(np.arange(len(widths)), widths)
    gamma, penalties = 1 / n_rows, np.ones(len(part))
    for _ in range(BALANCING_ROUNDS):
        whitener = Whitener.of(covariance, gamma, precision, penalties)
        w = whitener.solve(cross.astype(covariance.dtype))
        invert = lapack.get_lapack_funcs("trtri", (covariance,))
        inverse = invert(whitener.factor, lower=True, overwrite_c=True)[0]
        shrunk = whitener.gamma * penalties * np.einsum("ij,ij->j", inverse, inverse)
        used = np.bincount(part, np.maximum(1 - shrunk, 0))
        residual = max(variance - np.sum(w * cross), 0.01 * variance)
        energy = np.bincount(part, np.sum(w**2, axis=1)) * n_rows / (residual or 1)
        if not (used.sum() and energy.sum()):
            break
        gamma = used.sum() / energy.sum()
        penalties = ((used + PRIOR_FEATURES) / (gamma * energy + PRIOR_FEATURES))[part]
    return penalties / np.exp(np.log(penalties).mean())


def choose_gammas(
    held_out: Sequence[Moments],
    total: Moments,
    targets: Sequence[Array],
    n_rows: int,
    precision: float,
    penalties: Array | float = 1,
) -> list[float]:
    """For each set of targets, the gamma whose ridge regression best predicts held-out folds.

    Both the regression and its error are functions of moments, so no row is read again. The
    searches walk on one grid, and share its factorisations.
    """
    targets = [_sketched(columns) for columns in targets]
    owners = np.repeat(np.arange(len(targets)), [columns.shape[1] for columns in targets])
    scale = float(np.diag(total.scatter)[: -len(targets[0])].sum() / total.weight) or 1.0
    splits = [
        _Split.of(total, fold, np.hstack(targets), _dtype(precision))
        for fold in held_out
        if 0 < fold.weight < total.weight * (1 - precision)
    ]

    def gamma_at(step: float) -> float:
        return scale * 10 ** (step / 2)

    @cache
    def errors(step: int) -> Array:
        by_split = (split.errors(gamma_at(step), precision, penalties) for split in splits)
        return np.bincount(owners, sum(by_split, np.zeros(len(owners))), len(targets))

    lowest = int(2 * np.log10(precision)) - 2
    start = max(-round(2 * np.log10(n_rows)), lowest + 1)
    return [gamma_at(_descend(errors, which, start, lowest, 2)) for which in range(len(targets))]


@dataclass(frozen=True)
class _Split:
    """A regression on some rows, to be judged on others. No more precise than their moments."""

    covariance: Array
    cross: Array
    held_covariance: Array
    held_cross: Array
    held_share: float

    @classmethod
    def of(cls, total: Moments, held: Moments, targets: Array, dtype: DTypeLike) -> Self:
        x, labels = slice(-len(targets)), slice(-len(targets), None)
        regression, test = (
            (part.covariance(x, x, dtype), (part.covariance(x, labels) @ targets).astype(dtype))
            for part in (total - held, held)
        )
        return cls(*regression, *test, held.weight / total.weight)

    def errors(self, gamma: float, precision: float, penalties: Array | float) -> Array:
        """Each target's squared error, less that of predicting the mean."""
        w = Whitener.of(self.covariance, gamma, precision, penalties).solve(self.cross)
        # NumPy and SciPy each ship a BLAS. Going back and forth makes their threads fight.
        product = blas.get_blas_funcs("gemm", (w,))(1, self.held_covariance.T, w)
        return self.held_share * np.einsum(
            "ij,ij->j", w, product - 2 * self.held_cross, dtype=float
        )


def _sketched(targets: Array) -> Array:
    """At most MOST_TARGETS random mixtures, whose squared errors have the same expected sum."""
    if targets.shape[1] <= MOST_TARGETS:
        return targets
    signs = np.random.default_rng(0).choice([-1, 1], (targets.shape[1], MOST_TARGETS))
    return targets @ signs / np.sqrt(MOST_TARGETS)


def _dtype(precision: float) -> DTypeLike:
    return np.float32 if precision >= np.finfo(np.float32).eps else np.float64


def _descend(
    errors: Callable[[int], Array], which: int, start: int, lowest: int, highest: int
) -> float:
    """Walk downhill over the integers, then take the vertex of a parabola through three."""

    def rise(step: int) -> float:
        return float(errors(step)[which] - errors(at)[which])

    at = start
    while at > lowest and rise(at - 1) < 0:
        at -= 1
    while at < highest and rise(at + 1) < 0:
        at += 1
    if at in (lowest, highest):
        return at
    left, right = rise(at - 1), rise(at + 1)
    return at + (left - right) / (2 * (left + right) or 1)
