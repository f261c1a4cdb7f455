"""Kernel measures of the dependence between z and s: dep, HSIC and canonical correlation."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from scipy.spatial.distance import pdist

from invarep._errors import Argument, InputError, check_choice
from invarep._typing import Array, ColumnTypes, Data, WeightType
from invarep.data.columns import winsorized
from invarep.data.frames import check_aligned, check_lengths
from invarep.kernel.arrays import slices
from invarep.kernel.choice import (
    LABEL_CANDIDATES,
    LABEL_KERNELS,
    LabelKernel,
    for_labels,
    typical_bandwidth,
)
from invarep.kernel.features import FeatureMap, Fourier
from invarep.kernel.moments import CHUNK_ROWS, Moments, pooled
from invarep.metrics.variables import MixedColumns, relative_weights
from invarep.models.leakage import Dependence as Dependence

N_FOURIER = 512
"""Random features for what is too wide and too long for landmarks to be exact."""

CHUNK_NUMBERS = 2**21
"""The most features held at once, so that memory does not grow with the rows."""

N_FEATURES = 500
RIDGE = 1e-3
"""KCC's, as in the paper's journal version."""

NEGLIGIBLE = 1e-4 * RIDGE
"""Directions with less variance than this add under 1e-4 to the result, and are most of them."""

BANDWIDTH_ROWS = 1000
"""The median distance is taken among this many rows."""

TINY = np.finfo(float).tiny

Features: TypeAlias = Callable[[Any], Array]
"""From some rows of a variable, as a slice or by their places, to their features."""


def dep(
    Z: Data,
    sensitive_features: Data,
    *,
    sample_weight: Data = None,
    weight_type: WeightType = "auto",
    sensitive_type: ColumnTypes = "auto",
    sensitive_kernel: LabelKernel = "gaussian",
    random_state: int = 0,
) -> float:
    """Return the paper's dependence, the sum over columns j of |Cov(z_j, phi(s))|^2.

    It is linear in z, so it is 0 whenever all groups have the same mean of z. phi is one-hot for
    categorical columns, a kernel's features for standardised continuous ones and their product
    for a mixture, scaled to total variance 1. Pass a target in place of s for dep(z, y).

    Parameters
    ----------
    Z : array-like of shape (n_rows,) or (n_rows, n_components)
    sensitive_features : array-like of shape (n_rows,) or (n_rows, n_columns)
    sample_weight : array-like of shape (n_rows,), optional
    weight_type : {"auto", "counts", "sampling"}, default="auto"
        As elsewhere. This measure has no interval, so it is the same for either.
    sensitive_type : {"auto", "categorical", "continuous"} or a list of them, default="auto"
    sensitive_kernel : {"gaussian", "linear"}, default="gaussian"
        The kernel on continuous columns.
    random_state : int, default=0
        Seeds the features of three or more continuous columns on more than 512 rows.

    Examples
    --------
    >>> round(dep([-1, -1, 1, 1], ["a", "a", "b", "b"]), 3)
    1.0
    >>> round(dep([-1, 1, -9, 9], ["a", "a", "b", "b"]), 3)
    0.0
    """
    check_choice(Argument("sensitive_kernel"), sensitive_kernel, LABEL_KERNELS)
    z, s, weights = _read(Z, sensitive_features, sensitive_type, sample_weight, weight_type)
    if z.n_codes > 1 or z.values.shape[1] == 0:
        raise InputError("Z has columns that are not numbers. Encode them, or use hsic.")
    if s.is_constant():
        return 0.0
    rng = np.random.default_rng(random_state)
    phi_s = attribute_features(s, weights, rng, sensitive_kernel)
    squared, _, s_variance = _covariance(z.centred(weights).values.__getitem__, phi_s, weights)
    return squared / s_variance


def hsic(
    Z: Data,
    sensitive_features: Data,
    *,
    sample_weight: Data = None,
    weight_type: WeightType = "auto",
    sensitive_type: ColumnTypes = "auto",
    random_state: int = 0,
) -> float:
    """Return the Hilbert-Schmidt independence criterion, |Cov(psi(z), phi(s))|^2, from 0 to 1.

    psi are a Gaussian kernel's features, so any dependence shows. Both psi and phi are scaled to
    total variance 1, which makes the mean under a shuffle of s exactly 1 / (n_rows - 1). The
    parameters are those of `dep`.

    Examples
    --------
    >>> hsic([-1, 1, -9, 9], ["a", "a", "b", "b"]) > 0.1
    True
    """
    z, s, weights = _read(Z, sensitive_features, sensitive_type, sample_weight, weight_type)
    return measure_hsic(z, s, weights, random_state).value


def kcc(
    Z: Data,
    sensitive_features: Data,
    *,
    sensitive_type: ColumnTypes = "auto",
    random_state: int = 0,
) -> float:
    """Return the squared first canonical correlation between kernel features of z and of s.

    Each side gets 500 random Fourier features of its columns as given, with bandwidth
    sqrt(median squared distance / 2), and a ridge of 1e-3 on their covariance. Categorical columns
    are one-hot. The result runs from 0, for independence, to 1, when a function of z equals a
    function of s.

    Parameters
    ----------
    Z : array-like of shape (n_rows,) or (n_rows, n_components)
    sensitive_features : array-like of shape (n_rows,) or (n_rows, n_columns)
    sensitive_type : {"auto", "categorical", "continuous"} or a list of them, default="auto"
    random_state : int, default=0

    Examples
    --------
    >>> import numpy as np
    >>> s = np.linspace(-1, 1, 500)
    >>> kcc(s**2, s) > 0.9
    True
    """
    z, s, _ = _read(Z, sensitive_features, sensitive_type, None, "auto")
    return measure_kcc(z, s, random_state, n_shuffles=0).value


def measure_hsic(z: MixedColumns, s: MixedColumns, weights: Array, random_state: int) -> Dependence:
    """Return HSIC with its floor, for positive weights."""
    if z.is_constant() or s.is_constant():
        return Dependence(0.0, 0.0)
    rng = np.random.default_rng(random_state)
    psi_z = _kernel_features(_tamed(z).centred(weights), weights, rng, "gaussian")
    phi_s = attribute_features(s, weights, rng)
    squared, z_variance, s_variance = _covariance(psi_z, phi_s, weights)
    n_effective = float(weights.sum() ** 2 / (weights @ weights))
    return Dependence(squared / z_variance / s_variance, 1 / max(n_effective - 1, 1))


def attribute_features(
    s: MixedColumns, weights: Array, rng: np.random.Generator, kernel: LabelKernel = "gaussian"
) -> Features:
    """phi(s), with every continuous column on one scale."""
    values = standardised(s.values, weights=weights)
    return _kernel_features(replace(s, values=values), weights, rng, kernel)


def standardised(
    values: Array, dtype: DTypeLike = np.float64, weights: Array | None = None
) -> Array:
    """Columns of mean 0 and variance 1, on a scale that no wild value decides."""
    values = winsorized(values).astype(np.float64, copy=False)
    values -= values[0]  # so that a constant column is exactly 0
    values /= np.abs(values).max(axis=0).clip(min=TINY)  # so that squares stay in range
    shares = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    values -= shares @ values
    spread = np.sqrt(shares @ values**2)
    return (values / np.where(spread > 0, spread, 1)).astype(dtype, copy=False)


def _tamed(variable: MixedColumns) -> MixedColumns:
    """With no wild values, and in a unit whose squares stay in range."""
    values = winsorized(variable.values)
    return replace(variable, values=values / np.abs(values).max(initial=TINY))


def _kernel_features(
    variable: MixedColumns, weights: Array, rng: np.random.Generator, kernel: LabelKernel
) -> Features:
    """One-hot times the features of the centred continuous part: the product kernel."""
    values = variable.values
    if values.shape[1] == 0:
        return variable.one_hot
    values = values / typical_bandwidth(values, weights)
    if kernel == "linear" and variable.n_codes > 1:  # or groups with a mean of 0 would look alike
        values = np.column_stack([np.ones(len(values)), values])
    psi: FeatureMap = (
        for_labels(values, kernel, 1.0, most=LABEL_CANDIDATES)
        if kernel == "linear" or values.shape[1] <= 2 or len(values) <= LABEL_CANDIDATES
        else Fourier.draw(values.shape[1], N_FOURIER, 1.0, rng)
    )

    def product(rows: slice) -> Array:
        both = variable.one_hot(rows)[:, :, None] * psi(values[rows])[:, None, :]
        return both.reshape(len(both), -1)

    return product


def _read(
    Z: Data,
    sensitive_features: Data,
    sensitive_type: ColumnTypes,
    sample_weight: Data,
    weight_type: WeightType,
) -> tuple[MixedColumns, MixedColumns, Array]:
    check_aligned(Z=Z, sensitive_features=sensitive_features, sample_weight=sample_weight)
    z = MixedColumns.read(Z, "Z")
    s = MixedColumns.read(sensitive_features, "sensitive_features", sensitive_type)
    check_lengths(Z=z, sensitive_features=s)
    weights = relative_weights(sample_weight, len(z), weight_type)
    return z[weights > 0], s[weights > 0], weights[weights > 0]


def _covariance(a: Features, b: Features, weights: Array) -> tuple[float, float, float]:
    """Return |Cov(a, b)|^2 and the total variances of a and of b."""
    shares, (p, q) = weights / weights.sum(), (of(slice(1)).shape[1] for of in (a, b))
    cross, mean_a, mean_b, squares = np.zeros((p, q)), np.zeros(p), np.zeros(q), np.zeros(2)
    for rows in slices(len(shares), max(CHUNK_NUMBERS // (p + q), 1)):
        roots = np.sqrt(shares[rows])
        left, right = a(rows) * roots[:, None], b(rows) * roots[:, None]
        cross += left.T @ right
        mean_a += roots @ left
        mean_b += roots @ right
        squares += np.square(left).sum(), np.square(right).sum()
    squared = np.square(cross - np.outer(mean_a, mean_b)).sum()
    return float(squared), float(squares[0] - mean_a @ mean_a), float(squares[1] - mean_b @ mean_b)


def measure_kcc(z: MixedColumns, s: MixedColumns, random_state: int, n_shuffles: int) -> Dependence:
    """Return KCC with its mean over shuffles of s, which is 0 if none are asked for."""
    if z.is_constant() or s.is_constant():
        return Dependence(0.0, 0.0)
    rng = np.random.default_rng(random_state)
    order = rng.permutation(len(z))  # a shuffle within random chunks is then a shuffle of all
    chunks = [order[rows] for rows in slices(len(z), CHUNK_ROWS)]
    white_z, white_s = (_whitened(_features(v, order, rng), chunks) for v in (z, s))
    cross = np.zeros(())
    for rows in chunks:
        a, b = white_z(rows), white_s(rows)
        pairings = [b, *(rng.permutation(b) for _ in range(n_shuffles))]
        cross = cross + np.stack([a.T @ paired for paired in pairings]) / len(z)
    value, *shuffled = np.linalg.norm(cross, ord=2, axis=(1, 2)) ** 2
    return Dependence(float(value), float(np.mean(shuffled)) if shuffled else 0.0)


def _features(variable: MixedColumns, order: Array, rng: np.random.Generator) -> Features:
    if variable.values.shape[1] == 0:
        return lambda rows: variable.one_hot(rows).astype(np.float32)
    values = _tamed(variable).centred().values
    # Where most rows are equal the median distance is 0, and the mean stands in for it.
    median = np.median(pdist(values[order[:BANDWIDTH_ROWS]], "sqeuclidean"))
    values = values / (np.sqrt(median / 2) or typical_bandwidth(values, np.ones(len(values))))
    fourier = Fourier.draw(values.shape[1], N_FEATURES, 1.0, rng)
    if variable.n_codes == 1:
        return lambda rows: fourier(values[rows], np.float32)
    # Random signs for each group make different groups' features orthogonal: the product kernel.
    signs = rng.choice(np.array([-1, 1], dtype=np.float32), (variable.n_codes, N_FEATURES))
    return lambda rows: fourier(values[rows], np.float32) * signs[variable.codes[rows]]


def _whitened(features: Features, chunks: list[Array]) -> Features:
    """Return the map from rows to (phi - mean) (C + ridge)^(-1/2), in C's eigenvectors."""
    moments = pooled(Moments.of(features(rows)) for rows in chunks)
    variances, directions = np.linalg.eigh(moments.covariance())
    kept = variances >= min(NEGLIGIBLE, variances[-1])
    mean = moments.mean.astype(np.float32)
    whitener = (directions[:, kept] / np.sqrt(variances[kept] + RIDGE)).astype(np.float32)
    return lambda rows: (features(rows) - mean) @ whitener
