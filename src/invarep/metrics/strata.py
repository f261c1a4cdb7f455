"""Which rows are compared with which, and the pair of groups that a comparison singles out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from invarep._errors import InputError, Parameter
from invarep._typing import Array, Label
from invarep.metrics.cells import Cells
from invarep.metrics.intervals import Estimate
from invarep.metrics.mixture import Mixture


@dataclass(frozen=True, kw_only=True)
class Contrast(Estimate):
    """The difference, or the ratio, between two groups' rates."""

    columns: tuple[str, ...]  # the attributes that the groups are made of
    group: str  # has the lower rate
    reference: str
    rate: float
    reference_rate: float
    predicted_class: Label | None = None  # the rates are shares given this class,
    cutoff: float | None = None  # or shares of predictions above this,
    true_class: Label | None = None  # among the rows of this class
    within: str | None = None  # and of this value of the control features


@dataclass(frozen=True, eq=False)
class Stratum:
    """Rows among which groups are compared: all, or those of a true class or a control's value."""

    cells: Cells | Mixture
    names: Sequence[str]
    reference: str | None = None  # if set, each group is compared with this one alone
    undecided: Cells | Mixture | None = None  # rows that may belong here, but have no outcome
    true_class: Label | None = None
    within: str | None = None
    columns: tuple[str, ...] = ()

    def only(self, groups: Array) -> Self:
        return replace(
            self,
            cells=self.cells.only(groups),
            names=list(compress(self.names, groups)),
            undecided=self.undecided and self.undecided.only(groups),
        )

    @cached_property
    def pairs(self) -> Array:
        """(n_groups, n_groups): whether the lead of the row's group over the column's counts."""
        leaders = [self.reference in (None, name) for name in self.names]
        return np.array(leaders, bool)[:, None] & ~np.eye(len(self.names), dtype=bool)

    @property
    def n_pairs(self) -> int:
        return int((self.pairs | self.pairs.T).sum()) // 2

    def largest_lead(self, rates: Array) -> Array:
        """From (..., n_groups, n_outcomes) to (..., n_outcomes)."""
        return rates[..., self.pairs.any(axis=1), :].max(axis=-2) - rates.min(axis=-2)


def too_few_rows(min_group_size: int, rows: str) -> InputError:
    remedy = "Pass more rows, merge groups, or lower ", Parameter("min_group_size"), "."
    return InputError(f"No two groups have {max(min_group_size, 1):,} or more {rows}. ", *remedy)
