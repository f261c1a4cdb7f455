"""Which rows a criterion compares with which."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from invarep._errors import InputError, Parameter
from invarep._typing import Array
from invarep.metrics.intervals import effective_sizes


@dataclass(frozen=True, eq=False)
class Stratum:
    """Rows among which groups are compared: all that count, or those of one class."""

    rows: Array  # indices into the whole table
    groups: Array  # of each row, renumbered so that none is empty
    shares: Array  # of each row in its group's weight
    sizes: Array  # effective, of each group

    @classmethod
    def of(cls, rows: Array, groups: Array, weights: Array) -> Self:
        groups, weights = np.unique(groups[rows], return_inverse=True)[1], weights[rows]
        shares = weights / np.bincount(groups, weights)[groups]
        return cls(rows, groups, shares, effective_sizes(groups, weights))

    @property
    def whole_sizes(self) -> Array:
        return np.rint(self.sizes).astype(np.int64)

    def rates(self, outcomes: Array, n_outcomes: int) -> Array:
        """Return the share of each outcome in each group, (n_groups, n_outcomes)."""
        return self.tally(outcomes[self.rows], n_outcomes)

    def tally(self, outcomes: Array, n_outcomes: int) -> Array:
        """As `rates`, from the outcomes of the stratum's own rows."""
        cells = self.groups * n_outcomes + outcomes
        rates = np.bincount(cells, self.shares, len(self.sizes) * n_outcomes)
        rates = rates.reshape(-1, n_outcomes)
        return rates / rates.sum(axis=1, keepdims=True)  # so that all rows is exactly 1


def cell_counts(y: Array, groups: Array, shape: tuple[int, int]) -> Array:
    """Count the rows of each class and group, (n_classes, n_groups)."""
    return np.bincount(y * shape[1] + groups, minlength=shape[0] * shape[1]).reshape(shape)


def split_strata(strata: Array, groups: Array, weights: Array, counted: Array) -> list[Stratum]:
    """Collect the rows of the `counted` cells into those strata that hold two groups or more."""
    kept = (strata >= 0) & (weights > 0) & counted[strata, groups]
    found = (
        Stratum.of(np.flatnonzero(kept & (strata == code)), groups, weights)
        for code in np.unique(strata[kept])
    )
    return [stratum for stratum in found if len(stratum.sizes) > 1]


def too_few_rows(min_group_size: int, rows: str) -> InputError:
    remedy = "Pass more rows, merge groups, or lower ", Parameter("min_group_size"), "."
    return InputError(f"No two groups have {max(min_group_size, 1):,} or more {rows}. ", *remedy)
