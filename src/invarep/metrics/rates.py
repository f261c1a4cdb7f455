"""Rates of predicted classes: their intervals, and the gaps and ratios between groups' rates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri
from scipy.stats import fisher_exact

from invarep._typing import Array, Label
from invarep.metrics.cells import ALPHA, Cells, Estimate, Interval, quotient, shares_of
from invarep.metrics.strata import AuditedRatio, Contrast, PairedGap, chance_rates, pairs_within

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
        return self if np.all(n_intervals == 1) else replace(self, n_intervals=n_intervals)

    def most_above(self, other: Self, at: tuple[Any, Any]) -> Array:
        """The upper end of the difference, from the rates' own limits (Newcombe)."""
        up, down = self.limits[1] - self.values, other.values - other.limits[0]
        return self.values[at[0]] - other.values[at[1]] + np.hypot(up[at[0]], down[at[1]])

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


def ratio(above: Array, below: Array) -> Array:
    """Rounded, so that 0.24 over 0.3 is not under four fifths by the last binary digit."""
    return quotient(above, below).round(12)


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
        rival, cell = pairs_within(self.strata, self.rivals, np.ones_like(self.rivals))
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
        values, p_values = ratio(ours.values, theirs.values), self.n_tests * ours.p_values(theirs)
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
        for bounds in self._bounds.values():
            least, most = (rates.among(n_intervals) for rates in bounds)
            lower = np.maximum(lower, -most.most_above(least, (low, high)).max(axis=1))
            upper = np.maximum(upper, most.most_above(least, (high, low)).max(axis=1))
        return lower, upper

    def noise_floor(self, seed: int) -> float:
        members, starts = self.strata.members, self.strata.starts
        sizes = np.mean([least.sizes[members, 0] for least, _ in self._bounds.values()], axis=0)
        pooled = shares_of(np.add.reduceat(sizes[:, None] * self._shares[members], starts))
        shares = np.repeat(pooled, np.diff(starts, append=len(sizes)), axis=0)
        leaders, gaps = self.strata.leaders[members, None], []
        for drawn in chance_rates(sizes, shares, N_DRAWS, np.random.default_rng(seed)):
            rates = drawn[..., self.compared]
            highest = np.maximum.reduceat(rates * leaders, starts, axis=1)
            gaps.append((highest - np.minimum.reduceat(rates, starts, axis=1)).max(axis=(1, 2)))
        return float(np.concatenate(gaps).mean())

    def lowest_ratio(self, favorable: int | None) -> AuditedRatio | None:
        """The lowest ratio of two counted cells' favourable rates; None if no leader has any."""
        if favorable is None:
            return None
        (high, low), rates = self.counted._ratio_pairs, self._shares[:, favorable]
        ratios = ratio(rates[low], rates[high])
        if np.isnan(ratios).all():
            return None
        pair, compared = np.nanargmin(ratios), self.counted._ratio_interval(favorable)
        least, most = compared if self.counted is self else self._ratio_interval(favorable)
        highest = max(compared[1], most) if self.strata.is_open else compared[1]
        figure = Estimate(float(ratios[pair]), (min(compared[0], least), highest))
        found = self._contrast(figure, high[pair], low[pair], favorable)
        return AuditedRatio(**vars(found), compared_interval=compared)

    def _ratio_interval(self, favorable: int) -> Interval:
        """From the least lower end of any pair's ratio to the least upper end."""
        (high, low), n_pairs = self._ratio_pairs, self.strata.n_pairs
        least, most = self._bounds[favorable]
        lowest = least.least_over(most, (low, high)).min()
        highest = most.among(n_pairs).most_over(least.among(n_pairs), (low, high)).min(axis=0).max()
        is_mutual = np.isin(low, high).any()  # so that one way round, a ratio is at most 1
        return float(lowest), float(min(highest, 1) if is_mutual else highest)

    @cached_property
    def _ratio_pairs(self) -> tuple[Array, Array]:
        high, low = self.strata.pairs
        return high[~self.strata.unstated[high]], low[~self.strata.unstated[high]]

    def _tally(self, cells: Cells) -> Array:
        """(cells, estimates, classes)."""
        return np.stack([c.tally(self.predicted, len(self.classes)) for c in cells.estimates], 1)

    @cached_property
    def _known(self) -> Array:
        """Every figure comes from this one count."""
        return self._tally(self.strata.cells)

    @cached_property
    def _shares(self) -> Array:
        return shares_of(self._known[:, 0])

    @cached_property
    def _bounds(self) -> dict[int, tuple[Rates, Rates]]:
        """The least and the most that each compared class's rates, (cells, estimates), can be,
        whatever the missing outcomes are."""
        strata, shown, found = self.strata, ~self.strata.blank[:, None], {}
        known, undecided = self._known * shown[..., None], self._tally(strata.undecided)
        for code in self.compared:
            sizes = [cells.sizes_for(self.predicted == code) for cells in strata.cells.estimates]
            hits, total, more = known[..., code], known.sum(axis=2), undecided[..., code]
            least = np.fmax(quotient(hits, total + (undecided.sum(axis=2) - more)), 0)
            most = np.fmin(quotient(hits + more, total + more), 1)
            told = np.column_stack(sizes) * shown
            found[code] = Rates(least, told), Rates(most, told)
        return found

    def _contrast(self, figure: Estimate, high: int, low: int, code: int | None = None) -> Contrast:
        rates = self._shares[[high, low]]
        if code is None:
            code = self.compared[(rates[0] - rates[1])[self.compared].argmax()]
        return self._named(figure, high, low, rates[:, code], predicted_class=self.classes[code])

    def _beside(self, other: Self) -> Iterator[tuple[Array, Array, Array, Array]]:
        cells = self.strata.cells
        for code, (least, _) in self._bounds.items():
            a, b = self.predicted == code, other.predicted == code
            _, only_b, only_a, _ = shares_of(cells.tally(2 * a + b, 4)).T
            rates = least.among(2)
            most = rates.most_above(rates, self.strata.pairs)[:, 0]
            yield only_a, only_b, cells.sizes_for(1.0 * a - b), most
