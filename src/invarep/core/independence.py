"""How far z is from independent of s, and which way each row of z should move to be less so.

The measure is HSIC, |Cov(psi(z), phi_s)|^2, with z and phi_s both whitened and with psi chosen
so that it is close to the chi-squared divergence, which is what a probe can exploit. That gives it
the same scale on any data. psi has three parts: z, its products, and waves along random directions.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from invarep._typing import Array
from invarep.core.chunks import slices

FAINTEST_FEATURE = 1e-2
"""Directions of phi_s with less than this share of the largest variance are dropped."""

PRECISION_OF_FIT = 0.5
"""Scales the largest useful weight, at which what remains is about one standard error."""


def attribute_features(groups: Array, basis: Array, conditions: Array, weights: Array) -> Array:
    """Whiten 1[group] * basis within each condition. Rows with condition -1 are left at zero.

    Whitening makes a small group count as much as a large one. The covariance of anything with
    the result is its covariance within each condition, side by side.
    """
    blocks = []
    for condition in np.unique(conditions[conditions >= 0]):
        rows = np.flatnonzero(conditions == condition)
        share = weights[rows].sum()
        w, (_, member) = weights[rows] / share, np.unique(groups[rows], return_inverse=True)
        raw = np.zeros((len(rows), member.max() + 1, basis.shape[1]))
        raw[np.arange(len(rows)), member] = (
            basis[rows] / np.sqrt(np.bincount(member, w))[member, None]
        )
        raw = raw.reshape(len(rows), -1)
        raw -= w @ raw
        variances, axes = np.linalg.eigh(raw.T @ (raw * w[:, None]))
        kept = variances > max(FAINTEST_FEATURE * variances[-1], 1e-12)
        blocks.append(np.zeros((len(groups), kept.sum())))
        blocks[-1][rows] = raw @ (axes[:, kept] / np.sqrt(variances[kept]) / share)
    return np.hstack([np.zeros((len(groups), 0)), *blocks]) / np.sqrt(max(len(blocks), 1))


@dataclass(frozen=True)
class Reading:
    value: float
    gradient: Array  # (rows, r), per unit of each row's weight
    surprise: float  # what the waves see, over what they would see by chance


@dataclass(frozen=True)
class Dependence:
    s: Array  # (rows, q), from `attribute_features`
    weights: Array  # (rows,), adding up to 1
    n_rows: float  # effective

    @cached_property
    def variances(self) -> Array:
        return self.weights @ self.s**2

    @property
    def noise(self) -> float:
        """What sampling alone adds to |Cov(z_j, phi_s)|^2."""
        return float(self.variances.sum() / self.n_rows)

    def weight(self, tau: float, r: int = 1) -> float:
        """tau / (1 - tau), levelling off where more would only fit the sampling noise.

        It grows with the r columns of z, since the waves see ever less of their joint shape.
        """
        if not (tau and self.noise):
            return 0
        return 1 / ((1 - tau) / (tau * r**0.5) + self.noise**0.5 / PRECISION_OF_FIT)

    def __call__(self, z: Array, rng: np.random.Generator, alertness: float = 1) -> Reading:
        """Measure a whitened z, with the waves at `alertness` times their usual weight."""
        s = self.s.astype(z.dtype, copy=False)
        weighted = s * self.weights.astype(z.dtype)[:, None]
        frequencies, weight = self._draw_waves(z.shape[1], rng)
        in_waves, gradient = _waves(z, s, weighted, frequencies)
        total = alertness * weight * in_waves
        gradient *= alertness * weight
        for value, slope in chain([_means(z, s, weighted)], _products(z, s, weighted)):
            total += value
            gradient += slope
        return Reading(total, 2 * gradient, in_waves / (frequencies.shape[1] * self.noise or 1))

    def _draw_waves(self, r: int, rng: np.random.Generator) -> tuple[Array, float]:
        """Fresh frequencies (r, m) and their weight. Any fixed set would be gamed."""
        count = min(16 + 4 * r, 192)
        # In radians per standard deviation. Slower waves only repeat the mean and the covariance,
        # and the more dimensions, the coarser the shapes that a probe can learn.
        slowest, fastest = np.clip(3 / np.sqrt(r), 0.75, 1.5), 3 + 9 / np.sqrt(r)
        directions = rng.standard_normal((r, count))
        radii = slowest + (fastest - slowest) * (np.arange(count) + rng.random()) / count
        # A random direction sees about 1 / r^2 of a difference in shape. But shapes in r dimensions
        # have some r^3 degrees of freedom, and with fewer rows than that they are mostly noise.
        visible = min((r**2 + 2) / count, 2.5) * self.n_rows / (self.n_rows + 3 * r**3)
        weight = visible * (fastest - slowest) / 5
        return directions * (radii / np.linalg.norm(directions, axis=0)), float(weight)


def _means(z: Array, s: Array, weighted: Array) -> tuple[float, Array]:
    covariance = weighted.T @ z
    return float(np.sum(covariance**2)), s @ covariance


def _products(z: Array, s: Array, weighted: Array) -> Iterator[tuple[float, Array]]:
    """Cov(z_i z_j, phi_s), looping over the columns of whichever is narrower."""
    if z.shape[1] > s.shape[1]:
        for column, weighted_column in zip(s.T, weighted.T, strict=True):
            covariance = z.T @ (z * weighted_column[:, None])
            yield float(np.sum(covariance**2)) / 2, z @ covariance * column[:, None]
    else:
        for column in z.T:
            covariance = weighted.T @ (z * column[:, None])
            yield float(np.sum(covariance**2)) / 2, s @ covariance * column[:, None]


def _waves(z: Array, s: Array, weighted: Array, frequencies: Array) -> tuple[float, Array]:
    frequencies = frequencies.astype(z.dtype)
    tiles = slices(len(z), 2**17 // frequencies.shape[1])

    def waves(rows: slice) -> Array:
        angles = np.dot(z[rows], frequencies)
        return np.stack([np.cos(angles), np.sin(angles)])

    values = list(map(waves, tiles))
    covariance = np.sum([weighted[rows].T @ v for rows, v in zip(tiles, values, strict=True)], 0)
    slope = np.empty_like(z)
    for rows, (cos, sin) in zip(tiles, values, strict=True):
        cos *= np.dot(s[rows], covariance[1])
        sin *= np.dot(s[rows], covariance[0])
        cos -= sin
        slope[rows] = cos @ frequencies.T
    return float(np.sum(covariance**2)), slope
