"""Measured points, their means over seeds, and the CSV file that holds them."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import polars as pl

from invarep._errors import InputError
from invarep.paper.protocol import Task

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
        The kernel canonical correlation between the embedding and s.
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
