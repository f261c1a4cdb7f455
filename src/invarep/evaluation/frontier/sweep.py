"""Trying settings on the validation rows, and measuring those that are kept on the test rows."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, TypeAlias

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from invarep._typing import Array
from invarep.core.chunks import in_parallel
from invarep.data.frames import complete_rows
from invarep.evaluation.audit.rows import AuditedRows
from invarep.evaluation.frontier.cards import card_rows
from invarep.evaluation.frontier.compared_models import ComparedModel
from invarep.evaluation.frontier.drivers import drivers
from invarep.evaluation.frontier.examiner import Examiner
from invarep.evaluation.frontier.grids import spread_budgets, spread_taus
from invarep.evaluation.frontier.heads import scorer
from invarep.evaluation.frontier.probing import tested_leakage, validation_leakage
from invarep.evaluation.frontier.swaps import swap_set
from invarep.evaluation.frontier.tradeoff import UNCONSTRAINED, Point, audited_point
from invarep.evaluation.frontier.trials import Trial, noting
from invarep.fitting.closed_form_path import ClosedFormPath
from invarep.fitting.probed_path import ProbedPath
from invarep.metrics.dependence import dep
from invarep.metrics.intervals import Estimate
from invarep.metrics.separation import roc
from invarep.models.leakage import Leakage
from invarep.models.scorecard import Scorecard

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
        with noting() as notes:
            model = examiner.model_at(setting)
        output = examiner.validation.output(model)
        fingerprint = hash(output.tobytes())
        if screen and fingerprint not in found:
            found[fingerprint] = screen(model, output)
        progress(min(next(steps), n_steps), n_steps)
        leakage = found.get(fingerprint)
        return Trial(setting, model, tuple(notes), fingerprint, *score(output), leakage)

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
        (point, found), model = measured[trial.fingerprint], trial.model
        with noting() as notes:
            if isinstance(path, ProbedPath):
                model = path.with_leakage(model, trial.setting, found)
        yield replace(trial, model=model, notes=(*trial.notes, *notes)), point
