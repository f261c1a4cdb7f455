"""How often a rival is "found" in books that have outcomes for the approved alone."""

from collections import Counter

import numpy as np
from scipy.special import expit

from benchmarks.measuring import against_target, header, row, targets_header
from invarep import FairClassifier, trace_frontier

N_BOOKS = 200


def run(n_books=N_BOOKS):
    selective = Counter(verdict(*book(seed)) for seed in range(n_books))
    # The control: a noisy incumbent that leans on a proxy can be beaten, if the outcomes are known.
    beatable = Counter(verdict(*book(seed, beatable=True)) for seed in range(n_books // 10))
    header("incumbent", "found", "possible", "not found")
    for name, counts in (("cuts the true risk", selective), ("noisy, all outcomes", beatable)):
        row(name, *(counts[outcome] for outcome in ("found", "possible", "not_found")))
    print()
    targets_header()
    share = selective["found"] / n_books
    against_target("an unbeatable incumbent is beaten", f"{selective['found']}", share, most=0.05)


def book(seed, beatable=False):
    """Unless `beatable`, no rule that approves as many is as accurate as the incumbent."""
    rng = np.random.default_rng(seed)
    n = rng.integers(3_000, 12_000)
    s = rng.random(n) < rng.uniform(0.2, 0.5)
    X = rng.normal(size=(n, 3)) + np.outer(s, [-rng.uniform(0.5, 1.2), 0, rng.uniform(1, 3)])
    merit = rng.uniform(0, 1.5) + rng.uniform(1, 2) * X[:, 0] + rng.uniform(0, 1) * X[:, 1]
    score = merit + beatable * (2 * rng.normal(size=n) - X[:, 2])
    approved = score > np.quantile(score, rng.uniform(0.15, 0.5))
    y = np.where(rng.random(n) < expit(merit), "repaid", "defaulted").astype(object)
    y[~approved & (not beatable)] = None
    dial = {"min_ratio": 0.9} if seed % 2 else {"max_gap": 0.05}
    return X, y, s, np.where(approved, "repaid", "defaulted"), dial


def verdict(X, y, s, incumbent, dial):
    estimator = FairClassifier(**dial, favorable_label="repaid", kernel="linear")
    compare = {"incumbent": incumbent}
    frontier = trace_frontier(estimator, X, y, sensitive_features=s, compare=compare, n_points=2)
    return frontier.verdicts[0].outcome
