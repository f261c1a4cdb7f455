import numpy as np
import pytest

from invarep.data.rows import Batches, Rows
from invarep.evaluation.frontier import holdout
from invarep.fitting.settings import Settings


def split(y, batch):
    n = len(y)
    rows = Rows.of(np.zeros((n, 1)), y, np.arange(n) % 2)
    source = Batches(lambda: (rows[start : start + batch] for start in range(0, n, batch)))
    held = holdout.Holdout.of(source, Settings(seed=0), (0.2, 0.2), seed=0)
    training = Rows.concatenate(list(held.training.read()))
    assert held.n_train == len(training)
    return [part.position_array().tolist() for part in (training, held.validation, held.test)]


@pytest.mark.parametrize(("most", "sizes"), [(1000, [1800, 600, 600]), (50, [2900, 50, 50])])
def test_every_row_is_in_one_part_however_the_rows_arrive(monkeypatch, most, sizes):
    monkeypatch.setattr(holdout, "MOST_ROWS", most)
    y = np.arange(3000) >= 2100
    parts = split(y, 3000)
    assert list(map(len, parts)) == sizes
    assert sorted(np.concatenate(parts)) == list(range(3000))
    assert split(y, 37) == parts
    assert y[parts[2]].mean() == pytest.approx(0.3, abs=0.1)


def test_rare_classes_are_shared_out_and_always_trained_on():
    y = np.r_[np.zeros(975), np.ones(15), 2 + np.arange(10)]
    training, validation, test = split(y, 1000)
    assert set(y[training]) == set(y)
    assert {np.sum(y[validation] == 1), np.sum(y[test] == 1)} <= {2, 3, 4}
