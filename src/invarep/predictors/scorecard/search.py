"""The most valuable short scorecard within a budget.

The best rule of any form is a convex problem. It selects a row whose probability p is above a
threshold t(x) of its own, so logit p - logit t(x) is a score that makes its decisions. A card is
fitted to a mixture of that score and the unconstrained one, and then moved to meet the budget.

With each decision smoothed at the cutoff, a round minimises over the steps

    logistic loss - gain from the decisions + penalties on the constraints

The loss keeps the ranking good at every cutoff. Rates start each round at the true groups' and move
with the estimated groups'. Steering by the true groups would fit the points to their noise.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from invarep._typing import Array
from invarep.criteria import MISS_COST, Constraints, selection_band
from invarep.models.classifier import Rule
from invarep.predictors.classifier import RETREATS, RuleSearch
from invarep.predictors.decisions import RuleProblem
from invarep.predictors.scorecard.additive import Design, Logistic

# Whole points with a cutoff, and what they do on the training rows.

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


# Whether a scorecard meets a budget, and how good it is.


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


# Moving a scorecard's points until its decisions meet a budget, by the method of multipliers.

MOST_ROUNDS, MOST_STEPS = 12, 30

MOST_PAIRS = 5_000
"""Constraints taken up in one round, the most broken first. Pairs grow as groups^2."""

SLACKS = np.maximum(0.3 * 0.4 ** np.arange(MOST_ROUNDS), 0.004)
"""By round: the inverse weight of a penalty, over the variance of what it constrains."""

WIDTHS = np.maximum(0.7 ** np.arange(MOST_ROUNDS), 0.5)
"""By round: the smoothing, in bandwidths. Any narrower, and single rows move the points."""

MOVE_SPREAD = 0.2
"""In log-odds, the standard deviation of a prior on a step's move. It holds a thin bin in line."""

WALL = 50
"""The curvature that a step meets past its bound, over its curvature in the loss."""

SETTLED = 5e-4
"""A change in merit at which the rounds stop."""


@dataclass(frozen=True)
class CardIterate:
    theta: Array
    card: Card
    multipliers: Array  # (pairs,)
    surcharge: float = 0  # the multiplier of a held selection rate


@dataclass(frozen=True)
class CardDescent:
    budget: CardBudget
    loss: Logistic
    start: Array  # the steps at its minimum

    def cards(self) -> Iterator[Card]:
        """Until one meets the budget and hardly differs from the one before."""
        budget, merit = self.budget, -np.inf
        card = Card.of(budget.free.problem, self.loss.design, self.start)
        now = CardIterate(self.start, card, np.zeros_like(budget.variances))
        yield card
        for slack, width in zip(SLACKS, WIDTHS, strict=True):
            now = self._round(now, slack, width * now.card.bandwidth)
            yield now.card
            before, merit = merit, budget.merit(now.card)
            if budget.is_met(now.card) and before - SETTLED < merit < before + SETTLED:
                return

    def _round(self, now: CardIterate, slack: float, T: float) -> CardIterate:
        """The variables are the change in the steps, in units that make the loss a round bowl."""
        budget, loss, card, root = self.budget, self.loss, now.card, self._root
        problem, design, held = card.problem, loss.design, card.problem.selection_rate

        def softened(scores: Array) -> Array:
            leads = scores.astype(np.float32) - (card.cutoff + 0.5) / POINTS
            return 0.5 + 0.5 * np.tanh(leads / np.float32(2 * T))

        first_soft, excess = softened(design.scores(now.theta)), budget.excess(card)
        pairs = np.argsort(-excess)[:MOST_PAIRS]
        A, slacks = (
            budget.constraints.matrix(pairs),
            slack * problem.n_rows * budget.variances[pairs],
        )
        transposed, rate_slack = A.T.tocsr(), slack * max(card.share * (1 - card.share), 0.01) / 4
        gains = (card.gains - budget.charges) / problem.scale
        walls = WALL / np.sum(root**2, axis=0)
        state: dict[str, Any] = {}

        def objective(x: Array) -> tuple[float, Array]:
            theta = now.theta + x @ root
            scores, wrong = design.scores(theta), theta - design.clipped(theta)
            soft, move = softened(scores), theta - self.start
            change = soft - first_soft
            e = excess[pairs] + A @ problem.estimated_rates(change[None], np.array([0]))[:, 0]
            mu, surcharge = np.maximum(now.multipliers[pairs] + e / slacks, 0), 0.0
            if held is not None:
                surplus = card.share + problem.weights @ change - held
                surcharge = now.surcharge + surplus / rate_slack
            state.update(theta=theta, mu=mu, surcharge=surcharge)

            value, slopes = loss.at(theta, scores)
            squares = mu**2 @ slacks + surcharge**2 * rate_slack + wrong**2 @ walls
            value += (squares + self._stiffness * move @ move) / 2 - problem.weights @ (
                gains * soft
            )
            charges = problem.memberships @ problem.multipliers(transposed @ mu).astype(np.float32)
            slopes += problem.weights * (charges + surcharge - gains) * (soft * (1 - soft) / T)
            pulls = loss.gamma * theta + walls * wrong + self._stiffness * move
            return value, root @ (design.sums(slopes) + pulls)

        options = {"maxiter": MOST_STEPS, "gtol": 1e-4, "ftol": 1e-6}
        minimize(objective, np.zeros(len(root)), jac=True, method="L-BFGS-B", options=options)
        theta, multipliers = design.clipped(state["theta"]), np.zeros_like(now.multipliers)
        multipliers[pairs] = state["mu"]
        return CardIterate(theta, Card.of(problem, design, theta), multipliers, state["surcharge"])

    @cached_property
    def _stiffness(self) -> float:
        return 1 / (self.budget.free.problem.n_rows * MOVE_SPREAD**2)

    @cached_property
    def _root(self) -> Array:
        loss = replace(self.loss, gamma=self.loss.gamma + self._stiffness)
        return loss.root(loss.design.scores(self.start))


# The most valuable short scorecard within a budget.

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
