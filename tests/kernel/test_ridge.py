from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from invarep.kernel.features import Linear, Projection
from invarep.kernel.moments import Moments, pooled
from invarep.kernel.ridge import (
    Leverage,
    Whitener,
    balance_parts,
    choose_gammas,
    fitted_and_lengths,
)

EPS = np.finfo(float).eps


@pytest.mark.parametrize("precision", [EPS, float(np.finfo(np.float32).eps)])
@pytest.mark.parametrize("noise", [0.3, 3, 10])
def test_gamma_from_moments_is_as_good_as_cross_validation_on_the_rows(noise, precision):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 60))
    y = x @ rng.normal(size=60) + noise * rng.normal(size=200)
    folds = np.split(np.arange(200), 5)
    moments = [Moments.of(np.column_stack([x, y])[fold]) for fold in folds]

    def error(gamma):
        models = [Ridge(160 * gamma).fit(np.delete(x, f, 0), np.delete(y, f)) for f in folds]
        return sum(
            np.sum((m.predict(x[f]) - y[f]) ** 2) for m, f in zip(models, folds, strict=True)
        )

    (chosen,) = choose_gammas(moments, pooled(moments), [np.ones((1, 1))], 200, precision)
    errors = [error(gamma) for gamma in np.logspace(-5, 2, 22)]
    assert error(chosen) < 1.02 * min(errors) < max(errors)


def test_searches_that_share_factorisations_find_what_each_would_alone():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 60))
    rows = np.column_stack([x, x.sum(axis=1) + rng.normal(size=200), rng.normal(size=200)])
    folds = [Moments.of(fold) for fold in np.split(rows, 5)]
    targets = np.hsplit(np.eye(2), 2)
    together = choose_gammas(folds, pooled(folds), targets, 200, EPS)
    alone = [choose_gammas(folds, pooled(folds), [one], 200, EPS)[0] for one in targets]
    np.testing.assert_allclose(together, alone)
    assert together[1] > 100 * together[0]


def test_a_part_that_only_fits_noise_is_penalised_more():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 60))
    y = x[:, :30].sum(axis=1) + rng.normal(size=500)
    penalties = balance_parts(
        Moments.of(np.column_stack([x, y])), np.ones((1, 1)), [30, 30], 500, EPS
    )
    assert penalties[30:].min() > 10 * penalties[:30].max()


def test_a_singular_covariance_is_factorised_at_gamma_0():
    whitener = Whitener.of(np.ones((3, 3)), 0, EPS)
    assert 0 < whitener.gamma < 1e-12
    np.testing.assert_allclose(np.ones((3, 3)) @ whitener.solve(np.ones(3)), 1)


GAMMA = 0.1


def ridge(x, y, shares):
    whitener = Whitener.of(x.T * shares @ x, GAMMA, np.finfo(float).eps)
    coefficients = whitener.solve(x.T * shares @ y)
    width = x.shape[1]
    return Projection(Linear.identity(width), np.zeros(width), coefficients, "float64"), whitener


def refits(x, y, shares, subjects):
    scores = np.empty_like(y)
    for subject in np.unique(subjects):
        own = subjects == subject
        model = Ridge(GAMMA, fit_intercept=False).fit(x[~own], y[~own], shares[~own])
        scores[own] = model.predict(x[own])
    return scores


def whitened(x, whitener):
    return lambda rows: whitener.whiten(x[rows].T).T


def left_out(x, y, shares, subjects, seen=slice(None), chance=1.0):
    projection, whitener = ridge(x, y, shares)
    x, y = x[seen], y[seen]
    fitted, (lengths,) = fitted_and_lengths(projection, [whitener], x)
    chances = np.full(len(x), chance)
    leverage = Leverage(whitened(x, whitener), lengths, shares[seen], subjects[seen], chances)
    return leverage.left_out(fitted, y), fitted


def panel(n_subjects, size, width):
    rng = np.random.default_rng(0)
    subjects = rng.permutation(np.repeat(np.arange(n_subjects), size))
    x, y = (rng.normal(size=(n_subjects, columns))[subjects] for columns in (width, 2))
    return x + 0.3 * rng.normal(size=x.shape), y, np.full(len(x), 1 / len(x)), subjects


@pytest.mark.parametrize("n_subjects", [60, 25, 5])
def test_left_out_scores_equal_refits_without_each_subject(n_subjects):
    rng = np.random.default_rng(0)
    x, y, shares = rng.normal(size=(60, 8)), rng.normal(size=(60, 2)), rng.dirichlet([5] * 60)
    subjects = np.arange(60) if n_subjects == 60 else rng.integers(0, n_subjects, 60)
    scores, _ = left_out(x, y, shares, subjects)
    np.testing.assert_allclose(scores, refits(x, y, shares, subjects), atol=1e-12)


def test_large_leverage_is_exact_where_the_features_are_sketched():
    x, y, shares, subjects = panel(150, 1, 120)
    projection, whitener = ridge(x, y, shares)
    rough = replace(projection, dtype="float32")
    fitted, (sketched,) = fitted_and_lengths(rough, [whitener], x)
    leverage = Leverage(whitened(x, whitener), sketched, shares, subjects, np.ones(150))
    expected = refits(x, y, shares, subjects)
    np.testing.assert_allclose(leverage.left_out(fitted, y), expected, atol=1e-4)


@pytest.mark.parametrize("cut", ["sampled", "in pieces"])
def test_some_rows_of_a_subject_stand_for_all(cut, monkeypatch):
    x, y, shares, subjects = panel(40, 200, 10)
    seen, chance = (slice(4000), 0.5) if cut == "sampled" else (slice(None), 1.0)
    monkeypatch.setattr("invarep.kernel.ridge.BLOCK_ROWS", 200 if cut == "sampled" else 50)
    scores, fitted = left_out(x, y, shares, subjects, seen, chance)
    expected = refits(x, y, shares, subjects)[seen]
    assert np.std(scores - expected) < 0.15 * np.std(fitted - expected)


def test_a_row_with_no_share_is_scored_as_it_is():
    rng = np.random.default_rng(0)
    A, fitted, targets = rng.normal(size=(3, 6, 2))
    shares, subjects = np.array([0, 0.1, 0.1, 0, 0.1, 0]), np.arange(6) // 3
    leverage = Leverage(lambda rows: A[rows], np.sum(A**2, axis=1), shares, subjects, np.ones(6))
    scores = leverage.left_out(fitted, targets)
    assert (scores == fitted).all(axis=1).tolist() == (shares == 0).tolist()


@pytest.mark.parametrize(("width", "error"), [(320, 0.16), (250, 0.26)])
def test_sketched_lengths_are_unbiased_and_closer_where_leverage_is_larger(width, error):
    x = np.random.default_rng(0).normal(size=(3000, width))
    projection, whitener = ridge(x, x[:, :1], np.full(3000, 1 / 3000))
    _, (sketched,) = fitted_and_lengths(replace(projection, dtype="float32"), [whitener], x)
    ratio = sketched / np.sum(whitener.whiten(x.T) ** 2, axis=0)
    assert ratio.mean() == pytest.approx(1, abs=0.02)
    assert 0 < ratio.std() < error
