"""The Kolmogorov-Smirnov gap between groups' predictions, its interval and its noise floor."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from invarep._typing import Array
from invarep.metrics.cells import (
    ALPHA,
    Cells,
    Estimate,
    Gap,
    Interval,
    critical_value,
    paired_variance,
    shares_of,
)
from invarep.metrics.strata import Contrast, Stratum, shuffled_counts, whole_sizes

# The distribution of some numbers in each group of a stratum, and the distances between them.


@dataclass(frozen=True, eq=False)
class RankedStratum:
    stratum: Stratum  # no group is empty
    cells: Cells
    levels: Array  # the distinct numbers, ascending
    ranks: Array  # each row's place among them, for the whole table

    @classmethod
    def of(cls, stratum: Stratum, values: Array) -> Self:
        cells, ranks = stratum.cells, np.zeros(len(values), np.intp)
        assert isinstance(cells, Cells)
        levels, ranks[cells.rows] = np.unique(values[cells.rows], return_inverse=True)
        return cls(stratum, cells, levels, ranks)

    @property
    def pairs(self) -> Array:
        return self.stratum.pairs | self.stratum.pairs.T

    def cdf(self, group: int) -> Array:
        """The share of the group at or below each level."""
        rows, weights = self.cells.members[group], self.cells.design.weights
        cumulative = np.bincount(self.ranks[rows], weights[rows], len(self.levels)).cumsum()
        return cumulative / cumulative[-1]

    @cached_property
    def steps(self) -> Array:
        """The share of all rows at or below each level."""
        rows, weights = self.cells.rows, self.cells.design.weights
        cumulative = np.bincount(self.ranks[rows], weights[rows]).cumsum()
        return cumulative / cumulative[-1]

    @cached_property
    def distances(self) -> Array:
        """sup (F_i - F_j), (n_groups, n_groups). It is reached at one of i's own values."""
        ranks = [self.ranks[rows] for rows in self.cells.members]
        own = np.concatenate([self.cdf(i)[at] for i, at in enumerate(ranks)])
        at, starts = np.concatenate(ranks), np.r_[0, self.cells.counts.cumsum()[:-1]]
        excesses = (own - self.cdf(j)[at] for j in range(len(ranks)))
        return np.column_stack([np.maximum.reduceat(excess, starts) for excess in excesses])

    @cached_property
    def errors(self) -> Array:
        """The largest standard error of a difference between two groups' shares."""
        quartiles = np.searchsorted(self.steps, [0.25, 0.5, 0.75])
        sizes = np.min([self.cells.sizes_for(self.ranks <= rank) for rank in quartiles], axis=0)
        return np.sqrt(1 / (4 * sizes[:, None]) + 1 / (4 * sizes))


# The Kolmogorov-Smirnov gap between groups' predictions, its interval and its noise floor.

N_SHUFFLES = 100
"""Distances vary less than rates do: the noise floor is then known to about 3% of itself."""

N_RANKS = 1000
"""Shuffled distributions are compared at this many ranks, which loses up to 2% of the floor."""

N_CUTOFFS = 200
"""Two models are compared at this many cutoffs, between which lie 0.5% of the rows."""


@dataclass(frozen=True, eq=False)
class DistributionGap:
    """The largest Kolmogorov-Smirnov distance between two groups' predictions in a stratum.

    Numbers have no favourable end, so against a reference both directions count. The methods
    take one number for each row of the whole table.
    """

    strata: Sequence[Stratum]
    random_state: int = 0

    def value(self, predicted: Array) -> float:
        return max(float(s.distances[s.pairs].max()) for s in self._samples(predicted))

    def measure(self, predicted: Array) -> Gap:
        samples = self._samples(predicted)
        value = max(float(sample.distances[sample.pairs].max()) for sample in samples)
        shuffled = []
        for sample, gaps in zip(samples, self._shuffled, strict=True):
            seen = np.unique(np.rint(sample.steps * gaps.shape[1]).astype(np.intp)).clip(1) - 1
            shuffled.append(gaps[:, seen].max(axis=1))
        return Gap(value, self._interval(samples), float(np.max(shuffled, axis=0).mean()))

    def interval(self, predicted: Array) -> Interval:
        return self._interval(self._samples(predicted))

    def contrast(self, predicted: Array, *, surest: bool = False) -> Contrast:
        """The pair with the largest distance or, if `surest`, with the largest lower end."""

        def merit(sample: RankedStratum) -> Array:
            return np.where(sample.pairs, self._ends(sample)[0] if surest else sample.distances, -9)

        sample = max(self._samples(predicted), key=lambda sample: merit(sample).max())
        at = i, j = divmod(int(merit(sample).argmax()), sample.cells.n_groups)
        (low, high), stratum = self._ends(sample), sample.stratum
        below, reference_below = sample.cdf(i), sample.cdf(j)
        cut = (below - reference_below).argmax()
        return Contrast(
            float(sample.distances[at]),
            (max(float(low[at]), 0.0), min(float(high[at]), 1.0)),
            columns=stratum.columns,
            group=stratum.names[i],
            reference=stratum.names[j],
            rate=1 - float(below[cut]),
            reference_rate=1 - float(reference_below[cut]),
            cutoff=float(sample.levels[cut]),
            within=stratum.within,
        )

    def difference(self, first: Array, second: Array) -> Estimate:
        """Return the gap of `first` minus that of `second`, with a paired interval."""
        a, b = self._samples(first), self._samples(second)
        value = self.value(first) - self.value(second)
        upper, lower = (
            max(_excess(*pair, self._interval(other)[0]) for pair in zip(one, other, strict=True))
            for one, other in ((a, b), (b, a))
        )
        return Estimate(value, (min(-lower, value), max(upper, value)))

    def _samples(self, predicted: Array) -> list[RankedStratum]:
        return [RankedStratum.of(stratum, predicted) for stratum in self.strata]

    def _ends(self, sample: RankedStratum) -> tuple[Array, Array]:
        """The lower end needs a bound over all values and pairs: Smirnov's, with Bonferroni's
        correction. The upper end needs one only where the true gap lies.
        """
        everywhere = np.sqrt(2 * np.log(self._n_ordered_pairs / ALPHA))
        distances, errors = sample.distances, sample.errors
        return distances - everywhere * errors, distances + critical_value() * errors

    def _interval(self, samples: Sequence[RankedStratum]) -> Interval:
        ends = [[end[sample.pairs].max() for end in self._ends(sample)] for sample in samples]
        lowest, highest = np.max(ends, axis=0).clip(0, 1).tolist()
        return lowest, highest

    @cached_property
    def _n_ordered_pairs(self) -> int:
        return 2 * sum(stratum.n_pairs for stratum in self.strata)

    @cached_property
    def _shuffled(self) -> list[Array]:
        """For each stratum, the gap of each shuffle at evenly spaced ranks.

        Shuffled gaps depend on the predictions through their ties alone, so these serve for all.
        """
        rng, found = np.random.default_rng(self.random_state), []
        for stratum in self.strata:
            sizes = whole_sizes(stratum.cells.sizes)
            edges = np.linspace(0, 1, min(sizes.sum(), N_RANKS) + 1)[1:]
            gaps = np.zeros((N_SHUFFLES, len(edges)))
            for row in gaps:
                below = shuffled_counts(sizes, edges, 1, rng)[0].cumsum(axis=1) / sizes[:, None]
                row[:] = np.maximum(stratum.largest_lead(below), stratum.largest_lead(-below))
            found.append(gaps)
        return found


def _excess(first: RankedStratum, second: RankedStratum, second_at_least: float) -> float:
    """Bound from above how far a distance of `first` exceeds the gap of `second`.

    Some pair of groups and some cutoff hold the first gap. Cut there, and the second model at
    the same share of all rows, both are classifiers, and `RateGap`'s two bounds apply. Which
    pair and cutoff it is stays unknown, so the worst counts.
    """
    cells, excess = first.cells, -1.0
    places = [np.bincount(s.ranks[cells.rows]).cumsum()[s.ranks] for s in (first, second)]
    shares = np.linspace(0, 1, N_CUTOFFS)
    cutoffs = np.unique(np.quantile(places[0][cells.rows], shares, method="inverted_cdf"))
    a, b = (np.searchsorted(cutoffs, place) for place in places)
    below_a, below_b, below_both = (  # (n_groups, n_cutoffs)
        shares_of(cells.tally(bins, len(cutoffs))).cumsum(axis=1)
        for bins in (a, b, np.maximum(a, b))
    )
    shifts, sizes = below_a - below_b, cells.sizes[:, None]
    variances = paired_variance(below_a - below_both, below_b - below_both, sizes)
    for i, errors in enumerate(first.errors):
        paired = shifts[i] - shifts + critical_value() * np.sqrt(variances[i] + variances)
        alone = below_a[i] - below_a + critical_value(2) * errors[:, None]
        bounds = np.minimum(paired, np.minimum(alone, 1) - second_at_least)
        excess = max(excess, float(bounds[first.pairs[i]].max()))
    return excess
