"""The Kolmogorov-Smirnov gap between groups' numbers, its interval and its noise floor."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from invarep._typing import Array
from invarep.kernel.arrays import slices
from invarep.metrics.cells import ALPHA, Cells, critical_value, quotient, shares_of
from invarep.metrics.rates import paired_variance
from invarep.metrics.strata import BLOCK, Contrast, PairedGap, chance_rates, largest_leads

N_DRAWS = 100
"""Distances vary less than rates do: the noise floor is then known to about 3% of itself."""

RANKS_A_ROW, MOST_RANKS = 4, 1000
"""Drawn distributions are compared at so many ranks, which loses up to 4% of the floor."""

N_CUTOFFS = 200
"""Two models are compared at this many cutoffs, between which lie 0.5% of the rows."""


@dataclass(frozen=True, eq=False)
class Distributions:
    """The distribution of some numbers in each cell, as one sorted list of steps."""

    levels: Array  # the distinct numbers, ascending
    ranks: Array  # each row's place among them, for the whole table
    keys: Array  # of the steps, ascending: the cell times the number of levels, plus the rank
    heights: Array  # the weight of all steps before each, and last that of all
    totals: Array  # of the cells

    @classmethod
    def of(cls, cells: Cells, values: Array) -> Self:
        levels, ranks = np.unique(values, return_inverse=True)
        keys = cells.groups * len(levels) + ranks[cells.rows]
        keys, steps = np.unique(keys, return_inverse=True)
        heights = np.r_[0, np.bincount(steps, cells.weights).cumsum()]
        return cls(levels, ranks, keys, heights, cells.totals)

    def cdf(self, cells: Array | int, ranks: Array) -> Array:
        """The share of each cell that is at or below a rank."""
        steps = np.searchsorted(self.keys, cells * len(self.levels) + ranks, "right")
        return self._shares(cells, steps)

    def distances(self, partners: Array) -> Array:
        """sup |F - G| between each cell and its partner; NaN if either has no rows.

        It is reached at one of the cell's own steps, or just before it.
        """
        cells, ranks, before, after = self._steps
        ahead = after - self.cdf(partners[cells], ranks)
        behind = self.cdf(partners[cells], ranks - 1) - before
        distances, filled = np.full(len(partners), np.nan), self.totals > 0
        distances[filled] = np.maximum.reduceat(np.maximum(ahead, behind), self._starts[filled])
        return distances.clip(0, 1).round(12)

    @cached_property
    def _starts(self) -> Array:
        return np.searchsorted(self.keys, np.arange(len(self.totals)) * len(self.levels))

    @cached_property
    def _steps(self) -> tuple[Array, Array, Array, Array]:
        """Each step's cell and rank, and its cell's share before and after it."""
        (cells, ranks), steps = np.divmod(self.keys, len(self.levels)), np.arange(len(self.keys))
        return cells, ranks, self._shares(cells, steps), self._shares(cells, steps + 1)

    def _shares(self, cells: Array | int, steps: Array) -> Array:
        below = self.heights[steps] - self.heights[self._starts[cells]]
        return quotient(below, self.totals[cells])


@dataclass(frozen=True, eq=False)
class DistributionGap(PairedGap):
    """The largest gap in rates that any cutoff on the predicted numbers has.

    Numbers have no favourable end, so against a reference both directions count.
    """

    @cached_property
    def leads(self) -> Array:
        (high, low), codes = self.strata.pairs, self.strata.codes
        firsts, lasts = np.searchsorted(codes, codes), np.searchsorted(codes, codes, "right") - 1
        # A distance is the same either way, so each is taken once. A round takes one from the
        # cell at some place of its stratum to all the others.
        turned = self.strata.leaders[low] & (low < high)
        high, low = np.where(turned, low, high), np.where(turned, high, low)
        places, rounds = np.unique(high - firsts[high], return_inverse=True)
        found = [self._distributions.distances(np.minimum(firsts + p, lasts)) for p in places]
        return np.nan_to_num(np.array(found)[rounds, low])

    @cached_property
    def ends(self) -> tuple[Array, Array]:
        """The lower end needs a bound over all values and pairs: Smirnov's, with Bonferroni's
        correction. The upper end needs one only where the true gap lies.
        """
        everywhere = np.sqrt(2 * np.log(2 * self.strata.n_pairs / ALPHA))
        lower = (self.leads - everywhere * self._errors).clip(0)
        return lower, self.leads + critical_value() * self._errors

    def noise_floor(self, seed: int) -> float:
        """A drawn gap is looked at only where its stratum's predictions have a step."""
        cells, gaps = self._cells, np.zeros(N_DRAWS)
        strata = np.unique(self.strata.codes, return_inverse=True)[1]
        pooled = Cells(cells.design, cells.rows, strata[cells.groups], len(self.strata.starts))
        ranks = self._distributions.ranks
        for rows, drawn in zip(pooled.members, self._drawn(seed), strict=True):
            weights = np.bincount(ranks[rows] - ranks[rows].min(), cells.design.weights[rows])
            steps = np.rint(weights.cumsum() / weights.sum() * drawn.shape[1]).astype(np.intp)
            seen = np.bincount(steps, minlength=drawn.shape[1] + 1)[1:] > 0
            gaps = np.maximum(gaps, drawn[:, seen].max(axis=1))
        return float(gaps.mean().round(12))

    @property
    def _cells(self) -> Cells:
        assert isinstance(self.strata.cells, Cells)
        return self.strata.cells

    @cached_property
    def _distributions(self) -> Distributions:
        return Distributions.of(self._cells, self.predicted)

    @cached_property
    def _errors(self) -> Array:
        """For each pair, the largest standard error of a difference between its two shares."""
        cells, (high, low) = self._cells, self.strata.pairs
        sizes = cells.sizes
        if not cells.design.is_simple:
            quartiles = self._cutoffs(np.array([0.25, 0.5, 0.75]))
            sizes = np.min([cells.sizes_for(self.predicted <= cut) for cut in quartiles], axis=0)
        with np.errstate(divide="ignore"):
            variances = 1 / (4.0 * sizes * ~self.strata.blank)
        return np.sqrt(variances[high] + variances[low])

    def _cutoffs(self, shares: Array) -> Array:
        values, weights = self.predicted[self._cells.rows], self._cells.weights
        return np.quantile(values, shares, method="inverted_cdf", weights=weights)

    def _drawn(self, seed: int) -> list[Array]:
        """For each stratum, the gap of each draw at evenly spaced ranks."""
        strata, rng = self.strata, np.random.default_rng(seed)

        def gaps(sizes: Array, leaders: Array) -> Array:
            n_ranks, first = int(min(RANKS_A_ROW * sizes.sum(), MOST_RANKS)), np.zeros(1, int)
            draws = chance_rates(sizes, np.full(n_ranks, 1 / n_ranks), N_DRAWS, rng)
            below = (rates.cumsum(axis=2) for rates in draws)
            leads = ([largest_leads(side, leaders, first) for side in (b, -b)] for b in below)
            return np.concatenate([np.maximum(*sides)[:, 0] for sides in leads])

        if seed not in strata.draws:
            parts = (np.split(of, strata.starts[1:]) for of in (self._cells.sizes, strata.leaders))
            strata.draws[seed] = list(map(gaps, *parts))
        return strata.draws[seed]

    def _contrast(self, pair: int) -> Contrast:
        """With the cell that lies lower as the group, whichever is the reference."""
        found = super()._contrast(pair)
        if found.rate <= found.reference_rate:
            return found
        turned = replace(found, group=found.reference, reference=found.group)
        return replace(turned, rate=found.reference_rate, reference_rate=found.rate)

    def _rates(self, high: int, low: int) -> dict[str, Any]:
        found = self._distributions
        theirs, ours = (1 - found.cdf(cell, np.arange(len(found.levels))) for cell in (high, low))
        cut = np.abs(theirs - ours).round(12).argmax()
        rates = {"rate": ours[cut], "reference_rate": theirs[cut], "cutoff": found.levels[cut]}
        return {name: float(value) for name, value in rates.items()}

    def _excess(self, other: Self) -> float:
        """Some pair and some cutoff hold this gap. Which they are stays unknown: the worst counts.

        Cut there, and the other model at the same share of all rows, both are classifiers, and
        `RateGap`'s two bounds apply.
        """
        cells, at_least = self._cells, other.interval[0]
        own, others = (gap._distributions.ranks for gap in (self, other))
        places = [np.bincount(ranks).cumsum()[ranks] for ranks in (own, others)]
        shares = np.linspace(0, 1, N_CUTOFFS)
        cutoffs = np.unique(np.quantile(places[0], shares, method="inverted_cdf"))
        a, b = (np.searchsorted(cutoffs, place) for place in places)
        below_a, below_b, below_both = (  # (n_cells, n_cutoffs)
            shares_of(cells.tally(bins, len(cutoffs))).cumsum(axis=1)
            for bins in (a, b, np.maximum(a, b))
        )
        shifts, sizes = below_a - below_b, cells.sizes[:, None]
        variances = paired_variance(below_a - below_both, below_b - below_both, sizes)

        def bound(high: Array, low: Array, errors: Array) -> float:
            radii = critical_value() * np.sqrt(variances[high] + variances[low])
            alone = np.minimum(
                below_a[high] - below_a[low] + critical_value(2) * errors[:, None], 1
            )
            return float(np.minimum(shifts[high] - shifts[low] + radii, alone - at_least).max())

        pairs, blocks = self.strata.pairs, list(slices(len(self._errors), BLOCK // N_CUTOFFS))
        ways = pairs, pairs[::-1]
        return max(bound(i[some], j[some], self._errors[some]) for i, j in ways for some in blocks)
