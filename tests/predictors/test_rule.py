"""The classifier's rule where rows are not tied, beside the linear program that it solves."""

from itertools import islice

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import expit, softmax

from benchmarks import budgets
from benchmarks.populations import population
from invarep import FairClassifier, trace_frontier
from tests.samples import biased, rate_gap

pytestmark = pytest.mark.filterwarnings("ignore:There are too few rows to verify")


def tilted(n, n_classes, n_groups):
    """Each row's true probabilities and its group, which are also its features."""
    rng = np.random.default_rng(0)
    s = rng.integers(n_groups, size=n)
    tilt = np.outer(np.linspace(-1, 1, n_groups), np.linspace(-1, 1, n_classes))
    p = softmax(rng.normal(size=(n, n_classes)) + tilt[s], axis=1)
    y = (rng.random((n, 1)) > p.cumsum(axis=1)).sum(axis=1)
    members = np.eye(n_groups)[s]
    return p, (members / members.sum(axis=0)).T, (np.c_[p, members], y, s)


def choices(p, rows, **parameters):
    (X, y, s), n_classes = rows, p.shape[1]
    model = FairClassifier(base_score=list(range(n_classes)), kernel="linear", **parameters)
    return np.eye(n_classes)[
        model.fit(X, y, sensitive_features=s, subjects=np.arange(len(y))).predict(X)
    ]


def best_randomised_accuracy(p, conditions, bound):
    """The linear program over each row's chances of each class."""
    one_class = sparse.kron(sparse.eye(len(p)), np.ones((1, p.shape[1])))
    found = linprog(-p.ravel(), conditions, [bound] * len(conditions), one_class, np.ones(len(p)))
    return -found.fun / len(p)


@pytest.mark.parametrize(("n_classes", "n_groups"), [(2, 2), (2, 4), (4, 3)])
def test_the_rule_is_within_a_gap_and_as_good_as_the_linear_program(n_classes, n_groups):
    p, means, rows = tilted(1200, n_classes, n_groups)
    conditions = [np.kron(a - b, k) for a in means for b in means for k in np.eye(n_classes)]
    free, fair = (choices(p, rows, max_gap=gap) for gap in (None, 0.12))
    assert np.ptp(means @ free, axis=0).max() > 0.3
    assert np.ptp(means @ fair, axis=0).max() <= 0.12 + 0.015
    assert np.sum(p * fair) / len(p) >= best_randomised_accuracy(p, conditions, 0.12) - 0.003


@pytest.mark.parametrize("reference", [None, 1])
def test_the_rule_is_within_a_ratio_and_as_good_as_the_linear_program(reference):
    p, means, rows = tilted(1200, 2, 3)
    highs = means if reference is None else means[[reference]]
    conditions = [np.kron(0.8 * a - b, [0, 1]) for a in highs for b in means]
    fair = choices(p, rows, min_ratio=0.8, reference_group=reference)
    favorable = means @ fair[:, 1]
    assert favorable.min() >= 0.8 * (highs @ fair[:, 1]).max() - 0.015
    assert (favorable.min() < 0.6 * favorable.max()) == (reference is not None)
    assert np.sum(p * fair) / len(p) >= best_randomised_accuracy(p, conditions, 0) - 0.003


def test_the_budget_holds_on_new_rows_though_the_scores_could_memorise_the_groups():
    """With 300 columns of noise for 1,000 rows, only leave-out scores are like a new row's."""

    def rows(n, seed):
        X, y, s = biased(n, seed)
        return np.c_[X, np.random.default_rng(seed + 50).normal(size=(n, 300))], y, s

    (X, y, s), (X_new, _, s_new) = rows(1000, 0), rows(10_000, 1)
    model = FairClassifier(0.02, kernel="linear", regularization=0.01)
    model.fit(X, y, sensitive_features=s)
    assert rate_gap(model.predict(X_new), s_new) == pytest.approx(model.gap_, abs=0.05)
    assert rate_gap(model.predict_outcome_proba(X_new)[:, 1] > 0.5, s_new) > 0.15


def test_the_budget_holds_though_the_groups_are_estimated_wrongly():
    """They go with a product of columns that no line sees, so only the true rates can tell."""

    def rows(n, seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n, 3))
        s = rng.random(n) < expit(X[:, 2] + 2 * np.sin(3 * X[:, 0]) * (np.abs(X[:, 0]) < 1))
        return X, rng.random(n) < expit(3 * X[:, 0]), s

    (X, y, s), (X_new, _, s_new) = rows(20_000, 0), rows(40_000, 1)
    model = FairClassifier(0.05, kernel="linear").fit(X, y, sensitive_features=s)
    assert rate_gap(model.predict(X_new), s_new) == pytest.approx(0.05, abs=0.025)


def test_a_disparity_that_many_small_groups_share_is_not_put_down_to_noise():
    def rows(n, seed):
        rng, ward = np.random.default_rng(seed), np.arange(n) % 60
        X = np.c_[rng.normal(size=n) + (ward % 2), rng.normal(size=n), rng.normal(ward % 2, 0.3)]
        return X, X[:, 0] + X[:, 1] + rng.normal(size=n) > 0.5, ward

    (X, y, ward), (X_new, y_new, ward_new) = rows(2400, 0), rows(20_000, 1)
    model = FairClassifier(kernel="linear").fit(X, y, sensitive_features=ward.astype(str))
    assert rate_gap(model.predict(X_new), ward_new % 2) < 0.07
    assert rate_gap(model.predict_outcome_proba(X_new)[:, 1] > 0.5, ward_new % 2) > 0.25
    assert model.score(X_new, y_new) > 0.7


def test_a_frontier_s_warm_starts_lose_nothing():
    X, y, s = biased(12_000)
    frontier = trace_frontier(FairClassifier(kernel="linear"), X, y, sensitive_features=s)
    points = frontier.points
    assert all(point.validation_gap.value < point.setting + 0.05 for point in points[1:])
    assert np.diff([point.validation_utility for point in points]).min() > -0.02


@pytest.mark.parametrize("seed", [0, 4, 5, 6, 7, 8, 9, 10])
def test_on_generated_populations_no_rule_collapses_or_gets_worse_with_a_looser_budget(seed):
    n = 10_000
    for trial in budgets.trials(seed, rows=n):
        assert not trial.collapses
        assert not trial.false_alarm
        assert trial.fall < 0.5 / np.sqrt(n)  # the standard error of an accuracy
        assert trial.breach < 4


@pytest.mark.parametrize(
    "seed",
    [281, 364, 59, 5293, 5276],
    ids=[
        "rare cells",
        "each attribute by itself, in clumps",
        "a small group's noise shrinks",
        "cells too rare to learn one by one",
        "a ratio of rare errors is noise",
    ],
)
def test_a_rule_is_found_where_the_dual_is_hard_to_solve(seed):
    for trial in budgets.trials(seed):
        assert trial.shortfall < 0.01
        assert not trial.false_alarm
        assert trial.selection_miss < 0.015


@pytest.mark.parametrize(
    "seed", [2167, 2140, 69], ids=["ten classes", "large kinds at a held rate", "clumps"]
)
def test_the_strictest_budgets_keep_most_of_what_can_be_gained(seed):
    for trial in islice(budgets.trials(seed), 2):
        assert not trial.collapses
        assert not trial.false_alarm


def test_sixteen_groups_of_five_grades_are_levelled_in_four_classes():
    """Very few ways to give the grades their classes keep this budget."""
    world = population(318)
    (X, y, s), (X_new, y_new, _) = (world.draw(40_000, np.random.default_rng(k)) for k in (0, 1))
    model = FairClassifier(0.03, intersections=False, n_features=64).fit(X, y, sensitive_features=s)
    best, constant = 0.415, world.constant_utility()  # `world.optimum` takes long to find the first
    assert model.score(X_new, y_new) > (best + constant) / 2
    assert world.excess(np.eye(4)[model.predict(world.atoms)], 0.03, len(X))[1] < 4


@pytest.mark.parametrize("seed", [2188, 5046], ids=["two classes", "ten"])
def test_a_strict_budget_does_not_gain_by_missing_the_selection_rate(seed):
    for trial in budgets.trials(seed):
        assert trial.fall < 0.005


def test_equalized_odds_is_met_well_where_the_class_depends_on_a_hidden_group():
    """P(class, group | x) is then far from the product of its margins."""

    def rows(n, seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n, 2))
        s = rng.random(n) < expit(X[:, 1])
        return X, rng.random(n) < expit(2 * X[:, 0] + X[:, 1] * (4 * s - 2) + s), s

    (X, y, s), (X_new, y_new, s_new) = rows(30_000, 0), rows(60_000, 1)
    model = FairClassifier(0.03, criterion="equalized_odds", n_features=64)
    fair = model.fit(X, y, sensitive_features=s).predict(X_new)
    free = model.predict_outcome_proba(X_new)[:, 1] > 0.5

    def gap(chosen):
        return max(rate_gap(chosen[y_new == k], s_new[y_new == k]) for k in (0, 1))

    grid = np.mgrid[-3:3:40j, -3:3:40j].reshape(2, -1)
    mass, share = softmax(-(grid**2).sum(axis=0) / 2), expit(grid[1])
    good = np.array([expit(2 * grid[0] + grid[1] * (4 * g - 2) + g) for g in (0, 1)])
    joint = mass * np.array([1 - share, share]) * np.array([1 - good, good])  # class, group, x
    differences = np.diff(joint / joint.sum(axis=2, keepdims=True), axis=1)[:, 0]
    errors = joint[0].sum(axis=0) - joint[1].sum(axis=0)
    best = linprog(errors, np.vstack([differences, -differences]), [0.03] * 4, bounds=(0, 1))
    assert gap(fair) < 0.03 + 0.025 < gap(free)
    assert np.mean(fair == y_new) > joint[0].sum() - best.fun - 0.01
