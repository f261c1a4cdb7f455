"""The columns of a group table and their meanings, for the page, the terminal and `print` alike."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from invarep._display import FOUR_FIFTHS, ratio_text
from invarep._errors import listing
from invarep._typing import Label
from invarep.criteria import CRITERIA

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


def line_title(line: float) -> str:
    return "four fifths" if line == FOUR_FIFTHS else f"{line:g}"


def p_text(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


COUNT, RATE, PLAIN = "{:,}".format, "{:.1%}".format, "{:.3f}".format
RANGE = "{0[0]:.1%} to {0[1]:.1%}".format


@dataclass(frozen=True)
class TableColumn:
    field: str  # of a group, whose interval if it has one is named `{field}_interval`
    title: str
    short_title: str | None  # in plain text, which has no room for a column without one
    form: Callable[[Any], str] = RATE  # that of a ratio or an amount is set for each audit
    place: int | None = None  # in a field that holds several values

    def value(self, group: object) -> Any:
        value = getattr(group, self.field, None)
        return value if self.place is None or value is None else value[self.place]

    def interval(self, group: object) -> list[str]:
        return [self.form(end) for end in getattr(group, f"{self.field}_interval", None) or ()]


ROWS = TableColumn("n_rows", "Rows", "rows", COUNT)
OUTCOMES = TableColumn("n_outcomes", "Rows with an outcome", "rows", COUNT)
SELECTION = (
    TableColumn("n_selected", "Selected", None, COUNT),
    TableColumn("selection_rate", "Selection rate", "selected"),
    TableColumn("impact_ratio", "Impact ratio", "ratio"),
    TableColumn("p_value", "p", "p", p_text),
    TableColumn("ratio_to_highest", "Ratio to the highest", None),
    TableColumn("weighted_selection_rate", "Weighted rate", None),
    TableColumn("weighted_impact_ratio", "Weighted ratio", "weighted"),
)
ADJUSTED = (
    TableColumn("adjusted_ratio", "Adjusted ratio", "adjusted ratio"),
    TableColumn("adjusted_p_value", "p", "p", p_text),
)
ERRORS = (
    TableColumn("base_rate", "Base rate", None),
    TableColumn("error_rate", "Error rate", "error"),
    TableColumn("false_positive_rate", "False positives", "false +"),
    TableColumn("false_negative_rate", "False negatives", "false -"),
    TableColumn("precision", "Precision", "precision"),
    TableColumn("false_discovery_rate", "False discovery", None),
    TableColumn("false_omission_rate", "False omission", None),
)
BAD_RATE = TableColumn("false_discovery_range", "Bad rate", "bad rate", RANGE)
AMOUNTS = (
    TableColumn("mean_prediction", "Mean prediction", "mean"),
    TableColumn("quantiles", "Middle half", None),
    TableColumn("mean_target", "Mean target", "mean target"),
    TableColumn("mean_error", "Mean error", None),
    TableColumn("mean_absolute_error", "Mean absolute error", "abs. error"),
)
SCORING = (
    TableColumn("n_scores", "Rows with a score", "rows", COUNT),
    TableColumn("n_above_median", "Past the median", None, COUNT),
    TableColumn("above_median", "Scoring rate", "scoring rate"),
    TableColumn("above_median_ratio", "Impact ratio", "ratio"),
)
SCORES = (
    TableColumn("mean_score", "Mean score", "mean score"),
    TableColumn("standardised_mean_difference", "SMD", "SMD"),
    TableColumn("ks_distance", "Distance", None, PLAIN),
    TableColumn("auc", "AUC", "AUC", PLAIN),
    TableColumn("ks", "KS", "KS", PLAIN),
)

MEANINGS = {
    "selection_rate": "The selection rate is the share given the favourable outcome.",
    "impact_ratio": "The impact ratio divides it by the reference group's, or else by the highest, "
    "and is marked under {line}. A small group is passed over for the highest, whatever its rate, "
    "unless it has five rows and 2% of all.",
    "p_value": "p is the chance of so large a difference if the two rates were truly equal. "
    "Against the highest, it allows for that group having been picked from several.",
    "ratio_to_highest": "The ratio to the highest takes the most selected group in place of the "
    "reference.",
    "weighted_selection_rate": "The counts are estimates, and the weighted figures count each row "
    "by its probability of being in the group.",
    "adjusted_ratio": "A stratum is a set of rows that are compared only with each other. The "
    "adjusted ratio compares a group's selection rate with the reference's in each stratum, and "
    "pools the strata (Mantel and Haenszel's ratio).",
    "class_rates": "A column under a class's name is the share of the group given that class.",
    "base_rate": "Base rate: the share that has the favourable outcome.",
    "error_rate": "Error rate: the share given another outcome than it has.",
    "false_positive_rate": "False positives: the selected among unfavourable outcomes.",
    "false_negative_rate": "False negatives: the rejected among favourable outcomes.",
    "precision": "Precision: favourable outcomes among the selected.",
    "false_discovery_rate": "False discovery: unfavourable ones among the selected.",
    "false_omission_rate": "False omission: favourable ones among the rejected.",
    "false_discovery_range": "Some of the selected have no outcome, so the bad rate, which is the "
    "share of all the selected whose outcome is unfavourable, is a range: from none of those being "
    "so, to all.",
    "quantiles": "The middle half runs from a group's lower to its upper quartile of predictions.",
    "mean_error": "An error is the prediction minus the target, in the rows that have one.",
    "above_median": "The scoring rate is the share on the favourable side of the median of all "
    "rows.",
    "above_median_ratio": "Its impact ratio divides it by the reference group's, or else by the "
    "highest.",
    "standardised_mean_difference": "SMD, the standardised mean difference, is how far a group's "
    "mean is more favourable than the reference's, in their pooled standard deviation.",
    "ks_distance": "The distance is the most that any cutoff would set a group and the reference "
    "apart.",
    "auc": "AUC is how often a row with the favourable outcome outscores one without it.",
    "ks": "KS is the most that any cutoff sets those two kinds of row apart.",
}
MEANINGS["mean_absolute_error"] = MEANINGS["mean_error"]

RATIOS = ("impact_ratio", "adjusted_ratio", "above_median_ratio")
"""The fields that are marked when they are under the line."""

DISTANCES = ("standardised_mean_difference", "ks_distance")

ROUNDED = "Means and SMDs may be rounded, so that subtraction gives back none that is withheld."

MOST_CLASSES = 5
"""This many classes with long names fit across a sheet of paper."""

Tabulated: TypeAlias = Any
"""A `GroupTable`, which prints itself through its sections, and so cannot be imported here."""


@dataclass(frozen=True)
class TableSection:
    title: str
    columns: Sequence[TableColumn]
    line: float
    marks_cells: bool  # names the true classes of which a group has too few rows
    is_rounded: bool

    def key(self, *, brief: bool = False) -> str:
        """What the columns mean; if `brief`, those that plain text shows."""
        fields = [column.field for column in self.columns if column.short_title or not brief]
        meanings = [*dict.fromkeys(MEANINGS[field] for field in fields if field in MEANINGS)]
        meanings += [ROUNDED] * (self.is_rounded and any(f.startswith("mean_") for f in fields))
        return " ".join(meanings).format(line=line_title(self.line))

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
            rare = "under 2% of the rows" + ", so never the highest" * (group.status == "small")
            marks += [rare] * group.under_two_percent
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
    is_rounded = any(group.is_curtailed for group in groups)
    forms = _forms(groups, line, is_rounded)

    def section(title: str, wanted: Sequence[TableColumn], *first: TableColumn) -> TableSection:
        filled = [c for c in wanted if any(c.value(group) is not None for group in groups)]
        columns = [*first, *(replace(c, form=forms.get(c.field, c.form)) for c in filled)]
        marks_cells = by_class or OUTCOMES in first
        return TableSection(title, columns if filled else [], line, marks_cells, is_rounded)

    main = section("Selection rates and impact ratios", SELECTION, ROWS)
    found = {"main": main, "adjusted": section("Within strata", ADJUSTED, ROWS)}
    if not hasattr(groups[0], "class_rates"):
        found["main"] = section("Predictions and errors", AMOUNTS, ROWS)
    elif not (main.columns or classes):  # a table by itself does not know their names
        count = max(len(group.class_rates or ()) for group in groups)
        classes = [f"class {place + 1}" for place in range(count)]
    each = [TableColumn("class_rates", str(c), str(c), place=i) for i, c in enumerate(classes)]
    if each and not main.columns:
        found["main"] = section("Each class", each[:MOST_CLASSES], ROWS)
    elif len(each) > 2:
        found["classes"] = section("Each class", each[:MOST_CLASSES])
    for first in range(MOST_CLASSES, len(each), MOST_CLASSES):
        found[f"classes-{first}"] = section("More classes", each[first : first + MOST_CLASSES])
    found["errors"] = section("Errors", ERRORS, OUTCOMES)
    found["bad"] = section("Bad rates", [BAD_RATE])
    found["scoring"] = section("Scoring rates and impact ratios", SCORING)
    found["scores"] = section("The score", SCORES)
    return {"main": section("Groups", [ROWS])} | {k: v for k, v in found.items() if v.columns}


def _forms(groups: Sequence[Any], line: float, is_rounded: bool) -> dict[str, Callable[[Any], str]]:
    """How the fields are written whose digits depend on the audit."""

    def written(value: float, spec: str) -> str:
        """Zeros after the last digit of a rounded figure would claim what it does not know."""
        if not is_rounded:
            return format(value, spec)
        return re.sub(r"(\.\d*[1-9])0+$|\.0+$", r"\1", format(value, spec)) if value else "0"

    def amounts(*fields: str) -> Callable[[float], str]:
        """One form for amounts in the same units: about four digits of the largest."""
        largest = max(abs(getattr(group, f, None) or 0) for group in groups for f in fields) or 1
        decimals = max(3 - math.floor(math.log10(largest)), 0)
        return partial(written, spec=f",.{decimals}f" if largest > 1e-4 else ".2e")

    amount = amounts("mean_prediction", "mean_absolute_error")
    ratios = (*RATIOS, "ratio_to_highest", "weighted_impact_ratio")
    return {
        **dict.fromkeys(ratios, partial(ratio_text, line=line)),
        **{column.field: amount for column in AMOUNTS},
        "quantiles": lambda quantiles: f"{amount(quantiles[1])} to {amount(quantiles[3])}",
        "mean_score": amounts("mean_score"),
        "standardised_mean_difference": partial(written, spec="+.2f"),
    }
