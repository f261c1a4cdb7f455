"""What tracing a frontier finds, as plain data, and which of its points is the best.

Figures are of the test rows unless named otherwise. The choice of a point looks at none of those.
"""

import math
from dataclasses import dataclass
from math import nan
from typing import Any, Literal, Self, TypeAlias

from invarep._errors import Argument, InputError, check_share, warn
from invarep._typing import Label
from invarep.auditing.result import Audit, ClassGroup, Comparison
from invarep.fit.path import Task
from invarep.frontier.holdout import HeldRows
from invarep.metrics.cells import Estimate, Gap, Interval
from invarep.metrics.utility import UtilityName
from invarep.models.leakage import Leakage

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
    selection_rate: float | None = None  # held along the main curve, if the estimator asks for one
    confidence: float | None = None  # with which each budget was fitted to hold
    n_train: int
    n_validation: int
    n_test: int
    chosen: int  # the main curve's point at the estimator's own setting
    curves: tuple[Curve, ...]  # the main one first, from its least constrained point on
    bound: Bound | None
    verdicts: tuple[Verdict, ...] = ()
    notes: tuple[str, ...]  # caveats that hold at every point

    @classmethod
    def of(
        cls,
        curves: tuple[Curve, ...],
        validation: HeldRows,
        test: HeldRows,
        ending: str | None,
        utility_name: Literal["mean_r2", "variance_kept"] | None = None,
        **particular: Any,
    ) -> Self:
        """`ending` says why the main curve stops short. The utility is by default the audits'."""
        path, auditor, points = test.path, test.auditor, curves[0].points
        own = points[0].setting if path.settings.setting is None else path.settings.setting
        places = {point.setting: place for place, point in enumerate(points)}
        return cls(
            task=path.task,
            dial=path.settings.dial,
            criterion=path.settings.criterion,
            gap_name=auditor.gap_name,
            utility_name=utility_name or auditor.utility_name,
            favorable_label=points[0].audit and points[0].audit.favorable_label,
            n_train=path.table.n_rows,
            n_validation=len(validation.rows),
            n_test=len(test.rows),
            chosen=places.get(own, len(points) - 1),
            curves=curves,
            notes=(*auditor.notes, *filter(None, [ending])),
            **particular,
        )

    @property
    def points(self) -> tuple[Point, ...]:
        return self.curves[0].points

    @property
    def encodes(self) -> bool:
        return self.task in ("encoder", "eraser")

    def setting_of(self, verdict: Verdict) -> float:
        """Where the dial stands for the verdict's rival."""
        return getattr(verdict, self.dial)


def choose(tradeoff: Tradeoff, max_gap: float | None, min_ratio: float | None) -> int:
    """Return the place of the point with the best validation utility within the limits given."""
    points = dict(enumerate(tradeoff.points))
    if min_ratio is not None:
        points = _within_ratio(points, tradeoff, min_ratio)
    if max_gap is not None:
        points = _within_gap(points, tradeoff, max_gap)
    if tradeoff.utility_name == "variance_kept":  # which is highest where nothing is hidden
        points = _hiding(points, max_gap)
    return max(points, key=lambda place: (points[place].validation_utility, place))


def _within_gap(points: dict[int, Point], tradeoff: Tradeoff, max_gap: float) -> dict[int, Point]:
    def qualifies(point: Point) -> bool:
        gap = _gap(point)
        if tradeoff.dial == "max_gap" and point.setting < UNCONSTRAINED["max_gap"]:
            # A budget was set on more rows than there are to validate on, so it stands unless they
            # refute it. Accepting a looser one for a lucky validation gap would select for noise.
            return point.setting <= max_gap and gap.interval[0] <= max_gap
        if tradeoff.confidence:
            return gap.interval[1] <= max_gap
        # Noise inflates a measured gap, roughly in quadrature.
        return gap.value <= math.hypot(max_gap, gap.noise_floor)

    check_share("max_gap", max_gap)
    if kept := {place: point for place, point in points.items() if qualifies(point)}:
        return kept
    nearest = min(points.values(), key=lambda point: _gap(point).value)
    raise InputError(
        f"No point has a gap within {max_gap:g} on the validation rows. The smallest is "
        f"{_gap(nearest).value:.3f}, at {Argument(tradeoff.dial, nearest.setting)}, where chance "
        f"alone gives {_gap(nearest).noise_floor:.3f}. Raise max_gap, or "
        + ("trace a stricter estimator." if tradeoff.encodes else "pass more rows.")
    )


def _within_ratio(points: dict[int, Point], tradeoff: Tradeoff, least: float) -> dict[int, Point]:
    def qualifies(point: Point) -> bool:
        ratio = point.validation_ratio
        if point.setting > UNCONSTRAINED["min_ratio"]:  # as for a gap, it stands unless refuted
            return point.setting >= least and (ratio is None or ratio.interval[1] >= least)
        shown = 0 if ratio is None else ratio.interval[0] if tradeoff.confidence else ratio.value
        return shown >= least

    check_share("min_ratio", least)
    if tradeoff.dial != "min_ratio":
        raise InputError(
            f"This frontier runs along {tradeoff.dial}, so none of its models was fitted to a "
            "ratio. Trace a classifier that has a min_ratio, or choose by max_gap."
        )
    if kept := {place: point for place, point in points.items() if qualifies(point)}:
        return kept
    raise InputError(
        f"The validation rows refute a ratio of {least:g} at every point. Lower min_ratio, or "
        "pass more rows."
    )


def _hiding(points: dict[int, Point], max_gap: float | None) -> dict[int, Point]:
    """Keep the points that do not clearly leak more than `max_gap`, or than the best hider does."""
    leaks = {i: point.validation_leakage for i, point in points.items() if point.validation_leakage}
    if not leaks:
        return {max(points): points[max(points)]}  # unprobed, so the strictest
    least = min(leaks.values(), key=lambda leak: leak.value)
    if max_gap is not None and least.interval[0] > max_gap:
        warn(
            f"No point hides the attribute to within max_gap={max_gap:g}. On a scale from 0 at "
            f"chance to 1, probes still read it at {least.value:.2f} where it is best hidden, and "
            "a model built on that output could show a larger gap than the one measured here."
        )
    allowed = max(max_gap or 0, least.value)
    return {i: points[i] for i, leak in leaks.items() if leak.interval[0] <= allowed}


def _gap(point: Point) -> Gap:
    assert point.validation_gap is not None
    return point.validation_gap
