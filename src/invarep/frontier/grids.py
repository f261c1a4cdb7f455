"""Settings of a dial whose models are evenly spread along the plot, and which a person can type."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from invarep._errors import InvarepWarning
from invarep._typing import Array
from invarep.frontier.tradeoff import UNCONSTRAINED, Point
from invarep.metrics.cells import Estimate, Gap

# One setting of an estimator's dial, tried on the validation rows.


@dataclass(frozen=True)
class Trial:
    setting: float
    model: Any
    notes: tuple[str, ...]  # what its fit warned of
    fingerprint: int  # equal for equal outputs
    utility: float
    gap: Gap
    on_test: Callable[[Array], Point]  # from its output on the test rows; the setting is left at 0
    leakage: Estimate | None  # where no target says what is worth keeping

    @property
    def exposure(self) -> float:
        """How much of the attribute shows, by the best figure at hand."""
        return (self.leakage or self.gap).value


@contextmanager
def noting() -> Iterator[list[str]]:
    """Yield a list that, after the block, holds invarep's warnings. Others are passed on."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InvarepWarning)
        yield notes
    for found in caught:
        if not isinstance(found.message, InvarepWarning):
            warnings.warn_explicit(found.message, found.category, found.filename, found.lineno)
        elif found.message.args[0] not in notes:
            notes.append(found.message.args[0])


# Settings of a dial whose models are evenly spread along the plot, and which a person can type.

FAMILIAR_BUDGETS = {"max_gap": (0.1, 0.05, 0.02, 0.01), "min_ratio": (0.95, 0.9, 0.8)}

TAU_RANGE = (0.01, 0.999)
"""tau acts through its log odds, in which its ends stand in for 0 and 1."""


def spread_budgets(
    attempt: Callable[[float], Trial], dial: str, own: float, n_points: int
) -> list[Trial]:
    """A budget is the figure aimed at, so even budgets do. Of equal models the tightest stays."""
    free = attempt(UNCONSTRAINED[dial])
    loosest = free.model.ratio if dial == "min_ratio" else free.model.gap  # on the training rows
    kept: list[Trial] = []
    for trial in map(attempt, budget_grid(dial, loosest, n_points - 1, own)):
        if trial.setting == own or all(trial.fingerprint != other.fingerprint for other in kept):
            kept.append(trial)
    return [free, *reversed(kept)]


def budget_grid(dial: str, loosest: float, count: int, own: float | None = None) -> list[float]:
    """Round budgets from the strictest to short of `loosest`, among them `own`."""
    strictest = 1 - UNCONSTRAINED[dial]
    step = np.copysign(max(abs(loosest - strictest), 1e-3) / count, 0.5 - strictest)
    decimals = int(np.ceil(-np.log10(abs(step) / 2)))
    budgets = np.round(strictest + step * np.arange(count), decimals)
    for budget in FAMILIAR_BUDGETS[dial]:
        if 0 < (place := round((budget - strictest) / step)) < count:
            budgets[place] = budget
    if own is not None and own != UNCONSTRAINED[dial] and own not in budgets:
        budgets[int(np.clip(round((own - strictest) / step), min(1, count - 1), count - 1))] = own
    return sorted(set(budgets.tolist()), key=lambda budget: abs(budget - strictest))


def spread_taus(
    attempt: Callable[[float], Trial], wanted: list[float], n_points: int, n_rounds: int
) -> list[Trial]:
    """Aim at evenly spaced exposures by interpolating between the values of tau tried so far."""
    trials = {tau: attempt(tau) for tau in dict.fromkeys([0.0, 1.0, *wanted])}
    levels = np.linspace(trials[0].exposure, trials[1].exposure, n_points)
    for level in levels[list(_halving(0, n_points - 1)) * n_rounds]:
        taus = sorted(trials)
        if len(taus) >= n_points + (n_rounds - 1) * (n_points - 2):
            break
        tau = _aim(taus, np.array([trials[tau].exposure for tau in taus]), level)
        if tau not in trials:
            trials[tau] = attempt(tau)
    return _thinned([trials[tau] for tau in sorted(trials)], wanted, n_points)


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


def _thinned(trials: list[Trial], wanted: list[float], n_points: int) -> list[Trial]:
    """Drop the trials that leave the smallest holes, but never an end or a wanted one."""
    while len(trials) > n_points:
        steps = np.abs(np.diff([trial.exposure for trial in trials]))
        inner = range(1, len(trials) - 1)
        holes = {i: steps[i - 1] * steps[i] for i in inner if trials[i].setting not in wanted}
        if not holes:
            break
        del trials[min(holes, key=holes.__getitem__)]
    return trials
