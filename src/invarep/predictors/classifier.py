"""`FairClassifier`'s rule at any budget.

Rows with equal features change sides together. The dual wants to split such a kind, and no
deterministic rule can. So each kind near the boundary gets a binary variable for each class.
Rows that do not recur can still be split, and a few hundred of them stand for the rest.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from invarep._typing import Array, Data
from invarep.criteria import MISS_COST, Constraints, selection_band
from invarep.data.schema import Features
from invarep.fit.dual import softmax
from invarep.fit.path import Solution
from invarep.fit.sample import GroupRates
from invarep.fit.scores import fit_class_scores
from invarep.fit.statistics import Statistics
from invarep.models.classifier import BudgetedRule, Estimates, Rule
from invarep.predictors.decisions import ClassifierPath, DecisionSettings, Performance, RuleProblem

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


# Deciding the kinds of row that lie on a rule's boundary, by an integer program.


class Effort(NamedTuple):
    kinds: int
    nodes: int  # of branch and bound. They are counted, not seconds, so that a fit is repeatable


USUAL, THOROUGH = Effort(48, 200), Effort(200, 2_000)

MOST_ROWS, MOST_CHANCES, RELATIVE_GAP = 300, 1_000, 1e-3

MOST_ROUNDS, MOST_CUTS = 6, 1_000
"""The broken constraints are added this often, this many at a time."""


def pinned(
    problem: RuleProblem, constraints: Constraints, leeway: Array, near: Rule, effort: Effort
) -> Rule:
    """Return `near` with the kinds at its boundary pinned to their best classes."""
    decisions = problem.decisions(near)
    rates = problem.rates(decisions, constraints.classes)
    kinds = _at_boundary(problem, near, constraints.tolerances(rates).min(initial=1), effort.kinds)
    if not len(kinds):
        return near
    settled = decisions & problem.recurs
    settled[:, kinds] = False
    program = _Program.of(problem, constraints.classes, kinds, settled)

    def overrun(rates: Array) -> Array:
        return constraints.overrun(rates, np.minimum(leeway, constraints.noise(rates)))

    rows, chances = np.empty(0, np.intp), None
    broken = overrun(rates).ravel() + constraints.bound + 1  # all, at first
    for _ in range(MOST_ROUNDS):
        worst = np.argsort(-broken)[: min(MOST_CUTS, np.count_nonzero(broken > 0))]
        A = constraints.matrix(rows := np.union1d(rows, worst))
        b = A @ rates.ravel() - overrun(rates).flat[rows] - 1e-6
        if (solution := program.solve(A, b, effort.nodes)) is None:
            break
        chances, rates = solution[0], solution[1].reshape(rates.shape)
        if (broken := overrun(rates).ravel()).max(initial=0) <= 0:
            break
    classes = decisions[:, kinds].argmax(axis=0) if chances is None else chances.argmax(axis=1)
    return replace(near, pinned=problem.fingerprints[kinds], pinned_classes=classes)


def _at_boundary(problem: RuleProblem, rule: Rule, tolerance: float, most: int) -> Array:
    """The kinds that are nearest for their size, in the order of their fingerprints."""
    kinds = np.flatnonzero(problem.recurs)
    if not len(kinds) or problem.averages[:, kinds].max() < tolerance:
        return kinds[:0]
    second, best = np.sort(problem.scores(rule)[:, kinds], axis=0)[-2:]
    distances = (best - second + 1e-3 * problem.scale) / np.sqrt(problem.weights[kinds])
    kinds = kinds[np.argsort(distances)[: min(most, MOST_CHANCES // problem.values.shape[1])]]
    return kinds[np.argsort(problem.fingerprints[kinds])]


@dataclass(frozen=True)
class _Program:
    """The variables are each row's chance of each class, the rates, and the selection's miss."""

    costs: Array
    fixed: list[Any]  # the constraints that do not come from the budget
    n_kinds: int
    shape: tuple[int, int]  # rows, classes

    @classmethod
    def of(cls, problem: RuleProblem, classes: Array, kinds: Array, settled: Array) -> "_Program":
        sparse, Constraint = scipy.sparse, scipy.optimize.LinearConstraint
        others, weights, averages = _stand_ins(problem)
        weights = np.append(problem.weights[kinds], weights)
        averages = np.hstack([problem.averages[:, kinds].toarray(), averages])
        values = problem.values[np.append(kinds, others)] * weights[:, None] / problem.scale
        each_class, base = np.eye(values.shape[1]), problem.rates(settled, classes).ravel()

        def over(chances: Any, rates: Any = 0, miss: float = 0) -> Any:
            height = chances.shape[0]
            rest = rates * sparse.eye_array(height, len(base)), np.full((height, 1), miss)
            return sparse.hstack([sparse.csr_array(chances), *rest])

        one_each = sparse.kron(sparse.eye_array(len(weights)), np.ones((1, len(each_class))))
        fixed = [
            Constraint(over(one_each), 1, 1),
            Constraint(over(-sparse.kron(averages, each_class[classes]), rates=1), base, base),
        ]
        if (held := problem.selection_rate) is not None:
            selected = np.kron(weights, each_class[problem.favorable])[None]
            wanted, band = held - problem.selected(settled), selection_band(held, problem.n_rows)
            fixed.append(Constraint(over(selected, miss=1), lb=wanted - band))
            fixed.append(Constraint(over(selected, miss=-1), ub=wanted + band))
        costs = np.concatenate([-values.ravel(), np.zeros(len(base)), [MISS_COST]])
        return cls(costs, fixed, len(kinds), values.shape)

    def solve(self, A: Any, b: Array, nodes: int) -> tuple[Array, Array] | None:
        """Return the kinds' chances of each class and the rates, if any meet A r <= b."""
        sparse, size = scipy.sparse, self.shape[0] * self.shape[1]
        budget = sparse.hstack([sparse.csr_array((len(b), size)), A, sparse.csr_array((len(b), 1))])
        x = scipy.optimize.milp(
            self.costs,
            integrality=np.arange(len(self.costs)) < self.n_kinds * self.shape[1],
            bounds=(0, 2),
            constraints=[*self.fixed, scipy.optimize.LinearConstraint(budget, ub=b)],
            options={"node_limit": nodes, "mip_rel_gap": RELATIVE_GAP},
        ).x
        return None if x is None else (x[:size].reshape(self.shape)[: self.n_kinds], x[size:-1])


def _stand_ins(problem: RuleProblem) -> tuple[Array, Array, Array]:
    """Some rows that do not recur, with weights and shares of each group that stand for all."""
    light = np.flatnonzero(~problem.recurs)
    if not len(light):
        return light, np.empty(0), np.empty((len(problem.shares), 0))
    mass = problem.weights[light].sum()
    count = min(MOST_ROWS, MOST_CHANCES // problem.values.shape[1])
    rows = np.random.default_rng(0).choice(light, count, p=problem.weights[light] / mass)
    shares = problem.pooling @ problem.memberships[rows].T + 1e-9
    shares *= (problem.averages @ ~problem.recurs / shares.sum(axis=1))[:, None]
    return rows, np.full(count, mass / count), shares


# The most valuable deterministic rule within a budget.

RETREATS = np.linspace(0, 1, 21)[1:-1]
"""Shares of the rows given to the best single class, on the way to a constant rule."""


@dataclass(frozen=True)
class RuleSearch:
    problem: RuleProblem
    constraints: Constraints

    def best(self) -> Rule:
        """The dual's rule. If ties or noise keep that from settling, the best one on its way."""
        problem, constraints, free = self.problem, self.constraints, self.problem.unconstrained
        rates = self._rates(problem.decisions(free))
        is_within = np.all(constraints.excess(rates) + constraints.margins(rates) <= 0)
        if is_within and not self._miss(problem.decisions(free)):
            return free
        dual = Dual(problem, constraints, free)
        found = list(dual.rules())
        if dual.converged and not self._miss(problem.decisions(found[-1])):
            return found[-1]

        leeway, near = constraints.leeway(rates), dual.rule
        for effort in USUAL, THOROUGH:
            start = pinned(problem, constraints, leeway, near, effort)
            if len(start.pinned):
                found.append(start)
                if not problem.recurs.all():
                    dual = Dual(problem, constraints, problem.unconstrained_like(start))
                    found.extend(dual.rules())
            best = self._best_of(found, dual)
            could_pin_more = problem.recurs.sum() > effort.kinds
            if not (could_pin_more and self._miss(problem.decisions(best))):
                break
        return best

    def _best_of(self, found: list[Rule], dual: Dual) -> Rule:
        """Of these, and of the rules between the last one and a constant."""
        problem = self.problem
        best_class = int(problem.constant_values.argmax())
        rules = [*found, problem.unconstrained, *problem.shifted(found[-1], best_class, RETREATS)]
        constants = [problem.constant(k) for k in range(len(problem.constant_values))]
        merits = [self._merit(rule, dual) for rule in rules]
        merits += [self._worth(problem.decisions(rule)) for rule in constants]
        return [*rules, *constants][int(np.argmax(merits))]

    def _merit(self, rule: Rule, dual: Dual) -> float:
        """Worth, less any overrun. No rule counts that is further out than chance explains."""
        constraints, decisions = self.constraints, self.problem.decisions(rule)
        rates = self._rates(decisions)
        if np.any(constraints.overrun(rates, constraints.noise(rates)) > 0):
            return -np.inf
        overrun = constraints.overrun(rates, dual.discount.leeway).max(initial=0)
        return self._worth(decisions) - overrun

    def _worth(self, decisions: Array) -> float:
        value = self.problem.value(decisions) / self.problem.scale
        return value - MISS_COST * self._miss(decisions)

    def _miss(self, decisions: Array) -> float:
        if (held := self.problem.selection_rate) is None:
            return 0
        band = selection_band(held, self.problem.n_rows)
        return max(abs(self.problem.selected(decisions) - held) - band, 0)

    def _rates(self, decisions: Array) -> Array:
        return self.problem.rates(decisions, self.constraints.classes)


# `FairClassifier`'s rule at any budget.


@dataclass(frozen=True, kw_only=True)
class RuleSettings(DecisionSettings):
    base_score: Data


class RulePath(ClassifierPath[BudgetedRule]):
    settings_type = RuleSettings
    _last: tuple[Features, Estimates] | None = None  # decisions and scores share their rows

    def __init__(self, statistics: Statistics, settings: RuleSettings) -> None:
        super().__init__(statistics, settings)
        self._projection, self._gamma, self._scores, raw = fit_class_scores(
            statistics, self.gains, settings.base_score
        )
        values, memberships = self._scores(raw, statistics.population.x)
        self.groups = GroupRates(
            self.table, statistics.population, values[:, statistics.table.favorable]
        )
        self.problem = self.pose(values, memberships).merged()

    def solve(self, setting: float | None) -> Solution[BudgetedRule]:
        problem = self.problem
        constraints = self.groups.constraints(self.settings.budget.at(setting))
        rule = RuleSearch(problem, constraints).best()
        outcomes = self._outcome(rule), self._outcome(problem.unconstrained)
        gap, ratio, caveats = self.assess(
            setting, *outcomes, constant=problem.constant_values.max()
        )
        shared = self.schema, self._gamma, self._projection, self._scores
        classes = tuple(self.table.classes)
        favorable = None if self.table.favorable_label is None else problem.favorable
        return Solution(BudgetedRule(*shared, rule, classes, favorable, gap, ratio), caveats)

    def outputs(self, X: Features) -> Callable[[BudgetedRule], Array]:
        estimates = self._estimates(X)
        return lambda model: model.decide(estimates)

    def favorable_scores(self, X: Features) -> Callable[[BudgetedRule], Array]:
        estimates = self._estimates(X)

        def lead(model: BudgetedRule) -> Array:
            scores, k = model.rule.scores(*estimates), self.table.favorable
            return scores[:, k] - np.delete(scores, k, axis=1).max(axis=1)

        return lead

    def _outcome(self, rule: Rule) -> Performance:
        problem, decisions = self.problem, self.problem.decisions(rule)
        rates = problem.rates(decisions, np.arange(len(decisions)))
        return Performance(problem.value(decisions), problem.selected(decisions), rates)

    def _estimates(self, X: Features) -> Estimates:
        if self._last is None or self._last[0] is not X:
            x = self.schema.encode(X, quiet=True)
            self._last = X, (*self._scores(self._projection(x), x), x.fingerprints())
        return self._last[1]
