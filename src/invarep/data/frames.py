"""Whatever the caller holds, as one kind of frame.

In the frames made here a column is numeric, boolean, text or temporal, and null is the only
way to be missing.
"""

import numbers
from collections import Counter
from collections.abc import Collection
from datetime import date
from decimal import Decimal
from itertools import product
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from narwhals.dependencies import is_pandas_like_dataframe, is_pandas_like_series
from scipy.sparse import issparse

from invarep._errors import InputError, listing, warn
from invarep._typing import Array, Data


def as_frame(data: Data, name: str, only: Collection[str] | None = None) -> pl.DataFrame:
    """Convert one column or several. Unnamed ones are called `name`, or `name0`, `name1`, ...

    A frame that has all the columns named in `only` is cut down to them first.
    """
    if only is not None and len(data.columns) > len(only):
        wanted = set(only)
        kept = [key for key in data.columns if frame_name(str(key)) in wanted]
        if len(kept) == len(wanted):
            data = {key: data[key] for key in kept}
    if data is None:
        raise InputError(f"{name} is None. Pass one value for each row.")
    if isinstance(data, str):
        raise InputError(
            f"{name} is the text {data!r}. Pass one value for each row, as in frame[{data!r}]."
        )
    if isinstance(data, dict):
        columns = [as_column(values, name).alias(str(key)) for key, values in data.items()]
        check_lengths(**{column.name: column for column in columns})
    elif is_pandas_like_dataframe(data):
        columns = [_from_pandas(column).alias(str(key)) for key, column in data.items()]
    elif is_pandas_like_series(data):
        columns = [_from_pandas(data).alias(name if data.name is None else str(data.name))]
    elif isinstance(data, pl.Series):
        columns = [data.alias(data.name or name)]
    elif isinstance(data, pl.LazyFrame):
        raise InputError(f"{name} is a LazyFrame. Call .collect() on it first.")
    elif is_frame(data):
        columns = nw.from_native(data, eager_only=True).to_polars().get_columns()
    else:
        columns = _array_columns(as_array(data, name), name)
    columns = [column.alias(frame_name(column.name)) for column in columns]
    if repeated := [key for key, n in Counter(c.name for c in columns).items() if n > 1]:
        raise InputError(f"{name} repeats the column names {listing(repeated)}. Rename them.")
    if not columns:
        raise InputError(f"{name} has no columns. Pass at least one.")
    return pl.DataFrame([_plain(column) for column in columns])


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
    frame = as_frame(data, name)
    if frame.width != 1:
        raise InputError(f"{name} has {frame.width} columns. Pass a single column.")
    return frame.to_series()


def as_array(data: Data, name: str) -> Array:
    """View a list, array or CPU tensor as an array, without a copy where there can be none."""
    if issparse(data):
        raise InputError(
            f"{name} is a sparse matrix, which is not supported. Call .toarray(), or in a "
            "pipeline give OneHotEncoder sparse_output=False."
        )
    if hasattr(data, "detach"):
        if data.device.type != "cpu":
            raise InputError(f"{name} is a tensor on {data.device}. Call .cpu() on it first.")
        data = data.detach().float() if "bfloat" in str(data.dtype) else data.detach()
        return data.numpy()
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


def as_weights(sample_weight: Data, n_rows: int) -> Array:
    """Return one finite, non-negative weight a row; ones for None."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = np.asarray(as_array(sample_weight, "sample_weight"), dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise InputError(
            f"sample_weight has shape {weights.shape}, expected ({n_rows},). Pass one weight a row."
        )
    if bad := np.count_nonzero(~np.isfinite(weights) | (weights < 0)):
        raise InputError(f"{bad:,} sample weights are negative or not finite. Correct them.")
    return weights


def is_frame(data: Data) -> bool:
    return nw.dependencies.is_into_dataframe(data)


def check_lengths(**named: Any) -> None:
    lengths = {name: len(data) for name, data in named.items() if data is not None}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(f"The numbers of rows differ: {found}. Pass one value for each row.")


def warn_if_reordered(**named: Data) -> None:
    """Warn of pandas objects that hold the same rows in different orders.

    Rows are paired by position. An attribute paired with the wrong rows looks independent of
    everything, so nothing later would show the mistake.
    """
    indexes = [
        (name, data.index)
        for name, data in named.items()
        if is_pandas_like_dataframe(data) or is_pandas_like_series(data)
    ]
    for (name, index), (other_name, other) in product(indexes[:1], indexes[1:]):
        comparable = (len(index), index.nlevels) == (len(other), other.nlevels)
        if comparable and not index.equals(other) and index.isin(other).all():
            warn(
                f"{name} and {other_name} have the same pandas index in different orders, and "
                f"rows are paired by position. Pass {other_name}.loc[{name}.index], or arrays "
                "if the positions are right."
            )


def check_complete(frame: pl.DataFrame, name: str) -> None:
    """Refuse missing and infinite values, counting the rows that have them."""
    for column in frame:
        if column.dtype.is_float() and (count := column.is_infinite().sum()):
            raise InputError(
                f"{name} has infinity in {count:,} rows of column {column.name!r}. "
                "Correct or remove those rows."
            )
    if any(column.has_nulls() for column in frame):
        raise missing_rows_error(name, frame.height - frame.drop_nulls().height)


def missing_rows_error(name: str, count: int) -> InputError:
    return InputError(
        f"{name} is missing (None or NaN) in {count:,} {'row' if count == 1 else 'rows'}. "
        "Remove those rows or fill them in."
    )


def _array_columns(array: Array, name: str) -> list[pl.Series]:
    if array.ndim not in (1, 2):
        raise InputError(f"{name} has shape {array.shape}. Pass (rows,) or (rows, columns).")
    if array.ndim == 1 or array.shape[1] == 1:
        return [_from_numpy(array.ravel()).alias(name)]
    return [_from_numpy(column).alias(f"{name}{i}") for i, column in enumerate(array.T)]


def _from_pandas(column: Any) -> pl.Series:
    """Convert without pyarrow, which pandas users need not have."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        return _from_numpy(column.to_numpy())
    if column.dtype.kind == "M":  # with a time zone
        return _from_numpy(column.to_numpy(dtype="datetime64[us]"))
    if getattr(column.dtype, "storage", None) == "pyarrow" and column.dtype.kind in "OU":
        return pl.Series(column.array.__arrow_array__())
    if column.dtype.name == "category":
        levels = _from_pandas(column.cat.categories.to_series())
        codes = pl.Series(column.cat.codes.to_numpy())
        return levels.gather(codes.set(codes < 0, None))
    return _from_objects(column.to_numpy(dtype=object, na_value=None).tolist())


def _from_numpy(values: Array) -> pl.Series:
    match values.dtype.kind:
        case "O" | "T":
            return _from_objects(values.tolist())
        case "S":
            return pl.Series(np.char.decode(values))
        case "M" | "m":
            return pl.Series(values.astype(f"{values.dtype.kind}8[us]"))
        case "f" if values.itemsize not in (4, 8):
            return pl.Series(values.astype(np.float64))
        case "c":
            raise InputError("Complex data not supported: pass real numbers.")
    return pl.Series(values)


def _from_objects(values: list[Any]) -> pl.Series:
    """Type a column by all of its values; a mixture is text."""
    if set(map(type, values)) <= {str, type(None)}:
        return pl.Series(values, dtype=pl.String)
    values = [None if _is_missing(value) else value for value in values]
    types = set(map(type, values)) - {type(None)}
    for accepted, convert, dtype in (
        (bool | np.bool_, bool, pl.Boolean),
        (numbers.Integral, int, pl.Int64),
        (numbers.Real | Decimal, float, pl.Float64),
    ):
        if all(issubclass(found, accepted) for found in types):
            return pl.Series([None if v is None else convert(v) for v in values], dtype=dtype)
    if all(issubclass(found, date) for found in types):
        return pl.Series(values, strict=False)
    if any(issubclass(found, dict | list | set | np.ndarray) for found in types):
        raise TypeError("Each argument must be a string, a date or a number, not a collection.")
    return pl.Series([None if v is None else str(v) for v in values], dtype=pl.String)


def _is_missing(value: object) -> bool:
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _plain(column: pl.Series) -> pl.Series:
    dtype = column.dtype
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
        raise InputError(
            f"Column {column.name!r} has type {dtype}, which is not one value a row. "
            "Expand it into columns or leave it out."
        )
    if dtype in (pl.Categorical, pl.Enum, pl.Null):
        return column.cast(pl.String)
    if dtype.is_decimal():
        return column.cast(pl.Float64)
    if dtype.is_float() and np.isnan(column.to_numpy()).any():
        return column.fill_nan(None)
    return column
