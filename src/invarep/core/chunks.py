"""Working through rows in pieces that fit the cache, on all cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from operator import call
from typing import Protocol, TypeVar, cast

from threadpoolctl import ThreadpoolController

from invarep._typing import Array

TILE_ROWS = 256
"""Rows whose features stay in the cache between one elementwise step and the next."""

BLOCK_CELLS = 4_000_000
"""Scores that are worked on at once. With a thousand groups, those of all rows are gigabytes."""

MAX_THREADS = 16
"""Each thread holds a chunk of features, so this bounds the memory."""

Piece = TypeVar("Piece")
Result = TypeVar("Result")


class Matrix(Protocol):
    """Rows that become a dense array only when asked for. An array is one."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice | Array, /) -> Array: ...


def slices(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def in_parallel(work: Callable[[Piece], Result], pieces: Sequence[Piece]) -> Iterator[Result]:
    """Yield `work(piece)` in order, on as many threads as BLAS would have used.

    BLAS spreads only the matrix products over the cores. Giving each core its own piece, with
    a single-threaded BLAS, spreads the cosines and the copying too. The limit on BLAS may be
    global, so a caller that is itself one of many threads is left alone.
    """
    shared_out = len(pieces) > 1 and threading.current_thread() is threading.main_thread()
    threads = _threads() if shared_out else 1
    if threads == 1:
        yield from map(work, pieces)
        return
    workers = min(threads, len(pieces), MAX_THREADS)
    # MKL and OpenMP keep a limit for each thread, so each worker sets its own as well.
    limit = partial(_blas().limit, limits=threads // workers)
    with limit(), ThreadPoolExecutor(workers, initializer=limit) as pool:
        running: deque[Future[Result]] = deque()
        for piece in pieces:
            running.append(pool.submit(work, piece))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def together(first: Callable[[], Piece], second: Callable[[], Result]) -> tuple[Piece, Result]:
    """Return both results, from two threads if there are as many."""
    one, other = in_parallel(call, [first, second])
    return cast("Piece", one), cast("Result", other)


def _threads() -> int:
    """What BLAS may use. Apple's Accelerate cannot be asked, so there the environment says."""
    if libraries := _blas().info():
        return int(min(library["num_threads"] for library in libraries))
    asked = (os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"))
    return next((int(count) for count in asked if count.isdecimal()), os.cpu_count()) or 1


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
