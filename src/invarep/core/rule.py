"""The most valuable deterministic rule whose groups' rates stay within a budget.

Under linear constraints on rates, the best rule predicts the class k with the largest

    value_k(x) - sum over cells c of multiplier[c, k] * P(c | x) / P(c)

where a cell is a group, or a group within a true class. The multipliers are set from the rates
that the true groups receive, so errors in P(c | x) cost accuracy and do not break the budget.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from invarep._typing import Array
from invarep.core.multipliers import settle, shrink

SOFT_SHARES = (0.2, 0.05, 0.015)
"""The argmax is smoothed over this share of the rows nearest the boundary, stage by stage."""

SHARP_SHARES = (0.005, 0.0015, 0.0005)
"""Further stages, for a rule that misses once it is made hard.

A multiplier that nearly cancels a cell's values crowds that whole cell against the boundary.
"""

NOISE_ALLOWANCE = 1.75
"""Standard errors by which a cell's rate may miss, if only an excessive multiplier moves it.

Where the features say little of a group, its rate differs from the others' mostly by sampling
noise. Chasing that would cost much accuracy and gain nothing on new rows.
"""

ROUNDING_ALLOWANCE = 0.25
"""Standard errors by which a rate may move when the smoothed rule is made hard."""


@dataclass(frozen=True)
class Rule:
    multipliers: Array  # (cells, classes)
    offsets: Array  # (classes,)

    def scores(self, values: Array, memberships: Array) -> Array:
        """Rows by classes; the largest wins."""
        return values - memberships @ self.multipliers + self.offsets


@dataclass(frozen=True)
class RuleProblem:
    """Training rows, with estimates that were made without each row's own labels."""

    values: Array  # (rows, classes): the expected gain from predicting each class
    memberships: Array  # (rows, cells): P(cell | x) / P(cell)
    cells: Array  # (rows,): the true cell, or -1 for a row outside the constraint
    weights: Array  # (rows,), adding up to 1
    sizes: Array  # (cells,): effective numbers of rows
    conditions: Array  # (cells,): cells with the same number are compared with each other
    watched: Array  # the classes whose rates are compared
    favorable: int
    selection_rate: float | None

    def solve(self, budget: float | None) -> Rule:
        """The best rule found within the budget. It may be constant, which is always within it."""
        if budget is None or self.meets(self.unconstrained, budget):
            return self.unconstrained
        tried = [self.unconstrained]
        for rule in self._tightening(budget):
            if self.meets(rule, budget):
                break
            tried.append(rule)
        is_useful = self.selection_rate or self.value(rule) > self.value(self.constant)
        if len(tried) == 1 and is_useful:
            return rule
        # Many rows with equal features change sides together, so search around what was found.
        nearby = (shifted for found in [*tried, rule] for shifted in self._shifts(found))
        allowed = [shifted for shifted in nearby if self.meets(shifted, budget)]
        if self.meets(rule, budget, 2 * ROUNDING_ALLOWANCE):  # it cannot be aimed any lower
            allowed.insert(0, rule)
        return max([self.constant, *allowed], key=self._merit)

    @cached_property
    def unconstrained(self) -> Rule:
        n_cells, n_classes = len(self.sizes), self.values.shape[1]
        return self._at_selection_rate(Rule(np.zeros((n_cells, n_classes)), np.zeros(n_classes)))

    @cached_property
    def constant(self) -> Rule:
        best = np.argmax(self.weights @ self.values)
        offsets = np.where(np.arange(self.values.shape[1]) == best, 1.01, 0)  # values lie in [0, 1]
        return Rule(np.zeros_like(self.unconstrained.multipliers), offsets)

    def value(self, rule: Rule) -> float:
        return float(np.sum(self._choices(rule) * self._values, axis=0) @ self.weights)

    def selected(self, rule: Rule) -> float:
        return float(self._choices(rule)[self.favorable] @ self.weights)

    def gap(self, rule: Rule) -> float:
        return self._widest(self._rates(self._choices(rule)), 0)

    def meets(self, rule: Rule, budget: float, allowance: float = ROUNDING_ALLOWANCE) -> bool:
        rates = self._rates(self._choices(rule))
        errors = self._standard_errors(rates)
        return self._widest(rates - self._slack(rule, errors, budget), allowance * errors) <= budget

    def leeway(self, rule: Rule, budget: float) -> Array:
        """(cells,): how far each cell's rate was let stray, since it may be noise."""
        errors = self._standard_errors(self._rates(self._choices(rule)))
        return np.abs(self._slack(rule, errors, budget)).max(axis=1)

    def _tightening(self, budget: float) -> Iterator[Rule]:
        """The solution of the smoothed problem, then sharper ones, then ever smaller budgets."""
        rule = self.unconstrained
        for share in SOFT_SHARES:
            rule = self._smoothed(rule, budget, share)
        yield self._at_selection_rate(rule)
        sharper = rule
        for share in SHARP_SHARES:
            sharper = self._smoothed(sharper, budget, share)
            yield self._at_selection_rate(sharper)
        for part in (0.9, 0.7, 0.4, 0):
            rule = self._smoothed(rule, part * budget, SOFT_SHARES[-1])
            yield self._at_selection_rate(rule)

    def _smoothed(self, start: Rule, budget: float, share: float) -> Rule:
        """Solve with a softmax for the argmax. The last row of the unknowns holds the offsets."""
        scores = self._scores(start)
        top = scores.max(axis=0)
        margins = top - np.where(scores < top, scores, -1e3).max(axis=0)
        temperature = max(self._quantile(margins, share), share * self._least_temperature)
        errors = self._standard_errors(self._rates(self._choices(start)))

        def pull(unknowns: Array) -> Array:
            rule = Rule(unknowns[:-1], unknowns[-1])
            soft = _softmax(self._scores(rule), temperature)
            force = np.zeros_like(unknowns)
            force[:-1, self.watched] = self._rates(soft) - self._slack(rule, errors, budget)
            if self.selection_rate is not None:
                force[-1, self.favorable] = (
                    self.selection_rate - soft[self.favorable] @ self.weights
                )
            return force

        def constrain(unknowns: Array, steps: Array) -> Array:
            for cells in self._compared:
                unknowns[cells] = shrink(unknowns[cells], steps[cells], budget)
            return unknowns

        noise = errors.max(axis=1)
        stiffness = np.append(self._spreads + NOISE_ALLOWANCE * noise / self._excessive, 1)
        tolerance = 2 * share * np.append(noise, noise.min())
        unknowns = np.vstack([start.multipliers, start.offsets])
        solved = settle(pull, constrain, unknowns, 1 / stiffness[:, None], tolerance[:, None])
        return Rule(solved[:-1], solved[-1])

    def _at_selection_rate(self, rule: Rule) -> Rule:
        if self.selection_rate is None:
            return rule
        return next(self._favouring(rule, self.favorable, np.array([self.selection_rate])))

    def _shifts(self, rule: Rule) -> Iterator[Rule]:
        commonest = int(self.constant.offsets.argmax())
        return self._favouring(rule, commonest, np.linspace(0, 1, 41)[1:-1])

    def _favouring(self, rule: Rule, label: int, shares: Array) -> Iterator[Rule]:
        """Move one class's offset until it gets these shares of the rows, or as ties allow."""
        scores = rule.scores(self.values, self.memberships)
        deficits = np.delete(scores, label, axis=1).max(axis=1) - scores[:, label]
        levels, inverse = np.unique(deficits.round(6), return_inverse=True)
        cuts = np.concatenate([levels[:1] - 1, (levels[:-1] + levels[1:]) / 2, levels[-1:] + 1])
        reached = np.append(0, np.cumsum(np.bincount(inverse, self.weights)))
        for cut in cuts[np.unique(np.abs(reached - shares[:, None]).argmin(axis=1))]:
            yield Rule(rule.multipliers, rule.offsets + cut * (np.arange(scores.shape[1]) == label))

    def _merit(self, rule: Rule) -> tuple[float, float]:
        if self.selection_rate is None:
            return 0, self.value(rule)
        return -round(abs(self.selected(rule) - self.selection_rate), 2), self.value(rule)

    def _slack(self, rule: Rule, errors: Array, budget: float) -> Array:
        effort = rule.multipliers[:, self.watched] / self._excessive[:, None]
        return np.maximum(NOISE_ALLOWANCE * errors - budget / 2, 0) * np.tanh(effort**3)

    def _standard_errors(self, rates: Array) -> Array:
        variances = np.empty_like(rates)
        for cells in self._compared:
            common = np.average(rates[cells], axis=0, weights=self.sizes[cells])
            variances[cells] = common * (1 - common) + 1 / self.sizes[cells].sum()
        return np.sqrt(variances / self.sizes[:, None])

    def _widest(self, rates: Array, give: Array | float) -> float:
        low, high = rates - give, rates + give
        gaps = [(low[c].max(axis=0) - high[c].min(axis=0)).max() for c in self._compared]
        return float(max(gaps, default=0))

    def _quantile(self, values: Array, share: float) -> float:
        return float(np.quantile(values, share, weights=self.weights, method="inverted_cdf"))

    # Below, arrays are classes by rows in float32, the fast shape for an argmax over classes.

    def _scores(self, rule: Rule) -> Array:
        scores = self._values - rule.multipliers.T.astype(np.float32) @ self._memberships
        scores += rule.offsets.astype(np.float32)[:, None]
        return scores

    def _choices(self, rule: Rule) -> Array:
        scores = self._scores(rule)
        winners = scores == scores.max(axis=0)
        if np.count_nonzero(winners) == scores.shape[1]:
            return winners
        return scores.argmax(axis=0) == np.arange(len(scores))[:, None]  # slower, but breaks ties

    def _rates(self, choices: Array) -> Array:
        """(cells, watched classes)."""
        return np.column_stack([self._averages @ choices[k] for k in self.watched]).astype(float)

    @cached_property
    def _values(self) -> Array:
        return np.ascontiguousarray(self.values.T, np.float32)

    @cached_property
    def _memberships(self) -> Array:
        return np.ascontiguousarray(self.memberships.T, np.float32)

    @cached_property
    def _averages(self) -> csr_array:
        rows = np.flatnonzero(self.cells >= 0)
        cells, weights = self.cells[rows], self.weights[rows]
        entries = weights / np.bincount(cells, weights)[cells]
        return csr_array((entries, (cells, rows)), shape=(len(self.sizes), len(self.cells)))

    @cached_property
    def _compared(self) -> list[Array]:
        return [np.flatnonzero(self.conditions == number) for number in np.unique(self.conditions)]

    @cached_property
    def _levers(self) -> Array:
        """(rows, cells): how far a unit of each multiplier moves a row, against the others."""
        levers = self.memberships.copy()
        for cells in self._compared:
            levers[:, cells] -= np.average(levers[:, cells], 1, self.sizes[cells], keepdims=True)
        return levers

    @cached_property
    def _spreads(self) -> Array:
        return self.weights @ self._levers**2 + 1e-12

    @cached_property
    def _excessive(self) -> Array:
        """Multipliers that no real difference between groups should need.

        One of P(cell) flips every decision in a cell that is plain to see. A large cell that
        the features only hint at may need more, by the inverse of their correlation with it. That
        correlation is believed from two standard errors up, and fully at four.
        """
        shares = np.bincount(self.cells + 1, self.weights, len(self.sizes) + 1)[1:]
        lift = np.diag(self._averages @ self._levers) / np.sqrt(self._spreads)
        correlation = np.clip(lift * np.sqrt(shares / (1 - shares)), 1e-3, 1)
        belief = np.clip(lift * np.sqrt(self.sizes / (1 - shares)) / 2 - 1, 0, 1)
        plain = shares * (1 - shares)
        hinted = 4 * plain**2 * (1 / correlation - 1)
        return 3 * (plain + belief * hinted) * (self.weights @ self.values).sum()

    @cached_property
    def _least_temperature(self) -> float:
        """Keeps the boundary soft when many rows with equal features lie on it."""
        centred = self.values - self.weights @ self.values
        return 0.2 * float(np.sqrt(self.weights @ centred**2).max()) + 1e-5


def _softmax(scores: Array, temperature: float) -> Array:
    scores -= scores.max(axis=0)
    scores /= np.float32(temperature)
    np.exp(np.maximum(scores, -30, out=scores), out=scores)  # denormal numbers would be slow
    scores /= scores.sum(axis=0)
    return scores
