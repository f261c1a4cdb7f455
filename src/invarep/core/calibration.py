"""Rising maps from a score to the outcome that it estimates."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy  # loads scipy.optimize when it is first used, which a prediction never does

from invarep._typing import Array

MAX_BINS = 32

PRIOR_SPREAD = 0.1
"""How far a bin's mean may lie from the straight line, in standard deviations of the outcome."""

PRIOR_REACH = 0.2
"""The part of all the bins over which such a deviation keeps its sign."""

CLOSEST_KNOTS = 1e-3
"""In standard deviations of the score. Between closer ones, the curve would magnify rounding."""

LEAST_CORRELATION = 1e-3
"""A falling line is noise. One that barely rises still keeps the order of the rows."""


@dataclass(frozen=True)
class CalibrationCurve:
    """A straight line, corrected in bins as far as the rows bear a correction out.

    A ridge score is already close to its outcome, and a sigmoid would bend it out of shape.
    The curve rises strictly, so it changes no ranking and no Kolmogorov-Smirnov distance.
    """

    knots: Array
    heights: Array
    slope: float  # beyond the outer knots

    @classmethod
    def fit(cls, scores: Array, outcomes: Array, weights: Array, n_rows: float) -> Self:
        """Fit on scores made without their own row's outcome, with weights that add up to 1."""
        scores = scores.astype(np.float64)
        mean, centre = weights @ outcomes, weights @ scores
        variance, spread = weights @ (outcomes - mean) ** 2, weights @ (scores - centre) ** 2
        if not (np.ptp(scores) and spread and variance):
            return cls(np.array([centre]), np.array([mean]), 0.0)
        covariance = weights @ ((scores - centre) * (outcomes - mean))
        slope = max(covariance / spread, LEAST_CORRELATION * np.sqrt(variance / spread))

        events = n_rows * (variance if outcomes.dtype == bool else 1 / 4)
        bins = _bins(scores, weights, int(np.clip(np.sqrt(events) / 2, 1, MAX_BINS)))
        knots = np.bincount(bins, weights * scores) / np.bincount(bins, weights)
        bins = np.cumsum(np.diff(knots, prepend=knots[0]) > CLOSEST_KNOTS * spread**0.5)[bins]
        mass = np.bincount(bins, weights)
        knots, means = (np.bincount(bins, weights * values) / mass for values in (scores, outcomes))
        line = mean + slope * (knots - centre)
        corrected = line + _smoothed(means - line, n_rows * mass)
        rising = scipy.optimize.isotonic_regression(corrected, weights=mass).x
        return cls(knots, 0.95 * rising + 0.05 * line, float(slope))

    def __call__(self, scores: Array) -> Array:
        inside = np.clip(scores, self.knots[0], self.knots[-1])
        return np.interp(inside, self.knots, self.heights) + self.slope * (scores - inside)


@dataclass(frozen=True)
class Calibration:
    """From ridge estimates of class indicators to probabilities."""

    curves: tuple[CalibrationCurve, ...]
    shares: Array

    @classmethod
    def fit(cls, scores: Array, labels: Array, weights: Array, n_rows: float) -> Self:
        curves = (
            CalibrationCurve.fit(u, labels == k, weights, n_rows) for k, u in enumerate(scores.T)
        )
        return cls(tuple(curves), np.bincount(labels, weights, scores.shape[1]))

    def __call__(self, scores: Array) -> Array:
        p = self._curved(scores)
        p += np.hypot(p, 0.02 * self.shares + 1e-6)  # 2 max(p, 0), but keeping the rows' order
        return np.divide(p, p.sum(axis=1, keepdims=True), out=p)

    def _curved(self, scores: Array) -> Array:
        columns = np.asfortranarray(scores).T
        return np.array([curve(u) for curve, u in zip(self.curves, columns, strict=True)]).T


def _smoothed(deviations: Array, sizes: Array) -> Array:
    """The posterior mean under a Matern prior, by which neighbouring bins deviate alike."""
    places = np.linspace(0, 1, len(sizes))
    apart = np.abs(places[:, None] - places) / PRIOR_REACH
    prior = PRIOR_SPREAD**2 * (1 + apart) * np.exp(-apart)
    return prior @ np.linalg.solve(prior + np.diag(1 / sizes), deviations)


def _bins(scores: Array, weights: Array, count: int) -> Array:
    """Cut evenly in a mixture of rank and value, so that a long tail gets bins too."""
    rough = ((scores - scores.min()) / np.ptp(scores)).astype(np.float32)  # so that ties are exact
    values, inverse = np.unique(rough, return_inverse=True)
    position = np.cumsum(np.bincount(inverse, weights)) + values
    numbers = np.minimum((position * (count / 2)).astype(int), count - 1)
    return np.cumsum(np.diff(numbers, prepend=numbers[0]) > 0)[inverse]
