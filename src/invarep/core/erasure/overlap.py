"""Erasing what is left where the groups overlap, so that a row's group can only be guessed.

Moving each row as its likeliest group then leaves some in the wrong place. Here a row moves along
every group's transport at once, by memberships whose mean in each group is right. They reach past
0 and 1, and that flattens the directions in which the groups differ. For a shift of the mean this
is LEACE, and for a change of scale it gives all rows one length.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from invarep._typing import Array
from invarep.core.arrays import softmax
from invarep.core.erasure.gaussian import GaussianTransport
from invarep.core.erasure.sample import CellSample

STRIDE = 0.5
"""The move is right only to first order, so part of it is made, and the rest is found anew."""


@dataclass(frozen=True)
class BlendedTransport:
    """x -> x + sum over cells c of a_c (T_c(x) - x), with a = P(cell | x) gains."""

    gaussian: GaussianTransport
    gains: Array  # (cells, cells)

    @classmethod
    def fit(cls, first: CellSample, second: CellSample, rng: np.random.Generator) -> Self | None:
        """Fit to some rows of one class. Return None if the `second` rows show no need."""
        gaussian = first.transport(rng)
        probabilities = softmax(gaussian.scores(second.z).astype(float))
        members = np.eye(gaussian.n_cells)[second.cells] * second.shares[:, None]
        roots = np.sqrt(members.sum(axis=0)) + 1e-12
        centring = np.eye(len(roots)) - (second.shares @ probabilities)

        # Invert the table of mean probabilities by true group, where it stands out from noise.
        response = members.T @ probabilities @ centring / np.outer(roots, roots)
        left, strengths, right = np.linalg.svd(response)
        variates = centring @ (right / roots).T
        foretold = strengths * np.sum(left * right.T, axis=0) > 1e-9  # and not its opposite
        kept = foretold & second.reveals(probabilities @ variates)
        gains = variates[:, kept] / strengths[kept] @ (left[:, kept].T * roots)
        return cls(gaussian, STRIDE * gains) if kept.any() else None

    def __call__(self, x: Array, cells: Array | None = None) -> Array:
        memberships = softmax(self.gaussian.scores(x)) @ self.gains
        moves = (self.gaussian.move(x, cell) - x for cell in range(self.gaussian.n_cells))
        return x + sum(memberships[:, cell, None] * move for cell, move in enumerate(moves))
