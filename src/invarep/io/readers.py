"""How one column becomes its final type. A reader is decided once and applied to every batch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import polars as pl

from invarep.io.cells import EXACT, LOOSE_TRUTH, without
from invarep.io.dates import from_day_numbers, split_dates
from invarep.io.numbers import parse_numbers


class Reader(Protocol):
    @property
    def dtype(self) -> pl.DataType: ...

    def read(self, column: pl.Series) -> pl.Series: ...


@dataclass(frozen=True)
class Typed:
    """A column that its file has typed already."""

    dtype: pl.DataType
    missing: tuple[str, ...] = ()

    def read(self, column: pl.Series) -> pl.Series:
        values = column if column.dtype == self.dtype else column.cast(self.dtype)
        if self.missing and (self.dtype.is_numeric() or self.dtype == pl.String):
            markers = pl.Series(self.missing).cast(self.dtype, strict=False).drop_nulls()
            values = without(values, markers.to_list())
        return values.fill_nan(None) if self.dtype.is_float() and values.is_nan().any() else values


@dataclass(frozen=True)
class Text:
    missing: frozenset[str]
    respelled: Mapping[str, str] = field(default_factory=dict)
    dtype: pl.DataType = field(default_factory=pl.String)

    def read(self, column: pl.Series) -> pl.Series:
        text = without(column.cast(pl.String), self.missing).str.strip_suffix(EXACT)
        return text.replace(dict(self.respelled)) if self.respelled else text


@dataclass(frozen=True)
class Numbers:
    missing: frozenset[str]
    mark: str
    dtype: pl.DataType

    def read(self, column: pl.Series) -> pl.Series:
        text = without(column.cast(pl.String), self.missing)
        if self.dtype.is_float():
            return parse_numbers(text, self.mark)
        whole = text.cast(pl.Int64, strict=False)  # exact past 2**53, where a float is not
        if whole.null_count() == text.null_count():
            return whole
        return whole.fill_null(parse_numbers(text, self.mark).cast(pl.Int64, strict=False))


@dataclass(frozen=True)
class Dates:
    missing: frozenset[str]
    order: str
    dtype: pl.DataType

    def read(self, column: pl.Series) -> pl.Series:
        text = without(column.cast(pl.String), self.missing)
        distinct = text.drop_nulls().unique()
        moments = split_dates(distinct)[self.order]
        if moments.has_nulls():
            moments = moments.fill_null(from_day_numbers(distinct))
        return text.replace_strict(distinct, moments.cast(self.dtype), default=None).cast(
            self.dtype
        )


@dataclass(frozen=True)
class Booleans:
    missing: frozenset[str]
    dtype: pl.DataType = field(default_factory=pl.Boolean)

    def read(self, column: pl.Series) -> pl.Series:
        text = without(column.cast(pl.String), self.missing).str.to_lowercase()
        return text.replace_strict(LOOSE_TRUTH, default=None, return_dtype=pl.Boolean)
