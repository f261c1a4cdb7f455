"""What a ridge regression would predict for each training row, had it never seen that row."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from invarep._typing import Array
from invarep.core.chunks import Matrix
from invarep.core.projection import Projection
from invarep.core.ridge import Whitener

MAX_LEVERAGE = 0.95
"""A row that is alone in some direction would otherwise divide its errors by zero."""

SKETCH_WIDTH, SKETCH_ROWS_PER_FEATURE = 96, 10
"""With many rows a feature, leverage is small, and knowing it to 15% is enough."""


def leave_one_out(fitted: Array, targets: Array, leverage: Array) -> Array:
    h = np.minimum(leverage, MAX_LEVERAGE)
    return (fitted - h * targets) / (1 - h)


def fitted_and_lengths(
    projection: Projection, whiteners: Sequence[Whitener], x: Matrix, n_rows: int
) -> tuple[Array, Array]:
    """Return z, and |R^-1 (phi - mean)|^2 under each whitener, from one reading of the rows.

    A row's leverage is that squared length times its share of the total weight.
    """
    width = projection.features.width
    probes = np.eye(width)
    if width > SKETCH_WIDTH and n_rows > SKETCH_ROWS_PER_FEATURE * width:
        signs = np.random.default_rng(0).choice([-1, 1], (width, SKETCH_WIDTH))
        probes = signs / np.sqrt(SKETCH_WIDTH)
    columns = [projection.coefficients, *(whitener.unwhiten(probes) for whitener in whiteners)]

    fitted, lengths = np.empty((len(x), projection.width)), np.empty((len(x), len(whiteners)))
    for rows, tile in replace(projection, coefficients=np.hstack(columns)).roughly(x):
        fitted[rows] = tile[:, : projection.width]
        whitened = tile[:, projection.width :].reshape(len(tile), len(whiteners), -1)
        lengths[rows] = np.einsum("ijk,ijk->ij", whitened, whitened)
    return fitted, lengths
