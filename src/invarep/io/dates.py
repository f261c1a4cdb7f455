"""Dates as people write them, with or without a time of day."""

import polars as pl

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_WRITTEN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?<a>[0-9]{{4}}|[0-9]{{1,2}}|{_MONTH})(?:st|nd|rd|th)?(?<mark>[-/. ]) ?"
    rf"(?<b>[0-9]{{1,2}}|{_MONTH})(?:st|nd|rd|th)?[-/., ] ?(?<c>[0-9]{{4}}|[0-9]{{1,2}})"
    r"(?:(?:t|,? +)(?<hour>[0-9]{1,2}):(?<minute>[0-5][0-9])"
    r"(?::(?<second>[0-5][0-9](?:\.[0-9]+)?))? ?(?<half>[ap]m)?"
    r" ?(?:z|utc|gmt|(?<zone_hour>[-+][0-9]{2}):?(?<zone_minute>[0-9]{2})?)?)?$"
)
_CENTURY_PIVOT = 69  # as in POSIX: 68 is 2068 and 69 is 1969
_SERIAL_OF_1970 = 25_569  # spreadsheets count days from 30 December 1899
_SERIALS = (3_000, 100_000)  # 1908 to 2173; a smaller number is more likely a year
_DAY = 86_400_000_000  # microseconds


def split_dates(text: pl.Series) -> pl.DataFrame:
    """Return each cell's moment under either order (columns "dmy" and "mdy"), and `short_year`."""
    plain = text.str.normalize("NFKC").str.to_lowercase()
    parts = plain.str.extract_groups(_WRITTEN).struct.unnest()
    a, b, c, mark = map(pl.col, ("a", "b", "c", "mark"))
    named_a, named_b = a.str.contains("^[a-z]"), b.str.contains("^[a-z]")
    year_first = ~named_a & (a.str.len_bytes() == 4)
    year = pl.when(year_first).then(a).otherwise(c)
    # 1 2 2024 and the version number 1.2.10 are no dates.
    in_full = (year.str.len_bytes() == 4) | (a.str.len_bytes() + b.str.len_bytes() == 4)
    plausible = named_a | named_b | mark.is_in(["-", "/"]) | ((mark == ".") & in_full)

    def moment(order: str) -> pl.Expr:
        month_first = named_a | (~year_first & ~named_b & pl.lit(order == "mdy"))
        month = pl.when(month_first).then(a).otherwise(b)
        day = pl.when(year_first).then(c).when(month_first).then(b).otherwise(a)
        iso = pl.concat_str(_full_year(year), _month_number(month), day, separator="-")
        midnight = iso.str.to_date("%Y-%m-%d", strict=False).cast(pl.Datetime("us"))
        return pl.when(plausible).then(midnight + _time_of_day()).alias(order)

    return parts.select(moment("dmy"), moment("mdy"), short_year=year.str.len_bytes() == 2)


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


def _full_year(year: pl.Expr) -> pl.Expr:
    number = year.cast(pl.Int32, strict=False)
    century = pl.when(number < _CENTURY_PIVOT).then(2000).otherwise(1900)
    digits = year.str.len_bytes()
    return pl.when(digits == 4).then(year).when(digits == 2).then((number + century).cast(str))


def _month_number(month: pl.Expr) -> pl.Expr:
    return month.str.head(3).replace({name: str(i) for i, name in enumerate(_MONTHS, 1)})


def _time_of_day() -> pl.Expr:
    """Return the time since midnight, in UTC where the cell names a zone."""
    hour, minute, second, zone_hour, zone_minute = (
        pl.col(name).cast(pl.Float64).fill_null(0)
        for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    half = pl.col("half")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm").cast(int))
    zone = zone_hour * 60 + pl.when(zone_hour < 0).then(-zone_minute).otherwise(zone_minute)
    seconds = pl.when(hour <= 24).then((hour * 60 + minute - zone) * 60 + second)
    return (seconds * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
