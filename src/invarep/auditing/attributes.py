"""The rows of an audit, their partitions into groups, and the cells that a gap is taken over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import polars as pl

from invarep._errors import FEWEST_ROWS, Argument, InputError, Message, counted, listing
from invarep._typing import Array, Data, Label, WeightType
from invarep.criteria import Criterion
from invarep.data.frames import as_weights
from invarep.data.groups import (
    Grouping,
    Groups,
    families,
    possible_codes,
    quintiles,
    reference_values,
)
from invarep.metrics.cells import Cells, Mixture, Sampling, shares_of
from invarep.metrics.strata import FEWEST_SHOWN, CellName, Strata
from invarep.metrics.variables import (
    MixedColumns,
    as_numbers,
    class_codes,
    partial_column,
    read_sampling,
    too_few_rows,
)

RARE = 0.02
"""New York City's Local Law 144 lets an auditor leave a smaller category out of the ratios."""

SELECTIVE = 0.1
"""A decision whose outcomes are seen less than this share as often as another's is unobserved."""

PROBABILITIES = Argument("sensitive_type", "probabilities")

ROUNDING = 0.03
"""Probabilities written with two decimals add up to within this of 1."""

WHOLE_WEIGHTS = Message(
    "The weights are whole numbers, and are measured as sampling weights. If a row stands for so "
    "many people, pass ",
    Argument("weight_type", "counts"),
    ".",
)


@dataclass(frozen=True, eq=False)
class AuditedRows:
    """The rows' attributes, their outcomes where those are known, and how they were sampled."""

    kept: Array  # marks the caller's rows of positive weight; everything else is of those rows
    s: pl.DataFrame
    y: Array  # class codes, with -1 for no outcome; or numbers, with NaN
    classes: Sequence[Label]  # all that may be predicted; none for numbers
    favorable: int | None
    design: Sampling
    notes: tuple[str, ...]  # where it is open whether the weights are counts

    @classmethod
    def read(
        cls,
        y_true: Data,
        s: pl.DataFrame,
        classes: Sequence[Label],
        favorable_label: Label | None,
        sample_weight: Data,
        weight_type: WeightType,
        subjects: Data = None,
    ) -> Self:
        kept, design = read_sampling(s.height, sample_weight, weight_type, subjects)
        y = np.full(s.height, -1 if classes else np.nan)
        if y_true is not None:
            truth = partial_column(y_true, "y_true")
            y = class_codes(truth, classes) if classes else as_numbers(truth, "y_true")
        favorable = None if favorable_label is None else classes.index(favorable_label)
        weights = as_weights(sample_weight, s.height)[kept]
        is_open = weight_type == "auto" and np.ptp(weights) > 0 and not np.any(weights % 1)
        notes = (WHOLE_WEIGHTS,) if is_open else ()
        return cls(kept, s.filter(kept), y[kept], classes, favorable, design, notes)

    @cached_property
    def known(self) -> Array:
        """Marks the rows that have an outcome."""
        return self.y >= 0 if self.classes else ~np.isnan(self.y)

    @cached_property
    def good(self) -> Array:
        """Marks those whose outcome is the favourable one."""
        return self.y == self.favorable

    @cached_property
    def is_favorable(self) -> Array:
        """(classes,). With no favourable class the last stands in, where either of two would do."""
        favorable = len(self.classes) - 1 if self.favorable is None else self.favorable
        return np.arange(len(self.classes)) == favorable

    def class_sizes(self, cells: Cells) -> Array:
        """As `Groups.sizes`."""
        codes = self.y if self.classes else np.full(len(self.y), -1)
        return np.array([cells.among(codes == k).support for k in [*range(len(self.classes)), -1]])

    def auc(self, scores: Array) -> float | None:
        """For the favourable outcome, on the rows that have an outcome; None if all are alike."""
        weights, levels = self.design.weights * self.known, np.unique_inverse(scores)[1]
        good, bad = (np.bincount(levels, weights * own) for own in (self.good, ~self.good))
        pairs = good.sum() * bad.sum()
        return float(min(good @ (bad.cumsum() - bad / 2) / pairs, 1)) if pairs else None

    def bad_rates(self, cells: Cells) -> Array:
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
class Partition:
    """The groups of one attribute or of an intersection: over all rows, or within each stratum.

    The arrays have one entry for each cell, as `cells` and `groups` do.
    """

    rows: AuditedRows
    cells: Cells
    groups: Groups
    strata: Array  # ascending
    within: Sequence[str | None] = (None,)  # the strata's names

    def split(self, codes: Array, names: Sequence[str]) -> Self:
        """Where rows have nobody to be compared with, the cell that they lack is kept, empty."""
        groups, cells = self.groups, self.cells.split(codes, len(names))
        needed = cells.counts.reshape(len(names), -1) > 0
        n_known = (needed & ~groups.unknown).sum(axis=1)
        if groups.reference is not None:
            needed[n_known > 0] |= self.is_reference
        else:
            needed[n_known == 1, (~needed & ~groups.unknown).argmax(axis=1)[n_known == 1]] = True
        # A mixture has its rows in every cell. Those that are not needed are compared with none.
        kept = needed | isinstance(cells, Mixture)
        (strata, own), cells = np.nonzero(kept), cells.only(kept.ravel())
        unknown = groups.unknown[own] | ~needed[kept]
        groups = replace(groups.at(own), unknown=unknown, sizes=self.rows.class_sizes(cells))
        return type(self)(self.rows, cells, groups, strata, names)

    def cell_names(self, true_class: Label | None) -> list[CellName]:
        columns, cells = self.groups.columns, zip(self.groups.names, self.strata, strict=True)
        return [CellName(name, columns, true_class, self.within[i]) for name, i in cells]

    @cached_property
    def known(self) -> Cells:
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
    def small_classes(self) -> list[tuple[Label, ...]]:
        """For each cell, the true classes of which it has too few rows, though its stratum has."""
        sizes = self.groups.sizes[:-1]
        occurs = np.array([np.bincount(self.strata, own)[self.strata] > 0 for own in sizes])
        small = (sizes < self.groups.min_size) & occurs
        return [tuple(compress(self.rows.classes, column)) for column in small.T]


@dataclass(frozen=True, eq=False)
class Attributes:
    """The ways to group the rows. Some two groups are large enough, and any named reference is."""

    rows: AuditedRows
    shown: Sequence[Partition]  # one for each column, and last their intersection if it is wanted
    continuous: MixedColumns | None = None  # if some are: the rows in which all are known
    deciding: str = "rows"  # or "training rows", where those decide which groups are large enough
    control_features: tuple[str, ...] = ()
    controls: Array | None = None  # each row's stratum
    within: Sequence[Partition] = ()  # those shown, split by the strata

    def __post_init__(self) -> None:
        advice = [Message(" ", note) for note in self.rows.notes]
        if all(partition.groups.compared.sum() < 2 for partition in self.shown):
            raise too_few_rows(self.min_size, f"{self.deciding} to compare", *advice)
        for partition in self.judged:
            name, compared = partition.groups.reference, partition.groups.compared
            if name is not None and not compared[partition.is_reference].any():
                least = counted(max(self.min_size, 1), self.deciding.removesuffix("s"))
                cause = f"The reference group {name!r} has fewer than {least}. "
                remedy = "Choose a larger one, or lower ", Argument("min_group_size"), "."
                raise InputError(cause, *remedy, *advice)

    @classmethod
    def of(
        cls,
        rows: AuditedRows,
        edges: Mapping[str, tuple[float, ...]],
        min_size: int,
        reference_group: Any,
        intersections: bool,
        training: AuditedRows | None = None,
    ) -> Self:
        """`edges` cut the continuous columns. Any `training` rows decide the groups' sizes."""
        s, sized = rows.s, training or rows
        both = s if training is None else pl.concat([s, training.s], how="vertical_relaxed")
        references = reference_values(tuple(s.columns), reference_group)

        def partition(columns: tuple[str, ...]) -> Partition:
            grouping = Grouping.cut(pl.DataFrame([both[name] for name in columns]), edges)
            codes, n_groups = grouping.codes(both), len(grouping.keys)
            sizes = sized.class_sizes(Cells.of(codes[-len(sized.y) :], sized.design, n_groups))
            present, own = np.unique(codes[: s.height], return_inverse=True)
            groups = Groups.of(grouping, sizes, min_size, references).at(present)
            return Partition(rows, Cells.of(own, rows.design, len(present)), groups, 0 * present)

        splits = [*((name,) for name in s.columns), *families(s.columns, intersections)]
        known, continuous = s.drop_nulls(), None
        if edges and known.height > 1:
            types: Any = ["continuous" if name in edges else "categorical" for name in s.columns]
            continuous = MixedColumns.read(known, "sensitive_features", types)
        shown = [partition(columns) for columns in dict.fromkeys(splits)]
        return cls(rows, shown, continuous, "rows" if training is None else "training rows")

    @classmethod
    def of_probabilities(cls, rows: AuditedRows, min_size: int, reference_group: Any) -> Self:
        if not rows.classes:
            raise InputError(
                PROBABILITIES,
                " needs predicted classes. Cut the predictions at a threshold, and give the "
                "numbers themselves as ",
                Argument("scores"),
                ".",
            )
        keys, probabilities = _probabilities(rows.s)
        cells = Mixture.regressing_on(probabilities, rows.design)
        grouping = Grouping(("group",), {}, tuple((key,) for key in keys))
        references = reference_values(grouping.columns, reference_group)
        groups = Groups.of(grouping, rows.class_sizes(cells), min_size, references)
        return cls(rows, [Partition(rows, cells, groups, np.zeros(len(keys), np.intp))])

    def controlling_for(self, frame: pl.DataFrame) -> Self:
        """Whole numbers that recur are strata as they are. Other numbers are cut into fifths."""
        numbers = frame.drop(possible_codes(frame, "auto"))
        edges = quintiles(numbers, "auto", self.rows.design.weights)
        grouping = Grouping.cut(frame, edges, "The control feature")
        codes, names = grouping.codes(frame), grouping.names
        within = [partition.split(codes, names) for partition in self.shown]
        return replace(self, control_features=grouping.columns, controls=codes, within=within)

    @property
    def min_size(self) -> int:
        return self.shown[0].groups.min_size

    @property
    def judged(self) -> Sequence[Partition]:
        """Those that the gaps are taken over: the intersection, or else each column."""
        return self.shown[-1:] if len(self.shown[-1].groups.columns) > 1 else self.shown

    @cached_property
    def everyone(self) -> Partition:
        """All rows as one group."""
        cells = Cells.of(np.zeros(len(self.rows.y), np.intp), self.rows.design, 1)
        groups = Groups.of(Grouping((), {}, ((),)), self.rows.class_sizes(cells), 0, {})
        return Partition(self.rows, cells, groups, np.zeros(1, np.intp))

    def strata(self, criterion: Criterion) -> Strata:
        """As in a fit, a row that the intersections leave out counts for each attribute alone."""
        partitions = self.within or self.shown
        found = _strata(criterion, partitions[-len(self.judged) :])
        leaves_out = (found.members & ~found.large).any() or self.shown[-1].groups.unknown.any()
        if leaves_out and len(self.judged) < len(partitions):
            return _strata(criterion, partitions[::-1])
        return found


def _strata(criterion: Criterion, partitions: Sequence[Partition]) -> Strata:
    """The cells of each partition, within each true class that the criterion looks at."""
    rows = partitions[0].rows
    looked_at = np.flatnonzero(criterion.within(rows.is_favorable)) if criterion.within else [0]
    parts = [(partition, code) for partition in partitions for code in map(int, looked_at)]
    by_row = criterion.strata(rows.y, rows.is_favorable)
    cells = Cells.stack([p.cells.among(by_row == code) for p, code in parts])
    undecided = Cells.stack([p.cells.among(~rows.known & criterion.by_class) for p, _ in parts])
    labels = rows.classes if criterion.by_class else [None]
    codes = np.concatenate([p.strata + i * len(p.within) for i, (p, _) in enumerate(parts)])
    known = np.concatenate([~p.groups.unknown for p, _ in parts])
    has_rows = np.bincount(codes, known * (cells.counts + undecided.counts))[codes] > 0
    large = [p.groups.large_cells(criterion, rows.is_favorable)[code] for p, code in parts]
    return Strata(
        cells,
        undecided,
        names=[name for p, code in parts for name in p.cell_names(labels[code])],
        codes=codes,
        members=known & has_rows,
        large=np.concatenate(large) & (cells.totals > 0),
        is_reference=np.concatenate([p.is_reference for p, _ in parts]),
        unstated=np.concatenate([p.groups.unstated for p, _ in parts]),
    )


def _probabilities(s: pl.DataFrame) -> tuple[list[str | None], Array]:
    """The groups' names, and rows that add up to 1.

    What they lack is one more group, and the rows that have none are in the unknown one.
    """
    for column in s:
        is_number = column.dtype.is_numeric() or column.dtype == pl.Boolean
        if not (is_number and column.cast(pl.Float64).is_between(0, 1).all()):
            raise InputError(
                f"Column {column.name!r} does not hold probabilities, as ",
                PROBABILITIES,
                " needs. Give numbers from 0 to 1, not percentages or names.",
            )
    names: list[str | None] = [*s.columns]
    probabilities = s.cast(pl.Float64).to_numpy()
    sums = probabilities.sum(axis=1)
    if (sums > 1 + ROUNDING).any():
        raise InputError(
            f"The probabilities of a row add up to as much as {np.nanmax(sums):.3g}. Give the "
            "groups of one attribute, and audit another attribute by itself."
        )
    sums = np.where(sums > 0, sums, np.nan) if s.width > 1 else sums  # all 0 marks a failed lookup
    if s.width > 1 and not (sums < 1 - ROUNDING).any():
        probabilities = probabilities / sums[:, None]
    else:
        names.append(f"not {names[0]}" if s.width == 1 else "none of these")
        probabilities = np.column_stack([probabilities, (1 - sums).clip(0)])
    if (missing := np.isnan(sums)).any():
        names.append(None)
        probabilities = np.column_stack([np.where(missing[:, None], 0, probabilities), missing])
    if np.linalg.matrix_rank(probabilities) < len(names):
        raise InputError(
            f"The probabilities of {listing(filter(None, names))} cannot tell these groups apart: "
            "some column is all 0, constant, or a multiple of another. Merge or drop it."
        )
    return names, probabilities
