"""What every file format offers: named columns in batches of rows, before any text is typed."""

import platform
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import polars as pl

from invarep._errors import InputError, check_choice
from invarep.io.cells import text_of

DECIMAL_MARKS = (".", ",")
DATE_ORDERS = ("dmy", "mdy")
SEPARATOR_WORDS = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " "}
BATCH_CELLS = 4_000_000  # 32 MB of numbers

GAP = "\ngap"
"""Asking a text file for this column keeps the rows within its table that are no data, and marks
them. No header gives such a name."""


@dataclass(frozen=True)
class ReadOptions:
    """Choices that override detection. All but the last are the command's options."""

    names: tuple[str, ...] | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    missing: tuple[str, ...] = ()
    categorical: Sequence[str] = ()
    needed: tuple[str, ...] = ()  # columns, or conditions on them, by which a sheet is known

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice("--decimal", self.decimal, DECIMAL_MARKS)
        if self.date_order not in (None, *DATE_ORDERS):
            raise InputError(
                f"--date-order cannot be {self.date_order!r}. Give dmy or mdy. Dates that begin "
                "with the year need neither."
            )
        if self.header_row is not None and self.header_row < 1:
            raise InputError(f"--header-row cannot be {self.header_row}. Count rows from 1.")
        if self.separator is not None:
            separator = SEPARATOR_WORDS.get(self.separator.lower(), self.separator)
            if re.fullmatch(r"\\(t|x[0-9a-f]{2})", separator):  # as a printed command spells it
                separator = separator.encode().decode("unicode_escape")
            if len(separator) != 1 or separator in '"\r\n':
                raise InputError(
                    f"--separator cannot be {self.separator!r}. "
                    "Give one character, or comma, semicolon, tab or space."
                )
            object.__setattr__(self, "separator", separator)
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except LookupError:
                raise InputError(
                    f"--encoding cannot be {self.encoding!r}. "
                    "Give a name such as utf-8, utf-16, cp1252 or shift_jis."
                ) from None


class Hints(TypedDict, total=False):
    """How one file was read, as plain JSON, to settle what a later file leaves open."""

    names: list[str]
    separator: str
    encoding: str
    decimal: str
    last_years: dict[str, int]  # that two digits can stand for, in each column of dates
    date_orders: dict[str, str]
    missing: list[str]


class Stamp:
    """What a file was like when it was opened. It is read several times, and must stay so."""

    def __init__(self, file: Path) -> None:
        self.file, self.host, self.status = file, platform.node(), file.stat()

    def check(self) -> None:
        file, is_here = self.file, self.host == platform.node()
        if not (is_here or file.exists()):
            raise InputError(f"A worker has no file {file}. Put it at that path on every worker.")
        # Another machine may hold its own copy of the file, with only the size in common.
        signs = attrgetter("st_size", "st_mtime_ns", "st_ino") if is_here else attrgetter("st_size")
        if not file.exists() or signs(file.stat()) != signs(self.status):
            raise InputError(
                f"{file} changed while it was being read. Wait until it is complete, or copy "
                "it, and run again."
            )


class Part(NamedTuple):
    """Adjoining batches of one file. It can be pickled, and so read in another process."""

    stamp: Stamp
    places: Sequence[Any]  # where each batch lies, in the format's own terms
    read: Callable[[Sequence[Any], Sequence[str]], Iterator[pl.DataFrame]]  # places and columns


class RawTable:
    """An open file or folder. Each format fills in its columns and its parts."""

    is_text = False
    row_word = "row"

    def __init__(self, path: Path, options: ReadOptions, hints: Hints) -> None:
        self.path, self.options, self.hints = path, options, hints
        self.stamp = Stamp(path)
        self.dtypes: dict[str, pl.DataType] = {}
        self.parts: list[Part] = []
        self.n_rows = 0
        self.arrays: dict[str, tuple[str, ...]] = {}  # the columns that each vector became
        self.repeated: set[str] = set()  # names that columns with different values share
        self.categorical: set[str] = set()  # columns of numbers that the file calls categories
        self.notices: list[str] = []
        self.learned = Hints()
        self.marks_in_head: set[str] = set()  # decimal marks, of unused columns too

    def survey(self, columns: Sequence[str]) -> Iterator[tuple[pl.DataFrame, pl.Series]]:
        """Make the first pass, yielding `columns` as text with the number of each row.

        `parts`, `n_rows` and `notices` are complete once it ends.
        """
        first = 1
        for part in self.parts if columns else ():
            for frame in part.read(part.places, columns):
                lines = pl.int_range(first, first + frame.height, eager=True)
                yield pl.DataFrame(list(map(text_of, frame))), lines
                first += frame.height


def batch_height(height: int, width: int) -> int:
    """Return how many rows make batches of equal size, so that the last is no sliver."""
    count = -(-height * width // BATCH_CELLS)
    return -(-height // count) if count else 1


def unknown_format(path: Path) -> InputError:
    return InputError(
        f"{path.name} is in none of the formats that are read: CSV or other delimited text, also "
        "gzipped, Parquet, npz, and xlsx without a password. Save it as one of those. If it is "
        "such text, name its --encoding."
    )
