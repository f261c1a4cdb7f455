"""What tracing a frontier finds, as plain data. Figures are of the test rows unless named so."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from invarep._typing import Label
from invarep.evaluation.audit.result import Audit, Comparison
from invarep.metrics.intervals import Estimate, Gap, Interval
from invarep.metrics.utility import UtilityName
from invarep.models.leakage import Leakage

Task: TypeAlias = Literal["classifier", "regressor", "encoder"]

Outcome: TypeAlias = Literal["found", "possible", "not_found"]
"""Whether a model as accurate with a smaller gap exists. "possible": its gap is smaller, but the
test rows are too few to tell whether it is as accurate."""

AS_ACCURATE = 0.005
"""No test can show two utilities equal, so a loss of under half a point counts as none."""

UNCONSTRAINED = 1.0
"""The `max_gap` of the model without a budget. No gap exceeds it, so it is the same as None."""


@dataclass(frozen=True, kw_only=True)
class Point:
    setting: float = 0.0  # max_gap, tau, or a compared score's cutoff; 0 for a compared model
    utility: float
    utility_interval: Interval
    gap: float
    gap_interval: Interval
    noise_floor: float
    audit: Audit | None = None  # None for an encoder without exactly one target
    # From here on, of the main curve only.
    validation_utility: float | None = None
    validation_gap: Gap | None = None
    dependence: float | None = None  # dep(z, s); for a predictor see `Auditor.dependence`
    n_components: int | None = None  # an encoder's
    leakage: Leakage | None = None  # an encoder's, unless the test rows are too few to probe
    notes: tuple[str, ...] = ()  # what a fit at this setting warns of


def measured_point(utility: Estimate, gap: Gap, **others: Any) -> Point:
    return Point(
        utility=utility.value,
        utility_interval=utility.interval,
        gap=gap.value,
        gap_interval=gap.interval,
        noise_floor=gap.noise_floor,
        **others,
    )


def audited_point(audit: Audit, setting: float = 0.0) -> Point:
    utility = Estimate(audit.utility, audit.utility_interval)
    return measured_point(utility, audit.gaps[audit.criterion], setting=setting, audit=audit)


@dataclass(frozen=True)
class Curve:
    name: str
    kind: Literal["frontier", "model", "cutoffs"]  # traced; one compared point; a compared score
    n_rows: int  # test rows, fewer where a compared model has missing values
    points: tuple[Point, ...]
    notes: tuple[str, ...] = ()  # how a compared column was read


@dataclass(frozen=True)
class Bound:
    """The best utility that any predictor, from any features, has at each parity gap."""

    gaps: tuple[float, ...]
    utilities: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """A compared model beside a rival that was chosen on validation rows."""

    name: str
    outcome: Outcome
    cutoff: float | None  # where a bare score was cut
    max_gap: float  # the rival's parameters
    selection_rate: float | None
    compared: Audit
    rival: Audit
    difference: Comparison  # rival minus compared, paired
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Tradeoff:
    task: Task
    dial: str  # "max_gap" or "tau"
    criterion: str
    gap_name: str  # the criterion, or "kolmogorov_smirnov"
    utility_name: UtilityName | Literal["mean_r2", "variance_kept"]
    constant_utility: float
    favorable_label: Label | None
    selection_rate: float | None  # held along the main curve, if the estimator asks for one
    n_train: int
    n_validation: int
    n_test: int
    chosen: int  # the main curve's point at the estimator's own setting
    curves: tuple[Curve, ...]  # the main one first, from its least constrained point on
    bound: Bound | None
    verdicts: tuple[Verdict, ...]
    notes: tuple[str, ...]

    @property
    def points(self) -> tuple[Point, ...]:
        return self.curves[0].points
