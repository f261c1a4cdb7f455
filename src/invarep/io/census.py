"""What whole columns of text hold, counted batch by batch in bounded memory.

A call into polars costs as much as a few thousand cells, so all the columns of a batch are
examined as one. That keeps wide files fast.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from invarep.data.schema import Kind
from invarep.io.cells import (
    BOUND,
    EXACT,
    LOOSE_TRUTH,
    MISSING,
    TRUTH,
    from_day_numbers,
    split_dates,
    split_numbers,
)
from invarep.io.raw import DATE_ORDERS, DECIMAL_MARKS

MOST_SPELLINGS = 10_000  # past this a column is free text or identifiers, and is not merged
MANY_VALUES = 20  # with more different numbers or dates than this, a column measures something
MOST_UNITS = 8  # enough to show that they differ
_WHOLE_FLOATS = 2.0**53  # every float from here on is whole, so being whole says nothing
_CODE = "^(?:0[0-9]+|[-+]?[0-9]{19,})$"  # a leading zero, or more digits than an integer holds
_EITHER_WAY = r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$"
_CELL = pl.col("cell")


class Tally(NamedTuple):
    """How many cells have some trait, and the first of them."""

    cells: int = 0
    line: int = 0
    first: str = ""

    def plus(self, later: "Tally") -> "Tally":
        return self._replace(cells=self.cells + later.cells) if self.cells else later


@dataclass
class ColumnCensus:
    """The evidence on which a column's type is decided. `_traits` names the tallies."""

    kind: Kind | None
    extra_missing: frozenset[str]
    as_written: bool  # whether the user has declared it categorical
    markers: Counter[str] = field(default_factory=Counter)
    spellings: Counter[str] = field(default_factory=Counter)  # of all but plain numbers
    tallies: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    units: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    values: set[float] = field(default_factory=set)  # enough numbers or dates to show many
    words: set[str] = field(default_factory=set)  # as many of the other cells
    years: set[int] = field(default_factory=set)

    @property
    def filled(self) -> int:
        return self.tallies["filled"].cells

    @property
    def is_varied(self) -> bool:
        return len(self.values) > MANY_VALUES

    def misfits(self, reading: str) -> Tally:
        """A reading is a decimal mark, a date order, "numbers", "dates" or "boolean"."""
        return self.tallies[f"not {reading}"]

    def fits(self, reading: str) -> int:
        return self.filled - self.misfits(reading).cells


def count_batch(
    censuses: Sequence[ColumnCensus],
    frame: pl.DataFrame,
    lines: pl.Series,
    missing: Collection[str],
) -> None:
    """Add a batch of text to the census of each of its columns."""
    kinds = pl.Series([census.kind or "any" for census in censuses])
    place = np.repeat(np.arange(frame.width, dtype=np.uint32), frame.height)
    text = pl.concat([column.alias("cell") for column in frame], rechunk=True)
    value = text.cast(pl.Float64, strict=False)
    is_plain = (
        value.is_finite() & kinds.is_in(["any", "number"])[place] & ~text.is_in(list(missing))
    )
    cells = text.to_frame().with_columns(
        column=place,
        line=pl.concat([lines] * frame.width),
        value=value,
        plain=is_plain.fill_null(False),
    )
    plain = cells.filter("plain")
    written = _distinct(cells.filter(~pl.col("plain"), _CELL.is_not_null()), _CELL)
    is_marker = _CELL.is_in([*MISSING, *missing])
    _count_spellings(censuses, written.with_columns(marker=is_marker))

    distinct = pl.concat([_distinct(plain, _shape()), written.filter(~is_marker)])
    read = _read(distinct.with_columns(kind=pl.lit(kinds).gather("column")))
    for name, trait in _traits().items():
        for (column,), found in _tallies(read, trait, "column"):
            censuses[column].tallies[name] = censuses[column].tallies[name].plus(found)
    numbers = read.filter(pl.coalesce(DECIMAL_MARKS).is_not_null())
    for (column, unit), found in _tallies(numbers, pl.col("unit") != "", "column", "unit"):
        units = censuses[column].units
        if unit in units or len(units) < MOST_UNITS:
            units[unit] = units[unit].plus(found)
    moment = pl.coalesce(DATE_ORDERS)
    read = read.with_columns(value=pl.coalesce(*DECIMAL_MARKS, moment.dt.epoch("s")))
    _collect(censuses, "values", pl.concat([plain["column", "value"], read["column", "value"]]))
    _collect(censuses, "words", read.filter(pl.col("value").is_null())["column", "cell"])
    _collect(censuses, "years", read.select("column", moment.dt.year()), most=1_000)


def _shape() -> pl.Expr:
    """Sort plain numbers, such as -12.5, into classes whose first can stand for the rest."""
    value = pl.col("value")
    is_short = (_CELL.str.len_bytes() <= len("-123.456")) & (value.abs() >= 1)
    bits = (
        value == 0,
        _is_fraction(value),
        _CELL.str.contains(".", literal=True),
        _CELL.str.contains("[eE]"),
        pl.when(value == value.floor()).then(_CELL).str.contains(_CODE),
        pl.when(is_short).then(_CELL).str.contains(_EITHER_WAY),
    )
    return pl.sum_horizontal(bit.cast(pl.UInt8) * 2**i for i, bit in enumerate(bits))


def _distinct(cells: pl.DataFrame, key: pl.Expr) -> pl.DataFrame:
    groups = cells.with_columns(key=key).group_by("column", "key", maintain_order=True)
    return groups.agg(pl.first("cell", "line", "plain"), count=pl.len()).drop("key")


def _tallies(cells: pl.DataFrame, trait: pl.Expr, *by: str) -> list[tuple[list[Any], Tally]]:
    groups = cells.lazy().filter(trait).group_by(by, maintain_order=True)
    found = groups.agg(pl.sum("count"), pl.min("line"), _CELL.get(pl.col("line").arg_min()))
    return [(key, Tally(n, line, cell)) for *key, n, line, cell in found.collect().rows()]


def _count_spellings(censuses: Sequence[ColumnCensus], written: pl.DataFrame) -> None:
    open_columns = [
        i for i, census in enumerate(censuses) if len(census.spellings) <= MOST_SPELLINGS
    ]
    is_early = pl.int_range(pl.len()).over("column", "marker") <= MOST_SPELLINGS
    wanted = written.filter(pl.col("marker") | (is_early & pl.col("column").is_in(open_columns)))
    for column, cell, count, marker in wanted["column", "cell", "count", "marker"].rows():
        census = censuses[column]
        (census.markers if marker else census.spellings)[cell.removesuffix(EXACT)] += count


def _collect(
    censuses: Sequence[ColumnCensus], name: str, found: pl.DataFrame, most: int = MANY_VALUES
) -> None:
    """Add to one of each census's sets, until it has more than `most` members."""
    some = (
        found.drop_nulls().group_by("column").agg(pl.col(found.columns[1]).unique().head(most + 1))
    )
    for column, members in some.rows():
        if len(known := getattr(censuses[column], name)) <= most:
            known.update(members)


def _read(cells: pl.DataFrame) -> pl.DataFrame:
    """Add each cell's value under every reading."""
    may_be_value = _CELL.str.contains(r"\d") & ~pl.col("kind").is_in(["category", "boolean"])
    text = cells.select(
        number=pl.when(may_be_value).then(_CELL.str.replace(BOUND, "")),
        date=pl.when(may_be_value & ~pl.col("plain")).then(_CELL),
        day=pl.when(pl.col("kind") == "date").then(_CELL),
    )
    read = cells.hstack(split_numbers(text["number"])).hstack(split_dates(text["date"]))
    return read.with_columns(day=from_day_numbers(text["day"])).with_columns(
        pl.col(DATE_ORDERS).fill_null(pl.col("day")),
        pl.col(".").fill_null(pl.when("plain").then(_CELL.cast(pl.Float64, strict=False))),
    )


def _traits() -> dict[str, pl.Expr]:
    word, moment = _CELL.str.to_lowercase(), pl.coalesce(DATE_ORDERS)
    is_loose = (pl.col("kind") == "boolean") & word.is_in(list(LOOSE_TRUTH))
    is_digits = _CELL.str.contains("^[-+]?[0-9]+$")
    return {
        "filled": _CELL.is_not_null(),
        "not boolean": ~(word.is_in(list(TRUTH)) | is_loose),
        "not numbers": pl.coalesce(DECIMAL_MARKS).is_null(),
        "not dates": moment.is_null(),
        **{f"not {way}": pl.col(way).is_null() for way in (*DECIMAL_MARKS, *DATE_ORDERS)},
        **{f"fraction {m}": _is_fraction(pl.col(m)) & ~is_digits for m in DECIMAL_MARKS},
        "either mark": pl.col(".") != pl.col(","),
        "either order": pl.col("dmy") != pl.col("mdy"),
        "code": pl.col("plain") & _CELL.str.contains(_CODE),
        "bound": _CELL.str.contains(BOUND) & pl.coalesce(DECIMAL_MARKS).is_not_null(),
        "bare zero": (pl.coalesce(DECIMAL_MARKS) == 0) & (pl.col("unit") == ""),
        "short year": pl.col("short_year"),
        "time": moment != moment.dt.truncate("1d"),
    }


def _is_fraction(value: pl.Expr) -> pl.Expr:
    return (value > value.floor()) | (value.abs() >= _WHOLE_FLOATS)
