"""A fitted regressor: from a row's expected target and estimated groups to a prediction.

Within a rule the expected target has mean 0 and variance 1, and a row's membership of a group is
P(group | x) / P(group) - 1.
"""

from dataclasses import dataclass

import numpy as np

from invarep._typing import Array
from invarep.data.schema import Encoded
from invarep.kernel.arrays import TILE_ROWS, slices
from invarep.kernel.features import Projection
from invarep.models.base import Model
from invarep.models.calibration import Calibration, CalibrationCurve


@dataclass(frozen=True)
class ProximalMap:
    """Predicts the v that minimises (v - expected)^2 + the row's price of v.

    The price is piecewise linear in v and level beyond the outer knots. Its slopes are those of
    the groups, mixed by the row's memberships.
    """

    knots: Array  # (pieces + 1,)
    slopes: Array  # (groups, pieces)

    def __call__(self, expected: Array, memberships: Array) -> Array:
        """Find the best v on each piece and beyond each end, and take the one of least cost."""
        knots = self.knots.astype(expected.dtype)
        lows, highs = np.append(knots[0] - np.inf, knots), np.append(knots, knots[0] + np.inf)
        padded = np.pad(self.slopes.T, [(1, 1), (0, 0)]).astype(expected.dtype)
        starts = np.append(knots[0], knots)[:, None]
        rises = padded * np.diff(starts, axis=0, append=starts[-1:])
        intercepts = np.cumsum(rises, axis=0) - rises - padded * starts
        best = np.empty(len(expected))
        for rows in slices(len(best), 2 * TILE_ROWS):
            own, mixing = expected[rows], memberships[rows].T
            slopes = padded @ mixing  # (pieces + 2, rows)
            offers = np.minimum(np.maximum(own - slopes / 2, lows[:, None]), highs[:, None])
            costs = (offers - own) ** 2 + slopes * offers + intercepts @ mixing
            best[rows] = offers[costs.argmin(axis=0), np.arange(len(own))]
        return best


@dataclass(frozen=True)
class Lookup:
    """Predicts the value of the nearest of a few kinds of row. Only format 2 holds one."""

    kinds: Array  # (kinds, 1 + groups): the expected target, then the memberships
    values: Array

    def __call__(self, expected: Array, memberships: Array) -> Array:
        products = np.column_stack([expected, memberships]) @ self.kinds.T
        return self.values[np.argmin(np.sum(self.kinds**2, axis=1) - 2 * products, axis=1)]


@dataclass(frozen=True)
class Pooling:
    """Gives all predictions between two cutoffs one value, so that no cutoff can part them."""

    cutoffs: Array
    values: Array  # (cutoffs + 1,): NaN where predictions are left as they are

    def __call__(self, predicted: Array) -> Array:
        values = self.values[np.searchsorted(self.cutoffs, predicted)]
        return np.where(np.isnan(values), predicted, values)


@dataclass(frozen=True)
class RegressionRule:
    centre: float  # of the expected target
    scale: float
    members: Array  # (cells, groups): 1 / P(group) where the cell is part of the group
    choice: ProximalMap | Lookup
    ironing: Pooling  # under the name that it has in model files

    def __call__(self, expected: Array, cells: Array) -> Array:
        """From E[y | x] and P(cell | x)."""
        chosen = self.choice((expected - self.centre) / self.scale, cells @ self.members - 1)
        return self.centre + self.scale * self.ironing(chosen)


@dataclass(frozen=True)
class Regression(Model):
    projection: Projection  # gives a raw score for the target, then one for each cell
    head: CalibrationCurve  # from the first to E[y | x]
    gap: float
    cells: Calibration | None = None  # format 1 had no scores for cells, and no rule
    rule: RegressionRule | None = None

    def __call__(self, x: Encoded) -> Array:
        return self.predict(self.projection(x))

    def predict(self, raw: Array) -> Array:
        expected = self.head(raw[:, 0])
        if self.cells is None or self.rule is None:
            return expected
        return self.rule(expected, self.cells(raw[:, 1:]))
