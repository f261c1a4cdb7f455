import numpy as np
import pytest
from sklearn.linear_model import Ridge

from invarep.kernel.moments import Moments, pooled
from invarep.kernel.ridge import Whitener, balance_parts, choose_gammas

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
