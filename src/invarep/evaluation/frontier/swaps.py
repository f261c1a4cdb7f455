"""Who is selected by one model and not by another."""

import numpy as np

from invarep._typing import Array
from invarep.evaluation.frontier.compared_models import ComparedModel
from invarep.evaluation.frontier.tradeoff import Swap, SwapSet


def swap_set(compared: ComparedModel, predicted: Array) -> SwapSet:
    """`predicted` holds a traced classifier's labels for all test rows."""
    test, auditor = compared.test, compared.test.auditor
    rows = auditor.rows
    favorable = rows.classes[rows.favorable]
    ours, theirs = predicted[test.present] == favorable, test.values.to_numpy() == favorable
    has_outcome, is_bad = rows.known, rows.y != rows.favorable

    def swaps(codes: Array, names: list[str]) -> list[Swap]:
        def total(marked: Array, weights: Array | None = test.weights) -> Array:
            return np.bincount(codes, marked if weights is None else marked * weights)

        def bad_rates(marked: Array) -> list[float | None]:
            pairs = zip(
                total(marked & has_outcome & is_bad), total(marked & has_outcome), strict=True
            )
            return [float(bad / known) if known else None for bad, known in pairs]

        entered, left, everyone = ours & ~theirs, theirs & ~ours, np.ones_like(ours)
        counts = (total(marked, None).astype(int).tolist() for marked in (everyone, entered, left))
        changes = ((total(entered) - total(left)) / total(everyone)).tolist()
        return list(map(Swap, names, *counts, changes, bad_rates(entered), bad_rates(left)))

    (overall,) = swaps(np.zeros(len(ours), np.intp), ["All rows"])
    groups = [
        swap for part in auditor.compared_partitions for swap in swaps(part.codes, part.names)
    ]
    return SwapSet(compared.curve.name, overall, tuple(groups))
