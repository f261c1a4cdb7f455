"""Settings of a dial whose gaps are evenly spread, and which a person can type."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.special import expit, logit

from invarep._typing import Array
from invarep.evaluation.frontier.tradeoff import UNCONSTRAINED
from invarep.evaluation.frontier.trials import Trial

FAMILIAR_BUDGETS = (0.1, 0.05, 0.02, 0.01)

TAU_RANGE = (0.01, 0.999)
"""tau acts through its log odds, in which its ends stand in for 0 and 1."""


def spread_budgets(attempt: Callable[[float], Trial], own: float, n_points: int) -> list[Trial]:
    """A budget is the gap aimed at, so even budgets do. Of equal models the tightest stays."""
    free = attempt(UNCONSTRAINED)
    top = free.model.gap  # a budget acts on the training rows' gap
    kept: list[Trial] = []
    for trial in map(attempt, even_budgets(top, n_points - 1, own)):
        if trial.setting == own or all(trial.fingerprint != other.fingerprint for other in kept):
            kept.append(trial)
    return [free, *reversed(kept)]


def even_budgets(top: float, count: int, own: float | None = None) -> list[float]:
    """Round budgets from 0 to below `top`, among them `own`."""
    step = max(top, 1e-3) / count
    decimals = int(np.ceil(-np.log10(step / 2)))
    budgets = np.round(step * np.arange(count), decimals)
    for budget in FAMILIAR_BUDGETS:
        if 0 < (place := round(budget / step)) < count:
            budgets[place] = budget
    if own is not None and own < UNCONSTRAINED and own not in budgets:
        budgets[int(np.clip(round(own / step), min(1, count - 1), count - 1))] = own
    return sorted(set(budgets.tolist()))


def spread_taus(
    attempt: Callable[[float], Trial], own: float, n_points: int, n_rounds: int
) -> list[Trial]:
    """Aim at evenly spaced gaps by interpolating between the values of tau tried so far."""
    trials = {tau: attempt(tau) for tau in dict.fromkeys([0.0, 1.0, own])}
    levels = np.linspace(trials[0].gap.value, trials[1].gap.value, n_points)
    for level in levels[list(_halving(0, n_points - 1)) * n_rounds]:
        taus = sorted(trials)
        if len(taus) >= n_points + (n_rounds - 1) * (n_points - 2):
            break
        tau = _aim(taus, np.array([trials[tau].gap.value for tau in taus]), level)
        if tau not in trials:
            trials[tau] = attempt(tau)
    return _thinned([trials[tau] for tau in sorted(trials)], own, n_points)


def _halving(low: int, high: int) -> Iterator[int]:
    """The numbers between two ends, each halving a widest stretch that is left."""
    stretches = [(low, high)]
    for start, end in stretches:
        if end - start > 1:
            yield (middle := (start + end) // 2)
            stretches += [(start, middle), (middle, end)]


def _aim(taus: Sequence[float], gaps: Array, level: float) -> float:
    """A tau whose gap should be near `level`, or else one in the widest stretch yet untried."""
    odds = logit(np.clip(taus, *TAU_RANGE))
    crossings = np.flatnonzero((gaps[:-1] - level) * (gaps[1:] - level) < 0)
    if len(crossings):
        i = crossings[0]
        share = np.clip((level - gaps[i]) / (gaps[i + 1] - gaps[i]), 0.15, 0.85)
        if (tau := _tidy(odds[i] + share * (odds[i + 1] - odds[i]))) not in taus:
            return tau
    i = np.diff(odds).argmax()
    return _tidy(odds[i : i + 2].mean())


def _tidy(odds: float) -> float:
    """tau to two significant digits of its distance from the nearer end."""
    tau = float(expit(odds))
    return round(tau, 1 - int(np.floor(np.log10(min(tau, 1 - tau)))))


def _thinned(trials: list[Trial], own: float, n_points: int) -> list[Trial]:
    """Drop the trials that leave the smallest holes, but never an end or the estimator's own."""
    while len(trials) > n_points:
        steps = np.abs(np.diff([trial.gap.value for trial in trials]))
        inner = range(1, len(trials) - 1)
        holes = {i: steps[i - 1] * steps[i] for i in inner if trials[i].setting != own}
        if not holes:
            break
        del trials[min(holes, key=holes.__getitem__)]
    return trials
