"""A fitted regressor."""

from dataclasses import dataclass

from invarep._typing import Array
from invarep.core.calibration import CalibrationCurve
from invarep.core.projection import Projection
from invarep.data.schema import Encoded
from invarep.models.base import Model


@dataclass(frozen=True)
class Regression(Model):
    projection: Projection
    head: CalibrationCurve
    gap: float

    def __call__(self, x: Encoded) -> Array:
        return self.head(self.projection(x)[:, 0])
