"""What tracing a frontier finds, as plain data, and which of its points is the best.

Figures are of the test rows unless named otherwise. The choice of a point looks at none of those.
"""

import math
from dataclasses import dataclass
from math import nan
from typing import Any, Literal, Self, TypeAlias

from invarep._errors import Argument, InputError, check_share
from invarep._typing import Label
from invarep.auditing.result import Audit, ClassGroup, Comparison
from invarep.fit.path import Task
from invarep.frontier.holdout import HeldRows
from invarep.metrics.cells import Estimate, Gap, Interval
from invarep.metrics.utility import UtilityName
from invarep.models.leakage import Leakage

Outcome: TypeAlias = Literal["found", "possible", "not_found"]
"""Whether a model as accurate with a smaller gap exists. "possible": its gap is smaller, but the
test rows, or their outcomes, are too few to tell whether it is as accurate."""

AS_ACCURATE = 0.005
"""No test can show two utilities equal, so a loss of under half a point counts as none."""

UNCONSTRAINED = {"max_gap": 1.0, "min_ratio": 0.0, "max_leakage": 1.0, "tau": 0.0}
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
    n_rows: int | None  # of the training rows; None for the base, which is first
    points: int
    unconstrained: int


@dataclass(frozen=True)
class Swap:
    """Rows of one group that a traced model selects and a compared one does not, or the reverse."""

    group: str
    n_rows: int
    in_gap: bool
    # A group of under five rows has none of the rest.
    n_in: int | None = None
    n_out: int | None = None
    change: float | None = None  # in the group's selection rate
    bad_rate_in: float | None = None  # None unless there are such rows, all with an outcome
    bad_rate_out: float | None = None
    bad_rate_in_range: Interval | None = None  # what it can be, where some have none
    bad_rate_out_range: Interval | None = None


@dataclass(frozen=True)
class SwapSet:
    compared: str  # the other model's name
    overall: Swap
    groups: tuple[Swap, ...]


@dataclass(frozen=True, kw_only=True)
class Point:
    setting: float = 0.0  # of the dial, or a compared score's cutoff; 0 for a compared model
    utility: float  # on the rows that have an outcome
    utility_range: Interval | None = None  # what an accuracy can be on all, if some have none
    utility_interval: Interval  # which spans that range
    gap: float  # NaN where the audit finds it not measurable
    gap_interval: Interval
    noise_floor: float
    audit: Audit | None = None  # None for an encoder without exactly one target
    # For classes only.
    ratio: float | None = None  # the lowest impact ratio
    auc: float | None = None  # of the score behind the decisions, where there is one
    bad_rate: float | None = None  # the share of the selected whose outcome is not favourable
    bad_rate_range: Interval | None = None  # in its place, if some of the selected have none
    # From here on, of the main curve only.
    validation_utility: float | None = None
    validation_gap: Gap | None = None
    validation_ratio: Estimate | None = None  # where the dial is the ratio
    validation_leakage: Estimate | None = None  # from 0 at chance to 1, where `best` needs it
    difference: Comparison | None = None  # from the first point, where its utility is a range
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
    bad_rates = overall.false_discovery_range if overall else None
    return measured_point(
        Estimate(audit.utility, audit.utility_interval),
        audit.gaps.get(audit.criterion, unmeasured),
        setting=setting,
        utility_range=audit.utility_range,
        audit=audit,
        ratio=audit.lowest_ratio and audit.lowest_ratio.value,
        auc=overall and overall.auc,
        bad_rate=None if bad_rates else overall and overall.false_discovery_rate,
        bad_rate_range=bad_rates,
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
    dial: str  # "max_gap", "min_ratio", "max_leakage" or "tau"
    setting: float  # where the estimator had it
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
    chosen: int  # the main curve's point at that setting; its last, if it ends before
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
            setting=own,
            criterion=path.settings.criterion,
            gap_name=auditor.gap_name,
            utility_name=utility_name or auditor.utility_name,
            favorable_label=points[0].audit and points[0].audit.favorable_label,
            n_train=path.table.n_rows,
            n_validation=validation.n_rows,
            n_test=test.n_rows,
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


def choose(
    tradeoff: Tradeoff, max_gap: float | None, min_ratio: float | None, max_leakage: float | None
) -> int:
    """Return the place of the point with the best validation utility within the limits given."""
    points = dict(enumerate(tradeoff.points))
    if max_leakage is None and tradeoff.dial == "max_leakage":
        max_leakage = tradeoff.setting
    if max_leakage is not None:
        points = _within_leakage(points, tradeoff, max_leakage)
    if min_ratio is not None:
        points = _within_ratio(points, tradeoff, min_ratio)
    if max_gap is not None:
        points = _within_gap(points, tradeoff, max_gap)
    if tradeoff.dial == "tau" and tradeoff.utility_name == "variance_kept":
        points = _best_hidden(points)  # since that utility is highest where nothing is
    if not tradeoff.encodes and tradeoff.points[0].utility_range:
        return min(points)  # the known outcomes would favour a model that selects the unknown
    # Of equals, the estimator's own budget, whose caveats are those of its fit; then the strictest.
    return max(points, key=lambda i: (points[i].validation_utility, i == tradeoff.chosen, i))


def _within_leakage(points: dict[int, Point], tradeoff: Tradeoff, most: float) -> dict[int, Point]:
    """Each model was fitted to keep its budget on rows that it did not learn from."""
    _check_limit(
        tradeoff, "max_leakage", most, "an InvariantEncoder or a ConceptEraser with no tau"
    )
    if kept := {place: point for place, point in points.items() if point.setting <= most}:
        return kept
    raise InputError(
        f"No point keeps max_leakage={most:g}. The strictest budget on the curve is "
        f"{tradeoff.points[-1].setting:g}. Raise max_leakage, or pass more rows."
    )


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

    _check_limit(tradeoff, "min_ratio", least, "a classifier that has a min_ratio")
    if kept := {place: point for place, point in points.items() if qualifies(point)}:
        return kept
    raise InputError(
        f"No point was fitted to a ratio of {least:g} that the validation rows do not refute. "
        "Lower min_ratio, or pass more rows."
    )


def _check_limit(tradeoff: Tradeoff, dial: str, limit: float, estimator: str) -> None:
    check_share(dial, limit)
    if tradeoff.dial != dial:
        raise InputError(
            f"This frontier runs along {tradeoff.dial}, so none of its models was fitted to a "
            f"{dial}. Trace {estimator}, or choose by max_gap."
        )


def _best_hidden(points: dict[int, Point]) -> dict[int, Point]:
    """Keep the points that do not clearly leak more than the one that leaks least."""
    leaks = {i: point.validation_leakage for i, point in points.items() if point.validation_leakage}
    if not leaks:
        return {max(points): points[max(points)]}  # unprobed, so the strictest
    least = min(leak.value for leak in leaks.values())
    return {i: points[i] for i, leak in leaks.items() if leak.interval[0] <= least}


def _gap(point: Point) -> Gap:
    assert point.validation_gap is not None
    return point.validation_gap
