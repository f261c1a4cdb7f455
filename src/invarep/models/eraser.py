"""A fitted eraser."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import Self, TypeAlias

import numpy as np
import polars as pl

from invarep._errors import Argument, InputError, Message, listing
from invarep._typing import Array
from invarep.data.frames import check_complete
from invarep.data.groups import Grouping
from invarep.data.schema import Encoded, Schema
from invarep.kernel.arrays import in_parallel, library, slices
from invarep.models.encoders import Encoding
from invarep.models.leakage import NOT_MEASURED, Leakage
from invarep.models.matching import (
    BlendedTransport,
    CellSample,
    LocalScores,
    LocalShift,
    MarginalTransport,
    Rescaling,
    has_ties,
)
from invarep.models.transport import GaussianTransport, LinearErasure

# The strongest erasure: a chain of steps, each taken only if the rows show a need for it.

Steps: TypeAlias = tuple[Callable[[Array, Array], Array], ...]
"""Each takes rows and their cells, and returns the rows moved."""

CLUMPED = 0.04
"""From this `clumping` on, the groups are matched locally too."""

LOCAL_ROUNDS, BLENDING_ROUNDS = 4, 4
LEAST_KEPT = 0.35
"""Of what sets a row apart in its neighbourhood. The more the groups clump, the less is kept."""

WELL_APART = 0.01
"""With a smaller share of the rows in the wrong cell, the groups hardly overlap."""


@dataclass(frozen=True)
class Chain:
    gaussian: GaussianTransport
    local_scores: LocalScores | None
    local: Steps
    if_known: Steps  # the last steps for rows whose group is given
    if_guessed: Steps  # and for the others

    @classmethod
    def fit(
        cls,
        gaussian: GaussianTransport,
        linear: LinearErasure,
        sample: CellSample,
        rng: np.random.Generator,
    ) -> Self:
        """Add to the Gaussian transport. `linear` holds the directions that may be flattened."""
        local, known = _match_locally(gaussian, sample, rng)
        scores, local_scores = gaussian.scores(sample.z), None
        if local:
            local_scores = LocalScores.fit(sample, scores, rng)
            scores += local_scores(sample.z)

        guesses, z = scores.argmax(axis=1), known.z.copy()
        wrong = guesses != sample.cells
        z[wrong] = _through((gaussian, *local), sample.z[wrong], guesses[wrong])
        guessed = sample.moved(z)
        if_guessed = _flatten(linear, guessed)
        if sample.shares @ wrong > WELL_APART:
            if sample.can_be_halved and not sample.classes.any():
                if_guessed += _even_out(_after(if_guessed, guessed), rng)
            if_guessed += _if_any(_after(if_guessed, guessed).covariation().cheap())
        if_guessed += _match_columns(sample, _after(if_guessed, guessed), guesses)
        if_known = _flatten(linear, known)
        if_known += _match_columns(sample, _after(if_known, known), sample.cells)
        return cls(gaussian, local_scores, local, if_known, if_guessed)

    def __call__(self, x: Array, possible: Array | None = None) -> Array:
        """`possible` marks, for rows whose group is known, the cells of that group."""
        scores = self.gaussian.scores(x)
        if self.local_scores:
            scores = scores + self.local_scores(x)
        if possible is not None:
            scores = library(x).where(possible, scores, -np.inf)
        last = self.if_guessed if possible is None else self.if_known
        return _through((self.gaussian, *self.local, *last), x, scores.argmax(-1))


def _through(steps: Steps, x: Array, cells: Array) -> Array:
    for step in steps:
        x = step(x, cells)
    return x


def _after(steps: Steps, sample: CellSample) -> CellSample:
    return sample.moved(_through(steps, sample.z, sample.cells))


def _match_locally(
    gaussian: GaussianTransport, sample: CellSample, rng: np.random.Generator
) -> tuple[Steps, CellSample]:
    """Return the steps that follow the Gaussian transport, and the rows after them all."""
    moved = _after((gaussian,), sample)
    aligned = sample.moved(sample.z + (gaussian.centres - gaussian.means)[sample.cells])
    if not sample.can_be_halved or aligned.clumping(rng) < CLUMPED:
        return (), moved
    first, second = sample.halves()  # rows that a transport was fitted to look too well matched
    if (clumping := _after((first.transport(rng),), second).clumping(rng)) < CLUMPED:
        return (), moved
    steps: Steps = ()
    for kept in [1.0] * (LOCAL_ROUNDS - 1) + [max(1 - 3 * clumping, LEAST_KEPT)]:
        steps += (LocalShift.fit(moved, kept, rng),)
        moved = _after(steps[-1:], moved)
    steps += (Rescaling.fit(moved, like=aligned.z),)
    return steps, _after(steps[-1:], moved)


def _flatten(linear: LinearErasure, sample: CellSample) -> Steps:
    """Erase those linear directions along which the groups' means still differ."""
    return _if_any(linear.only(sample.reveals(sample.z @ linear.readers)))


def _if_any(erasure: LinearErasure) -> Steps:
    return (erasure,) if len(erasure.writers) else ()


def _match_columns(original: CellSample, moved: CellSample, cells: Array) -> Steps:
    """Once a column tells the groups apart, those with ties are matched too: small signs add up."""
    if not (telling := moved.telling_columns()).any():
        return ()
    columns = np.flatnonzero(telling | has_ties(original.z))
    return (MarginalTransport.fit(original, moved.z, cells, columns),)


def _even_out(sample: CellSample, rng: np.random.Generator) -> Steps:
    """Return steps for groups that overlap and still differ in spread."""
    steps: Steps = ()
    sphere = Rescaling.fit(sample, like=sample.z)
    if sphere.power and sample.reveals(np.linalg.norm(sample.z - sphere.centre, axis=1)[:, None]):
        steps, sample = (sphere,), _after((sphere,), sample)
    for turn in range(BLENDING_ROUNDS):
        halves = sample.halves()
        if (blend := BlendedTransport.fit(halves[turn % 2], halves[1 - turn % 2], rng)) is None:
            break
        steps, sample = (*steps, blend), _after((blend,), sample)
    return steps


# A fitted eraser.

TILE_ROWS = 2048

TO_THE_ENCODER = Message(
    "or use ", Argument("InvariantEncoder"), ", which takes categories, dates and missing values."
)


@dataclass(frozen=True)
class Erasure(Encoding):
    """A share of the linear erasure, and for the rest the chain, or without one x itself."""

    linear: LinearErasure
    linear_share: float
    chain: Chain | None = None
    groups: Grouping | None = None  # the chain's cells are these, once for each class
    leakage: Leakage = NOT_MEASURED

    def __call__(self, x: Encoded, s: pl.DataFrame | None = None) -> Array:
        """Return the rows in their own units, in float32 if they came in that or less."""
        check_present(x)
        possible = None if s is None else self._possible_cells(s)
        narrow = x.numbers.dtype in (np.float16, np.float32)
        erased = np.empty(x.numbers.shape, np.float32 if narrow else np.float64)

        def erase(rows: slice) -> Array:
            return self.erase(
                x.numbers[rows], x[rows], None if possible is None else possible[rows]
            )

        tiles = slices(len(x), TILE_ROWS)
        for values, rows in zip(in_parallel(erase, tiles), tiles, strict=True):
            erased[rows] = values
        return erased

    def erase(self, numbers: Array, x: Array, possible: Array | None = None) -> Array:
        """From rows in their own units and standardised, which may be tensors."""
        scaling, share = self.schema.scaling, self.linear_share
        if self.chain is None:
            return numbers + share * (self.linear(x) - x) * scaling.scale
        # Adding a move to `numbers` would leave a trace of them in the last digits.
        z = share * self.linear(x) + (1 - share) * self.chain(x, possible)
        return scaling.centre + z * scaling.scale

    @property
    def output_names(self) -> list[str]:
        return self.schema.caller_names

    def _possible_cells(self, s: pl.DataFrame) -> Array | None:
        """(rows, cells): the cells of each row's group."""
        if not (self.chain and self.groups):
            return None
        name, columns = Argument("sensitive_features"), self.groups.columns
        check_complete(s, name.name)
        if s.width == len(columns) == 1:
            s = s.to_series().alias(columns[0]).to_frame()
        if set(s.columns) != set(columns):
            raise InputError(
                name,
                f" has the columns {listing(s.columns)}, but had {listing(columns)} in fit. Pass "
                "the same ones.",
            )
        if text := [name for name in self.groups.edges if not s[name].dtype.is_numeric()]:
            raise InputError(name, f" held numbers in {listing(text)} in fit. Pass numbers.")
        codes = self.groups.codes(s)
        if (codes < 0).any():
            unseen = s.filter(codes < 0).unique(maintain_order=True)
            values = unseen.to_series() if s.width == 1 else unseen.rows()
            raise InputError(
                name,
                f" has groups that the fit did not see: {listing(values)}. Fit again with rows of "
                "theirs, or leave it out to move each row as the group that it is most like.",
            )
        return codes[:, None] == np.arange(self.chain.gaussian.n_cells) % len(self.groups.keys)


def check_numeric(schema: Schema) -> None:
    if others := schema.not_numeric:
        raise InputError(
            f"An eraser moves numbers, and the columns {listing(others)} hold categories or dates. "
            "Leave them out, ",
            TO_THE_ENCODER,
        )


def check_present(x: Encoded) -> None:
    missing = library(x.numbers).isnan(x.numbers).any(0).tolist()
    if names := list(compress(x.schema.caller_names, missing)):
        raise InputError(
            f"An eraser needs every value, and X has missing ones (NaN) in the columns "
            f"{listing(names)}. Fill them in, ",
            TO_THE_ENCODER,
        )
