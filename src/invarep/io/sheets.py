"""What fastexcel must not meet, or does not tell, read from a workbook's XML.

It loads a sheet as a full rectangle, stops at an error value newer than 2007, and leaves all but
the first of some merged cells empty.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from invarep._errors import InputError
from invarep._limits import WORKBOOK_BYTES

# An empty cell of the rectangle costs as much memory as a filled one, some 100 bytes.
_FREE_CELLS = 2_000_000
_CELLS_PER_VALUE = 20
_MOST_CELLS = 50_000_000
_BLOCK_BYTES = 1 << 22
_FILLED = re.compile(rb'<(?:\w+:)?c (?:[^>]*? )?r="([A-Z]+)(\d+)"[^>/]*>(?!</)')
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_NEW_ERROR = re.compile(
    rb'(t="e"[^>]*>(?:<(?:\w+:)?f\b[^>]*>(?:[^<]*</(?:\w+:)?f>)?)?<(?:\w+:)?v>)'
    rb"(?!#(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)<)[^<]*"
)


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
