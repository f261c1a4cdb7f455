"""Cells unlike any in training, counted over any number of batches."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from invarep._errors import warn
from invarep._typing import Array
from invarep.data.levels import as_text
from invarep.data.ranges import Ranges

EXAMPLES = 3
"""Unseen categories that are quoted for each column."""

COLUMNS = 8
"""Columns that are named. A row without its embedding has hundreds."""

LONGEST = 60

BULK, STRAY_VALUES = 0.25, 4
"""A column has left its range if this share of its values is outside, and this many more."""


@dataclass(frozen=True)
class Unseen:
    """By column: new categories, numbers out of range, and blanks where there were none."""

    categories: Counter[str] = field(default_factory=Counter)
    examples: Mapping[str, list[str | None]] = field(default_factory=dict)
    blanks: Counter[str] = field(default_factory=Counter)
    outside: Counter[str] = field(default_factory=Counter)
    compared: Counter[str] = field(default_factory=Counter)  # with their range

    @classmethod
    def of_categories(cls, cells: pl.Series) -> "Unseen":
        examples = as_text(cells).unique(maintain_order=True).head(EXAMPLES).to_list()
        return cls(Counter({cells.name: len(cells)}), {cells.name: examples})

    @classmethod
    def of_numbers(cls, numbers: Array, ranges: Ranges, names: Sequence[str]) -> "Unseen":
        outside, compared = (
            Counter(dict(zip(names, counts.tolist(), strict=True)))
            for counts in ranges.count(numbers)
        )
        return cls(outside=outside, compared=compared)

    def __add__(self, other: "Unseen") -> "Unseen":
        categories = self.categories + other.categories
        both = {c: self.examples.get(c, []) + other.examples.get(c, []) for c in categories}
        examples = {name: [*dict.fromkeys(values)][:EXAMPLES] for name, values in both.items()}
        numbers = self.outside + other.outside, self.compared + other.compared
        return Unseen(categories, examples, self.blanks + other.blanks, *numbers)

    def warn_of_categories(self) -> None:
        found = [
            f"{count:,} in {name!r} (such as {', '.join(map(_quoted, self.examples[name]))})"
            for name, count in self.categories.items()
        ]
        if found:
            warn(
                "Some rows have categories unseen in training, and are treated as having none of "
                f"the known ones: {'; '.join(found)}."
            )

    def warn_of_blanks(self) -> None:
        found = [f"{count:,} in {name!r}" for name, count in self.blanks.most_common(COLUMNS)]
        if len(self.blanks) > COLUMNS:
            found.append(f"and some in {len(self.blanks) - COLUMNS:,} more")
        if found:
            warn(
                "Some rows lack a value that the training rows had, and are given its mean: "
                f"{'; '.join(found)}."
            )

    def warn_of_ranges(self) -> None:
        found = [
            f"{count / self.compared[name]:.0%} in {name!r}"
            for name, count in self.outside.most_common()
            if count > STRAY_VALUES + BULK * self.compared[name]
        ]
        if len(found) > COLUMNS:
            found[COLUMNS:] = [f"and many in {len(found) - COLUMNS:,} more"]
        if found:
            warn(
                "Many values lie outside the range that held 98% of them in training: "
                f"{'; '.join(found)}. Check for a change of unit or of coding. If the rows are "
                "right, the model was not made for them, so fit it again."
            )


def _quoted(value: str | None) -> str:
    if value is None:
        return "an empty cell"
    return repr(value if len(value) <= LONGEST else value[:LONGEST] + "...")
