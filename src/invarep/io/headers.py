"""Finding where a grid's table begins and ends: its header, and its totals and notes.

A notice gives the number of a skipped line and never its words, since it goes into reports.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np
import polars as pl

from invarep._errors import FEWEST_ROWS, InputError
from invarep._typing import Array
from invarep.io.cells import MISSING, counted, fold, looks_like_value, parse_numbers, shorten, tidy
from invarep.io.raw import Hints, ReadOptions

HEAD_ROWS = 200  # the header is sought among this many rows
FOOTER_ROWS = 20  # totals and notes are sought among this many last rows
_TOTAL = re.compile(
    r"(grand |sub)?totals?( \w+)?:?|(sum|summe|gesamt|gesamtergebnis|totale|totaal|average|mean):?",
    re.I,
)
_STATISTIC = re.compile(r"(median|min(imum)?|max(imum)?|count|sd|st\.? ?d\w*\.?( dev\w*)?):?", re.I)
_ENOUGH_TOTALS = 10
_TOTAL_WORDS = (
    "(sub)?total[es]?|totaal|sum|(zwischen)?summe|(gesamt)?ergebnis|gesamt",
    "average|avg|mean|mittelwert|durchschnitt|moyenne|promedio",
    "count|anzahl",
)
ANY_TOTAL, *TOTAL_LABELS = (
    rf"(?i)^.{{0,40}}\b({words})\b.{{0,40}}$" for words in ("|".join(_TOTAL_WORDS), *_TOTAL_WORDS)
)
_ROUNDING = 0.05  # of a printed mean, in standard deviations
_REMARK = re.compile(r"#|```|\x1a|\(?\d+ (rows?|records?)\b|(source|notes?)\b.*:", re.I)
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")


class Record(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """`names` has one entry a field: "" where it has no name, None where it is not a column."""

    names: list[str | None]
    header: list[str]
    first_line: int
    headerless: bool
    notices: list[str]

    @property
    def width(self) -> int:
        return len(self.names)


def find_layout(
    records: list[Record], word: str, file: str, options: ReadOptions, hints: Hints
) -> Layout:
    rows = [row for row in records if any(row.cells)]
    if not rows:
        raise InputError(f"{file} is empty. Check that the export finished.")
    head = _Head(rows, word, {*MISSING, *options.missing, *hints.get("missing", ())})
    top = head.at(options.header_row) if options.header_row else head.top()
    below = [row for row in rows if row.line > top.line]
    given = options.names or _hinted_names(top, hints, options)
    has_header = bool(options.header_row) or head.is_header(top, below, given, file)

    notices = []
    if above := [row for row in rows if row.line < top.line]:
        notices.append(f"Skipped {counted(len(above), word)} above the table.")
    start = top
    if has_header:
        if given:
            notices.append(f"Skipped the header in {word} {top.line}, since --names is given.")
        if len(below) > 2 and head.is_units(below[0], below[1:]):
            start = below.pop(0)
            notices.append(f"Skipped units in {word} {start.line}.")
    lines_spanned = 1 + sum(cell.count("\n") for cell in start.cells)
    following = (row.line for row in records if row.line > start.line)
    first_line = next(following, start.line + lines_spanned) if has_header else top.line

    names = _given_names(given, top, word) if given else _header_names(top, below, word)
    return Layout(names, top.cells if has_header else [], first_line, bool(given), notices)


def describe(cells: list[str]) -> str:
    return shorten(", ".join(filter(None, cells)))


class _Head:
    """The first rows that are not blank."""

    def __init__(self, rows: list[Record], word: str, missing: Collection[str]) -> None:
        self.rows, self.word, self.missing = rows, word, missing
        lower = rows[len(rows) // 2 :]  # clear of titles
        lengths = Counter(len(row.cells) for row in lower)
        self.width = max(lengths, key=lambda length: (lengths[length], length))
        self.fullest = min(self.width, max(_filled(row) for row in rows))
        self.value_columns = [i for i in range(self.width) if self._mostly_values(lower[-20:], i)]

    def at(self, line: int) -> Record:
        for row in self.rows:
            if row.line == line:
                return row
        raise InputError(f"--header-row is {line}, but that {self.word} is empty. Count from 1.")

    def top(self) -> Record:
        """Return the header, or the first row of data if there is none."""
        wide = [row for row in self.rows if self._is_wide(row) or self._is_data(row)] or self.rows
        # Export details, such as a label and a date, leave cells empty.
        leading = takewhile(lambda r: _filled(r) < self.fullest or not self._is_data(r), wide)
        headings = [row for row in leading if self._is_heading(row)]
        if not headings and len(wide) > 1:
            first, second = wide[:2]
            is_apart = second.line > first.line + 1 and not self._is_data(first)
            return second if is_apart and _reach(first) < _reach(second) else first
        # Group names above the header, and units below it, repeat themselves or leave gaps.
        return max(headings, key=lambda row: len(set(row.cells) - {""}), default=wide[0])

    def is_header(
        self, top: Record, below: list[Record], given: tuple[str, ...] | None, file: str
    ) -> bool:
        if given:
            if list(map(fold, given)) == list(map(fold, top.cells[: len(given)])):
                return True
            if len(self.value_columns) > 1 and self._is_heading(top):
                raise InputError(
                    f"{self.word.title()} {top.line} of {file} looks like a header: "
                    f"{describe(top.cells)}. Leave out --names, or add --header-row {top.line} "
                    "to replace it."
                )
            return False
        if (self._is_data(top) and not _is_numbered(top)) or _recurs(top, below):
            raise InputError(
                f"{file} seems to have no header: {self.word} {top.line} is {describe(top.cells)}. "
                f"Name its {counted(len(top.cells), 'column')} with --names a,b,c, "
                f"or pass --header-row {top.line} if those are the names."
            )
        return True

    def is_units(self, row: Record, below: list[Record]) -> bool:
        """Tell a row that has words over the numbers, and no real entry over the text."""
        if self.width > 1 and not "".join(row.cells).strip("-="):  # no units, or an underline
            return True
        units = self._over_values(row)
        others = [(i, cell) for i, cell in enumerate(row.cells) if i not in self.value_columns]
        if not units or any(re.match(r"\W*\d", cell) for cell in units) or self.width == 1:
            return False
        if all(cell in MISSING or _BRACKETED.fullmatch(cell) for _, cell in others):
            return True
        seen = any(cell and cell == _cell(lower, i) for i, cell in others for lower in below)
        return len(units) == len(self.value_columns) > 2 and not seen

    def _is_wide(self, row: Record) -> bool:
        is_comment = row.cells[0].startswith("#") and len(row.cells) != self.width
        unnamed_index = len(row.cells) == 2 and not row.cells[0]
        is_detail = row.cells[0].endswith(":") and _filled(row) <= 2
        return not (is_comment or is_detail) and 2 * (_filled(row) + unnamed_index) > self.fullest

    def _is_heading(self, row: Record) -> bool:
        cells = self._over_values(row)
        return bool(cells) and not any(re.match(r"\W*\d", cell) for cell in cells)

    def _is_data(self, row: Record) -> bool:
        cells = self._over_values(row)
        return len(row.cells) >= self.width and bool(cells) and all(map(looks_like_value, cells))

    def _over_values(self, row: Record) -> list[str]:
        """The row's cells in the columns that hold numbers or dates."""
        return [cell for i in self.value_columns if (cell := _cell(row, i)) not in self.missing]

    def _mostly_values(self, rows: list[Record], index: int) -> bool:
        cells = [cell for row in rows if (cell := _cell(row, index)) not in self.missing]
        return 2 * sum(map(looks_like_value, cells)) > len(cells)


def _hinted_names(top: Record, hints: Hints, options: ReadOptions) -> tuple[str, ...] | None:
    """An earlier file's --names serve again, unless this file has a header."""
    names = hints.get("names", [])
    named = len(set(map(fold, names)) & set(map(fold, top.cells)))
    fits = len(top.cells) >= len(names) > 0 and not any(top.cells[len(names) :])
    return tuple(names) if fits and not named and not options.header_row else None


def _given_names(given: tuple[str, ...], top: Record, word: str) -> list[str | None]:
    if len(top.cells) < len(given) or any(top.cells[len(given) :]):
        raise InputError(
            f"--names has {counted(len(given), 'name')}, but {word} {top.line} has "
            f"{counted(len(top.cells), 'cell')}. Give one name for each column."
        )
    return [name.strip() for name in given]


def _header_names(top: Record, below: list[Record], word: str) -> list[str | None]:
    cells = [" ".join(tidy(cell).split("\n")) for cell in top.cells]
    names = [
        cell if cell or any(_cell(row, i) for row in below) else None
        for i, cell in enumerate(cells)
    ]
    while names[-1] is None and word == "line":
        names.pop()
    return names


def _cell(row: Record, index: int) -> str:
    return row.cells[index] if index < len(row.cells) else ""


def _filled(row: Record) -> int:
    return len(row.cells) - row.cells.count("")


def _reach(row: Record) -> int:
    return max(i for i, cell in enumerate(row.cells) if cell)


def _is_numbered(row: Record) -> bool:
    """Tell column names such as 0, 1, 2 or 2023, 2024."""
    values = [cell for cell in row.cells if looks_like_value(cell)]
    if len(values) < 2 or not all(cell.isdecimal() and len(cell) <= 5 for cell in values):
        return False
    numbers = list(map(int, values))
    is_series = len(numbers) > 4 or (numbers[0] == 0 and len(numbers) == _filled(row) > 2)
    return all(b == a + 1 for a, b in pairwise(numbers)) and (is_series or numbers[0] >= 1900)


def _recurs(top: Record, below: list[Record]) -> bool:
    """Tell whether most of the supposed names turn up again as values of their own columns."""
    rows = [row for row in below if row.cells != top.cells]
    again = sum(
        any(cell == _cell(row, i) for row in rows) for i, cell in enumerate(top.cells) if cell
    )
    return 2 * again > _filled(top) and not _is_numbered(top)


def footer_length(frame: pl.DataFrame) -> int:
    """Count the last rows that are totals or notes. The first row is always data."""
    length = 0
    for place, (row, before) in enumerate(pairwise(reversed(frame.tail(FOOTER_ROWS).rows())), 1):
        *cells, line, fields = row
        label, *rest = [cell for cell in cells if cell] or [""]
        is_total = (
            _TOTAL.fullmatch(label)
            and all(map(looks_like_value, rest))
            and (frame[str(cells.index(label))] == label).sum() == 1
        )
        is_words = not looks_like_value(label) and label == cells[0]
        is_lone = is_words and not rest and (fields < len(cells) or len(cells) > 2)
        # A lone word may be a row cut short, unless a gap or its wording sets it apart.
        if is_total or (is_lone and (_REMARK.match(label) or line > before[-2] + 1)):
            length = place
        elif not (is_lone or _STATISTIC.fullmatch(label)):  # which go only with a total above
            break
    return length


def ends_in_sums(end: pl.DataFrame, frames: Iterable[pl.DataFrame], mark: str) -> bool:
    """Tell a last row with no label, whose every cell is the sum of its column.

    `end` is the last rows of `frames`, which are read only if that row stands out among them.
    """
    if end.height < FEWEST_ROWS:
        return False
    columns = [column.name for column in end.select(pl.col(pl.String)) if column[-1]]
    *above, last = np.abs(_figures(end.tail(HEAD_ROWS), columns, mark))
    if np.isnan(last).any() or not (last > np.nan_to_num(above).max(axis=0)).mean() > 0.5:
        return False
    sums = sum(np.nansum(_figures(frame, columns, mark), axis=0) for frame in frames)
    return np.allclose(np.abs(sums), 2 * last, rtol=1e-3)


def _figures(frame: pl.DataFrame, columns: Sequence[str], mark: str) -> Array:
    return np.column_stack([parse_numbers(frame[column], mark) for column in columns])


def are_totals(
    frames: Iterable[pl.DataFrame], key: str, label: str, columns: Sequence[str], mark: str
) -> bool:
    """Tell whether the rows with this label in `key` add up, average or count their neighbours.

    The word alone settles nothing, since a loss can be total too, and a rating average. `columns`
    hold the figures, with this decimal mark.
    """
    totals: list[Array] = []
    runs = [np.zeros((4, len(columns)))]  # between totals: the rows, cells, sums and squares
    for frame in frames:
        x = _figures(frame, columns, mark)
        places = np.flatnonzero(frame[key].str.contains(label))
        totals += list(x[places])
        is_data = frame.select(
            pl.any_horizontal(pl.col(pl.String) != "") & ~pl.col(key).str.contains(ANY_TOTAL)
        ).to_numpy()
        terms = np.nan_to_num(np.stack([np.ones_like(x), np.isfinite(x), x, x * x]) * is_data)
        first, *others = np.add.reduceat(terms.swapaxes(0, 1), np.r_[0, places])
        runs += [runs.pop() + first, *others]
        if len(totals) >= _ENOUGH_TOTALS:
            break
    return any(_agree(np.array(totals), np.array(run)) for run in (runs[:-1], runs[1:]))


def _agree(figures: Array, runs: Array) -> bool:
    """Compare each total's figures with one run of rows, which stands above it or below."""
    rows, cells, sums, squares = runs.swapaxes(0, 1)
    long, means = rows[:, 0] > 1, sums / cells.clip(1)
    adds_up = np.isclose(figures, sums, rtol=1e-3) & (np.abs(figures) > 1)
    if long.any() and adds_up[long].mean(axis=0).max() > 0.5:
        return True
    # Any row may be near the mean in some column, so this must hold for most figures, and twice.
    spread = np.sqrt((squares / cells.clip(1) - means**2).clip(0))
    repeats = np.isclose(figures, means) & (spread <= 1e-6 * np.abs(means))  # such as the year
    agree = (np.abs(figures - means) < _ROUNDING * spread) | (figures == rows) | (figures == cells)
    n_agree, n_figures = (agree & ~repeats)[long].sum(), (np.isfinite(figures) & ~repeats).sum()
    return bool(n_agree >= max(2, n_figures / 2))
