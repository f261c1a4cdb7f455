"""Measured points, the CSV file that holds them, and the paper's claims judged by them."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
import polars as pl
from scipy import stats

from invarep._errors import InputError
from invarep._typing import Array
from invarep.paper.protocol import TASKS, Protocol, Search, Settings, Splits, Task

DATA, LABEL, SPECTRAL, ADVERSARIAL, HSIC = "D", "L", "Spectral-ARL", "ARL", "HSIC"
INVARIANT, FAIR = "InvariantEncoder", "FairClassifier"
BOUND, FLOOR, CONSTANT = "Label-space bound", "Noise floor", "Constant"
PAPER_METHODS = (LABEL, DATA, SPECTRAL, ADVERSARIAL, HSIC)
OUR_METHODS = (INVARIANT, FAIR, BOUND, FLOOR, CONSTANT)
METHODS = PAPER_METHODS + OUR_METHODS

Measure = Literal["accuracy", "mse", "kcc", "dpv", "dep_y", "dep_s"]
Plane = tuple[Measure, Measure]
AXES: dict[Task, Plane] = {
    "synthetic-regression": ("kcc", "mse"),
    "synthetic-classes": ("kcc", "accuracy"),
    "adult": ("dpv", "accuracy"),
}
"""The dependence and the utility on which each task is judged."""

OBJECTIVE: Plane = ("dep_s", "dep_y")
"""The plane that the paper's theorems are about."""

DECIMALS = 5
"""More than 10,000 test rows can resolve, and few enough to keep the files small."""


@dataclass(frozen=True)
class Point:
    """One method at one setting, on one seed's test rows. What does not apply is None.

    Attributes
    ----------
    task, method : str
    seed : int
    setting : float
        The method's dial: tau for an encoder, the allowed gap for a classifier or the bound.
    accuracy : float or None
    mse : float or None
        The mean squared error as a share of the variance of y, so a constant predictor has 1.
    kcc : float or None
        The kernel canonical correlation between s and the embedding, standardised as for a head.
    dpv : float or None
        The largest difference in positive rate between two groups, however small they are.
    dimension : int or None
        The width of the embedding. For the closed form, the eigenvalues that the protocol keeps.
    n_positive : int or None
        The closed form's number of positive eigenvalues.
    dep_y, dep_s : float or None
        The two terms of the paper's objective, for z whitened and cut to one width for a task.
    """

    task: Task
    method: str
    seed: int
    setting: float
    accuracy: float | None = None
    mse: float | None = None
    kcc: float | None = None
    dpv: float | None = None
    dimension: int | None = None
    n_positive: int | None = None
    dep_y: float | None = None
    dep_s: float | None = None


@dataclass(frozen=True)
class Method:
    """What measures the points of a curve, after a search for its settings if it has any."""

    name: str
    trace: Callable[[Splits, Protocol, Settings], list[Point]]
    tune: Callable[[Splits, Protocol], Search] | None = None
    tasks: tuple[Task, ...] = TASKS


_KEYS = {"task": pl.String, "method": pl.String, "seed": pl.Int64, "setting": pl.Float64}
_VALUES = {
    **dict.fromkeys(("accuracy", "mse", "kcc", "dpv"), pl.Float64),
    **dict.fromkeys(("dimension", "n_positive"), pl.Int64),
    **dict.fromkeys(("dep_y", "dep_s"), pl.Float64),
}


def as_table(points: Iterable[Point]) -> pl.DataFrame:
    return pl.DataFrame([asdict(point) for point in points], schema={**_KEYS, **_VALUES})


def summarize(points: Iterable[Point]) -> pl.DataFrame:
    """Return one row for each task, method and setting, with the mean and "_std" over seeds."""
    values = pl.col(*_VALUES)
    return (
        as_table(points)
        .sort("setting", maintain_order=True)
        .group_by("task", "method", "setting", maintain_order=True)
        .agg(pl.len().alias("seeds"), values.mean(), values.std().name.suffix("_std"))
        .sort("task", "method", maintain_order=True)
    )


def rounded(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(pl.col(pl.Float64).exclude("setting").round(DECIMALS))


def stored_points() -> list[Point]:
    """Return the five-seed points that come with the package: each experiment's points.csv."""
    files = sorted(Path(__file__).with_name("results").glob("*.csv"))
    return [point for file in files for point in read_points(file)]


def read_points(path: str | os.PathLike[str]) -> list[Point]:
    """Read a points.csv, or the one in a folder that `invarep reproduce` wrote."""
    file = Path(path) / "points.csv" if Path(path).is_dir() else Path(path)
    remedy = "Pass the folder that `invarep reproduce` wrote, or its points.csv."
    if not file.is_file():
        raise InputError(f"There is no file {file}. {remedy}")
    try:
        table = pl.read_csv(file.read_bytes(), infer_schema=False)
        if "dep_y" not in table:  # format 1
            table = table.with_columns(dep_y=None, dep_s=None)
        table = table.select(pl.col(name).cast(kind) for name, kind in (_KEYS | _VALUES).items())
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{file} is not a table of points. {remedy}") from error
    return [Point(**row) for row in table.iter_rows(named=True)]


CLAIMED = ((LABEL, DATA), (DATA, SPECTRAL), (DATA, ADVERSARIAL))
"""Each first curve is said to dominate the second."""

Finding: TypeAlias = Literal["held", "failed", "not distinguishable", "not judged with one seed"]
ONE_SEED: Finding = "not judged with one seed"

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Judgement:
    task: Task
    claim: str
    measures: str
    finding: Finding

    def __str__(self) -> str:
        return f"{self.task}: {self.claim} in {self.measures}: {self.finding}."


def verdicts(task: Task, points: Sequence[Point]) -> Iterator[Judgement]:
    table = as_table(points).filter(task=task)
    judged = table["seed"].n_unique() > 1
    for plane in (AXES[task], OBJECTIVE):
        for leader, rival in (*CLAIMED, (DATA, HSIC)):
            if rival in table["method"]:
                yield Judgement(
                    task,
                    f"{leader} dominates {rival}",
                    "{1} against {0}".format(*plane),
                    _dominates(table, leader, rival, plane) if judged else ONE_SEED,
                )
    for measure in reversed(AXES[task]):
        claim = f"{ADVERSARIAL} varies more between seeds than {DATA}"
        yield Judgement(task, claim, measure, _varies_more(table, measure) if judged else ONE_SEED)


def _dominates(table: pl.DataFrame, leader: str, rival: str, plane: Plane) -> Finding:
    """It fails if the rival is clearly ahead anywhere, and else holds if the leader is."""
    if _is_ahead(table, rival, leader, plane):
        return "failed"
    return "held" if _is_ahead(table, leader, rival, plane) else "not distinguishable"


def _is_ahead(table: pl.DataFrame, method: str, other: str, plane: Plane) -> bool:
    """Whether a point at its worst still beats the other curve and a constant at their best."""
    points = _shifted(table, method, plane, -1)
    useful = points[points[:, 1] > _shifted(table, CONSTANT, plane, 1)[0, 1]]
    return covered(_shifted(table, other, plane, 1), useful) < len(useful)


def covered(curve: Array, others: Array) -> int:
    """Count the `others` on or under the curve. Rows are (dependence, utility to maximise)."""
    curve = curve[np.lexsort((curve[:, 1], curve[:, 0]))]
    reach = np.maximum.accumulate(curve[:, 1])
    return int(np.sum(np.interp(others[:, 0], curve[:, 0], reach, left=-np.inf) >= others[:, 1]))


def _shifted(table: pl.DataFrame, method: str, plane: Plane, towards_better: int) -> Array:
    """Rows of (dependence, utility to maximise): the means, at one end of their intervals."""
    values = _by_seed(table, method, plane) * (1, -1 if plane[1] == "mse" else 1)
    margins = stats.t.ppf((1 + CONFIDENCE) / 2, len(values) - 1) * stats.sem(values)
    return values.mean(axis=0) + towards_better * margins * (-1, 1)


def _varies_more(table: pl.DataFrame, measure: str) -> Finding:
    """Levene's test in Welch's form, on each seed's mean distance from the curve of means."""
    curves = (_by_seed(table, method, [measure]) for method in (ADVERSARIAL, DATA))
    first, second = (np.abs(curve - curve.mean(axis=0)).mean(axis=(1, 2)) for curve in curves)
    if (
        len(first) < 3
        or not stats.ttest_ind(first, second, equal_var=False).pvalue < 1 - CONFIDENCE
    ):
        return "not distinguishable"  # two seeds are always equally far from their mean
    return "held" if first.mean() > second.mean() else "failed"


def _by_seed(table: pl.DataFrame, method: str, measures: Sequence[str]) -> Array:
    """Return an array of shape (seeds, settings, measures)."""
    seeds = table.filter(method=method).sort("setting").partition_by("seed")
    return np.stack([seed.select(measures).to_numpy() for seed in seeds])
