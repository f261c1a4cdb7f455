"""The probes: models that learn the attribute from some rows of z, and estimate it for others.

Each is a regression on all targets at once. What needs no target, such as a feature map or
principal axes, is made once from all rows and serves every split of them.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self, TypeAlias

import numpy as np
import scipy.linalg
import sklearn
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPRegressor

from invarep._typing import Array

WIDE = 64
"""Of a wider z, the trees get this many columns, and the neighbours and the MLP twice as many."""

PRIOR_ROWS = 10
"""Average rows that are added to each value's own, so that a rare value is not ranked first."""

PENALTIES = np.logspace(-7, 2, 19)
"""Of the linear probe, as shares of the largest variance in z."""

LANDMARKS_A_COLUMN, MOST_LANDMARKS = 128, 1024
RIDGE = 2
"""Of the kernel probes. From 1 to 4 they match a support vector machine with C = 1."""

N_NEIGHBOURS = 32

N_TREES, SPLIT_TARGETS = 24, 16
"""Of the forest, whose splits are judged on so many random mixtures of the targets."""

VALIDATION_SHARE, MAX_ROUNDS = 0.2, 200
PATIENCE = 8
"""Rounds or epochs without a better validation loss before a probe stops."""

FEWEST_TAUGHT = 10
"""Fewer rows leave none to validate on, and teach nothing."""

Splits: TypeAlias = Sequence[tuple[Array, Array]]
"""Pairs of the rows to learn from, and of the rows to score."""

Probe: TypeAlias = Callable[["ProbeData", Splits], Iterator[Array]]
"""Yields the estimates of the targets for each split's scored rows."""


@dataclass(frozen=True)
class ProbeData:
    """Rows in random order. A row may stand for several that are equal, with their mean target."""

    z: Array  # standardised, and centred within each stratum
    values: Array  # a code for each different row of z
    targets: Array  # (rows, targets), centred within each stratum
    is_main: Array  # marks the targets that the slow probes learn too
    weights: Array  # in rows
    strata: Array
    seed: int

    @cached_property
    def by_stratum(self) -> list[tuple[Array, Self]]:
        """Each stratum's rows: their indices, and themselves."""
        parts = [np.flatnonzero(self.strata == stratum) for stratum in np.unique(self.strata)]
        if len(parts) == 1:
            return [(parts[0], self)]
        names = "z", "values", "targets", "weights", "strata"
        return [(i, replace(self, **{n: getattr(self, n)[i] for n in names})) for i in parts]

    @cached_property
    def components(self) -> Array:
        """z along its principal axes, the longest first."""
        z = self.z
        if z.shape[1] > len(z):
            z = scipy.linalg.qr(z.T, mode="economic")[1].T
        return z @ scipy.linalg.eigh(z.T @ z, driver="evd")[1][:, ::-1].copy()

    @cached_property
    def leading(self) -> Array:
        return self.z if self.z.shape[1] <= 2 * WIDE else self.components[:, : 2 * WIDE]

    @cached_property
    def distances(self) -> Array:
        """Squared, from every row to the first ones, which are the landmarks."""
        landmarks = self.z[: min(LANDMARKS_A_COLUMN * self.z.shape[1], MOST_LANDMARKS)]
        squares = np.einsum("ij,ij->i", self.z, self.z)
        distances = self.z @ (-2 * landmarks.T)
        distances += squares[:, None]
        distances += squares[: len(landmarks)]
        return np.maximum(distances, 0, dtype=np.float32)

    def weighted_targets(self, rows: Array) -> Array:
        """Centred on these rows, so that no regression on them needs an intercept."""
        targets, weights = self.targets[rows], self.weights[rows]
        return (targets - weights @ targets / weights.sum()) * weights[:, None]

    def with_strata(self, z: Array) -> Array:
        """In single precision, with an indicator for each stratum but the first."""
        return np.hstack([z, self.strata[:, None] == np.unique(self.strata)[1:]], dtype=np.float32)

    def resampled(self, rows: Array) -> Array:
        """Systematic resampling, which under equal weights takes every row once."""
        marks = (np.arange(len(rows)) + 0.5) * self.weights[rows].mean()
        return rows[np.searchsorted(np.cumsum(self.weights[rows])[:-1], marks)]


def estimate(probe: Probe, data: ProbeData, masks: Splits) -> list[Array]:
    """For each pair of masks, learn from the first and fill in the rows of the second.

    A quick probe is fitted to each stratum. A slow one serves all, and learns the main targets.
    """
    found, is_slow = [np.zeros_like(data.targets) for _ in masks], probe in SLOW_PROBES
    columns, fewest = np.flatnonzero(data.is_main | (not is_slow)), FEWEST_TAUGHT if is_slow else 2
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        sklearn.config_context(
            assume_finite=True, enable_metadata_routing=False, array_api_dispatch=False
        ),
    ):
        for rows, part in [(np.arange(len(data.z)), data)] if is_slow else data.by_stratum:
            splits = {
                k: (np.flatnonzero(taught[rows]), np.flatnonzero(scored[rows]))
                for k, (taught, scored) in enumerate(masks)
                if scored[rows].any() and taught[rows].sum() >= fewest
            }
            for k, estimates in zip(splits, probe(part, list(splits.values())), strict=True):
                found[k][np.ix_(rows[splits[k][1]], columns)] = estimates
    return found


def narrowed(z: Array) -> Array:
    """Without its columns of zeros, and if it is wide but of low rank, in as few coordinates.

    Distances keep their ratios. The axes are turned at random, as the columns were to the span.
    """
    z = z[:, z.any(axis=0)] if z.any() else z[:, :1]
    width, some = z.shape[1], z[: z.shape[1] // 2 + 1].astype(np.float64)
    if width <= WIDE:
        return z
    squares, combinations = np.linalg.eigh(some @ some.T)
    kept = squares > 1e-9 * squares[-1]
    if not 0 < (rank := int(kept.sum())) < len(some):
        return z
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(rank, rank))).Q
    axes = (some.T @ (combinations[:, kept] / np.sqrt(squares[kept])) @ turn).astype(z.dtype)
    coordinates = z @ axes
    if np.abs(z - coordinates @ axes.T).max() > 1e-2:  # other rows leave that span
        return z
    return coordinates * (rank / width) ** 0.5


def table(data: ProbeData, splits: Splits) -> Iterator[Array]:
    """The mean for each value of z. Given enough rows, no model does better."""
    for taught, scored in splits:
        sums = np.zeros((data.values.max() + 1, data.targets.shape[1]))
        np.add.at(sums, data.values[taught], data.weighted_targets(taught))
        counts = np.bincount(data.values[taught], data.weights[taught], len(sums))
        yield (sums / (counts[:, None] + PRIOR_ROWS))[data.values[scored]]


def linear(data: ProbeData, splits: Splits) -> Iterator[Array]:
    """Ridge regression, with the penalty whose estimates should correlate best with new targets.

    The least squared error would be no guide: it shrinks away a faint shift along a short axis.
    """
    z = data.components
    variances = np.mean(z**2, axis=0)
    penalties = PENALTIES[np.finfo(z.dtype).eps * 100 < PENALTIES] * (variances[0] or 1)
    gains = 1 / (variances + penalties[:, None])  # (penalties, axes)
    for taught, scored in splits:
        targets = data.weighted_targets(taught)
        squares = np.sum((z[taught].T @ targets.astype(z.dtype)) ** 2, axis=1)
        covariances = gains @ (squares - np.sum(targets**2) * variances)  # less what luck gives
        spreads = np.sqrt(gains**2 @ (squares * variances))
        penalty = penalties[np.argmax(covariances / np.where(spreads > 0, spreads, 1))]
        ridge = np.eye(z.shape[1]) * penalty * data.weights[taught].sum()
        yield _ridge(data, z, ridge, taught, scored)


def kernel(data: ProbeData, splits: Splits, narrow: bool = False) -> Iterator[Array]:
    """Gaussian kernel ridge regression on Nystrom landmarks.

    The wide kernel is that of a stock SVM. The narrow one fades within a row's nearest tenth.
    """
    some = data.distances[:128]
    apart = some[some > 1e-6 * some.max()]
    scale = 1 if not len(apart) else np.quantile(apart, 0.1) / 4 if narrow else apart.mean() / 2
    features = np.exp(np.maximum(data.distances / np.float32(-scale), -30))  # no subnormal numbers
    penalty = RIDGE * features[: features.shape[1]]
    features -= np.average(features, axis=0, weights=data.weights.astype(np.float32))
    return (_ridge(data, features, penalty, *split) for split in splits)


def _ridge(data: ProbeData, features: Array, penalty: Array, taught: Array, scored: Array) -> Array:
    dtype, roots = features.dtype, np.sqrt(data.weights[taught])[:, None]
    design = features[taught] * roots.astype(dtype)
    normal = design.T @ design + penalty.astype(dtype)
    normal[np.diag_indices_from(normal)] *= 1 + 1000 * np.finfo(dtype).eps  # landmarks may repeat
    covariances = design.T @ (data.weighted_targets(taught) / roots).astype(dtype)
    return features[scored] @ np.linalg.solve(normal, covariances)


def neighbours(data: ProbeData, splits: Splits) -> Iterator[Array]:
    """The mean over the nearest rows, of which the k-th counts 1 / sqrt(k)."""
    for taught, scored in splits:
        index = NearestNeighbors(n_neighbors=min(N_NEIGHBOURS, len(taught) // 2))
        found = index.fit(data.leading[taught]).kneighbors(data.leading[scored], None, False)
        nearest = taught[found.T]
        votes = data.weights[nearest] / np.sqrt(np.arange(1, len(nearest) + 1))[:, None]
        shares = votes / votes.sum(axis=0)
        yield np.asarray(sum(shares[k, :, None] * data.targets[n] for k, n in enumerate(nearest)))


def boosted_trees(data: ProbeData, splits: Splits) -> Iterator[Array]:
    """One model for each target. Of a wide z it gets the columns that are best split by deciles."""
    for taught, scored in splits:
        rows = data.resampled(taught)  # scikit-learn's binning by weight is slow
        model = HistGradientBoostingRegressor(
            learning_rate=0.15,
            max_iter=MAX_ROUNDS,
            max_leaf_nodes=int(np.clip(len(rows) // 200, 4, 15)),
            max_bins=255 if data.z.shape[1] <= WIDE // 4 else 31,
            l2_regularization=1.0,
            early_stopping=True,
            validation_fraction=VALIDATION_SHARE,
            n_iter_no_change=PATIENCE,
            tol=1e-5,
            random_state=data.seed,
        )
        targets, estimates = data.targets[:, data.is_main], []
        for target, gains in zip(targets.T, _gains(data.z[rows], targets[rows]).T, strict=True):
            z = data.with_strata(data.z[:, np.argsort(-gains)[:WIDE]])
            estimates.append(model.fit(z[rows], target[rows]).predict(z[scored]))
        yield np.column_stack(estimates)


def forest(data: ProbeData, splits: Splits) -> Iterator[Array]:
    """Extremely randomised trees for all targets at once. A leaf estimates them by its mean."""
    targets = data.targets[:, data.is_main]
    rng = np.random.default_rng(data.seed)
    mixed = targets @ rng.normal(size=(targets.shape[1], SPLIT_TARGETS))
    for taught, scored in splits:
        rows = data.resampled(taught)
        gains = _gains(data.z[rows], mixed[rows]).sum(axis=1)
        z = data.with_strata(data.z[:, np.argsort(-gains)[: WIDE // 2]])
        model = ExtraTreesRegressor(N_TREES, min_samples_leaf=8, random_state=data.seed)
        estimates = np.zeros((len(scored), targets.shape[1]))
        for leaves in model.fit(z[rows], mixed[rows]).apply(z).T:
            sums = sparse.csr_array((np.ones(len(rows)), (leaves[rows], rows)), (len(z),) * 2)
            estimates += (sums @ targets)[leaves[scored]] / sums.sum(axis=1)[leaves[scored], None]
        yield estimates / N_TREES


def _gains(z: Array, targets: Array) -> Array:
    """(columns, targets): the most of each target that one cut of each column explains."""
    targets, gains = (targets - targets.mean(axis=0)).astype(z.dtype), []
    for cuts in np.quantile(z[:512], np.linspace(0.1, 0.9, 9), axis=0).astype(z.dtype):
        above = (z > cuts).astype(z.dtype)
        shares = above.mean(axis=0)[:, None]
        gains.append((above.T @ targets) ** 2 / (shares * (1 - shares) + 1 / len(z)))
    return np.max(gains, axis=0)


def mlp(data: ProbeData, splits: Splits) -> Iterator[Array]:
    z, targets = data.with_strata(data.leading), data.targets[:, data.is_main]
    spread = targets.std() or 1
    targets = (targets / spread).astype(np.float32)
    for taught, scored in splits:
        rows = data.resampled(taught)
        model = MLPRegressor(
            hidden_layer_sizes=(64, 32),
            learning_rate_init=5e-3,
            batch_size=int(np.clip(len(rows) // 10, 1, 256)),
            max_iter=MAX_ROUNDS,
            early_stopping=True,
            validation_fraction=VALIDATION_SHARE,
            n_iter_no_change=PATIENCE,
            random_state=data.seed,
        )
        model.fit(z[rows], targets[rows].squeeze())
        yield model.predict(z[scored]).reshape(len(scored), -1) * spread


PROBES: dict[str, Probe] = {
    "table of counts": table,
    "wide kernel": kernel,
    "narrow kernel": partial(kernel, narrow=True),
    "linear": linear,
    "nearest neighbours": neighbours,
    "MLP": mlp,
    "boosted trees": boosted_trees,
    "forest": forest,
}
SLOW_PROBES = mlp, boosted_trees, forest
