"""How well one column alone predicts another.

The column is cut into bins. Each half of the rows is then predicted by the bins' averages in the
other half, so a column of many rare values earns nothing by memorising.
"""

from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np
import polars as pl
from scipy.stats import rankdata

from invarep._limits import FEWEST_ROWS
from invarep._typing import Array

N_BINS = 64
MAX_LEVELS = 255

Measure: TypeAlias = Literal["auc", "rank_correlation"]


def bin_codes(column: pl.Series) -> Array:
    """Number the quantile bins, or the frequent levels, from 1. A missing value is 0."""
    if column.dtype == pl.String:
        return level_codes(column)
    values = column.to_physical().cast(pl.Float64).to_numpy()
    known = np.sort(values[~np.isnan(values)])
    edges = np.unique(known)
    if len(edges) > MAX_LEVELS:
        # A value that fills a bin, such as an amount of 0, has edges on both sides.
        edges = known[np.arange(1, N_BINS) * len(known) // N_BINS]
        edges = np.union1d(edges, np.nextafter(edges[1:][edges[1:] == edges[:-1]], -np.inf))
    return np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values))


def level_codes(column: pl.Series) -> Array:
    """Number the levels by falling frequency from 1, pooling the rarest. A missing value is 0."""
    levels = column.rank("dense").fill_null(0).to_numpy()
    by_frequency = np.argsort(-np.bincount(levels, minlength=1)[1:], kind="stable")
    return np.r_[0, np.minimum(np.argsort(by_frequency) + 1, MAX_LEVELS)][levels]


@dataclass(frozen=True, eq=False)
class Response:
    """A column to be predicted, on the rows where it is known."""

    rows: Array
    values: Array  # class codes, or ranks
    half: Array  # 0 or 1, at random
    measure: Measure

    @classmethod
    def of(cls, column: pl.Series, continuous: bool, rng: np.random.Generator) -> Self | None:
        """Return None where too little is known, or nothing varies."""
        usable = column.is_not_null().to_numpy()
        if not continuous:
            codes = level_codes(column)
            usable = usable & (np.bincount(codes)[codes] >= FEWEST_ROWS)
        rows = np.flatnonzero(usable)
        if len(rows) < 2 * FEWEST_ROWS or column[rows].n_unique() < 2:
            return None
        if continuous:
            values = rankdata(column[rows].to_numpy())
        else:
            values = np.unique(codes[rows], return_inverse=True)[1]
        # Dealt out in turn along the outcome, so that both halves hold every class.
        half = np.argsort(np.lexsort((rng.random(len(rows)), values))) % 2
        return cls(rows, values, half, "rank_correlation" if continuous else "auc")

    def score(self, bins: Array) -> float:
        """Return the held-out AUC (mean of one class against the rest) or rank correlation."""
        if self.measure == "auc":
            first, second = self.counts(bins)
            return (_auc(first, second) + _auc(second, first)) / 2
        bins, width = bins[self.rows], bins.max() + 1
        cells, centred = self.half * width + bins, self.values - self.values.mean()
        means = np.bincount(cells, centred, 2 * width) / (np.bincount(cells, None, 2 * width) + 0.1)
        predicted = means[(1 - self.half) * width + bins]
        return float(np.corrcoef(predicted, self.values)[0, 1]) if np.ptp(predicted) else 0.0

    def counts(self, bins: Array) -> Array:
        """Return the rows of each half, bin and class, (2, n_bins, n_classes)."""
        shape = (2, bins.max() + 1, self.values.max() + 1)
        cells = np.ravel_multi_index((self.half, bins[self.rows], self.values), shape)
        return np.bincount(cells, minlength=np.prod(shape)).reshape(shape)


def _auc(fitted: Array, held_out: Array) -> float:
    """The mean area under the classes' ROC curves, from two tables of counts (n_bins, n_classes).

    `roc_auc_score` takes one class at a time, which is too slow for thousands of columns.
    """
    shares = (fitted + fitted.sum(axis=0) / fitted.sum()) / (fitted.sum(axis=1, keepdims=True) + 1)
    order = np.argsort(shares, axis=0)[::-1]
    members = np.take_along_axis(held_out, order, axis=0)
    others = held_out.sum(axis=1)[order] - members
    true_rates, false_rates = (
        np.cumsum(np.insert(counts, 0, 0, axis=0), axis=0) / counts.sum(axis=0)
        for counts in (members, others)
    )
    return float(np.trapezoid(true_rates, false_rates, axis=0).mean())
