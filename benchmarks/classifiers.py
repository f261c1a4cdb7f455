"""FairClassifier beside fairlearn and OxonFair on Adult by sex: means over three splits."""

from collections import defaultdict
from functools import partial

import numpy as np
from fairlearn.postprocessing import ThresholdOptimizer

from benchmarks import splits
from benchmarks.measuring import against_target, header, row, targets_header, timed
from benchmarks.peers import exponentiated_gradient, for_trees, oxonfair
from benchmarks.targets import trees
from invarep import FairClassifier, InvariantEncoder, audit, trace_frontier
from invarep.fit.trees import lightgbm_classifier

PARITY, ODDS = "demographic_parity", "equalized_odds"
BUDGETS = (0.1, 0.05, 0.02)
SETTINGS = [(PARITY, None), *((PARITY, budget) for budget in BUDGETS), (ODDS, 0.02)]


def run(folder):
    results, others = defaultdict(list), []
    for seed in splits.SEEDS:
        split = splits.adult(folder, seed)
        for criterion, budget in SETTINGS:
            for name, predicted, seconds in contenders(split, criterion, budget):
                test = split.test
                found = audit(rich(test), predicted, sensitive_features=test.s, criterion=criterion)
                results[criterion, budget, name].append([found.utility, found.gap, seconds])
        others.append(other_times(split))

    header("criterion", "budget", "method", "accuracy", "gap", "fit, s")
    means = {key: np.mean(values, axis=0) for key, values in results.items()}
    for key, (accuracy, gap, seconds) in means.items():
        row(*key, f"{accuracy:.4f}", f"{gap:.3f}", f"{seconds:.1f}")

    print()
    targets_header()
    ours, peer = (
        np.mean([means[PARITY, budget, name][2] for budget in BUDGETS])
        for name in ("FairClassifier", "ExponentiatedGradient")
    )
    frontier, encoder = np.mean(others, axis=0)
    for what, seconds, most in (
        ("FairClassifier", ours, 1 / 20),
        ("its 25-point frontier", frontier, 1 / 6),
        ("InvariantEncoder", encoder, 1 / 5),
    ):
        measured = f"{seconds:.2f} s; ExponentiatedGradient {peer:.1f} s"
        against_target(what, measured, seconds / peer, most=most)


def rich(part):
    return (part.y == ">50K").to_numpy().astype(int)


def contenders(split, criterion, budget):
    """Yield each method's name, its predictions for the test rows, and the seconds of its fit."""
    X, new = for_trees(split.train.X, split.test.X)
    y, s = rich(split.train), split.train.s.to_numpy()
    model, seconds = timed(
        FairClassifier(budget, criterion=criterion).fit, X, y, sensitive_features=s
    )
    yield "FairClassifier", model.predict(new), seconds
    model, seconds = timed(
        model.set_params(estimator=lightgbm_classifier()).fit, X, y, sensitive_features=s
    )
    yield "FairClassifier on LightGBM", model.predict(new), seconds
    if budget is None:
        model, seconds = timed(trees().fit, X, y)
        yield "boosted trees", model.predict(new), seconds
        return
    model, seconds = timed(exponentiated_gradient, X, y, s, budget, criterion)
    yield "ExponentiatedGradient", model.predict(new, random_state=0), seconds
    model, seconds = timed(oxonfair, X, y, s, budget, criterion)
    yield "OxonFair", model.predict({"data": new}), seconds
    relaxed = budget if criterion == PARITY else None  # it has no tolerance for equalized odds
    model = ThresholdOptimizer(estimator=trees(), constraints=criterion, tol=relaxed)
    _, seconds = timed(model.fit, X, y, sensitive_features=s)
    predicted = model.predict(new, sensitive_features=split.test.s.to_numpy(), random_state=0)
    yield "ThresholdOptimizer", predicted, seconds


def other_times(split):
    """The frontier gets all rows, so that it too trains on 25,222 and audits on 10,000."""
    train, whole = split.train, split.whole
    trace = partial(trace_frontier, validation_size=10_000, test_size=10_000, n_points=25)
    _, frontier = timed(trace, FairClassifier(), whole.X, whole.y, sensitive_features=whole.s)
    _, encoder = timed(InvariantEncoder().fit, train.X, train.y, sensitive_features=train.s)
    return frontier, encoder
