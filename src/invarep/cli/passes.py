"""Passes over a table, on this machine or on a cluster, with their progress."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from typing import Protocol, TypeVar

import polars as pl

from invarep._errors import InputError
from invarep.cli.roles import Roles
from invarep.data.rows import BATCH_CELLS, BATCH_ROWS, Batches, Rows, Source
from invarep.io import Part, Table

T = TypeVar("T")

PART_STRIDE = 2**32
"""More rows than any part has, so that parts can be numbered before their sizes are known."""


class Progress(Protocol):
    def __call__(self, stage: str, done: int = 0, total: int | None = None) -> None: ...


@dataclass(frozen=True)
class Work:
    """Where the work runs, and who is told how far it is."""

    progress: Progress
    on_cluster: bool = False


@contextmanager
def working(progress: Progress, scheduler: str | None) -> Iterator[Work]:
    if scheduler is None:
        yield Work(progress)
        return
    try:
        from invarep.distributed import connect
    except ImportError as error:
        raise InputError(str(error).replace("invarep.distributed", "--scheduler")) from error

    progress("Connecting")
    with connect(scheduler):
        yield Work(progress, on_cluster=True)


def on_workers(
    function: Callable[..., T], items: Sequence[object], stage: str, progress: Progress
) -> Iterator[T]:
    from invarep.distributed import map_in_order

    progress(stage, 0, len(items))
    for done, result in enumerate(map_in_order(function, items), 1):
        progress(stage, done, len(items))
        yield result


@dataclass(frozen=True)
class Passes:
    table: Table
    work: Work

    def frames(self, stage: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Make one pass on this machine."""
        if self.table.n_rows * len(self.table.schema) <= BATCH_CELLS:
            self.work.progress(stage)
            yield pl.DataFrame([self._whole[name] for name in columns])
            return
        done = 0
        self.work.progress(stage, done, self.table.n_rows)
        for frame in _joined(self.table.batches(columns)):
            yield frame
            done += frame.height
            self.work.progress(stage, done, self.table.n_rows)

    def map(self, stage: str, function: Callable[[pl.DataFrame, int], T]) -> Iterator[T]:
        """Call `function` on each batch, and a position from which its rows can be numbered."""
        if self.work.on_cluster:
            parts = list(enumerate(self.table.parts()))
            yield from on_workers(partial(_on_part, function), parts, stage, self.work.progress)
            return
        start = 0
        for frame in self.frames(stage, list(self.table.schema)):
            yield function(frame, start)
            start += frame.height

    def source(self, roles: Roles) -> Source:
        """The rows that take part, numbered from 0 in the order of the file."""
        if self.work.on_cluster:
            from invarep.distributed import Partitions

            self.work.progress("Fitting on the cluster")
            return Partitions.of([partial(_load_rows, roles, part) for part in self.table.parts()])
        numbers = count(1)

        def read() -> Iterator[Rows]:
            start = 0
            for frame in self.frames(f"Fitting, pass {next(numbers)}", roles.columns):
                rows = roles.rows(roles.select(frame)[0], start)
                start += len(rows)
                yield from rows.batches()
            self.work.progress("Solving")

        return Batches(read)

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


def _on_part(function: Callable[[pl.DataFrame, int], T], numbered: tuple[int, Part]) -> T:
    number, part = numbered
    return function(part.load(), number * PART_STRIDE)


def _load_rows(roles: Roles, part: Part) -> Rows:
    return roles.rows(roles.select(part.load(roles.columns))[0])
