"""How far z is from independent of s, and which way each row of z should move to be less so.

The measure is HSIC, |Cov(psi(z), phi_s)|^2. With z and phi_s both whitened, it has the same scale
on any data. psi has four parts: z, its products, Fourier features and neighbourhoods.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from invarep._typing import Array
from invarep.core.chunks import together
from invarep.core.refinement import witnesses
from invarep.core.refinement.witnesses import Neighbourhoods

FAINTEST_FEATURE = 1e-2
"""Directions of phi_s with less than this share of the largest variance are dropped."""

NEIGHBOURHOOD_WEIGHT, FOURIER_WEIGHT = 2, 6
"""Beside the moments. The second is for each column of z."""

ROWS_A_CUBED_WIDTH = 3
"""With under this times r^3 rows, r columns have shapes that are mostly noise, and count less."""

PURSUED, REPLACED_A_STEP, STRIDE = 32, 2, 0.5
"""Projection pursuit: the frequencies kept, those swapped for fresh ones, and their step."""

SEARCH_ALLOWANCE = 5
"""Standard deviations above chance that a typical frequency climbs to on noise alone."""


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


class Penalty(NamedTuple):
    value: float
    gradient: Array  # (rows, r): half the gradient by z, per unit of each row's weight


@dataclass(frozen=True)
class Hsic:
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

    def weight(self, tau: float, r: int) -> float:
        """sqrt(r tau / (1 - tau)), levelling off where what remains is about one standard error.

        The witnesses see all of one column's shape, and ever less of r columns' joint one.
        """
        if not (tau and self.noise):
            return 0
        return 1 / (((1 - tau) / (tau * r)) ** 0.5 + 2 * self.noise**0.5)

    def __call__(self, z: Array, rng: np.random.Generator, pursued: Array) -> tuple[Penalty, Array]:
        """Measure a whitened z. `pursued` are frequencies (r, any); the next step's come back."""
        fresh = witnesses.draw_frequencies(z.shape[1], rng)
        searched, neighbourhoods = together(
            partial(self._fourier, z, pursued, fresh), partial(self._neighbourhoods, z, rng)
        )
        fourier, pursued = searched
        terms = self._means(z), self._products(z), fourier, neighbourhoods
        gradient = np.sum([term.gradient for term in terms], axis=0)
        return Penalty(sum(term.value for term in terms), gradient), pursued

    @cached_property
    def _weighted(self) -> Array:
        return self.s * self.weights[:, None].astype(self.s.dtype)

    def _means(self, z: Array) -> Penalty:
        covariance = self._weighted.T @ z
        return Penalty(float(np.sum(covariance**2)), np.dot(self.s, covariance))

    def _products(self, z: Array) -> Penalty:
        """Cov(z_i z_j, phi_s), looping over the columns of whichever is narrower."""
        value, gradient = 0.0, np.zeros_like(z)
        by_s = z.shape[1] > self.s.shape[1]
        looped, other = (self.s, z) if by_s else (z, self.s)
        weighted = other * self.weights[:, None].astype(z.dtype)
        for column in looped.T:
            covariance = weighted.T @ (z * column[:, None])
            value += float(np.sum(covariance**2)) / 2
            gradient += np.dot(other, covariance) * column[:, None]
        return Penalty(value, gradient)

    def _fourier(self, z: Array, pursued: Array, fresh: Array) -> tuple[Penalty, Array]:
        """Random directions miss a narrow difference, so the strongest are kept, and climb."""
        (r, n_pursued), q = pursued.shape, max(self.s.shape[1], 1)
        frequencies = np.hstack([pursued, fresh], dtype=z.dtype)
        cos, sin = witnesses.fourier_features(z, frequencies)
        with_cos, with_sin = self._weighted.T @ cos, self._weighted.T @ sin
        strengths = np.sum(with_cos**2 + with_sin**2, axis=0)
        by_angle = cos * np.dot(self.s, with_sin) - sin * np.dot(self.s, with_cos)

        # A pursued frequency counts only for what it finds beyond what searching noise would.
        by_search = self.noise * (1 + SEARCH_ALLOWANCE / q**0.5)
        real = np.ones_like(strengths)
        real[:n_pursued] = np.maximum(1 - np.sqrt(by_search / (strengths[:n_pursued] + 1e-30)), 0)
        weight = FOURIER_WEIGHT * r / fresh.shape[1]
        weight *= self.n_rows / (self.n_rows + ROWS_A_CUBED_WIDTH * r**3)
        term = Penalty(
            weight * float(real**2 @ strengths), by_angle @ (weight * real * frequencies).T
        )

        slopes = (z.T * self.weights.astype(z.dtype)) @ by_angle[:, :n_pursued]
        climbed = pursued + STRIDE * slopes / _lengths(slopes)
        climbed *= np.minimum(witnesses.HIGHEST_FREQUENCY / _lengths(climbed), 1)
        kept = np.argsort(-strengths[:n_pursued])[: PURSUED - REPLACED_A_STEP]
        joining = np.argsort(-strengths[n_pursued:])[:REPLACED_A_STEP]
        return term, np.hstack([climbed[:, kept], fresh[:, joining]])

    def _neighbourhoods(self, z: Array, rng: np.random.Generator) -> Penalty:
        """The squared mean of phi_s in each: what a Nadaraya-Watson probe would explain."""
        balls = Neighbourhoods.draw(z, self.weights, rng)
        memberships = balls.memberships(z)
        masses = self.weights.astype(z.dtype) @ memberships
        means = self._weighted.T @ memberships / masses
        squares, weight = np.sum(means**2, axis=0), NEIGHBOURHOOD_WEIGHT / len(masses)
        slopes = (np.dot(self.s, means) - squares) * (weight / masses)
        return Penalty(weight * float(squares.sum()), balls.pull_back(z, memberships, slopes))


def _lengths(columns: Array) -> Array:
    return np.linalg.norm(columns, axis=0) + 1e-30
