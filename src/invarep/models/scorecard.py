"""A fitted scorecard."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from invarep._errors import check_count
from invarep._typing import Array, Label
from invarep.core.calibration import CalibrationCurve
from invarep.data.schema import Encoded
from invarep.models.base import Model
from invarep.models.points import COLUMNS, Term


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
