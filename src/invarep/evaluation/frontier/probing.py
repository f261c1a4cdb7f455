"""What probes read from an encoder's output on the held-out rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from invarep._typing import Array
from invarep.data.rows import Rows
from invarep.evaluation.frontier.examiner import Examiner, HeldRows
from invarep.fitting.held_out import measure_leakage
from invarep.metrics.intervals import Estimate
from invarep.models.leakage import Leakage

PROBED_ROWS = 3_000
"""Of the test rows, at which an AUC is known to about 0.02; and as many of the fitted rows."""

SCREENED_ROWS = 1_000
"""The same of the validation rows, whose figure only steers."""


def tested_leakage(examiner: Examiner) -> Callable[[Any, Array], Leakage]:
    """Return what probes a model, given its output on the test rows."""
    return _prober(examiner, examiner.test, most_rows=PROBED_ROWS, kernel_measures=True)


def validation_leakage(examiner: Examiner) -> Callable[[Any, Array], Estimate | None]:
    """The same with the quick probes, on one scale for any attribute: 2 AUC - 1, or rho."""
    probe = _prober(examiner, examiner.validation, most_rows=SCREENED_ROWS, quickly=True)

    def strength(model: Any, z: Array) -> Estimate | None:
        if not (found := probe(model, z)).probes:
            return None
        best = found.probes[0]
        if best.auc is not None and found.auc_interval:
            low, high = found.auc_interval
            return Estimate(best.strength, (2 * low - 1, 2 * high - 1))
        return Estimate(best.strength, found.rank_correlation_interval or (0, 1))

    return strength


def _prober(
    examiner: Examiner, held: HeldRows, most_rows: int, **options: bool
) -> Callable[[Any, Array], Leakage]:
    """Probes learn from some of the fitted rows too, as whoever is handed z usually can."""
    path, seen = examiner.path, examiner.holdout.some_training(most_rows, examiner.seed)
    rows, on_seen = Rows.concatenate([held.rows, seen]), path.outputs(seen.X)
    is_fitted = np.arange(len(rows)) >= len(held.rows)

    def probe(model: Any, z: Array) -> Leakage:
        both = np.vstack([z, on_seen(model)])
        return measure_leakage(
            path.statistics, rows, both, is_fitted, None, most_rows=most_rows, **options
        )

    return probe
