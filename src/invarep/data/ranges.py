"""Where each numeric column lay in training, to notice a change of unit or of population."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from invarep._typing import Array

TAIL = 0.01
"""Left outside at each end. The extremes of a money column would hold it in any unit."""

FEWEST_VALUES = 50
"""Fewer do not show a range."""

MOST_ROWS, MOST_CELLS = 5_000, 500_000
"""A share of the rows is known well enough from this many."""


@dataclass(frozen=True)
class Ranges:
    """The median is set apart, so that a column of mostly zeros is judged by its other values."""

    median: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, numbers: Array, watched: Array | bool = True) -> Self:
        numbers = _some(numbers).astype(np.float64)
        (median,) = _quantiles(numbers, [0.5])
        numbers[numbers == median] = np.nan
        low, high = _quantiles(numbers, [TAIL, 1 - TAIL])
        watched = watched & (np.count_nonzero(~np.isnan(numbers), axis=0) >= FEWEST_VALUES)
        return cls(median, np.where(watched, low, -np.inf), np.where(watched, high, np.inf))

    def count(self, numbers: Array) -> tuple[Array, Array]:
        """For each column, about how many values lie outside, and how many were compared."""
        some = _some(numbers)
        compared = (some < self.median) | (some > self.median)
        outside = compared & ((some < self.low) | (some > self.high))
        scale = len(numbers) / max(len(some), 1)
        return outside.sum(axis=0) * scale, compared.sum(axis=0) * scale


def _some(numbers: Array) -> Array:
    most = int(np.clip(MOST_CELLS // max(numbers.shape[1], 1), 4 * FEWEST_VALUES, MOST_ROWS))
    if len(numbers) <= most:
        return numbers
    return numbers[np.sort(np.random.default_rng(0).choice(len(numbers), most, replace=False))]


def _quantiles(numbers: Array, shares: list[float]) -> Array:
    """Of each column's known values. `np.nanquantile` would loop over the columns."""
    last = np.maximum(np.count_nonzero(~np.isnan(numbers), axis=0) - 1, 0)
    places = np.rint(np.outer(shares, last)).astype(int)
    return np.take_along_axis(np.sort(numbers, axis=0), places, axis=0)
