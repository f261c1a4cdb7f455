"""Which rows of a batch take part, and their columns sorted by role."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from invarep._errors import InputError
from invarep._typing import Array
from invarep.cli.conditions import sides
from invarep.cli.roles import Roles
from invarep.data.rows import Rows
from invarep.data.subjects import subject_keys


def select(roles: Roles, frame: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
    """Keep the rows that take part, and count the others under the first reason for each."""
    tests = {f"outside {c}": c.apply(frame).fill_null(False) for c in roles.groups}
    tests |= {f"with no {name!r}": frame[name].is_not_null() for name in roles.needed}
    if roles.weight:
        tests["with a weight of 0"] = _weights(frame[roles.weight]).ne_missing(0)
    kept = pl.repeat(True, frame.height, eager=True)
    left_out: Counter[str] = Counter()
    for reason, passed in tests.items():
        left_out[reason] = int((kept & ~passed).sum())
        kept &= passed
    return frame if kept.all() else frame.filter(kept), +left_out


def rows_of(
    roles: Roles, frame: pl.DataFrame, start: int = 0, *, with_predictions: bool = False
) -> Rows:
    """Sort selected rows into X, y and s. Other models' columns may ride along in X."""
    extra = [*(c.column for c in roles.predictions), roles.score] if with_predictions else []
    X = pl.DataFrame([frame[name] for name in dict.fromkeys([*roles.features, *extra]) if name])
    y = pl.DataFrame([target.apply(frame) for target in roles.outcomes]) if roles.outcomes else None
    s = pl.DataFrame([sides(attribute, frame) for attribute in roles.attributes])
    rows = Rows.of(X, y, s, frame[roles.weight] if roles.weight else None, start=start)
    return replace(rows, subjects=subjects_of(roles, frame, rows.position_array()))


def subjects_of(roles: Roles, frame: pl.DataFrame, positions: Array) -> Array | None:
    """A row without an id is a subject of its own."""
    if not roles.subject:
        return None
    ids = pl.DataFrame([frame[name] for name in roles.subject])
    known = np.all([column.is_not_null() for column in ids], axis=0)
    keys = ~positions.astype(np.uint64)
    keys[known] = subject_keys(ids.filter(known))
    return keys


def _weights(column: pl.Series) -> pl.Series:
    if not column.dtype.is_numeric():
        raise InputError(f"Column {column.name!r} does not hold numbers. Give --weight another.")
    return column
