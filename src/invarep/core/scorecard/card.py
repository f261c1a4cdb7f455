"""Whole points with a cutoff, and what they do on the training rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit

from invarep._typing import Array
from invarep.core.classification.problem import RuleProblem
from invarep.core.constraints import selection_band
from invarep.core.scorecard.additive import Design

POINTS = 100
"""Points to one unit of log-odds. Whole points then cost no accuracy, and add up exactly."""

NEAR_SHARE = 0.25
"""At most this share of the rows counts as near the cutoff, where a rate's slope is measured."""


@dataclass(frozen=True)
class Card:
    """A row is selected, which gives it the favourable class, if its total is above the cutoff."""

    problem: RuleProblem
    points: Array  # (bins,)
    totals: Array  # (rows,)
    cutoff: int

    @classmethod
    def of(cls, problem: RuleProblem, design: Design, theta: Array, cutoff: int = 0) -> Self:
        """A held selection rate overrides the cutoff."""
        points = np.rint(POINTS * (design.steps @ theta)).astype(np.int64)
        card = cls(problem, points, np.rint(design.bins @ points).astype(np.int64), cutoff)
        return card if problem.selection_rate is None else card.selecting(problem.selection_rate)

    def selecting(self, share: float) -> Self:
        """With the cutoff that selects this share of the rows, or as near as ties allow."""
        lowest = self.totals.min() - 1
        above = 1 - np.cumsum(np.bincount(self.totals - lowest, self.problem.weights))
        misses = np.abs(above - share)
        return replace(self, cutoff=int(lowest + np.median(np.flatnonzero(misses == misses.min()))))

    @cached_property
    def selected(self) -> Array:
        return self.totals > self.cutoff

    @cached_property
    def share(self) -> float:
        return float(self.problem.weights @ self.selected)

    @property
    def is_constant(self) -> bool:
        return bool(self.selected.all() or not self.selected.any())

    @cached_property
    def rates(self) -> Array:
        """(groups, 1): the shares of the groups' true members that are selected."""
        return (self.problem.averages @ self.selected)[:, None]

    @property
    def miss(self) -> float:
        """Of a held selection rate."""
        if (held := self.problem.selection_rate) is None:
            return 0
        return max(abs(self.share - held) - selection_band(held, self.problem.n_rows), 0)

    @property
    def gains(self) -> Array:
        """(rows,): from selecting each."""
        values, k = self.problem.values, self.problem.favorable
        return values[:, k] - values[:, 1 - k]

    @cached_property
    def value(self) -> float:
        refusing = self.problem.constant_values[1 - self.problem.favorable]
        return float(refusing + self.problem.weights @ (self.gains * self.selected))

    @cached_property
    def bandwidth(self) -> float:
        """Of the smoothing at the cutoff, in log-odds. It follows the scores' own scale."""
        near = np.clip(min(self.share, 1 - self.share), NEAR_SHARE / 10, NEAR_SHARE)
        within = np.cumsum(np.bincount(np.abs(self.totals - self.cutoff), self.problem.weights))
        return float(max(np.searchsorted(within, near), np.std(self.totals) / 4, 2) / (2 * POINTS))

    @cached_property
    def densities(self) -> Array:
        """(rows,): the slope of each smoothed decision in the row's log-odds."""
        soft = expit((self.totals - self.cutoff - 0.5) / (POINTS * self.bandwidth))
        return soft * (1 - soft) / self.bandwidth
