"""Whatever the caller holds, as one kind of frame.

In the frames made here a column is numeric, boolean, text or temporal, and null is the only
way to be missing.
"""

from collections import Counter
from collections.abc import Collection
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from invarep._errors import InputError, listing, warn
from invarep._typing import Array, Data
from invarep.data.columns import from_arrow, from_numpy, from_pandas, plain


def as_frame(data: Data, name: str, only: Collection[str] | None = None) -> pl.DataFrame:
    """Convert one column or several. Unnamed ones are called `name`, or `name0`, `name1`, ...

    A frame that has all the columns named in `only` is cut down to them first.
    """
    if data is None:
        raise InputError(f"{name} is None. Pass one value for each row.")
    if isinstance(data, str):
        raise InputError(
            f"{name} is the text {data!r}. Pass one value for each row, as in frame[{data!r}]."
        )
    if isinstance(data, dict):
        columns = [as_column(values, name).alias(str(key)) for key, values in data.items()]
        check_lengths(**{column.name: column for column in columns})
    elif is_frame(data):
        columns = _frame_columns(data, only)
    elif _is_pandas(data):
        columns = [from_pandas(data).alias(name if data.name is None else str(data.name))]
    elif isinstance(data, pl.Series):
        columns = [data.alias(data.name or name)]
    elif isinstance(data, pl.LazyFrame):
        raise InputError(f"{name} is a LazyFrame. Call .collect() on it first.")
    else:
        columns = _array_columns(as_array(data, name), name)
    columns = [column.alias(frame_name(column.name)) for column in columns]
    if repeated := [key for key, n in Counter(c.name for c in columns).items() if n > 1]:
        raise InputError(f"{name} repeats the column names {listing(repeated)}. Rename them.")
    if not columns:
        raise InputError(f"{name} has no columns. Pass at least one.")
    return pl.DataFrame([plain(column) for column in columns])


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
    """View a list, array or tensor as an array, without a copy where there can be none."""
    if hasattr(data, "toarray"):
        raise InputError(
            f"{name} is a sparse matrix, which is not supported. Call .toarray(), or in a "
            "pipeline give OneHotEncoder sparse_output=False."
        )
    if hasattr(data, "detach"):
        data = _from_tensor(data, name)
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
    """Tell a frame of polars, pandas, Arrow or narwhals, without importing any of them."""
    if _is_pandas(data):
        return data.ndim == 2
    return any(hasattr(type(data), method) for method in ("iter_columns", "itercolumns"))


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
    indexes = [(name, data.index) for name, data in named.items() if _is_pandas(data)]
    for (name, index), (other_name, other) in product(indexes[:1], indexes[1:]):
        if is_reordered(index, other):
            warn(
                f"{name} and {other_name} have the same pandas index in different orders, and "
                f"rows are paired by position. Pass {other_name}.loc[{name}.index], or arrays "
                "if the positions are right."
            )


def is_reordered(index: Any, other: Any) -> bool:
    """Tell two pandas indexes that have the same labels in different orders."""
    comparable = (len(index), index.nlevels) == (len(other), other.nlevels)
    return comparable and not index.equals(other) and index.isin(other).all()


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


def complete_rows(frame: pl.DataFrame) -> Array:
    """Mark the rows in which no value is missing."""
    return np.logical_and.reduce([column.is_not_null().to_numpy() for column in frame])


def missing_rows_error(name: str, count: int) -> InputError:
    return InputError(
        f"{name} is missing (None or NaN) in {count:,} {'row' if count == 1 else 'rows'}. "
        "Remove those rows or fill them in."
    )


def _from_tensor(tensor: Data, name: str) -> Array:
    """Floats that NumPy lacks, such as bfloat16, become float32."""
    if tensor.is_meta or "strided" not in str(tensor.layout):
        raise InputError(f"{name} is a sparse or meta tensor. Pass a dense one with its values.")
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point() and not str(tensor.dtype).endswith((".float16", ".float64")):
        tensor = tensor.float()
    return tensor.numpy(force=True)


def _is_pandas(data: Data) -> bool:
    return hasattr(type(data), "iloc") and not hasattr(type(data), "compute")


def _frame_columns(frame: Data, only: Collection[str] | None) -> list[pl.Series]:
    if hasattr(type(frame), "to_native"):
        frame = frame.to_native()
    if isinstance(frame, pl.DataFrame):
        named = [(column.name, column) for column in frame]
    elif _is_pandas(frame):
        named = [(str(key), column) for key, column in frame.items()]
    else:
        named = list(zip(frame.column_names, frame.columns, strict=True))
    wanted = set(only or ())
    kept = [(key, column) for key, column in named if frame_name(key) in wanted]
    if wanted and len(kept) == len(wanted):
        named = kept
    if isinstance(frame, pl.DataFrame):
        return [column for _, column in named]
    return [
        (from_pandas(column) if _is_pandas(column) else from_arrow(column, key)).alias(key)
        for key, column in named
    ]


def _array_columns(array: Array, name: str) -> list[pl.Series]:
    if array.ndim not in (1, 2):
        raise InputError(f"{name} has shape {array.shape}. Pass (rows,) or (rows, columns).")
    if array.ndim == 1 or array.shape[1] == 1:
        return [from_numpy(array.ravel(), name).alias(name)]
    return [from_numpy(c, f"{name}{i}").alias(f"{name}{i}") for i, c in enumerate(array.T)]
