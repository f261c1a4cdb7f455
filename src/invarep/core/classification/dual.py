"""The convex dual of the best rule whose rates r satisfy A r <= b.

With v the values, M the estimated memberships and p = A' mu the price on each group's rate,

    minimise over mu >= 0    T mean(logsumexp((v - M p) / T)) + mu' b - p' d + huber(p)

- The temperature T smooths the argmax. It falls until the hard rule does what the smooth one does.
- The bias d is the true groups' rates less the estimated ones. It is fixed during a solve and
  updated between solves, so errors in M cost accuracy and do not break the budget.
- Some of d is sampling noise, and correcting that would cost much and gain nothing on new rows.
  So as a price grows excessive, the Huber term's slope discounts d, as far as noise can explain it.

A held selection rate adds one free variable, the favourable class's offset.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy

from invarep._typing import Array
from invarep.core.boundary import Boundary, softmax
from invarep.core.classification.problem import RuleProblem
from invarep.core.classification.rule import Rule
from invarep.core.constraints import Constraints

MAX_ROUNDS, MAX_STEPS = 30, 60

HOTTEST, COLDEST, COOLING = 0.05, 1e-5, 0.35
"""In units of value. Single precision cannot resolve a colder boundary."""

DAMPING = 0.8
"""The part of a change in the bias that is taken at first. It halves whenever one overshoots."""

DUALITY_GAP = 5e-4
"""The value that may be left unclaimed by a rule that is further within the budget than needed."""

AFFORDABLE = 0.005
"""The value that may go on correcting every rate by a standard error, in case the bias is real."""

MANY_BROKEN, LEAST_PROGRESS = 100, 0.25
"""The rounds are given up if two of them mend a smaller share of so many broken constraints."""

MOST_ROWS = 2_000
"""Broken constraints taken up in one round, beyond two for each rate. Pairs grow as groups^2."""


@dataclass(frozen=True)
class Discount:
    """How much of the bias is taken for noise, at each price.

    Nothing is discounted up to a fair price: P(group), which reverses every decision in a group
    that is plain to see, or more while noise costs little at it. Each further fair price discounts
    one standard error.
    """

    fair_prices: Array
    slopes: Array
    least: Array
    most: Array

    @property
    def leeway(self) -> Array:
        return np.maximum(self.most, -self.least)

    def __call__(self, prices: Array) -> Array:
        beyond = prices - np.clip(prices, -self.fair_prices, self.fair_prices)
        return np.clip(self.slopes * beyond, self.least, self.most)

    def integral(self, prices: Array) -> float:
        amounts = np.abs(self(prices))
        return np.sum(amounts * (np.abs(prices) - self.fair_prices - amounts / (2 * self.slopes)))


class Dual:
    """`rules()` approaches the optimum, and `converged` then says whether the last rule is it."""

    def __init__(self, problem: RuleProblem, constraints: Constraints, start: Rule) -> None:
        self.problem, self.constraints, self.rule = problem, constraints, start
        self.classes, self.converged, self.trusts_samples = constraints.classes, False, True
        self.rates = problem.rates(problem.decisions(start), self.classes)
        self.mu = np.zeros((len(constraints.high), len(self.classes)))
        self.prices = np.zeros_like(self.rates)
        self.temperature = HOTTEST * problem.scale

    def rules(self) -> Iterator[Rule]:
        problem, constraints, classes = self.problem, self.constraints, self.classes
        rng, damping = np.random.default_rng(0), np.full_like(self.rates, DAMPING)
        affordable = AFFORDABLE / self.rates.size / constraints.standard_errors(self.rates)
        fair_prices = problem.scale * np.maximum(problem.shares[:, None], affordable)
        leeway = constraints.leeway(self.rates)
        soft = softmax(self._logits())[0]
        estimated = problem.estimated_rates(soft, classes)
        bias, last = problem.rates(soft, classes) - estimated, np.zeros_like(damping)
        broken = [np.inf, np.inf]
        for _ in range(MAX_ROUNDS):
            tolerances, inset = constraints.tolerances(self.rates), constraints.inset(self.rates)
            noise = np.maximum(constraints.noise(self.rates), leeway)
            slopes = constraints.deviation_errors(self.rates) / fair_prices
            limits = np.clip(bias, -noise, -leeway), np.clip(bias, leeway, noise)
            self.discount = Discount(fair_prices, slopes, *limits)
            rows = self._working_set(self._excess(estimated + bias) + inset, tolerances, rng)
            self._minimise(rows, bias, inset.flat[rows], tolerances.flat[rows])

            rule = problem.at_selection_rate(self.rule)
            self.rates = problem.rates(problem.decisions(rule), classes)
            excess = self._excess(self.rates) + inset
            unclaimed = np.sum(self.mu * np.maximum(-excess - tolerances, 0))
            broken.append(int(np.count_nonzero(excess > tolerances)))
            self.converged = not broken[-1] and unclaimed <= DUALITY_GAP * problem.scale
            yield rule
            is_stuck = broken[-1] > max(MANY_BROKEN, (1 - LEAST_PROGRESS) * broken[-3])
            if self.converged or (is_stuck and constraints.overrun(self.rates, leeway).max() <= 0):
                return

            soft = softmax(self._logits())[0]
            true, estimated = problem.rates(soft, classes), problem.estimated_rates(soft, classes)
            change = true - estimated - bias
            damping = np.where(change * last < 0, damping / 2, np.minimum(1.3 * damping, 2))
            bias, last = bias + damping * change, change
            rounding = constraints.excess(self.rates) - constraints.excess(true)
            unsolved = np.max((excess - rounding) / tolerances, initial=1)
            matters = (self.mu > 0) | (excess > 0)
            if np.any(matters & (np.abs(rounding) > unsolved * tolerances / 2)):
                if self.temperature < COLDEST * problem.scale:
                    return
                self.temperature *= COOLING

    def _minimise(self, rows: Array, bias: Array, inset: Array, tolerances: Array) -> None:
        """Solve for these rows of A by L-BFGS-B.

        A unit of each variable moves the scores by about T, and so do the objective's units.
        """
        problem, classes, T = self.problem, self.classes, self.temperature
        A, b = self.constraints.matrix(rows), self.constraints.bound - inset
        transposed, whole = A.T.tocsr(), Boundary.of(problem, classes, self._logits())
        curvature = problem.spreads[:, None] + self.discount.slopes / 10 + 0.01
        levers = np.sqrt(A.power(2) @ curvature.ravel() + (1 - self.constraints.factor) ** 2)
        start = np.append(self.mu.flat[rows] * levers / T, 0)
        state: dict[str, Any] = {}

        def objective(x: Array, boundary: Boundary) -> tuple[float, Array]:
            mu, offset = x[:-1] * T / levers, x[-1]
            prices = (transposed @ mu).reshape(bias.shape)
            value, rates, selected = boundary.moved((prices - self.prices) / T, offset)
            value += (mu @ b - np.sum(prices * bias) + self.discount.integral(prices)) / T
            within = b - A @ (rates + bias - self.discount(prices)).ravel()
            held = problem.selection_rate
            surplus = 0 if held is None else selected - held
            state.update(mu=mu, within=within, surplus=surplus)
            return value - offset * (held or 0), np.append(within / levers, surplus)

        def stop_if_close(_: Any) -> None:
            wrong = np.where(state["mu"] > 0, np.abs(state["within"]), -state["within"])
            if np.all(4 * np.maximum(wrong, abs(state["surplus"])) <= tolerances):
                raise StopIteration

        most = 30 * problem.scale / T  # where the constraints cannot be met, mu has no other bound
        bounds = scipy.optimize.Bounds(np.append(0 * levers, -most), most)
        options = {"maxiter": MAX_STEPS, "ftol": 0, "gtol": 1e-9, "maxls": 30}
        solver = {"method": "L-BFGS-B", "jac": True, "bounds": bounds, "options": options}
        solve = partial(scipy.optimize.minimize, objective, start, callback=stop_if_close, **solver)
        boundary = whole.sampled() if self.trusts_samples else whole
        x = solve(args=(boundary,)).x
        if boundary is not whole:  # far from the start, a sample can lead uphill without end
            rise = T * (objective(x, whole)[0] - objective(start, whole)[0])
            self.trusts_samples = rise <= DUALITY_GAP * problem.scale
            x = x if self.trusts_samples else solve(args=(whole,)).x
        self.mu.flat[rows] = x[:-1] * T / levers
        self.prices = (transposed @ self.mu.flat[rows]).reshape(bias.shape)
        multipliers, offsets = np.zeros_like(self.rule.multipliers), self.rule.offsets.copy()
        multipliers[:, classes] = problem.multipliers(self.prices)
        offsets[problem.favorable] += x[-1] * T
        self.rule = replace(self.rule, multipliers=multipliers, offsets=offsets)

    def _working_set(self, excess: Array, tolerances: Array, rng: np.random.Generator) -> Array:
        """All rows if they are few, or else those in use and a sample of the broken ones."""
        most = MOST_ROWS + 2 * self.rates.size
        if excess.size <= MOST_ROWS:
            return np.arange(excess.size)
        broken = np.flatnonzero((excess > -tolerances) & (self.mu == 0))
        sample = rng.choice(broken, min(most, len(broken)), replace=False)
        return np.append(np.flatnonzero(self.mu), sample)

    def _excess(self, rates: Array) -> Array:
        return self.constraints.excess(rates - self.discount(self.prices))

    def _logits(self) -> Array:
        """Taken from each row's best, so that single precision is exact where it matters."""
        scores = self.problem.scores(self.rule)
        return ((scores - scores.max(axis=0)) / self.temperature).astype(np.float32)
