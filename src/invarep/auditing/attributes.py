"""The rows of an audit, their partitions into groups, and the cells that a gap is taken over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import polars as pl

from invarep._errors import FEWEST_ROWS, Argument, InputError, listing
from invarep._typing import Array, ColumnType, Label
from invarep.criteria import Criterion
from invarep.data.groups import (
    Grouping,
    Groups,
    Key,
    families,
    possible_codes,
    quintiles,
    reference_values,
)
from invarep.metrics.cells import Cells, Mixture, Sampling, shares_of
from invarep.metrics.strata import CellName, Strata, too_few_rows
from invarep.metrics.variables import MixedColumns

Status: TypeAlias = Literal["compared", "small", "unknown"]

FEWEST_SHOWN = 5
"""The figures of fewer rows are nearly those of single people, and are not sent on."""

RARE = 0.02
"""New York City's Local Law 144 lets an auditor leave a smaller category out of the ratios."""

SELECTIVE = 0.1
"""A decision whose outcomes are seen less than this share as often as another's is unobserved."""

PROBABILITIES = Argument("sensitive_type", "probabilities")

ROUNDING = 0.03
"""Probabilities written with two decimals add up to within this of 1."""


@dataclass(frozen=True, eq=False)
class AuditedRows:
    """The rows' outcomes, where those are known, and how the rows were sampled."""

    y: Array  # class codes, with -1 for no outcome; or numbers, with NaN
    classes: Sequence[Label]  # none for numbers
    favorable: int | None
    design: Sampling

    @cached_property
    def known(self) -> Array:
        """Marks the rows that have an outcome."""
        return self.y >= 0 if self.classes else ~np.isnan(self.y)

    @cached_property
    def good(self) -> Array:
        """Marks those whose outcome is the favourable one."""
        return self.y == self.favorable

    @property
    def is_favorable(self) -> Array:
        """(classes,). With no favourable class the last stands in, where either of two would do."""
        favorable = len(self.classes) - 1 if self.favorable is None else self.favorable
        return np.arange(len(self.classes)) == favorable

    def class_sizes(self, cells: Cells | Mixture) -> Array:
        """As `Groups.sizes`."""
        codes = self.y if self.classes else np.full(len(self.y), -1)
        return np.array([cells.among(codes == k).support for k in [*range(len(self.classes)), -1]])

    def auc(self, scores: Array) -> float | None:
        """For the favourable outcome, on the rows that have an outcome; None if all are alike."""
        weights, levels = self.design.weights * self.known, np.unique_inverse(scores)[1]
        good, bad = (np.bincount(levels, weights * own) for own in (self.good, ~self.good))
        pairs = good.sum() * bad.sum()
        return float(min(good @ (bad.cumsum() - bad / 2) / pairs, 1)) if pairs else None

    def bad_rates(self, cells: Cells | Mixture) -> Array:
        """(n_groups, 2): the least and the most that each share of unfavourable outcomes can be."""
        bad, missing, _ = shares_of(cells.tally(2 * self.good + ~self.known, 3)).T
        return np.column_stack([bad, bad + missing])

    def unobserved(self, predicted: Array) -> list[Label]:
        """The decisions that have next to no outcomes, as a declined loan has none."""
        if self.known.all() or not self.classes:
            return []
        decisions = Cells.of(predicted, self.design, len(self.classes))
        seen = decisions.means(self.known)
        unseen = (seen < SELECTIVE * np.nanmax(seen)) & (decisions.counts >= FEWEST_ROWS)
        return list(compress(self.classes, unseen))


@dataclass(frozen=True, eq=False)
class Controls:
    """The strata, such as jobs or products, within which groups are compared."""

    columns: tuple[str, ...]
    codes: Array
    names: Sequence[str]

    @classmethod
    def of(cls, frame: pl.DataFrame, weights: Array) -> Self:
        """Whole numbers that recur are strata as they are. Other numbers are cut into fifths."""
        edges = quintiles(frame.drop(possible_codes(frame, "auto")), "auto", weights)
        grouping = Grouping.cut(frame, edges, "The control feature")
        return cls(grouping.columns, grouping.codes(frame), grouping.names)


@dataclass(frozen=True, eq=False)
class Partition:
    """The groups of one attribute or of an intersection: over all rows, or within each stratum.

    The arrays have one entry for each cell, as `cells` and `groups` do.
    """

    rows: AuditedRows
    cells: Cells | Mixture
    groups: Groups
    strata: Array  # ascending
    within: Sequence[str | None] = (None,)  # the strata's names

    @classmethod
    def of(cls, rows: AuditedRows, cells: Cells | Mixture, groups: Groups) -> Self:
        """Of the groups that have rows."""
        places = np.flatnonzero(kept := cells.counts > 0)
        return cls(rows, cells.only(kept), groups.at(places), np.zeros_like(places))

    def split(self, controls: Controls) -> Self:
        """Where rows have nobody to be compared with, the cell that they lack is kept, empty."""
        groups, shape = self.groups, (len(controls.names), self.cells.n_groups)
        cells = self.cells.split(controls.codes, shape[0])
        kept = cells.counts.reshape(shape) > 0
        n_known = (kept & ~groups.unknown).sum(axis=1)
        if groups.reference is not None:
            kept[n_known > 0] |= self.is_reference
        else:
            kept[n_known == 1, (~kept & ~groups.unknown).argmax(axis=1)[n_known == 1]] = True
        (strata, own), cells = np.nonzero(kept), cells.only(kept.ravel())
        groups = replace(groups.at(own), sizes=self.rows.class_sizes(cells))
        return type(self)(self.rows, cells, groups, strata, controls.names)

    def cell_names(self, true_class: Label | None) -> list[CellName]:
        cells = zip(self.groups.names, self.strata, strict=True)
        return [
            CellName(name, self.groups.columns, true_class, self.within[i]) for name, i in cells
        ]

    @cached_property
    def known(self) -> Cells | Mixture:
        """The rows that have an outcome."""
        return self.cells.among(self.rows.known)

    @cached_property
    def is_reference(self) -> Array:
        return np.array([name == self.groups.reference for name in self.groups.names], bool)

    @cached_property
    def shares(self) -> Array:
        """Of their stratum's rows."""
        return self.cells.counts / np.bincount(self.strata, self.cells.counts).clip(1)[self.strata]

    @cached_property
    def may_be_highest(self) -> Array:
        """The compared groups, and the small ones that Local Law 144 counts."""
        counts, groups = self.cells.counts, self.groups
        large = groups.compared & (counts >= min(groups.min_size, FEWEST_SHOWN))
        counted = (self.shares >= RARE) & (self.cells.support >= FEWEST_SHOWN) & ~groups.unknown
        return (large | counted) & ~groups.unstated

    @cached_property
    def statuses(self) -> list[Status]:
        return [
            "unknown" if unknown else "compared" if compared else "small"
            for unknown, compared in zip(self.groups.unknown, self.groups.compared, strict=True)
        ]

    @cached_property
    def small_classes(self) -> list[tuple[Label, ...]]:
        """For each cell, the true classes of which it has too few rows to compare."""
        sizes = self.groups.sizes[:-1]
        starts = np.searchsorted(self.strata, np.arange(self.strata[-1] + 1))
        in_stratum = np.add.reduceat(sizes, starts, axis=1)[:, self.strata] > 0
        small = (sizes < self.groups.min_size) & in_stratum
        return [tuple(compress(self.rows.classes, column)) for column in small.T]


@dataclass(frozen=True, eq=False)
class Attributes:
    shown: Sequence[Partition]  # one for each column, and last their intersection if it is wanted
    judged: Sequence[Partition]  # those that the gaps are taken over
    intersections: bool = True
    continuous: tuple[Array, MixedColumns] | None = None  # where all are known, and their values
    controls: Controls | None = None
    deciding: str = "rows"  # or "training rows", where those decide which groups are large enough

    @cached_property
    def everyone(self) -> Partition:
        """All rows as one group."""
        rows = self.shown[0].rows
        cells = Cells.everyone(rows.design)
        groups = Groups.of(Grouping((), {}, ((),)), rows.class_sizes(cells), 0, {})
        return Partition.of(rows, cells, groups)

    @cached_property
    def within(self) -> dict[Partition, Partition]:
        """Each of those shown, split by the control features if there are any."""
        return {p: p.split(self.controls) for p in self.shown} if self.controls else {}

    @classmethod
    def of(
        cls,
        s: pl.DataFrame,
        rows: AuditedRows,
        edges: Mapping[str, tuple[float, ...]],
        min_size: int,
        reference_group: Any,
        intersections: bool,
        training: tuple[AuditedRows, pl.DataFrame] | None,
    ) -> Self:
        """`edges` cut the continuous columns. Any `training` rows decide the groups' sizes."""
        both = s if training is None else pl.concat([s, training[1]], how="vertical_relaxed")
        references = reference_values(tuple(s.columns), reference_group)

        def partition(columns: tuple[str, ...]) -> Partition:
            grouping = Grouping.cut(pl.DataFrame([both[name] for name in columns]), edges)
            codes, others = np.split(grouping.codes(both), [s.height])
            cells = Cells.of(codes, rows.design, len(grouping.keys))
            if training is None:
                sizes = rows.class_sizes(cells)
            else:
                seen = Cells.of(others, training[0].design, cells.n_groups)
                sizes = training[0].class_sizes(seen)
            return Partition.of(rows, cells, Groups.of(grouping, sizes, min_size, references))

        judged = families(s.columns, intersections)
        splits = dict.fromkeys([*((name,) for name in s.columns), *judged])
        shown = {split: partition(split) for split in splits}
        known, continuous = ~np.any([c.is_null().to_numpy() for c in s], axis=0), None
        if edges and known.sum() > 1:
            types: list[ColumnType] = [
                "continuous" if c in edges else "categorical" for c in s.columns
            ]
            continuous = known, MixedColumns.read(s.filter(known), "sensitive_features", types)
        deciding = "rows" if training is None else "training rows"
        partitions = [*shown.values()], [shown[columns] for columns in judged]
        return cls(*partitions, intersections or s.width == 1, continuous, deciding=deciding)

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
        keys: list[Key] = [(name,) for name in names]
        if (missing := np.isnan(probabilities.sum(axis=1))).any():
            probabilities = np.column_stack([np.where(missing[:, None], 0, probabilities), missing])
            keys.append((None,))
        if np.linalg.matrix_rank(probabilities) < len(keys):
            raise InputError(
                f"The probabilities of {listing(names)} cannot tell these groups apart: some "
                "column is all 0, constant, or a multiple of another. Merge or drop it."
            )
        cells, grouping = Mixture.of(probabilities, rows.design), Grouping(("group",), {}, (*keys,))
        references = reference_values(grouping.columns, reference_group)
        groups = Groups.of(grouping, rows.class_sizes(cells), min_size, references)
        partition = Partition(rows, cells, groups, np.zeros(len(keys), np.intp))
        return cls([partition], [partition])

    def check_comparable(self, *advice: str) -> None:
        """Stop unless some two groups are large enough, and any named reference is."""
        least, rows = self.shown[0].groups.min_size, self.deciding
        if all(partition.groups.compared.sum() < 2 for partition in self.shown):
            raise too_few_rows(least, f"{rows} to compare", *advice)
        for partition in self.judged:
            if (name := partition.groups.reference) is None:
                continue
            if not partition.groups.compared[partition.is_reference].any():
                cause = f"The reference group {name!r} has fewer than {max(least, 1):,} {rows}. "
                remedy = "Choose a larger one, or lower ", Argument("min_group_size"), "."
                raise InputError(cause, *remedy, *advice)


@dataclass(frozen=True, eq=False)
class CriterionCells:
    """The cells that one criterion's gap is taken over, and those that its interval allows for."""

    counted: Strata | None  # None if no two cells are large enough
    whole: Strata | None  # None if `counted` leaves nothing out
    small: Sequence[CellName]  # too few rows, or none
    stranded: Sequence[CellName]  # enough rows, but no cell to be compared with

    @classmethod
    def of(cls, criterion: Criterion, attributes: Attributes) -> Self:
        """As in a fit, a row that the intersections leave out counts for each attribute alone."""
        judged, shown = attributes.judged, attributes.shown
        found = cls._of(criterion, [attributes.within.get(p, p) for p in judged])
        if len(judged) < len(shown) and (found.small or judged[-1].groups.unknown.any()):
            return cls._of(criterion, [attributes.within.get(p, p) for p in shown[::-1]])
        return found

    @classmethod
    def _of(cls, criterion: Criterion, partitions: Sequence[Partition]) -> Self:
        """Cells whose reference is not large are paired with each other, but do not count."""
        rows = partitions[0].rows
        is_favorable = np.append(rows.is_favorable, False)
        by_row = criterion.strata(rows.y, is_favorable)
        wanted = np.unique(criterion.strata(np.arange(len(rows.classes) or 1), is_favorable))
        parts = [(partition, code) for partition in partitions for code in wanted[wanted >= 0]]
        kind: Any = type(partitions[0].cells)
        cells, undecided = kind.stack([p.cells.among(by_row == code) for p, code in parts]), None
        if criterion.by_class and not rows.known.all():
            undecided = kind.stack([p.cells.among(~rows.known) for p, _ in parts])
        labels = rows.classes if criterion.by_class else [None]
        names = [name for p, code in parts for name in p.cell_names(labels[code])]
        sizes = {p: p.groups.large_cells(criterion, rows.is_favorable) for p in partitions}
        large = np.concatenate([sizes[p][code] for p, code in parts]) & (cells.totals > 0)
        codes = np.concatenate([p.strata + i * len(p.within) for i, (p, _) in enumerate(parts)])
        is_reference = np.concatenate([p.is_reference for p, _ in parts])
        lacks_reference = np.bincount(codes, is_reference & ~large)[codes] > 0
        leaders = is_reference | (np.bincount(codes, is_reference & large)[codes] == 0)
        blank = ~large & (cells.counts < FEWEST_SHOWN)
        known = np.concatenate([~p.groups.unknown for p, _ in parts])
        n_rows = known * (cells.counts + (undecided.counts if undecided else 0))
        kept = known & (np.bincount(codes, n_rows)[codes] > 0)
        unstated = np.concatenate([p.groups.unstated for p, _ in parts])
        strata = Strata(cells, names, codes, leaders, blank, unstated, undecided)
        counts = kept & large & ~lacks_reference
        counts[counts] = strata.only(counts).paired
        counted = replace(strata, undecided=None).only(counts) if counts.any() else None
        whole = strata.only(kept)
        is_partial = whole.n_pairs and (whole.undecided or not counts[kept].all())
        small, stranded = (list(compress(names, kept & m)) for m in (~large, large & ~counts))
        return cls(counted, whole if is_partial else None, small, stranded)

    @property
    def is_open(self) -> bool:
        """Whether rows without an outcome may belong to its cells."""
        return bool(self.whole and self.whole.undecided)

    @property
    def uncounted(self) -> tuple[str, ...]:
        """What a gap's interval allows for, though its value does not."""
        small, stranded = (
            listing(map(str, cells), most=2) for cells in (self.small, self.stranded)
        )
        parts = {
            f"the groups with too few rows ({small})": small,
            f"those with no group to be compared with ({stranded})": stranded,
            "the rows without an outcome": self.is_open,
        }
        return tuple(filter(parts.get, parts))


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
