import warnings

import numpy as np
import polars as pl
import pytest
import sklearn
from sklearn.model_selection import cross_validate

from invarep import FairClassifier, InputError, KernelEncoder
from tests.samples import biased, rate_gap, small


def panel(n_subjects=150, times=6):
    who = np.random.default_rng(1).permutation(np.repeat(np.arange(n_subjects), times))
    return *(part[who] for part in biased(n_subjects)), who


@pytest.mark.parametrize(
    "spelled",
    [lambda who: who * 1.0, lambda who: who.astype(np.uint16), lambda who: pl.Series(who)],
    ids=["float", "narrow", "polars"],
)
def test_a_number_names_the_same_subject_whatever_its_type(spelled):
    X, y, s, who = panel()
    first, same, other = (
        small(KernelEncoder).fit(X, y, sensitive_features=s, subjects=subjects).regularization_
        for subjects in (who, spelled(who), who + 1)
    )
    assert first == same != other


@pytest.mark.parametrize("given", [True, False])
def test_copies_do_not_flatter_gamma_or_the_probabilities(given):
    X, _, s, who = panel(200, 10)
    y = np.random.default_rng(0).integers(0, 2, 200)[who]  # nothing to learn

    def sureness_and_gamma(subjects):
        model = FairClassifier(None).fit(X, y, sensitive_features=s, subjects=subjects)
        return model.predict_proba(biased(500, 1)[0]).max(axis=1).mean(), model.regularization_

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sureness, gamma = sureness_and_gamma(who if given else None)
    assert any("subjects" in str(warning.message) for warning in caught) != given
    flattered, too_small = sureness_and_gamma(np.arange(len(y)))
    assert sureness < 0.5 + 3 * 0.5 / 200**0.5 < 0.7 < flattered
    assert gamma > 100 * too_small


def test_a_confidence_counts_subjects_and_not_their_rows():
    X, y, s, who = panel(1500, 4)

    def gap(subjects):
        model = FairClassifier(0.15, confidence=0.95, kernel="linear")
        return rate_gap(model.fit(X, y, sensitive_features=s, subjects=subjects).predict(X), s)

    assert gap(who) < gap(np.arange(len(y))) - 0.01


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


@pytest.mark.parametrize(
    ("subjects", "message"),
    [([1, 2], "subjects has 2"), ([None] + [1] * 899, "subjects is missing"), ("id", "the text")],
)
def test_bad_subjects_are_refused(subjects, message):
    X, y, s, _ = panel()
    with pytest.raises(InputError, match=message):
        FairClassifier().fit(X, y, sensitive_features=s, subjects=subjects)
