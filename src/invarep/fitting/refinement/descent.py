"""One descent under an ever heavier penalty, of which every tau is a stop."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from invarep._typing import Array
from invarep.core.refinement.refinement import Iterate, Refinement

STAGES = 16


def stage_weights(heaviest: float) -> Array:
    """Rising gently, to stay out of poor local optima. Under a weight of 1, means suffice."""
    return np.geomspace(min(1, heaviest / 4), heaviest, STAGES) if heaviest else np.ones(0)


class Descent:
    """It is followed only as far as asked, and ends at the first stage that `is_enough`."""

    def __init__(
        self,
        refinement: Refinement,
        weights: Array,
        width: int,
        rng: np.random.Generator,
        is_enough: Callable[[Iterate], bool] = lambda point: False,
    ) -> None:
        self.refinement, self.weights, self.width = refinement, weights, width
        self._passed: list[Iterate] = []
        self._ahead = self._stages(rng, is_enough)

    def towards(self, weight: float) -> tuple[float, Iterate]:
        """Return the last stage at or below this weight: its own weight, and its point."""
        count = int(np.searchsorted(self.weights, weight, side="right"))
        if count == 0:
            return weight, self.refinement.closed_form(weight, self.width)
        while len(self._passed) < count and (point := next(self._ahead, None)):
            self._passed.append(replace(point, influence=point.influence[:0].copy()))
        stage = min(count, len(self._passed)) - 1
        return float(self.weights[stage]), self._passed[stage]

    def _stages(
        self, rng: np.random.Generator, is_enough: Callable[[Iterate], bool]
    ) -> Iterator[Iterate]:
        # A descent cannot drop a column, so it starts without those that could only leak.
        strictest = self.refinement.closed_form(self.weights[-1], self.width)
        if strictest.width == 0:
            yield strictest
            return
        start = self.refinement.closed_form(self.weights[0], strictest.width)
        for point in self.refinement.descend(start, self.weights, rng):
            yield point
            if is_enough(point):
                return
