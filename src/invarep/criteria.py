"""A criterion says which rows are compared, on which predictions; a budget, how near they must be.

The fit, the audit and the report all ask these objects, so a new criterion is one more entry in
`CRITERIA`. Rows are split into strata (all rows, or the rows of one true class), and a cell is
one group within one stratum. A gap is a difference between two cells of the same stratum.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any, Self, TypeAlias

import numpy as np
import scipy

from invarep._errors import Argument, InputError, check_choice, check_share, is_number
from invarep._typing import Array

CHANCE = 0.01
"""How often some group may stand out by chance alone and have its noise taken for a disparity."""

PRECISION, COARSEST = 0.1, 0.5
"""Standard errors to which a constraint on two rates is met, and the most for any number.

The largest of many rates' errors is larger, so finer work on each would be lost in it.
"""

MISS_COST = 1_000
"""Value lost for each unit by which a held selection rate is missed, so that it comes first."""


def selection_band(rate: float, n_rows: float) -> float:
    """How near counts as holding a selection rate."""
    return max(min(0.005, 0.1 * rate, 0.1 * (1 - rate)), 1 / n_rows)


@dataclass(frozen=True)
class Constraints:
    """factor * r[high, k] - r[low, k] <= bound, for each pair of groups and each class k.

    A gap has factor 1, and a ratio has bound 0. Rates r have the shape (groups, len(classes)).
    """

    high: Array  # (pairs,)
    low: Array  # (pairs,)
    classes: Array
    factor: float
    bound: float
    blocks: Array  # (groups,): those with the same number are compared with each other
    sizes: Array  # (groups,): effective numbers of rows
    confidence: float | None = None

    def excess(self, rates: Array) -> Array:
        """(pairs, classes): A r - b, which is positive where a constraint is broken."""
        return self.factor * rates[self.high] - rates[self.low] - self.bound

    def gap(self, rates: Array) -> float:
        """The largest difference within a pair."""
        return float((rates[self.high] - rates[self.low]).max(initial=0))

    def ratio(self, rates: Array) -> float:
        """The smallest ratio within a pair, or NaN if no rate is there to divide by."""
        high, low = rates[self.high], rates[self.low]
        return float((low[high > 0] / high[high > 0]).min()) if high.any() else np.nan

    def matrix(self, rows: Array) -> Any:
        """The sparse rows of A at these places of `excess().ravel()`, to multiply `r.ravel()`."""
        width = len(self.classes)
        pairs, k = np.divmod(rows, width)
        columns = np.column_stack([self.high[pairs], self.low[pairs]]) * width + k[:, None]
        entries = np.tile([self.factor, -1.0], len(rows))
        starts, shape = 2 * np.arange(len(rows) + 1), (len(rows), len(self.sizes) * width)
        return scipy.sparse.csr_array((entries, columns.ravel(), starts), shape=shape)

    def margins(self, rates: Array) -> Array:
        """(pairs, classes): how far within the budget a sample must be, for the confidence asked.

        These are one-sided normal bounds, which hold all at once by Bonferroni's inequality.
        """
        shape = len(self.high), len(self.classes)
        if self.confidence is None or not len(self.high):
            return np.zeros(shape)
        z = NormalDist().inv_cdf(1 - (1 - self.confidence) / np.prod(shape))
        return z * self._of_pairs(self.standard_errors(rates))

    def tolerances(self, rates: Array) -> Array:
        """(pairs, classes): a small part of the noise, but no less than one row's worth."""
        errors = min(PRECISION * np.sqrt(rates.size / 2), COARSEST) * self.standard_errors(rates)
        return self._of_pairs(np.maximum(errors, 1 / self.sizes[:, None]))

    def inset(self, rates: Array) -> Array:
        """(pairs, classes): how far inside the budget to aim, so that a near miss is within it."""
        return self.margins(rates) + np.clip(self.room(rates) / 2, 0, self.tolerances(rates))

    def overrun(self, rates: Array, leeway: Array) -> Array:
        """(pairs, classes): positive where a rule is not acceptable, even with its `leeway`."""
        excused = self.factor * leeway[self.high] + leeway[self.low] + self.tolerances(rates)
        return self.excess(rates) + self.inset(rates) - excused

    def room(self, rates: Array) -> Array:
        """(pairs, classes): what the budget would leave over if all groups had the common rate."""
        return -self.excess(self._common(rates)) - self.margins(rates)

    def leeway(self, unconstrained: Array) -> Array:
        """(groups, classes): how far a rate may be left outside the budget, as likely noise.

        Correcting a group's sampling noise costs accuracy and gains nothing on new rows. A group
        gets the full range of its noise while its `unconstrained` rate is within that range of the
        common one, and ever less as it stands out. Under a confidence there is none.
        """
        noise = self.noise(unconstrained)
        deviations = np.abs(unconstrained - self._common(unconstrained))
        return noise * (noise / np.maximum(deviations, noise + 1e-12)) ** 2

    def noise(self, rates: Array) -> Array:
        """(groups, classes): how far chance alone may put some group's rate from the common one.

        Under a confidence nothing is put down to chance.
        """
        if self.confidence is not None or not rates.size:
            return np.zeros_like(rates)
        return NormalDist().inv_cdf(1 - CHANCE / (2 * rates.size)) * self.deviation_errors(rates)

    def standard_errors(self, rates: Array) -> Array:
        """Binomial, at a group's own rate or the common one, whichever gives more."""
        sizes = self.sizes[:, None]
        own, common = (rates * sizes + 1) / (sizes + 2), self._common(rates)
        return np.sqrt(np.maximum(own * (1 - own), common * (1 - common)) / sizes)

    def deviation_errors(self, rates: Array) -> Array:
        """The standard errors of the differences from the common rate."""
        return self.standard_errors(rates) * np.sqrt(1 - self._parts)[:, None]

    def _of_pairs(self, errors: Array) -> Array:
        squares = errors**2
        return np.sqrt(self.factor**2 * squares[self.high] + squares[self.low])

    def _common(self, rates: Array) -> Array:
        """The pooled rate of each group's block."""
        pooled = np.zeros((self.blocks.max(initial=0) + 1, rates.shape[1]))
        np.add.at(pooled, self.blocks, rates * self._parts[:, None])
        return pooled[self.blocks]

    @cached_property
    def _parts(self) -> Array:
        return self.sizes / np.bincount(self.blocks, self.sizes)[self.blocks]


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
    check_choice(Argument("criterion"), name, CRITERIA)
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
                Argument("confidence"),
                f" cannot be {level!r}. Give a probability from 0.5 up to 1, such as 0.95.",
            )

    @property
    def dial(self) -> str:
        return "max_gap" if self.min_ratio is None else "min_ratio"

    @property
    def parameter(self) -> Argument:
        return Argument(self.dial, getattr(self, self.dial))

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
