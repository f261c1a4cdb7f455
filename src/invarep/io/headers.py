"""Finding where a grid's table begins: its header, among titles, group names and units.

A notice gives the number of a skipped line and never its words, since it goes into reports.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from invarep._errors import InputError, counted
from invarep.io.cells import MISSING, describe, fold, looks_like_value, tidy
from invarep.io.raw import RawTable

HEAD_ROWS = 200  # the header is sought among this many rows
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    def cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""


class Layout(NamedTuple):
    names: Sequence[str | None]  # of each field: "" if it has none, None if it is not a column
    header: list[str]
    first_line: int


class Head:
    """A file's first rows. Words that stand over columns of numbers or dates are no data."""

    def __init__(self, records: list[Record], raw: RawTable) -> None:
        self.records, self.raw, self.word = records, raw, raw.row_word
        self.rows = rows = [row for row in records if row.filled]
        if not rows:
            raise InputError(f"{raw.path.name} is empty. Check that the export finished.")
        self.missing = {*MISSING, *raw.options.missing, *raw.hints.get("missing", ())}
        lower = rows[len(rows) // 2 :]  # clear of titles
        lengths = Counter(len(row.cells) for row in lower)
        self.width = max(lengths, key=lambda length: (lengths[length], length))
        self.fullest = min(self.width, max(row.filled for row in rows))
        self.value_columns = [i for i in range(self.width) if self._mostly_values(lower[-20:], i)]

    def layout(self) -> Layout:
        top, word, notices = self._top(), self.word, self.raw.notices
        if above := self.rows.index(top):
            notices.append(f"Skipped {counted(above, word)} above the table.")
        below = self.rows[above + 1 :]
        given = self.raw.options.names or self._earlier_names(top)
        if not (self.raw.options.header_row or self._is_header(top, below, given)):
            return Layout(self._given_names(given, top), [], top.line)
        if given:
            notices.append(f"Skipped the header in {word} {top.line}, since --names is given.")
        last = top
        if len(below) > 2 and self._is_units(below[0], below[1:]):
            last = below.pop(0)
            notices.append(f"Skipped units in {word} {last.line}.")
        following = (row.line for row in self.records if row.line > last.line)
        first_line = next(following, last.line + 1 + "".join(last.cells).count("\n"))
        names = self._given_names(given, top) if given else self._own_names(top, below)
        return Layout(names, top.cells, first_line)

    def _top(self) -> Record:
        """Return the header, or the first row of data if there is none."""
        if line := self.raw.options.header_row:
            if row := next((row for row in self.rows if row.line == line), None):
                return row
            raise InputError(
                f"--header-row is {line}, but that {self.word} is empty. Count from 1."
            )
        wide = [row for row in self.rows if self._is_wide(row) or self._is_data(row)] or self.rows
        # Export details, such as a label and a date, leave cells empty.
        leading = takewhile(lambda row: row.filled < self.fullest or not self._is_data(row), wide)
        headings = [row for row in leading if self._is_heading(row)]
        if not headings and len(wide) > 1:
            first, second = wide[:2]
            is_apart = second.line > first.line + 1 and not self._is_data(first)
            return second if is_apart and _reach(first) < _reach(second) else first
        # Group names above the header, and units below it, repeat themselves or leave gaps.
        return max(headings, key=lambda row: len(set(row.cells) - {""}), default=wide[0])

    def _is_header(self, top: Record, below: list[Record], given: Sequence[str]) -> bool:
        file = self.raw.path.name
        if given:
            if list(map(fold, given)) == list(map(fold, top.cells[: len(given)])):
                return True
            if len(self.value_columns) > 1 and self._is_heading(top):
                raise InputError(
                    f"{self.word.title()} {top.line} of {file} looks like a header: "
                    f"{describe(top.cells)}. Leave out --names, or add --header-row {top.line} "
                    "to replace it."
                )
        elif (self._is_data(top) or _recurs(top, below)) and not _is_numbered(top):
            raise InputError(
                f"{file} seems to have no header: {self.word} {top.line} is {describe(top.cells)}. "
                f"Name its {counted(len(top.cells), 'column')} with --names a,b,c, "
                f"or pass --header-row {top.line} if those are the names."
            )
        return not given

    def _is_units(self, row: Record, below: list[Record]) -> bool:
        """Tell a row that has words over the numbers, and no real entry over the text."""
        is_underline = not "".join(row.cells).strip("-=")
        if self.width == 1 or not (is_underline or self._is_heading(row)):
            return False
        others = {i: cell for i, cell in enumerate(row.cells) if i not in self.value_columns}
        if is_underline or all(c in MISSING or _BRACKETED.fullmatch(c) for c in others.values()):
            return True
        seen = any(cell and cell == lower.cell(i) for i, cell in others.items() for lower in below)
        return len(self._over_values(row)) == len(self.value_columns) > 2 and not seen

    def _is_wide(self, row: Record) -> bool:
        is_comment = row.cells[0].startswith("#") and len(row.cells) != self.width
        unnamed_index = len(row.cells) == 2 and not row.cells[0]
        is_detail = row.cells[0].endswith(":") and row.filled <= 2
        return not (is_comment or is_detail) and 2 * (row.filled + unnamed_index) > self.fullest

    def _is_heading(self, row: Record) -> bool:
        cells = self._over_values(row)
        return bool(cells) and not any(re.match(r"\W*\d", cell) for cell in cells)

    def _is_data(self, row: Record) -> bool:
        cells = self._over_values(row)
        return len(row.cells) >= self.width and bool(cells) and all(map(looks_like_value, cells))

    def _over_values(self, row: Record) -> list[str]:
        """The row's cells in the columns that hold numbers or dates."""
        return [cell for i in self.value_columns if (cell := row.cell(i)) not in self.missing]

    def _mostly_values(self, rows: list[Record], index: int) -> bool:
        cells = [cell for row in rows if (cell := row.cell(index)) not in self.missing]
        return 2 * sum(map(looks_like_value, cells)) > len(cells)

    def _earlier_names(self, top: Record) -> list[str]:
        """An earlier file's --names serve again, unless this file has a header."""
        names = self.raw.hints.get("names", [])
        has_header = self.raw.options.header_row or {*map(fold, names)} & {*map(fold, top.cells)}
        return names if _reach(top) <= len(names) <= len(top.cells) and not has_header else []

    def _given_names(self, given: Sequence[str], top: Record) -> list[str]:
        if not _reach(top) <= len(given) <= len(top.cells):
            raise InputError(
                f"--names has {counted(len(given), 'name')}, but {self.word} {top.line} has "
                f"{counted(len(top.cells), 'cell')}. Give one name for each column."
            )
        self.raw.learned["names"] = [name.strip() for name in given]
        return self.raw.learned["names"]

    def _own_names(self, top: Record, below: list[Record]) -> list[str | None]:
        names = [
            tidy(cell).replace("\n", " ") if cell or any(row.cell(i) for row in below) else None
            for i, cell in enumerate(top.cells)
        ]
        while names[-1] is None and self.word == "line":
            names.pop()
        return names


def _reach(row: Record) -> int:
    """Count the cells up to the last that is filled."""
    return max(place for place, cell in enumerate(row.cells, 1) if cell)


def _is_numbered(row: Record) -> bool:
    """Tell column names such as 0, 1, 2 or 2023, 2024."""
    values = [cell for cell in row.cells if looks_like_value(cell)]
    if len(values) < 2 or not all(cell.isdecimal() and len(cell) <= 5 for cell in values):
        return False
    numbers = list(map(int, values))
    is_series = len(numbers) > 4 or (numbers[0] == 0 and len(numbers) == row.filled > 2)
    return all(b == a + 1 for a, b in pairwise(numbers)) and (is_series or numbers[0] >= 1900)


def _recurs(top: Record, below: list[Record]) -> bool:
    """Tell whether most of the supposed names turn up again as values of their own columns."""
    rows = [row for row in below if row.cells != top.cells]
    again = sum(
        any(cell == row.cell(i) for row in rows) for i, cell in enumerate(top.cells) if cell
    )
    return 2 * again > top.filled
