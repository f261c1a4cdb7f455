"""The classes and groups of a file, and which of them a typed word stands for."""

from collections.abc import Sequence

import polars as pl

from invarep._errors import InputError, Parameter, listing, suggestion
from invarep._typing import Label
from invarep.cli.overview import Overview
from invarep.cli.roles import Roles
from invarep.data.groups import MAX_NUMERIC_LEVELS
from invarep.io.cells import LOOSE_TRUTH, fold, fold_name
from invarep.io.numbers import parse_numbers


def classes_of(overview: Overview, roles: Roles) -> list[Label]:
    """The sorted classes of the one target, or none if there is no such thing."""
    y = overview.sample.y
    if y is None or y.width > 1 or (counts := overview.counts("y", y.columns[0])) is None:
        return []
    classes, n_rows = counts["value"].drop_nulls().to_list(), overview.rows_used
    role = "target" if roles.targets else "prediction"
    subject = f"The {role} {str(roles.outcomes[0])!r}"
    if not classes:
        raise InputError(f"{subject} is empty in every row used. Check --{role} and --missing.")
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


def find_label(text: str, classes: Sequence[Label], option: str | Parameter) -> Label:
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
