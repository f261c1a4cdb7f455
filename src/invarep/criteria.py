"""A criterion says which rows are compared, on which predictions; a budget, how near they must be.

The fit, the audit and the report all ask these objects, so a new criterion is one more entry in
`CRITERIA`. Rows are split into strata (all rows, or the rows of one true class), and a cell is
one group within one stratum. A gap is a difference between two cells of the same stratum.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from invarep._errors import InputError, Parameter, check_choice, check_share, is_number
from invarep._typing import Array
from invarep.core.constraints import Constraints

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


@dataclass(frozen=True)
class Budget:
    """A bound on the ratio of two groups' rates or, without one, on their difference."""

    max_gap: float | None = None
    min_ratio: float | None = None
    confidence: float | None = None

    def __post_init__(self) -> None:
        for name in ("max_gap", "min_ratio"):
            if getattr(self, name) is not None:
                check_share(name, getattr(self, name))
        level = self.confidence
        if level is not None and not (is_number(level) and 0.5 <= level < 1):
            raise InputError(
                Parameter("confidence"),
                f" cannot be {level!r}. Give a probability from 0.5 up to 1, such as 0.95.",
            )

    @property
    def dial(self) -> str:
        return "max_gap" if self.min_ratio is None else "min_ratio"

    @property
    def parameter(self) -> Parameter:
        return Parameter(self.dial, getattr(self, self.dial))

    def at(self, setting: float | None) -> Self:
        """With the dial at another setting. None lifts the budget."""
        if self.min_ratio is None:
            return replace(self, max_gap=setting)
        return replace(self, min_ratio=setting or 0)

    def constraints(
        self,
        criterion: Criterion,
        is_favorable: Array,
        blocks: Array,
        is_reference: Array,
        sizes: Array,
    ) -> Constraints:
        """Constrain each pair of groups in a block, or only the shortfalls from its reference.

        A ratio and a shortfall are of the favourable class's rate alone.
        """
        may_be_high = is_reference | ~np.isin(blocks, blocks[is_reference])
        pairs = (blocks[:, None] == blocks) & may_be_high[:, None]
        np.fill_diagonal(pairs, False)
        classes = criterion.predicted_classes(is_favorable)
        if self.min_ratio is not None or is_reference.any():
            classes = np.flatnonzero(is_favorable)
        if self.min_ratio is None:
            factor, bound = 1.0, 1.0 if self.max_gap is None else self.max_gap
        else:
            factor, bound = self.min_ratio, 0.0
        confidence = self.confidence if factor > 0 and bound < 1 else None
        high, low = np.nonzero(pairs)
        return Constraints(high, low, classes, factor, bound, blocks, sizes, confidence)
