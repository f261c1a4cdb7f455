"""A scorecard's rows, grouped by column for the page."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from invarep.evaluation.frontier.tradeoff import CardRow, Tradeoff

MOST_COLUMNS = 40
"""Of a wider card, the page draws those that the budget changes most."""


@dataclass(frozen=True)
class CardColumn:
    name: str
    rows: Sequence[CardRow]

    @property
    def change(self) -> int:
        """The most that the budget moves two of its values against each other."""
        changes = [row.points - row.unconstrained for row in self.rows]
        return max(changes) - min(changes)

    @property
    def counts(self) -> bool:
        return any(row.points or row.unconstrained for row in self.rows)


def card_columns(card: Sequence[CardRow]) -> list[CardColumn]:
    """The most changed first. The base is left out."""
    columns = (
        CardColumn(name, list(rows)) for name, rows in groupby(card[1:], attrgetter("column"))
    )
    return sorted(columns, key=lambda column: -column.change)


def card_scale(tradeoff: Tradeoff) -> tuple[int, int]:
    """The lowest points of any card, and how far the highest lie above. All bars share them."""
    points = [0, *(row.points for point in tradeoff.points for row in point.card[1:])]
    return min(points), max(max(points) - min(points), 1)
