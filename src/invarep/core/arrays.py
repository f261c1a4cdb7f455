"""What lets a formula be written once for NumPy arrays and PyTorch tensors."""

import sys
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from invarep._typing import Array

Part = TypeVar("Part")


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


def cast(x: Any, dtype: Any) -> Array:
    return x.astype(dtype, copy=False) if library(x) is np else x.to(dtype)


def cos(angles: Array, dtype: Any) -> Array:
    """To the precision of `dtype` or better. An array is overwritten."""
    xp = library(angles)
    return np.cos(angles, dtype=dtype, out=angles) if xp is np else xp.cos(angles)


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
