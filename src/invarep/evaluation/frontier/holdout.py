"""Setting validation and test rows aside from a source of any size."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from invarep._errors import InputError, Parameter
from invarep._limits import CLASSES, FEWEST_ROWS
from invarep._typing import Array, ColumnTypes
from invarep.data.groups import Grouping
from invarep.data.rows import Batches, Rows, Source
from invarep.data.survey import Survey
from invarep.fitting.settings import Settings

MOST_ROWS, MOST_CELLS, FEWEST_OF_MANY = 100_000, 10_000_000, 5_000
"""A share of the rows is cut down to this many, at which a rate is known to about 0.002."""

GOLDEN = (5**0.5 - 1) / 2
"""Its multiples, modulo 1, cover the unit interval evenly over any run of them."""


@dataclass(frozen=True)
class Holdout:
    training: Source
    n_train: int
    validation: Rows
    test: Rows
    all_training: Rows | None  # where they are few enough to have been kept

    @classmethod
    def of(
        cls,
        source: Source,
        settings: Settings,
        sizes: tuple[float, float],
        seed: int,
        survey: Survey | None = None,
    ) -> Self:
        """Make one pass, unless `survey_of` has. Classes and groups are shared out evenly."""
        for name, size in zip(("validation_size", "test_size"), sizes, strict=True):
            _check_size(name, size)
        source = source.where(Rows.weighted)
        types: dict[str, Any] = {
            "target_type": settings.target_type,
            "sensitive_type": settings.sensitive_type,
        }
        survey = survey or source.reduce(partial(survey_of, seed=seed, sizes=sizes, **types))
        survey.check_complete()
        rows = survey.sample.rows
        rows = rows[np.argsort(rows.position_array())]
        counts = [_count(size, survey.n_rows, rows.X.shape[1]) for size in sizes]
        order, n_spare = _dealing_order(rows, survey, seed)
        if min(*counts, survey.n_rows - sum(counts)) < FEWEST_ROWS:
            raise InputError(
                f"{survey.n_rows:,} rows are too few to set {counts[0]:,} aside for validation and "
                f"{counts[1]:,} for testing: each part, and the rest, needs {FEWEST_ROWS}. Pass "
                "more rows, or change ",
                Parameter("validation_size"),
                " and ",
                Parameter("test_size"),
                ".",
            )
        if n_spare < sum(counts) / 2:
            raise InputError(
                "Most classes have a single row, so none is left to test on. Merge rare classes, "
                "or treat the target as continuous."
            )
        held = order[: min(sum(counts), n_spare)]
        validation, test = np.split(held, [len(held) * counts[0] // sum(counts)])
        keep = partial(_without, positions=np.sort(rows.position_array()[held]))
        gathered = keep(rows) if len(rows) == survey.n_rows else None
        return cls(
            training=source.where(keep) if gathered is None else Batches(gathered.batches),
            n_train=survey.n_rows - len(held),
            validation=rows[np.sort(validation)],
            test=rows[np.sort(test)],
            all_training=gathered,
        )


def _check_size(name: str, size: object) -> None:
    is_count = isinstance(size, Integral) and not isinstance(size, bool) and int(size) >= 1
    if not (is_count or (isinstance(size, Real) and 0 < float(size) < 1)):
        raise InputError(
            Parameter(name), f" cannot be {size!r}. Give a share below 1, or a number of rows."
        )


def _most_rows(size: float, width: int) -> int:
    return int(size if size >= 1 else np.clip(MOST_CELLS // width, FEWEST_OF_MANY, MOST_ROWS))


def _count(size: float, n_rows: int, width: int) -> int:
    return min(round(size * n_rows), _most_rows(size, width)) if size < 1 else int(size)


def survey_of(
    rows: Rows,
    *,
    seed: int,
    target_type: ColumnTypes,
    sensitive_type: ColumnTypes = "auto",
    sizes: Iterable[float] = (),
) -> Survey:
    """Survey a batch, with a sample that is large enough for the parts of these `sizes`."""
    width = rows.X.shape[1]
    size = max(sum(_most_rows(size, width) for size in sizes), 2 * _most_rows(0, width))
    return Survey.of(
        rows,
        size=size + CLASSES.most,  # a row of each class is kept for training
        seed=seed + 1,  # the estimator's own sample, by default from the same seed, is another
        target_type=target_type,
        sensitive_type=sensitive_type,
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
