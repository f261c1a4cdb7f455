"""Theorem 5 for every tau, from one factorisation.

The best encoder is the leading eigenvectors of

    ((1 - tau) Gy Gy' - tau Gs Gs') u = lambda (C + gamma I) u.

With C + gamma I = R R', the left side lives in the span of R^-1 [Gy Gs], which has as many
dimensions as the labels have features. In an orthonormal basis of that span, each tau is a small
symmetric eigenproblem.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from invarep._typing import Array
from invarep.kernel.ridge import Whitener


@dataclass(frozen=True)
class Spectrum:
    basis: Array  # (D, k): coefficients on phi_x, orthonormal under C + gamma I
    target: Array  # (k, q_y): basis' Gy
    sensitive: Array  # (k, q_s): basis' Gs
    spare: Array  # (D, any): further orthonormal directions, whose eigenvalue is always 0
    precision: float  # of the moments

    @classmethod
    def of(
        cls, whitener: Whitener, Gy: Array, Gs: Array, precision: float, n_spare: int = 0
    ) -> Self:
        target, sensitive = (whitener.whiten(G).astype(np.float64) for G in (Gy, Gs))
        span = _range(np.hstack([target, sensitive]), float(np.finfo(float).eps) ** 1.5)
        spare = _spare_directions(whitener, span, n_spare)
        return cls(whitener.unwhiten(span), span.T @ target, span.T @ sensitive, spare, precision)

    def solve(self, tau: float, n_components: int | float | None = None) -> tuple[Array, Array]:
        """Return the leading eigenvalues (r,) and their coefficients on phi_x (D, r).

        By default r is the number of positive eigenvalues (Corollary 5.1), which may be 0.
        A fraction keeps the fewest that hold that share of their sum of squares.
        """
        T, S = self.target, self.sensitive
        gain = 1 - tau
        if tau == 1:  # the limit: no covariance with s at all, then the most with y
            taken = _range(S, self.precision)
            T, gain = T - taken @ (taken.T @ T), 1
        values, vectors = np.linalg.eigh(gain * T @ T.T - tau * S @ S.T)
        values, vectors = values[::-1], vectors[:, ::-1] * self._signs(vectors[:, ::-1])

        positive = int(np.sum(values > self._tolerance(gain, values)))
        r = dimension(values[:positive], n_components)
        spare = self.spare[:, : max(r - positive, 0)]
        own = r - spare.shape[1]
        at = [min(positive, own)] * spare.shape[1]
        return np.insert(values[:own], at, 0), np.insert(
            self.basis @ vectors[:, :own], at, spare, 1
        )

    def _tolerance(self, gain: float, values: Array) -> float:
        """What rounding can make of a zero eigenvalue: in the moments, then in `eigh`."""
        in_moments = 16 * self.precision * np.sum(self.target**2) + (100 * self.precision) ** 2
        in_eigh = len(values) * np.finfo(float).eps * np.abs(values).max(initial=0)
        return float(gain * in_moments + in_eigh)

    def _signs(self, vectors: Array) -> Array:
        """Make each coordinate rise with the later label columns: the last class, a larger y."""
        covariances = vectors.T @ np.hstack([self.target, 1e-6 * self.sensitive])
        return np.where(covariances @ np.sqrt(np.arange(1, covariances.shape[1] + 1)) < 0, -1, 1)


def dimension(positive: Array, n_components: int | float | None) -> int:
    """How many columns z has, given the positive eigenvalues from the largest down."""
    if n_components is None:
        return len(positive)
    if isinstance(n_components, int | np.integer):
        return int(n_components)
    held = np.cumsum(positive**2)
    return int(np.searchsorted(held, n_components * held[-1])) + 1 if len(held) else 0


def _range(matrix: Array, tolerance: float) -> Array:
    """An orthonormal basis of the columns, without directions of relative energy below this."""
    left, singular, _ = np.linalg.svd(matrix, full_matrices=False)
    return left[:, singular**2 > tolerance * singular.max(initial=0) ** 2]


def _spare_directions(whitener: Whitener, span: Array, count: int) -> Array:
    """Among directions uncorrelated with y and s, those that carry the most variance of phi_x."""
    width = len(span)
    count = min(count, width - span.shape[1])
    if count == 0:
        return np.zeros((width, 0))
    rest = whitener.factor - (whitener.factor @ span) @ span.T
    _, principal = scipy.linalg.eigh(rest.T @ rest, subset_by_index=(width - count, width - 1))
    # Directions with next to no variance are found inexactly, so make them orthogonal again.
    directions = np.linalg.qr(np.hstack([span, principal[:, ::-1]]))[0][:, span.shape[1] :]
    coefficients = whitener.unwhiten(directions)
    largest = coefficients[np.abs(coefficients).argmax(axis=0), np.arange(count)]
    return coefficients * np.sign(largest)
