"""Which rows are compared with which, and the pair of groups that a comparison singles out.

A group's mean is its coefficient in a regression on the probabilities, the linear estimator. It is
unbiased if they are calibrated, and say nothing more of the values within a true group.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
from scipy.stats import random_table

from invarep._errors import Argument, InputError
from invarep._typing import Array, Label
from invarep.metrics.cells import Cells, Estimate, Sampling, quotient

# Groups known only as each row's probabilities of belonging to them.


@dataclass(frozen=True, eq=False)
class Mixture:
    """Has the methods of `Cells` that need no row's true group."""

    design: Sampling
    probabilities: Array  # P, (n_rows, n_all_groups), of full rank
    coefficients: Array  # W P (P' W P)^-1: the regression of v is coefficients.T @ v
    inside: Array  # marks the rows in use
    groups: Array  # the columns in use

    @classmethod
    def of(cls, probabilities: Array, design: Sampling) -> Self:
        weighted = probabilities * design.weights[:, None]
        coefficients = np.linalg.solve(probabilities.T @ weighted, weighted.T).T
        n_rows, n_groups = probabilities.shape
        return cls(design, probabilities, coefficients, np.ones(n_rows, bool), np.arange(n_groups))

    def among(self, mask: Array) -> Self:
        return replace(self, inside=self.inside & mask)

    def only(self, mask: Array) -> Self:
        return replace(self, groups=self.groups[mask])

    @property
    def n_groups(self) -> int:
        return len(self.groups)

    @cached_property
    def counts(self) -> Array:
        """The expected number of rows."""
        return np.rint(self.inside @ self.probabilities)[self.groups].astype(np.int64)

    @cached_property
    def support(self) -> Array:
        """A group spread thinly over many rows is worth fewer than it is expected to have."""
        return np.minimum(self.counts, np.rint(self.sizes))

    @cached_property
    def totals(self) -> Array:
        return self._sums(self.inside).clip(0)

    @cached_property
    def sizes(self) -> Array:
        squares = self._by_subject(self.coefficients[:, self.groups] * self.inside[:, None]) ** 2
        return np.nan_to_num(quotient(self._regress(self.inside).clip(0) ** 2, squares.sum(axis=0)))

    def means(self, values: Array) -> Array:
        means = quotient(self._sums(np.where(self.inside, values, 0)), self.totals)
        return means.clip(0, 1) if values.dtype == bool else means

    def weighted_means(self, values: Array) -> Array:
        """Weight each row by its probability. This usually understates the groups' differences."""
        weights, probabilities = self.design.weights * self.inside, self.probabilities
        return quotient((weights * values) @ probabilities, weights @ probabilities)[self.groups]

    def tally(self, outcomes: Array, n_outcomes: int) -> Array:
        sums = [self._sums(self.inside & (outcomes == k)) for k in range(n_outcomes)]
        return np.column_stack(sums).clip(0)

    def sizes_for(self, values: Array) -> Array:
        """The number of rows of known group that would know each mean as precisely."""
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

        The estimates are not: what one group gains, another loses. With a correlation of -r,
        a difference has at most 1 + r times the variance that independence would give it.
        """
        means = np.nan_to_num(self.means(values))
        deviations = np.where(self.inside[:, None], values[:, None] - means, 0)
        residuals = deviations - self.probabilities @ (self.coefficients.T @ deviations)
        influence = self._by_subject(self.coefficients[:, self.groups] * residuals)
        covariance = influence.T @ influence
        errors = np.sqrt(covariance.diagonal())
        opposed = np.nan_to_num(quotient(-covariance, np.outer(errors, errors))).max(axis=1).clip(0)
        return quotient(errors * np.sqrt(1 + opposed), self._regress(self.inside))

    def _regress(self, values: Array) -> Array:
        return (values @ self.coefficients)[self.groups]

    def _sums(self, values: Array) -> Array:
        return self._regress(values) * (self.design.weights @ self.probabilities)[self.groups]

    def _by_subject(self, columns: Array) -> Array:
        return np.column_stack([self.design.by_subject(column) for column in columns.T])


# Which rows are compared with which, and the pair of groups that a comparison singles out.


@dataclass(frozen=True, kw_only=True)
class Contrast(Estimate):
    """The difference, or the ratio, between two groups' rates."""

    columns: tuple[str, ...]  # the attributes that the groups are made of
    group: str  # has the lower rate
    reference: str
    rate: float
    reference_rate: float
    predicted_class: Label | None = None  # the rates are shares given this class,
    cutoff: float | None = None  # or shares of predictions above this,
    true_class: Label | None = None  # among the rows of this class
    within: str | None = None  # and of this value of the control features


@dataclass(frozen=True, eq=False)
class Stratum:
    """Rows among which groups are compared: all, or those of a true class or a control's value."""

    cells: Cells | Mixture
    names: Sequence[str]
    reference: str | None = None  # if set, each group is compared with this one alone
    undecided: Cells | Mixture | None = None  # rows that may belong here, but have no outcome
    true_class: Label | None = None
    within: str | None = None
    columns: tuple[str, ...] = ()

    def only(self, groups: Array) -> Self:
        return replace(
            self,
            cells=self.cells.only(groups),
            names=list(compress(self.names, groups)),
            undecided=self.undecided and self.undecided.only(groups),
        )

    @cached_property
    def pairs(self) -> Array:
        """(n_groups, n_groups): whether the lead of the row's group over the column's counts."""
        leaders = [self.reference in (None, name) for name in self.names]
        return np.array(leaders, bool)[:, None] & ~np.eye(len(self.names), dtype=bool)

    @property
    def n_pairs(self) -> int:
        return int((self.pairs | self.pairs.T).sum()) // 2

    def largest_lead(self, rates: Array) -> Array:
        """From (..., n_groups, n_outcomes) to (..., n_outcomes)."""
        return rates[..., self.pairs.any(axis=1), :].max(axis=-2) - rates.min(axis=-2)


def too_few_rows(min_group_size: int, rows: str) -> InputError:
    remedy = "Pass more rows, merge groups, or lower ", Argument("min_group_size"), "."
    return InputError(f"No two groups have {max(min_group_size, 1):,} or more {rows}. ", *remedy)


# Shuffling the groups draws a table of counts with the same margins, so draw that directly.


def whole_sizes(sizes: Array) -> Array:
    return np.rint(sizes).clip(1).astype(np.int64)


def shuffled_counts(sizes: Array, edges: Array, n_tables: int, rng: np.random.Generator) -> Array:
    """Draw (n_tables, n_groups, n_outcomes) counts. `edges` are the outcomes' cumulative shares."""
    totals = np.diff(np.rint(edges * sizes.sum()), prepend=0).astype(np.int64)
    counts = np.zeros((n_tables, len(sizes), len(totals)))
    counts[..., totals > 0] = (
        random_table.rvs(
            sizes, totals[totals > 0], size=n_tables, method="patefield", random_state=rng
        )
        if np.count_nonzero(totals) > 1
        else sizes[:, None]
    )
    return counts
