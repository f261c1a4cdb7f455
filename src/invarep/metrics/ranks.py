"""The distribution of some numbers in each group of a stratum, and the distances between them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from invarep._typing import Array
from invarep.metrics.cells import Cells
from invarep.metrics.strata import Stratum


@dataclass(frozen=True, eq=False)
class RankedStratum:
    stratum: Stratum  # no group is empty
    cells: Cells
    levels: Array  # the distinct numbers, ascending
    ranks: Array  # each row's place among them, for the whole table

    @classmethod
    def of(cls, stratum: Stratum, values: Array) -> Self:
        cells, ranks = stratum.cells, np.zeros(len(values), np.intp)
        assert isinstance(cells, Cells)
        levels, ranks[cells.rows] = np.unique(values[cells.rows], return_inverse=True)
        return cls(stratum, cells, levels, ranks)

    @property
    def pairs(self) -> Array:
        return self.stratum.pairs | self.stratum.pairs.T

    def cdf(self, group: int) -> Array:
        """The share of the group at or below each level."""
        rows, weights = self.cells.members[group], self.cells.design.weights
        cumulative = np.bincount(self.ranks[rows], weights[rows], len(self.levels)).cumsum()
        return cumulative / cumulative[-1]

    @cached_property
    def steps(self) -> Array:
        """The share of all rows at or below each level."""
        rows, weights = self.cells.rows, self.cells.design.weights
        cumulative = np.bincount(self.ranks[rows], weights[rows]).cumsum()
        return cumulative / cumulative[-1]

    @cached_property
    def distances(self) -> Array:
        """sup (F_i - F_j), (n_groups, n_groups). It is reached at one of i's own values."""
        ranks = [self.ranks[rows] for rows in self.cells.members]
        own = np.concatenate([self.cdf(i)[at] for i, at in enumerate(ranks)])
        at, starts = np.concatenate(ranks), np.r_[0, self.cells.counts.cumsum()[:-1]]
        excesses = (own - self.cdf(j)[at] for j in range(len(ranks)))
        return np.column_stack([np.maximum.reduceat(excess, starts) for excess in excesses])

    @cached_property
    def errors(self) -> Array:
        """The largest standard error of a difference between two groups' shares."""
        quartiles = np.searchsorted(self.steps, [0.25, 0.5, 0.75])
        sizes = np.min([self.cells.sizes_for(self.ranks <= rank) for rank in quartiles], axis=0)
        return np.sqrt(1 / (4 * sizes[:, None]) + 1 / (4 * sizes))
