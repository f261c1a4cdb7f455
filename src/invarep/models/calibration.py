"""Rising maps from a score to the outcome that it estimates.

A ridge score is calibrated on the scale of its outcome, and any other on the scale of log-odds.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy  # loads scipy.optimize when it is first used, which a prediction never does

from invarep._typing import Array
from invarep.kernel.arrays import interp, library, softmax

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
        inside = scores.clip(self.knots[0], self.knots[-1])
        curved = interp(inside, self.knots, self.heights) if len(self.knots) > 1 else self.heights
        return curved + self.slope * (scores - inside)


@dataclass(frozen=True)
class Calibration:
    """From ridge estimates of class indicators to probabilities, of arrays or tensors."""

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
        p += library(p).hypot(p, 0.02 * self.shares + 1e-6)  # 2 max(p, 0), but keeping the order
        p /= p.sum(axis=1, keepdims=True)
        return p

    def _curved(self, scores: Array) -> Array:
        xp = library(scores)
        columns = np.asfortranarray(scores).T if xp is np else scores.T
        return xp.stack([curve(u) for curve, u in zip(self.curves, columns, strict=True)]).T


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


KNOTS = [0, 0.002, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99, 0.998, 1]
"""Quantiles of the score. They crowd in the tails, where a low selection rate puts its cutoff."""

SLOPE_SPREAD = 0.3
"""How far the curve's slope may stray from the straight line's, as a share of it."""

LEAST_RISE = 0.02
"""The curve never levels off below this share of that slope, so it makes no ties."""


@dataclass(frozen=True)
class LogisticCalibration(Calibration):
    """From any scores that rise with each class's probability. The curves give its log-odds."""

    @classmethod
    def fit(cls, scores: Array, labels: Array, weights: Array, n_rows: float) -> Self:
        curves = (_curve(u, labels == k, n_rows * weights) for k, u in enumerate(scores.T))
        return cls(tuple(curves), np.bincount(labels, weights, scores.shape[1]))

    def __call__(self, scores: Array) -> Array:
        return softmax(-np.logaddexp(0, -self._curved(scores)))


def log_odds(logits: Array) -> Array:
    """Of each class against the rest, from the logarithms of its unnormalised probabilities.

    A single column is taken to be the log-odds of the second of two classes.
    """
    if logits.shape[1] == 1:
        return np.hstack([-logits, logits])
    nothing = np.full((len(logits), 1), -np.inf)
    before = np.logaddexp.accumulate(np.hstack([nothing, logits[:, :-1]]), axis=1)
    after = np.logaddexp.accumulate(np.hstack([nothing, logits[:, :0:-1]]), axis=1)
    return logits - np.logaddexp(before, after[:, ::-1])


def _curve(scores: Array, outcomes: Array, counts: Array) -> CalibrationCurve:
    """Platt's straight line, then bent at the knots as far as the rows bear that out."""
    hits, misses = counts @ outcomes, counts @ ~outcomes
    targets = np.where(outcomes, (hits + 1) / (hits + 2), 1 / (misses + 2))  # finite if separable
    base = np.log((hits + 0.5) / (misses + 0.5))
    knots = np.unique(np.quantile(scores, KNOTS, weights=counts, method="inverted_cdf"))
    if len(knots) == 1:
        return CalibrationCurve(knots, np.array([base]), 0.0)
    widths = np.diff(knots)
    climbed = np.clip(scores[:, None] - knots[:-1], 0, widths)  # of each piece

    faint = 1e-3 / scores.std()
    start, (slope,) = _logistic(climbed.sum(axis=1, keepdims=True), targets, counts, faint, faint)
    least, precision = LEAST_RISE * slope, (SLOPE_SPREAD * slope) ** -2
    start, slopes = _logistic(climbed, targets, counts, slope, least, precision)
    heights = start + np.append(0, np.cumsum(slopes * widths))
    return CalibrationCurve(knots, heights, float(slopes[[0, -1]].min()))


def _logistic(
    x: Array, targets: Array, counts: Array, prior: float, least: float, precision: float = 0
) -> tuple[float, Array]:
    """The intercept and slopes of a logistic regression, with a floor and a Gaussian prior."""
    total = counts.sum()
    centre = counts @ x / total
    scale = np.sqrt(counts @ (x - centre) ** 2 / total + precision / total)
    design = np.column_stack([np.ones(len(x)), (x - centre) / scale])

    def loss(w: Array) -> tuple[float, Array]:
        odds, strayed = design @ w, w[1:] / scale - prior
        value = (
            counts @ (np.logaddexp(0, odds) - targets * odds) + precision * strayed @ strayed / 2
        )
        slope = counts * (scipy.special.expit(odds) - targets) @ design
        slope[1:] += precision * strayed / scale
        return value / total, slope / total

    bounds = [(None, None), *((low, None) for low in least * scale)]
    options = {"ftol": 1e-12, "gtol": 1e-8}
    w = scipy.optimize.minimize(
        loss, np.append(0, prior * scale), jac=True, bounds=bounds, options=options
    ).x
    return float(w[0] - centre @ (w[1:] / scale)), w[1:] / scale
