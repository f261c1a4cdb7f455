"""What an audit finds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from invarep._display import figure, text_table, to_plain
from invarep._typing import Label
from invarep.evaluation.audit.display import UTILITIES, gap_title
from invarep.evaluation.audit.group_table import GroupTable
from invarep.metrics.dependence import Dependence
from invarep.metrics.intervals import Estimate, Gap, Interval
from invarep.metrics.utility import UtilityName


@dataclass(frozen=True, repr=False)
class Audit:
    """Utility, gaps and group tables for one set of predictions. Intervals are 95%.

    Attributes
    ----------
    n_rows : int
    utility_name : {"accuracy", "balanced_accuracy", "r2"}
    utility, utility_interval : float, (float, float)
    constant_utility : float
        The score of the best prediction that is the same for every row.
    criterion, gap_name : str
        The gap is named after the criterion, or for a continuous target "kolmogorov_smirnov".
    gap, gap_interval, noise_floor : float, (float, float), float
        The criterion's gap, and its mean when the groups are shuffled.
    gaps : dict
        `value`, `interval` and `noise_floor` for each criterion that has two groups to compare.
    favorable_label, selection_rate : label, float
        The good outcome and the share of rows predicted to have it; None for a continuous target.
    hsic : Dependence or None
        `value` and `noise_floor` of HSIC between the predictions and a continuous attribute,
        which sees what its quintiles hide.
    tables : tuple of GroupTable
        One for each sensitive column and then, if there are several, their intersection. The gaps
        are taken over the last.
    notes : tuple of str
        What was left out of the gap.
    """

    n_rows: int
    utility_name: UtilityName
    utility: float
    utility_interval: Interval
    constant_utility: float
    criterion: str
    gap_name: str
    gap: float
    gap_interval: Interval
    noise_floor: float
    gaps: Mapping[str, Gap]
    favorable_label: Label | None
    selection_rate: float | None
    hsic: Dependence | None
    tables: tuple[GroupTable, ...]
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
        parts = [f"{title}\n{text_table(summary_rows(self))}", *map(str, self.tables), *self.notes]
        return "\n\n".join(parts)


@dataclass(frozen=True)
class Comparison:
    """One model's utility and gap minus another's, on the same rows."""

    utility: Estimate
    gap: Estimate


def summary_rows(audit: Audit) -> list[list[str]]:
    """Each measure's name, its value and what chance would give."""
    utility = figure(audit.utility, audit.utility_interval)
    rows = [[UTILITIES[audit.utility_name], utility, f"constant {audit.constant_utility:.3f}"]]
    for criterion, gap in audit.gaps.items():
        name = gap_title(audit.gap_name if criterion == audit.criterion else criterion)
        floor = f"noise floor {gap.noise_floor:.3f}"
        rows.append([name, figure(gap.value, gap.interval), floor])
    if audit.hsic:
        floor = f"noise floor {audit.hsic.noise_floor:.2g}"
        rows.append(["HSIC", f"{audit.hsic.value:.2g}", floor])
    return rows
