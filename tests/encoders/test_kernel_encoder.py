import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from invarep import InputError, InvarepWarning, KernelEncoder
from invarep.metrics import dep
from tests.references import (
    delta_gram,
    dense_theorem_5,
    gaussian_gram,
    same_up_to_sign,
    standardised,
)
from tests.samples import biased

EXACT = {"kernel": "exact", "bandwidth": 1.2, "regularization": 1e-3, "min_group_size": 0}
FIXED = {"n_features": 40, "regularization": 1e-3, "dtype": "float64", "min_group_size": 0}


@given(st.integers(0, 1000), st.floats(0, 0.95))
def test_classes_equal_the_dense_theorem_5(seed, tau):
    rng = np.random.default_rng(seed)
    X = standardised(rng.normal(size=(60, 3)))
    y, s = np.digitize(X[:, 0], [-0.5, 0.5]), X[:, 0] + rng.normal(size=60) > 0
    encoder = KernelEncoder(tau, **EXACT).fit(X, y, sensitive_features=s)
    values, z = dense_theorem_5(gaussian_gram(X, X, 1.2), delta_gram(y), delta_gram(s), tau, 1e-3)
    assert encoder.n_components_ == np.sum(values > 1e-10) == 2
    np.testing.assert_allclose(encoder.eigenvalues_, values[:2], atol=1e-8, rtol=0)
    assert same_up_to_sign(encoder.transform(X), z[:, :2], 1e-8)


@pytest.mark.parametrize("mixed", [False, True])
def test_continuous_labels_equal_the_dense_theorem_5(mixed):
    rng = np.random.default_rng(0)
    X = standardised(rng.normal(size=(70, 3)))
    y, age = (standardised(v + rng.normal(size=v.shape) / 3) for v in (X[:, :2], X[:, 1:2]))
    s, Ks = {"age": age[:, 0]}, gaussian_gram(age, age, 0.8)
    if mixed:
        s["sex"] = X[:, 2] > 0
        Ks = delta_gram(s["sex"]) * (1 + Ks)
    encoder = KernelEncoder(
        0.4, n_components=3, target_bandwidth=2, sensitive_bandwidth=0.8, **EXACT
    )
    encoder.fit(X, y, sensitive_features=pd.DataFrame(s))
    values, z = dense_theorem_5(gaussian_gram(X, X, 1.2), gaussian_gram(y, y, 2), Ks, 0.4, 1e-3)
    np.testing.assert_allclose(encoder.eigenvalues_, values[:3], atol=1e-8, rtol=0)
    assert same_up_to_sign(encoder.transform(X), z[:, :3], 1e-8)


def test_the_eigenvalues_are_the_objective_in_the_public_measure():
    X, y, s = biased(500)
    encoder = KernelEncoder(0.3, **FIXED).fit(X, y, sensitive_features=s)
    z = encoder.transform(X)
    assert encoder.eigenvalues_.sum() == pytest.approx(0.7 * dep(z, y) - 0.3 * dep(z, s))
    assert np.corrcoef(z[:, 0], y)[0, 1] > 0.3


def mean_gap(z, s):
    return np.ptp([z[s == group].mean() for group in np.unique(s)])


@pytest.mark.parametrize(
    ("criterion", "equal_in"),
    [("demographic_parity", "all"), ("equalized_odds", "01"), ("equal_opportunity", "0")],
)
def test_tau_1_equalises_the_means_that_the_criterion_names_and_no_others(criterion, equal_in):
    X, y, s = biased(2000)
    s = s + 2 * (y * X[:, 3] + (1 - y) * X[:, 4] > 0)
    encoder = KernelEncoder(1, criterion=criterion, favorable_label=0, **FIXED)
    z = encoder.fit_transform(X, y, sensitive_features=s)
    for name, rows in {"all": y >= 0, "0": y == 0, "1": y == 1}.items():
        assert (mean_gap(z[rows], s[rows]) < 1e-9) == (name in equal_in)


def test_several_columns_are_their_intersection_and_codes_are_not_magnitudes():
    X, y, s = biased(600)
    other = np.digitize(X[:, 3], [-0.5, 0.5])
    both, coded = np.column_stack([s, other]), np.array([7, 100, -3, 0, 2, 9])[3 * s + other]
    z = [KernelEncoder(**FIXED).fit_transform(X, y, sensitive_features=v) for v in (both, coded)]
    np.testing.assert_allclose(*z, atol=1e-9)


def test_a_small_group_is_named_and_left_out_of_the_constraint():
    X, y, s = biased(1000)
    s = np.where(np.argsort(np.argsort(X[:, 1])) < 10, "few", s)
    with pytest.warns(InvarepWarning, match="fewer than 30 training rows.*'few'"):
        z = KernelEncoder(1, dtype="float64").fit_transform(X, y, sensitive_features=s)
    assert mean_gap(z[s != "few"], s[s != "few"]) < 1e-9 < 1 < mean_gap(z, s)


def test_with_tau_equals_a_fit_and_leaves_the_original_alone():
    X, y, s = biased(400)
    first, fresh = (
        KernelEncoder(t, n_features=32).fit(X, y, sensitive_features=s) for t in (0, 0.8)
    )
    before, moved = first.transform(X), first.with_tau(0.8)
    assert (first.tau, moved.tau) == (0, 0.8)
    np.testing.assert_array_equal(moved.transform(X), fresh.transform(X))
    np.testing.assert_array_equal(first.transform(X), before)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("tau", [0.5, 0.9, 1])
def test_when_s_is_y_nothing_is_left(tau, dtype):
    X, y, _ = biased(300)
    with pytest.warns(InvarepWarning, match="column of zeros"):
        z = KernelEncoder(tau, dtype=dtype).fit_transform(X, y, sensitive_features=1 - y)
    np.testing.assert_array_equal(z, np.zeros((300, 1)))


def test_rounding_in_float32_adds_no_component():
    X, _, s = biased(3000)
    y = np.digitize(X[:, 1], [-1, 0, 1])
    encoder = KernelEncoder(regularization=1e-6).fit(X, y, sensitive_features=s)
    assert {encoder.with_tau(tau).n_components_ for tau in (0, 0.5, 0.999999, 1)} == {3}


def test_more_components_than_features_are_refused():
    X, y, s = biased(100)
    with pytest.raises(InputError, match="only 5 features"):
        KernelEncoder(n_components=6, kernel="linear").fit(X, y, sensitive_features=s)


@pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
@pytest.mark.parametrize("criterion", ["demographic_parity", "equalized_odds", "equal_opportunity"])
def test_partial_fit_equals_fit_when_classes_and_groups_arrive_late(criterion):
    X, _, s = biased(900)
    y, s = np.array(["c", "a", "b"])[np.digitize(X[:, 1], [-0.5, 0.5])], s - (X[:, 3] > 1)
    parameters = {"kernel": "linear", "regularization": 0, "criterion": criterion}
    parameters["favorable_label"] = "c"
    whole = KernelEncoder(**parameters).fit(X, y, sensitive_features=s)
    streamed = KernelEncoder(**parameters)
    for rows in np.array_split(np.lexsort((s, y))[::-1], 9):
        streamed.partial_fit(X[rows], y[rows], sensitive_features=s[rows])
    np.testing.assert_allclose(streamed.transform(X), whole.transform(X), atol=1e-8)


def test_partial_fit_goes_on_from_fit_with_the_same_feature_map():
    X, y, s = biased(1000)
    first, rest = slice(400), slice(400, None)
    a = KernelEncoder(**FIXED).fit(X[first], y[first], sensitive_features=s[first])
    b = KernelEncoder(**FIXED).partial_fit(X[first], y[first], sensitive_features=s[first])
    before = a.transform(X)
    for encoder in (a, b):
        encoder.partial_fit(X[rest], y[rest], sensitive_features=s[rest])
    np.testing.assert_allclose(a.transform(X), b.transform(X), atol=1e-10)
    assert np.abs(a.transform(X) - before).max() > 0.05


def test_a_refused_batch_leaves_the_encoder_as_it_was():
    X, y, s = biased(300)
    encoder = KernelEncoder(**FIXED).partial_fit(X, y, sensitive_features=s)
    before = encoder.transform(X)
    with pytest.raises(InputError, match="missing"):
        encoder.partial_fit(X, y, sensitive_features=np.where(s, np.nan, 0))
    with pytest.raises(InputError, match="changed type"):
        encoder.partial_fit(X, y.astype(str), sensitive_features=s)
    np.testing.assert_array_equal(encoder.transform(X), before)
