"""Sums of regression trees, evaluated by table look-ups and not by walking down each tree.

A leaf is a box, so each column by itself rules some leaves out. A table for each column holds the
leaves that a value leaves open, one to a bit, and the only bit of a tree that survives all the
columns is the row's leaf. This is the idea of QuickScorer (Lucchese et al., 2015).
"""

from dataclasses import dataclass

import numpy as np

from invarep._typing import Array
from invarep.core.chunks import TILE_ROWS, in_parallel, slices

WORD = 32
"""Leaves in one mask. A larger tree takes several, and the spare bits are leaves worth 0."""


@dataclass(frozen=True)
class Grove:
    """Some trees. Its tables grow with the square of their number, so a forest has several."""

    columns: Array  # those that the trees split on
    starts: Array  # (columns + 1,): where each column's part of `edges` and `masks` begins
    edges: Array  # (bins,): each bin's upper end. A column's last two are infinity and NaN
    masks: Array  # (bins, words), uint32
    values: Array  # (words, WORD + 1): of the leaves, and then 0 for an empty mask

    def __call__(self, x: Array) -> Array:
        """The sum of the trees, for x of shape (rows, columns)."""
        open_leaves = np.full((len(x), len(self.values)), 2**WORD - 1, np.uint32)
        for column, start, stop in zip(self.columns, self.starts, self.starts[1:], strict=False):
            bins = np.searchsorted(self.edges[start:stop], x[:, column])
            open_leaves &= self.masks[start + bins]
        first_open = np.bitwise_count(~open_leaves & (open_leaves - 1))  # its trailing zeros
        places = first_open + np.arange(0, self.values.size, WORD + 1)
        return self.values.take(places).sum(axis=1)


@dataclass(frozen=True)
class Forest:
    """One sum of trees for each output."""

    outputs: tuple[tuple[Grove, ...], ...]

    def __call__(self, x: Array) -> Array:
        def evaluate(rows: slice) -> Array:
            tile = np.asfortranarray(x[rows])
            return np.column_stack([sum(grove(tile) for grove in own) for own in self.outputs])

        tiles = in_parallel(evaluate, slices(len(x), 8 * TILE_ROWS))
        return np.vstack([np.empty((0, len(self.outputs))), *tiles])
