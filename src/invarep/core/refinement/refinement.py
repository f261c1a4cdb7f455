"""From the closed form towards independence, by gradient steps on the whitened features.

With A the features in whitened coordinates and z = A W, maximise over W with W' W = I

    dep(z, y) / (its value at tau = 0) - weight * HSIC(whitened z, s).
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from invarep._typing import Array
from invarep.core.leverage import Leverage, Omission
from invarep.core.refinement.independence import Hsic
from invarep.core.ridge import Whitener
from invarep.core.spectrum import Spectrum

MOMENTUM, STEP_SIZE = 0.9, 0.5
STEPS_BY_WIDTH = (1, 32), (4, 8)
"""Columns of z, and the steps of a stage. Each step's features see less of a wider z."""

LONGEST_STEP = 0.02
"""For a column of W, which has length 1. Clipping tames the noise of the random features."""


@dataclass(frozen=True)
class Iterate:
    """W, and how much of it each row put there: W is about A' influence.

    Every step is linear in the rows, so the second can be carried along with the first. It
    tells what z a row would have got, had it been left out.
    """

    directions: Array  # (D, r)
    influence: Array  # (rows, r)

    @classmethod
    def beside(cls, points: Sequence["Iterate"], dtype: DTypeLike) -> "Iterate":
        directions = np.hstack([point.directions for point in points], dtype=dtype)
        return cls(directions, np.hstack([point.influence for point in points], dtype=dtype))

    @property
    def width(self) -> int:
        return self.directions.shape[1]

    def orthonormal(self) -> "Iterate":
        """The nearest point with W' W = I."""
        return self @ _inverse_root(self.directions.T @ self.directions)

    def __add__(self, other: "Iterate") -> "Iterate":
        return Iterate(self.directions + other.directions, self.influence + other.influence)

    def __mul__(self, factor: float) -> "Iterate":
        return Iterate(self.directions * float(factor), self.influence * float(factor))

    def __matmul__(self, mixing: Array) -> "Iterate":
        mixing = mixing.astype(self.directions.dtype)
        return Iterate(np.dot(self.directions, mixing), np.dot(self.influence, mixing))


@dataclass(frozen=True)
class Refinement:
    features: Array  # A: (rows, D)
    target: Iterate  # Cov(A, phi_y)
    hsic: Hsic
    own_shares: Array  # (rows,): each row's part of the weight behind C
    omission: Omission
    precision: float

    def closed_form(self, weight: float, most: int) -> Iterate:
        """The solution if only means counted: up to `most` columns, all worth their cost."""
        sensitive = self._pull_back(self.hsic.s)
        weight *= self._best_utility(most)
        spectrum = Spectrum.whitened(self.target.directions, sensitive.directions, self.precision)
        directions = spectrum.solve(weight / (1 + weight))[1][:, :most]
        both = Iterate.beside([self.target, sensitive], self.features.dtype)
        mixing = np.linalg.lstsq(both.directions, directions, rcond=100 * self.precision)[0]
        return Iterate(directions.astype(self.features.dtype), (both @ mixing).influence)

    def descend(
        self, point: Iterate, weights: Iterable[float], rng: np.random.Generator
    ) -> Iterator[Iterate]:
        """Take a few Nesterov steps at each weight, and yield their average."""
        r = point.width
        best, velocity, pursued = self._best_utility(r), point * 0, np.empty((r, 0))
        stiffness = max(float(np.linalg.norm(self._pull_back(self.hsic.s).directions, 2)) ** 2, 1)
        for weight in weights:
            total = point * 0
            for _ in range(int(np.interp(r, *STEPS_BY_WIDTH))):
                z, whitening = whitened(self.scores(point), self._weights)
                penalty, pursued = self.hsic(z, rng, pursued)
                cost = self._through_whitening(penalty.gradient, z) @ whitening
                slope = self._utility_slope(point) * (1 / best) + cost * -weight
                length = float(np.linalg.norm(slope.directions)) / r**0.5 + 1e-30
                step = slope * min(STEP_SIZE / (1 + weight * stiffness), LONGEST_STEP / length)
                velocity = velocity * MOMENTUM + step
                point = (point + velocity * MOMENTUM + step).orthonormal()
                total += point
            yield total.orthonormal()

    def without(self, held: Array, hsic: Hsic) -> tuple["Refinement", Array]:
        """The problem had the marked rows never been seen, and their features in its coordinates.

        `hsic` is that of the other rows.
        """
        gone, target = self.features[held], self.target
        scaled = gone * np.sqrt(self.own_shares[held, None]).astype(gone.dtype)
        # C + gamma I is the identity here, so what the other rows leave of it is this.
        rest = np.eye(gone.shape[1]) - scaled.T @ scaled
        whitener = Whitener.of(rest, 0, self.precision)
        directions = whitener.whiten(target.directions - gone.T @ target.influence[held])
        refinement = Refinement(
            whitener.whiten_rows(self.features[~held]),
            Iterate(directions.astype(gone.dtype), target.influence[~held]),
            hsic,
            self.own_shares[~held],
            Omission(*(column[~held] for column in vars(self.omission).values())),
            self.precision,
        )
        return refinement, whitener.whiten_rows(gone)

    def scores(self, point: Iterate) -> Array:
        return np.dot(self.features, point.directions)

    def standardised(self, point: Iterate) -> Iterate:
        """Mix the columns to unit covariance, with the most useful first."""
        if point.width == 0:
            return point
        point = point @ whitened(self.scores(point), self._weights)[1]
        covariances = point.directions.T @ self.target.directions
        axes = np.linalg.eigh(covariances @ covariances.T)[1][:, ::-1]
        trend = axes.T @ covariances @ np.sqrt(np.arange(1, covariances.shape[1] + 1))
        return point @ (axes * np.where(trend < 0, -1, 1))

    def left_out_scores(self, point: Iterate) -> Array:
        """z for each row, as if its subject had been left out. It is exact for a closed form."""
        z = self.scores(point)
        targets = point.influence / self.own_shares[:, None]
        return self._leverage.left_out(z, targets).astype(z.dtype)

    def _utility_slope(self, point: Iterate) -> Iterate:
        """Half the gradient of dep(z, y), along the constraint."""
        covariances = self.target.directions.T @ point.directions
        return self.target @ covariances + point @ -(covariances.T @ covariances)

    def _through_whitening(self, slope: Array, z: Array) -> Iterate:
        """Drop the part of a gradient that would only shift or stretch z, and map it to W."""
        slope = slope - self._weights @ slope
        stretch = z.T @ (slope * self._weights[:, None])
        return self._pull_back(slope - np.dot(z, (stretch + stretch.T) / 2))

    def _pull_back(self, per_row: Array) -> Iterate:
        influence = (per_row * self._weights[:, None]).astype(self.features.dtype, copy=False)
        return Iterate((influence.T @ self.features).T, influence)

    def _best_utility(self, r: int) -> float:
        return float(np.sum(self._singular_values[:r] ** 2)) or 1.0

    @cached_property
    def _singular_values(self) -> Array:
        return np.linalg.svd(self.target.directions, compute_uv=False)

    @cached_property
    def _weights(self) -> Array:
        return self.hsic.weights.astype(self.features.dtype)

    @cached_property
    def _leverage(self) -> Leverage:
        return Leverage.of(self.features, self.omission)


def whitened(z: Array, weights: Array) -> tuple[Array, Array]:
    """Return z with mean 0 and unit covariance, and the matrix that made it so."""
    z = z - weights @ z
    whitening = _inverse_root(z.T @ (z * weights[:, None]))
    return np.dot(z, whitening), whitening


def _inverse_root(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix.astype(np.float64))
    values = np.maximum(values, values[-1] * np.finfo(matrix.dtype).eps + 1e-30)
    return ((vectors / np.sqrt(values)) @ vectors.T).astype(matrix.dtype)
