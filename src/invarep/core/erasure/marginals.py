"""Matching the groups in single columns, where a tree would still tell them apart.

Many columns are often exactly 0: those after a ReLU, blank pixels, and the dead units of a sentence
model. An affine map sends that 0 to a place of each cell's own. However near those places are, one
split finds them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from invarep._limits import FEWEST_ROWS
from invarep._typing import Array
from invarep.core.arrays import by_cell, cast, library
from invarep.core.erasure.sample import CellSample

SHARES = np.linspace(0, 1, 33)
"""The quantiles at which a column's map is exact. Between them it is straight."""

TIED = 1e-5
"""Values that differ by a smaller share of a column's largest differ only by rounding."""


@dataclass(frozen=True)
class MarginalTransport:
    """z_j -> the value at its rank in its cell, in the barycentre of the cells' columns j of x."""

    columns: Array  # (m,)
    knots: Array  # (cells, quantiles, m): of z
    heights: Array  # (cells, quantiles, m): of the barycentre

    @classmethod
    def fit(cls, original: CellSample, z: Array, cells: Array, columns: Array) -> Self:
        """`z` holds the same rows, each moved as one of these `cells`."""
        weights, classes = original.weights, original.classes
        knots = _quantiles(z[:, columns], weights, cells, classes)
        own = _quantiles(original.z[:, columns], weights, original.cells, classes)
        shares = (classes[:, None] == classes) * np.bincount(original.cells, weights, len(classes))
        shares += np.eye(len(classes)) * 1e-9  # for a class without rows
        heights = np.tensordot(shares / shares.sum(axis=1, keepdims=True), own, 1)

        # A value that spans several quantiles goes to the middle one, and so does all that is near.
        margin = TIED * np.abs(knots).max(axis=1, keepdims=True)
        first = (knots[:, None] < (knots - margin)[:, :, None]).sum(axis=2)
        last = (knots[:, None] <= (knots + margin)[:, :, None]).sum(axis=2) - 1
        heights = np.take_along_axis(heights, (first + last) // 2, axis=1)
        place = np.arange(len(SHARES))[:, None]
        knots += margin * ((place == last) * 1.0 - (place == first)) / 2
        return cls(columns, knots.astype(np.float32), heights.astype(np.float32))

    def __call__(self, z: Array, cells: Array) -> Array:
        matched = z + 0
        matched[:, self.columns] = by_cell(self._match, z[:, self.columns], cells, len(self.knots))
        return matched

    def _match(self, z: Array, cell: int) -> Array:
        knots, heights = self.knots[cell], self.heights[cell]
        each = library(z).arange(z.shape[1], device=z.device)
        below = (z[:, None] > knots[1:-1]).sum(1)
        start, low = knots[below, each], heights[below, each]
        along = (z - start) / (knots[below + 1, each] - start).clip(min=1e-30)
        return cast(low + along.clip(0, 1) * (heights[below + 1, each] - low), z.dtype)


def has_ties(x: Array) -> Array:
    """Mark the columns in which one value spans two of the quantiles."""
    return (np.diff(np.quantile(x, SHARES, 0, method="lower"), axis=0) == 0).any(axis=0)


def _quantiles(values: Array, weights: Array, cells: Array, classes: Array) -> Array:
    """(cells, quantiles, columns). A cell with too few rows takes its class's, or everyone's."""

    def of(cell: int) -> Array:
        choices = cells == cell, classes[cells] == classes[cell]
        rows = next((rows for rows in choices if rows.sum() >= FEWEST_ROWS), slice(None))
        return np.quantile(values[rows], SHARES, 0, weights=weights[rows], method="inverted_cdf")

    return np.array([of(cell) for cell in range(len(classes))], float)
