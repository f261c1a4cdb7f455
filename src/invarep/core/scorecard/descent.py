"""Moving a scorecard's points until its decisions meet a budget, by the method of multipliers.

With each decision smoothed at the cutoff, a round minimises over the steps

    logistic loss - gain from the decisions + penalties on the constraints

The loss keeps the ranking good at every cutoff. Rates start each round at the true groups' and move
with the estimated groups'. Steering by the true groups would fit the points to their noise.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import minimize

from invarep._typing import Array
from invarep.core.scorecard.additive import Logistic
from invarep.core.scorecard.budget import CardBudget
from invarep.core.scorecard.card import POINTS, Card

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
