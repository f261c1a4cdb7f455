"""Rows sorted into groups: each group's means, their intervals, and the rows they are worth."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from invarep._typing import Array

# The pieces that every interval here is built from.

ALPHA = 0.05
"""All intervals are 95% intervals."""

EXACT_BELOW = 30
"""With fewer rows, Wilson's interval for a rate near 0 or 1 can miss one time in six."""

Interval: TypeAlias = tuple[float, float]


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval."""

    value: float
    interval: Interval


@dataclass(frozen=True)
class Gap(Estimate):
    """A gap, with the mean gap that the same predictions show when the groups are shuffled."""

    noise_floor: float


def critical_value(n_intervals: int = 1) -> float:
    """The normal quantile at which this many two-sided intervals hold at once (Bonferroni)."""
    return float(-ndtri(ALPHA / (2 * n_intervals)))


def student(sizes: Array, n_intervals: int = 1) -> Array:
    """The same from Student's distribution, for means of this many rows; NaN for a single row."""
    return -stdtrit(np.where(sizes > 1.5, sizes - 1, np.nan), ALPHA / (2 * n_intervals))


def wilson(rates: Array, sizes: Array, n_intervals: int = 1) -> tuple[Array, Array]:
    """Return the lower and upper ends of Wilson's score interval for each rate."""
    pull = critical_value(n_intervals) ** 2 / sizes
    centre = rates + pull / 2
    radius = np.sqrt(pull * np.maximum(rates * (1 - rates), 0) + pull**2 / 4)
    lower, upper = (centre - radius) / (1 + pull), (centre + radius) / (1 + pull)
    return np.clip(lower, 0, rates), np.clip(upper, rates, 1)


def rate_limits(rates: Array, sizes: Array, n_intervals: int = 1) -> tuple[Array, Array]:
    """Wilson's ends or, for few rows, Clopper and Pearson's. With no rows they are 0 and 1."""
    rates, sizes = np.broadcast_arrays(rates.clip(0, 1), sizes)
    lower, upper = wilson(rates, np.maximum(sizes, EXACT_BELOW), n_intervals)
    if (few := sizes < EXACT_BELOW).any():
        hits, misses = (rates * sizes)[few], ((1 - rates) * sizes)[few]
        tail = ALPHA / (2 * n_intervals)
        lower[few] = np.where(hits > 0, betaincinv(hits, misses + 1, tail), 0)
        upper[few] = np.where(misses > 0, betaincinv(hits + 1, misses, 1 - tail), 1)
    return lower, upper


def newcombe(least: Array, most: Array, sizes: Array, n_intervals: int) -> Array:
    """The upper end for rates[i] - rates[j], where each rate is seen to be from least to most."""
    low, high = rate_limits(least, sizes, n_intervals)[0], rate_limits(most, sizes, n_intervals)[1]
    return most[:, None] - least + np.hypot((high - most)[:, None], least - low)


def paired_variance(wins: Array, losses: Array, sizes: Array) -> Array:
    """The variance of wins - losses, the shares of rows on which two models differ either way.

    Agresti and Min's half a row in each cell keeps full agreement from looking certain.
    """
    wins, losses = ((share * sizes + 0.5) / (sizes + 2) for share in (wins, losses))
    return (wins + losses - (wins - losses) ** 2) / (sizes + 2)


# Rows sorted into groups: each group's means, and how many independent rows they are worth.


@dataclass(frozen=True, eq=False)
class Sampling:
    """How rows were sampled. Rows of one subject may be alike; subjects are independent."""

    weights: Array  # positive
    subjects: Array | None = None  # codes from 0

    @cached_property
    def is_simple(self) -> bool:
        return self.subjects is None and np.ptp(self.weights) == 0

    @property
    def n_subjects(self) -> int | None:
        return None if self.subjects is None else int(np.count_nonzero(np.bincount(self.subjects)))

    def __getitem__(self, rows: Array) -> Self:
        subjects = None if self.subjects is None else self.subjects[rows]
        return replace(self, weights=self.weights[rows], subjects=subjects)

    def by_subject(self, values: Array) -> Array:
        """Add up the values of each subject's rows."""
        return values if self.subjects is None else np.bincount(self.subjects, values)


@dataclass(frozen=True, eq=False)
class Cells:
    """Some rows of a table, by group. Methods take one value for each row of the whole table.

    A mean is NaN for a group with no rows.
    """

    design: Sampling
    rows: Array
    groups: Array  # of each of `rows`
    n_groups: int

    @classmethod
    def of(cls, groups: Array, design: Sampling) -> Self:
        return cls(design, np.arange(len(groups)), groups, int(groups.max(initial=0)) + 1)

    def among(self, mask: Array) -> Self:
        """Keep the marked rows."""
        kept = mask[self.rows]
        return replace(self, rows=self.rows[kept], groups=self.groups[kept])

    def only(self, mask: Array) -> Self:
        """Keep the marked groups, numbered anew."""
        kept, numbers = mask[self.groups], mask.cumsum() - 1
        return type(self)(self.design, self.rows[kept], numbers[self.groups[kept]], int(mask.sum()))

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.groups, minlength=self.n_groups)

    @property
    def support(self) -> Array:
        """The number of rows by which a group is judged large enough."""
        return self.counts

    @cached_property
    def totals(self) -> Array:
        return self._sums(self._weights)

    @cached_property
    def members(self) -> list[Array]:
        """Each group's rows."""
        order = np.argsort(self.groups, kind="stable")
        return np.split(self.rows[order], self.counts.cumsum()[:-1])

    def means(self, values: Array) -> Array:
        return self._means(values[self.rows])

    def tally(self, outcomes: Array, n_outcomes: int) -> Array:
        """Return the weight of each outcome in each group, (n_groups, n_outcomes)."""
        cells = self.groups * n_outcomes + outcomes[self.rows]
        return np.bincount(cells, self._weights, self.n_groups * n_outcomes).reshape(-1, n_outcomes)

    @cached_property
    def sizes(self) -> Array:
        """Kish's effective size, (sum w)^2 / sum w^2, as if a subject's rows were copies."""
        if self.design.is_simple:
            return self.counts
        return np.nan_to_num(quotient(1, self._squares_by_subject(self._shares)))

    def sizes_for(self, values: Array) -> Array:
        """The number of independent rows that would know each group's mean as precisely.

        It is the values' variance over their mean's cluster-robust variance. Where that claims more
        than `sizes`, it is discounted for few subjects as Korn and Graubard do. It is never more
        than the weights alone allow.
        """
        if self.design.is_simple:
            return self.counts
        deviations = values[self.rows] - self.means(values)[self.groups]
        variances = self._means(deviations**2)
        measured = quotient(variances, self._squares_by_subject(self._shares * deviations))
        discounted = measured * (student(self.counts) / student(self.sizes)) ** 2
        most = quotient(1, self._sums(self._shares**2))
        sizes = np.fmax(discounted, np.minimum(measured, self.sizes)).clip(1, most)
        return np.where(np.isnan(sizes) | (self.sizes < 1.5), self.sizes, sizes)

    @cached_property
    def _weights(self) -> Array:
        return self.design.weights[self.rows]

    @cached_property
    def _shares(self) -> Array:
        return self._weights / self.totals[self.groups]

    @cached_property
    def _units(self) -> tuple[Array, Array]:
        """Number each subject's rows within one group: each row's unit, and each unit's group."""
        assert self.design.subjects is not None
        pairs = self.design.subjects[self.rows] * self.n_groups + self.groups
        distinct, units = np.unique(pairs, return_inverse=True)
        return units, distinct % self.n_groups

    def _squares_by_subject(self, values: Array) -> Array:
        if self.design.subjects is None:
            return self._sums(values**2)
        units, groups = self._units
        return np.bincount(groups, np.bincount(units, values) ** 2, self.n_groups)

    def _sums(self, values: Array) -> Array:
        return np.bincount(self.groups, values, self.n_groups)

    def _means(self, values: Array) -> Array:
        return quotient(self._sums(self._weights * values), self.totals)


def quotient(above: Array | float, below: Array) -> Array:
    """Divide, with NaN where the divisor is not positive."""
    return above / np.where(below > 0, below, np.nan)


def shares_of(tally: Array) -> Array:
    return quotient(tally, tally.sum(axis=-1, keepdims=True))
