"""Which cells of a text column are missing, and which are spellings of one level."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from decimal import Decimal

from invarep._errors import listing
from invarep.io.cells import MISSING_ANYWHERE, fold, tidy
from invarep.io.census import MOST_SPELLINGS, ColumnCensus
from invarep.io.readers import Reader, text_reader

_NUMERAL = re.compile(r"[-+]?[0-9]+(\.[0-9]+|,0{1,2})?")
_CODE = re.compile("[A-Z]{2}|APAC|EMEA|LATAM")  # countries and regions, among which NA is one
_FEW_LEVELS = 100
_MERGES_SHOWN = 5


def decide_text(
    name: str, census: ColumnCensus, levels: Collection[str] | None
) -> tuple[Reader, list[str]]:
    """Return the column's reader and the notices about it. `levels` are a model's own."""
    notices = []
    missing = {cell for cell in census.markers if cell in MISSING_ANYWHERE} - set(levels or ())
    if "NA" in missing - census.extra_missing and levels is None and _are_codes(census.spellings):
        missing.remove("NA")
        notices.append(
            f"Column {name!r} holds codes, so 'NA' was kept as one. "
            "If it means missing, pass --missing NA."
        )
    missing |= census.extra_missing & census.markers.keys()

    counts = {
        cell: n for cell, n in (census.spellings + census.markers).items() if cell not in missing
    }
    respelled = {}
    # Among names that are nearly all different, LaMesa and Lamesa are two places.
    are_names = len(counts) > min(MOST_SPELLINGS, max(_FEW_LEVELS, census.filled / 2))
    if levels or not are_names:
        respelled = _respell(sorted(counts, key=lambda cell: (-counts[cell], cell)), levels or ())
    if visible := [(old, new) for old, new in respelled.items() if tidy(old) != new]:
        merges = ", ".join(f"{old!r} as {new!r}" for old, new in visible[:_MERGES_SHOWN])
        rest = len(visible) - _MERGES_SHOWN
        more = f" and {rest:,} more spellings likewise" if rest > 0 else ""
        notices.append(f"In column {name!r}, read {merges}{more}.")
    elif merged := [new for new in respelled.values() if new in counts]:
        notices.append(f"In column {name!r}, merged look-alike spellings of {listing(merged)}.")
    return text_reader(missing, respelled), notices


def _respell(commonest_first: list[str], levels: Collection[str]) -> dict[str, str]:
    """Map each spelling to the known level that it matches, or else to its commonest form."""
    known, by_word, by_number = set(levels), _index(levels, fold), _index(levels, _number)
    commonest: dict[str, str] = {}
    respelled = {}
    for cell in commonest_first:
        if cell in known:
            continue
        matches = by_word.get(fold(cell)) or by_number.get(_number(cell)) or []
        level = matches[0] if len(matches) == 1 else commonest.setdefault(fold(cell), tidy(cell))
        if level != cell:
            respelled[cell] = level
    return respelled


def _index(levels: Collection[str], key: Callable[[str], Hashable]) -> dict[Hashable, list[str]]:
    index = defaultdict(list)
    for level in levels:
        index[key(level)].append(level)
    index.pop(None, None)
    return index


def _number(cell: str) -> Decimal | None:
    """A spreadsheet turns the code 01234 into 1234, and pandas turns 3 into 3.0."""
    return Decimal(cell.replace(",", ".")) if _NUMERAL.fullmatch(cell) else None


def _are_codes(spellings: Collection[str]) -> bool:
    codes = sum(_CODE.fullmatch(cell) is not None for cell in spellings)
    return 2 * codes > len(spellings) and set(spellings) != {"NO"}
