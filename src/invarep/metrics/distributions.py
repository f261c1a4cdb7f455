"""The Kolmogorov-Smirnov gap between groups' predictions, its interval and its noise floor."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from invarep._typing import Array
from invarep.metrics.intervals import ALPHA, Estimate, Gap, critical_value
from invarep.metrics.rates import shuffled_tables
from invarep.metrics.strata import Stratum

N_SHUFFLES = 100
"""Distances vary less than rates do: the noise floor is then known to about 3% of itself."""

N_RANKS = 1000
"""Shuffled distributions are compared at this many ranks, which loses up to 2% of the floor."""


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
        too_high, too_low = self._margins(ALPHA)
        lower, upper = float((distances - too_high).max()), float((distances + too_low).max())
        return Gap(float(distances.max()), (max(lower, 0.0), min(upper, 1.0)), self._floor(ranks))

    def difference(self, first: Array, second: Array) -> Estimate:
        """Return the gap of `first` minus that of `second`.

        The interval joins the two gaps' own, so it holds however the models are related, and is
        wide for two that are alike.
        """
        a, b = (self._distances(self._ranks(predicted)) for predicted in (first, second))
        too_high, too_low = self._margins(ALPHA / 2)
        lowest = [max(float((d - too_high).max()), 0.0) for d in (a, b)]
        highest = [min(float((d + too_low).max()), 1.0) for d in (a, b)]
        return Estimate(float(a.max() - b.max()), (lowest[0] - highest[1], highest[0] - lowest[1]))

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

    def _margins(self, alpha: float) -> tuple[Array, Array]:
        """How far each pair's distance may lie above, and below, the true one.

        Above takes a bound over all values and pairs (Smirnov's, with Bonferroni's correction).
        Below needs one only where the true gap lies, and a share has variance 1 / 4n at most.
        """
        inverse = 1 / self.stratum.sizes
        spread = np.sqrt(inverse[:, None] + inverse)
        np.fill_diagonal(spread, 0)
        n_ordered_pairs = len(inverse) * (len(inverse) - 1)
        everywhere = np.sqrt(np.log(n_ordered_pairs / alpha) / 2)
        return everywhere * spread, critical_value(round(ALPHA / alpha)) / 2 * spread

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
