"""Conditions on one column, such as `score>=5` or `band=Medium,High`: parsed, never evaluated."""

import operator
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from invarep._errors import InputError, suggestion
from invarep._typing import Label
from invarep.data.frames import as_text
from invarep.io import cells

_ORDERINGS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_OPPOSITES = {">=": "<", "<": ">=", "<=": ">", ">": "<=", "=": "!=", "!=": "="}
_OPERATOR = re.compile(r"(?=(>=|<=|!=|==|=|>|<))")  # at every position, also overlapping


@dataclass(frozen=True)
class Condition:
    """A column, alone (`operator` is None) or compared with `value`, which is text as typed."""

    column: str
    operator: str | None = None
    value: str = ""
    as_written: bool = False  # whether the value's case and spacing count

    def __str__(self) -> str:
        return f"{self.column}{self.operator or ''}{self.value}"

    @property
    def lists_values(self) -> bool:
        return self.operator in ("=", "!=")

    def apply(self, frame: pl.DataFrame) -> pl.Series:
        """Return whether each row meets the condition, null where its cell is null.

        A bare column is returned as it is. A value that no row has is no error here, since a
        batch may lack it: see `check`.
        """
        column = frame[self.column]
        if self.operator is None:
            return column
        column = _comparable(column)
        if self.operator in _ORDERINGS:
            if column.dtype == pl.String:  # codes such as 01 to 10 still have an order
                numbers = cells.parse_numbers(column, ".")
                column = numbers if numbers.null_count() == column.null_count() else column
            if not (column.dtype.is_numeric() or column.dtype.is_temporal()):
                raise InputError(
                    f"Column {self.column!r} holds neither numbers nor dates, so {str(self)!r} "
                    f"has no meaning. List the values, as in {self.column + '=A,B'!r}."
                )
            met = _ORDERINGS[self.operator](column, self._typed(self.value, column))
        else:
            wanted = [match for matches in self._matches(column).values() for match in matches]
            met = column.is_in(pl.Series(wanted, dtype=column.dtype).implode())
            met = ~met if self.operator == "!=" else met
        return met.alias(str(self))

    def check(self, column: pl.Series) -> None:
        """Refuse an empty column, or a listed value that is not among its distinct values."""
        if column.is_empty():
            raise InputError(f"Column {self.column!r} is empty. Name another, or check --missing.")
        self.apply(column.to_frame(self.column))
        for value, matches in self._matches(column).items() if self.lists_values else ():
            if not matches:
                remedy = suggestion(value, column.sort().to_list())
                raise InputError(f"Column {self.column!r} has no value {value!r}. {remedy}")

    def _matches(self, column: pl.Series) -> dict[str, list[Any]]:
        """Map each listed value to the column's own values that it stands for."""
        column = _comparable(column)
        present = column.drop_nulls().unique()
        listed = cells.split_list(self.value)
        if column.dtype != pl.String:
            return {x: present.filter(present == self._typed(x, column)).to_list() for x in listed}
        spellings: dict[str, list[str]] = {}
        key = cells.tidy if self.as_written else cells.fold
        for cell in present:
            spellings.setdefault(key(cell), []).append(cell)
        if key(self.value) in spellings:  # one value with a comma in it
            listed = [self.value]
        return {value: spellings.get(key(value), []) for value in listed}

    def _typed(self, value: str, column: pl.Series) -> Any:
        text = pl.Series([value])
        typed: Any
        if column.dtype == pl.Boolean:
            typed, expected = cells.LOOSE_TRUTH.get(value.lower()), "true or false"
        elif column.dtype.is_temporal():
            day_first, month_first, short_year = cells.split_dates(text).row(0)
            typed = day_first if day_first == month_first and not short_year else None
            expected = "a date as 2024-01-31"
        else:
            whole = text.cast(pl.Int64, strict=False).item()
            typed = cells.parse_numbers(text, ".").fill_nan(None).item() if whole is None else whole
            expected = "a number such as 2.5"
            if typed is None and cells.is_date(value):
                expected = "a number, or format the column's cells as dates and save the file again"
        if typed is None:
            raise InputError(
                f"In {str(self)!r}, {value!r} does not fit the column. Give {expected}."
            )
        return typed


def parse_condition(text: str, columns: Collection[str]) -> Condition:
    """Read a column name, or a name followed by =, !=, <, <=, > or >= and a value.

    A whole column name wins, and otherwise the longest name before an operator. A name may
    differ from the column's in case or spacing, if that leaves no doubt.

    Examples
    --------
    >>> parse_condition("income=>50K", ["age", "income"]).value
    '>50K'
    """
    if (name := _find(text, columns)) is not None:
        return Condition(name)
    splits = [(match.start(), match[1]) for match in _OPERATOR.finditer(text)]
    for position, symbol in reversed(splits):
        before, value = text[:position], text[position + len(symbol) :].strip()
        if (name := _find(before, columns)) is not None:
            if not value:
                raise InputError(f"{text!r} has no value after {symbol}. Add one.")
            return Condition(name, "=" if symbol == "==" else symbol, value)
    if "," in text and all(_find(part.strip(), columns) for part in text.split(",")):
        raise InputError(f"{text!r} lists several columns. Give the option once for each.")
    name = text[: splits[0][0]].strip() if splits and splits[0][0] else text
    raise InputError(f"There is no column {name!r}. {suggestion(name, columns)}")


def sides(condition: Condition, frame: pl.DataFrame) -> pl.Series:
    """A condition makes two groups, which are named as in "age>=62" and "age<62"."""
    values = condition.apply(frame)
    if condition.operator is None:
        return values
    opposite = replace(condition, operator=_OPPOSITES[condition.operator])
    names = pl.Series([str(opposite), str(condition)])
    return names.gather(values.cast(pl.UInt32)).alias(str(condition))


def matching(value: Label, labels: Sequence[Label]) -> Label | None:
    """Return the label that `value` spells: "0" is 0 and 0.0, and "good" is "Good"."""
    if value in labels:
        return labels[labels.index(value)]
    meaning = meaning_of(value)
    alike = [label for label in labels if meaning_of(label) == meaning]
    return alike[0] if len(alike) == 1 else None


def meaning_of(value: Label) -> Label:
    """What all spellings of a label share. Yes, true and 1 are one label."""
    if not isinstance(value, str):
        return value
    if (word := cells.fold(value)) in cells.LOOSE_TRUTH:
        return cells.LOOSE_TRUTH[word]
    number = cells.parse_numbers(pl.Series([value]), ".").item() if word[-1:].isdigit() else None
    return word if number is None else number


def _find(name: str, columns: Collection[str]) -> str | None:
    if name in columns:
        return name
    folded = cells.fold_name(name)
    alike = [column for column in columns if cells.fold_name(column) == folded]
    return alike[0] if len(alike) == 1 else None


def _comparable(column: pl.Series) -> pl.Series:
    if column.dtype.is_integer():  # which then holds any value that is typed
        return column.cast(pl.Int128)
    if column.dtype in (pl.Duration, pl.Time):
        return as_text(column)
    return column.cast(pl.Datetime("us")) if column.dtype.is_temporal() else column
