"""Dates as people write them, with or without a time of day."""

from itertools import product

import polars as pl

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
