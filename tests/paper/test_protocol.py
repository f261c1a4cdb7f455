import numpy as np
import pytest

from benchmarks import splits as references
from invarep import InputError
from invarep.paper import load_splits


def test_synthetic_splits_are_disjoint_and_follow_the_seed():
    splits = load_splits("synthetic-classes", 0)
    assert [rows.X.shape for rows in splits] == [(6000, 4)] * 3
    assert splits[0] is splits.train
    assert splits[-1] is splits.test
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
