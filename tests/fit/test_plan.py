import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import r2_score

from invarep import FairClassifier, FairRegressor, InputError, InvarepWarning, KernelEncoder
from tests.samples import biased, rate_gap, small

pytestmark = pytest.mark.filterwarnings("error:The target")

X, y, s = biased(3000)
rng = np.random.default_rng(1)
worth = X[:, 0] + X[:, 1] + rng.normal(size=len(X))


def explained(target):
    model = small(FairRegressor, max_gap=None).fit(X, target, sensitive_features=s)
    return r2_score(worth, model.predict(X))


@pytest.mark.parametrize("code", [9999, -99, 1e30])
def test_one_wild_target_is_capped_and_named(code):
    with pytest.warns(InvarepWarning, match=r"values such as.*few"):
        assert explained(np.append(worth[:-1], code)) > explained(worth) - 0.01


def test_a_code_in_many_targets_stops_the_fit():
    with pytest.raises(InputError, match=r"values such as 999,.*remove those rows"):
        explained(np.append(worth[:-200], [999] * 200))


@pytest.mark.parametrize(
    "amounts",
    [
        np.exp(worth),
        np.exp(worth) * (worth > 2),
        worth > 3,
        worth + 1000 * (X[:, 0] > 1.6),
        (worth + 100) * (X[:, 2] < 1.6),
        np.array([1, 7, 30, 365])[np.digitize(worth, [-1, 1, 3.5])],
        np.where(worth > 4, 100, np.exp(worth / 4)),
        np.exp(worth) * np.where(worth == worth.max(), 10, 1),
    ],
    ids=["skewed", "mostly zero", "rare", "second mode", "some zeros", "tiers", "a limit", "tail"],
)
def test_skewed_amounts_are_left_as_they_are(amounts):
    model = small(FairRegressor, max_gap=None).fit(X, amounts * 1.0, sensitive_features=s)
    assert model.predict(X).mean() == pytest.approx(amounts.mean(), rel=0.1)


@pytest.mark.parametrize("kind", [FairClassifier, FairRegressor, KernelEncoder])
def test_numbers_that_act_as_codes_stop_the_fit_until_their_type_is_given(kind):
    district = rng.permutation(40)[np.argsort(np.argsort(X[:, 0] + X[:, 2])) // 75]
    with pytest.raises(InputError, match=r"may be codes.*sensitive_type='categorical'"):
        small(kind).fit(X, y, sensitive_features=district)
    small(kind, sensitive_type="continuous").fit(X, y, sensitive_features=district)


@pytest.mark.parametrize(
    "effect",
    [lambda v: 0 * v, lambda v: v / 15, lambda v: (v / 15 - 3) ** 2, lambda v: 4.0 * (v == 18)],
    ids=["none", "straight", "curved", "the least value apart"],
)
def test_whole_numbers_that_act_as_a_quantity_need_no_name(effect):
    years = rng.integers(18, 75, len(X))
    shifted = X + effect(years)[:, None] * [1, 0, 0, 1, 0]
    model = small(FairClassifier).fit(shifted, y, sensitive_features=years)
    assert rate_gap(model.predict(shifted), years // 26) < 0.1


def test_a_pandas_category_of_numbers_is_a_category_in_every_role():
    codes = rng.integers(30, size=len(X))
    category, text = pd.Series(codes, dtype="category"), pd.Series(codes).astype(str)
    few = pd.Series(codes % 4, dtype="category")
    z = [
        small(KernelEncoder).fit_transform(
            pd.DataFrame({"a": X[:, 0], "b": b, "c": c}), b, sensitive_features=s
        )
        for b, c in ((category, few), (text, few.astype(str)))
    ]
    np.testing.assert_allclose(*z, atol=1e-6)
    shifted = X + 2 * (codes % 2)[:, None]
    predicted = [
        small(FairClassifier, reference_group=3)
        .fit(shifted, y, sensitive_features=a)
        .predict(shifted)
        for a in (category, text)
    ]
    np.testing.assert_array_equal(*predicted)
    assert small(FairClassifier).fit(X, category, sensitive_features=s).classes_.tolist() == [
        *range(30)
    ]


@pytest.mark.parametrize("kind", [FairClassifier, KernelEncoder])
def test_a_fit_that_would_leave_most_rows_unconstrained_stops(kind):
    site = np.where(np.arange(3000) < 600, s, 2 + np.arange(3000) // 20).astype(str)
    with pytest.raises(InputError, match=r"most rows.*min_group_size"):
        small(kind).fit(X, y, sensitive_features=site)
    with pytest.warns(InvarepWarning, match="left out of the constraint"):
        small(kind).fit(X[:700], y[:700], sensitive_features=site[:700])


def test_and_names_the_option_for_a_quantity_of_few_values():
    schooling = np.arange(300) % 15
    with pytest.raises(InputError, match="a quantity, pass sensitive_type='continuous'"):
        small(FairClassifier).fit(X[:300], y[:300], sensitive_features=schooling)


@pytest.mark.parametrize(("noise", "is_exact"), [(0, True), (1, False)])
def test_a_tuned_gamma_too_small_for_float32_gets_float64(noise, is_exact):
    target = np.sin(X[:, 0]) + noise * rng.normal(size=len(X))
    tuned, double = (
        KernelEncoder(kernel="gaussian", n_features=128, dtype=dtype).fit(
            X[:, :2], target, sensitive_features=s
        )
        for dtype in ("auto", "float64")
    )
    assert (tuned.regularization_ < 1e-6) == is_exact
    assert np.array_equal(tuned.transform(X[:, :2]), double.transform(X[:, :2])) == is_exact


@pytest.mark.filterwarnings("error::invarep.InvarepWarning")
@pytest.mark.parametrize("kernel", ["tabular", "gaussian", "linear", "exact"])
@pytest.mark.parametrize("begin", ["fit", "partial_fit"])
def test_partial_fit_learns_the_categories_that_come_late(kernel, begin):
    late, draws = np.arange(1500) >= 500, np.random.default_rng(0).integers(3, size=(2, 1500))
    job = np.where(late, np.array(["cook", "zookeeper", "nurse"])[draws[0]], "nurse")
    job = np.where(np.arange(1500) % 7, job, None)
    shift = np.where(late, np.array(["day", "night", None])[draws[1]], "day")
    frame = pd.DataFrame({"a": X[:1500, 1], "b": np.exp(X[:1500, 2]), "job": job, "shift": shift})
    target = frame["a"] + 2.0 * (job == "cook") - 2.0 * (job == "zookeeper") + pd.isna(shift)
    noisy, group = target + X[:1500, 3], np.arange(1500) % 2
    encoder = KernelEncoder(0, kernel=kernel, n_features=128, target_kernel="linear")
    getattr(encoder, begin)(frame[~late], noisy[~late], sensitive_features=group[~late])
    if kernel == "exact":
        with pytest.raises(InputError, match=r"new categories.*kernel='gaussian'"):
            encoder.partial_fit(frame[late], noisy[late], sensitive_features=group[late])
        return
    encoder.partial_fit(frame[late], noisy[late], sensitive_features=group[late])
    assert np.corrcoef(encoder.transform(frame)[:, 0], target)[0, 1] > 0.95
    if kernel == "linear":
        whole = clone(encoder).set_params(regularization=encoder.regularization_)
        z = whole.fit_transform(frame, noisy, sensitive_features=group)
        np.testing.assert_allclose(encoder.transform(frame), z, atol=0.01)


def test_but_not_one_that_too_few_rows_have():
    frame = pd.DataFrame({"a": X[:, 0], "job": ["nurse", "clerk"] * 1499 + ["spy"] * 2})
    encoder = small(KernelEncoder).partial_fit(frame[:900], y[:900], sensitive_features=s[:900])
    with pytest.warns(InvarepWarning, match="2 in 'job'"):
        encoder.partial_fit(frame[900:], y[900:], sensitive_features=s[900:])


def test_partial_fit_stops_at_a_fill_value_that_would_outweigh_the_earlier_batches():
    encoder = KernelEncoder(kernel="linear").partial_fit(X, y, sensitive_features=s)
    before = encoder.transform(X)
    with pytest.raises(InputError, match="'x1' has a value so far out"):
        encoder.partial_fit(np.where(X[5, 1] == X, 1e20, X), y, sensitive_features=s)
    np.testing.assert_array_equal(encoder.transform(X), before)


def test_a_table_of_names_alone_has_nothing_to_learn_from():
    names = pd.DataFrame({"name": [f"person {row}" for row in range(len(y))]})
    with pytest.raises(InputError, match="nothing to learn from: no value of 'name'"):
        FairClassifier().fit(names, y, sensitive_features=s)
