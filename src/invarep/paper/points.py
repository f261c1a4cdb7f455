"""Measured points, the CSV file that holds them, and the paper's claims judged by them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import polars as pl
from scipy import stats

from invarep._errors import InputError
from invarep._typing import Array
from invarep.paper.protocol import Task

Plane: TypeAlias = tuple[str, str]
"""The columns of a dependence and of a utility."""

AXES: dict[Task, Plane] = {
    "synthetic-regression": ("kcc", "mse"),
    "synthetic-classes": ("kcc", "accuracy"),
    "adult": ("dpv", "accuracy"),
}
OBJECTIVE: Plane = ("dep_s", "dep_y")
"""The plane that the paper's theorems are about."""

CLAIMED = (("L", "D"), ("D", "Spectral-ARL"), ("D", "ARL"), ("D", "HSIC"))
"""Each first curve is said to dominate the second."""

CONFIDENCE = 0.95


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


SCHEMA = pl.DataFrame([Point("adult", "", 0, 0.0)]).schema
"""Of a table of points. polars takes it from the annotations."""


def as_table(points: Iterable[Point]) -> pl.DataFrame:
    return pl.DataFrame([vars(point) for point in points], SCHEMA)


def summarize(points: pl.DataFrame) -> pl.DataFrame:
    """Return one row for each task, method and setting, with the mean and "_std" over seeds."""
    values = pl.exclude("task", "method", "seed", "setting")
    return (
        points.sort("task", "method", "setting", maintain_order=True)
        .group_by("task", "method", "setting", maintain_order=True)
        .agg(pl.len().alias("seeds"), values.mean(), values.std().name.suffix("_std"))
    )


def stored_points() -> pl.DataFrame:
    """Return the five-seed points that come with the package: each experiment's points.csv."""
    return pl.concat(map(read_points, sorted(Path(__file__).with_name("results").glob("*.csv"))))


def read_points(path: str | os.PathLike[str]) -> pl.DataFrame:
    """Read a points.csv, or the one in a folder that `invarep reproduce` wrote."""
    file = Path(path) / "points.csv" if Path(path).is_dir() else Path(path)
    remedy = "Pass the folder that `invarep reproduce` wrote, or its points.csv."
    if not file.is_file():
        raise InputError(f"There is no file {file}. {remedy}")
    try:
        table = pl.read_csv(file.read_bytes(), infer_schema=False)
        if "dep_y" not in table:  # format 1
            table = table.with_columns(dep_y=None, dep_s=None)
        return table.select(SCHEMA.names()).cast(SCHEMA)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{file} is not a table of points. {remedy}") from error


@dataclass(frozen=True)
class Verdict:
    task: Task
    claim: str
    measures: str
    finding: str

    def __str__(self) -> str:
        return f"{self.task}: {self.claim} in {self.measures}: {self.finding}."


def verdicts(task: Task, points: pl.DataFrame) -> Iterator[Verdict]:
    """Judge each claim by the noise between seeds: held, failed, or not distinguishable."""
    table = points.filter(task=task)
    unjudged = "not judged with one seed" if table["seed"].n_unique() == 1 else None
    for x, y in (AXES[task], OBJECTIVE):
        for leader, rival in CLAIMED:
            if rival in table["method"]:
                finding = unjudged or _dominates(table, leader, rival, (x, y))
                yield Verdict(task, f"{leader} dominates {rival}", f"{y} against {x}", finding)
    for measure in reversed(AXES[task]):
        finding = unjudged or _varies_more(table, measure)
        yield Verdict(task, "ARL varies more between seeds than D", measure, finding)


def _dominates(table: pl.DataFrame, leader: str, rival: str, plane: Plane) -> str:
    """It fails if the rival is clearly ahead anywhere, and else holds if the leader is."""
    if _is_ahead(table, rival, leader, plane):
        return "failed"
    return "held" if _is_ahead(table, leader, rival, plane) else "not distinguishable"


def _is_ahead(table: pl.DataFrame, method: str, other: str, plane: Plane) -> bool:
    """Whether a point at its worst still beats the other curve and a constant at their best."""
    points = _shifted(table, method, plane, -1)
    useful = points[points[:, 1] > _shifted(table, "Constant", plane, 1)[0, 1]]
    curve = _shifted(table, other, plane, 1)
    curve = curve[np.lexsort((curve[:, 1], curve[:, 0]))]
    reach = np.interp(useful[:, 0], curve[:, 0], np.maximum.accumulate(curve[:, 1]), left=-np.inf)
    return bool(np.any(useful[:, 1] > reach))


def _shifted(table: pl.DataFrame, method: str, plane: Plane, towards_better: int) -> Array:
    """Rows of (dependence, utility to maximise): the means, at one end of their intervals."""
    values = _by_seed(table, method, plane) * (1, -1 if plane[1] == "mse" else 1)
    margins = stats.t.ppf((1 + CONFIDENCE) / 2, len(values) - 1) * stats.sem(values)
    return values.mean(axis=0) + towards_better * margins * (-1, 1)


def _varies_more(table: pl.DataFrame, measure: str) -> str:
    """Levene's test in Welch's form, on each seed's mean distance from the curve of means."""
    curves = (_by_seed(table, method, [measure]) for method in ("ARL", "D"))
    first, second = (np.abs(curve - curve.mean(axis=0)).mean(axis=(1, 2)) for curve in curves)
    # Two seeds are always equally far from their mean.
    p_value = stats.ttest_ind(first, second, equal_var=False).pvalue if len(first) > 2 else 1
    if not p_value < 1 - CONFIDENCE:
        return "not distinguishable"
    return "held" if first.mean() > second.mean() else "failed"


def _by_seed(table: pl.DataFrame, method: str, measures: Sequence[str]) -> Array:
    """Return an array of shape (seeds, settings, measures)."""
    seeds = table.filter(method=method).sort("setting").partition_by("seed")
    return np.stack([seed.select(measures).to_numpy() for seed in seeds])
