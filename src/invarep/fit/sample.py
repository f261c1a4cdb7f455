"""The stratified sample, for the steps that need rows and not only moments."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from invarep._typing import Array
from invarep.criteria import Budget, Constraints
from invarep.data.rows import Rows
from invarep.fit.labels import Contingency, Labels
from invarep.fit.plan import SamplingPlan

COMMON_ROW = 5
"""Subjects from which the same features count as recurring."""


class Sample:
    """Rows that were drawn by a plan, read as it reads them."""

    cells: Array  # the group, or under a conditional criterion class * groups + group; or -1
    copies: Array  # observations in each row: its weight if weights are counts, else 1
    chances: Array  # that each row had of being drawn
    shares: Array  # of the whole input, which each row stands for

    def __init__(self, rows: Rows, plan: SamplingPlan) -> None:
        assert plan.inclusion is not None
        self.rows, self.x = rows, plan.schema.encode(rows.X)
        self.y, self.s = y, s = plan.labels.read(rows)
        self.weights, self.copies = rows.weight_array(), rows.copies()
        self.subjects = rows.subject_codes()
        starts = plan.labels.by_class * y.codes * plan.labels.sensitive.n_groups
        self.cells = np.where((s.codes < 0) | (starts < 0), -1, starts + s.codes)
        self.chances = plan.inclusion[y.codes, s.codes]
        self.shares = self.weights / self.chances
        self.shares /= self.shares.sum()

    @cached_property
    def kinds(self) -> Array:
        """(rows,): numbers from 0, the same for rows with equal features."""
        return np.unique(self.x.fingerprints(), return_inverse=True)[1]

    @cached_property
    def left_out(self) -> Array:
        """How much of each row to leave out in order to score it as a new one: one observation.

        Rows whose features recur among subjects are scored as they are. New rows like them will all
        get one score, and a rule set on scores that differ by the left-out label would not carry
        over.
        """
        kinds, distinct = self.kinds, np.arange(len(self.kinds))
        if self.rows.subjects is not None:
            distinct = np.unique(self.subjects * len(kinds) + kinds, return_index=True)[1]
        occurrences = np.bincount(kinds[distinct], self.copies[distinct])
        return (occurrences[kinds] < COMMON_ROW) / self.copies

    @cached_property
    def merged(self) -> tuple[Array, Any]:
        """One row for each kind that recurs and for each other row, and what adds the rows up."""
        n = len(self.kinds)
        keys = np.where(self.left_out == 0, self.kinds, n + np.arange(n))
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        return first, csr_array((np.ones(n), places, np.arange(n + 1)))

    def raw_labels(self, labels: Labels) -> Array:
        raw = np.empty((len(self.x), labels.width))
        labels.write(self.y, self.s, np.arange(len(raw)), raw)
        return raw

    def effective_sizes(
        self, parts: Array | None = None, count: int = 1, values: Array | None = None
    ) -> Array:
        """The independent rows that each part is worth. Parts are numbered from 0; -1 is in none.

        This is Kish's effective size, with a subject's rows as copies of each other. Given the
        `values` whose mean is wanted, they count as copies only as far as their values agree.
        """
        parts = np.ones(len(self.rows), int) if parts is None else parts + 1

        def sums(of: Array, parts: Array = parts) -> Array:
            return np.bincount(parts, of, count + 1)

        totals = sums(self.shares)
        by_row = totals[1:] ** 2 / sums(self.shares**2 / self.copies)[1:]
        if self.rows.subjects is None:
            return by_row
        clusters, members = np.unique(self.subjects * (count + 1) + parts, return_inverse=True)
        masses = np.bincount(members, self.shares)
        by_subject = totals[1:] ** 2 / sums(masses**2, clusters % (count + 1))[1:]
        if values is None:
            return by_subject

        def squares(sets: Array) -> Array:
            total, mass = (np.bincount(sets, self.shares * of)[sets] for of in (values, 1))
            return sums(self.shares * (values - total / mass) ** 2)[1:]

        # The intraclass correlation, from the variance within subjects and that over all rows.
        freedom = sums(self.shares * (1 - self.shares / self.copies / masses[members]))[1:]
        within, overall = squares(members) * totals[1:], squares(parts) * freedom
        alike = 1 - np.divide(within, overall, out=np.zeros(count), where=overall > 0).clip(max=1)
        return 1 / (alike / by_subject + (1 - alike) / by_row)


class GroupRates:
    """From a sample to the compared groups' rates, and a budget's constraints on them.

    Any `scores` of the sample tell how alike a subject's rows are.
    """

    averages: Any  # sparse (groups, rows): times the rows' decisions, it gives the groups' rates
    cell_averages: Any  # sparse (constrained cells, rows): the same for the cells
    pooling: Any  # sparse (groups, constrained cells): each cell's part of a group
    cell_shares: Array  # (constrained cells,): P(cell)
    shares: Array  # (groups,): P(group)
    sizes: Array  # (groups,): effective numbers of rows

    def __init__(self, table: Contingency, population: Sample, scores: Array | None = None) -> None:
        self.table, self.population = table, population
        compared, n_cells = table.compared, int(table.constrained.sum())
        numbers = np.full(table.constrained.size + 1, -1)  # the last is for rows in no cell
        numbers[np.flatnonzero(table.constrained)] = np.arange(n_cells)
        cells, of_cells = numbers[population.cells], compared.codes[:, table.constrained]
        families = np.where(cells < 0, -1, of_cells[:, cells])
        self.averages = _means(families, population.shares, len(compared))
        self.cell_averages = _means(cells[None], population.shares, n_cells)
        self.cell_shares = np.bincount(cells + 1, population.shares, n_cells + 1)[1:]
        self.pooling = _means(of_cells, self.cell_shares, len(compared))
        self.shares = (self.pooling > 0) @ self.cell_shares
        self.sizes = np.empty(len(compared))
        for groups in families:
            own = np.flatnonzero(np.bincount(groups + 1)[1:])
            places = np.where(groups < 0, -1, np.searchsorted(own, groups))
            self.sizes[own] = population.effective_sizes(places, len(own), scores)

    def constraints(self, budget: Budget) -> Constraints:
        """Constrain each pair of groups in a block, or only the shortfalls from its reference.

        A ratio and a shortfall are of the favourable class's rate alone.
        """
        table = self.table
        blocks, is_reference = table.compared.blocks, table.compared.is_reference
        may_be_high = is_reference | ~np.isin(blocks, blocks[is_reference])
        pairs = (blocks[:, None] == blocks) & may_be_high[:, None]
        np.fill_diagonal(pairs, False)
        classes = table.settings.fairness.predicted_classes(table.is_favorable)
        if budget.min_ratio is not None or is_reference.any():
            classes = np.flatnonzero(table.is_favorable)
        if budget.min_ratio is None:
            factor, bound = 1.0, 1.0 if budget.max_gap is None else budget.max_gap
        else:
            factor, bound = budget.min_ratio, 0.0
        confidence = budget.confidence if factor > 0 and bound < 1 else None
        high, low = np.nonzero(pairs)
        return Constraints(high, low, classes, factor, bound, blocks, self.sizes, confidence)


def _means(groups: Array, weights: Array, count: int) -> Any:
    """Weighted means over the members of each group, from codes (families, members)."""
    family, member = np.nonzero(groups >= 0)
    own = groups[family, member]
    parts = weights[member] / np.bincount(own, weights[member])[own]
    return csr_array((parts, (own, member)), shape=(count, len(weights)))
