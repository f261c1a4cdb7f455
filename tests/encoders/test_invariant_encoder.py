from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score

from invarep import InvarepWarning, InvariantEncoder, KernelEncoder
from tests.samples import biased

pytestmark = pytest.mark.filterwarnings("error", "ignore:The rows are too few to show")
TRAIN, NEW = slice(4000), slice(4000, None)


def encode(X, y, s, n=4000, kind=InvariantEncoder, **parameters):
    """Fit on the first n rows, and transform the others."""
    encoder = kind(tau=1, n_features=64, **parameters)
    return encoder.fit(X[:n], None if y is None else y[:n], sensitive_features=s[:n]).transform(
        X[n:]
    )


def probe(z, s):
    half = len(z) // 2
    trees = HistGradientBoostingClassifier(max_iter=30, max_depth=4).fit(z[:half], s[:half])
    return roc_auc_score(s[half:], trees.predict_proba(z[half:])[:, 1])


def accuracy(z, y):
    return LogisticRegression().fit(z, y).score(z, y)


def test_equal_means_and_different_spreads_leak_through_the_closed_form_alone():
    rng = np.random.default_rng(0)
    s, signal = rng.integers(2, size=10_000), rng.normal(size=(10_000, 2))
    X = np.column_stack([signal[:, 0] * (0.3 + 2.7 * s), signal[:, 1]])
    y = X[:, 0] + X[:, 1] + rng.normal(size=10_000)
    closed = encode(X, y, s, kind=KernelEncoder, target_kernel="linear")
    refined = encode(X, y, s)
    assert min(probe(X[NEW], s[NEW]), probe(closed, s[NEW])) > 0.7
    assert probe(refined, s[NEW]) < 0.55
    assert np.corrcoef(refined[:, 0], y[NEW])[0, 1] > 0.55


def r2(z, values):
    return LinearRegression().fit(z, values).score(z, values)


@pytest.mark.parametrize("target", ["classes", "numbers", "none"])
def test_several_columns_keep_the_task_and_hide_s(target):
    """Of the five columns of X, four dimensions are independent of s."""
    X, _, s = biased(14_000)
    new = slice(8000, None)  # from 4,000, kernel probes still read 0.57
    classes, numbers = np.digitize(X[:, 0] + 2 * X[:, 1], [-1.5, 0, 1.5]), X[:, :2] + X[:, 3:]
    y, kept, score, least = {
        "classes": (classes, classes, accuracy, 0.65),
        "numbers": (numbers, numbers, r2, 0.85),  # 0.9 is possible
        "none": (None, X, r2, 0.7),  # 0.8 is possible
    }[target]
    fits = [encode(X, y, s, 8000, n_components=4, random_state=seed) for seed in range(2)]

    def mean(measure, values):  # a single fit's figures move by 0.01 with the rounding of BLAS
        return np.mean([measure(z, values[new]) for z in fits])

    for z in fits:
        np.testing.assert_allclose(np.cov(z.T), np.eye(4), atol=0.15)
    assert mean(probe, s) < 0.55 < 0.8 < probe(X[new], s[new])
    assert mean(score, kept) > least
    assert mean(r2, X) > 0.3  # the target alone accounts for 0.2 of X, and a spare column adds


def test_a_table_of_categories_cannot_be_looked_up_by_the_exact_value_of_z():
    X, y, s = biased(12_000)
    X = np.digitize(X[:, :4], [-0.7, 0, 0.7]).astype(str)
    encoder = InvariantEncoder(n_features=64).fit(X[TRAIN], y[TRAIN], sensitive_features=s[TRAIN])
    unrounded = replace(encoder._model, spacing=0).apply(X[NEW])
    z = encoder.transform(X[NEW])
    assert probe(z, s[NEW]) < 0.56 < 0.7 < probe(unrounded, s[NEW])
    assert accuracy(z, y[NEW]) > accuracy(unrounded, y[NEW]) - 0.01


def test_kinds_of_row_that_no_rounding_hides_bring_a_warning():
    X, y, s = biased(6000)
    X = np.digitize(X[:, :4], [-0.5, 0.5]).astype(str)
    with pytest.warns(InvarepWarning, match="Probes still read"):
        InvariantEncoder(n_components=6, n_features=64).fit(X, y, sensitive_features=s)


def test_a_continuous_attribute():
    X, y, _ = biased(10_000)
    age = X[:, 0] + X[:, 2]
    z = encode(X, y, age)
    for cut in (-1, 0, 1):
        assert probe(z, age[NEW] > cut) < 0.55 < 0.95 < probe(X[NEW], age[NEW] > cut)
    assert accuracy(z, y[NEW]) > 0.7


def test_equalized_odds_hides_s_within_classes_and_not_across_them():
    rng = np.random.default_rng(0)
    s = rng.integers(2, size=16_000)
    y = (rng.random(16_000) < 0.15 + 0.7 * s).astype(int)
    X = np.column_stack([3 * y + 1.5 * s, 2 * s]) + rng.normal(size=(16_000, 2))
    z, y, s = encode(X, y, s, 8000, criterion="equalized_odds"), y[8000:], s[8000:]
    for label in (0, 1):
        rows = y == label
        assert probe(z[rows], s[rows]) < 0.56 < 0.9 < probe(X[8000:][rows], s[rows])
    assert probe(z, s) > 0.7
    assert accuracy(z, y) > 0.85


def test_tau_trades_the_task_against_leakage():
    X, y, s = biased(10_000)
    encoders = [InvariantEncoder(tau, n_features=32) for tau in (0, 0.6, 1)]
    z = [e.fit(X[TRAIN], y[TRAIN], sensitive_features=s[TRAIN]).transform(X[NEW]) for e in encoders]
    assert np.all(np.diff([probe(v, s[NEW]) for v in z]) < -0.02)
    assert np.all(np.diff([accuracy(v, y[NEW]) for v in z]) < 0)


@pytest.mark.parametrize(("n_rows", "n_components"), [(120, 1), (400, 16)])
def test_too_few_rows_bring_a_warning(n_rows, n_components):
    X, y, s = biased(n_rows)
    with pytest.warns(InvarepWarning, match="too few|Probes still read"):
        InvariantEncoder(n_components=n_components).fit(X, y, sensitive_features=s)


def test_columns_that_could_only_leak_are_zeros():
    X, _, s = biased(4000)
    with pytest.warns(InvarepWarning, match="only 4 of 5 columns"):
        z = InvariantEncoder(n_components=5, kernel="linear").fit_transform(X, sensitive_features=s)
    assert not z[:, 4].any()
    assert probe(z, s) < 0.55 < 0.8 < probe(X, s)


def test_an_attribute_that_is_independent_of_x_changes_nothing():
    X, y, _ = biased(1000)
    coin = np.random.default_rng(1).integers(2, size=1000)
    free, strict = (InvariantEncoder(tau, n_features=32) for tau in (0, 1))
    z = [encoder.fit_transform(X, y, sensitive_features=coin) for encoder in (free, strict)]
    np.testing.assert_array_equal(*z)


def test_leakage_is_what_new_rows_show_and_only_a_strict_fit_warns_of_it():
    X, y, s = biased(8000)
    encoder = InvariantEncoder(0, n_features=32).fit(
        X[TRAIN], y[TRAIN], sensitive_features=s[TRAIN]
    )
    low, high = encoder.leakage_.auc_interval
    assert 0.55 < low < roc_auc_score(s[NEW], encoder.transform(X[NEW])[:, 0]) < high


def test_a_target_that_is_confounded_with_the_attribute_brings_a_warning():
    rng = np.random.default_rng(0)
    s = rng.integers(2, size=1500)
    y = np.where(rng.random(1500) < 0.95, s, 1 - s)
    X = np.column_stack([2 * y, 2 * s]) + rng.normal(size=(1500, 2))
    with pytest.warns(InvarepWarning) as caught:
        InvariantEncoder(n_features=32).fit(X, y, sensitive_features=s)
    assert any(
        "confounded" in str(w.message) and "equalized_odds" in str(w.message) for w in caught
    )
