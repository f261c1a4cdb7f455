"""Fitted encoders."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from invarep._typing import Array
from invarep.data.schema import Encoded
from invarep.kernel.features import Projection
from invarep.kernel.spectrum import Spectrum
from invarep.models.base import Model
from invarep.models.leakage import NOT_MEASURED, Leakage


class Encoding(Model):
    """A model whose output is a representation."""

    @property
    @abstractmethod
    def output_names(self) -> list[str]: ...


@dataclass(frozen=True)
class KernelEncoding(Encoding):
    projection: Projection

    def __call__(self, x: Encoded) -> Array:
        return self.projection(x)

    @property
    def output_names(self) -> list[str]:
        return [f"z{i}" for i in range(self.projection.width)]


@dataclass(frozen=True)
class ClosedForm(KernelEncoding):
    """Theorem 5's encoder, with the spectrum that gives it at any other tau."""

    spectrum: Spectrum
    eigenvalues: Array


@dataclass(frozen=True)
class Refined(KernelEncoding):
    spacing: float  # of the grid that z is rounded to, or 0
    leakage: Leakage = NOT_MEASURED  # as in a file of format 1

    def __call__(self, x: Encoded) -> Array:
        return rounded(self.projection(x), self.spacing)


def rounded(z: Array, spacing: float) -> Array:
    return np.round(z / spacing) * spacing + 0.0 if spacing else z  # adding 0 clears -0
