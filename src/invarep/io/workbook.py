"""One sheet of an xlsx workbook as a grid of text.

fastexcel loads a sheet as a full rectangle, stops at an error value newer than 2007, and leaves
all but the first of some merged cells empty. So the sheet's XML is looked at first.
"""

import io
import re
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import fastexcel
import numpy as np
import polars as pl

from invarep._errors import WORKBOOK_BYTES, InputError, listing, suggestion
from invarep.io.cells import EXACT, PADDING, counted, fold_name
from invarep.io.grid import FIELDS, LINE, Chunk, Grid
from invarep.io.headers import HEAD_ROWS, Record
from invarep.io.raw import Hints, ReadOptions, row_ranges

# An empty cell of the rectangle costs as much memory as a filled one, some 100 bytes.
_FREE_CELLS = 2_000_000
_CELLS_PER_VALUE = 20
_MOST_CELLS = 50_000_000
_HEAD_CELLS = 200_000  # the header of a very wide sheet is sought among fewer rows
_BLOCK_BYTES = 1 << 22
_FILLED = re.compile(rb'<(?:\w+:)?c (?:[^>]*? )?r="([A-Z]+)(\d+)"[^>/]*>(?!</)')
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_NEW_ERROR = re.compile(
    rb'(t="e"[^>]*>(?:<(?:\w+:)?f\b[^>]*>(?:[^<]*</(?:\w+:)?f>)?)?<(?:\w+:)?v>)'
    rb"(?!#(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)<)[^<]*"
)


class Workbook(Grid):
    def __init__(self, path: Path, options: ReadOptions, hints: Hints) -> None:
        super().__init__(path)
        self.outlines, content = read_outlines(path)
        book = fastexcel.read_excel(content)
        self.cells = self._load_cells(book, self._choose_sheet(book, options))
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

    def _choose_sheet(self, book: fastexcel.ExcelReader, options: ReadOptions) -> str:
        """The one that was asked for, or else the only one that can hold the columns needed."""
        names, asked = book.sheet_names, options.sheet
        if asked in names:
            return asked
        if asked is not None:
            if asked.isdecimal() and 1 <= int(asked) <= len(names):
                return names[int(asked) - 1]
            raise InputError(f"The workbook has no sheet {asked!r}. {suggestion(asked, names)}")
        heads = {}
        for name in names if len(names) > 1 else ():
            sheet = self._load(book, name, dtypes="string", n_rows=HEAD_ROWS)
            if sheet.visible == "visible" and sheet.width:
                heads[name] = sheet.to_polars()
        if len(heads) < 2:
            return next(iter(heads), names[0])
        named = [name for name, head in heads.items() if _has_names(head, options.needed)]
        # A table that runs on in a second sheet may not repeat its header there.
        widths = {heads[name].width for name in named if heads[name].width > 2}
        tables = [name for name in heads if name in named or heads[name].width in widths]
        if len(tables) != 1:
            raise InputError(
                f"The workbook has several sheets with data: {listing(tables or heads)}. "
                "Choose one with --sheet, or put their rows in one."
            )
        self.notices.append(f"Read sheet {tables[0]!r}, which alone has the columns in use.")
        return tables[0]

    def _load(self, book: fastexcel.ExcelReader, name: str, **how: Any) -> fastexcel.ExcelSheet:
        if name in self.outlines:
            self.outlines[name].check_size(name)
        return book.load_sheet(name, header_row=None, **how)

    def _load_cells(self, book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
        """Return the sheet from row 1 as text, without its empty columns."""
        # As text, fastexcel rounds numbers to nine decimals. As floats it also parses text cells,
        # but as booleans it does not, which tells the two apart.
        views = [
            self._load(book, name, skip_rows=0, dtypes=dtype).to_polars()
            for dtype in ("string", "float", "boolean")
        ]
        # Columns are keyed by their distance from the last, since the first need not be A.
        columns = {
            place - views[0].width: _exact_text(*view).str.strip_chars(PADDING).fill_null("")
            for place, view in enumerate(zip(*views, strict=True), 1)
            if view[0].null_count() < len(view[0])
        }
        if name in self.outlines:
            self._fill_merged(columns, self.outlines[name])
        filled = (column for column in columns.values() if (column != "").any())
        return pl.DataFrame([column.alias(str(i)) for i, column in enumerate(filled)])

    def _fill_merged(self, columns: dict[int, pl.Series], outline: "Outline") -> None:
        """Give a cell that is merged over several rows to each of them."""
        sources = {}
        for column, top, bottom in outline.merged:
            if (place := column - outline.columns) in columns:
                if place not in sources:
                    sources[place] = np.arange(len(columns[place]))
                sources[place][top:bottom] = top - 1
        for place, rows in sources.items():
            columns[place] = columns[place].gather(rows)
        if outline.merged:
            merged = counted(len(outline.merged), "merged cell")
            self.notices.append(f"Repeated the value of {merged} in every row that it spans.")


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


@dataclass
class Outline:
    """Where a sheet's values lie. Rows and columns are counted from 1."""

    entry: str
    values: int = 0
    rows: int = 0
    columns: int = 0
    merged: list[tuple[int, int, int]] = field(default_factory=list)  # column, top and bottom
    has_new_errors: bool = False

    def add(self, xml: bytes) -> None:
        if cells := _FILLED.findall(xml):
            self.values += len(cells)
            self.rows = max(self.rows, int(cells[-1][1]))
            self.columns = max(self.columns, *map(_column_number, {cell[0] for cell in cells}))
        self.merged += [
            (_column_number(letters), int(top), int(bottom))
            for letters, top, bottom in _MERGED.findall(xml)
            if top != bottom
        ]
        self.has_new_errors |= bool(_NEW_ERROR.search(xml))

    def check_size(self, sheet: str) -> None:
        most = min(_MOST_CELLS, _FREE_CELLS + _CELLS_PER_VALUE * self.values)
        if self.rows * self.columns > most:
            raise InputError(
                f"Sheet {sheet!r} spreads {self.values:,} values over {self.rows:,} rows and "
                f"{self.columns:,} columns, past the limit of {most:,} cells. Delete stray cells "
                "far from the table, choose another --sheet, or save the sheet as CSV."
            )


def read_outlines(path: Path) -> tuple[dict[str, Outline], bytes]:
    """Return each sheet's outline by its name, and the workbook with #N/A for the newer errors."""
    with zipfile.ZipFile(path) as archive:
        WORKBOOK_BYTES.check(sum(entry.file_size for entry in archive.infolist()), path.name)
        outlines = {name: Outline(entry) for name, entry in _entries(archive).items()}
        for outline in outlines.values():
            for xml in _blocks(archive, outline.entry):
                outline.add(xml)
        faulty = {outline.entry for outline in outlines.values() if outline.has_new_errors}
        return outlines, _mended(archive, faulty) if faulty else path.read_bytes()


def _entries(archive: zipfile.ZipFile) -> dict[str, str]:
    """Map the names of sheets to their entries. A binary workbook (xlsb) has none in XML."""
    present = set(archive.namelist())
    if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= present:
        return {}
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {
        link.get("Id"): str(PurePosixPath("/xl", link.get("Target", "")))[1:] for link in links
    }
    return {
        sheet.get("name", ""): targets[link]
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        for key, link in sheet.items()
        if key.endswith("}id") and targets.get(link) in present
    }


def _blocks(archive: zipfile.ZipFile, entry: str) -> Iterator[bytes]:
    """Yield an entry in pieces that end with a row."""
    with archive.open(entry) as file:
        rest = b""
        while more := file.read(_BLOCK_BYTES):
            rows, end, rest = (rest + more).rpartition(b"row>")
            yield rows + end
        yield rest


def _mended(archive: zipfile.ZipFile, faulty: set[str]) -> bytes:
    with zipfile.ZipFile(
        content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as new:
        for entry in archive.namelist():
            with new.open(entry, "w") as file:
                for xml in _blocks(archive, entry):
                    file.write(_NEW_ERROR.sub(rb"\1#N/A", xml) if entry in faulty else xml)
    return content.getvalue()


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(letters[::-1]))
