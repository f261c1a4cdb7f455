"""The groups of one attribute, or of an intersection, and which of them are large enough."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Literal, Self, TypeAlias

import numpy as np

from invarep._typing import Array, Label
from invarep.criteria import Criterion
from invarep.evaluation.audit.rows import AuditedRows
from invarep.metrics.cells import Cells
from invarep.metrics.mixture import Mixture
from invarep.metrics.strata import Stratum

Status: TypeAlias = Literal["compared", "small", "unknown"]


@dataclass(frozen=True, eq=False)
class Partition:
    rows: AuditedRows
    cells: Cells | Mixture  # no group is empty
    columns: tuple[str, ...]
    names: list[str]
    unknown: Array  # (n_groups,): some column is missing
    min_size: int
    reference: str | None = None  # as the caller named it
    within: str | None = None  # the value of the control features that all its rows have
    training_sizes: Array | None = None  # as `class_sizes`, of other rows that decide instead

    @property
    def codes(self) -> Array:
        """Each row's group."""
        assert isinstance(self.cells, Cells)
        return self.cells.groups

    @property
    def counted_rows(self) -> str:
        return "rows" if self.training_sizes is None else "training rows"

    @cached_property
    def class_sizes(self) -> Array:
        """(n_classes + 1, n_groups): the rows of each class, and last those with none."""
        if self.training_sizes is not None:
            return self.training_sizes
        return class_sizes(self.cells, self.rows.codes, len(self.rows.classes))

    @cached_property
    def compared(self) -> Array:
        return (self.class_sizes.sum(axis=0) >= self.min_size) & ~self.unknown

    @cached_property
    def statuses(self) -> list[Status]:
        return [
            "unknown" if unknown else "compared" if compared else "small"
            for unknown, compared in zip(self.unknown, self.compared, strict=True)
        ]

    @cached_property
    def small_classes(self) -> list[tuple[Label, ...]]:
        """For each group, the true classes of which it has too few rows to compare."""
        sizes = self.class_sizes[:-1]
        small = (sizes < self.min_size) & sizes.any(axis=1, keepdims=True)
        return [tuple(compress(self.rows.classes, column)) for column in small.T]

    def inside(self, rows: Array, name: str) -> Self:
        """The same groups among the marked rows."""
        cells = self.cells.among(rows)
        present = cells.counts > 0
        names, unknown = list(compress(self.names, present)), self.unknown[present]
        cells = cells.only(present)
        return replace(
            self, cells=cells, names=names, unknown=unknown, within=name, training_sizes=None
        )

    def strata(self, criterion: Criterion) -> Iterator[tuple[Stratum, Array]]:
        """The criterion's strata of the known groups, each with a mask of the cells that count."""
        rows, known = self.rows, ~self.unknown
        is_favorable = np.append(rows.is_favorable, False)
        large = criterion.large_enough(self.class_sizes, is_favorable, self.min_size)
        codes = criterion.strata(rows.codes, is_favorable)
        unlabelled = self.cells.among(~rows.known & criterion.by_class)
        undecided = unlabelled if unlabelled.counts.any() else None
        wanted = criterion.strata(np.arange(len(rows.classes) or 1), is_favorable)
        for code in np.unique(wanted[wanted >= 0]):
            cells = self.cells.among(codes == code)
            if undecided or cells.counts.any():
                label = rows.classes[code] if criterion.by_class else None
                stratum = Stratum(
                    cells, self.names, self.reference, undecided, label, self.within, self.columns
                )
                yield stratum.only(known), (large[code] & (cells.totals > 0))[known]


def class_sizes(cells: Cells | Mixture, y: Array, n_classes: int) -> Array:
    return np.array([cells.among(y == code).support for code in [*range(n_classes), -1]])
