"""The most valuable deterministic rule within a budget.

The dual finds it whenever rows can change sides one at a time. Where many rows have equal
features they change sides together, and an integer program decides those nearest the boundary.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from invarep._typing import Array
from invarep.core.constraints import MISS_COST, Constraints, selection_band
from invarep.core.dual import DUALITY_GAP, Dual
from invarep.core.rule import Rule
from invarep.core.rule_problem import RuleProblem

MOST_PINS, MOST_NODES, MOST_CUTS = 48, 300, 200
"""The integer program's kinds of row, its branch-and-bound nodes, and constraints added at once."""

STRENGTHS = (0.25, 0.5, 0.75, 0.9, 1.1, 1.25, 1.5, 2, 4)
"""Multiples of the dual's multipliers, which the other rows may follow."""

RETREATS = np.linspace(0, 1, 21)[1:-1]
"""Shares of the rows given to the best single class, on the way to a constant rule."""


@dataclass(frozen=True)
class RuleSearch:
    problem: RuleProblem
    constraints: Constraints

    def best(self) -> Rule:
        """The best rule found within the budget. A constant one always is."""
        problem, free = self.problem, self.problem.unconstrained
        decisions = problem.decisions(free)
        rates = self._rates(decisions)
        excess = self.constraints.excess(rates) + self.constraints.margins(rates)
        if excess.max(initial=0) <= 0 and not self._miss(decisions):
            return free
        dual = Dual(problem, self.constraints, free)
        found = list(dual.rules())
        if dual.converged and not self._miss(problem.decisions(found[-1])):
            return found[-1]

        last, best_class = found[-1], int(problem.constant_values.argmax())
        constants = [problem.constant(k) for k in {best_class, problem.favorable, 0, 1}]
        found += [replace(last, multipliers=last.multipliers * scale) for scale in STRENGTHS]
        found = [free, *map(problem.at_selection_rate, found)]
        for rule in (free, last):
            found.extend(problem.shifted(rule, best_class, RETREATS))
        if (pinned := self._pinned(dual.rule, found + constants)) is not None:
            start = replace(free, pinned=pinned.pinned, pinned_classes=pinned.pinned_classes)
            found += [pinned, *Dual(problem, self.constraints, start).rules()]
        return max([*constants, *filter(self._is_within, found)], key=self._merit)

    def _pinned(self, near: Rule, rules: list[Rule]) -> Rule | None:
        """Choose a class for each kind of row at `near`'s boundary, and a rule for the others."""
        problem, classes = self.problem, self.constraints.classes
        top = np.sort(problem.scores(near), axis=0)[-2:]
        distances = (top[1] - top[0] + 1e-3 * problem.scale) / np.sqrt(problem.weights)
        kinds = np.flatnonzero(problem.recurs)
        kinds = kinds[np.argsort(distances[kinds])[:MOST_PINS]]
        if not len(kinds):
            return None
        kinds, n_classes = kinds[np.argsort(problem.fingerprints[kinds])], problem.values.shape[1]

        # One binary variable for each kind and class, then one for each rule.
        others = ~np.isin(np.arange(len(problem.weights)), kinds)
        each_class, weights = np.eye(n_classes), problem.weights[kinds]
        values = list((problem.values[kinds] * weights[:, None]).ravel())
        selected = list(np.kron(weights, each_class[problem.favorable]))
        rates = list(np.kron(problem.averages[:, kinds].toarray(), each_class[classes]).T)
        for rule in rules:
            decisions = problem.decisions(rule) & others
            values.append(problem.value(decisions))
            selected.append(problem.selected(decisions))
            rates.append(self._rates(decisions).ravel())
        choices = np.append(np.repeat(np.arange(len(kinds)), n_classes), [len(kinds)] * len(rules))
        at = self._rates(problem.decisions(near))
        chosen = self._integer_program(
            choices, np.array(values), np.array(selected), np.array(rates), at
        )
        if chosen is None:
            return None
        rule = rules[chosen[-1] - len(kinds) * n_classes]
        return replace(
            rule, pinned=problem.fingerprints[kinds], pinned_classes=chosen[:-1] % n_classes
        )

    def _integer_program(
        self, choices: Array, values: Array, selected: Array, rates: Array, near: Array
    ) -> Array | None:
        """Pick one variable from each choice, adding constraints as solutions break them."""
        problem, constraints, Constraint = (
            self.problem,
            self.constraints,
            scipy.optimize.LinearConstraint,
        )

        def with_miss(matrix: Array, coefficient: float = 0) -> Array:  # the last variable
            return np.pad(np.atleast_2d(matrix), [(0, 0), (0, 1)], constant_values=coefficient)

        program = [Constraint(with_miss(1.0 * (choices == np.unique(choices)[:, None])), 1, 1)]
        if (held := problem.selection_rate) is not None:
            program.append(Constraint(with_miss(selected, 1), lb=held - self._band))
            program.append(Constraint(with_miss(selected, -1), ub=held + self._band))
        excess = self._overrun(near) + 0.02
        for _ in range(10):
            rows = np.argsort(-excess, axis=None)[: min(MOST_CUTS, np.count_nonzero(excess > 0))]
            A = constraints.matrix(rows)
            b = A @ near.ravel() - self._overrun(near).flat[rows] - 1e-6
            program.append(Constraint(with_miss(A @ rates.T), ub=b))
            x = scipy.optimize.milp(
                np.append(-values / problem.scale, MISS_COST),
                integrality=np.append(np.ones(len(values)), 0),
                bounds=(0, 1),
                constraints=program,
                options={"node_limit": MOST_NODES, "mip_rel_gap": 2 * DUALITY_GAP},
            ).x
            if x is None:
                return None
            chosen = np.flatnonzero(x[:-1] > 0.5)
            near = rates[chosen].sum(axis=0).reshape(near.shape)
            if (excess := self._overrun(near)).max(initial=0) <= 0:
                return chosen
        return None

    def _merit(self, rule: Rule) -> float:
        decisions = self.problem.decisions(rule)
        return self.problem.value(decisions) / self.problem.scale - MISS_COST * self._miss(
            decisions
        )

    def _miss(self, decisions: Array) -> float:
        held = self.problem.selection_rate
        return (
            0 if held is None else max(abs(self.problem.selected(decisions) - held) - self._band, 0)
        )

    def _is_within(self, rule: Rule) -> bool:
        return self._overrun(self._rates(self.problem.decisions(rule))).max(initial=0) <= 0

    def _overrun(self, rates: Array) -> Array:
        return self.constraints.overrun(rates, self._leeway)

    def _rates(self, decisions: Array) -> Array:
        return self.problem.rates(decisions, self.constraints.classes)

    @cached_property
    def _leeway(self) -> Array:
        return self.constraints.leeway(
            self._rates(self.problem.decisions(self.problem.unconstrained))
        )

    @cached_property
    def _band(self) -> float:
        return selection_band(self.problem.selection_rate or 0, self.problem.n_rows)
