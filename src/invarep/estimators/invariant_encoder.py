"""The closed form refined until probes cannot read the sensitive attribute."""

from typing import Any

from invarep._typing import ColumnTypes, Data, Label
from invarep.core.kernels import Kernel
from invarep.data.groups import MIN_GROUP_SIZE
from invarep.estimators.base import Encoder
from invarep.fitting.refinement.path import RefinedPath
from invarep.models.encoders import Refined
from invarep.models.leakage import Leakage


class InvariantEncoder(Encoder[Refined]):
    """A representation z that keeps the target, or as much of X as it can, and is independent of s.

    It starts from `KernelEncoder`'s closed form, which equalises the groups' means, and refines
    it until held-out rows show no more dependence than chance would. Where many rows have the same
    features, z is also rounded, or its exact values would give them away.

    Parameters
    ----------
    tau : float between 0 and 1
        The weight of invariance. The default is close to independent; 1 is as independent as the
        rows can show, at a little more cost.
    n_components : int or None
        Columns of z, which has unit covariance. None gives what the target needs: one less than
        its classes, or one for each continuous target, up to 32. Further columns, and all of them
        when y is None, keep as much of X as they can.
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"}
        Independence over all rows, within each class, or within the favourable class.
    allow_missing_sensitive : bool
        Accept rows whose attribute is None or NaN. They teach the target, and the others teach what
        to hide. z is then independent of the attribute among rows like those where it is known.
    favorable_label, kernel, n_features, bandwidth, regularization, target_type, sensitive_type
        As for `KernelEncoder`.
    categorical_features, min_group_size, dtype, random_state
        As for `KernelEncoder`.

    Attributes
    ----------
    leakage_ : Leakage
        What probes read from rows that were held out of a trial fit: a quarter, up to 3,000. From
        tau = 0.9 up, `fit` warns if they read the attribute, or if the rows are too few to tell.
    n_components_, regularization_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from invarep.datasets import make_lending
    >>> data = make_lending(2000)
    >>> encoder = InvariantEncoder(n_components=4)
    >>> encoder.fit_transform(data.X, sensitive_features=data.sensitive_features).shape
    (2000, 4)
    """

    _path = RefinedPath

    def __init__(
        self,
        tau: float = 0.98,
        *,
        n_components: int | None = None,
        criterion: str = "demographic_parity",
        favorable_label: Label | None = None,
        kernel: Kernel = "auto",
        n_features: int | None = None,
        bandwidth: float | str = "auto",
        regularization: float | str = "auto",
        target_type: ColumnTypes = "auto",
        sensitive_type: ColumnTypes = "auto",
        categorical_features: Data = None,
        min_group_size: int = MIN_GROUP_SIZE,
        allow_missing_sensitive: bool = False,
        dtype: Any = "auto",
        random_state: Any = 0,
    ) -> None:
        self.tau = tau
        self.n_components = n_components
        self.criterion = criterion
        self.favorable_label = favorable_label
        self.kernel = kernel
        self.n_features = n_features
        self.bandwidth = bandwidth
        self.regularization = regularization
        self.target_type = target_type
        self.sensitive_type = sensitive_type
        self.categorical_features = categorical_features
        self.min_group_size = min_group_size
        self.allow_missing_sensitive = allow_missing_sensitive
        self.dtype = dtype
        self.random_state = random_state

    @property
    def leakage_(self) -> Leakage:
        return self._model.leakage
