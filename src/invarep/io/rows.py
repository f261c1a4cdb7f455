"""A grid as a source: named columns, and only the rows that are data."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise
from typing import Any

import polars as pl

from invarep._errors import InputError
from invarep._limits import COLUMNS
from invarep.data.frames import frame_name
from invarep.io.cells import counted, looks_like_value
from invarep.io.grid import FIELDS, LINE, Chunk, Grid
from invarep.io.headers import describe, find_layout
from invarep.io.options import Hints, ReadOptions
from invarep.io.source import Source

FOOTER_ROWS = 20  # totals and notes are sought among this many last rows
_TOTAL = re.compile(
    r"(grand |sub)?totals?( \w+)?:?|(sum|summe|gesamt|gesamtergebnis|totale|totaal|average):?", re.I
)
_REMARK = re.compile(r"#|```|\x1a|\(?\d+ (rows?|records?)\b|(source|notes?)\b.*:", re.I)
_PROOF_OF_MARK = {
    ".": re.compile(r"-?\d+\.(\d{1,2}|\d{4,})"),
    ",": re.compile(r"-?\d+,(\d{1,2}|\d{4,})"),
}


@dataclass(frozen=True)
class _Selection:
    """Which rows of a chunk are data, and the field that each column comes from."""

    fields: Mapping[str, str]
    header: Sequence[str]
    width: int
    last_line: int = 0

    def is_blank(self, frame: pl.DataFrame) -> pl.Series:
        return _rows_equal(frame, [""] * self.width) & (frame[FIELDS] <= self.width)

    def is_header(self, frame: pl.DataFrame) -> pl.Series:
        if self.width == 1 or len(self.header) < self.width:
            return pl.repeat(False, frame.height, eager=True)
        return _rows_equal(frame, self.header[: self.width])

    def rows(self, frame: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        keep = (frame[LINE] <= self.last_line) & ~self.is_header(frame)
        if self.width > 1:  # in a file of one column, a blank line is a missing value
            keep &= ~self.is_blank(frame)
        named = self.named(frame, columns)
        return named if keep.all() else named.filter(keep)

    def named(self, frame: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        return pl.DataFrame([frame[self.fields[name]].alias(name) for name in columns])


@dataclass(frozen=True)
class _Block:
    chunk: Chunk
    selection: _Selection

    def load(self, columns: Sequence[str]) -> pl.DataFrame:
        return self.selection.rows(self.chunk.load(), columns)


class GridSource(Source):
    is_text = True

    def __init__(self, grid: Grid, file: str, options: ReadOptions, hints: Hints) -> None:
        super().__init__()
        self.grid, self.file = grid, file
        self.layout = layout = find_layout(grid, file, options, hints)
        COLUMNS.check(len(layout.names), file)
        self.row_word, self.separator = grid.row_word, grid.learned.get("separator")
        self.learned = grid.learned.copy()
        if layout.headerless:
            self.learned["names"] = [name or "" for name in layout.names]
        self.notices = list(layout.notices)
        self.selection = _Selection({}, layout.header, len(layout.names))
        self.selection = replace(self.selection, fields=self._name_fields())
        self.dtypes = dict.fromkeys(self.selection.fields, pl.String())
        if self.separator:
            cells = {cell for row in grid.head[-20:] for cell in row.cells}
            self.marks_in_head = {
                mark for mark, proof in _PROOF_OF_MARK.items() if any(map(proof.fullmatch, cells))
            }

    def survey(self, columns: Sequence[str]) -> Iterator[tuple[pl.DataFrame, pl.Series]]:
        chunks: list[tuple[Chunk, int]] = []
        last_line = 0
        for frame in self._data_rows(chunks):
            if frame.height:
                self._refuse_ragged(frame)
                self._note_unnamed(frame)
                self.n_rows += frame.height
                last_line = frame[LINE][-1]
                yield self.selection.named(frame, columns), frame[LINE]
        self.selection = replace(self.selection, last_line=last_line)
        self.blocks = [_Block(chunk, self.selection) for chunk, line in chunks if line <= last_line]
        self.notices = self.grid.notices + self.notices

    def frames(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        # One pass, since a gzipped file cannot jump to a block.
        return (self.selection.rows(frame, columns) for _, frame in self._chunks())

    def _chunks(self) -> Iterator[tuple[Chunk, pl.DataFrame]]:
        return self.grid.chunks(self.layout.first_line, self.selection.width)

    def _data_rows(self, chunks: list[tuple[Chunk, int]]) -> Iterator[pl.DataFrame]:
        """Yield the rows of data, and list in `chunks` each chunk with its first line."""
        held = None  # the last rows so far, which may turn out to be a footer
        blanks: list[tuple[int, int]] = []
        repeats = 0
        for chunk, frame in self._chunks():
            chunks.append((chunk, frame[LINE][0]))
            if held is not None:
                yield held.head(-FOOTER_ROWS)
                frame = pl.concat([held.tail(FOOTER_ROWS), frame])
            is_blank, is_header = self.selection.is_blank(frame), self.selection.is_header(frame)
            repeats += int(is_header.sum())
            if self.selection.width > 1 and is_blank.any():
                blanks.append((frame[LINE].filter(is_blank)[0], int(is_blank.sum())))
                is_header |= is_blank
            held = frame.filter(~is_header) if is_header.any() else frame
        if held is None:
            return
        held = self._without_footer(held)
        yield held
        if repeats:
            self.notices.append(f"Skipped {counted(repeats, 'repeat')} of the header.")
        if held.height and blanks and blanks[0][0] < held[LINE][-1]:
            self.notices.append(
                f"Skipped {counted(sum(n for _, n in blanks), 'blank ' + self.row_word)}, "
                f"from {self.row_word} {blanks[0][0]:,}."
            )

    def _without_footer(self, frame: pl.DataFrame) -> pl.DataFrame:
        if self.selection.width == 1:
            filled = (frame["0"] != "").arg_true()
            return frame.head(filled[-1] + 1 if len(filled) else 0)
        tail = frame.tail(FOOTER_ROWS).rows()
        length = _footer_length(tail, frame)
        for *cells, line, _ in tail[len(tail) - length :]:
            self.notices.append(
                f"Skipped {self.row_word} {line:,} below the table: {describe(cells)}."
            )
        return frame.head(frame.height - length)

    def _refuse_ragged(self, frame: pl.DataFrame) -> None:
        width = self.selection.width
        fits = frame[FIELDS] == width if width > 1 else frame[FIELDS] <= 1
        if not fits.all():
            *cells, line, fields = frame.filter(~fits).row(0)
            remedy = "Quote cells that hold the separator" if fields > width else "Complete it"
            raise InputError(
                f"Line {line:,} of {self.file} has {counted(fields, 'cell')}, but the table has "
                f"{counted(width, 'column')}: {describe(cells)}. {remedy}, or check --separator "
                f"(taken as {self.separator!r}) and --header-row."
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
        by_name = defaultdict(list)
        for key, name in names.items():
            by_name[name].append(key)
        by_name.pop("", None)
        groups = [keys for keys in by_name.values() if len(keys) > 1]
        for _, frame in self._chunks() if groups else ():
            if not (groups := [same for keys in groups for same in _identical(frame, keys)]):
                break
        return {key for keys in groups for key in keys[1:]}


def _identical(frame: pl.DataFrame, keys: list[str]) -> list[list[str]]:
    """Group the columns that are equal, leaving out those that equal no other."""
    groups = defaultdict(list)
    for key in keys:
        groups[tuple(frame[key])].append(key)
    return [group for group in groups.values() if len(group) > 1]


def _rows_equal(frame: pl.DataFrame, cells: Sequence[str]) -> pl.Series:
    equal = frame["0"] == cells[0]
    for i in range(1, len(cells)):
        if not equal.any():
            break
        equal &= frame[str(i)] == cells[i]
    return equal


def _footer_length(tail: list[tuple[Any, ...]], frame: pl.DataFrame) -> int:
    """Count the last rows that are totals or notes. The first row is always data."""
    length = 0
    for place, (row, before) in enumerate(pairwise(reversed(tail)), 1):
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
        elif not is_lone:
            break
    return length
