"""What a frontier lies between: predictions that use no features, and the best possible ones."""

import numpy as np

from invarep.criteria import every_class
from invarep.evaluation.audit.result import Audit
from invarep.evaluation.frontier.examiner import Examiner
from invarep.evaluation.frontier.tradeoff import Bound, Curve

N_BOUND_GAPS, MOST_BOUND_CELLS = 25, 2_000
"""The bound takes a linear program at each gap, with two unknowns for each class and group."""


def constant_utility(examiner: Examiner, audit: Audit | None) -> float:
    """Under a held rate, selection is random, and the rest get the likeliest other class."""
    if examiner.recovers or audit is None:
        return 0.0
    rate, rows = examiner.path.settings.selection_rate, examiner.test.auditor.rows
    if rate is None:
        return audit.constant_utility or 0.0
    shares = np.bincount(rows.y[rows.known], rows.design.weights[rows.known], len(rows.classes))
    shares = np.sign(shares) if examiner.balanced else shares
    others = np.delete(shares, rows.favorable).max()
    return float((rate * shares[rows.favorable] + (1 - rate) * others) / shares.sum())


def bound(examiner: Examiner, curves: tuple[Curve, ...]) -> Bound | None:
    """The label-space bound, which is known for the parity gap of classes."""
    auditor, criterion = examiner.test.auditor, examiner.path.settings.fairness
    n_cells = len(examiner.classes) * len(auditor.partitions[-1].names)
    is_parity = not criterion.by_class and criterion.compares is every_class
    if examiner.recovers or not is_parity or not 0 < n_cells <= MOST_BOUND_CELLS:
        return None
    audits = (point.audit for curve in curves for point in curve.points)
    widest = max(
        audit.compared_interval[1] for audit in audits if audit and audit.compared_interval
    )
    gaps = np.linspace(0, widest, N_BOUND_GAPS).tolist()
    utilities = auditor.label_bound(gaps, examiner.path.settings.selection_rate)
    return None if utilities is None else Bound(tuple(gaps), tuple(utilities.tolist()))
