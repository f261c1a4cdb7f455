"""Cells of text, as delimited files and sheets both hold them, and the rows that are data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, TypeAlias

import polars as pl

from invarep._errors import COLUMNS, InputError, counted
from invarep.data.frames import frame_name
from invarep.io.cells import describe, looks_like_value
from invarep.io.headers import Layout
from invarep.io.raw import GAP, Part, RawTable
from invarep.io.totals import ANY_TOTAL, FOOTER_ROWS, TOTAL_LABELS, are_totals, footer_length

LINE, FIELDS = "line", "fields"

Chunks: TypeAlias = Callable[[Any], Iterator[tuple[Any, pl.DataFrame]]]
"""Yields the rows from some place on, a chunk at a time, each with its own place.

A chunk has unpadded text columns "0", "1", ..., with "" for an empty cell. `LINE` has each row's
number, and `FIELDS` how many cells it has, less surplus empty ones.
"""


class Grid(RawTable):
    """The first pass finds the rows that are no data. Later ones know them by their numbers."""

    is_text = True

    def lay_out(self, layout: Layout, chunks: Chunks, start: Any) -> None:
        """Name the columns. The rows below the header begin at `start`."""
        self._width = len(layout.names)
        COLUMNS.check(self._width, self.path.name)
        self._layout, self._chunks, self._start = layout, chunks, start
        self._fields = self._name_fields()
        self.dtypes = dict.fromkeys(self._fields, pl.String())
        self._places: list[Any] = []
        self._skipped: dict[str, pl.DataFrame] = {}  # `LINE` and `FIELDS` of rows, by the reason
        self._are_totals: dict[tuple[str, str], bool] = {}  # by the field and the label

    def survey(self, columns: Sequence[str]) -> Iterator[tuple[pl.DataFrame, pl.Series]]:
        last = 0
        for frame in self._above_the_footer():
            self._refuse_ragged(frame)
            frame = self._skip(frame, self._totals_in(frame), "with a total")
            if frame.height:
                self.n_rows += frame.height
                last = frame[LINE][-1]
                yield _named(frame, self._fields, columns), frame[LINE]
        gaps = pl.Series(dtype=pl.Int64)
        for why, rows in self._skipped.items():
            gaps.append(rows.filter(pl.col(LINE) < last, pl.col(FIELDS) > 1)[LINE])
            lines = rows[LINE].filter((rows[LINE] < last) | (why != "left blank"))
            if len(lines):
                skipped = counted(len(lines), self.row_word)
                self.notices.append(f"Skipped {skipped} {why}, from {self.row_word} {lines[0]:,}.")
        read = partial(_read, self._chunks, self._fields, self._width, gaps, last)
        self.parts = [Part(self.stamp, self._places, read)]

    def _above_the_footer(self) -> Iterator[pl.DataFrame]:
        """Yield the rows but for blank ones, repeats of the header, and the footer."""
        width, held = self._width, None  # the last rows so far may turn out to be a footer
        header = {str(i): cell for i, cell in enumerate(self._layout.header[:width])}
        for place, frame in self._chunks(self._start):
            self._places.append(place)
            self._note_unnamed(frame)
            if width > 1:  # in a file of one column, a blank line is a missing value
                is_blank = _rows_equal(frame, dict.fromkeys(self._fields.values(), ""))
                frame = self._skip(frame, is_blank & (frame[FIELDS] <= width), "left blank")
            if len(header) == width > 1:
                frame = self._skip(frame, _rows_equal(frame, header), "with the header again")
            if held is not None:
                yield held.head(-FOOTER_ROWS)
                frame = pl.concat([held.tail(FOOTER_ROWS), frame])
            held = frame
        if held is not None and width == 1:
            yield held.filter((pl.col("0") != "").cum_max(reverse=True))
        elif held is not None:
            length = footer_length(held, self._reread, self.marks_in_head)
            is_footer = pl.int_range(held.height, 0, -1, eager=True) <= length
            yield self._skip(held, is_footer, "below the table")

    def _reread(self) -> Iterator[pl.DataFrame]:
        return (frame for _, frame in self._chunks(self._start))

    def _skip(self, frame: pl.DataFrame, is_skipped: pl.Series, why: str) -> pl.DataFrame:
        if not is_skipped.any():
            return frame
        rows = frame[LINE, FIELDS].filter(is_skipped)
        self._skipped.setdefault(why, rows.clear()).vstack(rows, in_place=True)
        return frame.filter(~is_skipped)

    def _totals_in(self, frame: pl.DataFrame) -> pl.Series:
        """Mark the totals. Each kind of label, in each field, is judged where it is first met."""
        keys = list(self._fields.values())
        cells = frame.unpivot(keys, index=LINE).filter(pl.col("value").str.contains(ANY_TOTAL))
        lines: list[int] = []
        for label in TOTAL_LABELS:
            is_labelled = pl.col("value").str.contains(label)
            for key, own in cells.filter(is_labelled).group_by("variable").agg(LINE).rows():
                if (key, label) not in self._are_totals:
                    row = frame.row(frame[LINE].search_sorted(own[0]), named=True)
                    figures = [key for key in keys if looks_like_value(row[key])]
                    self._are_totals[key, label] = are_totals(
                        self._reread, key, label, figures, self.marks_in_head
                    )
                lines += own if self._are_totals[key, label] else []
        return frame[LINE].is_in(lines)

    def _refuse_ragged(self, frame: pl.DataFrame) -> None:
        width = self._width
        if (ragged := frame[FIELDS].clip(1) != width).any():
            *cells, line, fields = frame.filter(ragged).row(0)
            remedy = "Quote cells that hold the separator" if fields > width else "Complete it"
            raise InputError(
                f"Line {line:,} of {self.path.name} has {counted(fields, 'cell')}, but the table "
                f"has {counted(width, 'column')}: {describe(cells)}. {remedy}, or check "
                f"--separator (taken as {self.learned['separator']!r}) and --header-row."
            )

    def _note_unnamed(self, frame: pl.DataFrame) -> None:
        for i, name in enumerate(self._layout.names):
            notice = f"Left out column {i + 1}, which has no name and begins empty."
            if name is None and notice not in self.notices and (frame[str(i)] != "").any():
                self.notices.append(notice)

    def _name_fields(self) -> dict[str, str]:
        """Give each field a name of its own, merging those that repeat another in full."""
        names = {str(i): name for i, name in enumerate(self._layout.names) if name is not None}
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
        twins = _twins({key: name for key, name in names.items() if name})
        frames = self._reread()
        while twins and (frame := next(frames, None)) is not None:
            twins = _twins({key: (first, *frame[key]) for key, first in twins.items()})
        return {key for key, first in twins.items() if key != first}


def _read(
    chunks: Chunks,
    fields: Mapping[str, str],
    width: int,
    gaps: pl.Series,
    last_line: int,
    places: Sequence[Any],
    columns: Sequence[str],
) -> Iterator[pl.DataFrame]:
    for _, (_, frame) in zip(places, chunks(places[0]), strict=False):
        own_gaps = gaps.filter(gaps.is_between(frame[LINE][0], frame[LINE][-1]))
        is_gap = frame[LINE].is_in(own_gaps.implode()).alias(GAP)
        is_kept = (frame[LINE] <= last_line) & ((frame[FIELDS] > 1) | (width == 1))
        named = _named(frame.hstack([is_gap]), {**fields, GAP: GAP}, columns)
        yield named.filter(is_kept & (~is_gap | (GAP in columns)))


def _named(frame: pl.DataFrame, fields: Mapping[str, str], columns: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame([frame[fields[name]].alias(name) for name in columns])


def _twins(values: Mapping[str, object]) -> dict[str, str]:
    """Map each key that shares its value with another to the first of them."""
    groups: dict[object, list[str]] = {}
    for key, value in values.items():
        groups.setdefault(value, []).append(key)
    return {key: group[0] for group in groups.values() if len(group) > 1 for key in group}


def _rows_equal(frame: pl.DataFrame, cells: Mapping[str, str]) -> pl.Series:
    equal = pl.repeat(True, frame.height, eager=True)
    for key, cell in cells.items():
        equal &= frame[key] == cell
        if not equal.any():
            break
    return equal
