"""Passes over a table, on this machine or on a cluster, with their progress."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import polars as pl

from invarep._errors import InputError
from invarep.cli.options import DECLARED, READING, Options
from invarep.cli.terminal import Terminal
from invarep.data.rows import BATCH_CELLS, BATCH_ROWS
from invarep.io import ReadOptions, Table
from invarep.io.cells import split_list

T = TypeVar("T")


def read_options(options: Options) -> ReadOptions:
    given = {k: v for k, v in options.given().items() if DECLARED[k].section == READING}
    if options.names is not None:
        given["names"] = tuple(split_list(options.names))
    given["missing"] = tuple(value for text in options.missing for value in split_list(text))
    return ReadOptions(**given, categorical=tuple(options.categorical))


def cluster(scheduler: str | None, terminal: Terminal) -> AbstractContextManager[None]:
    """A block in which work can be sent to this Dask scheduler, if there is one."""
    if scheduler is None:
        return nullcontext()
    try:
        from invarep.distributed.cluster import connect
    except ImportError as error:
        raise InputError(str(error).replace("invarep.distributed", "--scheduler")) from error
    terminal.progress("Connecting")
    return connect(scheduler)


@dataclass(frozen=True)
class Passes:
    table: Table
    terminal: Terminal
    on_cluster: bool

    def frames(self, stage: str, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        """Make one pass on this machine."""
        if self.table.n_rows * len(self.table.schema) <= BATCH_CELLS:
            self.terminal.progress(stage)
            yield pl.DataFrame([self._whole[name] for name in columns or self.table.schema])
            return
        done = 0
        self.terminal.progress(stage, done, self.table.n_rows)
        for frame in _joined(self.table.batches(columns)):
            yield frame
            done += frame.height
            self.terminal.progress(stage, done, self.table.n_rows)

    def on_workers(self, stage: str, work: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        """Make one pass on the cluster, with an item for each part of the table."""
        from invarep.distributed.cluster import map_in_order

        self.terminal.progress(stage, 0, len(items))
        for done, result in enumerate(map_in_order(work, items), 1):
            self.terminal.progress(stage, done, len(items))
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
