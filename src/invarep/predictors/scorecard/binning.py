"""The bins that a scorecard starts from, and the steps between them.

Every column has a typical bin, which scores 0. A step is the difference between another bin and
its neighbour on the way to that one. So a column is monotone when its steps have the right signs,
and two bins merge when the step between them is dropped. Step 0 is the intercept.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, pairwise
from math import ceil, log10
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import block_diag, csr_array, eye_array, hstack
from scipy.special import ndtri

from invarep._typing import Array
from invarep.data.schema import Encoded, Features, Kind
from invarep.models.scorecard import SECOND, Term, bins_by_column, clock_unit
from invarep.predictors.scorecard.additive import Design

EDGES_PER_COLUMN, EDGES_IN_ALL = 128, 768
"""A Newton step costs the cube of their number."""

POINTS = 100
"""Points to one unit of log-odds. Whole points then cost no accuracy, and add up exactly."""

CLOCKS: dict[type, str] = {pl.Duration: "duration", pl.Time: "time"}

CLEARANCE = 1e-6
"""An edge keeps this share of its size away from every value, which float32 cannot round across."""


@dataclass(frozen=True)
class BinnedColumn:
    """A column's ranges or levels, and then one bin more: for blanks, or for any other level."""

    kind: Kind
    unit: str  # "duration" or "time", which are numbers to the schema but not to a reader
    edges: Array
    shares: Array  # (bins,): of the rows that have an outcome
    typical: int
    leads_to: Array  # (steps,): a bin that has rows, and is not the typical one
    away: Array  # (steps,): 1 towards larger values, -1 towards smaller ones, 0 out of the order

    @classmethod
    def of(cls, kind: Kind, unit: str, edges: Array, shares: Array, favorable: Array) -> Self:
        """The typical bin is the level of median outcome, or the range of the median value."""
        if kind == "category":
            order = np.argsort(favorable / np.where(shares, shares, 1), kind="stable")
            typical = int(order[np.searchsorted(np.cumsum(shares[order]), 0.5)])
        else:
            typical = int(np.abs(_mid_ranks(shares)[:-1] - 0.5).argmin())
        to = np.setdiff1d(np.flatnonzero(shares), typical)
        is_ordered = (kind != "category") & (to < len(shares) - 1)  # blanks are one step away
        return cls(kind, unit, edges, shares, typical, to, np.sign(to - typical) * is_ordered)

    @property
    def ways(self) -> Array:
        """(bins, steps): whether the step lies on the way to the bin."""
        bins = np.arange(len(self.shares))[:, None]
        beyond = (self.away * (bins - self.leads_to) > 0) & (bins < len(bins) - 1)
        return (bins == self.leads_to) | beyond

    def shapes(self) -> Iterator[Array]:
        """What its points may look like, as (steps, shapes): a walk, a trend, and single spikes."""
        yield np.eye(len(self.away))
        if self.away.any():
            normal = ndtri(_mid_ranks(self.shares).clip(1e-6, 1 - 1e-6))
            yield (normal[self.leads_to] - normal[self.leads_to - self.away])[:, None]
            yield np.linalg.inv(self.ways[self.leads_to]).round()[:, self.away != 0]

    def margins(self, kept: Array) -> Array:
        """For each kept step, the share of the rows in the smaller of the ranges that it parts."""
        margins, ordered = self.shares[self.leads_to], kept & (self.away != 0)
        below = np.cumsum(self.shares[:-1])
        widths = np.diff(below[self._edge_of(ordered)], prepend=0, append=below[-1:])
        margins[ordered] = np.minimum(widths[:-1], widths[1:])
        return margins

    def ladder(self, kept: Array) -> Array:
        """Steps by which the kept ranges, or levels, climb evenly through one unit of log-odds."""
        rungs = np.where(self.away, self.away, np.cumsum(kept) - kept.sum() / 2)
        return rungs * kept / max(kept.sum(), 1)

    def term(self, kept: Array, points: Array, counts: Array, baseline: float) -> Term:
        """Merge the ranges that no kept step parts."""
        if self.kind == "category":
            return Term(self.edges, points, baseline, self.typical, counts)
        edges = self._edge_of(kept & (self.away != 0))
        firsts = [0, *(edges + 1), len(points) - 1]
        merged = points[firsts], baseline, 0, np.add.reduceat(counts, firsts)
        return Term(self.edges[edges], *merged, self.unit)

    def _edge_of(self, steps: Array) -> Array:
        return (self.leads_to - (self.away > 0))[steps]


@dataclass(frozen=True)
class Binning:
    """All columns' bins and steps, numbered in one sequence after the intercept's."""

    columns: tuple[BinnedColumn, ...]
    places: Array  # (rows, 1 + columns): the bins that each row is in
    design: Design
    least_share: float  # of the rows, for a range or a level to have points of its own

    @classmethod
    def of(
        cls,
        X: Features,
        x: Encoded,
        outcomes: Array,
        weights: Array,
        directions: Array,
        least_share: float,
    ) -> Self:
        """`weights` add up to 1, and `directions` has 1, -1 or 0 for each column."""
        types, levels = X.schema if isinstance(X, pl.DataFrame) else {}, iter(x.schema.levels)
        units = [CLOCKS.get(type(types.get(name)), "") for name in x.schema.names]
        cuts = list(_cuts(x, units, weights))
        bins, columns = list(bins_by_column(x, cuts)), []
        for kind, unit, edges, places in zip(x.schema.kinds, units, cuts, bins, strict=True):
            size = len(next(levels).values) + 1 if kind == "category" else len(edges) + 2
            shares, favorable = (np.bincount(places, weights * y, size) for y in (1, outcomes))
            columns.append(BinnedColumn.of(kind, unit, edges, shares, favorable))
        starts = np.cumsum([0, 1, *(len(column.shares) for column in columns)])
        places = np.column_stack([np.zeros(len(x), int), *bins]) + starts[:-1]
        row_starts = np.arange(len(x) + 1) * places.shape[1]
        entries = np.ones(places.size, np.float32), places.ravel(), row_starts
        steps = block_diag([[[1.0]], *(csr_array(c.ways, dtype=float) for c in columns)], "csr")
        signs = [column.away * sign for column, sign in zip(columns, directions, strict=True)]
        design = Design(csr_array(entries, (len(x), starts[-1])), steps, np.hstack([0, *signs]))
        return cls(tuple(columns), places, design, least_share)

    def shapes(self) -> tuple[csr_array, Array]:
        """(steps, shapes), and each shape's family: those of one kind, in one column."""
        by_column = [list(column.shapes()) for column in self.columns]
        matrices = [hstack([csr_array(family) for family in own]) for own in by_column]
        sizes = [1, *(family.shape[1] for own in by_column for family in own)]
        return block_diag([eye_array(1), *matrices], "csr"), np.repeat(range(len(sizes)), sizes)

    def slivers(self, kept: Array, least_share: float = 0) -> Array:
        """Mark the kept steps that set apart too few rows."""
        margins = map(BinnedColumn.margins, self.columns, self._by_step(kept))
        return kept & (np.hstack([1, *margins]) < max(least_share, self.least_share))

    def in_columns_of(self, kept: Array) -> Array:
        """Mark all steps of the columns that have one among the `kept`."""
        return np.hstack([True, *(np.full(len(own), own.any()) for own in self._by_step(kept))])

    def points(self, theta: Array) -> Array:
        """Whole points for each bin. What training hardly saw gets its column's lowest."""
        points = np.rint(POINTS * (self.design.steps @ theta)).astype(np.int64)
        for column, own in zip(self.columns, self._by_bin(points), strict=True):
            if column.shares[-1] < self.least_share:
                own[-1] = own[:-1].min(initial=0)
        return points

    def totals(self, points: Array) -> Array:
        return np.rint(self.design.bins @ points).astype(np.int64)

    def patterns(self, kept: Array, cells: Array) -> Array:
        """Number the rows, alike where neither their cell, a blank nor a kept step parts them."""
        rng = np.random.default_rng(0)
        keys = self.design.steps @ (rng.integers(2**40, size=len(kept)) * kept)
        for own in self._by_bin(keys):
            own[-1] = rng.integers(2**40)
        return np.unique(self.design.bins @ keys + cells, return_inverse=True)[1]

    def ladder(self, kept: Array, parting: Array, theta: Array) -> Array:
        """That of the column with the most `parting` steps, along its direction or its trend."""
        counts = [own.sum() for own in self._by_step(parting)]
        is_chosen = (np.arange(len(counts)) == np.argmax(counts)) & any(counts)
        ladders = map(BinnedColumn.ladder, self.columns, self._by_step(kept))
        ladder = np.hstack([0, *map(np.multiply, ladders, is_chosen)])
        return -ladder if (self.design.signs @ ladder or theta @ ladder) < 0 else ladder

    def part(self, rows: Array) -> Self:
        return replace(self, places=self.places[rows], design=self.design.part(rows))

    def terms(self, kept: Array, points: Array, counts: Array, peers: Array) -> tuple[Term, ...]:
        """`counts` are the rows that each row stands for, and `peers` weigh the baselines."""
        baselines = np.average(points[self.places[:, 1:]], axis=0, weights=peers).round(2)
        sizes = np.rint(counts @ self.design.bins).astype(np.int64)
        parts = self._by_step(kept), self._by_bin(points), self._by_bin(sizes)
        return tuple(map(BinnedColumn.term, self.columns, *parts, baselines.tolist()))

    def _by_step(self, values: Array) -> list[Array]:
        return np.split(values, np.cumsum([1, *(len(c.away) for c in self.columns)]))[1:-1]

    def _by_bin(self, values: Array) -> list[Array]:
        return np.split(values, np.cumsum([1, *(len(c.shares) for c in self.columns)]))[1:-1]


def _mid_ranks(shares: Array) -> Array:
    return (np.cumsum(shares) - shares / 2) / (shares[:-1].sum() or 1)


def _cuts(x: Encoded, units: list[str], weights: Array) -> Iterator[Array]:
    """Yield each column's edges."""
    allowance = EDGES_IN_ALL // max(len(x.schema.numeric_names), 1)
    most = max(min(EDGES_PER_COLUMN, allowance, int(len(x) ** 0.5)), 4)
    numbers = (column.astype(np.float64) for column in x.numbers.T)
    for kind, unit in zip(x.schema.kinds, units, strict=True):
        if kind == "category":
            yield np.empty(0)
            continue
        values = next(numbers)
        values, shares = values[~np.isnan(values)], weights[~np.isnan(values)]
        marks = distinct = np.unique(values)
        if len(distinct) > most and shares.any():
            # Quantiles of the rows, and of the distinct values, which find rare spikes.
            levels = np.linspace(0, 1, most // 2 + 1)
            by_rows = np.quantile(values, levels, weights=shares, method="inverted_cdf")
            marks = np.union1d(by_rows, np.quantile(distinct, levels, method="inverted_cdf"))
        if second := SECOND.get("date" if kind == "date" else unit):
            # A clock's ticks are exact, so an edge may be one of them.
            span = (marks[-1] - marks[0]) / second if len(marks) else 0
            tick = second * clock_unit(np.inf if kind == "date" else span / 10)[1]
            edges = [tick * _roundest(*pair, np.empty(0)) for pair in pairwise(marks / tick)]
        else:
            edges = [_roundest(*pair, distinct) for pair in pairwise(marks)]
        yield np.unique(np.array(edges, float))


def _roundest(low: float, high: float, avoided: Array) -> float:
    """A number of few digits that is above `low`, at most `high`, and clear of the `avoided`."""
    low, high = float(low), float(high)
    first, last = np.searchsorted(avoided, [low, high])
    near = avoided[first : last + 1]
    gaps = np.diff(near)
    # Values that are too close for any clearance are parted where they lie farthest apart.
    widest = near[gaps.argmax()] + gaps.max() / 2 if len(gaps) else high
    clearance = min(CLEARANCE * max(-low, high), gaps.max() / 4) if len(gaps) else 0
    for digits in count(-ceil(log10(max(-low, high))) - 1):
        for value in (low / 2 + high / 2, widest):
            edge = round(float(value), digits) + 0.0  # which makes 0 of -0
            if low < edge <= high and np.all(np.abs(near - edge) >= clearance):
                return edge
            if edge == widest and digits > 0:  # adjacent floats
                return high
    raise AssertionError
