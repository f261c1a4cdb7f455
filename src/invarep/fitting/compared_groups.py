"""The groups whose rates a fit compares, and how they are made of the measured cells."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from invarep._errors import InputError, Parameter
from invarep._typing import Array
from invarep.data.families import Family, families
from invarep.data.labels import Labels
from invarep.fitting.settings import Settings


@dataclass(frozen=True)
class ComparedGroups:
    """A cell is one intersection of the attributes, within one of the criterion's strata.

    A compared group is one cell or, where each attribute is taken by itself, several.
    """

    codes: Array  # (families, strata, intersections): each cell's compared group, or -1
    names: list[str]
    blocks: Array  # (groups,): those with the same number are compared with each other
    is_reference: Array  # (groups,)
    too_small: list[str]  # groups that have rows, but too few to be compared

    @classmethod
    def of(cls, labels: Labels, counts: Array, is_favorable: Array, settings: Settings) -> Self:
        """`counts` are the rows of each class and intersection."""
        criterion, least = settings.fairness, settings.min_group_size
        found = families(
            labels.sensitive.grouping, settings.reference_group, settings.intersections
        )
        names: list[str] = []
        codes, blocks, is_reference, too_small = [], [], [], []
        for family in found:
            pooled = counts @ (family.codes[:, None] == np.arange(len(family.grouping.keys)))
            large = criterion.large_enough(pooled, is_favorable, least)
            _check_reference(family, labels, large, least)
            if labels.sensitive.smooth is None:  # a group by itself has none to be compared with
                large &= large.sum(axis=1, keepdims=True) > 1
            strata, groups = np.nonzero(large)
            numbers = np.where(large, len(names) + np.cumsum(large).reshape(large.shape) - 1, -1)
            codes.append(numbers[:, family.codes])
            names += _names(family, labels, large)
            blocks += list(strata + len(codes) * len(large))
            is_reference += list(groups == family.reference)
            too_small += _names(family, labels, criterion.too_small(pooled, is_favorable, least))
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


def _names(family: Family, labels: Labels, chosen: Array) -> list[str]:
    """Name the groups marked in an array of shape (strata, groups)."""
    names = family.grouping.names if family.grouping.columns else ["all rows"]
    classes = labels.classes
    return [
        names[group] + (f" in class {classes[k]}" if labels.by_class else "")
        for k, group in np.argwhere(chosen)
    ]


def _check_reference(family: Family, labels: Labels, large: Array, least: int) -> None:
    if family.reference is None:
        return
    lacking = np.zeros_like(large)
    lacking[:, family.reference] = large.any(axis=1) & ~large[:, family.reference]
    if lacking.any():
        raise InputError(
            f"The reference group {_names(family, labels, lacking)[0]!r} has fewer than "
            f"{max(least, 1)} training rows. Choose another ",
            Parameter("reference_group"),
            ", or lower ",
            Parameter("min_group_size"),
            ".",
        )
