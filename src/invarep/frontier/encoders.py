"""The frontier of an encoder or an eraser: solve along the dial, and probe each output.

An encoder makes no predictions, so a linear model, its head, is fitted on the validation rows' z.
What a richer model could find of the sensitive attribute is for the probes to say.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from invarep._errors import Argument, InputError
from invarep._typing import Array
from invarep.data.frames import complete_rows
from invarep.data.groups import Grouping
from invarep.data.rows import Rows
from invarep.encoders.held_out import measure_leakage
from invarep.fit.path import ModelPath, Solution
from invarep.frontier.comparison import Compare, label_bound, read_compared
from invarep.frontier.grids import Progress, along_budgets, solved_in_turn, spread_taus
from invarep.frontier.holdout import HeldRows, Holdout
from invarep.frontier.tradeoff import (
    UNCONSTRAINED,
    Curve,
    Point,
    Tradeoff,
    audited_point,
    measured_point,
)
from invarep.kernel.arrays import in_parallel
from invarep.metrics.cells import Estimate, Gap
from invarep.metrics.dependence import dep
from invarep.metrics.utility import explained, neighbors_kept
from invarep.models.leakage import Leakage

Map: TypeAlias = Callable[[Array], Array]

N_POINTS = {"encoder": 8, "eraser": 5}
"""Fewer than a predictor's, since each is probed, and an eraser's in all of X's columns."""

LOOSEST = {"encoder": 1.0, "eraser": 0.75}
"""The budgets are spread below this AUC, so that an eraser's few go where much is hidden."""

LEACE = 0.5
"""The tau at which an eraser is the linear one, and its path has a corner."""

LOPSIDED = 0.9
"""Where one class has this share of the rows, a plain model on z would predict nothing else."""

MOST_COLUMNS = 32
"""Of a wider z, the gap is sought among this many leading columns."""

CERTAIN = 0.99
"""Once a probe has this AUC, no other is tried."""

PROBED_ROWS, SCREENED_ROWS = 3_000, 1_000
"""Of the test rows, at which an AUC is known to about 0.02; and of the validation rows, whose
figure only steers. The probes learn from as many of the fitted rows."""


def trace_encoders(
    name: str,
    path: ModelPath[Any],
    holdout: Holdout,
    compare: Compare | None,
    n_points: int | None,
    progress: Progress,
) -> tuple[Tradeoff, list[Any]]:
    """Return what was measured, and the model at each point, from the least constrained on."""
    sizes, n_points = path.table.counts.sum(axis=1), n_points or N_POINTS[path.task]
    validation, test = holdout.measuring(path, balanced=sizes.max() > LOPSIDED * sizes.sum())
    scorer = Scorer(validation, test)
    compared = read_compared(compare, validation, test)

    # Solve, from loose to strict, and score each model on the validation rows.
    settings, solve, trials = path.settings, cache(path.unprobed), Trials(scorer, holdout)
    if (free := solve(UNCONSTRAINED[settings.dial])).refusal is not None:
        raise InputError(free.refusal)
    if settings.dial == "tau":
        wanted = [settings.setting or 0.0, *[LEACE] * scorer.erases]
        n_trials = n_points if trials.screens else 3 * n_points  # without probes they are cheap
        taus = spread_taus(lambda tau: trials.exposure(solve(tau)), wanted, n_points, n_trials)
        solutions, ending = solved_in_turn(solve, "tau", taus, progress)
    else:
        screened = trials.screen(free.model, validation.output(free.model))
        loosest = min(screened.auc or 1.0, LOOSEST[path.task])
        solutions, ending = along_budgets(
            solve, settings, free, loosest, trials.of, n_points, progress
        )

    # Measure and probe each model once on the test rows.
    measured = _measured([trials.of(found.model) for found in solutions.values()], scorer, holdout)
    points, models = [], []
    for (setting, unprobed), (point, leakage) in zip(solutions.items(), measured, strict=True):
        solution = path.with_leakage(unprobed, setting, leakage)
        points.append(replace(point, setting=setting, notes=solution.caveats))
        models.append(solution.model)

    curves = (
        Curve(name, "frontier", test.n_rows, tuple(points)),
        *(other.curve for other in compared),
    )
    constant = None if scorer.originals else points[0].audit and points[0].audit.constant_utility
    return Tradeoff.of(
        curves,
        validation,
        test,
        ending,
        utility_name=scorer.utility_name,
        constant_utility=constant or 0.0,
        bound=None if scorer.originals else label_bound(curves, test),
    ), models


@dataclass(frozen=True)
class Head:
    """What is made of one model's z."""

    predict: Map  # the one target; without exactly one, the column whose gap is widest
    recover: Map = np.asarray  # the scorer's `originals`, if it has any


@dataclass(frozen=True, eq=False)
class Trial:
    """A model on the validation rows."""

    model: Any
    head: Head
    utility: float
    gap: Gap
    leakage: Estimate | None


@dataclass(frozen=True)
class Scorer:
    """From z to a utility and a gap.

    With one target, an encoder's utility is that of its head's predictions. Otherwise it is the
    share of the targets' variance, or of X's, that the head recovers. An eraser's output stands in
    for X, so it is measured against X, and by a head that was trained on X.
    """

    validation: HeldRows
    test: HeldRows

    def __post_init__(self) -> None:
        if self.test.path.settings.by_class and not self.test.has_one_target:
            raise InputError(
                "A frontier compares groups within the classes of one target only. Combine the "
                "targets into one column, or use ",
                Argument("criterion", "demographic_parity"),
                ".",
            )

    @property
    def erases(self) -> bool:
        return self.test.path.task == "eraser"

    @property
    def utility_name(self) -> Literal["variance_kept", "mean_r2"] | None:
        """None where it is the auditor's."""
        if self.erases or self.test.rows.y is None:
            return "variance_kept"
        return None if self.test.has_one_target else "mean_r2"

    @cached_property
    def originals(self) -> list[Array]:
        """What z should keep of the validation rows and of the test rows, unless it predicts."""
        path, parts = self.test.path, (self.validation, self.test)
        if self.erases:
            identity = path.unprobed(UNCONSTRAINED[path.settings.dial]).model
            return [held.output(identity) for held in parts]
        if self.test.has_one_target:
            return []
        rows = Rows.concatenate([held.rows for held in parts])
        if rows.y is None:
            values = path.schema.encode(rows.X)[:]
        else:
            categorical = path.table.labels.target.grouping.columns
            values = np.hstack([_unit_variance(c, c.name in categorical) for c in rows.y])
        return np.split(values, [len(self.validation.rows)])

    def head(self, z: Array) -> Head:
        """Fit one to the validation rows' z."""
        if self.test.has_one_target:
            return Head(self._predictor_of_x if self.erases else self._predictor(z))
        if self.erases:
            return Head(self._widest(z))
        recover = _fit(Ridge(), z, self.originals[0], self.validation.rows.weight_array())
        if self.test.rows.y is None:
            return Head(self._widest(z), recover)
        column = self._widest(recover(z))
        return Head(lambda z: column(recover(z)), recover)

    def on_validation(self, head: Head, z: Array) -> tuple[float, Gap]:
        auditor, weights = self.validation.auditor, self.validation.rows.weight_array()
        gap = auditor.gap(predicted := head.predict(z))
        if not self.originals:
            return auditor.utility(predicted), gap
        return explained(self.originals[0], head.recover(z), weights).value, gap

    def on_test(self, head: Head, z: Array) -> Point:
        auditor, predicted = self.test.auditor, head.predict(z)
        if not self.originals:
            return audited_point(auditor.audit(predicted))
        truth, weights = self.originals[1], self.test.rows.weight_array()
        utility = explained(truth, head.recover(z), weights, auditor.design.subjects)
        if self.test.has_one_target:
            point = audited_point(auditor.audit(predicted))
            point = replace(
                point, utility=utility.value, utility_range=None, utility_interval=utility.interval
            )
        else:
            point = measured_point(utility, auditor.gap(predicted))
        return replace(point, neighbors_kept=neighbors_kept(truth, z) if self.erases else None)

    @cached_property
    def _predictor_of_x(self) -> Map:
        return self._predictor(self.originals[0])

    def _predictor(self, z: Array) -> Map:
        """A logistic or linear regression of the one target."""
        rows = self.validation.auditor.rows
        z, y, weights = z[rows.known], rows.y[rows.known], rows.design.weights[rows.known]
        if not rows.classes:
            return _fit(Ridge(), z, y, weights)
        if self.validation.balanced:
            weights = weights / np.bincount(y, weights)[y]
        model = LogisticRegression(max_iter=500) if np.ptp(y) else DummyClassifier()
        codes, classes = _fit(model, z, y, weights), np.array(rows.classes)
        return lambda z: classes[codes(z)]

    def _widest(self, values: Array) -> Map:
        """What picks the column with the largest Kolmogorov-Smirnov gap."""
        gaps = map(self.validation.auditor.gap_value, values.T[:MOST_COLUMNS])
        widest = np.argmax(list(gaps))
        return lambda values: values[:, widest]


class Trials:
    """A path's models on the validation rows. Those with one output share one trial."""

    def __init__(self, scorer: Scorer, holdout: Holdout) -> None:
        self._scorer, validation = scorer, scorer.validation
        self.screen = _prober(validation, holdout, SCREENED_ROWS, quickly=True)
        # Along tau, and with no target to say what is worth keeping, only probes can steer.
        self.screens = (
            validation.path.settings.dial == "tau" and scorer.utility_name == "variance_kept"
        )
        self._by_model: dict[int, Trial] = {}  # by id, since the solutions are all kept
        self._by_output: dict[int, Trial] = {}

    def of(self, model: Any) -> Trial:
        if id(model) not in self._by_model:
            z, scorer = self._scorer.validation.output(model), self._scorer
            if (key := hash(z.tobytes())) not in self._by_output:
                head = scorer.head(z)
                leakage = _strength(self.screen(model, z)) if self.screens else None
                self._by_output[key] = Trial(model, head, *scorer.on_validation(head, z), leakage)
            self._by_model[id(model)] = self._by_output[key]
        return self._by_model[id(model)]

    def exposure(self, solution: Solution[Any]) -> float:
        """How much of the attribute shows, by the best figure at hand."""
        if solution.refusal is not None:
            return 0.0
        trial = self.of(solution.model)
        return (trial.leakage or trial.gap).value


def _measured(trials: list[Trial], scorer: Scorer, holdout: Holdout) -> list[tuple[Point, Leakage]]:
    """A reader may pick any point by its certificate, so those share their chance of failing."""
    test, distinct = scorer.test, list(dict.fromkeys(trials))
    probe = _prober(
        test, holdout, PROBED_ROWS, kernel_measures=True, uncertified=None, n_choices=len(distinct)
    )

    def measure(trial: Trial) -> tuple[Point, Leakage]:
        z = test.output(trial.model)
        found = probe(trial.model, z)
        return replace(
            scorer.on_test(trial.head, z),
            validation_utility=trial.utility,
            validation_gap=trial.gap,
            validation_leakage=trial.leakage,
            dependence=_dependence(test, z),
            n_components=z.shape[1],
            leakage=found if found.probes else None,
        ), found

    # The probes set this filter too, but threads would undo each other's.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        measured = dict(zip(distinct, in_parallel(measure, distinct), strict=True))
    return [measured[trial] for trial in trials]


def _fit(model: Any, z: Array, y: Array, weights: Array) -> Map:
    spread = np.where(np.ptp(z, axis=0) > 0, z.std(axis=0), 1)
    model.fit(z / spread, y, sample_weight=weights / weights.mean())
    return lambda z: model.predict(z / spread).reshape(len(z), *y.shape[1:])


def _unit_variance(column: pl.Series, categorical: bool) -> Array:
    if categorical:
        codes = Grouping.of(column.to_frame(), "categorical").codes(column.to_frame())
        values = (codes[:, None] == np.arange(codes.max() + 1)).astype(float)
    else:
        values = column.cast(pl.Float64).to_numpy()[:, None]
    return values / (np.sqrt(values.var(axis=0).sum()) or 1)


def _prober(
    held: HeldRows, holdout: Holdout, most_rows: int, **options: Any
) -> Callable[[Any, Array], Leakage]:
    """Return what probes a model, given its output on the held rows.

    Probes learn from some of the fitted rows too, as whoever is handed z usually can.
    """
    path, seen = held.path, holdout.some_training(most_rows)
    rows, on_seen = Rows.concatenate([held.rows, seen]), path.outputs(seen.X)
    is_fitted = np.arange(len(rows)) >= len(held.rows)

    def probe(model: Any, z: Array) -> Leakage:
        both = np.vstack([z, on_seen(model)])
        return measure_leakage(
            path.table, rows, both, is_fitted, most_rows=most_rows, stop_above=CERTAIN, **options
        )

    return probe


def _strength(found: Leakage) -> Estimate | None:
    """2 AUC - 1, which runs from 0 at chance to 1."""
    if found.auc is None or found.auc_interval is None:
        return None
    low, high = found.auc_interval
    return Estimate(2 * found.auc - 1, (2 * low - 1, 2 * high - 1))


def _dependence(test: HeldRows, z: Array) -> float:
    known = complete_rows(test.rows.s)
    return dep(
        z[known],
        sensitive_features=test.rows.s.drop_nulls(),
        sensitive_type=test.sensitive_types,
        sample_weight=test.rows.weight_array()[known],
        random_state=test.seed,
    )
