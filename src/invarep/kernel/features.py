"""Feature maps: explicit coordinates phi(x) whose inner products are a kernel.

`write` and `project` take tensors too, once the map's own arrays are tensors.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy  # loads a subpackage when it is first used, and most predictions need none
from numpy.typing import DTypeLike

from invarep._typing import Array
from invarep.kernel.arrays import (
    TILE_ROWS,
    WIDE,
    Matrix,
    as_type,
    in_parallel,
    interp,
    library,
    release_blas,
    slices,
)


class FeatureMap(ABC):
    """Maps rows of shape (n, d) to features of shape (n, width)."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def write(self, x: Array, out: Array) -> None:
        """Put in `out`, at its precision, columns of which phi(x) is a linear map.

        They have as many zeros as can be, so that their products cost little.
        """

    def accumulate(self, values: Array) -> Array:
        """Apply that linear map in place, to the first `width` entries along the first axis."""
        return values

    def __call__(self, x: Array, dtype: DTypeLike = np.float64) -> Array:
        out = np.empty((len(x), self.width), dtype)
        self.write(x, out)
        return self.accumulate(out.T).T

    def project(self, x: Array, coefficients: Array, dtype: DTypeLike) -> Array:
        """Return phi(x) @ coefficients, with phi(x) to the precision of `dtype` or better.

        Sums have the precision of the coefficients. BLAS orders a sum by the shape of the batch,
        so in float32 a row's result depends on the rows sent with it.
        """
        return self(x, coefficients.dtype) @ coefficients


@dataclass(frozen=True)
class Linear(FeatureMap):
    """phi(x) = gains * x, held between `low` and `high` so that it need not extrapolate."""

    gains: Array
    low: Array
    high: Array

    @classmethod
    def identity(cls, width: int) -> Self:
        return cls(np.ones(width), np.full(width, -np.inf), np.full(width, np.inf))

    @property
    def width(self) -> int:
        return len(self.gains)

    def write(self, x: Array, out: Array) -> None:
        library(x).multiply(x.clip(self.low, self.high), self.gains, out=out)

    def project(self, x: Array, coefficients: Array, dtype: DTypeLike) -> Array:
        return as_type(x.clip(self.low, self.high) * self.gains, coefficients.dtype) @ coefficients


@dataclass(frozen=True)
class Fourier(FeatureMap):
    """phi(x) = sqrt(2 / width) cos(x W + b), whose inner products tend to the Gaussian kernel."""

    frequencies: Array  # (d, width), float32: exact at either precision
    phases: Array  # (width,), float32

    @classmethod
    def draw(cls, d: int, width: int, bandwidth: float, rng: np.random.Generator) -> Self:
        """Draw frequencies in orthogonal blocks, which lowers the variance of the kernel."""
        size = min(d, width)
        q, r = np.linalg.qr(rng.standard_normal((-(-width // size), d, size)))
        blocks = q * np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None, :]
        directions = blocks.transpose(1, 0, 2).reshape(d, -1)[:, :width]
        frequencies = directions * np.sqrt(rng.chisquare(d, width)) / bandwidth
        phases = rng.uniform(0, 2 * np.pi, width)
        return cls(frequencies.astype(np.float32, order="C"), phases.astype(np.float32))

    @property
    def width(self) -> int:
        return len(self.phases)

    def write(self, x: Array, out: Array) -> None:
        """The bare cosines, which saves going over them again."""
        library(x).cos(self._angles(x, out.dtype), out=out)

    def accumulate(self, values: Array) -> Array:
        values[: self.width] *= (2 / self.width) ** 0.5
        return values

    def project(self, x: Array, coefficients: Array, dtype: DTypeLike) -> Array:
        xp, angles = library(x), self._angles(x, coefficients.dtype)
        waves = np.cos(angles, dtype=dtype, out=angles) if xp is np else xp.cos(angles)
        return waves @ coefficients * (2 / self.width) ** 0.5

    def _angles(self, x: Array, dtype: DTypeLike) -> Array:
        angles = as_type(x, dtype) @ as_type(self.frequencies, dtype)
        angles += self.phases
        return angles


@dataclass(frozen=True)
class Steps(FeatureMap):
    """phi(x) = 1[x_column > edge] / sqrt(number of edges), for one column."""

    column: int
    edges: Array  # increasing

    @classmethod
    def place(cls, x: Array, column: int, weights: Array, most: int) -> Self:
        """Put half the edges at quantiles of the rows, half at quantiles of the distinct values.

        The second half finds rare spikes in a column that is mostly one value.
        """
        values, inverse = np.unique(x[:, column], return_inverse=True)
        below = np.arange(len(values) - 1)
        if len(below) > most:
            shares = np.arange(1, most // 2 + 1) / (most // 2 + 1)
            mass = np.cumsum(np.bincount(inverse, weights))
            by_rows = np.searchsorted(mass, shares * mass[-1])
            by_values = (shares * len(below)).astype(int)
            below = np.union1d(np.minimum(by_rows, below[-1]), by_values)
        return cls(column, (values[below] + values[below + 1]) / 2)

    @property
    def width(self) -> int:
        return len(self.edges)

    def project(self, x: Array, coefficients: Array, dtype: DTypeLike) -> Array:
        rises = library(x).concatenate([0 * coefficients[:1], coefficients * self.width**-0.5])
        return rises.cumsum(0)[self._climbed(x)]

    def write(self, x: Array, out: Array) -> None:
        """Only the last step that each row has climbed."""
        climbed = self._climbed(x)
        out[:] = 0
        out[np.arange(len(x)), climbed - 1] = as_type(climbed > 0, out.dtype) * self.width**-0.5

    def accumulate(self, values: Array) -> Array:
        for step in range(self.width - 1, 0, -1):  # three times as fast as a cumsum along this axis
            values[step - 1] += values[step]
        return values

    def _climbed(self, x: Array) -> Array:
        return library(x).searchsorted(self.edges, x[:, self.column].ravel())


@dataclass(frozen=True)
class Landmarks(FeatureMap):
    """phi(x) = L^-1 k(points, x), where L L' is the Gaussian kernel matrix of the points.

    On the rows that the points were picked from, phi is the pivoted Cholesky factor of their
    kernel matrix: exact by default, and a Nystrom approximation when it is cut short.
    """

    points: Array
    factor: Array
    bandwidth: float

    @classmethod
    def pick(
        cls, x: Array, bandwidth: float, *, most: int | None = None, tolerance: float | None = None
    ) -> Self:
        """Pick rows until `most` are found, or no row has more than `tolerance` unexplained."""
        x = np.unique(np.asarray(x, dtype=np.float64), axis=0)
        if len(x) >= WIDE:
            release_blas()
        gram = gaussian_kernel(x, x, bandwidth).T  # Fortran order, to factorise in place
        tolerance = len(x) * float(np.finfo(float).eps) if tolerance is None else tolerance
        cholesky = scipy.linalg.lapack.dpstrf
        factor, pivots, rank, _ = cholesky(gram, tol=tolerance, lower=True, overwrite_a=True)
        rank = min(rank, most or rank)
        return cls(x[pivots[:rank] - 1], np.tril(factor[:rank, :rank]), bandwidth)

    @property
    def width(self) -> int:
        return len(self.points)

    def write(self, x: Array, out: Array) -> None:
        similarities = gaussian_kernel(x, self.points, self.bandwidth)
        out[:] = self._solve(similarities.T, "N").T

    def project(self, x: Array, coefficients: Array, dtype: DTypeLike) -> Array:
        return gaussian_kernel(x, self.points, self.bandwidth) @ self._solve(coefficients, "T")

    def _solve(self, columns: Array, trans: str) -> Array:
        if (xp := library(columns)) is not np:
            factor = self.factor.T if trans == "T" else self.factor
            return xp.linalg.solve_triangular(factor, columns, upper=trans == "T")
        solve = scipy.linalg.solve_triangular
        return solve(self.factor, columns, trans, lower=True, check_finite=False)


@dataclass(frozen=True)
class Stacked(FeatureMap):
    """Feature maps side by side, which adds their kernels."""

    parts: tuple[FeatureMap, ...]

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    def project(self, x: Array, coefficients: Array, dtype: DTypeLike) -> Array:
        shape = x.shape[0], coefficients.shape[1]
        total = library(x).zeros(shape, dtype=coefficients.dtype, device=x.device)
        for part, span in self._spans():
            total += part.project(x, coefficients[span], dtype)
        return total

    def write(self, x: Array, out: Array) -> None:
        for part, span in self._spans():
            part.write(x, out[:, span])

    def accumulate(self, values: Array) -> Array:
        for part, span in self._spans():
            part.accumulate(values[span])
        return values

    def _spans(self) -> Iterator[tuple[FeatureMap, slice]]:
        start = 0
        for part in self.parts:
            yield part, slice(start, start + part.width)
            start += part.width


def gaussian_kernel(a: Array, b: Array, bandwidth: float) -> Array:
    """exp(-|a - b|^2 / (2 bandwidth^2)) for every pair of rows."""
    if (xp := library(a)) is not np:
        squares = (a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T
        return xp.exp(squares * (-0.5 / bandwidth**2))
    distances = scipy.spatial.distance.cdist(a, b, "sqeuclidean")
    distances *= -0.5 / bandwidth**2
    return np.exp(distances, out=distances)


KNOTS = np.linspace(-3.5, 3.5, 29)
"""The normal scores near which a column's map is exact. Between them it is straight."""


@dataclass(frozen=True)
class NormalScores:
    """The rising map that gives one column the shape of a normal curve, at the same spread.

    It is for heavy tails, where standardising squeezes nearly all rows together.
    """

    column: int
    values: Array
    scores: Array

    @classmethod
    def of(cls, x: Array, column: int, weights: Array) -> Self | None:
        """None if the column has only two values."""
        shares = weights / weights.sum()
        variance = shares @ (x[:, column] - shares @ x[:, column]) ** 2
        values, inverse = np.unique(x[:, column], return_inverse=True)
        if len(values) <= 2:
            return None
        mass = np.bincount(inverse, shares)
        scores = scipy.special.ndtri(np.clip(np.cumsum(mass) - mass / 2, 1e-9, 1 - 1e-9))
        above = np.searchsorted(scores, KNOTS)
        kept = np.unique(np.clip([above - 1, above], 0, len(values) - 1))
        scores -= mass @ scores
        scores *= np.sqrt(variance / (mass @ scores**2))
        return cls(column, values[kept].astype(np.float64), scores[kept])


@dataclass(frozen=True)
class Ranked(FeatureMap):
    """Another feature map, on the normal scores of some columns."""

    features: FeatureMap
    columns: tuple[NormalScores, ...]

    @property
    def width(self) -> int:
        return self.features.width

    def project(self, x: Array, coefficients: Array, dtype: DTypeLike) -> Array:
        return self.features.project(self._scores(x, coefficients.dtype), coefficients, dtype)

    def write(self, x: Array, out: Array) -> None:
        self.features.write(self._scores(x, out.dtype), out)

    def accumulate(self, values: Array) -> Array:
        return self.features.accumulate(values)

    def _scores(self, x: Array, dtype: DTypeLike) -> Array:
        scores = library(x).empty_like(x, dtype=dtype)
        scores[:] = x
        for own in self.columns:
            scores[:, own.column] = interp(x[:, own.column], own.values, own.scores)
        return scores


@dataclass(frozen=True)
class Projection:
    """A fitted function of the rows: z = (phi(x) - mean) @ coefficients."""

    features: FeatureMap
    mean: Array  # (D,)
    coefficients: Array  # (D, r)
    dtype: str  # the precision at which the features were fitted

    def __post_init__(self) -> None:
        # One layout, so that BLAS rounds alike before and after a model is saved.
        object.__setattr__(self, "coefficients", np.ascontiguousarray(self.coefficients))

    @property
    def width(self) -> int:
        return self.coefficients.shape[1]

    def __call__(self, x: Matrix) -> Array:
        def project(rows: slice) -> None:
            z[rows] = self.features.project(x[rows], self.coefficients, self.dtype)

        z = np.empty((len(x), self.width))
        list(in_parallel(project, slices(len(x), 2 * TILE_ROWS)))
        z -= self.mean @ self.coefficients
        return z
