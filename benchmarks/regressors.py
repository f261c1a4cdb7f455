"""FairRegressor beside the best regressor, on 100 generated populations.

A population is a grid of cells, each with its probability of every group. A row lies anywhere in
its cell, or at its centre if the rows are tied. The best regressor comes from a linear program
that shares each cell out among some levels, so its R² is known to about 0.01. Tied cells cannot be
shared out, so every way to rank them is searched that keeps the order of the expected target among
the cells that share column 1. Where that is the group, it is the order within each group.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from time import process_time

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, milp
from scipy.special import softmax

from benchmarks.measuring import header, row, verdict
from invarep import FairRegressor, InvarepWarning
from invarep.data.rows import Batches
from invarep.estimators.base import fitter_of

SEEDS, GAPS, LEVELS = range(5000, 5100), (0.02, 0.05, 0.1, 0.25), 24
FEWEST_ROWS, MOST_ROWS, ROWS_OF_A_GROUP = 10_000, 50_000, 1_000

SHAPES = {
    "straight": lambda u, v: u,
    "bent": lambda u, v: np.abs(u + 0.5) + 0.3 * v,
    "skewed": lambda u, v: np.exp(0.6 * u),
    "crossed": lambda u, v: u + 0.4 * u * v,
}


@dataclass(frozen=True)
class Landscape:
    description: str
    cells: np.ndarray  # (cells, 2): their centres
    box: np.ndarray  # (2,): their widths
    joint: np.ndarray  # (cells, groups), adding up to 1
    mean: Callable  # of the target, from the two columns
    explained: float  # the R² of that mean

    def draw(self, n, rng):
        cell, s = np.divmod(rng.choice(self.joint.size, n, p=self.joint.ravel()), self.n_groups)
        X = self._within(cell, rng)
        mean = self.mean(*X.T)
        return X, mean + rng.normal(0, mean.std() * (1 / self.explained - 1) ** 0.5, n), s

    def everyone(self, n, rng):
        """Rows in proportion to their cells, and what gives R² and the groups' distributions."""
        counts = np.ceil(n * self.joint.sum(axis=1)).astype(int)
        cell = np.repeat(np.arange(len(counts)), counts)
        X, mass = self._within(cell, rng), (self.joint / counts[:, None])[cell]
        mean, weights = self.mean(*X.T), mass.sum(axis=1)

        def measure(predicted):
            loss = weights @ (predicted - mean) ** 2 / (weights @ (mean - weights @ mean) ** 2)
            order = np.argsort(predicted)
            below = np.cumsum(mass[order], axis=0)[np.diff(predicted[order], append=np.inf) > 0]
            return self.explained * (1 - loss), (below / below[-1]).T

        return X, measure

    @property
    def n_groups(self):
        return self.joint.shape[1]

    def optimum(self, gap):
        """The best R². What rounding to the levels loses without a budget is given back."""
        mass, mean = self.joint.sum(axis=1), self.mean(*self.cells.T)
        mean = (mean - mass @ mean) / (mass @ (mean - mass @ mean) ** 2) ** 0.5
        members = (self.joint / self.joint.sum(axis=0)).T
        is_below = (mean[:, None] < mean - 1e-9) & (self.cells[:, 1:] == self.cells[:, 1])
        whole = partial(_kept_whole, is_below=is_below)
        solve, count = (_shared_out, LEVELS) if self.box.any() else (whole, 4 * LEVELS)
        step = np.ptp(mean.clip(-3, 4)) / (count - 1)
        levels = step * (np.arange(count) + np.round(max(mean.min(), -3) / step))
        losses = mass[:, None] * (mean[:, None] - levels) ** 2
        return self.explained * (1 - solve(losses, members, gap) + losses.min(axis=1).sum())

    def _within(self, cell, rng):
        return self.cells[cell] + self.box * rng.uniform(-0.5, 0.5, (len(cell), 2))


def _shared_out(losses, members, gap):
    """The least loss, by a linear program.

    Its variables are each cell's shares, each group's mass up to each level, and their midpoint.
    """
    (n_cells, n_levels), n_groups = losses.shape, len(members)
    n_rates, each = n_groups * n_levels, sparse.eye(n_levels)
    steps = sparse.kron(sparse.eye(n_groups), each - sparse.eye(n_levels, k=-1))
    matrix = sparse.block_array(
        [
            [sparse.kron(sparse.eye(n_cells), np.ones((1, n_levels))), None, None],
            [sparse.kron(members, each), -steps, None],
            [None, sparse.eye(n_rates), -sparse.kron(np.ones((n_groups, 1)), each)],
        ]
    )
    ends = (np.repeat([1, 0, end], [n_cells, n_rates, n_rates]) for end in (-gap / 2, gap / 2))
    costs = np.append(1000 * losses, np.zeros(n_rates + n_levels))
    return milp(costs, constraints=LinearConstraint(matrix, *ends)).fun / 1000


def _kept_whole(losses, members, gap, is_below):
    """The least loss, by dynamic programming over the set of cells at or below each level."""
    sets = np.indices((2,) * len(losses)).reshape(len(losses), -1).T * 1.0
    allowed = np.ptp(sets @ members.T, axis=1) <= gap
    allowed &= ~np.any((1 - sets) * (sets @ is_below.T), axis=1)
    least = np.append(0, np.full(len(sets) - 1, np.inf))
    for level in losses.T:
        cost = sets @ level
        rest = least - cost
        for cell in range(len(losses)):  # the minimum over each set's subsets
            halves = rest.reshape(2**cell, 2, -1)
            np.minimum(halves[:, 1], halves[:, 0], out=halves[:, 1])
        least = np.where(allowed, rest + cost, np.inf)
    return least[-1]


def landscape(seed):
    """Column 0 drives the target. The group goes with it and with column 1, or is column 1."""
    rng = np.random.default_rng([seed, 13])
    shape, explained = rng.choice(list(SHAPES)), rng.choice([0.1, 0.5, 0.9, 0.99])
    sight = rng.choice(["invisible", "hinted", "hinted by column 0 alone", "visible", "given"])
    is_tied = rng.random() < 0.2
    n_groups = int(rng.choice([2, 2, 3, 4] if is_tied else [2, 2, 3, 4, 8, 16, 30]))
    n_groups = min(n_groups, 8) if sight == "given" else n_groups

    first, second = np.linspace(-2.6, 2.6, 20), np.linspace(-2, 2, 6)
    if is_tied:
        first, second = np.linspace(-1.5, 1.5, 4), np.linspace(-1, 1, 3)
    if sight == "given":
        second = np.linspace(-1, 1, n_groups)
    box = np.array([np.diff(first)[0], np.diff(second)[0] * (sight != "given")]) * (not is_tied)
    u, v = (axis.ravel() for axis in np.meshgrid(first, second))
    shares, directions = np.geomspace(rng.choice([2, 5, 15]), 1, n_groups), rng.normal(size=(2, 30))
    if sight == "given":
        groups = v[:, None] == second
        mass = groups @ shares * np.exp(-((u - 0.6 * groups @ directions[0, :n_groups]) ** 2) / 2)
    else:
        pull = {"invisible": (0, 0), "hinted": (0.2, 0.3), "visible": (1, 1.5)}.get(sight, (0.4, 0))
        logits = (np.column_stack([u, v]) * pull) @ directions[:, :n_groups]
        mass = np.exp(-(u**2 + v**2) / 2)
        groups = softmax(logits - np.log(mass @ np.exp(logits)) + np.log(shares), axis=1)
    joint = mass[:, None] * groups
    description = f"seed {seed}: {shape}, R² {explained}, {n_groups} groups, {sight}"
    return Landscape(
        description + ", tied" * is_tied,
        np.column_stack([u, v]),
        box,
        joint / joint.sum(),
        SHAPES[shape],
        explained,
    )


@dataclass(frozen=True)
class Result:
    """One population at one budget. R² and the gap are the population's own."""

    description: str
    r2: float
    best: float
    fall: float  # from the best of the stricter budgets
    breach: float  # of the budget, in standard errors of a training rate of one half
    says_constant: bool
    seconds: float

    @property
    def shortfall(self):
        return self.best - self.r2

    @property
    def collapses(self):
        """It keeps under half of an R² that is worth having."""
        return self.best > 0.04 and self.r2 < self.best / 2

    @property
    def false_alarm(self):
        return self.says_constant and self.best > 0.04


def results(seed, rows=None, gaps=GAPS, **parameters):
    """From the strictest budget to the loosest."""
    world, rng = landscape(seed), np.random.default_rng(seed)
    shares = world.joint.sum(axis=0)
    n = rows or int(np.clip(ROWS_OF_A_GROUP / shares.min(), FEWEST_ROWS, MOST_ROWS))
    fitter = fitter_of(FairRegressor(n_features=64, sensitive_type="categorical", **parameters))
    with warnings.catch_warnings(action="ignore", category=InvarepWarning):
        path = fitter.path(Batches(fitter.rows(*world.draw(n, rng)).batches))
    everyone, measure = world.everyone(20_000, rng)
    predict, stricter = path.outputs(everyone), 0
    for gap in gaps:
        with warnings.catch_warnings(record=True, action="always") as caught:
            start = process_time()
            model = path.at(gap)
            seconds = process_time() - start
        r2, below = measure(predict(model))
        breach = max(
            (np.abs(below[g] - below[h]).max() - gap) / np.sqrt(np.sum(0.25 / n / shares[[g, h]]))
            for g, h in combinations(range(world.n_groups), 2)
        )
        says_constant = any("constant" in str(warning.message) for warning in caught)
        description = f"{world.description}, at {gap}, {n:,} rows"
        yield Result(
            description, r2, world.optimum(gap), stricter - r2, breach, says_constant, seconds
        )
        stricter = max(stricter, r2)


def report(found):
    header("what", "of the fits", "worst", "")
    limits = {
        "shortfall": ("more than 0.03 below the best R²", 0.03),
        "fall": ("more than 0.005 below a stricter budget's R²", 0.005),
        "breach": ("over the budget by more than 5 standard errors", 5),
        "collapses": ("collapsed", 0),
        "false_alarm": ("called constant, though a good regressor exists", 0),
    }
    for name, (what, limit) in limits.items():
        figures = np.array([getattr(result, name) for result in found], float)
        count = np.count_nonzero(figures > limit)
        row(what, f"{count} of {len(found)}", f"{figures.max():.3g}", verdict(count == 0))
    print(f"\nMean shortfall in R²: {np.mean([result.shortfall for result in found]):.4f}")
    for name in ("shortfall", "fall", "breach", "seconds"):
        print(f"\nThe worst in {name}:")
        for result in sorted(found, key=lambda result: -getattr(result, name))[:5]:
            print(f"  {getattr(result, name):.3g}  {result.description}")


def report_confidence(seeds=SEEDS):
    """On the populations whose groups differ, at a budget that their rows can support."""
    header("confidence", "true gap within 0.1", "constant", "mean R²")
    seeds = [seed for seed in seeds if "invisible" not in landscape(seed).description]
    seeds = [seed for seed in seeds if landscape(seed).n_groups <= 8]
    for confidence in (None, 0.95):
        found = [next(results(seed, gaps=[0.1], confidence=confidence)) for seed in seeds]
        within, constant = (
            f"{sum(flags)} of {len(found)}"
            for flags in zip(*((r.breach <= 0, r.says_constant) for r in found), strict=True)
        )
        row(confidence, within, constant, f"{np.mean([result.r2 for result in found]):.3f}")


def run(seeds=SEEDS):
    report([result for seed in seeds for result in results(seed)])
    print()
    report_confidence(seeds)
