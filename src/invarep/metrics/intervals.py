"""The pieces that every interval here is built from."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.special import ndtri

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
    """A gap, with the mean gap that the same predictions show when the groups are shuffled."""

    noise_floor: float


def critical_value(n_intervals: int = 1) -> float:
    """The normal quantile at which this many two-sided intervals hold at once (Bonferroni)."""
    return float(-ndtri(ALPHA / (2 * n_intervals)))


def wilson(rates: Array, sizes: Array, n_intervals: int = 1) -> tuple[Array, Array]:
    """Return the lower and upper ends of Wilson's score interval for each rate."""
    pull = critical_value(n_intervals) ** 2 / sizes
    centre = rates + pull / 2
    radius = np.sqrt(pull * np.maximum(rates * (1 - rates), 0) + pull**2 / 4)
    lower, upper = (centre - radius) / (1 + pull), (centre + radius) / (1 + pull)
    return np.clip(lower, 0, rates), np.clip(upper, rates, 1)


def paired_variance(wins: Array, losses: Array, sizes: Array) -> Array:
    """The variance of wins - losses, the shares of rows on which two models differ either way.

    Agresti and Min's half a row in each cell keeps full agreement from looking certain.
    """
    wins, losses = ((share * sizes + 0.5) / (sizes + 2) for share in (wins, losses))
    return (wins + losses - (wins - losses) ** 2) / (sizes + 2)


def effective_sizes(codes: Array, weights: Array) -> Array:
    """Kish's (sum w)^2 / sum w^2 for each code: its number of rows, if their weights are equal."""
    shares = weights / np.bincount(codes, weights)[codes]
    return 1 / np.bincount(codes, shares**2)


def standard_error(influence: Array, weights: Array) -> float:
    """The standard error of a weighted mean of `influence`."""
    shares = weights / weights.sum()
    return float(np.linalg.norm(shares * (influence - shares @ influence)))
