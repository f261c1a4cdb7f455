"""How another model's column lines up with the target."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from invarep._errors import InputError, listing
from invarep._typing import Label
from invarep.cli.conditions import Condition, matching, meaning_of
from invarep.cli.description import some
from invarep.cli.problem import Problem
from invarep.data.groups import names_good
from invarep.metrics.variables import BEYOND_DOUBT, lean

SCORE = "a score"


@dataclass(frozen=True)
class Reading:
    """What turns another model's column into predictions."""

    name: str
    condition: Condition
    meaning: str  # in words
    labels: Mapping[Label, Label] = field(default_factory=dict)  # each value's class
    is_decision: bool = False  # whether a yes had to be given a meaning, which a report repeats

    def __str__(self) -> str:
        return f"{self.name} is read as {self.meaning}."

    def apply(self, frame: pl.DataFrame) -> pl.Series:
        values = self.condition.apply(frame)
        if not self.labels:
            return values
        classes = pl.Series(list(self.labels.values()))
        return values.replace_strict(pl.Series(list(self.labels)), classes, default=None)


def read(problem: Problem, condition: Condition) -> Reading:
    """Read predicted values, predicted classes, a score, or a decision that is true or false."""
    name, values, classes = str(condition), problem.overview.values[condition], problem.classes
    if len(problem.roles.outcomes) != 1:
        raise InputError("--compare needs exactly one target. Name one, or leave it out.")
    if not classes and (condition.operator or not values.dtype.is_numeric()):
        raise InputError(
            f"The target is continuous, but {name!r} does not give numbers. Name a column of "
            "predicted values, or make the target a condition too."
        )
    if not (classes and problem.roles.targets):  # with no target, its values are the classes
        return Reading(name, condition, "predicted classes" if classes else "predicted values")
    # True equals a class called 1, but a column "approved" does not predict a default.
    if condition.operator or (values.dtype == pl.Boolean and not isinstance(classes[0], bool)):
        return _decision(problem, condition, {True: True, False: False})
    reading, truths = _column(problem, condition), {value: meaning_of(value) for value in values}
    is_yes_or_no = len(classes) == 2 and set(truths.values()) == {True, False}
    is_told = values.dtype == pl.Boolean and problem.options.true_means is not None
    if reading.meaning != SCORE and (is_yes_or_no or is_told):
        return _decision(problem, condition, truths, None if is_told else reading)
    return reading


def _column(problem: Problem, column: Condition) -> Reading:
    """Read labels that are the target's in all but spelling, or else a score."""
    name, values, classes = str(column), problem.overview.values[column], problem.classes
    matched = {value: matching(value, classes) for value in values.sort()}
    others = [value for value, label in matched.items() if label is None]
    # A rare class may be predicted and yet be absent from these rows.
    mostly = len(classes) > 2 and 2 * len(others) < len(matched)
    if not others or (mostly and values.dtype == problem.overview.sample.y.dtypes[0]):
        labels = {value: value if label is None else label for value, label in matched.items()}
        changes = some([f"{value!r} as {own!r}" for value, own in labels.items() if value != own])
        meaning = f"predicted classes, with {changes}" if changes else "predicted classes"
        return Reading(name, column, meaning, labels)
    like_target = replace(problem.roles.targets[0], column=column.column, as_written=False)
    is_like = like_target.lists_values and values.dtype == pl.String  # as the target's column is
    if is_like and like_target.apply(values.to_frame()).n_unique() == 2:
        return Reading(name, like_target, f"the predicted classes {like_target}")
    if len(classes) == 2 and values.dtype.is_numeric():
        return Reading(name, column, SCORE)
    raise InputError(
        f"{name!r} holds {listing(others, most=3)}, but the classes are {listing(classes)}. Give "
        "labels spelled as the target is, or for two classes a score or a condition such as "
        f"{f'{name}={others[0]}'!r}."
    )


def _decision(
    problem: Problem,
    condition: Condition,
    truths: Mapping[Label, Label],
    as_spelled: Reading | None = None,
) -> Reading:
    """Find the class that a yes predicts. `truths` has each value as True or False."""
    name, classes, sample = str(condition), problem.classes, problem.overview.sample
    if len(classes) != 2:
        raise InputError(
            f"{name!r} is true or false, but the classes are {listing(classes)}. Name a column "
            "of predicted classes, or make the target a condition too."
        )
    met = Reading(name, condition, "yes or no", truths).apply(sample.X)
    known = pl.DataFrame({"met": met, "truth": sample.y.to_series()}).drop_nulls()
    leaning = lean(known["met"], (known["truth"] == classes[1]).to_numpy())
    by_outcomes = {classes[leaning > 0]} if abs(leaning) >= BEYOND_DOUBT else set()
    is_good = names_good(condition.value if condition.operator == "=" else name)
    by_name = {problem.favorable} if is_good and problem.favorable is not None else set()
    found = by_outcomes | by_name
    if as_spelled and found <= {matching(True, classes)}:
        return as_spelled
    if (meant := problem.label("true_means")) is None:
        # One that is spelled like the classes and goes against them may just be a poor model.
        if len(found) != 1 or (as_spelled and not by_name):
            raise InputError(
                f"The outcomes leave in doubt which class {name!r} predicts where it is true. "
                f"Name it with --true-means: {classes[0]!r} or {classes[1]!r}."
            )
        meant = found.pop()
    other = classes[meant == classes[0]]
    labels = {value: meant if is_true else other for value, is_true in truths.items()}
    meaning = f"predicting {meant!r} where true, and else {other!r}"
    return Reading(name, condition, meaning, labels, is_decision=True)
