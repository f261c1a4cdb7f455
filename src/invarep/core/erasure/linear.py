"""LEACE: the least affine change after which no column is correlated with the attribute.

Belrose et al. (2023), "LEACE: Perfect linear concept erasure in closed form".
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from invarep._typing import Array
from invarep.core.erasure.covariance import ridge, whitener
from invarep.core.moments import Moments

UNCORRELATED = 1e-8
"""A canonical correlation below this is rounding."""

CHEAP = 0.01
"""The share of the variance that may go to directions which chance could explain."""


@dataclass(frozen=True)
class LinearErasure:
    """x -> x - (x - mean) readers writers, an oblique projection along the rows of `writers`."""

    mean: Array  # (d,)
    readers: Array  # (d, k): the attribute's canonical variates, strongest first
    writers: Array  # (k, d)

    def __call__(self, x: Array, cells: Array | None = None) -> Array:
        return x - (x - self.mean) @ self.readers @ self.writers

    def only(self, directions: Array) -> Self:
        return replace(self, readers=self.readers[:, directions], writers=self.writers[directions])


@dataclass(frozen=True)
class Covariation:
    """All that a linear erasure needs of the rows."""

    x: Moments
    cross: Array  # (d, q): the covariance of x with the attribute's whitened columns
    n_rows: float  # independent ones

    def leace(self) -> LinearErasure:
        """As concept-erasure fits it, with the linear shrinkage of Bodnar, Gupta and Parolya."""
        C = self.x.covariance()
        d, trace = len(C), np.trace(C) or 1
        noise, departure = trace**2 / self.n_rows, np.sum(C**2) - trace**2 / d
        shrinkage = noise / max(departure, noise)
        return self._erasure((1 - shrinkage) * C + shrinkage * trace / d * np.eye(d))

    def worthwhile(self) -> LinearErasure:
        """Only the directions that stand out from chance, and others while they cost little."""
        C = self.x.covariance()
        erasure = self._erasure(C + ridge(C, self.x, self.n_rows))
        readers, lengths = erasure.readers, np.linalg.norm(erasure.writers, axis=1)

        # The bound on a Gaussian matrix's largest singular value. On whitened columns it finds a
        # shift along a narrow direction, and on the columns as they are, along a wide one.
        d, margin = len(C), np.sqrt(self.cross.shape[1]) + 1
        found = np.linalg.norm(readers.T @ self.cross, axis=1) * np.sqrt(self.n_rows)
        real = found > np.sqrt(d) + margin
        real |= found * lengths > np.sqrt(np.trace(C)) + np.sqrt(np.linalg.eigvalsh(C)[-1]) * margin

        costs = np.sum(readers * (C @ readers), axis=0) * lengths**2
        return erasure.only(real | (np.cumsum(costs * ~real) < CHEAP * np.trace(C)))

    def _erasure(self, covariance: Array) -> LinearErasure:
        W = whitener(covariance)
        directions, correlations, _ = np.linalg.svd(W.T @ self.cross, full_matrices=False)
        readers = W @ directions[:, correlations > UNCORRELATED]
        return LinearErasure(self.x.mean.copy(), readers, readers.T @ covariance)
