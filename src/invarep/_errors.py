"""The one error and the one warning that invarep raises about its input, and its limits."""

import os
import sys
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, Self, SupportsInt

IMPORTED_IN = os.getpid()
"""Any other process is a fork. This module is the one that `import invarep` always runs."""


@dataclass(frozen=True)
class Argument:
    """A mention of an argument, and perhaps its value, which the command spells as an option."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        if self.value is None:
            return self.name
        shown = format(self.value, "g") if is_number(self.value) else repr(self.value)
        return f"{self.name}={shown}"


class Message(str):
    """Text that remembers which of its parts are parameters."""

    parts: tuple[str | Argument, ...]

    def __new__(cls, *parts: str | Argument) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(inner for part in parts for inner in _parts(part))
        return message

    def __reduce__(self) -> tuple[type[Self], tuple[str | Argument, ...]]:
        return type(self), self.parts


def spelled(text: str, spell: Callable[[Argument], str]) -> str:
    """Return a message with its parameters written another way. Plain text stays as it is."""
    return "".join(part if isinstance(part, str) else spell(part) for part in _parts(text))


def _parts(part: str | Argument) -> tuple[str | Argument, ...]:
    return part.parts if isinstance(part, Message) else (part,)


class InputError(ValueError):
    """A mistake that the caller can correct. The message names the cause and the remedy."""

    def __init__(self, *parts: str | Argument) -> None:
        super().__init__(Message(*parts))


class InvarepWarning(UserWarning):
    """A result was produced, with a caveat that the caller should read."""


def warn(*parts: str | Argument) -> None:
    """Warn, pointing at the first caller outside this package and scikit-learn's wrappers."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("invarep.", "sklearn.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(InvarepWarning(Message(*parts)), stacklevel=level)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quote items for a message: "'a', 'b' and 3 more"."""
    quoted = [repr(item) for item in items]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def counted(count: SupportsInt, one: str, several: str = "") -> str:
    """Put words after a count: "1 row" or "2 rows", and if both forms are given, "1 row has"."""
    return f"{int(count):,} {one if int(count) == 1 else several or one + 's'}"


def suggestion(given: object, choices: Collection[object]) -> str:
    """Return a sentence that offers the closest choice, or else lists them."""
    folded = {str(choice).casefold(): choice for choice in choices}
    if close := get_close_matches(str(given).casefold(), folded, n=1):
        return f"Did you mean {folded[close[0]]!r}?"
    return f"Choose from {listing(choices, most=20)}."


def check_choice(name: str | Argument, given: object, choices: Collection[object]) -> None:
    """Refuse an argument that is not one of `choices`."""
    if not (isinstance(given, Hashable) and given in choices):
        raise InputError(name, f" cannot be {given!r}. {suggestion(given, choices)}")


def check_valid(name: str, value: Any, is_valid: object, wanted: str) -> None:
    if not is_valid:
        raise InputError(Argument(name), f" cannot be {value!r}. Give {wanted}.")


def check_share(name: str, value: Any) -> None:
    check_valid(name, value, is_number(value) and 0 <= value <= 1, "a number between 0 and 1")


def check_auc(name: str, value: Any) -> None:
    is_auc = is_number(value) and 0.5 <= value <= 1
    check_valid(name, value, is_auc, "an AUC from 0.5, which is chance, up to 1")


def check_count(name: str, value: Any, *, least: int) -> None:
    is_count = is_number(value) and isinstance(value, Integral) and int(value) >= least
    check_valid(name, value, is_count, f"a whole number of {least} or more")


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


FEWEST_ROWS = 10
"""With fewer, a group or a part of a split is too noisy for any figure to be given."""


@dataclass(frozen=True)
class Limit:
    """A size past which invarep refuses, and the way out."""

    most: int
    unit: str
    remedy: str

    def check(self, count: int, subject: str) -> None:
        if count > self.most:
            raise InputError(
                f"{subject} has {count:,} {self.unit}, past the limit of {self.most:,}. ",
                self.remedy,
            )


EXACT_ROWS = Limit(20_000, "rows", "Use kernel='gaussian', which approximates it at any size.")
FEATURES = Limit(8_192, "features", "Use kernel='gaussian' with a smaller n_features.")
LABEL_FEATURES = Limit(8_192, "cells", "Merge rare classes or groups.")
COMPONENTS = Limit(1_024, "columns", Message("Lower ", Argument("n_components"), "."))
GROUPS = Limit(1_000, "groups", "Merge rare values, or use fewer sensitive columns.")
CLASSES = Limit(1_000, "classes", "Merge rare classes, or treat the target as continuous.")
COLUMNS = Limit(20_000, "columns", "Select or compress the columns first.")
ERASED_COLUMNS = Limit(
    65_536,
    "columns times groups",
    Message("Merge groups, compress the columns, or use ", Argument("kernel", "linear"), "."),
)
WORKBOOK_BYTES = Limit(10**9, "bytes when unpacked", "Save the sheet as CSV or Parquet.")
