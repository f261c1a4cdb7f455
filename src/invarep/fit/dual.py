"""The convex dual of the best rule whose rates r satisfy A r <= b.

With v the values, M the estimated memberships and p = A' mu the price on each group's rate,

    minimise over mu >= 0    T mean(logsumexp((v - M p) / T)) + mu' b - p' d + huber(p)

- The temperature T smooths the argmax. It falls until the hard rule does what the smooth one does.
- The bias d is the true groups' rates less the estimated ones. It is fixed during a solve and
  updated between solves, so errors in M cost accuracy and do not break the budget.
- Some of d is sampling noise, and correcting that would cost much and gain nothing on new rows.
  So as a price grows excessive, the Huber term's slope discounts d, as far as noise can explain it.

A held selection rate adds one free variable, the favourable class's offset.

Rows far from the boundary keep their class, so a few stand for many. The sample only tells how the
rates change: at the starting rule they are exact.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import scipy

from invarep._typing import Array
from invarep.criteria import Constraints
from invarep.kernel.arrays import TILE_ROWS, slices
from invarep.models.classifier import Rule

# The rows on which a rule is chosen, and what any rule does on them.

OUT_OF_REACH = 1e12
"""Added to a pinned class's score, so that no multiplier or offset moves the row."""

RESOLUTION = 2e-6
"""Scores nearer than this are tied: single precision may order them either way on new rows."""


@dataclass(frozen=True)
class RuleProblem:
    """Training rows, with estimates that were made without each row's own labels.

    A group is one or more cells. Scores and decisions are held as classes by rows, the fast shape
    for a maximum over the classes.
    """

    values: Array  # (rows, classes): the expected gain from predicting each class, from 0 to 1
    memberships: Array  # (rows, cells), float32: P(cell | x) / P(cell)
    weights: Array  # (rows,), adding up to 1
    fingerprints: Array  # (rows,)
    recurs: Array  # (rows,): whether new rows will have exactly these features
    averages: Any  # sparse (groups, rows): the mean over a group's true members
    pooling: Any  # sparse (groups, cells): each cell's part of the group
    shares: Array  # (groups,): P(group)
    n_rows: float  # effective
    favorable: int
    selection_rate: float | None = None

    def merged(self) -> Self:
        """With one row for each kind that recurs, so that rounding cannot split a kind."""
        if not self.recurs.any():
            return self
        n = len(self.weights)
        kinds = np.unique(self.fingerprints, return_inverse=True)[1]
        keys = np.where(self.recurs, kinds, n + np.arange(n))
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        merge = scipy.sparse.csr_array((np.ones(n), (np.arange(n), places)))
        return replace(
            self,
            values=self.values[first],
            memberships=self.memberships[first],
            weights=self.weights @ merge,
            fingerprints=self.fingerprints[first],
            recurs=self.recurs[first],
            averages=self.averages @ merge,
        )

    def scores(self, rule: Rule) -> Array:
        scores = self._values + rule.offsets[:, None]
        moved = np.flatnonzero(rule.multipliers.any(axis=0))
        scores[moved] -= (self.memberships @ rule.multipliers[:, moved].astype(np.float32)).T
        rows, classes = rule.pins(self.fingerprints)
        scores[classes, rows] += OUT_OF_REACH
        return scores

    def decisions(self, rule: Rule) -> Array:
        """One True in each column. The other methods also take probabilities in this shape."""
        scores = self.scores(rule)
        winners = scores == scores.max(axis=0)
        if np.count_nonzero(winners) == scores.shape[1]:
            return winners
        return scores.argmax(axis=0) == np.arange(len(scores))[:, None]  # slower, but breaks ties

    def value(self, decisions: Array) -> float:
        return float(np.sum(decisions * self._values, axis=0) @ self.weights)

    def selected(self, decisions: Array) -> float:
        return float(decisions[self.favorable] @ self.weights)

    def rates(self, decisions: Array, classes: Array) -> Array:
        """(groups, classes): what the groups' true members receive."""
        return self.averages @ decisions[classes].T.astype(np.float64)

    def estimated_rates(self, decisions: Array, classes: Array) -> Array:
        """The same, with each row counted by its memberships."""
        return self.pooled((decisions[classes] * self._weights) @ self.memberships)

    def pooled(self, cell_rates: Array) -> Array:
        """From (classes, cells) to (groups, classes)."""
        return self._pooling @ cell_rates.T

    def multipliers(self, prices: Array) -> Array:
        """From a price on each group's estimated rate to a multiplier for each cell."""
        return self._unpooling @ prices

    @cached_property
    def unconstrained(self) -> Rule:
        n_cells, n_classes = self.memberships.shape[1], self.values.shape[1]
        return self.at_selection_rate(Rule(np.zeros((n_cells, n_classes)), np.zeros(n_classes)))

    def unconstrained_like(self, rule: Rule) -> Rule:
        """With the same pins."""
        free = self.unconstrained
        return self.at_selection_rate(
            replace(rule, multipliers=free.multipliers, offsets=free.offsets)
        )

    def constant(self, label: int) -> Rule:
        offsets = np.where(np.arange(self.values.shape[1]) == label, 1.01, 0)
        return Rule(np.zeros_like(self.unconstrained.multipliers), offsets)

    @cached_property
    def constant_values(self) -> Array:
        """(classes,): the value of predicting one class for every row."""
        return self.weights @ self.values

    @cached_property
    def scale(self) -> float:
        """The unit of values: 1, unless class weights shrink them."""
        return float(self.constant_values.sum())

    @cached_property
    def spreads(self) -> Array:
        """(groups,): the variance of the memberships, which is 0 for a group that x cannot see."""
        spreads = np.zeros(len(self.shares))
        for rows in slices(len(self.weights), 4 * TILE_ROWS):
            spreads += (self._pooling @ self.memberships[rows].T - 1) ** 2 @ self.weights[rows]
        return spreads

    @cached_property
    def influence(self) -> Array:
        """(rows,): how far a change in a row's decision moves the estimated rates."""
        squares = np.einsum("ij,ij->i", self.memberships, self.memberships)
        return self.weights * np.sqrt(1 + squares)

    def at_selection_rate(self, rule: Rule) -> Rule:
        if self.selection_rate is None:
            return rule
        return next(self.shifted(rule, self.favorable, np.array([self.selection_rate])))

    def shifted(self, rule: Rule, label: int, shares: Array) -> Iterator[Rule]:
        """Move one class's offset until it gets these shares of the rows, or as ties allow."""
        scores = self.scores(rule)
        deficits = np.delete(scores, label, axis=0).max(axis=0) - scores[label]
        free = np.abs(deficits) < OUT_OF_REACH / 2
        ends = deficits[free].min(initial=0) - 1, deficits[free].max(initial=0) + 1
        order = np.flatnonzero(free)[np.argsort(deficits[free])]
        levels = np.concatenate([ends[:1], deficits[order], ends[1:]])
        reached = np.cumsum(np.append(self.weights @ (~free & (deficits < 0)), self.weights[order]))
        possible = np.flatnonzero(np.diff(np.round(levels / RESOLUTION)))
        cuts, reached = (levels[possible] + levels[possible + 1]) / 2, reached[possible]
        for share in shares:
            cut = cuts[np.abs(reached - share).argmin()]
            yield replace(rule, offsets=rule.offsets + cut * (np.arange(len(scores)) == label))

    @cached_property
    def _values(self) -> Array:
        return np.ascontiguousarray(self.values.T, np.float64)

    @cached_property
    def _weights(self) -> Array:
        return self.weights.astype(np.float32)

    @cached_property
    def _pooling(self) -> Any:
        """Scaled so that a constant rule's estimated rates are exact."""
        means = self.pooling @ (self._weights @ self.memberships)
        return scipy.sparse.diags_array(1 / means) @ self.pooling

    @cached_property
    def _unpooling(self) -> Any:
        return self._pooling.T.tocsr()


# What a smooth rule does as its prices move, judged from a sample of the rows near its boundary.

FEWEST_SAMPLED, SAMPLED_FOR_A_RATE = 6_000, 40


@dataclass(frozen=True)
class Boundary:
    problem: RuleProblem
    classes: Array
    logits: Array  # (classes, rows), and 0 for each row's best class
    memberships: Array
    weights: Array
    rates_left: Array | float = 0  # what a sample misses of the starting rule's rates
    selected_left: float = 0

    @classmethod
    def of(cls, problem: RuleProblem, classes: Array, logits: Array) -> Self:
        return cls(problem, classes, logits, problem.memberships, problem.weights)

    def sampled(self) -> Self:
        """Itself, if the rows are few."""
        problem, logits = self.problem, self.logits
        size = max(FEWEST_SAMPLED, SAMPLED_FOR_A_RATE * len(problem.shares) * len(self.classes))
        if len(self.weights) < 2 * size:
            return self
        runners_up = np.where(logits < 0, logits, -np.inf).max(axis=0)
        runners_up[np.count_nonzero(logits == 0, axis=0) > 1] = 0
        importance = problem.influence / (1 - runners_up)
        chances = np.minimum(importance * (size / importance.sum()), 1)
        rows = np.flatnonzero(np.diff(np.cumsum(chances) // 1, prepend=0))  # systematic sampling
        sample = replace(
            self,
            logits=logits[:, rows].copy(),
            memberships=self.memberships[rows],
            weights=self.weights[rows] / chances[rows],
        )
        _, rates, selected = self._measured(logits.copy())
        _, own_rates, own_selected = sample._measured(sample.logits.copy())
        return replace(sample, rates_left=rates - own_rates, selected_left=selected - own_selected)

    def moved(self, prices: Array, offset: float) -> tuple[float, Array, float]:
        """Return the mean logsumexp, the estimated rates and the selection rate.

        The prices are changes, and the offset is the favourable class's. Both are in logits.
        """
        logits, change = self.logits.copy(), self.problem.multipliers(prices).astype(np.float32)
        logits[self.classes] -= (self.memberships @ change).T
        logits[self.problem.favorable] += np.float32(offset)
        total, rates, selected = self._measured(logits)
        total += offset * self.selected_left - np.sum(prices * self.rates_left)
        return total, rates + self.rates_left, selected + self.selected_left

    def _measured(self, logits: Array) -> tuple[float, Array, float]:
        soft, totals = softmax(logits)
        weighted = soft[self.classes] * self.weights.astype(np.float32)
        rates = self.problem.pooled(weighted @ self.memberships)
        return float(totals @ self.weights), rates, soft[self.problem.favorable] @ self.weights


def softmax(logits: Array) -> tuple[Array, Array]:
    """Return the softmax over the classes, in place, and the logsumexp."""
    top = logits.max(axis=0)
    logits -= top
    np.exp(np.maximum(logits, -30, out=logits), out=logits)  # denormal numbers would be slow
    total = logits.sum(axis=0)
    logits /= total
    return logits, top + np.log(total)


# The convex dual of the best rule whose rates r satisfy A r <= b.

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
