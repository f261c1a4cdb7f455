"""Finding the plain numbers, such as -12.5, in a whole batch at once.

Most cells of most files are these. A call into polars costs as much as a few thousand of them,
so all columns are examined as one series, which keeps wide files fast.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from invarep._typing import Array

_CODE = "^(?:0[0-9]+|[-+]?[0-9]{19,})$"  # a leading zero, or more digits than an integer holds
_EITHER_WAY = r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$"
_EITHER_WAY_LENGTH = len("-123.456")


class Plain(NamedTuple):
    """One column's cells. Each array has shape (rows,)."""

    values: Array  # NaN where the cell is no plain number
    is_code: Array
    is_digits: Array
    point_is_decimal: Array
    point_either_way: Array  # as in 1.234, where it could separate thousands


def find_plain(columns: Sequence[pl.Series], missing: Collection[str]) -> Iterator[Plain]:
    text = pl.concat([column.alias("") for column in columns], rechunk=True).fill_null("")

    def among(mask: Array, pattern: str) -> Array:
        found = np.zeros_like(mask)
        found[mask] = text.filter(pl.Series(mask)).str.contains(pattern).to_numpy()
        return found

    values = text.cast(pl.Float64, strict=False).to_numpy()
    is_plain = np.isfinite(values)  # "inf" is a stray word like any other
    if missing:
        is_plain &= ~text.is_in(list(missing)).to_numpy()
    values = np.where(is_plain, values, np.nan)
    has_point = is_plain & text.str.contains(".", literal=True).to_numpy()
    has_exponent = text.str.contains_any(["e", "E"]).to_numpy()
    is_digits = is_plain & ~has_point & ~has_exponent
    is_short = text.str.len_bytes().to_numpy() <= _EITHER_WAY_LENGTH
    either = among(has_point & is_short & (np.abs(values) >= 1), _EITHER_WAY)
    traits = values, among(is_digits, _CODE), is_digits, has_point & ~either & ~has_exponent, either
    return map(
        Plain._make, zip(*(trait.reshape(len(columns), -1) for trait in traits), strict=True)
    )
