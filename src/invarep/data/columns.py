"""One column of pandas, Arrow, NumPy or Python values, as a polars series of a plain type.

A column has the same values however it arrives, so that a model fitted on a pandas frame knows
them in the Parquet file that pandas writes.
"""

import json
import numbers
import re
from contextlib import suppress
from datetime import UTC, date, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from invarep._errors import InputError
from invarep._typing import Array

_BRACKETS = {"right": "(]", "left": "[)", "both": "[]", "neither": "()"}
_UNNAMED_ZONE = re.compile("^[-+]|^UTC.|^dateutil")  # such as +05:30, which polars cannot print


def from_pandas(column: Any) -> pl.Series:
    """Convert without pyarrow, which pandas users need not have."""
    name = str(column.name)
    if isinstance(column.dtype, np.dtype):
        return from_numpy(column.to_numpy(), name)
    if getattr(column.dtype, "storage", None) == "pyarrow":
        return from_arrow(column.array.__arrow_array__(), name)
    if column.dtype.kind == "M":  # with a time zone
        return from_numpy(column.to_numpy(dtype="datetime64[us]"), name)
    if column.dtype.name == "category":
        levels = from_pandas(column.cat.categories.to_series())
        codes = pl.Series(column.cat.codes.to_numpy())
        return levels.gather(codes.set(codes < 0, None))
    return _from_objects(column.to_numpy(dtype=object, na_value=None).tolist(), name)


def from_arrow(array: Any, name: str) -> pl.Series:
    # polars has neither zones such as +05:30 nor decimals of 256 bits.
    if getattr(array.type, "tz", None):
        array = array.cast(f"timestamp[{array.type.unit}]")
    elif hasattr(array.type, "precision"):
        array = array.cast("float64")
    try:
        return pl.Series(array)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise not_plain_error(name, array.type) from error


def from_numpy(values: Array, name: str) -> pl.Series:
    match values.dtype.kind:
        case "O" | "T":
            return _from_objects(values.tolist(), name)
        case "S":
            return pl.Series(values.tolist(), dtype=pl.Binary)
        case "M" | "m":
            return pl.Series(values.astype(f"{values.dtype.kind}8[us]"))
        case "f" if values.itemsize not in (4, 8):
            return pl.Series(values.astype(np.float32 if values.itemsize < 4 else np.float64))
        case "c":
            raise InputError("Complex data not supported: pass real numbers.")
    return pl.Series(values.astype(values.dtype.newbyteorder("="), copy=False))


def plain(column: pl.Series) -> pl.Series:
    """Return the column as numbers, booleans, text or times, with null for NaN."""
    column = unwrapped(column)
    dtype = column.dtype
    if dtype.is_nested() or dtype == pl.Object:
        raise not_plain_error(column.name, dtype)
    if dtype in (pl.Categorical, pl.Enum, pl.Null, pl.Binary):
        return as_text(column)
    if dtype.is_decimal():
        return column.cast(pl.Float64)
    if dtype == pl.Float16:
        column = column.cast(pl.Float32)
    if dtype.is_float() and np.isnan(column.to_numpy()).any():
        return column.fill_nan(None)
    return column


def unwrapped(column: pl.Series) -> pl.Series:
    """Return an extension type's values. Periods and intervals are text, as pandas prints them."""
    dtype = column.dtype
    if isinstance(dtype, pl.Datetime) and _UNNAMED_ZONE.search(dtype.time_zone or ""):
        return column.cast(pl.Datetime(dtype.time_unit, "UTC"))
    if not isinstance(dtype, pl.BaseExtension):
        return column
    stored = column.ext.storage()
    match dtype.ext_name():
        case "pandas.period":
            text = _periods(stored, json.loads(dtype.ext_metadata() or "")["freq"])
        case "pandas.interval":
            brackets = _BRACKETS[json.loads(dtype.ext_metadata() or "")["closed"]]
            left, right = (as_text(unwrapped(end)) for end in stored.struct.unnest())
            text = brackets[0] + left + ", " + right + brackets[1]
        case _:
            return stored
    return text.alias(column.name)


def as_text(column: pl.Series) -> pl.Series:
    try:
        return column.dt.to_string() if column.dtype == pl.Duration else column.cast(pl.String)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"Column {column.name!r} holds {column.dtype} values that are not UTF-8 text. "
            "Convert it to text or numbers, or leave it out."
        ) from error


def not_plain_error(name: str, dtype: object) -> InputError:
    return InputError(
        f"Column {name!r} has type {dtype}, which is not one value a row. "
        "Expand it into columns or leave it out."
    )


def _periods(counts: pl.Series, frequency: str) -> pl.Series:
    """pandas counts periods from the start of 1970."""

    def day(number: pl.Series) -> pl.Series:
        return number.cast(pl.Date).cast(pl.String)

    def year(parts: int) -> pl.Series:
        return (1970 + counts // parts).cast(pl.String)

    if frequency[:2] in ("Y-", "A-"):
        return year(1)
    if frequency.startswith("Q-"):
        return year(4) + "Q" + (counts % 4 + 1).cast(pl.String)
    if frequency == "M":
        return year(12) + "-" + (counts % 12 + 1).cast(pl.String).str.zfill(2)
    if frequency == "W-SUN":
        return day(7 * counts - 10) + "/" + day(7 * counts - 4)
    if frequency == "D" or counts.is_empty():
        return day(counts)
    raise InputError(
        f"Column {counts.name!r} holds pandas periods of frequency {frequency!r}. "
        "Save it with .dt.to_timestamp(), or leave it out."
    )


def _from_objects(values: list[Any], name: str) -> pl.Series:
    """Type a column by all of its values; a mixture is text."""
    if set(map(type, values)) <= {str, type(None)}:
        return pl.Series(values, dtype=pl.String)
    values = [None if _is_missing(value) else value for value in values]
    types = set(map(type, values)) - {type(None)}
    for accepted, convert, dtype in (
        (bool | np.bool_, bool, pl.Boolean),
        (timedelta | np.timedelta64, _microseconds, pl.Duration("us")),
        (numbers.Integral, int, pl.Int64),
        (numbers.Integral, int, pl.UInt64),  # hashes fill all 64 bits
        (numbers.Real | Decimal, float, pl.Float64),
        (bytes, bytes, pl.Binary),
    ):
        if all(issubclass(found, accepted) for found in types):
            with suppress(TypeError, OverflowError):  # an integer out of the type's range
                return pl.Series([None if v is None else convert(v) for v in values], dtype=dtype)
    if all(issubclass(found, date) for found in types):
        return pl.Series(list(map(_in_utc, values)), strict=False)
    if any(issubclass(found, dict | list | set | np.ndarray) for found in types):
        raise TypeError(  # in the words that scikit-learn's checks look for
            f"Column {name!r} holds collections, but each argument must be a string, a date or a "
            "number. Expand it into columns or leave it out."
        )
    return pl.Series([None if v is None else str(v) for v in values], dtype=pl.String)


def _in_utc(moment: Any) -> Any:
    """Summer and winter time may come as two offsets, and a series has only one zone."""
    has_zone = getattr(moment, "tzinfo", None)
    return moment.astimezone(UTC).replace(tzinfo=None) if has_zone else moment


def _microseconds(span: Any) -> int:
    return int(np.timedelta64(span, "us").astype(np.int64))


def _is_missing(value: object) -> bool:
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")
