"""Opening the file, and passing over its rows on this machine or on a cluster."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import accumulate
from operator import add
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import polars as pl

from invarep._errors import CLASSES, InputError
from invarep._typing import Array
from invarep.cli.conditions import Condition
from invarep.cli.options import DECLARED, READING, Options
from invarep.cli.roles import Roles, rows_of, select
from invarep.cli.terminal import Terminal
from invarep.data.rows import BATCH_CELLS, BATCH_ROWS, Batches, Rows, Source, Survey
from invarep.io import Hints, ReadOptions, Table, TableFile
from invarep.io.cells import split_list

T = TypeVar("T")


def open_file(
    path: Path,
    options: Options,
    terminal: Terminal,
    hints: Hints | None = None,
    features: Sequence[str] = (),
) -> TableFile:
    """Read the header. A saved model brings `hints`, and the `features` that it needs."""
    terminal.progress(f"Reading {path.name}")
    given = {k: v for k, v in options.given().items() if DECLARED[k].section == READING}
    if options.names is not None:
        given["names"] = tuple(split_list(options.names))
    given["missing"] = tuple(value for text in options.missing for value in split_list(text))
    named = (*features, *options.target, *options.sensitive, options.prediction, options.score)
    needed = tuple(dict.fromkeys(filter(None, named)))
    return TableFile(
        path, ReadOptions(**given, categorical=options.categorical, needed=needed), hints
    )


def cluster(scheduler: str | None, terminal: Terminal) -> AbstractContextManager[None]:
    """A block in which work can be sent to this Dask scheduler, if there is one."""
    if scheduler is None:
        return nullcontext()
    try:
        from invarep.distributed import connect
    except ImportError as error:
        raise InputError(str(error).replace("invarep.distributed", "--scheduler")) from error
    terminal.progress("Connecting")
    return connect(scheduler)


@dataclass(frozen=True)
class Passes:
    table: Table
    terminal: Terminal
    on_cluster: bool

    def frames(self, stage: str, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        """Make one pass on this machine. It has at least these `columns`."""
        n_rows, done = self.table.n_rows, 0
        self.terminal.progress(stage, done, n_rows)
        if n_rows * len(self.table.schema) <= BATCH_CELLS:
            yield self._whole
            return
        for frame in _joined((self.table.only(columns) if columns else self.table).batches()):
            yield frame
            done += frame.height
            self.terminal.progress(stage, done, n_rows)

    def map(self, stage: str, work: Callable[..., T], *more: Iterable[Any]) -> Iterator[T]:
        """Make one pass, on the cluster if there is one, and yield what each batch gives.

        As with the built-in `map`, each of `more` holds a further argument for each batch.
        """
        if not self.on_cluster:
            yield from map(work, self.frames(stage), *more)
            return
        from invarep.distributed import map_in_order

        jobs = list(zip(self.table.parts(), *more, strict=False))
        self.terminal.progress(stage, 0, len(jobs))
        for done, result in enumerate(map_in_order(partial(_on_worker, work), jobs), 1):
            self.terminal.progress(stage, done, len(jobs))
            yield result
        self.table.check_unchanged()

    @cached_property
    def _whole(self) -> pl.DataFrame:
        """A table of one batch's size is parsed only once."""
        return self.table.collect()


def _joined(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Join small batches, each of which would cost as much as a large one to add up."""
    waiting: list[pl.DataFrame] = []
    height = 0
    for frame in frames:
        waiting.append(frame)
        height += frame.height
        if 4 * height >= min(BATCH_ROWS, BATCH_CELLS // frame.width):
            yield pl.concat(waiting)
            waiting, height = [], 0
    if waiting:
        yield pl.concat(waiting)


MOST_VALUES = CLASSES.most + 1
"""Enough of a column's different values to show that they are not class labels."""


@dataclass(frozen=True)
class Overview:
    """The first pass: what a fit will meet, and the survey that it starts from."""

    rows_read: int
    left_out: Counter[str]  # reason: rows
    values: Mapping[Condition, pl.Series]  # different ones; those that it lists are always kept
    survey: Survey  # of the rows that take part, with other models' columns in X
    test_rows: Array  # positions among those rows

    @classmethod
    def of(
        cls, frame: pl.DataFrame, start: int, roles: Roles, survey_of: Callable[[Rows], Survey]
    ) -> Self:
        """Look at one batch, before which `start` rows took part."""
        selected, left_out = select(roles, frame)
        values = {c: _some_values(c, frame[c.column]) for c in roles.conditions}
        rows = rows_of(roles, selected, start, with_predictions=True)
        tested = np.array(_marked(roles.test, selected) if roles.test else [], np.int64)
        return cls(frame.height, left_out, values, survey_of(rows), start + tested)

    def __add__(self, other: Self) -> "Overview":
        values = {
            condition: _some_values(condition, pl.concat([own, other.values[condition]]))
            for condition, own in self.values.items()
        }
        return Overview(
            self.rows_read + other.rows_read,
            self.left_out + other.left_out,
            values,
            self.survey + other.survey,
            np.concatenate([self.test_rows, other.test_rows]),
        )

    def check(self) -> None:
        """Refuse a condition that lists an unknown value, and choices that leave no rows."""
        for condition, values in self.values.items():
            condition.check(values)
        if not self.rows_used:
            raise InputError(
                f"No rows are left: {self.reasons}. Choose other columns, or check --missing."
            )

    @property
    def rows_used(self) -> int:
        return self.rows_read - self.left_out.total()

    @property
    def reasons(self) -> str:
        """Why rows were left out: "3 with no 'sex', 12 outside race=A,B"."""
        return ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())

    @property
    def sample(self) -> Rows:
        return self.survey.sample.rows

    @property
    def sampled(self) -> pl.DataFrame:
        """The sample's features and other models' columns."""
        assert isinstance(self.sample.X, pl.DataFrame)
        return self.sample.X

    def counts(self, role: str, name: str) -> pl.DataFrame | None:
        """The sorted "value" and "count" of a column of "y" or "s"; None if it is continuous."""
        census = self.survey.census
        if name not in census.part(role).columns:
            return None
        both = pl.DataFrame({"value": census.part(role)[name], "count": census.counts["count"]})
        return both.group_by("value").sum().sort("value", nulls_last=True)


def _marked(test: Condition, frame: pl.DataFrame) -> pl.Series:
    marks = test.apply(frame)
    if not (marks.dtype == pl.Boolean or (marks.dtype.is_integer() and marks.is_in([0, 1]).all())):
        raise InputError(
            f"Column {test.column!r} is not true or false. Give --test a condition on it, as in "
            "'year>=2024' or 'split=test'."
        )
    return marks.cast(pl.Boolean).arg_true()


def _some_values(condition: Condition, column: pl.Series) -> pl.Series:
    values = column.drop_nulls().unique()
    if len(values) <= MOST_VALUES:
        return values
    listed = values.clear()
    if condition.lists_values:
        met = condition.apply(values.to_frame())
        listed = values.filter(met if condition.operator == "=" else ~met)
    return pl.concat([listed, values.head(MOST_VALUES)]).unique()


def overview_of(passes: Passes, roles: Roles, survey_of: Callable[[Rows], Survey]) -> Overview:
    look = partial(Overview.of, roles=roles, survey_of=survey_of)
    if passes.on_cluster:
        few_columns = replace(passes, table=passes.table.only(roles.others))
        starts = accumulate(few_columns.map("Counting", partial(_count, roles)), initial=0)
        return reduce(add, passes.map("Surveying", look, list(starts)))
    frames = passes.frames("Surveying")
    total = look(next(frames), 0)
    for frame in frames:
        total += look(frame, total.rows_used)
    return total


def source_of(passes: Passes, roles: Roles) -> Source:
    """The rows that take part, numbered from 0 in the file's order."""
    if passes.on_cluster:
        from invarep.distributed import Partitions

        passes.terminal.progress("Fitting on the cluster")
        parts = passes.table.only(roles.columns).parts()
        return Partitions.of([partial(_load, roles, part) for part in parts])

    def read() -> Iterator[Rows]:
        start = 0
        for frame in passes.frames("Fitting", roles.columns):
            rows = rows_of(roles, select(roles, frame)[0], start)
            start += len(rows)
            yield from rows.batches()
        passes.terminal.progress("Solving")

    return Batches(read)


def _on_worker(work: Callable[..., T], job: tuple[Any, ...]) -> T:
    load, *more = job
    return work(load(), *more)


def _count(roles: Roles, frame: pl.DataFrame) -> int:
    return select(roles, frame)[0].height


def _load(roles: Roles, load: Callable[[], pl.DataFrame]) -> Rows:
    return rows_of(roles, select(roles, load())[0])
