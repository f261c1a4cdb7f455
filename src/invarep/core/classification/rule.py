"""The form of the best rule under linear constraints on its groups' rates.

It predicts the class k with the largest

    value_k(x) - sum over cells c of multiplier[c, k] * P(c | x) / P(c) + offset_k

where a cell is a group, or a group within a true class.
"""

from dataclasses import dataclass, field

import numpy as np

from invarep._typing import Array

LEAD = 1e-6
"""Part of the model format: by how much a pinned class's score passes the others'."""


@dataclass(frozen=True)
class Rule:
    """Rows with equal features all get one decision, which can put a budget out of the formula's
    reach. A few such kinds of row are then pinned to a class, by their fingerprints."""

    multipliers: Array  # (cells, classes)
    offsets: Array  # (classes,)
    pinned: Array = field(default_factory=lambda: np.empty(0, np.uint64))  # in ascending order
    pinned_classes: Array = field(default_factory=lambda: np.empty(0, np.int64))

    def scores(self, values: Array, memberships: Array, fingerprints: Array) -> Array:
        """Rows by classes; the largest wins."""
        scores = values - memberships @ self.multipliers + self.offsets
        rows, classes = self.pins(fingerprints)
        scores[rows, classes] = scores[rows].max(axis=1) + LEAD
        return scores

    def pins(self, fingerprints: Array) -> tuple[Array, Array]:
        """Return the rows that are pinned, and their classes."""
        rows = np.flatnonzero(np.isin(fingerprints, self.pinned))
        return rows, self.pinned_classes[np.searchsorted(self.pinned, fingerprints[rows])]
