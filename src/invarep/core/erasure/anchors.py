"""Neighbourhoods: soft cells around points from k-means."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from invarep._typing import Array
from invarep.core.arrays import softmax
from invarep.core.erasure.sample import CellSample

ANCHORS, ROWS_PER_ANCHOR, LLOYD_ROUNDS = 300, 5, 3

REACH, FALL = 8, 5.5
"""A typical row's share falls by e^FALL from its nearest anchor to the one at this rank."""

SCALING_ROUNDS = 10

PRIOR_ROWS = 2
"""What is learned at an anchor is shrunk, as if this many more rows there needed no change."""


@dataclass(frozen=True)
class Anchors:
    directions: Array  # (d, anchors)
    offsets: Array  # (anchors,)

    @classmethod
    def draw(cls, z: Array, rng: np.random.Generator) -> Self:
        count = int(np.clip(len(z) // ROWS_PER_ANCHOR, REACH, ANCHORS))
        points = z[rng.choice(len(z), count, replace=False)]
        for _ in range(LLOYD_ROUNDS):
            members = np.eye(count, dtype=z.dtype)[cls._at(points).nearness(z).argmax(axis=1)]
            sizes = members.sum(axis=0)[:, None]
            points = np.where(sizes > 0, members.T @ z / np.maximum(sizes, 1), points)
        ranked = np.sort(cls._at(points).nearness(z), axis=1)
        return cls._at(points, float(np.mean(ranked[:, -1] - ranked[:, -REACH])) / FALL or 1)

    @classmethod
    def _at(cls, points: Array, temperature: float = 1) -> Self:
        return cls(points.T / temperature, -np.sum(points**2, axis=1) / (2 * temperature))

    def nearness(self, z: Array) -> Array:
        """-|z - anchor|^2 / (2 temperature), up to a term that is the same for all anchors."""
        return z @ self.directions + self.offsets


@dataclass(frozen=True)
class LocalScores:
    """What a row's neighbourhood adds to each cell's score, where the cells are not Gaussian."""

    anchors: Anchors
    scores: Array  # (anchors, cells)

    @classmethod
    def fit(cls, sample: CellSample, gaussian: Array, rng: np.random.Generator) -> Self:
        """Iterative scaling: make each anchor predict as many rows of a cell as it has."""
        anchors = Anchors.draw(sample.z, rng)
        shares = softmax(anchors.nearness(sample.z))
        weighted = shares.T * sample.weights
        found = weighted @ np.eye(gaussian.shape[1], dtype=np.float32)[sample.cells]
        scores = np.zeros_like(found)
        for _ in range(SCALING_ROUNDS):
            predicted = weighted @ softmax(gaussian + shares @ scores)
            scores += np.log((found + PRIOR_ROWS) / (predicted + PRIOR_ROWS))
        return cls(anchors, scores)

    def __call__(self, x: Array) -> Array:
        return softmax(self.anchors.nearness(x)) @ self.scores
