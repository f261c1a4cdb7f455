"""Estimates of P(y | x) and of P(cell | x), which is all that a budgeted rule looks at."""

from dataclasses import dataclass

import numpy as np

from invarep._errors import InputError, listing
from invarep._typing import Array
from invarep.core.calibration import Calibration
from invarep.core.chunks import BLOCK_CELLS, slices
from invarep.core.logistic import LogisticCalibration, log_odds
from invarep.data.schema import Encoded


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
                f"The base score {listing(names)} is {fault} in {bad:,} rows. "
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

    def __call__(self, raw: Array, x: Encoded) -> tuple[Array, Array]:
        """Return the values (rows, classes) and the memberships (rows, constrained cells)."""
        p = self.probabilities(raw, x)
        memberships = np.empty((len(p), len(self.shares)), raw.dtype)
        for rows in slices(len(p), BLOCK_CELLS // raw.shape[1]):
            memberships[rows] = self._memberships(raw[rows, len(self.gains) :], p[rows])
        return p * self.gains, memberships

    def probabilities(self, raw: Array, x: Encoded) -> Array:
        """P(y | x)."""
        return self.classes(raw[:, : len(self.gains)]) if self.base is None else self.base.read(x)

    def _memberships(self, raw: Array, p: Array) -> Array:
        cells = self.cells(raw)
        # Two ridge regressions on the same features agree on P(y | x). Other pairs are made to.
        if (self.base or isinstance(self.cells, LogisticCalibration)) and len(self.constrained) > 1:
            by_class = cells.reshape(len(p), *self.constrained.shape)
            cells = (by_class * (p / by_class.sum(axis=2))[..., None]).reshape(cells.shape)
        return cells.T[self.constrained.ravel()].T / self.shares
