"""The regressor of least squared error whose groups' distributions lie within a band.

Let S be a group's share of rows above a cutoff, less that of all rows, averaged over the cutoffs of
one piece of a `ProximalMap`. With m the expected target, M the memberships, p the slopes and w the
pieces' widths, the dual of |S - c| <= reach is

    maximise over p    mean(softmin_v ((v - m)^2 + M price(v))) + sum(w (p (d - c) - reach |p|))

- The bias d is the true groups' S under the hard rule, less the estimated one. It is fixed during
  a solve and updated between solves, so errors in M cost accuracy and do not break the budget.
- The band's centre c is free, which makes a block's slopes add up to 0. It too is found between
  solves, by the method of multipliers.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy

from invarep._typing import Array
from invarep.models.regressor import Lookup, Pooling, ProximalMap

# The training rows as a regressor's rule sees them, and what a rule does on them.

LEVELS = 200
"""Distribution functions are compared on both sides of this many quantiles."""

ROUNDING = 1e-4
"""In standard deviations. A cutoff keeps this far from its quantile, where rows may be tied."""


@dataclass(frozen=True)
class Band:
    """Two groups of one block may differ, at any cutoff, by the sum of their reaches."""

    reaches: Array  # (groups,)
    blocks: Array  # (groups,)

    def holds(self, below: Array) -> Array:
        """For each cutoff, from the groups' shares of rows below it, (groups, cutoffs)."""
        lows, highs = below - self.reaches[:, None], below + self.reaches[:, None]
        members = (self.blocks == block for block in np.unique(self.blocks))
        return np.all([lows[own].max(0) <= highs[own].min(0) + 1e-9 for own in members], axis=0)


@dataclass(frozen=True)
class RegressionProblem:
    expected: Array  # (rows,): E[y | x], standardised
    memberships: Array  # (rows, groups): P(group | x) / P(group) - 1
    weights: Array  # (rows,), adding up to 1
    averages: Any  # sparse (groups, rows): the weights within each true group
    fingerprints: Array  # (rows,): equal for rows with equal features

    @cached_property
    def even_weights(self) -> Array:
        """Under which a small group counts as much as a large one."""
        return (self.averages.sum(axis=0) / max(self.averages.shape[0], 1) + self.weights) / 2

    def loss(self, predicted: Array) -> float:
        """The share of the explained variance that is given up."""
        return float(self.weights @ (predicted - self.expected) ** 2)

    def ranked_rows(self, values: Array, shares: Array) -> Array:
        """The rows at these quantiles of the values, under the even weights."""
        order = np.argsort(values)
        mass = np.cumsum(self.even_weights[order])
        return order[np.searchsorted(mass, shares * mass[-1])]

    def cutoffs(self, predicted: Array) -> Array:
        quantiles = predicted[self.ranked_rows(predicted, np.linspace(0, 1, LEVELS))]
        return np.union1d(quantiles - ROUNDING, quantiles + ROUNDING)[1:-1]

    def totals(self, bins: Array, count: int, values: Array | float = 1) -> Array:
        """(groups, count): each group's mean of `values`, split by the rows' bins."""
        rows = np.arange(len(bins) + 1)
        entries = np.broadcast_to(values, len(bins)), bins, rows
        return (self.averages @ scipy.sparse.csr_array(entries, (len(bins), count))).toarray()

    def below(self, predicted: Array, cutoffs: Array | None = None) -> Array:
        """(groups, cutoffs): the distribution functions."""
        cutoffs = self.cutoffs(predicted) if cutoffs is None else cutoffs
        return self.totals(np.searchsorted(cutoffs, predicted), len(cutoffs) + 1).cumsum(1)[:, :-1]

    def pooling(self, predicted: Array, band: Band) -> Pooling:
        """Tie the predictions across each cutoff at which the groups differ by too much.

        This keeps any rule within the band, if need be as a constant.
        """
        cutoffs = self.cutoffs(predicted)
        kept = np.flatnonzero(band.holds(self.below(predicted, cutoffs)))
        is_tied = np.diff(kept, prepend=-1, append=len(cutoffs)) > 1
        cutoffs = cutoffs[kept]
        bins = np.searchsorted(cutoffs, predicted)
        mass, total = (
            np.bincount(bins, self.weights * of, len(is_tied)) for of in (1, self.expected)
        )
        ends = np.concatenate([[-np.inf], cutoffs, [np.inf]])
        means = np.clip(total / mass.clip(min=1e-300), np.nextafter(ends[:-1], np.inf), ends[1:])
        return Pooling(cutoffs, np.where(is_tied, means, np.nan))


# The regressor of least squared error whose groups' distributions lie within a band.

PIECES = 24
MAX_ROUNDS, MAX_STEPS = 24, 25

HOTTEST, COLDEST, COOLING = 0.05, 0.003, 0.6
"""The softmin's temperature, as a share of the explained variance."""

DAMPING = 0.6
"""The part of a change in the bias that is taken in a round."""

INERTIA = 0.002
"""A pull towards the last round's slopes. It bounds them where the bias leaves no solution."""

FEWEST_ROWS, ROWS_OF_A_GROUP = 2_000, 50
"""The solves see only these. What they miss of the other rows is one more part of the bias."""


def proximal_maps(problem: RegressionProblem, band: Band) -> Iterator[tuple[ProximalMap, Array]]:
    """Yield each round's map with its predictions, starting from no prices."""
    proximal = ProximalMap(_knots(problem), np.zeros((len(band.reaches), PIECES)))
    yield proximal, problem.expected
    dual = SmoothDual(problem, band)
    bias = _true_shares(problem, proximal.knots, problem.expected) - dual.evaluate(proximal)[1]
    for _ in range(MAX_ROUNDS):
        proximal = dual.solve(proximal, bias)
        predicted = proximal(problem.expected, problem.memberships)
        yield proximal, predicted
        dual.temperature = max(dual.temperature * COOLING, COLDEST)
        true = _true_shares(problem, proximal.knots, predicted)
        bias += DAMPING * (true - dual.evaluate(proximal)[1] - bias)


class SmoothDual:
    """L-BFGS-B magnifies differences in the last bits, such as those from the order of a sum.

    So all that it is given is rounded to single precision first.
    """

    def __init__(self, problem: RegressionProblem, band: Band) -> None:
        size = max(FEWEST_ROWS, ROWS_OF_A_GROUP * len(band.reaches))
        rows = problem.ranked_rows(problem.expected, (np.arange(size) + 0.5) / size)
        drawn = _single(np.column_stack([problem.expected[rows], problem.memberships[rows]]))
        distinct, inverse = np.unique(drawn, axis=0, return_inverse=True)
        weights = np.bincount(inverse.ravel(), problem.weights[rows] / problem.even_weights[rows])
        self.weights, self.expected = _single(weights / weights.sum()), distinct[:, 0].copy()
        self.memberships = distinct[:, 1:] - self.weights @ distinct[:, 1:]
        self.weighted = self.memberships * self.weights[:, None]
        self.band, self.temperature = band, HOTTEST
        self.centres = np.zeros((len(band.reaches), PIECES))

    def evaluate(self, proximal: ProximalMap) -> tuple[float, Array]:
        """The mean softmin, and S as the memberships estimate it, of shape (groups, pieces)."""
        offers, costs = proximal.offers(self.expected, self.memberships)
        least = costs.min(axis=0)
        chances = np.exp(np.maximum((least - costs) / self.temperature, -30))  # no denormals
        total = chances.sum(axis=0)
        chances /= total
        mass, sums = (chances @ self.weighted).T, (chances * offers @ self.weighted).T
        value = (least - self.temperature * np.log(total)).astype(float) @ self.weights
        return float(value), _shares(proximal.knots, mass, sums)

    def solve(self, start: ProximalMap, bias: Array) -> ProximalMap:
        """By L-BFGS-B on the slopes' positive and negative parts, scaled by their curvature."""
        widths, reaches = np.diff(start.knots), _single(self.band.reaches[:, None])
        levers = np.sqrt(np.outer(self.weights @ self.memberships**2 / 2 + 0.2, widths))
        linear = _single(bias) - self.centres + INERTIA * start.slopes

        def objective(x: Array) -> tuple[float, Array]:
            up, down = x.reshape(2, *bias.shape) / levers
            slopes = up - down
            value, shares = self.evaluate(replace(start, slopes=slopes))
            drag = self._block_sums(slopes) + INERTIA * slopes
            value += np.sum(widths * (slopes * (linear - drag / 2) - reaches * (up + down)))
            excess = shares + linear - drag
            return -value, np.ravel([reaches - excess, reaches + excess] * (widths / levers))

        x = scipy.optimize.minimize(
            objective,
            (np.maximum([start.slopes, -start.slopes], 0) * levers).ravel(),
            method="L-BFGS-B",
            jac=True,
            bounds=scipy.optimize.Bounds(0, np.inf),
            options={"maxfun": MAX_STEPS, "ftol": 1e-7},
        ).x
        slopes = np.subtract(*x.reshape(2, *bias.shape)) / levers
        self.centres += self._block_sums(slopes)
        return replace(start, slopes=slopes)

    def _block_sums(self, slopes: Array) -> Array:
        sums = np.zeros((self.band.blocks.max() + 1, PIECES))
        np.add.at(sums, self.band.blocks, slopes)
        return sums[self.band.blocks]


def _true_shares(problem: RegressionProblem, knots: Array, predicted: Array) -> Array:
    pieces, count = np.searchsorted(knots, predicted), len(knots) + 1
    mass, sums = (
        problem.totals(pieces, count, values) - np.bincount(pieces, problem.weights * values, count)
        for values in (1, predicted)
    )
    return _shares(knots, mass, sums)


def _shares(knots: Array, mass: Array, sums: Array) -> Array:
    """S, from the mass and the sum of the predictions on each piece and beyond each end."""
    beyond = np.cumsum(mass[:, :1:-1], axis=1)[:, ::-1]
    return beyond + (sums[:, 1:-1] - mass[:, 1:-1] * knots[:-1]) / np.diff(knots)


def _knots(problem: RegressionProblem) -> Array:
    """Evenly spaced in a mixture of rank and value, so that a long tail gets pieces too."""
    rows = problem.ranked_rows(problem.expected, np.linspace(0.002, 0.998, 100))
    rounded = problem.expected[rows].round(3)  # so that no piece is too short for single precision
    values, counts = np.unique(np.append(rounded, [-1, 1]), return_counts=True)
    positions = np.cumsum(counts) / counts.sum() + (values - values[0]) / np.ptp(values)
    knots = np.interp(np.linspace(positions[0], positions[-1], PIECES + 1), positions, values)
    return _single(knots).astype(float)


def _single(values: Array) -> Array:
    return values.astype(np.float32)


# The best rule found for a regressor: a proximal map from the dual or, for heavy ties, a look-up.

NEGLIGIBLE, PATIENCE = 1e-3, 6
"""The search ends when the loss is this small, or has not fallen by as much in so many rounds."""

MUCH_POOLING = 0.01
"""A loss that tells of ties, which the dual would like to split."""

FEWEST_TIED = 0.25
"""The share of the rows that the commonest kinds must hold for a look-up to be worth finding."""

KINDS, VALUES = 16, 48
"""A look-up is found in about 2^KINDS * KINDS * VALUES steps."""


@dataclass(frozen=True)
class PooledRule:
    """A rule that keeps within the band on the training rows."""

    choice: ProximalMap | Lookup
    pooling: Pooling
    predicted: Array
    loss: float
    pooled: float  # the part of the loss that is due to the pooling

    @classmethod
    def of(
        cls, choice: ProximalMap | Lookup, raw: Array, problem: RegressionProblem, band: Band
    ) -> Self:
        pooling = problem.pooling(raw, band)
        loss = problem.loss(predicted := pooling(raw))
        return cls(choice, pooling, predicted, loss, loss - problem.loss(raw))


def best_rule(problem: RegressionProblem, aim: Band, limit: Band) -> PooledRule:
    """Steer for `aim`, and pool whatever is left beyond `limit`."""
    found = (PooledRule.of(*step, problem, limit) for step in proximal_maps(problem, aim))
    best, waited = next(found), 0
    while best.loss > NEGLIGIBLE and waited < PATIENCE and (candidate := next(found, None)):
        waited = 0 if candidate.loss < best.loss - NEGLIGIBLE else waited + 1
        best = candidate if candidate.loss < best.loss else best
    if best.pooled > MUCH_POOLING and (lookup := _lookup(problem, limit)):
        candidate = PooledRule.of(*lookup, problem, limit)
        return candidate if candidate.loss < best.loss - NEGLIGIBLE else best
    return best


def _lookup(problem: RegressionProblem, band: Band) -> tuple[Lookup, Array] | None:
    """The best values for the commonest kinds of row, which the other rows join."""
    _, first, inverse = np.unique(problem.fingerprints, return_index=True, return_inverse=True)
    weights = np.bincount(inverse, problem.even_weights)
    commonest = np.argsort(-weights, kind="stable")[:KINDS]
    if weights[commonest].sum() < FEWEST_TIED:
        return None
    rows = first[commonest]
    kinds = np.column_stack([problem.expected[rows], problem.memberships[rows]])
    lookup = Lookup(kinds, kinds[:, 0])
    kind = lookup.nearest(problem.expected, problem.memberships)
    mass, total = (
        np.bincount(kind, problem.weights * of, len(rows)) for of in (1, problem.expected)
    )
    sets = np.indices((2,) * len(rows), dtype=float).reshape(len(rows), -1)
    shares = problem.totals(kind, len(rows))
    parts = np.array_split(sets, len(band.reaches), axis=1)
    allowed = np.concatenate([band.holds(shares @ part) for part in parts])
    allowed[[0, -1]] = True
    values = np.linspace(kinds[:, 0].min(), kinds[:, 0].max(), VALUES)
    losses = np.outer(values**2, mass) - 2 * np.outer(values, total)
    lookup = replace(lookup, values=values[_cheapest_chain(sets[:, allowed], losses)])
    return lookup, lookup.values[kind]


def _cheapest_chain(sets: Array, losses: Array) -> Array:
    """Each kind's value, such that the kinds at or below any value form one of the `sets`.

    This is dynamic programming. `sets` is (kinds, sets), from the empty set to the full one, and
    `losses` is (values, kinds).
    """
    n_kinds = len(sets)
    codes = (2 ** np.arange(n_kinds) @ sets).astype(int)
    least, rests = np.where(codes == 0, 0, np.inf), []
    for costs in losses @ sets:
        rests.append(least - costs)
        of_subsets = np.full(2**n_kinds, np.inf)
        of_subsets[codes] = rests[-1]
        for bit in range(n_kinds):
            halves = of_subsets.reshape(-1, 2, 2**bit)
            np.minimum(halves[:, 1], halves[:, 0], out=halves[:, 1])
        least = of_subsets[codes] + costs
    places, current = np.full(n_kinds, len(losses) - 1), len(codes) - 1
    for rest in rests[:0:-1]:
        current = int(np.where(codes & ~codes[current], np.inf, rest).argmin())
        places -= sets[:, current].astype(int)
    return places
