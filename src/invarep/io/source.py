"""What every file format offers to the layers above it."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import polars as pl

from invarep.io.options import Hints

BATCH_CELLS = 4_000_000  # 32 MB of numbers


class Block(Protocol):
    """A picklable run of rows that can load itself."""

    def load(self, columns: Sequence[str]) -> pl.DataFrame: ...


class Source:
    """A file's columns under their final names, before any text is typed."""

    is_text = False
    row_word = "row"
    separator: str | None = None

    def __init__(self) -> None:
        self.dtypes: dict[str, pl.DataType] = {}
        self.blocks: list[Block] = []
        self.n_rows = 0
        self.arrays: dict[str, tuple[str, ...]] = {}
        self.notices: list[str] = []
        self.learned = Hints()
        self.marks_in_head: set[str] = set()

    def prepare(self, columns: Sequence[str]) -> None:
        """Refuse the `columns` that cannot be read, and get ready to load the others."""

    def survey(self, columns: Sequence[str]) -> Iterator[tuple[pl.DataFrame, pl.Series]]:
        """Make the first pass, yielding `columns` as text with the number of each row.

        `blocks`, `n_rows` and `notices` are complete once it ends.
        """
        first = 1
        for frame in self.frames(columns) if columns else ():
            yield frame.cast(pl.String), pl.int_range(first, first + frame.height, eager=True)
            first += frame.height

    def frames(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield what the blocks hold, in order."""
        return (block.load(columns) for block in self.blocks)


def batch_rows(width: int) -> int:
    return max(1, BATCH_CELLS // max(1, width))
