from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import linprog

from invarep.metrics.utility import explained, label_bound
from tests.auditing.tables import auditor_of
from tests.metrics.test_coverage import coverage

COUNTS = np.array([[60, 20], [40, 80]])


def literal_bound(counts, gap, balanced, constrained, rate):
    """The program in P(prediction | y, s), with one constraint for each pair of groups."""
    n_classes, n_groups = counts.shape
    eye, cells = np.eye(n_classes), np.eye(counts.size)
    mass = (
        counts / counts.sum(axis=1, keepdims=True) / n_classes
        if balanced
        else counts / counts.sum()
    )

    def rate_of(k, groups):
        shares = counts * np.isin(np.arange(n_groups), groups)
        return (shares[:, :, None] * eye[k] / shares.sum()).ravel()

    held = np.flatnonzero(constrained)
    pairs = [rate_of(k, g) - rate_of(k, h) for k, g, h in product(range(n_classes), held, held)]
    sums, totals = list(np.repeat(cells, n_classes, axis=1)), [1] * counts.size
    if rate is not None:
        sums, totals = [*sums, rate_of(0, range(n_groups))], [*totals, rate]
    worth = (mass[:, :, None] * eye[:, None, :]).ravel()
    return -linprog(-worth, pairs, [gap] * len(pairs), sums, totals).fun


@pytest.mark.parametrize(("balanced", "rate"), list(product([False, True], [None, 0.3])))
@pytest.mark.parametrize("shape", [(2, 2), (2, 4), (4, 3)])
def test_equals_the_literal_program(shape, balanced, rate):
    counts = np.random.default_rng(shape).integers(1, 50, shape)
    constrained, gaps = np.arange(shape[1]) != 2, [0, 0.05, 0.3]
    bound = label_bound(
        counts, gaps, balanced=balanced, constrained=constrained, selection_rate=rate, favorable=0
    )
    expected = [literal_bound(counts, gap, balanced, constrained, rate) for gap in gaps]
    assert bound == pytest.approx(expected)


def test_equals_the_best_of_all_labellings():
    y, s = np.array([0, 0, 0, 0, 1, 0, 1, 1, 1, 1]), np.repeat([0, 1], 5)
    labellings = np.array(list(product([0, 1], repeat=10)))
    accuracies = (labellings == y).mean(axis=1)
    differences = np.abs(labellings[:, s == 0].sum(axis=1) - labellings[:, s == 1].sum(axis=1))
    best = [accuracies[differences <= rows].max() for rows in range(5)]
    assert label_bound(np.array([[4, 1], [1, 4]]), np.arange(5) / 5) == pytest.approx(best)
    assert best[0] < best[-1] == 1


def test_empty_classes_and_groups_change_nothing():
    padded = np.pad(COUNTS, [(1, 0), (0, 1)])
    for balanced in (False, True):
        expected = label_bound(COUNTS, [0.1], balanced=balanced)
        assert label_bound(padded, [0.1], balanced=balanced) == pytest.approx(expected)


def test_without_constrained_groups_the_labels_can_be_copied():
    assert label_bound(COUNTS, [0], constrained=np.array([False, False])) == pytest.approx(1)


@pytest.mark.parametrize(("balanced", "paired"), list(product([False, True], repeat=2)))
def test_accuracys_interval_holds_the_truth(balanced, paired):
    y, recalls = np.arange(300) < 30, np.array([0.95, 0.6])
    auditor = auditor_of(y, np.arange(300) % 2, balanced=balanced)

    def estimate(rng):
        luck = rng.random(300)
        a, b = (
            ((luck + shift) % 1 < recalls[1 * y] - loss) == y
            for shift, loss in ((0, 0), (0.02, 0.05))
        )
        if paired:
            return auditor.compare(a, b).utility
        return SimpleNamespace(interval=auditor.audit(a).utility_interval)

    truth = 0.05 if paired else recalls.mean() if balanced else recalls @ [0.9, 0.1]
    assert coverage(estimate, truth) >= 0.92


def test_the_interval_of_r2_holds_the_truth():
    def estimate(rng):
        signal, noise = rng.normal(size=300), rng.laplace(size=300)  # variances 1 and 2
        return explained(signal + noise, signal, np.ones(300))

    assert coverage(estimate, 1 / 3) >= 0.92


def test_the_interval_of_a_difference_in_r2_holds_the_truth():
    def estimate(rng):
        signal, noise = rng.normal(size=300), rng.laplace(size=300)
        auditor = auditor_of(signal + noise, np.arange(300) < 150)
        return auditor.compare(signal, signal / 2).utility

    assert coverage(estimate, 0.25 / 3) >= 0.92
