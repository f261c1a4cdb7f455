"""Groups known only as each row's probabilities of belonging to them.

A group's mean is its coefficient in a regression on the probabilities, the linear estimator. It is
unbiased if they are calibrated, and say nothing more of the values within a true group.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from invarep._typing import Array
from invarep.metrics.cells import Sampling, quotient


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
