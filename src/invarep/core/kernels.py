"""Choosing a feature map for a sample of standardised rows."""

from dataclasses import replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from invarep._typing import Array
from invarep.core.features import FeatureMap, Fourier, Landmarks, Linear, Stacked, Steps
from invarep.core.ranks import NormalScores, Ranked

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

CAUCHY_SCALE = 0.4
"""Of the frequencies along a column with heavy tails. Most are slower, and a few far faster."""

EMBEDDING_BANDWIDTH = 2.0
"""Times the typical one. In many dimensions, faster random waves add more noise than detail."""

# With a target or attribute of one or two dimensions, a few dozen landmarks leave this little.
LABEL_LANDMARKS = 64
LABEL_TOLERANCE = 1e-4
LABEL_CANDIDATES = 512


def typical_bandwidth(x: Array, weights: Array) -> float:
    """sqrt(mean squared distance between two rows / 2), which is sqrt(total variance)."""
    shares = weights / weights.sum()
    variance = shares @ np.einsum("ij,ij->i", x, x) - np.sum((shares.astype(x.dtype) @ x) ** 2)
    return float(np.sqrt(variance)) if variance > 0 else 1.0


def tabular(
    x: Array, weights: Array, n_numeric: int, gaussian: Fourier, rng: np.random.Generator
) -> FeatureMap:
    """Add to a Gaussian kernel a line for every column and steps for the first `n_numeric`.

    The Gaussian part finds interactions; the steps give each column the sharp, uneven response
    that makes boosted trees hard to beat on tables.
    """
    parts: list[FeatureMap] = [gaussian]
    if x.shape[1] <= LINEAR_IN_ALL:
        gains = np.full(x.shape[1], LINEAR_GAIN)
        parts.append(Linear(gains, x.min(axis=0).astype(float), x.max(axis=0).astype(float)))
    if (most := min(EDGES_PER_COLUMN, EDGES_IN_ALL // max(n_numeric, 1))) >= 2:
        steps = (Steps.place(x, column, weights, most) for column in range(n_numeric))
        parts.extend(step for step in steps if step.width > 1)  # one step repeats the line
        parts[0] = _for_heavy_tails(x, weights, n_numeric, gaussian, rng)
    return Stacked(tuple(parts))


def _for_heavy_tails(
    x: Array, weights: Array, n_numeric: int, gaussian: Fourier, rng: np.random.Generator
) -> FeatureMap:
    """Along columns with heavy tails, make the kernel a Laplacian one of their normal scores.

    Such columns are amounts, which act through limits and ratios. The Laplacian kernel can follow
    those, and its frequencies are Cauchy: one normal number divided by another.
    """
    heavy = tuple(
        filter(None, (NormalScores.of(x, column, weights) for column in range(n_numeric)))
    )
    if not heavy:
        return gaussian
    frequencies = gaussian.frequencies.copy()
    divisors = np.abs(rng.standard_normal((len(heavy), gaussian.width))).clip(min=0.01)
    frequencies[[scores.column for scores in heavy]] *= CAUCHY_SCALE / divisors
    return Ranked(replace(gaussian, frequencies=frequencies), heavy)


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
