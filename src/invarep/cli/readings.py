"""How typed labels, and another model's column, line up with the target's classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

from invarep._errors import InputError, listing, suggestion
from invarep._typing import Label
from invarep.cli.conditions import Condition
from invarep.io.cells import LOOSE_TRUTH, fold
from invarep.io.numbers import parse_numbers

CLEAR_LEAN = 2.0
"""Standard errors by which a condition must lean to one class for its meaning to be plain."""


@dataclass(frozen=True)
class Reading:
    """What turns another model's column into predictions.

    "numbers" are for a continuous target, "labels" are classes, a "decision" is true or false,
    and a "score" orders the rows but has no cutoff.
    """

    name: str
    condition: Condition
    kind: Literal["numbers", "labels", "decision", "score"]
    labels: Mapping[Label, Label] | None = None  # each value's class
    is_guess: bool = False  # whether the data hardly show which class a decision stands for

    def apply(self, frame: pl.DataFrame) -> pl.Series:
        values = self.condition.apply(frame)
        if self.labels is None:
            return values
        classes = pl.Series(list(self.labels.values()))
        return values.replace_strict(pl.Series(list(self.labels)), classes, default=None)


def find_label(text: str, classes: Sequence[Label], option: str) -> Label:
    """Return the class that `text` spells: "0" is 0 and 0.0, and "good" is "Good"."""
    if (label := _match(text, classes)) is None:
        raise InputError(
            f"{option} {text!r} is not a class of the target. {suggestion(text, classes)}"
        )
    return label


def read_numbers(condition: Condition, values: pl.Series) -> Reading:
    """Read predictions of a continuous target. `values` are some of the column's."""
    if condition.operator or not values.dtype.is_numeric():
        raise InputError(
            f"The target is continuous, but {str(condition)!r} does not give numbers. Name a "
            "column of predicted values, or make the target a condition too."
        )
    return Reading(str(condition), condition, "numbers")


def read_classes(
    condition: Condition,
    values: pl.Series,
    *,
    target: Condition,
    classes: Sequence[Label],
    sample: tuple[pl.DataFrame, pl.Series],
    true_means: Label | None,
) -> Reading:
    """Read predictions of classes.

    `values` are the column's different values, and `sample` is some rows with their classes.
    """
    name, (frame, truth) = str(condition), sample
    # True equals a class called 1, but a column "approved" does not predict a default.
    is_decision = values.dtype == pl.Boolean and (
        true_means is not None or not isinstance(classes[0], bool)
    )
    if condition.operator is None and not is_decision:
        if values.is_empty():
            raise InputError(f"Column {name!r} is empty. Name a column of predictions.")
        matched = {value: _match(value, classes) for value in values}
        labels = {value: label for value, label in matched.items() if label is not None}
        if len(labels) == len(matched):
            return Reading(name, condition, "labels", labels)
        if len(classes) > 2 and 2 * len(labels) > len(matched) and values.dtype == truth.dtype:
            # A rare class may be predicted and yet be absent from these rows.
            return Reading(name, condition, "labels", {v: labels.get(v, v) for v in matched})
        if target.lists_values and values.dtype == pl.String:  # spelled as the target's column is
            like_target = Condition(condition.column, target.operator, target.value)
            if like_target.apply(values.to_frame()).n_unique() == 2:
                return Reading(name, like_target, "labels")
        if values.dtype.is_numeric() and len(classes) == 2:
            return Reading(name, condition, "score")
        raise _unknown_values([v for v in values.sort() if v not in labels], name, classes)
    if len(classes) != 2:
        raise InputError(
            f"{name!r} is true or false, but the target has {len(classes)} classes. Name a column "
            "of predicted classes, or make the target a condition too."
        )
    lean = _lean(condition.apply(frame), truth == classes[1])
    meant = classes[lean >= 0] if true_means is None else true_means
    other = classes[meant == classes[0]]
    is_guess = true_means is None and abs(lean) < CLEAR_LEAN
    return Reading(name, condition, "decision", {True: meant, False: other}, is_guess)


def _match(value: Label, classes: Sequence[Label]) -> Label | None:
    if value in classes:
        return classes[classes.index(value)]
    meaning = _meaning(value)
    alike = [label for label in classes if _meaning(label) == meaning]
    return alike[0] if len(alike) == 1 else None


def _meaning(value: Label) -> Label:
    """What all spellings of a label share. Yes, true and 1 are one label."""
    if not isinstance(value, str):
        return value
    if (word := fold(value)) in LOOSE_TRUTH:
        return LOOSE_TRUTH[word]
    number = parse_numbers(pl.Series([value]), ".").item() if word[-1:].isdigit() else None
    return word if number is None else number


def _lean(decision: pl.Series, truth: pl.Series) -> float:
    """The correlation of two Boolean columns, in standard errors."""
    known = pl.DataFrame({"a": decision, "b": truth}).drop_nulls().cast(pl.Float64)
    correlation = known.select(pl.corr("a", "b").fill_nan(0).fill_null(0)).item()
    return correlation * known.height**0.5


def _unknown_values(values: list[Label], name: str, classes: Sequence[Label]) -> InputError:
    example = f"{name}={values[0]}"
    remedy = f", or give a condition such as {example!r}" if len(classes) == 2 else ""
    shown = listing((v if isinstance(v, int | float) else str(v) for v in values), most=4)
    return InputError(
        f"Column {name!r} holds {shown}, but the classes of the target are "
        f"{listing(classes)}. Spell them alike{remedy}."
    )
