"""InvariantEncoder on seeded problems: what it costs, what it leaks, and whether it proves it."""

import numpy as np
from scipy.special import expit

from benchmarks.attributes import MARKS, Problem, accuracy, outside_auc
from benchmarks.measuring import header, row, verdict
from invarep import InputError, InvariantEncoder

SEEDS = range(1000, 1060)
"""No default was chosen on these."""

BUDGET, LEEWAY, ENOUGH_ROWS = 0.52, 0.04, 2000
N_SIMULATIONS = 300


def run(seeds=SEEDS, n_simulations=N_SIMULATIONS):
    header("what", "measured", "target", "")
    costs = [cost(Problem.of(seed, marked=False)) for seed in seeds]
    mean = np.mean(costs)
    row("points that an independent attribute costs", f"{mean:.2f}", "under 1", verdict(mean < 1))
    row("the same, at worst", f"{max(costs):.2f}", "", "")

    problems = [Problem.of(seed, marked=True) for seed in [*seeds, *(s + 1000 for s in seeds)]]
    aucs = np.array([leak(problem) for problem in problems])
    is_large = np.array([problem.n_rows >= ENOUGH_ROWS for problem in problems])
    for rows, name, least in (is_large, "or more", 0.95), (~is_large, "or fewer", None):
        within = np.mean(aucs[rows] <= BUDGET + LEEWAY)
        judged = (f"at least {least:.0%}", verdict(within >= least)) if least else ("", "")
        size = ENOUGH_ROWS if least else ENOUGH_ROWS // 2
        what = f"of {rows.sum()} fits on {size:,} rows {name}, those within {LEEWAY} of the budget"
        row(what, f"{within:.0%}; at worst {aucs[rows].max():.3f}", *judged)
    for mark in MARKS:
        own = aucs[[problem.mark == mark for problem in problems]]
        row(f"mean AUC where groups differ in: {mark}", f"{own.mean():.3f}", "", "")

    slack = np.array([certificate_slack(seed) for seed in range(n_simulations)])
    slack = slack[~np.isnan(slack)]
    held = np.mean(slack >= 0)
    measured = f"{held:.1%}, by {slack.mean():.3f} on average"
    row(
        f"of {len(slack)} certificates, those that hold",
        measured,
        "at least 95%",
        verdict(held >= 0.95),
    )


def cost(problem):
    """In points of accuracy, against tau = 0."""
    (X, y, s), (X_new, y_new, _) = problem.training(), problem.fresh()
    free, hiding = (InvariantEncoder(tau).fit(X, y, sensitive_features=s) for tau in (0, None))
    could, does = (accuracy(e.transform(X), y, e.transform(X_new), y_new) for e in (free, hiding))
    return 100 * (could - does)


def leak(problem):
    (X, y, s), (X_new, _, s_new) = problem.training(), problem.fresh()
    encoder = InvariantEncoder(n_components=problem.n_components)
    z = encoder.fit_transform(X, None if problem.n_components else y, sensitive_features=s)
    return outside_auc(z, s, encoder.transform(X_new), s_new)


def certificate_slack(seed, n_rows=6000):
    """The certificate less the total variation, which is exact since X has 125 possible rows."""
    rng = np.random.default_rng([seed, 22])
    kinds = np.indices((5, 5, 5)).reshape(3, -1).T - 2.0
    to_group, to_class = rng.normal(size=(2, 3)) * rng.uniform(0.2, 1, (2, 1))
    chances = expit(kinds @ to_group + rng.normal() / 2)
    drawn = rng.integers(len(kinds), size=n_rows)
    s, y = rng.random((2, n_rows)) < [chances[drawn], expit(kinds @ to_class)[drawn]]
    budget = rng.choice([0.52, 0.55, 0.6])
    encoder = InvariantEncoder(max_leakage=budget, n_codes=8, kernel="linear", random_state=seed)
    try:
        encoder.fit(kinds[drawn], y, sensitive_features=s)
    except InputError:  # the class and the group follow the same direction
        return np.nan
    codes = np.unique(encoder.transform(kinds), axis=0, return_inverse=True)[1]
    differences = np.bincount(codes, chances / chances.sum() - (1 - chances) / (1 - chances).sum())
    return (encoder.leakage_.certified_gap or np.nan) - np.abs(differences).sum() / 2
