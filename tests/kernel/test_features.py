import numpy as np
import pytest

from invarep.kernel import choice
from invarep.kernel.features import Fourier, Landmarks, Linear, NormalScores, Steps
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
        choice.tabular(x, np.isnan(x), np.ones(80), Fourier.draw(3, 16, 1.0, rng), rng),
        choice.tabular(np.exp(3 * x), np.isnan(x), np.ones(80), Fourier.draw(3, 16, 1.0, rng), rng),
    ],
)
def test_projecting_equals_multiplying_the_features(features):
    coefficients = np.random.default_rng(1).normal(size=(features.width, 2))
    projected = features.project(new, coefficients, np.float64)
    np.testing.assert_allclose(projected, features(new) @ coefficients, atol=1e-9)


def test_the_steps_of_many_columns_share_one_allowance():
    wide = np.random.default_rng(2).normal(size=(500, 60))
    features = choice.tabular(
        wide, np.isnan(wide), np.ones(500), Fourier.draw(60, 16, 1.0, rng), rng
    )
    assert 60 * 4 < features.width - 16 - 60 <= choice.EDGES_IN_ALL


normal = np.random.default_rng(0).normal(size=(5000, 3))


def test_a_lognormal_column_is_mapped_to_its_logarithm():
    x = np.exp(2 * normal)
    found = NormalScores.of(x, 1, np.ones(len(x)))
    scores = np.interp(x[:, 1], found.values, found.scores)
    assert np.corrcoef(scores, normal[:, 1])[0, 1] > 0.999
    assert scores.std() == pytest.approx(x[:, 1].std(), rel=0.02)


@pytest.mark.parametrize("x", [normal, normal > 3, 0 * normal], ids=["normal", "flag", "constant"])
def test_other_columns_are_left_alone(x):
    gaussian = Fourier.draw(3, 16, 1.0, rng)
    features = choice.tabular(x.astype(float), np.isnan(x), np.ones(len(x)), gaussian, rng)
    assert features.parts[0] is gaussian


def test_weights_count_as_repeats():
    x, weights = np.exp(2 * normal), 1 + np.arange(len(normal)) % 3
    repeated = NormalScores.of(np.repeat(x, weights, axis=0), 0, np.ones(weights.sum()))
    np.testing.assert_allclose(NormalScores.of(x, 0, weights).scores, repeated.scores)
