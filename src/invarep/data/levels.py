"""The levels of a categorical feature that get a column of their own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import polars as pl

from invarep._typing import Array

LEVELS_PER_COLUMN = 256
LEVELS_IN_ALL = 2048

Key = TypeVar("Key")


@dataclass(frozen=True)
class Levels:
    """Levels as text, so that 3, 3.0 and "3" agree. None, the missing value, comes last."""

    values: tuple[str | None, ...]
    pooled: bool  # whether rarer levels were seen too; they share the row of zeros

    def codes(self, column: pl.Series) -> Array:
        """Return each row's index in `values`, or -1."""
        text = as_text(column)
        codes = text.cast(self._enum, strict=False).to_physical().to_numpy()
        if codes.dtype.kind == "f":
            codes = np.nan_to_num(codes, nan=-1)
            if text.has_nulls() and None in self.values[-1:]:
                codes[text.is_null().to_numpy()] = len(self.values) - 1
        return codes.astype(np.int32)

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum([value for value in self.values if value is not None])


def choose_levels(columns: Sequence[pl.Series], weights: Array) -> tuple[Levels, ...]:
    """Keep the most frequent levels, within an allowance for each column and one for all."""
    tallies = [_tally(column, weights) for column in columns]
    frequent = [_heaviest(tally, LEVELS_PER_COLUMN) for tally in tallies]
    everywhere = {(i, level): w for i, tally in enumerate(frequent) for level, w in tally.items()}
    # However many columns there are, each keeps its commonest level.
    kept = _heaviest(everywhere, LEVELS_IN_ALL)
    chosen = []
    for i, (tally, own) in enumerate(zip(tallies, frequent, strict=True)):
        values = [level for rank, level in enumerate(own) if rank == 0 or (i, level) in kept]
        values.sort(key=lambda level: (level is None, level))
        chosen.append(Levels(tuple(values), pooled=len(values) < len(tally)))
    return tuple(chosen)


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return column
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def _tally(column: pl.Series, weights: Array) -> dict[str | None, float]:
    frame = pl.DataFrame({"level": as_text(column), "weight": weights})
    totals = frame.group_by("level").sum().sort("weight", "level", descending=[True, False])
    return dict(totals.iter_rows())


def _heaviest(tally: dict[Key, float], most: int) -> dict[Key, float]:
    """At most that many entries. Ties at the cut all go, which empties a column of identifiers."""
    if len(tally) <= most:
        return tally
    cut = sorted(tally.values(), reverse=True)[most]
    return {key: weight for key, weight in tally.items() if weight > cut}
