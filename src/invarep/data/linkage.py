"""Finding the rows that belong together, where the caller has not said which do."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from invarep._errors import Parameter, warn
from invarep._typing import Array
from invarep.core.copies import Copies
from invarep.data.frames import as_frame
from invarep.data.groups import quintile_edges
from invarep.data.identifiers import find_repeating_keys
from invarep.data.rows import Rows, Source
from invarep.data.schema import Features
from invarep.data.subjects import subject_keys
from invarep.data.survey import Reservoir, Survey

MOST_ROWS, MOST_CELLS = 50_000, 20_000_000
"""Linking copies compares rows in pairs. Past these sizes they are only warned of."""

SCREENED_ROWS, SCREENING_PROBES, LINKING_PROBES = 5_000, 128, 512
"""Every fit looks for copies, so the first look is a short one."""

MOST_LABELS, MOST_CLASSES = 8, 50
"""The label columns that are looked at, and the values from which numbers are cut into bins."""

FEWEST_COPIES = 0.02
"""A smaller share of the rows moves no figure."""

Linker = Callable[[Rows], Rows]


def with_subjects(source: Source, survey: Survey) -> Source:
    """Return the source with the subjects that its rows show, if it has none. That is warned of."""
    link = find_linker(source, survey)
    return source if link is None else source.where(link)


def linked(rows: Rows) -> Rows:
    """`with_subjects`, for rows in memory."""
    sample = Reservoir.of(rows, rows.row_draws(0, "copies"), MOST_ROWS).rows
    link = _linker(sample, len(rows), lambda: rows)
    return rows if link is None else link(rows)


def find_linker(source: Source, survey: Survey) -> Linker | None:
    """Return what gives any batch of this source its subjects, or None if there is no need."""

    def gather() -> Rows:
        return source.reduce(partial(_reservoir, size=survey.n_rows)).rows

    return _linker(survey.sample.rows, survey.n_rows, gather)


def _linker(sample: Rows, n_rows: int, gather: Callable[[], Rows]) -> Linker | None:
    if sample.subjects is not None:
        return None
    remedy = " To say which rows belong together, pass ", Parameter("subjects"), "."
    if keys := [key for key in find_repeating_keys(sample.X, sample.s) if key.names_subjects]:
        warn(
            f"Rows with the same {keys[0].column!r} are taken to be one subject's, and are kept "
            "together so that they flatter no figure.",
            *remedy,
        )
        return partial(_by_column, place=keys[0].place)

    screened = _slab(sample)
    if not _copies(screened, SCREENING_PROBES):
        return _by_row if _weights_are_copies(screened) else None
    if n_rows > min(MOST_ROWS, MOST_CELLS // sample.X.shape[1]):
        warn(
            "Many rows are copies or near-copies of others, and they are too many to match up. "
            "Figures from these rows will look better and surer than they are.",
            *remedy,
        )
        return None
    rows = sample if len(sample) == n_rows else gather()
    rows = rows[np.argsort(rows.position_array())]
    copies = _copies(rows, LINKING_PROBES)
    leaders = copies.leaders() if copies else np.arange(n_rows)
    n_subjects = len(np.unique(leaders))
    if n_subjects > (1 - FEWEST_COPIES) * n_rows:
        return None
    warn(
        f"Many rows are copies or near-copies of others. The {n_rows:,} rows are taken to be "
        f"those of {n_subjects:,} subjects, and are kept together so that they flatter no figure.",
        *remedy,
    )
    positions = rows.position_array()
    return partial(_by_position, positions=positions, keys=positions[leaders].astype(np.uint64))


def _weights_are_copies(rows: Rows) -> bool:
    """Whether a row of weight 3 is one subject that counts thrice, and not three who are alike."""
    counts = np.minimum(rows.copies(), 2).astype(int)
    repeated = np.repeat(np.arange(len(rows)), counts)
    return counts.max() > 1 and bool(_copies(rows[repeated], SCREENING_PROBES))


def _by_row(rows: Rows) -> Rows:
    return replace(rows, subjects=rows.position_array().astype(np.uint64))


def _reservoir(rows: Rows, size: int) -> Reservoir:
    return Reservoir.of(rows, np.zeros(len(rows)), size)


def _by_column(rows: Rows, place: int) -> Rows:
    """A row without an id is a subject of its own."""
    column = as_frame(rows.X[:, place], "X").to_series()
    keys, known = ~rows.position_array().astype(np.uint64), column.is_not_null().to_numpy()
    keys[known] = subject_keys(column.drop_nulls())
    return replace(rows, subjects=keys)


def _by_position(rows: Rows, positions: Array, keys: Array) -> Rows:
    """Rows that were not there, such as those of weight zero, are subjects of their own."""
    own = rows.position_array()
    places = np.searchsorted(positions, own) % len(positions)
    subjects = np.where(positions[places] == own, keys[places], own.astype(np.uint64))
    return replace(rows, subjects=subjects)


def _slab(rows: Rows) -> Rows:
    """Rows that are neighbours in the finest column. Unlike a random few, they keep copies."""
    if len(rows) <= SCREENED_ROWS:
        return rows
    some = np.sort(_numbers(rows.X[:: len(rows) // 200]), axis=0)
    finest = int(np.count_nonzero(np.diff(some, axis=0), axis=0).argmax())
    order = np.argsort(_numbers(rows.X[:, finest : finest + 1])[:, 0])
    return rows[np.sort(order[(len(rows) - SCREENED_ROWS) // 2 :][:SCREENED_ROWS])]


def _copies(rows: Rows, n_probes: int) -> Copies | None:
    labels = [*rows.s[:, :MOST_LABELS], *([] if rows.y is None else rows.y[:, :MOST_LABELS])]
    return Copies.find(_numbers(rows.X), [_codes(column) for column in labels], n_probes)


def _numbers(X: Features) -> Array:
    """With text as its place in sorted order, and a missing value as less than any other."""
    if isinstance(X, pl.DataFrame) or X.dtype.kind not in "biuf":
        columns = (c.rank("dense") if c.dtype == pl.String else c for c in as_frame(X, "X"))
        X = np.column_stack([c.to_physical().cast(pl.Float64).to_numpy() for c in columns])
    x = X if X.dtype in (np.float32, np.float64) else X.astype(np.float64)
    if (known := np.isfinite(x)).all():
        return x
    return np.where(known, x, np.min(x, axis=0, where=known, initial=0) - 1)


def _codes(label: pl.Series) -> Array:
    if label.dtype.is_numeric() and label.n_unique() > MOST_CLASSES:
        return np.searchsorted(quintile_edges(label.drop_nulls().to_numpy()), label.to_numpy())
    return label.rank("dense").fill_null(0).to_numpy().astype(np.intp)
