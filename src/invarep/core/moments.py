"""Weight, mean and centred cross-products: all that the closed form needs of the rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from numpy.typing import DTypeLike

from invarep._typing import Array
from invarep.core.chunks import TILE_ROWS, in_parallel, slices

CHUNK_ROWS = 4096
"""Rows in one product: enough for BLAS to reach full speed, few enough for float32 to sum."""


@dataclass(frozen=True)
class Moments:
    """Moments of some rows. `a + b` gives those of both sets of rows, exactly."""

    weight: float
    mean: Array  # (width,)
    scatter: Array  # (width, width): the weighted sum of (row - mean)(row - mean)'

    @classmethod
    def of(cls, rows: Array, weights: Array | None = None) -> "Moments":
        """Measure an array that is in memory, at its own precision."""

        def write(index: Array, out: Array) -> None:
            out[:] = rows[index]

        return measure(write, [np.arange(len(rows))], weights, rows.shape[1], rows.dtype)[0]

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        shift = other.mean - self.mean
        scatter = np.outer(shift * (self.weight * other.weight / weight), shift)
        scatter += self.scatter
        scatter += other.scatter
        return Moments(weight, self.mean + shift * (other.weight / weight), scatter)

    def __sub__(self, part: "Moments") -> "Moments":
        """The moments of the rows that remain when `part` is taken out."""
        return self + Moments(-part.weight, part.mean, -part.scatter)

    def covariance(self, rows: slice = slice(None), columns: slice = slice(None)) -> Array:
        return self.scatter[rows, columns] / self.weight

    def widened(self, positions: Array, width: int) -> "Moments":
        """Move the columns to `positions`, among new ones that were zero on all these rows."""
        mean, scatter = np.zeros(width), np.zeros((width, width))
        mean[positions] = self.mean
        scatter[np.ix_(positions, positions)] = self.scatter
        return Moments(self.weight, mean, scatter)


def pooled(parts: Iterable[Moments]) -> Moments:
    return reduce(add, parts)


def measure(
    write: Callable[[Array, Array], None],
    folds: Sequence[Array],
    weights: Array | None,
    width: int,
    dtype: DTypeLike,
) -> list[Moments]:
    """Return the moments of each fold, holding only a chunk of the rows at a time.

    `write(index, out)` puts the rows with those indices in `out`, and a fold is an array of
    indices. Products are taken in `dtype` on nearly centred rows, then added up in float64.
    """
    indices = np.concatenate(folds)
    centre = _rough_mean(write, indices, width, dtype)
    heaviest = 1.0 if weights is None else float(weights.max(initial=0))

    def product(piece: tuple[int, Array]) -> Array:
        _, index = piece
        block = np.empty((len(index), width + 1), dtype)
        for tile in slices(len(index), TILE_ROWS):
            write(index[tile], block[tile, :-1])
            block[tile, -1] = 1  # makes the product hold the column sums and the weight too
            block[tile] -= centre
            if weights is not None:
                block[tile] *= np.sqrt(weights[index[tile], None] / heaviest).astype(dtype)
        return block.T @ block

    pieces = [
        (number, index)
        for number, fold in enumerate(folds)
        if len(fold)
        for index in np.array_split(fold, -(-len(fold) // CHUNK_ROWS))
    ]
    sums = np.zeros((len(folds), width + 1, width + 1))
    for products, (number, _) in zip(in_parallel(product, pieces), pieces, strict=True):
        sums[number] += products
    return [_centred(total, centre[:-1], heaviest) for total in sums]


def _rough_mean(
    write: Callable[[Array, Array], None], indices: Array, width: int, dtype: DTypeLike
) -> Array:
    some = indices[:: len(indices) // TILE_ROWS + 1]
    block = np.zeros((len(some), width + 1), dtype)
    write(some, block[:, :-1])
    return block.sum(axis=0) / max(len(some), 1)


def _centred(products: Array, centre: Array, unit: float) -> Moments:
    if unit != 1:
        products *= unit
    weight, sums, scatter = float(products[-1, -1]), products[-1, :-1], products[:-1, :-1]
    offset = sums / (weight or 1)
    scatter -= np.outer(sums, offset)
    return Moments(weight, centre + offset, scatter)
