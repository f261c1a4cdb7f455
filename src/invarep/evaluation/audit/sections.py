"""Which columns stand together in a table, and what marks its rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from invarep._errors import listing
from invarep._typing import Label
from invarep.evaluation.audit import columns
from invarep.evaluation.audit.columns import TableColumn
from invarep.metrics.ratios import FOUR_FIFTHS

if TYPE_CHECKING:
    from invarep.evaluation.audit.group_table import GroupTable

RATIOS = ("impact_ratio", "adjusted_ratio", "above_median_ratio")
"""The fields that are marked when they are under the line."""

DISTANCES = ("standardised_mean_difference", "ks_distance")

MOST_CLASSES = 5
"""This many classes with long names fit across a sheet of paper."""


@dataclass(frozen=True)
class TableSection:
    title: str
    columns: Sequence[TableColumn]
    line: float
    marks_cells: bool = False  # names the true classes of which a group has too few rows

    def key(self, *, brief: bool = False) -> str:
        """What the columns mean; if `brief`, those that plain text shows."""
        meanings = (column.meaning for column in self.columns if column.short_title or not brief)
        return " ".join(filter(None, dict.fromkeys(meanings)))

    def is_under(self, column: TableColumn, group: Any) -> bool:
        value = column.value(group) if column.field in RATIOS else None
        return value is not None and value < self.line and group.status != "unknown"

    def remark(self, column: TableColumn, group: Any, table: "GroupTable") -> str:
        """What stands under a figure: its interval, or that the others are measured from it."""
        if ends := column.interval(group):
            return " to ".join(ends)
        if column.field in RATIOS and column.value(group) == 1:
            is_named = table.is_reference_named or column.field == "adjusted_ratio"
            return "reference" if is_named else "highest"
        return "reference" * (column.field in DISTANCES and group.name == table.reference)

    @staticmethod
    def groups(table: "GroupTable") -> list[Any]:
        """An intersection has many unknown groups, which say nothing that its columns do not."""
        return [g for g in table.groups if g.status != "unknown" or len(table.columns) == 1]

    def marks(self, group: Any) -> list[str]:
        """What a reader must know of a row before reading its figures."""
        fields = {column.field for column in self.columns}
        marks = [] if group.status == "compared" else [f"{group.status}, not in the gap"]
        if self._is_short(group):
            marks.append(f"too few with outcome {listing(group.small_classes, most=3)}")
        if fields & {"n_selected", "above_median"} and group.under_two_percent:
            marks.append("under 2% of the rows")
        return marks

    def text_rows(self, table: "GroupTable") -> list[list[str]]:
        """The heading and the groups, in few enough columns for a terminal."""
        shown = [column for column in self.columns if column.short_title is not None]
        title = ", ".join(table.columns) + (f" within {table.within}" if table.within else "")
        rows = [[title, *(str(column.short_title) for column in shown)]]
        for group in self.groups(table):
            mark = " (small)" * (group.status == "small") + " (small cell)" * self._is_short(group)
            rows.append([group.name + mark, *(self._text(column, group) for column in shown)])
        return rows

    def _is_short(self, group: Any) -> bool:
        return self.marks_cells and group.status == "compared" and bool(group.small_classes)

    def _text(self, column: TableColumn, group: Any) -> str:
        if (value := column.value(group)) is None:
            return "-"
        text = (columns.PLAIN if column.form is columns.RATE else column.form)(value)
        text += "*" * self.is_under(column, group)
        ends = column.interval(group) if column.field in (*RATIOS, "mean_prediction") else []
        return f"{text} [{', '.join(ends)}]" if ends else text


def sections_of(
    tables: Sequence["GroupTable"], classes: Sequence[Label] = (), line: float = FOUR_FIFTHS
) -> dict[str, TableSection]:
    """The sections that have figures, with the columns that have. The first is the main one."""
    groups: list[Any] = [group for table in tables for group in table.groups]

    def amounts(*fields: str) -> list[float]:
        return [getattr(group, field, None) or 0 for group in groups for field in fields]

    def section(title: str, wanted: Iterable[TableColumn], *first: TableColumn) -> TableSection:
        filled = [c for c in wanted if any(c.value(group) is not None for group in groups)]
        return TableSection(
            title, [*first, *filled] if filled else [], line, columns.OUTCOMES in first
        )

    if hasattr(groups[0], "selection_rate"):
        found = {
            "main": section("Selection rates and impact ratios", columns.selection_columns(line)),
            "adjusted": section("Within strata", columns.adjusted_columns(line), columns.ROWS),
        }
        for first in range(0, len(classes), MOST_CLASSES) if len(classes) > 2 else ():
            wanted = columns.class_columns(classes, first, MOST_CLASSES)
            name, title = (
                (f"classes-{first}", "More classes") if first else ("classes", "Each class")
            )
            found[name] = section(title, wanted)
        found["errors"] = section("Errors", columns.error_columns(), columns.OUTCOMES)
    else:
        wanted = columns.numeric_columns(amounts("mean_prediction", "mean_absolute_error"))
        found = {"main": section("Predictions and errors", wanted)}
    found["scoring"] = section("Scoring rates and impact ratios", columns.scoring_columns(line))
    found["scores"] = section("The score", columns.score_columns(amounts("mean_score")))
    return {name: section for name, section in found.items() if section.columns}
