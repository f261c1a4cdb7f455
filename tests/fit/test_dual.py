import numpy as np
import pytest
from scipy.optimize import approx_fprime, nnls
from scipy.special import logsumexp

from invarep.fit.dual import SmoothedDual, minimise

rng = np.random.default_rng(0)
values, memberships = rng.random((4, 300)), rng.normal(size=(300, 3))
weights, start, T = rng.dirichlet(np.ones(300)), rng.normal(size=(3, 4)) / 10, 0.05


def formula(prices):
    return T * logsumexp((values.T - memberships @ prices.reshape(3, 4)) / T, axis=1) @ weights


def test_the_dual_and_its_derivatives_are_those_of_the_formula():
    dual, prices = SmoothedDual.of(values, memberships, weights, start, T), start[::-1]
    value, rates = dual(prices)
    assert value - dual(start)[0] == pytest.approx(formula(prices) - formula(start), abs=1e-6)
    np.testing.assert_allclose(-rates.ravel(), approx_fprime(prices.ravel(), formula), atol=1e-5)
    bends = [
        formula(start + step) - 2 * formula(start) + formula(start - step)
        for step in 1e-4 * np.eye(12).reshape(12, 3, 4)
    ]
    np.testing.assert_allclose(dual.curvatures().ravel(), np.divide(bends, 1e-8), rtol=1e-3)


def test_a_minimum_says_whether_it_was_reached():
    A, b = rng.normal(size=(30, 8)) * np.geomspace(0.01, 100, 8), rng.normal(size=30)

    def squares(x):
        return np.sum((A @ x - b) ** 2) / 2, (A @ x - b) @ A

    reached, cut_short = (
        minimise(squares, np.zeros(8), np.sum(A**2, axis=0), 1e-5, steps=steps, least=0)
        for steps in (100, 1)
    )
    np.testing.assert_allclose(reached.x, nnls(A, b)[0], rtol=1e-3)
    assert reached.converged
    assert not cut_short.converged
