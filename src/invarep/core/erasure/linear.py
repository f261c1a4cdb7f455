"""LEACE: the least affine change after which no column is correlated with the attribute.

Belrose et al. (2023), "LEACE: Perfect linear concept erasure in closed form".
"""

from dataclasses import dataclass, replace
from functools import cached_property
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

    def significant(self) -> LinearErasure:
        """Only the directions that stand out from chance."""
        return self._ridged.only(self._is_real)

    def cheap(self) -> LinearErasure:
        """The strongest directions, for as long as they cost little."""
        return self._ridged.only(np.cumsum(self._costs) < CHEAP)

    def worthwhile(self) -> LinearErasure:
        """The significant directions, and the cheap ones among the rest."""
        real = self._is_real
        return self._ridged.only(real | (np.cumsum(self._costs * ~real) < CHEAP))

    @cached_property
    def _ridged(self) -> LinearErasure:
        C = self.x.covariance()
        return self._erasure(C + ridge(C, self.x, self.n_rows))

    @property
    def _is_real(self) -> Array:
        """By the bound on a Gaussian matrix's largest singular value.

        On whitened columns it finds a shift along a narrow direction, and on the columns as they
        are, along a wide one.
        """
        C, erasure = self.x.covariance(), self._ridged
        margin = np.sqrt(self.cross.shape[1]) + 1
        found = np.linalg.norm(erasure.readers.T @ self.cross, axis=1) * np.sqrt(self.n_rows)
        wide = np.sqrt(np.trace(C)) + np.sqrt(np.linalg.eigvalsh(C)[-1]) * margin
        lengths = np.linalg.norm(erasure.writers, axis=1)
        return (found > np.sqrt(len(C)) + margin) | (found * lengths > wide)

    @property
    def _costs(self) -> Array:
        """The share of the variance that each direction takes with it."""
        C, readers, writers = self.x.covariance(), self._ridged.readers, self._ridged.writers
        moves = np.sum(readers * (C @ readers), axis=0) * np.sum(writers**2, axis=1)
        return moves / (np.trace(C) or 1)

    def _erasure(self, covariance: Array) -> LinearErasure:
        W = whitener(covariance)
        left, correlations, right = np.linalg.svd(W.T @ self.cross, full_matrices=False)
        kept = correlations > UNCORRELATED
        # Made from `cross`, the writers leave a constant column exactly as it is. Rounding would
        # write the erased variates there, tiny but legible.
        writers = right[kept] @ self.cross.T / correlations[kept, None]
        return LinearErasure(self.x.mean.copy(), W @ left[:, kept], writers)
