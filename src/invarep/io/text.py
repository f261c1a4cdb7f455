"""Opening a text file, and finding its encoding and separator."""

import csv
import gzip
import re
from collections import Counter
from pathlib import Path
from typing import IO, Any

import chardet

from invarep._errors import InputError
from invarep.io.options import Hints, ReadOptions

SEPARATORS = ("\t", ";", ",", "|")  # on a tie, those that are rarer inside cells win
_ENCODING_BYTES = 16_000_000
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_R_HEADER = re.compile(r'"[^"]*"( "[^"]*")+\n')
_DECIMAL_COMMA = re.compile(r"-?[0-9.]+(,[0-9]+)?")


def open_text(path: Path, encoding: str) -> IO[str]:
    return open_unzipped(path, "rt", "utf-8-sig" if encoding == "ascii" else encoding)


def find_encoding(path: Path, hints: Hints) -> str:
    with open_unzipped(path, "rb") as file:
        encoding = chardet.detect(
            file.read(_ENCODING_BYTES),
            max_bytes=_ENCODING_BYTES,
            include_encodings=[*_UNICODE, hints.get("encoding", "cp1252")],
            no_match_encoding=hints.get("encoding", "cp1252"),
        )["encoding"]
    if encoding is None:
        raise InputError(
            f"{path.name} is not a table in a known format. Save it as CSV, Parquet, xlsx or npz."
        )
    return encoding


def find_separator(lines: list[str], path: Path, options: ReadOptions) -> str:
    """Return the separator that gives the most lines one width.

    `csv.Sniffer` gives up where titles or notes are a tenth of the lines.
    """
    lines = [line for line in lines if line.strip()]
    if lines and _R_HEADER.fullmatch(lines[0]):
        return " "
    if not options.names and _is_one_column_with_commas(lines):
        return ";"
    best = max(SEPARATORS, key=lambda separator: _agreement(lines, separator))
    if _agreement(lines, best):
        return best
    # R's header is one cell short.
    alike = _agreement(lines, " ") + _is_one_short(lines, " ")
    return " " if ".csv" not in path.name.lower() and alike == len(lines) > 0 else ","


def has_row_names(lines: list[str], separator: str) -> bool:
    """Tell R's `write.table`, which begins each row with a name that the header leaves out."""
    if not _is_one_short(lines, separator):
        return False
    names = [line.partition(separator)[0] for line in lines[1:]]
    is_marked = separator == " " or all(name.startswith('"') for name in names)
    return (
        is_marked
        and len(set(names)) == len(names)
        and not lines[1].rstrip("\n").endswith(separator)
    )


def _is_one_short(lines: list[str], separator: str) -> bool:
    widths = _widths(lines, separator)
    return len(widths) > 2 and widths[0] > 1 and set(widths[1:]) == {widths[0] + 1}


def _is_one_column_with_commas(lines: list[str]) -> bool:
    """Tell a single name above numbers such as 1,5."""
    return (
        any("," in line for line in lines)
        and not any(separator in lines[0] for separator in SEPARATORS)
        and all(_DECIMAL_COMMA.fullmatch(line.strip()) for line in lines[1:])
    )


def _agreement(lines: list[str], separator: str) -> int:
    """Count the records of the commonest width above one, unless most have no separator."""
    widths = _widths(lines, separator)
    split = Counter(width for width in widths if width > 1)
    if not split:
        return 0
    width, count = split.most_common(1)[0]
    below = widths[widths.index(width) :]
    is_stray = widths[0] == 1 and (count == 1 or 2 * below.count(1) > len(below))
    return 0 if is_stray else count


def _widths(lines: list[str], separator: str) -> list[int]:
    return list(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))


def open_unzipped(path: Path, mode: str, encoding: str | None = None) -> Any:
    with path.open("rb") as file:
        is_zipped = file.read(2) == b"\x1f\x8b"
    return (gzip.open if is_zipped else open)(path, mode, encoding=encoding)
