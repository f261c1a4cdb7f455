"""How one column becomes its final type. A reader is decided once and applied to every batch."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial

import polars as pl

from invarep._errors import InputError
from invarep.data.columns import as_text, not_plain_error
from invarep.data.dates import split_dates
from invarep.io.cells import EXACT, LOOSE_TRUTH, without
from invarep.io.numbers import from_day_numbers
from invarep.io.options import Kind


@dataclass(frozen=True)
class Reader:
    """Without `parse`, it reads a column that its file has typed already."""

    dtype: pl.DataType
    missing: Collection[str] = ()
    parse: Callable[[pl.Series], pl.Series] | None = None

    def read(self, column: pl.Series) -> pl.Series:
        if self.parse:
            return self.parse(without(as_text(column), self.missing)).cast(self.dtype)
        values = as_text(column) if self.dtype == pl.String else column.cast(self.dtype)
        if self.missing and (self.dtype.is_numeric() or self.dtype == pl.String):
            markers = pl.Series(list(self.missing)).cast(self.dtype, strict=False).drop_nulls()
            values = without(values, markers.to_list())
        return values.fill_nan(None) if self.dtype.is_float() and values.is_nan().any() else values


def text_reader(missing: Collection[str], respelled: Mapping[str, str]) -> Reader:
    return Reader(pl.String(), missing, partial(_parse_text, respelled=dict(respelled)))


def _parse_text(text: pl.Series, respelled: dict[str, str]) -> pl.Series:
    text = text.str.strip_suffix(EXACT)
    return text.replace(respelled) if respelled else text


def parse_dates(text: pl.Series, order: str) -> pl.Series:
    distinct = text.drop_nulls().unique()
    moments = split_dates(distinct)[order].fill_null(from_day_numbers(distinct))
    return text.replace_strict(distinct, moments, default=None, return_dtype=moments.dtype)


def parse_booleans(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().replace_strict(
        LOOSE_TRUTH, default=None, return_dtype=pl.Boolean
    )


def plain_dtype(name: str, dtype: pl.DataType) -> pl.DataType:
    """Return the type in which a typed file's column is read."""
    if dtype.is_nested() or dtype == pl.Object:
        raise unreadable(name, dtype)
    if dtype.is_float() and dtype != pl.Float64:
        return pl.Float32()
    if dtype.is_numeric():
        # Hashes fill all 64 bits of an unsigned integer, so no narrower type will do for them.
        exact = dtype in (pl.UInt64, pl.Int128, pl.UInt128)
        return dtype if exact else pl.Int64() if dtype.is_integer() else pl.Float64()
    if dtype == pl.Datetime:
        return pl.Datetime("us")
    if dtype == pl.Duration:
        return pl.Duration("us")
    return dtype if dtype in (pl.Boolean, pl.Date, pl.Time) else pl.String()


def kind_of(dtype: pl.DataType) -> Kind:
    if dtype.is_numeric() or dtype in (pl.Duration, pl.Time):
        return "number"
    return "date" if dtype.is_temporal() else "boolean" if dtype == pl.Boolean else "category"


def unreadable(name: str, dtype: pl.DataType) -> InputError:
    if dtype == pl.Object:
        return InputError(
            f"The array {name!r} holds Python objects, records or complex numbers, which are "
            "never loaded. Save it as numbers or with .astype(str), or leave it out."
        )
    return not_plain_error(name, dtype)
