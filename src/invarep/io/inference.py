"""From the census of each column to its reader, or to a message that says what is unclear."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import polars as pl

from invarep._errors import InputError, listing
from invarep.data.frames import as_text
from invarep.io.cells import (
    EXACT,
    MISSING_ANYWHERE,
    counted,
    fold,
    is_currency,
    parse_booleans,
    parse_dates,
    parse_integers,
    parse_numbers,
    shorten,
    tidy,
    without,
)
from invarep.io.census import MANY_NUMBERS, MOST_SPELLINGS, ColumnCensus, Tally
from invarep.io.raw import DATE_ORDERS, DECIMAL_MARKS, Hints, RawTable, ReadOptions

# Up to this many cells, or this share of them, that do not fit are slips and not categories.
STRAY_CELLS = 2
STRAY_SHARE = 0.05
STRAY_WORDS = 3  # so are a few words among measurements, however often they occur
NOTABLE_SHARE = 0.2  # a text column with this share of numbers or dates gets a notice
ORDER_WORDS = {"dmy": "day first", "mdy": "month first"}
_DATE_NAME = re.compile(r"date(?![a-z])|datum|fecha|dob\b|[ _](on|at)$", re.IGNORECASE)
_LIKELY_DAYS = (10_000, 60_000)  # as a spreadsheet counts them: 1927 to 2064
_RECENT_DAYS = (36_526, 51_136)  # 2000 to 2039; amounts seldom keep within so narrow a range
_NUMERAL = re.compile(r"[-+]?[0-9]+(\.[0-9]+|,0{1,2})?")
_CODE = re.compile("[A-Z]{2}|APAC|EMEA|LATAM")  # countries and regions, among which NA is one
_FEW_LEVELS = 100
_MERGES_SHOWN = 5


@dataclass(frozen=True)
class Reader:
    """How one column becomes its final type, decided once and applied to every batch.

    Without `parse`, it reads a column that its file has typed already.
    """

    dtype: pl.DataType
    missing: Collection[str] = ()
    parse: Callable[[pl.Series], pl.Series] | None = None

    def read(self, column: pl.Series) -> pl.Series:
        if self.parse:
            return self.parse(without(as_text(column), self.missing)).cast(self.dtype)
        values = as_text(column) if self.dtype == pl.String else column.cast(self.dtype)
        if self.missing and (self.dtype.is_numeric() or self.dtype == pl.String):
            markers = pl.Series(list(self.missing)).cast(self.dtype, strict=False).drop_nulls()
            values = without(values, markers.to_list())
        return values.fill_nan(None) if self.dtype.is_float() and values.is_nan().any() else values


def text_reader(missing: Collection[str], respelled: Mapping[str, str]) -> Reader:
    return Reader(pl.String(), missing, partial(_parse_text, respelled=dict(respelled)))


def _parse_text(text: pl.Series, respelled: dict[str, str]) -> pl.Series:
    text = text.str.strip_suffix(EXACT)
    return text.replace(respelled) if respelled else text


class Inference:
    """Types the columns of one file, and adds to its notices and to what was learned of it.

    What a column leaves open is settled by an option, else by the file's other columns, else
    by a hint from an earlier file.
    """

    def __init__(
        self,
        raw: RawTable,
        censuses: Mapping[str, ColumnCensus],
        options: ReadOptions,
        hints: Hints,
    ) -> None:
        self.censuses, self.options, self.hints = censuses, options, hints
        self.notices, self.learned, self.row_word = raw.notices, raw.learned, raw.row_word
        self.separator = raw.learned.get("separator")
        self._marks = self._proven(DECIMAL_MARKS) or raw.marks_in_head
        self._orders = self._proven(DATE_ORDERS)
        if mark := options.decimal or _only(self._marks):
            self.learned["decimal"] = mark

    def reader(self, name: str, levels: Collection[str] | None) -> Reader:
        census = self.censuses[name]
        mark = self.options.decimal or max(DECIMAL_MARKS, key=census.fits)
        order = self.options.date_order or max(DATE_ORDERS, key=census.fits)
        if census.kind == "boolean" or (
            not census.kind and 0 < census.filled == census.fits("boolean")
        ):
            self._refuse_strays(name, census.misfits("boolean"), "true or false")
            reader = Reader(pl.Boolean(), census.markers, parse_booleans)
        elif census.kind == "number" or self._holds_numbers(name, mark):
            reader = self._numbers(name, mark)
        elif census.kind == "date" or self._holds(name, order, "dates"):
            reader = self._dates(name, order)
        else:
            reader, notices = decide_text(name, census, levels)
            self.notices += notices
        if markers := sorted(set(reader.missing) - {""}):
            cells = counted(sum(census.markers[marker] for marker in markers), "cell")
            self.notices.append(
                f"In column {name!r}, read {listing(markers)} as missing ({cells})."
            )
        return reader

    def _proven(self, readings: tuple[str, str]) -> set[str]:
        """Return the readings that some column needs: it fits them, and not the other."""
        return {
            reading
            for census in self.censuses.values()
            for reading, other in (readings, readings[::-1])
            if census.misfits(other).cells and not census.misfits(reading).cells
        }

    def _holds(self, name: str, reading: str, what: str) -> bool:
        """Tell whether the column is meant to hold `what`, perhaps with slips."""
        census = self.censuses[name]
        fits, misfits = census.fits(reading), census.misfits(reading)
        if census.kind or not fits:
            return False
        words = sum(not any(map(str.isdigit, cell)) for cell in census.spellings)
        few_words = len(census.some_numbers) > MANY_NUMBERS and 0 < words <= STRAY_WORDS
        rare = census.misfits(what).cells <= max(STRAY_CELLS, STRAY_SHARE * census.filled)
        if fits >= misfits.cells and (rare or few_words):
            return True
        if fits >= NOTABLE_SHARE * census.filled:
            self.notices.append(
                f"Column {name!r} was read as text: beside {what} it has "
                f"{counted(misfits.cells, 'cell')} such as {self._at(misfits)}."
            )
        return False

    def _holds_numbers(self, name: str, mark: str) -> bool:
        census = self.censuses[name]
        if census.kind:
            return False
        is_whole = not any(census.tallies[f"fraction {m}"].cells for m in DECIMAL_MARKS)
        if (codes := census.tallies["code"]).cells and is_whole and not census.units:
            self.notices.append(
                f"Column {name!r} was read as text, since {self._at(codes)} is a code."
            )
            return False
        with_unit = sum(tally.cells for tally in census.units.values())
        words = [unit for unit in census.units if unit != "%" and not is_currency(unit)]
        is_phrase = len(words) > 1 or len(census.some_numbers) == 1 or census.misfits(mark).cells
        if words and is_phrase and 2 * with_unit > census.fits(mark):  # 1 year, 2 years, never
            if len(census.some_numbers) > MANY_NUMBERS:
                self.notices.append(
                    f"Column {name!r} was read as text: its numbers do not all have one unit "
                    f"(found {listing(words)})."
                )
            return False
        return self._holds(name, mark, "numbers")

    def _numbers(self, name: str, mark: str) -> Reader:
        census = self.censuses[name]
        self._refuse_strays(name, census.misfits("numbers"), "a number")
        self._refuse_strays(name, census.misfits(mark), f"written with the decimal mark {mark!r}")
        self._check_units(name)
        open_question = census.tallies["either mark"].cells and all(
            not census.misfits(other).cells for other in DECIMAL_MARKS
        )
        if open_question and not self.options.decimal:
            mark = self._settle_mark(name, census.tallies["either mark"])
        if not census.kind and _may_be_days(name, census):
            self.notices.append(
                f"Column {name!r} was read as numbers, such as {min(census.some_numbers):.0f}. If "
                "they are a spreadsheet's dates, format them as dates and save the file again."
            )
        if census.kind or census.tallies[f"fraction {mark}"].cells:
            return Reader(pl.Float64(), census.markers, partial(parse_numbers, mark=mark))
        return Reader(pl.Int64(), census.markers, partial(parse_integers, mark=mark))

    def _settle_mark(self, name: str, doubt: Tally) -> str:
        if mark := _only(self._marks):
            return mark
        mark = self.hints.get("decimal")
        has_point = "." in doubt.first
        if self.separator == "," and self.hints.get("separator") != ",":
            mark = "."  # where commas separate fields, they seldom mark decimals
        elif mark is None and (self.separator == "," or (has_point and self.separator != ";")):
            mark = "."
        if mark is None:
            raise InputError(
                f"In column {name!r}, {self._at(doubt)} could have decimals or thousands. "
                "Name the decimal mark with --decimal . or --decimal ,"
            )
        self.learned.setdefault("decimal", mark)
        if not (self.separator == "," and has_point and mark == "."):
            self.notices.append(
                f"In column {name!r}, {self._at(doubt)} was read with {mark!r} as the decimal "
                "mark. If that is wrong, pass --decimal."
            )
        return mark

    def _check_units(self, name: str) -> None:
        census = self.censuses[name]
        if not census.units:
            return
        unit, tally = min(census.units.items(), key=lambda item: item[1].cells)
        if len(census.units) > 1 or (tally.cells < census.filled and not is_currency(unit)):
            raise InputError(
                f"In column {name!r}, {self._at(tally)} has the unit {unit!r}, and other cells "
                f"do not. Write them all alike{self._or_text(name)}."
            )
        done = "read percentages as fractions" if unit == "%" else f"dropped the unit {unit!r}"
        self.notices.append(f"In column {name!r}, {done}.")

    def _dates(self, name: str, order: str) -> Reader:
        census = self.censuses[name]
        self._refuse_strays(name, census.misfits("dates"), "a date")
        self._refuse_strays(name, census.misfits(order), f"written {ORDER_WORDS[order]}")
        both_fit = all(not census.misfits(other).cells for other in DATE_ORDERS)
        if both_fit and census.tallies["either order"].cells and not self.options.date_order:
            order = self._settle_order(name, census.tallies["either order"])
        if census.tallies["either order"].cells or not both_fit:
            self.learned.setdefault("date_orders", {})[name] = order
        if census.tallies["short year"].cells:
            self.notices.append(f"In column {name!r}, read two-digit years as 1969 to 2068.")
        if (days := census.tallies["day number"]).cells:
            self.notices.append(
                f"In column {name!r}, read numbers such as {self._at(days)} as dates."
            )
        dtype = pl.Datetime("us") if census.tallies["time"].cells else pl.Date()
        return Reader(dtype, census.markers, partial(parse_dates, order=order))

    def _settle_order(self, name: str, doubt: Tally) -> str:
        dotted = "dmy" if "." in doubt.first[:3] else None  # the custom wherever dots are used
        order = _only(self._orders) or dotted or self.hints.get("date_orders", {}).get(name)
        if order is None:
            raise InputError(
                f"In column {name!r}, {self._at(doubt)} could have the day or the month first. "
                "Pass --date-order dmy or --date-order mdy."
            )
        self.notices.append(
            f"In column {name!r}, read dates such as {shorten(doubt.first)} {ORDER_WORDS[order]}. "
            "If that is wrong, pass --date-order."
        )
        return order

    def _refuse_strays(self, name: str, strays: Tally, expected: str) -> None:
        if strays.cells:
            others = f" (nor are {strays.cells - 1:,} more)" if strays.cells > 1 else ""
            raise InputError(
                f"In column {name!r}, {self._at(strays)} is not {expected}{others}. Correct it, "
                f"or pass it to --missing if it means missing{self._or_text(name)}."
            )

    def _or_text(self, name: str) -> str:
        return "" if self.censuses[name].kind else ", or read the column as text with --categorical"

    def _at(self, tally: Tally) -> str:
        return f"{shorten(tally.first)} ({self.row_word} {tally.line:,})"


def _may_be_days(name: str, census: ColumnCensus) -> bool:
    is_named = bool(_DATE_NAME.search(name))
    first, last = _LIKELY_DAYS if is_named else _RECENT_DAYS
    is_varied = len(census.some_numbers) > MANY_NUMBERS
    return (is_named or is_varied) and all(first <= x <= last for x in census.some_numbers)


def _only(choices: Collection[str]) -> str | None:
    return next(iter(choices)) if len(choices) == 1 else None


def decide_text(
    name: str, census: ColumnCensus, levels: Collection[str] | None
) -> tuple[Reader, list[str]]:
    """Return the column's reader and the notices about it. `levels` are a model's own."""
    notices = []
    missing = {cell for cell in census.markers if cell in MISSING_ANYWHERE} - set(levels or ())
    if "NA" in missing - census.extra_missing and levels is None and _are_codes(census.spellings):
        missing.remove("NA")
        notices.append(
            f"Column {name!r} holds codes, so 'NA' was kept as one. "
            "If it means missing, pass --missing NA."
        )
    missing |= census.extra_missing & census.markers.keys()

    counts = {
        cell: n for cell, n in (census.spellings + census.markers).items() if cell not in missing
    }
    respelled = {}
    # Among names that are nearly all different, LaMesa and Lamesa are two places.
    are_names = len(counts) > min(MOST_SPELLINGS, max(_FEW_LEVELS, census.filled / 2))
    if levels or not are_names:
        respelled = _respell(sorted(counts, key=lambda cell: (-counts[cell], cell)), levels or ())
    if visible := [(old, new) for old, new in respelled.items() if tidy(old) != new]:
        merges = ", ".join(f"{old!r} as {new!r}" for old, new in visible[:_MERGES_SHOWN])
        rest = len(visible) - _MERGES_SHOWN
        more = f" and {rest:,} more spellings likewise" if rest > 0 else ""
        notices.append(f"In column {name!r}, read {merges}{more}.")
    elif merged := [new for new in respelled.values() if new in counts]:
        notices.append(f"In column {name!r}, merged look-alike spellings of {listing(merged)}.")
    return text_reader(missing, respelled), notices


def _respell(commonest_first: list[str], levels: Collection[str]) -> dict[str, str]:
    """Map each spelling to the known level that it matches, or else to its commonest form."""
    known, by_word, by_number = set(levels), _index(levels, fold), _index(levels, _number)
    commonest: dict[str, str] = {}
    respelled = {}
    for cell in commonest_first:
        if cell in known:
            continue
        matches = by_word.get(fold(cell)) or by_number.get(_number(cell)) or []
        level = matches[0] if len(matches) == 1 else commonest.setdefault(fold(cell), tidy(cell))
        if level != cell:
            respelled[cell] = level
    return respelled


def _index(levels: Collection[str], key: Callable[[str], Hashable]) -> dict[Hashable, list[str]]:
    index = defaultdict(list)
    for level in levels:
        index[key(level)].append(level)
    index.pop(None, None)
    return index


def _number(cell: str) -> Decimal | None:
    """A spreadsheet turns the code 01234 into 1234, and pandas turns 3 into 3.0."""
    return Decimal(cell.replace(",", ".")) if _NUMERAL.fullmatch(cell) else None


def _are_codes(spellings: Collection[str]) -> bool:
    codes = sum(_CODE.fullmatch(cell) is not None for cell in spellings)
    return 2 * codes > len(spellings) and set(spellings) != {"NO"}
