"""A fitted scorecard: each column's points, as a person can read and a database can apply them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from invarep._errors import check_count
from invarep._typing import Array, Label
from invarep.data.columns import Levels
from invarep.data.schema import Encoded, Kind
from invarep.models.base import Model
from invarep.models.calibration import CalibrationCurve

# One column's points as rows of a table that a person can read and a database can apply.

DAY = 86_400_000
"""In the milliseconds that dates are read as."""

COLUMNS = {
    "column": pl.String,
    "kind": pl.String,
    "low": pl.Float64,
    "high": pl.Float64,
    "category": pl.String,
    "description": pl.String,
    "points": pl.Int64,
    "baseline": pl.Float64,
}


@dataclass(frozen=True)
class Term:
    """One column's part of the score."""

    edges: Array  # of a number: range i is edges[i - 1] <= value < edges[i]. A category has none
    points: Array  # whole ones for each range or level, then for a missing number or another level
    baseline: float  # the mean points of the training rows that got the favourable outcome
    typical: int  # the place that scores 0 by definition

    def ranges(self, kind: Kind) -> Iterator[dict[str, Any]]:
        """Neighbours with equal points are one range. A date is in seconds since 1970."""
        firsts = np.flatnonzero(np.diff(self.points[:-1])) + 1
        ends = [None, *map(float, self.edges[firsts - 1]), None]
        unit = 1000 if kind == "date" else 1
        for i, points in enumerate(self.points[[0, *firsts]]):
            low, high = ends[i : i + 2]
            yield {
                "kind": "range",
                "low": low and low / unit,
                "high": high and high / unit,
                "description": _range_in_words(low, high, kind),
                "points": points,
            }
        yield {"kind": "missing", "description": "missing", "points": self.points[-1]}

    def categories(self, levels: Levels) -> Iterator[dict[str, Any]]:
        """Only the typical level and those that score otherwise are named, the best first."""
        points = dict(zip(levels.values, self.points, strict=False))
        missing, other = points.pop(None, self.points[-1]), self.points[-1]
        for level in sorted(points, key=lambda level: -points[level]):
            if points[level] != other or levels.values.index(level) == self.typical:
                yield {
                    "kind": "category",
                    "category": level,
                    "description": level,
                    "points": points[level],
                }
        yield {"kind": "other", "description": "any other value", "points": other}
        yield {"kind": "missing", "description": "missing", "points": missing}


def _range_in_words(low: float | None, high: float | None, kind: Kind) -> str:
    def shown(value: float) -> str:
        if kind == "date":
            return str(np.datetime_as_string(np.datetime64(round(value), "ms"), "auto"))
        return f"{value:,.15g}"

    if low is None and high is None:
        return "any value"
    if kind == "boolean":
        return "false" if low is None else "true"
    start, end = (None if value is None else shown(value) for value in (low, high))
    if start and end:
        return f"{start} to under {end}"
    return f"{start} or more" if start else f"under {end}"


# A fitted scorecard.


@dataclass(frozen=True)
class Scorecard(Model):
    """A row gets the favourable outcome if its points, with the base, add up to more than 0."""

    base: int
    terms: tuple[Term, ...]
    log_odds: CalibrationCurve  # of the favourable outcome, from the score
    classes: tuple[Label, ...]
    favorable: int
    gap: float
    ratio: float | None

    def __call__(self, x: Encoded) -> Array:
        codes = np.where(self.score(x) > 0, self.favorable, 1 - self.favorable)
        return np.array(self.classes)[codes]

    def score(self, x: Encoded) -> Array:
        return sum(self._points(x), np.full(len(x), float(self.base)))

    def probabilities(self, x: Encoded) -> Array:
        signs = np.where(np.arange(2) == self.favorable, 1, -1)
        return np.exp(-np.logaddexp(0, -signs * self.log_odds(self.score(x))[:, None]))

    def reasons(self, x: Encoded, n: int) -> pl.DataFrame:
        """The `n` columns whose points are furthest below their baselines, and by how much."""
        check_count("n", n, least=1)
        baselines = [term.baseline for term in self.terms]
        costs = (baselines - np.column_stack(list(self._points(x)))).round(2)
        order = np.argsort(-costs, axis=1, kind="stable")[:, :n]
        names, columns = pl.Series(self.schema.caller_names, dtype=pl.String), {}
        for rank, places in enumerate(order.T, 1):
            cost = pl.Series(costs[np.arange(len(x)), places])
            columns[f"reason_{rank}"] = names.gather(places).set(cost <= 0, None)
            columns[f"cost_{rank}"] = cost.set(cost <= 0, None)
        return pl.DataFrame(columns)

    def table(self) -> pl.DataFrame:
        """The points, from which alone every score and decision follows."""
        outcome = self.classes[self.favorable]
        rule = f"every row starts here, and is predicted {outcome} if its total is above 0"
        rows = [{"column": "(base)", "kind": "base", "description": rule, "points": self.base}]
        schema, levels = self.schema, iter(self.schema.levels)
        for name, kind, term in zip(schema.caller_names, schema.kinds, self.terms, strict=True):
            own = term.categories(next(levels)) if kind == "category" else term.ranges(kind)
            rows += [{"column": name, "baseline": term.baseline} | row for row in own]
        return pl.DataFrame(rows, COLUMNS)

    def _points(self, x: Encoded) -> Iterator[Array]:
        bins = bins_by_column(x, [term.edges for term in self.terms])
        return (term.points[places] for term, places in zip(self.terms, bins, strict=True))


def bins_by_column(x: Encoded, edges: Sequence[Array]) -> Iterator[Array]:
    """Yield, for each column, every row's place among its points."""
    schema, start = x.schema, x.schema.scaling.width
    numbers, categories = iter(x.numbers.T), zip(x.codes.T, schema.levels, strict=True)
    for kind, own in zip(schema.kinds, edges, strict=True):
        if kind == "category":
            codes, levels = next(categories)
            yield np.minimum(codes - start, len(levels.values))
            start += len(levels.values)
        else:
            values = next(numbers).astype(np.float64)
            yield np.where(np.isnan(values), len(own) + 1, np.searchsorted(own, values, "right"))
