"""Two ways for rows to be near: a little apart in every column, or equal in the telling ones."""

from abc import ABC, abstractmethod

import numpy as np

from invarep._typing import Array
from invarep.core.chunks import slices


class Distances(ABC):
    """Between the rows of a matrix. Equal rows are 0 apart."""

    def __init__(self, x: Array) -> None:
        self._length = len(x)

    def __len__(self) -> int:
        return self._length

    @abstractmethod
    def __call__(self, rows: Array) -> Array:
        """From each of these rows to every row."""


class Euclidean(Distances):
    """Squared, on standardised columns."""

    def __init__(self, x: Array) -> None:
        super().__init__(x)
        x = x / np.abs(x).max(axis=0).clip(min=1e-30)  # so that no square overflows
        self._x = ((x - x.mean(axis=0)) / x.std(axis=0).clip(min=1e-30)).astype(np.float32)
        self._squares = np.einsum("ij,ij->i", self._x, self._x)

    def __call__(self, rows: Array) -> Array:
        squared = -2 * self._x[rows] @ self._x.T
        squared += self._squares
        squared += self._squares[rows, None] * (1 - 1e-5)  # less what rounding could leave
        return np.maximum(squared, 0, out=squared)


class Coincidence(Distances):
    """The chance that a row lies between the two in every column, were the columns independent.

    Sharing a rare value counts for much, and differing in one column for little.
    """

    def __init__(self, x: Array) -> None:
        super().__init__(x)
        self._columns = []
        for column in x.T:
            _, value, counts = np.unique(column, return_inverse=True, return_counts=True)
            shares = (counts / len(x)).astype(np.float32)
            # A shared value's own rows may be the copies, so they make too much of the chance.
            self._columns.append(
                (np.cumsum(shares)[value] - shares[value] / 2, shares[value] ** 1.5)
            )

    def __call__(self, rows: Array) -> Array:
        chances = np.full((len(rows), len(self)), 1e30, np.float32)  # with room to shrink
        for some in slices(len(rows), 1 + 2**16 // len(self)):
            for ranks, ties in self._columns:
                between = ranks - ranks[rows[some], None]
                np.abs(between, out=between)
                between += ties[rows[some], None]
                chances[some] *= between
        chances[chances == chances[np.arange(len(rows)), rows, None]] = 0
        return chances
