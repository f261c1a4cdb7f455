import warnings

import numpy as np
import pytest
from scipy.stats import ks_2samp

from benchmarks.regressors import results
from invarep import FairRegressor, InputError, InvarepWarning, load, save
from tests.samples import biased

pytestmark = pytest.mark.filterwarnings("error")


def wages(n, seed):
    X, _, s = biased(n, seed)
    noise = np.random.default_rng(seed + 100).normal(size=n)
    return X, 50_000 + 5_000 * (X[:, 0] + X[:, 1] + noise / 2), s


(X, y, s), (X_new, y_new, s_new) = wages(6000, 0), wages(20_000, 1)
NOISE = 0.05  # what two samples of 1,500 from one distribution stay within, 19 times in 20


def fit(max_gap, X=X, s=s, **parameters):
    return FairRegressor(max_gap, n_features=32, **parameters).fit(X, y, sensitive_features=s)


def distance(model, X=X_new, first=s_new == 0, second=s_new == 1):
    predicted = model.predict(X)
    return ks_2samp(predicted[first], predicted[second]).statistic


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


@pytest.mark.parametrize(
    "seed",
    [0, 3, 10, 29, 33, 41],
    ids=["visible", "given", "hinted by the useful column", "eight groups", "invisible", "tied"],
)
def test_a_generated_problem_is_solved_nearly_as_well_as_it_can_be(seed):
    for result in results(seed, rows=10_000, gaps=(0.05, 0.1, 0.25)):
        assert result.shortfall < 0.03, result
        assert result.fall < 0.005, result
        assert result.breach < 4, result
        assert not result.collapses, result
        assert not result.false_alarm, result


def test_a_budget_that_does_not_bind_changes_nothing():
    np.testing.assert_array_equal(fit(0.9).predict(X_new), fit(None).predict(X_new))


@pytest.mark.parametrize("columns", [X, np.c_[s, X[:, 0].clip(-2, 2).round()]], ids=["", "tied"])
def test_ties_survive_saving_and_do_not_depend_on_the_batch(columns, tmp_path):
    warnings.filterwarnings("ignore", "Many rows have the same features")
    model = fit(0.05, X=columns)
    predicted = model.predict(columns)
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(columns), predicted)
    singly = [model.predict(row[None])[0] for row in columns[:100]]
    np.testing.assert_allclose(singly, predicted[:100], rtol=1e-7)
    assert distance(model, columns, s == 0, s == 1) == pytest.approx(model.gap_, abs=0.015)


def test_against_a_reference_the_other_groups_may_differ_twice_as_much():
    levels, levels_new = (np.digitize(x[:, 0] + x[:, 2], [-0.5, 1.5]) for x in (X, X_new))
    model, plain = fit(0.1, s=levels, reference_group=1), fit(0.1, s=levels)
    low, middle, high = (levels_new == level for level in range(3))
    assert max(distance(model, X_new, middle, other) for other in (low, high)) < 0.1 + NOISE
    assert distance(model, X_new, low, high) > 0.1 + NOISE > distance(plain, X_new, low, high)
    assert model.score(X_new, y_new) > plain.score(X_new, y_new)


def test_each_attribute_by_itself_leaves_their_combinations_free():
    (a, b), (a_new, b_new) = ((own, x[:, 1] > 0.5) for own, x in ((s, X), (s_new, X_new)))
    model = fit(0.1, s=np.c_[a, b], intersections=False)
    assert max(distance(model), distance(model, X_new, b_new, ~b_new)) < 0.1 + NOISE
    assert distance(model, X_new, (a_new == 1) & b_new, (a_new == 0) & ~b_new) > 0.1 + NOISE


def test_a_confidence_keeps_the_true_gap_within_the_budget():
    model = fit(0.1, confidence=0.95)
    assert 0.04 < distance(model) < 0.1 < distance(fit(0.1)) + 0.01
    assert model.score(X_new, y_new) > 0.6


def test_a_confidence_that_the_rows_cannot_support_says_how_many_would():
    with pytest.warns(InvarepWarning, match="too few to show.*about 18,000 rows"):
        model = fit(0.02, confidence=0.95)  # 4 (1.36 / 0.02)^2, for two equal groups
    assert np.ptp(model.predict(X_new)) == 0


def test_groups_that_are_all_too_small_stop_it():
    with pytest.raises(InputError, match="min_group_size"):
        fit(0.05, min_group_size=len(y))


def test_it_says_what_ties_cost():
    with pytest.warns(InvarepWarning, match=r"one prediction.*costs about \d+%"):
        fit(0.05, X=np.c_[s, X[:, 0].clip(-2, 2).round()])


def test_constant_features_give_the_mean():
    np.testing.assert_allclose(fit(0.05, X=0 * X).predict(0 * X[:2]), y.mean())


def test_a_strict_budget_is_used_where_the_groups_are_noisy():
    (result,) = results(129, gaps=[0.02])
    assert result.r2 > 2 / 3 * result.best
    assert result.breach < 2
