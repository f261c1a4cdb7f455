"""Which groups are compared with which: all intersections, or each attribute's own values."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from invarep._errors import InputError, Parameter, listing, suggestion
from invarep._typing import Array
from invarep.data.groups import Grouping

REFERENCE = Parameter("reference_group")


@dataclass(frozen=True)
class Family:
    """Groups that are compared with each other, each made of some of the intersections."""

    grouping: Grouping
    codes: Array  # (intersections,): the group that each belongs to
    reference: int | None  # the group that the others are compared with, if one is named


def families(joint: Grouping, reference_group: Any, intersections: bool) -> list[Family]:
    """One family of all the intersections, or one for each attribute."""
    wanted = reference_values(joint.columns, reference_group)
    places = range(len(joint.columns))
    splits = [list(places)] if intersections else [[place] for place in places]
    return [_family(joint, split, wanted) for split in splits]


def reference_values(columns: tuple[str, ...], reference_group: Any) -> dict[str, Any]:
    """Spell the caller's reference group as a value for each of some columns."""
    if reference_group is None:
        return {}
    if not isinstance(reference_group, Mapping):
        if len(columns) > 1:
            raise InputError(
                REFERENCE,
                f" is {reference_group!r}, but there are several attributes. Give a value for each "
                f"by name: {listing(columns)}.",
            )
        return {columns[0]: reference_group}
    values = {str(column): value for column, value in reference_group.items()}
    if unknown := [column for column in values if column not in columns]:
        raise InputError(
            REFERENCE,
            f" names {unknown[0]!r}, which is not an attribute. {suggestion(unknown[0], columns)}",
        )
    return values


def find_reference(grouping: Grouping, values: Mapping[str, Any]) -> int | None:
    """Return the group that has these values, or None if they say nothing of its columns."""
    unnamed = [column for column in grouping.columns if column not in values]
    if len(unnamed) == len(grouping.columns):
        return None
    if unnamed:
        raise InputError(
            REFERENCE,
            f" gives no value for {listing(unnamed)}. Add one, or compare each attribute by "
            "itself with ",
            Parameter("intersections", False),
            ".",
        )
    key = tuple(_level(grouping, column, values[column]) for column in grouping.columns)
    if key not in grouping.keys:
        raise InputError(REFERENCE, f" is {key!r}, which no row has. Choose another.")
    return grouping.keys.index(key)


def _family(joint: Grouping, places: list[int], values: Mapping[str, Any]) -> Family:
    columns = tuple(joint.columns[place] for place in places)
    own = [tuple(key[place] for place in places) for key in joint.keys]
    keys = sorted(set(own), key=lambda key: [(level is None, level) for level in key])
    edges = {column: joint.edges[column] for column in columns if column in joint.edges}
    grouping, codes = Grouping(columns, edges, tuple(keys)), {key: i for i, key in enumerate(keys)}
    return Family(grouping, np.array([codes[key] for key in own]), find_reference(grouping, values))


def _level(grouping: Grouping, column: str, value: Any) -> Any:
    """A column's level as the keys hold it. Text, as from a command line, finds a number too."""
    if column in grouping.edges:
        try:
            return int(np.searchsorted(grouping.edges[column], float(value)))
        except (TypeError, ValueError):
            raise InputError(
                REFERENCE,
                f" is {value!r}, but {column!r} is continuous. Give a number within the fifth of "
                "the rows to compare with.",
            ) from None
    levels = list(dict.fromkeys(key[grouping.columns.index(column)] for key in grouping.keys))
    for level in levels:
        if level == value or (isinstance(value, str) and value in _spellings(level)):
            return level
    raise InputError(
        REFERENCE, f" is {value!r}, which is not a value of {column!r}. {suggestion(value, levels)}"
    )


def _spellings(level: Any) -> set[str]:
    text = str(level)
    return {text, text.lower(), text.removesuffix(".0")} if isinstance(level, Real) else {text}
