"""Every estimator on input as it comes: the right answer, or a clear error."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array

from invarep import (
    FairClassifier,
    InputError,
    InvarepWarning,
    InvariantEncoder,
    KernelEncoder,
    audit,
    leakage,
)
from tests.samples import ESTIMATORS, biased, output, small

X, y, s = biased(400)
each_estimator = pytest.mark.parametrize("kind", ESTIMATORS)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:These groups")


def columns():
    return {
        "amount": [None if i % 17 == 0 else value for i, value in enumerate(X[:, 0].tolist())],
        "job": [None if v > 1.5 else "abc"[int(v > 0) + int(v > 1)] for v in X[:, 1]],
        "owner": (X[:, 2] > 0).tolist(),
        "since": [dt.date(2020, 1, 1) + dt.timedelta(int(300 * v)) for v in X[:, 3]],
        "^odd.*$": np.digitize(X[:, 4], [-1, 0, 1]).tolist(),
    }


@each_estimator
def test_pandas_and_polars_frames_give_one_result(kind):
    plain = pd.DataFrame(columns())
    typed = plain.astype({"job": "category", "amount": "Float64", "since": "datetime64[ns]"})
    frames = [pl.DataFrame(columns()), plain, typed, plain.astype(object)]
    results = [output(small(kind).fit(f, y, sensitive_features=s), frames[0]) for f in frames]
    for result in results[1:]:
        np.testing.assert_allclose(result, results[0], atol=1e-6)


@each_estimator
def test_columns_are_matched_by_name_and_a_row_does_not_depend_on_its_company(kind):
    frame = pd.DataFrame(columns())
    model = small(kind).fit(frame, y, sensitive_features=s)
    expected = output(model, frame)
    shuffled = frame[frame.columns[::-1]].assign(extra=[[1]] * len(frame))
    np.testing.assert_array_equal(output(model, shuffled), expected)
    alone = [
        output(model, pd.DataFrame({k: v[i : i + 1] for k, v in columns().items()}))
        for i in range(20)
    ]
    np.testing.assert_allclose(np.concatenate(alone), expected[:20], atol=1e-10)
    assert len(output(model, frame[:0])) == 0
    with pytest.raises(InputError, match="lacks the feature columns 'job'"):
        output(model, frame.drop(columns="job"))
    with pytest.raises(InputError, match=r"'amount' held numbers in fit.*'many'"):
        output(model, frame.assign(amount="many"))


@pytest.mark.parametrize(
    "use",
    [
        lambda a: small(KernelEncoder).fit(pd.DataFrame(X), y, sensitive_features=a),
        lambda a: small(KernelEncoder).fit(X, y, sensitive_features={"a": a, "b": pd.Series(y)}),
        lambda a: small(FairClassifier).fit(X, y, sensitive_features=s).score(pd.DataFrame(X), a),
        lambda a: audit(pd.Series(y), y, sensitive_features=a),
        lambda a: leakage(pd.Series(X[:, 0]), sensitive_features=a),
    ],
    ids=["fit", "dict", "score", "audit", "leakage"],
)
def test_a_series_in_another_order_than_the_rows_is_refused(use):
    with pytest.raises(InputError, match="have the same pandas index in different orders"):
        use(pd.Series(s).sort_values())
    use(pd.Series(s, index=np.arange(400) + 1))


def test_frames_may_have_indexes_of_different_kinds():
    frame = pd.DataFrame(X, index=pd.MultiIndex.from_arrays([y, np.arange(400)]))
    z = [
        small(KernelEncoder).fit_transform(frame, y, sensitive_features=v)
        for v in (s, pd.Series(s))
    ]
    np.testing.assert_array_equal(*z)


def test_an_unseen_category_is_counted():
    frame = pd.DataFrame(columns())
    model = small(KernelEncoder).fit(frame, y, sensitive_features=s)
    with pytest.warns(InvarepWarning, match=r"3 in 'job' \(such as 'new'\)"):
        assert np.isfinite(model.transform(frame[:3].assign(job="new"))).all()


def test_marked_codes_are_categories_whether_they_come_as_integers_floats_or_text():
    codes = np.digitize(X[:, 1], [-1, 0, 1])
    as_text = small(KernelEncoder).fit(
        pl.DataFrame({"a": X[:, 0], "b": codes.astype(str)}), y, sensitive_features=s
    )
    array = np.column_stack([X[:, 0], codes])
    marked = small(KernelEncoder, categorical_features=[1]).fit(array, y, sensitive_features=s)
    np.testing.assert_allclose(marked.transform(array), as_text.transform(array), atol=1e-6)
    with pytest.raises(InputError, match="Did you mean 'job'"):
        KernelEncoder(categorical_features=["jbo"]).fit(
            pl.DataFrame(columns()), y, sensitive_features=s
        )


def test_a_column_of_many_levels_keeps_the_frequent_ones():
    level = np.where(X[:, 1] > 1, "common", np.arange(400).astype(str))
    frame = pl.DataFrame({"a": X[:, 0], "level": level})
    model = small(KernelEncoder, categorical_features="level").fit(frame, y, sensitive_features=s)
    common, rare, new = (
        model.transform(pl.DataFrame({"a": 0.0, "level": value}))
        for value in ("common", "0", "new")
    )
    assert common != rare == new


def test_a_tensor_is_an_array():
    torch = pytest.importorskip("torch")
    tensors = torch.tensor(X, requires_grad=True), torch.tensor(y)
    model = small(KernelEncoder).fit(*tensors, sensitive_features=torch.tensor(s))
    expected = small(KernelEncoder).fit_transform(X, y, sensitive_features=s)
    np.testing.assert_array_equal(model.transform(tensors[0]), expected)


@pytest.mark.parametrize("kernel", ["tabular", "gaussian", "linear", "exact"])
@pytest.mark.parametrize("change", [lambda v: v + 1e9, lambda v: v * 1e-9, lambda v: v * 1e200])
def test_the_unit_of_a_column_does_not_matter(kernel, change):
    changed = np.column_stack([change(X[:, 0]), X[:, 1:]])
    z = [
        small(KernelEncoder, kernel=kernel).fit_transform(v, y, sensitive_features=s)
        for v in (X, changed)
    ]
    np.testing.assert_allclose(*z, atol=1e-3)


@pytest.mark.parametrize("gamma", ["auto", 0])
def test_constant_empty_and_duplicated_columns_change_nothing_of_a_linear_fit(gamma):
    padded = np.column_stack([X, X[:, 0], np.full(400, 7.0), np.full(400, np.nan)])
    encoder = KernelEncoder(kernel="linear", regularization=gamma)
    z = [encoder.fit_transform(v, y, sensitive_features=s)[:, 0] for v in (X, padded)]
    assert np.corrcoef(z)[0, 1] > 0.999


@pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
@each_estimator
@pytest.mark.parametrize(
    "case",
    [
        (np.ones((400, 2)), y, s),
        (np.random.default_rng(0).normal(size=(40, 300)), y[:40], s[:40]),
        (X, y, y),
        (X[:2], [0, 1], [0, 1]),
        (np.where(X > 3, 1e300, X), y, s),
        (X, y, np.column_stack([s, X[:, 2]])),
    ],
    ids=["constant", "wide", "s is y", "two rows", "outliers", "mixed s"],
)
def test_degenerate_problems_give_finite_results(kind, case):
    model = small(kind, min_group_size=1).fit(case[0], case[1], sensitive_features=case[2])
    assert np.isfinite(output(model, case[0])).all()


@pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
@each_estimator
def test_features_that_are_the_attribute_give_a_finite_result_or_stop_an_encoder_that_hides(kind):
    model, same = small(kind, min_group_size=1), np.column_stack([s, s])
    if kind is InvariantEncoder:
        with pytest.raises(InputError, match="Only a constant z would keep max_leakage"):
            model.fit(same, y, sensitive_features=s)
    else:
        assert np.isfinite(output(model.fit(same, y, sensitive_features=s), same)).all()


@each_estimator
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": np.where(X[5, 2] == X, np.inf, X)}, "'x2' contains infinity"),
        ({"X": X[:, 0]}, "Reshape your data"),
        ({"X": csr_array(X)}, "sparse"),
        ({"X": {"a": 1.0}}, "Make a frame"),
        ({"X": [{"a": 1.0}]}, "Make a frame"),
        ({"X": X[:0], "y": y[:0], "sensitive_features": s[:0]}, "nothing to fit"),
        ({"y": np.zeros(400)}, "one class"),
        ({"y": y[1:]}, "X has 400, y has 399"),
        ({"y": np.where(np.arange(400) < 3, np.nan, y)}, "y is missing .* in 3 rows"),
        ({"y": np.where(y, np.inf, 0)}, "y contains infinity"),
        ({"sensitive_features": ["a"] * 400}, "one group"),
        ({"sensitive_features": [None] * 400}, "is missing .* in 400 rows"),
        ({"sensitive_features": None}, "sensitive_features is None"),
        ({"sensitive_features": "sex"}, r"as in frame\['sex'\]"),
        ({"sample_weight": -np.ones(400)}, "negative"),
        ({"sample_weight": np.zeros(400)}, "weight is zero"),
    ],
)
def test_bad_data_is_refused_with_its_cause(kind, changes, message):
    with pytest.raises(InputError, match=message):
        small(kind).fit(**{"X": X, "y": y, "sensitive_features": s} | changes)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_rows_with_no_attribute_stop_an_encoder_and_teach_a_predictor(kind):
    expected = pytest.warns(InvarepWarning, match="2 training rows have no sensitive attribute")
    if hasattr(kind, "transform"):
        expected = pytest.raises(InputError, match=r"is missing .* in 2 rows")
    with expected:
        small(kind).fit(X, y, sensitive_features=[None, *"ab" * 199, None])


def test_one_row_is_spoken_of_as_one():
    first, model = np.arange(400) == 0, small(FairClassifier, allow_missing_target=True)
    with pytest.warns(InvarepWarning, match="^1 training row has no sensitive attribute"):
        model.fit(X, y, sensitive_features=np.where(first, np.nan, s))
    with pytest.warns(InvarepWarning, match="^1 training row has no outcome"):
        model.fit(X, np.where(first, np.nan, y), sensitive_features=s)
    with pytest.raises(InputError, match=r"^1 sample weight is negative"):
        model.fit(X, y, sensitive_features=s, sample_weight=np.where(first, -1, 1))
    with pytest.raises(InputError, match="infinity in 1 row of"):
        model.fit(X, np.where(first, np.inf, y), sensitive_features=s)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (KernelEncoder(1.1), "tau cannot be 1.1"),
        (KernelEncoder(np.nan), "tau cannot be nan"),
        (InvariantEncoder(-0.1), "between 0 and 1"),
        (KernelEncoder(n_components=0), "n_components cannot be 0"),
        (KernelEncoder(kernel="gausian"), "Did you mean 'gaussian'"),
        (KernelEncoder(bandwidth=0), "positive number"),
        (KernelEncoder(regularization="none"), "or 'auto'"),
        (KernelEncoder(dtype=int), "dtype cannot be"),
        (KernelEncoder(criterion="equalized_odds", target_type="continuous"), "needs class labels"),
        (KernelEncoder(random_state=-1), "random_state cannot be -1"),
        (KernelEncoder(random_state="0"), "random_state cannot be '0'"),
        (KernelEncoder(sensitive_type=["auto"] * 2), "2 types were given for 1 column\\."),
        (KernelEncoder(categorical_features=[True]), "mask of 1 value for 5 columns"),
        (FairClassifier(5), "max_gap cannot be 5"),
        (FairClassifier(favorable_label="yes"), "'yes' is not a class"),
        (FairClassifier(class_weight={2: 1}), "2, which is not a class"),
        (FairClassifier(base_score=[0, 1, 2]), "names 3 columns for 2 classes"),
    ],
)
def test_bad_parameters_are_refused_with_a_remedy(estimator, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(X, y, sensitive_features=s)


@pytest.mark.parametrize(
    ("estimator", "shape", "n_classes", "n_groups", "message"),
    [
        (KernelEncoder(kernel="exact"), (20_001, 2), 2, 2, "limit of 20,000.*kernel='gaussian'"),
        (KernelEncoder(n_features=8_193), (10, 2), 2, 2, "limit of 8,192"),
        (KernelEncoder(kernel="linear"), (10, 8_193), 2, 2, "limit of 8,192"),
        (FairClassifier(), (3_000, 2), 1_001, 2, "1,001 classes"),
        (FairClassifier(), (3_000, 2), 2, 1_001, "1,001 groups"),
        (FairClassifier(criterion="equalized_odds"), (3_000, 2), 100, 101, "limit of 8,192"),
        (FairClassifier(), (10, 20_001), 2, 2, "20,001 columns"),
    ],
)
def test_limits_are_refused(estimator, shape, n_classes, n_groups, message):
    y, s = ((np.arange(shape[0]) % n).astype(str) for n in (n_classes, n_groups))
    with pytest.raises(InputError, match=message):
        estimator.fit(np.zeros(shape), y, sensitive_features=s)


def test_flags_and_weights_may_come_as_numpy_and_pandas_give_them():
    X, y, s = biased(600)
    weights = 1 + np.abs(X[:, 0])
    plain, other = (
        FairClassifier(kernel="linear", intersections=flag)
        .fit(X, y, sensitive_features=s, sample_weight=given)
        .predict_proba(X)
        for flag, given in ((True, weights), (np.True_, pd.DataFrame(weights)))
    )
    np.testing.assert_array_equal(plain, other)


@pytest.mark.parametrize(
    "given", [{"bandwidth": np.ones(2)}, {"sensitive_type": None}, {"categorical_features": 1.5}]
)
def test_a_parameter_of_the_wrong_type_is_an_input_error(given):
    X, y, s = biased(100)
    with pytest.raises(InputError, match=r"cannot be|not a column"):
        FairClassifier(**given).fit(X, y, sensitive_features=s)
