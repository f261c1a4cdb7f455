"""The columns of a group table and their meanings, for the page, the terminal and `print` alike."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from invarep._typing import Label
from invarep.evaluation.audit.display import line_title, p_text, ratio_text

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
        "The impact ratio divides it by the reference group's, or else by the highest of the "
        f"groups that are not small, and is marked under {line_title(line)}."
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
    for field, title, short, meaning in (
        ("base_rate", "Base rate", None, "the share that has the favourable outcome"),
        ("error_rate", "Error rate", "error", "the share given another outcome than it has"),
        (
            "false_positive_rate",
            "False positives",
            "false +",
            "the selected among unfavourable outcomes",
        ),
        (
            "false_negative_rate",
            "False negatives",
            "false -",
            "the rejected among favourable outcomes",
        ),
        ("precision", "Precision", "precision", "favourable outcomes among the selected"),
        ("false_discovery_rate", "False discovery", None, "unfavourable ones among the selected"),
        ("false_omission_rate", "False omission", None, "favourable ones among the rejected"),
    ):
        yield TableColumn(field, title, short, RATE, f"{title}: {meaning}.")


def scoring_columns(line: float) -> Iterator[TableColumn]:
    yield TableColumn("n_scores", "Rows with a score", "rows", COUNT)
    yield TableColumn("n_above_median", "Past the median", None, COUNT)
    meaning = "The scoring rate is the share on the favourable side of the median of all rows."
    yield TableColumn("above_median", "Scoring rate", "scoring rate", RATE, meaning)
    meaning = "Its impact ratio divides it by the reference group's, or else by the highest."
    ratio = partial(ratio_text, line=line)
    yield TableColumn("above_median_ratio", "Impact ratio", "ratio", ratio, meaning)


def score_columns(means: Sequence[float]) -> Iterator[TableColumn]:
    yield TableColumn("mean_score", "Mean score", "mean score", _amount_form(means))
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


def numeric_columns(amounts: Sequence[float]) -> Iterator[TableColumn]:
    form = _amount_form(amounts)
    yield ROWS
    yield TableColumn("mean_prediction", "Mean prediction", "mean", form)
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
