"""Which features a budget's correction works through.

The correction is the part of a model's score that the unconstrained score does not explain. A
feature's share is the correlation ratio: how much of the correction's variance lies between the
feature's levels, or between its deciles, beyond what chance puts there.
"""

import numpy as np
import polars as pl
from scipy import sparse

from invarep._typing import Array
from invarep.data.frames import as_frame, caller_name
from invarep.data.rows import Rows
from invarep.evaluation.frontier.tradeoff import Driver

MOST_ROWS, MOST_COLUMNS = 4_000, 300
"""Wider inputs are embeddings and the like, whose single columns mean nothing to a reader."""

N_BINS, MOST_LEVELS = 10, 100
N_DRIVERS, SMALLEST_SHARE = 5, 0.05

NO_CORRECTION = 1e-3
"""A score that differs by less than this share of its spread is the unconstrained one."""


def drivers(rows: Rows, free: Array, scores: list[Array]) -> list[tuple[Driver, ...]]:
    """Return the leading features for each of `scores`. `free` is the unconstrained score."""
    if rows.X.shape[1] > MOST_COLUMNS:
        return [()] * len(scores)
    some = np.arange(0, len(rows), -(-len(rows) // MOST_ROWS))
    frame, n_rows = as_frame(rows.X[some], "X"), len(some)
    corrected = np.column_stack(scores)[some].astype(float)
    line = np.column_stack([np.ones(n_rows), free[some]])
    corrections = corrected - line @ np.linalg.lstsq(line, corrected)[0]
    totals = np.square(corrections).sum(axis=0)
    totals[totals <= NO_CORRECTION**2 * n_rows * np.var(free)] = np.inf

    def shares(column: pl.Series) -> Array:
        codes = _bins(column)
        sizes = np.bincount(codes)
        sums = sparse.csr_array((np.ones(n_rows), (codes, np.arange(n_rows)))) @ corrections
        unexplained = 1 - (1 / sizes) @ sums**2 / totals
        return 1 - unexplained * (n_rows - 1) / max(n_rows - len(sizes), 1)

    names = list(map(caller_name, frame.columns))
    return [
        tuple(
            Driver(names[i], float(found[i]))
            for i in np.argsort(-found)[:N_DRIVERS]
            if found[i] >= SMALLEST_SHARE
        )
        for found in np.transpose([shares(column) for column in frame])
    ]


def _bins(column: pl.Series) -> Array:
    """Codes from 0. Missing values have a bin of their own, and the rarest levels share one."""
    levels = column.rank("dense").fill_null(0).to_numpy()
    if column.dtype == pl.String:
        levels = np.minimum(np.argsort(np.argsort(-np.bincount(levels)))[levels], MOST_LEVELS)
    elif levels.max() > 2 * N_BINS:
        levels = np.ceil(column.rank().fill_null(0).to_numpy() * N_BINS / len(column))
    return np.unique(levels, return_inverse=True)[1]
