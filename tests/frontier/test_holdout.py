import numpy as np
import pytest

from invarep import InputError, InvarepWarning
from invarep.data.rows import Batches, Rows
from invarep.frontier import holdout


def split(y, batch=10**6, subjects=None, test_rows=None):
    n = len(y)
    rows = Rows.of(np.arange(n)[:, None] ** 0.5, y, np.arange(n) % 2, subjects=subjects)
    source = Batches(lambda: (rows[start : start + batch] for start in range(0, n, batch)))
    survey = source.reduce(lambda rows: holdout.survey_of(rows, seed=0, target_type="auto"))
    held = holdout.Holdout.of(source, survey, (0.2, 0.2), 0, test_rows)
    training = Rows.concatenate(list(held.training.read()))
    return [part.position_array().tolist() for part in (training, held.validation, held.test)]


def coins(n, chance=0.3):
    return np.random.default_rng(0).random(n) < chance


@pytest.mark.parametrize(("most", "sizes"), [(1000, [1800, 600, 600]), (50, [2900, 50, 50])])
def test_every_row_is_in_one_part_however_the_rows_arrive(monkeypatch, most, sizes):
    monkeypatch.setattr(holdout, "MOST_ROWS", most)
    y = coins(3000)
    parts = split(y)
    assert list(map(len, parts)) == sizes
    assert sorted(np.concatenate(parts)) == list(range(3000))
    assert split(y, 370) == parts
    assert y[parts[2]].mean() == pytest.approx(0.3, abs=0.1)


def test_rare_classes_are_shared_out_and_always_trained_on():
    y = np.random.default_rng(0).permutation(np.r_[np.zeros(975), np.ones(15), 2 + np.arange(10)])
    training, validation, test = split(y)
    assert set(y[training]) == set(y)
    assert {np.sum(y[validation] == 1), np.sum(y[test] == 1)} <= {2, 3, 4}


@pytest.mark.parametrize(("most", "size"), [(2000, 1200), (300, 300)])
def test_a_subject_is_whole_in_one_part_whether_or_not_all_rows_were_kept(monkeypatch, most, size):
    monkeypatch.setattr(holdout, "MOST_ROWS", most)
    subjects = np.random.default_rng(0).integers(1000, size=6000)
    parts = split(coins(6000), 700, subjects)
    assert sorted(np.concatenate(parts)) == list(range(6000))
    assert sum(len(set(subjects[part])) for part in parts) == len(set(subjects))
    assert len(parts[2]) == pytest.approx(size, rel=0.3)


@pytest.mark.parametrize("most", [1000, 300])
def test_the_chosen_test_rows_are_all_tested_and_never_learned_from(monkeypatch, most):
    monkeypatch.setattr(holdout, "MOST_ROWS", most)
    training, validation, test = split(coins(3000), 370, test_rows=np.arange(2750, 3000))
    assert test == list(range(2750, 3000))
    assert sorted(training + validation) == list(range(2750))
    assert len(validation) == min(550, most)


def test_subjects_on_both_sides_of_the_chosen_test_rows_are_pointed_out():
    with pytest.warns(InvarepWarning, match="800 rows outside test_rows belong to subjects"):
        split(coins(1000), subjects=np.arange(1000) % 200, test_rows=np.arange(800, 1000))


def test_rows_without_an_outcome_are_shared_out_in_proportion():
    y = [None if row % 4 == 0 else bool(coin) for row, coin in enumerate(coins(1000))]
    training, _, test = split(y)
    assert sum(y[row] is None for row in training) == pytest.approx(150, abs=6)
    assert sum(y[row] is None for row in test) == pytest.approx(50, abs=3)


def test_a_handful_of_subjects_is_refused():
    with pytest.raises(InputError, match="fewer than 2 subjects"):
        split(coins(1000), subjects=np.arange(1000) % 5)
