"""Fitted encoders."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from invarep._errors import Argument, warn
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

    def at(self, tau: float, n_components: int | float | None) -> Self:
        eigenvalues, coefficients = self.spectrum.solve(tau, n_components)
        if len(eigenvalues) == 0:
            warn(
                "At ",
                Argument("tau", tau),
                " no function of X depends on the target enough to pay for its dependence on the "
                "sensitive attribute, so z is one column of zeros. Lower ",
                Argument("tau"),
                ", or add features that bear on the target.",
            )
            eigenvalues, coefficients = np.zeros(1), np.zeros((len(coefficients), 1))
        projection = replace(self.projection, coefficients=coefficients)
        return replace(self, projection=projection, eigenvalues=eigenvalues)


@dataclass(frozen=True)
class Refined(KernelEncoding):
    spacing: float  # of the grid that z is rounded to, or 0
    leakage: Leakage = NOT_MEASURED  # as in a file of format 1

    def __call__(self, x: Encoded) -> Array:
        return rounded(self.projection(x), self.spacing)


def rounded(z: Array, spacing: float) -> Array:
    return np.round(z / spacing) * spacing + 0.0 if spacing else z  # adding 0 clears -0
