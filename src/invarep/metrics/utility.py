"""Accuracy, balanced accuracy and R2, with intervals for one model and for a difference of two."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, TypeAlias

import numpy as np

from invarep._typing import Array
from invarep.metrics.cells import Cells, Sampling
from invarep.metrics.intervals import (
    Estimate,
    critical_value,
    paired_variance,
    wilson,
)

UtilityName: TypeAlias = Literal["accuracy", "balanced_accuracy", "r2"]


@dataclass(frozen=True, eq=False)
class Accuracy:
    """The share of rows predicted correctly or, if `balanced`, its mean over the classes.

    Targets and predictions are class codes. A row whose target is -1 has none, and is left out.
    """

    y: Array
    design: Sampling
    balanced: bool = False

    @property
    def name(self) -> UtilityName:
        return "balanced_accuracy" if self.balanced else "accuracy"

    @property
    def constant(self) -> float:
        """The score of the best prediction that is the same for every row."""
        totals = np.bincount(self.y + 1, self.design.weights)[1:]
        return 1 / self._parts.n_groups if self.balanced else float(totals.max() / totals.sum())

    def measure(self, predicted: Array) -> Estimate:
        """Wilson's interval; over classes, their distances to the ends add in quadrature."""
        hits = predicted == self.y
        rates = self._parts.means(hits)
        lower, upper = wilson(rates, self._parts.sizes_for(hits))
        value = float(rates.mean())
        below, above = (float(np.linalg.norm(end - rates)) / len(rates) for end in (lower, upper))
        return Estimate(value, (value - below, value + above))

    def difference(self, first: Array, second: Array) -> Estimate:
        """A normal interval, from the rows that just one of the models gets right."""
        a, b = first == self.y, second == self.y
        wins, losses = self._parts.means(a & ~b), self._parts.means(b & ~a)
        n = self._parts.sizes_for(1.0 * a - b)
        value = float((wins - losses).mean())
        radius = critical_value() * float(np.sqrt(paired_variance(wins, losses, n).sum())) / len(n)
        return Estimate(value, (max(value - radius, -1.0), min(value + radius, 1.0)))

    @cached_property
    def _parts(self) -> Cells:
        parts = Cells.of(self.y * self.balanced, self.design).among(self.y >= 0)
        return parts.only(parts.counts > 0)


@dataclass(frozen=True, eq=False)
class RSquared:
    """One minus the mean squared error over the variance of y, on the rows where it is not NaN."""

    y: Array
    design: Sampling
    name: ClassVar[UtilityName] = "r2"
    constant: ClassVar[float] = 0.0

    def measure(self, predicted: Array) -> Estimate:
        known = ~np.isnan(self.y)
        design = self.design[known]
        return explained(self.y[known], predicted[known], design.weights, design.subjects)

    def difference(self, first: Array, second: Array) -> Estimate:
        known, gains = ~np.isnan(self.y), (second - self.y) ** 2 - (first - self.y) ** 2
        value, error = _over_variance(gains[known], self.y[known], self.design[known])
        return Estimate(value, (value - critical_value() * error, value + critical_value() * error))


def explained(
    y: Array, predicted: Array, weights: Array, subjects: Array | None = None
) -> Estimate:
    """R2 of one column, or of several together. `subjects` are codes from 0.

    The interval is by the delta method on log(1 - R2), which is nearer to normal and stays below 1.
    """
    ratio, error = _over_variance(_squared_lengths(predicted - y), y, Sampling(weights, subjects))
    if ratio == 0:
        return Estimate(1.0, (1.0, 1.0))
    factor = float(np.exp(critical_value() * error / ratio))
    return Estimate(1 - ratio, (1 - ratio * factor, 1 - ratio / factor))


def _over_variance(losses: Array, y: Array, design: Sampling) -> tuple[float, float]:
    """Return mean(losses) / var(y) and its standard error."""
    shares = design.weights / design.weights.sum()
    squares = _squared_lengths(y - shares @ y)
    variance = shares @ squares
    ratio = float(shares @ losses / variance)
    influence = shares * (losses - ratio * squares) / variance
    return ratio, float(np.linalg.norm(design.by_subject(influence)))


def _squared_lengths(rows: Array) -> Array:
    return np.square(rows).reshape(len(rows), -1).sum(axis=1)
