"""The paper's protocol: each task's rows, and the sizes and grids that it is run with.

They are the paper's where it gives them. docs/paper.md lists the others.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import polars as pl

from invarep._errors import InputError, check_choice, check_count
from invarep._typing import Array
from invarep.data.groups import Grouping
from invarep.datasets import fetch_adult, make_synthetic
from invarep.kernel.choice import LabelKernel
from invarep.kernel.features import Landmarks

Task: TypeAlias = Literal["synthetic-regression", "synthetic-classes", "adult"]
TASKS: tuple[Task, ...] = get_args(Task)

Settings: TypeAlias = dict[str, float]
"""A value from each of a method's grids, by name."""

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

    def __getitem__(self, place: int) -> Rows:
        return [*self][place]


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
    if task == "adult":
        sizes, data = ADULT_ROWS, fetch_adult(folder)
        table, y = data.frame.drop("income"), (data.y == ">50K").cast(pl.Int64).to_numpy()
        s = data.sensitive_features.to_dummies().cast(pl.Float64).to_numpy()
        groups = Grouping.of(data.sensitive_features).codes(data.sensitive_features)
    else:
        kind: Any = "regression" if task == "synthetic-regression" else "classification"
        sizes, data = SYNTHETIC_ROWS, make_synthetic(sum(SYNTHETIC_ROWS), seed, task=kind)
        table, y, s, groups = data.X, data.y.to_numpy(), data.sensitive_features.to_numpy(), None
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
    columns = []
    for column, seen in zip(table, train, strict=True):
        if column.dtype.is_numeric():
            columns.append(standardized(column.to_numpy(), seen.to_numpy()))
        else:
            columns += [(column == level).to_numpy() for level in seen.unique().sort()]
    return np.column_stack(columns)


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


@dataclass(frozen=True)
class Protocol:
    """How one task is run. The last five tuples are grids, searched on the validation rows."""

    head: tuple[int, ...]  # hidden layers of every predictor, and of ARL's adversary
    encoder: tuple[int, ...]  # hidden layers of a network that encodes
    batch_size: int
    epochs: int  # the most that a head trains for
    patience: int | None  # epochs without a better validation loss after which it stops
    adversarial_epochs: int  # of ARL, and of the network trained on HSIC
    n_features: int | None  # random Fourier features of the closed form, or the exact kernel
    plane_width: int  # the most columns that z has in the plane of dep(z, y) and dep(z, s)
    taus: tuple[float, ...]  # closer together where the task's curves bend
    invariant_taus: tuple[float, ...]  # InvariantEncoder's, whose penalty has another scale
    kept_share: float | None = 0.95  # of the positive eigenvalues' squares, or all of them
    device: str = "cpu"
    learning_rates: tuple[float, ...] = (1e-2, 1e-3, 5e-4, 3e-4, 1e-4, 1e-5)
    bandwidths: tuple[float, ...] = (1e-2, 1e-1, 1.0, 1e1, 1e2)
    gammas: tuple[float, ...] = (0.0, 1e-4, 1.0)
    widths: tuple[int, ...] = (2, 1, 8)  # of a network's z; its search starts from the first
    adversary_steps: tuple[int, ...] = (1, 3)  # for each step of ARL's encoder


PROTOCOLS: dict[Task, Protocol] = {
    "synthetic-regression": Protocol(
        head=(4, 8),
        encoder=(4, 2),
        batch_size=500,
        epochs=500,
        patience=20,
        adversarial_epochs=500,
        n_features=512,
        plane_width=2,
        taus=(0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.97, 0.98, 0.99, 0.999),
        invariant_taus=(0.0, 0.01, 0.06, 0.1, 0.2, 0.25, 0.3, 0.5, 1.0),
        widths=(2, 1),
    ),
    "synthetic-classes": Protocol(
        head=(64,),  # layers of 4 and 2 units cannot carry 16 classes
        encoder=(64,),
        batch_size=500,
        epochs=500,
        patience=20,
        adversarial_epochs=150,
        n_features=512,
        plane_width=4,
        taus=(0.0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99),
        invariant_taus=(0.0, 0.01, 0.06, 0.08, 0.1, 0.13, 0.2, 0.3, 1.0),
        widths=(4, 2, 15),
    ),
    "adult": Protocol(
        head=(64, 128, 64),
        encoder=(64, 128, 64),
        batch_size=250,
        epochs=10,
        patience=2,
        adversarial_epochs=10,
        n_features=1024,
        plane_width=1,
        taus=(0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999),
        invariant_taus=(0.0, 0.25, 0.5, 0.75, 0.9, 1.0),
    ),
}


def protocol_for(
    task: Task,
    *,
    quick: bool = False,
    as_published: bool = False,
    epochs: int | None = None,
    taus: Sequence[float] | None = None,
    device: str = "cpu",
) -> Protocol:
    """Return a task's protocol with the caller's changes. `epochs` applies to every network."""
    protocol = replace(PROTOCOLS[task], device=device)
    if as_published:  # takes back every departure from the paper that saves time or memory
        protocol = replace(protocol, epochs=500, adversarial_epochs=500, patience=None)
        protocol = replace(protocol, n_features=None, kept_share=None)
    if quick:
        protocol = replace(
            protocol,
            epochs=max(protocol.epochs // 10, 2),
            adversarial_epochs=max(protocol.adversarial_epochs // 6, 2),
            n_features=protocol.n_features and protocol.n_features // 4,
            taus=(0.0, 0.5, 0.8, 0.95),
            invariant_taus=(0.0, 1.0),
            learning_rates=(1e-2, 1e-3),
            bandwidths=(1.0, 1e1),
            gammas=(1e-4,),
            widths=protocol.widths[:1],
            adversary_steps=(1,),
        )
    if epochs is not None:
        check_count("epochs", epochs, least=1)
        protocol = replace(protocol, epochs=int(epochs), adversarial_epochs=int(epochs))
    if taus is not None:
        if not len(taus) or not all(0 <= tau < 1 for tau in taus):
            raise InputError(f"tau cannot be {list(taus)}. Give values of at least 0 and below 1.")
        grid = tuple(sorted(set(map(float, taus))))
        protocol = replace(protocol, taus=grid, invariant_taus=grid)
    _check_torch(device)
    return protocol


def _check_torch(device: str) -> None:
    """Refuse at once if PyTorch, which is optional, is missing or cannot compute on `device`."""
    try:
        import torch
    except ImportError as error:
        raise InputError(
            "Training the paper's networks needs PyTorch. "
            'Run pip install ".[paper]" in your clone of invarep.'
        ) from error
    try:
        torch.zeros(1, device=device).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:  # it varies with the device
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"PyTorch cannot use the device {device!r}: {reason}. Try 'cpu'."
        ) from None
