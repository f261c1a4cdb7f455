"""The steps that match the groups once their means and covariances agree.

Each is fitted to a sample of the rows as the steps before it leave them, and is taken only if
those rows show a need for it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from invarep._errors import FEWEST_ROWS
from invarep._typing import Array
from invarep.encoders.eraser.transport import Covariation, gaussian_transport
from invarep.kernel.arrays import softmax
from invarep.kernel.moments import Moments
from invarep.models.eraser import (
    Anchors,
    BlendedTransport,
    Chain,
    GaussianTransport,
    LinearErasure,
    LocalScores,
    LocalShift,
    MarginalTransport,
    Rescaling,
    Steps,
    through,
)

NOTICEABLE = 0.01
"""A squared correlation with the attribute. It gives a probe an AUC of about 0.555."""

SMALLEST_HALF = 50
"""In each half, for any step that the halves must justify."""

QUERIES, CANDIDATES, NEIGHBORS = 1500, 5000, 5
BINS = 16

CLUMPED = 0.04
"""From this `clumping` on, the groups are matched locally too."""

LOCAL_ROUNDS, BLENDING_ROUNDS = 4, 4
LEAST_KEPT = 0.35
"""Of what sets a row apart in its neighbourhood. The more the groups clump, the less is kept."""

WELL_APART = 0.01
"""With a smaller share of the rows in the wrong cell, the groups hardly overlap."""

ANCHORS, ROWS_PER_ANCHOR, LLOYD_ROUNDS = 300, 5, 3

REACH, FALL = 8, 5.5
"""A typical row's share falls by e^FALL from its nearest anchor to the one at this rank."""

SCALING_ROUNDS = 10

PRIOR_ROWS = 2
"""What is learned at an anchor is shrunk, as if this many more rows there needed no change."""

NEARLY_A_SPHERE = 0.03
"""The share of the variance that it may cost to give all rows one distance from their centre."""

STRIDE = 0.5
"""The move is right only to first order, so part of it is made, and the rest is found anew."""

SHARES = np.linspace(0, 1, 33)
"""The quantiles at which a column's map is exact. Between them it is straight."""

TIED = 1e-5
"""Values that differ by a smaller share of a column's largest differ only by rounding."""


def fit_chain(
    gaussian: GaussianTransport,
    linear: LinearErasure,
    sample: "CellSample",
    rng: np.random.Generator,
) -> tuple[Chain, "CellSample"]:
    """Add to the Gaussian transport. `linear` holds the directions that may be flattened.

    Also return the sample as the chain leaves it, with the groups guessed.
    """
    matched = _matched_locally(gaussian, sample, rng)
    scores, local_scores = gaussian.scores(sample.z), None
    if local := matched.steps[1:]:
        local_scores = _local_scores(sample, scores, rng)
        scores += local_scores(sample.z)

    guesses, z = scores.argmax(axis=1), matched.z.copy()
    wrong = guesses != sample.cells
    z[wrong] = through(matched.steps, sample.z[wrong], guesses[wrong])
    guessed = _flattened(replace(sample, z=z), linear)
    if sample.shares @ wrong > WELL_APART:
        if sample.can_be_halved and not sample.classes.any():
            guessed = _evened_out(guessed, rng)
        if len((cheap := guessed.covariation().cheap).writers):
            guessed = guessed.after(cheap)
    guessed = _with_columns_matched(guessed, sample, guesses)
    known = _flattened(replace(sample, z=matched.z), linear)
    known = _with_columns_matched(known, sample, sample.cells)
    return Chain(gaussian, local_scores, local, known.steps, guessed.steps), guessed


@dataclass(frozen=True)
class CellSample:
    z: Array  # (rows, d), float32
    weights: Array  # (rows,), float32, with a mean near 1
    cells: Array  # (rows,)
    subjects: Array  # (rows,): numbered from 0
    in_first_half: Array  # (rows,): the same for all rows of a subject
    labels: Array  # (rows, q): the attribute's columns, whitened within classes
    classes: Array  # (cells,): each cell's class
    steps: Steps = ()  # that have moved z to where it is

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, rows: slice | Array) -> "CellSample":
        names = "z", "weights", "cells", "subjects", "in_first_half", "labels"
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def after(self, step: Callable[[Array, Array], Array], cells: Array | None = None) -> Self:
        """Moved by one more step, each row as one of its own cell unless others are given."""
        z = step(self.z, self.cells if cells is None else cells)
        return replace(self, z=z.astype(np.float32, copy=False), steps=(*self.steps, step))

    @property
    def can_be_halved(self) -> bool:
        return SMALLEST_HALF <= int(self.in_first_half.sum()) <= len(self) - SMALLEST_HALF

    def halves(self) -> tuple["CellSample", "CellSample"]:
        return self[self.in_first_half], self[~self.in_first_half]

    @cached_property
    def shares(self) -> Array:
        return self.weights / self.weights.sum(dtype=float)

    @cached_property
    def n_rows(self) -> float:
        return independent_rows(self.weights, self.subjects, self.cells)

    def transport(self, rng: np.random.Generator) -> GaussianTransport:
        """The Gaussian transport of these rows alone."""
        side = (rng.random(self.subjects.max() + 1) < 0.5)[self.subjects]

        def moments(rows: Array) -> Moments:
            return Moments.of(self.z[rows].astype(float), self.weights[rows])

        cells = (self.cells == cell for cell in range(len(self.classes)))
        halves = [(moments(rows & side), moments(rows & ~side)) for rows in cells]
        return gaussian_transport(halves, self.classes, self.n_rows)[0]

    def covariation(self) -> Covariation:
        z = self.z.astype(float)
        moments = Moments.of(z, self.weights)
        cross = (z - moments.mean).T @ (self.labels * self.shares[:, None])
        return Covariation(moments, cross, self.n_rows)

    def design_effects(self, columns: Array) -> Array:
        """How far the subjects inflate the error in each centred column's differences by group.

        A subject's rows add to it within a cell, and cancel it across cells, as translations do.
        """
        terms, places = self.labels.T * self.weights, (self.subjects, np.arange(len(self)))
        by_subject = sum(np.sum((csr_array((own, places)) @ columns) ** 2, axis=0) for own in terms)
        return by_subject / (np.sum(terms**2, axis=0) @ columns**2 + 1e-30)

    @property
    def balance(self) -> float:
        """A typical cell's share of the rows, times the share of its class that is not in it."""
        shares = np.bincount(self.cells, self.shares, len(self.classes))
        products = shares * (1 - shares / np.bincount(self.classes, shares + 1e-30)[self.classes])
        return float(np.median(products[products > 1e-9])) if products.max() > 1e-9 else 1

    def reveals(self, columns: Array) -> Array:
        """Mark the columns that are correlated with the attribute, noticeably and beyond chance."""
        centred = columns - self.shares @ columns
        covariances = (self.labels * self.shares[:, None]).T @ centred
        explained = np.sum(covariances**2, axis=0) / (self.shares @ centred**2 + 1e-30)
        by_chance = (np.sqrt(self.labels.shape[1]) + 2) ** 2 / self.n_rows
        return explained > max(NOTICEABLE, by_chance)

    def telling_columns(self) -> Array:
        """Mark the columns of z whose histogram differs between groups, by a chi-squared test."""
        some = self[:: len(self) // CANDIDATES + 1]
        edges = np.sort(some.z, axis=0)[np.arange(1, BINS) * len(some) // BINS]
        labels = some.labels - some.shares @ some.labels
        weighted = (np.column_stack([np.ones(len(some)), labels]).T * some.shares).astype("float32")
        below = np.array([weighted @ (some.z <= edge) for edge in edges])
        totals = weighted.sum(axis=1)[None, :, None] + 0 * below[:1]
        bins = np.diff(below, axis=0, prepend=0, append=totals)  # (bins, 1 + labels, d)
        explained = np.sum(bins[:, 1:] ** 2 / np.maximum(bins[:, :1], 1e-4), axis=(0, 1))
        freedom = (BINS - 1) * labels.shape[1]
        chance, error = freedom / some.n_rows, np.sqrt(2 * freedom) / some.n_rows
        return explained > chance + max(NOTICEABLE, 5 * error)

    def clumping(self, rng: np.random.Generator) -> float:
        """How far a row's nearest neighbours in its class share its group, less 3 standard errors.

        It is below 0 by chance, and 1 if they all do. Copies and a subject's own rows do not count.
        """
        some = self[rng.permutation(len(self))[:CANDIDATES]]
        squares = np.sum(some.z**2, axis=1)
        distances = squares[:QUERIES, None] + squares - 2 * some.z[:QUERIES] @ some.z.T

        def same(values: Array) -> Array:
            return values[:QUERIES, None] == values

        eligible = same(self.classes[some.cells]) & ~same(some.subjects)
        eligible &= distances > 1e-5 * squares[:QUERIES, None]
        alike = eligible & same(some.cells)
        chance = alike.sum(axis=1) / np.maximum(eligible.sum(axis=1), 1)
        nearest = np.argpartition(np.where(eligible, distances, np.inf), NEIGHBORS)[:, :NEIGHBORS]
        excess = np.take_along_axis(alike, nearest, axis=1).mean(axis=1) - chance
        error = excess.std() * np.sqrt(2 / len(excess))  # mutual neighbours are counted twice
        return float((excess.mean() - 3 * error) / max(1 - chance.mean(), 1e-9))


def independent_rows(weights: Array, subjects: Array, cells: Array) -> float:
    """Kish's effective number of rows, with a subject's rows in one cell counted as copies."""
    _, units = np.unique(subjects * (cells.max() + 1) + cells, return_inverse=True)
    totals = np.bincount(units, weights)
    return float(totals.sum() ** 2 / np.sum(totals**2))


def _matched_locally(
    gaussian: GaussianTransport, sample: CellSample, rng: np.random.Generator
) -> CellSample:
    """After the Gaussian transport and, if the groups still clump, local shifts."""
    moved = sample.after(gaussian)
    aligned = replace(sample, z=sample.z + (gaussian.centres - gaussian.means)[sample.cells])
    if not sample.can_be_halved or aligned.clumping(rng) < CLUMPED:
        return moved
    first, second = sample.halves()  # rows that a transport was fitted to look too well matched
    if (clumping := second.after(first.transport(rng)).clumping(rng)) < CLUMPED:
        return moved
    for kept in [1.0] * (LOCAL_ROUNDS - 1) + [max(1 - 3 * clumping, LEAST_KEPT)]:
        moved = moved.after(_local_shift(moved, kept, rng))
    return moved.after(_rescaling(moved, like=aligned.z))


def _anchors(z: Array, rng: np.random.Generator) -> tuple[Anchors, Array]:
    """Points from a few rounds of k-means, and each row's nearness to them."""
    count = int(np.clip(len(z) // ROWS_PER_ANCHOR, REACH, ANCHORS))
    points = z[rng.choice(len(z), count, replace=False)]
    for _ in range(LLOYD_ROUNDS):
        places = Anchors.at(points).nearness(z).argmax(axis=1), np.arange(len(z))
        members = csr_array((np.ones(len(z), z.dtype), places), (count, len(z)))
        sizes = members.sum(axis=1)[:, None]
        points = np.where(sizes > 0, members @ z / np.maximum(sizes, 1), points)
    ranked = np.sort(nearness := Anchors.at(points).nearness(z), axis=1)
    temperature = float(np.mean(ranked[:, -1] - ranked[:, -REACH])) / FALL or 1
    return Anchors.at(points, temperature), nearness / temperature


def _local_scores(sample: CellSample, gaussian: Array, rng: np.random.Generator) -> LocalScores:
    """Iterative scaling: make each anchor predict as many rows of a cell as it has."""
    anchors, nearness = _anchors(sample.z, rng)
    shares = softmax(nearness)
    weighted = shares.T * sample.weights
    found = weighted @ np.eye(gaussian.shape[1], dtype=np.float32)[sample.cells]
    scores = np.zeros_like(found)
    for _ in range(SCALING_ROUNDS):
        predicted = weighted @ softmax(gaussian + shares @ scores)
        scores += np.log((found + PRIOR_ROWS) / (predicted + PRIOR_ROWS))
    return LocalScores(anchors, scores)


def _local_shift(sample: CellSample, kept: float, rng: np.random.Generator) -> LocalShift:
    """At each anchor, move each cell's mean onto its class's.

    With `kept` below 1, also shrink what sets a row apart from that mean.
    """
    z, weights, classes = sample.z, sample.weights, sample.classes
    anchors, nearness = _anchors(z, rng)
    together = (classes[:, None] == classes).astype(z.dtype)
    members = [np.flatnonzero(sample.cells == cell) for cell in range(len(classes))]
    fills = together @ [weights[rows] @ softmax(nearness[rows]) for rows in members]

    offsets, masses = np.zeros((2, *fills.shape), z.dtype)
    sums = np.zeros((*fills.shape, z.shape[1]), z.dtype)
    for cell, rows in enumerate(members):
        if len(rows):
            offsets[cell] = _balance(nearness[rows], weights[rows], fills[cell])
            shares = softmax(nearness[rows] + offsets[cell]) * weights[rows, None]
            masses[cell], sums[cell] = shares.sum(axis=0), shares.T @ z[rows]
    common = np.tensordot(together, sums, 1) / (together @ masses + 1e-9)[..., None]
    differences = (masses[..., None] * common - sums) / (masses[..., None] + PRIOR_ROWS)
    return LocalShift(anchors, offsets, kept * differences + (1 - kept) * common, kept)


def _balance(nearness: Array, weights: Array, fill: Array) -> Array:
    """Sinkhorn's iteration: offsets with which these rows fill the anchors in that proportion."""
    shares = softmax(nearness.astype(float))
    scales, fill = np.ones(len(fill)), fill / fill.sum() * weights.sum() + 1e-9
    for _ in range(SCALING_ROUNDS):
        scales = fill / (shares.T @ (weights / (shares @ scales)) + 1e-9)
    return np.log(scales)


def _rescaling(sample: CellSample, like: Array) -> Rescaling:
    """Give the sample the total variance of the rows `like`."""
    centre = (sample.shares @ sample.z).astype(np.float32)
    lengths, wanted = (np.linalg.norm(z - centre, axis=1) for z in (sample.z, like))
    square = sample.shares @ wanted**2
    power = int((sample.shares @ wanted) ** 2 > (1 - NEARLY_A_SPHERE) * square)
    gain = np.sqrt(square / (1 if power else sample.shares @ lengths**2 or 1))
    return Rescaling(centre, float(gain), power)


def _flattened(sample: CellSample, linear: LinearErasure) -> CellSample:
    """Without those linear directions along which the groups' means still differ."""
    telling = sample.reveals(sample.z @ linear.readers)
    return sample.after(linear.only(telling)) if telling.any() else sample


def _evened_out(sample: CellSample, rng: np.random.Generator) -> CellSample:
    """After steps for groups that overlap and still differ in spread.

    Moving each row as its likeliest group leaves some in the wrong place. Here a row moves along
    every group's transport at once, by memberships whose mean in each group is right. They reach
    past 0 and 1, and that flattens the directions in which the groups differ. For a shift of the
    mean this is LEACE, and for a change of scale it gives all rows one length.
    """
    sphere = _rescaling(sample, like=sample.z)
    if sphere.power and sample.reveals(np.linalg.norm(sample.z - sphere.centre, axis=1)[:, None]):
        sample = sample.after(sphere)
    for turn in range(BLENDING_ROUNDS):
        halves = sample.halves()
        if (blend := _blended_transport(halves[turn % 2], halves[1 - turn % 2], rng)) is None:
            break
        sample = sample.after(blend)
    return sample


def _blended_transport(
    first: CellSample, second: CellSample, rng: np.random.Generator
) -> BlendedTransport | None:
    """Fit to some rows of one class. Return None if the `second` rows show no need."""
    gaussian = first.transport(rng)
    probabilities = softmax(gaussian.scores(second.z).astype(float))
    members = np.eye(gaussian.n_cells)[second.cells] * second.shares[:, None]
    roots = np.sqrt(members.sum(axis=0)) + 1e-12
    centring = np.eye(len(roots)) - (second.shares @ probabilities)

    # Invert the table of mean probabilities by true group, where it stands out from noise.
    response = members.T @ probabilities @ centring / np.outer(roots, roots)
    left, strengths, right = np.linalg.svd(response)
    variates = centring @ (right / roots).T
    foretold = strengths * np.sum(left * right.T, axis=0) > 1e-9  # and not its opposite
    kept = foretold & second.reveals(probabilities @ variates)
    gains = variates[:, kept] / strengths[kept] @ (left[:, kept].T * roots)
    return BlendedTransport(gaussian, STRIDE * gains) if kept.any() else None


def _with_columns_matched(moved: CellSample, original: CellSample, cells: Array) -> CellSample:
    """Once a column tells the groups apart, those with ties are matched too: small signs add up.

    Many columns are often exactly 0: those after a ReLU, blank pixels, and the dead units of a
    sentence model. An affine map sends that 0 to a place of each cell's own. However near those
    places are, one split finds them. Each of the `original` rows was moved as one of `cells`.
    """
    if not (telling := moved.telling_columns()).any():
        return moved
    has_ties = (np.diff(np.quantile(original.z, SHARES, 0, method="lower"), axis=0) == 0).any(0)
    columns = np.flatnonzero(telling | has_ties)
    weights, classes = original.weights, original.classes
    knots = _quantiles(moved.z[:, columns], weights, cells, classes)
    own = _quantiles(original.z[:, columns], weights, original.cells, classes)
    shares = (classes[:, None] == classes) * np.bincount(original.cells, weights, len(classes))
    shares += np.eye(len(classes)) * 1e-9  # for a class without rows
    heights = np.tensordot(shares / shares.sum(axis=1, keepdims=True), own, 1)

    # A value that spans several quantiles goes to the middle one, and so does all that is near.
    margin = TIED * np.abs(knots).max(axis=1, keepdims=True)
    first = (knots[:, None] < (knots - margin)[:, :, None]).sum(axis=2)
    last = (knots[:, None] <= (knots + margin)[:, :, None]).sum(axis=2) - 1
    heights = np.take_along_axis(heights, (first + last) // 2, axis=1)
    place = np.arange(len(SHARES))[:, None]
    knots += margin * ((place == last) * 1.0 - (place == first)) / 2
    step = MarginalTransport(columns, knots.astype(np.float32), heights.astype(np.float32))
    return moved.after(step, cells)


def _quantiles(values: Array, weights: Array, cells: Array, classes: Array) -> Array:
    """(cells, quantiles, columns). A cell with too few rows takes its class's, or everyone's."""

    def of(cell: int) -> Array:
        choices = cells == cell, classes[cells] == classes[cell]
        rows = next((rows for rows in choices if rows.sum() >= FEWEST_ROWS), slice(None))
        return np.quantile(values[rows], SHARES, 0, weights=weights[rows], method="inverted_cdf")

    return np.array([of(cell) for cell in range(len(classes))], float)
