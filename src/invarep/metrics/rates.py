"""The gap between groups' rates of predicted classes, its interval and its noise floor.

All of it works on tables of rates, so that only the first count depends on the number of rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import random_table

from invarep._typing import Array
from invarep.metrics.intervals import (
    Estimate,
    Gap,
    Interval,
    critical_value,
    paired_variance,
    wilson,
)
from invarep.metrics.strata import Stratum

N_SHUFFLES = 200
"""The noise floor is then known to about 5% of itself."""

BLOCK = 2**20
"""The most numbers in one temporary array, which matters with hundreds of groups and classes."""


@dataclass(frozen=True, eq=False)
class RateGap:
    """The largest difference between two groups of a stratum in how often a class is predicted.

    The methods take predictions as class codes, one for each row of the whole table.
    """

    strata: Sequence[Stratum]
    classes: Array  # marks the predicted classes whose rates are compared
    random_state: int = 0

    def value(self, predicted: Array) -> float:
        return self._largest_difference(self._tables(predicted))

    def measure(self, predicted: Array) -> Gap:
        tables, rng = self._tables(predicted), np.random.default_rng(self.random_state)
        shuffled = [
            _shuffled_gaps(rates, stratum.whole_sizes, self._compared.start, rng)
            for stratum, rates in zip(self.strata, tables, strict=True)
        ]
        floor = float(np.max(shuffled, axis=0).mean())
        return Gap(self._largest_difference(tables), self._interval(tables), floor)

    def difference(self, first: Array, second: Array) -> Estimate:
        """Return the gap of `first` minus that of `second`, with a paired interval."""
        interval = (-self._largest_excess(second, first), self._largest_excess(first, second))
        return Estimate(self.value(first) - self.value(second), interval)

    @property
    def _n_outcomes(self) -> int:
        """The compared classes, after one outcome for all the others if there are any."""
        return max(int(self.classes.sum() + (not self.classes.all())), 2)

    @property
    def _compared(self) -> range:
        """Of two outcomes one mirrors the other, and counting both would widen the interval."""
        return range(self._n_outcomes == 2 or not self.classes.all(), self._n_outcomes)

    @property
    def _n_pairs(self) -> int:
        n_groups = np.array([len(stratum.sizes) for stratum in self.strata])
        return int(n_groups @ (n_groups - 1)) // 2 * len(self._compared)

    def _outcomes(self, predicted: Array) -> Array:
        return (
            predicted if self.classes.all() else (self.classes.cumsum() * self.classes)[predicted]
        )

    def _largest_difference(self, tables: Sequence[Array]) -> float:
        return max(float(np.ptp(rates[:, self._compared], axis=0).max()) for rates in tables)

    def _tables(self, predicted: Array) -> list[Array]:
        outcomes = self._outcomes(predicted)
        return [stratum.rates(outcomes, self._n_outcomes) for stratum in self.strata]

    def _largest_excess(self, first: Array, second: Array) -> float:
        """Bound from above how far the gap of `first` exceeds that of `second`.

        Some pair of groups holds the first gap. The second gap is at least the second model's
        difference on that same pair, which gives a paired bound, and at least the lower end of its
        own interval. The smaller of the two bounds counts, so the second is taken at half the
        level. Which pair it is stays unknown, so the worst one counts.
        """
        second_at_least, excess = self._interval(self._tables(second))[0], -1.0
        a, b = self._outcomes(first), self._outcomes(second)
        for outcome in self._compared:
            both = 2 * (a == outcome) + (b == outcome)
            for stratum in self.strata:
                _, only_b, only_a, agreed = stratum.rates(both, 4).T
                shifts, variances = only_a - only_b, paired_variance(only_a, only_b, stratum.sizes)
                radii = critical_value() * np.sqrt(variances[:, None] + variances)
                paired = shifts[:, None] - shifts + radii
                alone = _newcombe((only_a + agreed)[:, None], stratum.sizes, 2)[1][..., 0]
                excess = max(excess, float(np.minimum(paired, alone - second_at_least).max()))
        return excess

    def _interval(self, tables: Sequence[Array]) -> Interval:
        lowest, highest, n_pairs = 0.0, 0.0, self._n_pairs
        for stratum, rates in zip(self.strata, tables, strict=True):
            width = max(1, BLOCK // len(rates) ** 2)
            for start in self._compared[::width]:
                lower, upper = _newcombe(rates[:, start : start + width], stratum.sizes, n_pairs)
                lowest, highest = max(lowest, float(lower.max())), max(highest, float(upper.max()))
        return lowest, min(highest, 1.0)


def _newcombe(rates: Array, sizes: Array, n_intervals: int) -> tuple[Array, Array]:
    """Bound rates[i] - rates[j] for all i != j: twice (n_groups, n_groups, n_outcomes)."""
    low, high = wilson(rates, sizes[:, None], n_intervals)
    lower = rates[:, None] - rates - np.hypot((rates - low)[:, None], high - rates)
    upper = -lower.swapaxes(0, 1)
    np.einsum("iik->ik", upper)[:] = -np.inf
    return lower, upper


def _shuffled_gaps(rates: Array, sizes: Array, first: int, rng: np.random.Generator) -> Array:
    """Shuffling the groups draws a count table with the same margins, so draw that directly."""
    totals = np.diff(np.rint(np.r_[0, (sizes @ rates).cumsum()])).astype(np.int64)
    first, totals = int(np.count_nonzero(totals[:first])), totals[totals > 0]
    if len(totals) == 1:
        return np.zeros(N_SHUFFLES)
    n_blocks = min(1 + N_SHUFFLES * len(sizes) * len(totals) // BLOCK, N_SHUFFLES)
    blocks = np.array_split(np.arange(N_SHUFFLES), n_blocks)
    tables = (shuffled_tables(sizes, totals, len(block), rng)[..., first:] for block in blocks)
    return np.concatenate([np.ptp(t / sizes[:, None], axis=1).max(axis=1) for t in tables])


def shuffled_tables(sizes: Array, totals: Array, n_tables: int, rng: np.random.Generator) -> Array:
    """Draw (n_tables, len(sizes), len(totals)) counts with these margins, as a shuffle would."""
    return random_table.rvs(sizes, totals, size=n_tables, method="patefield", random_state=rng)
