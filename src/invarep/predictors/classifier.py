"""`FairClassifier`'s rule at any budget.

Rows with equal features change sides together. The dual wants to split such a kind, and no
deterministic rule can. So each kind near the boundary gets a binary variable for each class.
Rows that do not recur can still be split, and a few hundred of them stand for the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from invarep._typing import Array, Data
from invarep.criteria import MISS_COST, Constraints, selection_band
from invarep.data.schema import Features
from invarep.fit.dual import Dual, RuleProblem
from invarep.fit.path import Solution
from invarep.fit.sample import GroupRates
from invarep.fit.scores import fit_class_scores
from invarep.fit.statistics import Statistics
from invarep.models.classifier import BudgetedRule, Estimates, Rule
from invarep.predictors.decisions import ClassifierPath, DecisionSettings, Performance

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
        raw = self.for_population(raw, self._projection)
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
        return Solution(
            BudgetedRule(*shared, rule, classes, problem.favorable, gap, ratio), caveats
        )

    def outputs(self, X: Features) -> Callable[[BudgetedRule], Array]:
        estimates = self._estimates(X)
        return lambda model: model.decide(estimates)

    def favorable_scores(self, X: Features) -> Callable[[BudgetedRule], Array]:
        estimates = self._estimates(X)

        def lead(model: BudgetedRule) -> Array:
            scores, k = model.rule.scores(*estimates), model.favorable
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
