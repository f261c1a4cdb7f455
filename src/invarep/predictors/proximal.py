"""The regressor of least squared error whose groups' distributions lie within a band.

Its rule is a `ProximalMap`. In the smoothed dual the options are the map's knots, each worth minus
its squared distance from the expected target. The rates are the groups' shares of predictions above
each piece, less that of all rows, and a piece's price is its slope times its width. The bias is
measured on the map itself, so it also makes up for the knots being few.

Whatever is left outside the band is pooled, which can always be done.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy

from invarep._typing import Array
from invarep.criteria import Band
from invarep.fit.dual import Multipliers, SmoothedDual, minimise_in_band
from invarep.models.regressor import Pooling, ProximalMap

LEVELS = 200
"""Distribution functions are compared on both sides of this many quantiles."""

ROUNDING = 1e-4
"""In standard deviations. A cutoff keeps this far from its quantile, where rows may be tied."""

PIECES, MAX_ROUNDS, MAX_STEPS = 24, 24, 25

HOTTEST, COLDEST, COOLING = 0.05, 0.01, 0.6
"""The temperature, as a share of the explained variance."""

DAMPING = 0.6
"""The part of a change in the bias that is taken in a round."""

INERTIA = 0.002
"""A pull towards the last round's slopes. It bounds them where the bias leaves no solution."""

FEWEST_ROWS, ROWS_OF_A_GROUP = 2_000, 50
"""The solves see only these. What they miss of the other rows is one more part of the bias."""

NEGLIGIBLE, PATIENCE = 1e-3, 6
"""The rounds end when the loss is this small, or has not fallen by as much in so many of them."""


class RegressionProblem:
    """The training rows, with those of one kind merged."""

    def __init__(self, expected: Array, memberships: Array, weights: Array, averages: Any) -> None:
        self.expected = expected  # (rows,): E[y | x], standardised
        self.memberships = memberships  # (rows, groups): P(group | x) / P(group) - 1
        self.weights = weights  # (rows,), adding up to 1
        self.averages = scipy.sparse.coo_array(averages)  # (groups, rows): within each true group
        # Under these a small group counts as much as a large one.
        self.even_weights = (averages.sum(axis=0) / max(averages.shape[0], 1) + weights) / 2

        # Knots are evenly spaced in a mixture of rank and value, so a long tail gets pieces too.
        rows = self.ranked_rows(expected, np.linspace(0.002, 0.998, 100))
        rounded = expected[rows].round(3)  # so that no piece is too short for single precision
        values, counts = np.unique(np.append(rounded, [-1, 1]), return_counts=True)
        positions = np.cumsum(counts) / counts.sum() + (values - values[0]) / np.ptp(values)
        knots = np.interp(np.linspace(positions[0], positions[-1], PIECES + 1), positions, values)
        self.knots = _single(knots).astype(float)

    @cached_property
    def sample(self) -> tuple[Array, Array, Array]:
        """The options' values, the memberships and the weights of the rows that the solves see."""
        size = max(FEWEST_ROWS, ROWS_OF_A_GROUP * self.averages.shape[0])
        rows = self.ranked_rows(self.expected, (np.arange(size) + 0.5) / size)
        drawn = _single(np.column_stack([self.expected[rows], self.memberships[rows]]))
        distinct, places = np.unique(drawn, axis=0, return_inverse=True)
        weights = np.bincount(places.ravel(), self.weights[rows] / self.even_weights[rows])
        weights, memberships = _single(weights / weights.sum()), distinct[:, 1:]
        values = -((self.knots[:, None] - distinct[:, 0]) ** 2)
        return values, memberships - weights @ memberships, weights

    def loss(self, predicted: Array) -> float:
        """The share of the explained variance that is given up."""
        return float(self.weights @ (predicted - self.expected) ** 2)

    def ranked_rows(self, values: Array, shares: Array) -> Array:
        """The rows at these quantiles of the values, under the even weights."""
        order = np.argsort(values)
        mass = np.cumsum(self.even_weights[order])
        return order[np.searchsorted(mass, shares * mass[-1])]

    def below(self, predicted: Array) -> tuple[Array, Array]:
        """Return some cutoffs, and the groups' distribution functions at them."""
        quantiles = predicted[self.ranked_rows(predicted, np.linspace(0, 1, LEVELS))]
        cutoffs = np.union1d(quantiles - ROUNDING, quantiles + ROUNDING)[1:-1]
        masses = self._totals(np.searchsorted(cutoffs, predicted), len(cutoffs) + 1)
        return cutoffs, masses.cumsum(axis=1)[:, :-1]

    def rates(self, predicted: Array) -> Array:
        """(groups, pieces): the shares above each cutoff of a piece, averaged, less all rows'."""
        places = np.interp(predicted, self.knots, np.arange(PIECES + 1))
        pieces, parts = places.astype(int), places % 1
        mass, within = (
            self._totals(pieces, PIECES + 1, of)
            - np.bincount(pieces, self.weights * of, PIECES + 1)
            for of in (1, parts)
        )
        return _above(mass) + within[:, :-1]

    def pooling(self, predicted: Array, band: Band) -> Pooling:
        """Tie the predictions across each cutoff at which the groups differ by too much.

        This keeps any rule within the band, if need be as a constant.
        """
        cutoffs, below = self.below(predicted)
        kept = np.flatnonzero(band.excess(below).max(axis=0) <= 1e-9)
        is_tied = np.diff(kept, prepend=-1, append=len(cutoffs)) > 1
        cutoffs = cutoffs[kept]
        bins = np.searchsorted(cutoffs, predicted)
        mass, total = (
            np.bincount(bins, self.weights * of, len(is_tied)) for of in (1, self.expected)
        )
        ends = np.concatenate([[-np.inf], cutoffs, [np.inf]])
        means = np.clip(total / mass.clip(min=1e-300), np.nextafter(ends[:-1], np.inf), ends[1:])
        return Pooling(cutoffs, np.where(is_tied, means, np.nan))

    def _totals(self, bins: Array, count: int, values: Array | float = 1) -> Array:
        """(groups, count): each group's mean of `values`, split by the rows' bins."""
        parts, n_groups = self.averages, self.averages.shape[0]
        amounts = parts.data * np.broadcast_to(values, len(bins))[parts.col]
        totals = np.bincount(parts.row * count + bins[parts.col], amounts, n_groups * count)
        return totals.reshape(n_groups, count)


class PooledRule(NamedTuple):
    """A rule that keeps within the band on the training rows."""

    choice: ProximalMap
    pooling: Pooling
    predicted: Array
    loss: float


def best_rule(problem: RegressionProblem, aim: Band, limit: Band) -> tuple[PooledRule, float]:
    """Steer for `aim`, and pool what is left beyond `limit`. Also return the dual's own loss."""
    found: list[PooledRule] = []
    least, waited = np.inf, 0
    for choice, raw in _rounds(problem, aim):
        pooling = problem.pooling(raw, limit)
        loss = problem.loss(predicted := pooling(raw))
        found.append(PooledRule(choice, pooling, predicted, loss))
        least, waited = min(least, loss), 0 if loss < least - NEGLIGIBLE else waited + 1
        if least <= NEGLIGIBLE or waited == PATIENCE:
            break
    return min(found, key=lambda rule: rule.loss), problem.loss(raw)


def _rounds(problem: RegressionProblem, band: Band) -> Iterator[tuple[ProximalMap, Array]]:
    """Yield each round's map with its predictions, starting from no prices."""
    widths, (_, memberships, weights) = np.diff(problem.knots), problem.sample
    prices = np.zeros((memberships.shape[1], PIECES))
    now = Multipliers(np.array([prices, prices]), prices)
    inertia, curvatures = INERTIA / widths, np.outer(weights @ memberships**2 / 2 + 0.2, 1 / widths)
    band = Band(_single(band.above), _single(band.below), band.blocks)
    predicted, bias = problem.expected, prices
    yield ProximalMap(problem.knots, prices), predicted

    def estimate(prices: Array) -> tuple[float, Array]:
        value, rates = dual(_cumulative(prices))
        return value, _above(rates)

    def objective(moved: Array) -> tuple[float, Array]:
        (value, rates), move = estimate(moved), moved - prices
        value += float(np.vdot(move, inertia * move / 2 - bias))
        return value, rates + bias - inertia * move

    for count in range(MAX_ROUNDS):
        temperature = max(HOTTEST * COOLING**count, COLDEST)
        dual = SmoothedDual.of(*problem.sample, _cumulative(prices), temperature)
        measured = problem.rates(predicted) - estimate(prices)[1]
        bias = _single(bias + (DAMPING if count else 1) * (measured - bias))
        now, _ = minimise_in_band(
            objective, band, now, curvatures, 1e-4, stiffness=1 / widths, steps=MAX_STEPS
        )
        prices = band.prices(now.sides)
        choice = ProximalMap(problem.knots, prices / widths)
        yield choice, (predicted := choice(problem.expected, problem.memberships))


def _cumulative(prices: Array) -> Array:
    """From a price on each piece to one on each knot."""
    return np.concatenate([0 * prices[:, :1], prices.cumsum(axis=1)], axis=1)


def _above(masses: Array) -> Array:
    """From a mass on each knot to that beyond each piece."""
    return masses[:, :0:-1].cumsum(axis=1)[:, ::-1]


def _single(values: Array) -> Array:
    """L-BFGS-B magnifies differences in the last bits, such as those from the order of a sum."""
    return values.astype(np.float32)
