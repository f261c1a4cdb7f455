"""From the closed form towards independence, by gradient steps on the whitened features.

With A the features in whitened coordinates and z = A W, maximise over W with W' W = I

    dep(z, y) / (its value at tau = 0) - weight * Dependence(z, whitened).
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from invarep._typing import Array
from invarep.core.independence import Dependence
from invarep.core.leverage import Leverage, Omission
from invarep.core.spectrum import Spectrum

MOMENTUM = 0.9
STEPS_A_CORRECTION = 32
"""Correcting at every step would feed each row's influence back into itself, and diverge."""

SMALL_LEVERAGE = 0.04
"""The correction is of first order in the leverage. Past this mean it is noise, and fades."""

LONGEST_STEP = 0.02
"""For a column of W, which has length 1. It tames the noise of the redrawn waves."""


@dataclass(frozen=True)
class Point:
    """W, and how much of it each row put there: W is about A' influence.

    Every step is linear in the rows, so the second can be carried along with the first. It
    tells what z a row would have got, had it been left out.
    """

    directions: Array  # (D, r)
    influence: Array  # (rows, r)

    @classmethod
    def beside(cls, points: Sequence["Point"], dtype: DTypeLike) -> "Point":
        directions = np.hstack([point.directions for point in points], dtype=dtype)
        return cls(directions, np.hstack([point.influence for point in points], dtype=dtype))

    @property
    def width(self) -> int:
        return self.directions.shape[1]

    def __add__(self, other: "Point") -> "Point":
        return Point(self.directions + other.directions, self.influence + other.influence)

    def __mul__(self, factor: float) -> "Point":
        return Point(self.directions * float(factor), self.influence * float(factor))

    def __matmul__(self, mixing: Array) -> "Point":
        mixing = mixing.astype(self.directions.dtype)
        return Point(np.dot(self.directions, mixing), np.dot(self.influence, mixing))


@dataclass(frozen=True)
class Refinement:
    features: Array  # A: (rows, D)
    target: Point  # Cov(A, phi_y)
    dependence: Dependence
    own_shares: Array  # (rows,): each row's part of the weight behind C
    omission: Omission
    precision: float

    def closed_form(self, weight: float, most: int) -> Point:
        """The solution if only means counted: up to `most` columns, all worth their cost."""
        sensitive = self._pull_back(self.dependence.s)
        weight *= self._best_utility(most)
        spectrum = Spectrum.whitened(self.target.directions, sensitive.directions, self.precision)
        directions = spectrum.solve(weight / (1 + weight))[1][:, :most]
        both = Point.beside([self.target, sensitive], self.features.dtype)
        mixing = np.linalg.lstsq(both.directions, directions, rcond=100 * self.precision)[0]
        return Point(directions.astype(self.features.dtype), (both @ mixing).influence)

    def descend(
        self, point: Point, schedule: Iterable[tuple[float, float]], rng: np.random.Generator
    ) -> Iterator[Point]:
        """Take one Nesterov step for each (weight, pace from 0 to 1), and yield where it ends.

        Steps partly nudge single rows, which does nothing for new ones. So the penalty is put on
        z less each row's own influence, which is brought up to date now and then.
        """
        r = point.width
        best, velocity = self._best_utility(r), point * 0
        stiffness = float(self.dependence.variances.max(initial=1))
        optimism: Array | float = 0
        watch = None
        trust = 1 / (
            1 + float(self.dependence.weights @ self._leverage.diagonal / SMALL_LEVERAGE) ** 2
        )
        for number, (weight, pace) in enumerate(schedule, start=1):
            if number % STEPS_A_CORRECTION == 0:
                optimism = trust * (self.features @ point.directions - self.as_if_new(point))
            z, covariance, whitening = self._whiten(self.features @ point.directions - optimism)
            reading = self.dependence(z, rng, watch)
            if r > 1:  # of a single column, fresh waves see the whole shape
                watch = reading.watch
            gain = self._utility_slope(point) * (2 / best)
            cost = self._through_whitening(reading.gradient, z) @ whitening
            force = (gain + cost * -weight) @ covariance  # columns of little variance move less
            length = float(np.linalg.norm(force.directions)) / np.sqrt(r) + 1e-30
            step = force * (pace * min(0.25 / (1 + weight * stiffness), LONGEST_STEP / length))
            velocity = velocity * MOMENTUM + step
            point = point + velocity * MOMENTUM + step
            point = point @ _inverse_root(point.directions.T @ point.directions)
            yield point

    def standardised(self, point: Point) -> Point:
        """Mix the columns to unit covariance, with the most useful first."""
        point = point @ self._whiten(self.features @ point.directions)[2]
        covariances = point.directions.T @ self.target.directions
        axes = np.linalg.eigh(covariances @ covariances.T)[1][:, ::-1]
        trend = axes.T @ covariances @ np.sqrt(np.arange(1, covariances.shape[1] + 1))
        return point @ (axes * np.where(trend < 0, -1, 1))

    def as_if_new(self, point: Point) -> Array:
        """z for each row, without its subject's own influence."""
        z = self.features @ point.directions
        targets = point.influence / self.own_shares[:, None]
        return self._leverage.left_out(z, targets).astype(z.dtype)

    def expected_dependence(self, point: Point, rng: np.random.Generator) -> float:
        """On new rows, for each column of phi_s: what is left, plus the noise that was fitted."""
        z, _, _ = self._whiten(self.as_if_new(point))
        seen, by_chance = (self.dependence(rows, rng).value for rows in (z, rng.permutation(z)))
        total = max(seen - by_chance, 0) + z.shape[1] * self.dependence.noise
        return total / max(self.dependence.s.shape[1], 1)

    def _utility_slope(self, point: Point) -> Point:
        """Half the gradient of dep(z, y), along the constraint."""
        covariances = self.target.directions.T @ point.directions
        return self.target @ covariances + point @ -(covariances.T @ covariances)

    def _through_whitening(self, slope: Array, z: Array) -> Point:
        """Drop the part of a gradient that would only shift or stretch z, and map it to W."""
        slope = slope - self._weights @ slope
        stretch = z.T @ (slope * self._weights[:, None])
        return self._pull_back(slope - np.dot(z, (stretch + stretch.T) / 2))

    def _pull_back(self, per_row: Array) -> Point:
        influence = (per_row * self._weights[:, None]).astype(self.features.dtype, copy=False)
        return Point((influence.T @ self.features).T, influence)

    def _whiten(self, z: Array) -> tuple[Array, Array, Array]:
        z = z - self._weights @ z
        covariance = z.T @ (z * self._weights[:, None])
        whitening = _inverse_root(covariance)
        return np.dot(z, whitening), covariance, whitening

    def _best_utility(self, r: int) -> float:
        return float(np.sum(self._singular_values[:r] ** 2)) or 1.0

    @cached_property
    def _singular_values(self) -> Array:
        return np.linalg.svd(self.target.directions, compute_uv=False)

    @cached_property
    def _weights(self) -> Array:
        return self.dependence.weights.astype(self.features.dtype)

    @cached_property
    def _leverage(self) -> Leverage:
        return Leverage.of(self.features, self.omission)


def _inverse_root(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix.astype(np.float64))
    values = np.maximum(values, values[-1] * np.finfo(matrix.dtype).eps + 1e-30)
    return ((vectors / np.sqrt(values)) @ vectors.T).astype(matrix.dtype)
