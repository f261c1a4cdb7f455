"""Fitted encoders: linear functions of a kernel's features, or a code that those pick."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from invarep._typing import Array
from invarep.data.schema import Encoded
from invarep.kernel.arrays import BLOCK_CELLS, library, slices
from invarep.kernel.features import Projection
from invarep.kernel.spectrum import Spectrum
from invarep.models.base import Model
from invarep.models.calibration import Calibration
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
    def width(self) -> int:
        return self.projection.width

    @property
    def output_names(self) -> list[str]:
        return [f"z{i}" for i in range(self.width)]


@dataclass(frozen=True)
class ClosedForm(KernelEncoding):
    """Theorem 5's encoder, with the spectrum that gives it at any other tau."""

    spectrum: Spectrum
    eigenvalues: Array


@dataclass(frozen=True)
class Scoring:
    """Turns raw scores of classes and of cells into probabilities, and leaves the other columns."""

    classes: Calibration | None  # of the first `n_targets` columns, unless those are of numbers
    cells: Calibration | None  # of the next ones
    n_targets: int

    def __call__(self, raw: Array) -> Array:
        start = self.n_targets
        end = start + (len(self.cells.curves) if self.cells else 0)
        parts = (
            (self.classes, raw[:, :start]),
            (self.cells, raw[:, start:end]),
            (None, raw[:, end:]),
        )
        return library(raw).hstack([apply(own) if apply else own for apply, own in parts])


@dataclass(frozen=True)
class Codebook:
    """Gives a row one line of a table: the one with the largest `scores @ readers + offsets`."""

    scoring: Scoring
    readers: Array  # (scores, codes)
    offsets: Array  # (codes,)
    table: Array  # (codes, columns)
    slopes: Array  # (scores, columns): the linear map nearest to the coding, to give it a gradient

    def __call__(self, raw: Array) -> Array:
        """For arrays and tensors alike."""
        return self.table[(self.scoring(raw) @ self.readers + self.offsets).argmax(axis=1)]


@dataclass(frozen=True)
class InvariantEncoding(KernelEncoding):
    """z is the projection itself or, given a codebook, the code that the projection picks."""

    codebook: Codebook | None = None
    leakage: Leakage = NOT_MEASURED  # as in a file of format 1
    spacing: float = 0  # of a grid that z is rounded to, in a file of format 1 or 2

    def __call__(self, x: Encoded) -> Array:
        if self.codebook is None:
            z = self.projection(x)
            return np.round(z / self.spacing) * self.spacing + 0.0 if self.spacing else z  # no -0
        z = np.empty((len(x), self.width))
        for rows in slices(len(x), BLOCK_CELLS // max(self.codebook.readers.shape)):
            z[rows] = self.codebook(self.projection(x.part(rows)))
        return z

    @property
    def width(self) -> int:
        return self.codebook.table.shape[1] if self.codebook else self.projection.width
