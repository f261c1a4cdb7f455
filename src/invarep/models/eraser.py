"""A fitted eraser, and the steps by which it moves a row.

A cell is a group, or a group within a class. Each step takes rows and their cells, as arrays or as
tensors, and returns the rows moved. `encoders/eraser` says how each is fitted, and why.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self, TypeAlias

import numpy as np
import polars as pl

from invarep._errors import Argument, InputError, Message, listing, warn
from invarep._typing import Array
from invarep.data.frames import complete_rows
from invarep.data.groups import Grouping
from invarep.data.schema import Encoded
from invarep.kernel.arrays import as_type, by_cell, in_parallel, library, slices, softmax
from invarep.models.encoders import Encoding
from invarep.models.leakage import NOT_MEASURED, Leakage

Steps: TypeAlias = tuple[Callable[[Array, Array], Array], ...]

TILE_ROWS = 2048

TO_THE_ENCODER = Message(
    "or use ", Argument("InvariantEncoder"), ", which takes categories, dates and missing values."
)


@dataclass(frozen=True, eq=False)
class LinearErasure:
    """x -> x - (x - mean) readers writers, an oblique projection along the rows of `writers`."""

    mean: Array  # (d,)
    readers: Array  # (d, k): the attribute's canonical variates, strongest first
    writers: Array  # (k, d)

    def __call__(self, x: Array, cells: Array | None = None) -> Array:
        return x - (x - self.mean) @ self.readers @ self.writers

    def only(self, directions: Array) -> Self:
        return replace(self, readers=self.readers[:, directions], writers=self.writers[directions])


@dataclass(frozen=True, eq=False)
class GaussianTransport:
    """T_c(x) = (x - means[c]) maps[c] + centres[c], the optimal transport of cell c."""

    means: Array  # (cells, d)
    centres: Array  # (cells, d): the mean of the cell's class
    maps: Array  # (cells, d, d)
    whiteners: Array  # (cells, d, d)
    log_peaks: Array  # (cells,): of the cell's share times its density at its mean
    ridge: Array | None = None  # (d,): what was added to each covariance's diagonal

    @property
    def n_cells(self) -> int:
        return self.means.shape[0]

    def scores(self, x: Array) -> Array:
        """log P(x, cell), up to a constant: quadratic discriminant analysis."""
        whitened = ((x - self.means[c]) @ self.whiteners[c] for c in range(self.n_cells))
        return self.log_peaks - library(x).stack([(w**2).sum(-1) for w in whitened], -1) / 2

    def move(self, x: Array, cell: int) -> Array:
        return (x - self.means[cell]) @ self.maps[cell] + self.centres[cell]

    def __call__(self, x: Array, cells: Array) -> Array:
        return by_cell(self.move, x, cells, self.n_cells)


@dataclass(frozen=True, eq=False)
class Anchors:
    """Soft neighbourhoods around some points."""

    directions: Array  # (d, anchors)
    offsets: Array  # (anchors,)

    @classmethod
    def at(cls, points: Array, temperature: float = 1) -> Self:
        return cls(points.T / temperature, -np.sum(points**2, axis=1) / (2 * temperature))

    def nearness(self, z: Array) -> Array:
        """-|z - anchor|^2 / (2 temperature), up to a term that is the same for all anchors."""
        return z @ self.directions + self.offsets


@dataclass(frozen=True, eq=False)
class LocalScores:
    """What a row's neighbourhood adds to each cell's score, where the cells are not Gaussian."""

    anchors: Anchors
    scores: Array  # (anchors, cells)

    def __call__(self, x: Array) -> Array:
        return softmax(self.anchors.nearness(x)) @ self.scores


@dataclass(frozen=True, eq=False)
class LocalShift:
    """z -> kept z + sum over anchors j of share_j(z, cell) shifts[cell, j].

    The shares are an entropic transport plan: a softmax of nearness, with offsets that make all
    the groups of a class fill each anchor alike.
    """

    anchors: Anchors
    offsets: Array  # (cells, anchors)
    shifts: Array  # (cells, anchors, d)
    kept: float

    def __call__(self, z: Array, cells: Array) -> Array:
        def shift(shares: Array, cell: int) -> Array:
            return shares @ self.shifts[cell]

        shares = softmax(self.anchors.nearness(z) + self.offsets[cells])
        return self.kept * z + by_cell(shift, shares, cells, self.offsets.shape[0])


@dataclass(frozen=True, eq=False)
class Rescaling:
    """z -> centre + gain (z - centre) / |z - centre|^power.

    The steps before it shrink the rows that they were fitted to more than new ones, and one group
    more than another. In many dimensions, a power of 1 undoes both at almost no cost.
    """

    centre: Array
    gain: float
    power: int

    def __call__(self, z: Array, cells: Array | None = None) -> Array:
        z = z - self.centre
        squares = (z**2).sum(-1)[:, None] + 1e-12
        return self.centre + self.gain * z / squares ** (self.power / 2)


@dataclass(frozen=True, eq=False)
class MarginalTransport:
    """z_j -> the value at its rank in its cell, in the barycentre of the cells' columns j of x."""

    columns: Array  # (m,)
    knots: Array  # (cells, quantiles, m): of z
    heights: Array  # (cells, quantiles, m): of the barycentre

    def __call__(self, z: Array, cells: Array) -> Array:
        matched = z + 0
        matched[:, self.columns] = by_cell(self._match, z[:, self.columns], cells, len(self.knots))
        return matched

    def _match(self, z: Array, cell: int) -> Array:
        knots, heights = self.knots[cell], self.heights[cell]
        each = library(z).arange(z.shape[1], device=z.device)
        below = (z[:, None] > knots[1:-1]).sum(1)
        start, low = knots[below, each], heights[below, each]
        along = (z - start) / (knots[below + 1, each] - start).clip(min=1e-30)
        return as_type(low + along.clip(0, 1) * (heights[below + 1, each] - low), z.dtype)


@dataclass(frozen=True, eq=False)
class BlendedTransport:
    """x -> x + sum over cells c of a_c (T_c(x) - x), with a = P(cell | x) gains."""

    gaussian: GaussianTransport
    gains: Array  # (cells, cells)

    def __call__(self, x: Array, cells: Array | None = None) -> Array:
        memberships = softmax(self.gaussian.scores(x)) @ self.gains
        moves = (self.gaussian.move(x, cell) - x for cell in range(self.gaussian.n_cells))
        return x + sum(memberships[:, cell, None] * move for cell, move in enumerate(moves))


@dataclass(frozen=True, eq=False)
class Narrowing:
    """The orthogonal projection onto some axes through the mean."""

    mean: Array  # (d,)
    axes: Array  # (d, k)

    def __call__(self, z: Array, cells: Array | None = None) -> Array:
        return self.mean + (z - self.mean) @ self.axes @ self.axes.T


@dataclass(frozen=True, eq=False)
class Newcomer:
    """A group that came after the fit. Its rows are moved onto a fitted group's, its host's."""

    host: int
    mean: Array  # (d,)
    centre: Array  # (d,): where that mean goes
    map: Array | None = None  # (d, d), or None for a shift alone

    def __call__(self, x: Array) -> Array:
        return (x - self.mean if self.map is None else (x - self.mean) @ self.map) + self.centre


@dataclass(frozen=True, eq=False)
class Chain:
    """The full transport: guess each row's cell, and move it as that cell's rows move."""

    gaussian: GaussianTransport
    local_scores: LocalScores | None
    local: Steps
    if_known: Steps | None  # the last steps for rows whose group is given; None to guess it anyway
    if_guessed: Steps  # and for the others

    def __call__(self, x: Array, possible: Array | None = None) -> Array:
        """`possible` marks, for rows whose group is known, the cells of that group."""
        scores = self.gaussian.scores(x)
        if self.local_scores:
            scores = scores + self.local_scores(x)
        last = self.if_guessed
        if possible is not None and self.if_known is not None:
            scores, last = library(x).where(possible, scores, -np.inf), self.if_known
        return through((self.gaussian, *self.local, *last), x, scores.argmax(-1))


def through(steps: Steps, x: Array, cells: Array) -> Array:
    for step in steps:
        x = step(x, cells)
    return x


@dataclass(frozen=True)
class Erasure(Encoding):
    """A share of the linear erasure, and for the rest the chain, or without one x itself."""

    linear: LinearErasure
    linear_share: float
    chain: Chain | None = None
    groups: Grouping | None = None  # the fitted ones, which are each class's cells; then newcomers
    leakage: Leakage = NOT_MEASURED
    newcomers: tuple[Newcomer, ...] = ()

    def __call__(self, x: Encoded, s: pl.DataFrame | None = None) -> Array:
        """Return the rows in their own units, in float32 if they came in that or less."""
        check_present(x)
        groups = self._known_groups(s, len(x))
        narrow = x.numbers.dtype in (np.float16, np.float32)
        x = replace(x, dtype=np.float32 if narrow else np.float64)
        erased = np.empty(x.numbers.shape, x.dtype)

        def erase(rows: Array) -> None:
            given = groups[rows] if groups[rows[0]] >= 0 else None
            erased[rows] = self.erase(x.numbers[rows], x[rows], given)

        kinds = np.flatnonzero(groups >= 0), np.flatnonzero(groups < 0)
        tiles = [rows[tile] for rows in kinds for tile in slices(len(rows), TILE_ROWS)]
        list(in_parallel(erase, tiles))
        return erased

    def erase(self, numbers: Array, x: Array, groups: Array | None = None) -> Array:
        """From rows in their own units and standardised, and their groups' codes if known."""
        scaling, share, hosted, possible = self.schema.scaling, self.linear_share, x, None
        if groups is not None and self.newcomers:
            hosted, groups = self._hosted(x, groups)
        if self.chain is None:
            return numbers + (hosted - x + share * (self.linear(hosted) - hosted)) * scaling.scale
        if groups is not None:
            cells = library(x).arange(self.chain.gaussian.n_cells, device=x.device)
            possible = groups[:, None] == cells % self.n_fitted_groups
        # Adding a move to `numbers` would leave a trace of them in the last digits.
        z = share * self.linear(hosted) + (1 - share) * self.chain(hosted, possible)
        return scaling.centre + z * scaling.scale

    @property
    def output_names(self) -> list[str]:
        return self.schema.caller_names

    @property
    def n_fitted_groups(self) -> int:
        return len(self.groups.keys) - len(self.newcomers) if self.groups else 0

    @property
    def rank(self) -> int:
        """The directions that it keeps."""
        last = self.chain.if_guessed[-1] if self.chain and self.chain.if_guessed else None
        return last.axes.shape[1] if isinstance(last, Narrowing) else self.schema.width

    def attribute(self, s: pl.DataFrame) -> pl.DataFrame:
        """The columns that make the groups. A single one may come under any name."""
        assert self.groups
        name, columns = Argument("sensitive_features"), self.groups.columns
        if s.width == len(columns) == 1:
            s = s.to_series().alias(columns[0]).to_frame()
        if not set(s.columns) >= set(columns):
            raise InputError(
                name,
                f" has the columns {listing(s.columns)}, but had {listing(columns)} in fit. Pass "
                "the same ones.",
            )
        if text := [name for name in self.groups.edges if not s[name].dtype.is_numeric()]:
            raise InputError(name, f" held numbers in {listing(text)} in fit. Pass numbers.")
        return s[list(columns)]

    def _known_groups(self, s: pl.DataFrame | None, n_rows: int) -> Array:
        """Each row's place in `groups`, or -1 where it is to be guessed."""
        if s is None and self.groups and self.newcomers:
            warn(
                "All rows are moved as those of the groups in the fit. If any are from "
                f"{listing(self.groups.names[self.n_fitted_groups :])}, which came later and are "
                "never guessed, pass ",
                Argument("sensitive_features"),
                ".",
            )
        if s is None or self.groups is None:
            return np.full(n_rows, -1)
        s = self.attribute(s)
        codes = self.groups.codes(s)
        if (unseen := s.filter((codes < 0) & complete_rows(s)).unique(maintain_order=True)).height:
            raise InputError(
                Argument("sensitive_features"),
                " has groups that the eraser does not know: "
                f"{listing(unseen.to_series() if s.width == 1 else unseen.rows())}. Take them in "
                "with ConceptEraser.adapt, or leave their values empty to move each such row as "
                "the group that it is most like.",
            )
        return codes

    def _hosted(self, x: Array, groups: Array) -> tuple[Array, Array]:
        """The rows and their groups, with each newcomer's turned into its host's."""

        def move(x: Array, place: int) -> Array:
            return self.newcomers[place - 1](x) if place else x

        places = (groups - self.n_fitted_groups + 1).clip(0)
        for place, newcomer in enumerate(self.newcomers, 1):
            groups = library(x).where(places == place, newcomer.host, groups)
        return by_cell(move, x, places, len(self.newcomers) + 1), groups


def check_present(x: Encoded) -> None:
    missing = library(x.numbers).isnan(x.numbers).any(0).tolist()
    if names := list(compress(x.schema.caller_names, missing)):
        raise InputError(
            f"An eraser needs every value, and X has missing ones (NaN) in the columns "
            f"{listing(names)}. Fill them in, ",
            TO_THE_ENCODER,
        )
