"""Opening a text file, and finding its encoding and separator."""

import csv
import gzip
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import chardet

from invarep.io.cells import looks_like_value

SEPARATORS = ("\t", ";", ",", "|")  # on a tie, those that are rarer inside cells win
_ENCODING_BYTES = 16_000_000
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_R_HEADER = re.compile(r'"[^"]*"( "[^"]*")+\n')
_NAME_OVER_NUMBERS = re.compile(r"[^\t;,|\n]*(\n\s*-?[0-9.]+(,[0-9]+)? *)+\n?")


def open_unzipped(path: Path, encoding: str | None = None) -> IO[Any]:
    """Open as text or, without an encoding, as bytes. Text that begins as ASCII is UTF-8."""
    with path.open("rb") as file:
        opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
    codec = "utf-8-sig" if encoding == "ascii" else encoding
    return opener(path, "rt" if codec else "rb", encoding=codec)


def find_encoding(path: Path, code_page: str) -> str | None:
    """Return one of Unicode's encodings or the code page, and None for what is not text."""
    with open_unzipped(path) as file:
        return chardet.detect(
            file.read(_ENCODING_BYTES),
            max_bytes=_ENCODING_BYTES,
            include_encodings=[*_UNICODE, code_page],
            no_match_encoding=code_page,
        )["encoding"]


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
