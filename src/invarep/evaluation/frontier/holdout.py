"""Setting validation and test rows aside from a source of any size."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Self

import numpy as np

from invarep._errors import InputError
from invarep._limits import CLASSES
from invarep._typing import Array
from invarep.data.groups import Grouping
from invarep.data.rows import Rows, Source
from invarep.data.survey import Survey
from invarep.fitting.settings import Settings

MOST_ROWS, MOST_CELLS, FEWEST_OF_MANY = 100_000, 10_000_000, 5_000
"""A share of the rows is cut down to this many, at which a rate is known to about 0.002."""

FEWEST_ROWS = 10

GOLDEN = (5**0.5 - 1) / 2
"""Its multiples, modulo 1, cover the unit interval evenly over any run of them."""


@dataclass(frozen=True)
class Holdout:
    training: Source
    n_train: int
    validation: Rows
    test: Rows
    all_training: Rows | None  # where they are few enough to have been gathered

    @classmethod
    def of(
        cls, source: Source, settings: Settings, validation_size: float, test_size: float, seed: int
    ) -> Self:
        """Make one pass. Each class and group is shared out in proportion."""
        sizes = {"validation_size": validation_size, "test_size": test_size}
        for name, size in sizes.items():
            _check_size(name, size)
        source = source.where(Rows.weighted)
        survey = source.reduce(
            partial(_survey, settings=settings, sizes=tuple(sizes.values()), seed=seed)
        )
        survey.check_complete()
        rows = survey.sample.rows
        rows = rows[np.argsort(rows.position_array())]
        counts = [_count(size, survey.n_rows, rows.X.shape[1]) for size in sizes.values()]
        order, n_spare = _dealing_order(rows, survey, seed)
        if min(*counts, survey.n_rows - sum(counts)) < FEWEST_ROWS:
            raise InputError(
                f"{survey.n_rows:,} rows are too few to set {counts[0]:,} aside for validation and "
                f"{counts[1]:,} for testing: each part, and the rest, needs {FEWEST_ROWS}. Pass "
                "more rows, or change validation_size and test_size."
            )
        if n_spare < sum(counts) / 2:
            raise InputError(
                "Most classes have a single row, so none is left to test on. Merge rare classes, "
                "or treat the target as continuous."
            )
        held = order[: min(sum(counts), n_spare)]
        validation, test = np.split(held, [len(held) * counts[0] // sum(counts)])
        keep = partial(_without, positions=np.sort(rows.position_array()[held]))
        return cls(
            training=source.where(keep),
            n_train=survey.n_rows - len(held),
            validation=rows[np.sort(validation)],
            test=rows[np.sort(test)],
            all_training=keep(rows) if len(rows) == survey.n_rows else None,
        )


def _check_size(name: str, size: object) -> None:
    is_count = isinstance(size, Integral) and not isinstance(size, bool) and int(size) >= 1
    if not (is_count or (isinstance(size, Real) and 0 < float(size) < 1)):
        raise InputError(f"{name} cannot be {size!r}. Give a share below 1, or a number of rows.")


def _most_rows(size: float, width: int) -> int:
    return int(size if size >= 1 else np.clip(MOST_CELLS // width, FEWEST_OF_MANY, MOST_ROWS))


def _count(size: float, n_rows: int, width: int) -> int:
    return min(round(size * n_rows), _most_rows(size, width)) if size < 1 else int(size)


def _survey(rows: Rows, settings: Settings, sizes: tuple[float, ...], seed: int) -> Survey:
    width = rows.X.shape[1]
    size = max(sum(_most_rows(size, width) for size in sizes), 2 * _most_rows(0, width))
    return Survey.of(
        rows,
        size=size + CLASSES.most,  # a row of each class is kept for training
        seed=seed + 1,  # the estimator's own sample, by default from the same seed, is another
        target_type=settings.target_type,
        sensitive_type=settings.sensitive_type,
    )


def _dealing_order(rows: Rows, survey: Survey, seed: int) -> tuple[Array, int]:
    """Order the rows so that any stretch is a stratified sample, and count those to spare.

    One row of each class comes last, to be trained on, so that no held-out class is unknown.
    """
    classes, groups = (
        Grouping.of(seen, "categorical").codes(frame)
        if frame is not None and seen.width
        else np.zeros(len(rows), np.intp)
        for frame, seen in ((rows.y, survey.census.part("y")), (rows.s, survey.census.part("s")))
    )
    by_cell = np.lexsort((rows.draws(seed, "split"), groups, classes))
    turns = (np.random.default_rng(seed).random() + GOLDEN * np.arange(len(rows))) % 1
    firsts = np.unique(classes[by_cell], return_index=True)[1]
    turns[firsts] = 1
    return by_cell[np.argsort(turns, kind="stable")], len(rows) - len(firsts)


def _without(rows: Rows, positions: Array) -> Rows:
    own = rows.position_array()
    return rows[positions[np.searchsorted(positions, own) % len(positions)] != own]
