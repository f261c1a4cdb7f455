"""Rows in memory, part of the way through an erasure, and what still tells their groups apart."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from invarep._typing import Array
from invarep.core.erasure.gaussian import GaussianTransport
from invarep.core.erasure.linear import Covariation
from invarep.core.moments import Moments

NOTICEABLE = 0.01
"""A squared correlation with the attribute. It gives a probe an AUC of about 0.555."""

SMALLEST_HALF = 50
"""In each half, for any step that the halves must justify."""

QUERIES, CANDIDATES, NEIGHBORS = 1500, 5000, 5
BINS = 16


@dataclass(frozen=True)
class CellSample:
    z: Array  # (rows, d), float32
    weights: Array  # (rows,), float32, with a mean near 1
    cells: Array  # (rows,)
    subjects: Array  # (rows,): numbered from 0
    in_first_half: Array  # (rows,): the same for all rows of a subject
    labels: Array  # (rows, q): the attribute's columns, whitened within classes
    classes: Array  # (cells,): each cell's class

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, rows: slice | Array) -> "CellSample":
        own = self.z, self.weights, self.cells, self.subjects, self.in_first_half, self.labels
        return CellSample(*[array[rows] for array in own] + [self.classes])

    def moved(self, z: Array) -> Self:
        return replace(self, z=z.astype(np.float32, copy=False))

    @property
    def can_be_halved(self) -> bool:
        return SMALLEST_HALF <= int(self.in_first_half.sum()) <= len(self) - SMALLEST_HALF

    def halves(self) -> tuple["CellSample", "CellSample"]:
        return self[self.in_first_half], self[~self.in_first_half]

    @cached_property
    def shares(self) -> Array:
        return self.weights / self.weights.sum(dtype=float)

    @cached_property
    def n_rows(self) -> float:
        return independent_rows(self.weights, self.subjects, self.cells)

    def transport(self, rng: np.random.Generator) -> GaussianTransport:
        """The Gaussian transport of these rows alone."""
        side = (rng.random(self.subjects.max() + 1) < 0.5)[self.subjects]

        def moments(rows: Array) -> Moments:
            return Moments.of(self.z[rows].astype(float), self.weights[rows])

        cells = (self.cells == cell for cell in range(len(self.classes)))
        halves = [(moments(rows & side), moments(rows & ~side)) for rows in cells]
        return GaussianTransport.of(halves, self.classes, self.n_rows)

    def covariation(self) -> Covariation:
        z = self.z.astype(float)
        moments = Moments.of(z, self.weights)
        cross = (z - moments.mean).T @ (self.labels * self.shares[:, None])
        return Covariation(moments, cross, self.n_rows)

    def reveals(self, columns: Array) -> Array:
        """Mark the columns that are correlated with the attribute, noticeably and beyond chance."""
        centred = columns - self.shares @ columns
        covariances = (self.labels * self.shares[:, None]).T @ centred
        explained = np.sum(covariances**2, axis=0) / (self.shares @ centred**2 + 1e-30)
        by_chance = (np.sqrt(self.labels.shape[1]) + 2) ** 2 / self.n_rows
        return explained > max(NOTICEABLE, by_chance)

    def telling_columns(self) -> Array:
        """Mark the columns of z whose histogram differs between groups, by a chi-squared test."""
        some = self[:: len(self) // CANDIDATES + 1]
        edges = np.sort(some.z, axis=0)[np.arange(1, BINS) * len(some) // BINS]
        labels = some.labels - some.shares @ some.labels
        weighted = (np.column_stack([np.ones(len(some)), labels]).T * some.shares).astype("float32")
        below = np.array([weighted @ (some.z <= edge) for edge in edges])
        totals = weighted.sum(axis=1)[None, :, None] + 0 * below[:1]
        bins = np.diff(below, axis=0, prepend=0, append=totals)  # (bins, 1 + labels, d)
        explained = np.sum(bins[:, 1:] ** 2 / np.maximum(bins[:, :1], 1e-4), axis=(0, 1))
        freedom = (BINS - 1) * labels.shape[1]
        chance, error = freedom / some.n_rows, np.sqrt(2 * freedom) / some.n_rows
        return explained > chance + max(NOTICEABLE, 5 * error)

    def clumping(self, rng: np.random.Generator) -> float:
        """How far a row's nearest neighbours in its class share its group, less 3 standard errors.

        It is below 0 by chance, and 1 if they all do. Copies and a subject's own rows do not count.
        """
        some = self[rng.permutation(len(self))[:CANDIDATES]]
        squares = np.sum(some.z**2, axis=1)
        distances = squares[:QUERIES, None] + squares - 2 * some.z[:QUERIES] @ some.z.T

        def same(values: Array) -> Array:
            return values[:QUERIES, None] == values

        eligible = same(self.classes[some.cells]) & ~same(some.subjects)
        eligible &= distances > 1e-5 * squares[:QUERIES, None]
        alike = eligible & same(some.cells)
        chance = alike.sum(axis=1) / np.maximum(eligible.sum(axis=1), 1)
        nearest = np.argpartition(np.where(eligible, distances, np.inf), NEIGHBORS)[:, :NEIGHBORS]
        excess = np.take_along_axis(alike, nearest, axis=1).mean(axis=1) - chance
        error = excess.std() * np.sqrt(2 / len(excess))  # mutual neighbours are counted twice
        return float((excess.mean() - 3 * error) / max(1 - chance.mean(), 1e-9))


def independent_rows(weights: Array, subjects: Array, cells: Array) -> float:
    """Kish's effective number of rows, with a subject's rows in one cell counted as copies."""
    _, units = np.unique(subjects * (cells.max() + 1) + cells, return_inverse=True)
    totals = np.bincount(units, weights)
    return float(totals.sum() ** 2 / np.sum(totals**2))
