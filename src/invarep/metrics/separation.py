"""How well a score separates the rows that have the favourable outcome from those that do not."""

import numpy as np

from invarep._typing import Array
from invarep.metrics.cells import Cells, shares_of
from invarep.metrics.intervals import rate_limits


def roc(scores: Array, good: Array, weights: Array) -> tuple[float, float]:
    """Return the AUC and KS; NaN unless there are both good rows and bad ones.

    KS is the largest difference, at any cutoff, between the shares of good and bad rows that pass.
    """
    if not 0 < good.sum() < len(good):
        return np.nan, np.nan
    levels = np.unique(scores, return_inverse=True)[1]
    goods, bads = (shares_of(np.bincount(levels, weights * kind)) for kind in (good, ~good))
    area, distance = goods @ (bads.cumsum() - bads / 2), np.abs((goods - bads).cumsum()).max()
    return min(float(area), 1), min(float(distance), 1)


def separation(cells: Cells, scores: Array, good: Array) -> tuple[Array, Array, Array]:
    """Return each group's AUC, its interval, and KS; NaN for a group with one outcome only."""
    weights = cells.design.weights
    areas, distances = np.transpose([roc(scores[r], good[r], weights[r]) for r in cells.members])
    high = scores > np.median(scores[cells.rows]) if len(cells.rows) else good
    m, n = (np.minimum(c.sizes, c.sizes_for(high)) for c in (cells.among(good), cells.among(~good)))
    # Newcombe's form of Hanley and McNeil's variance, as the size of a binomial sample with it.
    spread = (1 - areas) / (2 - areas) + areas / (1 + areas)
    sizes = m * n / (1 + ((m + n) / 2 - 1) * spread)
    return areas, np.column_stack(rate_limits(areas, sizes)), distances
