"""Numbers as people write them: 1,234.5 and 1.234,5, $12, 12%, (12), 12- and 12 kg."""

import polars as pl

CURRENCY = r"(?:(?:US|[ACR])?\p{Sc}|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR)"
# A word counts as a unit only after a space, since 4G and 11th are names.
_UNIT = rf"(?:%|{CURRENCY}| [\p{{L}}°][\p{{L}}/]{{0,11}}[23.]?)"
_WRITTEN = (
    rf"^(?<before>[-+(]?) ?(?<currency>{CURRENCY})? ?(?<sign>[-+(]?)"
    r"(?<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?(?:[eE][-+]?[0-9]+)?)"
    rf"(?<close>[-)]?) ?(?<unit>{_UNIT})?(?<after>[-)]?)$"
)
_SERIAL_OF_1970 = 25_569  # spreadsheets count days from 30 December 1899
_SERIALS = (3_000, 100_000)  # 1908 to 2173; a smaller number is more likely a year
_DAY = 86_400_000_000  # microseconds
_SIGNS = {"": 1.0, "+": 1.0, "-": -1.0, "()": -1.0}


def _spelling(mark: str) -> str:
    group = "[,' ]" if mark == "." else "[.' ]"
    # Groups of two before the last are the Indian lakh and crore.
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:{group}[0-9]{{3}})*|(?:,[0-9]{{2}})+){group}[0-9]{{3}}"
    if mark == ",":
        grouped = rf"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"
    return rf"^(?:[0-9]*|{grouped})(?:[{mark}][0-9]+)?$"


def split_numbers(text: pl.Series) -> pl.DataFrame:
    """Return each cell's `unit`, and its value under either decimal mark (columns "." and ",")."""
    plain = text.str.normalize("NFKC").str.replace_many(
        ["\N{MINUS SIGN}", "\N{EN DASH}", "\N{RIGHT SINGLE QUOTATION MARK}"], ["-", "-", "'"]
    )
    parts = plain.str.extract_groups(_WRITTEN).struct.unnest()
    sign = pl.concat_str("before", "sign", "close", "after").replace_strict(
        _SIGNS, default=None, return_dtype=pl.Float64
    )
    unit = pl.concat_str("currency", "unit", ignore_nulls=True).str.strip_chars()
    digits = pl.col("digits")
    # Shifting the exponent rounds once, so 7.3% is the very float that 0.073 is.
    shift = pl.when(unit == "%").then(pl.lit("e-2")).otherwise(pl.lit(""))

    def value(mark: str) -> pl.Expr:
        bare = digits.str.replace_all(f"[^0-9{mark}]", "")
        written = (
            pl.when(digits.str.contains("[eE]"))
            .then(digits)
            .when(digits.str.contains(_spelling(mark)))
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


def is_currency(unit: str) -> bool:
    return pl.Series([unit]).str.contains(f"^{CURRENCY}$").item()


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
