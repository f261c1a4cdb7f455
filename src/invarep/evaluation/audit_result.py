"""What an audit finds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from invarep._typing import Criterion, Label
from invarep.evaluation.display import figure, text_table, to_plain
from invarep.evaluation.group_table import GroupTable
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
    criterion : str
    gap, gap_interval, noise_floor : float, (float, float), float
        The criterion's gap, and its mean when the groups are shuffled. For a continuous target it
        is the Kolmogorov-Smirnov gap.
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
    criterion: Criterion
    gap: float
    gap_interval: Interval
    noise_floor: float
    gaps: Mapping[Criterion, Gap]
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
        utility = figure(self.utility, self.utility_interval)
        rows = [[self.utility_name, utility, f"constant predictor {self.constant_utility:.3f}"]]
        for criterion, gap in self.gaps.items():
            name = "Kolmogorov-Smirnov" if self.utility_name == "r2" else criterion
            floor = f"noise floor {gap.noise_floor:.3f}"
            rows.append([f"{name} gap", figure(gap.value, gap.interval), floor])
        if self.hsic:
            floor = f"noise floor {self.hsic.noise_floor:.2g}"
            rows.append(["HSIC", f"{self.hsic.value:.2g}", floor])
        return "\n\n".join([f"{title}\n{text_table(rows)}", *map(str, self.tables), *self.notes])


@dataclass(frozen=True)
class Comparison:
    """One model's utility and gap minus another's, on the same rows."""

    utility: Estimate
    gap: Estimate
