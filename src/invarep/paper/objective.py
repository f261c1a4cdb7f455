"""The plane of the paper's theorems: dep(z, y) against dep(z, s), under the constraint on z."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from invarep._typing import Array
from invarep.metrics import dep
from invarep.paper.labels import label_features
from invarep.paper.splits import Rows, Splits

ROUNDING = 1e-6
"""Embeddings may come in single precision, where a direction this much shorter is noise."""


def place(embedding: Sequence[Array], splits: Splits, width: int) -> tuple[float, float]:
    """Return dep(z, y) and dep(z, s) on the test rows, with z whitened and at most `width` wide.

    Both grow with the width. A wider z keeps the directions that say most of y on the training
    rows.
    """
    train, _, z = embedding
    if z.shape[1] > width:
        whitener = _whitener(train)
        left = np.linalg.svd((train @ whitener).T @ _target(splits.train), full_matrices=False)[0]
        z = z @ whitener @ left[:, :width]
    z = z @ _whitener(z)
    return (_dep(z, splits.test.y), _dep(z, splits.test.sensitive)) if z.size else (0.0, 0.0)


def _whitener(z: Array) -> Array:
    """The matrix that gives z the identity as its covariance, without its constant directions."""
    centred = (z - z[:1]).astype(np.float64)  # so that a constant column is exactly 0
    centred -= centred.mean(axis=0)
    scales = np.where(centred.any(axis=0), centred.std(axis=0), 1)
    _, lengths, directions = np.linalg.svd(centred / scales, full_matrices=False)
    kept = lengths > ROUNDING * lengths.max(initial=0)
    return directions[kept].T / scales[:, None] / lengths[kept] * np.sqrt(len(z))


def _dep(z: Array, labels: Array) -> float:
    return dep(z, labels, sensitive_type="categorical" if labels.ndim == 1 else "continuous")


@lru_cache(maxsize=1)
def _target(rows: Rows) -> Array:
    return label_features(rows.y)
