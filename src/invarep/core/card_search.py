"""The most valuable short scorecard within a budget."""

from dataclasses import dataclass, replace

import numpy as np

from invarep._typing import Array
from invarep.core.additive import Logistic, worthwhile_steps
from invarep.core.card_budget import CardBudget
from invarep.core.card_descent import CardDescent, Iterate
from invarep.core.cutoff import Card

RETREATS = np.linspace(0, 1, 41)[1:-1]
"""Shares of the rows that are selected, on the way to a constant rule."""

BREVITY = 0.002
"""The merit that may be given up for a shorter table."""

RESUMED_ROUND = 4
"""After steps are dropped, the descent goes on with no stiffer penalties than this round's."""


@dataclass(frozen=True)
class CardSearch:
    budget: CardBudget
    loss: Logistic  # with more steps than the free card has
    theta: Array  # its minimum
    least: float  # the loss that a step must save

    def best(self) -> Card:
        """Meet the budget with all steps, drop those that do little, and meet it again."""
        budget, problem, free = self.budget, self.budget.problem, self.budget.free
        if not (budget.breaches(free).any() or budget.miss(free)):
            return free
        card = problem.card(self.loss.design, self.theta, free.cutoff)
        start = Iterate(self.theta, card, np.zeros(len(budget.constraints.high)))
        found = self._descend(self.loss, start)
        beyond = int(np.abs(free.points).sum()) + 1
        constants = [replace(free, cutoff=cutoff) for cutoff in (beyond, -beyond)]
        plain = max([*constants, *filter(budget.is_within, self._retreats(free))], key=budget.merit)
        if (full := self._choice(found)) is None or budget.merit(full.card) <= budget.merit(plain):
            full, best = found[-1], plain
        else:
            best = full.card
        for least in (self.least, self.least / 10):
            short = self._choice(self._descend(*self._shortened(full, least)))
            card = plain if short is None else max(plain, short.card, key=budget.merit)
            if budget.merit(card) >= budget.merit(best) - BREVITY:
                return card
        return best

    def _descend(self, loss: Logistic, start: Iterate) -> list[Iterate]:
        """If the last iterate is not within the budget, its other cutoffs may be."""
        found = list(CardDescent(self.budget, loss).iterates(start))
        if not self.budget.is_within((last := found[-1]).card):
            found[-1:] = [replace(last, card=card) for card in self._retreats(last.card)]
        return found

    def _choice(self, found: list[Iterate]) -> Iterate | None:
        within = (iterate for iterate in found if self.budget.is_within(iterate.card))
        return max(within, key=lambda iterate: self.budget.merit(iterate.card), default=None)

    def _retreats(self, card: Card) -> list[Card]:
        """The card at other cutoffs, and then as it is."""
        cutoffs = sorted(set(self.budget.problem.cutoffs(card.totals, RETREATS)))
        return [*(replace(card, cutoff=cutoff) for cutoff in cutoffs), card]

    def _shortened(self, full: Iterate, least: float) -> tuple[Logistic, Iterate]:
        root = self.loss.root(self.loss.design.scores(full.theta))
        kept, theta = worthwhile_steps(full.theta, root, self.loss.design.signs, least)
        loss = self.loss.keeping(kept)
        card = self.budget.problem.card(loss.design, loss.design.clipped(theta), full.card.cutoff)
        card = replace(card, shifts=full.card.shifts)
        return loss, replace(full, theta=theta, card=card, round=min(full.round, RESUMED_ROUND))
