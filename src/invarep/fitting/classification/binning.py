"""The bins that a scorecard starts from, before those that hardly differ are merged."""

from dataclasses import dataclass
from itertools import count, pairwise
from math import ceil, log10
from typing import Self

import numpy as np
from scipy.sparse import block_diag, csr_array
from scipy.special import ndtri

from invarep._typing import Array
from invarep.core.kernels import EDGES_IN_ALL, EDGES_PER_COLUMN
from invarep.core.scorecard.additive import Design
from invarep.data.schema import Encoded
from invarep.models.points import DAY, Term
from invarep.models.scorecard import bins_by_column

COARSE_IN_ALL, FEWEST_COARSE = 120, 8
"""The steps that a budget may add, for all numeric columns and for each."""

COMMON_SHARE = 0.02
"""A level, or a missing value, that so many rows have can move a group's rate."""


@dataclass(frozen=True)
class _Steps:
    """One column's steps. Each leads to one bin that has rows, other than the typical bin."""

    typical: int
    on_way: Array  # (bins, steps)
    away: Array  # 1 for a step towards larger values, -1 towards smaller ones, 0 out of the order
    trend: Array  # the steps of a straight line in the column's normal scores
    coarse: Array  # marks a few that are spread over the rows

    @classmethod
    def of_levels(cls, shares: Array, favorable: Array) -> Self:
        """Rare and unseen levels, in the last bin, score as the level of median outcome does."""
        order = np.argsort(favorable / np.where(shares, shares, 1), kind="stable")
        median = order[np.searchsorted(np.cumsum(shares[order]), 0.5)]
        to = np.setdiff1d(np.flatnonzero(shares[:-1]), median)
        on_way, zeros = np.arange(len(shares))[:, None] == to, np.zeros(len(to))
        return cls(int(median), on_way, zeros, zeros, shares[to] >= COMMON_SHARE)

    @classmethod
    def of_ranges(cls, shares: Array, n_coarse: int) -> Self:
        """Missing values, in the last bin, are one step from the median."""
        ranks = (np.cumsum(shares) - shares / 2) / (shares[:-1].sum() or 1)
        median, missing = np.abs(ranks[:-1] - 0.5).argmin(), len(shares) - 1
        bins, to = np.arange(len(shares))[:, None], np.setdiff1d(np.flatnonzero(shares), median)
        away = np.sign(to - median) * (to < missing)
        on_way = (bins == to) | ((away * (bins - to) > 0) & (bins < missing))
        normal = ndtri(ranks.clip(1e-6, 1 - 1e-6))
        grid = np.floor(n_coarse * ranks)
        coarse = np.where(away, grid[to] != grid[to - away], shares[to] >= COMMON_SHARE)
        return cls(int(median), on_way, away, normal[to] - normal[to - away], coarse)


@dataclass(frozen=True)
class Binning:
    """The intercept counts as a first column, with one bin."""

    edges: tuple[Array, ...]
    starts: Array  # each feature column's first bin, and then the number of bins
    typical: tuple[int, ...]
    places: Array  # (rows, columns): the bins that each row is in
    design: Design
    columns: Array  # (steps,): the column of each
    trends: csr_array  # (steps, columns that have an order)
    coarse: Array  # (steps,)

    @classmethod
    def of(cls, x: Encoded, outcomes: Array, weights: Array, directions: Array) -> Self:
        """`weights` add up to 1, and `directions` has 1, -1 or 0 for each column."""
        edges, levels = _edges_by_column(x, weights), iter(x.schema.levels)
        n_coarse = max(COARSE_IN_ALL // len(edges), FEWEST_COARSE)
        bins = list(bins_by_column(x, edges))
        parts = [_Steps(0, np.ones((1, 1)), np.zeros(1), np.zeros(1), np.ones(1, bool))]
        for kind, own, places in zip(x.schema.kinds, edges, bins, strict=True):
            if kind == "category":
                size = len(next(levels).values) + 1
                tallies = (np.bincount(places, of, size) for of in (weights, weights * outcomes))
                parts.append(_Steps.of_levels(*tallies))
            else:
                parts.append(_Steps.of_ranges(np.bincount(places, weights, len(own) + 2), n_coarse))

        starts = np.cumsum([0, *(len(part.on_way) for part in parts)])
        places = np.column_stack([np.zeros(len(x), int), *bins]) + starts[:-1]
        entries = (
            np.ones(places.size, np.float32),
            places.ravel(),
            np.arange(len(x) + 1) * len(parts),
        )
        columns = np.repeat(np.arange(len(parts)), [len(part.away) for part in parts])
        signs = np.concatenate([part.away for part in parts]) * np.append(0, directions)[columns]
        steps = block_diag([csr_array(part.on_way, dtype=float) for part in parts], "csr")
        design = Design(csr_array(entries, (len(x), starts[-1])), steps, signs)
        trends = block_diag([csr_array(part.trend[:, None]) for part in parts], "csr")
        return cls(
            edges=edges,
            starts=starts[1:],
            typical=tuple(part.typical for part in parts[1:]),
            places=places,
            design=design.keeping(np.ones(len(signs), bool)),
            columns=columns,
            trends=trends[:, abs(trends).sum(axis=0) > 0],
            coarse=np.concatenate([part.coarse for part in parts]),
        )

    def terms(self, points: Array, weights: Array, selected: Array) -> tuple[Term, ...]:
        """Cut the bins' points up by column. If no row is selected, baselines are those of all."""
        counted = weights * selected if selected.any() else weights
        baselines = np.average(points[self.places[:, 1:]], axis=0, weights=counted).round(2)
        by_column = np.split(points, self.starts)[1:-1]
        return tuple(map(Term, self.edges, by_column, baselines.tolist(), self.typical))


def _edges_by_column(x: Encoded, weights: Array) -> tuple[Array, ...]:
    allowance = EDGES_IN_ALL // max(len(x.schema.numeric_names), 1)
    most = max(min(EDGES_PER_COLUMN, allowance, int(len(x) ** 0.5)), 4)
    numbers, edges = (column.astype(np.float64) for column in x.numbers.T), []
    for kind in x.schema.kinds:
        unit = DAY if kind == "date" else 1
        marks = [] if kind == "category" else _marks(next(numbers) / unit, weights, most)
        edges.append(unit * np.array([_roundest(*pair) for pair in pairwise(marks)], float))
    return tuple(edges)


def _marks(values: Array, weights: Array, most: int) -> list[float]:
    """Quantiles of the rows, and of the distinct values, which find rare spikes."""
    values, weights = values[~np.isnan(values)], weights[~np.isnan(values)]
    marks = np.unique(values)
    if len(marks) > most:
        shares = np.linspace(0, 1, most // 2 + 1)
        by_rows = np.quantile(values, shares, weights=weights, method="inverted_cdf")
        marks = np.union1d(by_rows, np.quantile(marks, shares, method="inverted_cdf"))
    return list(map(float, marks))


def _roundest(low: float, high: float) -> float:
    """A number of few digits that is above `low` and at most `high`."""
    rounded = (
        round(value, digits) + 0.0  # which makes 0 of -0
        for digits in count(-ceil(log10(max(-low, high))) - 1)
        for value in (low / 2 + high / 2, high)
    )
    return next(value for value in rounded if low < value <= high)
