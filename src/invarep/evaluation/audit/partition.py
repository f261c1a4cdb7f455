"""The groups of one attribute, or of an intersection, and which of them are large enough."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np
import polars as pl

from invarep._typing import Array, ColumnTypes
from invarep.criteria import Criterion
from invarep.data.groups import Grouping
from invarep.metrics.intervals import effective_sizes
from invarep.metrics.strata import cell_counts

Status: TypeAlias = Literal["compared", "small", "unknown"]


@dataclass(frozen=True, eq=False)
class Partition:
    columns: tuple[str, ...]
    names: list[str]
    unknown: Array  # (n_groups,): some column is missing
    class_sizes: Array  # (n_classes, n_groups), of the rows that decide which groups count
    min_size: int
    codes: Array  # (n_rows,): from here on, of the rows that are measured
    weights: Array

    @classmethod
    def of(
        cls,
        frame: pl.DataFrame,
        weights: Array,
        types: ColumnTypes,
        deciding: tuple[Array, pl.DataFrame],
        n_classes: int,
        min_size: int,
    ) -> Self:
        """Group the rows of `frame`. `deciding` holds class codes and sensitive columns."""
        y, others = deciding[0], deciding[1].select(frame.columns)
        both = pl.concat([frame, others], how="vertical_relaxed")
        grouping = Grouping.of(both, types)
        codes, other_codes = np.split(grouping.codes(both), [frame.height])
        present, codes = np.unique(codes, return_inverse=True)
        sizes = cell_counts(y, other_codes, (n_classes, len(grouping.keys)))[:, present]
        unknown = np.array([None in key for key in grouping.keys])[present]
        names = np.array(grouping.names, dtype=object)[present].tolist()
        return cls(grouping.columns, names, unknown, sizes, min_size, codes, weights)

    @cached_property
    def statuses(self) -> list[Status]:
        large = self.class_sizes.sum(axis=0) >= self.min_size
        return [
            "unknown" if unknown else "compared" if enough else "small"
            for unknown, enough in zip(self.unknown, large, strict=True)
        ]

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.codes)

    @cached_property
    def sizes(self) -> Array:
        return effective_sizes(self.codes, self.weights)

    def counted(self, criterion: Criterion, is_favorable: Array) -> Array:
        """Which cells enter the criterion's gap, (n_strata, n_groups)."""
        return criterion.large_enough(self.class_sizes, is_favorable, self.min_size) & ~self.unknown

    def means(self, values: Array, among: Array | None = None) -> Array:
        """Each group's weighted mean, over the rows `among` if given; NaN where there are none."""
        weights = self.weights if among is None else self.weights * among
        with np.errstate(invalid="ignore"):
            return np.bincount(self.codes, weights * values) / np.bincount(self.codes, weights)
