"""How rows fall into groups, and which groups are compared with which."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self, get_args

import numpy as np
import polars as pl

from invarep._errors import GROUPS, Argument, InputError, Message, check_choice, listing, suggestion
from invarep._typing import Array, ColumnType, ColumnTypes, Label

# How the rows of a sensitive attribute, or of a target, fall into groups.

MAX_NUMERIC_LEVELS = 20
"""A numeric column with more distinct values than this is continuous."""

MIN_GROUP_SIZE = 30
"""Below this many rows a rate is uncertain by up to 0.18 either way."""

AGE = re.compile(r"(?<![a-z])age(?![a-z])", re.IGNORECASE)
CODE = re.compile(r"(code|zip|tract|district|county|fips|(?<![a-z])id)$", re.IGNORECASE)

Key = tuple[Any, ...]


@dataclass(frozen=True)
class Grouping:
    """The intersection of some columns, with the continuous ones cut at their quintiles."""

    columns: tuple[str, ...]
    edges: Mapping[str, tuple[float, ...]]  # for the continuous columns
    keys: tuple[Key, ...]  # one a group: its value, or the number of its bin, in each column

    @classmethod
    def of(
        cls,
        frame: pl.DataFrame,
        types: ColumnTypes = "auto",
        subject: str = "The sensitive attribute",
    ) -> Self:
        """Find the groups that occur in `frame`, in sorted order. Null is a value, sorted last."""
        edges = {
            name: quintile_edges(frame[name].drop_nulls().to_numpy())
            for name in continuous_columns(frame, types)
        }
        distinct = _binned(frame, edges).unique()
        GROUPS.check(distinct.height, subject)
        return cls(
            tuple(frame.columns), edges, tuple(distinct.sort(pl.all(), nulls_last=True).rows())
        )

    def codes(self, frame: pl.DataFrame) -> Array:
        """Return each row's index in `keys`, or -1 for a group that is not among them."""
        if not self.columns:
            return np.zeros(frame.height, dtype=np.intp)
        binned = _binned(frame.select(frame[name] for name in self.columns), self.edges)
        binned.columns = [str(i) for i in range(binned.width)]
        distinct = binned.unique()
        index = {key: code for code, key in enumerate(self.keys)}
        codes = pl.Series([index.get(key, -1) for key in distinct.rows()], dtype=pl.Int64)
        joined = binned.join(
            distinct.with_columns(code=codes),
            on=binned.columns,
            how="left",
            nulls_equal=True,
            maintain_order="left",
        )
        return joined["code"].to_numpy()

    @property
    def names(self) -> list[str]:
        """One readable name a group, such as "Female, age 25 to 37"."""
        return [", ".join(map(self._describe, self.columns, key)) for key in self.keys]

    def _describe(self, column: str, value: Any) -> str:
        if value is None:
            return f"{column} unknown"
        if column not in self.edges:
            return value if isinstance(value, str) else f"{column} {value}"
        edges = [f"{edge:.6g}" for edge in self.edges[column]]
        if not edges:
            return f"any {column}"
        if value == 0:
            return f"{column} up to {edges[0]}"
        if value == len(edges):
            return f"{column} over {edges[-1]}"
        return f"{column} {edges[value - 1]} to {edges[value]}"


def column_types(frame: pl.DataFrame, types: ColumnTypes) -> dict[str, ColumnType]:
    """Spell out the caller's choice for each column. Only a numeric one is left "auto"."""
    chosen = [types] * frame.width if isinstance(types, str) else list(types)
    if len(chosen) != frame.width:
        raise InputError(
            f"{len(chosen)} types were given for {frame.width} columns. Give one each."
        )
    spelled: dict[str, ColumnType] = {}
    for column, choice in zip(frame, chosen, strict=True):
        check_choice(f"The type of {column.name!r}", choice, get_args(ColumnType))
        if choice == "continuous" and not column.dtype.is_numeric():
            raise InputError(
                f"Column {column.name!r} holds {column.dtype} values, so it cannot be continuous. "
                "Convert it to numbers, or treat it as categorical."
            )
        spelled[column.name] = choice if column.dtype.is_numeric() else "categorical"
    return spelled


def continuous_columns(frame: pl.DataFrame, types: ColumnTypes = "auto") -> list[str]:
    return [
        name
        for name, choice in column_types(frame, types).items()
        if choice == "continuous"
        or (choice == "auto" and frame[name].drop_nulls().n_unique() > MAX_NUMERIC_LEVELS)
    ]


def possible_codes(frame: pl.DataFrame, types: ColumnTypes) -> list[str]:
    """The columns taken for continuous only by their many values, though those may be codes.

    Districts and job codes are named so, or are whole numbers that recur. Ages are known not to be.
    """

    def may_be_codes(column: pl.Series) -> bool:
        recur = column.n_unique() <= len(column) / 2 and (column % 1 == 0).all()
        return bool(CODE.search(column.name) or (recur and not AGE.search(column.name)))

    choices = column_types(frame, types)
    guessed = (name for name in continuous_columns(frame, types) if choices[name] == "auto")
    return [name for name in guessed if may_be_codes(frame[name].drop_nulls())]


def codes_note(column: str, *, is_cut: bool = True) -> Message:
    used = "cut into fifths" if is_cut else "read"
    return Message(
        f"{column!r} holds more than {MAX_NUMERIC_LEVELS} different numbers, so it was {used} "
        "as a quantity. If they are codes, that hides how the groups differ: pass ",
        Argument("sensitive_type", "categorical"),
        ". If they are not, pass ",
        Argument("sensitive_type", "continuous"),
        ".",
    )


def quintile_edges(values: Array, weights: Array | None = None) -> tuple[float, ...]:
    """Return the upper ends of all bins but the last. Ties merge bins, and none is empty."""
    if len(values) == 0:
        return ()
    edges = np.quantile(values, [0.2, 0.4, 0.6, 0.8], method="inverted_cdf", weights=weights)
    below_top = values[values < values.max()]
    if len(below_top) == 0:
        return ()
    return tuple(np.unique(np.minimum(edges, below_top.max())).astype(float).tolist())


def favorable_index(classes: Sequence[Label], favorable_label: Label | None) -> int:
    """Find the good outcome among the sorted classes; by default it is the last."""
    if favorable_label is None:
        return len(classes) - 1
    if favorable_label not in classes:
        raise InputError(
            f"The favourable label {favorable_label!r} is not a class of the target. "
            + suggestion(favorable_label, classes)
        )
    return list(classes).index(favorable_label)


def _binned(frame: pl.DataFrame, edges: Mapping[str, tuple[float, ...]]) -> pl.DataFrame:
    def cut(column: pl.Series) -> pl.Series:
        bins = np.searchsorted(edges[column.name], column.to_numpy())
        return pl.Series(column.name, bins).set(column.is_null(), None)

    return pl.DataFrame([cut(column) if column.name in edges else column for column in frame])


# Which groups are compared with which: all intersections, or each attribute's own values.

REFERENCE = Argument("reference_group")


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
            Argument("intersections", False),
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
