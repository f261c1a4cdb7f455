"""Dealing rows, or whole subjects, into a validation part and a test part."""

import numpy as np

from invarep._errors import InputError
from invarep._typing import Array
from invarep.data.groups import Grouping
from invarep.data.rows import Rows
from invarep.data.survey import Census

GOLDEN = (5**0.5 - 1) / 2
"""Its multiples, modulo 1, cover the unit interval evenly over any run of them."""


def deal(rows: Rows, census: Census, counts: list[int], seed: int) -> list[Rows]:
    """Return parts of about these sizes, in each of which classes and groups keep their shares.

    One subject of each class is never dealt, so that no held-out class is unknown to the models.
    """
    classes, groups = (
        Grouping.of(seen, "categorical").codes(frame)
        if frame is not None and seen.width
        else np.zeros(len(rows), np.intp)
        for frame, seen in ((rows.y, census.part("y")), (rows.s, census.part("s")))
    )
    subjects = rows.subject_codes()
    by_cell = np.lexsort((rows.draws(seed, "split"), groups, classes))
    listed = subjects[by_cell[np.sort(_firsts(subjects[by_cell]))]]
    turns = (np.random.default_rng(seed).random() + GOLDEN * np.arange(len(listed))) % 1
    order = listed[np.argsort(turns, kind="stable")]  # any stretch of it is a stratified sample
    order = order[~np.isin(order, subjects[by_cell[_firsts(classes[by_cell])]])]

    sizes = np.bincount(subjects)[order]
    if rows.subjects is None and sizes.sum() < sum(counts) / 2:
        raise InputError(
            "Most classes have a single row, so none is left to test on. Merge rare classes, "
            "or treat the target as continuous."
        )
    ends = np.cumsum(counts) * min(sizes.sum(), sum(counts)) // sum(counts)
    parts = np.searchsorted(ends, np.cumsum(sizes) - sizes / 2)
    return [rows[np.isin(subjects, order[parts == part])] for part in range(len(counts))]


def _firsts(codes: Array) -> Array:
    return np.unique(codes, return_index=True)[1]
