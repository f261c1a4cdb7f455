"""Covariances of cells that differ only as far as two halves of the rows confirm each other.

With few rows for each column, two sample covariances differ greatly by chance. Moving rows to undo
that would cost variance, and would leave on each group a mark that was not there before.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from invarep._typing import Array
from invarep.core.moments import Moments

RIDGE = 0.5
"""Times columns over rows: the share of each column's variance that is added to it."""

FLOOR = 1e-6
"""The share of its variance over all rows that a column has at least, in any cell."""

THIN = 0.01
"""With less than this share of the ridge's variance, the rows hardly vary in a direction."""

CONVINCING = 0.08
"""The cosine between the halves' differences from which the whole difference is believed."""


@dataclass(frozen=True)
class Halves:
    """The scatter of some rows about their own cells' means, in each of two halves of them."""

    scatters: Array  # (2, d, d)
    weights: Array  # (2,)

    @classmethod
    def of(cls, first: Moments, second: Moments) -> Self:
        scatters = np.array([first.scatter, second.scatter])
        return cls(scatters, np.array([first.weight, second.weight]))

    def __add__(self, other: Self) -> "Halves":
        return Halves(self.scatters + other.scatters, self.weights + other.weights)

    @property
    def covariance(self) -> Array:
        return self.scatters.sum(axis=0) / self.weights.sum()

    @property
    def covariances(self) -> Array:
        return self.scatters / self.weights[:, None, None]


def ridge(within: Array, total: Moments, n_rows: float) -> Array:
    """What to add to a covariance of so many rows. All but the floor vanishes as they grow."""
    variances = np.diag(total.scatter) / total.weight
    floor = FLOOR * np.where(variances > 0, variances, variances.max() or 1)
    return np.diag(RIDGE * len(variances) / n_rows * np.diag(within) + floor)


def onto_span(covariance: Array, added: Array) -> Array:
    """Nearly the projection onto the directions in which rows of this covariance vary."""
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(covariance + THIN * added), covariance)


def whitener(covariance: Array) -> Array:
    """The triangular W with W' covariance W = I."""
    return scipy.linalg.lapack.dtrtri(np.linalg.cholesky(covariance), lower=True)[0].T


def credence(part: Halves, whole: Halves, whitener: Array) -> float:
    """How much to believe of the difference between a part's covariance and the whole's, 0 to 1.

    Chance makes the two halves' differences orthogonal. They are opposed where rows have relatives
    in other groups, as translations do. Chance then cancels in the whole, so what is left is real.
    """
    if not part.weights.all() or np.array_equal(part.weights, whole.weights):
        return 0
    first, second = whitener.T @ (part.covariances - whole.covariances) @ whitener
    cosine = np.sum(first * second) / (np.linalg.norm(first) * np.linalg.norm(second) or 1)
    return min(float(cosine / CONVINCING) ** 2, 1)
