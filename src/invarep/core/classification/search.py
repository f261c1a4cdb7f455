"""The most valuable deterministic rule within a budget."""

from dataclasses import dataclass

import numpy as np

from invarep._typing import Array
from invarep.core.classification.dual import Dual
from invarep.core.classification.pinning import THOROUGH, USUAL, pinned
from invarep.core.classification.problem import RuleProblem
from invarep.core.classification.rule import Rule
from invarep.core.constraints import MISS_COST, Constraints, selection_band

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
