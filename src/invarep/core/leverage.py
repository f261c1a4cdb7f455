"""What a ridge regression would predict for each training row, had it never seen its subject.

With A the whitened features and D the rows' shares of the weight, the hat matrix is H = A A' D.
Leaving out a set S of rows turns their residuals e into (I - H[S, S])^-1 e.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from invarep._typing import Array
from invarep.core.chunks import Matrix, slices
from invarep.core.projection import Projection
from invarep.core.ridge import Whitener

MAX_LEVERAGE = 0.98
"""A subject that is alone in some direction would otherwise divide its errors by zero."""

SKETCH_WIDTH, SMALL_LEVERAGE = 96, 0.1
"""A sketch this wide gives a row's leverage to 15%, which is enough where it is this small."""

BLOCK_ROWS = 1024
"""A block costs the cube of its rows. A larger subject is cut up, and each piece stands for it."""


@dataclass(frozen=True)
class Omission:
    """What is taken out of a fit in order to score each row as a new one."""

    shares: Array  # (rows,): of the fit's whole weight; 0 scores a row as it is
    subjects: Array  # (rows,): rows of the same number go out together
    chances: Array  # (rows,): of being here. In a sample, a row stands for its absent fellows too

    @classmethod
    def of_rows(cls, shares: Array) -> Self:
        return cls(shares, np.arange(len(shares)), np.ones(len(shares)))

    def blocks(self, also: Array) -> Iterator[tuple[Array, float]]:
        """Yield the subjects of several rows, and the single rows marked in `also`.

        Those of one size come together, as indices of shape (subjects, rows), with the share of a
        subject that each line holds.
        """
        sizes = np.bincount(self.subjects, self.shares > 0).astype(int)[self.subjects]
        rows = np.flatnonzero((self.shares > 0) & ((sizes > 1) | also))
        rows = rows[np.argsort(self.subjects[rows], kind="stable")]
        for size in np.unique(sizes[rows]):
            table = rows[sizes[rows] == size].reshape(-1, size)
            n_pieces = -(-size // BLOCK_ROWS)
            for some in slices(len(table), max(BLOCK_ROWS // size, 1)):
                for first in range(n_pieces):
                    yield table[some, first::n_pieces], 1 / n_pieces


@dataclass(frozen=True)
class Leverage:
    diagonal: Array  # (rows,): each row's leverage, with its subject's rows as copies of it
    blocks: tuple[tuple[Array, Array], ...]  # indices, and (I - H)^-1 for each of their lines

    @classmethod
    def of(cls, whitened: Matrix, omission: Omission, sketched: Array | None = None) -> Self:
        """Given `sketched` squared lengths, only the rows that need more than that are read."""
        if sketched is None:
            lengths = np.einsum("ij,ij->i", whitened[:], whitened[:])
            doubtful = np.zeros(len(lengths), bool)
        else:
            lengths, doubtful = sketched, sketched * omission.shares > SMALL_LEVERAGE
        blocks = []
        for rows, held in omission.blocks(also=doubtful):
            A = whitened[rows.ravel()].reshape(*rows.shape, -1)
            inverses = _inverses(A, omission.shares[rows], omission.chances[rows] * held)
            blocks.append((rows, inverses.astype(A.dtype)))
        shares = np.bincount(omission.subjects, omission.shares)[omission.subjects]
        return cls(
            np.minimum(lengths * shares * (omission.shares > 0), MAX_LEVERAGE), tuple(blocks)
        )

    def left_out(self, fitted: Array, targets: Array) -> Array:
        """From the fitted values of a regression on `targets`, both (rows, columns)."""
        errors = fitted - targets
        scores = errors / (1 - self.diagonal[:, None]).astype(errors.dtype)
        for rows, inverses in self.blocks:
            scores[rows] = inverses @ errors[rows]
        scores += targets
        # Rounding must not tell apart, by their targets, the rows that are scored as they are.
        return np.where(self.diagonal[:, None] > 0, scores, fitted)


@dataclass(frozen=True)
class WhitenedRows:
    """R^-1 (phi - mean) for the rows that are asked for."""

    x: Matrix
    projection: Projection
    whitener: Whitener

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice | Array) -> Array:
        phi = self.projection.features(self.x[rows], self.projection.dtype)
        phi -= self.projection.mean
        return self.whitener.whiten_rows(phi)


def fitted_and_lengths(
    projection: Projection, whiteners: Sequence[Whitener], x: Matrix
) -> tuple[Array, Array]:
    """Return z, and a sketch of |R^-1 (phi - mean)|^2 under each whitener, from one reading.

    At float64, which a caller chooses for exact results, the sketch is the whole.
    """
    width = projection.features.width
    if width > SKETCH_WIDTH and projection.dtype == "float32":
        signs = np.random.default_rng(0).choice([-1, 1], (width, SKETCH_WIDTH))
        probes = signs / np.sqrt(SKETCH_WIDTH)
    else:
        probes = np.eye(width)
    columns = [projection.coefficients, *(whitener.unwhiten(probes) for whitener in whiteners)]

    fitted = np.empty((len(x), projection.width), projection.dtype, "F")  # it is read by column
    lengths = np.empty((len(whiteners), len(x)))
    for rows, tile in replace(projection, coefficients=np.hstack(columns)).roughly(x):
        fitted[rows] = tile[:, : projection.width]
        whitened = tile[:, projection.width :].reshape(len(tile), len(whiteners), -1)
        lengths[:, rows] = np.einsum("ijk,ijk->ji", whitened, whitened)
    return fitted, lengths


def _inverses(A: Array, shares: Array, chances: Array) -> Array:
    """(I - H)^-1 for each subject, from whitened features of shape (subjects, rows, D)."""
    identity = np.eye(A.shape[1])
    H = (A @ A.mT) * np.where(identity, shares[:, None], (shares / chances)[:, None])
    v = np.ones((*shares.shape, 1))
    for _ in range(8):  # power iteration, for the largest eigenvalue
        v = H @ (v / np.linalg.norm(v, axis=1, keepdims=True).clip(min=1e-300))
    largest = np.linalg.norm(v, axis=1, keepdims=True)
    return np.linalg.inv(identity - H * (MAX_LEVERAGE / np.maximum(largest, MAX_LEVERAGE)))
