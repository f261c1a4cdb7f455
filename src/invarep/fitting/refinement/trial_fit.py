"""The refinement tried without some of the rows, which judge how far it needs to go."""

from functools import cached_property

import numpy as np

from invarep._limits import FEWEST_ROWS
from invarep._typing import Array
from invarep.core.refinement.independence_test import IndependenceTest
from invarep.core.refinement.refinement import Iterate
from invarep.fitting.held_out import held_out_rows
from invarep.fitting.refinement.descent import Descent
from invarep.fitting.refinement.refiner import Refiner, hsic_of, strata_of

BY_CHANCE = 2.6
"""The z-score that independent rows stay below, 19 times in 20."""

FEWEST_SUBJECTS = 100
"""With fewer, much dependence would pass for chance. The descent then goes all the way."""


class TrialFit:
    def __init__(self, refiner: Refiner, weights: Array, width: int) -> None:
        self._refiner, statistics = refiner, refiner.statistics
        held = held_out_rows(statistics)
        self.held = held & (min(held.sum(), (~held).sum()) >= FEWEST_ROWS)
        self.refinement, self._unseen = refiner.refinement.without(
            self.held, hsic_of(statistics, ~self.held)
        )
        self._descent = Descent(
            self.refinement, weights, width, refiner.generator(), self._looks_independent
        )

    @cached_property
    def is_needed(self) -> bool:
        """Whether z depends on the attribute at tau = 0, where no row has shown its attribute."""
        start = self.refinement.closed_form(0, self._descent.width)
        return start.width > 0 and not self._looks_independent(start)

    def towards(self, weight: float) -> tuple[float, Iterate]:
        """Go up to this weight, or until the rows show no more dependence than chance would."""
        return self._descent.towards(weight if weight and self.is_needed else 0)

    def scores(self, point: Iterate) -> Array:
        """z for the whole sample."""
        return self._beside_held_out(self.refinement.scores(point), point)

    def _looks_independent(self, point: Iterate) -> bool:
        """The held-out rows alone miss much, so the others are tested too, each as if left out."""
        if not self._can_judge:
            return False
        z = self._beside_held_out(self.refinement.left_out_scores(point), point)
        return self._test.z_score(z) < BY_CHANCE

    def _beside_held_out(self, fitted: Array, point: Iterate) -> Array:
        z = np.empty((len(self.held), point.width))
        z[~self.held], z[self.held] = fitted, self._unseen @ point.directions
        return z

    @cached_property
    def _can_judge(self) -> bool:
        statistics = self._refiner.statistics
        subjects = np.unique(statistics.sample.subjects[strata_of(statistics) >= 0])
        return bool(self.held.any()) and len(subjects) >= FEWEST_SUBJECTS

    @cached_property
    def _test(self) -> IndependenceTest:
        statistics, hsic = self._refiner.statistics, self._refiner.refinement.hsic
        subjects, seed = statistics.sample.subjects, statistics.plan.settings.seed
        return IndependenceTest.of(hsic, strata_of(statistics), subjects, seed)
