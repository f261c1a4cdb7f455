"""The columns of a group table and their meanings, for the page, the terminal and `print` alike."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from invarep._errors import listing
from invarep._typing import Label
from invarep.criteria import CRITERIA
from invarep.metrics.rates import FOUR_FIFTHS

UTILITIES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "r2": "R²",
    "mean_r2": "mean R²",
    "variance_kept": "variance kept",
}


def gap_title(name: str) -> str:
    """`name` is a criterion's, or "kolmogorov_smirnov"."""
    return f"{CRITERIA[name].title if name in CRITERIA else 'Kolmogorov-Smirnov'} gap"


def ratio_text(value: float, line: float = FOUR_FIFTHS) -> str:
    """Three decimals, rounded away from a line that the nearest would carry the ratio across."""
    shown = round(value, 3)
    if any((shown < mark) != (value < mark) for mark in (line, FOUR_FIFTHS)):
        shown += math.copysign(0.001, value - shown)
    return f"{shown:.3f}"


def line_title(line: float) -> str:
    return "four fifths" if line == FOUR_FIFTHS else f"{line:g}"


def p_text(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


COUNT, RATE, PLAIN = "{:,}".format, "{:.1%}".format, "{:.3f}".format


@dataclass(frozen=True)
class TableColumn:
    field: str  # of a group, whose interval if it has one is named `{field}_interval`
    title: str
    short_title: str | None  # in plain text, which has no room for a column without one
    form: Callable[[Any], str]
    meaning: str = ""
    place: int | None = None  # in a field that holds several values

    def value(self, group: object) -> Any:
        value = getattr(group, self.field, None)
        return value if self.place is None or value is None else value[self.place]

    def interval(self, group: object) -> list[str]:
        return [self.form(end) for end in getattr(group, f"{self.field}_interval", None) or ()]


ROWS = TableColumn("n_rows", "Rows", "rows", COUNT)
OUTCOMES = TableColumn("n_outcomes", "Rows with an outcome", "rows", COUNT)


def selection_columns(line: float) -> Iterator[TableColumn]:
    ratio = partial(ratio_text, line=line)
    yield ROWS
    yield TableColumn("n_selected", "Selected", None, COUNT)
    meaning = "The selection rate is the share given the favourable outcome."
    yield TableColumn("selection_rate", "Selection rate", "selected", RATE, meaning)
    meaning = (
        "The impact ratio divides it by the reference group's, or else by the highest, and is "
        f"marked under {line_title(line)}. A small group can be the highest if it has five rows "
        "and 2% of all."
    )
    yield TableColumn("impact_ratio", "Impact ratio", "ratio", ratio, meaning)
    meaning = (
        "p is the chance of so large a difference if the two rates were truly equal. Against "
        "the highest, it allows for that group having been picked from several."
    )
    yield TableColumn("p_value", "p", "p", p_text, meaning)
    meaning = "The ratio to the highest takes the most selected group in place of the reference."
    yield TableColumn("ratio_to_highest", "Ratio to the highest", None, ratio, meaning)
    meaning = (
        "The counts are estimates, and the weighted figures count each row by its probability of "
        "being in the group."
    )
    yield TableColumn("weighted_selection_rate", "Weighted rate", None, RATE, meaning)
    yield TableColumn("weighted_impact_ratio", "Weighted ratio", "weighted", ratio)


def adjusted_columns(line: float) -> Iterator[TableColumn]:
    meaning = (
        "A stratum is a set of rows that are compared only with each other. The adjusted ratio "
        "compares a group's selection rate with the reference's in each stratum, and pools the "
        "strata (Mantel and Haenszel's ratio)."
    )
    ratio = partial(ratio_text, line=line)
    yield TableColumn("adjusted_ratio", "Adjusted ratio", "adjusted ratio", ratio, meaning)
    yield TableColumn("adjusted_p_value", "p", "p", p_text)


def class_columns(classes: Sequence[Label], first: int, count: int) -> Iterator[TableColumn]:
    meaning = "A column under a class's name is the share of the group given that class."
    for place, label in enumerate(classes[first : first + count], first):
        yield TableColumn("class_rates", str(label), str(label), RATE, meaning, place)


def error_columns() -> Iterator[TableColumn]:
    def column(field: str, title: str, short: str | None, meaning: str) -> TableColumn:
        return TableColumn(field, title, short, RATE, f"{title}: {meaning}.")

    yield column("base_rate", "Base rate", None, "the share that has the favourable outcome")
    yield column("error_rate", "Error rate", "error", "the share given another outcome than it has")
    meaning = "the selected among unfavourable outcomes"
    yield column("false_positive_rate", "False positives", "false +", meaning)
    meaning = "the rejected among favourable outcomes"
    yield column("false_negative_rate", "False negatives", "false -", meaning)
    yield column("precision", "Precision", "precision", "favourable outcomes among the selected")
    meaning = "unfavourable ones among the selected"
    yield column("false_discovery_rate", "False discovery", None, meaning)
    meaning = "favourable ones among the rejected"
    yield column("false_omission_rate", "False omission", None, meaning)


def range_columns() -> Iterator[TableColumn]:
    meaning = (
        "Some of the selected have no outcome, so the bad rate, which is the share of all the "
        "selected whose outcome is unfavourable, is a range: from none of those being so, to all."
    )
    yield TableColumn(
        "false_discovery_range", "Bad rate", "bad rate", "{0[0]:.1%} to {0[1]:.1%}".format, meaning
    )


def scoring_columns(line: float) -> Iterator[TableColumn]:
    yield TableColumn("n_scores", "Rows with a score", "rows", COUNT)
    yield TableColumn("n_above_median", "Past the median", None, COUNT)
    meaning = "The scoring rate is the share on the favourable side of the median of all rows."
    yield TableColumn("above_median", "Scoring rate", "scoring rate", RATE, meaning)
    meaning = "Its impact ratio divides it by the reference group's, or else by the highest."
    ratio = partial(ratio_text, line=line)
    yield TableColumn("above_median_ratio", "Impact ratio", "ratio", ratio, meaning)


def score_columns(means: Sequence[float], caveat: str) -> Iterator[TableColumn]:
    yield TableColumn("mean_score", "Mean score", "mean score", _amount_form(means), caveat)
    meaning = (
        "SMD, the standardised mean difference, is how far a group's mean is more favourable than "
        "the reference's, in their pooled standard deviation."
    )
    yield TableColumn("standardised_mean_difference", "SMD", "SMD", "{:+.2f}".format, meaning)
    meaning = "The distance is the most that any cutoff would set a group and the reference apart."
    yield TableColumn("ks_distance", "Distance", None, PLAIN, meaning)
    meaning = "AUC is how often a row with the favourable outcome outscores one without it."
    yield TableColumn("auc", "AUC", "AUC", PLAIN, meaning)
    meaning = "KS is the most that any cutoff sets those two kinds of row apart."
    yield TableColumn("ks", "KS", "KS", PLAIN, meaning)


def numeric_columns(amounts: Sequence[float], caveat: str) -> Iterator[TableColumn]:
    form = _amount_form(amounts)
    yield ROWS
    yield TableColumn("mean_prediction", "Mean prediction", "mean", form, caveat)
    meaning = "The middle half runs from a group's lower to its upper quartile of predictions."
    yield TableColumn(
        "quantiles", "Middle half", None, lambda q: f"{form(q[1])} to {form(q[3])}", meaning
    )
    yield TableColumn("mean_target", "Mean target", "mean target", form)
    meaning = "An error is the prediction minus the target, in the rows that have one."
    yield TableColumn("mean_error", "Mean error", None, form, meaning)
    yield TableColumn("mean_absolute_error", "Mean absolute error", "abs. error", form, meaning)


def _amount_form(amounts: Sequence[float]) -> Callable[[float], str]:
    """One format for amounts in the same units: about four digits of the largest."""
    largest = max(map(abs, amounts), default=0) or 1
    form = f",.{max(3 - math.floor(math.log10(largest)), 0)}f" if largest > 1e-4 else ".2e"
    return lambda amount: format(amount, form)


Tabulated: TypeAlias = Any
"""A `GroupTable`, which prints itself through its sections, and so cannot be imported here."""

RATIOS = ("impact_ratio", "adjusted_ratio", "above_median_ratio")
"""The fields that are marked when they are under the line."""

DISTANCES = ("standardised_mean_difference", "ks_distance")

ROUNDED = "Means and SMDs may be rounded, so that subtraction gives back none that is withheld."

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

    def remark(self, column: TableColumn, group: Any, table: Tabulated) -> str:
        """What stands under a figure: its interval, or that the others are measured from it."""
        if ends := column.interval(group):
            return " to ".join(ends)
        if column.field in RATIOS and column.value(group) == 1:
            is_named = table.is_reference_named or column.field == "adjusted_ratio"
            return "reference" if is_named else "highest"
        return "reference" * (column.field in DISTANCES and group.name == table.reference)

    @staticmethod
    def groups(table: Tabulated) -> list[Any]:
        """An intersection has many unknown groups, which say nothing that its columns do not."""
        return [g for g in table.groups if g.status != "unknown" or len(table.columns) == 1]

    def marks(self, group: Any) -> list[str]:
        """What a reader must know of a row before reading its figures."""
        status = "" if group.status == "compared" else f"{group.status}, "
        marks = [] if group.in_gap else [f"{status}not in the gap"]
        if self._is_short(group):
            marks.append(f"too few with outcome {listing(group.small_classes, most=3)}")
        if group.is_withheld:
            marks.append(
                "one subject, not shown" if group.n_subjects == 1 else "too few rows to show"
            )
        if any(column.field in RATIOS for column in self.columns):
            marks += ["under 2% of the rows"] * group.under_two_percent
            marks += ["never the reference"] * group.unstated
        return marks

    def text_rows(self, table: Tabulated) -> list[list[str]]:
        """The heading and the groups, in few enough columns for a terminal."""
        shown = [column for column in self.columns if column.short_title is not None]
        title = ", ".join(table.columns) + (f" within {table.within}" if table.within else "")
        rows = [[title, *(str(column.short_title) for column in shown)]]
        for group in self.groups(table):
            mark = " (small cell)" * self._is_short(group)
            if not group.in_gap:
                mark = " (small)" if group.status == "small" else " (not in gap)"
            mark += " (one subject)" * (group.n_subjects == 1)
            rows.append([group.name + mark, *(self._text(column, group) for column in shown)])
        return rows

    def _is_short(self, group: Any) -> bool:
        return self.marks_cells and group.status == "compared" and bool(group.small_classes)

    def _text(self, column: TableColumn, group: Any) -> str:
        if (value := column.value(group)) is None:
            return "-"
        text = (PLAIN if column.form is RATE else column.form)(value)
        text += "*" * self.is_under(column, group)
        ends = column.interval(group) if column.field in (*RATIOS, "mean_prediction") else []
        return f"{text} [{', '.join(ends)}]" if ends else text


def sections_of(
    tables: Sequence[Tabulated],
    classes: Sequence[Label] = (),
    line: float = FOUR_FIFTHS,
    *,
    by_class: bool = False,
) -> dict[str, TableSection]:
    """The sections that have figures, with the columns that have. The first is the main one.

    `by_class` says that the gap is taken within the true classes.
    """
    groups: list[Any] = [group for table in tables for group in table.groups]

    def amounts(*fields: str) -> list[float]:
        return [getattr(group, field, None) or 0 for group in groups for field in fields]

    def section(title: str, wanted: Iterable[TableColumn], *first: TableColumn) -> TableSection:
        filled = [c for c in wanted if any(c.value(group) is not None for group in groups)]
        columns = [*first, *filled] if filled else []
        return TableSection(title, columns, line, by_class or OUTCOMES in first)

    found, caveat = {}, ROUNDED * any(group.is_withheld for group in groups)
    if hasattr(groups[0], "class_rates"):
        is_selecting = any(group.selection_rate is not None for group in groups)
        if is_selecting:
            found["main"] = section("Selection rates and impact ratios", selection_columns(line))
            found["adjusted"] = section("Within strata", adjusted_columns(line), ROWS)
        elif not classes:  # a table by itself does not know their names
            count = max(len(group.class_rates or ()) for group in groups)
            classes = [f"class {place + 1}" for place in range(count)]
        for first in range(0, len(classes), MOST_CLASSES):
            wanted = class_columns(classes, first, MOST_CLASSES)
            if first:
                found[f"classes-{first}"] = section("More classes", wanted)
            elif not is_selecting:
                found["main"] = section("Each class", wanted, ROWS)
            elif len(classes) > 2:
                found["classes"] = section("Each class", wanted)
        found["errors"] = section("Errors", error_columns(), OUTCOMES)
        found["bad"] = section("Bad rates", range_columns())
    else:
        wanted = numeric_columns(amounts("mean_prediction", "mean_absolute_error"), caveat)
        found["main"] = section("Predictions and errors", wanted)
    found["scoring"] = section("Scoring rates and impact ratios", scoring_columns(line))
    found["scores"] = section("The score", score_columns(amounts("mean_score"), caveat))
    filled = {name: section for name, section in found.items() if section.columns}
    return {"main": section("Groups", [ROWS])} | filled
