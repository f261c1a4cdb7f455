"""The multipliers that hold groups' rates within a budget of each other.

Bounding every pairwise difference by `budget` is the same as keeping all rates within budget / 2
of a common level. Its dual variables sum to zero over the groups and pay budget / 2 times their
absolute value, which `shrink` applies. `settle` finds them by proximal gradient steps.
"""

from collections.abc import Callable

import numpy as np

from invarep._typing import Array

MAX_STEPS = 150


def shrink(values: Array, steps: Array, budget: float) -> Array:
    """Minimise sum((m - values)^2 / (2 steps)) + budget / 2 * |m|_1, subject to sum(m) = 0.

    `values` is (groups, classes) and `steps` is (groups, 1); each column is its own problem. The
    solution is m = steps * soft_threshold(values / steps - level), and its sum falls piecewise
    linearly with the level, so the zero is read off between two breakpoints.
    """
    rates, half = values / steps, budget / 2
    breaks = np.concatenate([rates - half, rates + half])
    order = np.argsort(breaks, axis=0)
    columns = np.arange(values.shape[1])
    breaks = breaks[order, columns]
    slopes = steps.sum() + np.cumsum(np.append(-steps, steps)[order], axis=0)[:-1]
    first = np.sum(steps * (rates - half - breaks[0]), axis=0)
    sums = np.vstack([first, first - np.cumsum(slopes * np.diff(breaks, axis=0), axis=0)])
    at = np.clip(np.sum(sums > 0, axis=0) - 1, 0, len(slopes) - 1)
    slope = np.maximum(slopes[at, columns], steps.min())
    deviation = rates - (breaks[at, columns] + sums[at, columns] / slope)
    return steps * (deviation - np.clip(deviation, -half, half))


def settle(
    pull: Callable[[Array], Array],
    constrain: Callable[[Array, Array], Array],
    start: Array,
    scales: Array,
    tolerance: Array,
) -> Array:
    """Find m with m = constrain(m + steps * pull(m), steps), where `scales` preconditions steps.

    The step length adapts to how fast `pull` changes, as in Malitsky and Mishchenko's adaptive
    proximal gradient method. That needs no objective, which matters here: rates are measured
    with the true groups and steered with estimated ones, so `pull` is not exactly a gradient.
    """
    point, force = start, pull(start)
    length, growth = 0.01, 1.0
    for _ in range(MAX_STEPS):
        steps = length * scales
        moved = constrain(point + steps * force, steps)
        change = moved - point
        if np.all(np.abs(change) <= tolerance * steps):
            return moved
        new_force = pull(moved)
        stiffness = np.sqrt(np.sum(scales * (new_force - force) ** 2) / np.sum(change**2 / scales))
        overshoot = 2 * (length * stiffness) ** 2 - 1
        growth = min(np.sqrt(2 / 3 + growth), overshoot**-0.5 if overshoot > 0 else np.inf)
        point, force, length = moved, new_force, length * growth
    return point
