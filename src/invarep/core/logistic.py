"""Calibration on the scale of log-odds, for the scores of other models."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from invarep._typing import Array
from invarep.core.calibration import Calibration, CalibrationCurve

KNOTS = [0, 0.002, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99, 0.998, 1]
"""Quantiles of the score. They crowd in the tails, where a low selection rate puts its cutoff."""

PRIOR_SPREAD = 0.3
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
        logs = -np.logaddexp(0, -self._curved(scores))
        p = np.exp(logs - logs.max(axis=1, keepdims=True))
        return p / p.sum(axis=1, keepdims=True)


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
    least, precision = LEAST_RISE * slope, (PRIOR_SPREAD * slope) ** -2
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
