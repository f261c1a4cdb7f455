"""The frontier of an encoder or an eraser: solve along the dial, and probe each output.

An encoder makes no predictions, so a linear model, its head, is fitted on the validation rows' z.
What a richer model could find of the sensitive attribute is for the probes to say.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from invarep._errors import Argument, InputError
from invarep._typing import Array
from invarep.data.frames import complete_rows
from invarep.data.rows import Rows
from invarep.encoders.held_out import measure_leakage
from invarep.frontier.comparison import Compare, Traced, read_compared
from invarep.frontier.grids import Progress, budget_grid, distinct, solved_in_turn, spread_taus
from invarep.frontier.holdout import HeldRows
from invarep.frontier.tradeoff import UNCONSTRAINED, Point, audited_point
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

MOST_COLUMNS = 32
"""Of a wider z, the gap is sought among this many leading columns."""

CERTAIN = 0.99
"""Once a probe has this AUC, no other is tried."""

PROBED_ROWS, SCREENED_ROWS = 3_000, 1_000
"""Of the test rows, at which an AUC is known to about 0.02; and of the validation rows, whose
figure only steers. The probes learn from as many of the fitted rows."""


def trace_encoders(
    validation: HeldRows,
    test: HeldRows,
    compare: Compare | None,
    n_points: int | None,
    progress: Progress,
) -> Traced:
    path, dial, own = test.path, test.path.settings.dial, test.path.settings.setting
    scorer, n_points = Scorer(validation, test), n_points or N_POINTS[path.task]
    compared, solve = read_compared(compare, validation, test), cache(path.unprobed)
    trial_at = cache(lambda setting: scorer.trial(solve(setting).model))

    # Solve, from loose to strict, and try each model on the validation rows.
    if (free := solve(UNCONSTRAINED[dial])).refusal is not None:
        raise InputError(free.refusal)
    if dial == "tau":
        grid = spread_taus(
            lambda tau: trial_at(tau).exposure if solve(tau).refusal is None else 0.0,
            [own or 0.0, *[LEACE] * scorer.erases],
            n_points,
            n_points if scorer.screens else 3 * n_points,  # without probes, trials are cheap
        )[1:]
    else:
        exposed = scorer.screen(free.model, validation.output(free.model)).auc or 1.0
        grid = budget_grid(dial, min(exposed, LOOSEST[path.task]), n_points - 1, own)
    solutions, ending = solved_in_turn(solve, dial, free, grid, progress)
    settings = list(solutions) if dial == "tau" else distinct(solutions, own, trial_at)

    # Measure and probe each model once on the test rows.
    measured, points, models = scorer.measured(list(map(trial_at, settings))), [], []
    for setting, (point, leakage) in zip(settings, measured, strict=True):
        solution = path.with_leakage(solutions[setting], setting, leakage)
        points.append(replace(point, setting=setting, notes=solution.caveats))
        models.append(solution.model)
    return Traced(points, models, compared, ending)


@dataclass(frozen=True, eq=False)
class Trial:
    """A model with its head, and their figures on the validation rows."""

    model: Any
    predict: Map  # the one target; without exactly one, the column whose gap is widest
    recover: Map  # the scorer's `originals`, if it has any
    utility: float
    gap: Gap
    leakage: Estimate | None

    @property
    def exposure(self) -> float:
        """How much of the attribute shows, by the best figure at hand."""
        return (self.leakage or self.gap).value


class Scorer:
    """From z to a utility and a gap.

    With one target, an encoder's utility is that of its head's predictions. Otherwise it is the
    share of the targets' variance, or of X's, that the head recovers. An eraser's output stands in
    for X, so it is measured against X, and by a head that was trained on X.
    """

    def __init__(self, validation: HeldRows, test: HeldRows) -> None:
        if test.path.settings.by_class and not test.has_one_target:
            raise InputError(
                "A frontier compares groups within the classes of one target only. Combine the "
                "targets into one column, or use ",
                Argument("criterion", "demographic_parity"),
                ".",
            )
        self.validation, self.test, self.erases = validation, test, test.path.task == "eraser"
        # Along tau, and with no target to say what is worth keeping, only probes can steer.
        self.screens = test.path.settings.dial == "tau" and test.utility_name == "variance_kept"
        self.screen = _prober(validation, SCREENED_ROWS, quickly=True)
        self._trials: dict[int, Trial] = {}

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

    def trial(self, model: Any) -> Trial:
        """Models with one output share one trial."""
        z, auditor = self.validation.output(model), self.validation.auditor
        if (key := hash(z.tobytes())) not in self._trials:
            predict, recover = self._head(z)
            if self.originals:
                utility = explained(self.originals[0], recover(z), auditor.design.weights).value
            else:
                utility = auditor.utility(predict(z))
            gap = auditor.gap(predict(z))
            leakage = _strength(self.screen(model, z)) if self.screens else None
            self._trials[key] = Trial(model, predict, recover, utility, gap, leakage)
        return self._trials[key]

    def measured(self, trials: list[Trial]) -> list[tuple[Point, Leakage]]:
        """A reader may pick any point by its certificate, so they share their chance of failing."""
        test, unique = self.test, list(dict.fromkeys(trials))
        probe = _prober(
            test, PROBED_ROWS, kernel_measures=True, uncertified=None, n_choices=len(unique)
        )

        def measure(trial: Trial) -> tuple[Point, Leakage]:
            z = test.output(trial.model)
            found = probe(trial.model, z)
            return replace(
                self._on_test(trial, z),
                validation_utility=trial.utility,
                validation_gap=trial.gap,
                validation_leakage=trial.leakage,
                dependence=_dependence(test, z),
                n_components=z.shape[1],
                leakage=found if found.probes else None,
                neighbors_kept=neighbors_kept(self.originals[1], z) if self.erases else None,
            ), found

        # The probes set this filter too, but threads would undo each other's.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            measured = dict(zip(unique, in_parallel(measure, unique), strict=True))
        return [measured[trial] for trial in trials]

    def _on_test(self, trial: Trial, z: Array) -> Point:
        auditor, design, predicted = self.test.auditor, self.test.auditor.design, trial.predict(z)
        if not self.originals:
            return audited_point(auditor.audit(predicted))
        kept = explained(self.originals[1], trial.recover(z), design.weights, design.subjects)
        utility: dict[str, Any] = {"utility": kept.value, "utility_interval": kept.interval}
        if self.test.has_one_target:
            return replace(audited_point(auditor.audit(predicted)), **utility, utility_range=None)
        gap = auditor.gap(predicted)
        return Point(
            **utility, gap=gap.value, gap_interval=gap.interval, noise_floor=gap.noise_floor
        )

    def _head(self, z: Array) -> tuple[Map, Map]:
        """Fit a trial's `predict` and `recover` to the validation rows' z."""
        if self.test.has_one_target:
            return self._predictor_of_x if self.erases else self._predictor(z), np.asarray
        if self.erases:
            return self._widest(z), np.asarray
        recover = _fit(Ridge(), z, self.originals[0], self.validation.rows.weight_array())
        if self.test.rows.y is None:
            return self._widest(z), recover
        column = self._widest(recover(z))
        return lambda z: column(recover(z)), recover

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


def _fit(model: Any, z: Array, y: Array, weights: Array) -> Map:
    spread = np.where(np.ptp(z, axis=0) > 0, z.std(axis=0), 1)
    model.fit(z / spread, y, sample_weight=weights / weights.mean())
    return lambda z: model.predict(z / spread).reshape(len(z), *y.shape[1:])


def _unit_variance(column: pl.Series, categorical: bool) -> Array:
    values = (column.to_dummies() if categorical else column.to_frame()).cast(pl.Float64).to_numpy()
    return values / (np.sqrt(values.var(axis=0).sum()) or 1)


def _prober(held: HeldRows, most_rows: int, **options: Any) -> Callable[[Any, Array], Leakage]:
    """Return what probes a model, given its output on the held rows.

    Probes learn from some of the fitted rows too, as whoever is handed z usually can.
    """
    path, seen = held.path, held.holdout.some_training(most_rows)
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
        random_state=test.holdout.seed,
    )
