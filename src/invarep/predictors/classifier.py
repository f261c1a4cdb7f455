"""`FairClassifier`'s rule at any budget."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from invarep._errors import Argument, Message
from invarep._typing import Array, Data
from invarep.criteria import Constraints
from invarep.data.schema import Encoded, Features
from invarep.fit.dual import Multipliers
from invarep.fit.path import Solution
from invarep.fit.sample import GroupRates, Sample
from invarep.fit.scores import fit_class_scores
from invarep.fit.statistics import Statistics
from invarep.kernel.arrays import BLOCK_CELLS, slices
from invarep.models.classifier import BaseScore, BudgetedRule, Rule
from invarep.predictors.decisions import ClassifierPath, DecisionSettings, Performance
from invarep.predictors.problem import RuleProblem, winners
from invarep.predictors.rule import HOTTEST, Iterate, RuleDual
from invarep.predictors.search import Found, search_beyond

NOTICEABLE_PART, NOTICEABLE_ROWS = 0.01, 3
"""A kind that holds so much of a cell can keep a rule from landing on the budget."""

NOTICEABLE_COST = 0.005
"""In accuracy: what ties may cost untold."""


@dataclass(frozen=True, kw_only=True)
class RuleSettings(DecisionSettings):
    base_score: Data


class RulePath(ClassifierPath[BudgetedRule]):
    """A solve starts from those of the nearest budgets so far, and looks at all their rules."""

    settings_type = RuleSettings
    _last: tuple[Features, Callable[[BudgetedRule], Array]] | None = None

    def __init__(self, statistics: Statistics, settings: RuleSettings) -> None:
        super().__init__(statistics, settings)
        self._projection, self._gamma, self._scores, raw = fit_class_scores(
            statistics, self.gains, settings.base_score
        )
        rows = statistics.population
        p = self._scores.probabilities(raw, rows.x)
        self.groups = GroupRates(self.table, rows, p[:, self.table.favorable])
        self._problem, self._units = self._pose(raw, p)
        self._solved: list[tuple[Constraints, Found]] = []

    def selecting(self, rate: float | None) -> Self:
        other = super().selecting(rate)
        other._solved = []
        vars(other).pop("_free", None)
        return other

    def solve(self, setting: float | None) -> Solution[BudgetedRule]:
        problem, (_, free) = self._problem, self._free
        constraints = self.groups.constraints(self.settings.budget.at(setting))
        rule, reached, is_held, relaxed = self._best(constraints)
        gap, ratio, caveats = self.assess(setting, reached, free, problem.constant_value, relaxed)
        favorable = None if self.table.favorable_label is None else problem.favorable
        multipliers = rule * self._units[:, None]
        model = BudgetedRule(
            self.schema,
            self._gamma,
            self._projection,
            self._scores,
            Rule(multipliers[:-1], -multipliers[-1]),
            tuple(self.table.classes),
            favorable,
            gap,
            ratio,
        )
        caveats += tuple(self._of_ties(setting, relaxed - reached.value, gap, ratio))
        return Solution(model, caveats, None if is_held else self._refusal(setting))

    def outputs(self, X: Features) -> Callable[[BudgetedRule], Array]:
        scores, classes = self._scorer(X), np.array(self.table.classes)
        return lambda model: classes.take(np.arange(len(classes)) @ winners(scores(model)))

    def favorable_scores(self, X: Features) -> Callable[[BudgetedRule], Array]:
        scores, k = self._scorer(X), self.table.favorable
        return lambda model: (own := scores(model))[k] - np.delete(own, k, axis=0).max(axis=0)

    def _best(self, constraints: Constraints) -> tuple[Array, Performance, bool, float]:
        """Return a rule, what it does, whether it keeps a selection rate, and `Found.relaxed`."""
        rule, free = self._free
        rates, held = free.rates[:, constraints.classes], self.settings.selection_rate
        is_held = self.miss(free.selected) <= 2
        is_within = np.all(constraints.excess(rates) + constraints.margins(rates) <= 0)
        if not (is_within and is_held) and constraints.binds:
            dual = RuleDual(self._problem, constraints, rates, held)
            found = self._search(dual)
            reached = self._performance(found.rule)
            is_dear = not found.is_feasible or free.value - reached.value > dual.cost_of_noise()
            is_noise = constraints.overrun(rates, constraints.leeway(rates)).max() <= 0
            if not (is_dear and is_noise and is_held):
                return found.rule, reached, found.is_feasible, found.relaxed
        return rule, free, is_held, np.nan

    def _search(self, dual: RuleDual) -> Found:
        now, free = dual.constraints, self._free[0]

        def looser_by(other: Constraints) -> float:
            return other.bound - now.bound + now.factor - other.factor

        alike = [
            (looser_by(c), own) for c, own in self._solved if np.array_equal(c.classes, now.classes)
        ]
        start = _continued(alike) if alike else dual.cold_start(free)
        *_, last = rounds = list(dual.rounds(start))
        floor = self._problem.constant_value if dual.selection_rate is None else 0
        if last.is_optimal and last.value >= floor:
            found = Found(last.rule, True, last.value, last.iterate)
        else:
            most = min((own.worth for distance, own in alike if distance > 0), default=np.inf)
            found = search_beyond(dual, rounds, [free, *(own.rule for _, own in alike)], most)
        if found.is_feasible:
            self._solved.append((now, found))
        return found

    @cached_property
    def _free(self) -> tuple[Array, Performance]:
        """The rule without a budget, and what it does."""
        problem, rule = self._problem, self._problem.offset(0, 0)
        if (held := self.settings.selection_rate) is not None:
            (rule,) = problem.shifted(rule[None], problem.favorable, held)
        return rule, self._performance(rule)

    def _performance(self, rule: Array) -> Performance:
        problem = self._problem
        decisions = winners(problem.scores(rule))
        rates = problem.rates(decisions)
        selected = float(rates[-1, problem.favorable])
        return Performance(problem.value(decisions), selected, problem.pooling @ rates)

    def _refusal(self, setting: float | None) -> str:
        free = self._free[1]
        if self.miss(free.selected) <= 2:
            return self.conflict(setting)
        return Message(
            Argument("selection_rate", self.settings.selection_rate),
            " cannot be met, because too many rows have the same score. Ask for the nearest rate, "
            f"which is {free.selected:.3f}, or add a feature that tells them apart.",
        )

    def _of_ties(
        self, setting: float | None, cost: float, gap: float, ratio: float | None
    ) -> Iterator[str]:
        if cost > NOTICEABLE_COST:
            budget = self.settings.budget.at(setting)
            is_ratio = budget.min_ratio is not None and ratio is not None
            figure = f"ratio is {ratio:.3f}" if is_ratio else f"gap is {gap:.3f}"
            weighted = "" if self.settings.class_weight is None else "weighted "
            yield Message(
                "Many rows have the same features and must get one decision, so no rule lands on ",
                budget.parameter,
                f". This is the best one found, and its {figure}. The ties cost about "
                f"{cost:.3f} in {weighted}accuracy, which a finer score would win back.",
            )

    def _pose(self, raw: Array, p: Array) -> tuple[RuleProblem, Array]:
        """Also return what turns the problem's multipliers into those of a `Rule`."""
        rows, groups, n_cells = self.statistics.population, self.groups, len(self._scores.shares)
        first, merge = rows.merged
        averages = sparse.vstack([groups.cell_averages, rows.shares[None]], format="csr") @ merge
        averages.sort_indices()
        weights = rows.shares @ merge

        values = np.ascontiguousarray((p * self.gains)[first].T, np.float64)
        memberships = np.ones((len(first), n_cells + 1), np.float32)
        for some in slices(len(first), BLOCK_CELLS // raw.shape[1]):
            memberships[some, :-1] = self._scores.memberships(raw[first[some]], p[first[some]])
        means, scale = weights.astype(np.float32) @ memberships, np.sum(values @ weights)
        means[-1] = 1
        memberships /= means  # so that a constant rule's estimated rates are exact

        n_rows, parts = self.n_effective, averages[:-1].tocoo()
        least = NOTICEABLE_ROWS / (n_rows * groups.cell_shares[parts.row])
        kinds = np.unique(parts.col[parts.data > np.maximum(NOTICEABLE_PART, least)])
        kinds = kinds[rows.left_out[first[kinds]] == 0]
        grades = np.empty((2, 0), int)
        if len(values) == 2 and len(kinds):
            merits = p[first[kinds], self.table.favorable]
            grades = _grades(rows, first[kinds], merits, self._scores.base)
        pooling = sparse.hstack([groups.pooling, np.zeros((len(groups.shares), 1))], format="csr")
        problem = RuleProblem(
            values / scale,
            memberships,
            weights,
            averages,
            pooling,
            groups.shares,
            kinds,
            grades,
            self.table.favorable,
            n_rows,
        )
        return problem, scale / means

    def _scorer(self, X: Features) -> Callable[[BudgetedRule], Array]:
        """What gives any model's scores for these rows, as (classes, rows)."""
        if self._last is None or self._last[0] is not X:
            x = self.schema.encode(X)
            values, memberships = (part.T.copy() for part in self._scores(self._projection(x), x))
            self._last = (
                X,
                lambda m: values - m.rule.multipliers.T @ memberships + m.rule.offsets[:, None],
            )
        return self._last[1]


def _continued(solved: list[tuple[float, Found]]) -> Iterate:
    """Go on in a line from the two nearest budgets, each given by how much looser it is."""
    (distance, nearest), *further = sorted(solved, key=lambda pair: abs(pair[0]))
    multipliers, temperature = nearest.iterate
    if further and abs(distance) < 2 * abs(spacing := further[0][0] - distance):
        pairs = zip(multipliers, further[0][1].iterate.multipliers, strict=True)
        sides, centres = (own + (own - other) * distance / spacing for own, other in pairs)
        multipliers = Multipliers(sides.clip(min=0), centres)
    return Iterate(multipliers, float(np.clip(abs(distance) / 2, temperature, HOTTEST)))


def _grades(rows: Sample, firsts: Array, merits: Array, base: BaseScore | None) -> Array:
    """(2, pairs): the places of kinds that differ in nothing but merit, with the worse one first.

    Such kinds hold rows of one and the same group, in a group that the features tell apart, or else
    differ only in the caller's score.
    """
    counts = sparse.csr_array((rows.shares, (rows.kinds, rows.s.codes)))[
        rows.kinds[firsts]
    ].toarray()
    is_mixed = np.count_nonzero(counts, axis=1) > 1
    groups = counts.argmax(axis=1)
    ladders = [np.where(is_mixed @ counts[:, groups] > 0, -1 - np.arange(len(firsts)), groups)]
    if base is not None:
        others = np.delete(rows.x.numbers[firsts], base.places, axis=1)
        alike = replace(rows.x, numbers=others, codes=rows.x.codes[firsts])
        ladders.append(Encoded.fingerprints(alike))
    pairs = []
    for ladder in ladders:
        order = np.lexsort((merits, ladder))
        is_step = (np.diff(ladder[order]) == 0) & (np.diff(merits[order]) > 0)
        pairs.append(np.array([order[:-1], order[1:]])[:, is_step])
    return np.hstack(pairs)
