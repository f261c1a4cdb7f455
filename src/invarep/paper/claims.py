"""The counts and spreads behind the paper's claims."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from invarep._typing import Array
from invarep.paper.points import (
    ADVERSARIAL,
    AXES,
    DATA,
    LABEL,
    PAPER_METHODS,
    SPECTRAL,
    Point,
    summarize,
)
from invarep.paper.protocol import Task

CLAIMED = ((LABEL, DATA), (DATA, SPECTRAL), (DATA, ADVERSARIAL))
"""Each first curve is said to dominate the second."""


@dataclass(frozen=True)
class Dominance:
    """Two curves of means. One dominates if it covers all the points of the other."""

    task: Task
    leader: str
    rival: str
    n_points: int  # on each curve
    leader_covers: int  # of the rival's points: as useful, at no more dependence
    rival_covers: int  # of the leader's points


@dataclass(frozen=True)
class Spread:
    """Standard deviations between seeds, averaged over tau."""

    task: Task
    method: str
    utility: float
    dependence: float


def dominances(task: Task, points: Sequence[Point]) -> list[Dominance]:
    curves = {method: _means(task, method, points) for method in PAPER_METHODS}
    return [
        Dominance(
            task, a, b, len(curves[a]), covered(curves[a], curves[b]), covered(curves[b], curves[a])
        )
        for a, b in CLAIMED
    ]


def spreads(task: Task, points: Sequence[Point]) -> list[Spread]:
    if len({point.seed for point in points}) < 2:
        return []
    dependence, utility = AXES[task]
    deviations = pl.col(f"{utility}_std", f"{dependence}_std").mean()
    return [
        Spread(task, method, *_summary(task, method, points).select(deviations).row(0))
        for method in PAPER_METHODS
        if any(point.method == method for point in points)
    ]


def covered(curve: Array, others: Array) -> int:
    """Count the `others` on or under the curve. Rows are (dependence, utility to maximise)."""
    curve = curve[np.lexsort((curve[:, 1], curve[:, 0]))]
    reach = np.maximum.accumulate(curve[:, 1])
    return int(np.sum(np.interp(others[:, 0], curve[:, 0], reach, left=-np.inf) >= others[:, 1]))


def _means(task: Task, method: str, points: Sequence[Point]) -> Array:
    dependence, utility = AXES[task]
    sign = -1 if utility == "mse" else 1
    return _summary(task, method, points).select(dependence, sign * pl.col(utility)).to_numpy()


def _summary(task: Task, method: str, points: Sequence[Point]) -> pl.DataFrame:
    return summarize(point for point in points if (point.task, point.method) == (task, method))
