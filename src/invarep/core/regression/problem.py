"""The training rows as a regressor's rule sees them, and what a rule does on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from invarep._typing import Array
from invarep.core.regression.rule import Ironing

LEVELS = 200
"""Distribution functions are compared on both sides of this many quantiles."""

ROUNDING = 1e-4
"""In standard deviations. A cutoff keeps this far from its quantile, where rows may be tied."""


@dataclass(frozen=True)
class Band:
    """Two groups of one block may differ, at any cutoff, by the sum of their reaches."""

    reaches: Array  # (groups,)
    blocks: Array  # (groups,)

    def holds(self, below: Array) -> Array:
        """For each cutoff, from the groups' shares of rows below it, (groups, cutoffs)."""
        lows, highs = below - self.reaches[:, None], below + self.reaches[:, None]
        members = (self.blocks == block for block in np.unique(self.blocks))
        return np.all([lows[own].max(0) <= highs[own].min(0) + 1e-9 for own in members], axis=0)


@dataclass(frozen=True)
class RegressionProblem:
    expected: Array  # (rows,): E[y | x], standardised
    memberships: Array  # (rows, groups): P(group | x) / P(group) - 1
    weights: Array  # (rows,), adding up to 1
    averages: Any  # sparse (groups, rows): the weights within each true group
    fingerprints: Array  # (rows,): equal for rows with equal features

    @cached_property
    def even_weights(self) -> Array:
        """Under which a small group counts as much as a large one."""
        return (self.averages.sum(axis=0) / max(self.averages.shape[0], 1) + self.weights) / 2

    def loss(self, predicted: Array) -> float:
        """The share of the explained variance that is given up."""
        return float(self.weights @ (predicted - self.expected) ** 2)

    def ranked_rows(self, values: Array, shares: Array) -> Array:
        """The rows at these quantiles of the values, under the even weights."""
        order = np.argsort(values)
        mass = np.cumsum(self.even_weights[order])
        return order[np.searchsorted(mass, shares * mass[-1])]

    def cutoffs(self, predicted: Array) -> Array:
        quantiles = predicted[self.ranked_rows(predicted, np.linspace(0, 1, LEVELS))]
        return np.union1d(quantiles - ROUNDING, quantiles + ROUNDING)[1:-1]

    def totals(self, bins: Array, count: int, values: Array | float = 1) -> Array:
        """(groups, count): each group's mean of `values`, split by the rows' bins."""
        rows = np.arange(len(bins) + 1)
        entries = np.broadcast_to(values, len(bins)), bins, rows
        return (self.averages @ scipy.sparse.csr_array(entries, (len(bins), count))).toarray()

    def below(self, predicted: Array, cutoffs: Array | None = None) -> Array:
        """(groups, cutoffs): the distribution functions."""
        cutoffs = self.cutoffs(predicted) if cutoffs is None else cutoffs
        return self.totals(np.searchsorted(cutoffs, predicted), len(cutoffs) + 1).cumsum(1)[:, :-1]

    def ironing(self, predicted: Array, band: Band) -> Ironing:
        """Tie the predictions across each cutoff at which the groups differ by too much.

        This keeps any rule within the band, if need be as a constant.
        """
        cutoffs = self.cutoffs(predicted)
        kept = np.flatnonzero(band.holds(self.below(predicted, cutoffs)))
        is_tied = np.diff(kept, prepend=-1, append=len(cutoffs)) > 1
        cutoffs = cutoffs[kept]
        bins = np.searchsorted(cutoffs, predicted)
        mass, total = (
            np.bincount(bins, self.weights * of, len(is_tied)) for of in (1, self.expected)
        )
        ends = np.concatenate([[-np.inf], cutoffs, [np.inf]])
        means = np.clip(total / mass.clip(min=1e-300), np.nextafter(ends[:-1], np.inf), ends[1:])
        return Ironing(cutoffs, np.where(is_tied, means, np.nan))
