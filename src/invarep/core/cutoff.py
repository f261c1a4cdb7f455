"""The rows on which a scorecard is chosen, and what its points and its cutoff do on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from invarep._typing import Array
from invarep.core.additive import Design

POINTS = 100
"""Points to one unit of log-odds. Whole points then cost no accuracy, and add up exactly."""

NEAR_SHARE = 0.25
"""At most this share of the rows counts as near the cutoff, where a rate's slope is measured."""


@dataclass(frozen=True)
class Card:
    """Whole points for each bin. A row is selected if its total is above the cutoff."""

    points: Array  # (bins,)
    cutoff: int
    totals: Array  # (rows,)
    shifts: Array  # (rows,): how far each row's log-odds would move, had the budget not seen it

    @property
    def selected(self) -> Array:
        return self.totals > self.cutoff


@dataclass(frozen=True)
class CutoffProblem:
    values: Array  # (rows,): the expected gain from selecting each row
    weights: Array  # (rows,), adding up to 1
    averages: Any  # sparse (groups, rows): the mean over a group's members
    shares: Array  # (groups,): P(group)
    subjects: Array  # (rows,): rows of the same number are left out together
    copies: Array  # (rows,): the observations in each, of which one is left out
    n_rows: float  # independent ones
    scale: float  # the unit of values: 1, unless class weights shrink them
    selection_rate: float | None

    def card(self, design: Design, theta: Array, cutoff: int) -> Card:
        points = np.rint(POINTS * (design.steps @ theta)).astype(np.int64)
        totals = np.rint(design.bins @ points).astype(np.int64)
        held = self.selection_rate
        cutoff = cutoff if held is None else self.cutoffs(totals, np.array([held]))[0]
        return Card(points, cutoff, totals, np.zeros(len(totals)))

    def cutoffs(self, totals: Array, shares: Array) -> list[int]:
        """Those that select these shares of the rows, or as near as ties allow."""
        lowest = totals.min() - 1
        above = 1 - np.cumsum(np.bincount(totals - lowest, self.weights))
        misses = (np.abs(above - share) for share in shares)
        return [int(lowest + np.median(np.flatnonzero(miss == miss.min()))) for miss in misses]

    def rates(self, card: Card) -> Array:
        """(groups, 1): what new members of each group can expect."""
        rates = self.averages @ card.selected
        if card.shifts.any() and np.ptp(1 * card.selected):
            rates += self.averages @ (self.densities(card) * card.shifts)
        return rates.clip(0, 1)[:, None]

    def densities(self, card: Card) -> Array:
        """(rows,): the slope of each smoothed decision in the row's log-odds."""
        width = self.bandwidth(card)
        soft = expit((card.totals - card.cutoff - 0.5) / (POINTS * width))
        return soft * (1 - soft) / width

    def bandwidth(self, card: Card) -> float:
        """In log-odds. It follows the scores' own scale, which a tight budget shrinks."""
        selected = self.weights @ card.selected
        share = np.clip(min(selected, 1 - selected), NEAR_SHARE / 10, NEAR_SHARE)
        distances = np.abs(card.totals - card.cutoff)
        reach = np.searchsorted(np.cumsum(np.bincount(distances, self.weights)), share)
        return float(max(reach / POINTS, np.std(card.totals) / POINTS / 4, 0.02) / 2)

    def shifts(self, whitened: Array, forces: Array) -> Array:
        """x' H^-1 (the sum of force times x over the row's subject), for x whitened by H."""
        pulls = whitened * (forces / self.copies).astype(whitened.dtype)[:, None]
        if self._fellows is not None:
            pulls = (self._fellows @ pulls)[self.subjects]
        return np.einsum("ij,ij->i", whitened, pulls)

    @cached_property
    def _fellows(self) -> Any:
        """Sparse (subjects, rows), or None if every row is its own."""
        n = len(self.subjects)
        if self.subjects.max() + 1 == n:
            return None
        return csr_array((np.ones(n, np.float32), (self.subjects, np.arange(n))))
