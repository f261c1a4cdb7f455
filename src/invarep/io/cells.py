"""Single cells as text: padding, spellings of one value, and ways to say missing."""

import csv
import re
import unicodedata
from collections.abc import Collection

import polars as pl

PADDING = " \t\n\r\0\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH SPACE}\ufeff"

# Appended to a workbook's own fractions. An exponent leaves the value as it is, and shows
# that the point in 1.234 separates no thousands.
EXACT = "e-000"

MISSING_ANYWHERE = frozenset(
    {"", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "NaT", "\\N"}
    | {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
)
# Among words these can be real answers, so they mean missing only among numbers and dates.
_MISSING_AMONG_VALUES = ("na", "n/a", "n.a.", "nan", "null", "none", "missing", ".", "-", "--")
MISSING_AMONG_VALUES = frozenset(
    {case(word) for word in _MISSING_AMONG_VALUES for case in (str, str.upper, str.title)}
    | {"\N{EN DASH}", "\N{EM DASH}"}
)
MISSING = MISSING_ANYWHERE | MISSING_AMONG_VALUES

TRUTH = {"true": True, "false": False}
LOOSE_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso"), False),
}

_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u2212", "''\"\"---")
_VALUE = re.compile(r"[^\w<>]*\d[\d\W]*(e[-+]?\d+)?", re.IGNORECASE)


def tidy(text: str) -> str:
    """Remove the differences that cannot be seen: composed accents and kinds of space."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def fold(text: str) -> str:
    """Return what spellings of one word share, whatever their case, spacing or final stop."""
    plain = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).casefold()
    return " ".join(plain.split()).removesuffix(".")


def fold_name(name: str) -> str:
    """As `fold`, for column names: "Annual Income" is also annual_income."""
    return fold(name.replace("_", " "))


def looks_like_value(cell: str) -> bool:
    """Tell a number or a date from a name, roughly."""
    return _VALUE.fullmatch(cell) is not None


def split_list(text: str) -> list[str]:
    """Split at commas, except those within double quotes."""
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [cell.strip() for row in rows for cell in row]


def without(text: pl.Series, markers: Collection[object]) -> pl.Series:
    """Turn `markers` into nulls."""
    if not markers:
        return text
    is_marker = text.is_in(pl.Series(list(markers), dtype=text.dtype).implode())
    return text.set(is_marker.fill_null(False), None)


def shorten(text: str, most: int = 60) -> str:
    """Quote a cell for a message."""
    return repr(text.removesuffix(EXACT) if len(text) <= most else text[:most] + "...")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
