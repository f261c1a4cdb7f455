"""What a smooth rule does as its prices move, judged from a sample of the rows near its boundary.

Rows far from the boundary keep their class, so a few stand for many. The sample only tells how the
rates change: at the starting rule they are exact.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from invarep._typing import Array
from invarep.core.classification.problem import RuleProblem

FEWEST_SAMPLED, SAMPLED_FOR_A_RATE = 6_000, 40


@dataclass(frozen=True)
class Boundary:
    problem: RuleProblem
    classes: Array
    logits: Array  # (classes, rows), and 0 for each row's best class
    memberships: Array
    weights: Array
    rates_left: Array | float = 0  # what a sample misses of the starting rule's rates
    selected_left: float = 0

    @classmethod
    def of(cls, problem: RuleProblem, classes: Array, logits: Array) -> Self:
        return cls(problem, classes, logits, problem.memberships, problem.weights)

    def sampled(self) -> Self:
        """Itself, if the rows are few."""
        problem, logits = self.problem, self.logits
        size = max(FEWEST_SAMPLED, SAMPLED_FOR_A_RATE * len(problem.shares) * len(self.classes))
        if len(self.weights) < 2 * size:
            return self
        runners_up = np.where(logits < 0, logits, -np.inf).max(axis=0)
        runners_up[np.count_nonzero(logits == 0, axis=0) > 1] = 0
        importance = problem.influence / (1 - runners_up)
        chances = np.minimum(importance * (size / importance.sum()), 1)
        rows = np.flatnonzero(np.diff(np.cumsum(chances) // 1, prepend=0))  # systematic sampling
        sample = replace(
            self,
            logits=logits[:, rows].copy(),
            memberships=self.memberships[rows],
            weights=self.weights[rows] / chances[rows],
        )
        _, rates, selected = self._measured(logits.copy())
        _, own_rates, own_selected = sample._measured(sample.logits.copy())
        return replace(sample, rates_left=rates - own_rates, selected_left=selected - own_selected)

    def moved(self, prices: Array, offset: float) -> tuple[float, Array, float]:
        """Return the mean logsumexp, the estimated rates and the selection rate.

        The prices are changes, and the offset is the favourable class's. Both are in logits.
        """
        logits, change = self.logits.copy(), self.problem.multipliers(prices).astype(np.float32)
        logits[self.classes] -= (self.memberships @ change).T
        logits[self.problem.favorable] += np.float32(offset)
        total, rates, selected = self._measured(logits)
        total += offset * self.selected_left - np.sum(prices * self.rates_left)
        return total, rates + self.rates_left, selected + self.selected_left

    def _measured(self, logits: Array) -> tuple[float, Array, float]:
        soft, totals = softmax(logits)
        weighted = soft[self.classes] * self.weights.astype(np.float32)
        rates = self.problem.pooled(weighted @ self.memberships)
        return float(totals @ self.weights), rates, soft[self.problem.favorable] @ self.weights


def softmax(logits: Array) -> tuple[Array, Array]:
    """Return the softmax over the classes, in place, and the logsumexp."""
    top = logits.max(axis=0)
    logits -= top
    np.exp(np.maximum(logits, -30, out=logits), out=logits)  # denormal numbers would be slow
    total = logits.sum(axis=0)
    logits /= total
    return logits, top + np.log(total)
