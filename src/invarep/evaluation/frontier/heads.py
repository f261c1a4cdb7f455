"""From a model's output on held-out rows to a utility and a gap.

An encoder makes no predictions, so a linear model, its head, is fitted on the validation rows' z.
What a richer model could find of the sensitive attribute is for the probes to say.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge

from invarep._errors import InputError, Parameter
from invarep._typing import Array, Data
from invarep.data.groups import Grouping
from invarep.data.rows import Rows
from invarep.evaluation.frontier.examiner import Examiner, HeldRows
from invarep.evaluation.frontier.tradeoff import Point, audited_point, measured_point
from invarep.metrics.intervals import Estimate, Gap
from invarep.metrics.preservation import neighbors_kept
from invarep.metrics.utility import explained

MOST_COLUMNS = 32
"""Of a wider z, the gap is sought among this many leading columns."""

Scores: TypeAlias = tuple[float, Gap, Callable[[Array], Point]]
"""The validation rows' utility and gap, and what measures the same model's test output."""


def scorer(examiner: Examiner) -> Callable[[Array], Scores]:
    """Return what scores a model from its output on the validation rows."""
    if examiner.task == "eraser":
        return _eraser(examiner, examiner.model_at(0))
    if examiner.has_one_target:
        if examiner.task == "encoder":
            return lambda z: _predictions(examiner, z, _head(examiner, z))
        return partial(_predictions, examiner)
    if examiner.path.settings.fairness.by_class:
        raise InputError(
            "A frontier compares groups within the classes of one target only. Combine the "
            "targets into one column, or use ",
            Parameter("criterion", "demographic_parity"),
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
    holdout, plan = examiner.holdout, examiner.path.statistics.plan
    rows = Rows.concatenate([holdout.validation, holdout.test])
    if rows.y is None:
        targets = plan.schema.encode(rows.X, quiet=True)[:]
    else:
        categorical = plan.labels.target.grouping.columns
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
