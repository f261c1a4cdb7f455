"""Matching the groups in each neighbourhood, once their means and covariances agree."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from invarep._typing import Array
from invarep.core.arrays import by_cell, softmax
from invarep.core.erasure.anchors import PRIOR_ROWS, SCALING_ROUNDS, Anchors
from invarep.core.erasure.sample import CellSample

NEARLY_A_SPHERE = 0.03
"""The share of the variance that it may cost to give all rows one distance from their centre."""


@dataclass(frozen=True)
class LocalShift:
    """z -> kept z + sum over anchors j of share_j(z, cell) shifts[cell, j].

    The shares are an entropic transport plan: a softmax of nearness, with offsets that make all
    the groups of a class fill each anchor alike.
    """

    anchors: Anchors
    offsets: Array  # (cells, anchors)
    shifts: Array  # (cells, anchors, d)
    kept: float

    @classmethod
    def fit(cls, sample: CellSample, kept: float, rng: np.random.Generator) -> Self:
        """At each anchor, move each cell's mean onto its class's.

        With `kept` below 1, also shrink what sets a row apart from that mean.
        """
        z, weights, classes = sample.z, sample.weights, sample.classes
        anchors = Anchors.draw(z, rng)
        nearness = anchors.nearness(z)
        together = (classes[:, None] == classes).astype(z.dtype)
        members = [np.flatnonzero(sample.cells == cell) for cell in range(len(classes))]
        fills = together @ [weights[rows] @ softmax(nearness[rows]) for rows in members]

        offsets, masses = np.zeros((2, *fills.shape), z.dtype)
        sums = np.zeros((*fills.shape, z.shape[1]), z.dtype)
        for cell, rows in enumerate(members):
            if len(rows):
                offsets[cell] = _balance(nearness[rows], weights[rows], fills[cell])
                shares = softmax(nearness[rows] + offsets[cell]) * weights[rows, None]
                masses[cell], sums[cell] = shares.sum(axis=0), shares.T @ z[rows]
        common = np.tensordot(together, sums, 1) / (together @ masses + 1e-9)[..., None]
        differences = (masses[..., None] * common - sums) / (masses[..., None] + PRIOR_ROWS)
        return cls(anchors, offsets, kept * differences + (1 - kept) * common, kept)

    def __call__(self, z: Array, cells: Array) -> Array:
        def shift(shares: Array, cell: int) -> Array:
            return shares @ self.shifts[cell]

        shares = softmax(self.anchors.nearness(z) + self.offsets[cells])
        return self.kept * z + by_cell(shift, shares, cells, self.offsets.shape[0])


@dataclass(frozen=True)
class Rescaling:
    """z -> centre + gain (z - centre) / |z - centre|^power.

    The steps before it shrink the rows that they were fitted to more than new ones, and one group
    more than another. In many dimensions, a power of 1 undoes both at almost no cost.
    """

    centre: Array
    gain: float
    power: int

    @classmethod
    def fit(cls, sample: CellSample, like: Array) -> Self:
        """Give the sample the total variance of the rows `like`."""
        centre = (sample.shares @ sample.z).astype(np.float32)
        lengths, wanted = (np.linalg.norm(z - centre, axis=1) for z in (sample.z, like))
        square = sample.shares @ wanted**2
        power = int((sample.shares @ wanted) ** 2 > (1 - NEARLY_A_SPHERE) * square)
        gain = np.sqrt(square / (1 if power else sample.shares @ lengths**2 or 1))
        return cls(centre, float(gain), power)

    def __call__(self, z: Array, cells: Array | None = None) -> Array:
        z = z - self.centre
        squares = (z**2).sum(-1)[:, None] + 1e-12
        return self.centre + self.gain * z / squares ** (self.power / 2)


def _balance(nearness: Array, weights: Array, fill: Array) -> Array:
    """Sinkhorn's iteration: offsets with which these rows fill the anchors in that proportion."""
    shares = softmax(nearness.astype(float))
    scales, fill = np.ones(len(fill)), fill / fill.sum() * weights.sum() + 1e-9
    for _ in range(SCALING_ROUNDS):
        scales = fill / (shares.T @ (weights / (shares @ scales)) + 1e-9)
    return np.log(scales)
