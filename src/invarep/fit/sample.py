"""The stratified sample, for the steps that need rows and not only moments."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from invarep._typing import Array
from invarep.criteria import Budget, Constraints
from invarep.data.frames import complete_rows
from invarep.data.rows import Rows
from invarep.data.schema import Encoded
from invarep.fit.labels import Contingency, Labels, Values
from invarep.fit.plan import SamplingPlan
from invarep.kernel.ridge import Omission

COMMON_ROW = 5
"""Subjects from which the same features count as recurring."""


@dataclass(frozen=True)
class Sample:
    rows: Rows
    x: Encoded
    y: Values
    s: Values
    cells: Array  # the group, or under a conditional criterion class * groups + group; or -1
    weights: Array  # the caller's
    copies: Array  # observations in each row: its weight if weights are counts, else 1
    chances: Array  # that each row had of being drawn
    shares: Array  # of the whole input, which each row stands for

    @classmethod
    def of(cls, rows: Rows, plan: SamplingPlan) -> Self:
        assert plan.inclusion is not None
        labels, weights = plan.labels, rows.weight_array()
        y, s = labels.read(rows)
        chances = plan.inclusion[y.codes, s.codes]
        strata = labels.by_class * y.codes
        shares = weights / chances
        return cls(
            rows=rows,
            x=plan.schema.encode(rows.X),
            y=y,
            s=s,
            cells=np.where(s.codes < 0, -1, s.codes + strata * labels.sensitive.n_groups).clip(-1),
            weights=weights,
            copies=rows.copies(),
            chances=chances,
            shares=shares / shares.sum(),
        )

    @cached_property
    def subjects(self) -> Array:
        return self.rows.subject_codes()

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

    def omission(self, total_weight: float) -> Omission:
        """What to take out of a fit to rows of that weight, to score each of these as a new one."""
        return Omission(self.weights * self.left_out / total_weight, self.subjects, self.chances)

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


@dataclass(frozen=True)
class GroupRates:
    """From a sample to the compared groups' rates, and a budget's constraints on them."""

    table: Contingency
    population: Sample
    scores: Array | None = None  # of the population, to tell how alike a subject's rows are

    @cached_property
    def averages(self) -> Any:
        """Sparse (groups, population): times the rows' decisions, it gives the groups' rates."""
        return _means(self._groups, self.population.shares, len(self.table.compared))

    @cached_property
    def cell_averages(self) -> Any:
        """Sparse (constrained cells, population): the same for the cells."""
        cells, rows = self.table.compared.cells.ravel(), self.population
        places = np.append(np.where(cells, np.cumsum(cells) - 1, -1), -1)
        return _means(places[rows.cells][None], rows.shares, cells.sum())

    @cached_property
    def pooling(self) -> Any:
        """Sparse (groups, constrained cells): each cell's part of a group."""
        compared = self.table.compared
        return _means(compared.codes[:, compared.cells], self.cell_shares, len(compared))

    @cached_property
    def cell_shares(self) -> Array:
        """(constrained cells,): P(cell)."""
        rows, cells = self.population, self.table.compared.cells.ravel()
        return np.bincount(rows.cells + 1, rows.shares, len(cells) + 1)[1:][cells]

    @cached_property
    def shares(self) -> Array:
        """(groups,): P(group)."""
        return (self.pooling > 0) @ self.cell_shares

    @cached_property
    def sizes(self) -> Array:
        """(groups,): effective numbers of rows."""
        sample, sizes = self.population, np.empty(len(self.table.compared))
        for groups in self._groups:
            own = np.unique(groups[groups >= 0])
            places = np.where(groups < 0, -1, np.searchsorted(own, groups))
            sizes[own] = sample.effective_sizes(places, len(own), self.scores)
        return sizes

    def constraints(self, budget: Budget) -> Constraints:
        table, compared = self.table, self.table.compared
        return budget.constraints(
            table.settings.fairness,
            table.is_favorable,
            compared.blocks,
            compared.is_reference,
            self.sizes,
        )

    @cached_property
    def _groups(self) -> Array:
        return self.table.compared.of_cells(self.population.cells)


def _means(groups: Array, weights: Array, count: int) -> Any:
    """Weighted means over the members of each group, from codes (families, members)."""
    family, member = np.nonzero(groups >= 0)
    own = groups[family, member]
    parts = weights[member] / np.bincount(own, weights[member])[own]
    return csr_array((parts, (own, member)), shape=(count, len(weights)))


def has_outcome(rows: Rows) -> Array:
    """Mark the rows in which no target is missing."""
    return np.ones(len(rows), bool) if rows.y is None else complete_rows(rows.y)


def with_outcome(rows: Rows) -> Rows:
    return rows[has_outcome(rows)]


def without_outcome(rows: Rows) -> Rows:
    return rows[~has_outcome(rows)]
