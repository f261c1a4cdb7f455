"""KernelEncoder beside the bare matrix products that it cannot avoid."""

from functools import partial

import numpy as np
from scipy.linalg import eigh

from benchmarks.measuring import against_target, peak_bytes, race, targets_header, timed
from invarep import KernelEncoder
from invarep.data.rows import Batches
from invarep.encoders.closed_form import ClosedFormPath
from invarep.estimators.base import fitter_of

WIDTH, GAMMA = 1024, 1e-4


def run():
    targets_header()
    narrow_rows()
    memory()
    embeddings()
    many_taus()


def problem(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns), dtype=np.float32)
    y, s = (X[:, 0] + X[:, column] + rng.standard_normal(n_rows) > 0 for column in (1, 2))
    return X, y, s


def fit(X, y, s, **parameters):
    encoder = KernelEncoder(**{"kernel": "gaussian", "n_features": WIDTH} | parameters)
    return encoder.fit(X, y, sensitive_features=s)


def narrow_rows():
    rows = problem(200_000, 64)
    A = np.random.default_rng(0).random((200_000, WIDTH), dtype=np.float32)
    encoder = fit(*rows)
    bare, given, chosen, taus = race(
        lambda: A.T @ A,
        partial(fit, *rows, regularization=GAMMA),
        partial(fit, *rows),
        lambda: [encoder.with_tau(tau) for tau in np.linspace(0, 1, 100)],
        rounds=5,
    )
    for name, seconds, most in (("given", given, 1.5), ("chosen", chosen, 1.8)):
        measured = f"{seconds:.2f} s; A.T @ A {bare:.2f} s"
        against_target(f"200,000 by 64, gamma {name}", measured, seconds / bare, most=most)
    against_target("100 more values of tau, to that fit", f"{taus:.3f} s", taus / given, most=0.2)


def memory():
    few, many = (peak_bytes(partial(fit, *problem(n, 64))) / 1e6 for n in (600_000, 2_400_000))
    measured = f"{many:.0f} MB; {few:.0f} MB"
    against_target("memory beyond the input, 4 times the rows", measured, many / few, most=1.1)


def embeddings():
    X, y, s = problem(500_000, 768)
    W = np.random.default_rng(0).standard_normal((768, WIDTH), dtype=np.float32)
    A = np.zeros((len(X), WIDTH), np.float32)

    def products():
        np.matmul(X, W, out=A)
        return A.T @ A

    A.fill(1)  # so that the products do not pay for touching new memory
    bare, whole = race(products, partial(fit, X, y, s))
    measured = f"{whole:.1f} s; X @ W and A.T @ A {bare:.1f} s"
    against_target("500,000 by 768 embeddings", measured, whole / bare, most=1.5)
    extra = peak_bytes(partial(fit, X, y, s))
    measured = f"{extra / 1e6:.0f} MB; input {X.nbytes / 1e6:.0f} MB"
    against_target("memory beyond those embeddings", measured, extra / X.nbytes, most=0.5)


def many_taus():
    """Both sides start from the moments, and the factorisation is on the fast side's clock."""
    encoder = KernelEncoder(kernel="gaussian", n_features=2048, regularization=GAMMA)
    X, y, s = problem(10_000, 64)
    fitter = fitter_of(encoder)
    statistics = fitter.path(Batches(fitter.rows(X, y, s).batches)).statistics
    taus = np.linspace(0, 0.96, 25)
    B = statistics.covariances.total.covariance(slice(2048), slice(2048)) + GAMMA * np.eye(2048)
    Gy, Gs = (
        statistics.covariances.cross_covariance @ K
        for K in (statistics.covariances.target_contrast, statistics.covariances.sensitive_contrast)
    )

    def fast():
        return [
            model.eigenvalues for model in map(ClosedFormPath(statistics, fitter.settings).at, taus)
        ]

    def dense():
        """Asked only for the one eigenpair that is needed, which is its quickest."""
        sides = ((1 - tau) * Gy @ Gy.T - tau * Gs @ Gs.T for tau in taus)
        return [eigh(side, B, subset_by_index=(2047, 2047))[0] for side in sides]

    (ours, quick), (theirs, slow) = timed(fast), timed(dense)
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    measured = f"{quick:.2f} s; dense {slow:.1f} s"
    against_target("speed-up on 25 values of tau, 2,048 features", measured, slow / quick, least=20)
