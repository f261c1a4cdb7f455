"""What a caller can say about a file that the file does not say itself."""

from dataclasses import dataclass
from typing import Literal, TypedDict

from invarep._errors import InputError, check_choice

Kind = Literal["number", "category", "date", "boolean"]

DECIMAL_MARKS = (".", ",")
DATE_ORDERS = ("dmy", "mdy")
SEPARATOR_WORDS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """Choices that override detection: the command's options, as in docs/input-files.md."""

    names: tuple[str, ...] | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice("--decimal", self.decimal, DECIMAL_MARKS)
        if self.date_order is not None:
            check_choice("--date-order", self.date_order, DATE_ORDERS)
        if self.header_row is not None and self.header_row < 1:
            raise InputError(f"--header-row cannot be {self.header_row}. Count rows from 1.")
        if self.separator is not None:
            separator = SEPARATOR_WORDS.get(self.separator.lower(), self.separator)
            if len(separator) != 1 or separator in '"\r\n':
                raise InputError(
                    f"--separator cannot be {self.separator!r}. "
                    "Give one character, or comma, semicolon, tab or space."
                )
            object.__setattr__(self, "separator", separator)
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except LookupError:
                raise InputError(
                    f"--encoding cannot be {self.encoding!r}. "
                    "Give a name such as utf-8, utf-16, cp1252 or shift_jis."
                ) from None


class Hints(TypedDict, total=False):
    """How one file was read, as plain JSON, to settle what a later file leaves open."""

    names: list[str]
    separator: str
    encoding: str
    sheet: str
    decimal: str
    date_orders: dict[str, str]
    missing: list[str]
