"""What tracing a frontier finds, as plain data. Figures are of the test rows unless named so."""

from dataclasses import dataclass
from math import nan
from typing import Any, Literal, TypeAlias

from invarep._typing import Label
from invarep.evaluation.audit.group_table import ClassGroup
from invarep.evaluation.audit.result import Audit, Comparison
from invarep.metrics.intervals import Estimate, Gap, Interval
from invarep.metrics.utility import UtilityName
from invarep.models.leakage import Leakage

Task: TypeAlias = Literal["classifier", "regressor", "encoder", "eraser"]

Outcome: TypeAlias = Literal["found", "possible", "not_found"]
"""Whether a model as accurate with a smaller gap exists. "possible": its gap is smaller, but the
test rows are too few to tell whether it is as accurate."""

AS_ACCURATE = 0.005
"""No test can show two utilities equal, so a loss of under half a point counts as none."""

UNCONSTRAINED = {"max_gap": 1.0, "min_ratio": 0.0, "tau": 0.0}
"""The setting at which each dial holds a model to nothing."""


@dataclass(frozen=True)
class Driver:
    """A feature that a budget's correction works through."""

    column: str
    share: float  # of the correction's variance that this column explains alone


@dataclass(frozen=True)
class CardRow:
    """A scorecard's points for some values of a column, with its budget and without."""

    column: str
    values: str
    points: int
    unconstrained: int


@dataclass(frozen=True)
class Swap:
    """Rows of one group that a traced model selects and a compared one does not, or the reverse."""

    group: str
    n_rows: int
    n_in: int
    n_out: int
    change: float  # in the group's selection rate
    bad_rate_in: float | None  # None where none of those rows has an outcome
    bad_rate_out: float | None


@dataclass(frozen=True)
class SwapSet:
    compared: str  # the other model's name
    overall: Swap
    groups: tuple[Swap, ...]


@dataclass(frozen=True, kw_only=True)
class Point:
    setting: float = 0.0  # of the dial, or a compared score's cutoff; 0 for a compared model
    utility: float
    utility_interval: Interval
    gap: float  # NaN where the audit finds it not measurable
    gap_interval: Interval
    noise_floor: float
    audit: Audit | None = None  # None for an encoder without exactly one target
    # For classes only.
    ratio: float | None = None  # the lowest impact ratio
    auc: float | None = None  # of the score behind the decisions, where there is one
    bad_rate: float | None = None  # the share of the selected whose outcome is not favourable
    # From here on, of the main curve only.
    validation_utility: float | None = None
    validation_gap: Gap | None = None
    validation_ratio: Estimate | None = None  # where the dial is the ratio
    validation_leakage: Estimate | None = None  # from 0 at chance to 1, where `best` needs it
    dependence: float | None = None  # dep(z, s); for a predictor see `Auditor.dependence`
    n_components: int | None = None  # an encoder's
    leakage: Leakage | None = None  # an encoder's, unless the test rows are too few to probe
    neighbors_kept: float | None = None  # an eraser's
    drivers: tuple[Driver, ...] = ()  # a predictor's, strongest first
    swaps: tuple[SwapSet, ...] = ()  # a classifier's, against each compared model
    card: tuple[CardRow, ...] = ()  # a scorecard's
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
    assert audit.utility is not None
    assert audit.utility_interval is not None
    unmeasured = Gap(nan, audit.gap_interval, nan)  # its cells hang on outcomes that are missing
    overall = audit.overall if isinstance(audit.overall, ClassGroup) else None
    return measured_point(
        Estimate(audit.utility, audit.utility_interval),
        audit.gaps.get(audit.criterion, unmeasured),
        setting=setting,
        audit=audit,
        ratio=audit.lowest_ratio and audit.lowest_ratio.value,
        auc=overall and overall.auc,
        bad_rate=overall and overall.false_discovery_rate,
    )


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
    min_ratio: float | None
    selection_rate: float | None
    compared: Audit
    rival: Audit
    difference: Comparison  # rival minus compared, paired
    swaps: SwapSet | None  # a classifier's
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Tradeoff:
    task: Task
    dial: str  # "max_gap", "min_ratio" or "tau"
    criterion: str
    gap_name: str  # the criterion, or "kolmogorov_smirnov"
    utility_name: UtilityName | Literal["mean_r2", "variance_kept"]
    constant_utility: float  # under a held selection rate, of selecting at random
    favorable_label: Label | None
    selection_rate: float | None  # held along the main curve, if the estimator asks for one
    confidence: float | None  # with which each budget was fitted to hold
    n_train: int
    n_validation: int
    n_test: int
    chosen: int  # the main curve's point at the estimator's own setting
    curves: tuple[Curve, ...]  # the main one first, from its least constrained point on
    bound: Bound | None
    verdicts: tuple[Verdict, ...]
    notes: tuple[str, ...]  # caveats that hold at every point

    @property
    def points(self) -> tuple[Point, ...]:
        return self.curves[0].points

    @property
    def encodes(self) -> bool:
        return self.dial == "tau"

    def setting_of(self, verdict: Verdict) -> float:
        """Where the dial stands for the verdict's rival."""
        return getattr(verdict, self.dial)
