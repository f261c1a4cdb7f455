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

        def squares_by_subject(of: Array) -> Array:
            return sums(np.bincount(members, of) ** 2, clusters % (count + 1))[1:]

        by_subject = totals[1:] ** 2 / squares_by_subject(self.shares)
        if values is None:
            return by_subject
        deviations = self.shares * (values - sums(self.shares * values)[parts] / totals[parts])
        # The cluster-robust variance, with Bessel's correction, against that of independent rows.
        independent = sums(deviations**2)[1:] * (1 - 1 / by_subject)
        clustered = np.maximum(squares_by_subject(deviations), np.finfo(float).tiny)
        return np.clip(by_row * np.minimum(independent / clustered, 1), by_subject, by_row)
