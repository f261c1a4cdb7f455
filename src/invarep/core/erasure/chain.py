"""The strongest erasure: a chain of steps, each taken only if the rows show a need for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from invarep._typing import Array
from invarep.core.arrays import library
from invarep.core.erasure.anchors import LocalScores
from invarep.core.erasure.gaussian import GaussianTransport
from invarep.core.erasure.linear import LinearErasure
from invarep.core.erasure.local import LocalShift, Rescaling
from invarep.core.erasure.marginals import MarginalTransport, has_ties
from invarep.core.erasure.overlap import BlendedTransport
from invarep.core.erasure.sample import CellSample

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
