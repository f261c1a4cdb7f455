"""Rounding z, so that a probe cannot tell a kind of row by its exact value.

Where the same features recur, as in a table of categories, each kind of row gets its own z. The
groups' distributions may then agree at any coarse scale, while a tree looks the kinds up.
"""

import numpy as np

from invarep._typing import Array
from invarep.core.independence import Dependence

SPACINGS = 2.0 ** np.arange(-5, 0.1, 0.25)
"""In standard deviations of z. The coarsest adds an error of a twelfth of its variance."""

NEGLIGIBLE = 0.002
"""A squared correlation that is not worth a coarser grid."""


def rounded(z: Array, spacing: float) -> Array:
    return np.round(z / spacing) * spacing + 0.0 if spacing else z  # adding 0 clears -0


def choose_spacing(z: Array, dependence: Dependence, copies: Array) -> tuple[float, float]:
    """Return the finest spacing that hides about as much as any, and what it leaves readable."""
    spacings = np.append(0, SPACINGS)
    left = np.array([_readable(rounded(z, spacing), dependence, copies) for spacing in spacings])
    finest = np.argmax(left <= 1.25 * max(left.min(), 0) + NEGLIGIBLE)
    return float(spacings[finest]), float(left[finest])


def _readable(z: Array, dependence: Dependence, copies: Array) -> float:
    """The variance of each column of phi_s that is explained by looking z's value up.

    It is taken from pairs of different observations with one value, so that chance adds nothing.
    """
    s, weights = dependence.s, dependence.weights
    _, value = np.unique(z, axis=0, return_inverse=True)
    sums = np.zeros((value.max() + 1, s.shape[1]))
    np.add.at(sums, value, s * weights[:, None])
    own = np.bincount(value, np.sum(s**2, axis=1) * weights**2 / copies)
    pairs = (np.sum(sums**2, axis=1) - own) / np.bincount(value, weights)
    return float(pairs.sum()) / max(s.shape[1], 1)
