"""What a criterion is: which rows are compared with which, and on which predictions.

The fit, the audit and the report all ask these objects, so a new criterion is one more entry in
`CRITERIA`. Rows are split into strata (all rows, or the rows of one true class), and a cell is
one group within one stratum. A gap is a difference between two cells of the same stratum.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from invarep._errors import Parameter, check_choice
from invarep._typing import Array

Selector: TypeAlias = Callable[[Array], Array]
"""From a mask of the classes that marks the favourable one, to a mask of those selected."""


def every_class(is_favorable: Array) -> Array:
    return np.ones_like(is_favorable)


def favorable_class(is_favorable: Array) -> Array:
    return is_favorable


@dataclass(frozen=True)
class Criterion:
    name: str
    meaning: str  # completes "The groups differ ..."
    within: Selector | None  # the true classes that are strata; None for one stratum of all rows
    compares: Selector  # the predicted classes whose rates are compared

    @property
    def title(self) -> str:
        return self.name.replace("_", " ")

    @property
    def by_class(self) -> bool:
        """Whether rows are compared within their true class, which takes class labels."""
        return self.within is not None

    def strata(self, y: Array, is_favorable: Array) -> Array:
        """Each row's stratum from its class code, or -1 for a row that is not looked at."""
        if self.within is None:
            return np.zeros(len(y), np.intp)
        return np.where((y >= 0) & self.within(is_favorable)[y], y, -1)

    def cell_sizes(self, counts: Array, is_favorable: Array) -> Array:
        """From rows by (class, group) to rows by (stratum, group), with 0 where none is used."""
        if self.within is None:
            return counts.sum(axis=0, keepdims=True)
        return counts * self.within(is_favorable)[:, None]

    def too_small(self, counts: Array, is_favorable: Array, least: int) -> Array:
        """(strata, groups): the cells that have rows, but too few to be compared."""
        sizes = self.cell_sizes(counts, is_favorable)
        return (sizes > 0) & (sizes < least)

    def large_enough(self, counts: Array, is_favorable: Array, least: int) -> Array:
        """(strata, groups): the cells that can be compared."""
        return self.cell_sizes(counts, is_favorable) >= max(least, 1)

    def predicted_classes(self, is_favorable: Array) -> Array:
        """The codes of the classes whose rates are compared. Of two, one says it all."""
        codes = np.flatnonzero(self.compares(is_favorable))
        return np.flatnonzero(is_favorable) if len(codes) == len(is_favorable) == 2 else codes


CRITERIA = {
    criterion.name: criterion
    for criterion in (
        Criterion(
            "demographic_parity",
            "in how often they are given an outcome",
            within=None,
            compares=every_class,
        ),
        Criterion(
            "equalized_odds",
            "in how often they are given an outcome, among rows with the same true one",
            within=every_class,
            compares=every_class,
        ),
        Criterion(
            "equal_opportunity",
            "in how often they are given the favourable outcome, among rows that truly have it",
            within=favorable_class,
            compares=favorable_class,
        ),
    )
}


def criterion_named(name: str) -> Criterion:
    check_choice(Parameter("criterion"), name, CRITERIA)
    return CRITERIA[name]
