"""The stratified sample, for the steps that need rows and not only moments."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from invarep._typing import Array
from invarep.data.labels import Values
from invarep.data.rows import Rows
from invarep.data.schema import Encoded
from invarep.fitting.plan import Plan

COMMON_ROW = 5
"""Occurrences from which the same features count as recurring."""


@dataclass(frozen=True)
class Sample:
    rows: Rows
    x: Encoded
    y: Values
    s: Values
    cells: Array  # the group, or under a conditional criterion class * groups + group
    weights: Array  # the caller's
    copies: Array  # observations in each row: its weight if weights are counts, else 1
    shares: Array  # of the whole input, which each row stands for

    @classmethod
    def of(cls, rows: Rows, plan: Plan) -> Self:
        assert plan.inclusion is not None
        labels, weights = plan.labels, rows.weight_array()
        y, s = labels.read(rows)
        are_counts = weights.min() == 1 and not np.any(weights % 1)
        shares = weights / plan.inclusion[y.codes, s.codes]
        return cls(
            rows=rows,
            x=plan.schema.encode(rows.X, quiet=True),
            y=y,
            s=s,
            cells=s.codes + labels.by_class * y.codes * labels.sensitive.n_groups,
            weights=weights,
            copies=weights if are_counts else np.ones(len(rows)),
            shares=shares / shares.sum(),
        )

    @property
    def left_out(self) -> Array:
        """How much of each row to leave out in order to score it as a new one: one observation.

        Rows whose features recur are scored as they are. New rows like them will all get one score,
        and a rule set on scores that differ by the left-out label would not carry over.
        """
        _, same = np.unique(self.x.fingerprints(), return_inverse=True)
        return (np.bincount(same, self.copies)[same] < COMMON_ROW) / self.copies

    def effective_sizes(self, parts: Array | None = None, count: int = 1) -> Array:
        """Kish's effective number of rows in each part, numbered from 0; -1 is in none."""
        parts = np.ones(len(self.rows), int) if parts is None else parts + 1
        totals, squares = (
            np.bincount(parts, values, count + 1)[1:]
            for values in (self.shares, self.shares**2 / self.copies)
        )
        return totals**2 / squares
