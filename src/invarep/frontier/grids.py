"""Where a frontier sets the dial: evenly along the plot, at values that a person can type."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.special import expit, logit

from invarep._errors import Argument, Message
from invarep.fit.path import Solution
from invarep.frontier.tradeoff import UNCONSTRAINED

Progress: TypeAlias = Callable[[int, int], None]
"""Is told the steps done, and how many there are in all."""

STRICTEST = {"max_gap": 0.0, "min_ratio": 1.0, "max_leakage": 0.5}
FAMILIAR = {"max_gap": (0.1, 0.05, 0.02, 0.01), "min_ratio": (0.95, 0.9, 0.8), "max_leakage": ()}

TAU_RANGE = (0.01, 0.999)
"""tau acts through its log odds, in which its ends stand in for 0 and 1."""

FLAT = 1e-6
"""Where the exposure does not move, the widest stretch of those log odds is halved."""


def budget_grid(dial: str, loosest: float, count: int, own: float | None = None) -> list[float]:
    """Round budgets from short of `loosest` to the strictest, among them `own`."""
    strictest = STRICTEST[dial]
    step = np.copysign(max(abs(loosest - strictest), 1e-3) / count, UNCONSTRAINED[dial] - strictest)
    decimals = int(np.ceil(-np.log10(abs(step) / 2)))
    budgets = np.round(strictest + step * np.arange(count), decimals)
    for budget in FAMILIAR[dial]:
        if 0 < (place := round((budget - strictest) / step)) < count:
            budgets[place] = budget
    if own is not None and own != UNCONSTRAINED[dial] and own not in budgets:
        budgets[int(np.clip(round((own - strictest) / step), min(1, count - 1), count - 1))] = own
    return sorted(set(budgets.tolist()), key=lambda budget: -abs(budget - strictest))


def solved_in_turn(
    solve: Callable[[float], Solution[Any]],
    dial: str,
    free: Solution[Any],
    settings: Sequence[float],
    progress: Progress = lambda done, total: None,
) -> tuple[dict[float, Solution[Any]], str | None]:
    """Go on from `free` to the strictest, so that each solve can start from the last.

    If one refuses, the curve ends there, and the second result says why.
    """
    solutions = {UNCONSTRAINED[dial]: free}
    for done, setting in enumerate(settings, 1):
        if (solution := solve(setting)).refusal is not None:
            parts = "The curve ends before ", Argument(dial, setting), ". ", solution.refusal
            return solutions, Message(*parts)
        solutions[setting] = solution
        progress(done, len(settings))
    return solutions, None


def distinct(
    settings: Iterable[float], own: float | None, key: Callable[[float], Hashable]
) -> list[float]:
    """The first, the estimator's `own`, and the strictest of the budgets that have one `key`."""
    free, *budgets = settings
    kept = {own, *{key(budget): budget for budget in budgets}.values()}
    return [free, *(budget for budget in budgets if budget in kept)]


def spread_taus(
    exposure: Callable[[float], float], wanted: list[float], n_points: int, n_trials: int
) -> list[float]:
    """Values of tau with evenly spaced exposures, among them both ends and those `wanted`.

    Each trial halves the widest step so far. Then those that leave the smallest holes are dropped.
    """
    kept = {0.0, 1.0, *map(float, wanted)}
    exposures = {tau: exposure(tau) for tau in sorted(kept)}
    taus = sorted(exposures)
    while len(taus) < n_trials:
        odds = logit(np.clip(taus, *TAU_RANGE))
        middles = list(map(_tidy, (odds[:-1] + odds[1:]) / 2))
        steps = np.abs(np.diff([exposures[tau] for tau in taus])) + FLAT * np.diff(odds)
        tau = middles[np.argmax(steps * ~np.isin(middles, taus))]
        if tau in exposures:
            break
        exposures[tau] = exposure(tau)
        taus = sorted(exposures)
    while len(taus) > max(n_points, len(kept)):
        steps = np.abs(np.diff([exposures[tau] for tau in taus]))
        holes = {i: steps[i - 1] * steps[i] for i, tau in enumerate(taus) if tau not in kept}
        del taus[min(holes, key=holes.__getitem__)]
    return taus


def _tidy(odds: float) -> float:
    """tau to two significant digits of its distance from the nearer end."""
    tau = float(expit(odds))
    return round(tau, 1 - int(np.floor(np.log10(min(tau, 1 - tau)))))
