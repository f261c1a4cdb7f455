"""A path's models on the held-out rows, which are read as the estimator read its own.

An encoder makes no predictions, so a linear model, its head, is fitted on the validation rows' z.
What a richer model could find of the sensitive attribute is for the probes to say.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge

from invarep._errors import Argument, InputError
from invarep._typing import Array, ColumnType, Data, Label
from invarep.auditing.audit import prepare_audit
from invarep.auditing.auditor import Auditor
from invarep.data.groups import Grouping
from invarep.data.rows import Rows
from invarep.encoders.held_out import ProbedPath, measure_leakage
from invarep.fit.path import ModelPath, Solution
from invarep.frontier.holdout import Holdout
from invarep.frontier.tradeoff import UNCONSTRAINED, Point, Task, audited_point, measured_point
from invarep.metrics.cells import Estimate, Gap
from invarep.metrics.rates import FOUR_FIFTHS
from invarep.metrics.utility import explained, neighbors_kept
from invarep.models.leakage import Leakage
from invarep.predictors.decisions import ClassifierPath

# A path's models on the held-out rows, which are read as the estimator read its own.

LOPSIDED = 0.9
"""Where one class has this share of the rows, a plain model on z would predict nothing else."""


@dataclass(frozen=True)
class HeldRows:
    """The validation rows, or the test rows."""

    rows: Rows
    auditor: Auditor
    output: Callable[[Any], Array]  # of any of the path's models: predictions, or z
    score: Callable[[Any], Array]  # for a classifier, what ranks the rows for the favourable class


@dataclass(frozen=True)
class Examiner:
    path: ModelPath[Any]
    holdout: Holdout
    seed: int

    @cached_property
    def validation(self) -> HeldRows:
        return self._prepared(self.holdout.validation)

    @cached_property
    def test(self) -> HeldRows:
        return self._prepared(self.holdout.test)

    def solve(self, setting: float, path: ModelPath[Any] | None = None) -> Solution[Any]:
        """With no budget there is no margin for a confidence either."""
        path, dial = path or self.path, self.path.settings.dial
        if isinstance(path, ProbedPath):
            return path.unprobed(setting)
        return path.solve(None if dial != "tau" and setting == UNCONSTRAINED[dial] else setting)

    def asked(self, parameter: str) -> Any:
        """A parameter that only some models take, or None."""
        return getattr(self.path.settings, parameter, None)

    @property
    def task(self) -> Task:
        return self.path.task

    @property
    def recovers(self) -> Literal["variance_kept", "mean_r2"] | None:
        """The name of the utility, where that is not one of predictions."""
        if self.task == "eraser" or self.holdout.test.y is None:
            return "variance_kept"
        return None if self.has_one_target else "mean_r2"

    @property
    def has_one_target(self) -> bool:
        return self.holdout.test.y is not None and self.holdout.test.y.width == 1

    @property
    def classes(self) -> list[Label]:
        """Empty unless there is one target, which holds classes."""
        labels = self.path.table.labels
        return labels.classes if self.has_one_target and not labels.target.smooth else []

    @property
    def balanced(self) -> bool:
        if self.path.task not in ("encoder", "eraser"):
            return self.asked("class_weight") == "balanced"
        sizes = self.path.table.counts.sum(axis=1)
        return bool(self.classes and sizes.max() > LOPSIDED * sizes.sum())

    @cached_property
    def sensitive_types(self) -> list[ColumnType]:
        variable = self.path.table.labels.sensitive
        continuous = {*variable.grouping.edges, *getattr(variable.smooth, "columns", ())}
        names = self.holdout.test.s.columns
        return ["continuous" if name in continuous else "categorical" for name in names]

    def auditor(self, rows: Rows) -> Auditor:
        def target(rows: Rows) -> Any:
            """Without exactly one, any numbers that vary will do: no parity gap looks at them."""
            return rows.y if self.has_one_target else np.arange(len(rows), dtype=float)

        settings, training = self.path.settings, self.holdout.all_training
        classes = self.classes
        if classes and rows.y is not None:  # a test period may bring a class of its own
            classes = list(
                dict.fromkeys([*classes, *rows.y.to_series().drop_nulls().unique().sort()])
            )
        return prepare_audit(
            target(rows),
            sensitive_features=rows.s,
            criterion=settings.criterion,
            favorable_label=classes[self.path.table.favorable] if classes else None,
            reference_group=settings.reference_group,
            intersections=settings.intersections,
            min_ratio=self.asked("min_ratio") or FOUR_FIFTHS,
            min_group_size=settings.min_group_size,
            target_type="categorical" if classes else "continuous",
            sensitive_type=self.sensitive_types,
            sample_weight=rows.weights,
            subjects=rows.subjects,
            balanced=self.balanced,
            random_state=self.seed,
            classes=classes,
            training=None if training is None else (target(training), training.s),
        )

    def _prepared(self, rows: Rows) -> HeldRows:
        path, output = self.path, self.path.outputs(rows.X)
        score = path.favorable_scores(rows.X) if isinstance(path, ClassifierPath) else output
        return HeldRows(rows, self.auditor(rows), output, score)


# From a model's output on held-out rows to a utility and a gap.

MOST_COLUMNS = 32
"""Of a wider z, the gap is sought among this many leading columns."""

Scores: TypeAlias = tuple[float, Gap, Callable[[Array], Point]]
"""The validation rows' utility and gap, and what measures the same model's test output."""


def scorer(examiner: Examiner) -> Callable[[Array], Scores]:
    """Return what scores a model from its output on the validation rows."""
    if examiner.task == "eraser":
        return _eraser(examiner, examiner.solve(0).model)
    if examiner.has_one_target:
        if examiner.task == "encoder":
            return lambda z: _predictions(examiner, z, _head(examiner, z))
        return partial(_predictions, examiner)
    if examiner.path.settings.fairness.by_class:
        raise InputError(
            "A frontier compares groups within the classes of one target only. Combine the "
            "targets into one column, or use ",
            Argument("criterion", "demographic_parity"),
            ".",
        )
    return partial(_reconstruction, examiner, *_targets(examiner))


def _predictions(
    examiner: Examiner, output: Array, head: Callable[[Array], Data] = np.asarray
) -> Scores:
    utility, gap = examiner.validation.auditor.headline(head(output))
    return utility, gap, lambda output: audited_point(examiner.test.auditor.audit(head(output)))


def _head(examiner: Examiner, z: Array) -> Callable[[Array], Array]:
    """A logistic or linear regression of the one target on the validation rows' z."""
    rows = examiner.validation.auditor.rows
    z, y, weights = z[rows.known], rows.y[rows.known], rows.design.weights[rows.known]
    if not rows.classes:
        return _fit(Ridge(), z, y, weights)
    if examiner.balanced:
        weights = weights / np.bincount(y, weights)[y]
    model = LogisticRegression(max_iter=500) if np.ptp(y) else DummyClassifier()
    codes, classes = _fit(model, z, y, weights), np.array(rows.classes)
    return lambda z: classes[codes(z)]


def _eraser(examiner: Examiner, identity: Any) -> Callable[[Array], Scores]:
    """Its output stands in for X, so it is measured against X, and by a head trained on X."""
    known, held_out = examiner.validation.output(identity), examiner.test.output(identity)
    head = _head(examiner, known) if examiner.has_one_target else None

    def score(z: Array) -> Scores:
        gap, measure = _predictions(examiner, z, head)[1:] if head else _widest(examiner, z)

        def on_test(z: Array) -> Point:
            point = _recovered(measure(z), examiner.test, held_out, z)
            return replace(point, neighbors_kept=neighbors_kept(held_out, z))

        return explained(known, z, examiner.validation.rows.weight_array()).value, gap, on_test

    return score


def _reconstruction(examiner: Examiner, known: Array, held_out: Array, z: Array) -> Scores:
    """For several targets, or none: how much of them, or of X, a linear map from z recovers."""
    test = examiner.test
    head = _fit(Ridge(), z, known, weights := examiner.validation.rows.weight_array())
    gap, measure = _widest(examiner, z) if test.rows.y is None else _widest(examiner, z, head)
    utility = explained(known, head(z), weights).value
    return utility, gap, lambda z: _recovered(measure(z), test, held_out, head(z))


def _recovered(point: Point, test: HeldRows, truth: Array, estimate: Array) -> Point:
    """The point with the share of `truth`'s variance that `estimate` explains as its utility."""
    found = explained(truth, estimate, test.rows.weight_array(), test.auditor.design.subjects)
    return replace(point, utility=found.value, utility_interval=found.interval)


def _widest(
    examiner: Examiner, z: Array, head: Callable[[Array], Array] = np.asarray
) -> tuple[Gap, Callable[[Array], Point]]:
    """The Kolmogorov-Smirnov gap of the head's column that is widest on the validation rows."""
    validation, test = examiner.validation.auditor, examiner.test.auditor
    columns = head(z).T[:MOST_COLUMNS]
    widest = np.argmax([validation.scores(column)[1] for column in columns])

    def on_test(z: Array) -> Point:
        return measured_point(Estimate(0, (0, 0)), test.headline(head(z)[:, widest])[1])

    return validation.headline(columns[widest])[1], on_test


def _targets(examiner: Examiner) -> list[Array]:
    """Those of the validation rows and of the test rows."""
    holdout, path = examiner.holdout, examiner.path
    rows = Rows.concatenate([holdout.validation, holdout.test])
    if rows.y is None:
        targets = path.schema.encode(rows.X, quiet=True)[:]
    else:
        categorical = path.table.labels.target.grouping.columns
        targets = np.hstack([_unit_variance(c, c.name in categorical) for c in rows.y])
    return np.split(targets, [len(holdout.validation)])


def _unit_variance(column: pl.Series, categorical: bool) -> Array:
    if categorical:
        codes = Grouping.of(column.to_frame(), "categorical").codes(column.to_frame())
        values = (codes[:, None] == np.arange(codes.max() + 1)).astype(float)
    else:
        values = column.cast(pl.Float64).to_numpy()[:, None]
    return values / (np.sqrt(values.var(axis=0).sum()) or 1)


def _fit(model: Any, z: Array, y: Array, weights: Array) -> Callable[[Array], Array]:
    spread = np.where(np.ptp(z, axis=0) > 0, z.std(axis=0), 1)
    model.fit(z / spread, y, sample_weight=weights / weights.mean())
    return lambda z: model.predict(z / spread).reshape(len(z), *y.shape[1:])


# What probes read from an encoder's output on the held-out rows.

PROBED_ROWS = 3_000
"""Of the test rows, at which an AUC is known to about 0.02; and as many of the fitted rows."""

SCREENED_ROWS = 1_000
"""The same of the validation rows, whose figure only steers."""


def tested_leakage(examiner: Examiner) -> Callable[[Any, Array], Leakage]:
    """Return what probes a model, given its output on the test rows."""
    return _prober(examiner, examiner.test, most_rows=PROBED_ROWS, kernel_measures=True)


def validation_leakage(examiner: Examiner) -> Callable[[Any, Array], Estimate | None]:
    """The same with the quick probes, on one scale for any attribute: 2 AUC - 1, or rho."""
    probe = _prober(examiner, examiner.validation, most_rows=SCREENED_ROWS, quickly=True)

    def strength(model: Any, z: Array) -> Estimate | None:
        if not (found := probe(model, z)).probes:
            return None
        best = found.probes[0]
        if best.auc is not None and found.auc_interval:
            low, high = found.auc_interval
            return Estimate(best.strength, (2 * low - 1, 2 * high - 1))
        return Estimate(best.strength, found.rank_correlation_interval or (0, 1))

    return strength


def _prober(
    examiner: Examiner, held: HeldRows, most_rows: int, **options: bool
) -> Callable[[Any, Array], Leakage]:
    """Probes learn from some of the fitted rows too, as whoever is handed z usually can."""
    path, seen = examiner.path, examiner.holdout.some_training(most_rows, examiner.seed)
    rows, on_seen = Rows.concatenate([held.rows, seen]), path.outputs(seen.X)
    is_fitted = np.arange(len(rows)) >= len(held.rows)

    def probe(model: Any, z: Array) -> Leakage:
        both = np.vstack([z, on_seen(model)])
        return measure_leakage(
            path.table, rows, both, is_fitted, None, most_rows=most_rows, **options
        )

    return probe
