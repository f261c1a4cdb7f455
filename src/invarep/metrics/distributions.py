"""The Kolmogorov-Smirnov gap between groups' predictions, its interval and its noise floor."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from invarep._typing import Array
from invarep.metrics.intervals import (
    ALPHA,
    Estimate,
    Gap,
    Interval,
    critical_value,
    paired_variance,
)
from invarep.metrics.rates import shuffled_tables
from invarep.metrics.strata import Stratum

N_SHUFFLES = 100
"""Distances vary less than rates do: the noise floor is then known to about 3% of itself."""

N_RANKS = 1000
"""Shuffled distributions are compared at this many ranks, which loses up to 2% of the floor."""

N_CUTOFFS = 200
"""Two models are compared at this many cutoffs, between which lie 0.5% of the rows."""


@dataclass(frozen=True, eq=False)
class DistributionGap:
    """The largest Kolmogorov-Smirnov distance between two groups' predictions.

    The methods take one number for each row of the whole table.
    """

    stratum: Stratum
    random_state: int = 0

    def value(self, predicted: Array) -> float:
        return float(self._distances(self._ranks(predicted)).max())

    def measure(self, predicted: Array) -> Gap:
        ranks = self._ranks(predicted)
        distances = self._distances(ranks)
        return Gap(float(distances.max()), self._interval(distances), self._floor(ranks))

    def difference(self, first: Array, second: Array) -> Estimate:
        """Return the gap of `first` minus that of `second`, with a paired interval."""
        a, b = self._ranks(first), self._ranks(second)
        value = float(self._distances(a).max() - self._distances(b).max())
        lower, upper = -self._largest_excess(b, a), self._largest_excess(a, b)
        return Estimate(value, (min(lower, value), max(upper, value)))

    def _ranks(self, predicted: Array) -> Array:
        return np.unique(predicted[self.stratum.rows], return_inverse=True)[1]

    def _distances(self, ranks: Array) -> Array:
        """Return sup (F_i - F_j), (n_groups, n_groups). It is reached at one of i's own values."""
        groups, shares, n_ranks = self.stratum.groups, self.stratum.shares, ranks.max() + 1
        members = self._members

        def cdf(rows: Array) -> Array:
            cumulative = np.bincount(ranks[rows], shares[rows], n_ranks).cumsum()
            return cumulative / cumulative[-1]

        own = np.concatenate([cdf(rows)[ranks[rows]] for rows in members])
        at = ranks[np.concatenate(members)]
        starts = np.r_[0, np.bincount(groups).cumsum()[:-1]]
        return np.column_stack([np.maximum.reduceat(own - cdf(j)[at], starts) for j in members])

    def _interval(self, distances: Array) -> Interval:
        """The lower end needs a bound over all values and pairs: Smirnov's, with Bonferroni's
        correction. The upper end needs one only where the true gap lies.
        """
        n_ordered_pairs = len(distances) * (len(distances) - 1)
        everywhere = np.sqrt(2 * np.log(n_ordered_pairs / ALPHA))
        lower = float((distances - everywhere * self._errors).max())
        upper = float((distances + critical_value() * self._errors).max())
        return max(lower, 0.0), min(upper, 1.0)

    def _largest_excess(self, first: Array, second: Array) -> float:
        """Bound from above how far the gap of the ranks `first` exceeds that of `second`.

        Some pair of groups and some cutoff hold the first gap. Cut there, and the second model at
        the same share of all rows, both are classifiers, and `RateGap`'s two bounds apply. Which
        pair and cutoff it is stays unknown, so the worst counts.
        """
        second_at_least, excess = self._interval(self._distances(second))[0], -1.0
        places = [np.bincount(ranks).cumsum()[ranks] for ranks in (first, second)]
        shares = np.linspace(0, 1, N_CUTOFFS)
        cutoffs = np.unique(np.quantile(places[0], shares, method="inverted_cdf"))
        a, b = (np.searchsorted(cutoffs, place) for place in places)
        below_a, below_b, below_both = (  # (n_groups, n_cutoffs)
            self.stratum.tally(bins, len(cutoffs)).cumsum(axis=1)
            for bins in (a, b, np.maximum(a, b))
        )
        shifts, sizes = below_a - below_b, self.stratum.sizes[:, None]
        variances = paired_variance(below_a - below_both, below_b - below_both, sizes)
        for i, errors in enumerate(self._errors):
            paired = shifts[i] - shifts + critical_value() * np.sqrt(variances[i] + variances)
            alone = below_a[i] - below_a + critical_value(2) * errors[:, None]
            bounds = np.minimum(paired, np.minimum(alone, 1) - second_at_least)
            excess = max(excess, float(np.delete(bounds, i, axis=0).max()))
        return excess

    @cached_property
    def _errors(self) -> Array:
        """The largest standard error of a difference between two groups' shares."""
        variances = 1 / (4 * self.stratum.sizes)
        errors = np.sqrt(variances[:, None] + variances)
        np.fill_diagonal(errors, 0)
        return errors

    def _floor(self, ranks: Array) -> float:
        """Shuffled gaps depend on the predictions through their ties alone."""
        mass = self.stratum.shares * self.stratum.sizes[self.stratum.groups]
        steps = np.bincount(ranks, mass).cumsum() / mass.sum()
        seen = np.unique(np.rint(steps * (self._shuffled.shape[1] - 1)).astype(np.intp))
        return float(self._shuffled[:, seen].max(axis=1).mean())

    @cached_property
    def _members(self) -> list[Array]:
        groups = self.stratum.groups
        return np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])

    @cached_property
    def _shuffled(self) -> Array:
        """For each shuffle, the range of the groups' distribution functions at spaced ranks."""
        sizes, rng = self.stratum.whole_sizes, np.random.default_rng(self.random_state)
        n = int(sizes.sum())
        totals = np.diff(np.rint(np.linspace(0, n, min(n, N_RANKS) + 1))).astype(np.int64)
        ranges = np.zeros((N_SHUFFLES, len(totals) + 1))
        for row in ranges:
            counts = shuffled_tables(sizes, totals, 1, rng)[0]
            row[1:] = np.ptp(counts.cumsum(axis=1) / sizes[:, None], axis=0)
        return ranges
