"""The rows themselves in whitened coordinates, for the steps that moments cannot serve."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from invarep._typing import Array
from invarep.core.chunks import TILE_ROWS, Matrix, in_parallel, slices
from invarep.core.features import FeatureMap
from invarep.core.ridge import Whitener

MAX_LEVERAGE = 0.99
"""A row that is alone in some direction would otherwise divide rounding error by zero."""


@dataclass(frozen=True)
class Whitened:
    """x -> R^-1 (phi(x) - mean). A ridge regression on phi is an inner product of these."""

    features: FeatureMap
    mean: Array
    whitener: Whitener
    dtype: str

    def chunks(self, x: Matrix) -> Iterator[tuple[slice, Array]]:
        whiten, mean = self.whitener.for_rows(self.dtype), self.mean.astype(self.dtype)

        def work(rows: slice) -> tuple[slice, Array]:
            phi = self.features(x[rows], self.dtype)
            phi -= mean
            return rows, whiten(phi)

        return in_parallel(work, slices(len(x), 4 * TILE_ROWS))

    def __call__(self, x: Matrix) -> Array:
        whitened = np.empty((len(x), self.features.width), self.dtype)
        for rows, chunk in self.chunks(x):
            whitened[rows] = chunk
        return whitened

    def leave_one_out(self, x: Matrix, cross: Array, targets: Array, shares: Array) -> Array:
        """Predict each row's centred targets by the ridge regression that never saw that row.

        `cross` is Cov(phi, targets), and `shares` is each row's part of the total weight. With
        leverage h, the prediction without the row is (fitted - h * target) / (1 - h).
        """
        directions = self.whitener.whiten(cross).astype(self.dtype)
        fitted, leverage = np.empty(targets.shape), np.empty(len(x))
        for rows, chunk in self.chunks(x):
            fitted[rows] = chunk @ directions
            leverage[rows] = np.einsum("ij,ij->i", chunk, chunk)
        h = np.minimum(leverage * shares, MAX_LEVERAGE)[:, None]
        return (fitted - h * targets) / (1 - h)
