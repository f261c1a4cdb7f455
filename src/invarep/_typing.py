"""Names for the types that recur in signatures."""

from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

Data: TypeAlias = Any
"""Rows as a caller has them: a list, NumPy array, tensor, or pandas or polars object."""

Label: TypeAlias = str | int | float | bool

ColumnType: TypeAlias = Literal["auto", "categorical", "continuous"]
ColumnTypes: TypeAlias = ColumnType | list[ColumnType] | tuple[ColumnType, ...]
"""One type for all columns of a variable, or one for each."""

WeightType: TypeAlias = Literal["auto", "counts", "sampling"]
"""Whether a row of weight 3 is three people, or one who was a third as likely to be sampled."""
