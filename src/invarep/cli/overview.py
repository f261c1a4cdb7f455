"""The first pass over a file: what a fit will meet, and the survey that it starts from."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from invarep._errors import InputError
from invarep._limits import CLASSES
from invarep._typing import Array
from invarep.cli.conditions import Condition
from invarep.cli.roles import Roles
from invarep.cli.selection import rows_of, select
from invarep.data.rows import Rows
from invarep.data.survey import Survey

MOST_VALUES = CLASSES.most + 1
"""Enough of a column's different values to show that they are not class labels."""


@dataclass(frozen=True)
class Overview:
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
