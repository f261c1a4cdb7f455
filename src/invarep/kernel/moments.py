"""Weight, mean and centred cross-products: all that the closed form needs of the rows.

The last columns of a table's features are indicators: levels, bins, classes and groups. Few of
them are set in any one row, so their products are histograms, and are taken as sparse ones.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any, TypeAlias

import numpy as np
import scipy  # loads scipy.sparse when it is first used, which a prediction never does
from numpy.typing import DTypeLike

from invarep._typing import Array, Data
from invarep.kernel.arrays import TILE_ROWS, in_parallel, slices

CHUNK_ROWS = 4096
"""Rows in one product: enough for BLAS to reach full speed, few enough for float32 to sum."""

SPARSE_BY_DENSE, SPARSE_BY_SPARSE = 16, 500
"""The time of one multiplication with one or two sparse operands, in those of BLAS."""

Writer: TypeAlias = Callable[[Array, Array], None]


@dataclass(frozen=True)
class Moments:
    """Moments of some rows. `a + b` gives those of both sets of rows, exactly."""

    weight: float
    mean: Array  # (width,)
    scatter: Array  # (width, width): the weighted sum of (row - mean)(row - mean)'

    @classmethod
    def of(cls, rows: Array, weights: Array | None = None) -> "Moments":
        """Measure an array that is in memory, at its own precision."""

        def write(index: Array, out: Array) -> None:
            out[:] = rows[index]

        return measure(write, [np.arange(len(rows))], weights, rows.shape[1], rows.dtype)[0]

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        return self._joined(other.weight, other.mean, self.scatter + other.scatter)

    def __sub__(self, part: "Moments") -> "Moments":
        """The moments of the rows that remain when `part` is taken out."""
        return self._joined(-part.weight, part.mean, self.scatter - part.scatter)

    def __getitem__(self, columns: slice) -> "Moments":
        return Moments(self.weight, self.mean[columns], self.scatter[columns, columns])

    def covariance(
        self, rows: slice = slice(None), columns: slice = slice(None), dtype: DTypeLike = np.float64
    ) -> Array:
        scatter = self.scatter[rows, columns]
        return np.divide(scatter, self.weight, out=np.empty(scatter.shape, dtype))

    def mapped(self, linear: Callable[[Array], Array]) -> "Moments":
        """The moments of M row, where `linear(columns)` is M @ columns and may overwrite them."""
        return Moments(self.weight, linear(self.mean), linear(linear(self.scatter).T).T)

    def widened(self, positions: Array, width: int) -> "Moments":
        """Move the columns to `positions`, among new ones that were zero on all these rows."""
        mean, scatter = np.zeros(width), np.zeros((width, width))
        mean[positions] = self.mean
        scatter[np.ix_(positions, positions)] = self.scatter
        return Moments(self.weight, mean, scatter)

    def _joined(self, weight: float, mean: Array, scatter: Array) -> "Moments":
        """With rows of that weight and mean, given the scatter within both sets."""
        share, shift = weight / (self.weight + weight), mean - self.mean
        _add_outer(scatter, shift * (self.weight * share), shift)
        return Moments(self.weight + weight, self.mean + shift * share, scatter)


def pooled(parts: Iterable[Moments]) -> Moments:
    return reduce(add, parts)


def measure(
    write: Writer,
    folds: Sequence[Array],
    weights: Array | None,
    width: int,
    dtype: DTypeLike,
    device: Any = "cpu",
) -> list[Moments]:
    """Return the moments of each fold, holding only a chunk of the rows at a time.

    `write(index, out)` puts the rows with those indices in `out`, and a fold is an array of
    indices. On a PyTorch `device`, `out` is a tensor.
    """
    add_up = sum_products if device == "cpu" else partial(sum_on_device, device=device)
    centre, sums = add_up(write, folds, weights, width, dtype)
    moments = []
    for products in sums:
        weight, totals, scatter = float(products[0, 0]), products[0, 1:], products[1:, 1:]
        offset = totals / (weight or 1)
        _add_outer(scatter, -totals, offset)
        moments.append(Moments(weight, centre + offset, scatter))
    return moments


def _add_outer(matrix: Array, left: Array, right: Array) -> None:
    """A few rows at a time, so that no second matrix is made."""
    for rows in slices(len(matrix), 32):
        matrix[rows] += left[rows, None] * right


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
    pieces.sort(key=lambda piece: -len(piece[1]))  # so that the threads finish together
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


def on_device(X: Data) -> bool:
    """Whether X is a matrix of floats on a GPU. Apple's has no float64 to add up in."""
    torch = sys.modules.get("torch")
    return bool(
        torch
        and isinstance(X, torch.Tensor)
        and not (X.is_cpu or X.is_mps or X.is_meta)
        and (X.ndim, X.layout) == (2, torch.strided)
        and X.dtype in (torch.bfloat16, torch.float16, torch.float32, torch.float64)
        and X.numel()
    )


def sum_on_device(
    write: Writer,
    folds: Sequence[Array],
    weights: Array | None,
    width: int,
    dtype: DTypeLike,
    device: Any,
) -> tuple[Array, Array]:
    """As `sum_products`, where `write` fills a tensor. Threads and sparse sums are no use here."""
    torch = sys.modules["torch"]
    precision = getattr(torch, np.dtype(dtype).name)
    heaviest = 1.0 if weights is None else float(weights.max())

    def read(index: Array) -> Any:
        rows = torch.ones((len(index), 1 + width), dtype=precision, device=device)
        write(index, rows[:, 1:])
        return rows

    indices = np.concatenate(folds)
    sums = torch.zeros((len(folds), 1 + width, 1 + width), dtype=torch.float64, device=device)
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        centre = read(indices[:: len(indices) // TILE_ROWS + 1])[:, 1:].mean(0)
        for total, fold in zip(sums, folds, strict=True):
            for chunk in slices(len(fold), CHUNK_ROWS):
                rows = read(fold[chunk])
                rows[:, 1:] -= centre
                if weights is not None:
                    rows *= rows.new_tensor(np.sqrt(weights[fold[chunk], None] / heaviest))
                total += rows.T @ rows
    return centre.double().cpu().numpy(), sums.cpu().numpy() * heaviest


def contrast(labels: Moments, conditions: Sequence[Array]) -> Array:
    """Return K such that Cov(anything, raw) @ K is Cov(anything, phi | condition), side by side.

    A condition is an array of column numbers with one row for each of its cells, the cell's
    indicator first. Its features are 1[condition] (phi - E[phi | condition]) / P(condition).
    They are scaled so that the conditional variances add up to 1.
    """
    squares = np.diag(labels.scatter) / labels.weight + labels.mean**2
    blocks, variance = [np.zeros((len(labels.mean), 0))], 0.0
    for cells in conditions:
        columns, indicators = cells.ravel(), cells[:, 0]
        share = labels.mean[indicators].sum()
        means = labels.mean[columns] / share
        block = np.zeros((len(labels.mean), len(columns)))
        block[columns, np.arange(len(columns))] = 1
        block[indicators] -= means
        blocks.append(block / share)
        variance += squares[columns].sum() / share - means @ means
    return np.hstack(blocks) / np.sqrt(variance if variance > 0 else np.inf)
