"""The rows of an audit, and the partitions of them that it shows and compares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from invarep._errors import FEWEST_ROWS, GROUPS, Argument, InputError, check_choice, listing
from invarep._typing import Array, ColumnType, ColumnTypes, Label
from invarep.criteria import Criterion
from invarep.data.groups import (
    REFERENCE,
    Grouping,
    Groups,
    continuous_columns,
    families,
    possible_codes,
    reference_values,
)
from invarep.metrics.cells import Cells, Sampling
from invarep.metrics.strata import Mixture, Stratum
from invarep.metrics.variables import MixedColumns

# The rows of an audit: their outcomes, where known, and how they were sampled.

SELECTIVE = 0.1
"""A decision whose outcomes are seen less than this share as often as another's is unobserved."""


@dataclass(frozen=True, eq=False)
class AuditedRows:
    y: Array  # class codes, with -1 for no outcome; or numbers, with NaN
    classes: Sequence[Label]  # none for numbers
    favorable: int
    design: Sampling

    @cached_property
    def known(self) -> Array:
        """Marks the rows that have an outcome."""
        return self.y >= 0 if self.classes else ~np.isnan(self.y)

    @property
    def codes(self) -> Array:
        return self.y if self.classes else np.full(len(self.y), -1)

    @property
    def is_favorable(self) -> Array:
        return np.arange(len(self.classes)) == self.favorable

    def auc(self, scores: Array) -> float | None:
        """For the favourable outcome, on the rows that have an outcome; None if all are alike."""
        good, weights = self.y[self.known] == self.favorable, self.design.weights[self.known]
        if not 0 < good.sum() < len(good):
            return None
        return float(roc_auc_score(good, scores[self.known], sample_weight=weights))

    def unobserved(self, predicted: Array) -> list[Label]:
        """The decisions that have next to no outcomes, as a declined loan has none."""
        if self.known.all() or not self.classes:
            return []
        decisions = Cells.of(predicted, self.design)
        seen = decisions.means(self.known)
        unseen = (seen < SELECTIVE * np.nanmax(seen)) & (decisions.counts >= FEWEST_ROWS)
        return [self.classes[code] for code in np.flatnonzero(unseen).tolist()]


# The groups of one attribute, or of an intersection, and which of them are large enough.

Status: TypeAlias = Literal["compared", "small", "unknown"]


@dataclass(frozen=True, eq=False)
class Partition:
    rows: AuditedRows
    cells: Cells | Mixture  # no group is empty
    groups: Groups
    within: str | None = None  # the value of the control features that all its rows have
    counted_rows: str = "rows"  # or "training rows", where those decide the groups' sizes

    @property
    def codes(self) -> Array:
        """Each row's group."""
        assert isinstance(self.cells, Cells)
        return self.cells.groups

    @cached_property
    def statuses(self) -> list[Status]:
        return [
            "unknown" if unknown else "compared" if compared else "small"
            for unknown, compared in zip(self.groups.unknown, self.groups.compared, strict=True)
        ]

    @cached_property
    def small_classes(self) -> list[tuple[Label, ...]]:
        """For each group, the true classes of which it has too few rows to compare."""
        sizes = self.groups.sizes[:-1]
        small = (sizes < self.groups.min_size) & sizes.any(axis=1, keepdims=True)
        return [tuple(compress(self.rows.classes, column)) for column in small.T]

    def inside(self, rows: Array, name: str) -> Self:
        """The same groups among the marked rows."""
        cells = self.cells.among(rows)
        present = cells.counts > 0
        groups = replace(self.groups, sizes=class_sizes(cells, self.rows)).only(present)
        return type(self)(self.rows, cells.only(present), groups, within=name)

    def strata(self, criterion: Criterion) -> Iterator[tuple[Stratum, Array]]:
        """The criterion's strata of the known groups, each with a mask of the cells that count."""
        rows, groups, known = self.rows, self.groups, ~self.groups.unknown
        is_favorable = np.append(rows.is_favorable, False)
        large = groups.large_cells(criterion, rows.is_favorable)
        codes = criterion.strata(rows.codes, is_favorable)
        unlabelled = self.cells.among(~rows.known & criterion.by_class)
        undecided = unlabelled if unlabelled.counts.any() else None
        wanted = criterion.strata(np.arange(len(rows.classes) or 1), is_favorable)
        for code in np.unique(wanted[wanted >= 0]):
            cells = self.cells.among(codes == code)
            if undecided or cells.counts.any():
                label = rows.classes[code] if criterion.by_class else None
                stratum = Stratum(
                    cells,
                    groups.names,
                    groups.reference,
                    undecided,
                    label,
                    self.within,
                    groups.columns,
                )
                yield stratum.only(known), (large[code] & (cells.totals > 0))[known]


def class_sizes(cells: Cells | Mixture, rows: AuditedRows, y: Array | None = None) -> Array:
    """As `Groups.sizes`, of these rows or of others whose class codes are `y`."""
    y = rows.codes if y is None else y
    return np.array([cells.among(y == code).support for code in [*range(len(rows.classes)), -1]])


# From the caller's sensitive features to the partitions that an audit shows and compares.

PROBABILITIES = Argument("sensitive_type", "probabilities")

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
        groups = Groups.of(Grouping((), {}, ((),)), class_sizes(cells, rows), 0, {})
        return Partition(rows, cells, groups)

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
            count = len(grouping.keys)
            cells = Cells(rows.design, np.arange(s.height), codes, count)
            if training is None:
                sizes, counted = class_sizes(cells, rows), "rows"
            else:
                seen = Cells(Sampling(np.ones(len(others))), np.arange(len(others)), others, count)
                sizes, counted = class_sizes(seen, rows, training[0]), "training rows"
            groups, present = Groups.of(grouping, sizes, min_size, wanted), cells.counts > 0
            return Partition(rows, cells.only(present), groups.only(present), counted_rows=counted)

        judged = families(s.columns, intersections)
        splits = dict.fromkeys([*families(s.columns, intersections=False), *judged])
        shown = {split: partition(split, spelled(split), references) for split in splits}
        countable = [name for name in coded if both[name].n_unique() <= GROUPS.most]
        by_value = [partition([name], "categorical", {}) for name in countable]
        known, mixed = ~np.any([column.is_null().to_numpy() for column in s], axis=0), None
        if continuous and known.sum() > 1:
            mixed = (
                known,
                MixedColumns.read(s.filter(known), "sensitive_features", spelled(s.columns)),
            )
        return cls(list(shown.values()), [shown[split] for split in judged], coded, by_value, mixed)

    @classmethod
    def of_probabilities(
        cls, s: pl.DataFrame, rows: AuditedRows, min_size: int, reference_group: Any
    ) -> Self:
        if not rows.classes:
            raise InputError(
                PROBABILITIES,
                " needs predicted classes. Cut the predictions at a threshold, and give the "
                "numbers themselves as ",
                Argument("scores"),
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
        sizes = class_sizes(cells, rows)
        groups = Groups(("group",), names, unknown, sizes, min_size, reference_group)
        partition = Partition(rows, cells, groups)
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
