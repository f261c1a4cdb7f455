"""How another model's column lines up with the target's classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from invarep._errors import InputError
from invarep._typing import Label
from invarep.cli.conditions import Condition
from invarep.cli.labels import matching
from invarep.evaluation.predictions import Kind, kind_of, lean

CLEAR_LEAN = 2.0
"""Standard errors by which a condition must lean to one class for its meaning to be plain."""


@dataclass(frozen=True)
class PredictionColumn:
    """What turns another model's column into predictions."""

    name: str
    condition: Condition
    kind: Kind
    labels: Mapping[Label, Label] | None = None  # each value's class
    doubt: str | None = None  # why it is a guess which class a decision stands for

    def apply(self, frame: pl.DataFrame) -> pl.Series:
        values = self.condition.apply(frame)
        if self.labels is None:
            return values
        classes = pl.Series(list(self.labels.values()))
        return values.replace_strict(pl.Series(list(self.labels)), classes, default=None)


def read_numbers(condition: Condition, values: pl.Series) -> PredictionColumn:
    """Read predictions of a continuous target. `values` are some of the column's."""
    if condition.operator or not values.dtype.is_numeric():
        raise InputError(
            f"The target is continuous, but {str(condition)!r} does not give numbers. Name a "
            "column of predicted values, or make the target a condition too."
        )
    return PredictionColumn(str(condition), condition, "numbers")


def read_classes(
    condition: Condition,
    values: pl.Series,
    *,
    target: Condition,
    classes: Sequence[Label],
    sample: tuple[pl.DataFrame, pl.Series],
    true_means: Label | None,
    favorable: Label | None,
) -> PredictionColumn:
    """Read predictions of classes.

    `values` are the column's different values, and `sample` is some rows with their classes.
    """
    name, (frame, truth) = str(condition), sample
    if condition.operator is None and not (values.dtype == pl.Boolean and true_means is not None):
        if values.is_empty():
            raise InputError(f"Column {name!r} is empty. Name a column of predictions.")
        if reading := _respelled(condition, values, target, classes, truth.dtype):
            return reading
        if (kind := _kind(name, values, classes)) != "decision":
            return PredictionColumn(name, condition, kind)
    if len(classes) != 2:
        raise InputError(
            f"{name!r} is true or false, but the target has {len(classes)} classes. Name a column "
            "of predicted classes, or make the target a condition too."
        )
    both = pl.DataFrame({"met": condition.apply(frame), "truth": truth}).drop_nulls("met")
    known = both.drop_nulls()
    leaning = lean(known["met"], (known["truth"] == classes[1]).to_numpy())
    selection, doubt = lean(both["met"], both["truth"].is_not_null().to_numpy()), None
    if true_means is None and abs(leaning) < CLEAR_LEAN:
        doubt = "it hardly goes with either class"
        if abs(selection) >= CLEAR_LEAN:
            doubt = "the side of it that has the outcomes is taken to be the favourable one"
            leaning = selection if favorable == classes[1] else -selection
    meant = classes[leaning >= 0] if true_means is None else true_means
    other = classes[meant == classes[0]]
    return PredictionColumn(name, condition, "decision", {True: meant, False: other}, doubt)


def _respelled(
    column: Condition,
    values: pl.Series,
    target: Condition,
    classes: Sequence[Label],
    dtype: pl.DataType,
) -> PredictionColumn | None:
    """Read labels that are the target's in all but spelling. `dtype` is the target's."""
    name = str(column)
    if values.dtype == pl.Boolean and dtype != pl.Boolean:
        return None  # a decision, even if a class is called 1 or "yes"
    matched = {value: matching(value, classes) for value in values}
    labels = {value: label for value, label in matched.items() if label is not None}
    # A rare class may be predicted and yet be absent from these rows.
    mostly = len(classes) > 2 and 2 * len(labels) > len(matched) and values.dtype == dtype
    if len(labels) == len(matched) or mostly:
        return PredictionColumn(name, column, "labels", {v: labels.get(v, v) for v in matched})
    if target.lists_values and values.dtype == pl.String:  # spelled as the target's column is
        like_target = Condition(column.column, target.operator, target.value)
        if like_target.apply(values.to_frame()).n_unique() == 2:
            return PredictionColumn(name, like_target, "labels")
    return None


def _kind(name: str, values: pl.Series, classes: Sequence[Label]) -> Kind:
    try:
        return kind_of(values, classes)
    except InputError as error:
        example = (
            f"{name}={next((v for v in values.sort() if matching(v, classes) is None), values[0])}"
        )
        hint = f" A condition is one such as {example!r}." if len(classes) == 2 else ""
        raise InputError(f"Cannot read {name!r}: {error}{hint}") from None
