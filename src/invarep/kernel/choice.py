"""Choosing a feature map for a sample of standardised rows."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from invarep._typing import Array
from invarep.kernel.features import (
    FeatureMap,
    Fourier,
    Landmarks,
    Linear,
    NormalScores,
    Projection,
    Ranked,
    Stacked,
    Steps,
)

Kernel: TypeAlias = Literal["auto", "tabular", "gaussian", "linear", "exact"]
KERNELS: tuple[Kernel, ...] = get_args(Kernel)

LabelKernel: TypeAlias = Literal["gaussian", "linear"]
LABEL_KERNELS: tuple[LabelKernel, ...] = get_args(LabelKernel)

# A fit costs the square of the width, so each part of the tabular kernel has an allowance.
EDGES_PER_COLUMN = 128
EDGES_IN_ALL = 768
LINEAR_IN_ALL = 4096

LINEAR_GAIN = 0.2
"""Gives a column's line about the variance of the slowest wave in its steps."""

HEAVY_KURTOSIS = 8
"""A normal column has 3, and an exponential one 9."""

CODE_SHARE = 0.005
"""Wild values in more of the rows than this are a code with a meaning, and not slips."""

CAUCHY_SCALE = 0.4
"""Of the frequencies along a column with heavy tails. Most are slower, and a few far faster."""

EMBEDDING_BANDWIDTH = 2.0
"""Times the typical one. In many dimensions, faster random waves add more noise than detail."""

# With a target or attribute of one or two dimensions, a few dozen landmarks leave this little.
LABEL_LANDMARKS = 64
LABEL_TOLERANCE = 1e-4
LABEL_CANDIDATES = 512


def typical_bandwidth(x: Array, weights: Array, indicators: Array | float = 0) -> float:
    """sqrt(mean squared distance between two rows / 2), which is sqrt(total variance).

    `indicators` are the means of any further columns of 0 and 1.
    """
    shares = weights / weights.sum()
    variance = shares @ np.einsum("ij,ij->i", x, x) - np.sum((shares.astype(x.dtype) @ x) ** 2)
    variance += np.sum(indicators * (1 - indicators))
    return float(np.sqrt(variance)) if variance > 0 else 1.0


def tabular(
    x: Array, is_wild: Array, weights: Array, gaussian: Fourier, rng: np.random.Generator
) -> FeatureMap:
    """Add to a Gaussian kernel a line for every column, and steps for the numbers.

    The Gaussian part finds interactions; the steps give each column the sharp, uneven response
    that makes boosted trees hard to beat on tables. `x` holds the numbers, which come first, and
    `is_wild` marks those that were held at a fence. The kernel's other columns are 0 or 1.
    """
    parts: list[FeatureMap] = [gaussian]
    n_numeric, width = x.shape[1], len(gaussian.frequencies)
    if width <= LINEAR_IN_ALL:
        low, high = np.zeros(width), np.ones(width)
        low[:n_numeric], high[:n_numeric] = x.min(axis=0), x.max(axis=0)
        parts.append(Linear(np.full(width, LINEAR_GAIN), low, high))
    if (most := min(EDGES_PER_COLUMN, EDGES_IN_ALL // max(n_numeric, 1))) >= 2:
        steps = (Steps.place(x, column, weights, most) for column in range(n_numeric))
        parts.extend(step for step in steps if step.width > 1)  # one step repeats the line
        has_code = weights @ is_wild > CODE_SHARE * weights.sum()
        parts[0] = _for_heavy_tails(x, has_code, weights, gaussian, rng)
    return Stacked(tuple(parts))


def _for_heavy_tails(
    x: Array, has_code: Array, weights: Array, gaussian: Fourier, rng: np.random.Generator
) -> FeatureMap:
    """Along columns with heavy tails, make the kernel a Laplacian one of their normal scores.

    Such columns are amounts, which act through limits and ratios. The Laplacian kernel can follow
    those, and its frequencies are Cauchy: one normal number divided by another. A code is a tail
    too. It is held just past the other values, and slow waves could not tell it from them.
    """
    columns = (c for c in range(x.shape[1]) if has_code[c] or _is_heavy(x[:, c], weights))
    heavy = tuple(filter(None, (NormalScores.of(x, column, weights) for column in columns)))
    if not heavy:
        return gaussian
    frequencies = gaussian.frequencies.copy()
    divisors = np.abs(rng.standard_normal((len(heavy), gaussian.width))).clip(min=0.01)
    frequencies[[scores.column for scores in heavy]] *= CAUCHY_SCALE / divisors
    return Ranked(replace(gaussian, frequencies=frequencies), heavy)


def _is_heavy(column: Array, weights: Array) -> bool:
    shares = weights / weights.sum()
    squares = (column - shares @ column) ** 2
    return bool(shares @ squares**2 > HEAVY_KURTOSIS * (shares @ squares) ** 2)


def for_labels(
    values: Array, kernel: LabelKernel, bandwidth: float, *, most: int | None
) -> FeatureMap:
    """Features for the continuous columns of a target or attribute; exact if `most` is None."""
    if kernel == "linear":
        return Linear.identity(values.shape[1])
    if most is None:
        return Landmarks.pick(values, bandwidth)
    distinct = np.unique(values)[:, None] if values.shape[1] == 1 else np.unique(values, axis=0)
    spread_out = np.linspace(0, len(distinct) - 1, LABEL_CANDIDATES).astype(int)
    return Landmarks.pick(distinct[spread_out], bandwidth, most=most, tolerance=LABEL_TOLERANCE)


def with_levels(
    features: FeatureMap, places: Array, rng: np.random.Generator
) -> tuple[FeatureMap, Array]:
    """Take in more one-hot columns, before `places`, and treat them as the last column is.

    Earlier rows are 0 there, so their features stay as they were. Any new features are 0 for them
    too, and the places of those are returned.
    """
    none = places[:0]
    match features:
        case Stacked(parts):
            wider, own = zip(*(with_levels(part, places, rng) for part in parts), strict=True)
            starts = np.cumsum([0, *(part.width for part in parts)])
            return Stacked(wider), np.concatenate(list(map(np.add, own, starts)))
        case Ranked(inner):
            return replace(features, features=with_levels(inner, places, rng)[0]), none
        case Fourier(frequencies):
            new = rng.normal(0, frequencies[-1].std(), (len(places), features.width))
            return replace(features, frequencies=np.insert(frequencies, places, new, axis=0)), none
        case Linear(gains, low, high):
            return Linear(*(np.insert(a, places, a[-1]) for a in (gains, low, high))), places
    return features, none


FEW_COLUMNS = 512
"""So many cost too little to be worth a change of basis."""


@dataclass(frozen=True)
class Spanned(FeatureMap):
    """phi(x) = line(x) @ basis, for a table that has far more columns than rows.

    A ridge regression's coefficients lie in the span of its rows. A fit may therefore work in a
    basis of that span, and then costs the square of the rows and not that of the columns.
    """

    line: Linear
    basis: Array  # (columns, rows), orthonormal

    @property
    def width(self) -> int:
        return self.basis.shape[1]

    def write(self, x: Array, out: Array) -> None:
        out[:] = self.line(x) @ self.basis


def narrowed(features: FeatureMap, x: Array) -> FeatureMap:
    """Cut a wide linear part down to the span of these rows, which must be all that are fitted."""
    if isinstance(features, Stacked):
        return Stacked(tuple(narrowed(part, x) for part in features.parts))
    if isinstance(features, Linear) and features.width > max(2 * len(x), FEW_COLUMNS):
        return Spanned(features, np.linalg.qr(features(x).T)[0])
    return features


def widened(projection: Projection) -> Projection:
    """The same function, of the features as they were before `narrowed`."""
    features, columns = projection.features, np.c_[projection.mean, projection.coefficients]
    parts = list(features.parts) if isinstance(features, Stacked) else [features]
    blocks = np.split(columns, np.cumsum([part.width for part in parts[:-1]], dtype=int))
    for place, part in enumerate(parts):
        if isinstance(part, Spanned):
            parts[place], blocks[place] = part.line, part.basis @ blocks[place]
    features = Stacked(tuple(parts)) if isinstance(features, Stacked) else parts[0]
    columns = np.vstack(blocks)
    return Projection(features, columns[:, 0].copy(), columns[:, 1:], projection.dtype)
