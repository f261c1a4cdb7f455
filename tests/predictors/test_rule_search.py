from itertools import product

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.sparse import csr_array, eye_array
from scipy.special import softmax

from invarep.criteria import CRITERIA, Budget, selection_band
from invarep.models.classifier import Rule
from invarep.predictors import classifier as dual
from invarep.predictors.classifier import RuleSearch
from invarep.predictors.decisions import RuleProblem


def search(values, mass, budget, *, n_rows, tied=False, reference=None, selection_rate=None):
    """A problem with exact estimates. `mass` is each row's probability with each group."""
    shares, weights = mass.sum(axis=0), mass.sum(axis=1)
    n_groups, n_classes = len(shares), values.shape[1]
    problem = RuleProblem(
        values,
        memberships=(mass / weights[:, None] / shares).astype(np.float32),
        weights=weights,
        fingerprints=np.arange(len(values), dtype=np.uint64),
        recurs=np.full(len(values), tied),
        averages=csr_array((mass / shares).T),
        pooling=eye_array(n_groups, format="csr"),
        shares=shares,
        n_rows=n_rows,
        favorable=n_classes - 1,
        selection_rate=selection_rate,
    )
    constraints = budget.constraints(
        CRITERIA["demographic_parity"],
        is_favorable=np.arange(n_classes) == n_classes - 1,
        blocks=np.zeros(n_groups, int),
        is_reference=np.arange(n_groups) == reference,
        sizes=n_rows * shares,
    )
    rule = RuleSearch(problem, constraints).best()
    chosen = rule.scores(values, problem.memberships, problem.fingerprints).argmax(axis=1)
    return np.eye(n_classes)[chosen]


def tilted(n, n_classes, n_groups, seed=0):
    rng = np.random.default_rng(seed)
    groups = rng.integers(n_groups, size=n)
    tilt = np.outer(np.linspace(-1, 1, n_groups), np.linspace(-1, 1, n_classes))
    values = softmax(rng.normal(size=(n, n_classes)) + tilt[groups], axis=1)
    return values, np.eye(n_groups)[groups] / n


def rates(mass, choices):
    return (mass / mass.sum(axis=0)).T @ choices


def best_randomised_value(values, mass, rows, bound):
    """The linear program over each row's chances of each class."""
    n, n_classes = values.shape
    one_class = np.kron(np.eye(n), np.ones(n_classes))
    gains = (values * mass.sum(axis=1, keepdims=True)).ravel()
    return -linprog(-gains, rows, [bound] * len(rows), one_class, np.ones(n)).fun


def value(values, mass, choices):
    return mass.sum(axis=1) @ np.sum(values * choices, axis=1)


@pytest.mark.parametrize(("n_classes", "n_groups"), [(2, 2), (2, 4), (4, 3)])
def test_the_rule_is_within_a_gap_and_as_good_as_the_linear_program(n_classes, n_groups):
    values, mass = tilted(1200, n_classes, n_groups)
    means = (mass / mass.sum(axis=0)).T
    rows = [np.kron(a - b, k) for a in means for b in means for k in np.eye(n_classes)]
    free, fair = (search(values, mass, Budget(gap), n_rows=1200) for gap in (None, 0.12))
    assert np.ptp(rates(mass, free), axis=0).max() > 0.3
    assert np.ptp(rates(mass, fair), axis=0).max() <= 0.12 + 0.015
    assert value(values, mass, fair) >= best_randomised_value(values, mass, rows, 0.12) - 0.003


@pytest.mark.parametrize("reference", [None, 1])
def test_the_rule_is_within_a_ratio_and_as_good_as_the_linear_program(reference):
    values, mass = tilted(1200, 2, 3)
    means = (mass / mass.sum(axis=0)).T
    highs = means if reference is None else means[[reference]]
    rows = [np.kron(0.8 * a - b, [0, 1]) for a in highs for b in means]
    fair = search(values, mass, Budget(min_ratio=0.8), n_rows=1200, reference=reference)
    favorable = rates(mass, fair)[:, 1]
    assert favorable.min() >= 0.8 * (highs @ fair[:, 1]).max() - 0.015
    assert (favorable.min() < 0.6 * favorable.max()) == (reference is not None)
    assert value(values, mass, fair) >= best_randomised_value(values, mass, rows, 0) - 0.003


def test_taking_up_the_constraints_a_few_at_a_time_gives_the_same_rule(monkeypatch):
    values, mass = tilted(6000, 2, 24)
    whole = search(values, mass, Budget(0.1), n_rows=6000)
    monkeypatch.setattr(dual, "MOST_ROWS", 20)
    partial = search(values, mass, Budget(0.1), n_rows=6000)
    assert np.mean(whole == partial) > 0.99


@pytest.mark.parametrize("selection_rate", [None, 0.2])
def test_sampling_the_boundary_gives_the_rule_of_all_rows(selection_rate, monkeypatch):
    values, mass = tilted(6000, 3, 3)
    whole = search(values, mass, Budget(0.1), n_rows=6000, selection_rate=selection_rate)
    monkeypatch.setattr(dual, "FEWEST_SAMPLED", 500)
    sampled = search(values, mass, Budget(0.1), n_rows=6000, selection_rate=selection_rate)
    assert np.mean(whole == sampled) > 0.99


@pytest.mark.parametrize("seed", range(12))
def test_where_rows_come_in_few_kinds_it_is_as_good_as_trying_every_rule(seed):
    rng = np.random.default_rng(seed)
    p, mass = rng.random(10), rng.dirichlet(np.full(30, 0.7)).reshape(10, 3)
    values, held = np.column_stack([1 - p, p]), 0.4 if seed % 2 else None

    def miss(choices):
        return 0 if held is None else abs(mass.sum(axis=1) @ choices[:, 1] - held)

    every = [np.eye(2)[list(choices)] for choices in product([0, 1], repeat=10)]
    allowed = [choices for choices in every if np.ptp(rates(mass, choices)[:, 1]) <= 0.1]
    found = search(values, mass, Budget(0.1), n_rows=1e10, tied=True, selection_rate=held)
    assert np.ptp(rates(mass, found)[:, 1]) <= 0.1
    if held is None:
        best = max(value(values, mass, choices) for choices in allowed)
        assert value(values, mass, found) >= best - 2 * dual.DUALITY_GAP
    else:
        assert miss(found) <= max(min(map(miss, allowed)), selection_band(held, 1e10))


def test_a_pin_wins_in_training_as_in_prediction_however_large_the_offsets():
    values, memberships = np.full((2, 2), 0.5), np.ones((2, 1), np.float32)
    prints = np.array([1, 2], np.uint64)
    unused = dict.fromkeys(("weights", "recurs", "averages", "pooling", "shares", "n_rows"))
    problem = RuleProblem(values, memberships, fingerprints=prints, favorable=1, **unused)
    rule = Rule(np.zeros((1, 2)), np.array([1e5, 0]), prints[:1], np.array([1]))
    assert problem.decisions(rule).argmax(axis=0).tolist() == [1, 0]
    assert rule.scores(values, memberships, prints).argmax(axis=1).tolist() == [1, 0]
