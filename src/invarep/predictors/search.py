"""The best deterministic rule where the dual does not settle on one.

Rows with equal features change sides together. The dual would split such a kind, and no rule can.
Two searches then look for other multipliers, so that the rule keeps to its formula.

- Where most rows are in no kind, they can make up for one. A dive bounds a cell's rates so that the
  kind goes wholly to one side, and solves the dual again.
- Where kinds are all there is, the rules are few and far apart. Simulated annealing tries them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from invarep._typing import Array
from invarep.criteria import UNLIMITED, Band, selection_band
from invarep.fit.dual import Multipliers
from invarep.predictors.rule import (
    HOTTEST,
    OVERHEAD,
    WORK_ON_TIES,
    Bound,
    Iterate,
    Round,
    RuleDual,
    winners,
)

DEPTH, MARGIN = 2, 0.01
"""A dive's solves, and how near to a kind's score the rows are that go along with it."""

NEAR_MISS, NEAR_MISS_ERRORS = 0.0025, 0.7
"""A rate may be this much further out, up to so many standard errors, if that gains far more."""

MISS_COSTS = 2, 6
"""For each unit beyond a rate's leeway: where the dual did not settle, and where kinds are tied."""

RETREATS = list(np.linspace(0, 1, 21)[1:-1])
"""Shares of the rows given to the best single class, on the way to a constant rule."""

CHAINS, MOST_MOVES, SAMPLED_ROWS = 64, 300, 400

STAGES = (0.2, 1), (1, 3), (3, 20), (20, 200)
"""The value that a chain is charged for each unit of excess, as it rises in each stage."""

HEAT = 0.02
"""The excess that a chain takes in its stride when a stage begins."""


class Found(NamedTuple):
    rule: Array  # (cells, classes)
    is_feasible: bool
    iterate: Iterate  # for another budget to start from
    relaxed: float = np.nan  # the value that splitting kinds would reach, if any are in the way


class Candidate(NamedTuple):
    outside: float  # 0 if it keeps the budget, the selection rate and the order of the grades
    worth: float
    rule: Array


def search_beyond(dual: RuleDual, rounds: list[Round], others: list[Array]) -> Found:
    """`others` are worth a look, such as the rule without a budget and those of other budgets."""
    last = rounds[-1]
    restart = next((r for r in rounds if r.iterate.temperature < HOTTEST / 2), last).iterate
    split = dual.split(last)
    search = _Search(dual, is_tied=bool(len(split)) or not last.is_sound)
    found = [*map(search.of_round, rounds), *map(search.of_rule, others + _retreats(dual, last))]
    if len(dual.problem.weights) <= 2 * SAMPLED_ROWS and len(dual.problem.kinds):
        found += search.annealed([now.rule for now in rounds])
        found += search.annealed([now.rule for now in rounds] + _promising(found))
    elif len(dual.problem.kinds):
        for label in np.argsort(-last.chances[:, split].sum(axis=1))[:2]:
            found += map(search.of_round, _dive(dual, last, restart, label))
        found += search.annealed(_promising(found))
    best = min(found, key=lambda candidate: (candidate.outside, -candidate.worth))
    relaxed = last.smooth_value if search.is_tied else np.nan
    return Found(best.rule, not best.outside, restart, relaxed)


def _promising(found: list[Candidate]) -> list[Array]:
    return [own.rule for own in sorted(found, key=lambda own: own.outside - own.worth)[:4]]


def _retreats(dual: RuleDual, now: Round) -> list[Array]:
    """The constant rules, and some between this one and the best of those, or the held rate."""
    problem = dual.problem
    constants = [problem.constant(label) for label in range(len(problem.values))]
    if dual.selection_rate is not None:
        return constants + problem.shifted(now.rule, problem.favorable, [dual.selection_rate])
    best = int(np.argmax(problem.values @ problem.weights))
    return constants + problem.shifted(now.rule, best, RETREATS)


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
    fair_prices: Array
    miss_cost: float

    def __call__(self, values: Array | float, rates: Array) -> tuple[Array, Array]:
        """Return how far they are outside what is acceptable, and their worth.

        A fair price reverses all of a group's decisions, so the compared classes share it.
        """
        excess, miss, outside = (np.maximum(band.excess(rates), 0) for band in self.bands)
        costs = (self.fair_prices * excess).sum(-2).mean(-1) + self.miss_cost * miss.max((-2, -1))
        return outside.sum((-2, -1)), values - costs


@dataclass(frozen=True)
class _Search:
    dual: RuleDual
    is_tied: bool  # or else a miss is the dual's, and is excused as far as chance explains it

    def judge(self, rates: Array, leeway: Array) -> _Judge:
        dual = self.dual
        aim, tolerances, errors, noise = dual.limits(rates)
        leeway = np.minimum(leeway, np.minimum(noise, self._unintended) if self.is_tied else noise)
        near_miss = np.minimum(NEAR_MISS, NEAR_MISS_ERRORS * errors) * (noise > 0)
        most = near_miss + (leeway if self.is_tied else noise)
        if dual.selection_rate is not None:
            band = selection_band(dual.selection_rate, dual.problem.n_rows)
            leeway[-1] = most[-1] = 2 * band - tolerances[-1]
        strict = aim.widened(tolerances)
        bands = strict, strict.widened(leeway), strict.widened(most)
        return _Judge(bands, dual.fair_prices, MISS_COSTS[self.is_tied])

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
        return Candidate(float(outside) + (not problem.is_sound(scores)), float(worth), rule)

    def annealed(self, starts: list[Array]) -> Iterator[Candidate]:
        chains, rng = (
            np.resize(starts, (CHAINS, *starts[0].shape)),
            np.random.default_rng(len(starts)),
        )
        problem = self.dual.problem
        for penalties in STAGES:
            chains, best = _Annealer(self, chains[0]).run(chains, penalties, rng)
            yield from map(self.of_rule, best)
            if (held := self.dual.selection_rate) is not None:
                yield self.of_rule(problem.shifted(best[0], problem.favorable, [held])[0])


class _Annealer:
    """Chains of rules, judged on the kinds and on a sample of the rows near one rule's boundary."""

    def __init__(self, search: _Search, centre: Array) -> None:
        self.dual, problem = search.dual, search.dual.problem
        scores = problem.scores(centre)
        rows, chances = self._sample(scores)
        weights = problem.weights[rows] / chances
        self.values = problem.values[:, rows].astype(np.float32)
        self.memberships = problem.memberships[rows]
        self.gains = (self.values * weights).astype(np.float32).ravel()
        true, estimated = problem.averages[:, rows].toarray(), self.memberships.T * weights
        self.parts = (self.dual.pooling @ np.where(chances < 1, estimated, true)).T.astype("f")
        self.grades = np.searchsorted(rows, problem.grades)

        decisions = winners(scores)
        rates, (own_value, own_rates, _) = self.dual.rates(decisions), self._measure(centre[None])
        self.bias = problem.value(decisions) - own_value, rates - own_rates
        selected, self.weights = decisions[problem.favorable], weights
        self.unseen_selected = selected @ problem.weights - selected[rows] @ weights
        self.judge = search.judge(rates, self.dual.leeway)

    def run(
        self, rules: Array, penalties: tuple[float, float], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return where the chains end, the leader first, and the best rules that they met."""
        cost = 2 * OVERHEAD + CHAINS * (self.values.size / 3 + 3 * self.bias[1].size)
        n_moves = int(np.clip(WORK_ON_TIES / 2 / len(STAGES) / cost, 1, MOST_MOVES))
        figures, best, records = self._figures(rules), rules.copy(), np.full(CHAINS, -np.inf)
        for count, penalty in enumerate(np.geomspace(*penalties, n_moves)):
            moved = self._at_held_rate(rules + self._moves(rng), rng)
            outside, worth, _ = (new := self._figures(moved)).T
            merits = np.where(outside > 0, -1 - outside, worth)
            better = merits > records + 1e-6
            best[better], records[better] = moved[better], merits[better]

            weights = np.array([-penalty, 0, 1])
            heat = HEAT * min(penalty, 1) * (1 - count / n_moves)
            taken = (figures - new) @ weights <= heat * rng.exponential(size=CHAINS)
            rules[taken], figures[taken] = moved[taken], new[taken]
            if count % 3 == 0:  # the worst chains start again from the best
                order = np.argsort(-figures @ weights)
                order[-CHAINS // 4 :] = order[: CHAINS // 4]
                rules, figures = rules[order], figures[order]
        return rules, best[np.argsort(-records)[:2]]

    def _moves(self, rng: np.random.Generator) -> Array:
        """Of any size: of the offsets, or of one cell's multipliers or all, turning about a row."""
        (n_rows, n_cells), n_classes = self.memberships.shape, len(self.values)
        spreads = self.dual.problem.spreads

        def some(count: int, chance_of_all: float) -> Array:
            one = rng.integers(count, size=(CHAINS, 1)) == np.arange(count)
            chosen = np.where(rng.random((CHAINS, 1)) < chance_of_all, count**-0.5, one)
            return chosen * rng.normal(size=chosen.shape)

        cells = some(n_cells, 0.15) / np.sqrt((spreads + 0.01) * (spreads + 1))
        cells[:, -1] = 0
        pivots = np.sum(cells * self.memberships[rng.integers(n_rows, size=CHAINS)], axis=1)
        cells[:, -1] = np.where(cells.any(axis=1), -pivots, 1)
        classes = some(n_classes, 0.5) * 10 ** rng.triangular(-3, -0.2, 0.4, (CHAINS, 1))
        return cells[:, :, None] * classes[:, None, :]

    def _at_held_rate(self, rules: Array, rng: np.random.Generator) -> Array:
        """With the offsets that keep any selection rate, which hardly a move would by chance."""
        problem, k = self.dual.problem, self.dual.problem.favorable
        if (held := self.dual.selection_rate) is None or len(self.weights) < 2:
            return rules
        scores = self.values - rules.mT.astype(np.float32) @ self.memberships.T
        deficits = np.delete(scores, k, axis=1).max(axis=1) - scores[:, k]
        order = np.argsort(deficits)
        reached = np.cumsum(self.weights[order], axis=1)[:, :-1] + self.unseen_selected
        wanted = held + selection_band(held, problem.n_rows) * rng.uniform(-1, 1, (CHAINS, 1))
        last = np.abs(reached - wanted).argmin(axis=1, keepdims=True)
        beside = np.take_along_axis(order, last + np.arange(2), axis=1)
        rules[:, -1, k] -= np.take_along_axis(deficits, beside, axis=1).mean(axis=1)
        return rules

    def _figures(self, rules: Array) -> Array:
        """(rules, 3): how far each is outside what is acceptable, its worth, and its value."""
        values, rates, inversions = self._measure(rules)
        values += self.bias[0]
        outside, worth = self.judge(values, rates + self.bias[1])
        return np.column_stack([outside + 0.05 * inversions, worth, values])

    def _measure(self, rules: Array) -> tuple[Array, Array, Array]:
        """Return the values, the rates, and how many grades are out of order."""
        (n_rules, n_cells, n_classes), classes = rules.shape, self.dual.constraints.classes
        charges = rules.mT.reshape(-1, n_cells).astype(np.float32) @ self.memberships.T
        chosen = winners(self.values - charges.reshape(n_rules, n_classes, -1)).astype(np.float32)
        rates = chosen[:, classes].reshape(-1, len(self.parts)) @ self.parts
        selected = chosen[:, self.dual.problem.favorable][:, self.grades]
        return (
            chosen.reshape(n_rules, -1) @ self.gains,
            rates.reshape(n_rules, len(classes), -1).mT,
            np.count_nonzero(selected[:, 0] > selected[:, 1], axis=1),
        )

    def _sample(self, scores: Array) -> tuple[Array, Array]:
        """The kinds and a systematic sample of the other rows, with the chances that they had."""
        problem = self.dual.problem
        chances = np.ones(len(problem.weights))
        if len(chances) > 2 * SAMPLED_ROWS:
            leads = np.diff(np.sort(scores, axis=0)[-2:], axis=0)[0]
            importance = problem.influence / (leads + np.quantile(leads, 0.02) + 1e-6)
            importance[problem.kinds] = 0
            chances = np.minimum(importance * SAMPLED_ROWS / (importance.sum() or 1), 1)
            chances[problem.kinds] = 1
        rows = np.flatnonzero(np.diff(np.cumsum(chances).astype(int), prepend=0) | (chances == 1))
        return rows, chances[rows]
