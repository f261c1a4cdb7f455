"""What a whole column of text holds, counted batch by batch in bounded memory."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import polars as pl

from invarep.tables.files.cells import EXACT, LOOSE_TRUTH, MISSING, TRUTH
from invarep.tables.files.dates import from_day_numbers, split_dates
from invarep.tables.files.numbers import (
    CURRENCY,
    POINT_EITHER_WAY,
    split_numbers,
)
from invarep.tables.files.options import DATE_ORDERS, DECIMAL_MARKS, Kind

MOST_SPELLINGS = 10_000  # past this a column is free text or identifiers, and is not merged
MANY_NUMBERS = 20  # with more distinct numbers than this, a column measures something
MOST_UNITS = 8  # enough to show that they differ
_CODE = "^(?:0[0-9]+|[-+]?[0-9]{19,})$"  # a leading zero, or more digits than an integer holds
_DIGITS = "^[-+]?[0-9]+$"
_WHOLE_FLOATS = 2.0**53  # every float from here on is whole, so being whole says nothing


@dataclass
class Tally:
    """How many cells have some trait, and the first of them."""

    count: int = 0
    line: int = 0
    cell: str = ""

    def add(self, cells: pl.DataFrame, chosen: pl.Series) -> None:
        """Count the `chosen` rows of `cells`, which are in file order."""
        if not chosen.any():
            return
        first = chosen.arg_max() or 0
        if not self.count or cells["line"][first] < self.line:
            self.line, self.cell = cells["line"][first], cells["cell"][first]
        self.count += int((cells["count"].filter(chosen) if "count" in cells else chosen).sum())


@dataclass
class Census:
    """The evidence on which a column's type is decided.

    A *reading* is a decimal mark, a date order, "numbers" (under either mark), "dates" (in
    either order) or "boolean". `fits(reading)` counts the cells that it can read, and
    `misfits[reading]` those that it cannot.
    """

    kind: Kind | None
    extra_missing: frozenset[str]
    filled: int = 0
    markers: Counter[str] = field(default_factory=Counter)
    spellings: Counter[str] = field(default_factory=Counter)
    misfits: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    units: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    either_mark: Tally = field(default_factory=Tally)
    either_order: Tally = field(default_factory=Tally)
    codes: Tally = field(default_factory=Tally)
    short_years: Tally = field(default_factory=Tally)
    day_numbers: Tally = field(default_factory=Tally)
    fractional: set[str] = field(default_factory=set)
    some_numbers: set[float] = field(default_factory=set)
    has_times: bool = False

    def fits(self, reading: str) -> int:
        return self.filled - self.misfits[reading].count

    def add(self, text: pl.Series, lines: pl.Series) -> None:
        """Count one batch. Plain numbers go by a cast; the rest, once for each distinct value."""
        cells = pl.DataFrame({"cell": text, "line": lines})
        if text.has_nulls():
            cells = cells.drop_nulls()
        if self.kind in (None, "number"):
            values = cells["cell"].cast(pl.Float64, strict=False)
            plain = values.is_not_nan().fill_null(False)
            if self.extra_missing:
                plain &= ~cells["cell"].is_in(list(self.extra_missing))
            if plain.all():
                self._add_plain(cells, values)
                return
            self._add_plain(cells.filter(plain), values.filter(plain))
            cells = cells.filter(~plain)
        distinct = cells.group_by("cell", maintain_order=True).agg(
            pl.col("line").min(), count=pl.len()
        )
        is_marker = distinct["cell"].is_in([*MISSING, *self.extra_missing])
        self.markers.update(_counts(distinct.filter(is_marker)))
        self._add_written(distinct.filter(~is_marker))

    def _add_plain(self, cells: pl.DataFrame, values: pl.Series) -> None:
        if cells.is_empty():
            return
        self.filled += cells.height
        text = cells["cell"]
        for reading in (*DATE_ORDERS, "dates", "boolean"):
            if not self.misfits[reading].count:
                self.misfits[reading] = Tally(0, cells["line"][0], text[0])
            self.misfits[reading].count += cells.height
        if len(self.some_numbers) <= MANY_NUMBERS:
            self.some_numbers.update(values.unique().head(MANY_NUMBERS + 1))
        has_point = text.str.contains(".", literal=True)
        if not self.fractional:
            self.codes.add(cells, text.str.contains(_CODE))
        if not has_point.any() and text.str.contains(_DIGITS).all():
            return
        either = text.str.contains(POINT_EITHER_WAY)
        self.either_mark.add(cells, either)
        self.misfits[","].add(cells, has_point & ~either & ~text.str.contains_any(["e", "E"]))
        self._note_fractions(".", values)
        if "," not in self.fractional:
            self._note_fractions(",", values.filter(~either))

    def _add_written(self, cells: pl.DataFrame) -> None:
        if cells.is_empty():
            return
        self.filled += int(cells["count"].sum())
        if len(self.spellings) <= MOST_SPELLINGS:
            self.spellings.update(_counts(cells.head(MOST_SPELLINGS + 1)))
        truths = list(LOOSE_TRUTH if self.kind == "boolean" else TRUTH)
        self.misfits["boolean"].add(cells, ~cells["cell"].str.to_lowercase().is_in(truths))
        if self.kind in ("category", "boolean"):
            return
        has_digit = cells["cell"].str.contains(r"\d")
        is_word = ~has_digit
        for reading in (*DECIMAL_MARKS, *DATE_ORDERS, "numbers", "dates"):
            self.misfits[reading].add(cells, is_word)
        if has_digit.any():
            cells = cells.filter(has_digit)
            self._add_numbers(cells)
            self._add_dates(cells)

    def _add_numbers(self, cells: pl.DataFrame) -> None:
        read = split_numbers(cells["cell"])
        for mark in DECIMAL_MARKS:
            self.misfits[mark].add(cells, read[mark].is_null())
            self._note_fractions(mark, read[mark].drop_nulls())
        self.either_mark.add(cells, read["."] != read[","])
        values = read["."].fill_null(read[","])
        if len(self.some_numbers) <= MANY_NUMBERS:
            self.some_numbers.update(values.drop_nulls().unique().head(MANY_NUMBERS + 1))
        self.misfits["numbers"].add(cells, values.is_null())
        has_unit = values.is_not_null() & (read["unit"] != "")
        for unit in read["unit"].filter(has_unit).unique(maintain_order=True).head(MOST_UNITS):
            if unit in self.units or len(self.units) < MOST_UNITS:
                self.units[unit].add(cells, has_unit & (read["unit"] == unit))

    def _add_dates(self, cells: pl.DataFrame) -> None:
        read = split_dates(cells["cell"])
        if self.kind == "date" and read["dmy"].has_nulls():
            numbered = from_day_numbers(cells["cell"])
            self.day_numbers.add(cells, numbered.is_not_null())
            read = read.with_columns(pl.col(DATE_ORDERS).fill_null(numbered))
        for order in DATE_ORDERS:
            self.misfits[order].add(cells, read[order].is_null())
        self.either_order.add(cells, read["dmy"] != read["mdy"])
        self.short_years.add(cells, read["short_year"])
        moments = read["dmy"].fill_null(read["mdy"])
        self.misfits["dates"].add(cells, moments.is_null())
        self.has_times |= (moments != moments.dt.truncate("1d")).any()

    def _note_fractions(self, mark: str, values: pl.Series) -> None:
        if ((values != values.floor()) | (values.abs() >= _WHOLE_FLOATS)).any():
            self.fractional.add(mark)


def is_currency(unit: str) -> bool:
    return pl.Series([unit]).str.contains(f"^{CURRENCY}$").item()


def _counts(cells: pl.DataFrame) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for cell, count in cells.select("cell", "count").iter_rows():
        counts[cell.removesuffix(EXACT)] += count
    return counts
