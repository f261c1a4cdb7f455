import warnings

import numpy as np
import polars as pl
import pytest
import sklearn
from sklearn.model_selection import cross_validate

from invarep import FairClassifier, InputError, InvarepWarning, KernelEncoder
from invarep.data import rows as batching
from invarep.data.rows import Batches, Rows
from invarep.estimators.base import fitter_of
from invarep.fit.scores import ridge_scores
from tests.samples import ESTIMATORS, biased, output, small


def panel(n_subjects=150, times=6):
    who = np.random.default_rng(1).permutation(np.repeat(np.arange(n_subjects), times))
    return *(part[who] for part in biased(n_subjects)), who


def statistics_of(estimator, X, y, s, **given):
    return fitter_of(estimator).path(Batches(Rows.of(X, y, s, **given).batches)).statistics


def test_a_subject_has_one_draw_in_any_batch_and_of_any_type():
    def draws(subjects, start=0):
        zeros = np.zeros((len(subjects), 1))
        return Rows.of(zeros, None, zeros, subjects=subjects, start=start).draws(0, "folds")

    assert draws([3, -4, 3]).tolist() == draws(np.array([3.0, -4, 3, 0.5]), start=9)[:3].tolist()
    assert draws(["ann", "bo"]).tolist() == draws(["zoë", "bo", "ann"])[:0:-1].tolist()
    assert len(set(draws([[1, 2], [2, 1], [1, 1], [1, 2]]))) == 3


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_batches_change_nothing(kind, monkeypatch):
    X, y, s, who = panel()
    given = {"sensitive_features": s, "subjects": who.astype(str)}
    whole = small(kind, dtype="float64").fit(X, y, **given)
    monkeypatch.setattr(batching, "BATCH_ROWS", 170)
    cut = small(kind, dtype="float64").fit(X, y, **given)
    np.testing.assert_allclose(output(cut, X), output(whole, X), atol=1e-5)


@pytest.mark.parametrize("given", [True, False])
def test_copies_do_not_flatter_gamma_or_the_scores(given):
    X, _, s, who = panel(200, 10)
    y = np.random.default_rng(0).integers(0, 2, 200)[who]  # nothing to learn

    def accuracy_and_gamma(subjects):
        statistics = statistics_of(FairClassifier(None), X, y, s, subjects=subjects)
        _, gamma, scores = ridge_scores(statistics)
        return np.mean(scores[:, :2].argmax(axis=1) == y), gamma

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        accuracy, gamma = accuracy_and_gamma(who if given else None)
    assert any("subjects" in str(warning.message) for warning in caught) != given
    flattered, too_small = accuracy_and_gamma(np.arange(len(y)))
    assert accuracy < 0.5 + 3 * 0.5 / 200**0.5 < 0.9 < flattered
    assert gamma > 100 * too_small


def test_effective_sizes_count_subjects_as_far_as_their_rows_agree():
    X, y, s, who = panel(300, 5)
    sample = statistics_of(small(FairClassifier), X, y, s, subjects=who).sample
    people = np.bincount(s) / 5
    np.testing.assert_allclose(sample.effective_sizes(s, 2), people)
    np.testing.assert_allclose(sample.effective_sizes(s, 2, X[:, 0]), people)
    unrelated = np.random.default_rng(2).normal(size=len(y))
    np.testing.assert_allclose(sample.effective_sizes(s, 2, unrelated), 5 * people, rtol=0.3)


def test_partial_fit_keeps_a_subject_together_across_batches():
    X, y, s, who = panel(200, 10)

    def gamma(subjects):
        encoder = KernelEncoder(kernel="gaussian", n_features=256)
        for rows in np.array_split(np.arange(len(y)), 3):
            given = {"sensitive_features": s[rows], "subjects": subjects[rows]}
            encoder.partial_fit(X[rows], y[rows], **given)
        return encoder.regularization_

    assert gamma(who) > 100 * gamma(np.arange(len(y)))


@pytest.mark.filterwarnings("error:Many rows")
def test_subjects_are_routed():
    X, y, s, who = panel()
    with sklearn.config_context(enable_metadata_routing=True):
        given = {"sensitive_features": s, "subjects": who}
        cross_validate(small(FairClassifier), X, y, params=given, cv=2, error_score="raise")


@pytest.mark.parametrize(("count", "fate"), [(150, "ignored"), (25, "read as a category")])
def test_a_repeating_identifier_is_not_a_number(count, fate):
    X, y, s, who = panel()
    frame = pl.DataFrame(X).with_columns(account_id=who % count)
    with pytest.warns(InvarepWarning, match=f"'account_id' is an identifier.*{fate}"):
        model = small(FairClassifier).fit(frame, y, sensitive_features=s, subjects=who)
    low, high = (frame.with_columns(account_id=new) for new in (-1, 1000))
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_array_equal(model.predict_proba(low), model.predict_proba(high))


@pytest.mark.parametrize(
    ("subjects", "message"),
    [([1, 2], "subjects has 2"), ([None] + [1] * 899, "subjects is missing"), ("id", "the text")],
)
def test_bad_subjects_are_refused(subjects, message):
    X, y, s, _ = panel()
    with pytest.raises(InputError, match=message):
        FairClassifier().fit(X, y, sensitive_features=s, subjects=subjects)
