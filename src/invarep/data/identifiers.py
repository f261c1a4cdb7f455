"""Finding the columns that name a row and say nothing about it."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from invarep._typing import Array
from invarep.data.dates import split_dates

MAX_ROWS = 20_000
"""The first rows are enough, and keep the order that gives a row number away."""

FEWEST_ROWS = 20
"""Among fewer, values that all differ are no surprise."""

DISTINCT_SHARE = 0.95
"""Exports repeat a few rows, so a key need not be quite unique."""

KEY_DIGITS = 7
"""Amounts this long are skewed and vary in length. Random keys are even and do not."""

KEY_NAME = re.compile(
    r"(^|[\W_])(id|key|index|ssn|uid|ref)([\W_]|$)|[\W_](no|nr|num|number|#)\.?$", re.IGNORECASE
)
# 1990 to 2060 as YYYYMMDD, and as seconds and milliseconds since 1970.
DATE_NUMBERS = ((19900101, 20601231), (6.3e8, 2.9e9), (6.3e11, 2.9e12))


@dataclass(frozen=True)
class Identifier:
    column: str
    reason: str  # completes "Column 'x' is left out, since ..."


def find_identifiers(frame: pl.DataFrame) -> tuple[Identifier, ...]:
    """Return the row numbers and the unique text or integer keys. Amounts and dates are neither."""
    reasons = ((column.name, _reason(column.drop_nulls())) for column in frame.head(MAX_ROWS))
    return tuple(Identifier(name, reason) for name, reason in reasons if reason)


def _reason(column: pl.Series) -> str | None:
    if len(column) < FEWEST_ROWS:
        return None
    if column.dtype == pl.String:
        if _repeats(column) or _are_dates(column):
            return None
        return "nearly every row has its own text"
    if not column.dtype.is_numeric():
        return None
    values = column.cast(pl.Float64).to_numpy()
    if not (np.isfinite(values) & (values == np.rint(values))).all() or _repeats(column):
        return None
    if KEY_NAME.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", column.name)):
        return "it is named as a key, and nearly every row has its own number"
    if (np.abs(np.diff(values)) == 1).all():
        return "it numbers the rows"
    if any(low <= values.min() and values.max() <= high for low, high in DATE_NUMBERS):
        return None
    if _too_few_repeats(values) or _long_and_even(values):
        return "nearly every row has its own number, as keys do and amounts do not"
    return None


def _are_dates(column: pl.Series) -> bool:
    moments = split_dates(column)
    return 2 * moments["dmy"].fill_null(moments["mdy"]).count() > len(column)


def _repeats(column: pl.Series) -> bool:
    return column.n_unique() < DISTINCT_SHARE * len(column)


def _too_few_repeats(values: Array) -> bool:
    """Measurements collide by chance, least often if spread evenly. Keys are kept from it."""
    n, width = len(values), np.ptp(np.quantile(values, [0.05, 0.95])) / 0.9 + 1
    expected, found = n + width * np.expm1(-n / width), n - len(np.unique(values))
    return bool(found + 2 < expected / 4)


def _long_and_even(values: Array) -> bool:
    low, high = values.min(), values.max()
    if low < 10 ** (KEY_DIGITS - 1) or len(f"{low:.0f}") != len(f"{high:.0f}"):
        return False
    distance = np.abs((np.sort(values) - low) / (high - low) - np.linspace(0, 1, len(values))).max()
    return bool(distance < min(2 / len(values) ** 0.5, 0.1))  # Kolmogorov and Smirnov, at 0.1%
