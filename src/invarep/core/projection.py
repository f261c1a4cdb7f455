"""A fitted function of the rows: linear in their features."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from invarep._typing import Array
from invarep.core.chunks import TILE_ROWS, Matrix, in_parallel, slices
from invarep.core.features import FeatureMap


@dataclass(frozen=True)
class Projection:
    """z = (phi(x) - mean) @ coefficients."""

    features: FeatureMap
    mean: Array  # (D,)
    coefficients: Array  # (D, r)
    dtype: str  # the precision at which the features were fitted

    def __post_init__(self) -> None:
        # One layout, so that BLAS rounds alike before and after a model is saved.
        object.__setattr__(self, "coefficients", np.ascontiguousarray(self.coefficients))

    @property
    def width(self) -> int:
        return self.coefficients.shape[1]

    def __call__(self, x: Matrix) -> Array:
        def project(rows: slice) -> Array:
            return self.features.project(x[rows], self.coefficients, self.dtype)

        z = np.empty((len(x), self.width))
        tiles = slices(len(x), 2 * TILE_ROWS)
        for values, rows in zip(in_parallel(project, tiles), tiles, strict=True):
            z[rows] = values
        z -= self.mean @ self.coefficients
        return z

    def roughly(self, x: Matrix) -> Iterator[tuple[slice, Array]]:
        """Yield z tile by tile, at the precision of the fit. Faster, and enough for training."""
        coefficients = self.coefficients.astype(self.dtype)
        offset = (self.mean @ self.coefficients).astype(self.dtype)

        def project(rows: slice) -> tuple[slice, Array]:
            z = self.features.project(x[rows], coefficients, self.dtype)
            z -= offset
            return rows, z

        return in_parallel(project, slices(len(x), 4 * TILE_ROWS))
