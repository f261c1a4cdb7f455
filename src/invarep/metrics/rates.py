"""Gaps and ratios between groups' rates of predicted classes, with intervals and noise floors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtr
from scipy.stats import fisher_exact

from invarep._typing import Array, Label
from invarep.metrics.cells import (
    Cells,
    Estimate,
    Gap,
    Interval,
    critical_value,
    newcombe,
    paired_variance,
    quotient,
    rate_limits,
    shares_of,
)
from invarep.metrics.strata import Contrast, Stratum, shuffled_counts, whole_sizes

# Impact ratios: one group's rate over another's, with an interval and a test.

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


# The gap between groups' rates of predicted classes, its interval and its noise floor.

N_SHUFFLES = 200
"""The noise floor is then known to about 5% of itself."""

BLOCK = 2**20
"""The most numbers in one temporary array, which matters with hundreds of groups and classes."""


@dataclass(frozen=True, eq=False)
class RateGap:
    """The largest lead of one group of a stratum over another in how often a class is predicted.

    The methods take predictions as class codes, one for each row of the whole table.
    """

    strata: Sequence[Stratum]
    classes: Sequence[Label]
    compared: Array  # the codes of the classes whose rates are compared
    random_state: int = 0

    def value(self, predicted: Array) -> float:
        tables = ((s, self._rates(s, predicted)[:, self.compared]) for s in self.strata)
        return max(float(stratum.largest_lead(rates).max()) for stratum, rates in tables)

    def measure(self, predicted: Array) -> Gap:
        rng = np.random.default_rng(self.random_state)
        shuffled = [self._shuffled_gaps(stratum, predicted, rng) for stratum in self.strata]
        floor = float(np.max(shuffled, axis=0).mean())
        return Gap(self.value(predicted), self.interval(predicted), floor)

    def interval(self, predicted: Array) -> Interval:
        """From the largest lower end of any pair's lead to the largest upper end."""
        ends = [(low.max(), high.max()) for _, _, low, high in self._leads(predicted)]
        lowest, highest = np.max(ends, axis=0).clip(0, 1).tolist()
        return lowest, highest

    def contrast(self, predicted: Array, *, surest: bool = False) -> Contrast:
        """The pair with the largest lead or, if `surest`, with the largest lower end."""
        found = []
        for stratum, codes, low, high in self._leads(predicted):
            rates = self._rates(stratum, predicted)[:, codes]
            leads = rates[:, None] - rates
            merit = low if surest else np.where(stratum.pairs[..., None], leads, -np.inf)
            at = i, j, k = tuple(map(int, np.unravel_index(merit.argmax(), merit.shape)))
            lead = Estimate(float(leads[at]), (float(low[at]), float(high[at])))
            found.append((merit[at], self._named(lead, stratum, rates[:, k], codes[k], i, j)))
        return max(found, key=lambda pair: pair[0])[1]

    def lowest_ratio(self, predicted: Array, favorable: int) -> Contrast | None:
        """The lowest ratio of two groups' favourable rates; None if no reference has any.

        Its interval runs from the least lower end of any pair to the least upper end.
        """
        found, selected = [], predicted == favorable
        n_pairs = sum(stratum.n_pairs for stratum in self.strata)
        for stratum in self.strata:
            sizes = stratum.cells.sizes_for(selected)
            rates = Rates(stratum.cells.means(selected), sizes)
            least, most = (
                Rates(r[:, favorable], sizes) for r in self._extremes(stratum, predicted)
            )
            ratios = np.where(stratum.pairs, rates.over(rates[:, None]), np.nan)
            if not np.isnan(ratios).all():
                i, j = divmod(int(np.nanargmin(ratios)), len(ratios))
                low = least.lowest_over(most[:, None])[stratum.pairs].min()
                high = most.highest_over(least[:, None], n_pairs)[stratum.pairs].min()
                interval = float(low), float(high if stratum.reference else min(high, 1))
                ratio = Estimate(float(ratios[i, j]), interval)
                found.append(self._named(ratio, stratum, rates.values, favorable, i, j))
        if not found:
            return None
        low, high = np.min([ratio.interval for ratio in found], axis=0).tolist()
        return replace(min(found, key=lambda ratio: ratio.value), interval=(low, high))

    def difference(self, first: Array, second: Array) -> Estimate:
        """Return the gap of `first` minus that of `second`, with a paired interval."""
        interval = (-self._largest_excess(second, first), self._largest_excess(first, second))
        return Estimate(self.value(first) - self.value(second), interval)

    @cached_property
    def _n_intervals(self) -> int:
        return sum(stratum.n_pairs for stratum in self.strata) * len(self.compared)

    def _rates(self, stratum: Stratum, predicted: Array) -> Array:
        return shares_of(stratum.cells.tally(predicted, len(self.classes)))

    def _sizes(self, stratum: Stratum, predicted: Array, codes: Array) -> Array:
        cells = stratum.cells
        if isinstance(cells, Cells) and cells.design.is_simple:
            return cells.counts[:, None]
        return np.column_stack([cells.sizes_for(predicted == code) for code in codes])

    def _extremes(self, stratum: Stratum, predicted: Array) -> tuple[Array, Array]:
        """The least and the most that each rate would be, whatever the missing outcomes are."""
        known = stratum.cells.tally(predicted, len(self.classes))
        if stratum.undecided is None:
            least = most = shares_of(known)
        else:
            total = known.sum(axis=1)[:, None]
            extra = stratum.undecided.tally(predicted, len(self.classes))
            least = quotient(known, total + extra.sum(axis=1)[:, None] - extra)
            most = quotient(known + extra, total + extra)
        return np.nan_to_num(least, nan=0), np.nan_to_num(most, nan=1)

    def _leads(self, predicted: Array) -> Iterator[tuple[Stratum, Array, Array, Array]]:
        """For some classes at a time, both ends of every lead, (n_groups, n_groups, n_classes)."""
        for stratum in self.strata:
            least, most = self._extremes(stratum, predicted)
            width = max(1, BLOCK // len(least) ** 2)
            for codes in np.split(self.compared, range(width, len(self.compared), width)):
                sizes = self._sizes(stratum, predicted, codes)
                high = newcombe(least[:, codes], most[:, codes], sizes, self._n_intervals)
                ends = np.where(stratum.pairs[..., None], [-high.swapaxes(0, 1), high], -np.inf)
                yield stratum, codes, ends[0], ends[1]

    def _named(
        self, figure: Estimate, stratum: Stratum, rates: Array, code: int, i: int, j: int
    ) -> Contrast:
        return Contrast(
            figure.value,
            figure.interval,
            columns=stratum.columns,
            group=stratum.names[j],
            reference=stratum.names[i],
            rate=float(rates[j]),
            reference_rate=float(rates[i]),
            predicted_class=self.classes[code],
            true_class=stratum.true_class,
            within=stratum.within,
        )

    def _largest_excess(self, first: Array, second: Array) -> float:
        """Bound from above how far the gap of `first` exceeds that of `second`.

        Some pair of groups holds the first gap. The second gap is at least the second model's
        lead on that same pair, which gives a paired bound, and at least the lower end of its
        own interval. The smaller of the two bounds counts, so the second is taken at half the
        level. Which pair it is stays unknown, so the worst one counts.
        """
        second_at_least = self.interval(second)[0]
        excess = -second_at_least  # where no group falls short of a reference, no pair holds it
        for code in self.compared:
            a, b = first == code, second == code
            for stratum in self.strata:
                cells = stratum.cells
                _, only_b, only_a, agreed = shares_of(cells.tally(2 * a + b, 4)).T
                variances = paired_variance(only_a, only_b, cells.sizes_for(1.0 * a - b))
                shifts, radii = only_a - only_b, np.sqrt(variances[:, None] + variances)
                paired = shifts[:, None] - shifts + critical_value() * radii
                alone = newcombe(only_a + agreed, only_a + agreed, cells.sizes_for(a), 2)
                bounds = np.minimum(paired, alone - second_at_least)
                excess = max(excess, float(bounds[stratum.pairs].max()))
        return excess

    def _shuffled_gaps(self, stratum: Stratum, predicted: Array, rng: np.random.Generator) -> Array:
        sizes = whole_sizes(self._sizes(stratum, predicted, self.compared).mean(axis=1))
        edges = shares_of(sizes @ self._rates(stratum, predicted)).cumsum()
        n_blocks = min(1 + N_SHUFFLES * len(sizes) * len(edges) // BLOCK, N_SHUFFLES)
        gaps = []
        for block in np.array_split(np.arange(N_SHUFFLES), n_blocks):
            counts = shuffled_counts(sizes, edges, len(block), rng)[..., self.compared]
            gaps.append(stratum.largest_lead(counts / sizes[:, None]).max(axis=1))
        return np.concatenate(gaps)
