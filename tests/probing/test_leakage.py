import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

from benchmarks import splits
from benchmarks.probes import known_variation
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


def test_the_text_says_why_the_auc_is_below_the_best_probes():
    found = leakage((NOISE + S)[:300], sensitive_features=S[:300])
    assert found.auc < found.probes[0].auc
    assert "luck of being the best is taken out" in repr(found)
    assert "luck" not in repr(replace(found, auc=found.probes[0].auc))  # as release 1.1 stored it


def test_equal_means_with_different_spreads_fool_only_the_linear_probe():
    s = (np.arange(N) % 8 == 0).astype(int)  # so few that accuracy barely moves
    result = leakage(1e-9 * NOISE * (1 + 3 * s), sensitive_features=s)
    found = aucs(result)
    assert found["linear"] < 0.6
    assert min(found["boosted trees"], found["MLP"]) > 0.78
    assert 0.78 < result.auc <= max(found.values()) == result.probes[0].auc
    assert result.kcc.value > 10 * result.kcc.noise_floor


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_the_unit_of_z_does_not_matter(unit):
    z, s = (NOISE + S)[:300], S[:300]
    plain, found = leakage(z, sensitive_features=s), leakage(z * unit, sensitive_features=s)
    assert (found.auc, found.hsic.value) == pytest.approx((plain.auc, plain.hsic.value), abs=0.005)


def test_a_continuous_attribute():
    result = leakage(NOISE, sensitive_features=1e6 * (NOISE**2 + AGE / 4))
    assert min(result.r2, result.rank_correlation) > 0.85
    assert result.probes[-1].probe == "linear"
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["accuracy"] is None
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


def test_quiet_columns_of_noise_do_not_drown_the_loud_ones():
    z = np.random.default_rng(0).normal(scale=0.03, size=(N, 60))
    z[:, 0], z[:, 1] = NOISE, AGE + (S - 0.5) * 1.5 * NOISE
    svm = cross_val_score(SVC(), z, S, scoring="roc_auc", cv=3).mean()
    assert leakage(z, sensitive_features=S).auc > svm - 0.02 > 0.7


def test_many_groups_in_fine_stripes_of_one_column():
    rng = np.random.default_rng(0)
    s, z = rng.integers(20, size=N), rng.normal(size=(N, 8))
    z[:, 3] = np.round(z[:, 3]) + s / 20 + NOISE / 20
    assert leakage(z, sensitive_features=s).auc > 0.8
    assert leakage(z, sensitive_features=rng.permutation(s)).auc < 0.53


def test_text_with_many_levels_is_neither_pooled_nor_certified():
    level = np.random.default_rng(0).integers(600, size=3000)
    found = leakage({"word": [f"w{i}" for i in level]}, sensitive_features=level % 2)
    assert (found.auc > 0.9, found.certified_gap) == (True, None)


def test_dead_columns_change_nothing():
    z, s = np.c_[NOISE + S, AGE][:300], S[:300]
    padded = leakage(np.pad(z, [(0, 0), (0, 100)]), sensitive_features=s)
    assert aucs(padded) == pytest.approx(aucs(leakage(z, sensitive_features=s)), abs=0.02)


def test_small_cells_are_pooled_over_the_classes():
    y, s = np.arange(N) % 20, np.arange(N) // 20 % 5
    options = {"sensitive_features": s, "y": y, "criterion": "equalized_odds"}
    assert leakage(y + (NOISE + s) / 10, **options).auc > 0.75
    assert leakage(y + NOISE / 10, **options).auc < 0.53


@pytest.mark.parametrize("class_rows", [N // 3, 100])
def test_a_leak_in_one_class_is_not_averaged_away(class_rows):
    y = np.where(np.arange(N) < class_rows, 1, np.arange(N) % 2 * 2)
    z = NOISE + 3 * S * (y == 1)
    found = leakage(z, sensitive_features=S, y=y, criterion="equalized_odds")
    assert (found.auc > 0.95, found.probes[0].within) == (True, 1)


def test_one_wild_value_hides_nothing():
    wild = np.where(np.arange(N) == 7, 1e9, 1)
    clean = leakage(NOISE + AGE, sensitive_features=AGE)
    found = leakage((NOISE + AGE) * wild[::-1], sensitive_features=AGE * wild)
    assert min(aucs(found).values()) > min(aucs(clean).values()) - 0.01
    assert found.r2 == pytest.approx(clean.r2, abs=0.03)
    assert found.hsic.value == pytest.approx(clean.hsic.value, rel=0.1)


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


CODES = np.digitize(NOISE + S / 2, [-1, 0, 1])


def by_the_formula(z, s, n_pairs=1):
    a, b = (np.bincount(z[s == g], minlength=4) for g in (0, 1))
    variation = np.abs(a / a.sum() - b / b.sum()).sum() / 2
    return variation + np.sqrt((1 / a.sum() + 1 / b.sum()) / 2 * np.log(n_pairs / 0.05))


def test_the_certificate_is_the_total_variation_plus_mcdiarmids_term():
    found = leakage(CODES, sensitive_features=S)
    assert (found.certified_gap, found.uncertified) == (
        pytest.approx(by_the_formula(CODES, S)),
        None,
    )
    assert "no model of z has a parity gap above 0.2" in repr(found)
    within = leakage(CODES, sensitive_features=S, y=OTHER, criterion="equalized_odds")
    worst = max(by_the_formula(CODES[k == OTHER], S[k == OTHER], n_pairs=2) for k in (0, 1))
    assert within.certified_gap == pytest.approx(worst)


def test_the_certificate_counts_subjects_that_the_encoder_never_saw():
    rows = np.arange(N).repeat(3)
    options = {"sensitive_features": S[rows], "subjects": rows}
    assert leakage(CODES[rows], **options).certified_gap == pytest.approx(by_the_formula(CODES, S))
    found = leakage(CODES[rows], fitted_rows=(rows < 500) & (np.arange(3 * N) % 3 == 0), **options)
    assert found.certified_gap == pytest.approx(by_the_formula(CODES[500:], S[500:]))


def test_dates_blank_classes_and_a_mask_of_ones_are_read_as_a_fit_reads_them():
    days = np.argsort(np.argsort(NOISE)) * 10
    born, numbered = (leakage(CODES, sensitive_features=s) for s in (days.astype("M8[D]"), days))
    assert born.auc == pytest.approx(numbered.auc)
    options, known = {"criterion": "equalized_odds", "sensitive_features": S}, AGE < 1
    found = leakage(CODES, y=np.where(known, OTHER, np.nan), **options)
    assert found.n_rows == known.sum()
    marked = (leakage(CODES, sensitive_features=S, fitted_rows=mask) for mask in (known, 1 * known))
    assert next(marked) == next(marked)


def test_a_table_of_counts_is_certified_as_its_people_are():
    cells, counts = np.unique(np.c_[CODES, S], axis=0, return_counts=True)
    options = {"sensitive_features": cells[:, 1], "sample_weight": counts, "weight_type": "counts"}
    found, people = leakage(cells[:, 0], **options), leakage(CODES, sensitive_features=S)
    assert (found.n_rows, found.certified_gap) == (N, pytest.approx(people.certified_gap))
    assert found.auc == pytest.approx(people.auc, abs=0.01)


def test_the_certificate_holds_where_the_total_variation_is_known():
    rng = np.random.default_rng(0)
    for kind in ("rows", "subjects", "classes") * 4:
        z, options, truth = known_variation(rng, kind)
        gap = leakage(z, **options).certified_gap
        assert truth <= gap < truth + 0.6


@pytest.mark.parametrize("z", [np.c_[1e12 * OTHER, 1e-12 * S], 2**60 + S])
def test_the_certificate_tells_apart_values_that_rounding_would_merge(z):
    found = leakage(z, sensitive_features=S)
    assert (found.auc, found.certified_gap) == (pytest.approx(1), None)


def test_a_numeric_attribute_is_certified_between_its_fifths():
    middle = np.abs(AGE) < 0.5  # which no ranking of the rows by age would show
    assert leakage(middle & (NOISE > 0), sensitive_features=AGE).certified_gap > 0.5
    assert leakage(NOISE > 0, sensitive_features=AGE).certified_gap < 0.3


@pytest.mark.parametrize(
    ("z", "options", "reason"),
    [
        (NOISE, {}, "too many values"),
        (CODES, {"sample_weight": np.exp(AGE)}, "sampling weights"),
        (CODES, {"sensitive_features": np.r_[2, S[1:]]}, "too few new subjects"),
    ],
)
def test_an_absent_certificate_has_its_reason(z, options, reason):
    with warnings.catch_warnings(action="ignore", category=InvarepWarning):
        found = leakage(z, **{"sensitive_features": S, **options})
    assert found.certified_gap is None
    assert reason in found.uncertified in repr(found)


@pytest.mark.parametrize(
    ("z", "options", "message"),
    [
        (NOISE[1:], {}, "rows differ"),
        (np.where(S, np.nan, 0), {}, "missing"),
        (NOISE, {"criterion": "equalized_odds"}, "as y"),
        (NOISE, {"criterion": "equalized_odds", "y": AGE}, "continuous"),
        (NOISE, {"sensitive_features": S * 0}, "nothing to probe"),
        (NOISE, {"subjects": OTHER}, "several subjects"),
        (NOISE, {"subjects": S}, "one or two subjects each.*more rows would not help.*subjects"),
        (NOISE, {"fitted_rows": np.arange(N)}, "True or False"),
        (NOISE, {"sensitive_features": np.full(N, np.nan)}, "nothing to probe"),
        (NOISE, {"fitted_rows": S >= 0}, "nothing to probe"),
        (NOISE, {"min_group_size": 2}, "min_group_size"),
    ],
)
def test_bad_input_is_refused(z, options, message):
    with pytest.raises(InputError, match=message):
        leakage(z, **{"sensitive_features": S, **options})


@pytest.mark.parametrize("stray", [False, True])
def test_wide_rows_of_low_rank_are_read_in_their_span_and_outside_it(stray):
    rng = np.random.default_rng(0)
    s = (np.arange(900) % 3 == 0) * 1
    z = rng.normal(size=(900, 3)) * (1 if stray else 1 + 2 * s[:, None]) @ rng.normal(size=(3, 80))
    z[:, 0] += 9 * s * stray
    assert leakage(z, sensitive_features=s).auc > 0.85
    assert leakage(z, sensitive_features=rng.permutation(s)).auc < 0.58
