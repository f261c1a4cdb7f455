"""One sheet of an xlsx workbook as a grid of text.

fastexcel loads a sheet as a full rectangle, stops at an error value newer than 2007, and leaves
all but the first of some merged cells empty. So the sheet's XML is looked at first.
"""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import fastexcel
import numpy as np
import polars as pl

from invarep._errors import WORKBOOK_BYTES, InputError, counted, listing, suggestion
from invarep.io.cells import EXACT, PADDING, fold_name
from invarep.io.grid import FIELDS, LINE, Grid
from invarep.io.headers import HEAD_ROWS, Head, Record
from invarep.io.raw import Hints, ReadOptions, batch_height

# An empty cell of the rectangle costs as much memory as a filled one, some 100 bytes.
_FREE_CELLS = 2_000_000
_CELLS_PER_VALUE = 20
_MOST_CELLS = 50_000_000
_HEAD_CELLS = 200_000  # the header of a very wide sheet is sought among fewer rows
_FILLED = re.compile(rb'<(?:\w+:)?c (?:[^>]*? )?r="([A-Z]+)(\d+)"[^>/]*>(?!</)')
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_NEW_ERROR = re.compile(
    rb'(t="e"[^>]*>(?:<(?:\w+:)?f\b[^>]*>(?:[^<]*</(?:\w+:)?f>)?)?<(?:\w+:)?v>)'
    rb"(?!#(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)<)[^<]*"
)


class Workbook(Grid):
    def __init__(self, path: Path, options: ReadOptions, hints: Hints) -> None:
        super().__init__(path, options, hints)
        try:
            with zipfile.ZipFile(path) as archive:
                WORKBOOK_BYTES.check(sum(file.file_size for file in archive.infolist()), path.name)
                sheet = self._choose_sheet(archive, fastexcel.read_excel(path.read_bytes()))
            cells = sheet.cells()
        except (fastexcel.FastExcelError, ElementTree.ParseError) as error:
            raise zipfile.BadZipFile(error) from error
        if sheet.merged:
            merged = counted(len(sheet.merged), "merged cell")
            self.notices.append(f"Repeated the value of {merged} in every row that it spans.")
        n_rows = min(HEAD_ROWS, _HEAD_CELLS // max(1, cells.width)) + (options.header_row or 0)
        head = [
            Record(line, [cell.removesuffix(EXACT) for cell in row])
            for line, row in enumerate(cells.head(n_rows).iter_rows(), 1)
        ]
        layout = Head(head, self).layout()
        self.lay_out(layout, partial(_chunks, cells[:, : len(layout.names)]), layout.first_line)

    def _choose_sheet(self, archive: zipfile.ZipFile, book: fastexcel.ExcelReader) -> "Sheet":
        """The one that was asked for, or else the only one that can hold the columns needed."""
        names, asked = book.sheet_names, self.options.sheet
        if not names:
            raise zipfile.BadZipFile("it has no sheet")
        by_choice = {str(i): name for i, name in enumerate(names, 1)} | {n: n for n in names}
        if asked is not None and asked not in by_choice:
            raise InputError(f"The workbook has no sheet {asked!r}. {suggestion(asked, names)}")
        if asked is not None or len(names) == 1:
            return Sheet(archive, book, by_choice[asked or "1"])
        sheets, heads = {name: Sheet(archive, book, name) for name in names}, {}
        for name, sheet in sheets.items():
            head = sheet.load(dtypes="string", n_rows=HEAD_ROWS)
            if head.visible == "visible" and head.width:
                heads[name] = head.to_polars()
        if len(heads) < 2:
            return sheets[next(iter(heads), names[0])]
        named = [name for name, head in heads.items() if _has_names(head, self.options.needed)]
        # A table that runs on in a second sheet may not repeat its header there.
        widths = {heads[name].width for name in named if heads[name].width > 2}
        tables = [name for name in heads if name in named or heads[name].width in widths]
        if len(tables) != 1:
            raise InputError(
                f"The workbook has several sheets with data: {listing(tables or heads)}. "
                "Choose one with --sheet, or put their rows in one."
            )
        self.notices.append(f"Read sheet {tables[0]!r}, which alone has the columns in use.")
        return sheets[tables[0]]


class Sheet:
    """A sheet that is safe to load."""

    def __init__(self, archive: zipfile.ZipFile, book: fastexcel.ExcelReader, name: str) -> None:
        entry = _entry(archive, name)
        xml = archive.read(entry) if entry else b""
        n_values, n_rows, letters = 0, 0, set()
        for cell in _FILLED.finditer(xml):
            n_values, n_rows = n_values + 1, int(cell[2])
            letters.add(cell[1])
        n_columns = max(map(_column_number, letters), default=0)
        most = min(_MOST_CELLS, _FREE_CELLS + _CELLS_PER_VALUE * n_values)
        if n_rows * n_columns > most:
            raise InputError(
                f"Sheet {name!r} spreads {n_values:,} values over {n_rows:,} rows and "
                f"{n_columns:,} columns, past the limit of {most:,} cells. Delete stray cells "
                "far from the table, choose another --sheet, or save the sheet as CSV."
            )
        # Columns are placed by their distance from the last, since the first need not be A.
        self.merged = [
            (_column_number(column) - n_columns, int(top), int(bottom))
            for column, top, bottom in _MERGED.findall(xml)
            if top != bottom
        ]
        if _NEW_ERROR.search(xml):
            with zipfile.ZipFile(mended := io.BytesIO(), "w") as new:
                for other in archive.namelist():
                    content = _NEW_ERROR.sub(rb"\1#N/A", xml) if other == entry else None
                    new.writestr(other, content or archive.read(other), zipfile.ZIP_DEFLATED, 1)
            book = fastexcel.read_excel(mended.getvalue())
        self.load = partial(book.load_sheet, name, header_row=None)

    def cells(self) -> pl.DataFrame:
        """Return the sheet from row 1 as text, without its empty columns."""
        # As text, fastexcel rounds numbers to nine decimals. As floats it also parses text cells,
        # but as booleans it does not, which tells the two apart.
        dtypes: Any = ("string", "float", "boolean")
        views = [self.load(skip_rows=0, dtypes=dtype).to_polars() for dtype in dtypes]
        sources: dict[int, Any] = defaultdict(partial(np.arange, views[0].height))
        for place, top, bottom in self.merged:
            sources[place][top:bottom] = top - 1
        columns: list[pl.Series] = []
        for place, (text, *others) in enumerate(zip(*views, strict=True), 1 - views[0].width):
            if (text.str.strip_chars(PADDING) != "").any():
                text = _exact_text(text, *others).str.strip_chars(PADDING).fill_null("")
                columns.append(text[sources.get(place, slice(None))].alias(str(len(columns))))
        return pl.DataFrame(columns)


def _chunks(cells: pl.DataFrame, line: int) -> Iterator[tuple[int, pl.DataFrame]]:
    rows = cells.with_columns(
        pl.int_range(1, pl.len() + 1).alias(LINE), pl.lit(cells.width, pl.Int64).alias(FIELDS)
    )
    for chunk in rows[line - 1 :].iter_slices(batch_height(*cells.shape)):
        yield chunk[LINE][0], chunk


def _has_names(head: pl.DataFrame, needed: Collection[str]) -> bool:
    """Tell whether the header names two of these columns, or the only one."""
    ways = [{fold_name(text), fold_name(re.split("[<>=!]", text)[0])} for text in needed]
    filled = [[cell for cell in row if cell] for row in head.iter_rows()]
    fullest = filled.index(max(filled, key=len))  # the header, or a row next to it
    rows = (set(map(fold_name, row)) for row in filled[: fullest + 2])
    return any(sum(bool(way & row) for way in ways) >= min(2, len(ways)) for row in rows)


def _exact_text(text: pl.Series, number: pl.Series, truth: pl.Series) -> pl.Series:
    is_fraction = truth.is_not_null() & (number != number.floor()).fill_null(False)
    exact = number.cast(pl.String).str.replace(r"^(-?\d+\.\d+)$", "${1}" + EXACT)
    return exact.zip_with(is_fraction, text.str.replace(r"^([\d-]{10}) 00:00:00$", "${1}"))


def _entry(archive: zipfile.ZipFile, name: str) -> str | None:
    """Find a sheet's XML in the archive. A binary workbook (xlsb) has none."""
    with suppress(KeyError, StopIteration):
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        sheet = next(sheet for sheet in sheets if sheet.get("name") == name)
        key = next(value for attribute, value in sheet.items() if attribute.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        return archive.getinfo(str(PurePosixPath("/xl", target))[1:]).filename
    return None


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(letters[::-1]))
