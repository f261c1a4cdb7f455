"""A fitted scorecard: each column's points, as a person can read and a database can apply them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from invarep._errors import check_count
from invarep._typing import Array, Label
from invarep.data.columns import Levels
from invarep.data.schema import Encoded, Kind
from invarep.models.base import Model
from invarep.models.calibration import CalibrationCurve

SECOND = {"date": 10**3, "duration": 10**6, "time": 10**9}
"""In the numbers that each is read as."""

CLOCK = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}

COLUMNS = {
    "column": pl.String,
    "kind": pl.String,
    "low": pl.Float64,
    "high": pl.Float64,
    "category": pl.String,
    "description": pl.String,
    "points": pl.Int64,
    "baseline": pl.Float64,
    "rows": pl.Int64,
}


@dataclass(frozen=True)
class Term:
    """One column's part of the score."""

    edges: Array  # of a number: range i is edges[i - 1] <= value < edges[i]. A category has none
    points: Array  # whole ones for each range or level, then for a missing number or another level
    baseline: float  # the mean points that a reason's cost is measured from
    typical: int  # the level that scores 0 by definition
    counts: Array | None = None  # the training rows in each place, which format 2 did not hold
    unit: str = ""  # "duration" or "time", where the numbers are those

    def ranges(self, kind: Kind) -> Iterator[dict[str, Any]]:
        """Dates, durations and times are in seconds. Format 2 held many ranges that score alike."""
        is_first = (np.diff(self.points[:-1]) != 0) | (self.counts is not None)
        firsts, unit = np.flatnonzero(is_first) + 1, self.unit or kind
        ends = [None, *(self.edges[firsts - 1] / SECOND.get(unit, 1)).tolist(), None]
        for place, (low, high) in zip([0, *firsts], pairwise(ends), strict=True):
            words = _range_in_words(low, high, unit)
            yield self._row(place, "range", words) | {"low": low, "high": high}
        yield self._row(-1, "missing", "missing")

    def categories(self, levels: Levels) -> Iterator[dict[str, Any]]:
        """The commonest first. Format 2 named only those with points of their own, best first."""
        places = {level: place for place, level in enumerate(levels.values)}
        missing = places.pop(None, -1)
        order = self.points if self.counts is None else self.counts
        for level, place in sorted(places.items(), key=lambda item: -order[item[1]]):
            has_own = self.points[place] != self.points[-1] or place == self.typical
            if has_own or self.counts is not None:
                yield self._row(place, "category", str(level)) | {"category": level}
        yield self._row(-1, "other", "any other value")
        shared = {"rows": 0} if missing == -1 and self.counts is not None else {}
        yield self._row(missing, "missing", "missing") | shared

    def _row(self, place: int, kind: str, words: str) -> dict[str, Any]:
        rows = None if self.counts is None else self.counts[place]
        return {"kind": kind, "description": words, "points": self.points[place], "rows": rows}


def clock_unit(seconds: float) -> tuple[str, int]:
    """The largest unit that fits into so many seconds, and its length."""
    return next((unit for unit in CLOCK.items() if unit[1] <= abs(seconds)), ("second", 1))


def _range_in_words(low: float | None, high: float | None, unit: str) -> str:
    if low is None and high is None:
        return "any value"
    if unit == "boolean":
        return "false" if low is None else "true"
    start, end = (None if value is None else _in_words(value, unit) for value in (low, high))
    if start and end:
        return f"{start} to under {end}"
    return f"{start} or more" if start else f"under {end}"


def _in_words(value: float, unit: str) -> str:
    if unit == "date":
        return str(np.datetime_as_string(np.datetime64(round(1000 * value), "ms"), "auto"))
    if unit == "time":
        return (datetime.min + timedelta(seconds=value)).time().isoformat()
    if unit == "duration":
        whole = ((name, size) for name, size in CLOCK.items() if value / size * 100 % 1 == 0)
        name, size = next(whole, ("second", 1))
        return f"{value / size:,.15g} {name}{'s' * (value != size)}"
    return f"{value:,.15g}"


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
