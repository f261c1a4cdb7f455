"""The first pass: a uniform sample, a census of the labels, and which rows belong together."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from invarep._errors import CLASSES, GROUPS, Argument, InputError, warn
from invarep._typing import Array, ColumnTypes
from invarep.data.copies import Copies
from invarep.data.frames import as_frame, missing_rows_error
from invarep.data.groups import MAX_NUMERIC_LEVELS, column_types, quintile_edges
from invarep.data.identifiers import find_repeating_keys
from invarep.data.rows import Rows, Source, subject_keys
from invarep.data.schema import Features

# The first pass: a uniform sample of the rows, and a census of their classes and groups.


@dataclass(frozen=True)
class Reservoir:
    """The `size` rows with the smallest draws, in their original order."""

    rows: Rows
    draws: Array
    size: int

    @classmethod
    def of(cls, rows: Rows, draws: Array, size: int) -> Self:
        if len(rows) <= size:
            return cls(rows.on_cpu(), draws, size)
        smallest = np.sort(np.argpartition(draws, size)[:size])
        return cls(rows[smallest].on_cpu(), draws[smallest], size)

    def __add__(self, other: Self) -> Self:
        rows = Rows.concatenate([self.rows, other.rows])
        return self.of(rows, np.concatenate([self.draws, other.draws]), self.size)


@dataclass(frozen=True)
class Census:
    """Row counts for each combination of the label columns that are categorical so far.

    The columns are "count", and "y:name" or "s:name" for the target's and the attribute's.
    """

    counts: pl.DataFrame
    undecided: frozenset[str]  # numeric columns, continuous once they show enough values

    @classmethod
    def of(cls, rows: Rows, target_type: ColumnTypes, sensitive_type: ColumnTypes) -> Self:
        columns, undecided = (
            [pl.repeat(1, len(rows), dtype=pl.Int64, eager=True).alias("count")],
            set(),
        )
        for role, frame, types in (("y", rows.y, target_type), ("s", rows.s, sensitive_type)):
            if frame is None:
                continue
            for name, choice in column_types(frame, types).items():
                column = frame[name].alias(f"{role}:{name}")
                if choice == "auto":
                    undecided.add(column.name)
                if choice != "continuous":
                    columns.append(column)
        return cls._counted(pl.DataFrame(columns), frozenset(undecided))

    def __add__(self, other: Self) -> Self:
        common = [name for name in self.counts.columns if name in other.counts.columns]
        both = pl.concat([self.counts[common], other.counts[common]], how="vertical_relaxed")
        return self._counted(both, self.undecided)

    def part(self, role: str) -> pl.DataFrame:
        """The columns of "y" or of "s", under their own names."""
        prefix = f"{role}:"
        own = [column for column in self.counts if column.name.startswith(prefix)]
        return pl.DataFrame([column.alias(column.name.removeprefix(prefix)) for column in own])

    @classmethod
    def _counted(cls, counts: pl.DataFrame, undecided: frozenset[str]) -> Self:
        keys = [
            column.name
            for column in counts.drop("count")
            if column.name not in undecided or not _has_many_values(column)
        ]
        totals = counts.group_by(keys).agg(pl.sum("count")) if keys else counts[["count"]].sum()
        census = cls(totals, undecided)
        CLASSES.check(census.part("y").unique().height, "The target")
        GROUPS.check(census.part("s").unique().height, "The sensitive attribute")
        return census


@dataclass(frozen=True)
class Survey:
    sample: Reservoir
    census: Census
    missing: Array  # rows without a value: (of y, of s)
    extremes: pl.DataFrame | None  # the least and the greatest value in each column of y

    @classmethod
    def of(
        cls,
        rows: Rows,
        *,
        size: int,
        seed: int,
        target_type: ColumnTypes,
        sensitive_type: ColumnTypes,
    ) -> Self:
        missing = [_count_missing(rows.y, "y"), _count_missing(rows.s, "sensitive_features")]
        return cls(
            Reservoir.of(rows, rows.row_draws(seed, "survey"), size),
            Census.of(rows, target_type, sensitive_type),
            np.array(missing),
            None if rows.y is None else _extremes(rows.y),
        )

    def __add__(self, other: Self) -> "Survey":
        extremes = None
        if self.extremes is not None and other.extremes is not None:
            extremes = _extremes(pl.concat([self.extremes, other.extremes], how="vertical_relaxed"))
        sums = self.sample + other.sample, self.census + other.census, self.missing + other.missing
        return Survey(*sums, extremes)

    @property
    def n_rows(self) -> int:
        return int(self.census.counts["count"].sum())

    @property
    def n_unknown(self) -> int:
        """Rows without the whole sensitive attribute."""
        return int(self.missing[1])

    def check_complete(self, allow_missing_sensitive: bool) -> None:
        if self.missing[0]:
            raise missing_rows_error("y", self.missing[0])
        is_ever_known = self.sample.rows.s.drop_nulls().height > 0
        if self.n_unknown and not (allow_missing_sensitive and is_ever_known):
            raise missing_rows_error("sensitive_features", self.n_unknown)


def _extremes(frame: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([frame.min(), frame.max()])


def _has_many_values(column: pl.Series) -> bool:
    parts = (column.head(10 * MAX_NUMERIC_LEVELS), column)  # the head usually settles it
    return any(part.drop_nulls().n_unique() > MAX_NUMERIC_LEVELS for part in parts)


def _count_missing(frame: pl.DataFrame | None, name: str) -> int:
    if frame is None:
        return 0
    for column in frame:
        if column.dtype.is_float() and column.is_infinite().any():
            raise InputError(
                Argument(name),
                f" contains infinity in column {column.name!r}. Correct or remove those rows.",
            )
    return frame.height - frame.drop_nulls().height


# Finding the rows that belong together, where the caller has not said which do.

MOST_ROWS, MOST_CELLS = 50_000, 20_000_000
"""Linking copies compares rows in pairs. Past these sizes they are only warned of."""

SCREENED_ROWS, SCREENING_PROBES, LINKING_PROBES = 5_000, 128, 512
"""Every fit looks for copies, so the first look is a short one."""

MOST_LABELS, MOST_CLASSES = 8, 50
"""The label columns that are looked at, and the values from which numbers are cut into bins."""

FEWEST_COPIES = 0.02
"""A smaller share of the rows moves no figure."""

Linker = Callable[[Rows], Rows]


def with_subjects(source: Source, survey: Survey) -> Source:
    """Return the source with the subjects that its rows show, if it has none. That is warned of."""
    link = find_linker(source, survey)
    return source if link is None else source.where(link)


def linked(rows: Rows) -> Rows:
    """`with_subjects`, for rows in memory."""
    sample = Reservoir.of(rows, rows.row_draws(0, "copies"), MOST_ROWS).rows
    link = _linker(sample, len(rows), lambda: rows)
    return rows if link is None else link(rows)


def find_linker(source: Source, survey: Survey) -> Linker | None:
    """Return what gives any batch of this source its subjects, or None if there is no need."""

    def gather() -> Rows:
        return source.reduce(partial(_reservoir, size=survey.n_rows)).rows

    return _linker(survey.sample.rows, survey.n_rows, gather)


def _linker(sample: Rows, n_rows: int, gather: Callable[[], Rows]) -> Linker | None:
    if sample.subjects is not None:
        return None
    remedy = " To say which rows belong together, pass ", Argument("subjects"), "."
    if keys := [key for key in find_repeating_keys(sample.X, sample.s) if key.names_subjects]:
        warn(
            f"Rows with the same {keys[0].column!r} are taken to be one subject's, and are kept "
            "together so that they flatter no figure.",
            *remedy,
        )
        return partial(_by_column, place=keys[0].place)

    screened = _slab(sample)
    if not _copies(screened, SCREENING_PROBES):
        return _by_row if _weights_are_copies(screened) else None
    if n_rows > min(MOST_ROWS, MOST_CELLS // sample.X.shape[1]):
        warn(
            "Many rows are copies or near-copies of others, and they are too many to match up. "
            "Figures from these rows will look better and surer than they are.",
            *remedy,
        )
        return None
    rows = sample if len(sample) == n_rows else gather()
    rows = rows[np.argsort(rows.position_array())]
    copies = _copies(rows, LINKING_PROBES)
    leaders = copies.leaders() if copies else np.arange(n_rows)
    n_subjects = len(np.unique(leaders))
    if n_subjects > (1 - FEWEST_COPIES) * n_rows:
        return None
    warn(
        f"Many rows are copies or near-copies of others. The {n_rows:,} rows are taken to be "
        f"those of {n_subjects:,} subjects, and are kept together so that they flatter no figure.",
        *remedy,
    )
    positions = rows.position_array()
    return partial(_by_position, positions=positions, keys=positions[leaders].astype(np.uint64))


def _weights_are_copies(rows: Rows) -> bool:
    """Whether a row of weight 3 is one subject that counts thrice, and not three who are alike."""
    counts = np.minimum(rows.copies(), 2).astype(int)
    repeated = np.repeat(np.arange(len(rows)), counts)
    return counts.max() > 1 and bool(_copies(rows[repeated], SCREENING_PROBES))


def _by_row(rows: Rows) -> Rows:
    return replace(rows, subjects=rows.position_array().astype(np.uint64))


def _reservoir(rows: Rows, size: int) -> Reservoir:
    return Reservoir.of(rows, np.zeros(len(rows)), size)


def _by_column(rows: Rows, place: int) -> Rows:
    """A row without an id is a subject of its own."""
    column = as_frame(rows.X[:, place], "X").to_series()
    keys, known = ~rows.position_array().astype(np.uint64), column.is_not_null().to_numpy()
    keys[known] = subject_keys(column.drop_nulls())
    return replace(rows, subjects=keys)


def _by_position(rows: Rows, positions: Array, keys: Array) -> Rows:
    """Rows that were not there, such as those of weight zero, are subjects of their own."""
    own = rows.position_array()
    places = np.searchsorted(positions, own) % len(positions)
    subjects = np.where(positions[places] == own, keys[places], own.astype(np.uint64))
    return replace(rows, subjects=subjects)


def _slab(rows: Rows) -> Rows:
    """Rows that are neighbours in the finest column. Unlike a random few, they keep copies."""
    if len(rows) <= SCREENED_ROWS:
        return rows
    some = np.sort(_numbers(rows.X[:: len(rows) // 200]), axis=0)
    finest = int(np.count_nonzero(np.diff(some, axis=0), axis=0).argmax())
    order = np.argsort(_numbers(rows.X[:, finest : finest + 1])[:, 0])
    return rows[np.sort(order[(len(rows) - SCREENED_ROWS) // 2 :][:SCREENED_ROWS])]


def _copies(rows: Rows, n_probes: int) -> Copies | None:
    labels = [*rows.s[:, :MOST_LABELS], *([] if rows.y is None else rows.y[:, :MOST_LABELS])]
    return Copies.find(_numbers(rows.X), [_codes(column) for column in labels], n_probes)


def _numbers(X: Features) -> Array:
    """With text as its place in sorted order, and a missing value as less than any other."""
    if isinstance(X, pl.DataFrame) or X.dtype.kind not in "biuf":
        columns = (c.rank("dense") if c.dtype == pl.String else c for c in as_frame(X, "X"))
        X = np.column_stack([c.to_physical().cast(pl.Float64).to_numpy() for c in columns])
    x = X if X.dtype in (np.float32, np.float64) else X.astype(np.float64)
    if (known := np.isfinite(x)).all():
        return x
    return np.where(known, x, np.min(x, axis=0, where=known, initial=0) - 1)


def _codes(label: pl.Series) -> Array:
    if label.dtype.is_numeric() and label.n_unique() > MOST_CLASSES:
        return np.searchsorted(quintile_edges(label.drop_nulls().to_numpy()), label.to_numpy())
    return label.rank("dense").fill_null(0).to_numpy().astype(np.intp)
