"""From the caller's sensitive features to the partitions that an audit shows and compares."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import polars as pl

from invarep._errors import InputError, Parameter, check_choice, listing
from invarep._limits import GROUPS
from invarep._typing import Array, ColumnType, ColumnTypes
from invarep.data.families import REFERENCE, find_reference, reference_values
from invarep.data.groups import Grouping, continuous_columns, possible_codes
from invarep.evaluation.audit.partition import Partition, class_sizes
from invarep.evaluation.audit.rows import AuditedRows
from invarep.metrics.cells import Cells, Sampling
from invarep.metrics.mixture import Mixture
from invarep.metrics.variables import MixedColumns

PROBABILITIES = Parameter("sensitive_type", "probabilities")

ROUNDING = 0.03
"""Probabilities written with two decimals add up to within this of 1."""


@dataclass(frozen=True, eq=False)
class Controls:
    """The strata, such as jobs or products, within which groups are compared."""

    columns: tuple[str, ...]
    codes: Array
    names: Sequence[str]

    @classmethod
    def of(cls, frame: pl.DataFrame) -> Self:
        """Whole numbers are taken for codes. Other numbers with many values are cut into fifths."""
        coded = possible_codes(frame, "auto")
        grouping = Grouping.of(
            frame,
            ["categorical" if c in coded else "auto" for c in frame.columns],
            "The control feature",
        )
        return cls(grouping.columns, grouping.codes(frame), grouping.names)


@dataclass(frozen=True, eq=False)
class Attributes:
    shown: Sequence[Partition]  # one for each column, and last their intersection if it is wanted
    judged: Sequence[Partition]  # those that the gaps are taken over
    coded: Sequence[str] = ()  # columns cut at their quintiles, though they may hold codes
    by_value: Sequence[Partition] = ()  # of each of those, uncut
    continuous: tuple[Array, MixedColumns] | None = None  # where all are known, and their values
    controls: Controls | None = None

    @cached_property
    def everyone(self) -> Partition:
        """All rows as one group."""
        rows = self.shown[0].rows
        cells = Cells.of(np.zeros(len(rows.y), np.intp), rows.design)
        return Partition(rows, cells, (), ["all rows"], np.zeros(1, bool), min_size=0)

    @cached_property
    def compared(self) -> Sequence[Partition]:
        """The judged partitions, split by the control features if there are any."""
        return self.within(self.judged) or self.judged

    def within(self, partitions: Sequence[Partition]) -> list[Partition]:
        if self.controls is None:
            return []
        codes, names = self.controls.codes, self.controls.names
        return [
            p.inside(codes == code, name) for p in partitions for code, name in enumerate(names)
        ]

    @classmethod
    def of(
        cls,
        s: pl.DataFrame,
        rows: AuditedRows,
        types: ColumnTypes,
        min_size: int,
        reference_group: Any,
        intersections: bool,
        training: tuple[Array, pl.DataFrame] | None,
    ) -> Self:
        """`training` holds the class codes and the attributes of the rows that decide sizes."""
        both = s if training is None else pl.concat([s, training[1]], how="vertical_relaxed")
        continuous, coded = continuous_columns(both, types), possible_codes(both, types)
        references = reference_values(tuple(s.columns), reference_group)

        def spelled(columns: Sequence[str]) -> list[ColumnType]:
            return ["continuous" if name in continuous else "categorical" for name in columns]

        def partition(
            columns: Sequence[str], types: ColumnTypes, wanted: dict[str, Any]
        ) -> Partition:
            grouping = Grouping.of(pl.DataFrame([both[name] for name in columns]), types)
            codes, others = np.split(grouping.codes(both), [s.height])
            names, reference = grouping.names, find_reference(grouping, wanted)
            cells = Cells(rows.design, np.arange(s.height), codes, len(names))
            present, sizes = cells.counts > 0, None
            if training is not None:
                deciding = Cells(
                    Sampling(np.ones(len(others))), np.arange(len(others)), others, len(names)
                )
                sizes = class_sizes(deciding, training[0], len(rows.classes))[:, present]
            return Partition(
                rows,
                cells.only(present),
                grouping.columns,
                list(compress(names, present)),
                np.array([None in key for key in grouping.keys])[present],
                min_size,
                None if reference is None else names[reference],
                training_sizes=sizes,
            )

        splits = [[name] for name in s.columns] + [s.columns] * (intersections and s.width > 1)
        shown = [partition(split, spelled(split), references) for split in splits]
        countable = [name for name in coded if both[name].n_unique() <= GROUPS.most]
        by_value = [partition([name], "categorical", {}) for name in countable]
        known, mixed = ~np.any([column.is_null().to_numpy() for column in s], axis=0), None
        if continuous and known.sum() > 1:
            mixed = (
                known,
                MixedColumns.read(s.filter(known), "sensitive_features", spelled(s.columns)),
            )
        return cls(shown, shown[-1:] if intersections else shown, coded, by_value, mixed)

    @classmethod
    def of_probabilities(
        cls, s: pl.DataFrame, rows: AuditedRows, min_size: int, reference_group: Any
    ) -> Self:
        if not rows.classes:
            raise InputError(
                PROBABILITIES,
                " needs predicted classes. Cut the predictions at a threshold, and give the "
                "numbers themselves as ",
                Parameter("scores"),
                ".",
            )
        names, probabilities = _probabilities(s)
        if reference_group is not None:
            check_choice(REFERENCE, reference_group, names)
        unknown = np.zeros(len(names), bool)
        if (missing := np.isnan(probabilities.sum(axis=1))).any():
            probabilities = np.column_stack([np.where(missing[:, None], 0, probabilities), missing])
            names, unknown = [*names, "group unknown"], np.append(unknown, True)
        if np.linalg.matrix_rank(probabilities) < len(names):
            raise InputError(
                f"The probabilities of {listing(names)} cannot tell these groups apart: some "
                "column is all 0, constant, or a multiple of another. Merge or drop it."
            )
        cells = Mixture.of(probabilities, rows.design)
        partition = Partition(rows, cells, ("group",), names, unknown, min_size, reference_group)
        return cls([partition], [partition])


def _probabilities(s: pl.DataFrame) -> tuple[list[str], Array]:
    """The groups' names, and rows that add up to 1. What they lack is one more group."""
    for column in s:
        is_number = column.dtype.is_numeric() or column.dtype == pl.Boolean
        if not (is_number and column.cast(pl.Float64).is_between(0, 1).all()):
            raise InputError(
                f"Column {column.name!r} does not hold probabilities, as ",
                PROBABILITIES,
                " needs. Give numbers from 0 to 1, not percentages or names.",
            )
    names, probabilities = s.columns, s.cast(pl.Float64).to_numpy()
    sums = probabilities.sum(axis=1)
    if (sums > 1 + ROUNDING).any():
        raise InputError(
            f"The probabilities of a row add up to as much as {np.nanmax(sums):.3g}. Give the "
            "groups of one attribute, and audit another attribute by itself."
        )
    sums = np.where(sums > 0, sums, np.nan) if s.width > 1 else sums  # all 0 marks a failed lookup
    if s.width > 1 and not (sums < 1 - ROUNDING).any():
        return names, probabilities / sums[:, None]
    rest = f"not {names[0]}" if s.width == 1 else "none of these"
    return [*names, rest], np.column_stack([probabilities, (1 - sums).clip(0)])
