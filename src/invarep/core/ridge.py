"""The factorisation of C + gamma I, and choosing gamma from per-fold moments.

Moments here are those of [phi_x, raw label columns].
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from invarep._typing import Array
from invarep.core.moments import Moments

FOLDS = 5
WIDEST_FOLDED = 3000
ENOUGH_HELD_OUT = 10_000
"""Held-out rows beyond this no longer move the choice of gamma."""


@dataclass(frozen=True)
class Whitener:
    """R with R R' = C + gamma I. In the coordinates R^-1 phi the constraint is a unit sphere."""

    factor: Array
    gamma: float

    @classmethod
    def of(cls, covariance: Array, gamma: float, precision: float) -> Self:
        """Factorise, with gamma at least the rounding error of a covariance of that precision."""
        gamma = max(gamma, precision * (float(np.diag(covariance).max()) or 1.0))
        while True:
            shifted = covariance.copy().T  # symmetric, and so now in Fortran order
            shifted[np.diag_indices_from(shifted)] += gamma
            factor, failed = lapack.dpotrf(shifted, lower=True, overwrite_a=True)
            if not failed:
                return cls(factor, gamma)
            if not np.isfinite(gamma):
                raise FloatingPointError("The covariance of the features is not finite.")
            gamma *= 10

    def whiten(self, columns: Array) -> Array:
        """R^-1 columns."""
        return solve_triangular(self.factor, columns, lower=True, check_finite=False)

    def unwhiten(self, directions: Array) -> Array:
        """R'^-1 directions: the coefficients on phi of whitened directions."""
        return solve_triangular(self.factor, directions, trans="T", lower=True, check_finite=False)

    def solve(self, columns: Array) -> Array:
        """(C + gamma I)^-1 columns."""
        return self.unwhiten(self.whiten(columns))

    def whiten_rows(self, features: Array) -> Array:
        """features R'^-1, in place and at the array's own precision."""
        factor = self.factor.astype(features.dtype, copy=False)
        trsm = blas.get_blas_funcs("trsm", (features,))
        return trsm(1.0, factor, features.T, lower=True, overwrite_b=True).T


def folds_needed(n_rows: int, width: int) -> int:
    """How many of the folds to hold out in turn. Each costs a width-by-width matrix."""
    return 1 if width > WIDEST_FOLDED else min(FOLDS, -(-ENOUGH_HELD_OUT * FOLDS // n_rows))


def fold_numbers(draws: Array, n_held_out: int) -> Array:
    """Turn uniform draws into folds. Those that are never held out share the last number."""
    return np.minimum((draws * FOLDS).astype(int), n_held_out)


def choose_gamma(
    held_out: Sequence[Moments], total: Moments, targets: Array, n_rows: int, precision: float
) -> float:
    """Return the gamma whose ridge regression best predicts `labels @ targets` on held-out folds.

    Both the regression and its error are functions of moments, so no row is read again.
    """
    x, labels = slice(-len(targets)), slice(-len(targets), None)
    scale = float(np.trace(total.scatter[x, x]) / total.weight) or 1.0
    splits = [
        (rest.covariance(x, x), rest.covariance(x, labels) @ targets, fold.scatter)
        for fold in held_out
        if 0 < fold.weight < total.weight * (1 - precision)
        for rest in [total - fold]
    ]

    @cache
    def error(decade: int) -> float:
        """Squared error at gamma = scale * 10^decade, less that of predicting the mean."""
        excess = 0.0
        for covariance, cross, scatter in splits:
            w = Whitener.of(covariance, scale * 10.0**decade, precision).solve(cross)
            excess += float(np.sum(w * (scatter[x, x] @ w - 2 * scatter[x, labels] @ targets)))
        return excess

    lowest = int(np.log10(precision)) - 1
    start = max(-round(np.log10(n_rows)), lowest + 1)
    return scale * 10.0 ** _descend(error, start, lowest, highest=1)


def _descend(function: Callable[[int], float], start: int, lowest: int, highest: int) -> float:
    """Walk downhill over the integers, then take the vertex of a parabola through three."""
    at = start
    while at > lowest and function(at - 1) < function(at):
        at -= 1
    while at < highest and function(at + 1) < function(at):
        at += 1
    if at in (lowest, highest):
        return at
    left, right = function(at - 1) - function(at), function(at + 1) - function(at)
    return at + (left - right) / (2 * (left + right) or 1)
