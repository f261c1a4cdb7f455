"""How often a budget holds in the population, and what a confidence costs.

Each row of the table is 300 fits to fresh samples. A rule's true rates are taken on 100,000 other
rows, each counted by its true probability of each group.
"""

import warnings
from dataclasses import replace

import numpy as np
from scipy.special import expit, softmax

from benchmarks.measuring import header, row, verdict
from invarep import FairClassifier, InvarepWarning
from invarep.data.rows import Batches
from invarep.estimators.base import fitter_of

N_FITS = 300
BUDGETS = ({"max_gap": 0.1}, {"min_ratio": 0.8})


def world(n, n_groups, rng):
    """X, and each row's chances of the outcome and of groups that differ fivefold in size."""
    X = rng.normal(size=(n, 3))
    pulls, shares = np.linspace(-1, 1, n_groups), np.geomspace(1, 5, n_groups)
    groups = softmax(np.outer(X[:, 0] + X[:, 2], pulls) + np.log(shares), axis=1)
    return X, expit(1.5 * X[:, 0] + 1.5 * X[:, 1]), groups


def outcomes(n, n_groups, n_fits, budgets=BUDGETS, n_population=100_000):
    """(fits, budgets, without and with a confidence of 0.95, whether it holds and the accuracy)."""
    rng = np.random.default_rng(n_groups)
    everyone, risk, members = world(n_population, n_groups, rng)
    fitter = fitter_of(FairClassifier(kernel="linear"))

    def judged(selected, max_gap=1, min_ratio=0):
        rates = selected @ members / members.sum(axis=0)
        holds = np.ptp(rates) <= max_gap and rates.min() >= min_ratio * rates.max()
        return holds, np.mean(np.where(selected, risk, 1 - risk))

    def fit():
        X, p, groups = world(n, n_groups, rng)
        y, s = rng.random(n) < p, (rng.random((n, 1)) > groups.cumsum(axis=1)).sum(axis=1)
        path = fitter.path(Batches(fitter.rows(X, y, s).batches))
        predict = path.outputs(fitter.rows(everyone, risk, risk).X)
        for budget in budgets:
            for confidence in (None, 0.95):
                path.settings = replace(fitter.settings, **budget, confidence=confidence)
                yield judged(predict(path.at(path.settings.setting)), **budget)

    with warnings.catch_warnings(action="ignore", category=InvarepWarning):
        return np.reshape([list(fit()) for _ in range(n_fits)], (n_fits, len(budgets), 2, 2))


def run():
    header("groups", "rows", "budget", "holds", "with confidence=0.95", "", "accuracy", "cost")
    for n_groups, n in ((2, 6_000), (8, 20_000)):
        means = outcomes(n, n_groups, N_FITS).mean(axis=0)
        for budget, ((aimed, accuracy), (assured, left)) in zip(BUDGETS, means, strict=True):
            shares = f"{aimed:.0%}", f"{assured:.1%}", verdict(assured >= 0.93)
            row(n_groups, f"{n:,}", budget, *shares, f"{accuracy:.3f}", f"{accuracy - left:.3f}")
