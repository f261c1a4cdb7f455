"""Features of y and of s, whose inner products are the paper's kernels on them."""

import numpy as np

from invarep._typing import Array
from invarep.core.features import Landmarks
from invarep.core.kernels import LabelKernel
from invarep.paper.splits import standardized

TOLERANCE = 1e-6
"""No entry of a Gaussian kernel's matrix, which is at most 1, is missed by more."""


def label_features(
    values: Array,
    kernel: LabelKernel = "gaussian",
    bandwidth: float | None = None,
    most: int | None = None,
) -> Array:
    """Return them centred, with total variance 1. Class codes are one-hot under either kernel."""
    if values.ndim == 1:
        features = np.eye(values.max() + 1)[values]
    else:
        features = standardized(values, values)
        if kernel == "gaussian":
            sigma = bandwidth or common_bandwidth(values)
            features = Landmarks.pick(features, sigma, most=most, tolerance=TOLERANCE)(features)
    features -= features.mean(axis=0)
    return features / np.sqrt(features.var(axis=0).sum())


def common_bandwidth(values: Array) -> float:
    """The bandwidth that `metrics.dep` gives these columns once they are standardised."""
    return float(np.sqrt(values[0].size))
