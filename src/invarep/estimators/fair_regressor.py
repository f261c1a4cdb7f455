"""A regressor whose predictions are distributed alike in every group."""

from typing import Any

from sklearn.base import RegressorMixin

from invarep._typing import Array, ColumnTypes, Data
from invarep.core.kernels import Kernel
from invarep.data.groups import MIN_GROUP_SIZE
from invarep.estimators.base import Estimator
from invarep.fitting.regression.path import RegressionPath
from invarep.models.regressor import Regression


class FairRegressor(RegressorMixin, Estimator[Regression]):
    """The most accurate regressor found whose gap is at most `max_gap`.

    The gap is the largest Kolmogorov-Smirnov distance between two groups' predictions: the
    largest parity gap of any cutoff put on them. Prediction needs no sensitive attribute.

    Where it costs least, the budget is met by giving a range of rows the same prediction, so that
    no cutoff can part them. Breaking those ties by another score would bring the gap back.

    Parameters
    ----------
    max_gap : float or None
        The budget; None leaves the regressor unconstrained. A pair of groups too small to show
        so fine a difference is held to what it can show, with a warning.
    reference_group : value, or mapping from attribute to value, optional
        Compare each group with this one only. A number has no favourable end, so a group may be
        neither above nor below it.
    intersections, confidence
        As for `FairClassifier`.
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

    _path = RegressionPath

    def __init__(
        self,
        max_gap: float | None = 0.05,
        *,
        reference_group: Any = None,
        intersections: bool = True,
        confidence: float | None = None,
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
        self.reference_group = reference_group
        self.intersections = intersections
        self.confidence = confidence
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
        x = self._read(X)
        return self._model(x)

    @property
    def gap_(self) -> float:
        return self._model.gap
