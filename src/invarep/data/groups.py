"""How the rows of a sensitive attribute, or of a target, fall into groups."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, get_args

import numpy as np
import polars as pl

from invarep._errors import InputError, Message, Parameter, check_choice, suggestion
from invarep._limits import GROUPS
from invarep._typing import Array, ColumnType, ColumnTypes, Label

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
        Parameter("sensitive_type", "categorical"),
        ". If they are not, pass ",
        Parameter("sensitive_type", "continuous"),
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
