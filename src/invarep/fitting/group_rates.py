"""From a fit's sample to the compared groups' rates, and a budget's constraints on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array

from invarep._typing import Array
from invarep.core.constraints import Constraints
from invarep.criteria import Budget
from invarep.fitting.statistics import Statistics


@dataclass(frozen=True)
class GroupRates:
    statistics: Statistics
    scores: Array | None = None  # of the population, to tell how alike a subject's rows are

    @cached_property
    def averages(self) -> Any:
        """Sparse (groups, population): times the rows' decisions, it gives the groups' rates."""
        return self._means(self._groups, self.statistics.population.shares)

    @cached_property
    def pooling(self) -> Any:
        """Sparse (groups, constrained cells): each cell's part of a group."""
        compared = self.statistics.compared
        return self._means(compared.codes[:, compared.cells], self.cell_shares)

    @cached_property
    def cell_shares(self) -> Array:
        """(constrained cells,): P(cell)."""
        rows, cells = self.statistics.population, self.statistics.compared.cells.ravel()
        return np.bincount(rows.cells + 1, rows.shares, len(cells) + 1)[1:][cells]

    @cached_property
    def shares(self) -> Array:
        """(groups,): P(group)."""
        return (self.pooling > 0) @ self.cell_shares

    @cached_property
    def sizes(self) -> Array:
        """(groups,): effective numbers of rows."""
        sample, sizes = self.statistics.population, np.empty(len(self.statistics.compared))
        for groups in self._groups:
            own = np.unique(groups[groups >= 0])
            places = np.where(groups < 0, -1, np.searchsorted(own, groups))
            sizes[own] = sample.effective_sizes(places, len(own), self.scores)
        return sizes

    def constraints(self, budget: Budget) -> Constraints:
        statistics, compared = self.statistics, self.statistics.compared
        return budget.constraints(
            statistics.plan.settings.fairness,
            statistics.is_favorable,
            compared.blocks,
            compared.is_reference,
            self.sizes,
        )

    @cached_property
    def _groups(self) -> Array:
        return self.statistics.compared.of_cells(self.statistics.population.cells)

    def _means(self, groups: Array, weights: Array) -> Any:
        """Weighted means over the members of each group, from codes (families, members)."""
        family, member = np.nonzero(groups >= 0)
        shape = len(self.statistics.compared), len(weights)
        sums = csr_array((weights[member], (groups[family, member], member)), shape=shape)
        return diags_array(1 / sums.sum(axis=1)) @ sums
