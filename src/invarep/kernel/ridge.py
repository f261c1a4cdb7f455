"""Ridge regression without refitting: one factorisation, its gamma, and its leave-out scores.

Moments here are those of [phi_x, raw label columns], and `targets` maps the latter to what is
to be predicted. Choosing gamma needs nothing else.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import scipy  # loads scipy.linalg when it is first used, which a prediction never does
from numpy.typing import DTypeLike

from invarep._typing import Array
from invarep.kernel.arrays import TILE_ROWS, Matrix, in_parallel, slices
from invarep.kernel.features import Projection
from invarep.kernel.moments import Moments


@dataclass(frozen=True)
class Whitener:
    """R with R R' = C + gamma I. In the coordinates R^-1 phi the constraint is a unit sphere."""

    factor: Array
    gamma: float

    @classmethod
    def of(
        cls, covariance: Array, gamma: float, precision: float, penalties: Array | float = 1
    ) -> Self:
        """Factorise, with gamma at least the rounding error of a covariance of that precision.

        `penalties` weigh gamma feature by feature, which reweights the parts of the kernel.
        """
        floor = precision * (float(np.diag(covariance).max()) or 1.0)
        gamma = max(gamma, floor)
        cholesky = scipy.linalg.lapack.get_lapack_funcs("potrf", (covariance,))
        while True:
            shifted = covariance.copy().T  # symmetric, and so now in Fortran order
            shifted[np.diag_indices_from(shifted)] += np.maximum(gamma * penalties, floor)
            factor, failed = cholesky(shifted, lower=True, overwrite_a=True)
            if not failed:
                return cls(factor, gamma)
            if not np.isfinite(gamma):
                raise FloatingPointError("The covariance of the features is not finite.")
            gamma *= 10

    def whiten(self, columns: Array) -> Array:
        """R^-1 columns."""
        return scipy.linalg.solve_triangular(self.factor, columns, lower=True, check_finite=False)

    def unwhiten(self, directions: Array) -> Array:
        """R'^-1 directions: the coefficients on phi of whitened directions."""
        return scipy.linalg.solve_triangular(
            self.factor, directions, trans="T", lower=True, check_finite=False
        )

    def solve(self, columns: Array) -> Array:
        """(C + gamma I)^-1 columns."""
        return scipy.linalg.cho_solve((self.factor, True), columns, check_finite=False)


FOLDS = 5
WIDEST_FOLDED = 3000
ENOUGH_HELD_OUT = 5_000
"""Held-out rows beyond this no longer move the choice of gamma."""

MOST_TARGETS = 64
"""Columns whose errors are added up to judge a gamma. With more, solving outweighs factorising."""

WORTHWHILE = 0.01
"""The share of the squared error for which a fit is made again at a higher precision."""

BALANCING_ROUNDS = 2
PRIOR_FEATURES = 3
"""A part's weight is drawn to the common one as if by this many average features."""


def folds_needed(n_rows: int, width: int) -> int:
    """How many of the folds to hold out in turn. Each costs a width-by-width matrix."""
    return 1 if width > WIDEST_FOLDED else min(FOLDS, -(-ENOUGH_HELD_OUT * FOLDS // n_rows))


def fold_numbers(draws: Array, n_held_out: int) -> Array:
    """Turn uniform draws into folds. Those that are never held out share the last number."""
    return np.minimum((draws * FOLDS).astype(int), n_held_out)


def balance_parts(
    total: Moments, targets: Array, widths: Sequence[int], n_rows: int, precision: float
) -> Array:
    """Return a relative penalty for each feature, the same within each part of the kernel.

    One column may need its finest steps while another's only fit noise. This is MacKay's evidence
    update: a part's penalty is its effective number of features over its squared coefficients.
    """
    x, labels = slice(-len(targets)), slice(-len(targets), None)
    covariance = total.covariance(x, x, _dtype(precision))
    cross = total.covariance(x, labels) @ targets
    variance = np.sum(targets * (total.covariance(labels, labels) @ targets))
    part = np.repeat(np.arange(len(widths)), widths)
    gamma, penalties = 1 / n_rows, np.ones(len(part))
    for _ in range(BALANCING_ROUNDS):
        whitener = Whitener.of(covariance, gamma, precision, penalties)
        w = whitener.solve(cross.astype(covariance.dtype))
        invert = scipy.linalg.lapack.get_lapack_funcs("trtri", (covariance,))
        inverse = invert(whitener.factor, lower=True, overwrite_c=True)[0]
        shrunk = whitener.gamma * penalties * np.einsum("ij,ij->j", inverse, inverse)
        used = np.bincount(part, np.maximum(1 - shrunk, 0))
        residual = max(variance - np.sum(w * cross), 0.01 * variance)
        energy = np.bincount(part, np.sum(w**2, axis=1)) * n_rows / (residual or 1)
        if not (used.sum() and energy.sum()):
            break
        gamma = used.sum() / energy.sum()
        penalties = ((used + PRIOR_FEATURES) / (gamma * energy + PRIOR_FEATURES))[part]
    return penalties / np.exp(np.log(penalties).mean())


def choose_gammas(
    held_out: Sequence[Moments],
    total: Moments,
    targets: Sequence[Array],
    n_rows: int,
    precision: float,
    penalties: Array | float = 1,
    least: float = 0,
) -> list[float]:
    """For each set of targets, the gamma whose ridge regression best predicts held-out folds.

    Both the regression and its error are functions of moments, so no row is read again. The
    searches walk on one grid, and share its factorisations. They end at `least`, unless going
    further lowers the error by a share that matters.
    """
    targets = [_sketched(columns) for columns in targets]
    owners = np.repeat(np.arange(len(targets)), [columns.shape[1] for columns in targets])
    x, labels, dtype = slice(-len(targets[0])), slice(-len(targets[0]), None), _dtype(precision)
    scale = float(np.trace(total[x].scatter) / total.weight) or 1.0
    folds = [fold for fold in held_out if 0 < fold.weight < total.weight * (1 - precision)]

    def regression(rows: Moments) -> tuple[Array, Array]:
        cross = rows.covariance(x, labels) @ np.hstack(targets)
        return rows.covariance(x, x, dtype), cross.astype(dtype)

    splits = [(fold.weight, regression(total - fold), regression(fold)) for fold in folds]

    @cache
    def errors(step: int) -> Array:
        """Each set's squared error at the gamma of this step, less that of predicting the mean."""
        found = np.zeros(len(owners))
        for weight, (covariance, cross), (held_covariance, held_cross) in splits:
            w = Whitener.of(covariance, scale * 10 ** (step / 2), precision, penalties).solve(cross)
            # NumPy and SciPy each ship a BLAS. Going back and forth makes their threads fight.
            product = scipy.linalg.blas.get_blas_funcs("gemm", (w,))(1, held_covariance.T, w)
            found += weight * np.einsum("ij,ij->j", w, product - 2 * held_cross, dtype=float)
        return np.bincount(owners, found, len(targets))

    def choose(which: int) -> float:
        lowest = int(2 * np.log10(precision)) - 2
        start = max(-round(2 * np.log10(n_rows)), lowest + 1)
        step = _descend(lambda step: float(errors(step)[which]), start, lowest, 2)
        if (gamma := scale * 10 ** (step / 2)) >= least:
            return gamma
        variance = np.sum(targets[which] * (total[labels].covariance() @ targets[which]))
        constant = variance * sum(fold.weight for fold in folds)
        steps = round(step), round(2 * np.log10(least / scale))
        best, plain = (constant + errors(at)[which] for at in steps)
        return gamma if best < (1 - WORTHWHILE) * plain else least

    return list(map(choose, range(len(targets))))


def _sketched(targets: Array) -> Array:
    """At most MOST_TARGETS random mixtures, whose squared errors have the same expected sum."""
    if targets.shape[1] <= MOST_TARGETS:
        return targets
    signs = np.random.default_rng(0).choice([-1, 1], (targets.shape[1], MOST_TARGETS))
    return targets @ signs / np.sqrt(MOST_TARGETS)


def _dtype(precision: float) -> DTypeLike:
    return np.float32 if precision >= np.finfo(np.float32).eps else np.float64


def _descend(error: Callable[[int], float], at: int, lowest: int, highest: int) -> float:
    """Walk downhill over the integers, then take the vertex of a parabola through three."""
    while at > lowest and error(at - 1) < error(at):
        at -= 1
    while at < highest and error(at + 1) < error(at):
        at += 1
    if at in (lowest, highest):
        return at
    left, right = error(at - 1) - error(at), error(at + 1) - error(at)
    return at + (left - right) / (2 * (left + right) or 1)


MAX_LEVERAGE = 0.98
"""A subject that is alone in some direction would otherwise divide its errors by zero."""

SKETCH_WIDTH, SMALL_LEVERAGE = 96, 0.1
"""A sketch this wide gives a row's leverage to 15%, which is enough where it is this small."""

NARROW_SKETCH, ROWS_A_FEATURE = 32, 10
"""With so many rows to a feature nearly all leverage is far smaller, and 25% is enough."""

BLOCK_ROWS = 1024
"""A block costs the cube of its rows. A larger subject is cut up, and each piece stands for it."""


class Leverage:
    """What the regression would predict for each training row, had it never seen its subject.

    With A the whitened features and D the rows' shares of the weight, the hat matrix is H = A A' D.
    Leaving out a set S of rows turns their residuals e into (I - H[S, S])^-1 e.
    """

    def __init__(
        self,
        whitened: Callable[[Array], Array],  # A, for the rows with these indices
        lengths: Array,  # a sketch of A's squared lengths. Only rows that need more are read
        shares: Array,  # of the fit's whole weight, to be left out; 0 scores a row as it is
        subjects: Array,  # rows of the same number go out together
        chances: Array,  # of being here. In a sample, a row stands for its absent fellows too
    ) -> None:
        together = np.bincount(subjects, shares)[subjects]  # as if a subject's rows were copies
        self.diagonal = np.minimum(lengths * together * (shares > 0), MAX_LEVERAGE)
        self.blocks = []  # indices, and (I - H)^-1 for each of their lines
        for rows, held in _blocks(subjects, shares > 0, lengths * shares > SMALL_LEVERAGE):
            A = whitened(rows.ravel()).reshape(*rows.shape, -1)
            inverses = _inverses(A, shares[rows], chances[rows] * held)
            self.blocks.append((rows, inverses.astype(A.dtype)))

    def left_out(self, fitted: Array, targets: Array) -> Array:
        """From the fitted values of a regression on `targets`, both (rows, columns)."""
        errors = fitted - targets
        scores = errors / (1 - self.diagonal[:, None]).astype(errors.dtype)
        for rows, inverses in self.blocks:
            scores[rows] = inverses @ errors[rows]
        scores += targets
        # Rounding must not tell apart, by their targets, the rows that are scored as they are.
        return np.where(self.diagonal[:, None] > 0, scores, fitted)


def fitted_and_lengths(
    projection: Projection, whiteners: Sequence[Whitener], x: Matrix
) -> tuple[Array, Array]:
    """Return z, and a sketch of |R^-1 (phi - mean)|^2 under each whitener, from one reading.

    At float64, which a caller chooses for exact results, the sketch is the whole.
    """
    features, dtype = projection.features, projection.dtype
    width = features.width
    n_probes = NARROW_SKETCH if len(x) > ROWS_A_FEATURE * width else SKETCH_WIDTH
    if width > n_probes and dtype == "float32":
        probes = np.random.default_rng(0).choice([-1, 1], (width, n_probes)) / np.sqrt(n_probes)
    else:
        probes = np.eye(width)
    sketches = [whitener.unwhiten(probes) for whitener in whiteners]
    columns = np.hstack([projection.coefficients, *sketches])
    offset, columns = (projection.mean @ columns).astype(dtype), columns.astype(dtype, order="C")

    def read(rows: slice) -> None:
        tile = features.project(x[rows], columns, dtype)  # no more precise than the fit, so faster
        tile -= offset
        fitted[rows] = tile[:, : projection.width]
        whitened = tile[:, projection.width :].reshape(len(tile), len(whiteners), -1)
        lengths[:, rows] = np.einsum("ijk,ijk->ji", whitened, whitened)

    fitted = np.empty((len(x), projection.width), dtype, "F")  # it is read by column
    lengths = np.empty((len(whiteners), len(x)))
    list(in_parallel(read, slices(len(x), 4 * TILE_ROWS)))
    return fitted, lengths


def _blocks(subjects: Array, goes_out: Array, also: Array) -> Iterator[tuple[Array, float]]:
    """Yield the subjects of several rows, and the single rows marked in `also`.

    Those of one size come together, as indices of shape (subjects, rows), with the share of a
    subject that each line holds.
    """
    sizes = np.bincount(subjects, goes_out).astype(int)[subjects]
    rows = np.flatnonzero(goes_out & ((sizes > 1) | also))
    rows = rows[np.argsort(subjects[rows], kind="stable")]
    for size in np.unique(sizes[rows]):
        table = rows[sizes[rows] == size].reshape(-1, size)
        n_pieces = -(-size // BLOCK_ROWS)
        for some in slices(len(table), max(BLOCK_ROWS // size, 1)):
            for first in range(n_pieces):
                yield table[some, first::n_pieces], 1 / n_pieces


def _inverses(A: Array, shares: Array, chances: Array) -> Array:
    """(I - H)^-1 for each subject, from whitened features of shape (subjects, rows, D)."""
    identity = np.eye(A.shape[1])
    H = (A @ A.mT) * np.where(identity, shares[:, None], (shares / chances)[:, None])
    v = np.ones((*shares.shape, 1))
    for _ in range(8):  # power iteration, for the largest eigenvalue
        v = H @ (v / np.linalg.norm(v, axis=1, keepdims=True).clip(min=1e-300))
    largest = np.linalg.norm(v, axis=1, keepdims=True)
    return np.linalg.inv(identity - H * (MAX_LEVERAGE / np.maximum(largest, MAX_LEVERAGE)))
