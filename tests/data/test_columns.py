import io
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from invarep import FairClassifier, InputError, InvarepWarning, KernelEncoder, load, save
from tests.samples import biased, small

pytestmark = pytest.mark.filterwarnings(
    "error::invarep.InvarepWarning", "ignore:.*gives the target away"
)


def table(n, seed):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "age": rng.normal(40, 10, n),
            "income": np.where(rng.random(n) < 0.1, None, rng.lognormal(10, 1.5, n)).tolist(),
            "gains": rng.lognormal(5, 1, n) * (rng.random(n) < 0.08),
            "flag": rng.random(n) < 0.01,
            "day": [date(2020 + seed, 1, 1) + timedelta(int(d)) for d in rng.integers(0, 300, n)],
        }
    )


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    X, path = table(3000, 0), tmp_path_factory.mktemp("ranges") / "model"
    save(
        KernelEncoder(0, kernel="linear").fit(
            X, X["age"], sensitive_features=X["flag"] | (X["age"] > 40)
        ),
        path,
    )
    return load(path)


@pytest.mark.parametrize("factor", [100, 0.01])
@pytest.mark.parametrize("column", ["age", "income", "gains"])
def test_a_change_of_unit_names_its_column_alone(encoder, column, factor):
    with pytest.warns(InvarepWarning, match=rf"training: \d+% in '{column}'\. "):
        encoder.transform(table(500, 1).with_columns(pl.col(column) * factor))


@pytest.mark.parametrize("n", [0, 1, 5, 20, 20_000])
def test_later_rows_of_the_same_kind_pass_in_silence(encoder, n):
    assert len(encoder.transform(table(20_000, 2).head(n))) == n


def test_a_blank_that_training_never_had_is_counted(encoder):
    later = table(50, 2).with_columns(pl.when(pl.int_range(50) > 2).then(pl.col("age")))
    with pytest.warns(InvarepWarning, match=r"lack a number.*: 3 in 'age'\."):
        encoder.transform(later)


@pytest.mark.parametrize("kernel", ["tabular", "gaussian", "linear", "exact"])
@pytest.mark.parametrize(("fill", "count"), [(9.97e36, 1), (-9999, 1), (-999, 8)])
def test_fill_values_do_not_erase_a_column(kernel, fill, count, tmp_path):
    (X, y, s), (X_new, y_new, _) = biased(500), biased(3000, 1)

    def accuracy():
        model = FairClassifier(None, kernel=kernel, n_features=64)
        save(model.fit(X, y, sensitive_features=s), tmp_path / "model")
        return load(tmp_path / "model").score(X_new, y_new)

    clean = accuracy()
    X[:count, 1] = fill
    assert accuracy() > clean - 0.02 > 0.74  # without the column it is 0.68


@pytest.mark.parametrize("share", [0.2, 0.7])
@pytest.mark.parametrize("fill", [-9999, 998, 1e9])
def test_nor_do_they_in_many_rows(fill, share):
    X, y, s = biased(3000)
    is_known = np.random.default_rng(0).random(len(X)) > share
    filled = np.where(is_known[:, None], X[:, 1:2], fill)
    z = small(KernelEncoder, tau=0, kernel="gaussian").fit_transform(
        filled, y, sensitive_features=s
    )
    assert np.corrcoef(z[is_known, 0], X[is_known, 1])[0, 1] > 0.9
    assert z[is_known].std() > 0.5


@pytest.mark.parametrize("code", [1111, -9999])
def test_a_code_in_many_rows_can_reverse_what_another_column_means(code):
    def rows(n, seed):
        X = np.random.default_rng(seed).uniform(-1, 1, (n, 6))
        X[:, 0] = np.where(X[:, 5] > 0.9, code, np.rint(5 + 4.49 * X[:, 0]))
        return X[:, :5], (X[:, 1] > 0) ^ (X[:, 0] == code), X[:, 2] > 0

    (X, y, s), (X_new, y_new, _) = rows(4000, 0), rows(10_000, 1)
    model, is_coded = FairClassifier(None).fit(X, y, sensitive_features=s), X_new[:, 0] == code
    assert model.score(X_new[is_coded], y_new[is_coded]) > 0.75  # slow waves get 0.68 or less


def test_a_top_tier_is_a_real_value():
    X, _, s = biased(1000)
    days = np.array([1, 7, 30, 365])[np.digitize(X[:, 1], [-0.5, 0.5, 1.7])]
    encoder = KernelEncoder(0, kernel="linear").fit(days[:, None], X[:, 1], sensitive_features=s)
    z = encoder.transform([[0], [30], [365]])[:, 0]
    assert (z[2] - z[0]) / (z[1] - z[0]) == pytest.approx(365 / 30)


def test_a_fill_value_that_the_sample_of_a_large_input_misses_is_held_too():
    X, y, s = biased(150_000)
    X[np.random.default_rng(0).integers(len(X), size=5), np.arange(5)] = 1e20
    z = KernelEncoder(0, kernel="linear").fit(X, y, sensitive_features=s).transform(np.eye(5))
    assert z[1] == pytest.approx(z[0], rel=0.1)
    assert z[1] > 0.5


def test_one_mistyped_attribute_leaves_the_others_hidden():
    X, y, _ = biased(2000)
    height = 170 + 8 * X[:, 0]
    typed = np.append(17_000, height[1:])
    z = small(KernelEncoder, tau=1).fit_transform(X, y, sensitive_features=typed)[:, 0]
    assert abs(np.corrcoef(z, height)[0, 1]) < 0.05 < 0.6 < np.corrcoef(z, X[:, 1])[0, 1]


@pytest.mark.parametrize(
    "levels", [["TRUE", "FALSE"], ["True", "False"], ["007", "010"], ["1.50", "2.0"], ["1e3", "+5"]]
)
def test_a_row_that_is_read_alone_keeps_its_category(levels):
    X, y, s = biased(600)
    frame = pd.DataFrame({"kind": np.array([*levels, "other"])[np.digitize(X[:, 0], [-0.5, 0.5])]})
    encoder = small(KernelEncoder).fit(frame, y, sensitive_features=s)
    for level in levels:
        alone = pd.read_csv(io.StringIO(f"kind\n{level}\n"))
        assert encoder.transform(alone) == encoder.transform(pd.DataFrame({"kind": [level]}))


def test_a_number_that_could_be_either_of_two_levels_is_refused():
    X, y, s = biased(200)
    frame = pd.DataFrame({"code": np.where(X[:, 1] > 0, "01", "001")})
    with pytest.raises(InputError, match=r"'code'.*'001', '01' apart"):
        small(KernelEncoder).fit(frame, y, sensitive_features=s).transform(
            pd.DataFrame({"code": [1]})
        )


def test_a_model_file_holds_no_level_of_fewer_than_five_rows(tmp_path):
    X, y, s = biased(300)
    names = ["Ann Four"] * 4 + ["Bo Five"] * 5 + ["others"] * 291
    frame = pl.DataFrame({"a": X[:, 0], "name": names})
    encoder = small(KernelEncoder).fit(frame, y, sensitive_features=s)
    save(encoder, tmp_path / "model")
    stored = (tmp_path / "model").read_bytes()
    assert (b"Ann Four" in stored, b"Bo Five" in stored) == (False, True)
    encoder.transform(frame)
    with pytest.warns(InvarepWarning, match=r"unseen in training.*300 in 'name'"):
        encoder.transform(frame.with_columns(pl.col("name").str.to_uppercase()))


def test_hundreds_of_levels_are_all_learned():
    rng = np.random.default_rng(0)
    shop, s = rng.integers(400, size=6000), rng.integers(2, size=6000)
    y = (shop % 2 == 0) ^ (rng.random(6000) < 0.2)
    frame = pl.DataFrame({"shop": shop.astype(str)})
    model = small(FairClassifier, max_gap=None).fit(frame, y, sensitive_features=s)
    every = pl.DataFrame({"shop": np.arange(400).astype(str)})
    assert model.score(every, np.arange(400) % 2 == 0) > 0.95


def test_amounts_that_came_as_text_are_not_lost_in_silence():
    X, y, s = biased(300)
    days = (np.datetime64("2020-01-01") + (300 * X[:, 0]).astype(int)).astype(str)

    def fit(text):
        frame = pl.DataFrame({"a": X[:, 1], "odd": text})
        return small(KernelEncoder).fit(frame, y, sensitive_features=s)

    with pytest.raises(InputError, match=r"'odd' holds mostly numbers.*'Exempt'"):
        fit(np.where(X[:, 0] > 1, "Exempt", X[:, 0].round(3).astype(str)))
    with pytest.warns(InvarepWarning, match=r"'odd' is text.*dates"):
        fit(days)
    fit([f"L{row}" for row in range(300)])


def test_training_rows_that_had_no_outcome_are_no_drift():
    X, y, s = biased(1500)
    seen = pl.Series(y).set(pl.Series(X[:, 1] < 0.3), None)
    model = FairClassifier(None, kernel="linear", allow_missing_target=True)
    with pytest.warns(InvarepWarning, match="no outcome"):
        model.fit(X, seen, sensitive_features=s)
    assert len(model.predict(X)) == len(X)
    with pytest.warns(InvarepWarning, match="outside the range"):
        model.predict(X + 5)
