"""Opening a text file, and finding its encoding and separator."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TextIO

from invarep._errors import InputError
from invarep.io.options import Hints, ReadOptions

GZIP_MAGIC = b"\x1f\x8b"
SNIFF_BYTES = 1 << 16
SEPARATORS = ("\t", ";", ",", "|")  # on a tie, those that are rarer inside cells win
_MARKS = (  # UTF-32 first, since its mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WINDOWS_1252 = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(0x80, 0x100)
}
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_DECIMAL_COMMA = re.compile(r"-?[0-9.]+(,[0-9]+)?")


@dataclass(frozen=True)
class TextFile:
    """A file that reads as text with plain line feeds.

    Without an `encoding` it is UTF-8, and any other byte is left for `mend`. That needs no
    pass of its own, and copes with a file that two programs have written to.
    """

    path: Path
    encoding: str | None

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        errors = "strict" if self.encoding else "surrogateescape"
        with _binary(self.path) as raw:
            try:
                yield io.TextIOWrapper(raw, self.encoding or "utf-8-sig", errors)
            except UnicodeError as error:
                raise InputError(
                    f"{self.path.name} is not {self.encoding} text. "
                    "Name its encoding with --encoding, or save it again as UTF-8."
                ) from error


def mend(text: str) -> str:
    """Read the bytes that were not UTF-8 as Windows-1252."""
    if text.isascii():
        return text
    return _ESCAPED_BYTE.sub(lambda byte: _WINDOWS_1252[ord(byte[0])], text)


def find_encoding(path: Path, options: ReadOptions, hints: Hints) -> str | None:
    if options.encoding:
        return options.encoding
    with _binary(path) as raw:
        head = raw.read(SNIFF_BYTES)
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) / 8, 10 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    if len(re.findall(rb"[\x01-\x08\x0e-\x19]", head)) > len(head) / 50:
        raise InputError(
            f"{path.name} is not a table in a known format. Save it as CSV, Parquet, xlsx or npz."
        )
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return hints.get("encoding")
    return None


def find_separator(lines: list[str], path: Path, options: ReadOptions) -> str:
    """Return the separator that gives the most lines one width."""
    if options.separator:
        return options.separator
    lines = [line for line in lines if line.strip()]
    if not options.names and _is_one_column_with_commas(lines):
        return ";"
    scores = {separator: _agreement(lines, separator) for separator in SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if scores[best]:
        return best
    spaced = ".csv" not in path.name.lower() and _agreement(lines, " ") == len(lines)
    return " " if spaced and lines else ","


def _is_one_column_with_commas(lines: list[str]) -> bool:
    """Tell a single name above numbers such as 1,5."""
    return (
        any("," in line for line in lines)
        and not any(separator in lines[0] for separator in SEPARATORS)
        and all(_DECIMAL_COMMA.fullmatch(line.strip()) for line in lines[1:])
    )


def _agreement(lines: list[str], separator: str) -> int:
    """Count the records of the commonest width above one, unless most have no separator."""
    try:
        widths = list(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    except csv.Error:
        widths = [line.count(separator) + 1 for line in lines]
    split = Counter(width for width in widths if width > 1)
    if not split:
        return 0
    width, count = split.most_common(1)[0]
    below = widths[widths.index(width) :]
    is_stray = widths[0] == 1 and (count == 1 or 2 * below.count(1) > len(below))
    return 0 if is_stray else count


@contextmanager
def _binary(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        if not file.peek(2).startswith(GZIP_MAGIC):
            yield file
            return
        try:
            with gzip.open(file) as unpacked:
                yield unpacked  # type: ignore[misc]
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(
                f"{path.name} is cut short or damaged ({error}). Copy or export it again."
            ) from error
