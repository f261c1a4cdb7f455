"""A fitted classifier."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from invarep._typing import Array, Label
from invarep.core.chunks import BLOCK_CELLS, slices
from invarep.core.classification.rule import Rule
from invarep.core.projection import Projection
from invarep.data.schema import Encoded
from invarep.models.base import Model
from invarep.models.class_scores import ClassScores
from invarep.models.scorers import Scorers

HINGE_WIDTH = 1e-3
"""Part of the model format: the width of the bend that keeps scores positive and in order."""

Estimates: TypeAlias = tuple[Array, Array, Array]
"""Some rows' values, memberships and fingerprints: the arguments of `Rule.scores`."""


@dataclass(frozen=True)
class BudgetedRule(Model):
    projection: Projection | Scorers  # gives the raw scores
    scores: ClassScores
    rule: Rule
    classes: tuple[Label, ...]
    favorable: int
    gap: float
    ratio: float | None = None  # which format 1 did not hold

    def __call__(self, x: Encoded) -> Array:
        return np.array(self.classes)[self._ruled(x).argmax(axis=1)]

    def estimate(self, x: Encoded) -> Estimates:
        """The part of a prediction that is the same at every budget."""
        return *self.scores(self.projection(x), x), x.fingerprints()

    def decide(self, estimates: Estimates) -> Array:
        return np.array(self.classes)[self.rule.scores(*estimates).argmax(axis=1)]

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
            scores[rows] = self.rule.scores(*self.estimate(x.part(rows)))
        return scores
