"""Ranks for columns with heavy tails, where standardising squeezes nearly all rows together."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from numpy.typing import DTypeLike

from invarep._typing import Array
from invarep.core.arrays import interp, library
from invarep.core.features import FeatureMap

HEAVY_KURTOSIS = 8
"""A normal column has 3, and an exponential one 9."""

KNOTS = np.linspace(-3.5, 3.5, 29)
"""The normal scores near which a column's map is exact. Between them it is straight."""


@dataclass(frozen=True)
class NormalScores:
    """The rising map that gives one column the shape of a normal curve, at the same spread."""

    column: int
    values: Array
    scores: Array

    @classmethod
    def of(cls, x: Array, column: int, weights: Array) -> Self | None:
        """None if the column's tails are light, or it has only two values."""
        shares = weights / weights.sum()
        squares = (x[:, column] - shares @ x[:, column]) ** 2
        variance = shares @ squares
        if shares @ squares**2 <= HEAVY_KURTOSIS * variance**2:
            return None
        values, inverse = np.unique(x[:, column], return_inverse=True)
        if len(values) <= 2:
            return None
        mass = np.bincount(inverse, shares)
        scores = scipy.special.ndtri(np.clip(np.cumsum(mass) - mass / 2, 1e-9, 1 - 1e-9))
        above = np.searchsorted(scores, KNOTS)
        kept = np.unique(np.clip([above - 1, above], 0, len(values) - 1))
        scores -= mass @ scores
        scores *= np.sqrt(variance / (mass @ scores**2))
        return cls(column, values[kept].astype(np.float64), scores[kept])


@dataclass(frozen=True)
class Ranked(FeatureMap):
    """Another feature map, on the normal scores of some columns."""

    features: FeatureMap
    columns: tuple[NormalScores, ...]

    @property
    def width(self) -> int:
        return self.features.width

    def write(self, x: Array, out: Array) -> None:
        self.features.write(self._scores(x, out.dtype), out)

    def project(self, x: Array, coefficients: Array, dtype: DTypeLike) -> Array:
        return self.features.project(self._scores(x, coefficients.dtype), coefficients, dtype)

    def _scores(self, x: Array, dtype: DTypeLike) -> Array:
        scores = library(x).empty_like(x, dtype=dtype)
        scores[:] = x
        for own in self.columns:
            scores[:, own.column] = interp(x[:, own.column], own.values, own.scores)
        return scores
