"""The most valuable rule whose groups' rates keep a budget, from the smoothed dual.

A round measures the true groups' rates, and moves the prices as the estimated groups suggest.
Rounds go on until the hard rule is within the budget and leaves no value unclaimed. The temperature
falls only if the smoothing is what keeps the rule from that, and not an unfinished solve.

Some of what is measured is sampling noise, and correcting that would cost much and gain nothing on
new rows. So as a price grows excessive, a Huber term discounts the rate, as far as noise explains.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from invarep._typing import Array
from invarep.criteria import UNLIMITED, Band, Constraints, selection_band
from invarep.fit.dual import Multipliers, SmoothedDual, minimise_in_band, softmax
from invarep.predictors.problem import RuleProblem, winners

MAX_ROUNDS, FEWEST_STEPS, MOST_STEPS = 30, 30, 150

HOTTEST, COLDEST, COOLING = 0.03, 1e-5, 0.3
"""In units of value. Single precision cannot resolve a colder boundary."""

BLURRED = 3
"""With so many times the smoothed rule's error, the hard one gains nothing from a finer solve."""

DUALITY_GAP = 2e-4
"""The value that may be left unclaimed by a rule that is further within the budget than needed."""

AFFORDABLE = 0.005
"""The value that may go on correcting every rate by a standard error, in case the bias is real."""

TOO_DEAR = 0.05
"""The value that never goes on a gap that chance explains, however few the rows."""

INERTIA, AFTER_A_TURN = 0.02, 0.1
"""A pull towards the last round's scores, since the bias was measured there and holds only near.

It halves while a price keeps its direction, and is four times as strong, or this, when it turns.
"""

STIFFNESS = 3
"""How readily a band's centre moves, over how readily the rate of all rows does."""

SETTLED, MOST_SPLIT = 1e-3, 4
"""A kind that is still split at this temperature lies on the boundary."""

RUNAWAY = 100
"""A multiplier that tells of bounds which cannot all be met."""

WORK, WORK_ON_TIES = 4.5e8, 7e7
"""Scores that the rounds may work out, at some 2e8 a second. Counting keeps a fit repeatable."""

OVERHEAD, FEWEST_EVALUATIONS = 15_000, 300
"""The scores that could be worked out in the time of a call, and the calls that any size gets."""

SAMPLED_FOR_A_GROUP, FEWEST_SAMPLED, MOST_SAMPLED = 200, 2_000, 30_000


class Bound(NamedTuple):
    """On one cell's rates of the compared classes, whatever the other cells get."""

    cell: int
    least: Array
    most: Array


class Limits(NamedTuple):
    """What is asked of the rates, each of shape (groups and bounds, compared classes)."""

    aim: Band  # a little inside the budget, so that a near miss is within it
    tolerances: Array
    errors: Array  # the standard errors of the differences from the common rate
    noise: Array  # how far chance alone may put some group's rate from that


@dataclass(frozen=True)
class Discount:
    """How much of a rate is taken for noise, at each price.

    Nothing is discounted up to a fair price: P(group), which reverses every decision in a group
    that is plain to see, or more while noise costs little at it. Each further fair price discounts
    one standard error.
    """

    fair_prices: Array
    slopes: Array
    least: Array
    most: Array

    def __call__(self, prices: Array) -> tuple[float, Array]:
        """Return the Huber term, and the amounts, which are its slopes."""
        beyond = prices - np.minimum(np.maximum(prices, -self.fair_prices), self.fair_prices)
        amounts = np.minimum(np.maximum(self.slopes * beyond, self.least), self.most)
        return float(np.vdot(amounts, beyond - amounts / (2 * self.slopes))), amounts


class Iterate(NamedTuple):
    """Where the rounds stand. Those of another budget can go on from here."""

    multipliers: Multipliers
    temperature: float


@dataclass(frozen=True)
class Round:
    """What the rule at an iterate does on all the rows, both hard and smoothed."""

    iterate: Iterate
    rule: Array  # (cells, classes)
    value: float
    rates: Array  # (groups and bounds, compared classes)
    is_sound: bool
    limits: Limits
    discount: Discount
    error: float  # how far the rates are from the optimum's, where 1 is near enough
    smooth_value: float
    smooth_rates: Array
    smooth_error: float
    chances: Array  # (classes, kinds)

    @property
    def is_optimal(self) -> bool:
        return self.error <= 1 and self.is_sound

    @property
    def is_too_hot(self) -> bool:
        """Whether the smoothing accounts for much of the error."""
        is_priced = self.iterate.multipliers.sides.any(axis=0)
        matters = is_priced | (self.limits.aim.excess(self.rates) > 0)
        blur = np.abs(self.rates - self.smooth_rates) / self.limits.tolerances
        return bool(np.max(blur * matters) > self.smooth_error / 2 or self.smooth_error <= 1)


@dataclass(frozen=True)
class RuleDual:
    """A problem at one budget. The rates that it prices are the groups', and then the bounds'."""

    problem: RuleProblem
    constraints: Constraints
    free: Array  # (groups, compared classes): the rates without a budget
    selection_rate: float | None
    bounds: tuple[Bound, ...] = ()

    def rounds(self, iterate: Iterate) -> Iterator[Round]:
        """Go on until a round is optimal, only a split kind would do, or the work is spent."""
        work = WORK_ON_TIES if len(self.problem.kinds) else WORK
        work = max(work, FEWEST_EVALUATIONS * self._cost(0))
        steps = int(np.clip(work / self._cost(0) / 8, FEWEST_STEPS, MOST_STEPS))
        inertia, converged = np.array(INERTIA), True
        move = np.zeros_like(iterate.multipliers.centres)
        for count in range(MAX_ROUNDS):
            now, smoothed = self._measure(iterate)
            yield now
            if work <= 0 or self._is_last(now):
                return
            rates = now.smooth_rates
            if (converged or now.error > BLURRED * now.smooth_error) and now.is_too_hot:
                smoothed = smoothed.cooled(COOLING)
                rates = self.rates(softmax(smoothed.logits.copy())[0])
            sample = smoothed.sampled(self._sample_size(count), self.problem.influence)
            step = _Step(self, now, sample, rates, inertia)
            multipliers, converged = step.solve(steps)
            iterate = Iterate(multipliers, sample.temperature)
            work -= step.evaluations * self._cost(count) + 4 * self.problem.values.size

            last, move = move, now.limits.aim.prices(multipliers.sides) - step.start
            grown = np.maximum(4 * inertia, AFTER_A_TURN)
            inertia = np.select([move * last < 0, move * last > 0], [grown, inertia / 2], inertia)

    def split(self, now: Round) -> Array:
        """The places of the few kinds whose splitting moves some rate most, if noticeably."""
        parts = self.pooling @ self.problem.averages[:, self.problem.kinds].toarray()
        reach = np.max(parts / now.limits.tolerances.min(axis=1, keepdims=True), axis=0)
        splits = (1 - now.chances.max(axis=0)) * reach
        places = np.argsort(-splits)[:MOST_SPLIT]
        return places[splits[places] > 3]

    def cost_of_noise(self) -> float:
        """The most to pay for correcting the rule without a budget: what a `Discount` would."""
        excess = np.maximum(self.constraints.band(self.free).excess(self.free), 0)
        errors = self.constraints.deviation_errors(self.free)
        prices = self.fair_prices[: len(excess)] * (1 + excess / errors / 2)
        return min(AFFORDABLE + float(np.vdot(prices, excess)), TOO_DEAR)

    def cold_start(self, free: Array) -> Iterate:
        """At the rule without a budget, whose only multipliers are offsets."""
        rates = self.rates(winners(self.problem.scores(free)))
        offsets = np.zeros_like(rates)
        offsets[len(self.free) :] = free[-1, self.constraints.classes]
        sides = np.maximum([offsets, -offsets], 0)
        return Iterate(Multipliers(sides, self.limits(rates).aim.centres(rates)), HOTTEST)

    def rates(self, decisions: Array) -> Array:
        return self.pooling @ self.problem.rates(decisions[self.constraints.classes])

    def rule(self, prices: Array) -> Array:
        """From prices on the rates to multipliers (cells, classes)."""
        rule = self.problem.offset(0, 0)
        rule[:, self.constraints.classes] = self.pooling.T @ prices
        return rule

    def limits(self, rates: Array) -> Limits:
        """Near these rates, on which the sampling noise depends."""
        constraints, own = self.constraints, rates[: len(self.free)]
        band, tolerances = constraints.band(own), constraints.precisions(own) / np.sqrt(2)
        inset = np.minimum(np.maximum(band.width(constraints.common(own)) / 4, 0), tolerances)
        band, n_rows = band.widened(-inset), self.problem.n_rows
        above = np.vstack([band.above, *(bound.most for bound in self._bounds)])
        below = np.vstack([band.below, *(-bound.least for bound in self._bounds)])
        precision = min(selection_band(self.selection_rate or 0.5, n_rows), 0.1 / n_rows**0.5)
        return Limits(
            Band(above, below, *self._layout),
            self.padded(tolerances, max(precision, 1 / n_rows)),
            self.padded(constraints.deviation_errors(own), 1),
            self.padded(constraints.noise(own)),
        )

    @cached_property
    def pooling(self) -> Any:
        """(groups and bounds, cells). It is sparse only where that is quicker."""
        pooling = self.problem.pooling
        picks = np.zeros((len(self._bounds), pooling.shape[1]))
        picks[np.arange(len(picks)), [bound.cell for bound in self._bounds]] = 1
        if pooling.shape[1] < 100:
            return np.vstack([pooling.toarray(), picks])
        return sparse.vstack([pooling, picks], format="csr")

    @cached_property
    def spreads(self) -> Array:
        """About the variance of each group's memberships, as a column."""
        return (self.pooling**2 @ self.problem.spreads)[:, None]

    @cached_property
    def leeway(self) -> Array:
        return self.padded(self.constraints.leeway(self.free))

    @cached_property
    def fair_prices(self) -> Array:
        affordable = AFFORDABLE / self.free.size / self.constraints.standard_errors(self.free)
        return self.padded(np.maximum(self.problem.shares[:, None], affordable), 1)

    def _is_last(self, now: Round) -> bool:
        temperature = now.iterate.temperature
        if now.error <= 1 or temperature < COLDEST or np.abs(now.rule).max() > RUNAWAY:
            return True
        return temperature < SETTLED and now.smooth_error < 10 and len(self.split(now)) > 0

    def _cost(self, count: int) -> float:
        """Of one evaluation in that round."""
        (n_rows, n_cells), n_classes = self.problem.memberships.shape, len(self.problem.values)
        of_a_row = n_classes + n_cells * (8 + n_classes) / 60
        return OVERHEAD + min(n_rows, self._sample_size(count)) * of_a_row

    def _sample_size(self, count: int) -> int:
        """The rows that a round's solve sees. If rounds drag on, the sample may be why."""
        wanted = SAMPLED_FOR_A_GROUP * len(self.free) * len(self.constraints.classes) ** 0.3
        return int(min(max(wanted, FEWEST_SAMPLED) * max(count / 4, 1), MOST_SAMPLED))

    def _measure(self, iterate: Iterate) -> tuple[Round, SmoothedDual]:
        problem, (multipliers, temperature) = self.problem, iterate
        prices = self._layout[1] * multipliers.sides[0] - multipliers.sides[1]
        rule = self.rule(prices)
        smoothed = SmoothedDual.of(
            problem.values, problem.memberships, problem.weights, rule, temperature
        )
        decisions, chances = winners(smoothed.logits), softmax(smoothed.logits.copy())[0]
        rates, smooth_rates = self.rates(decisions), self.rates(chances)
        estimated = self.pooling @ smoothed.means(chances[self.constraints.classes])
        limits = self.limits(rates)
        discount = self._discount(limits, bias=smooth_rates - estimated)
        noise = discount(prices)[1]
        return Round(
            iterate,
            rule,
            problem.value(decisions),
            rates,
            not problem.faults(rule, smoothed.logits * temperature),
            limits,
            discount,
            _error(limits, multipliers, rates - noise),
            problem.value(chances),
            smooth_rates,
            _error(limits, multipliers, smooth_rates - noise),
            chances[:, problem.kinds],
        ), smoothed

    def _discount(self, limits: Limits, bias: Array) -> Discount:
        """A rate may be discounted by its leeway, or by as much of its bias as may be noise."""
        noise, leeway = np.maximum(limits.noise, self.leeway), self.leeway
        ends = np.clip(bias, -noise, -leeway), np.clip(bias, leeway, noise)
        return Discount(self.fair_prices, limits.errors / self.fair_prices, *ends)

    def padded(self, of_groups: Array, of_bounds: float = 0) -> Array:
        return np.vstack([of_groups, np.full((len(self._bounds), of_groups.shape[1]), of_bounds)])

    @cached_property
    def _bounds(self) -> tuple[Bound, ...]:
        """A selection rate is one more, on the cell of everyone."""
        if (held := self.selection_rate) is None:
            return self.bounds
        is_held = self.constraints.classes == self.problem.favorable
        return Bound(-1, *np.where(is_held, held, [[-UNLIMITED], [UNLIMITED]])), *self.bounds

    @cached_property
    def _layout(self) -> tuple[Array, Array]:
        """The band's blocks and factors."""
        blocks = np.append(self.constraints.blocks, np.full(len(self._bounds), -1))
        return blocks, np.where(blocks < 0, 1, self.constraints.factor)[:, None]


def _error(limits: Limits, multipliers: Multipliers, rates: Array) -> float:
    """The larger of the excess, in tolerances, and the unclaimed value, in duality gaps."""
    aim, tolerances = limits.aim, limits.tolerances
    outside = 1 + np.max(aim.widened(tolerances).excess(rates) / tolerances)
    unused = np.maximum(aim.room(rates, multipliers.centres) - tolerances, 0)
    return float(max(outside, np.vdot(multipliers.sides, unused) / DUALITY_GAP))


class _Step:
    """One solve. The rates start at the true groups', and move with the estimated groups'."""

    def __init__(
        self, dual: RuleDual, now: Round, sample: SmoothedDual, rates: Array, inertia: Array
    ) -> None:
        self.dual, self.now, self.evaluations = dual, now, 0
        self.sample = sample
        self.start = now.limits.aim.prices(now.iterate.multipliers.sides)
        self.bias = rates - self._estimate(self.start)[1]
        self.inertia = inertia * (0.1 + self.dual.spreads)

    def solve(self, steps: int) -> tuple[Multipliers, bool]:
        now, bends = self.now, self.sample.curvatures()[:, self.dual.constraints.classes]
        density = bends[-1] + 0.2  # of all rows at the boundary, which may lie in a gap
        curvatures = np.maximum(self.dual.pooling**2 @ bends, density * (1 + self.dual.spreads) / 4)
        return minimise_in_band(
            self._objective,
            now.limits.aim,
            now.iterate.multipliers,
            curvatures + now.discount.slopes / 10 + self.inertia,
            now.limits.tolerances / 4,
            stiffness=STIFFNESS * density,
            steps=steps,
        )

    def _objective(self, prices: Array) -> tuple[float, Array]:
        (value, rates), (huber, noise) = self._estimate(prices), self.now.discount(prices)
        move = prices - self.start
        value += huber + np.vdot(move, self.inertia * move / 2 - self.bias)
        return value, rates + self.bias - noise - self.inertia * move

    def _estimate(self, prices: Array) -> tuple[float, Array]:
        self.evaluations += 1
        value, rates = self.sample(self.dual.rule(prices))
        return value, self.dual.pooling @ rates[:, self.dual.constraints.classes]
