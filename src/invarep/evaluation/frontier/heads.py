"""From a model's output on held-out rows to a utility and a gap.

An encoder makes no predictions, so a linear model, its head, is fitted on the validation rows' z.
What a richer model could find of the sensitive attribute is for the probes to say.
"""

from collections.abc import Callable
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
from invarep.evaluation.audit.auditor import ClassAuditor
from invarep.evaluation.frontier.examiner import Examiner
from invarep.evaluation.frontier.tradeoff import Point, audited_point, measured_point
from invarep.metrics.intervals import Gap
from invarep.metrics.utility import explained

MOST_COLUMNS = 32
"""Of a wider z, the gap is sought among this many leading columns."""

Scores: TypeAlias = tuple[float, Gap, Callable[[Array], Point]]
"""The validation rows' utility and gap, and what measures the same model's test output."""


def scorer(examiner: Examiner) -> Callable[[Array], Scores]:
    """Return what scores a model from its output on the validation rows."""
    if examiner.has_one_target:
        return partial(_predictions if examiner.path.task != "encoder" else _encoding, examiner)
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


def _encoding(examiner: Examiner, z: Array) -> Scores:
    """For one target: the predictions of a logistic or linear regression on z."""
    auditor, weights = examiner.validation.auditor, examiner.holdout.validation.weight_array()
    if not isinstance(auditor, ClassAuditor):
        return _predictions(examiner, z, _fit(Ridge(), z, auditor.y, weights))
    if examiner.balanced:
        weights = weights / np.bincount(auditor.y, weights)[auditor.y]
    model = LogisticRegression(max_iter=500) if np.ptp(auditor.y) else DummyClassifier()
    codes, classes = _fit(model, z, auditor.y, weights), np.array(auditor.classes)
    return _predictions(examiner, z, lambda z: classes[codes(z)])


def _reconstruction(examiner: Examiner, known: Array, held_out: Array, z: Array) -> Scores:
    """For several targets, or none: how much of them, or of X, a linear map from z recovers.

    The gap is the Kolmogorov-Smirnov gap of one column, the widest on the validation rows: of the
    recovered targets, or without targets of z itself.
    """
    validation, test = examiner.validation, examiner.test
    head = _fit(Ridge(), z, known, weights := validation.rows.weight_array())

    def columns(z: Array) -> Array:
        return (z if test.rows.y is None else head(z)).T[:MOST_COLUMNS]

    def on_test(z: Array) -> Point:
        utility = explained(held_out, head(z), test.rows.weight_array())
        return measured_point(utility, test.auditor.headline(columns(z)[widest])[1])

    widest = np.argmax([validation.auditor.scores(column)[1] for column in columns(z)])
    gap = validation.auditor.headline(columns(z)[widest])[1]
    return explained(known, head(z), weights).value, gap, on_test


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
