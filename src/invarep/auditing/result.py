"""What an audit finds.

A figure is None where the group has no rows to take it over, or the audit was not given what it
needs. Positive means favourable.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, final

from invarep._display import figure, text_table, to_plain
from invarep._typing import Label
from invarep.auditing.attributes import Status
from invarep.auditing.tables import UTILITIES, TableSection, gap_title, sections_of
from invarep.metrics.cells import Estimate, Gap, Interval
from invarep.metrics.dependence import Dependence
from invarep.metrics.strata import Contrast
from invarep.metrics.utility import UtilityName

# What a model predicts for each group, and how often it is wrong there.


@dataclass(frozen=True, kw_only=True)
class Group:
    """One row of a group table. A "small" or "unknown" group is no part of a gap's value."""

    name: str
    n_rows: int
    status: Status
    n_outcomes: int  # the rows that errors, and AUC and KS, are taken over
    share: float  # of the table's rows, unweighted
    under_two_percent: bool
    # Of the scores, with their favourable end as the high one in all but the mean.
    n_scores: int | None = None  # the rows that have one
    n_above_median: int | None = None
    mean_score: float | None = None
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


@dataclass(frozen=True, kw_only=True)
class ClassGroup(Group):
    n_selected: int
    selection_rate: float
    selection_rate_interval: Interval
    impact_ratio: float | None  # the selection rate over the reference group's
    impact_ratio_interval: Interval | None
    p_value: float | None  # of the two rates being equal
    under_ratio: bool  # the impact ratio is under the audit's `min_ratio`
    ratio_to_highest: float | None = None  # where another reference is named
    adjusted_ratio: float | None = None  # within the control features' strata, pooled
    adjusted_ratio_interval: Interval | None = None
    adjusted_p_value: float | None = None
    weighted_selection_rate: float | None = None  # with each row weighted by its probability
    weighted_impact_ratio: float | None = None
    class_rates: tuple[float, ...]  # the share given each of the audit's classes
    small_classes: tuple[Label, ...]  # the true classes of which it has too few rows to compare
    base_rate: float | None  # the share whose true label is the favourable one
    error_rate: float | None
    false_positive_rate: float | None
    false_negative_rate: float | None
    precision: float | None  # of the selected, the share that has the favourable outcome
    false_discovery_rate: float | None  # and the share that has not: the bad rate
    false_omission_rate: float | None  # of those not selected, the share that has it


@dataclass(frozen=True, kw_only=True)
class NumericGroup(Group):
    """An error is the prediction minus the target."""

    mean_prediction: float
    mean_prediction_interval: Interval | None  # None for a single row
    quantiles: tuple[float, ...]  # of the predictions, at 10, 25, 50, 75 and 90%
    mean_target: float | None
    mean_error: float | None
    mean_absolute_error: float | None
    root_mean_squared_error: float | None


@dataclass(frozen=True)
class GroupTable:
    """The groups of one sensitive column, or of the intersection of all."""

    columns: tuple[str, ...]
    groups: tuple[ClassGroup, ...] | tuple[NumericGroup, ...]
    reference: str | None  # as named, or else the compared group with the highest rate or score
    is_reference_named: bool
    n_unknown: int  # rows in which a column is missing
    within: str | None  # the value of the control features that its rows have

    def __str__(self) -> str:
        tables = (section.text_rows(self) for section in sections_of([self]).values())
        return "\n\n".join(map(text_table, tables))


# What an audit finds.

MOST_PRINTED = 4
"""More tables of strata than this would push the finding off a screen."""


@dataclass(frozen=True)
class AuditedGap(Gap):
    """A gap over the cells that count. Its `interval` allows for all else too."""

    compared_interval: Interval


@final
@dataclass(frozen=True, kw_only=True)
class AuditedRatio(Contrast):
    """The same for the lowest ratio."""

    compared_interval: Interval


@final
@dataclass(frozen=True, repr=False, kw_only=True)
class Audit:
    """Utility, gaps and group tables for one set of predictions. Intervals are 95%.

    Attributes
    ----------
    n_rows, n_outcomes, n_subjects : int
        All rows, those with an outcome, and the subjects if some have several rows.
    is_weighted, intersections, control_features, min_ratio, low_score_is_favorable
        How the audit was made.
    classes, favorable_label, selection_rate : tuple, label, float
        The classes, the good one and the share of rows given it; none for a continuous target.
    utility_name : {"accuracy", "balanced_accuracy", "r2"}
    utility, utility_interval : float, (float, float)
        On the rows with an outcome; None if there are none.
    constant_utility : float
        The score of the best prediction that is the same for every row.
    criterion, gap_name : str
        The gap is named after the criterion, or for a continuous target "kolmogorov_smirnov".
    gap, compared_interval, noise_floor : float, (float, float), float
        The criterion's gap over the cells that are large enough, and its mean when the groups
        are shuffled. None if it is not measurable.
    gap_interval, uncounted : (float, float), tuple of str
        The interval that also allows for what is `uncounted`: small cells, missing outcomes
        and numbers that may be codes.
    contrast, overlooked, lowest_ratio : Contrast or None
        The two groups that make the gap; two that are uncounted and surely differ by more; and
        the two with the lowest ratio of favourable rates, in the criterion's cells. That ratio's
        `interval` allows for what is uncounted too, and its `compared_interval` does not.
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
    intersections: bool
    control_features: tuple[str, ...]
    min_ratio: float
    low_score_is_favorable: bool
    classes: tuple[Label, ...]
    favorable_label: Label | None
    selection_rate: float | None
    utility_name: UtilityName
    utility: float | None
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
        """Return the attributes as plain data that can be written as JSON."""
        return to_plain(self)

    def __repr__(self) -> str:
        title = f"Audit of {self.n_rows:,} rows"
        if self.selection_rate is not None:
            title += (
                f"; {self.selection_rate:.1%} get the favourable label {self.favorable_label!r}"
            )
        tables = [rows for _, tables in text_tables(self) for rows in tables]
        summary = f"{title}\n{text_table(summary_rows(self))}"
        return "\n\n".join([summary, *map(text_table, tables), *self.notes])


@dataclass(frozen=True)
class Comparison:
    """One model's utility and gap minus another's, on the same rows."""

    utility: Estimate
    gap: Estimate


def sections(audit: Audit) -> dict[str, TableSection]:
    return sections_of(audit.tables, audit.classes, audit.min_ratio)


def is_cut_at_median(audit: Audit) -> bool:
    """Whether the scoring rates only repeat the selection rates."""
    groups = (group for table in audit.tables for group in table.groups)
    return all(isinstance(g, ClassGroup) and g.above_median == g.selection_rate for g in groups)


def text_tables(audit: Audit) -> Iterator[tuple[TableSection, list[list[list[str]]]]]:
    """Each section with its tables. The first also has those within strata, if they are few."""
    within = audit.tables_within if len(audit.tables_within) <= MOST_PRINTED else ()
    for name, section in sections(audit).items():
        if not (name == "scoring" and is_cut_at_median(audit)):
            tables = audit.tables + (within if name == "main" else ())
            yield section, [section.text_rows(table) for table in tables]


def summary_rows(audit: Audit) -> list[list[str]]:
    """Each measure's name, its value and what chance would give."""
    rows = []
    if audit.utility_interval:
        utility = figure(audit.utility, audit.utility_interval)
        rows.append(
            [UTILITIES[audit.utility_name], utility, f"constant {audit.constant_utility:.3f}"]
        )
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
