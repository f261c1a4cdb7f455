import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import eigh, fractional_matrix_power

from invarep.kernel.ridge import Whitener
from invarep.kernel.spectrum import Spectrum

EPS = np.finfo(float).eps
seeds, taus = st.integers(0, 2**32 - 1), st.floats(0, 0.99)


def problem(seed, n_spare=0, gamma=0.01):
    rng = np.random.default_rng(seed)
    phi = rng.normal(size=(40, 12))
    C, Gy, Gs = phi.T @ phi / 40, rng.normal(size=(12, 3)) / 9, rng.normal(size=(12, 2)) / 9
    spectrum = Spectrum.of(Whitener.of(C, gamma, EPS), Gy, Gs, EPS, n_spare)
    return spectrum, C + gamma * np.eye(12), Gy, Gs


def objective(U, Gy, Gs, tau):
    return (1 - tau) * np.sum((Gy.T @ U) ** 2) - tau * np.sum((Gs.T @ U) ** 2)


@given(seeds, taus, st.integers(1, 12))
def test_any_number_of_components_meets_the_constraint_and_the_dense_optimum(seed, tau, r):
    spectrum, metric, Gy, Gs = problem(seed, n_spare=r)
    values, U = spectrum.solve(tau, r)
    dense = eigh((1 - tau) * Gy @ Gy.T - tau * Gs @ Gs.T, metric, eigvals_only=True)[::-1]
    np.testing.assert_allclose(U.T @ metric @ U, np.eye(r), atol=1e-9)
    np.testing.assert_allclose(values, dense[:r], atol=1e-9)
    assert objective(U, Gy, Gs, tau) == pytest.approx(values.sum(), abs=1e-9)


@given(seeds, taus, st.sampled_from([1e-3, 0.1, 10]))
def test_no_feasible_perturbation_scores_higher(seed, tau, size):
    spectrum, metric, Gy, Gs = problem(seed)
    _, U = spectrum.solve(tau)
    other = U + size * np.random.default_rng(seed).normal(size=U.shape)
    other = other @ fractional_matrix_power(other.T @ metric @ other, -0.5)
    assert objective(other, Gy, Gs, tau) < objective(U, Gy, Gs, tau)


@given(seeds)
def test_tau_1_is_the_limit_and_leaves_no_covariance_with_s(seed):
    spectrum, _, _, Gs = problem(seed)
    (values, U), (near_values, near) = spectrum.solve(1), spectrum.solve(1 - 1e-8)
    np.testing.assert_allclose(Gs.T @ U, 0, atol=1e-12)
    np.testing.assert_allclose(U, near, atol=1e-4)
    np.testing.assert_allclose(values, near_values / 1e-8, rtol=1e-3, atol=1e-6)


def test_a_fraction_keeps_the_fewest_that_hold_it():
    spectrum, *_ = problem(0)
    values, _ = spectrum.solve(0.3)
    held = np.cumsum(values**2) / np.sum(values**2)
    assert len(values) == 3
    assert [len(spectrum.solve(0.3, held[0] + step)[0]) for step in (-1e-6, 1e-6)] == [1, 2]
