"""Each cell as a Gaussian: which cell a row is from, and the least move onto their barycentre."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Self

import numpy as np
import scipy

from invarep._typing import Array
from invarep.core.arrays import by_cell, library
from invarep.core.erasure.covariance import Halves, credence, onto_span, ridge, whitener
from invarep.core.moments import Moments, pooled

NEVER = -1e30
"""The score of a cell without rows. It is finite, since a caller may still name that cell."""


@dataclass(frozen=True)
class GaussianTransport:
    """T_c(x) = (x - means[c]) maps[c] + centres[c], the optimal transport of cell c."""

    means: Array  # (cells, d)
    centres: Array  # (cells, d): the mean of the cell's class
    maps: Array  # (cells, d, d)
    whiteners: Array  # (cells, d, d)
    log_peaks: Array  # (cells,): of the cell's share times its density at its mean

    @classmethod
    def of(cls, halves: Sequence[tuple[Moments, Moments]], classes: Array, n_rows: float) -> Self:
        """From each cell's moments in two halves of the rows, and each cell's class."""
        cells = [first + second for first, second in halves]
        means, weights = np.array([c.mean for c in cells]), np.array([c.weight for c in cells])
        centres, log_peaks = np.zeros_like(means), np.full(len(cells), NEVER)
        scatters = [Halves.of(*pair) for pair in halves]
        within = reduce(add, scatters).covariance
        added = ridge(within, pooled(cells), n_rows / len(cells))

        # Rows often lie in a plane, as after a layer norm. The ridge would tilt it differently for
        # each cell, and a row's plane would then give its cell away.
        span, identity = onto_span(within, added), np.eye(len(within), dtype=np.float32)
        maps = np.tile(identity, (len(cells), 1, 1))
        whiteners = np.zeros_like(maps)
        for members, covariances in _covariances(scatters, classes, added):
            shares = weights[members] / weights[members].sum()
            centres[members] = shares @ means[members]
            for cell, C, image in zip(
                members, covariances, _images(covariances, shares), strict=True
            ):
                W = whitener(C)
                whiteners[cell], maps[cell] = W, identity + (W @ image - identity) @ span
                log_peaks[cell] = np.log(weights[cell]) + np.log(np.diag(W)).sum()
        means, centres, log_peaks = (
            array.astype(np.float32) for array in (means, centres, log_peaks - log_peaks.max())
        )
        return cls(means, centres, maps, whiteners, log_peaks)

    @property
    def n_cells(self) -> int:
        return self.means.shape[0]

    def scores(self, x: Array) -> Array:
        """log P(x, cell), up to a constant: quadratic discriminant analysis."""
        whitened = ((x - self.means[c]) @ self.whiteners[c] for c in range(self.n_cells))
        return self.log_peaks - library(x).stack([(w**2).sum(-1) for w in whitened], -1) / 2

    def move(self, x: Array, cell: int) -> Array:
        return (x - self.means[cell]) @ self.maps[cell] + self.centres[cell]

    def __call__(self, x: Array, cells: Array) -> Array:
        return by_cell(self.move, x, cells, self.n_cells)


def _covariances(
    cells: Sequence[Halves], classes: Array, added: Array
) -> Iterator[tuple[Array, list[Array]]]:
    """Yield each class's cells that have rows, and their covariances.

    A cell's is shrunk towards its class's, and a class's towards that within all cells.
    """
    everyone = reduce(add, cells)

    def shrunk(parts: list[Halves], whole: Halves, common: Array) -> list[Array]:
        W = whitener(common)
        return [common + credence(p, whole, W) * (p.covariance + added - common) for p in parts]

    filled = np.array([cell.weights.any() for cell in cells])
    members = [np.flatnonzero(filled & (classes == c)) for c in np.unique(classes[filled])]
    wholes = [reduce(add, (cells[cell] for cell in own.tolist())) for own in members]
    commons = shrunk(wholes, everyone, everyone.covariance + added)
    for own, whole, common in zip(members, wholes, commons, strict=True):
        yield own, shrunk([cells[cell] for cell in own.tolist()], whole, common)


def _images(covariances: Sequence[Array], shares: Array) -> list[Array]:
    """For each covariance L L', where its whitened axes go in the Wasserstein barycentre B B'.

    The optimal map is L'^-1 Q B', where the rotation Q brings L nearest to B, and B is the mean of
    the L Q (generalised Procrustes analysis). One round from the mean covariance comes within a
    per cent of the least cost. Unlike the formula in matrix square roots, this matches the
    covariances exactly however far apart the columns' scales are.
    """
    factors = np.linalg.cholesky(covariances)
    start = np.linalg.cholesky(np.tensordot(shares, covariances, 1))
    rotations = np.array([scipy.linalg.orthogonal_procrustes(L, start)[0] for L in factors])
    B = np.tensordot(shares, factors @ rotations, 1)
    return list(rotations @ B.T)
