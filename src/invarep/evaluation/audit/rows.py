"""The rows of an audit: their outcomes, where known, and how they were sampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from invarep._limits import FEWEST_ROWS
from invarep._typing import Array, Label
from invarep.metrics.cells import Cells, Sampling

SELECTIVE = 0.1
"""A decision whose outcomes are seen less than this share as often as another's is unobserved."""


@dataclass(frozen=True, eq=False)
class AuditedRows:
    y: Array  # class codes, with -1 for no outcome; or numbers, with NaN
    classes: Sequence[Label]  # none for numbers
    favorable: int
    design: Sampling

    @cached_property
    def known(self) -> Array:
        """Marks the rows that have an outcome."""
        return self.y >= 0 if self.classes else ~np.isnan(self.y)

    @property
    def codes(self) -> Array:
        return self.y if self.classes else np.full(len(self.y), -1)

    @property
    def is_favorable(self) -> Array:
        return np.arange(len(self.classes)) == self.favorable

    def unobserved(self, predicted: Array) -> list[Label]:
        """The decisions that have next to no outcomes, as a declined loan has none."""
        if self.known.all() or not self.classes:
            return []
        decisions = Cells.of(predicted, self.design)
        seen = decisions.means(self.known)
        unseen = (seen < SELECTIVE * np.nanmax(seen)) & (decisions.counts >= FEWEST_ROWS)
        return [self.classes[code] for code in np.flatnonzero(unseen).tolist()]
