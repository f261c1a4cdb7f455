import numpy as np
import pytest

from invarep.kernel import choice as kernels
from invarep.kernel.features import Fourier, Landmarks, Linear, Steps
from tests.references import gaussian_gram

rng = np.random.default_rng(0)
x, new = rng.normal(size=(80, 3)), rng.normal(size=(20, 3))


def test_fourier_features_tend_to_the_gaussian_kernel():
    phi = Fourier.draw(3, 20_000, 1.5, np.random.default_rng(0))(x)
    assert np.abs(phi @ phi.T - gaussian_gram(x, x, 1.5)).max() < 0.03
    assert np.abs(phi @ phi.T - gaussian_gram(x, x, 1.0)).max() > 0.2


def test_landmarks_are_exact_between_their_rows_and_any_others():
    features = Landmarks.pick(np.vstack([x, x]), 1.0)
    assert features.width <= len(x)
    np.testing.assert_allclose(features(new) @ features(x).T, gaussian_gram(new, x, 1), atol=1e-9)


def test_steps_find_a_rare_spike_that_quantiles_of_the_rows_miss():
    column = np.concatenate([np.zeros(10_000), np.arange(1.0, 61)])[:, None]
    steps = Steps.place(column, 0, np.ones(len(column)), most=32)
    assert 10 < steps.width <= 32
    assert steps.edges.max() > 50


@pytest.mark.parametrize(
    "features",
    [
        Linear.identity(3),
        Landmarks.pick(x, 1.0),
        kernels.tabular(x, np.ones(80), 3, Fourier.draw(3, 16, 1.0, rng), rng),
        kernels.tabular(np.exp(3 * x), np.ones(80), 3, Fourier.draw(3, 16, 1.0, rng), rng),
    ],
)
def test_projecting_equals_multiplying_the_features(features):
    coefficients = np.random.default_rng(1).normal(size=(features.width, 2))
    projected = features.project(new, coefficients, np.float64)
    np.testing.assert_allclose(projected, features(new) @ coefficients, atol=1e-9)


def test_the_steps_of_many_columns_share_one_allowance():
    wide = np.random.default_rng(2).normal(size=(500, 60))
    features = kernels.tabular(wide, np.ones(500), 60, Fourier.draw(60, 16, 1.0, rng), rng)
    assert 60 * 4 < features.width - 16 - 60 <= kernels.EDGES_IN_ALL
