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

from invarep._errors import Argument, check_choice, check_share, check_valid, is_number
from invarep._typing import Array

CHANCE = 0.01
"""How often some group may stand out by chance alone and have its noise taken for a disparity."""

PRECISION, COARSEST = 0.1, 0.5
"""Standard errors to which a constraint on two rates is met, and the most for any number.

The largest of many rates' errors is larger, so finer work on each would be lost in it.
"""


def selection_band(rate: float, n_rows: float) -> float:
    """How near counts as holding a selection rate."""
    return max(min(0.005, 0.1 * rate, 0.1 * (1 - rate)), 1 / n_rows)


UNLIMITED = 2.0
"""A limit that no rate can reach."""


@dataclass(frozen=True)
class Band:
    """The rates r with  factor * r - above <= c <= r + below,  for a centre c that a block shares.

    That holds every pair of a block's groups to a gap or a ratio, with two limits for each group
    and none for each pair. Rates have the shape (..., groups, columns).
    """

    above: Array
    below: Array
    blocks: Array  # (groups,), with equal ones side by side. In block -1 the centre is 0
    factor: Array | float = 1

    def widened(self, slack: Array | float) -> Self:
        """With each rate allowed so much further out."""
        return replace(self, above=self.above + self.factor * slack, below=self.below + slack)

    def width(self, common: Array | float = 0) -> Array:
        """What each group has between its limits, near the `common` rate."""
        return self.above + self.below + (1 - self.factor) * common

    def lent(self, common: Array | float = 0) -> Self:
        """With room for the one group that has none, taken from the others of its block.

        Its limits against them stay as they were. It only ceases to be compared with itself.
        """
        width = self.width(common)
        least = self.over_blocks(np.minimum, width)
        is_alone = self.over_blocks(np.add, (width == least).astype(int)) == 1
        loans = np.where(width == least, -0.5, 0.5) * least.clip(max=0) * is_alone
        return replace(self, above=self.above + loans, below=self.below + loans)

    def centres(self, rates: Array) -> Array:
        """Those that leave the most room."""
        lowest = self.over_blocks(np.maximum, self.factor * rates - self.above)
        highest = self.over_blocks(np.minimum, rates + self.below)
        return (lowest + highest) / 2 * self.is_free

    def room(self, rates: Array, centres: Array) -> Array:
        """(2, ...): up to the upper limits, and down to the lower ones."""
        return np.array([centres + self.above - self.factor * rates, rates + self.below - centres])

    def excess(self, rates: Array) -> Array:
        """Positive where a rate is outside."""
        return -self.room(rates, self.centres(rates)).min(axis=0)

    def prices(self, sides: Array) -> Array:
        """On the rates, from the multipliers of the upper limits and of the lower ones."""
        return self.factor * sides[0] - sides[1]

    def over_blocks(self, operation: np.ufunc, values: Array) -> Array:
        """Reduce over each block's groups, and give the result to all of them."""
        starts, places = self._runs
        return operation.reduceat(values, starts, axis=-2).take(places, axis=-2)

    @property
    def is_free(self) -> Array:
        return self.blocks[:, None] >= 0

    @cached_property
    def _runs(self) -> tuple[Array, Array]:
        is_first = np.concatenate([[True], self.blocks[1:] != self.blocks[:-1]])
        return is_first.nonzero()[0], is_first.cumsum() - 1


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

    @property
    def binds(self) -> bool:
        """Whether any rates could break them."""
        return self.factor > 0 and self.bound < 1

    def excess(self, rates: Array) -> Array:
        """(pairs, classes): A r - b, which is positive where a constraint is broken."""
        return self.factor * rates[self.high] - rates[self.low] - self.bound

    def gap(self, rates: Array) -> float:
        """The largest difference within a pair, or NaN if there is no pair."""
        differences = rates[self.high] - rates[self.low]
        return float(differences.max(initial=0)) if differences.size else np.nan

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
        return self._z * self._of_pairs(self.standard_errors(rates))

    def band(self, rates: Array) -> Band:
        """The same constraints with their margins, as limits on each group.

        A pair's margin is split between its groups. That is exact for the pairs with the surest
        group of their block, and on the safe side for the others.
        """
        above, below = np.where(self._roles, self.bound / 2, UNLIMITED) + np.zeros_like(rates)
        band = Band(above, below, self.blocks, self.factor)
        if not self._z:
            return band
        errors = np.multiply.outer([self.factor, 1], self.standard_errors(rates))
        surest = band.over_blocks(np.minimum, np.where(self._roles, errors, np.inf))
        high, low = self._z * (np.hypot(errors, surest[::-1]) - np.hypot(*surest) / 2)
        return replace(band, above=above - high, below=below - low).lent(self.common(rates))

    def tolerances(self, rates: Array) -> Array:
        """(pairs, classes): a small part of the noise, but no less than one row's worth."""
        return self._of_pairs(self.precisions(rates))

    def precisions(self, rates: Array) -> Array:
        """(groups, classes): each group's part in those."""
        errors = min(PRECISION * np.sqrt(rates.size / 2), COARSEST) * self.standard_errors(rates)
        return np.maximum(errors, 1 / self.sizes[:, None])

    def overrun(self, rates: Array, leeway: Array) -> Array:
        """(pairs, classes): positive where a rule is not acceptable, even with its `leeway`.

        A rule aims a little inside the budget, so that a near miss is within it.
        """
        tolerances = self.tolerances(rates)
        inset = self.margins(rates) + np.clip(self.room(rates) / 2, 0, tolerances)
        excused = self.factor * leeway[self.high] + leeway[self.low] + tolerances
        return self.excess(rates) + inset - excused

    def room(self, rates: Array) -> Array:
        """(pairs, classes): what the budget would leave over if all groups had the common rate."""
        return -self.excess(self.common(rates)) - self.margins(rates)

    def leeway(self, unconstrained: Array) -> Array:
        """(groups, classes): how far a rate may be left outside the budget, as likely noise.

        Correcting a group's sampling noise costs accuracy and gains nothing on new rows. A group
        gets the full range of its noise while its `unconstrained` rate is within that range of the
        common one, and ever less as it stands out. Under a confidence there is none.
        """
        noise = self.noise(unconstrained)
        deviations = np.abs(unconstrained - self.common(unconstrained))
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
        own, common = (rates * sizes + 1) / (sizes + 2), self.common(rates)
        return np.sqrt(np.maximum(own * (1 - own), common * (1 - common)) / sizes)

    def deviation_errors(self, rates: Array) -> Array:
        """The standard errors of the differences from the common rate."""
        return self.standard_errors(rates) * np.sqrt(1 - self._parts)[:, None]

    def _of_pairs(self, errors: Array) -> Array:
        squares = errors**2
        return np.sqrt(self.factor**2 * squares[self.high] + squares[self.low])

    def common(self, rates: Array) -> Array:
        """The pooled rate of each group's block."""
        pooled = np.zeros((self.blocks.max(initial=0) + 1, rates.shape[1]))
        np.add.at(pooled, self.blocks, rates * self._parts[:, None])
        return pooled[self.blocks]

    @cached_property
    def _z(self) -> float:
        if self.confidence is None or not len(self.high):
            return 0
        return -NormalDist().inv_cdf((1 - self.confidence) / len(self.high) / len(self.classes))

    @cached_property
    def _roles(self) -> Array:
        """(2, groups, 1): whether each is the high one of some pair, and whether the low one."""
        counts = [np.bincount(side, minlength=len(self.sizes)) for side in (self.high, self.low)]
        return np.array(counts)[..., None] > 0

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
        """From rows by (class, group) to rows by (stratum, group), with 0 where none is used.

        The last line of `counts` has the rows with no outcome, which are in no class's stratum.
        """
        if self.within is None:
            return counts.sum(axis=0, keepdims=True)
        return counts[:-1] * self.within(is_favorable)[:, None]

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
        is_valid = level is None or (is_number(level) and 0.5 <= level < 1)
        check_valid("confidence", level, is_valid, "a probability from 0.5 up to 1, such as 0.95")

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
