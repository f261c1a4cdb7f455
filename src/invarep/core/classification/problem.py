"""The rows on which a rule is chosen, and what any rule does on them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy

from invarep._typing import Array
from invarep.core.chunks import TILE_ROWS, slices
from invarep.core.classification.rule import Rule

OUT_OF_REACH = 1e12
"""Added to a pinned class's score, so that no multiplier or offset moves the row."""

RESOLUTION = 2e-6
"""Scores nearer than this are tied: single precision may order them either way on new rows."""


@dataclass(frozen=True)
class RuleProblem:
    """Training rows, with estimates that were made without each row's own labels.

    A group is one or more cells. Scores and decisions are held as classes by rows, the fast shape
    for a maximum over the classes.
    """

    values: Array  # (rows, classes): the expected gain from predicting each class, from 0 to 1
    memberships: Array  # (rows, cells), float32: P(cell | x) / P(cell)
    weights: Array  # (rows,), adding up to 1
    fingerprints: Array  # (rows,)
    recurs: Array  # (rows,): whether new rows will have exactly these features
    averages: Any  # sparse (groups, rows): the mean over a group's true members
    pooling: Any  # sparse (groups, cells): each cell's part of the group
    shares: Array  # (groups,): P(group)
    n_rows: float  # effective
    favorable: int
    selection_rate: float | None = None

    def merged(self) -> Self:
        """With one row for each kind that recurs, so that rounding cannot split a kind."""
        if not self.recurs.any():
            return self
        n = len(self.weights)
        kinds = np.unique(self.fingerprints, return_inverse=True)[1]
        keys = np.where(self.recurs, kinds, n + np.arange(n))
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        merge = scipy.sparse.csr_array((np.ones(n), (np.arange(n), places)))
        return replace(
            self,
            values=self.values[first],
            memberships=self.memberships[first],
            weights=self.weights @ merge,
            fingerprints=self.fingerprints[first],
            recurs=self.recurs[first],
            averages=self.averages @ merge,
        )

    def scores(self, rule: Rule) -> Array:
        scores = self._values + rule.offsets[:, None]
        moved = np.flatnonzero(rule.multipliers.any(axis=0))
        scores[moved] -= (self.memberships @ rule.multipliers[:, moved].astype(np.float32)).T
        rows, classes = rule.pins(self.fingerprints)
        scores[classes, rows] += OUT_OF_REACH
        return scores

    def decisions(self, rule: Rule) -> Array:
        """One True in each column. The other methods also take probabilities in this shape."""
        scores = self.scores(rule)
        winners = scores == scores.max(axis=0)
        if np.count_nonzero(winners) == scores.shape[1]:
            return winners
        return scores.argmax(axis=0) == np.arange(len(scores))[:, None]  # slower, but breaks ties

    def value(self, decisions: Array) -> float:
        return float(np.sum(decisions * self._values, axis=0) @ self.weights)

    def selected(self, decisions: Array) -> float:
        return float(decisions[self.favorable] @ self.weights)

    def rates(self, decisions: Array, classes: Array) -> Array:
        """(groups, classes): what the groups' true members receive."""
        return self.averages @ decisions[classes].T.astype(np.float64)

    def estimated_rates(self, decisions: Array, classes: Array) -> Array:
        """The same, with each row counted by its memberships."""
        return self.pooled((decisions[classes] * self._weights) @ self.memberships)

    def pooled(self, cell_rates: Array) -> Array:
        """From (classes, cells) to (groups, classes)."""
        return self._pooling @ cell_rates.T

    def multipliers(self, prices: Array) -> Array:
        """From a price on each group's estimated rate to a multiplier for each cell."""
        return self._unpooling @ prices

    @cached_property
    def unconstrained(self) -> Rule:
        n_cells, n_classes = self.memberships.shape[1], self.values.shape[1]
        return self.at_selection_rate(Rule(np.zeros((n_cells, n_classes)), np.zeros(n_classes)))

    def unconstrained_like(self, rule: Rule) -> Rule:
        """With the same pins."""
        free = self.unconstrained
        return self.at_selection_rate(
            replace(rule, multipliers=free.multipliers, offsets=free.offsets)
        )

    def constant(self, label: int) -> Rule:
        offsets = np.where(np.arange(self.values.shape[1]) == label, 1.01, 0)
        return Rule(np.zeros_like(self.unconstrained.multipliers), offsets)

    @cached_property
    def constant_values(self) -> Array:
        """(classes,): the value of predicting one class for every row."""
        return self.weights @ self.values

    @cached_property
    def scale(self) -> float:
        """The unit of values: 1, unless class weights shrink them."""
        return float(self.constant_values.sum())

    @cached_property
    def spreads(self) -> Array:
        """(groups,): the variance of the memberships, which is 0 for a group that x cannot see."""
        spreads = np.zeros(len(self.shares))
        for rows in slices(len(self.weights), 4 * TILE_ROWS):
            spreads += (self._pooling @ self.memberships[rows].T - 1) ** 2 @ self.weights[rows]
        return spreads

    @cached_property
    def influence(self) -> Array:
        """(rows,): how far a change in a row's decision moves the estimated rates."""
        squares = np.einsum("ij,ij->i", self.memberships, self.memberships)
        return self.weights * np.sqrt(1 + squares)

    def at_selection_rate(self, rule: Rule) -> Rule:
        if self.selection_rate is None:
            return rule
        return next(self.shifted(rule, self.favorable, np.array([self.selection_rate])))

    def shifted(self, rule: Rule, label: int, shares: Array) -> Iterator[Rule]:
        """Move one class's offset until it gets these shares of the rows, or as ties allow."""
        scores = self.scores(rule)
        deficits = np.delete(scores, label, axis=0).max(axis=0) - scores[label]
        free = np.abs(deficits) < OUT_OF_REACH / 2
        ends = deficits[free].min(initial=0) - 1, deficits[free].max(initial=0) + 1
        order = np.flatnonzero(free)[np.argsort(deficits[free])]
        levels = np.concatenate([ends[:1], deficits[order], ends[1:]])
        reached = np.cumsum(np.append(self.weights @ (~free & (deficits < 0)), self.weights[order]))
        possible = np.flatnonzero(np.diff(np.round(levels / RESOLUTION)))
        cuts, reached = (levels[possible] + levels[possible + 1]) / 2, reached[possible]
        for share in shares:
            cut = cuts[np.abs(reached - share).argmin()]
            yield replace(rule, offsets=rule.offsets + cut * (np.arange(len(scores)) == label))

    @cached_property
    def _values(self) -> Array:
        return np.ascontiguousarray(self.values.T, np.float64)

    @cached_property
    def _weights(self) -> Array:
        return self.weights.astype(np.float32)

    @cached_property
    def _pooling(self) -> Any:
        """Scaled so that a constant rule's estimated rates are exact."""
        means = self.pooling @ (self._weights @ self.memberships)
        return scipy.sparse.diags_array(1 / means) @ self.pooling

    @cached_property
    def _unpooling(self) -> Any:
        return self._pooling.T.tocsr()
