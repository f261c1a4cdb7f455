"""A classifier's rule beside the best one, on 300 generated populations.

Each is fitted once and solved afresh at four budgets. Utility and gap are the population's own.
"""

import warnings
from dataclasses import dataclass
from heapq import nlargest
from operator import attrgetter
from time import process_time

import numpy as np

from benchmarks.measuring import header, row, verdict
from benchmarks.populations import population
from invarep import FairClassifier, InvarepWarning
from invarep.data.rows import Batches
from invarep.estimators.base import fitter_of

SEEDS = range(9000, 9300)
"""These shaped no part of the solver. After mending it on them, take others."""

FEWEST_ROWS, MOST_ROWS, ROWS_OF_A_GROUP = 20_000, 100_000, 1_000
"""Ample rows: enough for the smallest compared group, within these bounds."""


@dataclass(frozen=True)
class Trial:
    """One population at one budget. Utilities are accuracy, or balanced accuracy."""

    description: str
    utility: float
    best: float  # NaN where no deterministic rule meets the budget and the selection rate
    constant: float
    fall: float  # from the best of the stricter budgets
    breach: float  # of the budget, in standard errors of the training rows
    selection_miss: float
    says_infeasible: bool
    seconds: float

    @property
    def shortfall(self):
        return np.nan_to_num(self.best - self.utility)

    @property
    def collapses(self):
        """It keeps under half of a gain over a constant rule that is worth having."""
        gain = self.best - self.constant
        return bool(gain > 0.02 and self.shortfall > gain / 2)

    @property
    def false_alarm(self):
        return self.says_infeasible and self.best > self.constant + 0.02


def trials(seed, kind=FairClassifier, rows=None, **options):
    """From the strictest budget to the loosest."""
    world, rng = population(seed, **options), np.random.default_rng(seed)
    n = rows or int(np.clip(ROWS_OF_A_GROUP / world.smallest_group(), FEWEST_ROWS, MOST_ROWS))
    parameters = world.parameters | {world.dial: world.settings[0]}
    parameters["favorable_label"] = world.joint.shape[1] - 1
    if "n_features" in kind().get_params():
        parameters["n_features"] = 64
    fitter = fitter_of(kind(**parameters, sensitive_type="categorical"))
    with warnings.catch_warnings(action="ignore", category=InvarepWarning):
        path = fitter.path(Batches(fitter.rows(*world.draw(n, rng)).batches))
    everyone, chances_of = world.everyone(5 * n, rng)  # so that they add little noise
    predict = path.outputs(fitter.rows(everyone, everyone[:, 0], everyone[:, 0]).X)
    held, stricter = world.parameters.get("selection_rate"), 0
    for setting in world.settings:
        start = process_time()
        solution = path.selecting(held).solve(setting)  # which forgets the other budgets
        seconds, is_refused = process_time() - start, solution.refusal is not None
        chances, best = chances_of(predict(solution.model)), world.optimum(setting)
        utility = world.constant_utility() if is_refused else world.utility(chances)
        miss = 0 if held is None or is_refused else abs(world.selected(chances) - held)
        yield Trial(
            f"{world.description}, at {setting}, {n:,} rows",
            utility,
            np.nan if best is None else best,
            world.constant_utility(),
            0 if best is None else stricter - utility,
            0 if is_refused else world.excess(chances, setting, n)[1],
            miss,
            is_refused or any("Only a constant" in caveat for caveat in solution.caveats),
            seconds,
        )
        stricter = stricter if best is None or is_refused else max(stricter, utility)


def report(found):
    header("what", "of the fits", "worst", "")
    limits = {
        "shortfall": ("more than 1 point below the best rule that keeps the order", 0.01),
        "fall": ("more than half a point below a stricter budget's rule", 0.005),
        "breach": ("over the budget by more than 4 standard errors", 4),
        "selection_miss": ("more than 0.015 from a selection rate that can be held", 0.015),
        "collapses": ("collapsed", 0),
        "false_alarm": ("called infeasible, though a good rule exists", 0),
    }
    for name, (what, limit) in limits.items():
        figures = np.array([getattr(trial, name) for trial in found], float)
        count = np.count_nonzero(figures > limit)
        row(what, f"{count} of {len(found)}", f"{figures.max():.3g}", verdict(count == 0))
    print(f"\nMean shortfall: {100 * np.mean([t.shortfall for t in found]):.2f} points")
    for name in (*limits, "seconds"):
        print(f"\nThe worst in {name}:")
        for trial in nlargest(5, filter(attrgetter(name), found), key=attrgetter(name)):
            print(f"  {getattr(trial, name):.3g}  {trial.description}")


def run(seeds=SEEDS):
    report([trial for seed in seeds for trial in trials(seed)])
