"""A classifier at any budget."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from invarep._errors import InputError, Parameter, suggestion
from invarep._typing import Array, Label
from invarep.core.rule import RuleProblem
from invarep.data.groups import MAX_NUMERIC_LEVELS
from invarep.data.schema import Features
from invarep.fitting.class_scores import fit_class_scores
from invarep.fitting.fitter import Path
from invarep.fitting.settings import Settings
from invarep.fitting.shortfalls import report_leeway, report_shortfalls
from invarep.fitting.statistics import Statistics
from invarep.models.classifier import BudgetedRule

SAMPLE_ROWS = 100_000
"""Rows on which the multipliers are set. A rate is then known to about 0.002."""


class BudgetPath(Path[BudgetedRule]):
    task = "classifier"

    @classmethod
    def settings_for(cls, parameters: Mapping[str, Any]) -> Settings:
        return Settings.of(
            parameters, target_type="categorical", quintiles=True, sample_rows=SAMPLE_ROWS
        )

    def __init__(self, statistics: Statistics, settings: Settings) -> None:
        super().__init__(statistics, settings)
        classes, sample, constrained = statistics.classes, statistics.sample, statistics.constrained
        _refuse_measurements(classes)
        gains = _gains(settings.class_weight, statistics)
        self._projection, self._gamma, self._scores, raw = fit_class_scores(
            statistics, settings, gains
        )
        cells = statistics.constrained_cells
        self._problem = RuleProblem(
            *self._scores(raw, sample.x),
            cells=cells,
            weights=sample.shares,
            sizes=sample.effective_sizes(cells, len(self._scores.shares)),
            conditions=np.nonzero(constrained)[0],
            watched=settings.fairness.predicted_classes(statistics.is_favorable),
            favorable=statistics.favorable,
            selection_rate=settings.selection_rate,
        )

    def at(self, setting: float | None) -> BudgetedRule:
        statistics, problem = self.statistics, self._problem
        rule = problem.solve(setting)
        report_shortfalls(problem, rule, setting)
        report_leeway(problem, rule, setting, statistics.cell_names(statistics.constrained))
        shared = statistics.plan.schema, self._gamma, self._projection, self._scores
        classes = tuple(statistics.classes)
        return BudgetedRule(*shared, rule, classes, statistics.favorable, problem.gap(rule))

    def outputs(self, X: Features) -> Callable[[BudgetedRule], Array]:
        x = self.statistics.plan.schema.encode(X, quiet=True)
        estimates = self._scores(self._projection(x), x)
        return lambda model: model.decide(estimates)

    def selecting(self, rate: float) -> Self:
        """Return the path of the same scores with the selection rate held at `rate`."""
        other = copy(self)
        other.settings = replace(self.settings, selection_rate=rate)
        other._problem = replace(self._problem, selection_rate=rate)
        return other


def _gains(weight: str | Mapping[Any, float] | None, statistics: Statistics) -> Array:
    classes, parameter = statistics.classes, Parameter("class_weight")
    if weight is None:
        return np.ones(len(classes))
    if isinstance(weight, Mapping):
        if unknown := [label for label in weight if label not in classes]:
            raise InputError(
                parameter,
                f" names {unknown[0]!r}, which is not a class. {suggestion(unknown[0], classes)}",
            )
        gains = np.array([weight.get(label, 1) for label in classes], dtype=float)
    elif weight == "balanced":
        gains = 1 / np.bincount(statistics.sample.y.codes, statistics.sample.shares)
    else:
        raise InputError(parameter, f" cannot be {weight!r}. Give 'balanced' or a mapping.")
    if not (np.isfinite(gains).all() and gains.min() >= 0 and gains.max() > 0):
        raise InputError(parameter, " must be finite, 0 or more, and not all zero.")
    return gains / gains.max()


def _refuse_measurements(classes: list[Label]) -> None:
    if len(classes) > MAX_NUMERIC_LEVELS and any(isinstance(c, float) and c % 1 for c in classes):
        raise InputError(
            f"Unknown label type: continuous. The target has {len(classes)} different fractional "
            "values. Use FairRegressor, or convert the values to text if they are classes."
        )
