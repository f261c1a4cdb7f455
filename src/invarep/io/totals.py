"""Rows that sum up other rows, within a table or below it, and the notes at its foot.

A word alone settles nothing within a table, since a loss can be total too, and a rating average.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import polars as pl

from invarep._errors import FEWEST_ROWS
from invarep._typing import Array
from invarep.io.cells import looks_like_value, parse_numbers
from invarep.io.raw import DECIMAL_MARKS

FOOTER_ROWS = 20  # totals and notes are sought among this many last rows
_TOTAL = re.compile(
    r"(grand |sub)?totals?( \w+)?:?|(sum|summe|gesamt|gesamtergebnis|totale|totaal|average|mean):?",
    re.I,
)
_STATISTIC = re.compile(r"(median|min(imum)?|max(imum)?|count|sd|st\.? ?d\w*\.?( dev\w*)?):?", re.I)
_REMARK = re.compile(r"#|```|\x1a|\(?\d+ (rows?|records?)\b|(source|notes?)\b.*:", re.I)
_TOTAL_WORDS = (
    "(sub)?total[es]?|totaal|sum|(zwischen)?summe|(gesamt)?ergebnis|gesamt",
    "average|avg|mean|mittelwert|durchschnitt|moyenne|promedio",
    "count|anzahl",
)
ANY_TOTAL, *TOTAL_LABELS = (
    rf"(?i)^.{{0,40}}\b({words})\b.{{0,40}}$" for words in ("|".join(_TOTAL_WORDS), *_TOTAL_WORDS)
)
_ENOUGH_TOTALS = 10
_ROUNDING = 0.05  # of a printed mean, in standard deviations
_NEIGHBOURS = 200  # that a row must stand out from, before a whole file is added up for it

Reread: TypeAlias = Callable[[], Iterable[pl.DataFrame]]


def footer_length(end: pl.DataFrame, reread: Reread, marks: Collection[str]) -> int:
    """Count the last rows that are totals or notes. The first row is always data."""
    length = 0
    for place, (row, before) in enumerate(pairwise(reversed(end.tail(FOOTER_ROWS).rows())), 1):
        *cells, line, fields = row
        label, *rest = [cell for cell in cells if cell] or [""]
        is_total = (
            _TOTAL.fullmatch(label)
            and all(map(looks_like_value, rest))
            and (end[str(cells.index(label))] == label).sum() == 1
        )
        is_words = not looks_like_value(label) and label == cells[0]
        is_lone = is_words and not rest and (fields < len(cells) or len(cells) > 2)
        # A lone word may be a row cut short, unless a gap or its wording sets it apart.
        if is_total or (is_lone and (_REMARK.match(label) or line > before[-2] + 1)):
            length = place
        elif not (is_lone or _STATISTIC.fullmatch(label)):  # which go only with a total above
            break
    end = end.head(end.height - length).tail(_NEIGHBOURS)
    return length + any(_ends_in_sums(end, reread, mark) for mark in marks or DECIMAL_MARKS)


def _ends_in_sums(end: pl.DataFrame, reread: Reread, mark: str) -> bool:
    """Tell a last row with no label, whose every cell is the sum of its column."""
    if end.height < FEWEST_ROWS:
        return False
    columns = [column.name for column in end.select(pl.col(pl.String)) if column[-1]]
    *above, last = np.abs(_figures(end, columns, mark))
    if np.isnan(last).any() or not (last > np.nan_to_num(above).max(axis=0)).mean() > 0.5:
        return False
    sums = sum(np.nansum(_figures(frame, columns, mark), axis=0) for frame in reread())
    return np.allclose(np.abs(sums), 2 * last, rtol=1e-3)


def are_totals(
    reread: Reread, key: str, label: str, columns: Sequence[str], marks: Collection[str]
) -> bool:
    """Tell whether the rows with this label in `key` add up, average or count their neighbours.

    `columns` hold the figures, with one of these decimal marks.
    """
    for mark in (marks or DECIMAL_MARKS) if columns else ():
        totals: list[Array] = []
        runs = [np.zeros((4, len(columns)))]  # between totals: the rows, cells, sums and squares
        for frame in reread():
            x = _figures(frame, columns, mark)
            places = np.flatnonzero(frame[key].str.contains(label))
            totals += list(x[places])
            is_data = frame.select(
                pl.any_horizontal(pl.col(pl.String) != "") & ~pl.col(key).str.contains(ANY_TOTAL)
            ).to_numpy()
            terms = np.nan_to_num(np.stack([np.ones_like(x), np.isfinite(x), x, x * x]) * is_data)
            first, *others = np.add.reduceat(terms.swapaxes(0, 1), np.r_[0, places])
            runs += [runs.pop() + first, *others]
            if len(totals) >= _ENOUGH_TOTALS:
                break
        if any(_agree(np.array(totals), np.array(run)) for run in (runs[:-1], runs[1:])):
            return True
    return False


def _figures(frame: pl.DataFrame, columns: Sequence[str], mark: str) -> Array:
    return np.column_stack([parse_numbers(frame[column], mark) for column in columns])


def _agree(figures: Array, runs: Array) -> bool:
    """Compare each total's figures with one run of rows, which stands above it or below."""
    rows, cells, sums, squares = runs.swapaxes(0, 1)
    long, means = rows[:, 0] > 1, sums / cells.clip(1)
    adds_up = np.isclose(figures, sums, rtol=1e-3) & (np.abs(figures) > 1)
    if long.any() and adds_up[long].mean(axis=0).max() > 0.5:
        return True
    # Any row may be near the mean in some column, so this must hold for most figures, and twice.
    spread = np.sqrt((squares / cells.clip(1) - means**2).clip(0))
    repeats = np.isclose(figures, means) & (spread <= 1e-6 * np.abs(means))  # such as the year
    agree = (np.abs(figures - means) < _ROUNDING * spread) | (figures == rows) | (figures == cells)
    n_agree, n_figures = (agree & ~repeats)[long].sum(), (np.isfinite(figures) & ~repeats).sum()
    return bool(n_agree >= max(2, n_figures / 2))
