"""What every file format offers: named columns in runs of rows, before any text is typed."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import polars as pl

from invarep.data.columns import as_text
from invarep.io.options import Hints
from invarep.io.stamps import stamp

BATCH_CELLS = 4_000_000  # 32 MB of numbers

Run: TypeAlias = Callable[[Sequence[str]], pl.DataFrame]
"""Loads the named columns of some rows. It can be pickled, and so called in another process."""


class RawTable:
    is_text = False
    row_word = "row"

    def __init__(self, path: Path) -> None:
        self.path = path
        self.stamps = stamp([path])  # of each file that is read
        self.dtypes: dict[str, pl.DataType] = {}
        self.runs: list[tuple[Path, Run]] = []  # each with its file
        self.n_rows = 0
        self.arrays: dict[str, tuple[str, ...]] = {}  # the columns that each vector became
        self.notices: list[str] = []
        self.learned = Hints()
        self.marks_in_head: set[str] = set()  # decimal marks, of unused columns too

    def prepare(self, columns: Sequence[str]) -> None:
        """Get ready to load `columns`."""

    def survey(self, columns: Sequence[str]) -> Iterator[tuple[pl.DataFrame, pl.Series]]:
        """Make the first pass, yielding `columns` as text with the number of each row.

        `runs`, `n_rows` and `notices` are complete once it ends.
        """
        first = 1
        for frame in self.frames(columns) if columns else ():
            lines = pl.int_range(first, first + frame.height, eager=True)
            yield pl.DataFrame(list(map(as_text, frame))), lines
            first += frame.height

    def frames(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        return (run(columns) for _, run in self.runs)


def row_ranges(height: int, width: int) -> list[slice]:
    """Cut rows into batches of equal size, so that none is a sliver."""
    count = -(-height // max(1, BATCH_CELLS // max(1, width)))
    return [slice(height * i // count, height * (i + 1) // count) for i in range(count)]
