"""Shuffling the groups draws a table of counts with the same margins, so draw that directly."""

import numpy as np
from scipy.stats import random_table

from invarep._typing import Array


def whole_sizes(sizes: Array) -> Array:
    return np.rint(sizes).clip(1).astype(np.int64)


def shuffled_counts(sizes: Array, edges: Array, n_tables: int, rng: np.random.Generator) -> Array:
    """Draw (n_tables, n_groups, n_outcomes) counts. `edges` are the outcomes' cumulative shares."""
    totals = np.diff(np.rint(edges * sizes.sum()), prepend=0).astype(np.int64)
    counts = np.zeros((n_tables, len(sizes), len(totals)))
    counts[..., totals > 0] = (
        random_table.rvs(
            sizes, totals[totals > 0], size=n_tables, method="patefield", random_state=rng
        )
        if np.count_nonzero(totals) > 1
        else sizes[:, None]
    )
    return counts
