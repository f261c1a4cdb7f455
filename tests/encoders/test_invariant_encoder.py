"""What `InvariantEncoder` promises, checked on so many new rows that sampling hardly counts."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score

from invarep import InputError, InvarepWarning, InvariantEncoder, KernelEncoder
from invarep.encoders.invariant import selection
from tests.samples import biased

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:The rows are too few|.*gives the target away"
)
NEW = 40_000


def fit(X, y, s, n=4000, subjects=None, **parameters):
    """Fit on the first n rows. Return the encoder, and z of the last NEW rows."""
    encoder = InvariantEncoder(**{"n_features": 64} | parameters)
    encoder.fit(X[:n], None if y is None else y[:n], sensitive_features=s[:n], subjects=subjects)
    return encoder, encoder.transform(X[-NEW:])


def codes_of(z):
    """Each row's number among z's values or, if those are many, 20 bins of its first column."""
    values, codes = np.unique(z, axis=0, return_inverse=True)
    return codes if len(values) <= 256 else z[:, 0].argsort().argsort() * 20 // len(z)


def n_values(z):
    return len(np.unique(z, axis=0))


def best_auc(z, s):
    """Of the best probe there is, which looks each value up; the mean over the groups."""
    codes, aucs = codes_of(z), []
    for group in np.unique(s := s[-len(z) :]):
        odds = np.bincount(codes, s == group) / np.bincount(codes)
        aucs.append(roc_auc_score(s == group, odds[codes]))
    return np.mean(aucs)


def accuracy(z, y):
    return LogisticRegression().fit(z[:5000], y[-NEW:][:5000]).score(z, y[-NEW:])


def r2(z, values):
    return LinearRegression().fit(z, values[-NEW:]).score(z, values[-NEW:])


@cache
def rows():
    return biased(8000 + NEW)


@pytest.mark.parametrize("budget", np.array([0.52, 0.56, 0.62]))
def test_the_budget_is_kept_and_used(budget):
    X, y, s = rows()
    _, z = fit(X, y, s, max_leakage=budget)
    assert budget - 0.025 < best_auc(z, s) < budget + 0.015
    assert accuracy(z, y) > 0.72  # x1 alone, which is independent of s, gives 0.70


def test_with_nothing_to_hide_z_is_continuous_and_gives_the_attribute_away():
    X, y, s = rows()
    (_, z), (_, unbound) = fit(X, y, s, tau=0), fit(X, y, s, max_leakage=1)
    np.testing.assert_array_equal(z, unbound)
    assert n_values(z) == NEW
    assert best_auc(z, s) > 0.65


def test_the_budget_holds_on_average_where_sampling_error_takes_most_of_it():
    """Codes that are even in the training rows are not so in new ones, and that is allowed for."""
    aucs = []
    for seed in range(6):
        X, y, s = biased(2000 + NEW, seed)
        aucs.append(best_auc(fit(X, y, s, 2000)[1], s))
    assert np.mean(aucs) < 0.525
    assert best_auc(fit(X, y, s, 2000, tau=1, n_codes=64)[1], s) > 0.535


def test_features_that_can_learn_the_training_rows_by_heart_do_not_mislead_it():
    rng = np.random.default_rng(0)
    X, s = rng.normal(size=(2000 + NEW, 200)), rng.integers(2, size=2000 + NEW)
    X[:, 0] += s
    y = X[:, 0] + X[:, 1] + rng.normal(size=len(s)) > 0.5
    _, z = fit(X, y, s, 2000, kernel="linear", regularization=1e-6)
    assert best_auc(z, s) < 0.54


def test_equal_means_and_different_spreads_leak_through_the_closed_form_alone():
    rng = np.random.default_rng(0)
    s, signal = rng.integers(2, size=4000 + NEW), rng.normal(size=(4000 + NEW, 2))
    X = np.column_stack([signal[:, 0] * (0.3 + 2.7 * s), signal[:, 1]])
    y = X[:, 0] + X[:, 1] + rng.normal(size=len(s))
    closed = KernelEncoder(1, n_features=64, target_kernel="linear")
    closed.fit(X[:4000], y[:4000], sensitive_features=s[:4000])
    _, z = fit(X, y, s)
    assert best_auc(z, s) < 0.535 < 0.7 < best_auc(closed.transform(X[-NEW:]), s)
    assert r2(z, y) > 0.55


@pytest.mark.parametrize("target", ["classes", "numbers", "class and number", "none"])
def test_any_target_is_kept_and_s_hidden(target):
    X, y, s = rows()
    classes, numbers = np.digitize(X[:, 0] + 2 * X[:, 1], [-1.5, 0, 1.5]), X[:, :2] + X[:, 3:]
    mixed = pl.DataFrame({"class": y, "number": X[:, 3]})
    y, kept, score, least, width = {
        "classes": (classes, classes, accuracy, 0.68, 3),
        "numbers": (numbers, numbers, r2, 0.68, 2),  # eight codes hold 0.8 of two normal columns
        "class and number": (mixed, X[:, 3], r2, 0.6, 3),
        "none": (None, X, r2, 0.35, 5),
    }[target]
    _, z = fit(X, y, s, 8000)
    np.testing.assert_allclose(z.std(axis=0), np.ones(width), atol=0.1)
    assert best_auc(z, s) < 0.535
    assert score(z, kept) > least


def test_further_columns_keep_x():
    X, y, s = rows()
    (_, narrow), (_, wide) = (fit(X, y, s, tau=0, n_components=n) for n in (1, 4))
    np.testing.assert_allclose(np.cov(wide.T), np.eye(4), atol=0.1)
    assert r2(wide, X) > 0.75 > 0.25 > r2(narrow, X)
    assert accuracy(wide, y) > accuracy(narrow, y) - 0.005


@pytest.mark.parametrize("levels", [[0], [-0.5, 0.5], [-0.7, 0, 0.7]])
def test_a_table_of_categories_cannot_be_looked_up(levels):
    X, y, s = rows()
    X = np.digitize(X[:, :3], levels).astype(str)
    _, z = fit(X, y, s)
    assert best_auc(z, s) < 0.535 < 0.65 < best_auc(fit(X, y, s, tau=0)[1], s)
    assert accuracy(z, y) > 0.66


@pytest.mark.parametrize("shape", [lambda x: x, np.abs], ids=["rising", "folded"])
def test_a_numeric_attribute_is_hidden_at_every_cut(shape):
    X = rows()[0]
    age = X[:, 0] + X[:, 2]
    X = np.column_stack([shape(age), X[:, 1]])
    (_, z), (_, free) = (fit(X, X.sum(axis=1), age, **given) for given in ({}, {"tau": 0}))
    for low, high in (-9, -1), (-9, 0), (-1, 1):
        assert best_auc(z, (low < age) & (age < high)) < 0.55
    assert best_auc(free, age < -1) > 0.6
    assert r2(z, X[:, 1]) > 0.7


def test_two_attributes_are_hidden_apart_and_together():
    X, y, first = rows()
    second = np.digitize(X[:, 1] + X[:, 3], [-0.5, 0.5])
    _, z = fit(X, y, np.column_stack([first, second]), 8000)
    assert max(best_auc(z, s) for s in (first, second, first + 2 * second)) < 0.535
    assert best_auc(fit(X, y, first, 8000)[1], second) > 0.6


@pytest.mark.parametrize("criterion", ["equalized_odds", "equal_opportunity"])
def test_a_conditional_criterion_hides_s_within_classes_and_not_across_them(criterion):
    rng = np.random.default_rng(0)
    s = rng.integers(2, size=8000 + NEW)
    y = (rng.random(len(s)) < 0.15 + 0.7 * s).astype(int)
    X = np.column_stack([2 * y + s * (2 * y - 1), s]) + rng.normal(size=(len(s), 2))
    (_, z), (_, free) = (fit(X, y, s, 8000, criterion=criterion, tau=tau) for tau in (None, 0))
    for label in (0, 1) if criterion == "equalized_odds" else (1,):
        own = y[-NEW:] == label
        assert best_auc(z[own], s[-NEW:][own]) < 0.55 < 0.6 < best_auc(free[own], s[-NEW:][own])
    assert best_auc(z, s) > 0.7
    assert accuracy(z, y) > 0.8


@pytest.mark.parametrize("budget", [0.52, 0.6])
def test_large_classes_that_tell_nothing_do_not_excuse_a_small_one(budget):
    rng = np.random.default_rng(1)
    y, s = rng.choice(3, 20_000 + NEW, p=[0.45, 0.45, 0.1]), rng.integers(2, size=20_000 + NEW)
    X = np.column_stack([1.5 * y + (y == 2) * s, (y == 2) * (1 + 2 * s)])
    X += rng.normal(size=X.shape)
    encoder, z = fit(X, y, s, 20_000, criterion="equalized_odds", max_leakage=budget, n_codes=6)
    assert accuracy(z, y) > 0.7
    of_that_class = np.column_stack([3 + s, 1 + 2 * s]) + rng.normal(size=X.shape)
    assert best_auc(encoder.transform(of_that_class), s) < budget + 0.04


def test_a_fit_stops_if_held_out_rows_show_a_leak_that_its_estimate_missed(monkeypatch):
    monkeypatch.setattr(selection.CodeSearch, "read", lambda *_: selection.NOTHING)
    with pytest.raises(InputError, match=r"On held-out rows .* more than max_leakage=0.52"):
        fit(*rows(), 8000)


def test_tau_trades_the_task_against_leakage():
    X, y, s = rows()
    z = [fit(X, y, s, tau=tau)[1] for tau in (0, 0.75, 1)]
    assert np.all(np.diff([best_auc(v, s) for v in z]) < -0.04)
    assert np.all(np.diff([accuracy(v, y) for v in z]) < 0)


@pytest.mark.parametrize("given", [{}, {"tau": 0}, {"tau": 0.9}, {"max_leakage": 1}])
def test_z_takes_at_most_n_codes_values(given):
    X, y, s = rows()
    assert n_values(fit(X, y, s, n_codes=3, **given)[1]) == 3


def test_an_attribute_that_is_independent_of_x_changes_nothing():
    X, y, _ = rows()
    coin = np.random.default_rng(1).integers(2, size=len(y))
    np.testing.assert_array_equal(fit(X, y, coin)[1], fit(X, y, coin, tau=0)[1])


def test_classes_that_are_independent_of_s_are_all_kept():
    rng = np.random.default_rng(0)
    y, s = rng.integers(12, size=1500 + NEW), rng.integers(3, size=1500 + NEW)
    X = 4 * rng.normal(size=(12, 8))[y] + rng.normal(size=(3, 8))[s] + rng.normal(size=(len(y), 8))
    _, z = fit(X, y, s, 1500, subjects=np.arange(1500))
    assert best_auc(z, s) < 0.53 < 0.55 < best_auc(fit(X, y, s, 1500, tau=0)[1], s)
    assert accuracy(z, y) > 0.98


def test_too_few_rows_are_a_reason_to_hide():
    aucs = []
    for seed in range(6):
        X, y, s = biased(200 + NEW, seed)
        aucs.append(best_auc(fit(X, y, s, 200)[1], s))
    assert np.mean(aucs) < 0.56 < 0.6 < best_auc(fit(X, y, s, 200, tau=0)[1], s)


def test_a_budget_that_the_rows_cannot_show_brings_a_warning():
    with pytest.warns(InvarepWarning, match=r"too few to show that z keeps max_leakage=0\.505"):
        fit(*rows(), 300, max_leakage=0.505)


def test_copies_of_a_subject_do_not_pass_for_more_rows():
    X, y, s = rows()
    subjects = np.arange(4000) // 4
    _, related = fit(*(np.r_[v[subjects], v[-NEW:]] for v in (X, y, s)), subjects=subjects)
    assert n_values(related) <= 3 < n_values(fit(X, y, s)[1])


def test_where_no_price_can_mix_the_groups_a_rare_code_keeps_the_budget():
    X, y, s = rows()
    with pytest.warns(InvarepWarning, match="only 2 distinct values"):
        _, z = fit(X[:, :1], y, s, max_leakage=0.55)
    assert 0.53 < best_auc(z, s) < 0.565


def confounded(agreement):
    rng = np.random.default_rng(0)
    s = rng.integers(2, size=1500)
    y = np.where(rng.random(1500) < agreement, s, 1 - s)
    return np.column_stack([6 * y, 6 * s]) + rng.normal(size=(1500, 2)), y, s


def test_it_stops_where_only_a_constant_would_do():
    with pytest.raises(InputError, match=r"Only a constant z .* criterion='equalized_odds'"):
        fit(*confounded(1))


def test_a_target_that_is_confounded_with_the_attribute_brings_a_warning():
    with pytest.warns(InvarepWarning) as caught:
        fit(*confounded(0.9))
    assert any("confounded" in (said := str(w.message)) and "odds" in said for w in caught)


def test_columns_that_the_features_cannot_fill_are_zeros():
    X, _, s = rows()
    with pytest.warns(InvarepWarning, match="only 5 of 7 columns"):
        _, z = fit(X, None, s, n_components=7, max_leakage=0.55)
    assert z.any(axis=0).tolist() == [True] * 5 + [False] * 2


@pytest.mark.parametrize(
    "given", [{"max_leakage": 0.4}, {"max_leakage": 52}, {"max_leakage": None}, {"n_codes": 1}]
)
def test_a_setting_that_cannot_be_is_refused(given):
    with pytest.raises(InputError, match=f"{next(iter(given))} cannot be"):
        fit(*rows(), **given)


@pytest.mark.parametrize("n_rows", [4000, 8000])
@pytest.mark.parametrize("given", [{"tau": 0}, {"max_leakage": 0.6}])
def test_leakage_is_what_new_rows_show(n_rows, given):
    X, y, s = rows()
    encoder, z = fit(X, y, s, n_rows, **given)
    low, high = encoder.leakage_.auc_interval
    assert 0.53 < low < best_auc(z, s) < high


def total_variation(z, s):
    codes, s = codes_of(z), s[-NEW:]
    shares = [np.bincount(codes, s == group) / np.sum(s == group) for group in (0, 1)]
    return np.abs(shares[0] - shares[1]).sum() / 2


@pytest.mark.parametrize("budget", [0.52, 0.6])
def test_the_certificate_bounds_the_gap_of_any_model(budget):
    X, y, s = rows()
    encoder, z = fit(X, y, s, 8000, max_leakage=budget)
    assert total_variation(z, s) < encoder.leakage_.certified_gap < total_variation(z, s) + 0.15


def test_the_rows_that_certify_play_no_part_in_the_fit():
    """With the right rows' labels changed, z stays as it was and the certificate alone moves."""
    X, y, s = (values[:6000].copy() for values in rows())
    encoder, z = fit(X, y, s, 6000)
    unmoved = []
    for row in range(12):
        flipped = np.arange(6000) == row
        other, its_z = fit(X, y ^ flipped, s ^ flipped, 6000)
        unmoved.append(np.array_equal(z, its_z))
        if unmoved[-1]:
            assert other.leakage_.certified_gap != encoder.leakage_.certified_gap
        if len(set(unmoved)) == 2:
            break
    assert set(unmoved) == {True, False}


@pytest.mark.parametrize(("n_rows", "given"), [(4000, {}), (8000, {"tau": 0})])
def test_without_a_certificate_the_reason_is_given(n_rows, given):
    found = fit(*rows(), n_rows, **given)[0].leakage_
    assert found.certified_gap is None
    assert ("5,000" if n_rows < 5000 else "continuous") in found.uncertified


def test_exact_values_of_z_cannot_be_looked_up_where_the_target_is_independent_of_s():
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(4000 + NEW, 7))
    y, s = (worth + rng.normal(size=len(X)) > 2 for worth in (X[:, 0] + X[:, 1], 2 * X[:, 2]))

    def lookup_auc(z):
        kinds = np.unique(z, return_inverse=True)[1].ravel()
        odds = np.bincount(kinds[::2], s[-NEW::2] - 0.5, kinds.max() + 1)
        return roc_auc_score(s[-NEW + 1 :: 2], odds[kinds[1::2]])

    assert lookup_auc(fit(X, y, s)[1]) < 0.53 < 0.8 < lookup_auc(fit(X, y, s, tau=0)[1])


def test_the_budget_covers_a_subjects_rows_together():
    rng = np.random.default_rng(0)
    subjects = np.arange(24_000 + NEW) // 16
    s = rng.integers(2, size=subjects[-1] + 1)[subjects]
    X = rng.normal(size=(len(s), 3)) + [1, 0, 0] * s[:, None]
    y = X[:, 0] + X[:, 1] > 0.5

    def pooled_auc(**given):
        z = fit(X, y, s, 24_000, max_leakage=0.55, **given)[1]
        return roc_auc_score(s[-NEW::16], z.reshape(-1, 16).mean(axis=1))

    assert pooled_auc(subjects=subjects[:24_000]) < 0.58 < 0.63 < pooled_auc()


def test_rows_that_stand_for_many_are_all_fitted_and_certify_nothing():
    X, y, s = (values[:6000] for values in rows())
    counts = np.random.default_rng(0).integers(1, 4, 6000)
    encoder = InvariantEncoder(n_features=64).fit(X, y, sensitive_features=s, sample_weight=counts)
    assert encoder.leakage_.certified_gap is None
    assert "without weights" in encoder.leakage_.uncertified


def test_without_a_target_the_free_z_is_linear_in_x():
    """The score of the one constant class is all rounding, and must not pass for a target."""
    X, _, s = rows()
    _, z = fit(X, None, s, 8000, tau=0, n_components=2, regularization=1e-6, n_features=512)
    assert r2(X[-NEW:], z) > 0.999
