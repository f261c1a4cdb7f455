"""What every classifier with a budget shares: its classes' weights, its groups, its warnings."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from invarep._errors import InputError, Parameter, suggestion
from invarep._typing import Array, Label
from invarep.core.classification.problem import RuleProblem
from invarep.data.groups import MAX_NUMERIC_LEVELS
from invarep.data.schema import Encoded, Features
from invarep.fitting.classification.shortfalls import Performance, Shortfalls
from invarep.fitting.fitter import M, Path
from invarep.fitting.group_rates import GroupRates
from invarep.fitting.settings import Settings
from invarep.fitting.statistics import Statistics

SAMPLE_ROWS = 100_000
"""Rows on which the budget is met. A rate is then known to about 0.002."""


class ClassifierPath(Path[M]):
    task = "classifier"
    problem: RuleProblem

    @classmethod
    def settings_for(cls, parameters: Mapping[str, Any]) -> Settings:
        return Settings.of(
            parameters,
            target_type="categorical",
            quintiles=True,
            spanned=True,
            sample_rows=SAMPLE_ROWS,
        )

    def __init__(self, statistics: Statistics, settings: Settings) -> None:
        super().__init__(statistics, settings)
        _refuse_measurements(statistics.classes)
        self.gains = _gains(settings.class_weight, statistics)
        self.groups = GroupRates(statistics)
        if statistics.unlabelled:
            statistics.unlabelled.report(statistics.plan)

    @abstractmethod
    def favorable_scores(self, X: Features) -> Callable[[M], Array]:
        """Like `outputs`, but for the score that ranks the rows for the favourable class."""

    def selecting(self, rate: float) -> Self:
        """Return the path of the same scores with the selection rate held at `rate`."""
        other = copy(self)
        other.settings = replace(self.settings, selection_rate=rate)
        other.problem = replace(self.problem, selection_rate=rate)
        return other

    def for_population(self, out_of_fold: Array, scorer: Callable[[Encoded], Array]) -> Array:
        """Extend the sample's raw scores to the rows that have no outcome."""
        if not self.statistics.unlabelled:
            return out_of_fold
        rows = self.statistics.population
        raw, single = scorer(rows.x), np.flatnonzero(rows.left_out[: len(out_of_fold)])
        raw[single] = out_of_fold[single]
        return raw

    def pose(self, values: Array, memberships: Array) -> RuleProblem:
        """The problem of deciding the population's rows, given these estimates for them."""
        rows = self.statistics.population
        return RuleProblem(
            values,
            memberships.astype(np.float32, copy=False),
            weights=rows.shares,
            fingerprints=rows.x.fingerprints(),
            recurs=rows.left_out == 0,
            averages=self.groups.averages,
            pooling=self.groups.pooling,
            shares=self.groups.shares,
            n_rows=rows.effective_sizes().item(),
            favorable=self.statistics.favorable,
            selection_rate=self.settings.selection_rate,
        )

    def assess(
        self,
        setting: float | None,
        reached: Performance,
        unconstrained: Performance,
        constant: float,
    ) -> tuple[float, float | None]:
        """Warn where a model falls short, and return its gap and its ratio.

        `constant` is the value of the best constant prediction.
        """
        budget, statistics = self.settings.budget.at(setting), self.statistics
        constraints = self.groups.constraints(budget)
        Shortfalls(
            budget,
            constraints,
            statistics.compared.names,
            self.settings.selection_rate,
            statistics.n_rows + (statistics.unlabelled.n_rows if statistics.unlabelled else 0),
            unconstrained,
            constant,
        ).report(reached)
        ratio = constraints.ratio(reached.rates[:, [statistics.favorable]])
        gap = constraints.gap(reached.rates[:, constraints.classes])
        return gap, None if np.isnan(ratio) else ratio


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
