"""What the passes over the rows need to be told.

Each model has a subclass of its own, beside its path, with the parameters that only it takes. A
field has the name of the estimator's parameter, and one that is no parameter keeps its default.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state

from invarep._errors import FEATURES, Argument, check_choice, check_count, check_share, check_valid
from invarep._typing import ColumnTypes, Data, Label
from invarep.criteria import Budget, Criterion, criterion_named
from invarep.data.groups import MIN_GROUP_SIZE
from invarep.kernel.choice import KERNELS, LABEL_KERNELS, Kernel, LabelKernel

SMALL_GAMMA = 1e-6
"""Below this, the rounding errors of float32 moments rival gamma."""


@dataclass(frozen=True, kw_only=True)
class Settings(ABC):
    """How any fit reads the target and the attribute, and which groups it compares."""

    quintiles: ClassVar[bool] = False  # whether only groups are compared, so numbers are cut

    seed: int
    target_type: ColumnTypes = "auto"
    target_kernel: LabelKernel = "linear"
    target_bandwidth: float | str = "auto"
    sensitive_type: ColumnTypes = "auto"
    sensitive_kernel: LabelKernel = "gaussian"
    sensitive_bandwidth: float | str = "auto"
    allow_missing_target: bool = False
    allow_missing_sensitive: bool = False
    criterion: str = "demographic_parity"
    favorable_label: Label | None = None
    reference_group: Any = None
    intersections: bool = True
    min_group_size: int = MIN_GROUP_SIZE

    @classmethod
    def of(cls, parameters: Mapping[str, Any]) -> Self:
        """Check an estimator's parameters, each of which must be a field."""
        given = dict(parameters)
        return cls(seed=draw_seed(given.pop("random_state")), **given)

    def __post_init__(self) -> None:
        criterion_named(self.criterion)
        for name in ("intersections", "allow_missing_sensitive"):
            check_choice(Argument(name), getattr(self, name), (True, False))
        for role in ("target", "sensitive"):
            check_choice(Argument(f"{role}_kernel"), getattr(self, f"{role}_kernel"), LABEL_KERNELS)
            _check_scale(f"{role}_bandwidth", getattr(self, f"{role}_bandwidth"))
        check_count("min_group_size", self.min_group_size, least=0)

    @property
    @abstractmethod
    def dial(self) -> str:
        """The parameter along which the model's path runs."""

    @property
    def setting(self) -> float | None:
        """Where the caller put the dial."""
        return getattr(self, self.dial)

    @property
    def fairness(self) -> Criterion:
        return criterion_named(self.criterion)

    @property
    def by_class(self) -> bool:
        return self.fairness.by_class

    @property
    def needs_favorable(self) -> str | Argument | None:
        """What was asked for that cannot be had without a favourable class."""
        is_opportunity = self.criterion == "equal_opportunity"
        return Argument("criterion", self.criterion) if is_opportunity else None

    @property
    def is_exact(self) -> bool:
        """Whether every row is a landmark of each kernel, so that nothing is approximated."""
        return False


@dataclass(frozen=True, kw_only=True)
class KernelSettings(Settings):
    """How X becomes features, and which rows are kept beside their moments."""

    has_features: ClassVar[bool] = True  # whether the model is a function of the kernel
    sample_rows: ClassVar[int] = 0  # the size of the stratified sample
    reserves_from: ClassVar[float] = np.inf  # subjects, from which some are kept out of the fit
    spanned: ClassVar[bool] = False  # work in the span of the rows, if far fewer than the columns

    categorical_features: Data = None
    kernel: Kernel = "auto"
    n_features: int | None = None
    bandwidth: float | str = "auto"
    regularization: float | str = "auto"
    dtype: Any = "auto"
    estimator: Any = None  # the caller's classifier, which takes the kernel's place

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(Argument("kernel"), self.kernel, KERNELS)
        check_choice(Argument("dtype"), self.precision, ("float32", "float64"))
        _check_scale("bandwidth", self.bandwidth)
        _check_scale("regularization", self.regularization, may_be_zero=True)
        if self.n_features is not None:
            check_count("n_features", self.n_features, least=1)
            FEATURES.check(self.n_features, "The feature map")
        if self.estimator is not None:
            _check_estimator(self.estimator)

    @property
    def is_exact(self) -> bool:
        return self.kernel == "exact"

    @property
    def least_gamma(self) -> float:
        """The smallest that may be tuned, where both it and the precision are left to the fit."""
        is_left = _is_auto(self.regularization) and _is_auto(self.dtype)
        has_moments = self.has_features and self.estimator is None
        return SMALL_GAMMA if is_left and has_moments and self.precision == "float32" else 0

    @property
    def precision(self) -> str:
        """The dtype of the features and their products."""
        if not _is_auto(self.dtype):
            try:
                return np.dtype(self.dtype).name
            except TypeError:
                return str(self.dtype)
        small = isinstance(self.regularization, Real) and float(self.regularization) < SMALL_GAMMA
        return "float64" if small or self.kernel in ("exact", "linear") else "float32"


@dataclass(frozen=True, kw_only=True)
class BudgetSettings(KernelSettings):
    """What every predictor takes: a budget on the gap between groups."""

    quintiles = True
    spanned = True

    allow_missing_sensitive: bool = True  # a row counts for each attribute that it has
    max_gap: float | None
    confidence: float | None
    min_ratio: float | None = None  # this and the next two are a classifier's
    selection_rate: float | None = None
    class_weight: str | Mapping[Any, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.budget  # which checks itself
        if self.selection_rate is not None:
            check_share("selection_rate", self.selection_rate)

    @property
    def budget(self) -> Budget:
        return Budget(self.max_gap, self.min_ratio, self.confidence)

    @property
    def dial(self) -> str:
        return self.budget.dial


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _check_scale(name: str, value: Any, *, may_be_zero: bool = False) -> None:
    is_finite = isinstance(value, Real) and np.isfinite(float(value))
    is_valid = _is_auto(value) or (is_finite and (value > 0 or (may_be_zero and value == 0)))
    wanted = "a number of 0 or more" if may_be_zero else "a positive number"
    check_valid(name, value, is_valid, f"{wanted}, or 'auto'")


def _check_estimator(estimator: Any) -> None:
    has_scores = any(hasattr(estimator, name) for name in ("predict_proba", "decision_function"))
    is_valid = has_scores and hasattr(estimator, "get_params") and not isinstance(estimator, type)
    wanted = (
        "a scikit-learn classifier that has predict_proba or decision_function, such as "
        "LogisticRegression() or lightgbm.LGBMClassifier()"
    )
    check_valid("estimator", estimator, is_valid, wanted)


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    is_seed = isinstance(random_state, Integral) and 0 <= int(random_state) < 2**32
    is_state = random_state is np.random or isinstance(random_state, np.random.RandomState | None)
    wanted = "None, a generator, or a whole number from 0 to 2**32 - 1"
    check_valid("random_state", random_state, is_seed or is_state, wanted)
    return int(check_random_state(random_state).randint(2**31 - 1))
