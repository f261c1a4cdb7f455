"""The classes and groups of a fit: their raw columns, their counts, and which are compared.

A cell is a class, a group, or a group within a class. The second pass records for each the raw
columns 1[cell] * (1, psi), where psi are the features of any continuous part. Which cells count,
and their shares, are known only afterwards. Each criterion is then a linear map of those columns.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, product
from math import prod
from typing import Any, Self

import numpy as np
import polars as pl

from invarep._errors import (
    GROUPS,
    LABEL_FEATURES,
    Argument,
    InputError,
    Message,
    counted,
    is_number,
    listing,
    warn,
)
from invarep._typing import Array
from invarep.data.columns import Scaling
from invarep.data.frames import check_complete, complete_rows
from invarep.data.groups import (
    Grouping,
    Groups,
    families,
    favorable_index,
    no_favorable_error,
    quintiles,
    reference_values,
)
from invarep.data.rows import Rows
from invarep.fit.settings import Settings
from invarep.kernel.arrays import as_type, beside
from invarep.kernel.choice import LabelKernel, for_labels, typical_bandwidth


class Smooth:
    """psi: at `most` so many kernel features of a variable's continuous columns."""

    def __init__(
        self,
        frame: pl.DataFrame,
        weights: Array,
        kernel: LabelKernel,
        bandwidth: float | str,
        most: int | None,
    ) -> None:
        self.columns = frame.columns
        self.scaling = Scaling.of(frame.to_numpy(), weights, self.columns, is_sample=True)
        values = self.standardise(frame)
        if isinstance(bandwidth, str):
            bandwidth = typical_bandwidth(values, weights)
        self.features = for_labels(values, kernel, bandwidth, most=most)
        self.varies = bool(np.ptp(values, axis=0).any())

    def standardise(self, frame: pl.DataFrame) -> Array:
        return self.scaling.apply(frame[self.columns].to_numpy(), np.float64, self.columns)


@dataclass(frozen=True)
class Variable:
    """A target or an attribute. Either part may be trivial: one group, or no smooth features."""

    grouping: Grouping
    smooth: Smooth | None = None
    partly_known: bool = False  # rows with a missing value then form a last group, without a key

    @property
    def n_groups(self) -> int:
        return len(self.grouping.keys) + self.partly_known

    @property
    def depth(self) -> int:
        """Raw columns for each group: its indicator, then the smooth features."""
        return 1 + (self.smooth.features.width if self.smooth else 0)

    @property
    def rank(self) -> int:
        """Columns that it takes to hold the variable."""
        return self.n_groups * self.depth - 1

    @property
    def is_constant(self) -> bool:
        return len(self.grouping.keys) == 1 and not (self.smooth and self.smooth.varies)

    def with_quintiles(
        self, continuous: pl.DataFrame, weights: Array, has_blanks: bool = False
    ) -> Self:
        """Cut every group further, by the quintiles of these columns."""
        edges = quintiles(continuous, "continuous", weights)
        bins = [[*range(len(cuts) + 1), *[None] * has_blanks] for cuts in edges.values()]
        GROUPS.check(self.n_groups * prod(map(len, bins)), "The sensitive attribute, in quintiles,")
        keys = tuple(key + cell for key in self.grouping.keys for cell in product(*bins))
        return replace(self, grouping=Grouping((*self.grouping.columns, *edges), edges, keys))

    def including(self, frame: pl.DataFrame, role: str) -> tuple[Self, Array, pl.DataFrame]:
        """Take in the new groups of a later batch, in sorted order.

        Also return where the old groups now stand, and the batch under the first one's names. A
        single column may come under any name.
        """
        check_complete(frame, role)
        old = self.grouping
        columns = [*old.columns, *(self.smooth.columns if self.smooth else ())]
        if frame.width == len(columns) == 1:
            frame = frame.to_series().alias(columns[0]).to_frame()
        if set(frame.columns) != set(columns):
            raise InputError(
                Argument(role),
                f" has the columns {listing(frame.columns)}, but had {listing(columns)} in the "
                "first batch. Pass the same ones.",
            )
        found = Grouping.of(frame.select(old.columns), "categorical")
        try:
            keys = tuple(sorted({*old.keys, *found.keys}))
        except TypeError:
            raise InputError(
                f"The values of {listing(old.columns)} changed type between batches. "
                "Pass text in all batches, or numbers in all."
            ) from None
        GROUPS.check(len(keys), f"The column {listing(old.columns)}")
        places = np.array([keys.index(key) for key in old.keys])
        return replace(self, grouping=replace(old, keys=keys)), places, frame


class Values:
    """A variable on some rows: each one's group, and its continuous columns, standardised."""

    def __init__(self, variable: Variable, frame: pl.DataFrame) -> None:
        self.variable, smooth = variable, variable.smooth
        self.continuous = smooth.standardise(frame) if smooth else np.empty((frame.height, 0))
        self.codes = variable.grouping.codes(frame)
        if variable.partly_known:
            self.codes = np.where(complete_rows(frame), self.codes, variable.n_groups - 1)

    def amounts(self) -> Array:
        """The continuous columns in their own units, with any wild value capped."""
        assert self.variable.smooth
        scaling = self.variable.smooth.scaling
        return scaling.centre + scaling.scale * self.continuous

    def basis(self, rows: slice | Array = slice(None)) -> Array:
        """(1, psi) for these rows."""
        values = self.continuous[rows]
        basis = np.ones((len(values), self.variable.depth))
        if self.variable.smooth:
            self.variable.smooth.features.write(values, basis[:, 1:])
        return basis


class Labels:
    """The layout of the raw label columns: the target's, then the attribute's.

    `target_columns` has the shape (classes, depth), and `sensitive_columns` (strata, groups,
    depth). The strata are the classes if groups are compared `by_class`, and otherwise just one.
    """

    def __init__(self, target: Variable, sensitive: Variable, by_class: bool) -> None:
        self.target, self.sensitive, self.by_class = target, sensitive, by_class
        self.name = " ".join(target.grouping.columns)
        self.classes: list[Any] = [key[0] if len(key) == 1 else key for key in target.grouping.keys]
        start, n_strata = target.n_groups * target.depth, target.n_groups if by_class else 1
        self.width = start + n_strata * sensitive.n_groups * sensitive.depth
        LABEL_FEATURES.check(self.width, "The table of classes and groups")
        self.target_columns = np.arange(start).reshape(-1, target.depth)
        self.sensitive_columns = np.arange(start, self.width).reshape(n_strata, -1, sensitive.depth)

    def read(self, rows: Rows) -> tuple[Values, Values]:
        y = rows.s if rows.y is None else rows.y  # with no target, only the rows' number is read
        return Values(self.target, y), Values(self.sensitive, rows.s)

    def write(self, y: Values, s: Values, rows: Array, out: Array) -> None:
        classes, lines = y.codes[rows], np.arange(len(rows))[:, None]
        out[:] = 0
        own = self.sensitive_columns[classes * self.by_class, s.codes[rows]]
        for columns, values in (self.target_columns[classes], y), (own, s):
            out[lines, columns] = as_type(beside(out, values.basis(rows)), out.dtype)


class Contingency:
    """The training rows, counted by class and by intersection of the attributes.

    `counts` are those that have an outcome, and `unlabelled`, by intersection, the others.
    """

    def __init__(
        self, labels: Labels, counts: Array, settings: Settings, unlabelled: Array | int = 0
    ) -> None:
        self.labels, self.classes, self.settings = labels, labels.classes, settings
        self.counts, self.unlabelled = counts, np.broadcast_to(unlabelled, counts.shape[1])
        self.n_labelled = int(counts.sum())
        self.n_rows = self.n_labelled + int(self.unlabelled.sum())

        label, needed_by = settings.favorable_label, settings.needs_favorable
        # In the first batches of `partial_fit` the favourable class may be still to come.
        is_absent = label is not None and label not in self.classes
        index = None if is_absent else favorable_index(self.classes, label, labels.name)
        if needed_by and index is None and label is None and len(self.classes) > 1:
            raise no_favorable_error(self.classes, needed_by)
        self.favorable_label = None if index is None else self.classes[index]
        self.favorable = len(counts) - 1 if index is None else index  # the last one stands in
        self.is_favorable = np.arange(len(counts)) == (index if needed_by else self.favorable)

    @cached_property
    def compared(self) -> "ComparedGroups":
        return ComparedGroups(self)

    @property
    def constrained(self) -> Array:
        """(strata, intersections): the cells that are compared with each other."""
        return self.compared.cells

    def warn_of_small_groups(self) -> None:
        is_blank = [set(key) == {None} for key in self.labels.sensitive.grouping.keys]
        if count := sum(compress(self.counts.sum(axis=0) + self.unlabelled, is_blank)):
            warn(
                f"{counted(count, 'training row has', 'training rows have')} no sensitive "
                "attribute. Such rows teach the scores, but are in no group, so the budget says "
                "nothing of rows like them."
            )
        if self.compared.too_small:
            is_crossed = self.settings.intersections and len(self.compared.codes) > 1
            fate = ", though their rows count for each attribute by itself" * is_crossed
            warn(self._of_small_groups(f"are left out of the constraint{fate}"))

    def check_constrained(self) -> None:
        """Stop if no groups can be compared, or if those that are too small hold most rows."""
        compared = self.compared
        if compared.too_small and (compared.left_out > 0.5 or not len(compared)):
            raise InputError(self._of_small_groups("so most rows could not be compared"))
        if self.settings.quintiles and not len(compared):
            within = " and a class" if self.labels.by_class else ""
            raise InputError(
                f"No two groups share an attribute{within}, so the fit would constrain nothing. "
                "Pass rows from two groups or more."
            )

    def _of_small_groups(self, outcome: str) -> Message:
        grouping = self.labels.sensitive.grouping
        n_numbers = sum(len(key) == 1 and is_number(key[0]) for key in grouping.keys)
        quantity = " If they are a quantity, pass ", Argument("sensitive_type", "continuous"), "."
        return Message(
            f"These groups have fewer than {self.settings.min_group_size} training rows and "
            f"{outcome}: {listing(self.compared.too_small, most=20)}. Merge them with others, or "
            "lower ",
            Argument("min_group_size"),
            ".",
            *(quantity if n_numbers > 5 else ()),  # and so more groups than quintiles make
        )


class ComparedGroups:
    """All groups that a budget binds, numbered in one sequence.

    A cell is one intersection of the attributes, within one of the criterion's strata. A compared
    group is one cell or, where each attribute is taken by itself, several.
    """

    codes: Array  # (families, strata, intersections): each cell's compared group, or -1
    cells: Array  # (strata, intersections): those that belong to some compared group
    names: list[str]
    blocks: Array  # (groups,): those with the same number are compared with each other
    is_reference: Array  # (groups,)
    too_small: list[str]  # groups that have rows, but too few to be compared
    left_out: float  # the share of the rows that those hold, for the attribute where it is most

    def __init__(self, table: Contingency) -> None:
        labels, settings, is_favorable = table.labels, table.settings, table.is_favorable
        criterion, joint = settings.fairness, labels.sensitive.grouping
        references = reference_values(joint.columns, settings.reference_group)
        counts = np.vstack([table.counts, table.unlabelled])[:, : len(joint.keys)]
        in_use = criterion.cell_sizes(counts, is_favorable) > 0

        def margin(columns: tuple[str, ...]) -> tuple[Groups, Array]:
            grouping, owners = joint.margin(columns)
            sizes = counts @ (owners[:, None] == np.arange(len(grouping.keys)))
            return Groups.of(grouping, sizes, settings.min_group_size, references), owners

        def named(groups: Groups, marks: Array) -> list[str]:
            return [
                groups.names[group] + f" in class {labels.classes[k]}" * labels.by_class
                for k, group in np.argwhere(marks)
            ]

        margins = list(map(margin, families(joint.columns, settings.intersections)))
        is_crossed = settings.quintiles and len(margins) < len(joint.columns)
        if is_crossed and np.any(in_use & ~margins[0][0].large_cells(criterion, is_favorable)):
            # A row that is left out of the intersections still counts for each attribute.
            margins += map(margin, families(joint.columns, intersections=False))

        self.names, self.too_small = [], []
        self.codes = np.full((len(margins), len(in_use), labels.sensitive.n_groups), -1)
        blocks, is_reference, small_shares = [], [], []
        for family, (groups, owners) in enumerate(margins):
            large = groups.large_cells(criterion, is_favorable)
            is_named = np.array([name == groups.reference for name in groups.names])
            if lacking := named(groups, large.any(axis=1, keepdims=True) & ~large & is_named):
                raise _small_reference_error(lacking[0], groups.min_size)
            sizes = groups.cell_sizes(criterion, is_favorable)
            self.too_small += named(groups, ~large & (sizes > 0))
            small_shares.append(sizes[~large].sum() / max(sizes.sum(), 1))
            if labels.sensitive.smooth is None:  # a group by itself has none to be compared with
                large &= large.sum(axis=1, keepdims=True) > 1
            numbers = np.where(large, len(self) + np.cumsum(large).reshape(large.shape) - 1, -1)
            self.codes[family, :, : len(owners)] = np.where(in_use, numbers[:, owners], -1)
            self.names += named(groups, large)
            strata, members = np.nonzero(large)
            blocks.append(strata + (family + 1) * len(large))
            is_reference.append(is_named[members])
        self.blocks, self.is_reference = np.concatenate(blocks), np.concatenate(is_reference)
        self.cells = self.codes.max(axis=0) >= 0
        self.left_out = max(small_shares[-len(joint.columns) :])

    def __len__(self) -> int:
        return len(self.names)


def _small_reference_error(name: str, min_size: int) -> InputError:
    return InputError(
        f"The reference group {name!r} has fewer than {counted(max(min_size, 1), 'training row')}. "
        "Choose another ",
        Argument("reference_group"),
        ", or lower ",
        Argument("min_group_size"),
        ".",
    )
