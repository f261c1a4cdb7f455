"""CSV and its kin, read in chunks of whole records.

polars is fast, but pads short rows without a word and stumbles over loose quotes. So it gets
only the chunks shown to be regular, and the standard library's reader gets the rest.
"""

import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from invarep._errors import COLUMNS, InputError
from invarep._typing import Array
from invarep.io.cells import PADDING, looks_like_value
from invarep.io.grid import FIELDS, LINE, Grid
from invarep.io.headers import HEAD_ROWS, Head, Record
from invarep.io.raw import Hints, ReadOptions, unknown_format

SEPARATORS = ("\t", ";", ",", "|")  # on a tie, those that are rarer inside cells win
_ENCODING_BYTES = 16_000_000
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_R_HEADER = re.compile(r'"[^"]*"( "[^"]*")+\n')
_NAME_OVER_NUMBERS = re.compile(r"[^\t;,|\n]*(\n\s*-?[0-9.]+(,[0-9]+)? *)+\n?")
_DECIMALS = re.compile(r"-?\d+([.,])(\d{1,2}|\d{4,})")  # three digits could be thousands
CHUNK_CHARS = 4_000_000
COLUMN_CHARS = 500  # a wide file gets larger chunks, since each column has a fixed cost
HEAD_CHARS = 2_000_000
LONGEST_LINE = 16_000_000  # 800 characters for each of the most columns allowed
_ASCII_PADS = b' \t\0"'  # a quoted cell may end in a line break
_MARK = "\N{BYTE ORDER MARK}"  # files that were joined have one before each header
_QUOTE, _NEWLINE = ord('"'), ord("\n")


class Delimited(Grid):
    row_word = "line"

    def __init__(self, path: Path, options: ReadOptions, hints: Hints) -> None:
        super().__init__(path, options, hints)
        encoding = options.encoding or find_encoding(path, hints.get("encoding", "cp1252"))
        if encoding is None:
            raise unknown_format(path)
        if options.encoding:
            self.learned["encoding"] = options.encoding
        elif encoding.endswith("1252") and "encoding" not in hints:
            self.notices.append(
                "The file is not UTF-8, and was read as Windows-1252 (see --encoding)."
            )
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))  # it has no local setting
        with open_unzipped(path, encoding) as stream:
            lines = _first_lines(stream, path, HEAD_ROWS + (options.header_row or 0))
            declared = re.fullmatch(r'\W*sep=(.)"?[,;\s]*', lines[0], re.I) if lines else None
            if declared:
                lines[0] = "\n"
            separator = self.learned["separator"] = options.separator or (
                declared[1] if declared else find_separator(lines, path, not options.names)
            )
            if has_row_names(lines, separator) and lines[0].strip():
                lines[0] = '""' + separator + lines[0]
            head = list(_records(lines, stream, 1, separator))
            layout = Head(head, self).layout()
            stream.seek(0)
            for _ in range(layout.first_line - 1):
                stream.readline()
            start = stream.tell(), layout.first_line
        self.lay_out(layout, _Parser(path, encoding, separator, len(layout.names)).chunks, start)
        cells = {cell for row in head[-20:] for cell in row.cells}
        self.marks_in_head = {found[1] for cell in cells if (found := _DECIMALS.fullmatch(cell))}


@dataclass(frozen=True)
class _Parser:
    path: Path
    encoding: str
    separator: str
    width: int

    def chunks(self, place: tuple[int, int]) -> Iterator[tuple[tuple[int, int], pl.DataFrame]]:
        """A place is a position in the stream, and the number of the line there."""
        position, line = place
        size = max(CHUNK_CHARS, COLUMN_CHARS * self.width)
        with open_unzipped(self.path, self.encoding) as stream:
            stream.seek(position)
            while body := (stream.read(size) + stream.readline()).replace(_MARK, ""):
                frame = self._regular((body.rstrip("\n") + "\n").encode(), line)
                n_lines = body.count("\n")
                if frame is None:
                    lines = io.StringIO(body).readlines()
                    frame = self._irregular(_records(lines, stream, line, self.separator))
                    n_lines = len(lines)
                yield (position, line), frame
                position, line = stream.tell(), line + n_lines

    def _regular(self, body: bytes, line: int) -> pl.DataFrame | None:
        if self.separator == " " or not self.separator.isascii() or self.width == 1:
            return None
        separator = ord(self.separator)
        if (shape := _regular_shape(body, separator)) is None:
            return None
        fields, starts = shape
        if not self.width <= fields <= 2 * self.width:
            return None
        frame = pl.read_csv(
            b"\n" + body,  # polars takes text that begins with x^ for compressed data
            skip_lines=1,
            has_header=False,
            separator=self.separator,
            schema={str(i): pl.String for i in range(fields)},
        ).fill_null("")
        if not body.isascii() or any(pad in body for pad in _ASCII_PADS if pad != separator):
            frame = frame.select(pl.all().str.strip_chars(PADDING))
        surplus = frame.columns[self.width :]
        if frame.height != len(starts) or any((frame[key] != "").any() for key in surplus):
            return None
        lines = pl.Series(LINE, line + starts, pl.Int64)
        return frame.drop(surplus).with_columns(lines, pl.lit(self.width, pl.Int64).alias(FIELDS))

    def _irregular(self, records: Iterable[Record]) -> pl.DataFrame:
        width = self.width
        rows = [
            (*(cells + [""] * width)[:width], line, len(cells))
            if len(cells) < width or any(cells[width:])
            else (*cells[:width], line, width)
            for line, cells in records
        ]
        schema = {str(i): pl.String for i in range(width)} | {LINE: pl.Int64, FIELDS: pl.Int64}
        return pl.DataFrame(rows, schema, orient="row")


def _regular_shape(body: bytes, separator: int) -> tuple[int, Array] | None:
    """Return the records' one width and the line on which each starts, from 0.

    None if widths differ, or if some quote does not enclose a whole cell.
    """
    data = np.frombuffer(body, np.uint8)
    quotes, marks, newlines = (np.flatnonzero(data == b) for b in (_QUOTE, separator, _NEWLINE))
    ends = np.arange(len(newlines))
    if len(quotes):
        if len(quotes) % 2:
            return None
        # Before the first byte comes, by wrapping round, the final newline.
        outside = np.concatenate([data[quotes[::2] - 1], data[quotes[1::2] + 1]])
        if not np.isin(outside, (_QUOTE, separator, _NEWLINE)).all():
            return None
        marks = marks[np.searchsorted(quotes, marks) % 2 == 0]
        ends = ends[np.searchsorted(quotes, newlines) % 2 == 0]
    counts = np.diff(np.searchsorted(marks, newlines[ends]), prepend=0)
    if counts.min() != counts.max():
        return None
    return int(counts[0]) + 1, np.concatenate([[0], ends[:-1] + 1])


def _records(lines: list[str], stream: IO[str], first: int, separator: str) -> Iterator[Record]:
    """Split `lines`, appending from `stream` those that their last record needs."""

    def run_on() -> Iterator[str]:
        while line := stream.readline():
            lines.append(line)
            yield line
        lines.append("")  # the file ended inside a quote
        yield ""

    wanted, done = len(lines), 0
    reader = split_lines(chain(islice(lines, wanted), run_on()), separator)
    try:
        while done < wanted:
            cells = next(reader)
            if reader.line_num > done + 1:  # two stray quotes must not swallow the rows between
                next(split_lines(lines[done : reader.line_num], separator, strict=True))
            yield Record(first + done, [cell.strip(PADDING) for cell in cells])
            done = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"Line {first + done:,} opens a quote that is not properly closed ({error}). "
            'Close it, and write a quote inside a quoted cell as "".'
        ) from error


def _first_lines(stream: IO[str], path: Path, most: int) -> list[str]:
    lines: list[str] = []
    size = 0
    while len(lines) < most and size < HEAD_CHARS and (line := stream.readline(LONGEST_LINE)):
        if len(line) > COLUMNS.most:
            unquoted = re.sub('"[^"]*"', "", line)
            COLUMNS.check(1 + max(map(unquoted.count, SEPARATORS)), path.name)
        if len(line) == LONGEST_LINE:
            raise InputError(
                f"Line {len(lines) + 1} of {path.name} is longer than {LONGEST_LINE:,} "
                "characters. Check that the file is a table with one row a line."
            )
        lines.append(line.replace(_MARK, ""))
        size += len(line)
    return lines


def open_unzipped(path: Path, encoding: str | None = None) -> IO[Any]:
    """Open as text or, without an encoding, as bytes."""
    with path.open("rb") as file:
        opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
    return opener(path, "rt" if encoding else "rb", encoding=encoding)


def find_encoding(path: Path, code_page: str) -> str | None:
    """Return one of Unicode's encodings or the code page, and None for what is not text."""
    import chardet  # which takes a while to load, and other formats do not need

    with open_unzipped(path) as file:
        found = chardet.detect(
            file.read(_ENCODING_BYTES),
            max_bytes=_ENCODING_BYTES,
            include_encodings=[*_UNICODE, code_page],
            no_match_encoding=code_page,
        )["encoding"]
    return "utf-8" if found == "ascii" else found  # which it may be further on


def split_lines(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    if separator == " ":  # R's write.table puts a backslash before a quote
        lines = (line.replace('\\"', '""') for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def find_separator(lines: list[str], path: Path, has_header: bool) -> str:
    """Return the separator that gives the most lines one width.

    `csv.Sniffer` gives up where titles or notes are a tenth of the lines.
    """
    lines = [line for line in lines if line.strip()]
    if lines and _R_HEADER.fullmatch(lines[0]):
        return " "
    if has_header and "," in (head := "".join(lines)) and _NAME_OVER_NUMBERS.fullmatch(head):
        return ";"  # one column, with decimal commas
    best = max(SEPARATORS, key=lambda separator: _agreement(lines, separator))
    if _agreement(lines, best):
        return best
    is_spaced = _agreement(lines, " ") == len(lines) or has_row_names(lines, " ")
    return " " if is_spaced and ".csv" not in path.name.lower() else ","


def has_row_names(lines: list[str], separator: str) -> bool:
    """Tell R's `write.table`, which begins each row with a name that the header leaves out."""
    header, *rows = list(filter(None, split_lines(lines, separator))) or [[]]
    names = [row[0] for row in rows if len(row) == len(header) + 1 and row[-1]]
    if not 0 < len(set(names)) == len(rows):
        return False
    is_quoted = all(line.startswith('"') for line in lines[1:] if line.strip())
    if len(rows) == 1 or len(header) == 1:  # too little to go on
        return is_quoted and separator == " "
    # A stray comma in every row would look the same, and so would a title above the header.
    is_plain = separator in " \t" and any(map(looks_like_value, rows[0]))
    return is_quoted or is_plain or names == [str(i + 1) for i in range(len(rows))]


def _agreement(lines: list[str], separator: str) -> int:
    """Count the records of the commonest width above one, unless most have no separator."""
    widths = list(map(len, split_lines(lines, separator)))
    split = Counter(width for width in widths if width > 1)
    if not split:
        return 0
    width, count = split.most_common(1)[0]
    below = widths[widths.index(width) :]
    is_stray = widths[0] == 1 and (count == 1 or 2 * below.count(1) > len(below))
    return 0 if is_stray else count
