"""Where a frontier sets the dial: evenly along the plot, at values that a person can type."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.special import expit, logit

from invarep._errors import Argument, Message
from invarep._typing import Array
from invarep.fit.path import Solution
from invarep.fit.settings import Settings
from invarep.frontier.tradeoff import UNCONSTRAINED

Solve: TypeAlias = Callable[[float], Solution[Any]]
Solutions: TypeAlias = dict[float, Solution[Any]]

Progress: TypeAlias = Callable[[int, int], None]
"""Is told the steps done, and how many there are in all."""

STRICTEST = {"max_gap": 0.0, "min_ratio": 1.0, "max_leakage": 0.5}
FAMILIAR = {"max_gap": (0.1, 0.05, 0.02, 0.01), "min_ratio": (0.95, 0.9, 0.8), "max_leakage": ()}

TAU_RANGE = (0.01, 0.999)
"""tau acts through its log odds, in which its ends stand in for 0 and 1."""


def along_budgets(
    solve: Solve,
    settings: Settings,
    free: Solution[Any],
    loosest: float,
    key: Callable[[Any], Hashable],
    n_points: int,
    progress: Progress,
) -> tuple[Solutions, str | None]:
    """Solve at even budgets from `loosest`, which `free` keeps, and say why they end, if early.

    Of the budgets whose models have one `key`, the strictest stays, and so does the estimator's.
    """
    dial, own = settings.dial, settings.setting
    budgets = budget_grid(dial, loosest, n_points - 1, own)
    solved, ending = solved_in_turn(solve, dial, budgets, progress)
    strictest = {key(found.model): budget for budget, found in solved.items()}.values()
    kept = {budget: solved[budget] for budget in solved if budget == own or budget in strictest}
    return {UNCONSTRAINED[dial]: free} | kept, ending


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
    solve: Solve, dial: str, budgets: Sequence[float], progress: Progress = lambda done, total: None
) -> tuple[Solutions, str | None]:
    """Go from loose to strict, so that each solve can start from the last, until one refuses."""
    solutions: Solutions = {}
    for budget in budgets:
        if (solution := solve(budget)).refusal is not None:
            ending = Message("The curve ends before ", Argument(dial, budget), ". ")
            return solutions, Message(ending, solution.refusal)
        solutions[budget] = solution
        progress(len(solutions), len(budgets))
    return solutions, None


def spread_taus(
    exposure: Callable[[float], float], wanted: list[float], n_points: int, n_rounds: int
) -> list[float]:
    """Aim at evenly spaced exposures by interpolating between the values of tau tried so far."""
    tried = {tau: exposure(tau) for tau in dict.fromkeys([0.0, 1.0, *map(float, wanted)])}
    levels = np.linspace(tried[0], tried[1], n_points)
    for level in levels[list(_halving(0, n_points - 1)) * n_rounds]:
        taus = sorted(tried)
        if len(taus) >= n_points + (n_rounds - 1) * (n_points - 2):
            break
        tau = _aim(taus, np.array([tried[tau] for tau in taus]), level)
        if tau not in tried:
            tried[tau] = exposure(tau)
    return _thinned(tried, wanted, n_points)


def _halving(low: int, high: int) -> Iterator[int]:
    """The numbers between two ends, each halving a widest stretch that is left."""
    stretches = [(low, high)]
    for start, end in stretches:
        if end - start > 1:
            yield (middle := (start + end) // 2)
            stretches += [(start, middle), (middle, end)]


def _aim(taus: Sequence[float], exposures: Array, level: float) -> float:
    """A tau whose exposure should be near `level`, or else one in the widest untried stretch."""
    odds = logit(np.clip(taus, *TAU_RANGE))
    crossings = np.flatnonzero((exposures[:-1] - level) * (exposures[1:] - level) < 0)
    if len(crossings):
        i = crossings[0]
        share = np.clip((level - exposures[i]) / (exposures[i + 1] - exposures[i]), 0.15, 0.85)
        if (tau := _tidy(odds[i] + share * (odds[i + 1] - odds[i]))) not in taus:
            return tau
    i = np.diff(odds).argmax()
    return _tidy(odds[i : i + 2].mean())


def _tidy(odds: float) -> float:
    """tau to two significant digits of its distance from the nearer end."""
    tau = float(expit(odds))
    return round(tau, 1 - int(np.floor(np.log10(min(tau, 1 - tau)))))


def _thinned(exposures: dict[float, float], wanted: list[float], n_points: int) -> list[float]:
    """Drop the values of tau that leave the smallest holes, but never an end or a wanted one."""
    taus = sorted(exposures)
    while len(taus) > n_points:
        steps = np.abs(np.diff([exposures[tau] for tau in taus]))
        inner = range(1, len(taus) - 1)
        holes = {i: steps[i - 1] * steps[i] for i in inner if taus[i] not in wanted}
        if not holes:
            break
        del taus[min(holes, key=holes.__getitem__)]
    return taus
