"""A scorecard's points beside those that it has without a budget."""

from dataclasses import replace

import numpy as np

from invarep.evaluation.frontier.tradeoff import CardRow
from invarep.models.scorecard import Scorecard


def card_rows(card: Scorecard, free: Scorecard) -> tuple[CardRow, ...]:
    """Both come from one path, and so have the same bins. The base is first.

    A card that scores each bin with the number of its pair of points merges only the bins that
    both cards merge, so its table has the rows that are needed.
    """
    pairs, terms = [[card.base, free.base]], []
    for ours, theirs in zip(card.terms, free.terms, strict=True):
        distinct, codes = np.unique(np.c_[ours.points, theirs.points], axis=0, return_inverse=True)
        terms.append(replace(ours, points=len(pairs) + codes))
        pairs += distinct.tolist()
    table = replace(card, base=0, terms=tuple(terms)).table()
    rows = table.select("column", "description", "points").iter_rows()
    return tuple(CardRow(column, values, *pairs[code]) for column, values, code in rows)
