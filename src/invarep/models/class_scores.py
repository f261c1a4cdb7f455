"""Estimates of P(y | x) and of P(cell | x), which is all that a budgeted rule looks at."""

from dataclasses import dataclass

import numpy as np

from invarep._errors import InputError, listing
from invarep._typing import Array
from invarep.core.calibration import Calibration
from invarep.data.schema import Encoded


@dataclass(frozen=True)
class BaseScore:
    """The caller's own probabilities, in columns of X."""

    places: Array  # among the numeric columns
    reversed: bool  # whether a single column is the probability of the first class

    def read(self, x: Encoded) -> Array:
        p = x.numbers[:, self.places].astype(np.float64)
        if bad := np.count_nonzero(~((p >= 0) & (p <= 1)).all(axis=1)):
            names = [x.schema.numeric_names[place] for place in self.places]
            raise InputError(
                f"The base score {listing(names)} is missing or outside 0 to 1 in {bad:,} rows. "
                "Give a probability for every row."
            )
        if p.shape[1] > 1:
            return p
        return np.hstack([p, 1 - p] if self.reversed else [1 - p, p])


@dataclass(frozen=True)
class ClassScores:
    """From ridge estimates of the raw label columns to the inputs of a `Rule`."""

    classes: Calibration
    cells: Calibration
    base: BaseScore | None
    gains: Array  # (classes,): the class weights, at most 1
    constrained: Array  # (conditions, groups)
    shares: Array  # (constrained cells,): P(cell)

    def __call__(self, ridge: Array, x: Encoded) -> tuple[Array, Array]:
        """Return the values (rows, classes) and the memberships (rows, constrained cells)."""
        n_classes = len(self.gains)
        p = self.classes(ridge[:, :n_classes]) if self.base is None else self.base.read(x)
        cells = self.cells(ridge[:, n_classes:]).reshape(len(p), *self.constrained.shape)
        if self.base and cells.shape[1] > 1:  # P(y, s | x) = P(s | y, x) times the caller's score
            cells *= (p / cells.sum(axis=2))[..., None]
        return p * self.gains, cells[:, self.constrained] / self.shares
