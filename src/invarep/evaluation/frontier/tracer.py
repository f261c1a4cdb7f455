"""Tracing an estimator's dial on rows that it has not seen."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from invarep._errors import InputError, check_count
from invarep._limits import FEWEST_ROWS
from invarep._typing import Array, Data
from invarep.criteria import Criterion, every_class
from invarep.data.rows import Source
from invarep.data.survey import Survey
from invarep.estimators.base import Estimator, fitted, fitter_of
from invarep.evaluation.audit.auditor import ClassAuditor
from invarep.evaluation.frontier.compared_models import read_compared
from invarep.evaluation.frontier.examiner import Examiner
from invarep.evaluation.frontier.grids import spread_budgets, spread_taus
from invarep.evaluation.frontier.heads import scorer
from invarep.evaluation.frontier.holdout import Holdout
from invarep.evaluation.frontier.tradeoff import UNCONSTRAINED, Bound, Curve, Point, Tradeoff
from invarep.evaluation.frontier.trials import Trial, noting
from invarep.evaluation.frontier.verdicts import judge
from invarep.evaluation.leakage.leakage import leakage
from invarep.fitting.closed_form_path import ClosedFormPath
from invarep.fitting.settings import draw_seed
from invarep.metrics.dependence import dep

N_BUDGETS, N_TAUS = 25, 8
"""An encoder's points are fewer, since each is probed."""

PROBED_ROWS = 6_000
"""An AUC is then known to about 0.015."""

N_BOUND_GAPS, MOST_BOUND_CELLS = 25, 2_000
"""The bound takes a linear program at each gap, with two unknowns for each class and group."""


def trace(
    estimator: Estimator[Any],
    source: Source,
    *,
    compare: Callable[[Array], Data] | None = None,
    n_points: int | None = None,
    validation_size: float = 0.2,
    test_size: float = 0.2,
    random_state: Any = 0,
    survey: Survey | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[Tradeoff, tuple[Estimator[Any], ...]]:
    """Return what was measured, and the fitted estimator at each point of the main curve.

    This makes one pass over `source`, unless `survey` is its `survey_of`, and two more if the rows
    are too many to be kept. `compare` is called once, with the ascending positions of the held-out
    rows, and returns a frame or a dict with one column for each compared model: labels, a bare
    score, or booleans, any of which may be missing. `progress` is told the steps done and in all.
    The estimator's own `max_gap` or `tau` is the point that the report opens with.
    """
    fitter, seed = fitter_of(estimator), draw_seed(random_state)
    settings, is_encoder = fitter.settings, fitter.kind.task == "encoder"
    if n_points is None:
        n_points = N_TAUS if is_encoder else N_BUDGETS
    check_count("n_points", n_points, least=2)
    holdout = Holdout.of(source, settings, (validation_size, test_size), seed, survey)
    path = fitter.path(holdout.training)
    examiner = Examiner(path, holdout, seed)
    compared = [] if compare is None else list(read_compared(compare, examiner))

    own = UNCONSTRAINED if settings.setting is None else float(settings.setting)
    points, models = zip(*_sweep(examiner, own, n_points, progress), strict=True)
    curve = Curve(fitter.name, "frontier", len(holdout.test), points)
    curves = (curve, *(model.curve for model in compared))
    audit, rate = points[0].audit, settings.selection_rate
    recovered: Any = "variance_kept" if holdout.test.y is None else "mean_r2"
    tradeoff = Tradeoff(
        task=path.task,
        dial=settings.dial,
        criterion=settings.criterion,
        gap_name=examiner.test.auditor.gap_name,
        utility_name=audit.utility_name if audit else recovered,
        constant_utility=audit.constant_utility if audit else 0.0,
        favorable_label=audit.favorable_label if audit else None,
        selection_rate=rate,
        n_train=holdout.n_train,
        n_validation=len(holdout.validation),
        n_test=len(holdout.test),
        chosen=next((i for i, point in enumerate(points) if point.setting == own), 0),
        curves=curves,
        bound=_bound(examiner, curves, rate),
        verdicts=() if is_encoder else tuple(judge(model, examiner) for model in compared),
        notes=examiner.test.auditor.notes,
    )
    dials = ({settings.dial: point.setting} for point in points)
    return tradeoff, tuple(fitted(estimator, m, **d) for m, d in zip(models, dials, strict=True))


def _sweep(
    examiner: Examiner, own: float, n_points: int, progress: Callable[[int, int], None]
) -> Iterator[tuple[Point, Any]]:
    """Try settings on the validation rows, and measure those that are kept on the test rows."""
    path, score, steps = examiner.path, scorer(examiner), count(1)
    # The closed form is so cheap that it can be aimed again, and the misses thrown away.
    n_rounds = 3 if isinstance(path, ClosedFormPath) else 1
    n_steps = (n_rounds + 1) * n_points

    def attempt(setting: float) -> Trial:
        with noting() as notes:
            model = path.at(setting)
        output = examiner.validation.output(model)
        progress(min(next(steps), n_steps), n_steps)
        return Trial(setting, model, tuple(notes), hash(output.tobytes()), *score(output))

    if path.task == "encoder":
        trials = spread_taus(attempt, own, n_points, n_rounds)
    else:
        trials = spread_budgets(attempt, own, n_points)
    for step, trial in enumerate(trials, max(n_steps - len(trials), 0) + 1):
        output = examiner.test.output(trial.model)
        point = replace(
            trial.on_test(output),
            setting=trial.setting,
            validation_utility=trial.utility,
            validation_gap=trial.gap,
            notes=trial.notes,
        )
        if path.task == "encoder":
            yield _probed(point, output, examiner), trial.model
        else:
            yield replace(point, dependence=examiner.test.auditor.dependence(output)), trial.model
        progress(step, n_steps)


def _probed(point: Point, z: Array, examiner: Examiner) -> Point:
    rows, settings = examiner.holdout.test, examiner.path.settings
    shared: dict[str, Any] = {
        "sensitive_features": rows.s,
        "sensitive_type": examiner.sensitive_types,
        "random_state": examiner.seed,
    }
    try:
        with noting():  # of groups too small to probe, which the group table shows
            found = leakage(
                z,
                y=rows.y if settings.fairness.by_class else None,
                criterion=settings.criterion,
                favorable_label=settings.favorable_label,
                min_group_size=int(np.clip(settings.min_group_size, FEWEST_ROWS, PROBED_ROWS)),
                max_rows=PROBED_ROWS,
                **shared,
            )
    except InputError:  # no two groups are large enough, and the outputs say so
        found = None
    dependence = dep(z, sample_weight=rows.weights, **shared)
    return replace(point, dependence=dependence, n_components=z.shape[1], leakage=found)


def _bound(examiner: Examiner, curves: tuple[Curve, ...], rate: float | None) -> Bound | None:
    auditor, criterion = examiner.test.auditor, examiner.path.settings.fairness
    if not isinstance(auditor, ClassAuditor) or not _is_parity(criterion):
        return None
    if auditor.partitions[-1].class_sizes.size > MOST_BOUND_CELLS:
        return None
    widest = max(point.gap_interval[1] for curve in curves for point in curve.points)
    gaps = np.linspace(0, widest, N_BOUND_GAPS).tolist()
    utilities = auditor.label_bound(gaps, rate)
    return None if utilities is None else Bound(tuple(gaps), tuple(utilities.tolist()))


def _is_parity(criterion: Criterion) -> bool:
    return not criterion.by_class and criterion.compares is every_class
