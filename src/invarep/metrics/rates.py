"""The gap between groups' rates of predicted classes, its interval and its noise floor.

All of it works on tables of rates, so that only the first count depends on the number of rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import random_table

from invarep._typing import Array
from invarep.metrics.intervals import ALPHA, Estimate, Gap, Interval, wilson
from invarep.metrics.strata import Stratum

N_SHUFFLES = 200
"""The noise floor is then known to about 5% of itself."""

N_DRAWS = 1000
"""Enough to place a 2.5% tail."""

BLOCK = 2**20
"""The most numbers in one temporary array, which matters with hundreds of groups and classes."""


@dataclass(frozen=True, eq=False)
class RateGap:
    """The largest difference between two groups of a stratum in how often a class is predicted.

    The methods take predictions as class codes, one for each row of the whole table.
    """

    strata: Sequence[Stratum]
    n_classes: int
    only: int | None = None  # the one predicted class to look at, for equal opportunity
    random_state: int = 0

    def value(self, predicted: Array) -> float:
        return _largest_difference(self._tables(predicted))

    def measure(self, predicted: Array) -> Gap:
        tables, rng = self._tables(predicted), np.random.default_rng(self.random_state)
        shuffled = [
            _shuffled_gaps(rates, stratum.whole_sizes, rng)
            for stratum, rates in zip(self.strata, tables, strict=True)
        ]
        floor = float(np.max(shuffled, axis=0).mean())
        return Gap(_largest_difference(tables), self._interval(tables), floor)

    def difference(self, first: Array, second: Array) -> Estimate:
        """Return the gap of `first` minus that of `second`, with a paired interval.

        A gap is a maximum, so a plain bootstrap fails where pairs of groups nearly tie for it.
        But its error lies between the smallest and the largest error among the pairs that could
        hold the maximum. Those bounds are drawn for both models jointly.
        """
        models, rng = (
            [self._outcomes(first), self._outcomes(second)],
            np.random.default_rng(self.random_state),
        )
        gap_at_least = [self._interval(self._tables(predicted))[0] for predicted in (first, second)]
        least, most = np.full((2, N_DRAWS), np.inf), np.full((2, N_DRAWS), -np.inf)
        for stratum, joint in self._joint_tables(*models):
            # Half a row in each cell keeps a group with no disagreement from looking certain.
            counts = joint * stratum.sizes[:, None, None] + 0.5
            errors = rng.standard_gamma(counts, (N_DRAWS, *counts.shape))
            errors /= errors.sum(axis=(2, 3), keepdims=True)
            errors -= errors.mean(axis=0)
            margins = [(joint[:, 1], errors[:, :, 1]), (joint[..., 1], errors[..., 1])]
            for model, (cells, cell_errors) in enumerate(margins):
                reach = _newcombe(cells.sum(axis=1, keepdims=True), stratum.sizes, self._n_pairs)[1]
                if (possible := reach[..., 0] >= gap_at_least[model]).any():
                    error = cell_errors.sum(axis=2)
                    top, bottom = error[:, possible.any(axis=1)], error[:, possible.any(axis=0)]
                    least[model] = np.minimum(least[model], top.min(axis=1) - bottom.max(axis=1))
                    most[model] = np.maximum(most[model], top.max(axis=1) - bottom.min(axis=1))
        value = self.value(first) - self.value(second)
        lower = value - float(np.quantile(most[0] - least[1], 1 - ALPHA / 2))
        upper = value - float(np.quantile(least[0] - most[1], ALPHA / 2))
        return Estimate(value, (max(lower, -1.0), min(upper, 1.0)))

    @property
    def _n_outcomes(self) -> int:
        return max(self.n_classes, 2) if self.only is None else 2

    @property
    def _compared(self) -> range:
        """Of two outcomes one mirrors the other, and counting both would widen the interval."""
        return range(1 if self._n_outcomes == 2 else 0, self._n_outcomes)

    @property
    def _n_pairs(self) -> int:
        n_groups = np.array([len(stratum.sizes) for stratum in self.strata])
        return int(n_groups @ (n_groups - 1)) // 2 * len(self._compared)

    def _outcomes(self, predicted: Array) -> Array:
        return predicted if self.only is None else predicted == self.only

    def _tables(self, predicted: Array) -> list[Array]:
        outcomes = self._outcomes(predicted)
        return [stratum.rates(outcomes, self._n_outcomes) for stratum in self.strata]

    def _joint_tables(self, first: Array, second: Array) -> Iterator[tuple[Stratum, Array]]:
        """For each outcome and stratum, how often each model gives it: (n_groups, 2, 2)."""
        for outcome in self._compared:
            both = 2 * (first == outcome) + (second == outcome)
            for stratum in self.strata:
                yield stratum, stratum.rates(both, 4).reshape(-1, 2, 2)

    def _interval(self, tables: Sequence[Array]) -> Interval:
        lowest, highest, n_pairs = 0.0, 0.0, self._n_pairs
        for stratum, rates in zip(self.strata, tables, strict=True):
            width = max(1, BLOCK // len(rates) ** 2)
            for start in self._compared[::width]:
                lower, upper = _newcombe(rates[:, start : start + width], stratum.sizes, n_pairs)
                lowest, highest = max(lowest, float(lower.max())), max(highest, float(upper.max()))
        return lowest, min(highest, 1.0)


def _largest_difference(tables: Sequence[Array]) -> float:
    return max(float(np.ptp(rates, axis=0).max()) for rates in tables)


def _newcombe(rates: Array, sizes: Array, n_intervals: int) -> tuple[Array, Array]:
    """Bound rates[i] - rates[j] for all i != j: twice (n_groups, n_groups, n_outcomes)."""
    low, high = wilson(rates, sizes[:, None], n_intervals)
    lower = rates[:, None] - rates - np.hypot((rates - low)[:, None], high - rates)
    upper = -lower.swapaxes(0, 1)
    np.einsum("iik->ik", upper)[:] = -np.inf
    return lower, upper


def _shuffled_gaps(rates: Array, sizes: Array, rng: np.random.Generator) -> Array:
    """Shuffling the groups draws a count table with the same margins, so draw that directly."""
    totals = np.diff(np.rint(np.r_[0, (sizes @ rates).cumsum()])).astype(np.int64)
    totals = totals[totals > 0]
    if len(totals) == 1:
        return np.zeros(N_SHUFFLES)
    n_blocks = min(1 + N_SHUFFLES * len(sizes) * len(totals) // BLOCK, N_SHUFFLES)
    gaps = [
        np.ptp(shuffled_tables(sizes, totals, len(block), rng) / sizes[:, None], axis=1).max(axis=1)
        for block in np.array_split(np.arange(N_SHUFFLES), n_blocks)
    ]
    return np.concatenate(gaps)


def shuffled_tables(sizes: Array, totals: Array, n_tables: int, rng: np.random.Generator) -> Array:
    """Draw (n_tables, len(sizes), len(totals)) counts with these margins, as a shuffle would."""
    return random_table.rvs(sizes, totals, size=n_tables, method="patefield", random_state=rng)
