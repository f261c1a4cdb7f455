"""The first pass: a uniform sample of the rows, and a census of their classes and groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from invarep._errors import CLASSES, GROUPS
from invarep._typing import Array, ColumnTypes
from invarep.data.frames import MAX_NUMERIC_LEVELS, count_missing, missing_rows_error, stacked
from invarep.data.groups import column_types
from invarep.data.rows import Rows


@dataclass(frozen=True)
class Reservoir:
    """The `size` rows with the smallest draws, in their original order."""

    rows: Rows
    draws: Array
    size: int

    @classmethod
    def of(cls, rows: Rows, draws: Array, size: int) -> Self:
        if len(rows) <= size:
            return cls(rows.on_cpu(), draws, size)
        smallest = np.sort(np.argpartition(draws, size)[:size])
        return cls(rows[smallest].on_cpu(), draws[smallest], size)

    def __add__(self, other: Self) -> Self:
        rows = Rows.concatenate([self.rows, other.rows])
        return self.of(rows, np.concatenate([self.draws, other.draws]), self.size)


@dataclass(frozen=True)
class Census:
    """Row counts for each combination of the label columns that are categorical so far.

    The columns are "count", and "y:name" or "s:name" for the target's and the attribute's.
    """

    counts: pl.DataFrame
    undecided: frozenset[str]  # numeric columns, continuous once they show enough values

    @classmethod
    def of(cls, rows: Rows, target_type: ColumnTypes, sensitive_type: ColumnTypes) -> Self:
        columns = [pl.ones(len(rows), pl.Int64, eager=True).alias("count")]
        undecided = set()
        for role, frame, types in (("y", rows.y, target_type), ("s", rows.s, sensitive_type)):
            if frame is None:
                continue
            for name, choice in column_types(frame, types).items():
                column = frame[name].alias(f"{role}:{name}")
                if choice == "auto":
                    undecided.add(column.name)
                if choice != "continuous":
                    columns.append(column)
        return cls._counted(pl.DataFrame(columns), frozenset(undecided))

    def __add__(self, other: Self) -> Self:
        common = [name for name in self.counts.columns if name in other.counts.columns]
        both = stacked([self.counts[common], other.counts[common]])
        return self._counted(both, self.undecided | other.undecided)

    def part(self, role: str) -> pl.DataFrame:
        """The columns of "y" or of "s", under their own names."""
        prefix = f"{role}:"
        own = [column for column in self.counts if column.name.startswith(prefix)]
        return pl.DataFrame([column.alias(column.name.removeprefix(prefix)) for column in own])

    @classmethod
    def _counted(cls, counts: pl.DataFrame, undecided: frozenset[str]) -> Self:
        keys = [
            column.name
            for column in counts.drop("count")
            if column.name not in undecided or not _has_many_values(column)
        ]
        totals = counts.group_by(keys).agg(pl.sum("count")) if keys else counts[["count"]].sum()
        census = cls(totals, undecided)
        CLASSES.check(census.part("y").unique().height, "The target")
        GROUPS.check(census.part("s").unique().height, "The sensitive attribute")
        return census


@dataclass(frozen=True)
class Survey:
    sample: Reservoir
    census: Census
    missing: Array  # rows without a value: (of y, of s)

    @classmethod
    def of(
        cls,
        rows: Rows,
        *,
        size: int,
        seed: int,
        target_type: ColumnTypes,
        sensitive_type: ColumnTypes,
    ) -> Self:
        unlabelled = 0 if rows.y is None else count_missing(rows.y, "y")
        return cls(
            Reservoir.of(rows, rows.row_draws(seed, "survey"), size),
            Census.of(rows, target_type, sensitive_type),
            np.array([unlabelled, count_missing(rows.s, "sensitive_features")]),
        )

    def __add__(self, other: Self) -> "Survey":
        sums = self.sample + other.sample, self.census + other.census, self.missing + other.missing
        return Survey(*sums)

    @property
    def n_rows(self) -> int:
        return int(self.census.counts["count"].sum())

    @property
    def n_unknown(self) -> int:
        """Rows without the whole sensitive attribute."""
        return int(self.missing[1])

    def check_complete(self, allow_missing_sensitive: bool, allow_missing_y: bool = False) -> None:
        if self.missing[0] and not (allow_missing_y and self.missing[0] < self.n_rows):
            raise missing_rows_error("y", self.missing[0])
        is_ever_known = self.sample.rows.s.drop_nulls().height > 0
        if self.n_unknown and not (allow_missing_sensitive and is_ever_known):
            raise missing_rows_error("sensitive_features", self.n_unknown)


def _has_many_values(column: pl.Series) -> bool:
    parts = (column.head(10 * MAX_NUMERIC_LEVELS), column)  # the head usually settles it
    return any(part.drop_nulls().n_unique() > MAX_NUMERIC_LEVELS for part in parts)
