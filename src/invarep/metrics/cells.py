"""Rows sorted into groups: each group's means, and how well those are known.

Weights, subjects and uncertain membership all enter an interval in one way, as a group's effective
size: the number of independent rows that would know its mean as precisely.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias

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

    weights: Array  # positive
    subjects: Array | None = None  # codes from 0
    copies: Array | None = None  # if the weights are counts, the people in each row

    @cached_property
    def is_even(self) -> bool:
        return bool(np.ptp(self.weights) == 0)

    @property
    def is_simple(self) -> bool:
        """Whether each person is an independent draw, and counts as much as any other."""
        return self.subjects is None and (self.copies is not None or self.is_even)

    @property
    def weight_type(self) -> Literal["counts", "sampling"] | None:
        return "counts" if self.copies is not None else None if self.is_even else "sampling"

    @property
    def n_subjects(self) -> int | None:
        return None if self.subjects is None else int(np.count_nonzero(np.bincount(self.subjects)))

    def count(self, marked: Array) -> int:
        return int(np.count_nonzero(marked) if self.copies is None else self.copies @ marked)

    def __getitem__(self, rows: Array) -> Self:
        subjects, copies = (None if of is None else of[rows] for of in (self.subjects, self.copies))
        return type(self)(self.weights[rows], subjects, copies)

    def by_subject(self, values: Array) -> Array:
        """Independent terms, whose squares add up to the variance of the values' sum."""
        if self.subjects is not None:
            return np.bincount(self.subjects, values)
        return values if self.copies is None else values / np.sqrt(self.copies)


@dataclass(frozen=True, eq=False)
class Cells:
    """Some rows of a table, by group. Methods take one value for each row of the whole table.

    A row may be in several groups. A mean is NaN for a group with no rows.
    """

    design: Sampling
    rows: Array
    groups: Array  # of each of `rows`
    n_groups: int

    @classmethod
    def of(cls, groups: Array, design: Sampling, n_groups: int) -> Self:
        return cls(design, np.arange(len(groups)), groups, n_groups)

    @classmethod
    def everyone(cls, design: Sampling) -> Self:
        return cls.of(np.zeros(len(design.weights), np.intp), design, 1)

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        """The groups of all parts, numbered in one sequence."""
        *starts, n_groups = np.cumsum([0, *(part.n_groups for part in parts)]).tolist()
        groups = [part.groups + start for part, start in zip(parts, starts, strict=True)]
        rows = np.concatenate([part.rows for part in parts])
        return cls(parts[0].design, rows, np.concatenate(groups), n_groups)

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
        if mask.all():
            return self
        kept, numbers = mask[self.groups], mask.cumsum() - 1
        return type(self)(self.design, self.rows[kept], numbers[self.groups[kept]], int(mask.sum()))

    @cached_property
    def counts(self) -> Array:
        copies = self.design.copies
        return self.sums(None if copies is None else copies[self.rows]).astype(np.int64)

    @property
    def support(self) -> Array:
        """The number of rows by which a group is judged large enough."""
        return self.counts

    @cached_property
    def n_subjects(self) -> Array:
        return np.bincount(self._units[1], minlength=self.n_groups)

    @cached_property
    def totals(self) -> Array:
        return self.sums(self.weights)

    @cached_property
    def weights(self) -> Array:
        """Of each of `rows`."""
        return self.design.weights[self.rows]

    @cached_property
    def members(self) -> list[Array]:
        """Each group's rows."""
        order = np.argsort(self.groups, kind="stable")
        return np.split(self.rows[order], self.sums(None).cumsum()[:-1])

    def means(self, values: Array) -> Array:
        return quotient(self.sums(self.weights * values.take(self.rows)), self.totals)

    def tally(self, outcomes: Array, n_outcomes: int) -> Array:
        """Return the weight of each outcome in each group, (n_groups, n_outcomes)."""
        cells = self.groups * n_outcomes + outcomes.take(self.rows)
        return np.bincount(cells, self.weights, self.n_groups * n_outcomes).reshape(-1, n_outcomes)

    @cached_property
    def sizes(self) -> Array:
        """Kish's effective size, (sum w)^2 / sum w^2, as if a subject's rows were copies."""
        if self.design.is_simple:
            return self.counts
        return np.nan_to_num(quotient(1, self.variances(self._shares)))

    def sizes_for(self, values: Array) -> Array:
        """The effective sizes for the means of these values.

        Each is the values' variance over their mean's cluster-robust variance. Where that claims
        more than `sizes`, it is discounted for few subjects as Korn and Graubard do. It is never
        more than the weights alone allow.
        """
        if self.design.is_simple:
            return self.counts
        deviations = values[self.rows] - self.means(values)[self.groups]
        spreads = self.sums(self._shares * deviations**2)
        measured = quotient(spreads, self.variances(self._shares * deviations))
        discounted = measured * (student(self.counts) / student(self.sizes)) ** 2
        most = quotient(1, self._squares(self._shares))
        sizes = np.fmax(discounted, np.minimum(measured, self.sizes)).clip(1, most)
        return np.where(np.isnan(sizes) | (self.sizes < 1.5), self.sizes, sizes)

    def sums(self, terms: Array | None) -> Array:
        """Add up one term for each of `rows`, or count them."""
        if self.n_groups == 1:  # ten times as fast
            return np.array([len(self.rows) if terms is None else terms.sum()])
        return np.bincount(self.groups, terms, self.n_groups)

    def variances(self, terms: Array) -> Array:
        """The variances of those sums, for terms of mean 0."""
        if self.design.subjects is None:
            return self._squares(terms)
        units, groups = self._units
        return np.bincount(groups, np.bincount(units, terms) ** 2, self.n_groups)

    def _squares(self, terms: Array) -> Array:
        copies = self.design.copies
        return self.sums(terms**2 if copies is None else terms**2 / copies[self.rows])

    @cached_property
    def _shares(self) -> Array:
        return self.weights / self.totals[self.groups]

    @cached_property
    def _units(self) -> tuple[Array, Array]:
        """Number each subject's rows within one group: each row's unit, and each unit's group."""
        assert self.design.subjects is not None
        pairs = self.design.subjects[self.rows] * self.n_groups + self.groups
        distinct, units = np.unique(pairs, return_inverse=True)
        return units, distinct % self.n_groups


@dataclass(frozen=True, eq=False)
class Mixture:
    """`Cells` for groups that are known only as each row's probabilities P of belonging to them.

    A group's mean is its coefficient in a regression on P. That overstates a disparity where the
    values also depend on what P was made from, such as the neighbourhood, and the `weighted` mean
    usually understates it. So the two bracket the truth (Elzayn et al.).
    """

    strata: Cells  # the rows in use
    probabilities: Array  # P, (n_rows, n_columns), of full rank
    coefficients: Array  # of the same shape: the means of v are coefficients.T @ v
    places: Array  # (2, n_groups): each group's stratum, and its column
    is_regression: bool = True

    @classmethod
    def of(cls, probabilities: Array, design: Sampling) -> Self:
        weighted = probabilities * design.weights[:, None]
        coefficients = np.linalg.solve(probabilities.T @ weighted, weighted.T).T
        places = np.indices((1, probabilities.shape[1])).reshape(2, -1)
        return cls(Cells.everyone(design), probabilities, coefficients, places)

    @cached_property
    def weighted(self) -> Self:
        """The other estimate, in which each row counts by its probability."""
        weighted = self.probabilities * self.design.weights[:, None]
        return replace(self, coefficients=weighted / weighted.sum(axis=0), is_regression=False)

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        starts = np.cumsum([0, *(part.strata.n_groups for part in parts[:-1])])
        places = [p.places + np.c_[start, 0].T for p, start in zip(parts, starts, strict=True)]
        strata = Cells.stack([part.strata for part in parts])
        return replace(parts[0], strata=strata, places=np.hstack(places))

    def split(self, strata: Array, n_strata: int) -> Self:
        places = np.indices((n_strata, self.n_groups)).reshape(2, -1)
        return replace(self, strata=self.strata.split(strata, n_strata), places=places)

    def among(self, mask: Array) -> Self:
        return replace(self, strata=self.strata.among(mask))

    def only(self, mask: Array) -> Self:
        return replace(self, places=self.places[:, mask])

    @property
    def design(self) -> Sampling:
        return self.strata.design

    @property
    def n_groups(self) -> int:
        return self.places.shape[1]

    @cached_property
    def counts(self) -> Array:
        """The expected number of rows."""
        copies = 1 if self.design.copies is None else self.design.copies[:, None]
        expected = self._by_group(self.strata.sums, copies * self.probabilities)
        return np.rint(expected).astype(np.int64)

    @cached_property
    def support(self) -> Array:
        """A group spread thinly over many rows is worth fewer than it is expected to have."""
        return np.minimum(self.counts, np.rint(self.sizes))

    @cached_property
    def totals(self) -> Array:
        return self._totals(self.coefficients).clip(0)

    @cached_property
    def sizes(self) -> Array:
        variances = self._by_group(self.strata.variances, self.coefficients)
        return np.nan_to_num(quotient(self._shares.clip(0) ** 2, variances))

    def means(self, values: Array) -> Array:
        means = quotient(self._totals(self.coefficients * values[:, None]), self.totals)
        return means.clip(0, 1) if values.dtype == bool else means

    def tally(self, outcomes: Array, n_outcomes: int) -> Array:
        marks = ((outcomes == outcome)[:, None] for outcome in range(n_outcomes))
        return np.column_stack([self._totals(self.coefficients * mark) for mark in marks]).clip(0)

    def sizes_for(self, values: Array) -> Array:
        errors = self._errors(values)
        if values.dtype == bool:
            # Near 0 or 1 the noise is that of other groups' rows, and does not shrink.
            margin = np.minimum(2 * errors, 0.5)
            rates = self.means(values).clip(margin, 1 - margin)
            variances = rates * (1 - rates)
        else:
            variances = (self.means(values**2) - self.means(values) ** 2).clip(0)
        return np.fmin(quotient(variances, errors**2), self.sizes)

    def _errors(self, values: Array) -> Array:
        """Robust standard errors, raised so that two groups can be compared as if independent.

        A regression's estimates are not: what one group gains, another loses. With a correlation
        of -r, a difference has at most 1 + r times the variance that independence would give it.
        """
        strata, columns = self.places
        means, errors = np.nan_to_num(self.means(values)), np.zeros(self.n_groups)
        for stratum in np.unique(strata):
            own, rows = strata == stratum, self.strata.members[stratum]
            residuals = np.zeros((len(values), own.sum()), order="F")
            residuals[rows] = values[rows, None] - means[own]
            if self.is_regression:
                residuals -= self.probabilities @ (self.coefficients[rows].T @ residuals[rows])
            terms = zip(self.coefficients.T[columns[own]], residuals.T, strict=True)
            influence = np.array([self.design.by_subject(c * residual) for c, residual in terms])
            covariance = influence @ influence.T
            spreads = np.sqrt(covariance.diagonal())
            opposed = np.nan_to_num(quotient(-covariance, np.outer(spreads, spreads)))
            errors[own] = spreads * np.sqrt(1 + opposed.max(axis=1).clip(0))
        return quotient(errors, self._shares)

    @cached_property
    def _shares(self) -> Array:
        """Of each group, the share that is in its stratum."""
        return self._by_group(self.strata.sums, self.coefficients)

    def _totals(self, terms: Array) -> Array:
        masses = self.design.weights @ self.probabilities
        return self._by_group(self.strata.sums, terms) * masses[self.places[1]]

    def _by_group(self, reduce: Callable[[Array], Array], terms: Array) -> Array:
        """Reduce each column of the terms over the rows of each stratum."""
        columns = [reduce(column[self.strata.rows]) for column in terms.T]
        return np.column_stack(columns)[tuple(self.places)]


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
