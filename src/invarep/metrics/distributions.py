"""The Kolmogorov-Smirnov gap between groups' numbers, its interval and its noise floor."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np

from invarep._typing import Array
from invarep.kernel.arrays import slices
from invarep.metrics.cells import ALPHA, Cells, Estimate, critical_value, quotient, shares_of
from invarep.metrics.strata import BLOCK, Contrast, PairedGap, chance_rates

N_DRAWS = 100
"""Distances vary less than rates do: the noise floor is then known to about 3% of itself."""

RANKS_A_ROW, MOST_RANKS = 4, 1000
"""Drawn distributions are compared at so many ranks, which loses up to 4% of the floor."""

N_CUTOFFS = 200
"""Two models are compared at this many cutoffs, between which lie 0.5% of the rows."""


class Distributions:
    """The distribution of some numbers in each cell, as one sorted list of steps."""

    def __init__(self, cells: Cells, values: Array) -> None:
        self.levels, self.ranks = np.unique(values, return_inverse=True)
        keys = cells.groups * len(self.levels) + self.ranks[cells.rows]
        self._keys, steps = np.unique(keys, return_inverse=True)
        self._heights = np.r_[0, np.bincount(steps, cells.weights).cumsum()]  # before each step
        starts = np.searchsorted(self._keys, np.arange(cells.n_groups) * len(self.levels))
        self._floors, self._totals = self._heights[starts], cells.totals

    def cdf(self, cells: Array, ranks: Array) -> Array:
        """The share of each cell that is at or below a rank among the `levels`."""
        steps = np.searchsorted(self._keys, cells * len(self.levels) + ranks, "right")
        return quotient(self._heights[steps] - self._floors[cells], self._totals[cells])

    def distances(self, partners: Array) -> Array:
        """sup |F - G| between each cell and its partner; NaN if either has no rows.

        It is reached at one of the cell's own steps, or just before it.
        """
        cells, ranks, before, after = self._steps
        ahead = after - self.cdf(partners[cells], ranks)
        behind = self.cdf(partners[cells], ranks - 1) - before
        distances = np.full(len(partners), np.nan)
        np.fmax.at(distances, cells, np.maximum(ahead, behind))
        return distances.clip(0, 1).round(12)

    @cached_property
    def _steps(self) -> tuple[Array, Array, Array, Array]:
        """Each step's cell and rank, and its cell's share before and after it."""
        cells, ranks = np.divmod(self._keys, len(self.levels))
        return cells, ranks, self.cdf(cells, ranks - 1), self.cdf(cells, ranks)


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
        return np.nan_to_num(np.reshape(found, (-1, len(codes)))[rounds, low])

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
        strata, rng, gaps = self.strata, np.random.default_rng(seed), np.zeros(N_DRAWS)
        cells, ranks = strata.cells, self._distributions.ranks
        blocks = np.split(np.flatnonzero(strata.members), strata.starts[1:])
        if seed not in strata.draws:
            strata.draws[seed] = [_drawn(cells.sizes[b], strata.leaders[b], rng) for b in blocks]
        for block, drawn in zip(blocks, strata.draws[seed], strict=True):
            rows = np.concatenate([cells.members[cell] for cell in block])
            weights = np.bincount(ranks[rows] - ranks[rows].min(), cells.design.weights[rows])
            steps = np.rint(weights.cumsum() / weights.sum() * drawn.shape[1]).astype(np.intp)
            seen = np.bincount(steps, minlength=drawn.shape[1] + 1)[1:] > 0
            gaps = np.maximum(gaps, drawn[:, seen].max(axis=1))
        return float(gaps.mean().round(12))

    @cached_property
    def _distributions(self) -> Distributions:
        return Distributions(self.strata.cells, self.predicted)

    @cached_property
    def _errors(self) -> Array:
        """For each pair, the largest standard error of a difference between its two shares."""
        cells, (high, low) = self.strata.cells, self.strata.pairs
        sizes = cells.sizes
        if len(high) and not cells.design.is_simple:
            members = cells.only(self.strata.members)
            values, weights = self.predicted[members.rows], members.weights
            cuts = np.quantile(values, [0.25, 0.5, 0.75], method="inverted_cdf", weights=weights)
            sizes = np.min([cells.sizes_for(self.predicted <= cut) for cut in cuts], axis=0)
        with np.errstate(divide="ignore"):
            variances = 1 / (4.0 * sizes * ~self.strata.blank)
        return np.sqrt(variances[high] + variances[low])

    def _contrast(self, figure: Estimate, high: int, low: int) -> Contrast:
        """With the cell that lies lower as the group, whichever is the reference."""
        levels = self._distributions.levels
        above = 1 - self._distributions.cdf(np.array([[high], [low]]), np.arange(len(levels)))
        cut = np.abs(above[0] - above[1]).round(12).argmax()
        rates = above[:, cut]
        if rates[1] > rates[0]:
            high, low, rates = low, high, rates[::-1]
        return self._named(figure, high, low, rates, cutoff=float(levels[cut]))

    def _beside(self, other: Self) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Cut at the same share of all rows, both models are classifiers."""
        cells, (high, low) = self.strata.cells, self.strata.pairs
        own, others = (gap._distributions.ranks for gap in (self, other))
        places = [np.bincount(ranks).cumsum()[ranks] for ranks in (own, others)]
        shares = np.linspace(0, 1, N_CUTOFFS)
        cutoffs = np.unique(np.quantile(places[0], shares, method="inverted_cdf"))
        a, b = (np.searchsorted(cutoffs, place) for place in places)
        below = [shares_of(cells.tally(bins, len(cutoffs))) for bins in (a, b, np.maximum(a, b))]
        below_a, below_b, below_both = (shares.cumsum(axis=1).T for shares in below)
        for some in slices(len(cutoffs), max(BLOCK // len(high), 1)):
            only_a, only_b = below_a[some] - below_both[some], below_b[some] - below_both[some]
            leads = below_a[some, high] - below_a[some, low]
            radii = critical_value(2) * self._errors
            yield only_a, only_b, cells.sizes, np.minimum(radii + leads, 1)
            yield only_b, only_a, cells.sizes, np.minimum(radii - leads, 1)  # the shares above


def _drawn(sizes: Array, leaders: Array, rng: np.random.Generator) -> Array:
    """(draws, ranks): the gap between cells of one distribution, at evenly spaced ranks."""
    n_ranks, gaps = int(min(RANKS_A_ROW * sizes.sum(), MOST_RANKS)), []
    for rates in chance_rates(sizes, np.full(n_ranks, 1 / n_ranks), N_DRAWS, rng):
        below = rates.cumsum(axis=2)
        ahead = below[:, leaders].max(axis=1) - below.min(axis=1)
        behind = below.max(axis=1) - below[:, leaders].min(axis=1)
        gaps.append(np.maximum(ahead, behind))
    return np.concatenate(gaps)
