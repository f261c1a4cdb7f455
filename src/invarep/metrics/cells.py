"""Rows sorted into groups: each group's means, and how well those are known.

Weights, subjects and uncertain membership all enter an interval in one way, as a group's effective
size: the number of independent rows that would know its mean as precisely.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from scipy.special import ndtri, stdtrit

from invarep._typing import Array

ALPHA = 0.05
"""All intervals are 95% intervals."""

Interval: TypeAlias = tuple[float, float]


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval."""

    value: float
    interval: Interval


@dataclass(frozen=True)
class Gap(Estimate):
    """A gap, with the mean gap that chance alone gives groups of these sizes."""

    noise_floor: float


@dataclass(frozen=True, eq=False)
class Sampling:
    """How rows were sampled. Rows of one subject may be alike; subjects are independent."""

    weights: Array
    people: Array  # in each row: 1, unless the weights are counts
    subjects: Array | None = None  # codes from 0

    @cached_property
    def is_simple(self) -> bool:
        """Whether each person is an independent draw, and counts as much as any other."""
        return self.subjects is None and np.array_equal(self.weights, self.people)

    @property
    def has_counts(self) -> bool:
        return bool(self.people.max() > 1)

    def count(self, marked: Array) -> int:
        return int(self.people @ marked)

    def by_subject(self, values: Array) -> Array:
        """Independent terms, whose squares add up to the variance of the values' sum."""
        if self.subjects is None:
            return values / np.sqrt(self.people)
        return np.bincount(self.subjects, values)


@dataclass(frozen=True, eq=False)
class Cells:
    """Some rows of a table, by group. Methods take one value for each row of the whole table.

    A row may be in several groups. A mean is NaN for a group with no rows.
    """

    design: Sampling
    rows: Array
    groups: Array  # of each of `rows`
    n_groups: int

    @staticmethod
    def of(groups: Array, design: Sampling, n_groups: int) -> "Cells":
        return Cells(design, np.arange(len(groups)), groups, n_groups)

    @staticmethod
    def stack(parts: Sequence["Cells"]) -> "Cells":
        """The groups of all parts, numbered in one sequence."""
        *starts, n_groups = np.cumsum([0, *(part.n_groups for part in parts)]).tolist()
        groups = [part.groups + start for part, start in zip(parts, starts, strict=True)]
        rows = np.concatenate([part.rows for part in parts])
        return replace(parts[0], rows=rows, groups=np.concatenate(groups), n_groups=n_groups)

    def split(self, strata: Array, n_strata: int) -> Self:
        """All groups within the first stratum, then all within the next, and so on."""
        groups = strata[self.rows] * self.n_groups + self.groups
        return replace(self, groups=groups, n_groups=n_strata * self.n_groups)

    def among(self, mask: Array) -> Self:
        """Keep the marked rows."""
        kept = mask.take(self.rows)
        if kept.all():
            return self
        return replace(self, rows=self.rows.compress(kept), groups=self.groups.compress(kept))

    def only(self, mask: Array) -> Self:
        """Keep the marked groups, numbered anew."""
        kept, numbers = mask[self.groups], mask.cumsum() - 1
        groups = numbers[self.groups[kept]]
        return replace(self, rows=self.rows[kept], groups=groups, n_groups=int(mask.sum()))

    @cached_property
    def estimates(self) -> list[Self]:
        """Each way to estimate the groups' means. An interval must span them all."""
        return [self]

    @cached_property
    def weights(self) -> Array:
        """Of each of `rows`."""
        return self.design.weights[self.rows]

    @cached_property
    def totals(self) -> Array:
        return self.sums(self.weights).clip(0)

    @cached_property
    def counts(self) -> Array:
        return self.sums(self.design.people[self.rows]).astype(np.int64)

    @property
    def support(self) -> Array:
        """The number of rows by which a group is judged large enough."""
        return self.counts

    @cached_property
    def n_subjects(self) -> Array:
        return np.bincount(self._units[1], minlength=self.n_groups)

    @cached_property
    def members(self) -> list[Array]:
        """Each group's rows."""
        order, sizes = np.argsort(self.groups, kind="stable"), self.sums(None)
        return np.split(self.rows[order], sizes.cumsum()[:-1])

    def sums(self, terms: Array | None) -> Array:
        """Add up one term for each of `rows`, or count them."""
        if self.n_groups == 1:  # ten times as fast
            return np.array([len(self.rows) if terms is None else terms.sum()])
        return np.bincount(self.groups, terms, self.n_groups)

    def means(self, values: Array) -> Array:
        means = quotient(self.sums(self.weights * values.take(self.rows)), self.totals)
        return means.clip(0, 1) if values.dtype == bool else means

    def tally(self, outcomes: Array, n_outcomes: int) -> Array:
        """Return the weight of each outcome in each group, (n_groups, n_outcomes)."""
        cells = self.groups * n_outcomes + outcomes.take(self.rows)
        tally = np.bincount(cells, self.weights, self.n_groups * n_outcomes)
        return tally.reshape(-1, n_outcomes).clip(0)

    @cached_property
    def sizes(self) -> Array:
        """Kish's effective size, (sum w)^2 / sum w^2, as if a subject's rows were copies."""
        return np.nan_to_num(quotient(self.totals**2, self._variances(self.weights)))

    def sizes_for(self, values: Array) -> Array:
        """The effective sizes for the means of these values.

        Each is the values' variance over their mean's cluster-robust variance. Where that claims
        more than `sizes`, it is discounted for few subjects as Korn and Graubard do. It is never
        more than the weights alone allow.
        """
        if self.design.is_simple:
            return self.counts
        shares = self.weights / self.totals[self.groups]
        deviations = values[self.rows] - self.means(values)[self.groups]
        measured = quotient(self.sums(shares * deviations**2), self._variances(shares * deviations))
        discounted = measured * (student(self.counts) / student(self.sizes)) ** 2
        most = quotient(1, self.sums(shares**2 / self.design.people[self.rows]))
        sizes = np.fmax(discounted, np.minimum(measured, self.sizes)).clip(1, most)
        return np.where(np.isnan(sizes) | (self.sizes < 1.5), self.sizes, sizes)

    def _variances(self, terms: Array) -> Array:
        """The variances of the `sums`, for terms of mean 0."""
        if self.design.subjects is None:
            return self.sums(terms**2 / self.design.people[self.rows])
        units, groups = self._units
        return np.bincount(groups, np.bincount(units, terms) ** 2, self.n_groups)

    @cached_property
    def _units(self) -> tuple[Array, Array]:
        """Number each subject's rows within one group: each row's unit, and each unit's group."""
        assert self.design.subjects is not None
        pairs = self.design.subjects[self.rows] * self.n_groups + self.groups
        distinct, units = np.unique(pairs, return_inverse=True)
        return units, distinct % self.n_groups


@dataclass(frozen=True, eq=False)
class Mixture(Cells):
    """Groups that are known only as each row's probabilities P of belonging to them.

    Every row is in every group of its stratum, with the weight that makes the group's mean its
    coefficient in a regression on P. That overstates a disparity where the values also depend on
    what P was made from, such as the neighbourhood. Weighting by P itself usually understates it.
    So the two estimates bracket the truth (Elzayn et al.).
    """

    probabilities: Array  # P, (n_rows, n_columns), of full rank
    table: Array  # of the same shape: each row's weight in each group
    is_regression: bool = True

    @classmethod
    def regressing_on(cls, probabilities: Array, design: Sampling) -> Self:
        weighted = probabilities * design.weights[:, None]
        table = np.linalg.solve(probabilities.T @ weighted, weighted.T).T * weighted.sum(axis=0)
        groups, rows = np.indices(probabilities.T.shape).reshape(2, -1)
        return cls(design, rows, groups, probabilities.shape[1], probabilities, table)

    @cached_property
    def estimates(self) -> list[Self]:
        weighted = self.probabilities * self.design.weights[:, None]
        return [self, replace(self, table=weighted, is_regression=False)]

    @cached_property
    def weights(self) -> Array:
        return self._own(self.table)

    @cached_property
    def counts(self) -> Array:
        """The expected number of rows."""
        expected = self.sums(self._own(self.probabilities) * self.design.people[self.rows])
        return np.rint(expected).astype(np.int64)

    @property
    def support(self) -> Array:
        """A group spread thinly over many rows is worth fewer than it is expected to have."""
        return np.minimum(self.counts, np.rint(self.sizes))

    def sizes_for(self, values: Array) -> Array:
        errors, means = self._errors(values), self.means(values)
        if values.dtype == bool:
            # Near 0 or 1 the noise is that of other groups' rows, and does not shrink.
            margin = np.minimum(2 * errors, 0.5)
            rates = means.clip(margin, 1 - margin)
            variances = rates * (1 - rates)
        else:
            variances = (self.means(values**2) - means**2).clip(0)
        return np.fmin(quotient(variances, errors**2), self.sizes)

    def _errors(self, values: Array) -> Array:
        """Robust standard errors, raised so that two groups can be compared as if independent.

        A regression's estimates are not: what one group gains, another loses. With a correlation
        of -r, a difference has at most 1 + r times the variance that independence would give it.
        """
        P, W, errors = self.probabilities, self.table, []
        masses = self.design.weights @ P
        by_stratum = np.nan_to_num(self.means(values)).reshape(-1, P.shape[1])
        for rows, means in zip(self.members[:: P.shape[1]], by_stratum, strict=True):
            residuals = np.zeros(P.shape, order="F")
            residuals[rows] = values[rows, None] - means
            if self.is_regression:
                residuals -= P @ ((W[rows] / masses).T @ residuals[rows])
            influence = np.array([self.design.by_subject(terms) for terms in (W * residuals).T])
            covariance = influence @ influence.T
            spreads = np.sqrt(covariance.diagonal())
            opposed = np.nan_to_num(quotient(-covariance, np.outer(spreads, spreads)))
            errors.append(spreads * np.sqrt(1 + opposed.max(axis=1).clip(0)))
        return quotient(np.concatenate(errors), self.totals)

    def _own(self, table: Array) -> Array:
        """For each of `rows`, its entry in the column of its group."""
        return table[self.rows, self.groups % table.shape[1]]


def critical_value(n_intervals: int = 1) -> float:
    """The normal quantile at which this many two-sided intervals hold at once (Bonferroni)."""
    return float(-ndtri(ALPHA / (2 * n_intervals)))


def student(sizes: Array, n_intervals: Array | int = 1) -> Array:
    """The same from Student's distribution, for means of this many rows; NaN for a single row."""
    return -stdtrit(np.where(sizes > 1.5, sizes - 1, np.nan), ALPHA / (2 * n_intervals))


def quotient(above: Array | float, below: Array) -> Array:
    """Divide, with NaN where the divisor is not positive."""
    return above / np.where(below > 0, below, np.nan)


def shares_of(tally: Array) -> Array:
    return quotient(tally, tally.sum(axis=-1, keepdims=True))
