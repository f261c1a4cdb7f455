"""The moves that need only moments: LEACE, and the transports between Gaussians.

With few rows for each column, two sample covariances differ greatly by chance. Moving rows to undo
that would cost variance, and would leave on each group a mark that was not there before.

Belrose et al. (2023), "LEACE: Perfect linear concept erasure in closed form".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np
import scipy

from invarep._typing import Array
from invarep.kernel.arrays import softmax, with_arrays
from invarep.kernel.moments import Moments, pooled
from invarep.models.eraser import Erasure, GaussianTransport, LinearErasure, Newcomer

RIDGE = 0.5
"""Times columns over rows: the share of each column's variance that is added to it."""

FLOOR = 1e-6
"""The share of its variance over all rows that a column has at least, in any cell."""

THIN = 0.01
"""With less than this share of the ridge's variance, the rows hardly vary in a direction."""

CONVINCING = 0.08
"""The cosine between the halves' differences from which the whole difference is believed.

With under 50 columns chance often gives as much, so it takes more."""

UNCORRELATED = 1e-8
"""A canonical correlation below this is rounding."""

CHEAP = 0.01
"""The share of the variance that may go to directions which chance could explain."""

NEVER = -1e30
"""The score of a cell without rows. It is finite, since a caller may still name that cell."""

MIXING_ROWS, MIXING_ROUNDS = 1000, 10
"""They give a newcomer's share of each class to about 0.01."""


class Covariation:
    """All that a linear erasure needs of the rows, and the erasures that follow from it."""

    def __init__(self, x: Moments, cross: Array, n_rows: float) -> None:
        """`cross` is x's covariance with the whitened attribute, in so many independent rows."""
        self.x, self.cross, self.n_rows = x, cross, n_rows

    @cached_property
    def leace(self) -> LinearErasure:
        """As concept-erasure fits it, with the linear shrinkage of Bodnar, Gupta and Parolya."""
        C = self.x.covariance()
        d, trace = len(C), np.trace(C) or 1
        noise, departure = trace**2 / self.n_rows, np.sum(C**2) - trace**2 / d
        shrinkage = noise / max(departure, noise)
        return self._erasure((1 - shrinkage) * C + shrinkage * trace / d * np.eye(d))

    @property
    def significant(self) -> LinearErasure:
        """Only the directions that stand out from chance."""
        erasure, is_real, _ = self._directions
        return erasure.only(is_real)

    @property
    def cheap(self) -> LinearErasure:
        """The strongest directions, for as long as they cost little."""
        erasure, _, costs = self._directions
        return erasure.only(np.cumsum(costs) < CHEAP)

    @property
    def worthwhile(self) -> LinearErasure:
        """The significant directions, and the cheap ones among the rest."""
        erasure, is_real, costs = self._directions
        return erasure.only(is_real | (np.cumsum(costs * ~is_real) < CHEAP))

    @cached_property
    def _directions(self) -> tuple[LinearErasure, Array, Array]:
        """All of them, which are real, and the share of the variance that each takes with it.

        One is real by the bound on a Gaussian matrix's largest singular value. On whitened columns
        that finds a shift along a narrow direction, and on the columns as they are, a wide one.
        """
        C, margin = self.x.covariance(), np.sqrt(self.cross.shape[1]) + 1
        erasure = self._erasure(C + ridge(C, self.x, self.n_rows))
        readers, lengths = erasure.readers, np.linalg.norm(erasure.writers, axis=1)
        found = np.linalg.norm(readers.T @ self.cross, axis=1) * np.sqrt(self.n_rows)
        wide = np.sqrt(np.trace(C)) + np.sqrt(np.linalg.eigvalsh(C)[-1]) * margin
        is_real = (found > np.sqrt(len(C)) + margin) | (found * lengths > wide)
        moves = np.sum(readers * (C @ readers), axis=0) * lengths**2
        return erasure, is_real, moves / (np.trace(C) or 1)

    def _erasure(self, covariance: Array) -> LinearErasure:
        W = whitener(covariance)
        left, correlations, right = np.linalg.svd(W.T @ self.cross, full_matrices=False)
        kept = correlations > UNCORRELATED
        # Made from `cross`, the writers leave a constant column exactly as it is. Rounding would
        # write the erased variates there, tiny but legible.
        writers = right[kept] @ self.cross.T / correlations[kept, None]
        return LinearErasure(self.x.mean.copy(), W @ left[:, kept], writers)


def gaussian_transport(
    halves: Sequence[tuple[Moments, Moments]], classes: Array, n_rows: float
) -> tuple[GaussianTransport, Array]:
    """From each cell's moments in two halves of the rows, and each cell's class.

    A cell's covariance is shrunk towards its class's, and a class's towards that within all cells.
    Also return the credence that each cell's own was given.
    """
    cells = [first + second for first, second in halves]
    means, weights = np.array([c.mean for c in cells]), np.array([c.weight for c in cells])
    centres, log_peaks = np.zeros_like(means), np.full(len(cells), NEVER)
    scatters = [
        Halves(np.array([first.scatter, second.scatter]), np.array([first.weight, second.weight]))
        for first, second in halves
    ]
    everyone = reduce(add, scatters)
    within = everyone.covariance
    added = ridge(within, pooled(cells), n_rows / len(cells))

    # Rows often lie in a plane, as after a layer norm. The ridge would tilt it differently for
    # each cell, and a row's plane would then give its cell away.
    span, identity = onto_span(within, added), np.eye(len(within), dtype=np.float32)
    maps = np.tile(identity, (len(cells), 1, 1))
    whiteners, credences = np.zeros_like(maps), np.zeros(len(cells))
    for label in np.unique(classes[weights > 0]):
        members = np.flatnonzero((weights > 0) & (classes == label)).tolist()
        parts = [scatters[cell] for cell in members]
        whole = reduce(add, parts)
        (common,), _ = everyone.shrink([whole], within + added, added)
        covariances, credences[members] = whole.shrink(parts, common, added)
        shares = weights[members] / weights[members].sum()
        centres[members] = shares @ means[members]
        for cell, C, image in zip(members, covariances, _images(covariances, shares), strict=True):
            W = whitener(C)
            whiteners[cell], maps[cell] = W, identity + (W @ image - identity) @ span
            log_peaks[cell] = np.log(weights[cell]) + np.log(np.diag(W)).sum()
    own = means, centres, maps, whiteners, log_peaks - log_peaks.max(), np.diag(added)
    return GaussianTransport(*(array.astype(np.float32, copy=False) for array in own)), credences


def newcomer(model: Erasure, x: Array) -> Newcomer:
    """The transport of a new group's rows onto those of a fitted one, or onto everyone's mean.

    Their covariance is shrunk towards a multiple of the host's, by Ledoit and Wolf's rule.
    """
    own = Moments.of(x)
    if model.chain is None:
        return Newcomer(0, own.mean, model.linear.mean)
    gaussian, (n, d) = model.chain.gaussian, x.shape
    host, centre, wanted = _host(gaussian, model.n_fitted_groups, x - own.mean)
    added = np.diag(np.zeros(d) if gaussian.ridge is None else gaussian.ridge)
    found = own.covariance() + added

    spreads = np.sqrt(np.diag(found + wanted))  # so that every column counts alike
    units, squares = np.outer(spreads, spreads), np.sum(((x - own.mean) / spreads) ** 2, axis=1)
    prior = wanted * (np.trace(found / units) / np.trace(wanted / units) or 1)
    noise = (np.mean(squares**2) - np.sum((own.covariance() / units) ** 2)) / n
    belief = np.clip(1 - noise / (np.sum(((found - prior) / units) ** 2) or 1), 0, n / (n + d))
    found = prior + belief * (found - prior)

    start, end = np.linalg.cholesky([found, wanted])
    optimal = whitener(found) @ _rotation(start, end) @ end.T
    change = (optimal - np.eye(d)) @ onto_span(wanted - added, added)
    return Newcomer(host, own.mean, centre, (np.eye(d) + change).astype(np.float32))


def _host(gaussian: GaussianTransport, n_groups: int, centred: Array) -> tuple[int, Array, Array]:
    """The group whose shape fits these rows best, and its moments at their mix of classes.

    The rows have no labels, so that mix is found by expectation-maximisation.
    """
    rows = centred[:: len(centred) // MIXING_ROWS + 1].astype(np.float32)

    def mixture(group: int) -> tuple[GaussianTransport, Array]:
        part = with_arrays(replace(gaussian, ridge=None), lambda array: array[group::n_groups])
        log_determinants = np.log(np.einsum("cii->ci", part.whiteners).clip(1e-30)).sum(axis=1)
        return part, softmax(part.log_peaks - log_determinants)

    def likelihood(group: int) -> float:
        part, shares = mixture(group)
        return float(part.scores(rows + shares @ part.means).max(axis=1).mean(dtype=float))

    part, shares = mixture(host := max(range(n_groups), key=likelihood))
    for _ in range(MIXING_ROUNDS if part.n_cells > 1 else 0):
        shares = softmax(part.scores(rows + shares @ part.means)).mean(axis=0)
    centre, filled = shares @ part.means, part.log_peaks > NEVER / 2
    factors, apart = np.linalg.inv(part.whiteners[filled].astype(float)), part.means - centre
    within = np.tensordot(shares[filled], factors.mT @ factors, 1)
    return host, centre, within + apart.T.astype(float) * shares @ apart


@dataclass(frozen=True)
class Halves:
    """The scatter of some rows about their own cells' means, in each of two halves of them."""

    scatters: Array  # (2, d, d)
    weights: Array  # (2,)

    def __add__(self, other: "Halves") -> "Halves":
        return Halves(self.scatters + other.scatters, self.weights + other.weights)

    @property
    def covariance(self) -> Array:
        return self.scatters.sum(axis=0) / self.weights.sum()

    def shrink(
        self, parts: list["Halves"], prior: Array, added: Array
    ) -> tuple[list[Array], list[float]]:
        """Return the covariances of some parts of these rows, and the credence of each.

        That is how much to believe, from 0 to 1, of a part's difference from the whole. Chance
        makes the two halves' differences orthogonal. They are opposed where rows have relatives in
        other groups, as translations do. Chance then cancels in the whole, so what is left is real.
        """
        W = whitener(prior)
        convincing = np.clip(3 * np.sqrt(2) / len(W), CONVINCING, 0.5)  # 3 standard deviations

        def credence(part: Halves) -> float:
            if not part.weights.all() or np.array_equal(part.weights, self.weights):
                return 0
            own, common = (rows.scatters / rows.weights[:, None, None] for rows in (part, self))
            first, second = W.T @ (own - common) @ W
            cosine = np.sum(first * second) / (np.linalg.norm(first) * np.linalg.norm(second) or 1)
            return min(float(cosine / convincing) ** 2, 1)

        beliefs = list(map(credence, parts))
        pairs = zip(parts, beliefs, strict=True)
        return [prior + b * (part.covariance + added - prior) for part, b in pairs], beliefs


def ridge(within: Array, total: Moments, n_rows: float) -> Array:
    """What to add to a covariance of so many rows. All but the floor vanishes as they grow."""
    variances = np.diag(total.scatter) / total.weight
    floor = FLOOR * np.where(variances > 0, variances, variances.max() or 1)
    return np.diag(RIDGE * len(variances) / n_rows * np.diag(within) + floor)


def onto_span(covariance: Array, added: Array) -> Array:
    """Nearly the projection onto the directions in which rows of this covariance vary."""
    return np.linalg.solve(covariance + THIN * added, covariance)


def whitener(covariance: Array) -> Array:
    """The triangular W with W' covariance W = I."""
    return scipy.linalg.lapack.dtrtri(np.linalg.cholesky(covariance), lower=True)[0].T


def _images(covariances: Sequence[Array], shares: Array) -> list[Array]:
    """For each covariance L L', where its whitened axes go in the Wasserstein barycentre B B'.

    The optimal map is L'^-1 Q B', where the rotation Q brings L nearest to B, and B is the mean of
    the L Q (generalised Procrustes analysis). One round from the mean covariance comes within a
    per cent of the least cost. Unlike the formula in matrix square roots, this matches the
    covariances exactly however far apart the columns' scales are.
    """
    factors = np.linalg.cholesky(covariances)
    start = np.linalg.cholesky(np.tensordot(shares, covariances, 1))
    rotations = np.array([_rotation(L, start) for L in factors])
    B = np.tensordot(shares, factors @ rotations, 1)
    return list(rotations @ B.T)


def _rotation(start: Array, end: Array) -> Array:
    """The orthogonal Q for which start Q is nearest to end.

    SciPy's routine has BLAS threads of its own, which fight NumPy's for the cores.
    """
    left, _, right = np.linalg.svd(start.T @ end)
    return left @ right
