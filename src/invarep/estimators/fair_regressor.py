"""A regressor whose predictions are distributed alike in every group."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import RegressorMixin

from invarep._errors import check_share, listing, warn
from invarep._typing import Array, ColumnTypes, Data
from invarep.core.calibration import Curve
from invarep.core.kernels import Kernel
from invarep.core.projection import Projection
from invarep.core.refinement import Point
from invarep.data.groups import MIN_GROUP_SIZE
from invarep.data.schema import Encoded, Schema
from invarep.estimators.base import Predictor
from invarep.fitting.refiner import SAMPLE_ROWS, Refiner
from invarep.fitting.settings import Settings
from invarep.fitting.statistics import Study

STEPS, STEPS_A_STOP = 240, 4
LIGHTEST_WEIGHT = 0.03

KOLMOGOROV_95 = 1.36
"""Times sqrt(1 / n + 1 / m): what two samples of one distribution stay within, 19 times in 20."""

LEVELS = 200
"""Distribution functions are compared at this many quantiles."""


@dataclass(frozen=True)
class Regression:
    schema: Schema
    projection: Projection
    gamma: float
    head: Curve
    gap: float

    def __call__(self, x: Encoded) -> Array:
        return self.head(self.projection(x)[:, 0])


class FairRegressor(RegressorMixin, Predictor[Regression]):
    """The most accurate regressor found whose gap is at most `max_gap`.

    The gap is the largest Kolmogorov-Smirnov distance between two groups' predictions: the
    largest parity gap of any cutoff put on them. Prediction needs no sensitive attribute.

    Parameters
    ----------
    max_gap : float or None
        The budget; None leaves the regressor unconstrained. A pair of groups too small to show
        so fine a difference is held to what it can show, with a warning.
    kernel, n_features, bandwidth, regularization, categorical_features, dtype, random_state
        As for `KernelEncoder`.
    sensitive_type, min_group_size
        As for `KernelEncoder`. A continuous attribute is compared across its quintiles.

    Attributes
    ----------
    gap_ : float
        The gap on the training rows, each scored as if it were new. It includes sampling noise.
    regularization_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from invarep.datasets import make_lending
    >>> data = make_lending(6000)
    >>> model = FairRegressor(max_gap=0.1)
    >>> model = model.fit(data.X, data.p_repaid, sensitive_features=data.sensitive_features)
    >>> model.gap_ < 0.12
    True
    """

    def __init__(
        self,
        max_gap: float | None = 0.05,
        *,
        kernel: Kernel = "auto",
        n_features: int | None = None,
        bandwidth: float | str = "auto",
        regularization: float | str = "auto",
        sensitive_type: ColumnTypes = "auto",
        categorical_features: Data = None,
        min_group_size: int = MIN_GROUP_SIZE,
        dtype: Any = "auto",
        random_state: Any = 0,
    ) -> None:
        self.max_gap = max_gap
        self.kernel = kernel
        self.n_features = n_features
        self.bandwidth = bandwidth
        self.regularization = regularization
        self.sensitive_type = sensitive_type
        self.categorical_features = categorical_features
        self.min_group_size = min_group_size
        self.dtype = dtype
        self.random_state = random_state

    def predict(self, X: Data) -> Array:
        """Return one prediction a row."""
        return self._apply(X)

    @property
    def gap_(self) -> float:
        return self._model.gap

    def _settings(self) -> Settings:
        if self.max_gap is not None:
            check_share("max_gap", self.max_gap)
        needs = {"target_type": "continuous", "quintiles": True, "sample_rows": SAMPLE_ROWS}
        return Settings.of(self.get_params(), **needs)

    def _solver(self, study: Study) -> Callable[[float | None], Regression]:
        return _Route(Refiner.of(study, n_components=1)).solve


class _Route:
    """Stops along one descent with an ever heavier penalty. It is followed only as far as asked."""

    def __init__(self, refiner: Refiner) -> None:
        self.refiner, self.study = refiner, refiner.study
        self.passed: list[tuple[Point, Array]] = []
        self.ahead = self._descent()

    def solve(self, max_gap: float | None) -> Regression:
        budget = 1 if max_gap is None else max_gap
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
            f"Only a constant prediction meets max_gap={max_gap:g}; the smallest gap that any "
            f"other reached is {distances.max():.3f}. Raise max_gap, or add features."
        )
        return self._model(point * 0, distances * 0)

    def _stops(self) -> Iterator[tuple[Point, Array]]:
        yield from self.passed
        for point in self.ahead:
            self.passed.append((point, self._distances(self._scores(point))))
            yield self.passed[-1]

    def _descent(self) -> Iterator[Point]:
        refinement = self.refiner.refinement
        start = refinement.closed_form(0, most=1)
        if start.width == 0:  # the features say nothing of the target
            yield refinement.target @ np.zeros((refinement.target.width, 1))
            return
        yield start
        weights = np.geomspace(LIGHTEST_WEIGHT, 3 * refinement.dependence.weight(1) + 1, STEPS)
        steps = refinement.descend(start, ((w, 1) for w in weights), self.refiner.generator())
        yield from islice(steps, STEPS_A_STOP - 1, None, STEPS_A_STOP)

    def _model(self, point: Point, distances: Array) -> Regression:
        examples, z = self.study.examples, self._scores(point)
        assert examples.rows.y is not None
        y = examples.rows.y.to_series().to_numpy().astype(np.float64)
        if examples.shares @ (z * (y - examples.shares @ y)) < 0:
            point, z = point * -1, -z
        head = Curve.fit(z, y, examples.shares, examples.effective_sizes().item())
        projection, gamma = self.refiner.projection(point, 1), self.refiner.whitener.gamma
        gap = float(distances.max(initial=0))
        return Regression(self.study.plan.schema, projection, gamma, head, gap)

    def _scores(self, point: Point) -> Array:
        return self.refiner.refinement.as_if_new(point)[:, 0].astype(np.float64)

    def _distances(self, z: Array) -> Array:
        """Kolmogorov-Smirnov distances between all pairs of constrained groups."""
        cells, shares = self.study.constrained_cells, self.study.examples.shares
        cuts = np.quantile(z, np.arange(1, LEVELS) / LEVELS, weights=shares, method="inverted_cdf")
        places = (cells + 1) * LEVELS + np.searchsorted(cuts, z)
        mass = np.bincount(places, shares, (len(self._sizes) + 1) * LEVELS).reshape(-1, LEVELS)[1:]
        cumulative = np.cumsum(mass, axis=1) / mass.sum(axis=1, keepdims=True)
        return cdist(cumulative, cumulative, "chebyshev")

    def _excess(self, distances: Array, allowed: Array) -> float:
        return float(np.sum((np.maximum(distances - allowed, 0) / self._noise) ** 2))

    def _unverifiable(self, budget: float) -> Array:
        """Mark the groups whose sampling noise is well above the budget, and warn of them."""
        names = np.array(self.study.cell_names(self.study.constrained), dtype=object)
        noise = KOLMOGOROV_95 / np.sqrt(self._sizes)
        if (unclear := noise > max(2 * budget, 0.05)).any():
            warn(
                f"These groups have too few rows to verify max_gap={budget:g}: "
                f"{listing(names[unclear])}. Sampling noise alone can put their gaps at "
                f"{noise.max():.2f}, and the true ones may be as large. Add rows, or merge groups."
            )
        return unclear

    @cached_property
    def _sizes(self) -> Array:
        n_cells = int(self.study.constrained.sum())
        return self.study.examples.effective_sizes(self.study.constrained_cells, n_cells)

    @cached_property
    def _noise(self) -> Array:
        return KOLMOGOROV_95 * np.sqrt(np.add.outer(1 / self._sizes, 1 / self._sizes))
