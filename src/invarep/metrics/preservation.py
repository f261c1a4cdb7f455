"""How much of X is still there in Z, which has the same rows, columns and units."""

import numpy as np

from invarep._typing import Array
from invarep.core.chunks import slices
from invarep.metrics.intervals import Estimate
from invarep.metrics.utility import explained

NEIGHBORS = 10
MOST_ROWS = 5000
"""Neighbours are sought among this many rows, evenly spaced, since the work is quadratic."""


def variance_kept(X: Array, Z: Array, weights: Array | None = None) -> Estimate:
    """1 - E|Z - X|^2 / E|X - E X|^2: 1 for X itself, and 0 for its mean in every row."""
    return explained(np.asarray(X, float), Z, np.ones(len(X)) if weights is None else weights)


def neighbors_kept(X: Array, Z: Array) -> float:
    """The share of a row's ten nearest rows in X that are among its ten nearest in Z."""
    step = -(-len(X) // MOST_ROWS)
    before, after = _nearest(X[::step]), _nearest(Z[::step])
    return float(np.mean((before[:, :, None] == after[:, None]).any(axis=2)))


def _nearest(rows: Array) -> Array:
    rows = rows - rows.mean(axis=0, dtype=float)
    squares, k = np.sum(rows**2, axis=1), min(NEIGHBORS, len(rows) - 1)

    def nearest(some: slice) -> Array:
        distances = squares - 2 * rows[some] @ rows.T
        np.fill_diagonal(distances[:, some], np.inf)
        return np.argpartition(distances, k)[:, :k].copy()

    return np.concatenate([nearest(some) for some in slices(len(rows), 1000)])
