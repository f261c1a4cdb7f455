"""`estimator`, `base_score` and `predict_outcome_proba`: where a classifier's scores come from."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC

from invarep import FairClassifier, InputError, InvarepWarning, load, save
from invarep.fit.trees import lightgbm_classifier
from tests.samples import biased, rate_gap, small

X, y, s = biased(3000)
X_new, y_new, s_new = biased(20_000, seed=1)
risk_new = expit(1.5 * X_new[:, 0] + 1.5 * X_new[:, 1])
GAP_NOISE = 3 * np.sqrt(1 / len(y) + 1 / len(y_new))  # three standard errors, for two equal groups


@pytest.fixture
def trees():
    pytest.importorskip("lightgbm")
    return lightgbm_classifier()


class Spy(ClassifierMixin, BaseEstimator):
    """Records what it is given."""

    calls = []  # noqa: RUF012

    def fit(self, X, y, sample_weight=None):
        self.classes_ = np.unique(y)
        self.calls.append(("fit", X, sample_weight))
        return self

    def predict_proba(self, X):
        self.calls.append(("predict", X, None))
        return np.ones((len(X), len(self.classes_)))


@pytest.fixture
def calls():
    Spy.calls.clear()
    return Spy.calls


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), LogisticRegression(class_weight={"no": 5, "yes": 1})),
        RandomForestClassifier(20),
        GaussianNB(priors=[0.99, 0.01]),
        LinearSVC(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_any_classifier_meets_the_budget_with_calibrated_probabilities(estimator):
    model = FairClassifier(0.05, estimator=estimator)
    model.fit(X, np.array(["no", "yes"])[y], sensitive_features=s)
    approved, p = model.predict(X_new) == "yes", model.predict_outcome_proba(X_new)[:, 1]
    assert rate_gap(approved, s_new) < 0.05 + GAP_NOISE < rate_gap(p > 0.5, s_new)
    assert np.mean(approved == y_new) > 0.7
    for fifth in np.array_split(np.argsort(p), 5):
        assert p[fifth].mean() == pytest.approx(risk_new[fifth].mean(), abs=0.06)
    assert not hasattr(estimator, "classes_")


def test_folds_go_by_subject_and_weights_are_passed_on(calls):
    who, weights = np.arange(len(y)) // 4, 0.5 + y
    model = FairClassifier(None, estimator=make_pipeline(FunctionTransformer(), Spy()))
    rows = np.c_[who + 0.5, weights, X]
    model.fit(rows, y, sensitive_features=s, sample_weight=weights, subjects=who)
    for rows, given in ((rows, given) for kind, rows, given in calls if kind == "fit"):
        np.testing.assert_allclose(given, rows[:, 1] / rows[:, 1].mean())
        assert set(np.unique(rows[:, 0], return_counts=True)[1]) == {4}
    sizes = sorted(len(rows) for kind, rows, _ in calls if kind == "fit")
    assert sizes == [2400] * 10 + [3000] * 2


@pytest.mark.parametrize("given", [True, False])
def test_a_classifier_that_memorises_subjects_is_not_trusted(given):
    who = np.repeat(np.arange(500), 4)
    noise = np.random.default_rng(0).integers(0, 2, 500)
    model = FairClassifier(None, estimator=KNeighborsClassifier(1))
    model.fit(X[who], noise[who], sensitive_features=s[who], subjects=who if given else None)
    assert np.abs(model.predict_outcome_proba(X_new[:500]) - 0.5).max() < 0.15


def mixed_frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            7: X[:, 0],
            "grade": pd.Categorical(rng.choice([3, 1, None], len(y)), [3, 2, 1], ordered=True),
            "town": pd.Categorical(np.where(X[:, 1] > 0, "Ayr", "Bude"), ["Bude", "Cork", "Ayr"]),
            "note": rng.choice(["a", "b", None], len(y)),
            "count": rng.integers(0, 9, len(y)),
            "when": pd.date_range("2020", periods=len(y), tz="Asia/Tokyo", unit="us"),
        }
    ).fillna({"note": np.nan})


@pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_the_estimator_gets_the_frame_as_it_was_passed(calls, library):
    frame = mixed_frame()
    if library == "polars":
        town = pl.Series(frame["town"].tolist(), dtype=pl.Enum(["Bude", "Ayr"]))
        frame = pl.DataFrame({"a": X[:, 0], "town": town})
    model = FairClassifier(None, estimator=Spy()).fit(frame, y, sensitive_features=s)
    model.predict(frame[list(frame.columns)[::-1]])
    for _, given, _ in (calls[0], calls[-1]):
        assert given.equals(frame)
        assert list(given.dtypes) == list(frame.dtypes)


def test_rows_that_differ_only_in_free_text_are_still_scored_out_of_fold():
    notes = pd.DataFrame({"note": [f"case{i} alike" for i in range(1000)]})
    words = make_pipeline(FunctionTransformer(np.ravel), CountVectorizer())
    model = FairClassifier(None, estimator=make_pipeline(words, LogisticRegression(C=100)))
    model.fit(notes, y[:1000], sensitive_features=s[:1000])
    assert np.ptp(model.predict_outcome_proba(notes)[:, 1]) < 0.5


@pytest.mark.parametrize("criterion", ["demographic_parity", "equalized_odds"])
def test_trees_take_text_and_are_stored_without_lightgbm(trees, criterion, tmp_path):
    frame, path = mixed_frame(), tmp_path / "model"
    model = FairClassifier(criterion=criterion, estimator=trees).fit(frame, y, sensitive_features=s)
    save(model, path)
    np.testing.assert_array_equal(load(path).predict_proba(frame), model.predict_proba(frame))
    assert load(path).estimator.get_params() == trees.get_params()
    assert model.score(frame, y) > 0.65
    script = (
        "import sys, numpy; from invarep.models.file import ModelFile\n"
        f"model = ModelFile.read({str(path)!r}).model\n"
        "model.apply(numpy.full((1, 6), None))\n"
        "assert not {'sklearn', 'lightgbm', 'scipy.optimize'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_trees_print_no_log_unless_told_to(trees, capfd):
    for told, prints in (({}, False), ({"verbosity": 1}, True)):
        estimator = type(trees)(n_estimators=2, **told)
        FairClassifier(None, estimator=estimator).fit(X[:600], y[:600], sensitive_features=s[:600])
        assert ("[LightGBM]" in capfd.readouterr().out) == prints


@pytest.mark.parametrize("names", [("no", "yes"), (1, 2), (-1, 1)])
def test_trees_learn_the_same_however_the_classes_are_spelled(trees, names):
    def risks(names):
        model = FairClassifier(None, estimator=trees.set_params(class_weight={names[1]: 3}))
        model.fit(X[:600], np.array(names)[y[:600]], sensitive_features=s[:600])
        return model.predict_outcome_proba(X)

    np.testing.assert_array_equal(risks(names), risks((0, 1)))


@pytest.mark.parametrize(
    ("n_classes", "n_groups", "settings"),
    [
        (2, 4, {"objective": "binary", "metric": "binary_error", "is_unbalance": True}),
        (2, 3, {"objective": "binary", "metrics": "auc", "scale_pos_weight": 3}),
        (3, 2, {"objective": "multiclass", "num_class": 3, "metric": "multi_error"}),
    ],
)
def test_trees_that_were_set_up_for_the_classes_learn_any_groups(
    trees, n_classes, n_groups, settings
):
    classes, groups = (
        y + (n_classes > 2) * (X[:, 0] > 1),
        (X[:, 2].argsort().argsort() * n_groups // len(y)),
    )
    for estimator in (
        own := type(trees)(n_estimators=10, verbose=-1, **settings),
        make_pipeline(own),
    ):
        model = FairClassifier(estimator=estimator).fit(X, classes, sensitive_features=groups)
        assert model.score(X, classes) > 0.6


def test_trees_read_an_unforeseen_blank_as_its_column_s_centre(trees):
    frame = pd.DataFrame({"town": np.where(X[:, 2] > 0, "Ayr", "Bude"), "income": 100 + X[:, 0]})
    model = FairClassifier(None, estimator=trees).fit(frame, y, sensitive_features=s)
    new = pd.DataFrame({"town": "Ayr", "income": [np.nan, frame.income.mean(), 0]})
    with pytest.warns(InvarepWarning, match="income"):
        blank, centre, zero = model.predict_outcome_proba(new)[:, 1]
    assert blank == centre > zero + 0.2


def test_trees_select_one_in_a_hundred(trees):
    model = FairClassifier(selection_rate=0.01, estimator=trees).fit(X, y, sensitive_features=s)
    selected = model.predict(X_new) == 1
    assert selected.mean() == pytest.approx(0.01, abs=3 * (0.01 / len(y)) ** 0.5)
    assert y_new[selected].mean() > 0.9


def test_another_estimator_is_pickled_and_not_saved(tmp_path):
    model = FairClassifier(estimator=LogisticRegression()).fit(X, y, sensitive_features=s)
    with pytest.raises(InputError, match=r"pickle.*LGBMClassifier"):
        save(model, tmp_path / "model")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert clone(model).set_params(estimator__C=2).estimator.C == 2


def test_a_class_and_a_group_of_one_row_do_no_harm():
    rare_y, rare_s = np.append(2, y[1:]), np.append(s[:-1], 2)
    model = FairClassifier(estimator=HistGradientBoostingClassifier(max_iter=5))
    with pytest.warns(InvarepWarning, match="left out"):
        model.fit(X, rare_y, sensitive_features=rare_s)
    assert model.score(X_new, y_new) > 0.65


@pytest.mark.parametrize("estimator", [LinearRegression(), LogisticRegression, "trees"])
def test_what_is_not_a_classifier_is_refused(estimator):
    with pytest.raises(InputError, match="estimator cannot be"):
        FairClassifier(estimator=estimator).fit(X, y, sensitive_features=s)


def test_weights_that_the_estimator_cannot_take_are_warned_of():
    model = FairClassifier(estimator=KNeighborsClassifier())
    with pytest.warns(InvarepWarning, match="takes no sample_weight"):
        model.fit(X, y, sensitive_features=s, sample_weight=0.5 + s)


@pytest.mark.parametrize("estimator", [None, LogisticRegression()])
@pytest.mark.parametrize(("offset", "factor"), [(0, 1), (6, -3)], ids=["log-odds", "points"])
def test_a_base_score_on_any_scale_decides_as_its_probabilities_do(estimator, offset, factor):
    def fit(scale):
        given, new = (np.c_[scale(1.5 * x[:, 0] + 1.5 * x[:, 1]), x] for x in (X, X_new))
        model = small(FairClassifier, base_score=0, estimator=estimator)
        return model.fit(given, y, sensitive_features=s), new

    (model, new), (reference, new_p) = fit(lambda odds: offset + factor * odds), fit(expit)
    assert np.mean(model.predict(new) == reference.predict(new_p)) > 0.95
    assert np.abs(model.predict_outcome_proba(new)[:, 1] - risk_new).mean() < 0.03


def test_a_missing_base_score_is_refused():
    model = small(FairClassifier, base_score=0).fit(X, y, sensitive_features=s)
    with pytest.raises(InputError, match="missing or infinite in 2 rows"):
        model.predict(np.full((2, 5), np.nan))


def test_a_stray_value_among_base_probabilities_is_refused():
    p = np.append(7, expit(X[1:, 0]))
    with pytest.raises(InputError, match="outside 0 to 1"):
        small(FairClassifier, base_score=0).fit(np.c_[p, X], y, sensitive_features=s)


def test_the_outcome_s_probability_is_free_of_the_correction():
    rare = biased(6000, offset=-3.5)
    held, free = (
        small(FairClassifier, **given).fit(*rare[:2], sensitive_features=rare[2])
        for given in ({"selection_rate": 0.4, "class_weight": "balanced"}, {"max_gap": None})
    )
    p = held.predict_outcome_proba(X_new)
    np.testing.assert_array_equal(p, free.predict_outcome_proba(X_new))
    assert p[:, 1].mean() == pytest.approx(rare[1].mean(), abs=0.02)
    assert held.predict_proba(X_new)[:, 1].mean() > 2 * rare[1].mean()
