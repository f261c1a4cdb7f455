"""Finding the totals and notes below a table."""

import re
from itertools import pairwise

import polars as pl

from invarep.io.cells import looks_like_value

FOOTER_ROWS = 20  # totals and notes are sought among this many last rows
_TOTAL = re.compile(
    r"(grand |sub)?totals?( \w+)?:?|(sum|summe|gesamt|gesamtergebnis|totale|totaal|average):?", re.I
)
_REMARK = re.compile(r"#|```|\x1a|\(?\d+ (rows?|records?)\b|(source|notes?)\b.*:", re.I)


def footer_length(frame: pl.DataFrame) -> int:
    """Count the last rows that are totals or notes. The first row is always data."""
    length = 0
    for place, (row, before) in enumerate(pairwise(reversed(frame.tail(FOOTER_ROWS).rows())), 1):
        *cells, line, fields = row
        label, *rest = [cell for cell in cells if cell] or [""]
        is_total = (
            _TOTAL.fullmatch(label)
            and all(map(looks_like_value, rest))
            and (frame[str(cells.index(label))] == label).sum() == 1
        )
        is_words = not looks_like_value(label) and label == cells[0]
        is_lone = is_words and not rest and (fields < len(cells) or len(cells) > 2)
        # A lone word may be a row cut short, unless a gap or its wording sets it apart.
        if is_total or (is_lone and (_REMARK.match(label) or line > before[-2] + 1)):
            length = place
        elif not is_lone:
            break
    return length
