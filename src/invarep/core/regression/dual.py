"""The regressor of least squared error whose groups' distributions lie within a band.

Let S be a group's share of rows above a cutoff, less that of all rows, averaged over the cutoffs of
one piece of a `Tariff`. With m the expected target, M the memberships, p the slopes and w the
pieces' widths, the dual of |S - c| <= reach is

    maximise over p    mean(softmin_v ((v - m)^2 + M price(v))) + sum(w (p (d - c) - reach |p|))

- The bias d is the true groups' S under the hard rule, less the estimated one. It is fixed during
  a solve and updated between solves, so errors in M cost accuracy and do not break the budget.
- The band's centre c is free, which makes a block's slopes add up to 0. It too is found between
  solves, by the method of multipliers.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy

from invarep._typing import Array
from invarep.core.regression.problem import Band, RegressionProblem
from invarep.core.regression.rule import Tariff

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


def tariffs(problem: RegressionProblem, band: Band) -> Iterator[tuple[Tariff, Array]]:
    """Yield each round's tariff with its predictions, starting from no prices."""
    tariff = Tariff(_knots(problem), np.zeros((len(band.reaches), PIECES)))
    yield tariff, problem.expected
    dual = SmoothDual(problem, band)
    bias = _true_shares(problem, tariff.knots, problem.expected) - dual.evaluate(tariff)[1]
    for _ in range(MAX_ROUNDS):
        tariff = dual.solve(tariff, bias)
        predicted = tariff(problem.expected, problem.memberships)
        yield tariff, predicted
        dual.temperature = max(dual.temperature * COOLING, COLDEST)
        true = _true_shares(problem, tariff.knots, predicted)
        bias += DAMPING * (true - dual.evaluate(tariff)[1] - bias)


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

    def evaluate(self, tariff: Tariff) -> tuple[float, Array]:
        """The mean softmin, and S as the memberships estimate it, of shape (groups, pieces)."""
        offers, costs = tariff.offers(self.expected, self.memberships)
        least = costs.min(axis=0)
        chances = np.exp(np.maximum((least - costs) / self.temperature, -30))  # no denormals
        total = chances.sum(axis=0)
        chances /= total
        mass, sums = (chances @ self.weighted).T, (chances * offers @ self.weighted).T
        value = (least - self.temperature * np.log(total)).astype(float) @ self.weights
        return float(value), _shares(tariff.knots, mass, sums)

    def solve(self, start: Tariff, bias: Array) -> Tariff:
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
