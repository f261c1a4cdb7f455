"""Cells of text, as delimited files and sheets both hold them, and the rows that are data."""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import count
from operator import or_
from typing import TypeAlias

import polars as pl

from invarep._errors import COLUMNS, InputError
from invarep.data.frames import frame_name
from invarep.io.cells import counted, looks_like_value
from invarep.io.headers import (
    ANY_TOTAL,
    FOOTER_ROWS,
    TOTAL_LABELS,
    Layout,
    Record,
    are_totals,
    describe,
    ends_in_sums,
    find_layout,
    footer_length,
)
from invarep.io.raw import DECIMAL_MARKS, GAP, Hints, RawTable, ReadOptions

LINE, FIELDS = "line", "fields"
_BLANK = "left blank"

Chunk: TypeAlias = Callable[[], pl.DataFrame]
"""Loads some rows as unpadded text columns "0", "1", ..., with "" for an empty cell.

`LINE` has each row's number, and `FIELDS` how many cells it has, less surplus empty ones.
"""


class Grid(RawTable):
    is_text = True

    @abstractmethod
    def chunks(self) -> Iterator[tuple[Chunk, pl.DataFrame]]:
        """Yield the rows below the header, each chunk with what it loads."""

    def find_columns(self, head: list[Record], options: ReadOptions, hints: Hints) -> None:
        self.layout = layout = find_layout(head, self.row_word, self.path.name, options, hints)
        COLUMNS.check(layout.width, self.path.name)
        self.notices += layout.notices
        if layout.headerless:
            self.learned["names"] = [name or "" for name in layout.names]
        self.selection = _Selection(layout, self._name_fields())
        self._chunks: list[Chunk] = []
        self._skipped: dict[str, pl.Series] = {}  # the numbers of the rows, by the reason
        self._are_totals: dict[tuple[str, str], bool] = {}  # by the field and the label
        self.dtypes = dict.fromkeys(self.selection.fields, pl.String())
        if "separator" in self.learned:
            cells = {cell for row in head[-20:] for cell in row.cells}
            for mark in DECIMAL_MARKS:
                proof = re.compile(rf"-?\d+[{mark}](\d{{1,2}}|\d{{4,}})")
                if any(map(proof.fullmatch, cells)):
                    self.marks_in_head.add(mark)

    def survey(self, columns: Sequence[str]) -> Iterator[tuple[pl.DataFrame, pl.Series]]:
        for frame in self._above_the_footer():
            self._refuse_ragged(frame)
            self._find_totals(frame)
            frame = self._counting(frame, self.selection.totals_in(frame), "with a total")
            if frame.height:
                self.n_rows += frame.height
                self.selection = replace(self.selection, last_line=frame[LINE][-1])
                yield self.selection.named(frame, columns), frame[LINE]
        for why, lines in self._skipped.items():
            if (within := lines.filter(lines < self.selection.last_line)).len() or why != _BLANK:
                skipped = counted(len(within if why == _BLANK else lines), self.row_word)
                self.notices.append(f"Skipped {skipped} {why}, from {self.row_word} {lines[0]:,}.")
        self.runs = [(self.path, partial(self.selection.load, chunk)) for chunk in self._chunks]

    def frames(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        return (self.selection.rows(frame, columns) for frame in self._reread())

    def _above_the_footer(self) -> Iterator[pl.DataFrame]:
        held = None  # the last rows so far, which may turn out to be a footer
        for chunk, frame in self.chunks():
            self._chunks.append(chunk)
            self._note_unnamed(frame)
            frame = self._counting(frame, self.selection.blanks_in(frame), _BLANK)
            frame = self._counting(frame, self.selection.headers_in(frame), "with the header again")
            if held is not None:
                yield held.head(-FOOTER_ROWS)
                frame = pl.concat([held.tail(FOOTER_ROWS), frame])
            held = frame
        if held is not None and self.layout.width == 1:
            filled = (held["0"] != "").arg_true()
            yield held.head(filled[-1] + 1 if len(filled) else 0)
        elif held is not None:
            length = footer_length(held)
            end = held.head(held.height - length)
            length += any(ends_in_sums(end, self._reread(), mark) for mark in self._marks)
            is_footer = pl.int_range(held.height, 0, -1, eager=True) <= length
            yield self._counting(held, is_footer, "below the table")

    def _reread(self) -> Iterator[pl.DataFrame]:
        return (frame for _, frame in self.chunks())

    @property
    def _marks(self) -> Collection[str]:
        return self.marks_in_head or DECIMAL_MARKS

    def _counting(self, frame: pl.DataFrame, skipped: pl.Series, why: str) -> pl.DataFrame:
        """Leave out these rows, and keep their numbers for a notice."""
        if not skipped.any():
            return frame
        self._skipped.setdefault(why, frame[LINE].clear()).append(frame[LINE].filter(skipped))
        return frame.filter(~skipped)

    def _find_totals(self, frame: pl.DataFrame) -> None:
        """Judge each kind of label, in each field, where a row first has it."""
        keys = list(self.selection.fields.values())
        cells = pl.concat(frame[key] for key in keys)
        places = cells.str.contains(ANY_TOTAL).arg_true()
        for label in TOTAL_LABELS:
            own = places.filter(cells[places].str.contains(label))
            for place in own.filter((own // frame.height).is_first_distinct()):
                field, row = divmod(place, frame.height)
                if (found := (keys[field], label)) not in self._are_totals:
                    columns = [key for key in keys if looks_like_value(frame[key][row])]
                    self._are_totals[found] = bool(columns) and any(
                        are_totals(self._reread(), *found, columns, mark) for mark in self._marks
                    )
        labels = tuple(found for found, is_total in self._are_totals.items() if is_total)
        self.selection = replace(self.selection, labels=labels)

    def _refuse_ragged(self, frame: pl.DataFrame) -> None:
        width = self.layout.width
        fits = frame[FIELDS] == width if width > 1 else frame[FIELDS] <= 1
        if not fits.all():
            *cells, line, fields = frame.filter(~fits).row(0)
            remedy = "Quote cells that hold the separator" if fields > width else "Complete it"
            raise InputError(
                f"Line {line:,} of {self.path.name} has {counted(fields, 'cell')}, but the table "
                f"has {counted(width, 'column')}: {describe(cells)}. {remedy}, or check "
                f"--separator (taken as {self.learned['separator']!r}) and --header-row."
            )

    def _note_unnamed(self, frame: pl.DataFrame) -> None:
        for i, name in enumerate(self.layout.names):
            notice = f"Left out column {i + 1}, which has no name and begins empty."
            if name is None and notice not in self.notices and (frame[str(i)] != "").any():
                self.notices.append(notice)

    def _name_fields(self) -> dict[str, str]:
        """Give each field a name of its own, merging those that repeat another in full."""
        names = {str(i): name for i, name in enumerate(self.layout.names) if name is not None}
        taken, copies = set(names.values()), self._copies(names)
        fields: dict[str, str] = {}
        for key, name in names.items():
            final, position = name, int(key) + 1
            if key in copies:
                notice = f"Column {position} repeats {name!r} with the same values: merged them."
                self.notices.append(notice)
                continue
            if not name or frame_name(name) in fields:
                stem = name or ("index" if position == 1 else f"column_{position}")
                options = (f"{stem}_{n}" if n > 1 else stem for n in count(1))
                final = next(option for option in options if option not in taken)
                taken.add(final)
                self.repeated.add(frame_name(name))
                cause = f"repeats the name {name!r} with other values" if name else "has no name"
                self.notices.append(f"Column {position} {cause}: called it {final!r}.")
            fields[frame_name(final)] = key
        return fields

    def _copies(self, names: Mapping[str, str]) -> set[str]:
        """Return the fields that equal an earlier one in name and in every cell."""
        groups = _alike({key: name for key, name in names.items() if name})
        for frame in self._reread() if groups else ():
            groups = [
                same for keys in groups for same in _alike({k: tuple(frame[k]) for k in keys})
            ]
            if not groups:
                break
        return {key for keys in groups for key in keys[1:]}


@dataclass(frozen=True)
class _Selection:
    """Which rows of a chunk are data, and the field that each column comes from."""

    layout: Layout
    fields: Mapping[str, str]
    labels: tuple[tuple[str, str], ...] = ()  # of totals: each a field and a pattern
    last_line: int = 0

    def blanks_in(self, frame: pl.DataFrame) -> pl.Series:
        """In a file of one column, a blank line is a missing value."""
        width = self.layout.width
        is_blank = _rows_equal(frame, dict.fromkeys(self.fields.values(), ""))
        return is_blank & (frame[FIELDS] <= width) & (width > 1)

    def headers_in(self, frame: pl.DataFrame) -> pl.Series:
        header = {str(i): cell for i, cell in enumerate(self.layout.header[: self.layout.width])}
        return _rows_equal(frame, header) & (len(header) == self.layout.width > 1)

    def totals_in(self, frame: pl.DataFrame) -> pl.Series:
        labelled = (frame[key].str.contains(label) for key, label in self.labels)
        return reduce(or_, labelled, pl.repeat(False, frame.height, eager=True))

    def load(self, chunk: Chunk, columns: Sequence[str]) -> pl.DataFrame:
        return self.rows(chunk(), columns)

    def rows(self, frame: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        is_gap = self.blanks_in(frame) | self.headers_in(frame) | self.totals_in(frame)
        named = self.named(frame, [name for name in columns if name != GAP])
        is_within = frame[LINE] <= self.last_line
        if GAP not in columns:
            return named.filter(is_within & ~is_gap)
        is_empty_line = is_gap & (frame[FIELDS] <= 1)
        return named.hstack([is_gap.alias(GAP)]).filter(is_within & ~is_empty_line)

    def named(self, frame: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        return pl.DataFrame([frame[self.fields[name]].alias(name) for name in columns])


def _alike(values: Mapping[str, object]) -> list[list[str]]:
    """Group the keys that have equal values, leaving out those that equal no other."""
    groups: dict[object, list[str]] = {}
    for key, value in values.items():
        groups.setdefault(value, []).append(key)
    return [group for group in groups.values() if len(group) > 1]


def _rows_equal(frame: pl.DataFrame, cells: Mapping[str, str]) -> pl.Series:
    equal = pl.repeat(True, frame.height, eager=True)
    for key, cell in cells.items():
        equal &= frame[key] == cell
        if not equal.any():
            break
    return equal
