"""The paper's objective over encoders that give each row one of K codes.

If z is one-hot, its covariances with the whitened features phi of the attribute are its whole joint
distribution with them. With t what is to be kept of a row, and c[k] the centre of code k, minimise

    E |t(x) - c[z]|^2  +  w * sum over k of |E[1(z = k) phi(s)]|^2 / P(z = k)

The sum is the chi-squared divergence from independence. For fixed centres and shares,

    z(x) = argmin over k of  |t(x) - c[k]|^2 + M(x) . price[k],      M(x) = E[phi(s) | x]

and the prices minimise the smoothed dual, plus P(z = k) |price[k]|^2 / (4 w). Moving the centres
and solving for the prices take turns, as the two steps of k-means do.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csc_array

from invarep._typing import Array
from invarep.fit.dual import SmoothedDual, minimise
from invarep.kernel.arrays import BLOCK_CELLS, slices

RESOLUTION = 0.012
"""Centres with a smaller squared distance are one. A boundary between them would be unstable."""

LEAST_GAIN = 1e-3
"""The share of t's variance that a further code must explain."""

SHRINKAGE = 0.75
"""The first codes are cut without this much of what M explains. With all, little might be left."""

MOVING_ROUNDS, SETTLING_ROUNDS, STEPS = 2, 3, 12
"""At one weight: the rounds that move the centres, those that do not, and the steps of a solve."""

SMOOTHING, COLDEST = 0.15, RESOLUTION / 4
"""The temperature is this share of the lead that a typical row's code has over the next."""

DUAL_ROWS = 4_000
"""So many rows tell how the codes respond to a price. Where they stand is measured on all."""


@dataclass(frozen=True)
class CodingProblem:
    """Training rows, with estimates that were made without each row's own labels.

    Under a conditional criterion each class is a stratum, with columns of phi that are zero
    outside it, and the divergence is the mean over the strata.
    """

    kept: Array  # (rows, r): t, with mean 0 and a total variance of 1
    memberships: Array  # (rows, q): M
    attribute: Array  # (rows, q): phi, with unit variance within its stratum
    shares: Array  # (rows,), adding up to 1
    strata: Array  # (rows,), numbered from 0, or -1 where the attribute is not constrained
    owners: Array  # (q,): each column's stratum

    def __getitem__(self, rows: Array) -> Self:
        own = {name: getattr(self, name)[rows] for name in ("kept", "memberships", "attribute")}
        shares = self.shares[rows] / self.shares[rows].sum()
        return replace(self, shares=shares, strata=self.strata[rows], **own)

    @cached_property
    def inputs(self) -> Array:
        """(t, M, 1): all that a row's code depends on."""
        return np.hstack([self.kept, self.memberships, np.ones_like(self.kept[:, :1])])

    @cached_property
    def thinned(self) -> Self:
        """At most DUAL_ROWS rows that stand for all."""
        if len(self.shares) <= DUAL_ROWS:
            return self
        return self[np.random.default_rng(0).choice(len(self.shares), DUAL_ROWS, replace=False)]

    @cached_property
    def shrunk(self) -> Array:
        """t with most of its regression on M taken out, again at a total variance of 1."""
        M, weighted = self.memberships, self.memberships.T * self.shares
        rest = self.kept - SHRINKAGE * M @ np.linalg.lstsq(weighted @ M, weighted @ self.kept)[0]
        return rest / (np.sqrt(np.sum(self.shares @ rest**2)) or 1)

    def sums(self, codes: Array, values: Array, count: int) -> Array:
        """(count, columns): E[1(z = k) values]."""
        members = self.shares, codes, np.arange(len(codes) + 1)
        return csc_array(members, shape=(count, len(codes))) @ values

    def means(self, codes: Array, values: Array) -> Array:
        """(codes, columns): E[values | z = k], where every code is in use."""
        shares = np.bincount(codes, self.shares)
        return self.sums(codes, values, len(shares)) / shares[:, None]

    def explained(self, codes: Array) -> float:
        """The share of t's variance that lies between the codes."""
        squares = np.sum(self.means(codes, self.kept) ** 2, axis=1)
        return float(np.bincount(codes, self.shares) @ squares)

    def objective(self, codes: Array, weight: float) -> float:
        count = codes.max() + 1
        terms = self.sums(codes, self.attribute, count).T ** 2 / self.masses(codes, count)
        return 1 - self.explained(codes) + weight * float(terms.sum())

    def masses(self, codes: Array, count: int) -> Array:
        """(q, count): what each squared covariance is divided by in the divergence."""
        n_strata = self.owners.max(initial=0) + 1
        cells = np.bincount((self.strata + 1) * count + codes, self.shares, (n_strata + 1) * count)
        joint = cells.reshape(-1, count)[1 + self.owners]
        sizes = joint.sum(axis=1, keepdims=True)
        # A code that a stratum never takes would otherwise have no bound on its price.
        return (joint + sizes / (100 * count)) * sizes * len(np.unique(self.owners)) + 1e-12


@dataclass(frozen=True)
class Quantizer:
    """A row takes the code with the largest 2 t . centre + offset - M . price."""

    centres: Array  # (K, r)
    offsets: Array  # (K,)
    prices: Array  # (q, K)
    axes: Array  # (r, any), orthonormal: the directions of t in which the centres may lie
    weight: float  # w
    freedom: Array  # (q,): the share of a change in a column's covariances that the prices undo

    @classmethod
    def start(cls, problem: CodingProblem, codes: Array, count: int, n_directions: int) -> Self:
        """Split these codes until there are `count`, in the leading directions that M leaves.

        Codes that were cut along the attribute would later have to be undone by their prices.
        """
        axes = principal_axes(problem.shrunk, problem.shares)[:, :n_directions]
        codes = _bisected(problem.shrunk @ axes, problem.shares, codes, count)
        centres = problem.means(codes, problem.kept) @ axes @ axes.T
        prices = np.zeros((len(problem.owners), len(centres)))
        return cls(centres, -np.sum(centres**2, axis=1), prices, axes, 0, prices.sum(axis=1))

    def __len__(self) -> int:
        return len(self.centres)

    def values(self, kept: Array) -> Array:
        """(K, rows): what each code is worth to each row, before its price."""
        return (2 * self.centres).astype(kept.dtype) @ kept.T + self.offsets[:, None]

    def codes(self, problem: CodingProblem) -> Array:
        readers = np.vstack([2 * self.centres.T, -self.prices, self.offsets])
        readers, inputs = readers.astype(problem.kept.dtype), problem.inputs
        tiles = slices(len(inputs), BLOCK_CELLS // len(self))
        return np.concatenate([(inputs[rows] @ readers).argmax(axis=1) for rows in tiles])

    def fitted(self, problem: CodingProblem, weight: float) -> Self:
        """Return the quantizer that this one leads to under that weight."""
        found = replace(self, weight=weight)
        for _ in range(MOVING_ROUNDS):
            found = found._recentred(problem)._repriced(problem, 1)
        for _ in range(SETTLING_ROUNDS):
            found = found._repriced(problem, 0.5)
        return found

    def only(self, used: Array) -> Self:
        """With these codes alone."""
        centres, offsets, prices = self.centres[used], self.offsets[used], self.prices[:, used]
        return replace(self, centres=centres, offsets=offsets, prices=prices)

    def _recentred(self, problem: CodingProblem) -> Self:
        """Move each centre to its rows' mean. Drop the empty codes, and join the nearest two."""
        codes = self.codes(problem)
        shares = np.bincount(codes, problem.shares, len(self))
        used = np.flatnonzero(shares)
        shares, prices = shares[used], self.prices[:, used]
        centres = problem.sums(codes, problem.kept, len(self))[used] / shares[:, None]
        centres = centres @ self.axes @ self.axes.T

        squares = np.sum(centres**2, axis=1)
        distances = squares[:, None] + squares - 2 * centres @ centres.T
        np.fill_diagonal(distances, np.inf)
        if distances.min() < RESOLUTION:
            pair = np.array(np.unravel_index(distances.argmin(), distances.shape))
            parts = shares[pair] / shares[pair].sum()
            centres[pair[0]], prices[:, pair[0]] = parts @ centres[pair], prices[:, pair] @ parts
            centres, prices = np.delete(centres, pair[1], 0), np.delete(prices, pair[1], 1)
        return replace(self, centres=centres, offsets=-np.sum(centres**2, axis=1), prices=prices)

    def _repriced(self, problem: CodingProblem, damping: float) -> Self:
        """Solve the dual, with the bias that makes its slope `damping` times the true one.

        The true one is that of the hard codes and the true attribute, on all rows. So neither the
        smoothing, nor errors in M, nor the thinning of the rows moves the point that is reached.
        """
        if not (self.weight and self.prices.size) or len(self) == 1:
            return self
        codes, some = self.codes(problem), problem.thinned
        masses = problem.masses(codes, len(self))
        ridge, values = masses / (2 * self.weight), self.values(some.kept)
        slope = ridge * self.prices - problem.sums(codes, problem.attribute, len(self)).T
        temperature = _temperature(values - (some.memberships @ self.prices).T, some.shares)
        dual = SmoothedDual.of(values, some.memberships, some.shares, self.prices, temperature)
        bias = ridge * self.prices - dual(self.prices)[1] - damping * slope

        def objective(prices: Array) -> tuple[float, Array]:
            value, estimated = dual(prices)
            value += np.sum(prices * (ridge * prices / 2 - bias))
            return value, ridge * prices - bias - estimated

        responses = dual.curvatures()
        tolerances = 0.05 * damping * np.sqrt(masses * np.mean(slope**2 / masses))
        prices = minimise(objective, self.prices, responses + ridge, tolerances, steps=STEPS).x
        freedom = np.average(responses / (responses + ridge), axis=1, weights=masses)
        return replace(self, prices=prices, freedom=freedom)


def principal_axes(values: Array, shares: Array) -> Array:
    """(columns, columns), with the most variance first. Each rises with the later columns."""
    centred = values - shares @ values
    axes = np.linalg.eigh((centred.T * shares) @ centred)[1][:, ::-1]
    return axes * np.where(np.sqrt(np.arange(1, len(axes) + 1)) @ axes < 0, -1, 1)


def _bisected(points: Array, shares: Array, codes: Array, count: int) -> Array:
    """Keep cutting the code with the largest squared error across its principal axis."""
    codes = np.unique(codes, return_inverse=True)[1]

    def cut(code: int) -> tuple[float, Array]:
        """The error that a cut would remove, and the rows on its far side."""
        rows = np.flatnonzero(codes == code)
        mass = shares[rows].sum()
        own = shares[rows] / mass
        along = (points[rows] - own @ points[rows]) @ principal_axes(points[rows], own)[:, 0]
        far = own @ (along > 0)
        gap = own @ np.abs(along) / (2 * far * (1 - far)) if 0 < far < 1 - 1e-9 else 0
        return mass * far * (1 - far) * gap**2 * (gap**2 > RESOLUTION), rows[along > 0]

    cuts = [cut(code) for code in range(codes.max() + 1)]
    while len(cuts) < count:
        code = int(np.argmax([gain for gain, _ in cuts]))
        if cuts[code][0] < LEAST_GAIN:
            break
        codes[cuts[code][1]] = len(cuts)
        cuts[code] = cut(code)
        cuts.append(cut(len(cuts)))
    return codes


def _temperature(scores: Array, shares: Array) -> float:
    behind = scores.max(axis=0) - scores
    leads = np.where(behind > 0, behind, np.inf).min(axis=0)
    typical = np.quantile(leads, 0.5, weights=shares, method="inverted_cdf")
    return float(np.clip(SMOOTHING * typical, COLDEST, 1))
