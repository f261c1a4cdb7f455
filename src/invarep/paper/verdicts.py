"""The paper's claims, judged with the noise between seeds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import polars as pl
from scipy import stats

from invarep._typing import Array
from invarep.paper.claims import CLAIMED, covered
from invarep.paper.points import (
    ADVERSARIAL,
    AXES,
    CONSTANT,
    DATA,
    HSIC,
    OBJECTIVE,
    Plane,
    Point,
    as_table,
)
from invarep.paper.protocol import Task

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
