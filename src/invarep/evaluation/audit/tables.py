"""From one set of predictions to the table of any partition's groups."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from invarep._typing import Array
from invarep.evaluation.audit.attributes import Attributes
from invarep.evaluation.audit.figures import (
    error_figures,
    numeric_figures,
    reference_of,
    selection_figures,
)
from invarep.evaluation.audit.group_table import ClassGroup, GroupTable, NumericGroup
from invarep.evaluation.audit.partition import Partition
from invarep.evaluation.audit.scores import AuditedScores

RARE = 0.02
"""New York City's Local Law 144 lets an auditor leave a smaller category out of the ratios."""


@dataclass(frozen=True, eq=False)
class Tabulator:
    attributes: Attributes
    predicted: Array
    scores: AuditedScores | None
    min_ratio: float
    selective: bool  # some decision has next to no outcomes

    def table(self, partition: Partition) -> GroupTable:
        cells, controls = partition.cells, self.attributes.controls
        kind: type[ClassGroup | NumericGroup]
        if partition.rows.classes:
            strata = controls.codes if controls and partition in self.attributes.shown else None
            reference, figures = selection_figures(
                partition, self.predicted, self.min_ratio, strata
            )
            figures |= error_figures(partition, self.predicted, selective=self.selective)
            kind = ClassGroup
        else:
            kind, figures = NumericGroup, numeric_figures(partition, self.predicted)
            reference = reference_of(partition, figures["mean_prediction"])
        if self.scores:
            figures |= self.scores.figures(partition, reference)
        shares = cells.counts / max(cells.counts.sum(), 1)
        figures |= {
            "name": partition.names,
            "n_rows": cells.counts,
            "status": partition.statuses,
            "n_outcomes": cells.among(partition.rows.known).counts,
            "share": shares,
            "under_two_percent": (shares < RARE) & ~partition.unknown,
        }
        rows = zip(*map(_plain, figures.values()), strict=True)
        groups: Any = tuple(kind(**dict(zip(figures, row, strict=True))) for row in rows)
        return GroupTable(
            partition.columns,
            groups,
            partition.names[reference.group] if reference else partition.reference,
            partition.reference is not None,
            int(cells.counts[partition.unknown].sum()),
            partition.within,
        )


def _plain(column: Any) -> list[Any]:
    """Python's own numbers, a tuple for each row of a matrix, and None for NaN."""
    if not isinstance(column, np.ndarray):
        return list(column)
    missing = np.isnan(column.sum(axis=1) if column.ndim > 1 else column)
    values = map(tuple, column.tolist()) if column.ndim > 1 else column.tolist()
    return [None if absent else value for value, absent in zip(values, missing, strict=True)]
