"""Tracing an estimator's dial on rows that it has not seen."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from invarep._errors import check_count, warn
from invarep._typing import Array, Data
from invarep.data.rows import Rows, Source
from invarep.data.survey import Survey
from invarep.estimators.base import Estimator, fitted, fitter_of
from invarep.evaluation.frontier.baselines import bound, constant_utility
from invarep.evaluation.frontier.compared_models import read_compared
from invarep.evaluation.frontier.examiner import Examiner
from invarep.evaluation.frontier.holdout import Holdout, check_size, survey_of
from invarep.evaluation.frontier.sweep import Progress, sweep
from invarep.evaluation.frontier.tradeoff import Curve, Tradeoff
from invarep.evaluation.frontier.trials import noting
from invarep.evaluation.frontier.verdicts import judge
from invarep.fitting.settings import Settings, draw_seed
from invarep.fitting.unlabelled import with_outcome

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

    statistics = examiner.path.statistics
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
        selection_rate=settings.selection_rate,
        confidence=settings.confidence,
        n_train=statistics.n_rows + (statistics.unlabelled.n_rows if statistics.unlabelled else 0),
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
