"""Tracing an estimator's dial on rows that it has not seen.

The correction is the part of a model's score that the unconstrained score does not explain. A
feature's share is the correlation ratio: how much of the correction's variance lies between the
feature's levels, or between its deciles, beyond what chance puts there.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from invarep._errors import check_count, warn
from invarep._typing import Array, Data
from invarep.auditing.attributes import AuditedRows
from invarep.data.frames import as_frame, caller_name, complete_rows
from invarep.data.rows import Rows, Source
from invarep.data.survey import Survey
from invarep.encoders.closed_form import ClosedFormPath
from invarep.encoders.held_out import ProbedPath
from invarep.estimators.base import Estimator, fitted, fitter_of
from invarep.fit.path import Solution
from invarep.fit.sample import with_outcome
from invarep.fit.settings import Settings, draw_seed
from invarep.frontier.comparison import (
    ComparedModel,
    bound,
    constant_utility,
    judge,
    read_compared,
    swap_set,
)
from invarep.frontier.examiner import Examiner, scorer, tested_leakage, validation_leakage
from invarep.frontier.grids import Trial, noting, spread_budgets, spread_taus
from invarep.frontier.holdout import Holdout, check_size, survey_of
from invarep.frontier.tradeoff import (
    UNCONSTRAINED,
    CardRow,
    Curve,
    Driver,
    Point,
    Tradeoff,
    audited_point,
)
from invarep.kernel.arrays import in_parallel
from invarep.metrics.cells import Estimate
from invarep.metrics.dependence import dep
from invarep.metrics.utility import roc
from invarep.models.leakage import Leakage
from invarep.models.scorecard import Scorecard

# A scorecard's points beside those that it has without a budget.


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


# Which features a budget's correction works through.

MOST_ROWS, MOST_COLUMNS = 4_000, 300
"""Wider inputs are embeddings and the like, whose single columns mean nothing to a reader."""

N_BINS, MOST_LEVELS = 10, 100
N_DRIVERS, SMALLEST_SHARE = 5, 0.05

NO_CORRECTION = 1e-3
"""A score that differs by less than this share of its spread is the unconstrained one."""


def drivers(rows: Rows, free: Array, scores: list[Array]) -> list[tuple[Driver, ...]]:
    """Return the leading features for each of `scores`. `free` is the unconstrained score."""
    if rows.X.shape[1] > MOST_COLUMNS:
        return [()] * len(scores)
    some = np.arange(0, len(rows), -(-len(rows) // MOST_ROWS))
    frame, n_rows = as_frame(rows.X[some], "X"), len(some)
    corrected = np.column_stack(scores)[some].astype(float)
    line = np.column_stack([np.ones(n_rows), free[some]])
    corrections = corrected - line @ np.linalg.lstsq(line, corrected)[0]
    totals = np.square(corrections).sum(axis=0)
    totals[totals <= NO_CORRECTION**2 * n_rows * np.var(free)] = np.inf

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


# Trying settings on the validation rows, and measuring those that are kept on the test rows.

Progress: TypeAlias = Callable[[int, int], None]
"""Is told the steps done, and how many there are in all."""

LEACE = 0.5
"""The tau at which an eraser is the linear one, and its path has a corner."""


def sweep(
    examiner: Examiner, compared: Sequence[ComparedModel], n_points: int, progress: Progress
) -> tuple[tuple[Point, ...], list[Any]]:
    """Return the points from the least constrained on, and their models."""
    path, dial, steps = examiner.path, examiner.path.settings.dial, count(1)
    own = UNCONSTRAINED[dial] if path.settings.setting is None else float(path.settings.setting)
    # The closed form is so cheap that it can be aimed again, and the misses thrown away.
    n_rounds = 3 if isinstance(path, ClosedFormPath) else 1
    n_steps, score = (n_rounds + 1) * n_points, scorer(examiner)
    screen = validation_leakage(examiner) if examiner.recovers == "variance_kept" else None
    found: dict[int, Estimate | None] = {}  # several settings may give one model

    def attempt(setting: float) -> Trial:
        solution = examiner.solve(setting)
        model, notes = solution.model, solution.caveats
        output = examiner.validation.output(model)
        fingerprint = hash(output.tobytes())
        if screen and fingerprint not in found:
            found[fingerprint] = screen(model, output)
        progress(min(next(steps), n_steps), n_steps)
        leakage = found.get(fingerprint)
        return Trial(setting, model, notes, fingerprint, *score(output), leakage)

    measured: Iterable[tuple[Trial, Point]]
    if dial == "tau":
        landmarks = [LEACE] if examiner.task == "eraser" else []
        trials = spread_taus(attempt, [own, *landmarks], n_points, n_rounds)
        measured = _encoders(examiner, trials)
    else:
        trials = spread_budgets(attempt, dial, own, n_points)
        measured = zip(trials, _predictors(examiner, trials, compared), strict=True)
    points, models = [], []
    for trial, point in measured:
        points.append(
            replace(
                point,
                setting=trial.setting,
                validation_utility=trial.utility,
                validation_gap=trial.gap,
                validation_leakage=trial.leakage,
                notes=trial.notes,
            )
        )
        models.append(trial.model)
        progress(n_steps - len(trials) + len(points), n_steps)
    return tuple(points), models


def _predictors(
    examiner: Examiner, trials: list[Trial], compared: Sequence[ComparedModel]
) -> Iterator[Point]:
    test, has_classes, free = examiner.test, bool(examiner.classes), trials[0].model
    scores = [test.score(trial.model) for trial in trials]
    found = drivers(test.rows, scores[0], scores)
    for trial, score, leading in zip(trials, scores, found, strict=True):
        predicted = test.output(trial.model)
        yield replace(
            audited_point(test.auditor.audit(predicted)),
            auc=_auc(test.auditor.rows, score) if has_classes else None,
            validation_ratio=_validation_ratio(examiner, trial),
            dependence=test.auditor.dependence(predicted),
            drivers=leading,
            swaps=tuple(swap_set(model, predicted) for model in compared if has_classes),
            card=card_rows(trial.model, free) if isinstance(free, Scorecard) else (),
        )


def _auc(rows: AuditedRows, score: Array) -> float | None:
    known = rows.known
    area, _ = roc(score[known], rows.y[known] == rows.favorable, rows.design.weights[known])
    return None if np.isnan(area) else area


def _validation_ratio(examiner: Examiner, trial: Trial) -> Estimate | None:
    validation = examiner.validation
    if examiner.path.settings.dial != "min_ratio":
        return None
    lowest = validation.auditor.audit(validation.output(trial.model)).lowest_ratio
    return lowest and Estimate(lowest.value, lowest.interval)


def _encoders(examiner: Examiner, trials: list[Trial]) -> Iterator[tuple[Trial, Point]]:
    """Each model is given the probes' figure of its point, and warns of that."""
    path, test, probe = examiner.path, examiner.test, tested_leakage(examiner)
    known = complete_rows(test.rows.s)

    def measure(trial: Trial) -> tuple[Point, Leakage]:
        z = test.output(trial.model)
        found = probe(trial.model, z)
        dependence = dep(
            z[known],
            sensitive_features=test.rows.s.drop_nulls(),
            sensitive_type=examiner.sensitive_types,
            sample_weight=test.rows.weight_array()[known],
            random_state=examiner.seed,
        )
        point = replace(trial.on_test(z), dependence=dependence, n_components=z.shape[1])
        return replace(point, leakage=found if found.probes else None), found

    distinct = {trial.fingerprint: trial for trial in reversed(trials)}
    # The probes set this filter too, but threads would undo each other's.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        measured = dict(zip(distinct, in_parallel(measure, list(distinct.values())), strict=True))
    for trial in trials:
        point, found = measured[trial.fingerprint]
        solution = Solution(trial.model, trial.notes)
        if isinstance(path, ProbedPath):
            solution = path.with_leakage(solution, trial.setting, found)
        yield replace(trial, model=solution.model, notes=solution.caveats), point


# Tracing an estimator's dial on rows that it has not seen.

N_BUDGETS, N_TAUS = 25, 8
"""An encoder's points are fewer, since each is probed."""

SELECTIVE = "Outcomes seen only for the approved are selective, and say little of the rest."


def trace(
    estimator: Estimator[Any],
    source: Source,
    *,
    compare: Callable[[Array], Data] | None = None,
    n_points: int | None = None,
    validation_size: float = 0.2,
    test_size: float = 0.2,
    test_rows: Array | None = None,
    random_state: Any = 0,
    survey: Survey | None = None,
    progress: Progress = lambda done, total: None,
) -> tuple[Tradeoff, tuple[Estimator[Any], ...]]:
    """Return what was measured, and the fitted estimator at each point of the main curve.

    This makes one pass over `source`, unless `survey` is its `survey_of`, and more only if the rows
    are too many to be kept. `test_rows` are positions in it. `compare` is called once, with the
    ascending positions of the held-out rows, and returns a frame or a dict with one column for each
    compared model: labels, a bare score, or booleans, any of which may be missing.
    """
    fitter, seed = fitter_of(estimator), draw_seed(random_state)
    settings, dial, sizes = fitter.settings, fitter.settings.dial, (validation_size, test_size)
    if n_points is None:
        n_points = N_TAUS if dial == "tau" else N_BUDGETS
    check_count("n_points", n_points, least=2)
    check_size("validation_size", validation_size)
    check_size("test_size", test_size)

    source = source.where(Rows.weighted)
    survey = survey or source.reduce(partial(_survey, settings=settings, sizes=sizes, seed=seed))
    uses_unlabelled = fitter.kind.task == "classifier"
    with noting() as notes:
        _check_labels(survey, settings.allow_missing_sensitive, uses_unlabelled)
        holdout = Holdout.of(source, survey, sizes, seed, test_rows)
        training = holdout.training
        if survey.missing[0] and uses_unlabelled:
            estimator = copy(estimator).set_params(allow_missing_target=True)
            fitter = replace(fitter, settings=replace(settings, allow_missing_target=True))
        elif survey.missing[0]:
            training = training.where(with_outcome)
        examiner = Examiner(fitter.path(training), holdout, seed)
    for note in notes:
        warn(note)
    compared = [] if compare is None else list(read_compared(compare, examiner))
    points, models = sweep(examiner, compared, n_points, progress)

    main = Curve(fitter.name, "frontier", len(holdout.test), points)
    curves, audit = (main, *(model.curve for model in compared)), points[0].audit
    tradeoff = Tradeoff(
        task=examiner.task,
        dial=dial,
        criterion=examiner.path.settings.criterion,
        gap_name=examiner.test.auditor.gap_name,
        utility_name=examiner.recovers or examiner.test.auditor.utility_name,
        constant_utility=constant_utility(examiner, audit),
        favorable_label=audit and audit.favorable_label,
        selection_rate=examiner.asked("selection_rate"),
        confidence=examiner.asked("confidence"),
        n_train=examiner.path.table.n_rows,
        n_validation=len(holdout.validation),
        n_test=len(holdout.test),
        chosen=next((i for i, point in enumerate(points) if point.setting == settings.setting), 0),
        curves=curves,
        bound=bound(examiner, curves),
        verdicts=() if dial == "tau" else tuple(judge(model, examiner) for model in compared),
        notes=(*notes, *examiner.test.auditor.notes),
    )
    pairs = zip(models, points, strict=True)
    return tradeoff, tuple(fitted(estimator, model, **{dial: p.setting}) for model, p in pairs)


def _survey(rows: Rows, settings: Settings, sizes: tuple[float, float], seed: int) -> Survey:
    return survey_of(
        rows,
        seed=seed,
        target_type=settings.target_type,
        sensitive_type=settings.sensitive_type,
        sizes=sizes,
    )


def _check_labels(survey: Survey, allow_missing_sensitive: bool, uses_unlabelled: bool) -> None:
    """One target may be missing in some rows, which then count in the groups' rates alone."""
    y, n_missing = survey.sample.rows.y, survey.missing[0]
    if n_missing and y is not None and y.width == 1 and n_missing < survey.n_rows:
        survey = replace(survey, missing=survey.missing * [0, 1])
        selective = "" if uses_unlabelled else f" {SELECTIVE}"  # or else the fit says so
        warn(
            f"{n_missing:,} of the {survey.n_rows:,} rows have no outcome. Accuracy and errors are "
            f"measured on the others, and the groups' rates on all test rows.{selective}"
        )
    survey.check_complete(allow_missing_sensitive)
