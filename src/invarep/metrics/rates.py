"""Rates of predicted classes: their intervals, and the gaps and ratios between groups' rates."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, Self

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri
from scipy.stats import fisher_exact

from invarep._typing import Array, Label
from invarep.metrics.cells import ALPHA, Estimate, Interval, critical_value, quotient, shares_of
from invarep.metrics.strata import (
    Contrast,
    PairedGap,
    chance_rates,
    largest_leads,
    pairs_within,
)

FOUR_FIFTHS = 0.8
"""The ratio under which the US Uniform Guidelines on selection see evidence of adverse impact."""

EXACT_BELOW = 30
"""With fewer rows, Wilson's interval for a rate near 0 or 1 can miss one time in six."""

FEWEST_EXPECTED = 5
"""Cochran's rule: with a smaller expected count in a 2 x 2 table, the normal test is too rough."""

N_DRAWS = 200
"""The noise floor is then known to about 5% of itself."""

ALIGNED = slice(None), slice(None)


@dataclass(frozen=True, eq=False)
class Rates:
    """Rates with their effective sizes, and the number of intervals that must hold at once.

    Two of these are compared place by place, or `at` the given places in each.
    """

    values: Array
    sizes: Array
    n_intervals: Array | int = 1

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        """Wilson's ends or, for few rows, Clopper and Pearson's. With no rows they are 0 and 1."""
        rates, sizes, tail = self.values.clip(0, 1), self.sizes, ALPHA / (2 * self.n_intervals)
        pull = ndtri(tail) ** 2 / np.maximum(sizes, EXACT_BELOW)
        centre, radius = rates + pull / 2, np.sqrt(pull * rates * (1 - rates) + pull**2 / 4)
        lower = np.minimum((centre - radius) / (1 + pull), rates).clip(0)
        upper = np.maximum((centre + radius) / (1 + pull), rates).clip(max=1)
        if (few := sizes < EXACT_BELOW).any():
            hits, misses = (rates * sizes)[few], ((1 - rates) * sizes)[few]
            tails = np.broadcast_to(tail, few.shape)[few]
            lower[few] = np.where(hits > 0, betaincinv(hits, misses + 1, tails), 0)
            upper[few] = np.where(misses > 0, betaincinv(hits + 1, misses, 1 - tails), 1)
        return lower, upper

    @property
    def intervals(self) -> Array:
        """(n, 2), with NaN for no rows."""
        return np.where(self.sizes[:, None] > 0, np.column_stack(self.limits), np.nan)

    def among(self, n_intervals: Array | int) -> Self:
        """The same, with limits that hold for this many at once (Bonferroni)."""
        if np.all(n_intervals == self.n_intervals):
            return self
        return type(self)(self.values, self.sizes, n_intervals)

    def most_above(self, other: Self, at: tuple[Any, Any]) -> Array:
        """The upper end of the difference, from the rates' own limits (Newcombe)."""
        up, down = self.limits[1] - self.values, other.values - other.limits[0]
        return self.values[at[0]] - other.values[at[1]] + np.hypot(up[at[0]], down[at[1]])

    def over(self, other: Self, at: tuple[Any, Any] = ALIGNED) -> Array:
        """Rounded, so that 0.24 over 0.3 is not under four fifths by the last binary digit."""
        return quotient(self.values[at[0]], other.values[at[1]]).round(12)

    def least_over(self, other: Self, at: tuple[Any, Any] = ALIGNED) -> Array:
        """The lower end of the ratio, from the rates' own limits (Donner and Zou's MOVER)."""
        a, low = self.values[at[0]], self.limits[0][at[0]]
        b, high = other.values[at[1]], other.limits[1][at[1]]
        floor = low * (2 * a - low)
        root = np.sqrt(((a * b) ** 2 - floor * high * (2 * b - high)).clip(0))
        return np.fmax(quotient(floor, a * b + root), 0)

    def most_over(self, other: Self, at: tuple[Any, Any] = ALIGNED) -> Array:
        with np.errstate(divide="ignore"):
            return 1 / other.least_over(self, at[::-1])

    def p_values(self, other: Self) -> Array:
        """Two-sided, of equal rates: the pooled normal test, or for few rows Fisher's exact one."""
        a, m, b, n = self.values, self.sizes, other.values, other.sizes
        pooled = quotient(a * m + b * n, m + n)
        errors = np.sqrt(pooled * (1 - pooled) * quotient(m + n, 1.0 * m * n))
        p_values = np.where(a == b, 1, 2 * ndtr(-quotient(np.abs(a - b), errors)))
        few = (np.minimum(m, n) * np.minimum(pooled, 1 - pooled) < FEWEST_EXPECTED) & (a != b)
        tables = np.rint([a * m, (1 - a) * m, b * n, (1 - b) * n]).T[few].astype(int)
        p_values[few] = [_fisher(*table) for table in tables.tolist()]
        return p_values


@lru_cache(2**16)
def _fisher(*counts: int) -> float:
    """Small strata bring the same few tables again and again."""
    return float(fisher_exact([counts[:2], counts[2:]]).pvalue)


def paired_variance(wins: Array, losses: Array, sizes: Array) -> Array:
    """The variance of wins - losses, the shares of rows on which two models differ either way.

    Agresti and Min's half a row in each cell keeps full agreement from looking certain.
    """
    wins, losses = ((share * sizes + 0.5) / (sizes + 2) for share in (wins, losses))
    return (wins + losses - (wins - losses) ** 2) / (sizes + 2)


@dataclass(frozen=True, eq=False)
class Reference:
    """In each stratum, the cell that the others are divided by: the highest of some rivals.

    The highest of several rates is high partly by luck. So upper ends and tests get Bonferroni's
    correction for its rivals, and lower ends allow for one of them being truly the highest.
    """

    strata: Array  # each cell's, ascending from 0
    rivals: Array  # marks the references too; a named one has no other rival
    cells: Array  # each cell's reference, or -1 where its stratum has none

    @classmethod
    def highest(cls, values: Array, strata: Array, rivals: Array) -> Self:
        rivals = rivals & ~np.isnan(values)
        order = np.lexsort((np.where(rivals, -values, np.inf), strata))
        best = order[np.searchsorted(strata, strata)]
        return cls(strata, rivals, np.where(rivals[best], best, -1))

    @cached_property
    def n_tests(self) -> Array:
        return (np.bincount(self.strata, self.rivals) - 1).clip(1)[self.strata]

    @cached_property
    def is_own(self) -> Array:
        return self.cells == np.arange(len(self.cells))

    def of(self, values: Array) -> Array:
        """For each cell, the value of its reference."""
        return np.where(self.cells < 0, np.nan, values[self.cells])

    def ratios(self, rates: Rates) -> tuple[Array, Array, Array]:
        """Return each cell's ratio, its interval (n_cells, 2) and its p-value."""
        theirs = Rates(self.of(rates.values), rates.sizes[self.cells])
        values, intervals, p_values = self._compare(rates, theirs)
        rival, cell = pairs_within(self.strata, self.rivals)
        with np.errstate(invalid="ignore"):  # an end that is NaN stays so
            np.minimum.at(intervals[:, 0], cell, rates.least_over(rates, (cell, rival)))
        intervals[self.rivals, 1] = np.minimum(intervals[self.rivals, 1], 1)
        return values, intervals, p_values

    def adjusted_ratios(
        self, totals: Array, selected: Array, sizes: Array
    ) -> tuple[Array, Array, Array]:
        """The same within the control features' strata, pooled as Mantel and Haenszel do.

        `totals` and `selected` are weights by (cell, stratum). A cell and its reference are both
        brought to one mix of strata, and each is then worth as many rows as that mix allows.
        """
        theirs = totals[self.cells] * (self.cells >= 0)[:, None]
        mix = shares_of(np.nan_to_num(quotient(totals * theirs, totals + theirs)))

        def standardised(cells: Any) -> Rates:
            rates = np.nan_to_num(quotient(selected[cells], totals[cells])).clip(0, 1)
            stretch = np.nansum(quotient(mix**2, shares_of(totals[cells])), axis=1)
            values = (mix * rates).sum(axis=1).clip(0, 1)
            return Rates(values, np.nan_to_num(quotient(sizes[cells], stretch)))

        return self._compare(standardised(slice(None)), standardised(self.cells))

    def _compare(self, ours: Rates, theirs: Rates) -> tuple[Array, Array, Array]:
        values, p_values = ours.over(theirs), self.n_tests * ours.p_values(theirs)
        upper = ours.among(self.n_tests).most_over(theirs.among(self.n_tests))
        ends, untested = [ours.least_over(theirs), upper], np.isnan(values) | self.is_own
        intervals = np.where(untested, np.nan, ends).T
        return values, intervals, np.where(untested, np.nan, np.minimum(p_values, 1))


@dataclass(frozen=True, eq=False)
class RateGap(PairedGap):
    """The gap in how often a class is predicted. Predictions are class codes."""

    classes: Sequence[Label]
    compared: Array  # the codes of the classes whose rates are compared

    @cached_property
    def leads(self) -> Array:
        high, low = self.strata.pairs
        leads = np.full(len(high), -1.0)
        for rates in self._shares.T[self.compared]:
            leads = np.fmax(leads, rates[high] - rates[low])
        return leads

    @cached_property
    def ends(self) -> tuple[Array, Array]:
        (high, low), n_intervals = self.strata.pairs, self.strata.n_pairs * len(self.compared)
        lower = upper = np.full(len(high), -1.0)
        for code in self.compared:
            ends = [
                (-most.most_above(least, (low, high)), most.most_above(least, (high, low)))
                for least, most in self._bounds(code, n_intervals)
            ]
            lower = np.maximum(lower, np.min([end for end, _ in ends], axis=0))
            upper = np.maximum(upper, np.max([end for _, end in ends], axis=0))
        return lower, upper

    def lowest_ratio(self, favorable: int) -> Contrast | None:
        """The lowest ratio of two cells' favourable rates; None if no leader has any."""
        (high, low), values = self._ratio_pairs, self._shares[:, favorable]
        rates = Rates(values, self.strata.cells.counts)
        ratios = rates.over(rates, (low, high))
        if np.isnan(ratios).all():
            return None
        pair = np.nanargmin(ratios)
        figure = Estimate(float(ratios[pair]), self.ratio_interval(favorable))
        cells = int(high[pair]), int(low[pair])
        return self._named(figure, *cells, **self._rates(*cells, favorable))

    def ratio_interval(self, favorable: int) -> Interval:
        """From the least lower end of any pair's ratio to the least upper end."""
        (high, low), n_pairs, lowest, highest = self._ratio_pairs, self.strata.n_pairs, np.inf, 0
        for least, most in self._bounds(favorable, 1):
            lowest = min(lowest, least.least_over(most, (low, high)).min())
            upper = most.among(n_pairs).most_over(least.among(n_pairs), (low, high))
            highest = max(highest, upper.min())
        is_mutual = np.isin(low, high).any()  # so that one way round, a ratio is at most 1
        return float(lowest), float(min(highest, 1) if is_mutual else highest)

    def noise_floor(self, seed: int) -> float:
        strata, rng = self.strata, np.random.default_rng(seed)
        sizes = np.mean([self._sizes(code)[0] for code in self.compared], axis=0)
        pooled = shares_of(np.add.reduceat(sizes[:, None] * self._shares, strata.starts))
        shares = np.repeat(pooled, np.diff(strata.starts, append=len(sizes)), axis=0)
        gaps = [
            largest_leads(rates[..., self.compared], strata.leaders, strata.starts).max(axis=(1, 2))
            for rates in chance_rates(sizes, shares, N_DRAWS, rng)
        ]
        return float(np.concatenate(gaps).mean())

    @cached_property
    def _ratio_pairs(self) -> tuple[Array, Array]:
        return pairs_within(self.strata.codes, self.strata.leaders & ~self.strata.unstated)

    @cached_property
    def _tallies(self) -> list[Array]:
        """For each estimate, (cells, classes). Every figure comes from this one count."""
        return [s.cells.tally(self.predicted, len(self.classes)) for s in self.strata.estimates]

    @cached_property
    def _shares(self) -> Array:
        return shares_of(self._tallies[0])

    @cached_property
    def _extremes(self) -> list[tuple[Array, Array]]:
        """The least and the most that each rate would be, whatever the missing outcomes are."""
        found, blank = [], self.strata.blank[:, None]
        for strata, known in zip(self.strata.estimates, self._tallies, strict=True):
            extra = np.zeros_like(known)
            if strata.undecided:
                extra = strata.undecided.tally(self.predicted, len(self.classes))
            total = np.where(blank, 0, known.sum(axis=1, keepdims=True))
            least = quotient(known * ~blank, total + (extra.sum(axis=1, keepdims=True) - extra))
            most = quotient(known + extra, (total + extra) * ~blank)
            found.append((np.fmax(least, 0), np.fmin(most, 1)))
        return found

    @cached_property
    def _sizes(self) -> Callable[[int], list[Array]]:
        """From a class to the cells' effective sizes for its rate, under each estimate."""
        predicted, estimates = self.predicted, self.strata.estimates
        return cache(lambda k: [s.cells.sizes_for(predicted == k) * ~s.blank for s in estimates])

    def _bounds(self, code: int, n_intervals: int) -> Iterator[tuple[Rates, Rates]]:
        for (least, most), sizes in zip(self._extremes, self._sizes(code), strict=True):
            yield (
                Rates(least[:, code], sizes, n_intervals),
                Rates(most[:, code], sizes, n_intervals),
            )

    def _rates(self, high: int, low: int, code: int | None = None) -> dict[str, Any]:
        theirs, ours = self._shares[[high, low]]
        if code is None:
            code = self.compared[(theirs - ours)[self.compared].argmax()]
        rates = {"rate": float(ours[code]), "reference_rate": float(theirs[code])}
        return rates | {"predicted_class": self.classes[code]}

    def _excess(self, other: Self) -> float:
        """Some pair of cells holds this gap. Which it is stays unknown, so the worst one counts.

        The other gap is at least the other model's lead in that same pair, which gives a paired
        bound, and at least the lower end of its own interval. The smaller of the two bounds
        counts, so the second is taken at half the level.
        """
        cells, (high, low), at_least = self.strata.cells, self.strata.pairs, other.interval[0]
        excess = -at_least  # where no group falls short of a reference, no pair holds it
        for code in self.compared:
            a, b = self.predicted == code, other.predicted == code
            _, only_b, only_a, _ = shares_of(cells.tally(2 * a + b, 4)).T
            variances = paired_variance(only_a, only_b, cells.sizes_for(1.0 * a - b))
            shifts, radii = only_a - only_b, np.sqrt(variances[high] + variances[low])
            paired = shifts[high] - shifts[low] + critical_value() * radii
            rates = Rates(self._shares[:, code], self._sizes(code)[0], 2)
            alone = rates.most_above(rates, (high, low))
            excess = max(excess, float(np.minimum(paired, alone - at_least).max()))
        return excess
