"""Accuracy, balanced accuracy and R2, with intervals for one model and for a difference of two."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, TypeAlias

import numpy as np

from invarep._typing import Array
from invarep.metrics.intervals import (
    Estimate,
    critical_value,
    effective_sizes,
    paired_variance,
    standard_error,
    wilson,
)

UtilityName: TypeAlias = Literal["accuracy", "balanced_accuracy", "r2"]


@dataclass(frozen=True, eq=False)
class Accuracy:
    """The share of rows predicted correctly or, if `balanced`, its mean over the classes.

    Targets and predictions are class codes, and weights are positive.
    """

    y: Array
    weights: Array
    balanced: bool = False

    @property
    def name(self) -> UtilityName:
        return "balanced_accuracy" if self.balanced else "accuracy"

    @property
    def constant(self) -> float:
        """The score of the best prediction that is the same for every row."""
        totals = np.bincount(self.y, self.weights)
        return 1 / len(self._sizes) if self.balanced else float(totals.max() / totals.sum())

    def measure(self, predicted: Array) -> Estimate:
        """Wilson's interval; over classes, their distances to the ends add in quadrature."""
        rates = self._rates(predicted == self.y)
        lower, upper = wilson(rates, self._sizes)
        value = float(rates.mean())
        below, above = (float(np.linalg.norm(end - rates)) / len(rates) for end in (lower, upper))
        return Estimate(value, (value - below, value + above))

    def difference(self, first: Array, second: Array) -> Estimate:
        """A normal interval, from the rows that just one of the models gets right."""
        a, b = first == self.y, second == self.y
        wins, losses, n = self._rates(a & ~b), self._rates(b & ~a), self._sizes
        value = float((wins - losses).mean())
        radius = critical_value() * float(np.sqrt(paired_variance(wins, losses, n).sum())) / len(n)
        return Estimate(value, (max(value - radius, -1.0), min(value + radius, 1.0)))

    @cached_property
    def _parts(self) -> Array:
        return np.unique(self.y, return_inverse=True)[1] if self.balanced else np.zeros_like(self.y)

    @cached_property
    def _sizes(self) -> Array:
        return effective_sizes(self._parts, self.weights)

    def _rates(self, hits: Array) -> Array:
        return np.bincount(self._parts, self.weights * hits) / np.bincount(
            self._parts, self.weights
        )


@dataclass(frozen=True, eq=False)
class RSquared:
    """One minus the mean squared error over the variance of y, which must not be constant."""

    y: Array
    weights: Array
    name: ClassVar[UtilityName] = "r2"
    constant: ClassVar[float] = 0.0

    def measure(self, predicted: Array) -> Estimate:
        return explained(self.y, predicted, self.weights)

    def difference(self, first: Array, second: Array) -> Estimate:
        gains = (second - self.y) ** 2 - (first - self.y) ** 2
        value, error = _over_variance(gains, self.y, self.weights)
        return Estimate(value, (value - critical_value() * error, value + critical_value() * error))


def explained(y: Array, predicted: Array, weights: Array) -> Estimate:
    """R2 of one column, or of several together.

    The interval is by the delta method on log(1 - R2), which is nearer to normal and stays below 1.
    """
    ratio, error = _over_variance(_squared_lengths(predicted - y), y, weights)
    if ratio == 0:
        return Estimate(1.0, (1.0, 1.0))
    factor = float(np.exp(critical_value() * error / ratio))
    return Estimate(1 - ratio, (1 - ratio * factor, 1 - ratio / factor))


def _over_variance(losses: Array, y: Array, weights: Array) -> tuple[float, float]:
    """Return mean(losses) / var(y) and its standard error."""
    squares = _squared_lengths(y - np.average(y, axis=0, weights=weights))
    variance = np.average(squares, weights=weights)
    ratio = float(np.average(losses, weights=weights) / variance)
    return ratio, standard_error((losses - ratio * squares) / variance, weights)


def _squared_lengths(rows: Array) -> Array:
    return np.square(rows).reshape(len(rows), -1).sum(axis=1)
