"""What tracing a frontier finds, as plain data, and which of its points is the best.

Figures are of the test rows unless named otherwise. The choice of a point looks at none of those.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from math import hypot, nan
from typing import Literal, TypeAlias

from invarep._errors import Argument, InputError, check_share
from invarep._typing import Label
from invarep.auditing.result import Audit, ClassGroup, Comparison
from invarep.fit.path import Task
from invarep.metrics.cells import Estimate, Gap, Interval
from invarep.models.leakage import Leakage

Outcome: TypeAlias = Literal["found", "possible", "not_found"]
"""Whether a model as accurate with a smaller gap exists. "possible": its gap is smaller, but the
test rows, or their outcomes, are too few to tell whether it is as accurate."""

AS_ACCURATE = 0.005
"""No test can show two utilities equal, so a loss of under half a point counts as none."""

UNCONSTRAINED = {"max_gap": 1.0, "min_ratio": 0.0, "max_leakage": 1.0, "tau": 0.0}
"""The setting at which each dial holds a model to nothing."""

FITTED_TO = {
    "min_ratio": "a classifier that has a min_ratio",
    "max_leakage": "an InvariantEncoder or a ConceptEraser with no tau",
}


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


def audited_point(audit: Audit, setting: float = 0.0) -> Point:
    assert audit.utility is not None
    assert audit.utility_interval is not None
    overall = audit.overall if isinstance(audit.overall, ClassGroup) else None
    bad_rates = overall.false_discovery_range if overall else None
    return Point(
        setting=setting,
        utility=audit.utility,
        utility_range=audit.utility_range,
        utility_interval=audit.utility_interval,
        gap=nan if audit.gap is None else audit.gap,
        gap_interval=audit.gap_interval,
        noise_floor=nan if audit.noise_floor is None else audit.noise_floor,
        audit=audit,
        ratio=audit.lowest_ratio and audit.lowest_ratio.value,
        auc=overall.auc if overall else None,
        bad_rate=overall.false_discovery_rate if overall and not bad_rates else None,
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
    utility_name: str  # an audit's, "mean_r2" or "variance_kept"
    constant_utility: float  # under a held selection rate, of selecting at random
    favorable_label: Label | None
    selection_rate: float | None  # held along the main curve, if the estimator asks for one
    confidence: float | None  # with which each budget was fitted to hold
    n_train: int
    n_validation: int
    n_test: int
    chosen: int  # the main curve's point at that setting; its last, if it ends before
    curves: tuple[Curve, ...]  # the main one first, from its least constrained point on
    bound: Bound | None
    verdicts: tuple[Verdict, ...]
    notes: tuple[str, ...]  # caveats that hold at every point

    @property
    def points(self) -> tuple[Point, ...]:
        return self.curves[0].points

    @property
    def free(self) -> Point:
        return self.points[0]

    @property
    def encodes(self) -> bool:
        return self.task in ("encoder", "eraser")

    @property
    def other_criteria(self) -> list[str]:
        """Those that can be measured at every point, if this one can and no outcome is missing."""
        gaps = [p.audit.gaps if p.audit and not p.utility_range else {} for p in self.points]
        names = [name for name in gaps[0] if all(name in found for found in gaps)]
        return [name for name in names if name != self.criterion and self.criterion in names]

    def compared(self) -> Iterator[tuple[Curve, Verdict | None, Audit | None]]:
        """Each model with its verdict, and its audit unless it is a score that was never cut."""
        for curve, verdict in zip_longest(self.curves[1:], self.verdicts):
            given = curve.points[0].audit if curve.kind == "model" else None
            yield curve, verdict, verdict.compared if verdict else given

    def setting_of(self, verdict: Verdict) -> float:
        """Where the dial stands for the verdict's rival."""
        return getattr(verdict, self.dial)


def choose(tradeoff: Tradeoff, **limits: float | None) -> int:
    """Return the place of the point with the best validation utility within the limits given."""
    points = dict(enumerate(tradeoff.points))
    if tradeoff.dial == "max_leakage" and limits["max_leakage"] is None:
        limits["max_leakage"] = tradeoff.setting
    for name, limit in limits.items():
        if limit is not None:
            points = _within(points, tradeoff, name, limit)
    if tradeoff.dial == "tau" and tradeoff.utility_name == "variance_kept":
        points = _best_hidden(points)  # since that utility is highest where nothing is
    if not tradeoff.encodes and tradeoff.free.utility_range:
        return min(points)  # the known outcomes would favour a model that selects the unknown
    # Of equals, the estimator's own budget, whose caveats are those of its fit; then the strictest.
    return max(points, key=lambda i: (points[i].validation_utility, i == tradeoff.chosen, i))


def _within(
    points: dict[int, Point], tradeoff: Tradeoff, name: str, limit: float
) -> dict[int, Point]:
    check_share(name, limit)
    if name not in (tradeoff.dial, "max_gap"):
        raise InputError(
            f"This frontier runs along {tradeoff.dial}, so none of its models was fitted to a "
            f"{name}. Trace {FITTED_TO[name]}, or choose by max_gap."
        )
    if kept := {i: point for i, point in points.items() if _keeps(point, tradeoff, name, limit)}:
        return kept
    if name == "max_leakage":
        raise InputError(
            f"No point keeps max_leakage={limit:g}. The strictest budget on the curve is "
            f"{tradeoff.points[-1].setting:g}. Raise max_leakage, or pass more rows."
        )
    if name == "min_ratio":
        raise InputError(
            f"No point was fitted to a ratio of {limit:g} that the validation rows do not refute. "
            "Lower min_ratio, or pass more rows."
        )
    gaps = {p.setting: p.validation_gap for p in points.values() if p.validation_gap}
    setting, gap = min(gaps.items(), key=lambda item: item[1].value)
    raise InputError(
        f"No point has a gap within {limit:g} on the validation rows. The smallest is "
        f"{gap.value:.3f}, at {Argument(tradeoff.dial, setting)}, where chance alone gives "
        f"{gap.noise_floor:.3f}. Raise max_gap, or "
        + ("trace a stricter estimator." if tradeoff.encodes else "pass more rows.")
    )


def _keeps(point: Point, tradeoff: Tradeoff, name: str, limit: float) -> bool:
    """A budget was set on more rows than there are to validate on, so it stands unless refuted.

    Accepting a looser one for a lucky figure on the validation rows would select for noise.
    """
    has_budget = name == tradeoff.dial and point.setting != UNCONSTRAINED[name]
    if name == "max_leakage":  # which each fit has checked on rows that it did not learn from
        return point.setting <= limit
    if name == "min_ratio":
        ratio = point.validation_ratio or Estimate(0, (0, 1))
        if has_budget:
            return min(point.setting, ratio.interval[1]) >= limit
        return (ratio.interval[0] if tradeoff.confidence else ratio.value) >= limit
    gap = point.validation_gap
    assert gap
    if has_budget:
        return max(point.setting, gap.interval[0]) <= limit
    if tradeoff.confidence:
        return gap.interval[1] <= limit
    return gap.value <= hypot(limit, gap.noise_floor)  # noise adds roughly in quadrature


def _best_hidden(points: dict[int, Point]) -> dict[int, Point]:
    """Keep the points that do not clearly leak more than the one that leaks least."""
    leaks = {i: point.validation_leakage for i, point in points.items() if point.validation_leakage}
    if not leaks:
        return {max(points): points[max(points)]}  # unprobed, so the strictest
    least = min(leak.value for leak in leaks.values())
    return {i: points[i] for i, leak in leaks.items() if leak.interval[0] <= least}
