"""Trying settings on the validation rows, and measuring those that are kept on the test rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from invarep._typing import Array
from invarep.data.frames import complete_rows
from invarep.data.rows import Rows
from invarep.evaluation.frontier.compared_models import ComparedModel
from invarep.evaluation.frontier.drivers import drivers
from invarep.evaluation.frontier.examiner import Examiner
from invarep.evaluation.frontier.grids import spread_budgets, spread_taus
from invarep.evaluation.frontier.heads import scorer
from invarep.evaluation.frontier.swaps import swap_set
from invarep.evaluation.frontier.tradeoff import UNCONSTRAINED, Point, audited_point
from invarep.evaluation.frontier.trials import Trial, noting
from invarep.fitting.closed_form_path import ClosedFormPath
from invarep.fitting.held_out import measure_leakage
from invarep.metrics.dependence import dep
from invarep.metrics.intervals import Estimate

Progress: TypeAlias = Callable[[int, int], None]
"""Is told the steps done, and how many there are in all."""

PROBED_ROWS = 3_000
"""Of the test rows, at which an AUC is known to about 0.02; and as many of the fitted rows."""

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

    def attempt(setting: float) -> Trial:
        with noting() as notes:
            model = examiner.model_at(setting)
        output = examiner.validation.output(model)
        progress(min(next(steps), n_steps), n_steps)
        return Trial(setting, model, tuple(notes), hash(output.tobytes()), *score(output))

    if dial == "tau":
        landmarks = [LEACE] if examiner.task == "eraser" else []
        trials = spread_taus(attempt, [own, *landmarks], n_points, n_rounds)
        measured = _encoders(examiner, trials)
    else:
        trials = spread_budgets(attempt, dial, own, n_points)
        measured = _predictors(examiner, trials, compared)
    points = []
    for trial, point in zip(trials, measured, strict=True):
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
        progress(n_steps - len(trials) + len(points), n_steps)
    return tuple(points), [trial.model for trial in trials]


def _predictors(
    examiner: Examiner, trials: list[Trial], compared: Sequence[ComparedModel]
) -> Iterator[Point]:
    test, has_classes = examiner.test, bool(examiner.classes)
    scores = [test.score(trial.model) for trial in trials]
    found = drivers(test.rows, scores[0], scores)
    for trial, score, leading in zip(trials, scores, found, strict=True):
        predicted = test.output(trial.model)
        yield replace(
            audited_point(test.auditor.audit(predicted, score if has_classes else None)),
            validation_ratio=_validation_ratio(examiner, trial),
            dependence=test.auditor.dependence(predicted),
            drivers=leading,
            swaps=tuple(swap_set(model, predicted) for model in compared if has_classes),
        )


def _validation_ratio(examiner: Examiner, trial: Trial) -> Estimate | None:
    validation = examiner.validation
    if examiner.path.settings.dial != "min_ratio":
        return None
    lowest = validation.auditor.audit(validation.output(trial.model)).lowest_ratio
    return lowest and Estimate(lowest.value, lowest.interval)


def _encoders(examiner: Examiner, trials: list[Trial]) -> Iterator[Point]:
    """Probes learn from some of the fitted rows too, as whoever is handed z usually can."""
    statistics, test = examiner.path.statistics, examiner.test
    seen = examiner.holdout.some_training(PROBED_ROWS, examiner.seed)
    rows, on_seen = Rows.concatenate([test.rows, seen]), examiner.path.outputs(seen.X)
    is_fitted, known = np.arange(len(rows)) >= len(test.rows), complete_rows(test.rows.s)

    def measure(trial: Trial, z: Array) -> Point:
        both = np.vstack([z, on_seen(trial.model)])
        found = measure_leakage(
            statistics,
            rows,
            both,
            is_fitted,
            rows.weights,
            most_rows=PROBED_ROWS,
            kernel_measures=True,
        )
        dependence = dep(
            z[known],
            sensitive_features=test.rows.s.drop_nulls(),
            sensitive_type=examiner.sensitive_types,
            sample_weight=test.rows.weight_array()[known],
            random_state=examiner.seed,
        )
        return replace(
            trial.on_test(z),
            dependence=dependence,
            n_components=z.shape[1],
            leakage=found if found.probes else None,
        )

    points: dict[int, Point] = {}  # several settings may give one model
    for trial in trials:
        if trial.fingerprint not in points:
            points[trial.fingerprint] = measure(trial, test.output(trial.model))
        yield points[trial.fingerprint]
