"""Warnings about a target that would give a poor model in silence."""

import numpy as np
import polars as pl

from invarep._errors import Parameter, warn
from invarep.data.labels import Variable
from invarep.data.rows import Rows
from invarep.data.schema import Schema
from invarep.data.survey import Survey

WILD_FACTOR, MOST_WILD = 5, 0.1
"""Wild values are this many times as far from the median as any other, and at most this share."""

MANY_CLASSES = 7
"""Fewer numbers are as likely to be codes, or to be wanted as they are."""

ORDER_ROWS = 2_000


def check_target(survey: Survey, target: Variable, schema: Schema) -> None:
    rows = survey.sample.rows
    if rows.y is None or survey.extremes is None:
        return
    for name in target.smooth.columns if target.smooth else ():
        _warn_of_wild_values(
            pl.concat([part[name].cast(float) for part in (rows.y, survey.extremes)])
        )
    is_numeric = rows.y.width == 1 and rows.y.dtypes[0].is_numeric()
    if is_numeric and target.n_groups >= MANY_CLASSES and _is_ordered(rows, schema):
        warn(
            f"The target's {target.n_groups} numbers are taken as classes, so a near miss counts "
            "as much as any other, but the features rise and fall with them. If they are amounts, "
            "use ",
            Parameter("target_type", "continuous"),
            ", or for predictions in Python a FairRegressor. If they are names, make them text.",
        )


def _warn_of_wild_values(column: pl.Series) -> None:
    """Squared errors let one code for "unknown", such as 9999, outweigh all the other rows."""
    values = column.to_numpy().astype(np.float64)
    away = np.abs(values - np.median(values))
    ordered = np.sort(away[away > 0])
    farthest = ordered[int((1 - MOST_WILD) * len(ordered)) - 1 :]
    jumps = np.flatnonzero(farthest[1:] > WILD_FACTOR * farthest[:-1])
    if len(jumps):
        others = values[away <= farthest[jumps[0]]]
        warn(
            f"The target {column.name!r} has values such as {values[away.argmax()]:g}, far from "
            f"the rest, which lie between about {others.min():.3g} and {others.max():.3g}. They "
            "will rule the fit. If they are codes or slips, remove those rows. If they are real, "
            "cap them or take logarithms."
        )


def _is_ordered(rows: Rows, schema: Schema) -> bool:
    """Whether a straight line in y gives most of the differences between the classes' features."""
    rows = rows[np.argsort(rows.row_draws(0, "order"))[:ORDER_ROWS]]
    assert rows.y is not None
    y, x = rows.y.to_series().to_numpy().astype(np.float64), schema.encode(rows.X, quiet=True)[:]
    values, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    if not MANY_CLASSES <= len(values) <= len(y) / 2:
        return False
    x, y = x - x.mean(axis=0), y - y.mean()
    means = (codes == np.arange(len(values))[:, None]) @ x / counts[:, None]
    noise = np.sum((x - means[codes]) ** 2) / (len(y) - len(values))  # for each degree of freedom
    along, between = np.sum((y @ x) ** 2) / (y @ y), counts @ np.sum(means**2, axis=1)
    return bool(along > 5 * noise and along - noise > 0.7 * (between - (len(values) - 1) * noise))
