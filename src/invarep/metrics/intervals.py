"""The pieces that every interval here is built from."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from invarep._typing import Array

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
