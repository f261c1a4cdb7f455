"""A fitted classifier: scores for the classes and the groups, and the rule that decides on them.

It predicts the class k with the largest

    value_k(x) - sum over cells c of multiplier[c, k] * P(c | x) / P(c) + offset_k

where a cell is a group, or a group within a true class.
"""

from dataclasses import dataclass, field

import numpy as np

from invarep._errors import InputError, counted, listing
from invarep._typing import Array, Label
from invarep.data.schema import Encoded
from invarep.kernel.arrays import BLOCK_CELLS, slices
from invarep.kernel.features import Projection
from invarep.models.base import Model
from invarep.models.calibration import Calibration, LogisticCalibration, log_odds
from invarep.models.scorers import Scorers

LEAD = 1e-6
"""Part of the model format: by how much a pinned class's score passes the others'."""


@dataclass(frozen=True)
class Rule:
    """A file of format 2 may also pin some kinds of row to a class, by their fingerprints."""

    multipliers: Array  # (cells, classes)
    offsets: Array  # (classes,)
    pinned: Array = field(default_factory=lambda: np.empty(0, np.uint64))  # in ascending order
    pinned_classes: Array = field(default_factory=lambda: np.empty(0, np.int64))

    def scores(self, values: Array, memberships: Array) -> Array:
        """Rows by classes; the largest wins."""
        return values - memberships @ self.multipliers + self.offsets

    def pin(self, scores: Array, fingerprints: Array) -> None:
        rows = np.flatnonzero(np.isin(fingerprints, self.pinned))
        classes = self.pinned_classes[np.searchsorted(self.pinned, fingerprints[rows])]
        scores[rows, classes] = scores[rows].max(axis=1) + LEAD


@dataclass(frozen=True)
class BaseScore:
    """The caller's own scores, in columns of X."""

    places: Array  # among the numeric columns
    reversed: bool  # whether a single column rises with the first class
    calibration: Calibration | None = None  # for log-odds or points; probabilities need none

    def read(self, x: Encoded) -> Array:
        """Return a probability for each class."""
        if self.calibration:
            return self.calibration(self.raw(x))
        p = x.numbers[:, self.places].astype(np.float64)
        self._check(x, (p >= 0) & (p <= 1), "missing or outside 0 to 1", "a probability")
        if p.shape[1] > 1:
            return p
        return np.hstack([p, 1 - p] if self.reversed else [1 - p, p])

    def raw(self, x: Encoded) -> Array:
        """Return a score for each class, from columns that are not probabilities."""
        scores = x.numbers[:, self.places].astype(np.float64)
        self._check(x, np.isfinite(scores), "missing or infinite", "a score")
        return log_odds(-scores if self.reversed else scores)

    def _check(self, x: Encoded, valid: Array, fault: str, wanted: str) -> None:
        if bad := np.count_nonzero(~valid.all(axis=1)):
            names = [x.schema.numeric_names[place] for place in self.places]
            raise InputError(
                f"The base score {listing(names)} is {fault} in {counted(bad, 'row')}. "
                f"Give {wanted} for every row."
            )


@dataclass(frozen=True)
class ClassScores:
    """From raw scores, for each class and then for each cell, to the inputs of a `Rule`."""

    classes: Calibration
    cells: Calibration
    base: BaseScore | None
    gains: Array  # (classes,): the class weights, at most 1
    constrained: Array  # (conditions, groups)
    shares: Array  # (constrained cells,): P(cell)
    independence: float = 0  # how far P(class, group | x) is drawn to the product of its margins

    def __call__(self, raw: Array, x: Encoded) -> tuple[Array, Array]:
        """Return the values (rows, classes) and the memberships (rows, constrained cells)."""
        p = self.probabilities(raw, x)
        memberships = np.empty((len(p), len(self.shares)), raw.dtype)
        for rows in slices(len(p), BLOCK_CELLS // raw.shape[1]):
            memberships[rows] = self.memberships(raw[rows], p[rows])
        return p * self.gains, memberships

    def probabilities(self, raw: Array, x: Encoded) -> Array:
        """P(y | x)."""
        return self.classes(raw[:, : len(self.gains)]) if self.base is None else self.base.read(x)

    def memberships(self, raw: Array, p: Array) -> Array:
        """P(cell | x) / P(cell), given P(y | x)."""
        cells = self.cells(raw[:, len(self.gains) :])
        if self.independence:
            cells += self.independence * (self.product(cells, p) - cells)
        # Two ridge regressions on the same features agree on P(y | x). Other pairs are made to.
        if (self.base or isinstance(self.cells, LogisticCalibration)) and len(self.constrained) > 1:
            by_class = cells.reshape(len(p), *self.constrained.shape)
            cells = (by_class * (p / by_class.sum(axis=2))[..., None]).reshape(cells.shape)
        return cells.T[self.constrained.ravel()].T / self.shares

    def product(self, cells: Array, p: Array) -> Array:
        """P(class | x) P(group | x), which is far less noisy than a rare cell's own score."""
        groups = cells.reshape(len(p), *self.constrained.shape).sum(axis=1)
        return (p[:, :, None] * groups[:, None, :]).reshape(cells.shape)


HINGE_WIDTH = 1e-3
"""Part of the model format: the width of the bend that keeps scores positive and in order."""


@dataclass(frozen=True)
class BudgetedRule(Model):
    projection: Projection | Scorers  # gives the raw scores
    scores: ClassScores
    rule: Rule
    classes: tuple[Label, ...]
    favorable: int | None
    gap: float
    ratio: float | None = None  # which format 1 did not hold

    def __call__(self, x: Encoded) -> Array:
        return np.array(self.classes)[self._ruled(x).argmax(axis=1)]

    def outcome_probabilities(self, x: Encoded) -> Array:
        """P(y | x), which the rule starts from."""
        return self.scores.probabilities(self.projection(x), x)

    def probabilities(self, x: Encoded) -> Array:
        """The rule's scores, made positive and adding up to 1."""
        scores = self._ruled(x)
        scores += (1 - scores.sum(axis=1, keepdims=True)) / scores.shape[1]
        positive = scores + np.hypot(scores, HINGE_WIDTH)
        return positive / positive.sum(axis=1, keepdims=True)

    def _ruled(self, x: Encoded) -> Array:
        scores = np.empty((len(x), len(self.classes)))
        for rows in slices(len(x), BLOCK_CELLS // self.scores.constrained.size):
            part = x.part(rows)
            scores[rows] = self.rule.scores(*self.scores(self.projection(part), part))
        if len(self.rule.pinned):
            self.rule.pin(scores, x.fingerprints())
        return scores
