"""The estimators' parameters, checked once and in one place."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from invarep._errors import FEATURES, Argument, InputError, check_choice, check_count, check_share
from invarep._typing import ColumnTypes, Data, Label
from invarep.criteria import Budget, Criterion, criterion_named
from invarep.data.groups import MIN_GROUP_SIZE
from invarep.kernel.choice import KERNELS, LABEL_KERNELS, Kernel, LabelKernel

SMALL_GAMMA = 1e-6
"""Below this, the rounding errors of float32 moments rival gamma."""


@dataclass(frozen=True)
class Settings:
    seed: int
    tau: float | None = None
    max_gap: float | None = None
    min_ratio: float | None = None
    confidence: float | None = None
    reference_group: Any = None
    intersections: bool = True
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
    allow_missing_sensitive: bool = False
    allow_missing_target: bool = False
    dtype: Any = "auto"
    n_components: Any = None
    selection_rate: float | None = None
    class_weight: str | Mapping[Any, float] | None = None
    base_score: Data = None
    estimator: Any = None
    monotonic_cst: Any = None

    # What an estimator needs of the passes over the data.
    quintiles: bool = False  # cut a continuous attribute into groups
    classes_optional: bool = False  # without class labels, compare over all rows
    spanned: bool = False  # work in the span of the rows, if they are far fewer than the columns
    sample_rows: int = 0  # keep a stratified sample of this size

    @classmethod
    def of(cls, parameters: Mapping[str, Any], **needs: Any) -> Self:
        shared = {f.name: parameters[f.name] for f in fields(cls) if f.name in parameters}
        return cls(seed=draw_seed(parameters["random_state"]), **shared | needs)

    def __post_init__(self) -> None:
        criterion_named(self.criterion)
        Budget(self.max_gap, self.min_ratio, self.confidence)
        if self.selection_rate is not None:
            check_share("selection_rate", self.selection_rate)
        for name in ("intersections", "allow_missing_sensitive"):
            check_choice(Argument(name), getattr(self, name), (True, False))
        if self.estimator is not None:
            _check_estimator(self.estimator)
        check_choice(Argument("kernel"), self.kernel, KERNELS)
        check_choice(Argument("target_kernel"), self.target_kernel, LABEL_KERNELS)
        check_choice(Argument("sensitive_kernel"), self.sensitive_kernel, LABEL_KERNELS)
        check_choice(Argument("dtype"), self.precision, ("float32", "float64"))
        check_count("min_group_size", self.min_group_size, least=0)
        if self.n_features is not None:
            check_count("n_features", self.n_features, least=1)
            FEATURES.check(self.n_features, "The feature map")
        for name in ("bandwidth", "target_bandwidth", "sensitive_bandwidth", "regularization"):
            value, may_be_zero = getattr(self, name), name == "regularization"
            is_finite = isinstance(value, Real) and np.isfinite(float(value))
            if value != "auto" and not (is_finite and (value > 0 or (may_be_zero and value == 0))):
                wanted = "a number of 0 or more" if may_be_zero else "a positive number"
                raise InputError(Argument(name), f" cannot be {value!r}. Give {wanted}, or 'auto'.")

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
    def fairness(self) -> Criterion:
        return criterion_named(self.criterion)

    @property
    def budget(self) -> Budget:
        return Budget(self.max_gap, self.min_ratio, self.confidence)

    @property
    def by_class(self) -> bool:
        return self.fairness.by_class

    @property
    def dial(self) -> str:
        """The parameter along which a path runs."""
        return self.budget.dial if self.tau is None else "tau"

    @property
    def setting(self) -> float | None:
        """Where the caller put the dial."""
        return getattr(self, self.dial)


def _check_estimator(estimator: Any) -> None:
    has_scores = any(hasattr(estimator, name) for name in ("predict_proba", "decision_function"))
    if isinstance(estimator, type) or not (has_scores and hasattr(estimator, "get_params")):
        raise InputError(
            Argument("estimator"),
            f" cannot be {estimator!r}. Give a scikit-learn classifier that has predict_proba or "
            "decision_function, such as LogisticRegression() or lightgbm.LGBMClassifier().",
        )


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    return int(check_random_state(random_state).randint(2**31 - 1))
