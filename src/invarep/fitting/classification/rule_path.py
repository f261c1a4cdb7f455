"""`FairClassifier`'s rule at any budget."""

from collections.abc import Callable

import numpy as np

from invarep._typing import Array
from invarep.core.classification.rule import Rule
from invarep.core.classification.search import RuleSearch
from invarep.data.schema import Features
from invarep.fitting.classification.class_scores import fit_class_scores
from invarep.fitting.classification.classifier_path import ClassifierPath
from invarep.fitting.classification.shortfalls import Performance
from invarep.fitting.group_rates import GroupRates
from invarep.fitting.settings import Settings
from invarep.fitting.statistics import Statistics
from invarep.models.classifier import BudgetedRule, Estimates


class RulePath(ClassifierPath[BudgetedRule]):
    _last: tuple[Features, Estimates] | None = None  # decisions and scores share their rows

    def __init__(self, statistics: Statistics, settings: Settings) -> None:
        super().__init__(statistics, settings)
        self._projection, self._gamma, self._scores, raw = fit_class_scores(
            statistics, settings, self.gains
        )
        raw = self.for_population(raw, self._projection)
        values, memberships = self._scores(raw, statistics.population.x)
        self.groups = GroupRates(statistics, values[:, statistics.favorable])
        self.problem = self.pose(values, memberships).merged()

    def at(self, setting: float | None) -> BudgetedRule:
        problem = self.problem
        constraints = self.groups.constraints(self.settings.budget.at(setting))
        rule = RuleSearch(problem, constraints).best()
        outcomes = self._outcome(rule), self._outcome(problem.unconstrained)
        gap, ratio = self.assess(setting, *outcomes, constant=problem.constant_values.max())
        shared = self.statistics.plan.schema, self._gamma, self._projection, self._scores
        classes = tuple(self.statistics.classes)
        return BudgetedRule(*shared, rule, classes, problem.favorable, gap, ratio)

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
            x = self.statistics.plan.schema.encode(X, quiet=True)
            self._last = X, (*self._scores(self._projection(x), x), x.fingerprints())
        return self._last[1]
