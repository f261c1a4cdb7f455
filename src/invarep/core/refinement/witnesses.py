"""Random features of a whitened z, whose covariance with s witnesses a difference in shape.

They are drawn afresh at every step of a descent, which would learn to fool any fixed set.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from invarep._typing import Array

N_WITNESSES = 64
"""Frequencies, and as many neighbourhoods."""

HIGHEST_FREQUENCY = 6
"""In radians per standard deviation. Those under 1 would only repeat the first two moments."""

SMALLEST_SHARE, LARGEST_SHARE = 0.01, 0.1
"""Of the rows, in one neighbourhood."""

REFERENCE_ROWS = 512
"""A neighbourhood's radius is a quantile of the distances to this many rows."""


def draw_frequencies(r: int, rng: np.random.Generator) -> Array:
    """(r, m): random directions, with lengths evenly spread."""
    lengths = np.linspace(1, HIGHEST_FREQUENCY, N_WITNESSES)
    directions = rng.standard_normal((r, N_WITNESSES))
    return directions * (lengths / np.linalg.norm(directions, axis=0))


def fourier_features(z: Array, frequencies: Array) -> tuple[Array, Array]:
    angles = np.dot(z, frequencies.astype(z.dtype))
    return np.cos(angles), np.sin(angles, out=angles)


@dataclass(frozen=True)
class Neighbourhoods:
    """Balls with soft edges around random rows. They find clusters, which Fourier features miss."""

    centres: Array  # (m, r)
    radii: Array  # (m,), squared
    edges: Array  # (m,): how far the squared distance goes while membership falls off

    @classmethod
    def draw(cls, z: Array, weights: Array, rng: np.random.Generator) -> Self:
        rows = z[rng.choice(len(z), N_WITNESSES + REFERENCE_ROWS, p=weights)]
        centres, others = np.split(rows, [N_WITNESSES])
        distances = np.sort(squared_distances(centres, others), axis=1)
        shares = np.geomspace(SMALLEST_SHARE, LARGEST_SHARE, N_WITNESSES)
        ranks = (shares * REFERENCE_ROWS * np.array([[0.5], [1], [2]])).astype(int)
        half, radii, double = distances[np.arange(N_WITNESSES), ranks]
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
