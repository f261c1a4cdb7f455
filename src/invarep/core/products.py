"""The cross-products of many rows, which is where a fit spends most of its time.

The last columns of a table's features are indicators: levels, bins, classes and groups. Few of
them are set in any one row, so their products are histograms, and are taken as sparse ones.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import scipy  # loads scipy.sparse when it is first used, which a prediction never does
from numpy.typing import DTypeLike

from invarep._typing import Array
from invarep.core.chunks import TILE_ROWS, in_parallel, slices

CHUNK_ROWS = 4096
"""Rows in one product: enough for BLAS to reach full speed, few enough for float32 to sum."""

SPARSE_BY_DENSE, SPARSE_BY_SPARSE = 16, 500
"""The time of one multiplication with one or two sparse operands, in those of BLAS."""

Writer: TypeAlias = Callable[[Array, Array], None]


def sum_products(
    write: Writer, folds: Sequence[Array], weights: Array | None, width: int, dtype: DTypeLike
) -> tuple[Array, Array]:
    """Return a centre, and for each fold the weighted sum of v v', where v = (1, row - centre).

    Products are taken in `dtype` and added up in float64. The centre is near the mean of the dense
    columns, so that little cancels when the true mean is taken out.
    """
    indices = np.concatenate(folds)
    some = indices[:: len(indices) // TILE_ROWS + 1]
    sample = np.empty((len(some), width), dtype)
    write(some, sample)
    n_dense = _dense_columns(sample)
    centre = sample[:, :n_dense].sum(axis=0) / max(len(some), 1)
    heaviest = 1.0 if weights is None else float(weights.max(initial=0))

    def products(piece: tuple[int, Array]) -> tuple[int, Array, Array, "scipy.sparse.coo_array"]:
        fold, index = piece
        dense, sparse = _read(write, index, centre, width)
        if weights is not None:
            roots = np.sqrt(weights[index] / heaviest).astype(dtype)
            dense *= roots[:, None]
            sparse.data *= np.repeat(roots, np.diff(sparse.indptr))
        exact = sparse.astype(np.float64)  # these columns are not centred
        return fold, dense.T @ dense, sparse.T @ dense, (exact.T @ exact).tocoo()

    pieces = [
        (number, index)
        for number, fold in enumerate(folds)
        if len(fold)
        for index in np.array_split(fold, -(-len(fold) // CHUNK_ROWS))
    ]
    sums, cut = np.zeros((len(folds), 1 + width, 1 + width)), 1 + n_dense
    for fold, dense, mixed, sparse in in_parallel(products, pieces):
        sums[fold, :cut, :cut] += dense
        sums[fold, cut:, :cut] += mixed
        sums[fold, cut + sparse.row, cut + sparse.col] += sparse.data
    for total in sums:
        total[:cut, cut:] = total[cut:, :cut].T
    if heaviest != 1:
        sums *= heaviest
    return np.pad(centre, (0, width - n_dense)), sums


def _dense_columns(sample: Array) -> int:
    """How many of the leading columns to multiply densely, for the least work."""
    shares = np.count_nonzero(sample, axis=0) / max(len(sample), 1)
    dense = np.arange(len(shares) + 1)
    entries = np.append(np.cumsum(shares[::-1])[::-1], 0)  # in each row, past those columns
    work = dense**2 / 2 + SPARSE_BY_DENSE * entries * dense + SPARSE_BY_SPARSE * entries**2
    return int(work.argmin())


def _read(
    write: Writer, index: Array, centre: Array, width: int
) -> tuple[Array, "scipy.sparse.csr_array"]:
    """Return a column of ones with the centred dense columns, and the sparse columns."""
    n_dense, n_sparse = len(centre), width - len(centre)
    dense = np.empty((len(index), 1 + n_dense), centre.dtype)
    dense[:, 0] = 1
    buffer = np.empty((2 * TILE_ROWS, width), centre.dtype)
    places, values = [], []
    for rows in slices(len(index), 2 * TILE_ROWS):
        tile = buffer[: rows.stop - rows.start]
        write(index[rows], tile)
        np.subtract(tile[:, :n_dense], centre, out=dense[rows, 1:])
        lines, columns = np.divmod(np.flatnonzero(tile[:, n_dense:] != 0), n_sparse)
        places.append((rows.start + lines, columns))
        values.append(tile[lines, n_dense + columns])
    return dense, scipy.sparse.csr_array(
        (np.concatenate(values), np.hstack(places)), (len(index), n_sparse)
    )
