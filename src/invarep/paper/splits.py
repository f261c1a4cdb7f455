"""The rows on which the paper's experiments train, tune and report, and their labels' kernels."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl

from invarep._errors import check_choice
from invarep._typing import Array
from invarep.data.groups import Grouping
from invarep.datasets import fetch_adult, make_synthetic
from invarep.kernel.choice import LabelKernel
from invarep.kernel.features import Landmarks
from invarep.metrics import dep
from invarep.paper.protocol import TASKS, Task

# The rows on which the paper's experiments train, tune and report.

SYNTHETIC_ROWS = (6_000, 6_000, 6_000)
ADULT_ROWS = (25_222, 10_000, 10_000)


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


# Features of y and of s, whose inner products are the paper's kernels on them.

TOLERANCE = 1e-6
"""No entry of a Gaussian kernel's matrix, which is at most 1, is missed by more."""


def label_features(
    values: Array,
    kernel: LabelKernel = "gaussian",
    bandwidth: float | None = None,
    most: int | None = None,
) -> Array:
    """Return them centred, with total variance 1. Class codes are one-hot under either kernel."""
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


# The plane of the paper's theorems: dep(z, y) against dep(z, s), under the constraint on z.

ROUNDING = 1e-6
"""Embeddings may come in single precision, where a direction this much shorter is noise."""


def place(embedding: Sequence[Array], splits: Splits, width: int) -> tuple[float, float]:
    """Return dep(z, y) and dep(z, s) on the test rows, with z whitened and at most `width` wide.

    Both grow with the width. A wider z keeps the directions that say most of y on the training
    rows.
    """
    train, _, z = embedding
    if z.shape[1] > width:
        whitener = _whitener(train)
        left = np.linalg.svd((train @ whitener).T @ _target(splits.train), full_matrices=False)[0]
        z = z @ whitener @ left[:, :width]
    z = z @ _whitener(z)
    return (_dep(z, splits.test.y), _dep(z, splits.test.sensitive)) if z.size else (0.0, 0.0)


def _whitener(z: Array) -> Array:
    """The matrix that gives z the identity as its covariance, without its constant directions."""
    centred = (z - z[:1]).astype(np.float64)  # so that a constant column is exactly 0
    centred -= centred.mean(axis=0)
    scales = np.where(centred.any(axis=0), centred.std(axis=0), 1)
    _, lengths, directions = np.linalg.svd(centred / scales, full_matrices=False)
    kept = lengths > ROUNDING * lengths.max(initial=0)
    return directions[kept].T / scales[:, None] / lengths[kept] * np.sqrt(len(z))


def _dep(z: Array, labels: Array) -> float:
    return dep(z, labels, sensitive_type="categorical" if labels.ndim == 1 else "continuous")


@lru_cache(maxsize=1)
def _target(rows: Rows) -> Array:
    return label_features(rows.y)
