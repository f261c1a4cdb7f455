"""What a whole column of text holds, counted batch by batch in bounded memory."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from invarep._typing import Array
from invarep.io.cells import EXACT, LOOSE_TRUTH, MISSING, TRUTH
from invarep.io.dates import from_day_numbers, split_dates
from invarep.io.numbers import (
    CURRENCY,
    split_numbers,
)
from invarep.io.options import DATE_ORDERS, DECIMAL_MARKS, Kind
from invarep.io.plain import Plain, find_plain

MOST_SPELLINGS = 10_000  # past this a column is free text or identifiers, and is not merged
MANY_NUMBERS = 20  # with more distinct numbers than this, a column measures something
MOST_UNITS = 8  # enough to show that they differ
_WHOLE_FLOATS = 2.0**53  # every float from here on is whole, so being whole says nothing


@dataclass
class Tally:
    """How many cells have some trait, and the first of them."""

    count: int = 0
    line: int = 0
    cell: str = ""

    def add(self, distinct: pl.DataFrame, chosen: pl.Series) -> None:
        """Count the `chosen` values, each as often as it occurs."""
        mask = chosen.fill_null(False).to_numpy() if chosen.has_nulls() else chosen.to_numpy()
        self._note_first(distinct["cell"], distinct["line"], mask)
        self.count += int(distinct["count"].to_numpy()[mask].sum())

    def add_cells(self, text: pl.Series, lines: pl.Series, mask: Array) -> None:
        self._note_first(text, lines, mask)
        self.count += int(np.count_nonzero(mask))

    def _note_first(self, text: pl.Series, lines: pl.Series, mask: Array) -> None:
        first = int(mask.argmax())
        if mask[first] and (not self.count or lines[first] < self.line):
            self.line, self.cell = lines[first], text[first]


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
    lowest: float = np.inf
    highest: float = -np.inf
    has_times: bool = False

    def fits(self, reading: str) -> int:
        return self.filled - self.misfits[reading].count

    def add(self, text: pl.Series, lines: pl.Series, plain: Plain | None) -> None:
        """Count one batch: its plain numbers in bulk, and the rest once for each distinct value."""
        is_plain = ~np.isnan(plain.values) if plain else np.zeros(len(text), bool)
        if plain and is_plain.any():
            self._add_plain(text, lines, plain, is_plain)
        if is_plain.all():
            return
        cells = pl.DataFrame({"cell": text, "line": lines}).filter(~is_plain).drop_nulls()
        distinct = cells.group_by("cell", maintain_order=True).agg(
            pl.col("line").min(), count=pl.len()
        )
        is_marker = distinct["cell"].is_in([*MISSING, *self.extra_missing])
        self.markers.update(_counts(distinct.filter(is_marker)))
        self._add_written(distinct.filter(~is_marker))

    def _add_plain(self, text: pl.Series, lines: pl.Series, plain: Plain, is_plain: Array) -> None:
        self.filled += int(is_plain.sum())
        for reading in (*DATE_ORDERS, "dates", "boolean"):
            self.misfits[reading].add_cells(text, lines, is_plain)
        self.misfits[","].add_cells(text, lines, plain.point_is_decimal)
        self.either_mark.add_cells(text, lines, plain.point_either_way)
        self.codes.add_cells(text, lines, plain.is_code)
        self._note_variety(plain.values)
        self._note_fractions(".", plain.values[~plain.is_digits])
        self._note_fractions(",", plain.values[~plain.is_digits & ~plain.point_either_way])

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
            self._note_fractions(mark, read[mark].to_numpy())
        self.either_mark.add(cells, read["."] != read[","])
        values = read["."].fill_null(read[","])
        self._note_variety(values.to_numpy())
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

    def _note_variety(self, values: Array) -> None:
        self.lowest = np.fmin.reduce(values, initial=self.lowest)
        self.highest = np.fmax.reduce(values, initial=self.highest)
        if len(self.some_numbers) <= MANY_NUMBERS:
            self.some_numbers.update(np.unique(values[~np.isnan(values)])[: MANY_NUMBERS + 1])

    def _note_fractions(self, mark: str, values: Array) -> None:
        if ((values > np.floor(values)) | (np.abs(values) >= _WHOLE_FLOATS)).any():
            self.fractional.add(mark)


def count_batch(
    censuses: Mapping[str, Census], frame: pl.DataFrame, lines: pl.Series, missing: Collection[str]
) -> None:
    """Add a batch of text to the census of each of its columns."""
    numeric = [name for name, census in censuses.items() if census.kind in (None, "number")]
    found = find_plain([frame[name] for name in numeric], missing) if numeric else ()
    plain = dict(zip(numeric, found, strict=True))
    for name, census in censuses.items():
        census.add(frame[name], lines, plain.get(name))


def is_currency(unit: str) -> bool:
    return pl.Series([unit]).str.contains(f"^{CURRENCY}$").item()


def _counts(cells: pl.DataFrame) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for cell, count in cells.select("cell", "count").iter_rows():
        counts[cell.removesuffix(EXACT)] += count
    return counts
