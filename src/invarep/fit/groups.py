"""The classes and groups of the training rows, and which groups' rates a fit compares."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from invarep._errors import Argument, InputError, listing, warn
from invarep._typing import Array, Label
from invarep.data.groups import Groups, families, favorable_index, reference_values
from invarep.data.labels import Labels
from invarep.fit.settings import Settings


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

    @classmethod
    def of(cls, labels: Labels, counts: Array, is_favorable: Array, settings: Settings) -> Self:
        """`counts` are the rows of each class and intersection."""
        criterion, joint = settings.fairness, labels.sensitive.grouping
        references = reference_values(joint.columns, settings.reference_group)
        names: list[str] = []
        codes, blocks, is_reference, too_small = [], [], [], []
        for columns in families(joint.columns, settings.intersections):
            grouping, owners = joint.margin(columns)
            pooled = counts @ (owners[:, None] == np.arange(len(grouping.keys)))
            sizes = np.pad(pooled, [(0, 1), (0, 0)])
            groups = Groups.of(grouping, sizes, settings.min_group_size, references)
            large = groups.large_cells(criterion, is_favorable)
            _check_reference(groups, labels, large)
            if labels.sensitive.smooth is None:  # a group by itself has none to be compared with
                large &= large.sum(axis=1, keepdims=True) > 1
            strata, members = np.nonzero(large)
            numbers = np.where(large, len(names) + np.cumsum(large).reshape(large.shape) - 1, -1)
            codes.append(numbers[:, owners])
            names += _names(groups, labels, large)
            blocks += list(strata + len(codes) * len(large))
            is_reference += [groups.names[member] == groups.reference for member in members]
            too_small += _names(groups, labels, groups.small_cells(criterion, is_favorable))
        in_use = np.where(criterion.cell_sizes(counts, is_favorable) > 0, codes, -1)
        return cls(in_use, names, np.array(blocks, int), np.array(is_reference, bool), too_small)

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
    n_unlabelled: int = 0  # the rows that have none

    @property
    def n_labelled(self) -> int:
        return int(self.counts.sum())

    @property
    def n_rows(self) -> int:
        return self.n_labelled + self.n_unlabelled

    @property
    def classes(self) -> list[Label]:
        return self.labels.classes

    @property
    def favorable(self) -> int:
        return favorable_index(self.classes, self.settings.favorable_label)

    @cached_property
    def is_favorable(self) -> Array:
        """(classes,). In the first batches of `partial_fit` that class may be still to come."""
        label = self.settings.favorable_label
        wanted = self.classes[-1] if label is None else label
        return np.array([found == wanted for found in self.classes])

    @cached_property
    def compared(self) -> ComparedGroups:
        """Rows whose attribute is missing are in none."""
        unknown = int(self.labels.sensitive.partly_known)
        counts = self.counts[:, : -unknown or None]
        compared = ComparedGroups.of(self.labels, counts, self.is_favorable, self.settings)
        codes = np.pad(compared.codes, [(0, 0), (0, 0), (0, unknown)], constant_values=-1)
        return replace(compared, codes=codes)

    @property
    def constrained(self) -> Array:
        """(strata, intersections): the cells that are compared with each other."""
        return self.compared.cells

    def warn_of_small_groups(self) -> None:
        if small := self.compared.too_small:
            outcome = "" if self.constrained.any() else " That leaves nothing constrained."
            warn(
                f"These groups have fewer than {self.settings.min_group_size} training rows and "
                f"are left out of the constraint: {listing(small, most=20)}.{outcome} Merge them "
                "with others, or lower ",
                Argument("min_group_size"),
                ".",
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
