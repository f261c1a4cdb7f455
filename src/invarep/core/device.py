"""The cross-products of rows that are on a GPU, taken there.

The rows are written by the same code as on the CPU. Only the summing is separate, because the
CPU's threads and sparse products have no use here.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from invarep._typing import Array, Data
from invarep.core.chunks import TILE_ROWS, slices
from invarep.core.products import CHUNK_ROWS, Writer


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
    """As `products.sum_products`, where `write` fills a tensor."""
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
