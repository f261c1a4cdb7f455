"""Whether a scorecard meets a budget, and how good it is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from invarep._typing import Array
from invarep.core.constraints import MISS_COST, Constraints
from invarep.core.scorecard.card import POINTS, Card


@dataclass(frozen=True)
class CardBudget:
    constraints: Constraints
    free: Card  # the best without a budget
    ruled: Array  # (groups, 1): the rates under the best rule of any form
    charges: Array  # (rows,): what that rule takes off the gain from selecting each
    imprints: Array  # (rows,): what would be added to that, had the row's own subject been seen

    def rates(self, card: Card) -> Array:
        """(groups, 1): what new members of each group can expect.

        The points have learned a little of the sample's own groups, which flatters the rates. Near
        the cutoff, the budget moved the scores in some proportion to the charges. Each row's
        imprint is taken to have moved it in the same proportion, and is undone.
        """
        if card.is_constant:
            return card.rates
        near, moves = card.problem.weights * card.densities, self.free.totals - card.totals
        centred = self.charges - np.average(self.charges, weights=near)
        slope = max((near * centred) @ moves / POINTS, 0) / ((near * centred) @ centred or 1)
        flattery = card.problem.averages @ (slope * self.imprints * card.densities)
        return (card.rates + flattery[:, None]).clip(0, 1)

    def excess(self, card: Card) -> Array:
        """(pairs,): beyond the point that a solver aims for."""
        rates = self.rates(card)
        overrun = self.constraints.overrun(rates, self._leeway)
        return (overrun + self.constraints.tolerances(rates)).ravel()

    def is_met(self, card: Card) -> bool:
        overrun = self.constraints.overrun(self.rates(card), self._leeway)
        return not (np.any(overrun > 0) or card.miss)

    def merit(self, card: Card) -> float:
        """Value, less any overrun. No card counts that is further out than chance explains."""
        worth = card.value / card.problem.scale - MISS_COST * card.miss
        if card.is_constant:
            return worth
        constraints, rates = self.constraints, self.rates(card)
        if np.any(constraints.overrun(rates, constraints.noise(rates)) > 0):
            return -np.inf
        return worth - constraints.overrun(rates, self._leeway).max(initial=0)

    @cached_property
    def variances(self) -> Array:
        """(pairs,): times the pairs for each group, since those pairs' penalties add up."""
        high, low = self.constraints.high, self.constraints.low
        squares = self.constraints.deviation_errors(self.free.rates).ravel() ** 2
        return (squares[high] + squares[low]) * max(len(high) / max(len(squares), 1), 1)

    @cached_property
    def _leeway(self) -> Array:
        """No larger a part of it than the rule needs, so that a gap that is cheap to close is."""
        whole = self.constraints.leeway(self.free.rates)
        strict, excused = (self.constraints.overrun(self.ruled, one) for one in (0 * whole, whole))
        return whole * np.max(strict / np.maximum(strict - excused, 1e-12), initial=0).clip(max=1)
