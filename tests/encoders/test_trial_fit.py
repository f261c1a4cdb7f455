"""The shortcuts by which the refinement judges itself, against literal refits."""

import numpy as np
import pytest

from invarep.encoders.invariant.refinement import Hsic, Iterate, Refinement, attribute_features
from invarep.kernel.ridge import Omission, Whitener

N, WIDTH, GAMMA, PRECISION = 300, 30, 0.05, np.finfo(float).eps
rng = np.random.default_rng(0)
S = rng.integers(2, size=N)
PHI = rng.normal(size=(N, WIDTH)) + np.outer(S - 0.5, np.arange(WIDTH) == 0)
Y = PHI[:, :2].sum(axis=1, keepdims=True) + rng.normal(size=(N, 1))
EVERYONE = np.ones(N, bool)


def refit(rows, subjects=None):
    """The problem of the marked rows, from nothing, and every row's features in its coordinates."""
    n, shares = rows.sum(), np.full(rows.sum(), 1 / N)
    whitener = Whitener.of(PHI[rows].T @ PHI[rows] / N, GAMMA, PRECISION)
    A, weights = whitener.whiten(PHI.T).T, np.full(n, 1 / n)
    hsic = Hsic(attribute_features(S[rows], np.ones((n, 1)), np.zeros(n, int), weights), weights, n)
    omission = Omission(shares, np.arange(n) if subjects is None else subjects, np.ones(n))
    target = Iterate(A[rows].T @ Y[rows] / N, Y[rows] / N)
    return Refinement(A[rows], target, hsic, shares, omission, PRECISION), A


def descended(refinement):
    start, rng = refinement.closed_form(1, 1), np.random.default_rng(0)
    return list(refinement.descend(start, [1, 2, 4], rng))[-1]


def test_taking_rows_out_equals_never_having_seen_them():
    held = np.arange(N) % 4 == 0
    literal, A = refit(~held)
    quick, unseen = refit(EVERYONE)[0].without(held, literal.hsic)
    expected = A[held] @ descended(literal).directions
    np.testing.assert_allclose(unseen @ descended(quick).directions, expected, atol=1e-6)


@pytest.mark.parametrize("rows_a_subject", [1, 3])
def test_left_out_scores_of_the_closed_form_equal_refits(rows_a_subject):
    subjects = np.arange(N) // rows_a_subject
    whole, _ = refit(EVERYONE, subjects)
    scores = whole.left_out_scores(whole.target)
    for subject in range(10):
        others, A = refit(subjects != subject)
        expected = A[subjects == subject] @ others.target.directions
        np.testing.assert_allclose(scores[subjects == subject], expected, atol=1e-10)


def test_left_out_scores_after_a_descent_are_nearer_to_refits_than_the_fitted_ones(monkeypatch):
    monkeypatch.setattr(
        "invarep.encoders.invariant.refinement.NEIGHBOURHOOD_WEIGHT", 0
    )  # drawn by row
    whole, _ = refit(EVERYONE)
    point, rows, expected = descended(whole), np.arange(30), []
    for row in rows:
        others, A = refit(np.arange(N) != row)
        expected.append(A[row] @ descended(others).directions)
    left_out, fitted = whole.left_out_scores(point)[rows], whole.scores(point)[rows]
    assert np.std(left_out - expected) < 0.5 * np.std(fitted - expected)
