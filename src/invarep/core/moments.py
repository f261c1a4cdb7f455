"""Weight, mean and centred cross-products: all that the closed form needs of the rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from invarep._typing import Array
from invarep.core.chunks import slices
from invarep.core.device import sum_on_device
from invarep.core.products import Writer, sum_products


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
        return self._joined(other.weight, other.mean, self.scatter + other.scatter)

    def __sub__(self, part: "Moments") -> "Moments":
        """The moments of the rows that remain when `part` is taken out."""
        return self._joined(-part.weight, part.mean, self.scatter - part.scatter)

    def covariance(
        self, rows: slice = slice(None), columns: slice = slice(None), dtype: DTypeLike = np.float64
    ) -> Array:
        scatter = self.scatter[rows, columns]
        return np.divide(scatter, self.weight, out=np.empty(scatter.shape, dtype))

    def mapped(self, linear: Callable[[Array], Array]) -> "Moments":
        """The moments of M row, where `linear(columns)` is M @ columns and may overwrite them."""
        return Moments(self.weight, linear(self.mean), linear(linear(self.scatter).T).T)

    def widened(self, positions: Array, width: int) -> "Moments":
        """Move the columns to `positions`, among new ones that were zero on all these rows."""
        mean, scatter = np.zeros(width), np.zeros((width, width))
        mean[positions] = self.mean
        scatter[np.ix_(positions, positions)] = self.scatter
        return Moments(self.weight, mean, scatter)

    def _joined(self, weight: float, mean: Array, scatter: Array) -> "Moments":
        """With rows of that weight and mean, given the scatter within both sets."""
        share, shift = weight / (self.weight + weight), mean - self.mean
        _add_outer(scatter, shift * (self.weight * share), shift)
        return Moments(self.weight + weight, self.mean + shift * share, scatter)


def pooled(parts: Iterable[Moments]) -> Moments:
    return reduce(add, parts)


def measure(
    write: Writer,
    folds: Sequence[Array],
    weights: Array | None,
    width: int,
    dtype: DTypeLike,
    device: Any = "cpu",
) -> list[Moments]:
    """Return the moments of each fold, holding only a chunk of the rows at a time.

    `write(index, out)` puts the rows with those indices in `out`, and a fold is an array of
    indices. On a PyTorch `device`, `out` is a tensor.
    """
    add_up = sum_products if device == "cpu" else partial(sum_on_device, device=device)
    centre, sums = add_up(write, folds, weights, width, dtype)
    return [_centred(products, centre) for products in sums]


def _centred(products: Array, centre: Array) -> Moments:
    weight, sums, scatter = float(products[0, 0]), products[0, 1:], products[1:, 1:]
    offset = sums / (weight or 1)
    _add_outer(scatter, -sums, offset)
    return Moments(weight, centre + offset, scatter)


def _add_outer(matrix: Array, left: Array, right: Array) -> None:
    """A few rows at a time, so that no second matrix is made."""
    for rows in slices(len(matrix), 32):
        matrix[rows] += left[rows, None] * right
