import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from invarep import FairClassifier, FairRegressor, load, save
from tests.references import standardised

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
X, X_new = np.random.default_rng(0).normal(size=(2, 80, 600)).round(1)
y, s = X[:, :50].sum(axis=1), X[:, 25:75].sum(axis=1) > 0


@pytest.mark.parametrize(("gamma", "agrees"), [(0.1, True), (3, False)])
def test_a_fit_in_the_span_of_few_rows_is_the_ridge_regression_on_all_columns(gamma, agrees):
    coarse = (X > 0) + (X > 1) * 1.0  # a table, so that each column has its own scale
    new = (X_new > 0) + (X_new > 1) * 1.0
    model = FairRegressor(None, kernel="linear", regularization=0.1)
    predicted = model.fit(coarse, y, sensitive_features=s).predict(new)
    ridge = Ridge(len(y) * gamma).fit(standardised(coarse), y)
    expected = ridge.predict((new - coarse.mean(axis=0)) / coarse.std(axis=0))
    assert np.array_equal(np.argsort(predicted), np.argsort(expected)) == agrees  # it is calibrated


def test_such_a_model_is_saved(tmp_path):
    model = FairClassifier(None, n_features=16).fit(X, y > 0, sensitive_features=s)
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_the_default_kernel_finds_an_interaction_between_amounts():
    normal = np.random.default_rng(0).normal(size=(5000, 3))
    chance = expit(3 * normal[:, 0] * normal[:, 1])
    X, y = np.exp(2 * normal), np.random.default_rng(1).random(len(chance)) < chance

    def auc(kernel):
        model = FairClassifier(None, kernel=kernel, n_features=128)
        model.fit(X[:3000], y[:3000], sensitive_features=np.arange(3000) % 2)
        return roc_auc_score(y[3000:], model.predict_proba(X[3000:])[:, 1])

    assert auc("auto") > roc_auc_score(y[3000:], chance[3000:]) - 0.02
    assert auc("gaussian") < 0.8
