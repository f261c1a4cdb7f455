"""Small generated problems for the estimators' tests."""

import numpy as np
from scipy.special import expit

from invarep import FairClassifier, FairRegressor, InvariantEncoder, KernelEncoder

ESTIMATORS = [KernelEncoder, InvariantEncoder, FairClassifier, FairRegressor]


def biased(n, seed=0, *, pull=1.5, offset=0.0):
    """Column 0 drives both y and s; `pull` is how strongly the features tell s."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    y = rng.random(n) < expit(1.5 * X[:, 0] + 1.5 * X[:, 1] + offset)
    s = rng.random(n) < expit(pull * (X[:, 0] + X[:, 2]))
    return X, y.astype(int), s.astype(int)


def checkerboard(n):
    X = np.random.default_rng(0).uniform(0, 4, (n, 2))
    return X, X.astype(int).sum(axis=1) % 2


def small(kind, **parameters):
    return kind(**{"n_features": 32} | parameters)


def output(estimator, X):
    """The most detailed numbers that the estimator gives."""
    for name in ("transform", "predict_proba", "predict"):
        if hasattr(estimator, name):
            return getattr(estimator, name)(X)
    raise AssertionError


def rate_gap(predicted, s):
    return np.ptp([predicted[s == group].mean() for group in np.unique(s)])
