"""How well a score separates the rows that have the favourable outcome from those that do not."""

import numpy as np

from invarep._typing import Array
from invarep.metrics.cells import Cells
from invarep.metrics.intervals import rate_limits


def separation(cells: Cells, scores: Array, good: Array) -> tuple[Array, Array, Array]:
    """Return each group's AUC, its interval, and KS; NaN for a group with one outcome only.

    KS is the largest difference, at any cutoff, between the shares of good and bad rows that pass.
    """
    areas, distances = np.full((2, cells.n_groups), np.nan)
    for group, rows in enumerate(cells.members):
        if 0 < good[rows].sum() < len(rows):
            bad_passed, good_passed = _roc(scores[rows], good[rows], cells.design.weights[rows])
            areas[group] = np.trapezoid(good_passed, bad_passed)
            distances[group] = np.abs(good_passed - bad_passed).max()
    high = scores > np.median(scores[cells.rows]) if len(cells.rows) else good
    m, n = (np.minimum(c.sizes, c.sizes_for(high)) for c in (cells.among(good), cells.among(~good)))
    # Newcombe's form of Hanley and McNeil's variance, as the size of a binomial sample with it.
    spread = (1 - areas) / (2 - areas) + areas / (1 + areas)
    sizes = m * n / (1 + ((m + n) / 2 - 1) * spread)
    return areas, np.column_stack(rate_limits(areas, sizes)), distances


def _roc(scores: Array, good: Array, weights: Array) -> Array:
    """(2, n_cutoffs). scikit-learn's checks its input at a cost that thousands of cells add up."""
    ranks = np.unique(-scores, return_inverse=True)[1] + 1
    passed = np.cumsum([np.bincount(ranks, weights * kind) for kind in (~good, good)], axis=1)
    return passed / passed[:, -1:]
