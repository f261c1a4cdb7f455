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
from invarep.core.waves import Echo, Watch, draw_waves

FAINTEST_FEATURE = 1e-2
"""Directions of phi_s with less than this share of the largest variance are dropped."""

SEARCH_ALLOWANCE = 5
"""Standard deviations above chance that a typical wave climbs to on noise alone."""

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
    watch: Watch  # for the next step of a descent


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

    def __call__(self, z: Array, rng: np.random.Generator, watch: Watch | None = None) -> Reading:
        """Measure a whitened z."""
        watch = watch or Watch(scouts=np.empty((z.shape[1], 0)))
        s, weights = self.s.astype(z.dtype, copy=False), self.weights.astype(z.dtype)
        fresh, weight = draw_waves(z.shape[1], self.n_rows, rng)
        echo = Echo(z, s, weights, np.hstack([watch.scouts, fresh]))
        # A scout counts only for what it finds beyond what searching noise would.
        is_scout = np.arange(len(echo.strengths)) < watch.scouts.shape[1]
        by_search = self.noise * (1 + SEARCH_ALLOWANCE / np.sqrt(max(s.shape[1], 1)))
        real = np.maximum(1 - np.sqrt(is_scout * by_search / (echo.strengths + 1e-30)), 0)
        factors = weight * np.where(is_scout, real, watch.alertness)
        gradient, climb = echo.slopes(factors)
        total = float(factors @ (real * echo.strengths))
        weighted = s * weights[:, None]
        for value, slope in chain([_means(z, s, weighted)], _products(z, s, weighted)):
            total += value
            gradient += slope
        return Reading(total, 2 * gradient, watch.after(echo, climb, self.noise))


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
