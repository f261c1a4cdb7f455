"""A logistic regression on binned columns, whose score is a sum of one term for each column.

Every column has a typical bin, which scores 0. A step is the difference between another bin and
its neighbour on the way to that one. So a column is monotone when its steps have the right signs,
and two bins merge when the step between them is dropped. Step 0 is the intercept.
"""

from dataclasses import dataclass, replace
from itertools import count, pairwise
from math import ceil, log10
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from scipy.sparse import block_diag, csr_array, diags_array, eye_array, hstack
from scipy.special import expit, logit, ndtri

from invarep._typing import Array
from invarep.data.schema import Encoded
from invarep.kernel.choice import EDGES_IN_ALL, EDGES_PER_COLUMN
from invarep.kernel.moments import measure
from invarep.kernel.ridge import Whitener
from invarep.models.calibration import CalibrationCurve
from invarep.models.scorecard import DAY, Term, bins_by_column

# A logistic regression on binned columns, whose score is a sum of one term for each column.

NEWTON_STEPS, EVIDENCE_ROUNDS = 30, 6

MOST_KNOTS, LEAST_SLOPE = 11, 1e-6
"""Of the calibration. It rises strictly, so that it changes no ranking."""

PRIOR_STEPS = 0.3
"""A part's variance is drawn to its first guess as if by this many steps."""


@dataclass(frozen=True)
class Design:
    """The matrix X = bins @ steps, which is never formed."""

    bins: csr_array  # (rows, bins): 1 where the row is in the bin
    steps: csr_array  # (bins, steps): 1 where the step lies on the way to the bin
    signs: Array  # (steps,): the sign that each must have, or 0

    def scores(self, theta: Array) -> Array:
        return self.bins @ (self.steps @ theta)

    def gram(self, weights: Array) -> Array:
        """X' diag(weights) X."""

        def write(index: Array, out: Array) -> None:
            self.bins[index].toarray(out=out)

        rows = np.arange(len(weights))
        (moments,) = measure(write, [rows], weights, self.bins.shape[1], np.float32)
        products = moments.scatter + moments.weight * np.outer(moments.mean, moments.mean)
        return self.steps.T @ (self.steps.T @ products).T

    def sums(self, values: Array) -> Array:
        """X' values."""
        return (values @ self.bins) @ self.steps

    def clipped(self, theta: Array) -> Array:
        return np.where(self.signs * theta < 0, 0, theta)

    def keeping(self, kept: Array) -> Self:
        steps = self.steps[:, kept]
        scoring = diags_array((steps.sum(axis=1) > 0).astype(np.float32))
        return replace(self, bins=self.bins @ scoring, steps=steps, signs=self.signs[kept])


@dataclass(frozen=True)
class Logistic:
    """The mean logistic loss, plus gamma theta^2 / 2."""

    design: Design
    outcomes: Array  # 0 or 1, or probabilities
    weights: Array  # adding up to 1
    gamma: Array | float

    def at(self, theta: Array, scores: Array) -> tuple[float, Array]:
        """The loss, and its slope in each row's score."""
        tails = np.exp(-np.abs(scores))
        losses = np.maximum(scores, 0) + np.log1p(tails) - self.outcomes * scores
        p = np.where(scores > 0, 1, tails) / (1 + tails)
        loss = self.weights @ losses + (self.gamma * theta) @ theta / 2
        return float(loss), self.weights * (p - self.outcomes)

    def root(self, scores: Array) -> Array:
        """W such that W' W is the inverse of the Hessian."""
        hessian = self.design.gram(self.weights * expit(scores) * expit(-scores))
        whitener = Whitener.of(hessian, 1, float(np.finfo(np.float32).eps), self.gamma)
        return whitener.whiten(np.eye(len(hessian)))

    def improved(self, theta: Array) -> tuple[Array, Array, float]:
        """Take a Newton step within the signs. Also return its `root` and the fall in the loss."""
        design, scores = self.design, self.design.scores(theta)
        root, (before, slopes) = self.root(scores), self.at(theta, scores)
        pull = root @ (design.sums(slopes) + self.gamma * theta)
        if design.signs.any():  # the dual of a quadratic within bounds is a least-squares problem
            walls = (root * design.signs)[:, design.signs != 0]
            pull -= walls @ nnls(walls, pull - solve_triangular(root.T, theta))[0]
        for part in 0.5 ** np.arange(20):
            moved = design.clipped(theta - part * pull @ root)
            if (fall := before - self.at(moved, design.scores(moved))[0]) >= 0:
                break
        return moved, root, fall

    def minimum(self, theta: Array, tolerance: float) -> tuple[Array, Array]:
        """Descend from `theta` until the loss falls by less. Also return the last `root`."""
        theta = self.design.clipped(theta)
        for _ in range(NEWTON_STEPS):
            theta, root, fall = self.improved(theta)
            if fall < tolerance:
                break
        return theta, root

    def keeping(self, kept: Array) -> Self:
        return replace(self, design=self.design.keeping(kept))

    def shortened(self, theta: Array, least: float) -> tuple[Array, Self, Array]:
        """Return the steps that each save `least`, the loss on those alone, and its minimum."""
        theta, root = self.minimum(theta, least)
        kept, theta = worthwhile_steps(theta, root, self.design.signs, least)
        short = self.keeping(kept)
        return kept, short, short.minimum(theta, least)[0]


def smooth_steps(problem: Logistic, columns: Array, trends: csr_array, n_rows: float) -> Array:
    """Fit each column as a trend, plus steps that are as large as the evidence allows.

    `columns` numbers each step's column, and `trends` has the steps of one trend a column. Every
    trend, and every column's steps, get a prior variance of their own by MacKay's update.
    """
    steps = problem.design.steps
    parts = np.append(columns, columns.max() + 1 + np.arange(trends.shape[1]))
    design = Design(problem.design.bins, hstack([steps, steps @ trends]), np.zeros(len(parts)))
    variances = first_guess = 1 / np.maximum(np.bincount(parts), 1)
    theta = np.zeros(len(parts))
    theta[0] = logit(problem.weights @ problem.outcomes)
    for _ in range(EVIDENCE_ROUNDS):
        gamma = 1 / (n_rows * variances[parts])
        theta, root, _ = replace(problem, design=design, gamma=gamma).improved(theta)
        used = np.bincount(parts, 1 - gamma * np.sum(root**2, axis=0)).clip(min=0)
        variances = (np.bincount(parts, theta**2) + PRIOR_STEPS * first_guess) / (
            used + PRIOR_STEPS
        )
    return theta[: len(columns)] + trends @ theta[len(columns) :]


def worthwhile_steps(theta: Array, root: Array, signs: Array, least: float) -> tuple[Array, Array]:
    """Drop, one by one, the steps whose loss the others can make up for to within `least`.

    The loss is taken as quadratic about its minimum `theta`. Return which steps are kept, and
    their new values.
    """
    inverse, theta = root.T @ root, theta.copy()
    variances, dropped = inverse.diagonal().copy(), np.zeros(len(theta), bool)
    taken = np.empty_like(inverse)  # a Cholesky factor of the dropped steps' part of the inverse
    for done in range(len(theta) - 1):
        sizes = np.where(signs, signs * theta, np.abs(theta))  # a wrong sign goes first
        costs = sizes * np.abs(theta) / np.where(dropped, 1, 2 * variances)
        costs[0] = costs[dropped] = np.inf
        if costs[step := costs.argmin()] >= least:
            break
        spread = np.sqrt(variances[step])
        taken[done] = (inverse[step] - taken[:done, step] @ taken[:done]) / spread
        theta -= taken[done] * theta[step] / spread
        variances -= taken[done] ** 2
        dropped[step] = True
    return ~dropped, theta[~dropped]


def log_odds_curve(
    scores: Array, outcomes: Array, weights: Array, n_rows: float
) -> CalibrationCurve:
    """A logistic regression on a rising, piecewise-linear function of the score."""
    shares = np.linspace(0, 1, int(np.clip(n_rows**0.5 / 15, 2, MOST_KNOTS)))
    knots = np.unique(np.quantile(scores, shares, weights=weights, method="inverted_cdf"))
    ramps = np.clip((scores[:, None] - knots[:-1]) / np.diff(knots), 0, 1)
    columns = csr_array(np.column_stack([np.ones(len(scores)), ramps]), dtype=np.float32)
    design = Design(columns, eye_array(len(knots), format="csr"), np.sign(np.arange(len(knots))))
    theta, _ = Logistic(design, outcomes, weights, 1e-3 / n_rows).minimum(0.0 * knots, 1e-7)
    heights = np.cumsum(theta) + LEAST_SLOPE * knots
    slope = np.ptp(heights) / np.ptp(knots) if len(knots) > 1 else LEAST_SLOPE
    return CalibrationCurve(knots.astype(float), heights, float(slope))


# The bins that a scorecard starts from, before those that hardly differ are merged.

COARSE_IN_ALL, FEWEST_COARSE = 120, 8
"""The steps that a budget may add, for all numeric columns and for each."""

COMMON_SHARE = 0.02
"""A level, or a missing value, that so many rows have can move a group's rate."""


@dataclass(frozen=True)
class _Steps:
    """One column's steps. Each leads to one bin that has rows, other than the typical bin."""

    typical: int
    on_way: Array  # (bins, steps)
    away: Array  # 1 for a step towards larger values, -1 towards smaller ones, 0 out of the order
    trend: Array  # the steps of a straight line in the column's normal scores
    coarse: Array  # marks a few that are spread over the rows

    @classmethod
    def of_levels(cls, shares: Array, favorable: Array) -> Self:
        """Rare and unseen levels, in the last bin, score as the level of median outcome does."""
        order = np.argsort(favorable / np.where(shares, shares, 1), kind="stable")
        median = order[np.searchsorted(np.cumsum(shares[order]), 0.5)]
        to = np.setdiff1d(np.flatnonzero(shares[:-1]), median)
        on_way, zeros = np.arange(len(shares))[:, None] == to, np.zeros(len(to))
        return cls(int(median), on_way, zeros, zeros, shares[to] >= COMMON_SHARE)

    @classmethod
    def of_ranges(cls, shares: Array, n_coarse: int) -> Self:
        """Missing values, in the last bin, are one step from the median."""
        ranks = (np.cumsum(shares) - shares / 2) / (shares[:-1].sum() or 1)
        median, missing = np.abs(ranks[:-1] - 0.5).argmin(), len(shares) - 1
        bins, to = np.arange(len(shares))[:, None], np.setdiff1d(np.flatnonzero(shares), median)
        away = np.sign(to - median) * (to < missing)
        on_way = (bins == to) | ((away * (bins - to) > 0) & (bins < missing))
        normal = ndtri(ranks.clip(1e-6, 1 - 1e-6))
        grid = np.floor(n_coarse * ranks)
        coarse = np.where(away, grid[to] != grid[to - away], shares[to] >= COMMON_SHARE)
        return cls(int(median), on_way, away, normal[to] - normal[to - away], coarse)


@dataclass(frozen=True)
class Binning:
    """The intercept counts as a first column, with one bin."""

    edges: tuple[Array, ...]
    starts: Array  # each feature column's first bin, and then the number of bins
    typical: tuple[int, ...]
    places: Array  # (rows, columns): the bins that each row is in
    design: Design
    columns: Array  # (steps,): the column of each
    trends: csr_array  # (steps, columns that have an order)
    coarse: Array  # (steps,)

    @classmethod
    def of(cls, x: Encoded, outcomes: Array, weights: Array, directions: Array) -> Self:
        """`weights` add up to 1, and `directions` has 1, -1 or 0 for each column."""
        edges, levels = _edges_by_column(x, weights), iter(x.schema.levels)
        n_coarse = max(COARSE_IN_ALL // len(edges), FEWEST_COARSE)
        bins = list(bins_by_column(x, edges))
        parts = [_Steps(0, np.ones((1, 1)), np.zeros(1), np.zeros(1), np.ones(1, bool))]
        for kind, own, places in zip(x.schema.kinds, edges, bins, strict=True):
            if kind == "category":
                size = len(next(levels).values) + 1
                tallies = (np.bincount(places, of, size) for of in (weights, weights * outcomes))
                parts.append(_Steps.of_levels(*tallies))
            else:
                parts.append(_Steps.of_ranges(np.bincount(places, weights, len(own) + 2), n_coarse))

        starts = np.cumsum([0, *(len(part.on_way) for part in parts)])
        places = np.column_stack([np.zeros(len(x), int), *bins]) + starts[:-1]
        entries = (
            np.ones(places.size, np.float32),
            places.ravel(),
            np.arange(len(x) + 1) * len(parts),
        )
        columns = np.repeat(np.arange(len(parts)), [len(part.away) for part in parts])
        signs = np.concatenate([part.away for part in parts]) * np.append(0, directions)[columns]
        steps = block_diag([csr_array(part.on_way, dtype=float) for part in parts], "csr")
        design = Design(csr_array(entries, (len(x), starts[-1])), steps, signs)
        trends = block_diag([csr_array(part.trend[:, None]) for part in parts], "csr")
        return cls(
            edges=edges,
            starts=starts[1:],
            typical=tuple(part.typical for part in parts[1:]),
            places=places,
            design=design.keeping(np.ones(len(signs), bool)),
            columns=columns,
            trends=trends[:, abs(trends).sum(axis=0) > 0],
            coarse=np.concatenate([part.coarse for part in parts]),
        )

    def terms(self, points: Array, weights: Array, selected: Array) -> tuple[Term, ...]:
        """Cut the bins' points up by column. If no row is selected, baselines are those of all."""
        counted = weights * selected if selected.any() else weights
        baselines = np.average(points[self.places[:, 1:]], axis=0, weights=counted).round(2)
        by_column = np.split(points, self.starts)[1:-1]
        return tuple(map(Term, self.edges, by_column, baselines.tolist(), self.typical))


def _edges_by_column(x: Encoded, weights: Array) -> tuple[Array, ...]:
    allowance = EDGES_IN_ALL // max(len(x.schema.numeric_names), 1)
    most = max(min(EDGES_PER_COLUMN, allowance, int(len(x) ** 0.5)), 4)
    numbers, edges = (column.astype(np.float64) for column in x.numbers.T), []
    for kind in x.schema.kinds:
        unit = DAY if kind == "date" else 1
        marks = [] if kind == "category" else _marks(next(numbers) / unit, weights, most)
        edges.append(unit * np.array([_roundest(*pair) for pair in pairwise(marks)], float))
    return tuple(edges)


def _marks(values: Array, weights: Array, most: int) -> list[float]:
    """Quantiles of the rows, and of the distinct values, which find rare spikes."""
    values, weights = values[~np.isnan(values)], weights[~np.isnan(values)]
    marks = np.unique(values)
    if len(marks) > most:
        shares = np.linspace(0, 1, most // 2 + 1)
        by_rows = np.quantile(values, shares, weights=weights, method="inverted_cdf")
        marks = np.union1d(by_rows, np.quantile(marks, shares, method="inverted_cdf"))
    return list(map(float, marks))


def _roundest(low: float, high: float) -> float:
    """A number of few digits that is above `low` and at most `high`."""
    rounded = (
        round(value, digits) + 0.0  # which makes 0 of -0
        for digits in count(-ceil(log10(max(-low, high))) - 1)
        for value in (low / 2 + high / 2, high)
    )
    return next(value for value in rounded if low < value <= high)
