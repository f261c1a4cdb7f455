import json

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

from benchmarks import splits
from invarep import InputError, InvarepWarning, leakage

pytestmark = pytest.mark.filterwarnings("error")

N = 1200
rng = np.random.default_rng(0)
S, OTHER = rng.integers(2, size=(2, N))
NOISE, AGE = rng.normal(size=(2, N))


def aucs(result):
    return {score.probe: score.auc for score in result.probes}


def test_every_probe_reads_a_shift_and_none_reads_noise():
    assert min(aucs(leakage(NOISE + 2 * S, sensitive_features=S)).values()) > 0.88
    clean = leakage(np.random.default_rng(1).normal(size=(N, 20)), sensitive_features=S)
    assert clean.auc < 0.55
    assert clean.accuracy < clean.chance_accuracy + 0.04
    assert clean.hsic.value < 2 * clean.hsic.noise_floor
    assert clean.kcc.value < 1.5 * clean.kcc.noise_floor


def test_equal_means_with_different_spreads_fool_only_the_linear_probe():
    s = (np.arange(N) % 8 == 0).astype(int)  # so few that accuracy barely moves
    result = leakage(1e-9 * NOISE * (1 + 3 * s), sensitive_features=s)
    found = aucs(result)
    assert found["linear"] < 0.6
    assert min(found["boosted trees"], found["MLP"]) > 0.78
    assert result.auc == max(found.values()) == result.probes[0].auc
    assert result.kcc.value > 10 * result.kcc.noise_floor


def test_a_continuous_attribute():
    result = leakage(NOISE, sensitive_features=1e6 * (NOISE**2 + AGE / 4))
    assert min(result.r2, result.rank_correlation) > 0.85
    assert result.probes[-1].probe == "linear"
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["auc"] is None
    clean = leakage(NOISE, sensitive_features=AGE)
    assert clean.r2 < 0.01
    assert clean.rank_correlation < 0.08


def test_several_columns_are_probed_alone_and_together():
    result = leakage((S ^ OTHER) + NOISE / 10, sensitive_features={"a": S, "b": OTHER, "age": AGE})
    assert {score.attribute for score in result.probes} == {"a", "b", "age", "a, b"}
    assert {score.attribute for score in result.probes if score.strength > 0.3} == {"a, b"}
    assert "a, b" in repr(result)


def test_conditional_criteria_probe_within_classes():
    y = (S + AGE / 2 > 0.5).astype(int)
    options = {"sensitive_features": S, "y": y}
    assert leakage(y + NOISE / 10, **options).auc > 0.8
    assert leakage(y + NOISE / 10, criterion="equalized_odds", **options).auc < 0.6
    z = NOISE + 3 * S * (y == 0)
    assert leakage(z, criterion="equal_opportunity", **options).auc < 0.6
    assert leakage(z, criterion="equal_opportunity", favorable_label=0, **options).auc > 0.9


def test_a_sample_keeps_the_shares_of_sorted_groups():
    s = np.repeat([0, 1], [N - 120, 120])
    result = leakage(NOISE + 3 * s, sensitive_features=s, max_rows=300)
    assert (result.n_rows, result.chance_accuracy) == (300, pytest.approx(0.9))
    assert result == leakage(NOISE + 3 * s, sensitive_features=s, max_rows=300)


def test_small_groups_are_named_and_a_constant_leaks_nothing():
    with pytest.warns(InvarepWarning, match="'c'"):
        result = leakage(np.zeros(23), sensitive_features=[*"ab" * 10, *"ccc"], min_group_size=10)
    assert (result.auc, result.hsic.value, result.kcc.value) == (0.5, 0, 0)


def test_a_small_difference_in_spread_in_many_directions_is_seen_as_by_an_svm():
    z = np.random.default_rng(2).normal(size=(N, 30)) * (1 + 0.15 * S[:, None])
    svm = cross_val_score(SVC(), z, S, scoring="roc_auc", cv=3).mean()
    assert aucs(leakage(z, sensitive_features=S))["wide kernel"] > svm - 0.01 > 0.7


def test_probes_learn_from_the_fitted_rows_and_are_scored_on_the_others():
    """Each of 300 clusters has one group. The new rows alone hardly ever repeat a cluster."""
    rng = np.random.default_rng(0)
    cluster, fitted = rng.integers(300, size=N), np.arange(N) >= 150
    z, s = rng.normal(size=(300, 6))[cluster] + rng.normal(size=(N, 6)) / 20, cluster % 2
    found = leakage(z, sensitive_features=s, fitted_rows=fitted)
    assert (found.n_rows, found.probes[0].learned_from) == (150, "fitted rows")
    assert found.auc > 0.85 > 0.7 > leakage(z[~fitted], sensitive_features=s[~fitted]).auc


def test_a_subject_is_never_on_both_sides():
    subjects = np.arange(N) // 4
    z, s = np.random.default_rng(0).normal(size=(N // 4, 8))[subjects], S[subjects]
    assert leakage(z, sensitive_features=s).auc > 0.8
    found = leakage(z, sensitive_features=s, subjects=subjects, fitted_rows=np.arange(N) % 4 == 0)
    assert found.auc_interval[0] < 0.5 < found.auc_interval[1]
    assert {score.learned_from for score in found.probes} == {"new rows"}


def test_translations_on_both_sides_are_reported_and_not_taken_for_safety():
    sentences, s = np.arange(N) // 2, np.arange(N) % 2
    z = np.random.default_rng(0).normal(size=(N // 2, 8))[sentences]
    with pytest.warns(InvarepWarning, match="far below chance.*subjects"):
        found = leakage(z, sensitive_features=s)
    assert (found.related_rows, found.auc_interval[1]) == (True, 1)
    assert "do not show that the attribute is hidden" in repr(found)
    assert not leakage(z, sensitive_features=s, subjects=sentences).related_rows


def test_weights_say_which_population_is_probed():
    weights = np.where((NOISE > 0) == S, 1, 0.1)
    assert leakage(NOISE, sensitive_features=S, sample_weight=weights).auc > 0.85


def test_scikit_learns_global_settings_change_nothing():
    plain = leakage(NOISE[:200], sensitive_features=S[:200])
    with sklearn.config_context(transform_output="polars", enable_metadata_routing=True):
        assert leakage(NOISE[:200], sensitive_features=S[:200]) == plain


def test_raw_adult_gives_sex_away(data_dir):
    test = splits.adult(data_dir, 0).test
    found = aucs(leakage(test.X, sensitive_features=test.s))
    assert min(found[name] for name in ("linear", "wide kernel", "boosted trees", "MLP")) > 0.9


@pytest.mark.parametrize(
    ("z", "options", "message"),
    [
        (NOISE[1:], {}, "rows differ"),
        (np.where(S, np.nan, 0), {}, "missing"),
        (NOISE, {"criterion": "equalized_odds"}, "as y"),
        (NOISE, {"criterion": "equalized_odds", "y": AGE}, "continuous"),
        (NOISE, {"sensitive_features": S * 0}, "nothing to probe"),
        (NOISE, {"subjects": OTHER}, "several subjects"),
        (NOISE, {"fitted_rows": OTHER}, "True or False"),
        (NOISE, {"fitted_rows": S >= 0}, "nothing to probe"),
        (NOISE, {"min_group_size": 2}, "min_group_size"),
    ],
)
def test_bad_input_is_refused(z, options, message):
    with pytest.raises(InputError, match=message):
        leakage(z, **{"sensitive_features": S, **options})
