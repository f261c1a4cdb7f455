"""The probes. Each learns from some rows, and returns what predicts the attribute of others."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPClassifier, MLPRegressor

from invarep._typing import Array
from invarep.core.witnesses import squared_distances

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
    return partial(_predict, model.fit(lesson.z, lesson.s, weights))


def mlp(lesson: Lesson) -> Reader:
    """Stopped on the loss: scikit-learn stops on accuracy, which a small group barely moves."""
    z, s, weights = lesson.z.astype(np.float32), lesson.s, lesson.weights
    taught, checked = train_test_split(
        np.arange(len(s)),
        test_size=VALIDATION_SHARE,
        stratify=s if lesson.is_categorical else None,
        random_state=lesson.seed,
    )
    model = (MLPClassifier if lesson.is_categorical else MLPRegressor)(
        hidden_layer_sizes=(64, 32),
        learning_rate_init=5e-3,
        batch_size=int(np.clip(len(taught) // 8, 1, 256)),
        random_state=np.random.RandomState(lesson.seed),
    )
    classes = {"classes": np.unique(s)} if lesson.is_categorical else {}
    rng, best, best_loss, best_epoch = np.random.default_rng(lesson.seed), model, np.inf, 0
    for epoch in range(MAX_ROUNDS):
        rows = taught[_resampled(weights[taught], rng)]
        predicted = _predict(model.partial_fit(z[rows], s[rows], **classes), z[checked])
        loss = np.average(_losses(predicted, s[checked]), weights=weights[checked])
        if loss < best_loss - 1e-4:
            best, best_loss, best_epoch = deepcopy(model), loss, epoch
        elif epoch - best_epoch >= PATIENCE:
            break
    return partial(_predict, best)


Probes: TypeAlias = dict[str, Callable[[Lesson], Reader]]

QUICK_PROBES: Probes = {
    "linear": linear,
    "wide kernel": partial(kernel, narrow=False),
    "narrow kernel": partial(kernel, narrow=True),
    "nearest neighbours": neighbours,
}
"""Those without iterations. In one or two dimensions the others find nothing more."""

PROBES: Probes = QUICK_PROBES | {"boosted trees": boosted_trees, "MLP": mlp}


def _resampled(weights: Array, rng: np.random.Generator) -> Array:
    """Systematic resampling, which under equal weights takes every row once."""
    marks = (np.arange(len(weights)) + rng.random()) * weights.mean()
    return np.searchsorted(np.cumsum(weights)[:-1], marks)


def _predict(model: Any, z: Array) -> Array:
    return model.predict_proba(z) if hasattr(model, "predict_proba") else model.predict(z)[:, None]


def _losses(predicted: Array, s: Array) -> Array:
    if s.dtype.kind == "i":
        return -np.log(predicted[np.arange(len(s)), s] + 1e-12)
    return (predicted[:, 0] - s) ** 2
