"""A regressor at any budget on the distance between its groups' predictions."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from invarep._errors import Parameter, listing, warn
from invarep._typing import Array
from invarep.core.calibration import CalibrationCurve
from invarep.core.refinement import Iterate
from invarep.fitting.fitter import Path
from invarep.fitting.refiner import SAMPLE_ROWS, Refiner
from invarep.fitting.settings import Settings
from invarep.fitting.statistics import Statistics
from invarep.models.regressor import Regression

STAGES = 60
LIGHTEST_WEIGHT = 0.03

KOLMOGOROV_95 = 1.36
"""Times sqrt(1 / n + 1 / m): what two samples of one distribution stay within, 19 times in 20."""

LEVELS = 200
"""Distribution functions are compared at this many quantiles."""


class RegressionPath(Path[Regression]):
    """Stops along one descent with an ever heavier penalty. It is followed only as far as asked."""

    task = "regressor"

    @classmethod
    def settings_for(cls, parameters: Mapping[str, Any]) -> Settings:
        return Settings.of(
            parameters, target_type="continuous", quintiles=True, sample_rows=SAMPLE_ROWS
        )

    def __init__(self, statistics: Statistics, settings: Settings) -> None:
        super().__init__(statistics, settings)
        self.refiner = Refiner.of(statistics, n_components=1)
        self.passed: list[tuple[Iterate, Array]] = []
        self.ahead = self._descent()

    def at(self, setting: float | None) -> Regression:
        budget = 1 if setting is None else setting
        allowed, unclear = np.hypot(budget, self._noise), self._unverifiable(budget)
        for point, distances in self._stops():
            if np.all(distances <= allowed):
                return self._model(point, distances)
        # Some pair of small groups is nearly always past its noise. They were named above.
        point, distances = min(self.passed, key=lambda stop: self._excess(stop[1], allowed))
        clear = np.ix_(~unclear, ~unclear)
        if np.all(distances[clear] <= (allowed + self._noise / 2)[clear]):
            return self._model(point, distances)
        warn(
            "Only a constant prediction meets ",
            Parameter("max_gap", budget),
            f"; the smallest gap that any other reached is {distances.max():.3f}. Raise ",
            Parameter("max_gap"),
            ", or add features.",
        )
        return self._model(point * 0, distances * 0)

    def _stops(self) -> Iterator[tuple[Iterate, Array]]:
        yield from self.passed
        for point in self.ahead:
            self.passed.append((point, self._distances(self._scores(point))))
            yield self.passed[-1]

    def _descent(self) -> Iterator[Iterate]:
        refinement = self.refiner.refinement
        start = refinement.closed_form(0, most=1)
        if start.width == 0:  # the features say nothing of the target
            yield refinement.target @ np.zeros((refinement.target.width, 1))
            return
        yield start
        weights = np.geomspace(LIGHTEST_WEIGHT, 3 * refinement.hsic.weight(1) + 1, STAGES)
        yield from refinement.descend(start, weights, self.refiner.generator())

    def _model(self, point: Iterate, distances: Array) -> Regression:
        sample, z = self.statistics.sample, self._scores(point)
        assert sample.rows.y is not None
        y = sample.rows.y.to_series().to_numpy().astype(np.float64)
        if sample.shares @ (z * (y - sample.shares @ y)) < 0:
            point, z = point * -1, -z
        head = CalibrationCurve.fit(z, y, sample.shares, sample.effective_sizes().item())
        projection, gamma = self.refiner.projection(point, 1), self.refiner.whitener.gamma
        gap = float(distances.max(initial=0))
        return Regression(self.statistics.plan.schema, gamma, projection, head, gap)

    def _scores(self, point: Iterate) -> Array:
        return self.refiner.refinement.as_if_new(point)[:, 0].astype(np.float64)

    def _distances(self, z: Array) -> Array:
        """Kolmogorov-Smirnov distances between all pairs of constrained groups."""
        cells, shares = self.statistics.constrained_cells, self.statistics.sample.shares
        cuts = np.quantile(z, np.arange(1, LEVELS) / LEVELS, weights=shares, method="inverted_cdf")
        places = (cells + 1) * LEVELS + np.searchsorted(cuts, z)
        mass = np.bincount(places, shares, (len(self._sizes) + 1) * LEVELS).reshape(-1, LEVELS)[1:]
        cumulative = np.cumsum(mass, axis=1) / mass.sum(axis=1, keepdims=True)
        return cdist(cumulative, cumulative, "chebyshev")

    def _excess(self, distances: Array, allowed: Array) -> float:
        return float(np.sum((np.maximum(distances - allowed, 0) / self._noise) ** 2))

    def _unverifiable(self, budget: float) -> Array:
        """Mark the groups whose sampling noise is well above the budget, and warn of them."""
        names = np.array(self.statistics.cell_names(self.statistics.constrained), dtype=object)
        noise = KOLMOGOROV_95 / np.sqrt(self._sizes)
        if (unclear := noise > max(2 * budget, 0.05)).any():
            warn(
                "These groups have too few rows to verify ",
                Parameter("max_gap", budget),
                f": {listing(names[unclear])}. Sampling noise alone can put their gaps at "
                f"{noise.max():.2f}, and the true ones may be as large. Add rows, or merge groups.",
            )
        return unclear

    @cached_property
    def _sizes(self) -> Array:
        n_cells = int(self.statistics.constrained.sum())
        return self.statistics.sample.effective_sizes(self.statistics.constrained_cells, n_cells)

    @cached_property
    def _noise(self) -> Array:
        return KOLMOGOROV_95 * np.sqrt(np.add.outer(1 / self._sizes, 1 / self._sizes))
