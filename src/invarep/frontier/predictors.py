"""The frontier of a predictor: solve at each budget, and measure each model on the test rows."""

from dataclasses import replace
from itertools import starmap
from typing import Any, cast

import numpy as np
import polars as pl
from scipy import sparse

from invarep._errors import InputError
from invarep._typing import Array
from invarep.data.frames import as_frame, caller_name
from invarep.data.rows import Rows
from invarep.fit.path import ModelPath, Solution
from invarep.fit.settings import BudgetSettings
from invarep.frontier.comparison import Compare, judge, label_bound, read_compared, swap_set
from invarep.frontier.grids import Progress, along_budgets
from invarep.frontier.holdout import HeldRows, Holdout
from invarep.frontier.tradeoff import CardRow, Curve, Driver, Point, Tradeoff, audited_point
from invarep.metrics.cells import Estimate
from invarep.metrics.rates import FOUR_FIFTHS
from invarep.models.scorecard import Scorecard

N_POINTS = 25

MOST_ROWS, MOST_COLUMNS = 4_000, 300
"""For the drivers. Wider inputs are embeddings, whose single columns mean nothing to a reader."""

N_BINS, MOST_LEVELS = 10, 100
N_DRIVERS, SMALLEST_SHARE = 5, 0.05

NO_CORRECTION = 1e-3
"""A score that differs by less than this share of its spread is the unconstrained one."""


def trace_predictors(
    name: str,
    path: ModelPath[Any],
    holdout: Holdout,
    compare: Compare | None,
    n_points: int | None,
    progress: Progress,
) -> tuple[Tradeoff, list[Any]]:
    """Return what was measured, and the model at each point, from the unconstrained one on."""
    settings = cast("BudgetSettings", path.settings)
    rate = settings.selection_rate
    validation, test = holdout.measuring(
        path, settings.class_weight == "balanced", settings.budget.min_ratio or FOUR_FIFTHS
    )

    # Solve, from loose to strict. A budget is the figure aimed at, so even budgets spread evenly.
    if (free := path.solve(None)).refusal is not None:
        raise InputError(free.refusal)
    compared = read_compared(compare, validation, test, rate or _likely_rate(free, validation))
    loosest = (free.model.ratio or 0) if settings.dial == "min_ratio" else free.model.gap
    solutions, ending = along_budgets(
        path.solve,
        settings,
        free,
        loosest,
        lambda model: hash(validation.output(model).tobytes()),
        n_points or N_POINTS,
        progress,
    )

    # Measure.
    models = [solution.model for solution in solutions.values()]
    scores = [test.score(model) for model in models]
    auditor, unconstrained, points = test.auditor, test.output(free.model), []
    has_score = test.selects or len(test.classes) <= 2  # or else it is that of an arbitrary class
    for (setting, solution), score, leading in zip(
        solutions.items(), scores, _drivers(test.rows, scores), strict=True
    ):
        predicted = test.output(solution.model)
        point = audited_point(auditor.audit(predicted), setting)
        point = replace(
            point,
            auc=auditor.rows.auc(score) if test.selects else None,
            difference=point.utility_range and auditor.compare(predicted, unconstrained),
            dependence=auditor.dependence(predicted) if has_score else None,
            drivers=leading if has_score else (),
            swaps=tuple(swap_set(other, predicted) for other in compared if test.selects),
            card=_card_rows(solution.model, free.model),
        )
        points.append(_validated(point, solution, validation))

    curves = (
        Curve(name, "frontier", test.n_rows, tuple(points)),
        *(other.curve for other in compared),
    )
    return Tradeoff.of(
        curves,
        validation,
        test,
        ending,
        constant_utility=_constant_utility(points[0], test, rate),
        selection_rate=rate,
        confidence=settings.confidence,
        bound=label_bound(curves, test, rate),
        verdicts=tuple(judge(other, validation, test, rate) for other in compared),
    ), models


def _likely_rate(free: Solution[Any], validation: HeldRows) -> float | None:
    """The share that this model selects, if outcomes are missing.

    On the outcomes of the approved alone, a compared score would do best by selecting everyone.
    """
    auditor, rows = validation.auditor, validation.auditor.rows
    if rows.known.all() or not rows.classes:
        return None
    is_selected = rows.is_favorable[auditor.read(validation.output(free.model))]
    return float(np.average(is_selected, weights=rows.design.weights))


def _validated(point: Point, solution: Solution[Any], validation: HeldRows) -> Point:
    """With what `best` looks at."""
    predicted, ratio = validation.output(solution.model), None
    utility, gap = validation.auditor.utility(predicted), validation.auditor.gap(predicted)
    if validation.path.settings.dial == "min_ratio":
        lowest = validation.auditor.lowest_ratio(predicted)
        ratio = lowest and Estimate(lowest.value, lowest.interval)
    return replace(
        point,
        validation_utility=utility,
        validation_gap=gap,
        validation_ratio=ratio,
        notes=solution.caveats,
    )


def _constant_utility(point: Point, test: HeldRows, rate: float | None) -> float:
    """Under a held rate, selection is random, and the rest get the likeliest other class."""
    assert point.audit
    if rate is None:
        return point.audit.constant_utility or 0.0
    rows = test.auditor.rows
    shares = np.bincount(rows.y[rows.known], rows.design.weights[rows.known], len(rows.classes))
    shares = np.sign(shares) if test.balanced else shares
    others = shares[~rows.is_favorable].max()
    return float((rate * shares[rows.is_favorable].item() + (1 - rate) * others) / shares.sum())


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
        codes = _bins(column)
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


def _bins(column: pl.Series) -> Array:
    """Codes from 0. Missing values have a bin of their own, and the rarest levels share one."""
    levels = column.rank("dense").fill_null(0).to_numpy()
    if column.dtype == pl.String:
        levels = np.minimum(np.argsort(np.argsort(-np.bincount(levels)))[levels], MOST_LEVELS)
    elif levels.max() > 2 * N_BINS:
        levels = np.ceil(column.rank().fill_null(0).to_numpy() * N_BINS / len(column))
    return np.unique(levels, return_inverse=True)[1]


def _card_rows(card: Any, free: Any) -> tuple[CardRow, ...]:
    """A scorecard's points beside those with no budget. Cards of one path have the same rows."""
    if not isinstance(card, Scorecard):
        return ()
    table = card.table().select("column", "description", "rows", "points")
    return tuple(starmap(CardRow, table.with_columns(free=free.table()["points"]).rows()))
