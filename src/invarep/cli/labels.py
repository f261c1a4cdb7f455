"""Which class or group a typed word stands for, and how another model's column lines up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import polars as pl

from invarep._errors import Argument, InputError, listing, suggestion
from invarep._typing import Label
from invarep.auditing.audit import PAIRS
from invarep.cli.conditions import Condition
from invarep.cli.passes import Overview
from invarep.cli.roles import Roles
from invarep.data.groups import MAX_NUMERIC_LEVELS, names_good
from invarep.io.cells import LOOSE_TRUTH, fold, fold_name, parse_numbers
from invarep.metrics.variables import BEYOND_DOUBT, Kind, kind_of, lean


def classes_of(overview: Overview, roles: Roles, favorable: str | None) -> list[Label]:
    """The sorted classes of the one target, or none if there is no such thing."""
    y = overview.sample.y
    if y is None or y.width > 1 or (counts := overview.counts("y", y.columns[0])) is None:
        return []
    classes, n_rows = counts["value"].drop_nulls().to_list(), overview.rows_used
    role = "target" if roles.targets else "prediction"
    subject = f"The {role} {str(roles.outcomes[0])!r}"
    if not classes:
        raise InputError(f"{subject} is empty in every row used. Check --{role} and --missing.")
    if len(classes) == 1 and roles.is_audit:  # nobody was hired, or every loan was repaid
        columns = (overview.values[c] for c in roles.predictions if not c.operator)
        return _with_another(classes[0], [*chain(*columns), favorable])
    if len(classes) == 1:
        raise InputError(
            f"{subject} is {classes[0]!r} in every row used, so there is nothing to tell apart. "
            f"Check --{role} and --groups."
        )
    if len(classes) > max(MAX_NUMERIC_LEVELS, n_rows / 2):
        raise InputError(
            f"{subject} has {len(classes):,} classes in {n_rows:,} rows, too many to learn. "
            f"Check --{role}, or merge rare classes."
        )
    return classes


def _with_another(label: Label, named: Sequence[Label | None]) -> list[Label]:
    """The classes, where all rows have one. A yes implies a no, and others may be `named`."""
    if pair := next((pair for pair in PAIRS if label in pair), None):
        return [type(label)(one) for one in pair]
    others = (one for one in named if isinstance(one, str) and isinstance(label, str))
    return sorted({fold(str(one)): one for one in (*others, label)}.values())


def find_label(text: str, classes: Sequence[Label], option: str | Argument) -> Label:
    """Return the class that `text` spells: "0" is 0 and 0.0, and "good" is "Good"."""
    if (label := matching(text, classes)) is None:
        raise InputError(option, f" {text!r} is not a class. {suggestion(text, classes)}")
    return label


def find_reference(
    texts: Sequence[str], overview: Overview, *, are_probabilities: bool
) -> Label | dict[str, Label] | None:
    """Read "White", or "race=White", as Python's `reference_group`."""
    columns = overview.sample.s.columns
    attributes: dict[str, list[Label]] = (
        {"the probabilities": [*columns]}
        if are_probabilities
        else {name: _groups_of(name, overview) for name in columns}
    )
    found: dict[str, Label] = {}
    for text in texts:
        name, value = _attribute_and_group(text, attributes)
        if name in found:
            raise InputError(f"--reference names two groups of {name!r}. Name one.")
        found[name] = value
    return None if not found else found if len(attributes) > 1 else found.popitem()[1]


def matching(value: Label, labels: Sequence[Label]) -> Label | None:
    if value in labels:
        return labels[labels.index(value)]
    meaning = _meaning(value)
    alike = [label for label in labels if _meaning(label) == meaning]
    return alike[0] if len(alike) == 1 else None


def _groups_of(attribute: str, overview: Overview) -> list[Label]:
    counts = overview.counts("s", attribute)
    return [] if counts is None else counts["value"].drop_nulls().to_list()


def _attribute_and_group(text: str, attributes: dict[str, list[Label]]) -> tuple[str, Label]:
    """What is no group is passed on as it is: it may be a number of a continuous attribute."""
    matches = ((name, matching(text, groups)) for name, groups in attributes.items())
    owners = [(name, group) for name, group in matches if group is not None]
    if len(owners) == 1:
        return owners[0]
    column, _, value = text.partition("=")
    for name, groups in attributes.items():
        if value and fold_name(name) == fold_name(column):
            return name, value if (group := matching(value.strip(), groups)) is None else group
    if len(attributes) == 1:
        return next(iter(attributes)), text
    if owners:
        raise InputError(
            f"--reference {text!r} is a group of {listing(name for name, _ in owners)}. "
            f"Say of which, as in {f'{owners[0][0]}={text}'!r}."
        )
    choices = [f"{name}={group}" for name, groups in attributes.items() for group in groups]
    choices = choices or [f"{name}={text}" for name in attributes]
    raise InputError(f"--reference {text!r} is not a group. {suggestion(text, choices)}")


def _meaning(value: Label) -> Label:
    """What all spellings of a label share. Yes, true and 1 are one label."""
    if not isinstance(value, str):
        return value
    if (word := fold(value)) in LOOSE_TRUTH:
        return LOOSE_TRUTH[word]
    number = parse_numbers(pl.Series([value]), ".").item() if word[-1:].isdigit() else None
    return word if number is None else number


@dataclass(frozen=True)
class PredictionColumn:
    """What turns another model's column into predictions."""

    name: str
    condition: Condition
    kind: Kind
    labels: Mapping[Label, Label] | None = None  # each value's class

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
    flags: dict[Label, Label] = {True: True, False: False}  # each value, as yes or no
    labels = None
    if condition.operator is None and not (values.dtype == pl.Boolean and true_means is not None):
        if labels := _respelled(condition, values, target, classes, truth.dtype):
            flags = {value: _meaning(value) for value in values}
            if len(classes) != 2 or set(flags.values()) != {True, False}:
                return labels
        elif (kind := _kind(name, values, classes)) != "decision":
            return PredictionColumn(name, condition, kind)
    if len(classes) != 2:
        raise InputError(
            f"{name!r} is true or false, but the classes are {listing(classes)}. Name a column "
            "of predicted classes, or make the target a condition too."
        )
    met = PredictionColumn(name, condition, "decision", flags).apply(frame)
    said = condition.value if condition.operator == "=" else name
    by_name = {favorable} if names_good(said) and favorable is not None else set()
    found = by_name | _goes_with(met, truth, classes)
    if labels and found <= {matching(True, classes)}:
        return labels
    # A column spelled like the classes that goes against them is a poor model, or means the other.
    if true_means is None and (len(found) != 1 or (labels and not by_name)):
        raise InputError(
            f"The outcomes leave in doubt which class {name!r} predicts where it is true. Name it "
            f"with --true-means: {classes[0]!r} or {classes[1]!r}."
        )
    meant = found.pop() if true_means is None else true_means
    other = classes[meant == classes[0]]
    return PredictionColumn(
        name, condition, "decision", {v: meant if yes else other for v, yes in flags.items()}
    )


def _goes_with(met: pl.Series, truth: pl.Series, classes: Sequence[Label]) -> set[Label]:
    """The class that is beyond doubt the commoner for a decision being true, if there is one."""
    known = pl.DataFrame({"met": met, "truth": truth}).drop_nulls()
    leaning = lean(known["met"], (known["truth"] == classes[1]).to_numpy())
    return {classes[leaning > 0]} if abs(leaning) >= BEYOND_DOUBT else set()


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
