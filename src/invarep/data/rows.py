"""Training rows, the sources that deliver them in batches, and the survey of a first pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from hashlib import blake2b
from typing import Any, Self, TypeVar

import numpy as np
import polars as pl

from invarep._errors import CLASSES, GROUPS, InputError
from invarep._typing import Array, ColumnTypes, Data, WeightType
from invarep.data.frames import (
    as_frame,
    as_weights,
    check_aligned,
    check_complete,
    check_lengths,
    complete_rows,
    count_missing,
    missing_rows_error,
    stacked,
)
from invarep.data.groups import Grouping, column_types, has_many_values
from invarep.data.schema import Features, as_features
from invarep.kernel.arrays import library, slices
from invarep.kernel.moments import on_device

BATCH_ROWS = 2**18
BATCH_CELLS = 2**23
"""A batch of a frame is copied into an array, so its cells are bounded too."""

SURVEY_ROWS, SURVEY_CELLS, FEWEST_SURVEY_ROWS = 50_000, 2_000_000, 2_000
"""The survey's sample shrinks as the table widens, down to a floor."""

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Rows:
    X: Features  # or a tensor on a GPU, which stays there for the pass over the rows
    y: pl.DataFrame | None
    s: pl.DataFrame
    weights: Array | None
    positions: Array | range  # in the whole input
    subjects: Array | None = None  # a key for each row; without them each row is its own subject
    template: Data = None  # the caller's frame, without its rows
    weight_type: WeightType = "auto"

    @classmethod
    def of(
        cls,
        X: Data,
        y: Data,
        s: Data,
        sample_weight: Data = None,
        subjects: Data = None,
        *,
        start: int = 0,
        weight_type: WeightType = "auto",
    ) -> Self:
        """Take rows as a caller holds them. `start` is the position of the first."""
        check_aligned(
            X=X, y=y, sensitive_features=s, sample_weight=sample_weight, subjects=subjects
        )
        template = X.iloc[:0].copy() if hasattr(X, "iloc") else None
        template = X.clear() if isinstance(X, pl.DataFrame) else template
        X = X if on_device(X) else as_features(X)
        y = None if y is None else as_labels(y, "y")
        s = as_labels(s, "sensitive_features")
        subjects = None if subjects is None else subject_keys(subjects)
        check_lengths(X=X, y=y, sensitive_features=s, subjects=subjects)
        weights = None if sample_weight is None else as_weights(sample_weight, len(X), weight_type)
        return cls(X, y, s, weights, range(start, start + len(X)), subjects, template, weight_type)

    @classmethod
    def concatenate(cls, parts: Sequence["Rows"]) -> "Rows":
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]

        def join(name: str) -> Any:
            pieces = [getattr(part, name) for part in parts]
            if isinstance(pieces[0], pl.DataFrame):
                return stacked(pieces)
            xp = library(pieces[0]) if on_device(pieces[0]) else np
            return None if pieces[0] is None else xp.concatenate(pieces)

        names = "X", "y", "s", "weights", "positions", "subjects"
        return replace(parts[0], **{name: join(name) for name in names})

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: slice | Array) -> "Rows":
        """Select by slice (without a copy), by indices or by mask."""
        if isinstance(index, slice):
            positions = self.positions[index]
        else:
            index = np.flatnonzero(index) if index.dtype == bool else index
            positions = self.position_array()[index]
        y = None if self.y is None else self.y[index]
        weights = None if self.weights is None else self.weights[index]
        subjects = None if self.subjects is None else self.subjects[index]
        own = self.X[index], y, self.s[index], weights, positions, subjects
        return Rows(*own, self.template, self.weight_type)

    def on_cpu(self) -> "Rows":
        return replace(self, X=as_features(self.X)) if on_device(self.X) else self

    def position_array(self) -> Array:
        if isinstance(self.positions, range):
            return np.arange(self.positions.start, self.positions.stop)
        return self.positions

    def weight_array(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights

    def weighted(self) -> "Rows":
        """Without the rows of weight zero, which must count for nothing, not even as a class."""
        return self if self.weights is None or self.weights.all() else self[self.weights > 0]

    def has_outcome(self) -> Array:
        """Mark the rows in which no target is missing."""
        return np.ones(len(self), bool) if self.y is None else complete_rows(self.y)

    def with_outcome(self) -> "Rows":
        return self[self.has_outcome()]

    @property
    def are_counts(self) -> bool:
        """Whether a row of weight 3 is three independent people.

        Unless the caller has said, that is so of whole numbers whose smallest is 1.
        """
        if self.weights is None or self.subjects is not None or self.weight_type == "sampling":
            return False
        is_whole = self.weights.min(initial=np.inf) == 1 and not np.any(self.weights % 1)
        return bool(is_whole) or self.weight_type == "counts"

    def copies(self) -> Array:
        """The independent observations in each row: its weight if weights are counts, else 1."""
        return self.weight_array() if self.are_counts else np.ones(len(self))

    def subject_codes(self) -> Array:
        """Each row's subject, numbered from 0."""
        if self.subjects is None:
            return np.arange(len(self))
        return np.unique(self.subjects, return_inverse=True)[1]

    def draws(self, seed: int, purpose: str) -> Array:
        """A uniform number for each row's subject, the same however the input is cut or spread."""
        keys = self.position_array() if self.subjects is None else self.subjects
        return uniform_draws(keys, seed, purpose)

    def row_draws(self, seed: int, purpose: str) -> Array:
        """One for each row, whoever it belongs to. A sample of these holds the most subjects."""
        return uniform_draws(self.position_array(), seed, purpose)

    def batches(self) -> Iterator["Rows"]:
        is_frame = isinstance(self.X, pl.DataFrame)
        size = min(BATCH_ROWS, BATCH_CELLS // self.X.shape[1]) if is_frame else BATCH_ROWS
        return (self[batch] for batch in slices(len(self), size))


S = TypeVar("S")
"""A summary of some rows, which adds to that of other rows."""


class Source(ABC):
    """Rows that can be read many times, but need not fit in memory or on one machine."""

    @abstractmethod
    def reduce(self, summarise: Callable[[Rows], S]) -> S:
        """Make one pass: summarise each batch that is not empty, and add up the summaries."""

    @abstractmethod
    def where(self, select: Callable[[Rows], Rows]) -> "Source":
        """The source of what `select` keeps of each batch."""

    def sample(self, size: int, seed: int = 0) -> Rows:
        """Gather at most so many random rows, in the source's order."""
        drawn = self.reduce(lambda rows: Reservoir.of(rows, rows.row_draws(seed, "test"), size))
        return drawn.rows[np.argsort(drawn.rows.position_array())]


@dataclass(frozen=True)
class Batches(Source):
    """A source on this machine. Each call of `read` starts a pass."""

    read: Callable[[], Iterable[Rows]]

    def reduce(self, summarise: Callable[[Rows], S]) -> S:
        total: Any = None
        for rows in filter(len, self.read()):
            total = summarise(rows) if total is None else total + summarise(rows)
        if total is None:
            raise no_rows_error()
        return total

    def where(self, select: Callable[[Rows], Rows]) -> Source:
        return replace(self, read=lambda: map(select, self.read()))


def no_rows_error() -> InputError:
    return InputError(
        "There is nothing to fit: 0 samples, or every sample weight is zero. Pass some rows."
    )


def as_labels(data: Data, name: str) -> pl.DataFrame:
    """As a frame in which a date, such as a date of birth, is a number of years."""
    columns = [
        column.dt.epoch("d") / 365.2425 + 1970 if column.dtype in (pl.Date, pl.Datetime) else column
        for column in as_frame(data, name)
    ]
    return pl.DataFrame([c.to_physical() if c.dtype.is_temporal() else c for c in columns])


def subject_keys(subjects: Data) -> Array:
    """Turn ids, in one column or several, into integers that depend on the id alone."""
    frame = as_frame(subjects, "subjects")
    check_complete(frame, "subjects")
    return row_keys(frame)


def row_keys(frame: pl.DataFrame) -> Array:
    """One integer a row, which depends on its values alone, in any batch and on any machine."""
    return reduce(lambda keys, more: scrambled(keys + GOLDEN_RATIO) + more, map(_keys, frame))


def uniform_draws(keys: Array, seed: int, purpose: str) -> Array:
    """One uniform number for each key.

    This is the SplitMix64 generator, whose n-th output needs none of the earlier ones.
    """
    start = np.random.SeedSequence([seed, *purpose.encode()]).generate_state(1, np.uint64)
    return (scrambled(start + keys.astype(np.uint64) * GOLDEN_RATIO) >> np.uint64(11)) * 2.0**-53


def scrambled(z: Array) -> Array:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def _keys(column: pl.Series) -> Array:
    """A whole number is its own key, whatever its type. polars' hashes change between releases."""
    if column.has_nulls():
        keys = np.full(len(column), GOLDEN_RATIO)
        if column.count():
            keys[column.is_not_null().to_numpy()] = _keys(column.drop_nulls())
        return keys
    if column.dtype == pl.String or column.dtype == pl.Int128:
        text = column.cast(pl.String)
        names = text.unique()
        digests = b"".join(blake2b(name.encode(), digest_size=8).digest() for name in names)
        return text.replace_strict(names, np.frombuffer(digests, "<u8")).to_numpy()
    values = column.to_physical().to_numpy()
    if not column.dtype.is_float():
        return values.astype(np.uint64)
    whole = (values == np.rint(values)) & (np.abs(values) < 2**63)
    as_integers = np.where(whole, values, 0).astype(np.int64).astype(np.uint64)
    return np.where(whole, as_integers, values.astype(np.float64).view(np.uint64))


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
class Survey:
    """What a first pass finds: a uniform sample, and the rows of each class and group.

    `counts` has a line for each combination of the label columns that are categorical so far. Its
    columns are "count", and "y:name" or "s:name" for the target's and the attribute's.
    """

    sample: Reservoir
    missing: Array  # rows without a value: (of y, of s)
    counts: pl.DataFrame
    undecided: frozenset[str]  # numeric columns, continuous once they show enough values

    @classmethod
    def of(
        cls,
        rows: Rows,
        *,
        seed: int,
        target_type: ColumnTypes,
        sensitive_type: ColumnTypes,
        size: int = 0,
    ) -> "Survey":
        """Survey one batch. By default the sample's `size` suits the width of X."""
        size = size or min(max(SURVEY_CELLS // rows.X.shape[1], FEWEST_SURVEY_ROWS), SURVEY_ROWS)
        sample = Reservoir.of(rows, rows.row_draws(seed, "survey"), size)
        unlabelled = 0 if rows.y is None else count_missing(rows.y, "y")
        missing = np.array([unlabelled, count_missing(rows.s, "sensitive_features")])
        columns, undecided = {"count": pl.ones(len(rows), pl.Int64, eager=True)}, set()
        for role, frame, types in (("y", rows.y, target_type), ("s", rows.s, sensitive_type)):
            if frame is None:
                continue
            for name, choice in column_types(frame, types).items():
                if choice == "auto":
                    undecided.add(f"{role}:{name}")
                if choice != "continuous":
                    columns[f"{role}:{name}"] = frame[name]
        return cls(sample, missing, pl.DataFrame(columns), frozenset(undecided))._added_up()

    def __add__(self, other: "Survey") -> "Survey":
        common = [name for name in self.counts.columns if name in other.counts.columns]
        counts = stacked([self.counts[common], other.counts[common]])
        sample, missing = self.sample + other.sample, self.missing + other.missing
        return Survey(sample, missing, counts, self.undecided | other.undecided)._added_up()

    def _added_up(self) -> "Survey":
        keys = [
            column.name
            for column in self.counts.drop("count")
            if column.name not in self.undecided or not has_many_values(column)
        ]
        counts = self.counts[[*keys, "count"]]
        survey = replace(self, counts=counts.group_by(keys).sum() if keys else counts.sum())
        CLASSES.check(survey.part("y").unique().height, "The target")
        GROUPS.check(survey.part("s").unique().height, "The sensitive attribute")
        return survey

    def part(self, role: str) -> pl.DataFrame:
        """The columns of `counts` that are those of "y" or of "s", under their own names."""
        own = [column for column in self.counts if column.name.startswith(f"{role}:")]
        return pl.DataFrame([column.alias(column.name[2:]) for column in own])

    def groups(self, role: str, *, known: bool = False) -> tuple[Grouping, Array]:
        """The classes or the groups, perhaps only `known` ones, and the code of each line."""
        part = self.part(role)
        grouping = Grouping.of(part.drop_nulls() if known else part, "categorical")
        return grouping, grouping.codes(part if part.width else self.counts)

    @property
    def n_rows(self) -> int:
        return int(self.counts["count"].sum())

    @property
    def n_unknown(self) -> int:
        """Rows without the whole sensitive attribute."""
        return int(self.missing[1])

    def check_complete(self, allow_missing_sensitive: bool, allow_missing_y: bool = False) -> None:
        if self.missing[0] and not (allow_missing_y and self.missing[0] < self.n_rows):
            raise missing_rows_error("y", self.missing[0])
        is_ever_known = self.sample.rows.s.drop_nulls().height > 0
        if self.n_unknown and not (allow_missing_sensitive and is_ever_known):
            raise missing_rows_error("sensitive_features", self.n_unknown)
