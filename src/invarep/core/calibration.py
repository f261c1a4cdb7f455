"""Turning ridge estimates of class indicators into probabilities."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import isotonic_regression

from invarep._typing import Array

MAX_BINS = 32

PRIOR_SPREAD = 0.1
"""How far a bin's rate may lie from the straight line, in standard deviations of the label."""


@dataclass(frozen=True)
class Calibration:
    """A rising, piecewise linear map for each class, from its score to its probability.

    A ridge score is already close to a probability, and a sigmoid would bend it out of shape. So
    the map is a straight line, corrected in bins as far as the rows bear a correction out.
    """

    knots: tuple[Array, ...]
    heights: tuple[Array, ...]
    shares: Array

    @classmethod
    def fit(cls, scores: Array, labels: Array, weights: Array, n_rows: float) -> Self:
        """Fit on centred scores (n, K) that were made without their own row's label."""
        maps = [_curve(u, labels == k, weights, n_rows) for k, u in enumerate(scores.T)]
        knots, heights = zip(*maps, strict=True)
        return cls(knots, heights, np.bincount(labels, weights, scores.shape[1]))

    def __call__(self, scores: Array) -> Array:
        p = np.column_stack(list(map(np.interp, scores.T, self.knots, self.heights)))
        p += np.hypot(p, 0.02 * self.shares + 1e-12)  # 2 max(p, 0), but keeping the rows' order
        return p / p.sum(axis=1, keepdims=True)


def _curve(u: Array, hits: Array, weights: Array, n_rows: float) -> tuple[Array, Array]:
    share = weights @ hits
    variance = max(share * (1 - share), 1e-12)
    centre = weights @ u
    spread = weights @ (u - centre) ** 2 + 1e-30
    # A negative slope is noise; a small positive one keeps the order of the rows.
    slope = max(weights @ ((u - centre) * hits) / spread, 0.01)

    def line(at: Array) -> Array:
        return share + slope * (at - centre)

    n_bins = int(np.clip(np.sqrt(n_rows * variance) / 2, 1, MAX_BINS))
    edges = _edges(u, weights, n_bins)
    bins = np.searchsorted(edges, u)
    mass = np.bincount(bins, weights)
    knots, rates = (np.bincount(bins, weights * v)[mass > 0] / mass[mass > 0] for v in (u, hits))
    mass = mass[mass > 0]
    trust = n_rows * mass / (n_rows * mass + PRIOR_SPREAD**-2)
    heights = isotonic_regression(line(knots) + trust * (rates - line(knots)), weights=mass).x
    heights = 0.95 * heights + 0.05 * line(knots)  # strictly rising
    # Past the outer knots the line goes on, for as far as any score could.
    ends = np.array([knots[0] - 10, knots[-1] + 10])
    beyond = heights[[0, -1]] + slope * np.array([-10, 10])
    return np.insert(ends, 1, knots), np.insert(beyond, 1, heights)


def _edges(u: Array, weights: Array, n_bins: int) -> Array:
    """Quantiles of a mixture of the rows and an even spread, so that a long tail gets bins too."""
    order = np.argsort(u)
    ordered = u[order]
    position = np.cumsum(weights[order]) + (ordered - ordered[0]) / (np.ptp(u) or 1)
    return ordered[np.searchsorted(position, position[-1] * np.arange(1, n_bins) / n_bins)]
