"""Kernel canonical correlation, with the settings of the paper's journal version."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import pdist

from invarep._typing import Array, ColumnTypes, Data
from invarep.core.chunks import slices
from invarep.core.features import Fourier
from invarep.core.kernels import typical_bandwidth
from invarep.data.frames import check_lengths, warn_if_reordered
from invarep.metrics.dependence import Dependence
from invarep.metrics.variables import MixedColumns

N_FEATURES = 500
RIDGE = 1e-3

NEGLIGIBLE = 1e-4 * RIDGE
"""Directions with less variance than this add under 1e-4 to the result, and are most of them."""

BANDWIDTH_ROWS = 1000
"""The median distance is taken among this many rows."""

CHUNK_ROWS = 4096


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
    warn_if_reordered(Z=Z, sensitive_features=sensitive_features)
    z = MixedColumns.read(Z, "Z")
    s = MixedColumns.read(sensitive_features, "sensitive_features", sensitive_type)
    check_lengths(Z=z, sensitive_features=s)
    return measure_kcc(z, s, random_state, n_shuffles=0).value


def measure_kcc(z: MixedColumns, s: MixedColumns, random_state: int, n_shuffles: int) -> Dependence:
    """Return KCC with its mean over shuffles of s, which is 0 if none are asked for."""
    if z.is_constant() or s.is_constant():
        return Dependence(0.0, 0.0)
    rng = np.random.default_rng(random_state)
    order = rng.permutation(len(z))  # a shuffle within random chunks is then a shuffle of all
    chunks = [order[rows] for rows in slices(len(z), CHUNK_ROWS)]
    white_z, white_s = (_whitened(_features(v.centred(), order, rng), chunks) for v in (z, s))
    cross = np.zeros(())
    for rows in chunks:
        a, b = white_z(rows), white_s(rows)
        pairings = [b, *(rng.permutation(b) for _ in range(n_shuffles))]
        cross = cross + np.stack([a.T @ paired for paired in pairings]) / len(z)
    value, *shuffled = np.linalg.norm(cross, ord=2, axis=(1, 2)) ** 2
    return Dependence(float(value), float(np.mean(shuffled)) if shuffled else 0.0)


def _features(
    variable: MixedColumns, order: Array, rng: np.random.Generator
) -> Callable[[Array], Array]:
    if variable.values.shape[1] == 0:
        return lambda rows: variable.one_hot(rows).astype(np.float32)
    values = variable.values / _median_bandwidth(variable.values, order[:BANDWIDTH_ROWS])
    fourier = Fourier.draw(values.shape[1], N_FEATURES, 1.0, rng)
    if variable.n_codes == 1:
        return lambda rows: fourier(values[rows], np.float32)
    # Random signs for each group make different groups' features orthogonal: the product kernel.
    signs = rng.choice(np.array([-1, 1], dtype=np.float32), (variable.n_codes, N_FEATURES))
    return lambda rows: fourier(values[rows], np.float32) * signs[variable.codes[rows]]


def _median_bandwidth(values: Array, sample: Array) -> float:
    median = float(np.median(pdist(values[sample], "sqeuclidean")))
    # Where most rows are equal the median is 0, and the mean stands in for it.
    return (median / 2) ** 0.5 if median > 0 else typical_bandwidth(values, np.ones(len(values)))


def _whitened(features: Callable[[Array], Array], chunks: list[Array]) -> Callable[[Array], Array]:
    """Return the map from rows to (phi - mean) (C + ridge)^(-1/2), in C's eigenvectors."""
    shift = features(chunks[0]).mean(axis=0)  # float32 products are accurate only near the mean
    total, scatter = np.zeros(len(shift)), np.zeros((len(shift), len(shift)))
    for rows in chunks:
        phi = features(rows) - shift
        total += phi.sum(axis=0, dtype=np.float64)
        scatter += phi.T @ phi
    n = sum(map(len, chunks))
    variances, directions = np.linalg.eigh(scatter / n - np.outer(total, total) / n**2)
    kept = variances >= min(NEGLIGIBLE, variances[-1])
    mean = (shift + total / n).astype(np.float32)
    whitener = (directions[:, kept] / np.sqrt(variances[kept] + RIDGE)).astype(np.float32)
    return lambda rows: (features(rows) - mean) @ whitener
