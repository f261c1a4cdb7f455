"""Rounding z, so that a probe cannot tell a kind of row by its exact value.

Where the same features recur, as in a table of categories, each kind of row gets its own z. The
groups' distributions may then agree at any coarse scale, while a tree looks the kinds up.
"""

import numpy as np

from invarep._typing import Array
from invarep.core.refinement.independence import Hsic

SPACINGS = 2.0 ** np.arange(-5, 0.1, 0.25)
"""In standard deviations of z. The coarsest adds an error of a twelfth of its variance."""

NEGLIGIBLE = 0.002
"""A squared correlation that is not worth a coarser grid."""


def rounded(z: Array, spacing: float) -> Array:
    return np.round(z / spacing) * spacing + 0.0 if spacing else z  # adding 0 clears -0


def choose_spacing(z: Array, hsic: Hsic, subjects: Array) -> float:
    """Return the finest spacing that hides as much as any, up to the noise of telling so."""
    spacings = np.append(0, SPACINGS)
    left, errors = np.transpose([_readable(rounded(z, step), hsic, subjects) for step in spacings])
    allowed = max(left.min(), 0) + np.maximum(errors, NEGLIGIBLE)
    return float(spacings[np.argmax(left <= allowed)])


def _readable(z: Array, hsic: Hsic, subjects: Array) -> tuple[float, float]:
    """The variance of a column of phi_s that looking z up explains, and its standard error.

    It is taken from pairs of different subjects with one value, so that chance adds nothing.
    """
    weighted, q = hsic.s * hsic.weights[:, None], max(hsic.s.shape[1], 1)
    value = np.unique(z if z.shape[1] > 1 else z[:, 0], axis=0, return_inverse=True)[1].ravel()
    pairs, pair = np.unique(subjects * len(z) + value, return_inverse=True)
    own = _squared_sums(weighted, pair)
    owns, masses = np.bincount(pairs % len(z), own), np.bincount(value, hsic.weights)
    explained = (_squared_sums(weighted, value) - owns) / masses
    variances = 2 * (owns**2 - np.bincount(pairs % len(z), own**2)) / masses**2 / q
    return float(explained.sum()) / q, float(np.sqrt(max(variances.sum(), 0))) / q


def _squared_sums(rows: Array, codes: Array) -> Array:
    start = np.zeros(codes.max() + 1)
    return sum((np.bincount(codes, column) ** 2 for column in rows.T), start)
