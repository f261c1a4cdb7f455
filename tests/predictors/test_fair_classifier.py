import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import balanced_accuracy_score

from invarep import FairClassifier, InvarepWarning
from tests.samples import biased, rate_gap

pytestmark = pytest.mark.filterwarnings("error")
GAPS = {
    "demographic_parity": lambda y, predicted, s: widest_gap(predicted, s),
    "equalized_odds": lambda y, predicted, s: max(
        widest_gap(predicted[y == k], s[y == k]) for k in np.unique(y)
    ),
    "equal_opportunity": lambda y, predicted, s: widest_gap(predicted[y == 1], s[y == 1]),
}
X, y, s = biased(12_000)
X_new, y_new, s_new = biased(30_000, seed=1)


def widest_gap(predicted, s):
    groups = np.unique(s, axis=0, return_inverse=True)[1].ravel()
    return max(rate_gap(predicted == k, groups) for k in np.unique(predicted))


def fit(X=X, y=y, s=s, max_gap=0.05, **parameters):
    return FairClassifier(max_gap, n_features=32, **parameters).fit(X, y, sensitive_features=s)


@pytest.mark.parametrize("criterion", GAPS)
def test_the_budget_holds_on_new_rows_at_a_modest_cost(criterion):
    free, fair = (fit(max_gap=gap, criterion=criterion).predict(X_new) for gap in (None, 0.05))
    gap = GAPS[criterion]
    assert gap(y_new, free, s_new) > 2 * 0.05
    assert 0.02 < gap(y_new, fair, s_new) < 0.075
    assert np.mean(fair == y_new) > np.mean(free == y_new) - 0.04
    assert (widest_gap(fair, s_new) < 0.1) == (criterion == "demographic_parity")


@pytest.mark.parametrize("criterion", ["demographic_parity", "equalized_odds"])
def test_several_classes_and_intersecting_groups(criterion):
    def labels(X, s):
        return np.digitize(X[:, 0] + X[:, 1] + 100 * X[:, 4] % 3, [0.5, 2.5]), np.c_[
            s, X[:, 3] + X[:, 1] / 4 > 0
        ]

    (y3, s4), (y3_new, s4_new) = labels(X, s), labels(X_new, s_new)
    free, fair = (fit(X, y3, s4, gap, criterion=criterion).predict(X_new) for gap in (None, 0.05))
    gaps = [GAPS[criterion](y3_new, p, s4_new) for p in (free, fair)]
    assert gaps[1] < 0.09 < gaps[0]
    assert np.mean(fair == y3_new) > 0.85 * np.mean(free == y3_new)


def test_a_continuous_attribute_is_compared_across_its_quintiles():
    predicted = fit(s=X[:, 0] + X[:, 2]).predict(X_new)
    age = X_new[:, 0] + X_new[:, 2]
    assert rate_gap(predicted, np.digitize(age, np.quantile(age, [0.2, 0.4, 0.6, 0.8]))) < 0.08
    assert np.mean(predicted == y_new) > 0.68


def test_on_500_rows_the_budget_holds_on_average():
    models = [fit(*biased(500, seed)) for seed in range(10, 20)]
    predictions = [model.predict(X_new[:8000]) for model in models]
    assert np.mean([rate_gap(p, s_new[:8000]) for p in predictions]) < 0.075
    assert np.mean([p == y_new[:8000] for p in predictions]) > 0.72


def test_noise_is_not_chased_when_the_features_say_nothing_of_s():
    warnings.filterwarnings("ignore", "There are too few rows to verify")
    losses = []
    for seed in range(10):
        data = biased(500, seed + 10, pull=0)
        free, fair = (
            fit(*data, max_gap=gap).score(X_new[:4000], y_new[:4000]) for gap in (None, 0.01)
        )
        losses.append(free - fair)
    assert np.mean(losses) < 0.01


def test_a_weak_but_real_difference_is_still_removed():
    weak, (X1, _, s1) = biased(12_000, pull=0.25), biased(30_000, 1, pull=0.25)
    assert rate_gap(fit(*weak, max_gap=None).predict(X1), s1) > 0.06
    assert rate_gap(fit(*weak, max_gap=0.02).predict(X1), s1) < 0.04


def test_the_budget_holds_when_rows_come_in_few_kinds():
    def kinds(X):
        return np.digitize(X[:, :3], [-0.5, 0.5]).astype(str)

    for budget in (0.02, 0.1, 0.2):
        predicted = fit(kinds(X), max_gap=budget).predict(kinds(X_new))
        assert rate_gap(predicted, s_new) < budget + 0.025
        assert np.mean(predicted == y_new) > 0.68


def test_balanced_weights_serve_a_rare_class():
    rare, (X1, y1, s1) = biased(12_000, offset=-5), biased(30_000, 1, offset=-5)
    predicted = fit(*rare, class_weight="balanced").predict(X1)
    assert y1.mean() < 0.05
    assert balanced_accuracy_score(y1, predicted) > 0.76
    assert rate_gap(predicted, s1) < 0.075


@pytest.mark.parametrize("favorable", [0, 1])
@pytest.mark.parametrize("max_gap", [None, 0.05])
def test_the_selection_rate_holds_on_new_rows(max_gap, favorable):
    predicted = fit(max_gap=max_gap, selection_rate=0.7, favorable_label=favorable).predict(X_new)
    assert np.mean(predicted == favorable) == pytest.approx(0.7, abs=0.015)
    assert (rate_gap(predicted, s_new) < 0.075) == (max_gap is not None)


@pytest.mark.parametrize("flipped", [False, True])
def test_a_base_score_is_kept_and_only_corrected(flipped):
    def with_score(X):  # the other columns alone say little of y
        p = expit(1.5 * X[:, 0] + 1.5 * X[:, 1])
        return pd.DataFrame({"a": X[:, 0], "b": X[:, 2], "p": 1 - p if flipped else p})

    train, new = with_score(X), with_score(X_new)
    free, fair = (fit(train, max_gap=gap, base_score="p").predict(new) for gap in (None, 0.05))
    np.testing.assert_array_equal(free, X_new[:, 0] + X_new[:, 1] > 0)
    assert rate_gap(fair, s_new) < 0.075 < 0.75 < np.mean(fair == y_new)


@pytest.mark.parametrize("labels", [["no", "yes"], [2, 1], [False, True], [0.5, 1.5]])
def test_labels_come_back_as_given_and_probabilities_agree(labels):
    named = np.array(labels)[y[:2000]]
    model = fit(X[:2000], named, s[:2000])
    predicted, p = model.predict(X_new[:2000]), model.predict_proba(X_new[:2000])
    assert predicted.dtype == named.dtype
    assert np.mean(predicted == np.array(labels)[y_new[:2000]]) > 0.7
    np.testing.assert_array_equal(model.classes_[p.argmax(axis=1)], predicted)
    np.testing.assert_allclose(p.sum(axis=1), 1)


def test_unconstrained_probabilities_are_calibrated():
    p = fit(max_gap=None).predict_proba(X_new)[:, 1]
    assert np.abs(p - expit(1.5 * X_new[:, 0] + 1.5 * X_new[:, 1])).mean() < 0.03


def test_a_budget_of_0_is_met_without_giving_up():
    groups = np.digitize(X[:, 0] + X[:, 2] + X[:, 3], [-2, -1, 0, 1, 2])
    model = fit(s=groups, max_gap=0)
    assert model.gap_ < 0.02
    assert model.score(X_new, y_new) > 0.7


def test_it_names_a_group_that_is_held_only_to_its_noise():
    groups = s.astype(str).astype(object)
    groups[np.argsort(X[:, 1])[7000:9000:50]] = "few"  # 40 rows that nothing sets apart
    with pytest.warns(InvarepWarning, match="too few rows to verify max_gap=0.05 for 'few'"):
        model = fit(s=groups)
    assert rate_gap(model.predict(X_new), s_new) < 0.075


def test_a_large_miss_is_never_called_noise():
    with pytest.warns(InvarepWarning, match="cannot tell how much of that is real") as caught:
        model = fit(X[:300], y[:300], (np.arange(300) // 3).astype(str), min_group_size=1)
    assert f"is {model.gap_:.3f}" in str(caught[0].message)
    assert model.gap_ > 0.5


def test_it_says_when_only_a_constant_rule_meets_the_budget():
    with pytest.warns(InvarepWarning) as caught:
        model = fit(s[:, None], y)
    assert "Only a constant rule" in str(caught[0].message)
    assert len(set(model.predict([[0], [1]]))) == 1


def test_equal_odds_stay_accurate_when_a_visible_group_is_easier_to_predict():
    """No pair of thresholds equalises these odds, so one group must crowd the boundary."""

    def rows(n, seed):
        rng = np.random.default_rng(seed)
        s = rng.random(n) < 0.67
        odds = np.where(s, rng.normal(-1.3, 2, n), rng.normal(-5, 3, n))
        X = np.column_stack([odds, s + 0.15 * rng.normal(size=n), rng.normal(size=(n, 3))])
        return X, rng.random(n) < expit(odds), s

    X1, y1, s1 = rows(50_000, 1)
    predicted = fit(*rows(20_000, 0), max_gap=0.02, criterion="equalized_odds").predict(X1)
    assert GAPS["equalized_odds"](y1, predicted, s1) < 0.05
    assert np.mean(predicted == y1) > 0.83  # a constant gets 0.765, and no budget 0.854
