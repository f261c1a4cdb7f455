"""The best deterministic rule where the dual does not settle on one.

Rows with equal features change sides together. The dual would split such a kind, and no rule can.
Two searches then look for other multipliers, so that the rule keeps to its formula.

- Where most rows are in no kind, they can make up for one. A dive bounds a cell's rates so that the
  kind goes wholly to one side, and solves the dual again.
- Where kinds are all there is, the rules are few and far apart. Simulated annealing tries them,
  first from the dual's rules, and then from those that give all groups one rate.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import scipy

from invarep._typing import Array
from invarep.criteria import UNLIMITED, Band, selection_band
from invarep.fit.dual import Multipliers
from invarep.predictors.problem import RuleProblem, winners
from invarep.predictors.rule import HOTTEST, OVERHEAD, WORK_ON_TIES, Bound, Iterate, Round, RuleDual

DEPTH, MARGIN = 2, 0.01
"""A dive's solves, and how near to a kind's score the rows are that go along with it."""

NEAR_MISS, NEAR_MISS_ERRORS = 0.0025, 0.7
"""A rate may be this much further out, up to so many standard errors, if that gains far more."""

MISS_COSTS = 20, 6
"""For each unit beyond a rate's leeway: where the dual did not settle, and where kinds are tied."""

EXCUSED = 2 / 3
"""The part of its noise by which a rate may miss on ties, since a search leans on all it gets."""

SELECTION_PRICE = 1.5
"""For each unit by which a selection rate is missed, which is more than the miss can gain."""

RETREATS = np.linspace(0, 1, 21)[1:-1]
"""Shares of the rows given to the best single class, on the way to a constant rule."""

CHAINS, GENERATION = 64, 8
"""After each generation of moves, the worst chains start again from the best."""

MOVES_FOR_A_MULTIPLIER = 15
"""In each stage, as far as the work allows."""

GOOD_ENOUGH = 0.002
"""The search ends at a rule this near to what splitting kinds or a looser budget would reach."""

FROM_OUTSIDE = (0.2, 1), (1, 3), (3, 20), (20, 200)
FROM_INSIDE = (10, 30), (3, 20), (20, 200)
"""The value that a chain is charged for each unit of excess, as it rises in each stage."""

MOST_TRIES, MOST_LEVELS = 10_000, 2_000
"""The multipliers that are tried on each group, and the common rates that are tried at a time."""

LEVEL_SEARCHES, LEVEL_PENALTY = 4, 3
"""Each search is around the last one's best rates, judged with this charge for a unit of excess."""

LEAST_EXCESS = 0.01
"""Is added to any excess, or the chains would never leave a rule that only just misses."""

HEAT = 0.02
"""The excess that a chain takes in its stride when a stage begins."""


class Found(NamedTuple):
    rule: Array  # (cells, classes)
    is_feasible: bool
    worth: float
    iterate: Iterate  # for another budget to start from
    relaxed: float = np.nan  # the value that splitting kinds would reach, if any are in the way


class Candidate(NamedTuple):
    outside: float  # 0 if it keeps the budget, the selection rate and the order of the grades
    worth: float
    rule: Array


def search_beyond(dual: RuleDual, rounds: list[Round], others: list[Array], most: float) -> Found:
    """`others` are worth a look, such as the rule without a budget and those of other budgets.

    `most` is what a looser budget has reached.
    """
    last, problem = rounds[-1], dual.problem
    restart = next((r for r in rounds if r.iterate.temperature < HOTTEST / 2), last).iterate
    split, enough = dual.split(last), min(last.smooth_value, most) - GOOD_ENOUGH
    search = _Search(dual, is_tied=bool(len(split)) or not last.is_sound)
    found = [*map(search.of_round, rounds), *map(search.of_rule, others + _retreats(dual, last))]

    def may_gain() -> bool:
        return len(problem.kinds) > 0 and all(own.outside or own.worth < enough for own in found)

    starts = [now.rule for now in rounds]
    if may_gain() and len(problem.weights) > 2 * len(problem.kinds):
        for label in np.argsort(-last.chances[:, split].sum(axis=1))[:2]:
            found += map(search.of_round, _dive(dual, last, restart, label))
        starts += _promising(found)
    if may_gain():
        annealer = _Annealer(search)
        found += map(search.of_rule, annealer.run(starts, FROM_OUTSIDE))
        if may_gain():
            starts = [*_promising(found), *annealer.levelled(last.rule)]
            found += map(search.of_rule, annealer.run(starts, FROM_INSIDE))
    best = min(found, key=lambda candidate: (candidate.outside, -candidate.worth))
    relaxed = last.smooth_value if search.is_tied else np.nan
    return Found(best.rule, not best.outside, best.worth, restart, relaxed)


def _promising(found: list[Candidate]) -> list[Array]:
    return [own.rule for own in sorted(found, key=lambda own: own.outside - own.worth)[:4]]


def _retreats(dual: RuleDual, now: Round) -> list[Array]:
    """The constant rules, and some between this one and the best of those, or the held rate."""
    problem = dual.problem
    constants = [problem.constant(label) for label in range(len(problem.values))]
    if (held := dual.selection_rate) is not None:
        return [*constants, *problem.shifted(now.rule[None], problem.favorable, held)]
    best = int(np.argmax(problem.values @ problem.weights))
    return [*constants, *problem.shifted(now.rule[None], best, RETREATS)]


def _dive(dual: RuleDual, now: Round, start: Iterate, label: int) -> Iterator[Round]:
    """Solve again with the split kinds bound to get this class, then bind any more or go on."""
    for _ in range(DEPTH):
        places = dual.split(now)
        if now.is_optimal or not (len(places) or dual.bounds):
            return
        bounds = [_whole(dual, now.rule, dual.problem.kinds[place], label) for place in places]
        dual = replace(dual, bounds=(*dual.bounds, *bounds))
        ends = np.full(len(places), len(start.multipliers.centres))
        multipliers = Multipliers(*(np.insert(own, ends, 0, axis=-2) for own in start.multipliers))
        temperature = (start if bounds else now.iterate).temperature
        rounds = list(dual.rounds(Iterate(multipliers, temperature)))
        yield from rounds
        now = rounds[-1]
        start = start._replace(multipliers=now.iterate.multipliers)


def _whole(dual: RuleDual, rule: Array, kind: int, label: int) -> Bound:
    """The bound by which a kind gets this class, with all in its cell that are as near to it."""
    problem, classes = dual.problem, dual.constraints.classes
    cell = int(problem.averages[:, [kind]].toarray().argmax())
    moved = rule + problem.offset(label, problem.deficits(rule, label)[kind] + MARGIN)
    rates = problem.rates(winners(problem.scores(moved)))[cell, classes]
    is_given = classes == label
    return Bound(cell, np.where(is_given, rates, -UNLIMITED), np.where(is_given, UNLIMITED, rates))


@dataclass(frozen=True)
class _Judge:
    """What rules are worth near some rates. It takes many at once."""

    bands: tuple[Band, Band, Band]  # the budget, that with the leeway, and what is acceptable
    prices: Array  # a fair price reverses all of a group's decisions, so the classes share it
    miss_cost: float

    def __call__(self, values: Array | float, rates: Array) -> tuple[Array, Array]:
        """Return how far they are outside what is acceptable, and their worth."""
        excess, miss, outside = (np.maximum(band.excess(rates), 0) for band in self.bands)
        costs = (self.prices * excess).sum((-2, -1)) + self.miss_cost * miss.max((-2, -1))
        return outside.sum((-2, -1)), values - costs


@dataclass(frozen=True)
class _Search:
    dual: RuleDual
    is_tied: bool  # or else a miss is the dual's, and is excused as far as chance explains it

    def judge(self, rates: Array, leeway: Array) -> _Judge:
        dual = self.dual
        aim, tolerances, errors, noise = dual.limits(rates)
        excused = np.minimum(EXCUSED * noise, self._unintended) if self.is_tied else noise
        leeway = np.minimum(leeway, excused)
        near_miss = np.minimum(NEAR_MISS, NEAR_MISS_ERRORS * errors) * (noise > 0)
        most = near_miss + (leeway if self.is_tied else noise)
        prices = dual.fair_prices / len(dual.constraints.classes)
        if dual.selection_rate is not None:
            band = selection_band(dual.selection_rate, dual.problem.n_rows)
            leeway[-1] = most[-1] = 2 * band - tolerances[-1]
            prices[-1] = SELECTION_PRICE
        strict = aim.widened(tolerances)
        bands = strict, strict.widened(leeway), strict.widened(most)
        return _Judge(bands, prices, MISS_COSTS[self.is_tied])

    @cached_property
    def _unintended(self) -> Array:
        """The most that may pass for noise. What a search gives a visible group on purpose is none.

        That leaves the part of its noise that x cannot see, or that the budget has no room for.
        """
        dual, constraints, free = self.dual, self.dual.constraints, self.dual.free
        seen = dual.spreads[: len(free)] / (1 / dual.problem.shares[:, None] - 1)
        room = (constraints.bound + (1 - constraints.factor) * constraints.common(free)) / 2
        noise = constraints.noise(free)
        return dual.padded(np.maximum(noise * (1 - seen.clip(max=1)), noise - room))

    def of_round(self, now: Round) -> Candidate:
        own = slice(len(self.dual.leeway))  # without a dive's bounds
        rates, leeway = now.rates[own], np.maximum(now.discount.most, -now.discount.least)[own]
        outside, worth = self.judge(rates, leeway)(now.value, rates)
        return Candidate(float(outside) + (not now.is_sound), float(worth), now.rule)

    def of_rule(self, rule: Array) -> Candidate:
        """A constant rule keeps any budget for certain, whatever margins a confidence asks for."""
        dual, problem = self.dual, self.dual.problem
        decisions = winners(scores := problem.scores(rule))
        value, rates = problem.value(decisions), dual.rates(decisions)
        if decisions.all(axis=1).any() and dual.selection_rate is None:
            return Candidate(0, value, rule)
        outside, worth = self.judge(rates, dual.leeway)(value, rates)
        return Candidate(float(outside) + bool(problem.faults(rule, scores)), float(worth), rule)


class _Annealer:
    """Chains of rules, judged on the coarse rows, less what those get wrong of the leading rule."""

    def __init__(self, search: _Search) -> None:
        self.search, self.dual, self.rng = search, search.dual, np.random.default_rng(0)
        self.coarse = coarse = search.dual.problem.coarse
        self.parts = (self.dual.pooling @ coarse.averages.toarray()).T.astype(np.float32)

        # Moves that change the scores alike in every direction, even where the cells go together.
        centred = coarse.memberships - 1.0
        variances, directions = np.linalg.eigh(centred.T * coarse.weights @ centred.astype(float))
        variances = variances.clip(min=0)
        self.whitener = (directions * np.sqrt(variances / len(variances)) / (variances + 1e-4)).T

    def run(self, starts: list[Array], stages: Iterable[tuple[float, float]]) -> Iterator[Array]:
        """Yield the best rules of each stage."""
        chains = np.resize(starts, (max(CHAINS, len(starts)), *starts[0].shape))
        for penalties in stages:
            self._centre_on(chains[0])
            leaders = np.argsort(self._figures(chains) @ [penalties[0], 0, -1])[:CHAINS]
            chains, best = self._stage(chains[leaders], penalties)
            yield from best
            if (held := self.dual.selection_rate) is not None:
                yield from self.dual.problem.shifted(best[:1], self.coarse.favorable, held)

    def levelled(self, near: Array) -> Iterator[Array]:
        """Yield rules that give all the groups of the largest block nearly the same rates.

        Where the features show the groups, each has its own few ways to be decided, and only near
        some rates do all have one. Chains would seldom come upon those. So each group's ways are
        listed alone, and a search over the common rates gives every group the nearest.
        """
        self._centre_on(near)
        coarse, rng, constraints = self.coarse, self.rng, self.dual.constraints
        blocks, work = constraints.blocks, WORK_ON_TIES / 4 / len(coarse.values)
        groups = coarse.pooling.toarray()[blocks == np.bincount(blocks).argmax()]
        tries = ceil(min(work / np.count_nonzero(groups @ coarse.averages), MOST_TRIES))
        ways = [_ways(coarse, group, constraints.classes, tries, rng) for group in groups]
        listed = np.vstack([tree.data for _, tree in ways])
        cost = 2 * len(coarse.weights) * (1 + len(near) / 60) + len(listed) / 6
        levels = rng.choice(listed, count := ceil(min(work / cost, MOST_LEVELS)))
        for _ in range(LEVEL_SEARCHES):
            rules, rates = np.zeros((count, *near.shape)), []
            for group, (multipliers, tree) in zip(groups, ways, strict=True):
                nearest = tree.query(levels)[1]
                rules[:, group > 0] = multipliers[nearest]
                rates.append(tree.data[nearest])
            order = np.unique(self._figures(rules) @ [LEVEL_PENALTY, 0, -1], return_index=True)[1]
            yield from rules[order]
            middles = (np.min(rates, axis=0) + np.max(rates, axis=0))[order[: 2 * CHAINS]] / 2
            levels = rng.normal(rng.choice(middles, count), HEAT)

    def _centre_on(self, rule: Array) -> None:
        decisions = winners(self.dual.problem.scores(rule))
        own_value, own_rates = self._measure(self.coarse.scores(rule[None]))
        rates = self.dual.rates(decisions)
        self.bias = self.dual.problem.value(decisions) - own_value, rates - own_rates
        self.judge = self.search.judge(rates, self.dual.leeway)

    def _stage(self, rules: Array, penalties: tuple[float, float]) -> tuple[Array, Array]:
        """Return where the chains end, the leader first, and the best rules that they met."""
        held, rng, coarse = self.dual.selection_rate, self.rng, self.coarse
        cost = coarse.values.size * (1 / 3 + rules.shape[1] / 400) + 3 * self.bias[1].size
        cost += 2 * len(self.parts) * bool(held)
        n_moves = WORK_ON_TIES / 2 / len(FROM_OUTSIDE) / (2 * OVERHEAD + CHAINS * cost)
        n_moves = int(np.clip(n_moves, 1, MOVES_FOR_A_MULTIPLIER * rules[0].size))
        figures, best, records = self._figures(rules), rules.copy(), np.full(CHAINS, -np.inf)
        for count, penalty in enumerate(np.geomspace(*penalties, n_moves)):
            moved = rules + self._moves(rules)
            if held is not None:  # which hardly a move would keep by chance
                shares = held + selection_band(held, coarse.n_rows) * rng.uniform(-1, 1, CHAINS)
                moved = coarse.shifted(moved, coarse.favorable, shares)
            outside, worth, _ = (new := self._figures(moved)).T
            merits = np.where(outside > 0, -1 - outside, worth)
            better = merits > records + 1e-6
            best[better], records[better] = moved[better], merits[better]

            weights = np.array([-penalty, 0, 1])
            heat = HEAT * min(penalty, 1) * (1 - count / n_moves)
            taken = (figures - new) @ weights <= heat * rng.exponential(size=CHAINS)
            rules[taken], figures[taken] = moved[taken], new[taken]
            if count % GENERATION == 0:
                order = np.argsort(-figures @ weights)
                order[-CHAINS // 4 :] = order[: CHAINS // 4]
                rules, figures = rules[order], figures[order]
        return rules, best[np.argsort(-records)[:2]]

    def _moves(self, rules: Array) -> Array:
        """Of any size: of the offsets, or of one cell's multipliers or all, turning about a row.

        Some go instead along the difference of two chains, which has the shape of the good region.
        """
        rng, memberships, spreads = self.rng, self.coarse.memberships, self.dual.problem.spreads

        def one_or_all(one: Array, every: Array, chance_of_all: float) -> Array:
            places = rng.integers(len(one), size=(CHAINS, 1)) == np.arange(len(one))
            steps = rng.normal(size=places.shape)
            is_all = rng.random((CHAINS, 1)) < chance_of_all
            return np.where(is_all, steps @ every, steps * one * places)

        cells = one_or_all(((spreads + 0.01) * (spreads + 1)) ** -0.5, self.whitener / 3, 0.4)
        cells[:, -1] = 0
        pivots = np.sum(cells * memberships[rng.integers(len(memberships), size=CHAINS)], axis=1)
        cells[:, -1] = np.where(cells.any(axis=1), -pivots, 1)
        ones = np.ones(rules.shape[-1])
        classes = one_or_all(ones, np.diag(ones / len(ones) ** 0.5), 0.5)
        classes *= 10 ** rng.triangular(-3, -0.2, 0.4, (CHAINS, 1))
        moves = cells[:, :, None] * classes[:, None, :]

        some = np.flatnonzero(rng.random(CHAINS) < 0.3)
        first, second = rules[rng.integers(CHAINS, size=(2, len(some)))]
        moves[some] = (first - second) / 10 ** rng.random((len(some), 1, 1)) + moves[some] / 30
        return moves

    def _figures(self, rules: Array) -> Array:
        """(rules, 3): how far each is outside what is acceptable, its worth, and its value."""
        values, rates = self._measure(scores := self.coarse.scores(rules))
        values += self.bias[0]
        outside, worth = self.judge(values, rates + self.bias[1])
        outside += LEAST_EXCESS * ((outside > 0) + 5 * self.coarse.faults(rules, scores))
        return np.column_stack([outside, worth, values])

    def _measure(self, scores: Array) -> tuple[Array, Array]:
        """Return the values and the rates."""
        classes, chosen = self.dual.constraints.classes, winners(scores)
        rates = chosen[:, classes].reshape(-1, len(self.parts)).astype(np.float32) @ self.parts
        values = chosen.reshape(len(scores), -1).astype(np.float32) @ self.coarse.gains.ravel()
        return values, rates.reshape(len(scores), len(classes), -1).mT


def _ways(
    problem: RuleProblem, group: Array, classes: Array, tries: int, rng: np.random.Generator
) -> tuple[Array, Any]:
    """Multipliers on one group's cells that each give it other rates, and a k-d tree of those."""
    cells, parts = np.flatnonzero(group), group @ problem.averages
    rows, memberships = np.flatnonzero(parts), problem.memberships[:, cells]
    members = [rng.choice(problem.averages[[cell]].indices, tries) for cell in cells]
    units = np.take_along_axis(memberships, np.transpose(members), axis=0).clip(min=1e-3)
    charges = rng.uniform(0, 1.2 * problem.values.max(), (tries, len(problem.values), len(cells)))
    charges -= charges.mean(axis=1, keepdims=True)
    multipliers = (charges / units[:, None]).astype(np.float32)
    chosen = winners(problem.values[:, rows] - multipliers @ memberships[rows].T)
    rates = chosen[:, classes] @ parts[rows]
    distinct = np.unique(rates @ rng.random(len(classes)), return_index=True)[1]
    return multipliers[distinct].mT, scipy.spatial.KDTree(rates[distinct])
