import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from invarep import FairClassifier
from invarep.kernel.features import NormalScores

normal = np.random.default_rng(0).normal(size=(5000, 3))


def test_a_lognormal_column_is_mapped_to_its_logarithm():
    x = np.exp(2 * normal)
    found = NormalScores.of(x, 1, np.ones(len(x)))
    scores = np.interp(x[:, 1], found.values, found.scores)
    assert np.corrcoef(scores, normal[:, 1])[0, 1] > 0.999
    assert scores.std() == pytest.approx(x[:, 1].std(), rel=0.02)


@pytest.mark.parametrize("x", [normal, normal > 3, 0 * normal], ids=["normal", "flag", "constant"])
def test_other_columns_are_left_alone(x):
    assert NormalScores.of(x.astype(float), 0, np.ones(len(x))) is None


def test_weights_count_as_repeats():
    x, weights = np.exp(2 * normal), 1 + np.arange(len(normal)) % 3
    repeated = NormalScores.of(np.repeat(x, weights, axis=0), 0, np.ones(weights.sum()))
    np.testing.assert_allclose(NormalScores.of(x, 0, weights).scores, repeated.scores)


def test_the_default_kernel_finds_an_interaction_between_amounts(monkeypatch):
    chance = expit(3 * normal[:, 0] * normal[:, 1])
    X, y = np.exp(2 * normal), np.random.default_rng(1).random(len(chance)) < chance

    def auc():
        model = FairClassifier(None, n_features=128)
        model.fit(X[:3000], y[:3000], sensitive_features=np.arange(3000) % 2)
        return roc_auc_score(y[3000:], model.predict_proba(X[3000:])[:, 1])

    assert auc() > roc_auc_score(y[3000:], chance[3000:]) - 0.02
    monkeypatch.setattr("invarep.kernel.features.HEAVY_KURTOSIS", np.inf)
    assert auc() < 0.8
