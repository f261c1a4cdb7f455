"""The parameters that the estimators share, checked once and in one place."""

from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from invarep._errors import InputError, check_choice, check_count
from invarep._limits import FEATURES
from invarep._typing import ColumnTypes, Data, Label
from invarep.core.kernels import KERNELS, LABEL_KERNELS, Kernel, LabelKernel
from invarep.criteria import CRITERIA
from invarep.data.groups import MIN_GROUP_SIZE

SMALL_GAMMA = 1e-6
"""Below this, the rounding errors of float32 moments rival gamma."""


@dataclass(frozen=True)
class Settings:
    seed: int
    criterion: str = "demographic_parity"
    kernel: Kernel = "auto"
    n_features: int | None = None
    bandwidth: float | str = "auto"
    regularization: float | str = "auto"
    target_kernel: LabelKernel = "linear"
    target_bandwidth: float | str = "auto"
    target_type: ColumnTypes = "auto"
    sensitive_kernel: LabelKernel = "gaussian"
    sensitive_bandwidth: float | str = "auto"
    sensitive_type: ColumnTypes = "auto"
    categorical_features: Data = None
    favorable_label: Label | None = None
    min_group_size: int = MIN_GROUP_SIZE
    dtype: Any = "auto"

    # What an estimator needs of the passes over the data.
    quintiles: bool = False  # cut a continuous attribute into groups
    sample_rows: int = 0  # keep a stratified sample of this size

    @classmethod
    def of(cls, parameters: dict[str, Any], **needs: Any) -> Self:
        shared = {f.name: parameters[f.name] for f in fields(cls) if f.name in parameters}
        return cls(seed=draw_seed(parameters["random_state"]), **shared | needs)

    def __post_init__(self) -> None:
        check_choice("criterion", self.criterion, CRITERIA)
        check_choice("kernel", self.kernel, KERNELS)
        check_choice("target_kernel", self.target_kernel, LABEL_KERNELS)
        check_choice("sensitive_kernel", self.sensitive_kernel, LABEL_KERNELS)
        check_choice("dtype", self.precision, ("float32", "float64"))
        check_count("min_group_size", self.min_group_size, least=0)
        if self.n_features is not None:
            check_count("n_features", self.n_features, least=1)
            FEATURES.check(self.n_features, "The feature map")
        for name in ("bandwidth", "target_bandwidth", "sensitive_bandwidth", "regularization"):
            value, may_be_zero = getattr(self, name), name == "regularization"
            is_number = isinstance(value, Real) and np.isfinite(float(value))
            if value != "auto" and not (is_number and (value > 0 or (may_be_zero and value == 0))):
                wanted = "a number of 0 or more" if may_be_zero else "a positive number"
                raise InputError(f"{name} cannot be {value!r}. Give {wanted}, or 'auto'.")

    @property
    def precision(self) -> str:
        """The dtype of the features and their products."""
        if not (isinstance(self.dtype, str) and self.dtype == "auto"):
            try:
                return np.dtype(self.dtype).name
            except TypeError:
                return str(self.dtype)
        small = isinstance(self.regularization, Real) and float(self.regularization) < SMALL_GAMMA
        return "float64" if small or self.kernel in ("exact", "linear") else "float32"

    @property
    def by_class(self) -> bool:
        return self.criterion != "demographic_parity"


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    return int(check_random_state(random_state).randint(2**31 - 1))
