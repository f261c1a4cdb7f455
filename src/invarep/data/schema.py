"""Feature columns, as they come, to a standardised numeric matrix."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias, TypeGuard, cast

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from invarep._errors import COLUMNS, Argument, InputError, counted, listing, suggestion
from invarep._typing import Array, Data
from invarep.data.columns import (
    Levels,
    Ranges,
    Scaling,
    Unseen,
    check_not_amounts,
    choose_levels,
    winsorized,
)
from invarep.data.frames import (
    as_array,
    as_column,
    as_frame,
    caller_name,
    frame_name,
    is_frame,
    level_text,
)
from invarep.kernel.moments import on_device

Features: TypeAlias = pl.DataFrame | Array
"""A frame, whose columns are known by name, or a 2-D array, whose columns are known by place."""

Kind: TypeAlias = Literal["number", "boolean", "date", "category"]

MOST_COLUMNS, FEWEST_LEVELS = 4096, 256
"""Levels fill the matrix up to this width, or get this many. A fit costs the width squared."""

FAR_OUT = 100
"""Standard deviations past the other values of a batch."""


def as_features(X: Data, only: Sequence[str] | None = None) -> Features:
    """Take X as it comes. Of a frame, keep `only` these columns if it has others too."""
    if is_frame(X) or isinstance(X, pl.LazyFrame):
        if only is None and hasattr(X, "shape"):
            COLUMNS.check(X.shape[1], "X")
        return as_frame(X, "X", only)
    array = as_array(X, "X")
    if array.ndim < 2 and array.size and isinstance(array.flat[0], Mapping):
        raise InputError(
            "X is a dict or a list of dicts. Make a frame of it, as in pandas.DataFrame([row])."
        )
    if array.ndim > 2:
        raise InputError(
            f"X has shape {array.shape}, expected (rows, columns). If it is a batch of sequences, "
            f"make each step a row with X.reshape(-1, {array.shape[-1]}), leave out any padding, "
            "repeat the labels for each step, and pass each row's sequence as ",
            Argument("subjects"),
            ". If each is one image, use X.reshape(len(X), -1).",
        )
    if array.ndim != 2:
        raise InputError(
            f"X has shape {array.shape}, expected (rows, columns). Reshape your data with "
            "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    if array.shape[1] == 0:
        raise InputError(
            f"X has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required."
        )
    COLUMNS.check(array.shape[1], "X")
    return array


@dataclass(frozen=True)
class Schema:
    """What was learned of the feature columns. It decides how every later table is read."""

    names: tuple[str, ...]
    named: bool  # whether the names are the caller's, or x0, x1, ... for an array
    kinds: tuple[Kind, ...]
    scaling: Scaling  # of the columns that are not categories, in order
    levels: tuple[Levels, ...]  # of the categories, in order
    ranges: Ranges | None = None  # as `scaling`. A model of format 1 has none

    @classmethod
    def infer(
        cls,
        X: Features,
        weights: Array,
        categorical: Collection[str] = (),
        ignored: Collection[str] = (),
        copies: Array | None = None,
        *,
        is_sample: bool = False,
    ) -> Self:
        """Learn from some rows, each of which is so many `copies`. Ignored columns get no level."""
        names, marked = column_names(X), {*categorical, *ignored}
        table = X if is_matrix(X) else framed(X, names)
        types = getattr(table, "dtypes", [pl.Float64()] * len(names))
        kinds: tuple[Kind, ...] = tuple(
            "category" if name in marked else kind_of(dtype)
            for name, dtype in zip(names, types, strict=True)
        )
        numbers, categories = _split(table, names, kinds)
        numeric = [name for name, kind in zip(names, kinds, strict=True) if kind != "category"]
        scaling = Scaling.of(
            numbers, weights, numeric, may_share=not categories, is_sample=is_sample
        )
        # Later rows have later dates, which is no news.
        ranges = Ranges.of(numbers, np.array([k != "date" for k in kinds if k != "category"], bool))
        used = [column for column in categories if column.name not in ignored]
        room = max(MOST_COLUMNS - scaling.width, FEWEST_LEVELS)
        copies = np.ones(len(X)) if copies is None else copies
        chosen = iter(choose_levels(used, copies, room, is_sample=is_sample))
        levels = tuple(Levels((), 1) if c.name in ignored else next(chosen) for c in categories)
        for column, own in zip(categories, levels, strict=True):
            if own.pooled > 1 / 2 and column.name not in marked:
                check_not_amounts(column)
        return cls(names, isinstance(X, pl.DataFrame), kinds, scaling, levels, ranges)

    @cached_property
    def levels_by_name(self) -> dict[str, Levels]:
        names = (n for n, kind in zip(self.names, self.kinds, strict=True) if kind == "category")
        return dict(zip(names, self.levels, strict=True))

    @cached_property
    def numeric_names(self) -> list[str]:
        return [n for n, kind in zip(self.names, self.kinds, strict=True) if kind != "category"]

    @property
    def not_numeric(self) -> list[str]:
        """The caller's names for the columns of categories and of dates."""
        kinds = zip(self.caller_names, self.kinds, strict=True)
        return [name for name, kind in kinds if kind not in ("number", "boolean")]

    @cached_property
    def width(self) -> int:
        """Columns of the matrix: numbers, then flags for missing numbers, then one-hot levels."""
        return self.scaling.width + sum(len(levels.values) for levels in self.levels)

    def encode(self, X: Features, dtype: DTypeLike = np.float64) -> "Encoded":
        """Prepare rows to be read as a matrix."""
        numbers, categories = _split(self._in_order(X), self.names, self.kinds)
        codes, start = np.empty((len(X), len(categories)), np.int32), self.scaling.width
        for place, (levels, column) in enumerate(zip(self.levels, categories, strict=True)):
            own = levels.codes(column)
            codes[:, place] = np.where(own < 0, self.width, own + start)
            start += len(levels.values)
        return Encoded(self, numbers, codes, dtype, categories)

    def including(self, X: Features, copies: Array) -> tuple[Self, Array]:
        """With a later batch's new levels, and before which of the matrix's columns each goes."""
        _, categories = _split(self._in_order(X), self.names, self.kinds)
        start, wider, places = self.scaling.width, [], list[int]()
        for column, levels in zip(categories, self.levels, strict=True):
            room = max(MOST_COLUMNS - self.width - len(places), 0) if levels.values else 0
            wider.append(levels.including(column, copies, room))
            n_new = len(wider[-1].values) - len(levels.values)
            start += len(levels.values)
            places += [start - (None in levels.values[-1:])] * n_new
        return replace(self, levels=tuple(wider)), np.array(places, int)

    def check_batch(self, X: Features, *, is_linear: bool) -> None:
        """Warn of surprises in a later batch, and stop at a value that a line cannot bear."""
        x = self.encode(X)
        x.unseen().warn()
        numbers = self.scaling.apply(x.numbers, np.float64, self.numeric_names)
        if is_linear and (wild := np.abs(numbers - winsorized(numbers)) > FAR_OUT).any():
            raise InputError(
                f"Column {self.numeric_names[wild.any(axis=0).argmax()]!r} has a value so far out "
                "that it would outweigh all other rows. Correct it, or mark it as missing."
            )

    def _in_order(self, X: Features) -> Features:
        """With a frame's columns matched by name. One that is not `wanted` may be absent."""
        if not (self.named and isinstance(X, pl.DataFrame)) or tuple(X.columns) == self.names:
            return X
        columns, blank = X.to_dict(), pl.repeat(None, len(X), dtype=pl.String, eager=True)
        return pl.DataFrame([columns.get(name, blank).alias(name) for name in self.names])

    def check_columns(self, X: Features, owner: str) -> None:
        if self.named and isinstance(X, pl.DataFrame):
            present = set(X.columns)
            if missing := [name for name in self.wanted or () if name not in present]:
                raise InputError(
                    f"The table lacks the feature columns {listing(missing)}. Add or rename them."
                )
        elif X.shape[1] != len(self.names):
            raise InputError(
                f"X has {X.shape[1]} features, but {owner} is expecting {len(self.names)} features "
                "as input. Pass the columns that were used in fit, in the same order."
            )

    @cached_property
    def wanted(self) -> tuple[str, ...] | None:
        """The columns that a later frame must have, or None to take all of an array's in order."""
        unused = {name for name, levels in self.levels_by_name.items() if not levels.values}
        return tuple(name for name in self.names if name not in unused) if self.named else None

    @property
    def caller_names(self) -> list[str]:
        return list(map(caller_name, self.names))


@dataclass(frozen=True)
class Encoded:
    """The standardised matrix of some rows. Only the rows asked for are ever made dense."""

    schema: Schema
    numbers: Array  # as they came
    codes: Array  # (rows, categories): the column to set to 1, or `schema.width` for none
    dtype: DTypeLike  # the least precision wanted
    categories: Sequence[pl.Series] = ()  # as they came

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | Array) -> Array:
        schema = self.schema
        scaled = schema.scaling.apply(self.numbers[rows], self.dtype, schema.numeric_names)
        if not schema.levels:
            return scaled
        dense = np.zeros((len(scaled), schema.width + 1), scaled.dtype)
        dense[:, : scaled.shape[1]] = scaled
        dense[np.arange(len(dense))[:, None], self.codes[rows]] = 1
        return dense[:, :-1]

    def part(self, rows: slice) -> Self:
        return replace(self, numbers=self.numbers[rows], codes=self.codes[rows], categories=())

    def unseen(self) -> Unseen:
        """The new categories, the values out of range, and the blanks where there were none."""
        schema, names, found = self.schema, self.schema.numeric_names, Unseen()
        for place, column in enumerate(self.categories):
            is_new = self.codes[:, place] == schema.width
            found.note_categories(column, is_new, schema.levels[place])
        unforeseen = np.isnan(self.numbers.min(axis=0, initial=0))
        unforeseen[schema.scaling.flagged] = False
        for place in np.flatnonzero(unforeseen).tolist():
            found.blanks[names[place]] = int(np.isnan(self.numbers[:, place]).sum())
        if schema.ranges is not None:
            outside, compared = schema.ranges.count(self.numbers).tolist()
            found.outside.update(dict(zip(names, outside, strict=True)))
            found.compared.update(dict(zip(names, compared, strict=True)))
        return found

    def fingerprints(self) -> Array:
        """One integer a row, equal for rows with equal features.

        A stored rule may name rows by these, so they are part of the model format.
        """
        prints = np.zeros(len(self), np.uint64)
        for column in (*self.numbers.T, *self.codes.T):
            values = column.astype(np.float64) + 0.0  # one zero, and below one NaN
            prints ^= np.where(np.isnan(values), np.nan, values).view(np.uint64)
            prints *= np.uint64(0x9E3779B97F4A7C15)
            prints ^= prints >> np.uint64(29)
        return prints


def column_names(X: Features) -> tuple[str, ...]:
    return tuple(getattr(X, "columns", (f"x{i}" for i in range(X.shape[1]))))


def is_matrix(X: Features) -> TypeGuard[Array]:
    return isinstance(X, np.ndarray) and X.dtype.kind in "biuf"


def framed(X: Features, names: tuple[str, ...] = ()) -> pl.DataFrame:
    frame = X if isinstance(X, pl.DataFrame) else as_frame(X, "X")
    if names in ((), tuple(frame.columns)):
        return frame
    return pl.DataFrame([column.alias(name) for column, name in zip(frame, names, strict=True)])


def kind_of(dtype: pl.DataType) -> Kind:
    if dtype == pl.Boolean:
        return "boolean"
    if dtype in (pl.Date, pl.Datetime):
        return "date"
    return "number" if dtype.is_numeric() or dtype.is_temporal() else "category"


def _split(
    X: Features, names: tuple[str, ...], kinds: Sequence[Kind]
) -> tuple[Array, list[pl.Series]]:
    """Return the numbers as one array, with NaN for missing, and the columns of categories."""
    if "category" not in kinds and (is_matrix(X) or on_device(X)):  # a GPU's numbers stay there
        return cast(Array, X), []
    columns = list(zip(framed(X, names), kinds, strict=True))
    numeric = [_numbers(column, kind) for column, kind in columns if kind != "category"]
    numbers = pl.DataFrame(numeric).to_numpy() if numeric else np.empty((len(X), 0))
    return np.ascontiguousarray(numbers), [column for column, kind in columns if kind == "category"]


def _numbers(column: pl.Series, kind: Kind) -> pl.Series:
    if column.dtype == pl.String and kind != "date":  # as one stray word makes a file's column
        words = column.str.strip_chars().str.to_lowercase().replace({"true": "1", "false": "0"})
        read = words.cast(pl.Float64, strict=False)
        column = read if read.count() == column.count() else column.filter(read.is_null())
    found = kind_of(column.dtype)
    if found == "category" or (found == "date") != (kind == "date"):
        if column.null_count() == len(column):
            return column.cast(pl.String).cast(pl.Float64)
        raise InputError(
            f"Column {column.name!r} held {kind}s in fit, but now holds {column.dtype} values such "
            f"as {column.drop_nulls()[0]!r}. Convert it first."
        )
    if found == "date":
        column = column.dt.epoch("ms")
    elif column.dtype == pl.Duration:
        column = column.dt.total_microseconds()
    elif column.dtype == pl.Time:
        column = column.to_physical()
    return column if column.dtype in (pl.Float32, pl.Float64) else column.cast(pl.Float64)


def named_columns(marks: Data, names: tuple[str, ...], parameter: str) -> list[str]:
    """Resolve a parameter that picks columns by name, by place or with a mask."""
    if marks is None:
        return []
    marks = list(marks) if np.iterable(marks) and not isinstance(marks, str) else [marks]
    if marks and all(isinstance(mark, bool | np.bool_) for mark in marks):
        if len(marks) != len(names):
            raise InputError(
                Argument(parameter),
                f" is a mask of {counted(len(marks), 'value')} for "
                f"{counted(len(names), 'column')}. Give one value a column.",
            )
        return [name for name, mark in zip(names, marks, strict=True) if mark]
    chosen, known = [], set(names)
    for mark in marks:
        is_place = isinstance(mark, int | np.integer) and -len(names) <= mark < len(names)
        chosen.append(names[mark] if is_place else frame_name(str(mark)))
        if chosen[-1] not in known:
            raise InputError(
                Argument(parameter),
                f" names {mark!r}, which is not a column of X. {suggestion(mark, names)}",
            )
    return chosen


@dataclass(frozen=True)
class NativeSchema(Schema):
    """A schema that also hands the rows on as they came. It cannot be stored."""

    template: Data = None  # the caller's frame without its rows, which keeps its types

    @cached_property
    def wanted(self) -> tuple[str, ...] | None:
        return self.names if self.named else None

    def encode(self, X: Features, dtype: DTypeLike = np.float64) -> "NativeRows":
        """New categories are the estimator's business, and are not recorded."""
        x = super().encode(X, dtype)
        features = framed(self._in_order(X), self.names) if self.named else np.asarray(X)
        return NativeRows(self, x.numbers, x.codes, dtype, features=features)


@dataclass(frozen=True)
class NativeRows(Encoded):
    schema: NativeSchema
    features: Features = field(kw_only=True)

    def native(self, rows: slice | Array = slice(None)) -> Data:
        X, template = self.features[rows], self.schema.template
        if template is None or not isinstance(X, pl.DataFrame):
            return X
        if isinstance(template, pl.DataFrame):
            return pl.DataFrame(list(map(_as_polars, X, template)))
        return _as_pandas(X, template)

    def fingerprints(self) -> Array:
        """The estimator may read text that has no level of its own, such as a comment."""
        return framed(self.features).hash_rows().to_numpy()


def _as_polars(column: pl.Series, model: pl.Series) -> pl.Series:
    if model.dtype in (pl.Categorical, pl.Enum):
        column = level_text(column).cast(model.dtype, strict=False)
    return column.alias(model.name)


def _as_pandas(X: pl.DataFrame, template: Data) -> Data:
    """By way of the template's own methods, since pandas is not a dependency."""
    columns, types = {}, {}
    for column, (label, model) in zip(X, template.items(), strict=True):
        if model.dtype.name == "category":
            levels = level_text(as_column(model.cat.categories.to_series(), "X"))
            codes = level_text(column).replace_strict(levels, range(len(levels)), default=-1)
            columns[label] = model.array.from_codes(codes.to_numpy(), dtype=model.dtype)
        elif column.dtype == pl.String:
            columns[label] = np.where(column.is_null(), np.nan, column.to_numpy())
            types[label] = model.dtype if model.dtype.name in ("str", "string") else object
        else:
            columns[label] = column.to_numpy()
    frame = type(template)(columns).astype(types)
    for label, model in template.items():
        if zone := getattr(model.dtype, "tz", None):
            frame[label] = frame[label].dt.tz_localize("UTC").dt.tz_convert(zone)
    return frame
