"""The rows on which the paper's experiments train, tune and report, and their labels' kernels."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from invarep._errors import check_choice
from invarep._typing import Array
from invarep.data.groups import Grouping
from invarep.datasets import fetch_adult, make_synthetic
from invarep.kernel.choice import LabelKernel
from invarep.kernel.features import Landmarks
from invarep.paper.protocol import TASKS, Task

SYNTHETIC_ROWS = (6_000, 6_000, 6_000)
ADULT_ROWS = (25_222, 10_000, 10_000)

TOLERANCE = 1e-6
"""No entry of a Gaussian kernel's matrix, which is at most 1, is missed by more."""


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """The training, validation or test rows of a task.

    Attributes
    ----------
    X : ndarray of shape (n_rows, n_features)
        Numeric columns standardised on the training rows, and categories one-hot.
    y : ndarray of shape (n_rows,) or (n_rows, 2)
        Class codes from 0, or the two columns of the regression task.
    s : ndarray of shape (n_rows, n_sensitive)
        The sensitive attribute as numbers. On Adult, indicators of race and then of sex.
    groups : ndarray of shape (n_rows,), or None
        On Adult, a code from 0 for each combination of race and sex.
    table : polars.DataFrame
        The features as they came, for a method that encodes them itself.
    """

    X: Array
    y: Array
    s: Array
    groups: Array | None
    table: pl.DataFrame

    @property
    def sensitive(self) -> Array:
        """The groups where there are any, and `s` otherwise."""
        return self.s if self.groups is None else self.groups


@dataclass(frozen=True, eq=False)
class Splits:
    """One seed's rows of a task. Iterating gives the training, validation and test `Rows`."""

    task: Task
    seed: int
    train: Rows
    validation: Rows
    test: Rows

    def __iter__(self) -> Iterator[Rows]:
        return iter((self.train, self.validation, self.test))


def load_splits(
    task: Task, seed: int = 0, *, folder: str | os.PathLike[str] | None = None
) -> Splits:
    """Return the rows that `invarep reproduce` uses for a task and a seed.

    Parameters
    ----------
    task : {"synthetic-regression", "synthetic-classes", "adult"}
        The synthetic tasks have 6,000 rows a split. Adult has 25,222, 10,000 and 10,000, and its
        features are all 14 attributes, race and sex among them.
    seed : int, default=0
        The stored results use 0 to 4.
    folder : path, optional
        Where the Adult files are, as for `invarep.datasets.fetch_adult`.

    Returns
    -------
    Splits

    Examples
    --------
    >>> train, validation, test = load_splits("synthetic-classes")
    >>> train.X.shape, train.y.shape, train.s.shape
    ((6000, 4), (6000,), (6000, 4))
    """
    check_choice("task", task, TASKS)
    table, y, s, groups = _adult(folder) if task == "adult" else _synthetic(task, seed)
    sizes = ADULT_ROWS if task == "adult" else SYNTHETIC_ROWS
    parts = np.split(np.random.default_rng(seed).permutation(len(y)), np.cumsum(sizes))[:3]
    X = encoded(table, table[parts[0]])
    train, validation, test = (
        Rows(X[rows], y[rows], s[rows], None if groups is None else groups[rows], table[rows])
        for rows in parts
    )
    return Splits(task, seed, train, validation, test)


def standardized(values: Array, train: Array) -> Array:
    """Scale columns by the mean and spread of the training rows. Constant ones are only centred."""
    spread = train.std(axis=0, dtype=np.float64)
    return (values - train.mean(axis=0, dtype=np.float64)) / np.where(spread > 0, spread, 1)


def encoded(table: pl.DataFrame, train: pl.DataFrame) -> Array:
    """Standardise the numbers, and make one column of each category that the training rows have."""
    return np.column_stack([_encoded(column, train[column.name]) for column in table])


def _synthetic(task: Task, seed: int) -> tuple[pl.DataFrame, Array, Array, Array | None]:
    rows = sum(SYNTHETIC_ROWS)
    data = make_synthetic(
        rows, seed, task="regression" if task == "synthetic-regression" else "classification"
    )
    return data.X, data.y.to_numpy(), data.sensitive_features.to_numpy(), None


def _adult(
    folder: str | os.PathLike[str] | None,
) -> tuple[pl.DataFrame, Array, Array, Array | None]:
    data = fetch_adult(folder)
    s = data.sensitive_features
    y = (data.frame["income"] == ">50K").cast(pl.Int64).to_numpy()
    indicators = s.to_dummies().cast(pl.Float64).to_numpy()
    return data.frame.drop("income"), y, indicators, Grouping.of(s).codes(s)


def _encoded(column: pl.Series, train: pl.Series) -> Array:
    if column.dtype.is_numeric():
        return standardized(column.to_numpy(), train.to_numpy())
    return np.column_stack([(column == level).to_numpy() for level in train.unique().sort()])


def label_features(
    values: Array,
    kernel: LabelKernel = "gaussian",
    bandwidth: float | None = None,
    most: int | None = None,
) -> Array:
    """Features whose inner products are the paper's kernel on y or s.

    They are centred, with total variance 1. Class codes are one-hot under either kernel.
    """
    if values.ndim == 1:
        features = np.eye(values.max() + 1)[values]
    else:
        features = standardized(values, values)
        if kernel == "gaussian":
            sigma = bandwidth or common_bandwidth(values)
            features = Landmarks.pick(features, sigma, most=most, tolerance=TOLERANCE)(features)
    features -= features.mean(axis=0)
    return features / np.sqrt(features.var(axis=0).sum())


def common_bandwidth(values: Array) -> float:
    """The bandwidth that `metrics.dep` gives these columns once they are standardised."""
    return float(np.sqrt(values[0].size))
