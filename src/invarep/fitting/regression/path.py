"""A regressor at any budget on the distance between its groups' predictions."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from invarep._typing import Array
from invarep.core.calibration import Calibration, CalibrationCurve
from invarep.core.regression.problem import RegressionProblem
from invarep.core.regression.rule import RegressionRule
from invarep.core.regression.search import best_rule
from invarep.data.schema import Features
from invarep.fitting.classification.class_scores import ridge_scores
from invarep.fitting.fitter import Path
from invarep.fitting.group_rates import GroupRates
from invarep.fitting.regression.budget import DistanceBudget
from invarep.fitting.settings import Settings
from invarep.fitting.statistics import Statistics
from invarep.models.regressor import Regression

SAMPLE_ROWS = 50_000
"""Rows on which the budget is met. A distance is then known to about 0.01."""


class RegressionPath(Path[Regression]):
    task = "regressor"

    @classmethod
    def settings_for(cls, parameters: Mapping[str, Any]) -> Settings:
        return Settings.of(
            parameters,
            target_type="continuous",
            quintiles=True,
            spanned=True,
            sample_rows=SAMPLE_ROWS,
        )

    def __init__(self, statistics: Statistics, settings: Settings) -> None:
        super().__init__(statistics, settings)
        sample, (projection, gamma, raw) = statistics.sample, ridge_scores(statistics)
        assert sample.rows.y is not None
        # The first raw label column is the indicator of a numeric target's only class.
        projection = replace(projection, coefficients=projection.coefficients[:, 1:])
        z, y = raw[:, 1].astype(np.float64), sample.rows.y.to_series().cast(float).to_numpy()
        n_rows = sample.effective_sizes().item()
        head = CalibrationCurve.fit(z, y, sample.shares, n_rows)
        cells = Calibration.fit(raw[:, 2:], sample.cells, sample.shares, n_rows)
        self._free = Regression(statistics.plan.schema, gamma, projection, head, 0, cells)

        groups, compared, expected = GroupRates(statistics, z), statistics.compared, head(z)
        centre = float(sample.shares @ expected)
        scale = float(sample.shares @ (expected - centre) ** 2) ** 0.5 if np.ptp(expected) else 1
        members = np.zeros((compared.cells.size, len(compared)), settings.precision)
        members[compared.cells.ravel()] = (groups.pooling > 0).T.toarray() / groups.shares
        self._units = centre, scale, members
        self._problem = problem = RegressionProblem(
            (expected - centre) / scale,
            cells(raw[:, 2:]).astype(members.dtype) @ members - 1,
            sample.shares,
            groups.averages,
            sample.x.fingerprints(),
        )
        self._budget = DistanceBudget(
            compared,
            groups.sizes,
            problem.below(problem.expected),
            settings.confidence,
            statistics.n_rows,
        )

    def at(self, setting: float | None) -> Regression:
        problem, budget = self._problem, self._budget
        if setting in (None, 1) or not (len(budget.compared) and np.ptp(problem.expected)):
            gap = budget.distances(budget.unconstrained).max(initial=0)
            return replace(self._free, gap=float(gap))
        best = best_rule(problem, *budget.bands(setting))
        distances = budget.distances(problem.below(best.predicted))
        budget.report(setting, best.loss, distances)
        rule = RegressionRule(*self._units, best.choice, best.ironing)
        return replace(self._free, gap=float(distances.max()), rule=rule if best.loss else None)

    def outputs(self, X: Features) -> Callable[[Regression], Array]:
        raw = self._free.projection(self.statistics.plan.schema.encode(X, quiet=True))
        return lambda model: model.predict(raw)
