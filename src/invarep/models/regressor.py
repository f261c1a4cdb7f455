"""A fitted regressor."""

from dataclasses import dataclass

from invarep._typing import Array
from invarep.core.calibration import Calibration, CalibrationCurve
from invarep.core.projection import Projection
from invarep.core.regression.rule import RegressionRule
from invarep.data.schema import Encoded
from invarep.models.base import Model


@dataclass(frozen=True)
class Regression(Model):
    projection: Projection  # gives a raw score for the target, then one for each cell
    head: CalibrationCurve  # from the first to E[y | x]
    gap: float
    cells: Calibration | None = None  # format 1 had no scores for cells, and no rule
    rule: RegressionRule | None = None

    def __call__(self, x: Encoded) -> Array:
        return self.predict(self.projection(x))

    def predict(self, raw: Array) -> Array:
        expected = self.head(raw[:, 0])
        if self.cells is None or self.rule is None:
            return expected
        return self.rule(expected, self.cells(raw[:, 1:]))
