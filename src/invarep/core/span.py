"""Fewer features, with the same solution, for a table that has far more columns than rows.

A ridge regression's coefficients lie in the span of its rows. A fit may therefore work in a basis
of that span, and then costs the square of the rows and not that of the columns.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from invarep._typing import Array
from invarep.core.features import FeatureMap, Linear, Stacked
from invarep.core.projection import Projection

FEW_COLUMNS = 512
"""So many cost too little to be worth a change of basis."""


@dataclass(frozen=True)
class Spanned(FeatureMap):
    """phi(x) = line(x) @ basis."""

    line: Linear
    basis: Array  # (columns, rows), orthonormal

    @property
    def width(self) -> int:
        return self.basis.shape[1]

    def write(self, x: Array, out: Array) -> None:
        out[:] = self.line(x) @ self.basis

    def project(self, x: Array, coefficients: Array, dtype: DTypeLike) -> Array:
        return self(x, coefficients.dtype) @ coefficients


def narrowed(features: FeatureMap, x: Array) -> FeatureMap:
    """Cut a wide linear part down to the span of these rows, which must be all that are fitted."""
    if isinstance(features, Stacked):
        return Stacked(tuple(narrowed(part, x) for part in features.parts))
    if isinstance(features, Linear) and features.width > max(2 * len(x), FEW_COLUMNS):
        return Spanned(features, np.linalg.qr(features(x).T)[0])
    return features


def widened(projection: Projection) -> Projection:
    """The same function, of the features as they were before `narrowed`."""
    features, columns = _widened(
        projection.features, np.column_stack([projection.mean, projection.coefficients])
    )
    return Projection(features, columns[:, 0].copy(), columns[:, 1:], projection.dtype)


def _widened(features: FeatureMap, columns: Array) -> tuple[FeatureMap, Array]:
    if isinstance(features, Stacked):
        blocks = np.split(columns, np.cumsum([part.width for part in features.parts])[:-1])
        parts, widened_blocks = zip(*map(_widened, features.parts, blocks), strict=True)
        return Stacked(parts), np.vstack(widened_blocks)
    if isinstance(features, Spanned):
        return features.line, features.basis @ columns
    return features, columns
