"""Opening the file, and passing over its rows on this machine or on a cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from invarep.cli.options import DECLARED, READING, Options
from invarep.cli.terminal import Terminal
from invarep.data.rows import BATCH_CELLS, BATCH_ROWS
from invarep.io import Hints, ReadOptions, Table, TableFile
from invarep.io.cells import split_list

T = TypeVar("T")


def open_file(
    path: Path,
    options: Options,
    terminal: Terminal,
    hints: Hints | None = None,
    features: Sequence[str] = (),
) -> TableFile:
    """Read the header. A saved model brings `hints`, and the `features` that it needs."""
    terminal.progress(f"Reading {path.name}")
    given = {k: v for k, v in options.given().items() if DECLARED[k].section == READING}
    if options.names is not None:
        given["names"] = tuple(split_list(options.names))
    given["missing"] = tuple(value for text in options.missing for value in split_list(text))
    named = (*features, *options.target, *options.sensitive, options.prediction, options.score)
    needed = tuple(dict.fromkeys(filter(None, named)))
    return TableFile(
        path, ReadOptions(**given, categorical=options.categorical, needed=needed), hints
    )


@dataclass(frozen=True)
class Passes:
    table: Table
    terminal: Terminal
    scheduler: str | None = None

    def frames(self, stage: str, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        """Make one pass on this machine. It has at least these `columns`."""
        n_rows, done = self.table.n_rows, 0
        self.terminal.progress(stage, done, n_rows)
        if n_rows * len(self.table.schema) <= BATCH_CELLS:
            yield self._whole
            return
        for frame in _joined((self.table.only(columns) if columns else self.table).batches()):
            yield frame
            done += frame.height
            self.terminal.progress(stage, done, n_rows)

    def map(self, stage: str, work: Callable[..., T], *more: Iterable[Any]) -> Iterator[T]:
        """Make one pass, on the cluster if there is one, and yield what each batch gives.

        As with the built-in `map`, each of `more` holds a further argument for each batch.
        """
        if not self.scheduler:
            yield from map(work, self.frames(stage), *more)
            return
        from invarep.distributed import map_in_order

        def on_worker(load: Callable[[], pl.DataFrame], *arguments: Any) -> T:
            return work(load(), *arguments)

        jobs = list(zip(self.table.parts(), *more, strict=False))
        self.terminal.progress(stage, 0, len(jobs))
        for done, result in enumerate(map_in_order(on_worker, jobs), 1):
            self.terminal.progress(stage, done, len(jobs))
            yield result
        self.table.check_unchanged()

    @cached_property
    def _whole(self) -> pl.DataFrame:
        """A table of one batch's size is parsed only once."""
        return self.table.collect()


def _joined(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Join small batches, each of which would cost as much as a large one to add up."""
    waiting: list[pl.DataFrame] = []
    height = 0
    for frame in frames:
        waiting.append(frame)
        height += frame.height
        if 4 * height >= min(BATCH_ROWS, BATCH_CELLS // frame.width):
            yield pl.concat(waiting)
            waiting, height = [], 0
    if waiting:
        yield pl.concat(waiting)
