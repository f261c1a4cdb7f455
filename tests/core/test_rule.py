import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize
from scipy.special import softmax

from invarep.core.calibration import CalibrationCurve
from invarep.core.multipliers import shrink
from invarep.core.rule import RuleProblem


@given(st.integers(0, 2**32 - 1), st.integers(2, 5), st.sampled_from([0, 0.3, 2, 50]))
def test_shrink_solves_its_small_program(seed, n_groups, budget):
    rng = np.random.default_rng(seed)
    values, steps = rng.normal(size=(n_groups, 1)), rng.uniform(0.2, 2, (n_groups, 1))

    def cost(parts):  # the positive and the negative part of each multiplier
        m = parts[:n_groups] - parts[n_groups:]
        return np.sum((m - values[:, 0]) ** 2 / (2 * steps[:, 0])) + budget / 2 * parts.sum()

    balance = {"type": "eq", "fun": lambda parts: parts[:n_groups].sum() - parts[n_groups:].sum()}
    bounds = [(0, None)] * (2 * n_groups)
    best = minimize(cost, np.zeros(2 * n_groups), bounds=bounds, constraints=balance, tol=1e-12)
    m = shrink(values, steps, budget)[:, 0]
    assert m.sum() == pytest.approx(0, abs=1e-9)
    assert cost(np.maximum(np.append(m, -m), 0)) <= best.fun + 1e-8


def best_randomised_value(values, groups, budget):
    """The linear program over each row's chances of each class, with the groups known."""
    n, n_classes = values.shape
    rates = [(groups == g) / np.sum(groups == g) for g in np.unique(groups)]
    gaps = [np.kron(a - b, k) for a in rates for b in rates for k in np.eye(n_classes)]
    one_class = np.kron(np.eye(n), np.ones(n_classes))
    return -linprog(-values.ravel() / n, gaps, [budget] * len(gaps), one_class, np.ones(n)).fun


@pytest.mark.parametrize(("n_classes", "n_groups"), [(2, 2), (2, 4), (4, 3)])
def test_the_rule_is_within_the_budget_and_as_good_as_the_linear_program(n_classes, n_groups):
    rng, n, budget = np.random.default_rng(0), 1200, 0.12
    groups = rng.integers(n_groups, size=n)
    tilt = np.outer(np.linspace(-1, 1, n_groups), np.linspace(-1, 1, n_classes))
    values = softmax(rng.normal(size=(n, n_classes)) + tilt[groups], axis=1)
    sizes = np.bincount(groups)
    problem = RuleProblem(
        values,
        memberships=np.eye(n_groups)[groups] * n / sizes,
        cells=groups,
        weights=np.full(n, 1 / n),
        sizes=sizes,
        conditions=np.zeros(n_groups, int),
        watched=np.arange(n_classes),
        favorable=1,
        selection_rate=None,
    )
    rule = problem.solve(budget)
    assert problem.gap(problem.unconstrained) > 0.3
    assert problem.gap(rule) <= budget + 0.015
    assert problem.value(rule) >= best_randomised_value(values, groups, budget) - 0.003


def test_a_curve_learns_a_bend_and_rises_strictly():
    rng = np.random.default_rng(0)
    scores = rng.uniform(0, 1, 20_000)
    curve = CalibrationCurve.fit(
        scores, rng.random(20_000) < scores**3, np.full(20_000, 1 / 20_000), 20_000
    )
    grid = np.linspace(0.05, 0.95, 50)
    assert np.abs(curve(grid) - grid**3).max() < 0.06
    assert np.all(np.diff(curve(np.linspace(-5, 5, 1000))) > 0)
