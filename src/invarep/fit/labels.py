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

from invarep._errors import GROUPS, Argument, InputError, Message, is_number, listing, warn
from invarep._typing import Array, Label
from invarep.data.columns import Scaling
from invarep.data.frames import check_complete, complete_rows
from invarep.data.groups import (
    Grouping,
    Groups,
    families,
    favorable_index,
    favorable_mask,
    quintiles,
    reference_values,
)
from invarep.data.rows import Rows
from invarep.fit.settings import Settings
from invarep.kernel.arrays import as_type, beside
from invarep.kernel.choice import LabelKernel, for_labels, typical_bandwidth
from invarep.kernel.features import FeatureMap


@dataclass(frozen=True)
class Smooth:
    """psi: kernel features of a variable's continuous columns."""

    columns: tuple[str, ...]
    scaling: Scaling
    features: FeatureMap
    varies: bool

    @classmethod
    def fit(
        cls,
        frame: pl.DataFrame,
        weights: Array,
        kernel: LabelKernel,
        bandwidth: float | str,
        most: int | None,
    ) -> Self:
        values = frame.to_numpy()
        scaling = Scaling.of(values, weights, frame.columns, is_sample=True)
        values = scaling.apply(values, np.float64, frame.columns)
        if isinstance(bandwidth, str):
            bandwidth = typical_bandwidth(values, weights)
        features = for_labels(values, kernel, bandwidth, most=most)
        return cls(
            tuple(frame.columns), scaling, features, varies=bool(np.ptp(values, axis=0).any())
        )

    def standardise(self, frame: pl.DataFrame) -> Array:
        return self.scaling.apply(frame[list(self.columns)].to_numpy(), np.float64, self.columns)


@dataclass(frozen=True)
class Variable:
    """A target or an attribute. Either part may be trivial: one group, or no smooth features."""

    grouping: Grouping
    smooth: Smooth | None = None
    partly_known: bool = False  # rows with a missing value then form a last group, without a key

    @classmethod
    def categorical(cls, seen: pl.DataFrame) -> Self:
        """The intersection of these columns, with the combinations that occur."""
        return cls(Grouping.of(seen, "categorical") if seen.width else Grouping((), {}, ((),)))

    def with_quintiles(
        self, continuous: pl.DataFrame, weights: Array, has_blanks: bool = False
    ) -> Self:
        """Cut every group further, by the quintiles of these columns."""
        edges = quintiles(continuous, "continuous", weights)
        bins = [[*range(len(cuts) + 1), *[None] * has_blanks] for cuts in edges.values()]
        GROUPS.check(self.n_groups * prod(map(len, bins)), "The sensitive attribute, in quintiles,")
        keys = tuple(key + cell for key in self.grouping.keys for cell in product(*bins))
        return replace(self, grouping=Grouping((*self.grouping.columns, *edges), edges, keys))

    def renamed(self, frame: pl.DataFrame, role: str) -> pl.DataFrame:
        """Check a later batch. A single column may come under any name."""
        check_complete(frame, role)
        columns = [*self.grouping.columns, *(self.smooth.columns if self.smooth else ())]
        if frame.width == len(columns) == 1:
            return frame.to_series().alias(columns[0]).to_frame()
        if set(frame.columns) != set(columns):
            raise InputError(
                Argument(role),
                f" has the columns {listing(frame.columns)}, but had {listing(columns)} in the "
                "first batch. Pass the same ones.",
            )
        return frame

    def including(self, frame: pl.DataFrame | None) -> Self:
        """With the groups that are new in `frame`, still in sorted order."""
        if frame is None or not self.grouping.columns:
            return self
        found = Grouping.of(frame[list(self.grouping.columns)], "categorical").keys
        try:
            keys = tuple(sorted({*self.grouping.keys, *found}))
        except TypeError:
            raise InputError(
                f"The values of {listing(self.grouping.columns)} changed type between batches. "
                "Pass text in all batches, or numbers in all."
            ) from None
        GROUPS.check(len(keys), f"The column {listing(self.grouping.columns)}")
        return replace(self, grouping=replace(self.grouping, keys=keys))

    @property
    def n_groups(self) -> int:
        return len(self.grouping.keys) + self.partly_known

    @property
    def rank(self) -> int:
        """Columns that it takes to hold the variable."""
        return self.n_groups * self.depth - 1

    @property
    def is_constant(self) -> bool:
        return len(self.grouping.keys) == 1 and not (self.smooth and self.smooth.varies)

    @property
    def depth(self) -> int:
        """Raw columns for each group: its indicator, then the smooth features."""
        return 1 + (self.smooth.features.width if self.smooth else 0)

    def read(self, frame: pl.DataFrame) -> "Values":
        values = self.smooth.standardise(frame) if self.smooth else np.empty((frame.height, 0))
        codes = self.grouping.codes(frame)
        if self.partly_known:
            codes = np.where(complete_rows(frame), codes, self.n_groups - 1)
        return Values(self, codes, values)


@dataclass(frozen=True)
class Values:
    """A variable on some rows."""

    variable: Variable
    codes: Array  # (rows,)
    continuous: Array  # (rows, continuous columns), standardised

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


@dataclass(frozen=True)
class Labels:
    """The layout of the raw label columns: the target's, then the attribute's."""

    target: Variable
    sensitive: Variable
    by_class: bool  # whether each class has its own copy of the attribute's columns

    @property
    def classes(self) -> list[Any]:
        return [key[0] if len(key) == 1 else key for key in self.target.grouping.keys]

    @property
    def name(self) -> str:
        """The target's."""
        return " ".join(self.target.grouping.columns)

    @cached_property
    def target_columns(self) -> Array:
        """(classes, depth)."""
        return np.arange(self.target.n_groups * self.target.depth).reshape(-1, self.target.depth)

    @cached_property
    def sensitive_columns(self) -> Array:
        """(classes or 1, groups, depth)."""
        numbers = np.arange(self.target_columns.size, self.width)
        return numbers.reshape(-1, self.sensitive.n_groups, self.sensitive.depth)

    @property
    def width(self) -> int:
        copies = self.target.n_groups if self.by_class else 1
        return self.target_columns.size + copies * self.sensitive.n_groups * self.sensitive.depth

    def read(self, rows: Rows) -> tuple[Values, Values]:
        return self.target.read(rows.s if rows.y is None else rows.y), self.sensitive.read(rows.s)

    def write(self, y: Values, s: Values, rows: Array, out: Array) -> None:
        classes, lines = y.codes[rows], np.arange(len(rows))[:, None]
        out[:] = 0
        own = self.sensitive_columns[classes * self.by_class, s.codes[rows]]
        for columns, values in (self.target_columns[classes], y), (own, s):
            out[lines, columns] = as_type(beside(out, values.basis(rows)), out.dtype)

    def named_as_before(self, rows: Rows) -> Rows:
        """Check a later batch, and give its label columns the names of the first."""
        assert rows.y is not None
        y, s = (
            self.target.renamed(rows.y, "y"),
            self.sensitive.renamed(rows.s, "sensitive_features"),
        )
        return replace(rows, y=y, s=s)

    def including(self, rows: Rows) -> Self:
        target, sensitive = self.target.including(rows.y), self.sensitive.including(rows.s)
        return replace(self, target=target, sensitive=sensitive)

    def places_in(self, wider: "Labels") -> tuple[Array, Array, Array]:
        """Where these classes, groups and raw columns stand in a layout that includes them."""
        classes, groups = (
            np.array([new.grouping.keys.index(key) for key in old.grouping.keys])
            for old, new in ((self.target, wider.target), (self.sensitive, wider.sensitive))
        )
        sensitive = wider.sensitive_columns[classes if self.by_class else [0]][:, groups]
        return classes, groups, np.append(wider.target_columns[classes], sensitive)


@dataclass(frozen=True)
class ComparedGroups:
    """All groups that a budget binds, numbered in one sequence.

    A cell is one intersection of the attributes, within one of the criterion's strata. A compared
    group is one cell or, where each attribute is taken by itself, several.
    """

    codes: Array  # (families, strata, intersections): each cell's compared group, or -1
    names: list[str]
    blocks: Array  # (groups,): those with the same number are compared with each other
    is_reference: Array  # (groups,)
    too_small: list[str]  # groups that have rows, but too few to be compared
    left_out: float  # the share of the rows that those hold, for the attribute where it is most

    @classmethod
    def of(cls, labels: Labels, counts: Array, is_favorable: Array, settings: Settings) -> Self:
        """`counts` are the rows of each class, then those with no outcome, by intersection."""
        criterion, joint = settings.fairness, labels.sensitive.grouping
        references = reference_values(joint.columns, settings.reference_group)

        def margin(columns: tuple[str, ...]) -> tuple[Groups, Array]:
            grouping, owners = joint.margin(columns)
            sizes = counts @ (owners[:, None] == np.arange(len(grouping.keys)))
            return Groups.of(grouping, sizes, settings.min_group_size, references), owners

        margins = judged = list(map(margin, families(joint.columns, settings.intersections)))
        in_use = criterion.cell_sizes(counts[: -1 if labels.by_class else None], is_favorable) > 0
        is_crossed = settings.quintiles and len(margins) < len(joint.columns)
        if is_crossed and np.any(in_use & ~margins[0][0].large_cells(criterion, is_favorable)):
            judged = list(map(margin, families(joint.columns, intersections=False)))
            margins = margins + judged  # a row left out of the intersections counts in these

        names: list[str] = []
        codes, blocks, is_reference, too_small = [], [], [], []
        for groups, owners in margins:
            large = groups.large_cells(criterion, is_favorable)
            _check_reference(groups, labels, large)
            if labels.sensitive.smooth is None:  # a group by itself has none to be compared with
                large &= large.sum(axis=1, keepdims=True) > 1
            strata, members = np.nonzero(large)
            numbers = np.where(large, len(names) + np.cumsum(large).reshape(large.shape) - 1, -1)
            codes.append(np.where(in_use, numbers[:, owners], -1))
            names += _names(groups, labels, large)
            blocks += list(strata + len(codes) * len(large))
            is_reference += [groups.names[member] == groups.reference for member in members]
            too_small += _names(groups, labels, groups.small_cells(criterion, is_favorable))
        left_out = max(groups.small_share(criterion, is_favorable) for groups, _ in judged)
        roles = np.array(blocks, int), np.array(is_reference, bool)
        return cls(np.array(codes), names, *roles, too_small, left_out)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def cells(self) -> Array:
        """(strata, intersections): the cells that belong to some compared group."""
        return self.codes.max(axis=0) >= 0

    def of_cells(self, cells: Array) -> Array:
        """(families, rows): the compared groups of rows in these cells, or -1."""
        return np.where(cells < 0, -1, self.codes.reshape(len(self.codes), -1)[:, cells])


@dataclass(frozen=True)
class Contingency:
    """The training rows, counted by class and by intersection of the attributes."""

    labels: Labels
    counts: Array  # (classes, intersections): the rows that have an outcome
    settings: Settings
    unlabelled: Array | int = 0  # (intersections,): the rows that have none

    @property
    def n_labelled(self) -> int:
        return int(self.counts.sum())

    @property
    def n_rows(self) -> int:
        return self.n_labelled + int(np.sum(self.unlabelled))

    @property
    def classes(self) -> list[Label]:
        return self.labels.classes

    @property
    def favorable_label(self) -> Label | None:
        """The good outcome, if it was named or is plain."""
        index = favorable_index(self.classes, self.settings.favorable_label, self.labels.name)
        return None if index is None else self.classes[index]

    @property
    def favorable(self) -> int:
        """Its index. Where there is none nothing depends on it, and the last class stands in."""
        return int(self.is_favorable.argmax())

    @cached_property
    def is_favorable(self) -> Array:
        """(classes,). In the first batches of `partial_fit` that class may be still to come."""
        label, needed_by = self.settings.favorable_label, self.settings.needs_favorable
        if label is not None:
            return np.array([found == label for found in self.classes])
        if len(self.classes) == 1 and needed_by:
            return np.array([self.favorable_label is not None])
        return favorable_mask(self.classes, None, self.labels.name, needed_by)

    @cached_property
    def compared(self) -> ComparedGroups:
        """Rows whose attribute is missing are in none."""
        unknown = int(self.labels.sensitive.partly_known)
        unlabelled = np.broadcast_to(self.unlabelled, self.counts.shape[1])
        counts = np.vstack([self.counts, unlabelled])[:, : -unknown or None]
        compared = ComparedGroups.of(self.labels, counts, self.is_favorable, self.settings)
        codes = np.pad(compared.codes, [(0, 0), (0, 0), (0, unknown)], constant_values=-1)
        return replace(compared, codes=codes)

    @property
    def constrained(self) -> Array:
        """(strata, intersections): the cells that are compared with each other."""
        return self.compared.cells

    def warn_of_small_groups(self) -> None:
        is_blank = [set(key) == {None} for key in self.labels.sensitive.grouping.keys]
        if count := sum(compress(self.counts.sum(axis=0) + self.unlabelled, is_blank)):
            warn(
                f"{count:,} training rows have no sensitive attribute. They teach the scores, but "
                "are in no group, so the budget says nothing of rows like them."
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


def _names(groups: Groups, labels: Labels, chosen: Array) -> list[str]:
    """Name the groups marked in an array of shape (strata, groups)."""
    classes = labels.classes
    return [
        groups.names[group] + (f" in class {classes[k]}" if labels.by_class else "")
        for k, group in np.argwhere(chosen)
    ]


def _check_reference(groups: Groups, labels: Labels, large: Array) -> None:
    is_reference = np.array([name == groups.reference for name in groups.names])
    lacking = large.any(axis=1, keepdims=True) & ~large & is_reference
    if lacking.any():
        raise InputError(
            f"The reference group {_names(groups, labels, lacking)[0]!r} has fewer than "
            f"{max(groups.min_size, 1)} training rows. Choose another ",
            Argument("reference_group"),
            ", or lower ",
            Argument("min_group_size"),
            ".",
        )
