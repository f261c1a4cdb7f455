"""A classifier's fit to a generated table of any shape, in a process of its own."""

import json
import sys
import warnings
from dataclasses import asdict, dataclass

import numpy as np
import polars as pl

from benchmarks.measuring import clocked, watched
from invarep import FairClassifier, InvarepWarning


@dataclass(frozen=True)
class Shape:
    rows: int = 20_000
    columns: int = 8
    groups: int = 3
    classes: int = 2
    levels: int = 0  # of each of two columns of categories
    criterion: str = "demographic_parity"

    def table(self):
        """X, y and s. Rounding keeps a wide table from being taken for an embedding."""
        rng = np.random.default_rng(0)
        x = rng.standard_normal((self.rows, self.columns))
        y, s = (
            _cut(x[:, 0] + x[:, column] + rng.standard_normal(self.rows), count)
            for column, count in ((1, self.classes), (2, self.groups))
        )
        X = pl.DataFrame(x.round(1))
        for name in ("job", "town") if self.levels else ():
            X = X.with_columns(
                pl.Series(name, rng.integers(self.levels, size=self.rows), pl.String)
            )
        return X, pl.Series("y", y, pl.String), pl.Series("s", s, pl.String)

    def cost(self):
        """The wall and CPU seconds of a fit and of predicting its rows, and the peak bytes."""
        seconds, peak = watched("-m", __spec__.name, json.dumps(asdict(self)))
        return np.array([*map(float, seconds), peak])


def described(cost):
    wall, cpu, peak = cost
    return f"{wall:.1f} s ({cpu:.1f} of CPU), {peak / 1e6:,.0f} MB"


def _cut(values, count):
    return values.argsort().argsort() * count // len(values)


if __name__ == "__main__":
    warnings.simplefilter("ignore", InvarepWarning)
    shape = Shape(**json.loads(sys.argv[1]))
    (X, y, s), model = shape.table(), FairClassifier(criterion=shape.criterion)
    print(*clocked(lambda: model.fit(X, y, sensitive_features=s).predict(X)))
