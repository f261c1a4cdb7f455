import warnings

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from invarep import FairClassifier, InputError, InvarepWarning, KernelEncoder, save
from invarep.data.rows import Batches, Rows, Survey
from invarep.data.subjects import linked
from tests.samples import biased, small


def repeated(n_subjects, times):
    who = np.random.default_rng(1).permutation(np.repeat(np.arange(n_subjects), times))
    return *(part[who] for part in biased(n_subjects)), who


def noise(x, columns=None):
    return np.random.default_rng(2).normal(size=(len(x), columns or x.shape[1]))


def fitted(X, y, s, **given):
    """The encoder, and what it said of subjects."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        encoder = KernelEncoder(kernel="gaussian", n_features=64, min_group_size=1)
        encoder.fit(X, y, sensitive_features=s, **given)
    return encoder, " ".join(str(w.message) for w in caught if "subjects" in str(w.message))


CHANGES = {
    "jitter": lambda x: x + 0.03 * noise(x),
    "rounding": lambda x: x * (1 + 1e-7 * noise(x)),
    "columns that vary": lambda x: np.hstack([x, noise(x, 3)]),
    "an embedding": lambda x: np.sin(x @ noise(x.T, 100)) + 0.1 * noise(x, 100),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("n_subjects", "times"), [(600, 2), (150, 10)])
def test_near_copies_are_matched_up(change, n_subjects, times):
    X, y, s, who = repeated(n_subjects, times)
    rows = Rows.of(CHANGES[change](X), y, s)
    survey = Survey.of(rows, size=len(y), seed=0, target_type="auto", sensitive_type="auto")
    with pytest.warns(InvarepWarning, match=r"near-copies.*subjects"):
        _, survey = linked(Batches(rows.batches), survey)
    assert adjusted_rand_score(who, survey.sample.rows.subject_codes()) > 0.9


@pytest.mark.parametrize(("n_subjects", "times"), [(100, 6), (100, 700), (40_000, 2)])
def test_exact_copies_are_kept_together_at_any_size(n_subjects, times):
    X, y, s, _ = repeated(n_subjects, times)
    X = pl.DataFrame(X).with_columns(band=np.where(X[:, 1] > 1, "high", "low"))
    assert "Many rows are copies" in fitted(X, y, s)[1]


def test_exact_copies_with_text_and_blanks_do_not_flatter_gamma():
    X, _, s, who = repeated(60, 1000)
    y = np.random.default_rng(0).integers(0, 2, 60)[who]
    X = pl.DataFrame({"a": X[:, 0].astype(str), "b": np.where(X[:, 1] > 1, np.nan, X[:, 1])})
    X = X.with_columns(c=noise(np.empty(60), 1)[who, 0])
    together, apart = (fitted(X, y, s, subjects=given)[0] for given in (None, np.arange(len(y))))
    assert together.regularization_ > 100 * apart.regularization_


@pytest.mark.filterwarnings("error:.*gives the target away")
def test_nor_do_they_make_a_column_seem_to_give_the_target_away():
    X, y, s, _ = repeated(100, 20)
    with pytest.warns(InvarepWarning, match="copies"):
        small(KernelEncoder).fit(X, y, sensitive_features=s)


def clusters(n_words, n_speakers):
    rng = np.random.default_rng(0)
    word, speaker = rng.integers(n_words, size=2400), rng.integers(n_speakers, size=2400)
    centres = rng.normal(size=(n_words, n_speakers, 24))
    return centres[word, speaker] + 0.3 * rng.normal(size=(2400, 24)), word, speaker


def strangers(kind):
    rng = np.random.default_rng(0)
    X, y, s = biased(3000)
    coarse = np.rint(X).astype(int)
    blobs, blob = make_blobs(600, 10, centers=30, cluster_std=0.1, random_state=0)
    few = clusters(8, 6)
    return {
        "continuous": (X, y, s),
        "few values": (coarse, y, s),
        "few values, each twice": (np.hstack([coarse, 2 * coarse]), y, s),
        "the attribute is a feature": (np.c_[coarse, coarse, s], y, s),
        "no noise": (X[:, :2], np.sin(5 * X[:, 0]) > X[:, 1], X[:, 0] > 0),
        "a lookup table": (coarse[:, :3], rng.integers(0, 2, (9, 9, 9))[*coarse.T[:3]], s),
        "a cluster for each class": (blobs, blob, blob % 2),
        "a cluster for each class and group": clusters(20, 10),
        "few clusters": (few[0], few[1] % 2, few[2] % 2),
    }[kind]


@pytest.mark.parametrize(
    "kind",
    [
        "continuous",
        "few values",
        "few values, each twice",
        "the attribute is a feature",
        "no noise",
        "a lookup table",
        "a cluster for each class",
        "a cluster for each class and group",
        "few clusters",
    ],
)
def test_strangers_who_are_alike_are_left_alone(kind):
    assert not fitted(*strangers(kind))[1]


def test_near_copies_too_many_to_match_stop_the_fit_unless_subjects_are_given():
    X, y, s, who = repeated(6000, 10)
    X += 0.003 * noise(X)
    with pytest.raises(InputError, match=r"too many to match up.*subjects"):
        fitted(X, y, s)
    assert not fitted(X, y, s, subjects=who)[1]


def test_a_weight_repeats_a_subject_unless_the_rows_are_counts_of_kinds():
    def gamma(X, y, s, weights, **given):
        return fitted(X, y, s, sample_weight=weights, **given)[0].regularization_

    X, y, s = biased(1000)
    assert gamma(X, y, s, 1 + 9 * y) == gamma(X, y, s, 1 + 9 * y, subjects=np.arange(1000))
    kinds, counts = np.unique(np.c_[np.rint(X[:, :3]), y, s], axis=0, return_counts=True)
    model = FairClassifier(kernel="linear", min_group_size=1, confidence=0.9, max_gap=0.2)
    table = kinds[:, :3], kinds[:, 3]
    gaps = [
        model.fit(*table, sensitive_features=kinds[:, 4], sample_weight=counts, subjects=given).gap_
        for given in (None, np.arange(len(kinds)))
    ]
    assert gaps[0] > gaps[1] + 0.02  # a thousand people need a smaller margin


@pytest.mark.parametrize(
    ("name", "spelled"),
    [
        ("x", lambda who: who + 1000),
        ("CustomerID", lambda who: who * 7919 % 100_003),
        ("email", lambda who: [f"{k}@mail.example" for k in who]),
    ],
)
def test_a_key_tells_the_subjects_and_is_neither_stored_nor_needed(name, spelled, tmp_path):
    X, y, s, who = repeated(200, 6)
    frame = pl.DataFrame({"a": X[:, 0] + noise(X)[:, 0], name: spelled(who)})
    with pytest.warns(InvarepWarning, match=f"same '{name}'.*subjects"):
        model = small(FairClassifier).fit(frame, y, sensitive_features=s)
    np.testing.assert_array_equal(model.predict_proba(frame), model.predict_proba(frame[:, :1]))
    save(model, tmp_path / "model")
    assert b"@mail" not in (tmp_path / "model").read_bytes()


@pytest.mark.filterwarnings("error:.*whose row", "error:.*subjects")
@pytest.mark.parametrize("name", ["account", "user", "id_age_days", "visit_number"])
def test_a_quantity_is_a_feature_whatever_its_name(name):
    rng = np.random.default_rng(0)
    value, s = rng.integers(0, 400, 2000), rng.integers(0, 2, 2000)
    X, y = pl.DataFrame({name: value}), value + 60 * rng.normal(size=2000) > 200
    assert small(FairClassifier, max_gap=None).fit(X, y, sensitive_features=s).score(X, y) > 0.85


@pytest.mark.filterwarnings("error:.*whose row", "error:.*subjects")
@pytest.mark.parametrize("share", [0.01, 0.02])
def test_so_is_a_score_whose_values_mostly_have_no_row_of_a_small_group(share):
    rng = np.random.default_rng(0)
    score, s = rng.integers(300, 851, (6000, 1)), rng.random(6000) < share
    y = score[:, 0] + 60 * rng.normal(size=6000) > 600
    model = small(FairClassifier, max_gap=None).fit(
        np.c_[score, noise(score)], y, sensitive_features=s
    )
    assert model.score(np.c_[score, noise(score)], y) > 0.85


@pytest.mark.filterwarnings("error:.*whose row")
def test_so_is_a_day_whose_rows_are_kept_together():
    X, _, s = biased(2000)
    day = np.arange(2000) // 5
    y = day + 60 * X[:, 1] > 200
    model = small(FairClassifier, max_gap=None)
    assert (
        model.fit(day[:, None], y, sensitive_features=s, subjects=day).score(day[:, None], y) > 0.85
    )
