"""From the census of each column to its reader, or to a message that says what is unclear.

The notices go into reports, so they quote no cell that could be one person's.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import partial
from itertools import islice, pairwise
from statistics import median_low

import polars as pl

from invarep._errors import InputError, listing
from invarep.data.frames import plain
from invarep.io.cells import (
    EXACT,
    MISSING_ANYWHERE,
    POSIX_LAST_YEAR,
    counted,
    fold,
    is_currency,
    parse_booleans,
    parse_bounds,
    parse_dates,
    parse_integers,
    parse_numbers,
    shorten,
    text_of,
    tidy,
    without,
)
from invarep.io.census import MANY_VALUES, MOST_SPELLINGS, MOST_UNITS, ColumnCensus, Tally
from invarep.io.raw import DATE_ORDERS, DECIMAL_MARKS, Hints, RawTable, ReadOptions

# Up to this many cells, or this share of them, that do not fit are slips and not categories.
STRAY_CELLS = 2
STRAY_SHARE = 0.05
MINORITY = 0.2  # among measurements, that share is larger
ORDER_WORDS = {"dmy": "day first", "mdy": "month first"}
NEAR_YEARS, FAR_YEARS = 10, 40  # how far ahead dates commonly lie, and a mortgage's last payment
_FEWEST_QUOTED = 5  # rows of a level that a notice names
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
            return self.parse(without(text_of(column), self.missing)).cast(self.dtype)
        values = plain(column).cast(self.dtype)
        if self.missing and (self.dtype.is_numeric() or self.dtype == pl.String):
            markers = pl.Series(list(self.missing)).cast(self.dtype, strict=False).drop_nulls()
            return without(values, markers.to_list())
        return values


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
        self.learned["last_years"] = {}
        if mark := options.decimal or _only(self._marks):
            self.learned["decimal"] = mark

    def reader(self, name: str, levels: Collection[str] | None) -> Reader:
        census = self.censuses[name]
        mark = self.options.decimal or max(DECIMAL_MARKS, key=census.fits)
        order = self.options.date_order or max(DATE_ORDERS, key=census.fits)
        likelier = max(mark, order, key=census.fits)
        if census.kind == "boolean" or (
            not census.kind and 0 < census.filled == census.fits("boolean")
        ):
            self._refuse_strays(name, census.misfits("boolean"), "true or false")
            reader = Reader(pl.Boolean(), census.markers, parse_booleans)
        elif census.kind == "number" or (likelier == mark and self._holds_numbers(name, mark)):
            reader = self._numbers(name, mark)
        elif census.kind == "date" or (likelier == order and self._holds(name, order, "dates")):
            reader = self._dates(name, order)
        else:
            reader = self._text(name, levels)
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
        """Tell whether the column is meant to hold `what`, even if some cells do not."""
        census = self.censuses[name]
        if census.kind or not (fits := census.fits(reading)):
            return False
        strays = census.misfits(what).cells
        if not census.is_varied:  # as categories, so few values lose nothing
            return strays <= min(fits, max(STRAY_CELLS, STRAY_SHARE * census.filled))
        if census.fits(what) < MINORITY * census.filled:
            return False
        if strays <= MINORITY * census.filled or len(census.words) <= MANY_VALUES:
            return True
        self.notices.append(f"Column {name!r} has many words beside {what}, so it is text.")
        return False

    def _holds_numbers(self, name: str, mark: str) -> bool:
        census = self.censuses[name]
        is_whole = not any(census.tallies[f"fraction {m}"].cells for m in DECIMAL_MARKS)
        if census.tallies["code"].cells and is_whole and not (census.units or census.kind):
            self.notices.append(f"Column {name!r} has leading zeros or many digits, so it is text.")
            return False
        words = [unit for unit in census.units if unit != "%" and not is_currency(unit)]
        if not census.is_varied:  # 1, 2, 3+ and 1 month, 2 years, never are the names of classes
            is_phrase = len(words) > 1 or len(census.values) == 1 or census.misfits(mark).cells
            is_worded = 2 * sum(census.units[unit].cells for unit in words) > census.fits(mark)
            if census.tallies["bound"].cells or (is_phrase and is_worded):
                return False
        return len(words) < MOST_UNITS and self._holds(name, mark, "numbers")  # 12 Elm, 7 Oak

    def _numbers(self, name: str, mark: str) -> Reader:
        census = self.censuses[name]
        self._refuse_strays(name, census.misfits("numbers"), "a number")
        self._refuse_strays(name, census.misfits(mark), f"written with the decimal mark {mark!r}")
        self._check_units(name)
        both_fit = not any(census.misfits(other).cells for other in DECIMAL_MARKS)
        if both_fit and census.tallies["either mark"].cells and not self.options.decimal:
            mark = _only(self._marks) or self._customary_mark(name)
            self.learned.setdefault("decimal", mark)
        if bounds := census.tallies["bound"].cells:
            self.notices.append(
                f"In column {name!r}, read a bound, as in '<5' or '90+', as its number "
                f"({counted(bounds, 'cell')})."
            )
            return Reader(pl.Float64(), census.markers, partial(parse_bounds, mark=mark))
        if census.kind or census.tallies[f"fraction {mark}"].cells:
            return Reader(pl.Float64(), census.markers, partial(parse_numbers, mark=mark))
        return Reader(pl.Int64(), census.markers, partial(parse_integers, mark=mark))

    def _customary_mark(self, name: str) -> str:
        """For a file whose every number, such as 1.234, can be read with either mark."""
        census = self.censuses[name]
        doubt, has_commas = census.tallies["either mark"], self.separator == ","
        if "decimal" in self.hints and (not has_commas or self.hints.get("separator") == ","):
            return self.hints["decimal"]
        # Three decimals are written in every row. Points for thousands are not, as in 950, 1.200.
        has_decimals = "." in doubt.first and doubt.cells == census.filled
        if has_commas or (has_decimals and self.separator != ";"):
            return "."
        raise InputError(
            f"In column {name!r}, {self._at(doubt)} could have decimals or thousands. "
            "Name the decimal mark with --decimal . or --decimal ,"
        )

    def _check_units(self, name: str) -> None:
        census = self.censuses[name]
        if not census.units:
            return
        unit, tally = min(census.units.items(), key=lambda item: item[1].cells)
        n_bare = census.filled - tally.cells - census.tallies["bare zero"].cells
        if len(census.units) > 1 or (n_bare and not is_currency(unit)):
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
        dtype = pl.Datetime("us") if census.tallies["time"].cells else pl.Date()
        parse = partial(parse_dates, order=order, last_year=self._last_year(name))
        return Reader(dtype, census.markers, parse)

    def _settle_order(self, name: str, doubt: Tally) -> str:
        dotted = "dmy" if "." in doubt.first[:3] else None  # the custom wherever dots are used
        order = _only(self._orders) or dotted or self.hints.get("date_orders", {}).get(name)
        if order is None:
            raise InputError(
                f"In column {name!r}, {self._at(doubt)} could have the day or the month first. "
                "Pass --date-order dmy or --date-order mdy."
            )
        self.notices.append(f"In column {name!r}, read dates {ORDER_WORDS[order]}.")
        return order

    def _last_year(self, name: str) -> int:
        """The last of the hundred years that two digits stand for, here and in later files."""
        census, short = self.censuses[name], self.censuses[name].tallies["short year"]
        if self.hints and "last_years" not in self.hints:  # a model of format 1 or 2
            last: int | None = POSIX_LAST_YEAR
        else:
            last = self.hints.get("last_years", {}).get(name)
        last = last or _century_around(census.years or {POSIX_LAST_YEAR}, bool(short.cells))
        if last is None:
            raise InputError(
                f"In column {name!r}, a year of two digits such as that of {self._at(short)} could "
                "be in either century. Write the years in full."
            )
        if short.cells:
            self.notices.append(
                f"In column {name!r}, read two-digit years as {last - 99} to {last}."
            )
        self.learned["last_years"][name] = last
        return last

    def _text(self, name: str, levels: Collection[str] | None) -> Reader:
        """`levels` are a model's own."""
        census = self.censuses[name]
        missing = {cell for cell in census.markers if cell in MISSING_ANYWHERE} - set(levels or ())
        if (
            "NA" in missing - census.extra_missing
            and levels is None
            and _are_codes(census.spellings)
        ):
            missing.remove("NA")
            self.notices.append(f"Column {name!r} holds codes, of which 'NA' is one.")
        missing |= census.extra_missing & census.markers.keys()

        counts = census.spellings + census.markers
        cells = sorted(counts.keys() - missing, key=lambda cell: (-counts[cell], cell))
        # Among names that are nearly all different, LaMesa and Lamesa are two places.
        are_names = len(cells) > min(MOST_SPELLINGS, max(_FEW_LEVELS, census.filled / 2))
        # Where case is all that tells values apart, as in AA, Aa and aa, it has a meaning.
        is_cased = not missing and len({cell.lower() for cell in cells}) == 1
        if census.as_written or (not levels and (are_names or is_cased)):
            return text_reader(missing, {cell: tidy(cell) for cell in cells if tidy(cell) != cell})
        respelled = _respell(cells, levels or ())
        if merged := {old: new for old, new in respelled.items() if tidy(old) != new}:
            common = (
                f"{a!r} as {b!r}"
                for a, b in merged.items()
                if counts[a] + counts[b] >= _FEWEST_QUOTED
            )
            examples = ", ".join(islice(common, _MERGES_SHOWN))
            self.notices.append(
                f"In column {name!r}, merged {counted(len(merged), 'spelling')} with a like one"
                f"{': ' * bool(examples)}{examples}. To keep them apart, pass it to --categorical."
            )
        return text_reader(missing, respelled)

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


def _century_around(years: Collection[int], are_short: bool) -> int | None:
    """The last of a hundred years that have these in their middle, or None if that is in doubt.

    Two digits lie on a circle, and a column's years leave a gap in it, where its century turns.
    """
    digits = sorted({year % 100 for year in years})
    gaps = sorted((b - a, a) for a, b in pairwise([*digits, digits[0] + 100]))
    (widest, end), now = gaps.pop(), date.today().year
    if not are_short:
        middle = median_low(years)
        return middle + (end - middle) % 100 + widest // 2
    latest = now + FAR_YEARS - (now + FAR_YEARS - end) % 100
    is_past = now - widest < latest <= now
    has_one_gap = widest > NEAR_YEARS / 2 and all(gap <= NEAR_YEARS for gap, _ in gaps)
    if latest > now + NEAR_YEARS or not (is_past or has_one_gap):
        return None
    return latest + widest // 2


def _only(choices: Collection[str]) -> str | None:
    return next(iter(choices)) if len(choices) == 1 else None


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
