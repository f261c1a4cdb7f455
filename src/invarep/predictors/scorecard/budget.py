"""The most valuable table of points within a budget.

With each decision smoothed at the cutoff, the steps minimise

    logistic loss - value_weight * gain from the decisions

subject to the budget, a held selection rate and the columns' directions. The loss keeps the
ranking good at every cutoff. This is solved by the method of multipliers. In each round the rates
start from those of the card's own decisions, and move as the smoothed ones do.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit

from invarep._typing import Array
from invarep.criteria import Constraints, selection_band
from invarep.predictors.scorecard.additive import Logistic, inverse_root
from invarep.predictors.scorecard.binning import POINTS, Binning


@dataclass(frozen=True)
class Objective:
    """The smoothed problem is not convex, so how it is weighed decides where a descent ends."""

    value_weight: float  # more buys accuracy at the cutoff with the ranking elsewhere
    move_spread: float  # in log-odds, of a prior on a step's move. It holds a thin bin in line
    first_width: float  # of the smoothing, in bandwidths. A wide one lets distant rows cross
    open_rounds: int = 6  # after these, tied rows keep their side, and the others make up for them
    rise: float = 0  # of a fixed ladder, in bandwidths. A clump then crosses the cutoff by degrees


CAUTIOUS, BOLD = Objective(1, 0.2, 1), Objective(6, 1, 5)
FOR_TIES, FOR_CLUMPS = Objective(6, 1, 1, open_rounds=0), Objective(1, 1, 0.5, rise=2)

NEAR_ENOUGH = 0.003
"""The accuracy that a card may give up for the cautious objective's better ranking, or to be
within the budget and not merely within its noise."""

ROUNDS, STEPS = 14, 25
"""The multipliers are updated in each round, after so many steps of L-BFGS at most."""

SLACKS = np.r_[np.maximum(0.3 * 0.4 ** np.arange(ROUNDS), 0.008), 0.008 / 1.5 ** np.arange(1, 9)]
"""By round: the inverse weight of a penalty, over the variance of what it constrains.

The last ones are only for a card that is still over the budget, and press it ever harder.
"""

COOLING, LEAST_WIDTH = 0.7, 0.5
"""Of the smoothing. Any narrower, and single rows move the points."""

LARGEST_TIE = 0.03
"""The share of the rows that may have one total. A cutoff can then miss a rate by half of it."""

NEAR_SHARE = 0.25
"""At most this share of the rows counts as near the cutoff, where a rate's slope is measured."""

WARY_FROM, MEMORY = 11, 0.9
"""Whole ranges cross the cutoff at once, so with many groups some rate overshoots in every round.

From this round on, each constraint allows for the worst of that, and forgets it only slowly.
"""

WALL, FIRM = 50, 1e3
"""The curvature of a step past its bound, over that in the loss; and of one that is to stay."""

SETTLED = 5e-4
"""A change in merit at which the rounds stop."""

MOST_PAIRS = 5_000
"""Constraints taken up in one round, the most broken first. Pairs grow as groups^2."""

BREACH_COST, MISS_COST, NOISE_COST = 3.0, 10.0, 0.5
"""The accuracy that it is worth to mend a unit of: the budget; the selection rate; and a gap that
may be sampling noise, which is closed only if that is cheap."""

STEADY_ROWS = 250
"""A smaller group keeps its leeway, since the points could close its gap by learning its rows."""

LOTTERIES = 32
"""Random ways of parting the ties that are tried, where no cutoff holds a selection rate."""

RETREATS = (0.001, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 0.99, 0.999)
"""Shares to select instead. Near either end, the groups' rates differ little."""


@dataclass(frozen=True)
class Applicants:
    """The rows on which a card is chosen."""

    binning: Binning
    weights: Array  # adding up to 1
    gains: Array  # from selecting each, in units of accuracy
    averages: Any  # sparse (groups, rows): the mean over a group's members
    subjects: Array
    copies: Array  # observations in each row
    n_rows: float  # effective
    selection_rate: float | None

    def card(self, theta: Array, cutoff: int = 0) -> "Card":
        """Round all steps to whole points. A held selection rate overrides the cutoff."""
        points = self.binning.points(theta)
        card = Card(self, theta, points, self.binning.totals(points), cutoff)
        return card if self.selection_rate is None else card.selecting(self.selection_rate)

    def merged(self, patterns: Array, loss: Logistic) -> tuple[Self, Logistic]:
        """With one row for all of a pattern's subjects that have one row each."""
        n_rows, is_lone = len(patterns), np.bincount(self.subjects)[self.subjects] == 1
        keys = np.where(is_lone, patterns, -1 - np.arange(n_rows))
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        merge = csr_array((np.ones(n_rows), places, np.arange(n_rows + 1)))
        weights = self.weights @ merge
        rows = replace(
            self,
            binning=self.binning.part(first),
            weights=weights,
            gains=(self.weights * self.gains) @ merge / weights,
            averages=self.averages @ merge,
            subjects=self.subjects[first],
            copies=weights**2 / ((self.weights**2 / self.copies) @ merge),
        )
        outcomes = (self.weights * loss.outcomes) @ merge / weights
        return rows, Logistic(loss.design.part(first), outcomes, weights, loss.gamma)


@dataclass(frozen=True)
class Card:
    """A row is selected, which gives it the favourable class, if its total is above the cutoff."""

    rows: Applicants
    theta: Array  # (steps,): before rounding
    points: Array  # (bins,)
    totals: Array  # (rows,)
    cutoff: int
    optimism: Array | float = 0  # (groups, 1): what the rates owe to the fit's having seen the rows

    def selecting(self, share: float) -> Self:
        """With the cutoff that selects this share of the rows, or as near as ties allow."""
        lowest = self.totals.min() - 1
        above = 1 - np.cumsum(np.bincount(self.totals - lowest, self.rows.weights))
        misses = np.abs(above - share)
        return replace(self, cutoff=int(lowest + np.median(np.flatnonzero(misses == misses.min()))))

    def towards(self, other: "Card", part: float) -> "Card":
        """The card that lies this part of the way to another."""
        theta, cutoff, optimism = (
            (1 - part) * getattr(self, name) + part * getattr(other, name)
            for name in ("theta", "cutoff", "optimism")
        )
        return replace(self.rows.card(theta, round(cutoff)), optimism=optimism)

    @cached_property
    def selected(self) -> Array:
        return self.totals > self.cutoff

    @cached_property
    def share(self) -> float:
        return float(self.rows.weights @ self.selected)

    @cached_property
    def gain(self) -> float:
        """Over selecting nobody."""
        return float(self.rows.weights @ (self.rows.gains * self.selected))

    @property
    def is_held(self) -> bool:
        """Whether it is near enough to any selection rate."""
        held = self.rows.selection_rate
        return held is None or abs(self.share - held) <= 2 * selection_band(held, self.rows.n_rows)

    @property
    def is_constant(self) -> bool:
        return bool(self.selected.all() or not self.selected.any())

    @property
    def tied(self) -> Array:
        """Marks the rows that share their total with so many that they can only jump the cutoff."""
        places = self.totals - self.totals.min()
        return np.bincount(places, self.rows.weights)[places] > LARGEST_TIE

    @property
    def bandwidth(self) -> float:
        """Of the smoothing at the cutoff, in log-odds. It follows the scores' own scale."""
        near = np.clip(min(self.share, 1 - self.share), NEAR_SHARE / 10, NEAR_SHARE)
        within = np.cumsum(np.bincount(np.abs(self.totals - self.cutoff), self.rows.weights))
        return float(max(np.searchsorted(within, near), np.std(self.totals) / 4, 2) / (2 * POINTS))

    @cached_property
    def rates(self) -> Array:
        """(groups, 1): what new members of each group can expect."""
        seen = (self.rows.averages @ self.selected)[:, None]
        return seen if self.is_constant else (seen - self.optimism).clip(0, 1)


class CardProblem:
    """`free` is the best card without a budget, and `loss` is on the steps that `kept` marks."""

    def __init__(
        self, free: Card, constraints: Constraints, kept: Array, ladder: Array, loss: Logistic
    ) -> None:
        self.free, self.constraints, self.kept, self.loss = free, constraints, kept, loss
        self.ladder = ladder
        self.leeway = constraints.leeway(free.rates)
        self.least_leeway = self.leeway * (constraints.sizes < STEADY_ROWS)[:, None]

    def best(self) -> Card:
        free = self.free
        if not self.constraints.binds or (
            free.is_held and self._excess(free, 0 * self.leeway) == 0
        ):
            return free
        beyond = int(np.abs(free.totals).max()) + 1
        best = max(*(replace(free, cutoff=end) for end in (beyond, -beyond)), free, key=self._merit)
        if not free.is_held:
            best = max(best, *self._lotteries(), key=self._merit)
        special = compress((FOR_TIES, FOR_CLUMPS), (free.tied.any(), self.ladder.any()))
        for objective in CAUTIOUS, BOLD, *special:
            if self._merit(best) < free.gain:
                card = max(self._cards(objective), key=self._merit)
                margin = NEAR_ENOUGH * (objective != CAUTIOUS)
                best = card if self._merit(card) > self._merit(best) + margin else best
        return best

    def _lotteries(self) -> Iterator[Card]:
        """The free card with each step moved by a point or two, which may part its ties."""
        rows, theta, rng = self.free.rows, self.free.theta, np.random.default_rng(0)
        for draws in rng.normal(0, 2 / POINTS, (LOTTERIES, len(theta))):
            yield rows.card(rows.binning.design.clipped(theta + draws * self.kept))

    def _cards(self, objective: Objective) -> Iterator[Card]:
        """Those of each round, until one meets the budget and hardly differs from the last."""
        free, merit = self.free, -np.inf
        theta = free.theta + objective.rise * free.bandwidth * self.ladder
        card = free.rows.card(theta, free.cutoff)
        descent = Descent(self, objective, theta[self.kept])
        for number in range(len(SLACKS)):
            earlier, card = card, descent.round(card, number)
            for part in (0.25, 0.5, 0.75):  # rounds often land on either side of the budget
                yield earlier.towards(card, part)
            yield card
            before, merit = merit, self._merit(card)
            is_steady = before - SETTLED < merit < before + SETTLED
            if number >= ROUNDS - 1 and self._overrun(card, self.leeway) == 0:
                break
            if is_steady and self._overrun(card, self.least_leeway) == 0:
                break
        yield from (one.selecting(share) for one in (card, free) for share in RETREATS)

    def _merit(self, card: Card) -> float:
        """The gain, less what is amiss. No card counts that is further out than chance explains."""
        merit, held = card.gain, card.rows.selection_rate
        if held is not None:
            merit -= MISS_COST * abs(card.share - held)
        if card.is_constant:
            return merit
        if self._overrun(card, self.constraints.noise(card.rates)) > 0:
            return -np.inf
        if (excess := self._excess(card, self.least_leeway)) == 0:
            return merit + NEAR_ENOUGH
        return merit - BREACH_COST * self._overrun(card, self.leeway) - NOISE_COST * excess

    def _overrun(self, card: Card, leeway: Array) -> float:
        return float(self.constraints.overrun(card.rates, leeway).max(initial=0))

    def _excess(self, card: Card, leeway: Array) -> float:
        """As `_overrun`, with no tolerance for a solver's near miss."""
        limits = self.constraints
        excused = limits.factor * leeway[limits.high] + leeway[limits.low]
        return float(
            (limits.excess(card.rates) + limits.margins(card.rates) - excused).max(initial=0)
        )


class Descent:
    """The objective, plus a quadratic penalty on each constraint, whose multipliers it keeps."""

    def __init__(self, problem: CardProblem, objective: Objective, home: Array) -> None:
        free, limits, loss = problem.free, problem.constraints, problem.loss
        self.problem, self.objective = problem, objective
        self.multipliers: Array = np.zeros(len(limits.high))
        self.surcharge = 0.0  # the multiplier of a held selection rate
        self.allowances = np.zeros((len(limits.high), 1))  # for the decisions' being hard
        self.home, is_fixed = home, home != free.theta[problem.kept]
        self.stiffness = np.where(is_fixed, FIRM, 1 / (free.rows.n_rows * objective.move_spread**2))
        self.hessian = loss.hessian(loss.design.scores(home)) + np.diag(self.stiffness)
        self.root = inverse_root(self.hessian)
        # Each pair's variance for one row, times the pairs for each group, whose penalties add up.
        squares = limits.deviation_errors(free.rates).ravel() ** 2
        crowding = max(len(limits.high) / len(squares), 1)
        self.variances = (squares[limits.high] + squares[limits.low]) * free.rows.n_rows * crowding

    def round(self, card: Card, number: int) -> Card:
        """The variables are the steps' moves from this card, in units that make the loss a bowl."""
        problem, rows, limits, root = self.problem, card.rows, self.problem.constraints, self.root
        loss, design, start = problem.loss, problem.loss.design, card.theta[problem.kept]
        slack = SLACKS[number] / self.objective.value_weight
        temperature = card.bandwidth * max(
            self.objective.first_width * COOLING**number, LEAST_WIDTH
        )
        settled = card.tied & (number >= self.objective.open_rounds)
        rate_slack = slack * max(card.share * (1 - card.share), 0.01) / 4
        gains = np.where(settled, 2.0 * card.selected - 1, rows.gains)
        worth = self.objective.value_weight * rows.weights * gains
        walls = WALL / np.sum(root**2, axis=0)

        def softened(scores: Array) -> Array:
            return expit((scores - (card.cutoff + 0.5) / POINTS) / temperature)

        first = softened(design.scores(start))
        excess = self._excess(card, (card.selected - first) * ~settled, number)
        pairs = np.argsort(-excess.ravel())[:MOST_PAIRS]
        A, slacks = limits.matrix(pairs), slack * self.variances[pairs]

        def prices(soft: Array) -> tuple[Array, float, Array]:
            """The multipliers, the surcharge, and what selecting each row then costs."""
            change = (soft - first) * ~settled
            errors = excess[pairs, 0] + A @ (rows.averages @ change)
            mu, surcharge = np.maximum(self.multipliers[pairs] + errors / slacks, 0), 0.0
            if rows.selection_rate is not None:
                surplus = card.share + rows.weights @ change - rows.selection_rate
                surcharge = self.surcharge + surplus / rate_slack
            charges = mu @ A @ rows.averages + surcharge * rows.weights
            return mu, surcharge, charges * ~settled - worth

        def value_and_gradient(x: Array) -> tuple[float, Array]:
            theta = start + x @ root
            scores = design.scores(theta)
            soft, (value, slopes) = softened(scores), loss.at(theta, scores)
            mu, surcharge, costs = prices(soft)
            wrong, move = theta - design.clipped(theta), theta - self.home
            springs = walls * wrong + self.stiffness * move
            squares = mu**2 @ slacks + surcharge**2 * rate_slack
            squares += walls @ wrong**2 + self.stiffness * move @ move
            slopes += costs * soft * (1 - soft) / temperature
            gradient = design.sums(slopes) + loss.gamma * theta + springs
            return value + squares / 2 - worth @ soft, root @ gradient

        options = {"maxiter": STEPS, "gtol": 1e-4, "ftol": 1e-6}
        x = minimize(value_and_gradient, 0 * start, jac=True, method="L-BFGS-B", options=options).x
        theta, soft = np.zeros(len(problem.kept)), softened(design.scores(start + x @ root))
        theta[problem.kept] = design.clipped(start + x @ root)
        mu, self.surcharge, costs = prices(soft)
        self.multipliers = np.bincount(pairs, mu, len(self.multipliers))
        optimism = self._optimism(soft * (1 - soft) * ~settled / temperature, costs)
        return replace(rows.card(theta, card.cutoff), optimism=optimism)

    def _excess(self, card: Card, hardening: Array, number: int) -> Array:
        """What a round has to mend. `hardening` is the card's decisions less the smoothed ones."""
        limits = self.problem.constraints
        rounding = limits.excess((card.rows.averages @ hardening)[:, None]) + limits.bound
        extra = MEMORY * np.maximum(self.allowances - rounding, 0) * (number >= WARY_FROM)
        self.allowances = rounding + extra
        overrun = limits.overrun(card.rates, self.problem.least_leeway)
        return overrun + limits.tolerances(card.rates) + extra

    def _optimism(self, densities: Array, costs: Array) -> Array:
        """How far each group's rate was moved by its own rows, which new ones cannot do.

        A row near the cutoff pulls on the steps by its cost, and so on the scores of its subject's
        rows. This is the first-order effect of leaving that subject out.
        """
        rows, design = self.problem.free.rows, self.problem.loss.design
        densities = np.where(densities > 0.05 * densities.max(), densities, 0)
        near, pulls = np.flatnonzero(densities), costs * densities / rows.copies
        curvature = self.objective.value_weight * design.gram(rows.weights * densities)
        root = inverse_root(self.hessian + curvature)
        whitened = design.bins[near] @ (design.steps @ root.T).astype(np.float32)
        subjects = np.unique(rows.subjects[near], return_inverse=True)[1]
        entries = pulls[near], (subjects, np.arange(len(near)))
        sums = csr_array(entries, (len(near), len(near))) @ whitened
        moves = -np.einsum("ij,ij->i", whitened, sums[subjects])
        return (rows.averages @ np.bincount(near, densities[near] * moves, len(pulls)))[:, None]
