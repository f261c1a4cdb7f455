"""What InvariantEncoder pays for an attribute that X lacks, and whether it warns of a leak."""

import warnings
from dataclasses import dataclass

import numpy as np

from benchmarks.attributes import MARKS, Problem, accuracy, outside_auc
from benchmarks.measuring import header, row, verdict
from invarep import InvarepWarning, InvariantEncoder
from invarep.data.rows import Batches
from invarep.estimators.base import fitter_of

N_PROBLEMS = 48
READABLE = 0.6
"""The outside probes' AUC from which `fit` must have warned."""


@dataclass(frozen=True)
class Outcome:
    problem: Problem
    cost: float  # in points of accuracy, against tau = 0
    warning: str
    outside_auc: float


def run(seeds=range(N_PROBLEMS)):
    independent, dependent = (
        [attempt(Problem.of(seed, marked=marked)) for seed in seeds] for marked in (False, True)
    )
    header("the attribute marks", "fits", "mean cost", "worst", "warned", "readable", "and warned")
    for mark in (None, *MARKS):
        found = [o for o in independent + dependent if o.problem.mark == mark]
        costs, readable = [o.cost for o in found], [o for o in found if o.outside_auc > READABLE]
        counts = n_warned(found), len(readable), n_warned(readable)
        row(mark or "nothing", len(found), f"{np.mean(costs):.2f}", f"{max(costs):.2f}", *counts)

    costs = [o.cost for o in independent]
    readable = [o for o in dependent if o.outside_auc > READABLE]
    false, true = n_warned(independent) / len(costs), n_warned(readable) / max(len(readable), 1)
    print()
    header("what", "measured", "target", "")
    row("mean cost of nothing", f"{np.mean(costs):.2f}", "under 1", verdict(np.mean(costs) < 1))
    row("worst cost of nothing", f"{max(costs):.2f}", "under 2", verdict(max(costs) < 2))
    row("false warnings", f"{false:.0%}", "under 10%", verdict(false < 0.1))
    row("readable z warned of", f"{true:.0%}", "at least 95%", verdict(true >= 0.95))


def attempt(problem):
    (X, y, s), (X_new, y_new, s_new) = problem.training(), problem.fresh()
    fitter = fitter_of(InvariantEncoder(n_components=problem.n_components))
    path = fitter.path(Batches(fitter.rows(X, None if problem.n_components else y, s).batches))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InvarepWarning)
        model = path.at(InvariantEncoder().tau)
    free, z, z_new = path.unprobed(0), model.apply(X), model.apply(X_new)
    could = accuracy(free.apply(X), y, free.apply(X_new), y_new)
    return Outcome(
        problem,
        cost=100 * (could - accuracy(z, y, z_new, y_new)),
        warning=" ".join(text for w in caught if "probe" in (text := str(w.message)).lower()),
        outside_auc=outside_auc(z, s, z_new, s_new) if problem.mark else 0.5,
    )


def n_warned(outcomes):
    return sum(bool(outcome.warning) for outcome in outcomes)
