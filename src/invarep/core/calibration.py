"""Turning ridge estimates of class indicators into probabilities."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from invarep._typing import Array

NEWTON_STEPS = 25


@dataclass(frozen=True)
class Calibration:
    """P(class k | x) in proportion to sigmoid(slope_k score_k + intercept_k): Platt's scaling."""

    slopes: Array
    intercepts: Array

    @classmethod
    def fit(cls, scores: Array, labels: Array, weights: Array, n_rows: float) -> Self:
        """Fit on centred scores (n, K) that were made without their own row's label."""
        u, w = np.ascontiguousarray(scores.T), weights / weights.sum()
        hits = labels == np.arange(len(u))[:, None]
        shares = (hits @ w * n_rows + 0.5) / (n_rows + 1)
        # Start at, and shrink slightly towards, the tangent that takes each score at face value.
        prior = np.column_stack([1 / (shares * (1 - shares)), logit(shares)])
        stiffness = np.column_stack([prior[:, 0] ** -2, np.full(len(u), 0.01)]) / n_rows
        theta = prior * [0, 1]
        for _ in range(NEWTON_STEPS):
            p = expit(theta[:, :1] * u + theta[:, 1:])
            error, curvature = p - hits, p * (1 - p)
            tilted = curvature * u
            gradient = np.column_stack([(error * u) @ w, error @ w]) + stiffness * (theta - prior)
            hessian = np.array([[(tilted * u) @ w, tilted @ w], [tilted @ w, curvature @ w]]).T
            hessian[:, [0, 1], [0, 1]] += stiffness
            step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
            size = np.abs(step[:, 0]) * np.sqrt((u * u) @ w) + np.abs(step[:, 1])  # in logits
            theta -= step / np.maximum(1, size / 2)[:, None]
            if size.max() < 1e-3:
                break
        # A negative slope is noise; a small positive one keeps the order of the rows.
        return cls(np.maximum(theta[:, 0], 0.05 * prior[:, 0]), theta[:, 1])

    def __call__(self, scores: Array) -> Array:
        odds = expit(scores * self.slopes + self.intercepts) + np.finfo(np.float32).tiny
        return odds / odds.sum(axis=1, keepdims=True)
