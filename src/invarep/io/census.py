"""What whole columns of text hold, counted batch by batch in bounded memory.

A call into polars costs as much as a few thousand cells, so all the columns of a batch are
examined as one. That keeps wide files fast.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from invarep.data.schema import Kind
from invarep.io.cells import (
    BOUND,
    EXACT,
    LOOSE_TRUTH,
    MISSING,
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
_CELL, _VALUE = pl.col("cell"), pl.col("value")


class Tally(NamedTuple):
    """How many cells have some trait, and the first of them."""

    cells: int = 0
    line: int = 0
    first: str = ""

    def plus(self, later: "Tally") -> "Tally":
        return self._replace(cells=self.cells + later.cells) if self.cells else later


@dataclass
class Census:
    """The evidence on which a column's type is decided. `_traits` names the tallies."""

    name: str
    kind: Kind | None
    as_written: bool  # whether the user has declared it categorical
    levels: Collection[str] | None  # a model's own
    markers: Counter[str] = field(default_factory=Counter)
    spellings: Counter[str] = field(default_factory=Counter)  # of all but plain numbers
    tallies: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    units: dict[str, Tally] = field(default_factory=dict)
    values: set[float] = field(default_factory=set)  # enough numbers or dates to show many
    words: set[str] = field(default_factory=set)  # as many of the other cells
    years: set[int] = field(default_factory=set)

    def count(self, trait: str) -> int:
        return self.tallies[trait].cells

    def fits(self, reading: str) -> int:
        """A reading is a decimal mark, a date order, "numbers", "dates" or "boolean"."""
        return self.count("filled") - self.count(f"not {reading}")

    def allows(self, readings: Collection[str]) -> list[str]:
        return [reading for reading in readings if not self.count(f"not {reading}")]


def count_batch(
    censuses: Sequence[Census], frame: pl.DataFrame, lines: pl.Series, missing: Collection[str]
) -> None:
    """Add a batch of text to the census of each of its columns."""
    kinds = pl.Series([census.kind or "any" for census in censuses])
    place = np.repeat(np.arange(frame.width, dtype=np.uint32), frame.height)
    text = pl.concat([column.alias("cell") for column in frame], rechunk=True)
    value = text.cast(pl.Float64, strict=False)
    is_plain = value.is_finite() & kinds.is_in(["any", "number"])[place] & ~text.is_in([*missing])
    line = pl.concat([lines] * frame.width)
    cells = text.to_frame().with_columns(
        column=place,
        line=line,
        value=value,
        count=pl.lit(1, pl.Int64),
        plain=is_plain.fill_null(False),
    )
    plain = cells.filter("plain")
    written = _alike(cells.filter(~pl.col("plain"), _CELL.is_not_null()), key=_CELL)
    is_marker = _CELL.is_in([*MISSING, *missing])
    _count_spellings(censuses, written.with_columns(marker=is_marker))

    distinct = pl.concat([_alike(plain, key=_shape()).drop("key"), written.drop("key")])
    read = _read(distinct.filter(~is_marker).with_columns(kind=pl.lit(kinds).gather("column")))
    moment, traits = pl.coalesce(DATE_ORDERS), _traits()
    units = pl.when(pl.coalesce(DECIMAL_MARKS).is_not_null()).then("unit")
    sorts = _alike(read.sort("line"), unit=units, year=moment.dt.year(), **traits)
    for column, unit, year, *has, cell, first, _, count in sorts.iter_rows():
        census, found = censuses[column], Tally(count, first, cell)
        for trait in compress(traits, has):
            census.tallies[trait] = census.tallies[trait].plus(found)
        if unit in census.units or (unit and len(census.units) < MOST_UNITS):
            census.units[unit] = census.units.get(unit, Tally()).plus(found)
        if year is not None:
            census.years.add(year)

    read = read.with_columns(value=pl.coalesce(*DECIMAL_MARKS, moment.dt.epoch("s")))
    _collect([census.values for census in censuses], plain["column", "value"])
    _collect([census.values for census in censuses], read["column", "value"])
    _collect([census.words for census in censuses], read.filter(_VALUE.is_null())["column", "cell"])


def _alike(cells: pl.DataFrame, **keys: pl.Expr) -> pl.DataFrame:
    """Let the first of a column's cells that agree in these keys stand for them all."""
    groups = cells.with_columns(**keys).group_by("column", *keys, maintain_order=True)
    return groups.agg(pl.first("cell", "line", "plain"), pl.sum("count"))


def _shape() -> pl.Expr:
    """A key that plain numbers, such as -12.5, share if they have the same traits."""
    is_short = (_CELL.str.len_bytes() <= len("-123.456")) & (_VALUE.abs() >= 1)
    bits = (
        _VALUE.eq(0),
        _is_fraction(_VALUE),
        _CELL.str.contains(".", literal=True),
        _CELL.str.contains("[eE]"),
        pl.when(_VALUE.eq(_VALUE.floor())).then(_CELL).str.contains(_CODE),
        pl.when(is_short).then(_CELL).str.contains(_EITHER_WAY),
    )
    return pl.sum_horizontal(bit.cast(pl.UInt8) * 2**i for i, bit in enumerate(bits))


def _count_spellings(censuses: Sequence[Census], written: pl.DataFrame) -> None:
    has_room = [i for i, census in enumerate(censuses) if len(census.spellings) <= MOST_SPELLINGS]
    is_early = pl.int_range(pl.len()).over("column", "marker") <= MOST_SPELLINGS
    wanted = written.filter(pl.col("marker") | (is_early & pl.col("column").is_in(has_room)))
    for column, cell, count, marker in wanted["column", "cell", "count", "marker"].rows():
        census = censuses[column]
        (census.markers if marker else census.spellings)[cell.removesuffix(EXACT)] += count


def _collect(sets: Sequence[set[float] | set[str]], found: pl.DataFrame) -> None:
    """Add what was found in each column to its set, until that has many members."""
    has_room = [i for i, members in enumerate(sets) if len(members) <= MANY_VALUES]
    groups = found.filter(pl.col("column").is_in(has_room)).drop_nulls().group_by("column")
    for column, members in groups.agg(pl.all().unique().head(MANY_VALUES + 1)).rows():
        sets[column].update(members)


def _read(cells: pl.DataFrame) -> pl.DataFrame:
    """Add each cell's value under every reading."""
    may_be_value = _CELL.str.contains(r"\d") & ~pl.col("kind").is_in(["category", "boolean"])
    text = cells.select(
        number=pl.when(may_be_value).then(_CELL.str.replace(BOUND, "")),
        date=pl.when(may_be_value & ~pl.col("plain")).then(_CELL),
        day=pl.when(pl.col("kind") == "date").then(_CELL),
    )
    read = cells.hstack(split_numbers(text["number"])).hstack(split_dates(text["date"]))
    return read.with_columns(
        pl.col(DATE_ORDERS).fill_null(from_day_numbers(text["day"])),
        pl.col(".").fill_null(pl.when("plain").then(_CELL.cast(pl.Float64, strict=False))),
    )


def _traits() -> dict[str, pl.Expr]:
    word = _CELL.str.to_lowercase()
    number, moment = pl.coalesce(DECIMAL_MARKS), pl.coalesce(DATE_ORDERS)
    is_loose = (pl.col("kind") == "boolean") & word.is_in(list(LOOSE_TRUTH))
    is_digits = _CELL.str.contains("^[-+]?[0-9]+$")
    return {
        "filled": _CELL.is_not_null(),
        "not boolean": ~(word.is_in(["true", "false"]) | is_loose),
        "not numbers": number.is_null(),
        "not dates": moment.is_null(),
        **{f"not {way}": pl.col(way).is_null() for way in (*DECIMAL_MARKS, *DATE_ORDERS)},
        **{f"fraction {m}": _is_fraction(pl.col(m)) & ~is_digits for m in DECIMAL_MARKS},
        "either mark": pl.col(".") != pl.col(","),
        "either order": pl.col("dmy") != pl.col("mdy"),
        "code": pl.col("plain") & _CELL.str.contains(_CODE),
        "bound": _CELL.str.contains(BOUND) & number.is_not_null(),
        "bare zero": (number == 0) & (pl.col("unit") == ""),
        "short year": pl.col("short_year"),
        "time": moment != moment.dt.truncate("1d"),
    }


def _is_fraction(value: pl.Expr) -> pl.Expr:
    return (value > value.floor()) | (value.abs() >= _WHOLE_FLOATS)
