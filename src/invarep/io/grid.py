"""Cells of text, as delimited files and sheets both hold them, and the rows that are data."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import TypeAlias

import polars as pl

from invarep._errors import COLUMNS, InputError
from invarep.data.frames import frame_name
from invarep.io.cells import counted
from invarep.io.headers import FOOTER_ROWS, Layout, Record, describe, find_layout, footer_length
from invarep.io.raw import DECIMAL_MARKS, Hints, RawTable, ReadOptions

LINE, FIELDS = "line", "fields"

Chunk: TypeAlias = Callable[[], pl.DataFrame]
"""Loads some rows as unpadded text columns "0", "1", ..., with "" for an empty cell.

`LINE` has each row's number, and `FIELDS` how many cells it has, less surplus empty ones.
"""


class Grid(RawTable, ABC):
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
        self.dtypes = dict.fromkeys(self.selection.fields, pl.String())
        if "separator" in self.learned:
            cells = {cell for row in head[-20:] for cell in row.cells}
            for mark in DECIMAL_MARKS:
                proof = re.compile(rf"-?\d+[{mark}](\d{{1,2}}|\d{{4,}})")
                if any(map(proof.fullmatch, cells)):
                    self.marks_in_head.add(mark)

    def survey(self, columns: Sequence[str]) -> Iterator[tuple[pl.DataFrame, pl.Series]]:
        for frame in self._data_rows():
            if frame.height:
                self._refuse_ragged(frame)
                self.n_rows += frame.height
                self.selection = replace(self.selection, last_line=frame[LINE][-1])
                yield self.selection.named(frame, columns), frame[LINE]
        self.runs = [
            (self.path, partial(self.selection.load, chunk)) for chunk in self._chunks_seen
        ]

    def frames(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        # One pass, since a gzipped file cannot jump to a run.
        return (self.selection.rows(frame, columns) for _, frame in self.chunks())

    def _data_rows(self) -> Iterator[pl.DataFrame]:
        self._chunks_seen: list[Chunk] = []
        held = None  # the last rows so far, which may turn out to be a footer
        blanks, repeats = pl.Series(dtype=pl.Int64), 0
        for chunk, frame in self.chunks():
            self._chunks_seen.append(chunk)
            self._note_unnamed(frame)
            is_blank, is_header = self.selection.filler(frame)
            blanks.append(frame[LINE].filter(is_blank))
            repeats += int(is_header.sum())
            frame = frame.filter(~(is_blank | is_header))
            if held is not None:
                yield held.head(-FOOTER_ROWS)
                frame = pl.concat([held.tail(FOOTER_ROWS), frame])
            held = frame
        if held is None:
            return
        held = self._without_footer(held)
        yield held
        if repeats:
            self.notices.append(f"Skipped {counted(repeats, 'repeat')} of the header.")
        if held.height and len(blanks) and blanks[0] < held[LINE][-1]:
            self.notices.append(
                f"Skipped {counted(len(blanks), 'blank ' + self.row_word)}, "
                f"from {self.row_word} {blanks[0]:,}."
            )

    def _without_footer(self, frame: pl.DataFrame) -> pl.DataFrame:
        if self.layout.width == 1:
            filled = (frame["0"] != "").arg_true()
            return frame.head(filled[-1] + 1 if len(filled) else 0)
        length = footer_length(frame)
        for *cells, line, _ in frame.tail(length).rows():
            self.notices.append(
                f"Skipped {self.row_word} {line:,} below the table: {describe(cells)}."
            )
        return frame.head(frame.height - length)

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
                cause = f"repeats the name {name!r} with other values" if name else "has no name"
                self.notices.append(f"Column {position} {cause}: called it {final!r}.")
            fields[frame_name(final)] = key
        return fields

    def _copies(self, names: Mapping[str, str]) -> set[str]:
        """Return the fields that equal an earlier one in name and in every cell."""
        groups = _alike({key: name for key, name in names.items() if name})
        for _, frame in self.chunks() if groups else ():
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
    last_line: int = 0

    def filler(self, frame: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        """Mark the rows that are blank in every column, and the repeats of the header."""
        width, header = self.layout.width, self.layout.header
        none = pl.repeat(False, frame.height, eager=True)
        if width == 1:  # there a blank line is a missing value
            return none, none
        is_blank = _rows_equal(frame, dict.fromkeys(self.fields.values(), ""))
        repeat = {str(i): cell for i, cell in enumerate(header[:width])}
        is_header = _rows_equal(frame, repeat) if len(repeat) == width else none
        return is_blank & (frame[FIELDS] <= width), is_header

    def load(self, chunk: Chunk, columns: Sequence[str]) -> pl.DataFrame:
        return self.rows(chunk(), columns)

    def rows(self, frame: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        is_blank, is_header = self.filler(frame)
        keep = (frame[LINE] <= self.last_line) & ~(is_blank | is_header)
        return self.named(frame, columns).filter(keep)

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
