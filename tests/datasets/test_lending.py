import numpy as np
import pytest
from scipy.optimize import linprog

from invarep import InputError
from invarep.datasets import make_lending, make_synthetic
from invarep.metrics import demographic_parity_gap


@pytest.fixture(scope="module")
def loans():
    return make_lending(40_000)


@pytest.mark.parametrize("make", [make_lending, make_synthetic])
def test_the_seed_decides_the_table(make):
    assert make(50, 1).frame.equals(make(50, 1).frame)
    assert not make(50, 1).frame.equals(make(50, 2).frame)
    assert make(1).X.height == 1
    with pytest.raises(InputError, match="n_rows"):
        make(0)


def test_synthetic_data_follow_the_formula():
    data = make_synthetic()
    x, s = data.X.to_numpy(), data.sensitive_features.to_numpy()
    assert np.bincount(data.y) / len(x) == pytest.approx(np.full(16, 1 / 16), abs=0.01)
    c = np.column_stack([np.sqrt(1 - s[:, :2] ** 2), s[:, 2:]])
    assert np.median(np.abs(x - c), axis=0) == pytest.approx(0.005 * 0.6745, rel=0.05)
    assert make_synthetic(task="regression").y.to_numpy()[:, 1] == pytest.approx(s[:, 2])


def test_the_stated_probabilities_are_the_true_ones(loans):
    minority = loans.sensitive_features["community"] == "Minority"
    for p, drawn in ((loans.p_repaid, loans.y == "repaid"), (loans.p_minority, minority)):
        for rows in np.array_split(np.argsort(p), 5):
            assert drawn.to_numpy()[rows].mean() == pytest.approx(p[rows].mean(), abs=0.02)


def test_parity_has_a_price_and_the_incumbent_falls_short(loans):
    repaid, best = (loans.y == "repaid").to_numpy(), loans.p_repaid > 0.5
    gap = demographic_parity_gap(repaid, best, sensitive_features=loans.sensitive_features)
    assert 0.15 < gap < 0.25
    assert np.mean(best == repaid) == pytest.approx(loans.best_accuracy(), abs=0.006)
    assert 0.02 < loans.best_accuracy() - loans.best_accuracy(0) < 0.05
    assert np.mean((loans.frame["current_score"] > 0.5).to_numpy() == repaid) < np.mean(
        best == repaid
    )


@pytest.mark.parametrize("max_gap", [0, 0.02, 0.1, 0.5])
def test_best_accuracy_solves_the_linear_program(max_gap):
    loans = make_lending(1000)
    p, q = loans.p_repaid, loans.p_minority
    gap = q / q.sum() - (1 - q) / (1 - q).sum()
    best = linprog(1 - 2 * p, A_ub=[gap, -gap], b_ub=[max_gap, max_gap], bounds=(0, 1))
    assert loans.best_accuracy(max_gap) == pytest.approx(np.mean(1 - p) - best.fun / len(p))
