"""The probes. Each learns from some rows, and returns what predicts the attribute of others."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPRegressor

from invarep._typing import Array
from invarep.core.refinement.witnesses import squared_distances

LANDMARKS_A_COLUMN, MOST_LANDMARKS = 128, 1024
RIDGE = 2
"""Of the kernel probes. From 1 to 4 they match a support vector machine with C = 1."""

N_NEIGHBOURS = 32

VALIDATION_SHARE, MAX_ROUNDS = 0.2, 200
PATIENCE = 8
"""Rounds or epochs without a better validation loss before a probe stops."""

WIDE = 64
"""Past this many columns, the trees use coarser bins to stay quick."""


@dataclass(frozen=True)
class Lesson:
    """The rows that a probe learns from, in random order."""

    z: Array  # standardised
    s: Array  # group codes from 0, or standardised floats
    weights: Array  # with mean 1
    seed: int

    @property
    def is_categorical(self) -> bool:
        return self.s.dtype.kind == "i"

    @cached_property
    def targets(self) -> Array:
        """s in columns: one for each group, or itself."""
        return np.eye(self.s.max() + 1)[self.s] if self.is_categorical else self.s[:, None]


Reader: TypeAlias = Callable[[Array], Array]
"""From rows of z to estimates of `Lesson.targets`."""


def linear(lesson: Lesson) -> Reader:
    """Ridge regression, with the penalty of the least leave-one-out error."""
    model = RidgeCV(np.logspace(-3, 5, 9)).fit(lesson.z, lesson.targets, lesson.weights)
    return lambda z: model.predict(z).reshape(len(z), -1)


def kernel(lesson: Lesson, *, narrow: bool) -> Reader:
    """Gaussian kernel ridge regression on Nystrom landmarks.

    The wide kernel is that of a stock SVM. The narrow one fades within a row's nearest tenth.
    """
    landmarks = lesson.z[: min(LANDMARKS_A_COLUMN * lesson.z.shape[1], MOST_LANDMARKS)]
    distances = squared_distances(lesson.z, landmarks)
    apart = distances[:128][distances[:128] > 1e-9]
    scale = 1 if not len(apart) else np.quantile(apart, 0.1) / 4 if narrow else apart.mean() / 2
    similarities = np.exp(distances / -scale)
    shares = lesson.weights / len(lesson.z)
    centre, mean = shares @ similarities, shares @ lesson.targets
    roots = np.sqrt(lesson.weights)[:, None]
    design = (similarities - centre) * roots
    normal = design.T @ design + RIDGE * similarities[: len(landmarks)]
    normal[np.diag_indices_from(normal)] *= 1 + 1e-6  # landmarks may repeat
    dual = cho_solve(cho_factor(normal), design.T @ (lesson.targets * roots))
    return lambda z: np.exp(squared_distances(z, landmarks) / -scale) @ dual + mean - centre @ dual


def neighbours(lesson: Lesson) -> Reader:
    """The mean over the nearest rows, of which the k-th counts 1 / sqrt(k)."""
    index = NearestNeighbors(n_neighbors=min(N_NEIGHBOURS, len(lesson.z) // 2)).fit(lesson.z)

    def read(z: Array) -> Array:
        nearest = index.kneighbors(z, return_distance=False).T
        votes = lesson.weights[nearest] / np.sqrt(np.arange(1, len(nearest) + 1))[:, None]
        shares = votes / votes.sum(axis=0)
        return np.asarray(
            sum(shares[k, :, None] * lesson.targets[n] for k, n in enumerate(nearest))
        )

    return read


def boosted_trees(lesson: Lesson) -> Reader:
    kinds = HistGradientBoostingRegressor, HistGradientBoostingClassifier
    model = kinds[lesson.is_categorical](
        learning_rate=0.15,
        max_iter=MAX_ROUNDS,
        max_leaf_nodes=int(np.clip(len(lesson.z) // 200, 4, 15)),
        max_bins=255 if lesson.z.shape[1] <= WIDE else 31,
        l2_regularization=1.0,
        early_stopping=True,
        validation_fraction=VALIDATION_SHARE,
        n_iter_no_change=PATIENCE,
        tol=1e-4,
        random_state=lesson.seed,
    )
    weights = lesson.weights if np.ptp(lesson.weights) else None  # binning by weight is slow
    model.fit(lesson.z, lesson.s, weights)
    return model.predict_proba if lesson.is_categorical else lambda z: model.predict(z)[:, None]


def mlp(lesson: Lesson) -> Reader:
    """A regression, since a classifier would stop on accuracy, which a small group barely moves."""
    rows = _resampled(lesson.weights)
    mean, spread = lesson.targets.mean(axis=0), lesson.targets.std() or 1
    model = MLPRegressor(
        hidden_layer_sizes=(64, 32),
        learning_rate_init=5e-3,
        batch_size=int(np.clip(len(rows) // 10, 1, 256)),
        max_iter=MAX_ROUNDS,
        early_stopping=True,
        validation_fraction=VALIDATION_SHARE,
        n_iter_no_change=PATIENCE,
        random_state=lesson.seed,
    )
    targets = ((lesson.targets[rows] - mean) / spread).astype(np.float32)
    model.fit(lesson.z[rows].astype(np.float32), targets.squeeze())
    return lambda z: model.predict(z).reshape(len(z), -1) * spread + mean


Probes: TypeAlias = dict[str, Callable[[Lesson], Reader]]

QUICK_PROBES: Probes = {
    "linear": linear,
    "wide kernel": partial(kernel, narrow=False),
    "narrow kernel": partial(kernel, narrow=True),
    "nearest neighbours": neighbours,
}
"""Those without iterations. In one or two dimensions the others find nothing more."""

PROBES: Probes = QUICK_PROBES | {"boosted trees": boosted_trees, "MLP": mlp}


def _resampled(weights: Array) -> Array:
    """Systematic resampling, which under equal weights takes every row once."""
    marks = (np.arange(len(weights)) + 0.5) * weights.mean()
    return np.searchsorted(np.cumsum(weights)[:-1], marks)
