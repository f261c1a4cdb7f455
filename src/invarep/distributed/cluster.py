"""Passes over rows that the workers hold or load."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, islice
from operator import add
from typing import Any, Self, TypeVar

from dask.base import compute
from dask.delayed import Delayed, delayed
from distributed import Client, get_client

from invarep._errors import InputError
from invarep.data.rows import Batches, Rows, S, Source, no_rows_error

FAN_IN = 4
"""Summaries added in one task. Each may hold several width-by-width matrices."""

T = TypeVar("T")


@dataclass(frozen=True)
class Partitions(Source):
    """Rows that the workers load anew on each pass, so that a lost worker loses nothing."""

    parts: tuple[Delayed, ...]

    @classmethod
    def of(cls, loaders: Iterable[Callable[[], Rows]]) -> Self:
        parts = [delayed(load)() for load in loaders]
        return cls.numbered(parts, compute(*map(delayed(len), parts)))

    @classmethod
    def numbered(cls, parts: Sequence[Delayed], lengths: Sequence[int]) -> Self:
        starts = accumulate(lengths, initial=0)
        return cls(tuple(map(delayed(_numbered), parts, starts, lengths)))

    def reduce(self, summarise: Callable[[Rows], S]) -> S:
        shared = delayed(partial(_summarise, summarise))
        level = [shared(part) for part in self.parts]
        while len(level) > 1:
            level = [delayed(_add)(*level[i : i + FAN_IN]) for i in range(0, len(level), FAN_IN)]
        if not level or (total := level[0].compute()) is None:
            raise no_rows_error()
        return total

    def where(self, select: Callable[[Rows], Rows]) -> Source:
        return Partitions(tuple(map(delayed(select), self.parts)))


@contextmanager
def connect(address: str) -> Iterator[None]:
    """Run what follows on the cluster whose scheduler is at `address`."""
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address!r}. Check the address, which looks like "
            "tcp://host:8786, and that the scheduler is running."
        ) from error
    with client:
        yield


def map_in_order(function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """Yield `function(item)` from the workers, running only a few items ahead."""
    client = get_client()
    futures = (client.submit(function, item, pure=False) for item in items)
    ahead = list(islice(futures, 2 * max(sum(client.nthreads().values()), 1)))
    while ahead:
        ahead.extend(islice(futures, 1))
        yield ahead.pop(0).result()


def _numbered(rows: Rows, start: int, length: int) -> Rows:
    if len(rows) != length:
        raise InputError(
            f"A partition had {length:,} rows in one pass and {len(rows):,} in the next. Persist "
            "the frame, or wait until its files are complete."
        )
    return replace(rows, positions=range(start, start + length))


def _summarise(summarise: Callable[[Rows], S], rows: Rows) -> S | None:
    return Batches(rows.batches).reduce(summarise) if len(rows) else None


def _add(*summaries: S | None) -> S | None:
    present = [summary for summary in summaries if summary is not None]
    return reduce(add, present) if present else None
