import numpy as np
import pytest

from benchmarks import splits as references
from invarep import InputError
from invarep.paper import load_splits
from invarep.paper.protocol import Candidate, Stage, search


def test_synthetic_splits_are_disjoint_and_follow_the_seed():
    splits = load_splits("synthetic-classes", 0)
    assert [rows.X.shape for rows in splits] == [(6000, 4)] * 3
    assert len(np.unique(np.vstack([rows.X for rows in splits]), axis=0)) == 18_000
    np.testing.assert_array_equal(splits.test.X, load_splits("synthetic-classes", 0).test.X)
    assert not np.isin(splits.test.s, load_splits("synthetic-classes", 1).validation.s).any()


def test_columns_stay_aligned_and_are_scaled_by_the_training_rows_alone():
    train, _, test = load_splits("synthetic-regression")
    raw = train.table.to_numpy()
    np.testing.assert_allclose(test.X, (test.table.to_numpy() - raw.mean(axis=0)) / raw.std(axis=0))
    np.testing.assert_allclose(test.y, test.table.to_numpy()[:, [0, 2]], atol=0.03)
    np.testing.assert_array_equal(test.y[:, 1], test.s[:, 2])


def test_adult_has_the_papers_rows_attributes_and_groups(data_dir):
    splits = load_splits("adult", 2, folder=data_dir)
    expected = references.adult(data_dir, 2, sensitive=["race", "sex"]).test
    assert [rows.table.shape for rows in splits] == [(25_222, 14), (10_000, 14), (10_000, 14)]
    assert splits.test.table.drop("race", "sex").equals(expected.X)
    np.testing.assert_array_equal(splits.test.y, expected.y == ">50K")
    pairs = set(zip(splits.test.groups, expected.s.rows(), strict=True))
    assert len(pairs) == len(set(splits.test.groups)) == 10
    assert splits.test.s.shape[1] == 7
    assert (splits.test.s.sum(axis=1) == 2).all()


def test_a_misspelled_task_is_refused():
    with pytest.raises(InputError, match="Did you mean 'synthetic-classes'"):
        load_splits("synthetic-class")


def test_the_search_settles_one_stage_at_a_time_and_repeats_no_trial():
    def attempt(candidates):
        return [
            Candidate(c, loss=(c["a"] - 2) ** 2 + c["b"], kcc=9 - 3 * c["b"]) for c in candidates
        ]

    by_loss, by_trade_off = (
        search({"a": 0, "b": 1}, [Stage("a", [1, 2, 3]), Stage("b", [0, 1, 2], judge)], attempt)
        for judge in ("loss", "trade_off")
    )
    tried = [(trial.settings["a"], trial.settings["b"]) for trial in by_loss.trials]
    assert tried == [(1, 1), (2, 1), (3, 1), (2, 0), (2, 2)]
    assert (by_loss.chosen, by_trade_off.chosen) == ({"a": 2, "b": 0}, {"a": 2, "b": 2})


@pytest.mark.parametrize(("tau", "expected"), [(0.5, 0), (0.95, 1)])
def test_a_stage_weighs_loss_against_dependence_at_its_own_tau(tau, expected):
    def attempt(candidates):
        return [Candidate(c, loss=0.4 * c["a"], kcc=0.9 - 0.2 * c["a"]) for c in candidates]

    assert search({}, [Stage("a", [0, 1], "trade_off", tau)], attempt).chosen == {"a": expected}
