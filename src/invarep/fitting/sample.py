"""The stratified sample, for the steps that need rows and not only moments."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from invarep._typing import Array
from invarep.core.leverage import Omission
from invarep.data.labels import Values
from invarep.data.rows import Rows
from invarep.data.schema import Encoded
from invarep.fitting.plan import Plan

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
    def of(cls, rows: Rows, plan: Plan, chances: Array | None = None) -> Self:
        assert plan.inclusion is not None
        labels, weights = plan.labels, rows.weight_array()
        y, s = labels.read(rows)
        chances = plan.inclusion[y.codes, s.codes] if chances is None else chances
        strata = labels.by_class * y.codes
        shares = weights / chances
        return cls(
            rows=rows,
            x=plan.schema.encode(rows.X, quiet=True),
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
    def left_out(self) -> Array:
        """How much of each row to leave out in order to score it as a new one: one observation.

        Rows whose features recur among subjects are scored as they are. New rows like them will all
        get one score, and a rule set on scores that differ by the left-out label would not carry
        over.
        """
        _, kinds = np.unique(self.x.fingerprints(), return_inverse=True)
        distinct = np.unique(self.subjects * len(kinds) + kinds, return_index=True)[1]
        occurrences = np.bincount(kinds[distinct], self.copies[distinct])
        return (occurrences[kinds] < COMMON_ROW) / self.copies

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
