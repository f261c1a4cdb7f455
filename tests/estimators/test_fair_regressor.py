import numpy as np
import pytest
from scipy.stats import ks_2samp

from invarep import FairRegressor, InvarepWarning
from tests.samples import biased

pytestmark = pytest.mark.filterwarnings("error")


def wages(n, seed):
    X, _, s = biased(n, seed)
    noise = np.random.default_rng(seed + 100).normal(size=n)
    return X, 50_000 + 5_000 * (X[:, 0] + X[:, 1] + noise / 2), s


(X, y, s), (X_new, y_new, s_new) = wages(6000, 0), wages(20_000, 1)


def fit(max_gap, X=X, s=s):
    return FairRegressor(max_gap, n_features=32).fit(X, y, sensitive_features=s)


def distance(model):
    predicted = model.predict(X_new)
    return ks_2samp(predicted[s_new == 0], predicted[s_new == 1]).statistic


def test_budgets_hold_on_new_rows_and_cost_in_order():
    free, loose, tight = map(fit, (None, 0.15, 0.05))
    assert distance(free) > 0.25
    assert 0.11 < distance(loose) < 0.18
    assert distance(tight) < 0.075
    scores = [model.score(X_new, y_new) for model in (free, loose, tight)]
    assert scores[0] > 0.87 > scores[1] > scores[2] > 0.6
    assert loose.gap_ == pytest.approx(distance(loose), abs=0.03)


def test_a_group_too_small_to_verify_is_named():
    with pytest.warns(InvarepWarning, match="too few rows to verify.*'few'"):
        model = fit(0.05, s=np.where(np.arange(6000) < 40, "few", s))
    assert distance(model) < 0.075


def test_it_says_when_only_a_constant_meets_the_budget():
    with pytest.warns(InvarepWarning, match="Only a constant"):
        model = fit(0.05, X=s[:, None])
    np.testing.assert_allclose(model.predict([[0], [1]]), y.mean())
