"""Cells unlike any in training, counted over any number of batches."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from invarep._errors import warn
from invarep.data.levels import as_text

EXAMPLES = 3
"""Unseen categories that are quoted for each column."""

COLUMNS = 8
"""Columns with blanks that are named. A row without its embedding has hundreds."""

LONGEST = 60


@dataclass(frozen=True)
class Unseen:
    """By column: new categories, and blanks where there was always a number."""

    categories: Counter[str] = field(default_factory=Counter)
    examples: Mapping[str, list[str | None]] = field(default_factory=dict)
    blanks: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of_categories(cls, cells: pl.Series) -> "Unseen":
        examples = as_text(cells).unique(maintain_order=True).head(EXAMPLES).to_list()
        return cls(Counter({cells.name: len(cells)}), {cells.name: examples})

    def __add__(self, other: "Unseen") -> "Unseen":
        categories = self.categories + other.categories
        both = {c: self.examples.get(c, []) + other.examples.get(c, []) for c in categories}
        examples = {name: [*dict.fromkeys(values)][:EXAMPLES] for name, values in both.items()}
        return Unseen(categories, examples, self.blanks + other.blanks)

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


def _quoted(value: str | None) -> str:
    if value is None:
        return "an empty cell"
    return repr(value if len(value) <= LONGEST else value[:LONGEST] + "...")
