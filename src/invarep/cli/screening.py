"""Looking at the features before a fit, for identifiers, give-aways and proxies."""

from typing import Any

import numpy as np
import polars as pl

from invarep.cli.passes import Passes
from invarep.cli.roles import Roles
from invarep.data.identifiers import find_identifiers, find_repeating_keys
from invarep.data.rows import Rows
from invarep.evaluation.leakage.screening import Screening, screen

FIRST_ROWS = 1_000
"""These many rows, in order, show a row number, which a sample's gaps would hide."""


def repeating_key(sample: Rows, roles: Roles) -> str | None:
    """The feature that says whose row each is, if one does and was not asked for by name."""
    keys = (key.column for key in find_repeating_keys(sample.X, sample.s) if key.names_subjects)
    return next((name for name in keys if name not in roles.requested), None)


def screen_features(sample: Rows, passes: Passes, roles: Roles, **arguments: Any) -> Screening:
    """The `arguments` are those of `screen`."""
    first = next(passes.frames("Screening", roles.features)).head(FIRST_ROWS)
    counters = pl.DataFrame([column for column in first if _counts_rows(column)])
    screening = screen(
        sample.X,
        sample.y if len(roles.targets) == 1 else None,
        sensitive_features=sample.s,
        **arguments,
    )
    found = {i.column: i for i in (*screening.identifiers, *find_identifiers(counters))}
    found = {name: i for name, i in found.items() if name not in roles.requested}
    return Screening(
        tuple(found.values()),
        tuple(g for g in screening.giveaways if g.column not in found),
        tuple(p for p in screening.proxies if p.column not in found),
    )


def _counts_rows(column: pl.Series) -> bool:
    return column.dtype.is_integer() and bool((np.diff(column.to_numpy()) == 1).all())
