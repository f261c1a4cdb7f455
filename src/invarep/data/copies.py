"""Finding copies and near-copies among rows, such as one person seen in several months.

Being alike is not enough, since strangers in a table of few values are often identical. Rows are
copies if, up to some distance, they share a label, as the very next rows do not, and if chance
would seldom put rows so close.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from invarep._typing import Array
from invarep.kernel.arrays import slices

# Two ways for rows to be near: a little apart in every column, or equal in the telling ones.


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


# Finding copies and near-copies among rows, such as one person seen in several months.

WIDEST_TABLE = 32
"""With more columns than this, a few that change hardly move the Euclidean distance."""

MOST_COPIES, FEWEST_SUBJECTS = 200, 5
"""Larger sets of rows, or fewer of them to a label, are clusters that new rows will join too."""

SIGMAS = 3.5
CLEARLY = 4
"""Strangers must differ in their label this many times as often as copies do."""

LEAST_SURPRISE = 0.2
"""And this share of what any two rows do. Otherwise the features simply decide the label."""


@dataclass(frozen=True)
class Neighbours:
    """The rows nearest to each of some probes, in order."""

    probes: Array  # (probes,)
    rows: Array  # (probes, neighbours)
    distances: Array  # (probes, neighbours)

    @classmethod
    def of(cls, distances: Distances, probes: Array, count: int) -> Self:
        away = distances(probes)
        away[np.arange(len(probes)), probes] = np.inf
        rows = np.argpartition(away, count, axis=1)[:, :count]
        away = np.take_along_axis(away, rows, axis=1)
        order = np.argsort(away, axis=1)
        return cls(probes, *(np.take_along_axis(part, order, axis=1) for part in (rows, away)))

    def radii(self) -> Array:
        """From 0 up, each holding about a fifth more pairs than the last."""
        ranks = np.geomspace(1, self.distances.size, 60).astype(int) - 1
        return np.unique(np.append(np.sort(self.distances, axis=None)[ranks], 0))

    def within(self, radius: float) -> Array:
        return np.count_nonzero(self.distances <= radius, axis=1)

    def evidence(self, inside: Array, codes: Array) -> Array:
        """How much oftener the next row differs from a probe in its label than the rows inside.

        `inside` counts those, as (radii, probes). The result is 0 where the difference is unclear.
        """
        differs, lines = codes[self.rows] != codes[self.probes, None], np.arange(len(self.probes))
        counted, place = (inside > 0) & (inside < differs.shape[1]), inside % differs.shape[1]
        copies = np.cumsum(differs, axis=1)[lines, place - 1] / np.maximum(place, 1) * counted
        strangers = differs[lines, place] * counted
        excess = strangers - copies
        anyone = counted @ (1 - np.bincount(codes)[codes[self.probes]] / len(codes))
        clear = (
            (excess.sum(axis=1) >= SIGMAS * np.linalg.norm(excess, axis=1))
            & (strangers.sum(axis=1) >= CLEARLY * copies.sum(axis=1))
            & (strangers.sum(axis=1) >= LEAST_SURPRISE * anyone)
        )
        return (excess - copies).sum(axis=1) * clear  # a stranger taken in counts double


@dataclass(frozen=True)
class Copies:
    """Rows within `radius` of each other."""

    distances: Distances
    radius: float
    evidence: float

    @classmethod
    def find(cls, x: Array, labels: Sequence[Array], n_probes: int) -> "Copies | None":
        """Look around some rows of `x`, which is finite. Each of `labels` has a code a row."""
        metrics: list[type[Distances]] = [Euclidean]
        if x.shape[1] <= WIDEST_TABLE:
            metrics.append(Coincidence)
        probes = _probes(x, n_probes)
        found = filter(None, (_search(metric, x, labels, probes) for metric in metrics))
        return max(found, key=lambda copies: copies.evidence, default=None)

    def leaders(self) -> Array:
        """Return for each row the index of the row that it is a copy of, or its own.

        Each joins the nearest of some leaders, so that no chain of pairs can join strangers.
        """
        n = len(self.distances)
        leaders, nearest = np.arange(n), np.full(n, np.inf)
        for batch in np.array_split(np.random.default_rng(0).permutation(n), 1 + n // 64):
            candidates = batch[nearest[batch] > self.radius]
            for row, away in zip(candidates, self.distances(candidates), strict=True):
                if nearest[row] > self.radius:
                    close = np.flatnonzero(away <= self.radius)
                    joins = close[away[close] < nearest[close]]
                    leaders[joins], nearest[joins] = row, away[joins]
        return leaders


def _probes(x: Array, count: int) -> Array:
    """Random rows, and a third with an exact copy if some have one, so that a few are noticed."""
    rng = np.random.default_rng(0)
    prints = np.einsum("ij,j->i", x, rng.random(x.shape[1], x.dtype))
    _, first, sizes = np.unique(prints, return_index=True, return_counts=True)
    repeated = rng.permutation(first[sizes > 1])[: count // 3]
    return np.union1d(repeated, rng.permutation(len(x))[: count - len(repeated)])


def _search(
    metric: type[Distances], x: Array, labels: Sequence[Array], probes: Array
) -> Copies | None:
    rng, count = np.random.default_rng(0), min(MOST_COPIES, len(x) // 20)
    if count < 2:
        return None
    distances = metric(x)
    near = Neighbours.of(distances, probes, count)
    radii = near.radii()
    inside = np.array([near.within(radius) for radius in radii])
    fellows = np.min([np.bincount(codes)[codes[probes]] for codes in labels], axis=0)
    inside[inside * FEWEST_SUBJECTS >= fellows] = 0

    evidence = np.zeros(len(radii))
    for codes in labels:
        if (own := near.evidence(inside, codes)).any() and not _is_plain_to_see(codes, x):
            evidence += own
    if not evidence.any():
        return None
    shuffled = Neighbours.of(metric(rng.permuted(x, axis=0)), probes, count)
    evidence *= [near.within(r).sum() > 2 * shuffled.within(r).sum() for r in radii]
    # A wider radius that gains little has only taken in some strangers.
    best = np.argmax(evidence >= 0.95 * evidence.max())
    return Copies(distances, float(radii[best]), evidence[best]) if evidence.any() else None


def _is_plain_to_see(codes: Array, x: Array) -> bool:
    """Whether one column gives the label away in a few steps, so that any equal rows share it."""
    ties = np.random.default_rng(0).random(len(x))
    steps = (np.count_nonzero(np.diff(codes[np.lexsort((ties, column))])) for column in x.T)
    return bool(min(steps) <= max(len(x) / (2 * MOST_COPIES), codes.max()))
