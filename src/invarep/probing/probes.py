"""The probes. Each learns from some rows, and returns what predicts the attribute of others.

They are drawn afresh at every step of a descent, which would learn to fool any fixed set.

An AUC less one half, like a rank correlation, is a sum of one term for each row. Adding up the
terms of each subject before squaring them gives a variance that allows for related rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self, TypeAlias

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPRegressor

from invarep._typing import Array

N_WITNESSES = 64
"""Frequencies, and as many neighbourhoods."""

HIGHEST_FREQUENCY = 6
"""In radians per standard deviation. Those under 1 would only repeat the first two moments."""

SMALLEST_SHARE, LARGEST_SHARE = 0.01, 0.1
"""Of the rows, in one neighbourhood."""

REFERENCE_ROWS = 512
"""A neighbourhood's radius is a quantile of the distances to this many rows."""


def draw_frequencies(r: int, rng: np.random.Generator) -> Array:
    """(r, m): random directions, with lengths evenly spread."""
    lengths = np.linspace(1, HIGHEST_FREQUENCY, N_WITNESSES)
    directions = rng.standard_normal((r, N_WITNESSES))
    return directions * (lengths / np.linalg.norm(directions, axis=0))


def fourier_features(z: Array, frequencies: Array) -> tuple[Array, Array]:
    angles = np.dot(z, frequencies.astype(z.dtype))
    return np.cos(angles), np.sin(angles, out=angles)


@dataclass(frozen=True)
class Neighbourhoods:
    """Balls with soft edges around random rows. They find clusters, which Fourier features miss."""

    centres: Array  # (m, r)
    radii: Array  # (m,), squared
    edges: Array  # (m,): how far the squared distance goes while membership falls off

    @classmethod
    def draw(cls, z: Array, weights: Array, rng: np.random.Generator) -> Self:
        rows = z[rng.choice(len(z), N_WITNESSES + REFERENCE_ROWS, p=weights)]
        centres, others = np.split(rows, [N_WITNESSES])
        distances = np.sort(squared_distances(centres, others), axis=1)
        shares = np.geomspace(SMALLEST_SHARE, LARGEST_SHARE, N_WITNESSES)
        ranks = (shares * REFERENCE_ROWS * np.array([[0.5], [1], [2]])).astype(int)
        half, radii, double = distances[np.arange(N_WITNESSES), ranks]
        return cls(centres, radii, 0.3 * (double - half) + 0.05)  # a sharp edge gives wild steps

    def memberships(self, z: Array) -> Array:
        """(rows, m): the logistic function of the distance inside each edge."""
        outside = squared_distances(z, self.centres)
        outside -= self.radii
        outside /= 2 * self.edges
        return 0.5 - 0.5 * np.tanh(outside, out=outside)

    def pull_back(self, z: Array, memberships: Array, slopes: Array) -> Array:
        """From a gradient by the memberships to one by z."""
        by_distance = slopes * memberships * (memberships - 1) / self.edges
        return 2 * (z * by_distance.sum(axis=1, keepdims=True) - by_distance @ self.centres)


def squared_distances(a: Array, b: Array) -> Array:
    distances = np.dot(a, -2 * b.T)
    distances += np.einsum("ij,ij->i", a, a)[:, None]
    distances += np.einsum("ij,ij->i", b, b)
    return np.maximum(distances, 0, out=distances)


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
class TrainingSet:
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
"""From rows of z to estimates of `TrainingSet.targets`."""


def linear(train: TrainingSet) -> Reader:
    """Ridge regression, with the penalty of the least leave-one-out error."""
    model = RidgeCV(np.logspace(-3, 5, 9)).fit(train.z, train.targets, train.weights)
    return lambda z: model.predict(z).reshape(len(z), -1)


def kernel(train: TrainingSet, *, narrow: bool) -> Reader:
    """Gaussian kernel ridge regression on Nystrom landmarks.

    The wide kernel is that of a stock SVM. The narrow one fades within a row's nearest tenth.
    """
    landmarks = train.z[: min(LANDMARKS_A_COLUMN * train.z.shape[1], MOST_LANDMARKS)]
    distances = squared_distances(train.z, landmarks)
    apart = distances[:128][distances[:128] > 1e-9]
    scale = 1 if not len(apart) else np.quantile(apart, 0.1) / 4 if narrow else apart.mean() / 2
    similarities = np.exp(distances / -scale)
    shares = train.weights / len(train.z)
    centre, mean = shares @ similarities, shares @ train.targets
    roots = np.sqrt(train.weights)[:, None]
    design = (similarities - centre) * roots
    normal = design.T @ design + RIDGE * similarities[: len(landmarks)]
    normal[np.diag_indices_from(normal)] *= 1 + 1e-6  # landmarks may repeat
    dual = cho_solve(cho_factor(normal), design.T @ (train.targets * roots))
    return lambda z: np.exp(squared_distances(z, landmarks) / -scale) @ dual + mean - centre @ dual


def neighbours(train: TrainingSet) -> Reader:
    """The mean over the nearest rows, of which the k-th counts 1 / sqrt(k)."""
    index = NearestNeighbors(n_neighbors=min(N_NEIGHBOURS, len(train.z) // 2)).fit(train.z)

    def read(z: Array) -> Array:
        nearest = index.kneighbors(z, return_distance=False).T
        votes = train.weights[nearest] / np.sqrt(np.arange(1, len(nearest) + 1))[:, None]
        shares = votes / votes.sum(axis=0)
        return np.asarray(sum(shares[k, :, None] * train.targets[n] for k, n in enumerate(nearest)))

    return read


def boosted_trees(train: TrainingSet) -> Reader:
    kinds = HistGradientBoostingRegressor, HistGradientBoostingClassifier
    model = kinds[train.is_categorical](
        learning_rate=0.15,
        max_iter=MAX_ROUNDS,
        max_leaf_nodes=int(np.clip(len(train.z) // 200, 4, 15)),
        max_bins=255 if train.z.shape[1] <= WIDE else 31,
        l2_regularization=1.0,
        early_stopping=True,
        validation_fraction=VALIDATION_SHARE,
        n_iter_no_change=PATIENCE,
        tol=1e-4,
        random_state=train.seed,
    )
    weights = train.weights if np.ptp(train.weights) else None  # binning by weight is slow
    model.fit(train.z, train.s, weights)
    return model.predict_proba if train.is_categorical else lambda z: model.predict(z)[:, None]


def mlp(train: TrainingSet) -> Reader:
    """A regression, since a classifier would stop on accuracy, which a small group barely moves."""
    rows = _resampled(train.weights)
    mean, spread = train.targets.mean(axis=0), train.targets.std() or 1
    model = MLPRegressor(
        hidden_layer_sizes=(64, 32),
        learning_rate_init=5e-3,
        batch_size=int(np.clip(len(rows) // 10, 1, 256)),
        max_iter=MAX_ROUNDS,
        early_stopping=True,
        validation_fraction=VALIDATION_SHARE,
        n_iter_no_change=PATIENCE,
        random_state=train.seed,
    )
    targets = ((train.targets[rows] - mean) / spread).astype(np.float32)
    model.fit(train.z[rows].astype(np.float32), targets.squeeze())
    return lambda z: model.predict(z).reshape(len(z), -1) * spread + mean


Probes: TypeAlias = dict[str, Callable[[TrainingSet], Reader]]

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


def score(
    estimates: Array, s: Array, weights: Array, subjects: Array
) -> tuple[dict[str, float], float]:
    """Return the fields of a `ProbeScore`, and the variance by luck of its AUC or correlation."""
    shares = weights / weights.sum()
    ranks = np.column_stack([_centred_ranks(column, shares) for column in estimates.T])
    figures, terms = (_of_groups if s.dtype.kind == "i" else _of_numbers)(
        estimates, ranks, s, shares
    )
    variance = np.sum(np.bincount(subjects, terms) ** 2)
    return {name: float(value) for name, value in figures.items()}, float(variance)


def _of_groups(
    estimates: Array, ranks: Array, s: Array, shares: Array
) -> tuple[dict[str, float], Array]:
    members = s[:, None] == np.arange(estimates.shape[1])
    sizes = shares @ members
    terms = shares * np.mean(ranks * (members - sizes) / (sizes * (1 - sizes)), axis=1)
    accuracy = np.average(estimates.argmax(axis=1) == s, weights=shares)
    auc = np.clip(0.5 + terms.sum(), 0, 1)
    return {"auc": auc, "accuracy": accuracy, "chance_accuracy": sizes.max()}, terms


def _of_numbers(
    estimates: Array, ranks: Array, s: Array, shares: Array
) -> tuple[dict[str, float], Array]:
    ours, theirs = ranks[:, 0], _centred_ranks(s, shares)
    terms = shares * ours * theirs / (np.sqrt((shares @ ours**2) * (shares @ theirs**2)) or 1)
    error, variance = shares @ (estimates[:, 0] - s) ** 2, shares @ (s - shares @ s) ** 2
    r2 = 1 - error / variance if np.ptp(s) else 0.0
    return {"r2": r2, "rank_correlation": terms.sum()}, terms


def _centred_ranks(values: Array, shares: Array) -> Array:
    """Half of the weight below each value less the weight above it: from -1/2 to 1/2."""
    _, level = np.unique(values, return_inverse=True)
    up_to = np.cumsum(mass := np.bincount(level, shares))
    return (up_to - mass / 2 - up_to[-1] / 2)[level]
