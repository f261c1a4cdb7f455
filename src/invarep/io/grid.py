"""Cells of text in rows and columns, as delimited files and sheets both hold them."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import polars as pl

from invarep.io.options import Hints

HEAD_ROWS = 200  # the header is sought among this many rows
HEAD_CELLS = 200_000  # or fewer of them, if they are very wide

LINE = "line"
FIELDS = "fields"


class Record(NamedTuple):
    line: int
    cells: list[str]


class Chunk(Protocol):
    """A picklable run of rows.

    It loads as unpadded text columns "0", "1", ..., with "" for an empty cell, the number of
    each row in `LINE`, and in `FIELDS` how many cells the row has, less surplus empty ones.
    """

    def load(self) -> pl.DataFrame: ...


class Grid(Protocol):
    head: list[Record]
    row_word: str
    notices: list[str]
    learned: Hints

    def chunks(self, first_line: int, width: int) -> Iterator[tuple[Chunk, pl.DataFrame]]: ...
