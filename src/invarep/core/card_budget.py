"""Whether a scorecard meets a budget, and how good it is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from invarep._typing import Array
from invarep.core.constraints import MISS_COST, Constraints, selection_band
from invarep.core.cutoff import Card, CutoffProblem

FAIR_PRICE = 2.0
"""In units of P(group): the price at which one standard error of a group's excess is tolerated."""


@dataclass(frozen=True)
class CardBudget:
    """Arrays have one entry for each pair of compared groups."""

    problem: CutoffProblem
    constraints: Constraints
    free: Card  # the best without a budget

    def excess(self, card: Card) -> Array:
        """Beyond the point that a solver aims for."""
        rates = self.problem.rates(card)
        return (self.constraints.excess(rates) + self.constraints.inset(rates)).ravel()

    def breaches(self, card: Card) -> Array:
        """Of the budget itself."""
        rates = self.problem.rates(card)
        return (self.constraints.excess(rates) + self.constraints.margins(rates)).ravel().clip(0)

    def is_within(self, card: Card) -> bool:
        """Up to what is likely to be sampling noise."""
        return bool(np.all(self.constraints.overrun(self.problem.rates(card), self._leeway) <= 0))

    def is_met(self, card: Card) -> bool:
        return self.is_within(card) and not self.miss(card)

    def miss(self, card: Card) -> float:
        """Of a held selection rate."""
        if (held := self.problem.selection_rate) is None:
            return 0
        miss = abs(self.problem.weights @ card.selected - held)
        return float(max(miss - selection_band(held, len(card.totals)), 0))

    def merit(self, card: Card) -> float:
        problem = self.problem
        value = problem.weights @ (problem.values * card.selected) / problem.scale
        tolls = np.sum(self.breaches(card) ** 2 / self.give) / 2
        return float(value - tolls - MISS_COST * self.miss(card))

    @cached_property
    def leeway(self) -> Array:
        constraints, leeway = self.constraints, self._leeway.ravel()
        return constraints.factor * leeway[constraints.high] + leeway[constraints.low]

    @cached_property
    def give(self) -> Array:
        """Within the leeway, the excess that is tolerated for each unit of its price."""
        return self._of_pairs(self._errors / (FAIR_PRICE * self.problem.shares))

    @cached_property
    def variances(self) -> Array:
        return self._of_pairs(self._errors**2)

    def _of_pairs(self, values: Array) -> Array:
        """A group is in many pairs, whose penalties add up. Each is that much the weaker."""
        high, low = self.constraints.high, self.constraints.low
        return (values[high] + values[low]) * max(len(high) / max(len(values), 1), 1)

    @cached_property
    def _leeway(self) -> Array:
        return self.constraints.leeway(self.problem.rates(self.free))

    @cached_property
    def _errors(self) -> Array:
        return self.constraints.deviation_errors(self.problem.rates(self.free)).ravel()
