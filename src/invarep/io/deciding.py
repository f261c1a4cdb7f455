"""From the census of each column to its reader, or to a message that says what is unclear."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import polars as pl

from invarep._errors import InputError, listing
from invarep.io.categories import decide_text
from invarep.io.cells import counted, shorten
from invarep.io.census import MANY_NUMBERS, Census, Tally, is_currency
from invarep.io.options import DATE_ORDERS, DECIMAL_MARKS, Hints, ReadOptions
from invarep.io.readers import Booleans, Dates, Numbers, Reader

# Up to this many cells, or this share of them, that do not fit are slips and not categories.
STRAY_CELLS = 2
STRAY_SHARE = 0.05
STRAY_WORDS = 3  # so are a few words among measurements, however often they occur
NOTABLE_SHARE = 0.2  # a text column with this share of numbers or dates gets a notice
ORDER_WORDS = {"dmy": "day first", "mdy": "month first"}
_DATE_NAME = re.compile(r"date(?![a-z])|datum|fecha|dob\b|[ _](on|at)$", re.IGNORECASE)
_LIKELY_DAYS = (10_000, 60_000)  # as a spreadsheet counts them: 1927 to 2064
_RECENT_DAYS = (36_526, 51_136)  # 2000 to 2039; amounts seldom keep within so narrow a range


@dataclass
class Decider:
    """Types the columns of one file, and gathers what the user should be told.

    What a column leaves open is settled by an option, else by the file's other columns, else
    by a hint from an earlier file.
    """

    censuses: Mapping[str, Census]
    options: ReadOptions
    hints: Hints
    separator: str | None
    marks_in_head: Collection[str]
    row_word: str
    notices: list[str] = field(default_factory=list)
    learned: Hints = field(default_factory=lambda: Hints())

    def __post_init__(self) -> None:
        self._marks = self._proven(DECIMAL_MARKS) or set(self.marks_in_head)
        self._orders = self._proven(DATE_ORDERS)
        if mark := self.options.decimal or _only(self._marks):
            self.learned["decimal"] = mark

    def reader(self, name: str, levels: Collection[str] | None) -> Reader:
        census = self.censuses[name]
        mark = self.options.decimal or max(DECIMAL_MARKS, key=census.fits)
        order = self.options.date_order or max(DATE_ORDERS, key=census.fits)
        missing = frozenset(census.markers)
        reader: Reader
        if census.kind == "boolean" or (
            not census.kind and 0 < census.filled == census.fits("boolean")
        ):
            self._refuse_strays(name, census.misfits["boolean"], "true or false")
            reader = Booleans(missing)
        elif census.kind == "number" or self._holds_numbers(name, mark):
            reader = self._numbers(name, mark)
        elif census.kind == "date" or self._holds(name, order, "dates"):
            reader = self._dates(name, order)
        else:
            reader, notices = decide_text(name, census, levels)
            self.notices += notices
            missing = reader.missing
        if markers := sorted(missing - {""}):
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
            if census.misfits[other].count and not census.misfits[reading].count
        }

    def _holds(self, name: str, reading: str, what: str) -> bool:
        """Tell whether the column is meant to hold `what`, perhaps with slips."""
        census = self.censuses[name]
        fits, misfits = census.fits(reading), census.misfits[reading]
        if census.kind or not fits:
            return False
        words = sum(not any(map(str.isdigit, cell)) for cell in census.spellings)
        few_words = len(census.some_numbers) > MANY_NUMBERS and 0 < words <= STRAY_WORDS
        rare = census.misfits[what].count <= max(STRAY_CELLS, STRAY_SHARE * census.filled)
        if fits >= misfits.count and (rare or few_words):
            return True
        if fits >= NOTABLE_SHARE * census.filled:
            self.notices.append(
                f"Column {name!r} was read as text: beside {what} it has "
                f"{counted(misfits.count, 'cell')} such as {self._at(misfits)}."
            )
        return False

    def _holds_numbers(self, name: str, mark: str) -> bool:
        census = self.censuses[name]
        if census.kind:
            return False
        if census.codes.count and not census.fractional and not census.units:
            self.notices.append(
                f"Column {name!r} was read as text, since {self._at(census.codes)} is a code."
            )
            return False
        with_unit = sum(tally.count for tally in census.units.values())
        words = [unit for unit in census.units if unit != "%" and not is_currency(unit)]
        is_phrase = len(words) > 1 or len(census.some_numbers) == 1 or census.misfits[mark].count
        if words and is_phrase and 2 * with_unit > census.fits(mark):  # 1 year, 2 years, never
            if len(census.some_numbers) > MANY_NUMBERS:
                self.notices.append(
                    f"Column {name!r} was read as text: its numbers do not all have one unit "
                    f"(found {listing(words)})."
                )
            return False
        return self._holds(name, mark, "numbers")

    def _numbers(self, name: str, mark: str) -> Numbers:
        census = self.censuses[name]
        self._refuse_strays(name, census.misfits["numbers"], "a number")
        self._refuse_strays(name, census.misfits[mark], f"written with the decimal mark {mark!r}")
        self._check_units(name)
        open_question = census.either_mark.count and all(
            not census.misfits[other].count for other in DECIMAL_MARKS
        )
        if open_question and not self.options.decimal:
            mark = self._settle_mark(name, census.either_mark)
        if not census.kind and _may_be_days(name, census):
            self.notices.append(
                f"Column {name!r} was read as numbers, such as {census.lowest:.0f}. If "
                "they are a spreadsheet's dates, format them as dates and save the file again."
            )
        whole = not census.kind and mark not in census.fractional
        return Numbers(frozenset(census.markers), mark, pl.Int64() if whole else pl.Float64())

    def _settle_mark(self, name: str, doubt: Tally) -> str:
        if mark := _only(self._marks):
            return mark
        mark = self.hints.get("decimal")
        has_point = "." in doubt.cell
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
        unit, tally = min(census.units.items(), key=lambda item: item[1].count)
        if len(census.units) > 1 or (tally.count < census.filled and not is_currency(unit)):
            raise InputError(
                f"In column {name!r}, {self._at(tally)} has the unit {unit!r}, and other cells "
                f"do not. Write them all alike{self._or_text(name)}."
            )
        done = "read percentages as fractions" if unit == "%" else f"dropped the unit {unit!r}"
        self.notices.append(f"In column {name!r}, {done}.")

    def _dates(self, name: str, order: str) -> Dates:
        census = self.censuses[name]
        self._refuse_strays(name, census.misfits["dates"], "a date")
        self._refuse_strays(name, census.misfits[order], f"written {ORDER_WORDS[order]}")
        both_fit = all(not census.misfits[other].count for other in DATE_ORDERS)
        if both_fit and census.either_order.count and not self.options.date_order:
            order = self._settle_order(name, census.either_order)
        if census.either_order.count or not both_fit:
            self.learned.setdefault("date_orders", {})[name] = order
        if census.short_years.count:
            self.notices.append(f"In column {name!r}, read two-digit years as 1969 to 2068.")
        if census.day_numbers.count:
            self.notices.append(
                f"In column {name!r}, read numbers such as {self._at(census.day_numbers)} as dates."
            )
        dtype = pl.Datetime("us") if census.has_times else pl.Date()
        return Dates(frozenset(census.markers), order, dtype)

    def _settle_order(self, name: str, doubt: Tally) -> str:
        dotted = "dmy" if "." in doubt.cell[:3] else None  # the custom wherever dots are used
        order = _only(self._orders) or dotted or self.hints.get("date_orders", {}).get(name)
        if order is None:
            raise InputError(
                f"In column {name!r}, {self._at(doubt)} could have the day or the month first. "
                "Pass --date-order dmy or --date-order mdy."
            )
        self.notices.append(
            f"In column {name!r}, read dates such as {shorten(doubt.cell)} {ORDER_WORDS[order]}. "
            "If that is wrong, pass --date-order."
        )
        return order

    def _refuse_strays(self, name: str, strays: Tally, expected: str) -> None:
        if strays.count:
            others = f" (nor are {strays.count - 1:,} more)" if strays.count > 1 else ""
            raise InputError(
                f"In column {name!r}, {self._at(strays)} is not {expected}{others}. Correct it, "
                f"or pass it to --missing if it means missing{self._or_text(name)}."
            )

    def _or_text(self, name: str) -> str:
        return "" if self.censuses[name].kind else ", or read the column as text with --categorical"

    def _at(self, tally: Tally) -> str:
        return f"{shorten(tally.cell)} ({self.row_word} {tally.line:,})"


def _may_be_days(name: str, census: Census) -> bool:
    is_named = bool(_DATE_NAME.search(name))
    first, last = _LIKELY_DAYS if is_named else _RECENT_DAYS
    is_varied = len(census.some_numbers) > MANY_NUMBERS
    return (is_named or is_varied) and first <= census.lowest <= census.highest <= last


def _only(choices: Collection[str]) -> str | None:
    return next(iter(choices)) if len(choices) == 1 else None
