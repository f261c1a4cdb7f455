"""Random features of a whitened z, whose covariance with s witnesses a difference in shape.

They are drawn afresh at every step of a descent, which would learn to fool any fixed set.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from invarep._typing import Array

WAVES_A_COLUMN, FEWEST_WAVES, MOST_WAVES = 6, 20, 192

BALLS_A_COLUMN, MOST_BALLS = 16, 96
SMALLEST_SHARE, LARGEST_SHARE = 0.01, 0.1
"""Of the rows, in one neighbourhood."""

REFERENCE_ROWS = 512
"""A neighbourhood's radius is a quantile of the distances to this many rows."""


def fastest_frequency(r: int) -> float:
    """In radians per standard deviation. The more columns, the coarser the shapes that show."""
    return 3 + 9 / r**0.5


def draw_frequencies(r: int, rng: np.random.Generator) -> Array:
    """(r, m): random directions, with lengths evenly spread. Slower waves repeat the moments."""
    count = int(np.clip(WAVES_A_COLUMN * r, FEWEST_WAVES, MOST_WAVES))
    lengths = 1 + (fastest_frequency(r) - 1) * (np.arange(count) + rng.random()) / count
    directions = rng.standard_normal((r, count))
    return directions * (lengths / np.linalg.norm(directions, axis=0))


def fourier_features(z: Array, frequencies: Array) -> tuple[Array, Array]:
    angles = np.dot(z, frequencies.astype(z.dtype))
    return np.cos(angles), np.sin(angles, out=angles)


@dataclass(frozen=True)
class Neighbourhoods:
    """Balls with soft edges around random rows. They find clusters, which waves hardly do."""

    centres: Array  # (m, r)
    radii: Array  # (m,), squared
    edges: Array  # (m,): how far the squared distance goes while membership falls off

    @classmethod
    def draw(cls, z: Array, weights: Array, rng: np.random.Generator) -> Self:
        count = min(BALLS_A_COLUMN * z.shape[1], MOST_BALLS)
        rows = z[rng.choice(len(z), count + REFERENCE_ROWS, p=weights)]
        centres, others = np.split(rows, [count])
        distances = np.sort(squared_distances(centres, others), axis=1)
        shares = np.geomspace(SMALLEST_SHARE, LARGEST_SHARE, count)
        ranks = (shares * REFERENCE_ROWS * np.array([[0.5], [1], [2]])).astype(int)
        half, radii, double = distances[np.arange(count), ranks]
        return cls(centres, radii, 0.3 * (double - half) + 0.05)  # a sharp edge gives wild steps

    def memberships(self, z: Array) -> Array:
        """(rows, m): the logistic function of the distance inside each edge."""
        outside = squared_distances(z, self.centres)
        outside -= self.radii
        outside /= 2 * self.edges
        return 0.5 - 0.5 * np.tanh(outside, out=outside)

    def pull_back(self, z: Array, memberships: Array, slopes: Array) -> Array:
        """From a gradient by the memberships to one by z."""
        by_distance = slopes * memberships * (memberships - 1) / self.edges
        return 2 * (z * by_distance.sum(axis=1, keepdims=True) - by_distance @ self.centres)


def squared_distances(a: Array, b: Array) -> Array:
    distances = np.dot(a, -2 * b.T)
    distances += np.einsum("ij,ij->i", a, a)[:, None]
    distances += np.einsum("ij,ij->i", b, b)
    return np.maximum(distances, 0, out=distances)
