"""What a classifier's rule is chosen on: the training rows, and what any rule does with them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy

from invarep._typing import Array

RESOLUTION = 2e-6
"""Scores nearer than this are tied: single precision may order them either way on new rows."""

CLUSTERS = 512
"""So many stand for all the rows to about 0.003 in a rate, where a sample would be 0.02 out."""


@dataclass(frozen=True)
class RuleProblem:
    """Training rows, with estimates that were made without each row's own labels.

    A rule is a multiplier for each cell and class, and `rules` may stack several. The last cell
    holds everyone, so its multipliers are offsets. All rows of a kind, which have equal features,
    are merged into one.
    """

    values: Array  # (classes, rows): the expected gain from predicting each class, from 0 to 1
    memberships: Array  # (rows, cells), float32: P(cell | x) / P(cell)
    weights: Array  # (rows,), adding up to 1
    averages: Any  # sparse (cells, rows): the mean over a cell's true members
    pooling: Any  # sparse (groups, cells): each cell's part of a compared group
    shares: Array  # (groups,): P(group)
    kinds: Array  # the rows that stand for a kind, and are a noticeable part of some cell
    grades: Array  # (2, pairs): places among those. The first may be selected only if both are
    favorable: int
    n_rows: float  # effective

    def scores(self, rules: Array) -> Array:
        """(..., classes, rows): the largest wins."""
        charges = rules.mT.astype(np.float32).reshape(-1, rules.shape[-2]) @ self.memberships.T
        return self.values - charges.reshape(rules.shape[:-2] + self.values.shape)

    def value(self, decisions: Array) -> float:
        """Decisions are (classes, rows), with one True in each column, or else probabilities."""
        return float(np.vdot(decisions, self.gains))

    def rates(self, decisions: Array) -> Array:
        """(cells, classes): what the cells' true members receive."""
        return np.array([self.averages @ own for own in decisions]).T

    def faults(self, rules: Array, scores: Array) -> Array:
        """Count the kinds that rounding would decide, and the grades that are out of order.

        The rules' `scores` for each row may be out by a constant.
        """
        scores = scores.take(self.kinds, axis=-1)
        size = 1 + np.abs(rules).max(axis=-1, keepdims=True).sum(axis=-2, keepdims=True)
        may_win = scores >= scores.max(axis=-2, keepdims=True) - RESOLUTION * size
        worse, better = (may_win[..., self.favorable, places] for places in self.grades)
        return may_win.sum(axis=(-2, -1)) - len(self.kinds) + (worse > better).sum(axis=-1)

    def offset(self, label: int, amount: float) -> Array:
        """The multipliers that add so much to one class's score."""
        multipliers = np.zeros((self.memberships.shape[1], len(self.values)))
        multipliers[-1, label] = -amount
        return multipliers

    def constant(self, label: int) -> Array:
        return self.offset(label, 1.01 * self.values.max())

    def deficits(self, rules: Array, label: int) -> Array:
        """(..., rows): how far one class's score is below the best of the others."""
        scores = self.scores(rules)
        return np.delete(scores, label, axis=-2).max(axis=-2) - scores[..., label, :]

    def shifted(self, rules: Array, label: int, shares: Array | float) -> Array:
        """With one offset moved until the class gets these shares of the rows, as ties allow.

        A stack of rules and some shares are broadcast against each other.
        """
        deficits, parts = self.deficits(rules, label), self.weights.astype(np.float64)
        levels, reached = np.sort(deficits), np.cumsum(parts[np.argsort(deficits)], axis=1)
        levels = np.hstack([levels[:, :1] - 1, levels, levels[:, -1:] + 1])
        misses = np.hstack([0 * reached[:, :1], reached]) - np.reshape(shares, (-1, 1))
        is_tied = np.diff(np.round(levels / RESOLUTION)) == 0
        beside = (np.abs(misses) + is_tied).argmin(axis=1, keepdims=True) + np.arange(2)
        cuts = np.take_along_axis(levels, beside, axis=1).mean(axis=1)
        return rules + np.multiply.outer(cuts, self.offset(label, 1))

    @cached_property
    def coarse(self) -> Self:
        """In single precision, with the rows that are in no kind merged with their neighbours."""
        n_rows, n_kinds = len(self.weights), len(self.kinds)
        others = np.setdiff1d(np.arange(n_rows), self.kinds)
        if len(others) > CLUSTERS:
            like_values = self.memberships / np.sqrt(10 * (1 + self.spreads.sum()))
            points = np.hstack([self.values.T, like_values])[others]
            others = others[scipy.spatial.KDTree(points, len(others) // CLUSTERS).indices]
        places = np.empty(n_rows, int)
        places[self.kinds] = np.arange(n_kinds)
        places[others] = n_kinds + np.arange(len(others)) // (len(others) // CLUSTERS + 1)
        merge = scipy.sparse.csr_array((np.ones(n_rows), places, np.arange(n_rows + 1)))
        weights = self.weights @ merge
        means = (merge * self.weights[:, None] / weights).T
        return replace(
            self,
            values=(means @ self.values.T).T.astype(np.float32, order="C"),
            memberships=(means @ self.memberships).astype(np.float32),
            weights=weights.astype(np.float32),
            averages=self.averages @ merge,
            kinds=np.arange(n_kinds),
        )

    @cached_property
    def constant_value(self) -> float:
        """Of the best rule that gives all rows one class."""
        return float(np.max(self.values @ self.weights))

    @cached_property
    def influence(self) -> Array:
        """(rows,): how far a change in a row's decision moves the estimated rates."""
        return self.weights * np.sqrt(np.einsum("ij,ij->i", self.memberships, self.memberships))

    @cached_property
    def spreads(self) -> Array:
        """(cells,): the variance of the memberships, which is 0 for a cell that x cannot see."""
        squares = np.einsum("i,ij,ij->j", self.weights.astype(np.float32), *2 * [self.memberships])
        return np.maximum(squares - 1, 0).astype(np.float64)

    @cached_property
    def gains(self) -> Array:
        return self.values * self.weights


def winners(scores: Array) -> Array:
    """Mark the first of the best classes, along the axis before the last."""
    best = scores == scores.max(axis=-2, keepdims=True)
    if np.count_nonzero(best) * best.shape[-2] == best.size:
        return best
    return best & (np.cumsum(best, axis=-2) == 1)  # slower, but breaks ties
