"""From the census of each column to its reader, or to a message that says what is unclear.

The notices go into reports, so they quote no cell that could be one person's.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import partial
from itertools import pairwise
from statistics import median_low

import polars as pl

from invarep._errors import InputError, counted, listing
from invarep.data.frames import plain
from invarep.io import cells
from invarep.io.census import MANY_VALUES, MOST_SPELLINGS, MOST_UNITS, Census, Tally
from invarep.io.raw import DATE_ORDERS, DECIMAL_MARKS, RawTable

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
            return self.parse(cells.without(cells.text_of(column), self.missing)).cast(self.dtype)
        if self.dtype.is_numeric() or self.dtype == pl.String:
            return cells.without(plain(column), self.missing)
        return plain(column)


def text_reader(missing: Collection[str], respelled: Mapping[str, str]) -> Reader:
    return Reader(pl.String(), missing, partial(cells.parse_text, respelled=respelled))


class Inference:
    """Types the columns of one file, and adds to its notices and to what was learned of it.

    What a column leaves open is settled by an option, else by the file's other columns, else
    by a hint from an earlier file. `missing` are the user's own markers.
    """

    def __init__(self, raw: RawTable, censuses: Collection[Census], missing: Set[str]) -> None:
        self.raw, self.options, self.hints, self.missing = raw, raw.options, raw.hints, missing
        self.mark = _only(_needed(censuses, DECIMAL_MARKS) or raw.marks_in_head)
        self.order = _only(_needed(censuses, DATE_ORDERS))
        raw.learned["last_years"] = {}
        if mark := self.options.decimal or self.mark:
            raw.learned["decimal"] = mark

    def reader(self, census: Census) -> Reader:
        mark = self.options.decimal or max(DECIMAL_MARKS, key=census.fits)
        order = self.options.date_order or max(DATE_ORDERS, key=census.fits)
        match census.kind or self._kind(census, max(mark, order, key=census.fits)):
            case "boolean":
                self._refuse_strays(census, "boolean", "true or false")
                reader = Reader(pl.Boolean(), census.markers, cells.parse_booleans)
            case "number":
                reader = self._numbers(census, mark)
            case "date":
                reader = self._dates(census, order)
            case _:
                reader = self._text(census)
        if markers := sorted(set(reader.missing) - {""}):
            count = sum(census.markers[marker] for marker in markers)
            self._note(census, f"read {listing(markers)} as missing ({counted(count, 'cell')})")
        return reader

    def _kind(self, census: Census, reading: str) -> str:
        """Tell what a column is meant to hold, even if some cells do not fit its best reading."""
        filled, fits = census.count("filled"), census.fits(reading)
        if 0 < filled == census.fits("boolean"):
            return "boolean"
        kind = "number" if reading in DECIMAL_MARKS else "date"
        if not fits or (kind == "number" and self._are_labels(census, reading)):
            return "category"
        strays = census.count(f"not {kind}s")
        if len(census.values) <= MANY_VALUES:  # as categories, so few values lose nothing
            are_slips = strays <= min(fits, max(STRAY_CELLS, STRAY_SHARE * filled))
            return kind if are_slips else "category"
        if strays <= MINORITY * filled:
            return kind
        if filled - strays < MINORITY * filled:
            return "category"
        if len(census.words) <= MANY_VALUES:
            return kind
        self._note(census, f"found many words beside {kind}s, so it is text")
        return "category"

    def _are_labels(self, census: Census, mark: str) -> bool:
        """Tell numbers that measure nothing: 01234, addresses, or the classes 1, 2 and 3+."""
        is_whole = not any(census.count(f"fraction {m}") for m in DECIMAL_MARKS)
        if census.count("code") and is_whole and not census.units:
            self._note(census, "found leading zeros or many digits, so it is text")
            return True
        words = [n for unit, (n, *_) in census.units.items() if not cells.is_symbol(unit)]
        if len(census.values) <= MANY_VALUES:  # 1 month, 2 years and never are classes too
            is_phrase = len(words) > 1 or len(census.values) == 1 or census.count(f"not {mark}")
            if census.count("bound") or (is_phrase and 2 * sum(words) > census.fits(mark)):
                return True
        return len(words) >= MOST_UNITS

    def _numbers(self, census: Census, mark: str) -> Reader:
        self._refuse_strays(census, "numbers", "a number")
        self._refuse_strays(census, mark, f"written with the decimal mark {mark!r}")
        self._check_units(census)
        is_open = len(census.allows(DECIMAL_MARKS)) > 1 and census.count("either mark")
        if is_open and not self.options.decimal:
            mark = self.mark or self._customary_mark(census)
            self.raw.learned.setdefault("decimal", mark)
        if count := census.count("bound"):
            bounds = counted(count, "cell")
            self._note(census, f"read a bound, as in '<5' or '90+', as its number ({bounds})")
            return Reader(pl.Float64(), census.markers, partial(cells.parse_bounds, mark=mark))
        if census.kind or census.count(f"fraction {mark}"):
            return Reader(pl.Float64(), census.markers, partial(cells.parse_numbers, mark=mark))
        return Reader(pl.Int64(), census.markers, partial(cells.parse_integers, mark=mark))

    def _customary_mark(self, census: Census) -> str:
        """For a file whose every number, such as 1.234, can be read with either mark."""
        doubt, separator = census.tallies["either mark"], self.raw.learned.get("separator")
        if "decimal" in self.hints and (separator != "," or self.hints.get("separator") == ","):
            return self.hints["decimal"]
        # Three decimals are written in every row. Points for thousands are not, as in 950, 1.200.
        has_decimals = "." in doubt.first and doubt.cells == census.count("filled")
        if separator == "," or (has_decimals and separator != ";"):
            return "."
        raise InputError(
            f"{self._at(census, doubt)} could have decimals or thousands. "
            "Name the decimal mark with --decimal . or --decimal ,"
        )

    def _check_units(self, census: Census) -> None:
        if not census.units:
            return
        unit, tally = min(census.units.items(), key=lambda item: item[1].cells)
        n_bare = census.count("filled") - tally.cells - census.count("bare zero")
        is_money = unit != "%" and cells.is_symbol(unit)
        if len(census.units) > 1 or (n_bare and not is_money):
            raise InputError(
                f"{self._at(census, tally)} has the unit {unit!r}, and other cells do not. "
                f"Write them all alike{_or_text(census)}."
            )
        done = "read percentages as fractions" if unit == "%" else f"dropped the unit {unit!r}"
        self._note(census, done)

    def _dates(self, census: Census, order: str) -> Reader:
        self._refuse_strays(census, "dates", "a date")
        self._refuse_strays(census, order, f"written {ORDER_WORDS[order]}")
        both_fit, doubt = len(census.allows(DATE_ORDERS)) > 1, census.tallies["either order"]
        if both_fit and doubt.cells and not self.options.date_order:
            order = self.order or self._customary_order(census, doubt)
            self._note(census, f"read dates {ORDER_WORDS[order]}")
        if doubt.cells or not both_fit:
            self.raw.learned.setdefault("date_orders", {})[census.name] = order
        dtype = pl.Datetime("us") if census.count("time") else pl.Date()
        parse = partial(cells.parse_dates, order=order, last_year=self._last_year(census))
        return Reader(dtype, census.markers, parse)

    def _customary_order(self, census: Census, doubt: Tally) -> str:
        if "." in doubt.first[:3]:  # wherever dots are used, the day comes first
            return "dmy"
        if order := self.hints.get("date_orders", {}).get(census.name):
            return order
        raise InputError(
            f"{self._at(census, doubt)} could have the day or the month first. "
            "Pass --date-order dmy or --date-order mdy."
        )

    def _last_year(self, census: Census) -> int:
        """The last of the hundred years that two digits stand for, here and in later files."""
        short, last = (
            census.tallies["short year"],
            self.hints.get("last_years", {}).get(census.name),
        )
        if self.hints and "last_years" not in self.hints:  # a model of format 1 or 2
            last = cells.POSIX_LAST_YEAR
        last = last or _century_around(census.years or {cells.POSIX_LAST_YEAR}, bool(short.cells))
        if last is None:
            raise InputError(
                f"{self._at(census, short)} has a year of two digits, and such years could be in "
                "either century. Write the years in full."
            )
        if short.cells:
            self._note(census, f"read two-digit years as {last - 99} to {last}")
        self.raw.learned["last_years"][census.name] = last
        return last

    def _text(self, census: Census) -> Reader:
        levels = census.levels or ()
        missing = (census.markers.keys() & cells.MISSING_ANYWHERE).difference(levels)
        is_na_open = "NA" in missing and "NA" not in self.missing and census.levels is None
        if is_na_open and _are_codes(census.spellings):
            missing.remove("NA")
            self._note(census, "found codes, of which 'NA' is one")
        missing |= census.markers.keys() & self.missing

        counts = census.spellings + census.markers
        words = sorted(counts.keys() - missing, key=lambda word: (-counts[word], word))
        # Among names that are nearly all different, LaMesa and Lamesa are two places.
        are_names = len(words) > min(MOST_SPELLINGS, max(_FEW_LEVELS, census.count("filled") / 2))
        # Where case is all that tells values apart, as in AA, Aa and aa, it has a meaning.
        is_cased = not missing and len({word.lower() for word in words}) == 1
        is_verbatim = census.as_written or (not levels and (are_names or is_cased))
        meant = map(cells.tidy, words) if is_verbatim else _respelled(words, levels)
        respelled = {old: new for old, new in zip(words, meant, strict=True) if old != new}
        if merged := {old: new for old, new in respelled.items() if cells.tidy(old) != new}:
            common = [(a, b) for a, b in merged.items() if counts[a] + counts[b] >= _FEWEST_QUOTED]
            examples = ", ".join(f"{a!r} as {b!r}" for a, b in common[:_MERGES_SHOWN])
            self._note(
                census,
                f"merged {counted(len(merged), 'spelling')} with a like one"
                f"{': ' * bool(examples)}{examples}. To keep them apart, pass it to --categorical",
            )
        return text_reader(missing, respelled)

    def _refuse_strays(self, census: Census, reading: str, expected: str) -> None:
        if (strays := census.tallies[f"not {reading}"]).cells:
            others = f" (nor are {strays.cells - 1:,} more)" if strays.cells > 1 else ""
            raise InputError(
                f"{self._at(census, strays)} is not {expected}{others}. Correct it, or pass it to "
                f"--missing if it means missing{_or_text(census)}."
                f"{_if_day_numbers(census, reading, strays.first)}"
            )

    def _note(self, census: Census, done: str) -> None:
        self.raw.notices.append(f"In column {census.name!r}, {done}.")

    def _at(self, census: Census, tally: Tally) -> str:
        place = f"{self.raw.row_word} {tally.line:,}"
        return f"In column {census.name!r}, {cells.shorten(tally.first)} ({place})"


def _or_text(census: Census) -> str:
    return "" if census.kind else ", or read the column as text with --categorical"


def _if_day_numbers(census: Census, reading: str, stray: str) -> str:
    """One more remedy where dates meet numbers, as a date that lost its format is one."""
    cell = stray.removesuffix(cells.EXACT)
    if reading == "numbers" and cells.is_date(cell):
        if census.kind:
            return " If the fit read these dates as numbers, format them as dates and fit again."
    elif reading != "dates" or not cells.from_day_numbers(pl.Series([cell])).item():
        return ""
    return " If the numbers are a spreadsheet's days, format the column as dates."


def _needed(censuses: Collection[Census], readings: Collection[str]) -> set[str]:
    """Return the readings that some column needs, since it allows no other."""
    return {only for census in censuses if (only := _only(census.allows(readings)))}


def _only(choices: Collection[str]) -> str | None:
    return next(iter(choices)) if len(choices) == 1 else None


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


def _respelled(commonest_first: list[str], levels: Collection[str]) -> Iterator[str]:
    """Yield for each spelling the known level that it matches, or else its commonest form."""
    known, alike = set(levels), defaultdict(list)
    for level in levels:
        for key in {cells.fold(level), _number(level)} - {None}:
            alike[key].append(level)
    commonest: dict[str, str] = {}
    for word in commonest_first:
        folded = cells.fold(word)
        matches = [word] if word in known else alike[folded] or alike[_number(word)]
        yield matches[0] if len(matches) == 1 else commonest.setdefault(folded, cells.tidy(word))


def _number(cell: str) -> Decimal | None:
    """A spreadsheet turns the code 01234 into 1234, and pandas turns 3 into 3.0."""
    return Decimal(cell.replace(",", ".")) if _NUMERAL.fullmatch(cell) else None


def _are_codes(spellings: Collection[str]) -> bool:
    codes = sum(_CODE.fullmatch(cell) is not None for cell in spellings)
    return 2 * codes > len(spellings) and set(spellings) != {"NO"}
