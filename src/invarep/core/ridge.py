"""The factorisation of C + gamma I, which is the only one that a fit needs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy  # loads scipy.linalg when it is first used, which a prediction never does

from invarep._typing import Array


@dataclass(frozen=True)
class Whitener:
    """R with R R' = C + gamma I. In the coordinates R^-1 phi the constraint is a unit sphere."""

    factor: Array
    gamma: float

    @classmethod
    def of(
        cls, covariance: Array, gamma: float, precision: float, penalties: Array | float = 1
    ) -> Self:
        """Factorise, with gamma at least the rounding error of a covariance of that precision.

        `penalties` weigh gamma feature by feature, which reweights the parts of the kernel.
        """
        floor = precision * (float(np.diag(covariance).max()) or 1.0)
        gamma = max(gamma, floor)
        cholesky = scipy.linalg.lapack.get_lapack_funcs("potrf", (covariance,))
        while True:
            shifted = covariance.copy().T  # symmetric, and so now in Fortran order
            shifted[np.diag_indices_from(shifted)] += np.maximum(gamma * penalties, floor)
            factor, failed = cholesky(shifted, lower=True, overwrite_a=True)
            if not failed:
                return cls(factor, gamma)
            if not np.isfinite(gamma):
                raise FloatingPointError("The covariance of the features is not finite.")
            gamma *= 10

    def whiten(self, columns: Array) -> Array:
        """R^-1 columns."""
        return scipy.linalg.solve_triangular(self.factor, columns, lower=True, check_finite=False)

    def unwhiten(self, directions: Array) -> Array:
        """R'^-1 directions: the coefficients on phi of whitened directions."""
        return scipy.linalg.solve_triangular(
            self.factor, directions, trans="T", lower=True, check_finite=False
        )

    def solve(self, columns: Array) -> Array:
        """(C + gamma I)^-1 columns."""
        return self.unwhiten(self.whiten(columns))

    def whiten_rows(self, features: Array) -> Array:
        """features R'^-1, in place and at the array's own precision."""
        factor = self.factor.astype(features.dtype, copy=False)
        trsm = scipy.linalg.blas.get_blas_funcs("trsm", (features,))
        return trsm(1.0, factor, features.T, lower=True, overwrite_b=True).T
