"""What a model predicts for each group, and how often it is wrong there.

A figure is None where the group has no rows to take it over, or the audit was not given what it
needs. Positive means favourable.
"""

from dataclasses import dataclass

from invarep._display import text_table
from invarep._typing import Label
from invarep.evaluation.audit.partition import Status
from invarep.evaluation.audit.sections import sections_of
from invarep.metrics.intervals import Interval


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
