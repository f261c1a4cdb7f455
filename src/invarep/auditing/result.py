"""What an audit finds.

A figure is None where the group has no rows to take it over, or the audit was not given what it
needs. Positive means favourable.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any, Literal, TypeVar, final

from invarep._display import figure, text_table, to_plain
from invarep._typing import Label
from invarep.auditing.tables import UTILITIES, TableSection, gap_title, sections_of
from invarep.criteria import CRITERIA
from invarep.metrics.cells import Estimate, Interval
from invarep.metrics.dependence import Dependence
from invarep.metrics.strata import FEWEST_SHOWN, AuditedGap, AuditedRatio, Contrast
from invarep.metrics.utility import UtilityName

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)

MOST_PRINTED = 4
"""More tables of strata than this would push the finding off a screen."""


@dataclass(frozen=True, kw_only=True)
class Group:
    """One row of a group table. The fields that have no default are never withheld."""

    name: str
    n_rows: int
    status: Literal["compared", "small", "unknown"]
    in_gap: bool  # some of its rows are part of the gap's value
    unstated: bool  # its name says that no answer was given, so no ratio is taken against it
    share: float  # of the table's rows, unweighted
    under_two_percent: bool
    n_subjects: int | None  # if some subjects of the audit have several rows
    n_outcomes: int | None = None  # the rows that errors, and AUC and KS, are taken over
    # Of the scores, with their favourable end as the high one in all but the mean.
    n_scores: int | None = None  # the rows that have one
    n_above_median: int | None = None
    mean_score: float | None = None
    mean_score_interval: Interval | None = None
    above_median: float | None = None  # the share above the median of all rows
    above_median_interval: Interval | None = None
    above_median_ratio: float | None = None  # over the named reference's, or the highest
    above_median_ratio_interval: Interval | None = None
    standardised_mean_difference: float | None = None  # from the reference, in pooled deviations
    standardised_mean_difference_interval: Interval | None = None
    ks_distance: float | None = None  # between its scores and the reference's
    auc: float | None = None
    auc_interval: Interval | None = None
    ks: float | None = None  # between the scores of its favourable outcomes and of its others

    @property
    def is_withheld(self) -> bool:
        """Whether its figures are those of one person, or nearly so."""
        return _is_few(self.n_rows) or self.n_subjects == 1

    @property
    def is_curtailed(self) -> bool:
        """Whether any of them is, as those of its few outcomes or scores may be."""
        return self.is_withheld or _is_few(self.n_outcomes) or _is_few(self.n_scores)


@dataclass(frozen=True, kw_only=True)
class ClassGroup(Group):
    n_selected: int | None = None
    selection_rate: float | None = None
    selection_rate_interval: Interval | None = None
    impact_ratio: float | None = None  # the selection rate over the reference group's
    impact_ratio_interval: Interval | None = None
    p_value: float | None = None  # of the two rates being equal
    under_ratio: bool | None = None  # the impact ratio is under the audit's `min_ratio`
    ratio_to_highest: float | None = None  # where another reference is named
    adjusted_ratio: float | None = None  # within the control features' strata, pooled
    adjusted_ratio_interval: Interval | None = None
    adjusted_p_value: float | None = None
    weighted_selection_rate: float | None = None  # with each row weighted by its probability
    weighted_impact_ratio: float | None = None
    class_rates: tuple[float, ...] | None = None  # the share given each of the audit's classes
    small_classes: tuple[Label, ...] = ()  # the true classes of which it has too few rows
    base_rate: float | None = None  # the share whose true label is the favourable one
    error_rate: float | None = None
    false_positive_rate: float | None = None
    false_negative_rate: float | None = None
    precision: float | None = None  # of the selected, the share that has the favourable outcome
    false_discovery_rate: float | None = None  # and the share that has not: the bad rate
    false_discovery_range: Interval | None = None  # what it can be, if some have no outcome
    false_omission_rate: float | None = None  # of those not selected, the share that has it


@dataclass(frozen=True, kw_only=True)
class NumericGroup(Group):
    """An error is the prediction minus the target."""

    mean_prediction: float | None = None
    mean_prediction_interval: Interval | None = None
    quantiles: tuple[float, ...] | None = None  # of the predictions, at 10, 25, 50, 75 and 90%
    mean_target: float | None = None
    mean_error: float | None = None
    mean_absolute_error: float | None = None
    root_mean_squared_error: float | None = None


@dataclass(frozen=True)
class GroupTable:
    """The groups of one sensitive column, or of the intersection of all."""

    columns: tuple[str, ...]
    groups: tuple[ClassGroup, ...] | tuple[NumericGroup, ...]
    reference: str | None  # as named, or else the group with the highest rate or mean
    is_reference_named: bool
    n_unknown: int  # rows in which a column is missing
    within: str | None  # the value of the control features that its rows have

    def __str__(self) -> str:
        shown = replace(self, groups=tuple(map(_withheld, self.groups)))  # type: ignore[arg-type]
        return "\n\n".join(text_table(s.text_rows(shown)) for s in sections_of([shown]).values())


@final
@dataclass(frozen=True, repr=False, kw_only=True)
class Audit:
    """Utility, gaps and group tables for one set of predictions. Intervals are 95%.

    Attributes
    ----------
    n_rows, n_outcomes, n_subjects : int
        All rows, those with an outcome, and the subjects if some have several rows.
    is_weighted, weight_type, intersections, control_features, min_ratio
        How the audit was made. `weight_type` is None where all rows count alike.
    low_score_is_favorable, median_score, median_passes, is_cut_at_median
        How the scores were read: which end is good, their median, whether the rows at it count
        as past it, and whether it made the decisions.
    classes, favorable_label, selection_rate : tuple, label, float
        The classes, the good one and the share of rows given it. With no good one, the last two
        are None, and so are all impact ratios.
    utility_name : {"accuracy", "balanced_accuracy", "r2"}
    utility, utility_range, utility_interval : float, (float, float), (float, float)
        On the rows with an outcome; None if there are none. Where some classes are missing, the
        range is what the accuracy on all rows can be, and the interval spans it.
    constant_utility : float
        The score of the best prediction that is the same for every row.
    criterion, gap_name : str
        The gap is named after the criterion, or for a continuous target "kolmogorov_smirnov".
    gap, compared_interval, noise_floor : float, (float, float), float
        The criterion's gap over the cells that are large enough, and what chance alone would
        give. None if it is not measurable.
    gap_interval, uncounted : (float, float), tuple of str
        The interval that also allows for what is `uncounted`: small cells, cells with none to be
        compared with, and missing outcomes.
    contrast, surest, overlooked, lowest_ratio : Contrast or None
        The two groups that make the gap; the two that most surely differ, if any do; two that
        are uncounted and surely differ by more; and the two with the lowest ratio of favourable
        rates, in the criterion's cells. That ratio's `interval` allows for what is uncounted too,
        and its `compared_interval` does not.
    gaps, unmeasured : dict
        For each criterion, either its `value`, `interval`, `compared_interval` and
        `noise_floor`, or why it is not measurable.
    hsic : Dependence or None
        `value` and `noise_floor` of HSIC between the predictions and a continuous attribute,
        which sees what its quintiles hide.
    overall : ClassGroup or NumericGroup
        The figures of all rows together.
    tables, tables_within : tuple of GroupTable
        One for each sensitive column and then one for their intersection; and the same within
        each stratum of the control features.
    notes : tuple of str
        What was left out, as it was warned of.
    """

    n_rows: int
    n_outcomes: int
    n_subjects: int | None
    is_weighted: bool
    weight_type: Literal["counts", "sampling"] | None
    intersections: bool
    control_features: tuple[str, ...]
    min_ratio: float
    low_score_is_favorable: bool
    median_score: float | None
    median_passes: bool
    is_cut_at_median: bool = False
    classes: tuple[Label, ...]
    favorable_label: Label | None
    selection_rate: float | None
    utility_name: UtilityName
    utility: float | None
    utility_range: Interval | None
    utility_interval: Interval | None
    constant_utility: float | None
    criterion: str
    gap_name: str
    gap: float | None
    compared_interval: Interval | None
    noise_floor: float | None
    gap_interval: Interval
    uncounted: tuple[str, ...]
    contrast: Contrast | None
    surest: Contrast | None
    overlooked: Contrast | None
    lowest_ratio: AuditedRatio | None
    gaps: Mapping[str, AuditedGap]
    unmeasured: Mapping[str, str]
    hsic: Dependence | None
    overall: ClassGroup | NumericGroup
    tables: tuple[GroupTable, ...]
    tables_within: tuple[GroupTable, ...]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain data that can be written as JSON.

        There and in print, a group of under five rows, or of one subject, has its counts alone.
        """
        return to_plain(published(self))

    def __repr__(self) -> str:
        title = f"Audit of {self.n_rows:,} rows"
        if self.is_cut_at_median:
            title += f", cut so that those {median_side(self)} the median score are selected"
        if self.selection_rate is not None:
            label = self.favorable_label
            title += f"; {self.selection_rate:.1%} get the favourable label {label!r}"
        elif self.classes:
            title += "; for impact ratios, name the good class with favorable_label"
        tables = [rows for rows in text_tables(published(self)) if not isinstance(rows, str)]
        summary = f"{title}\n{text_table(summary_rows(self))}"
        return "\n\n".join([summary, *map(text_table, tables), *self.notes])


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """One model's utility and gap minus another's, on the same rows.

    The interval of an accuracy holds whatever the missing outcomes are.
    """

    utility: Estimate
    gap: Estimate
    utility_range: Interval | None  # what the difference can be, if some outcomes are missing
    n_undecided: int  # rows that have none, and on which the two differ
    n_newly_selected: int  # those of them that the first selects
    break_even: float | None  # it is as accurate if it is wrong on at most this share of them


def published(audit: Audit) -> Audit:
    """The audit as it may be sent on: with no figure of fewer than five rows, or of one subject.

    A table's means less those of a finer table would give such figures back, so in all but the
    finest they are then rounded to their noise. Counts of decisions stay exact.
    """
    tables = [*audit.tables, *audit.tables_within]
    if not any(group.is_curtailed for table in tables for group in table.groups):
        return audit
    finest = max(len(table.columns) for table in tables), bool(audit.tables_within)

    def shown(table: GroupTable) -> GroupTable:
        groups: Any = tuple(map(_withheld, table.groups))
        is_finest = (len(table.columns), table.within is not None) == finest
        return replace(table, groups=groups if is_finest else tuple(map(_rounded, groups)))

    few = {(t.columns, t.within, g.name) for t in tables for g in t.groups if g.is_withheld}

    def named(pair: Contrast | None) -> Contrast | None:
        names = (pair.group, pair.reference) if pair else ()
        return None if pair and any((pair.columns, pair.within, g) in few for g in names) else pair

    return replace(
        audit,
        overall=_rounded(_withheld(audit.overall)),
        tables=tuple(map(shown, audit.tables)),
        tables_within=tuple(map(shown, audit.tables_within)),
        contrast=named(audit.contrast),
        surest=named(audit.surest),
    )


AnyGroup = TypeVar("AnyGroup", bound=Group)

COUNTS = [field.name for field in fields(Group) if field.default is MISSING]
ERRORS = "mean_target", "mean_error", "mean_absolute_error", "root_mean_squared_error"
OF_OUTCOMES = (*ERRORS, "base_rate", "error_rate", "precision", "false_", "auc")
OF_SCORES = "n_above_median", "mean_score", "above_median", "standardised_", "ks", "auc"
"""The fields whose names start so rest on the rows with an outcome, or with a score."""


def _is_few(count: int | None) -> bool:
    return 0 < (count or 0) < FEWEST_SHOWN


def _withheld(group: AnyGroup) -> AnyGroup:
    if group.is_withheld:
        return type(group)(**{field: getattr(group, field) for field in COUNTS})
    starts = OF_OUTCOMES * _is_few(group.n_outcomes) + OF_SCORES * _is_few(group.n_scores)
    if not starts:
        return group
    hidden: Any = {field: None for field in vars(group) if field.startswith(starts)}
    return replace(group, **hidden | {"ks": None})


def _rounded(group: AnyGroup) -> AnyGroup:
    """With each mean, and its interval, to the first digit of its own noise."""
    noise = {}
    for mean in "mean_prediction", "mean_score", "standardised_mean_difference":
        low, high = getattr(group, f"{mean}_interval", None) or (0, 0)
        noise[mean] = noise[f"{mean}_interval"] = (high - low) / 2
    if spread := getattr(group, "root_mean_squared_error", None):
        noise |= dict.fromkeys(ERRORS, 2 * spread / math.sqrt(group.n_outcomes or 1))
    noise["mean_target"] = noise["mean_prediction"] + noise.get("mean_error", 0)

    def rounded(value: Any, radius: float) -> Any:
        if isinstance(value, tuple):
            return tuple(rounded(end, radius) for end in value)
        return value and round(value, -math.floor(math.log10(radius))) + 0.0  # never -0.0

    changes = {f: rounded(getattr(group, f), radius) for f, radius in noise.items() if radius > 0}
    return replace(group, **changes)


def median_side(audit: Audit) -> str:
    """Completes "the rows ... the median score"."""
    side = "below" if audit.low_score_is_favorable else "above"
    return "at" if audit.median_passes else side


def sections(audit: Audit) -> dict[str, TableSection]:
    by_class = CRITERIA[audit.criterion].by_class
    tables = audit.tables + audit.tables_within
    return sections_of(tables, audit.classes, audit.min_ratio, by_class=by_class)


def text_tables(audit: Audit) -> Iterator[str | list[list[str]]]:
    """Each section's tables, and then its key. The first has those within strata, if few."""
    within = audit.tables_within if len(audit.tables_within) <= MOST_PRINTED else ()
    for name, section in sections(audit).items():
        if not (name == "scoring" and audit.is_cut_at_median):
            yield from map(section.text_rows, audit.tables + (within if name == "main" else ()))
            yield section.key(brief=True)


def summary_rows(audit: Audit) -> list[list[str]]:
    """Each measure's name, its value and what chance would give."""
    rows = []
    if audit.utility_range:
        ends = "{:.3f} to {:.3f}".format(*audit.utility_range)
        rows.append([UTILITIES[audit.utility_name], ends, ""])
    elif audit.utility_interval:
        utility = figure(audit.utility, audit.utility_interval)
        constant = f"constant {audit.constant_utility:.3f}"
        rows.append([UTILITIES[audit.utility_name], utility, constant])
    for criterion in (*audit.gaps, *audit.unmeasured):
        name = gap_title(audit.gap_name if criterion == audit.criterion else criterion)
        if gap := audit.gaps.get(criterion):
            floor = f"noise floor {gap.noise_floor:.3f}"
            rows.append([name, figure(gap.value, gap.interval), floor])
        elif audit.n_outcomes or criterion == audit.criterion:
            rows.append([name, "not measurable", ""])
    if audit.hsic:
        floor = f"noise floor {audit.hsic.noise_floor:.2g}"
        rows.append(["HSIC", f"{audit.hsic.value:.2g}", floor])
    return rows
