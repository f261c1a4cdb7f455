"""Arrays of NumPy or PyTorch, worked through in pieces that fit the cache, on all cores.

Where the two libraries differ, a function here lets a formula be written once for both.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import fields, is_dataclass, replace
from functools import cache, partial
from types import ModuleType
from typing import Any, Protocol, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from invarep._typing import Array

Part = TypeVar("Part")
Result = TypeVar("Result")


def library(x: Array) -> ModuleType:
    """`numpy` for an array, and `torch` for a tensor."""
    return np if isinstance(x, np.ndarray) else sys.modules["torch"]


def with_arrays(part: Any, convert: Callable[[Array], Any]) -> Any:
    """A fitted part with each of its arrays converted, always in the same order."""
    if isinstance(part, np.ndarray):
        return convert(part)
    if isinstance(part, tuple):
        return tuple(with_arrays(item, convert) for item in part)
    if is_dataclass(part) and not isinstance(part, type):
        own = {
            field.name: with_arrays(getattr(part, field.name), convert) for field in fields(part)
        }
        return replace(part, **own)
    return part


def beside(x: Array, part: Part) -> Part:
    """An array or a fitted part, on the device of `x`."""
    if (xp := library(x)) is np:
        return part
    return with_arrays(part, lambda array: xp.tensor(array, device=x.device))


def as_type(x: Any, dtype: Any) -> Array:
    return x.astype(dtype, copy=False) if library(x) is np else x.to(dtype)


def interp(x: Array, knots: Array, heights: Array) -> Array:
    """The straight lines through these points, and level beyond them."""
    if (xp := library(x)) is np:
        return np.interp(x, knots, heights)
    below = (xp.searchsorted(knots, x.ravel()) - 1).clip(0, len(knots) - 2)
    along = (x - knots[below]) / xp.diff(knots)[below].clip(min=1e-30)
    return heights[below] + along.clip(0, 1) * xp.diff(heights)[below]


def softmax(scores: Array) -> Array:
    """Along the last axis."""
    xp = library(scores)
    weights = xp.exp(scores - xp.amax(scores, axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def by_cell(function: Callable[[Array, int], Array], x: Array, cells: Array, count: int) -> Array:
    """Return `function(x[i], cells[i])` for each row, where the cells are numbered below `count`.

    Tensors go through every cell's function, since an exported graph has no shapes that depend
    on the data.
    """
    if library(x) is not np:
        return sum((cells == cell)[:, None] * function(x, cell) for cell in range(count))  # type: ignore[return-value]
    parts = [function(x[cells == cell], cell) for cell in range(count)]
    return np.concatenate(parts)[np.argsort(np.argsort(cells, kind="stable"))]


TILE_ROWS = 256
"""Rows whose features stay in the cache between one elementwise step and the next."""

BLOCK_CELLS = 4_000_000
"""Scores that are worked on at once. With a thousand groups, those of all rows are gigabytes."""

MAX_THREADS = 16
"""Each thread holds a chunk of features, so this bounds the memory."""

WIDE = 2000
"""From this many columns on, a factorisation gains more from BLAS's threads than they cost."""

_held: list[tuple[int, ExitStack]] = []
"""While BLAS is held to one thread: how many it had, and what gives them back."""


class Matrix(Protocol):
    """Rows that become a dense array only when asked for. An array is one."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice | Array, /) -> Array: ...


def slices(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def in_parallel(work: Callable[[Part], Result], pieces: Sequence[Part]) -> Iterator[Result]:
    """Yield `work(piece)` in order, on as many threads as BLAS would have used.

    BLAS spreads only the matrix products over the cores. Giving each core its own piece, with
    a single-threaded BLAS, spreads the cosines and the copying too.
    """
    threads = _threads() if len(pieces) > 1 and _owns_blas() else 1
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


@contextmanager
def serial_blas() -> Iterator[None]:
    """Leave the cores to `in_parallel`, unless the work turns out wide and calls `release_blas`.

    After each small product BLAS's threads spin on the cores, and NumPy and SciPy each have a set.
    """
    with ExitStack() as hold:
        if _owns_blas():
            _held.append((_threads(), hold))
            hold.callback(_held.pop)
            hold.enter_context(_blas().limit(limits=1))
        yield


def release_blas() -> None:
    while _held and _owns_blas():
        _held[-1][1].close()


def _owns_blas() -> bool:
    """The limit on BLAS may be global, so a caller that is one of many threads leaves it alone."""
    return threading.current_thread() is threading.main_thread()


def _threads() -> int:
    """What BLAS may use. Apple's Accelerate cannot be asked, so there the environment says."""
    if _held:
        return _held[-1][0]
    if libraries := _blas().info():
        return int(min(library["num_threads"] for library in libraries))
    asked = (os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"))
    return next((int(count) for count in asked if count.isdecimal()), os.cpu_count()) or 1


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
