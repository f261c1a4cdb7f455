"""Which rows do what, as seen by a caller's own classifier that notes the rows it is shown."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin

from invarep import FairClassifier, InputError, InvarepWarning, trace_frontier

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")

TAUGHT, SCORED = set(), []


class Witness(ClassifierMixin, BaseEstimator):
    """Its one feature is the row's number."""

    def fit(self, X, y, sample_weight=None):
        TAUGHT.update(np.asarray(X)[:, 0].astype(int).tolist())
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        SCORED.append(np.asarray(X)[:, 0].astype(int).tolist())
        return np.full((len(X), len(self.classes_)), 1 / len(self.classes_))


def split(y, **options):
    """The rows that were learned from, validated on and tested on, and the frontier's JSON."""
    TAUGHT.clear()
    SCORED.clear()
    numbers = np.arange(len(y))
    found = trace_frontier(
        FairClassifier(estimator=Witness()),
        numbers[:, None].astype(float),
        y,
        sensitive_features=np.random.default_rng(1).integers(2, size=len(y)),
        n_points=2,
        **options,
    ).to_dict()
    *_, validation, test = dict.fromkeys(map(tuple, SCORED))
    assert (len(validation), len(test)) == (found["n_validation"], found["n_test"])
    return sorted(TAUGHT), list(validation), list(test)


def coins(n):
    return np.random.default_rng(0).random(n) < 0.3


def test_every_row_is_in_one_part():
    y = coins(3000)
    parts = split(y)
    assert list(map(len, parts)) == [1800, 600, 600]
    assert sorted(np.concatenate(parts)) == list(range(3000))
    assert y[parts[2]].mean() == pytest.approx(y.mean(), abs=0.005)


def test_test_rows_of_one_group_are_named_as_the_cause():
    late, X = np.arange(600) >= 400, np.random.default_rng(1).normal(size=(600, 2))
    with pytest.raises(InputError, match="The test rows cannot be measured"):
        trace_frontier(
            FairClassifier(), X, X[:, 0] > 0, sensitive_features=coins(600) | late, test_rows=late
        )


def test_rare_classes_are_shared_out_and_always_trained_on():
    y = np.random.default_rng(0).permutation(np.r_[np.zeros(975), np.ones(15), 2 + np.arange(10)])
    training, validation, test = split(y)
    assert set(y[training]) == set(y)
    assert {np.sum(y[validation] == 1), np.sum(y[test] == 1)} <= {2, 3, 4}


@pytest.mark.parametrize("n_rows", [6000, 210_000], ids=["kept", "too many to keep"])
def test_a_subject_is_whole_in_one_part(n_rows):
    subjects = np.random.default_rng(0).integers(n_rows // 6, size=n_rows)
    parts = split(coins(n_rows), subjects=subjects, validation_size=1200, test_size=1200)
    people = [set(subjects[part]) for part in parts]
    assert sum(map(len, people)) == len(set.union(*people))
    for part, own in zip(parts[1:], people[1:], strict=True):
        assert len(part) == np.isin(subjects, list(own)).sum() == pytest.approx(1200, rel=0.3)


def test_without_subjects_their_rows_would_be_split():
    subjects = np.random.default_rng(0).integers(1000, size=6000)
    training, _, test = split(coins(6000))
    assert set(subjects[training]) & set(subjects[test])


def test_the_chosen_test_rows_are_all_tested_and_never_learned_from():
    training, validation, test = split(coins(3000), test_rows=np.arange(3000) >= 2750)
    assert test == list(range(2750, 3000))
    assert sorted(training + validation) == list(range(2750))
    assert len(validation) == 550


def test_subjects_on_both_sides_of_the_chosen_test_rows_are_pointed_out():
    with pytest.warns(InvarepWarning, match="800 rows outside test_rows belong to subjects"):
        split(coins(1000), subjects=np.arange(1000) % 200, test_rows=np.arange(1000) >= 800)


def test_rows_without_an_outcome_are_shared_out_in_proportion():
    y = [None if row % 4 == 0 else bool(coin) for row, coin in enumerate(coins(1000))]
    _, validation, test = split(y)
    for part in (validation, test):
        assert sum(y[row] is None for row in part) == pytest.approx(50, abs=3)


def test_a_handful_of_subjects_is_refused():
    with pytest.raises(InputError, match="fewer than 2 subjects"):
        split(coins(1000), subjects=np.arange(1000) % 5)
