"""The frontier of a predictor: solve at each budget, and measure each model on the test rows."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from invarep._errors import InputError
from invarep._typing import Array
from invarep.data.frames import as_frame, caller_name
from invarep.data.rows import Rows
from invarep.frontier.comparison import Compare, Traced, read_compared, swap_set
from invarep.frontier.grids import Progress, budget_grid, distinct, solved_in_turn
from invarep.frontier.holdout import HeldRows
from invarep.frontier.tradeoff import CardRow, Driver, audited_point
from invarep.metrics.cells import Estimate
from invarep.models.scorecard import Scorecard
from invarep.probing.screening import bin_codes

N_POINTS = 25

MOST_ROWS, MOST_COLUMNS = 4_000, 300
"""For the drivers. Wider inputs are embeddings, whose single columns mean nothing to a reader."""

N_BINS, MOST_LEVELS = 10, 100
N_DRIVERS, SMALLEST_SHARE = 5, 0.05

NO_CORRECTION = 1e-3
"""A score that differs by less than this share of its spread is the unconstrained one."""


def trace_predictors(
    validation: HeldRows,
    test: HeldRows,
    compare: Compare | None,
    n_points: int | None,
    progress: Progress,
) -> Traced:
    path, dial, own = test.path, test.path.settings.dial, test.path.settings.setting

    # Solve, from loose to strict. A budget is the figure aimed at, so even budgets spread evenly.
    if (free := path.solve(None)).refusal is not None:
        raise InputError(free.refusal)
    rate = test.selection_rate or _likely_rate(free.model, validation)
    compared = read_compared(compare, validation, test, rate)
    loosest = (free.model.ratio or 0) if dial == "min_ratio" else free.model.gap
    budgets = budget_grid(dial, loosest, (n_points or N_POINTS) - 1, own)
    solutions, ending = solved_in_turn(path.solve, dial, free, budgets, progress)
    validated = cache(lambda setting: validation.output(solutions[setting].model))
    settings = distinct(solutions, own, lambda setting: hash(validated(setting).tobytes()))

    # Measure.
    models = [solutions[setting].model for setting in settings]
    scores = [test.score(model) for model in models]
    auditor, unconstrained, points = test.auditor, test.output(free.model), []
    has_score = test.selects or len(test.classes) <= 2  # or else it is that of an arbitrary class
    for setting, model, score, drivers in zip(
        settings, models, scores, _drivers(test.rows, scores), strict=True
    ):
        predicted, checked = test.output(model), validated(setting)
        point = audited_point(auditor.audit(predicted), setting)
        ratio = validation.auditor.lowest_ratio(checked) if dial == "min_ratio" else None
        point = replace(
            point,
            auc=auditor.rows.auc(score) if test.selects else None,
            validation_utility=validation.auditor.utility(checked),
            validation_gap=validation.auditor.gap(checked),
            validation_ratio=ratio and Estimate(ratio.value, ratio.interval),
            difference=point.utility_range and auditor.compare(predicted, unconstrained),
            dependence=auditor.dependence(predicted) if has_score else None,
            drivers=drivers if has_score else (),
            swaps=tuple(swap_set(other, predicted) for other in compared if test.selects),
            card=_card_rows(model, free.model) if isinstance(model, Scorecard) else (),
            notes=solutions[setting].caveats,
        )
        points.append(point)
    return Traced(points, models, compared, ending)


def _likely_rate(model: Any, validation: HeldRows) -> float | None:
    """The share that this model selects, if outcomes are missing.

    On the outcomes of the approved alone, a compared score would do best by selecting everyone.
    """
    auditor, rows = validation.auditor, validation.auditor.rows
    if rows.known.all() or not rows.classes:
        return None
    is_selected = rows.is_favorable[auditor.read(validation.output(model))]
    return float(np.average(is_selected, weights=rows.design.weights))


def _drivers(rows: Rows, scores: list[Array]) -> list[tuple[Driver, ...]]:
    """The features that each model's correction works through. The first model has no budget.

    The correction is the part of a model's score that the first one's does not explain. A feature's
    share is the correlation ratio: how much of the correction's variance lies between the feature's
    levels, or between its deciles, beyond what chance puts there.
    """
    if rows.X.shape[1] > MOST_COLUMNS:
        return [()] * len(scores)
    some = np.arange(0, len(rows), -(-len(rows) // MOST_ROWS))
    frame, n_rows = as_frame(rows.X[some], "X"), len(some)
    corrected = np.column_stack(scores)[some].astype(float)
    line = np.column_stack([np.ones(n_rows), corrected[:, 0]])
    corrections = corrected - line @ np.linalg.lstsq(line, corrected)[0]
    totals = np.square(corrections).sum(axis=0)
    totals[totals <= NO_CORRECTION**2 * n_rows * np.var(scores[0])] = np.inf

    def shares(column: pl.Series) -> Array:
        codes = np.unique(bin_codes(column, N_BINS).clip(max=MOST_LEVELS), return_inverse=True)[1]
        sizes = np.bincount(codes)
        sums = sparse.csr_array((np.ones(n_rows), (codes, np.arange(n_rows)))) @ corrections
        unexplained = 1 - (1 / sizes) @ sums**2 / totals
        return 1 - unexplained * (n_rows - 1) / max(n_rows - len(sizes), 1)

    names = list(map(caller_name, frame.columns))
    return [
        tuple(
            Driver(names[i], float(found[i]))
            for i in np.argsort(-found)[:N_DRIVERS]
            if found[i] >= SMALLEST_SHARE
        )
        for found in np.transpose([shares(column) for column in frame])
    ]


def _card_rows(card: Scorecard, free: Scorecard) -> tuple[CardRow, ...]:
    """A scorecard's points beside those with no budget. Cards of one path have the same rows."""
    table = card.table().select("column", "description", "rows", "points")
    return tuple(CardRow(*row) for row in table.with_columns(free=free.table()["points"]).rows())
