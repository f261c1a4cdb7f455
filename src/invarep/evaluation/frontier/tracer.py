"""Tracing an estimator's dial on rows that it has not seen."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from invarep._errors import InputError, check_count
from invarep._typing import Array, Data
from invarep.data.rows import Source
from invarep.estimators.base import Encoder, Estimator
from invarep.estimators.kernel_encoder import KernelEncoder
from invarep.evaluation.audit.auditor import ClassAuditor
from invarep.evaluation.frontier.compared import read_compared
from invarep.evaluation.frontier.holdout import Holdout
from invarep.evaluation.frontier.scorers import Examiner, Reconstruction
from invarep.evaluation.frontier.spacing import spread_budgets, spread_taus
from invarep.evaluation.frontier.tradeoff import UNCONSTRAINED, Bound, Curve, Point, Tradeoff
from invarep.evaluation.frontier.trials import Score, Trial, noting
from invarep.evaluation.frontier.verdicts import judge
from invarep.evaluation.leakage.leakage import FEWEST_ROWS, leakage
from invarep.fitting.path import Path
from invarep.fitting.settings import draw_seed
from invarep.metrics.dependence import dep

N_BUDGETS, N_TAUS = 25, 8
"""An encoder's points are fewer, since each is probed."""

PROBED_ROWS = 6_000
"""An AUC is then known to about 0.015."""

LOPSIDED = 0.9
"""Where one class has this share of the rows, a plain model on z would predict nothing else."""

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
    progress: Callable[[int, int], None] | None = None,
) -> tuple[Tradeoff, tuple[Estimator[Any], ...]]:
    """Return what was measured, and the fitted estimator at each point of the main curve.

    This makes three passes over `source`. `compare` is called once, with the ascending positions
    of the held-out rows, and returns a frame or a dict with one column for each compared model:
    labels, a bare score, or booleans (a condition), any of which may be missing. Scores and
    booleans are oriented on the validation rows. `progress` is told the steps done and in all.
    The estimator's own `max_gap` or `tau` is the point that the report opens with.
    """
    is_encoder, seed = isinstance(estimator, Encoder), draw_seed(random_state)
    if n_points is None:
        n_points = N_TAUS if is_encoder else N_BUDGETS
    check_count("n_points", n_points, least=2)
    holdout = Holdout.of(source, estimator._settings(), validation_size, test_size, seed)
    path = Path.of(estimator, holdout.training)
    examiner = Examiner(path.study, holdout, _is_balanced(path, holdout), seed)
    compared = [] if compare is None else list(read_compared(compare, examiner))

    tracer = _Tracer(path, examiner, n_points, progress)
    trials = tracer.trials()
    curve = Curve(type(estimator).__name__, "frontier", len(holdout.test), tracer.points(trials))
    curves = (curve, *(model.curve for model in compared))
    audit, rate = curve.points[0].audit, getattr(estimator, "selection_rate", None)
    settings, criterion = [trial.setting for trial in trials], examiner.test.criterion
    tradeoff = Tradeoff(
        task="encoder" if is_encoder else "classifier" if examiner.classes else "regressor",
        dial=path.dial,
        criterion=criterion,
        gap_name=examiner.test.gap_name,
        utility_name=audit.utility_name if audit else Reconstruction(examiner).utility_name,
        constant_utility=audit.constant_utility if audit else 0.0,
        favorable_label=audit.favorable_label if audit else None,
        selection_rate=rate,
        n_train=holdout.n_train,
        n_validation=len(holdout.validation),
        n_test=len(holdout.test),
        chosen=settings.index(tracer.own) if tracer.own in settings else 0,
        curves=curves,
        bound=_bound(examiner, curves, rate),
        verdicts=tuple(
            judge(model, path, tracer.on_validation, tracer.on_test)
            for model in compared
            if not is_encoder
        ),
        notes=examiner.test.notes,
    )
    return tradeoff, tuple(trial.fitted for trial in trials)


class _Tracer:
    """Tries settings on the validation rows, and measures those that are kept on the test rows."""

    def __init__(
        self,
        path: Path,
        examiner: Examiner,
        n_points: int,
        progress: Callable[[int, int], None] | None,
    ) -> None:
        self.path, self.examiner, self.n_points, self.progress = path, examiner, n_points, progress
        self.on_validation = path.outputs(examiner.holdout.validation.X)
        self.on_test = path.outputs(examiner.holdout.test.X)
        own = getattr(path.template, path.dial)
        self.own = UNCONSTRAINED if own is None else float(own)
        # The closed form is so cheap that it can be aimed again, and the misses thrown away.
        self.n_rounds = 3 if isinstance(path.template, KernelEncoder) else 1
        self.n_done, self.n_steps = 0, (self.n_rounds + 1) * n_points
        self.score = self._scoring()

    def trials(self) -> list[Trial]:
        if self.path.dial == "max_gap":
            return spread_budgets(self._attempt, self.own, self.n_points)
        return spread_taus(self._attempt, self.own, self.n_points, self.n_rounds)

    def points(self, trials: list[Trial]) -> tuple[Point, ...]:
        self.n_done = max(self.n_steps - len(trials), 0)
        return tuple(map(self._measure, trials))

    def _scoring(self) -> Callable[[Array], Score]:
        y = self.examiner.holdout.test.y
        if y is None or y.width > 1:
            return Reconstruction(self.examiner).score
        if self.path.dial == "tau":
            return self.examiner.score_encoding
        return self.examiner.score_predictions

    def _attempt(self, setting: float) -> Trial:
        with noting() as notes:
            fitted = self.path.at(setting)
        output = self.on_validation(fitted)
        self._advance()
        return Trial(setting, fitted, self.score(output), hash(output.tobytes()), tuple(notes))

    def _measure(self, trial: Trial) -> Point:
        output = self.on_test(trial.fitted)
        point = replace(
            trial.score.on_test(output),
            setting=trial.setting,
            validation_utility=trial.score.utility,
            validation_gap=trial.score.gap,
            notes=trial.notes,
        )
        if self.path.dial == "tau":
            point = _probed(point, output, self.examiner)
        else:
            point = replace(point, dependence=self.examiner.test.dependence(output))
        self._advance()
        return point

    def _advance(self) -> None:
        self.n_done += 1
        if self.progress:
            self.progress(min(self.n_done, self.n_steps), self.n_steps)


def _is_balanced(path: Path, holdout: Holdout) -> bool:
    if path.dial == "max_gap":
        return getattr(path.template, "class_weight", None) == "balanced"
    y, sizes = holdout.test.y, path.study.statistics.counts.sum(axis=1)
    has_classes = y is not None and y.width == 1 and len(sizes) > 1
    return has_classes and bool(sizes.max() > LOPSIDED * sizes.sum())


def _probed(point: Point, z: Array, examiner: Examiner) -> Point:
    rows, settings = examiner.holdout.test, examiner.study.plan.settings
    shared: dict[str, Any] = {
        "sensitive_features": rows.s,
        "sensitive_type": examiner.sensitive_types,
        "random_state": examiner.seed,
    }
    try:
        with noting():  # of groups too small to probe, which the group table shows
            found = leakage(
                z,
                y=rows.y if settings.by_class else None,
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
    auditor = examiner.test
    if not isinstance(auditor, ClassAuditor) or auditor.criterion != "demographic_parity":
        return None
    if auditor.partitions[-1].class_sizes.size > MOST_BOUND_CELLS:
        return None
    widest = max(point.gap_interval[1] for curve in curves for point in curve.points)
    gaps = np.linspace(0, widest, N_BOUND_GAPS).tolist()
    return Bound(tuple(gaps), tuple(auditor.label_bound(gaps, rate).tolist()))
