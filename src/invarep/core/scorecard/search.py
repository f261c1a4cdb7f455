"""The most valuable short scorecard within a budget.

The best rule of any form is a convex problem. It selects a row whose probability p is above a
threshold t(x) of its own, so logit p - logit t(x) is a score that makes its decisions. A card is
fitted to a mixture of that score and the unconstrained one, and then moved to meet the budget.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from invarep._typing import Array
from invarep.core.classification.rule import Rule
from invarep.core.classification.search import RETREATS, RuleSearch
from invarep.core.constraints import Constraints
from invarep.core.scorecard.additive import Logistic
from invarep.core.scorecard.budget import CardBudget
from invarep.core.scorecard.card import Card
from invarep.core.scorecard.descent import CardDescent

NEAR_ENOUGH = 0.005
"""The value that a card may give up, beside the rule, for a better ranking or a shorter table."""

LEAST_THRESHOLD = 0.2
"""The rule's thresholds can pass 0 and 1. They are held to this share of their way from there."""


@dataclass(frozen=True)
class Attempt:
    fidelity: float  # the rule's part in the probabilities that are fitted
    sharpness: float  # how far those near one half are drawn to the rule's decisions
    brevity: float  # times the loss that a step must save


ATTEMPTS = (Attempt(0.25, 0, 1), Attempt(1, 0, 1), Attempt(1, 1, 0.01))
"""From the best ranking and the shortest table to the closest copy of the rule."""


@dataclass(frozen=True)
class CardSearch:
    loss: Logistic  # whose outcomes are p, with more steps than the free card has
    theta: Array  # the free card
    least: float  # the loss that a step must save
    stakes: float  # the rise in the gain from selecting a row, as p goes from 0 to 1
    imprints: Array  # (rows, cells): what each row's own subject would add to its memberships

    def best(self, free: Card, constraints: Constraints) -> tuple[Card, Array]:
        """Return a card, and the rates that its groups can expect."""
        breaches = constraints.excess(free.rates) + constraints.margins(free.rates)
        if not (np.any(breaches > 0) or free.miss):
            return free, free.rates
        problem, merged, k = free.problem, free.problem.merged(), free.problem.favorable
        rule = RuleSearch(merged, constraints).best()
        decisions = merged.decisions(rule)
        enough = merged.value(decisions) / problem.scale - NEAR_ENOUGH
        prices = (rule.multipliers[:, k] - rule.multipliers[:, 1 - k]).astype(np.float32)
        charges = problem.memberships @ prices - (rule.offsets[k] - rule.offsets[1 - k])
        ruled = merged.rates(decisions, np.array([k]))
        budget = CardBudget(constraints, free, ruled, charges, self.imprints @ prices)

        beyond = int(np.abs(free.totals).max()) + 1
        best = max(
            *(replace(free, cutoff=end) for end in (beyond, -beyond)), free, key=budget.merit
        )
        for attempt in ATTEMPTS:
            cards = list(self._descent(budget, rule, attempt).cards())
            card = max(cards, key=budget.merit)
            if budget.merit(card) < enough:
                retreats = (one.selecting(share) for one in (cards[-1], free) for share in RETREATS)
                card = max(card, *retreats, key=budget.merit)
            margin = 0 if attempt is ATTEMPTS[0] else NEAR_ENOUGH / 2
            if budget.merit(card) > budget.merit(best) + margin:
                best = card
            if budget.merit(best) >= enough:
                break
        return best, budget.rates(best)

    def _descent(self, budget: CardBudget, rule: Rule, attempt: Attempt) -> CardDescent:
        """Start from the few steps that best fit the attempt's probabilities."""
        problem, p = budget.free.problem, self.loss.outcomes.clip(1e-6, 1 - 1e-6)
        k = problem.favorable
        own, common = (
            p - (scores[k] - scores[1 - k]) / self.stakes
            for scores in map(problem.scores, (rule, problem.unconstrained))
        )
        common = np.median(common).clip(1e-6, 1 - 1e-6)
        room = (
            LEAST_THRESHOLD * np.minimum(p, common),
            LEAST_THRESHOLD * (1 - np.maximum(p, common)),
        )
        ruled, plain = (
            expit(logit(p) - logit(t)) for t in (own.clip(room[0], 1 - room[1]), common)
        )
        q = plain + attempt.fidelity * (ruled - plain)
        q += attempt.sharpness * 4 * q * (1 - q) * ((p > own) - q)

        theta = self.theta.copy()
        theta[0] -= logit(common)
        _, loss, theta = replace(self.loss, outcomes=q).shortened(
            theta, attempt.brevity * self.least
        )
        return CardDescent(budget, loss, theta)
