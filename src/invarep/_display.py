"""Results as plain data and as text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

FOUR_FIFTHS = 0.8
"""The ratio under which the US Uniform Guidelines on selection see evidence of adverse impact."""


def to_plain(value: Any) -> Any:
    """Return dicts, lists, text and finite numbers, which any JSON writer takes."""
    if is_dataclass(value):
        return {field.name: to_plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


def figure(value: float | None, interval: Sequence[float] = (), form: str = ".3f") -> str:
    """Format "0.850 [0.843, 0.857]", or a dash where there is no value."""
    if value is None:
        return "-"
    return f"{value:{form}}" + (
        f" [{interval[0]:{form}}, {interval[1]:{form}}]" if interval else ""
    )


def ratio_text(value: float, line: float = FOUR_FIFTHS) -> str:
    """Three decimals, rounded away from a line that the nearest would carry the ratio across."""
    shown = round(value, 3)
    if any((shown < mark) != (value < mark) for mark in (line, FOUR_FIFTHS)):
        shown += math.copysign(0.001, value - shown)
    return f"{shown:.3f}"


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """Align the cells, spelling out any character that a terminal would act on."""
    cells = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
