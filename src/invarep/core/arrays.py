"""What lets a formula be written once for NumPy arrays and PyTorch tensors."""

import sys
from collections.abc import Callable
from types import ModuleType

import numpy as np

from invarep._typing import Array


def library(x: Array) -> ModuleType:
    """`numpy` for an array, and `torch` for a tensor."""
    return np if isinstance(x, np.ndarray) else sys.modules["torch"]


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
