"""The columns of a group table, for the page, the terminal and `print` alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from invarep._display import figure


@dataclass(frozen=True)
class TableColumn:
    field: str  # of a group, whose interval if it has one is named `{field}_interval`
    title: str
    short_title: str | None  # in plain text, which has no room for a column without one
    form: str = ".1%"

    def value(self, group: object) -> str:
        value = getattr(group, self.field)
        if self.field == "quantiles":
            return self._span(value[1::2])
        return "\N{EN DASH}" if value is None else format(value, self.form)

    def text(self, group: object) -> str:
        interval = getattr(group, f"{self.field}_interval", None) or ()
        form = ".3f" if self.form in (".1%", ".2f") else self.form
        return figure(getattr(group, self.field), interval, form)

    def interval(self, group: object) -> str:
        return self._span(getattr(group, f"{self.field}_interval", None) or ())

    def _span(self, ends: Sequence[float]) -> str:
        return " to ".join(figure(end, form=self.form) for end in ends)


def columns_of(groups: Sequence[Any]) -> list[TableColumn]:
    if hasattr(groups[0], "selection_rate"):
        return [
            TableColumn("n_rows", "Rows", "rows", ","),
            TableColumn("selection_rate", "Selection rate", "selected"),
            TableColumn("impact_ratio", "Impact ratio", "ratio", ".2f"),
            TableColumn("base_rate", "Base rate", None),
            TableColumn("error_rate", "Error rate", None),
            TableColumn("false_positive_rate", "False positives", "false +"),
            TableColumn("false_negative_rate", "False negatives", "false -"),
        ]
    # One format for all amounts in the target's units: about four digits of the largest.
    largest = max(max(abs(g.mean_prediction), g.mean_absolute_error) for g in groups) or 1
    form = f",.{max(3 - math.floor(math.log10(largest)), 0)}f" if largest > 1e-4 else ".2e"
    return [
        TableColumn("n_rows", "Rows", "rows", ","),
        TableColumn("mean_prediction", "Mean prediction", "mean", form),
        TableColumn("quantiles", "Middle half", None, form),
        TableColumn("mean_target", "Mean target", "mean target", form),
        TableColumn("mean_error", "Mean error", None, form),
        TableColumn("mean_absolute_error", "Mean absolute error", "abs. error", form),
    ]
