"""Columns that are more than numbers or categories: dates as text, and identifiers."""

import re
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

from invarep._typing import Array
from invarep.data.frames import as_column, as_frame
from invarep.data.schema import Features

# Dates as people write them, with or without a time of day.

_DAY_OR_MONTH = "[0-9]{1,2}|[a-z]{3,9}"
_WRITTEN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?<a>[0-9]{{4}}|{_DAY_OR_MONTH})(?:st|nd|rd|th)?(?<mark>[-/. ]) ?"
    rf"(?<b>{_DAY_OR_MONTH})(?:st|nd|rd|th)?[-/., ] ?(?<c>[0-9]{{4}}|[0-9]{{1,2}})"
    r"(?:(?:[t:]|,? +)(?<hour>[0-9]{1,2})(?<minute>:[0-9]{2})(?<second>:[0-9]{2}(?:\.[0-9]+)?)?"
    r" ?(?<half>[ap]m)? ?(?:z|utc|gmt|(?<zone>[-+][0-9]{2}(?::?[0-9]{2})?))?)?$"
)
_RUN_TOGETHER = "^([0-9]{1,2})([a-z]{3})([0-9]{2})"  # 04feb2022, as SAS and Stata write it
_MONTHS = {False: "%m", True: "%B"}  # by whether it is named
_TIMES = {False: "%H:%M:%S%.f", True: "%I:%M:%S%.f%p"}  # by whether it has am or pm
_CENTURY_PIVOT = 69  # as in POSIX: 68 is 2068 and 69 is 1969


def split_dates(text: pl.Series) -> pl.DataFrame:
    """Return each cell's moment under either order (columns "dmy" and "mdy"), and `short_year`.

    The parts are put in one order, and polars reads that. Times with a zone become UTC.
    """
    plain = text.str.normalize("NFKC").str.to_lowercase().str.replace(r"sept\b", "sep")
    plain = plain.str.replace(_RUN_TOGETHER, "$1 $2 $3")
    parts = plain.str.extract_groups(_WRITTEN).struct.unnest()
    a, b, c, mark, hour = map(pl.col, ("a", "b", "c", "mark", "hour"))
    named_a, named_b = a.str.contains("^[a-z]"), b.str.contains("^[a-z]")
    year_first = ~named_a & (a.str.len_bytes() == 4)
    year = pl.when(year_first).then(a).otherwise(c)
    short_year = year.str.len_bytes() == 2
    century = pl.when(year < str(_CENTURY_PIVOT)).then(pl.lit("20")).otherwise(pl.lit("19"))
    full_year = pl.when(short_year).then(century + year).when(year.str.len_bytes() == 4).then(year)
    # 1 2 2024 and the version number 1.2.10 are no dates.
    in_full = ~short_year | (a.str.len_bytes() + b.str.len_bytes() == 4)
    plausible = named_a | named_b | mark.is_in(["-", "/"]) | ((mark == ".") & in_full)
    omitted = {"minute": ":00", "second": ":00", "half": "", "zone": "z"}
    time = pl.concat_str(
        hour.replace("24", "0").fill_null("0"),
        *(pl.col(k).fill_null(v) for k, v in omitted.items()),
    )

    def written(order: str) -> pl.Expr:
        month_first = named_a | (~year_first & ~named_b & pl.lit(order == "mdy"))
        month = pl.when(month_first).then(a).otherwise(b)
        day = pl.when(year_first).then(c).when(month_first).then(b).otherwise(a)
        return pl.when(plausible).then(pl.concat_str(full_year, month, day, time, separator=" "))

    def moment(order: str) -> pl.Expr:
        tries = (
            pl.when((named_a | named_b) == named, pl.col("half").is_not_null() == half)
            .then(order)
            .str.to_datetime(
                f"%Y {_MONTHS[named]} %d {_TIMES[half]}%#z", time_unit="us", strict=False
            )
            for named, half in product(_MONTHS, _TIMES)
        )
        return pl.coalesce(tries).dt.replace_time_zone(None) + pl.duration(
            days=hour.eq_missing("24").cast(int)
        )

    parts = parts.with_columns(dmy=written("dmy"), mdy=written("mdy"))
    return parts.select(moment("dmy"), moment("mdy"), short_year=short_year)


# Finding the columns that name a row, or its subject, and say nothing about it.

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


SUBJECT_NAME = re.compile(
    r"(^|[\W_])(id|ssn|uid|uuid|guid)$|^id[\W_]|^(person|subject|patient|customer|client|user|member"
    r"|employee|applicant|borrower|student|account|household)[\W_]?(id|key|no|nr|num|number)?$",
    re.IGNORECASE,
)
FEWEST_UNNAMED_KEYS = 100
MOST_ROWS_A_SUBJECT = 30
"""A key with more rows to a value, such as a branch, is a category that new rows will share."""


@dataclass(frozen=True)
class RepeatingKey:
    column: str
    place: int
    names_subjects: bool  # or else it is a code for a category


@dataclass(frozen=True)
class Identifier:
    column: str
    reason: str  # completes "Column 'x' is left out, since ..."


def find_identifiers(frame: pl.DataFrame) -> tuple[Identifier, ...]:
    """Return the row numbers and the unique text or integer keys. Amounts and dates are neither."""
    reasons = ((column.name, _reason(column.drop_nulls())) for column in frame.head(MAX_ROWS))
    return tuple(Identifier(name, reason) for name, reason in reasons if reason)


def find_repeating_keys(X: Features, s: pl.DataFrame) -> list[RepeatingKey]:
    """Return the identifiers that several rows share, known by their name or by their values."""
    if isinstance(X, pl.DataFrame):
        columns = dict(enumerate(X))
    elif X.dtype.kind in "iuf":
        head = X[:FEWEST_ROWS]
        whole = np.flatnonzero((head == np.rint(head)).all(axis=0))
        whole = whole[np.fmax.reduce(X[:, whole]) >= FEWEST_UNNAMED_KEYS - 1]
        columns = {int(place): as_column(X[:, place], f"x{place}") for place in whole}
    else:
        columns = {i: column.alias(f"x{i}") for i, column in enumerate(as_frame(X, "X"))}
    keys = []
    for place, column in columns.items():
        is_text, is_named = column.dtype == pl.String, SUBJECT_NAME.search(_words(column.name))
        if (is_named and (is_text or _is_whole(column))) or _numbers_subjects(column, s):
            count, n_rows = column.drop_nulls().n_unique(), column.count()
            names_subjects = n_rows <= MOST_ROWS_A_SUBJECT * count
            if FEWEST_ROWS <= count < 0.99 * n_rows and (names_subjects or not is_text):
                keys.append(RepeatingKey(column.name, place, names_subjects))
    return keys


def _numbers_subjects(column: pl.Series, s: pl.DataFrame) -> bool:
    """Whether these are serial numbers, each of one group, and neighbours of different ones."""
    if not _is_whole(column.head(FEWEST_ROWS)):
        return False
    span = np.ptp(column.drop_nulls().to_numpy().astype(np.float64)) + 1
    if not FEWEST_UNNAMED_KEYS <= span <= len(column) or (count := column.n_unique()) < 0.9 * span:
        return False
    groups = pl.DataFrame({"key": column, "group": s.hash_rows()}).unique().sort("key")["group"]
    return len(groups) == count and _is_whole(column) and len(groups.rle()) > count / 10


def _is_whole(column: pl.Series) -> bool:
    if not (column.dtype.is_numeric() and column.count()):
        return False
    values = (column.drop_nulls() if column.has_nulls() else column).cast(pl.Float64).to_numpy()
    return bool((np.isfinite(values) & (values == np.rint(values))).all())


def _words(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name)


def _reason(column: pl.Series) -> str | None:
    if len(column) < FEWEST_ROWS:
        return None
    if column.dtype == pl.String:
        if _repeats(column) or _are_dates(column):
            return None
        return "nearly every row has its own text"
    if not _is_whole(column) or _repeats(column):
        return None
    values = column.cast(pl.Float64).to_numpy()
    if KEY_NAME.search(_words(column.name)):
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
