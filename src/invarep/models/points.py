"""One column's points as rows of a table that a person can read and a database can apply."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from invarep._typing import Array
from invarep.data.levels import Levels
from invarep.data.schema import Kind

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
