"""Whatever the caller holds, as one kind of frame with columns of plain types.

A column has the same values however it arrives, so that a model fitted on a pandas frame knows
them in the Parquet file that pandas writes.

In the frames made here a column is numeric, boolean, text or temporal, and null is the only
way to be missing.
"""

import json
import numbers
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, timedelta
from decimal import Decimal
from functools import cache
from itertools import combinations
from multiprocessing import parent_process
from threading import Thread
from typing import Any, get_args

import numpy as np
import polars as pl

from invarep._errors import IMPORTED_IN, Argument, InputError, check_choice, counted, listing
from invarep._typing import Array, Data, WeightType

MAX_NUMERIC_LEVELS = 20
"""A target or attribute with more different numbers than this is continuous."""

POLARS_PATIENCE = 3
"""Seconds for polars to sort two numbers in a forked process, before its threads count as lost."""

_BRACKETS = {"right": "(]", "left": "[)", "both": "[]", "neither": "()"}
_UNNAMED_ZONE = re.compile("^[-+]|^UTC.|^dateutil")  # such as +05:30, which polars cannot print


def as_frame(data: Data, name: str, only: Collection[str] | None = None) -> pl.DataFrame:
    """Convert one column or several. Unnamed ones are called `name`, or `name0`, `name1`, ...

    A frame that has all the columns named in `only` is cut down to them first.
    """
    _check_polars_runs(os.getpid())
    named = [(frame_name(key), column) for key, column in _named_columns(data, name)]
    if wanted := set(only or ()):
        kept = [(key, column) for key, column in named if key in wanted]
        named = kept if len(kept) == len(wanted) else named
    if repeated := [key for key, n in Counter(key for key, _ in named).items() if n > 1]:
        raise InputError(f"{name} repeats the column names {listing(repeated)}. Rename them.")
    if not named:
        raise InputError(f"{name} has no columns. Pass at least one.")
    return pl.DataFrame([plain(_as_series(column, key).alias(key)) for key, column in named])


def frame_name(name: str) -> str:
    """Return a column's name in a frame: its own, with a space after "*" and "^...$".

    polars takes those for patterns even in the methods of a series, such as `is_null`.
    """
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return name + " " if is_pattern else name


def caller_name(name: str) -> str:
    """Undo `frame_name`."""
    return name[:-1] if frame_name(name[:-1]) == name else name


def as_column(data: Data, name: str) -> pl.Series:
    frame = as_frame(category_values(data), name)
    if frame.width != 1:
        raise InputError(f"{name} has {frame.width} columns. Pass a single column.")
    return frame.to_series()


def category_values(data: Data) -> Data:
    """The values of a pandas category as they are, which is how classes are told and given."""
    return data.astype(object) if has_category(data) else data


def has_category(data: Data) -> bool:
    types = [] if not _is_pandas(data) else [data.dtype] if data.ndim == 1 else data.dtypes
    return any(dtype.name == "category" for dtype in types)


def as_array(data: Data, name: str) -> Array:
    """View a list, array or tensor as an array, without a copy where there can be none."""
    if hasattr(data, "toarray"):
        raise InputError(
            f"{name} is a sparse matrix, which is not supported. Call .toarray(), or in a "
            "pipeline give OneHotEncoder sparse_output=False."
        )
    if hasattr(data, "detach"):
        if data.is_meta or "strided" not in str(data.layout):
            raise InputError(f"{name} is a sparse or meta tensor. Pass a dense one with values.")
        data = data.detach().cpu()
        if data.is_floating_point() and not str(data.dtype).endswith((".float16", ".float64")):
            data = data.float()  # NumPy lacks such floats as bfloat16
        data = data.numpy(force=True)
    if isinstance(data, np.ma.MaskedArray):
        return np.where(data.mask, np.array(None), data.data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in length. Make them equal.") from error
    if array.dtype.kind == "c":
        raise InputError(f"Complex data not supported: pass {name} as real numbers.")
    if array.dtype.kind == "U" and isinstance(data, list | tuple):
        return np.asarray(data, dtype=object)  # NumPy would turn the numbers among them into text
    return array


def as_weights(sample_weight: Data, n_rows: int, weight_type: WeightType = "auto") -> Array:
    """Return one finite, non-negative weight a row; ones for None."""
    check_choice(Argument("weight_type"), weight_type, get_args(WeightType))
    if sample_weight is None:
        return np.ones(n_rows)
    given = as_array(sample_weight, "sample_weight")
    if given.shape not in ((), (n_rows,), (n_rows, 1)):
        raise InputError(
            f"sample_weight has shape {given.shape}, expected ({n_rows},). Pass one weight a row."
        )
    try:
        weights = np.full(n_rows, given.ravel(), np.float64)
    except (TypeError, ValueError) as error:
        raise InputError("sample_weight holds other things than numbers. Correct it.") from error
    if bad := np.count_nonzero(~np.isfinite(weights) | (weights < 0)):
        raise InputError(
            f"{counted(bad, 'sample weight is', 'sample weights are')} negative or not finite. "
            "Give each row a number of 0 or more."
        )
    if weight_type == "counts" and (bad := np.count_nonzero(weights % 1)):
        raise InputError(
            f"The weights are not whole numbers in {counted(bad, 'row')}, so they cannot be "
            "counts. Pass ",
            Argument("weight_type", "sampling"),
            ".",
        )
    return weights


def is_frame(data: Data) -> bool:
    """Tell a frame of polars, pandas, Arrow or narwhals, without importing any of them."""
    if _is_pandas(data):
        return data.ndim == 2
    return any(hasattr(type(data), method) for method in ("iter_columns", "itercolumns"))


def check_lengths(**named: Any) -> None:
    lengths = {name: len(data) for name, data in named.items() if data is not None}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(f"The numbers of rows differ: {found}. Pass one value for each row.")


def check_aligned(**named: Data) -> None:
    """Refuse pandas objects that hold the same rows in different orders.

    Rows are paired by position. An attribute paired with the wrong rows looks independent of
    everything, so nothing later would show the mistake.
    """
    for name, data in list(named.items()):
        if isinstance(data, Mapping):
            named |= {f"{name}[{key!r}]": column for key, column in data.items()}
    indexes = [(name, data.index) for name, data in named.items() if _is_pandas(data)]
    for (name, index), (other_name, other) in combinations(indexes, 2):
        if is_reordered(index, other):
            raise InputError(
                f"{name} and {other_name} have the same pandas index in different orders. Pass "
                f"{other_name}.loc[{name}.index] to pair the rows by index, or arrays to pair "
                "them by position."
            )


def is_reordered(index: Any, other: Any) -> bool:
    """Tell two pandas indexes that have the same labels in different orders."""
    comparable = (len(index), index.nlevels) == (len(other), other.nlevels)
    return comparable and not index.equals(other) and index.isin(other).all()


def check_complete(frame: pl.DataFrame, name: str) -> None:
    """Refuse missing and infinite values."""
    if count := count_missing(frame, name):
        raise missing_rows_error(name, count)


def count_missing(frame: pl.DataFrame, name: str) -> int:
    """Count the rows that lack a value, and refuse infinity."""
    for column in frame:
        if column.dtype.is_float() and (count := column.is_infinite().sum()):
            raise InputError(
                Argument(name),
                f" contains infinity in {counted(count, 'row')} of column {column.name!r}. "
                "Correct or remove those rows.",
            )
    return frame.height - frame.drop_nulls().height


def complete_rows(frame: pl.DataFrame) -> Array:
    """Mark the rows in which no value is missing."""
    return np.logical_and.reduce([column.is_not_null().to_numpy() for column in frame])


def missing_rows_error(name: str, count: int) -> InputError:
    return InputError(
        f"{name} is missing (None or NaN) in {counted(count, 'row')}. Remove those rows or fill "
        "them in."
    )


def stacked(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """One below another. Where a column is all blank, its type is a guess and does not count."""
    untyped = (
        frame.cast({c.name: pl.Null for c in frame if c.null_count() == len(c)}) for frame in frames
    )
    whole = pl.concat(untyped, how="vertical_relaxed")
    return whole.cast({c.name: frames[0].schema[c.name] for c in whole if c.dtype == pl.Null})


@cache
def _check_polars_runs(process: int) -> None:
    """A fork copies none of the threads that polars has started, and it would wait for ever."""
    if process == IMPORTED_IN and parent_process() is None:
        return
    trial = Thread(target=pl.Series([1, 0]).sort, daemon=True)
    trial.start()
    trial.join(POLARS_PATIENCE)
    if trial.is_alive():
        raise InputError(
            "This process was forked from one that had used polars, which cannot run after a "
            'fork. Start workers with "spawn", as in multiprocessing.get_context("spawn"), or '
            "load and fit only after the fork."
        )


def _is_pandas(data: Data) -> bool:
    return hasattr(type(data), "iloc") and not hasattr(type(data), "compute")


def _named_columns(data: Data, name: str) -> Iterable[tuple[str, Data]]:
    if data is None:
        raise InputError(f"{name} is None. Pass one value for each row.")
    if isinstance(data, str):
        raise InputError(
            f"{name} is the text {data!r}. Pass one value for each row, as in frame[{data!r}]."
        )
    if isinstance(data, pl.LazyFrame):
        raise InputError(f"{name} is a LazyFrame. Call .collect() on it first.")
    if isinstance(data, dict):
        columns = {str(key): as_column(values, name) for key, values in data.items()}
        check_lengths(**columns)
        return columns.items()
    if is_frame(data):
        data = data.to_native() if hasattr(type(data), "to_native") else data
        if isinstance(data, pl.DataFrame):
            return data.to_dict().items()
        if _is_pandas(data):
            return [(str(key), column) for key, column in data.items()]
        return zip(data.column_names, data.columns, strict=True)
    if _is_pandas(data) or isinstance(data, pl.Series):
        return [(name if data.name is None else str(data.name) or name, data)]
    array = as_array(data, name)
    if array.ndim not in (1, 2):
        raise InputError(f"{name} has shape {array.shape}. Pass (rows,) or (rows, columns).")
    if array.ndim == 1 or array.shape[1] == 1:
        return [(name, array.ravel())]
    return [(f"{name}{place}", column) for place, column in enumerate(array.T)]


def _as_series(column: Data, name: str) -> pl.Series:
    """A column of pandas is converted without pyarrow, which its users need not have."""
    if isinstance(column, pl.Series):
        return column
    if not hasattr(column, "dtype"):
        return _from_arrow(column, name)
    if isinstance(column.dtype, np.dtype):
        return from_numpy(np.asarray(column), name)
    if getattr(column.dtype, "storage", None) == "pyarrow":
        return _from_arrow(column.array.__arrow_array__(), name)
    if column.dtype.kind == "M":  # with a time zone
        return from_numpy(column.to_numpy(dtype="datetime64[us]"), name)
    if column.dtype.name == "category":
        levels = _as_series(column.cat.categories.to_series(), name)
        if levels.dtype.is_numeric() and len(levels) > MAX_NUMERIC_LEVELS:
            levels = level_text(levels)  # or they would pass for a quantity
        codes = pl.Series(column.cat.codes.to_numpy())
        return levels.gather(codes.set(codes < 0, None))
    return _from_objects(column.to_numpy(dtype=object, na_value=None).tolist(), name)


def _from_arrow(array: Any, name: str) -> pl.Series:
    # polars has neither zones such as +05:30 nor decimals of 256 bits.
    if getattr(array.type, "tz", None):
        array = array.cast(f"timestamp[{array.type.unit}]")
    elif hasattr(array.type, "precision"):
        array = array.cast("float64")
    try:
        return pl.Series(array)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise _not_plain_error(name, array.type) from error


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
        raise _not_plain_error(column.name, dtype)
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


def level_text(column: pl.Series) -> pl.Series:
    """A category's values as text, so that 3, 3.0 and "3" agree."""
    if column.dtype == pl.String:
        return column
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def dense_ranks(column: pl.Series) -> pl.Series:
    """From 1. Of text only the different values are sorted, which is far quicker."""
    if column.dtype != pl.String:
        return column.rank("dense")
    levels = pl.Enum(column.unique().drop_nulls().sort())
    return column.cast(levels).to_physical().cast(pl.Int64) + 1


def _not_plain_error(name: str, dtype: object) -> InputError:
    return InputError(
        f"Column {name!r} has type {dtype}, which is not one value a row. "
        "Expand it into columns or leave it out."
    )


def _periods(counts: pl.Series, frequency: str) -> pl.Series:
    """pandas counts periods from the start of 1970."""
    if frequency[:2] in ("Y-", "A-"):
        return as_text(1970 + counts)
    if frequency.startswith("Q-"):
        return as_text(1970 + counts // 4) + "Q" + as_text(counts % 4 + 1)
    if frequency == "M":
        return as_text(1970 + counts // 12) + "-" + as_text(counts % 12 + 1).str.zfill(2)
    if frequency == "W-SUN":
        return _periods(7 * counts - 10, "D") + "/" + _periods(7 * counts - 4, "D")
    if frequency == "D" or counts.is_empty():
        return as_text(counts.cast(pl.Date))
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
        (timedelta | np.timedelta64, lambda v: np.timedelta64(v, "us").item(), pl.Duration("us")),
        (numbers.Integral, int, pl.Int64),
        (numbers.Integral, int, pl.UInt64),  # hashes fill all 64 bits
        (numbers.Real | Decimal, float, pl.Float64),
        (bytes, bytes, pl.Binary),
    ):
        if all(issubclass(found, accepted) for found in types):
            with suppress(TypeError, OverflowError):  # an integer out of the type's range
                return pl.Series([None if v is None else convert(v) for v in values], dtype=dtype)
    if all(issubclass(found, date) for found in types):
        # Summer and winter time may come as two offsets, and a series has only one zone.
        in_utc = [
            v.astimezone(UTC).replace(tzinfo=None) if getattr(v, "tzinfo", None) else v
            for v in values
        ]
        return pl.Series(in_utc, strict=False)
    if any(issubclass(found, dict | list | set | np.ndarray) for found in types):
        raise TypeError(  # in the words that scikit-learn's checks look for
            f"Column {name!r} holds collections, but each argument must be a string, a date or a "
            "number. Expand it into columns or leave it out."
        )
    return pl.Series([None if v is None else str(v) for v in values], dtype=pl.String)


def _is_missing(value: object) -> bool:
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")
