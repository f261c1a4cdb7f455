"""Theorem 5 with the whole kernel matrix, which it holds once and factorises in place.

Every useful direction is a combination of the kernel ridge regressions of the labels' features on
x. So one Cholesky factor gives the span in which `Spectrum` works, without a feature map for x.
"""

from collections.abc import Sequence

import numpy as np
import scipy
from sklearn.metrics.pairwise import rbf_kernel

from invarep._typing import Array
from invarep.core.chunks import slices
from invarep.core.spectrum import Spectrum

LEAST_GAMMA = 1e-12
"""Stands in for 0, since the kernel matrix is singular to rounding."""

PRECISION = 1e-9
"""A direction that explains less than this share of what the best one does is rounding."""

CHUNK_ROWS = 512


def exact_spectrum(
    inputs: Sequence[Array], target: Array, sensitive: Array, bandwidth: float, gamma: float
) -> Spectrum:
    """Fit on `inputs[0]`. The basis holds values on all the inputs' rows, so `solve` returns z."""
    train, labels, scale = inputs[0], np.hstack([target, sensitive]), 0.5 / bandwidth**2
    ridge = len(train) * max(gamma, LEAST_GAMMA)
    duals = _solve_centred(rbf_kernel(train, gamma=scale), ridge, labels)
    explained = labels.T @ (labels - ridge * duals) / len(train)

    tolerance = PRECISION * explained.diagonal().max()
    factor, pivots, rank, _ = scipy.linalg.lapack.dpstrf(explained, tol=tolerance, lower=True)
    factor = np.tril(factor[:, :rank])
    coordinates = factor[np.argsort(pivots)].T
    basis = scipy.linalg.solve_triangular(factor[:rank], duals.T[pivots[:rank] - 1], lower=True).T

    x = np.vstack(inputs)
    values = np.vstack(
        [rbf_kernel(x[rows], train, gamma=scale) @ basis for rows in slices(len(x), CHUNK_ROWS)]
    )
    values -= values[: len(train)].mean(axis=0)
    T, S = np.hsplit(coordinates, [target.shape[1]])
    return Spectrum(values, T, S, values[:, :0], PRECISION)


def _solve_centred(gram: Array, ridge: float, columns: Array) -> Array:
    """Return (H gram H + ridge I)^-1 columns, where H centres. `gram` is overwritten."""
    means = gram.mean(axis=0)
    gram -= means
    gram -= means[:, None] - means.mean()
    gram[np.diag_indices_from(gram)] += ridge
    factor = scipy.linalg.cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
    solved = scipy.linalg.cho_solve(factor, columns, check_finite=False)
    return solved - solved.mean(axis=0)
