"""Impact ratios: one group's rate over another's, with an interval and a test."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import ndtr
from scipy.stats import fisher_exact

from invarep._typing import Array
from invarep.metrics.cells import quotient, shares_of
from invarep.metrics.intervals import rate_limits

FOUR_FIFTHS = 0.8
"""The ratio under which the US Uniform Guidelines on selection see evidence of adverse impact."""

FEWEST_EXPECTED = 5
"""Cochran's rule: with a smaller expected count in a 2 x 2 table, the normal test is too rough."""


@dataclass(frozen=True, eq=False)
class Rates:
    """Rates with their effective sizes. Two of these broadcast as arrays do."""

    values: Array
    sizes: Array

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.values[index], self.sizes[index])

    def over(self, other: Self) -> Array:
        """Rounded, so that 0.24 over 0.3 is not under four fifths by the last binary digit."""
        return quotient(self.values, other.values).round(12)

    def lowest_over(self, other: Self, n_intervals: int = 1) -> Array:
        """The lower end of the ratio, from the rates' own limits (Donner and Zou's MOVER)."""
        low = rate_limits(self.values, self.sizes, n_intervals)[0]
        high = rate_limits(other.values, other.sizes, n_intervals)[1]
        product, floor = self.values * other.values, low * (2 * self.values - low)
        root = np.sqrt((product**2 - floor * high * (2 * other.values - high)).clip(0))
        return np.nan_to_num(quotient(floor, product + root))

    def highest_over(self, other: Self, n_intervals: int = 1) -> Array:
        with np.errstate(divide="ignore"):
            return 1 / other.lowest_over(self, n_intervals)

    def p_values(self, other: Self) -> Array:
        """Two-sided, of equal rates: the pooled normal test, or for few rows Fisher's exact one."""
        a, m, b, n = np.broadcast_arrays(self.values, self.sizes, other.values, other.sizes)
        pooled = quotient(a * m + b * n, m + n)
        errors = np.sqrt(pooled * (1 - pooled) * quotient(m + n, m * n))
        p_values = np.where(a == b, 1, 2 * ndtr(-quotient(np.abs(a - b), errors)))
        expected = np.minimum(m, n) * np.minimum(pooled, 1 - pooled)
        for g in np.flatnonzero((expected < FEWEST_EXPECTED) & (a != b)):
            table = [[a[g] * m[g], (1 - a[g]) * m[g]], [b[g] * n[g], (1 - b[g]) * n[g]]]
            p_values[g] = fisher_exact(np.rint(table)).pvalue
        return p_values


@dataclass(frozen=True, eq=False)
class Reference:
    """The group that the others are divided by, and those that might have been chosen instead.

    The highest of several rates is high partly by luck. So upper ends and tests get Bonferroni's
    correction for its rivals, and lower ends allow for one of them being truly the highest.
    """

    group: int
    rivals: Array  # marks the group too

    @classmethod
    def named(cls, group: int, n_groups: int) -> Self:
        return cls(group, np.arange(n_groups) == group)

    @classmethod
    def highest(cls, rates: Array, eligible: Array) -> Self:
        return cls(int(np.where(eligible, rates, -np.inf).argmax()), eligible)

    @property
    def n_tests(self) -> int:
        return max(int(self.rivals.sum()) - 1, 1)

    def ratios(self, rates: Rates) -> tuple[Array, Array, Array]:
        """Return each group's ratio, its interval (n_groups, 2) and its p-value."""
        values, intervals, p_values = self._compare(rates, rates[[self.group]])
        others = self.rivals & ~np.eye(len(values), dtype=bool)
        lowest = rates[:, None].lowest_over(rates).min(axis=1, where=others, initial=np.inf)
        intervals[:, 0] = np.minimum(intervals[:, 0], lowest)
        intervals[self.rivals, 1] = np.minimum(intervals[self.rivals, 1], 1)
        return values, intervals, p_values

    def adjusted_ratios(
        self, totals: Array, selected: Array, sizes: Array
    ) -> tuple[Array, Array, Array]:
        """The same within strata, pooled as Mantel and Haenszel do.

        `totals` and `selected` are weights by (group, stratum). A group and the reference are both
        brought to one mix of strata, and each is then worth as many rows as that mix allows.
        """
        theirs = totals[self.group]
        mix = shares_of(np.nan_to_num(quotient(totals * theirs, totals + theirs)))

        def standardised(groups: Any) -> Rates:
            rates = np.nan_to_num(quotient(selected[groups], totals[groups])).clip(0, 1)
            stretch = np.nansum(quotient(mix**2, shares_of(totals[groups])), axis=1)
            values = (mix * rates).sum(axis=1).clip(0, 1)
            return Rates(values, np.nan_to_num(quotient(sizes[groups], stretch)))

        return self._compare(standardised(slice(None)), standardised([self.group]))

    def _compare(self, rates: Rates, reference: Rates) -> tuple[Array, Array, Array]:
        values, p_values = rates.over(reference), self.n_tests * rates.p_values(reference)
        ends = rates.lowest_over(reference), rates.highest_over(reference, self.n_tests)
        untested = np.isnan(values) | (np.arange(len(values)) == self.group)
        intervals = np.where(untested[:, None], np.nan, np.column_stack(ends))
        return values, intervals, np.where(untested, np.nan, np.minimum(p_values, 1))
