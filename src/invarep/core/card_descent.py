"""Moving a scorecard's points until its decisions meet a budget, by the method of multipliers.

With each decision smoothed at the cutoff, a round minimises over the steps and the cutoff

    logistic loss - value of the decisions + penalties on the constraints

The loss keeps the ranking good at every cutoff. The smooth rates are shifted to start at the true
ones, so the smoothing does not overshoot. Each round smooths less and penalises more.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from invarep._typing import Array
from invarep.core.additive import Logistic
from invarep.core.card_budget import CardBudget
from invarep.core.cutoff import POINTS, Card

MOST_ROUNDS, MOST_STEPS = 12, 30

MOST_ROWS = 5_000
"""Constraints taken up in one round, the most broken first. Pairs grow as groups^2."""

SLACKS = np.maximum(0.3 * 0.4 ** np.arange(MOST_ROUNDS), 0.004)
"""By round: the inverse weight of a penalty, over the variance of what it constrains."""

WIDTHS = np.maximum(0.7 ** np.arange(MOST_ROUNDS), 0.2)
"""By round: the width of the smoothing, in bandwidths."""

WALL = 50
"""The curvature that a step meets past its bound, over its curvature in the loss."""

BEND = 0.3
"""The mean curvature of a smoothed decision, over its slope, per bandwidth."""

SETTLED = 5e-4
"""A change in merit at which the rounds stop."""


@dataclass(frozen=True)
class Iterate:
    theta: Array
    card: Card
    multipliers: Array  # (pairs,)
    surcharge: float = 0  # the multiplier of a held selection rate
    round: int = 0


@dataclass(frozen=True)
class CardDescent:
    budget: CardBudget
    loss: Logistic

    def iterates(self, start: Iterate) -> Iterator[Iterate]:
        """From `start` on, until one is acceptable and hardly differs from the one before."""
        budget, now = self.budget, start
        root = self.loss.root(self.loss.design.scores(start.theta))
        yield start
        while now.round < MOST_ROUNDS:
            before, now = now, self._round(now, root)
            yield now
            settled = abs(budget.merit(now.card) - budget.merit(before.card)) < SETTLED
            if settled and before is not start and budget.is_met(now.card):
                return

    def _round(self, start: Iterate, root: Array) -> Iterate:
        """The variables are the change in the steps, whitened by `root`, and in the cutoff."""
        budget, problem, loss, card = self.budget, self.budget.problem, self.loss, start.card
        design, held = loss.design, problem.selection_rate
        T, first_cut = problem.bandwidth(card) * WIDTHS[start.round], (card.cutoff + 0.5) / POINTS

        def softened(scores: Array, cut: float) -> Array:
            return 0.5 + 0.5 * np.tanh((scores - cut) / (2 * T))

        first_soft = softened(design.scores(start.theta), first_cut)
        excess, selected = budget.excess(card), problem.weights @ card.selected
        rows = np.argsort(-excess)[:MOST_ROWS]
        A, leeway, give = budget.constraints.matrix(rows), budget.leeway[rows], budget.give[rows]
        slack = SLACKS[start.round] * problem.n_rows * budget.variances[rows]
        spread = max(selected * (1 - selected), 0.01)
        values = problem.weights * problem.values / problem.scale
        walls = WALL / np.sum(root**2, axis=0)
        state: dict[str, Any] = {}

        def objective(x: Array) -> tuple[float, Array]:
            theta, cut = start.theta + x[:-1] @ root, first_cut + x[-1] / np.sqrt(spread)
            scores, wrong = design.scores(theta), theta - design.clipped(theta)
            soft = softened(scores, cut)
            change = soft - first_soft
            e = excess[rows] + A @ (problem.averages @ change)
            mu = np.maximum(start.multipliers[rows] + (e - leeway) / slack, 0)
            tolls = np.maximum(e, 0) / give
            surcharge, looseness = 0.0, SLACKS[start.round] * spread / 4
            if held is not None:
                surplus = selected + problem.weights @ change - held
                surcharge = start.surcharge + surplus / looseness
            squares = mu**2 @ slack + tolls**2 @ give + surcharge**2 * looseness + wrong**2 @ walls
            pulls = ((mu + tolls) @ A) @ problem.averages + surcharge * problem.weights
            forces = (pulls - values) * soft * (1 - soft) / T
            value, slopes = loss.at(theta, scores)
            gradient = root @ (design.sums(slopes + forces) + loss.gamma * theta + walls * wrong)
            state.update(theta=theta, cut=cut, mu=mu, surcharge=surcharge, pulls=pulls)
            by_cut = -forces.sum() / np.sqrt(spread)
            return value - values @ soft + squares / 2, np.append(gradient, by_cut)

        options = {"maxiter": MOST_STEPS, "gtol": 1e-4, "ftol": 1e-6}
        minimize(objective, np.zeros(len(root) + 1), jac=True, method="L-BFGS-B", options=options)
        theta, multipliers = design.clipped(state["theta"]), np.zeros_like(start.multipliers)
        multipliers[rows] = state["mu"]
        card = problem.card(design, theta, int(np.floor(state["cut"] * POINTS)))
        card = replace(card, shifts=self._shifts(theta, card, state["pulls"], values))
        return Iterate(theta, card, multipliers, state["surcharge"], start.round + 1)

    def _shifts(self, theta: Array, card: Card, pulls: Array, values: Array) -> Array:
        """Undo, by one Newton step, what each row's own group did to its score.

        The points learn the sample's groups as well as the population's. Without this, a small
        sample would seem to meet a budget that new rows break.
        """
        problem, design = self.budget.problem, self.loss.design
        densities = problem.densities(card)
        bends = BEND * np.abs(pulls - values) * densities / problem.bandwidth(card)
        root = self.loss.root(design.scores(theta), bends)
        return problem.shifts(design.times(root.T), pulls * densities)
