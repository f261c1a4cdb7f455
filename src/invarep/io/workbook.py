"""One sheet of an xlsx workbook as a grid of text."""

import re
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import fastexcel
import polars as pl

from invarep._errors import InputError, listing, suggestion
from invarep._limits import WORKBOOK_BYTES, Limit
from invarep.io.cells import EXACT, PADDING
from invarep.io.grid import FIELDS, LINE, Chunk, Grid
from invarep.io.headers import HEAD_ROWS, Record
from invarep.io.options import Hints, ReadOptions
from invarep.io.raw import row_ranges

# A sheet is loaded as a full rectangle, so one value far from the rest can fill the memory.
SHEET_CELLS = Limit(
    50_000_000,
    "cells between A1 and its last value",
    "Delete stray cells far from the table, or save the sheet as CSV or Parquet.",
)
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>/]*>')
_SCAN_BYTES = 1 << 22
_HEAD_CELLS = 200_000  # the header of a very wide sheet is sought among fewer rows


class Workbook(Grid):
    def __init__(self, path: Path, options: ReadOptions, hints: Hints) -> None:
        super().__init__(path)
        _check_size(path)
        book = fastexcel.read_excel(path.read_bytes())  # by content, whatever its extension
        name = self._choose_sheet(book, options.sheet, hints.get("sheet"))
        self.cells = _load_cells(book, name)
        self.learned["sheet"] = name
        rows = min(HEAD_ROWS, _HEAD_CELLS // max(1, self.cells.width)) + (options.header_row or 0)
        head = [
            Record(line, [cell.removesuffix(EXACT) for cell in cells])
            for line, cells in enumerate(self.cells.head(rows).iter_rows(), 1)
        ]
        self.find_columns(head, options, hints)

    def chunks(self) -> Iterator[tuple[Chunk, pl.DataFrame]]:
        width = self.layout.width
        rows = self.cells.select(self.cells.columns[:width]).with_columns(
            pl.int_range(1, pl.len() + 1).alias(LINE), pl.lit(width, pl.Int64).alias(FIELDS)
        )
        rows = rows.slice(self.layout.first_line - 1)
        for batch in row_ranges(rows.height, width):
            yield partial(pl.DataFrame, rows[batch]), rows[batch]

    def _choose_sheet(
        self, book: fastexcel.ExcelReader, asked: str | None, hint: str | None
    ) -> str:
        names = book.sheet_names
        if asked in names:
            return asked
        if asked is not None:
            if asked.isdecimal() and 1 <= int(asked) <= len(names):
                return names[int(asked) - 1]
            raise InputError(f"The workbook has no sheet {asked!r}. {suggestion(asked, names)}")
        shapes = {}
        for name in names if len(names) > 1 else ():
            sheet = book.load_sheet(name, header_row=None, dtypes="string")
            if sheet.visible == "visible" and sheet.width:
                shapes[name] = sheet.height, sheet.width
        if len(shapes) < 2:
            return next(iter(shapes), names[0])
        # Notes, keys and summaries are far smaller or narrower than the table they go with.
        most_cells = max(height * width for height, width in shapes.values())
        tables = [name for name, (h, w) in shapes.items() if 4 * h * w > most_cells and w > 1]
        if len(tables) != 1 and hint not in shapes:
            raise InputError(
                f"The workbook has several sheets with data: {listing(shapes)}. "
                "Choose one with --sheet."
            )
        chosen = tables[0] if len(tables) == 1 else str(hint)
        self.notices.append(
            f"Read sheet {chosen!r} and not {listing(name for name in shapes if name != chosen)}. "
            "To read another, pass --sheet."
        )
        return chosen


def _load_cells(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    """Return the sheet from row 1 as text, without its empty columns."""

    def load(dtype: fastexcel.DType) -> pl.DataFrame:
        return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype).to_polars()

    # As text, fastexcel rounds numbers to nine decimals. As floats it also parses text cells,
    # but as booleans it does not, which tells the two apart.
    columns = [
        _exact_text(*views).str.strip_chars(PADDING).fill_null("")
        for views in zip(load("string"), load("float"), load("boolean"), strict=True)
    ]
    filled = (column for column in columns if (column != "").any())
    return pl.DataFrame([column.alias(str(i)) for i, column in enumerate(filled)])


def _exact_text(text: pl.Series, number: pl.Series, truth: pl.Series) -> pl.Series:
    is_fraction = truth.is_not_null() & (number != number.floor()).fill_null(False)
    exact = number.cast(pl.String).str.replace(r"^(-?\d+\.\d+)$", "${1}" + EXACT)
    return exact.zip_with(is_fraction, text.str.replace(r"^([\d-]{10}) 00:00:00$", "${1}"))


def _check_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        WORKBOOK_BYTES.check(sum(entry.file_size for entry in archive.infolist()), path.name)
        for entry in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", entry):
                SHEET_CELLS.check(_span(archive, entry), f"A sheet of {path.name}")


def _span(archive: zipfile.ZipFile, entry: str) -> int:
    """Return an upper bound on the cells in the rectangle that the sheet's values need."""
    with archive.open(entry) as xml:
        text = xml.read(_SCAN_BYTES)
        # The stated size counts cells that are only formatted, so it can clear but not convict.
        stated = _DIMENSION.search(text)
        if stated and (span := _column_number(stated[1]) * int(stated[2])) <= SHEET_CELLS.most:
            return span
        columns = rows = 0
        while text and columns * rows <= SHEET_CELLS.most:
            if cells := _FILLED_CELL.findall(text):
                columns = max(columns, *map(_column_number, {letters for letters, _ in cells}))
                rows = max(rows, int(cells[-1][1]))
            more = xml.read(_SCAN_BYTES)
            text = more and text[-200:] + more  # a tag may straddle two reads
    return columns * rows


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(letters[::-1]))
