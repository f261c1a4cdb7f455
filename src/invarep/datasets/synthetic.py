"""The synthetic distribution of Sadeghi, Dehdashtian and Boddeti (TMLR 2022)."""

from typing import Literal

import numpy as np
import polars as pl

from invarep._errors import check_choice
from invarep.datasets.dataset import Dataset, check_n_rows

NOISE = 0.005
THRESHOLD = 0.9383
"""The median of cos(pi U / 6), so that the 16 classes are equally likely."""


def make_synthetic(
    n_rows: int = 18_000,
    random_state: int = 0,
    *,
    task: Literal["classification", "regression"] = "classification",
) -> Dataset:
    """Draw the paper's synthetic data.

    With U and N standard normal in four dimensions and c = cos(pi U / 6)::

        x = c + 0.005 N        s = (sin(pi U_1 / 6), sin(pi U_2 / 6), c_3, c_4)

    The first two columns of s are uncorrelated with x, but not independent of it.

    Parameters
    ----------
    n_rows : int, default=18000
        The paper uses three splits of 6,000.
    random_state : int, default=0
    task : {"classification", "regression"}, default="classification"
        The target is the 16 classes that the four bits c > 0.9383 spell, or the two columns
        (c_1, c_3). The second is this project's choice.

    Returns
    -------
    Dataset
        `X` and `sensitive_features` have shape (n_rows, 4).

    Examples
    --------
    >>> make_synthetic(1000).y.n_unique()
    16
    """
    check_n_rows(n_rows)
    check_choice("task", task, ("classification", "regression"))
    u, noise = np.random.default_rng(random_state).standard_normal((2, n_rows, 4))
    sines, c = np.sin(np.pi * u / 6), np.cos(np.pi * u / 6)
    X = pl.DataFrame(c + NOISE * noise, schema=["x1", "x2", "x3", "x4"], orient="row")
    s = pl.DataFrame({"s1": sines[:, 0], "s2": sines[:, 1], "s3": c[:, 2], "s4": c[:, 3]})
    y = (
        pl.Series("y", (c > THRESHOLD) @ np.array([8, 4, 2, 1]))
        if task == "classification"
        else pl.DataFrame({"y1": c[:, 0], "y2": c[:, 2]})
    )
    return Dataset(X, y, s, frame=X.hstack(s).hstack(pl.DataFrame(y)))
