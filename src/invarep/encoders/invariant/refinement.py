"""From the closed form towards independence, by gradient steps on the whitened features.

With A the features in whitened coordinates and z = A W, maximise over W with W' W = I

    dep(z, y) / (its value at tau = 0) - weight * HSIC(whitened z, s).

The measure is HSIC, |Cov(psi(z), phi_s)|^2. With z and phi_s both whitened, it has the same scale
on any data. psi has four parts: z, its products, Fourier features and neighbourhoods.

Giving phi_s a random sign for each subject leaves what luck alone would show, however the rows of
a subject are related. A sign for each row is tried too, and the wider luck counts: translations
reveal differences far too faint for any probe. Each kind of feature is a statistic of its own.

Where the same features recur, as in a table of categories, each kind of row gets its own z. The
groups' distributions may then agree at any coarse scale, while a tree looks the kinds up.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from invarep._typing import Array
from invarep.kernel.arrays import together
from invarep.kernel.ridge import Leverage, Omission, Whitener
from invarep.kernel.spectrum import Spectrum
from invarep.models.encoders import rounded
from invarep.probing.probes import (
    HIGHEST_FREQUENCY,
    N_WITNESSES,
    Neighbourhoods,
    draw_frequencies,
    fourier_features,
    squared_distances,
)

# How far z is from independent of s, and which way each row of z should move to be less so.

FAINTEST_FEATURE = 1e-2
"""Directions of phi_s with less than this share of the largest variance are dropped."""

NEIGHBOURHOOD_WEIGHT, FOURIER_WEIGHT = 2, 6
"""Beside the moments. The second is for each column of z."""

ROWS_A_CUBED_WIDTH = 3
"""With under this times r^3 rows, r columns have shapes that are mostly noise, and count less."""

PURSUED, REPLACED_A_STEP, STRIDE = 32, 2, 0.5
"""Projection pursuit: the frequencies kept, those swapped for fresh ones, and their step."""

SEARCH_ALLOWANCE = 5
"""Standard deviations above chance that a typical frequency climbs to on noise alone."""


def attribute_features(groups: Array, basis: Array, conditions: Array, weights: Array) -> Array:
    """Whiten 1[group] * basis within each condition. Rows with condition -1 are left at zero.

    Whitening makes a small group count as much as a large one. The covariance of anything with
    the result is its covariance within each condition, side by side.
    """
    blocks = []
    for condition in np.unique(conditions[conditions >= 0]):
        rows = np.flatnonzero(conditions == condition)
        share = weights[rows].sum()
        w, (_, member) = weights[rows] / share, np.unique(groups[rows], return_inverse=True)
        raw = np.zeros((len(rows), member.max() + 1, basis.shape[1]))
        raw[np.arange(len(rows)), member] = (
            basis[rows] / np.sqrt(np.bincount(member, w))[member, None]
        )
        raw = raw.reshape(len(rows), -1)
        raw -= w @ raw
        variances, axes = np.linalg.eigh(raw.T @ (raw * w[:, None]))
        kept = variances > max(FAINTEST_FEATURE * variances[-1], 1e-12)
        blocks.append(np.zeros((len(groups), kept.sum())))
        blocks[-1][rows] = raw @ (axes[:, kept] / np.sqrt(variances[kept]) / share)
    return np.hstack([np.zeros((len(groups), 0)), *blocks]) / np.sqrt(max(len(blocks), 1))


class Penalty(NamedTuple):
    value: float
    gradient: Array  # (rows, r): half the gradient by z, per unit of each row's weight


@dataclass(frozen=True)
class Hsic:
    s: Array  # (rows, q), from `attribute_features`
    weights: Array  # (rows,), adding up to 1
    n_rows: float  # effective

    @cached_property
    def variances(self) -> Array:
        return self.weights @ self.s**2

    @property
    def noise(self) -> float:
        """What sampling alone adds to |Cov(z_j, phi_s)|^2."""
        return float(self.variances.sum() / self.n_rows)

    def weight(self, tau: float, r: int) -> float:
        """sqrt(r tau / (1 - tau)), levelling off where what remains is about one standard error.

        The witnesses see all of one column's shape, and ever less of r columns' joint one.
        """
        if not (tau and self.noise):
            return 0
        return 1 / (((1 - tau) / (tau * r)) ** 0.5 + 2 * self.noise**0.5)

    def __call__(self, z: Array, rng: np.random.Generator, pursued: Array) -> tuple[Penalty, Array]:
        """Measure a whitened z. `pursued` are frequencies (r, any); the next step's come back."""
        fresh = draw_frequencies(z.shape[1], rng)
        searched, neighbourhoods = together(
            partial(self._fourier, z, pursued, fresh), partial(self._neighbourhoods, z, rng)
        )
        fourier, pursued = searched
        terms = self._means(z), self._products(z), fourier, neighbourhoods
        gradient = np.sum([term.gradient for term in terms], axis=0)
        return Penalty(sum(term.value for term in terms), gradient), pursued

    @cached_property
    def _weighted(self) -> Array:
        return self.s * self.weights[:, None].astype(self.s.dtype)

    def _means(self, z: Array) -> Penalty:
        covariance = self._weighted.T @ z
        return Penalty(float(np.sum(covariance**2)), np.dot(self.s, covariance))

    def _products(self, z: Array) -> Penalty:
        """Cov(z_i z_j, phi_s), looping over the columns of whichever is narrower."""
        value, gradient = 0.0, np.zeros_like(z)
        by_s = z.shape[1] > self.s.shape[1]
        looped, other = (self.s, z) if by_s else (z, self.s)
        weighted = other * self.weights[:, None].astype(z.dtype)
        for column in looped.T:
            covariance = weighted.T @ (z * column[:, None])
            value += float(np.sum(covariance**2)) / 2
            gradient += np.dot(other, covariance) * column[:, None]
        return Penalty(value, gradient)

    def _fourier(self, z: Array, pursued: Array, fresh: Array) -> tuple[Penalty, Array]:
        """Random directions miss a narrow difference, so the strongest are kept, and climb."""
        (r, n_pursued), q = pursued.shape, max(self.s.shape[1], 1)
        frequencies = np.hstack([pursued, fresh], dtype=z.dtype)
        cos, sin = fourier_features(z, frequencies)
        with_cos, with_sin = self._weighted.T @ cos, self._weighted.T @ sin
        strengths = np.sum(with_cos**2 + with_sin**2, axis=0)
        by_angle = cos * np.dot(self.s, with_sin) - sin * np.dot(self.s, with_cos)

        # A pursued frequency counts only for what it finds beyond what searching noise would.
        by_search = self.noise * (1 + SEARCH_ALLOWANCE / q**0.5)
        real = np.ones_like(strengths)
        real[:n_pursued] = np.maximum(1 - np.sqrt(by_search / (strengths[:n_pursued] + 1e-30)), 0)
        weight = FOURIER_WEIGHT * r / fresh.shape[1]
        weight *= self.n_rows / (self.n_rows + ROWS_A_CUBED_WIDTH * r**3)
        term = Penalty(
            weight * float(real**2 @ strengths), by_angle @ (weight * real * frequencies).T
        )

        slopes = (z.T * self.weights.astype(z.dtype)) @ by_angle[:, :n_pursued]
        climbed = pursued + STRIDE * slopes / _lengths(slopes)
        climbed *= np.minimum(HIGHEST_FREQUENCY / _lengths(climbed), 1)
        kept = np.argsort(-strengths[:n_pursued])[: PURSUED - REPLACED_A_STEP]
        joining = np.argsort(-strengths[n_pursued:])[:REPLACED_A_STEP]
        return term, np.hstack([climbed[:, kept], fresh[:, joining]])

    def _neighbourhoods(self, z: Array, rng: np.random.Generator) -> Penalty:
        """The squared mean of phi_s in each: what a Nadaraya-Watson probe would explain."""
        balls = Neighbourhoods.draw(z, self.weights, rng)
        memberships = balls.memberships(z)
        masses = self.weights.astype(z.dtype) @ memberships
        means = self._weighted.T @ memberships / masses
        squares, weight = np.sum(means**2, axis=0), NEIGHBOURHOOD_WEIGHT / len(masses)
        slopes = (np.dot(self.s, means) - squares) * (weight / masses)
        return Penalty(weight * float(squares.sum()), balls.pull_back(z, memberships, slopes))


def _lengths(columns: Array) -> Array:
    return np.linalg.norm(columns, axis=0) + 1e-30


# From the closed form towards independence, by gradient steps on the whitened features.

MOMENTUM, STEP_SIZE = 0.9, 0.5
STEPS_BY_WIDTH = (1, 32), (4, 8)
"""Columns of z, and the steps of a stage. Each step's features see less of a wider z."""

LONGEST_STEP = 0.02
"""For a column of W, which has length 1. Clipping tames the noise of the random features."""


@dataclass(frozen=True)
class Iterate:
    """W, and how much of it each row put there: W is about A' influence.

    Every step is linear in the rows, so the second can be carried along with the first. It
    tells what z a row would have got, had it been left out.
    """

    directions: Array  # (D, r)
    influence: Array  # (rows, r)

    @classmethod
    def beside(cls, points: Sequence["Iterate"], dtype: DTypeLike) -> "Iterate":
        directions = np.hstack([point.directions for point in points], dtype=dtype)
        return cls(directions, np.hstack([point.influence for point in points], dtype=dtype))

    @property
    def width(self) -> int:
        return self.directions.shape[1]

    def orthonormal(self) -> "Iterate":
        """The nearest point with W' W = I."""
        return self @ _inverse_root(self.directions.T @ self.directions)

    def __add__(self, other: "Iterate") -> "Iterate":
        return Iterate(self.directions + other.directions, self.influence + other.influence)

    def __mul__(self, factor: float) -> "Iterate":
        return Iterate(self.directions * float(factor), self.influence * float(factor))

    def __matmul__(self, mixing: Array) -> "Iterate":
        mixing = mixing.astype(self.directions.dtype)
        return Iterate(np.dot(self.directions, mixing), np.dot(self.influence, mixing))


@dataclass(frozen=True)
class Refinement:
    features: Array  # A: (rows, D)
    target: Iterate  # Cov(A, phi_y)
    hsic: Hsic
    own_shares: Array  # (rows,): each row's part of the weight behind C
    omission: Omission
    precision: float

    def closed_form(self, weight: float, most: int) -> Iterate:
        """The solution if only means counted: up to `most` columns, all worth their cost."""
        sensitive = self._pull_back(self.hsic.s)
        weight *= self._best_utility(most)
        spectrum = Spectrum.whitened(self.target.directions, sensitive.directions, self.precision)
        directions = spectrum.solve(weight / (1 + weight))[1][:, :most]
        both = Iterate.beside([self.target, sensitive], self.features.dtype)
        mixing = np.linalg.lstsq(both.directions, directions, rcond=100 * self.precision)[0]
        return Iterate(directions.astype(self.features.dtype), (both @ mixing).influence)

    def descend(
        self, point: Iterate, weights: Iterable[float], rng: np.random.Generator
    ) -> Iterator[Iterate]:
        """Take a few Nesterov steps at each weight, and yield their average."""
        r = point.width
        best, velocity, pursued = self._best_utility(r), point * 0, np.empty((r, 0))
        stiffness = max(float(np.linalg.norm(self._pull_back(self.hsic.s).directions, 2)) ** 2, 1)
        for weight in weights:
            total = point * 0
            for _ in range(int(np.interp(r, *STEPS_BY_WIDTH))):
                z, whitening = whitened(self.scores(point), self._weights)
                penalty, pursued = self.hsic(z, rng, pursued)
                cost = self._through_whitening(penalty.gradient, z) @ whitening
                slope = self._utility_slope(point) * (1 / best) + cost * -weight
                length = float(np.linalg.norm(slope.directions)) / r**0.5 + 1e-30
                step = slope * min(STEP_SIZE / (1 + weight * stiffness), LONGEST_STEP / length)
                velocity = velocity * MOMENTUM + step
                point = (point + velocity * MOMENTUM + step).orthonormal()
                total += point
            yield total.orthonormal()

    def without(self, held: Array, hsic: Hsic) -> tuple["Refinement", Array]:
        """The problem had the marked rows never been seen, and their features in its coordinates.

        `hsic` is that of the other rows.
        """
        gone, target = self.features[held], self.target
        scaled = gone * np.sqrt(self.own_shares[held, None]).astype(gone.dtype)
        # C + gamma I is the identity here, so what the other rows leave of it is this.
        rest = np.eye(gone.shape[1]) - scaled.T @ scaled
        whitener = Whitener.of(rest, 0, self.precision)
        directions = whitener.whiten(target.directions - gone.T @ target.influence[held])
        refinement = Refinement(
            whitener.whiten_rows(self.features[~held]),
            Iterate(directions.astype(gone.dtype), target.influence[~held]),
            hsic,
            self.own_shares[~held],
            Omission(*(column[~held] for column in vars(self.omission).values())),
            self.precision,
        )
        return refinement, whitener.whiten_rows(gone)

    def scores(self, point: Iterate) -> Array:
        return np.dot(self.features, point.directions)

    def standardised(self, point: Iterate) -> Iterate:
        """Mix the columns to unit covariance, with the most useful first."""
        if point.width == 0:
            return point
        point = point @ whitened(self.scores(point), self._weights)[1]
        covariances = point.directions.T @ self.target.directions
        axes = np.linalg.eigh(covariances @ covariances.T)[1][:, ::-1]
        trend = axes.T @ covariances @ np.sqrt(np.arange(1, covariances.shape[1] + 1))
        return point @ (axes * np.where(trend < 0, -1, 1))

    def left_out_scores(self, point: Iterate) -> Array:
        """z for each row, as if its subject had been left out. It is exact for a closed form."""
        z = self.scores(point)
        targets = point.influence / self.own_shares[:, None]
        return self._leverage.left_out(z, targets).astype(z.dtype)

    def _utility_slope(self, point: Iterate) -> Iterate:
        """Half the gradient of dep(z, y), along the constraint."""
        covariances = self.target.directions.T @ point.directions
        return self.target @ covariances + point @ -(covariances.T @ covariances)

    def _through_whitening(self, slope: Array, z: Array) -> Iterate:
        """Drop the part of a gradient that would only shift or stretch z, and map it to W."""
        slope = slope - self._weights @ slope
        stretch = z.T @ (slope * self._weights[:, None])
        return self._pull_back(slope - np.dot(z, (stretch + stretch.T) / 2))

    def _pull_back(self, per_row: Array) -> Iterate:
        influence = (per_row * self._weights[:, None]).astype(self.features.dtype, copy=False)
        return Iterate((influence.T @ self.features).T, influence)

    def _best_utility(self, r: int) -> float:
        return float(np.sum(self._singular_values[:r] ** 2)) or 1.0

    @cached_property
    def _singular_values(self) -> Array:
        return np.linalg.svd(self.target.directions, compute_uv=False)

    @cached_property
    def _weights(self) -> Array:
        return self.hsic.weights.astype(self.features.dtype)

    @cached_property
    def _leverage(self) -> Leverage:
        return Leverage.of(self.features, self.omission)


def whitened(z: Array, weights: Array) -> tuple[Array, Array]:
    """Return z with mean 0 and unit covariance, and the matrix that made it so."""
    z = z - weights @ z
    whitening = _inverse_root(z.T @ (z * weights[:, None]))
    return np.dot(z, whitening), whitening


def _inverse_root(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix.astype(np.float64))
    values = np.maximum(values, values[-1] * np.finfo(matrix.dtype).eps + 1e-30)
    return ((vectors / np.sqrt(values)) @ vectors.T).astype(matrix.dtype)


# Whether z depends on s by more than chance: HSIC under a wild bootstrap.

N_DRAWS = 64
WIDEST = 4
"""A wider phi_s is projected at random, since each of its columns is needed in every draw."""

RIDGE = 1e-4
"""As a share of the features' variance."""


@dataclass(frozen=True)
class IndependenceTest:
    weights: Array  # (rows,)
    members: Array  # (rows, strata): features are centred within each
    signed: Array  # (rows, 1 + draws, q): weighted phi_s, first as it is
    seed: int

    @classmethod
    def of(cls, hsic: Hsic, strata: Array, subjects: Array, seed: int) -> Self:
        rng, s = np.random.default_rng(seed), hsic.s
        if s.shape[1] > WIDEST:
            s = s @ np.linalg.qr(rng.standard_normal((s.shape[1], WIDEST)))[0]
        signs = rng.choice(np.array([-1, 1], np.float32), (len(s), N_DRAWS))
        draws = [np.ones((len(s), 1), np.float32), signs]
        if len(distinct := np.unique(subjects)) < len(s):
            draws.append(signs[np.searchsorted(distinct, subjects)])
        weighted = (s * hsic.weights[:, None]).astype(np.float32)
        members = (strata[:, None] == np.unique(strata)).astype(np.float32)
        return cls(hsic.weights, members, np.hstack(draws)[:, :, None] * weighted[:, None], seed)

    def z_score(self, z: Array) -> float:
        """Standard deviations above chance, for the kind of feature that shows the most."""
        rng, weights = np.random.default_rng(self.seed), self.weights.astype(np.float32)
        z = whitened(z.astype(np.float32), weights)[0]
        frequencies = draw_frequencies(z.shape[1], rng).astype(np.float32)
        landmarks = z[rng.choice(len(z), N_WITNESSES, p=self.weights)]
        similarities = np.exp(squared_distances(z, landmarks) / -z.shape[1])
        kinds = [
            z,
            np.dot(z, frequencies / np.linalg.norm(frequencies, axis=0)) ** 2,
            np.hstack(fourier_features(z, frequencies)),
            similarities,
            _decorrelated(similarities, weights),
        ]
        return max(map(self._z_score, kinds))

    def _z_score(self, features: Array) -> float:
        shares = self.members * self.weights[:, None].astype(np.float32)
        centred = features - np.dot(self.members, (shares / shares.sum(axis=0)).T @ features)
        covariances = np.tensordot(self.signed, centred, (0, 0))
        # The cube root makes a chi-squared variable nearly normal (Wilson and Hilferty).
        values = np.cbrt(np.sum(covariances**2, axis=(1, 2)))
        by_chance = values[1:].reshape(-1, N_DRAWS)
        return float(np.min((values[0] - by_chance.mean(axis=1)) / (by_chance.std(axis=1) + 1e-6)))


def _decorrelated(features: Array, weights: Array) -> Array:
    """So that fine shapes count as much as broad ones, as they do for a kernel probe."""
    centred = features - weights @ features
    covariance = (centred.T @ (centred * weights[:, None])).astype(np.float64)
    precision = float(np.finfo(np.float32).eps)
    whitener = Whitener.of(covariance, RIDGE * np.trace(covariance), precision)
    return whitener.whiten_rows(centred)


# Rounding z, so that a probe cannot tell a kind of row by its exact value.

SPACINGS = 2.0 ** np.arange(-5, 0.1, 0.25)
"""In standard deviations of z. The coarsest adds an error of a twelfth of its variance."""

NEGLIGIBLE = 0.002
"""A squared correlation that is not worth a coarser grid."""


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
