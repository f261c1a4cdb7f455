"""Single cells as text: spellings, ways to say missing, and numbers and dates as written."""

import csv
import re
import unicodedata
from collections.abc import Collection, Mapping

import polars as pl

from invarep.data.frames import as_text, level_text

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

LOOSE_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso"), False),
}

_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u2212", "''\"\"---")
_VALUE = re.compile(r"[^\w<>]*\d[\d\W]*(e[-+]?\d+)?", re.IGNORECASE)


def tidy(text: str) -> str:
    """Remove the differences that cannot be seen: composed accents and kinds of space."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def visible(text: str) -> str:
    """Put a space for each character that cannot be shown, and so not pasted either."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def fold(text: str) -> str:
    """Return what spellings of one word share, whatever their case, spacing or final stop."""
    plain = unicodedata.normalize("NFKC", visible(text)).translate(_TYPOGRAPHY).casefold()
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


def text_of(column: pl.Series) -> pl.Series:
    """A column of any type as text, with 3.0 as 3."""
    return level_text(column) if column.dtype.is_float() else as_text(column)


def without(column: pl.Series, markers: Collection[str]) -> pl.Series:
    """Turn `markers` into nulls, as far as the column's type can hold them."""
    if not markers:
        return column
    typed = pl.Series(list(markers)).cast(column.dtype, strict=False)
    return column.set(column.is_in(typed.implode()).fill_null(False), None)


def shorten(text: str, most: int = 60) -> str:
    """Quote a cell for a message."""
    return repr(text.removesuffix(EXACT) if len(text) <= most else text[:most] + "...")


def describe(cells: list[str]) -> str:
    """Quote a row for a message."""
    return shorten(", ".join(filter(None, cells)))


CURRENCY = r"(?:(?:US|[ACR])?\p{Sc}|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR)"
# A word counts as a unit only after a space, since 4G and 11th are names.
_UNIT = rf"(?:%|{CURRENCY}| [\p{{L}}°][\p{{L}}/]{{0,11}}[23.]?)"
_NUMBER = (
    rf"^(?<before>[-+(]?) ?(?<currency>{CURRENCY})? ?(?<sign>[-+(]?)"
    r"(?<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?(?:[eE][-+]?[0-9]+)?)"
    rf"(?<close>[-)]?) ?(?<unit>{_UNIT})?(?<after>[-)]?)$"
)
BOUND = r"^(?:[<>]=?|[≤≥]) ?|\+$"  # as in <15000 and 90+, which stand for the ends of a scale
_SERIAL_OF_1970 = 25_569  # spreadsheets count days from 30 December 1899
_SERIALS = (3_000, 100_000)  # 1908 to 2173; a smaller number is more likely a year
_DAY = 86_400_000_000  # microseconds
_SIGNS = {"": 1.0, "+": 1.0, "-": -1.0, "()": -1.0}
# By the decimal mark. Groups of two before the last are the Indian lakh and crore.
_SPELLINGS = {
    ".": r"^([0-9]*|[1-9][0-9]{0,2}(([,' ][0-9]{3})*|(,[0-9]{2})+)[,' ][0-9]{3})(\.[0-9]+)?$",
    ",": r"^([0-9]*|[1-9][0-9]{0,2}([.' ][0-9]{3})+)(,[0-9]+)?$",
}


def split_numbers(text: pl.Series) -> pl.DataFrame:
    """Return each cell's `unit`, and its value under either decimal mark (columns "." and ",").

    It reads 1,234.5 and 1.234,5, $12, 12%, (12), 12- and 12 kg.
    """
    plain = text.str.normalize("NFKC").str.replace_many(
        ["\N{MINUS SIGN}", "\N{EN DASH}", "\N{RIGHT SINGLE QUOTATION MARK}"], ["-", "-", "'"]
    )
    parts = plain.str.extract_groups(_NUMBER).struct.unnest()
    sign = pl.concat_str("before", "sign", "close", "after").replace_strict(
        _SIGNS, default=None, return_dtype=pl.Float64
    )
    unit = pl.concat_str("currency", "unit", ignore_nulls=True).str.strip_chars()
    unit = unit.str.replace("^([a-z]{3,})s$", "$1")  # 1 year, 2 years
    digits = pl.col("digits")
    # Shifting the exponent rounds once, so 7.3% is the very float that 0.073 is.
    shift = pl.when(unit == "%").then(pl.lit("e-2")).otherwise(pl.lit(""))

    def value(mark: str) -> pl.Expr:
        bare = digits.str.replace_all(f"[^0-9{mark}]", "")
        written = (
            pl.when(digits.str.contains("[eE]"))
            .then(digits)
            .when(digits.str.contains(_SPELLINGS[mark]))
            .then(bare)
        )
        number = (written.str.replace(",", ".") + shift).cast(pl.Float64, strict=False)
        return (sign * number).alias(mark)

    return parts.select(value("."), value(","), unit=unit)


def parse_numbers(text: pl.Series, mark: str) -> pl.Series:
    """Read text as Float64, with null for what is no number."""
    values = text.cast(pl.Float64, strict=False)
    if mark == "." and values.null_count() == text.null_count():
        return values
    odd = values.is_null() & text.is_not_null()
    if mark == ",":
        odd |= text.str.contains(".", literal=True).fill_null(False)
    if odd.any():
        values = values.scatter(odd.arg_true(), split_numbers(text.filter(odd))[mark])
    return values


def parse_integers(text: pl.Series, mark: str) -> pl.Series:
    whole = text.cast(pl.Int64, strict=False)  # exact past 2**53, where a float is not
    if whole.null_count() == text.null_count():
        return whole
    return whole.fill_null(parse_numbers(text, mark).cast(pl.Int64, strict=False))


def parse_bounds(text: pl.Series, mark: str) -> pl.Series:
    """As `parse_numbers`, with >100 as a hair over 100, so that it passes a cutoff there."""
    values = parse_numbers(text.str.replace(BOUND, ""), mark)
    over, under = (text.str.contains(f"^{sign}[^=]").cast(pl.Int8) for sign in "><")
    return values + (over - under) * 1e-12 * (1 + values.abs())


def is_symbol(unit: str) -> bool:
    """Tell a percent sign or a currency from a word."""
    return pl.Series([unit]).str.contains(f"^(?:%|{CURRENCY})$").item()


def from_day_numbers(text: pl.Series) -> pl.Series:
    """Read what a spreadsheet leaves of a date that lost its format, and 20240131."""
    cell = pl.col("cell")
    serial = cell.str.replace(",", ".").cast(pl.Float64, strict=False)
    microseconds = ((serial - _SERIAL_OF_1970) * _DAY).round_sig_figs(13)
    moment = (
        pl.when(serial.is_between(*_SERIALS))
        .then(microseconds.cast(pl.Int64, strict=False).cast(pl.Datetime("us")))
        .when(cell.str.contains("^[0-9]{8}$"))
        .then(cell.str.to_date("%Y%m%d", strict=False).cast(pl.Datetime("us")))
    )
    return text.to_frame("cell").select(moment).to_series()


_DAY_OR_MONTH = "[0-9]{1,2}|[a-z]{3,9}"
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?<a>[0-9]{{4}}|{_DAY_OR_MONTH})(?:st|nd|rd|th)?(?<mark>[-/. ]) ?"
    rf"(?<b>{_DAY_OR_MONTH})(?:st|nd|rd|th)?[-/., ] ?(?<c>[0-9]{{4}}|[0-9]{{1,2}})"
    r"(?:(?:[t:]|,? +)(?<hour>[0-9]{1,2})(?<minute>:[0-9]{2})(?<second>:[0-9]{2}(?:\.[0-9]+)?)?"
    r" ?(?<half>[ap]m)? ?(?:z|utc|gmt|(?<zone>[-+][0-9]{2}(?::?[0-9]{2})?))?)?$"
)
_RUN_TOGETHER = "^([0-9]{1,2})([a-z]{3})([0-9]{2})"  # 04feb2022, as SAS and Stata write it
POSIX_LAST_YEAR = 2068


def split_dates(text: pl.Series, last_year: int = POSIX_LAST_YEAR) -> pl.DataFrame:
    """Return each cell's moment under either order (columns "dmy" and "mdy"), and `short_year`.

    The parts are put in one order, and polars reads that. Times with a zone become UTC. A year of
    two digits is one of the hundred that end with `last_year`.
    """
    plain = text.str.normalize("NFKC").str.to_lowercase().str.replace(r"sept\b", "sep")
    plain = plain.str.replace(_RUN_TOGETHER, "$1 $2 $3")
    parts = plain.str.extract_groups(_DATE).struct.unnest()
    a, b, c, mark, hour = map(pl.col, ("a", "b", "c", "mark", "hour"))
    named_a, named_b = a.str.contains("^[a-z]"), b.str.contains("^[a-z]")
    year_first = ~named_a & (a.str.len_bytes() == 4)
    year = pl.when(year_first).then(a).otherwise(c)
    short_year = year.str.len_bytes() == 2
    completed = (last_year - (last_year - year.cast(int, strict=False)) % 100).cast(pl.String)
    full_year = pl.when(short_year).then(completed).when(year.str.len_bytes() == 4).then(year)
    # 1 2 2024 and the version number 1.2.10 are no dates.
    in_full = ~short_year | (a.str.len_bytes() + b.str.len_bytes() == 4)
    plausible = named_a | named_b | mark.is_in(["-", "/"]) | ((mark == ".") & in_full)
    clock = pl.concat_str(
        hour.replace("24", "0").fill_null("0"),
        pl.col("minute").fill_null(":00"),
        pl.col("second").fill_null(":00"),
        pl.col("half").fill_null(""),
        pl.col("zone").fill_null("z"),
    )
    time = _either("1970-01-01 " + clock, "%F %T%.f%#z", "%F %I:%M:%S%.f%p%#z").dt.epoch("us")
    time += _DAY * hour.eq_missing("24")

    def moment(order: str) -> pl.Expr:
        month_first = named_a | (~year_first & ~named_b & pl.lit(order == "mdy"))
        month = pl.when(month_first).then(a).otherwise(b)
        day = pl.when(year_first).then(c).when(month_first).then(b).otherwise(a)
        written = pl.when(plausible).then(pl.concat_str(full_year, month, day, separator=" "))
        return _either(written, "%Y %m %d", "%Y %B %d") + time.cast(pl.Duration("us"))

    readings = parts.lazy().select(dmy=moment("dmy"), mdy=moment("mdy"), short_year=short_year)
    return readings.collect()  # lazily, so that what both orders share is worked out once


def _either(text: pl.Expr, *formats: str) -> pl.Expr:
    return pl.coalesce(text.str.to_datetime(f, time_unit="us", strict=False) for f in formats)


def is_date(cell: str) -> bool:
    return any(split_dates(pl.Series([cell]))["dmy", "mdy"].row(0))


def parse_dates(text: pl.Series, order: str, last_year: int) -> pl.Series:
    distinct = text.drop_nulls().unique()
    moments = split_dates(distinct, last_year)[order].fill_null(from_day_numbers(distinct))
    return text.replace_strict(distinct, moments, default=None, return_dtype=moments.dtype)


def parse_booleans(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().replace_strict(
        LOOSE_TRUTH, default=None, return_dtype=pl.Boolean
    )


def parse_text(text: pl.Series, respelled: Mapping[str, str]) -> pl.Series:
    text = text.str.strip_suffix(EXACT)
    return text.replace(respelled) if respelled else text
