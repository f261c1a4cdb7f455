"""From an estimator's output on held-out rows to a utility and a gap.

An encoder makes no predictions, so a linear model is fitted on the validation rows' z. What a
richer model could find of the sensitive attribute is for the probes to say.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge

from invarep._errors import InputError
from invarep._typing import Array, ColumnType, Data, Label
from invarep.data.groups import Grouping
from invarep.data.rows import Rows
from invarep.evaluation.audit.audit import prepare_audit
from invarep.evaluation.audit.auditor import Auditor, ClassAuditor
from invarep.evaluation.frontier.holdout import Holdout
from invarep.evaluation.frontier.tradeoff import Point
from invarep.evaluation.frontier.trials import Score, audited_point
from invarep.fitting.statistics import Study
from invarep.metrics.utility import explained

MOST_COLUMNS = 32
"""Of a wider z, the gap is sought among this many leading columns."""


@dataclass(frozen=True)
class Examiner:
    """Prepares held-out rows for audits, reading their columns as the estimator read its own."""

    study: Study
    holdout: Holdout
    balanced: bool
    seed: int

    @property
    def classes(self) -> list[Label] | None:
        y, target = self.holdout.test.y, self.study.plan.labels.target
        return self.study.classes if y is not None and y.width == 1 and not target.smooth else None

    @cached_property
    def sensitive_types(self) -> list[ColumnType]:
        variable = self.study.plan.labels.sensitive
        continuous = {*variable.grouping.edges, *getattr(variable.smooth, "columns", ())}
        names = self.holdout.test.s.columns
        return ["continuous" if name in continuous else "categorical" for name in names]

    def auditor(self, rows: Rows) -> Auditor:
        settings, training = self.study.plan.settings, self.holdout.all_training
        return prepare_audit(
            _single_target(rows),
            sensitive_features=rows.s,
            criterion=settings.criterion,
            favorable_label=settings.favorable_label if self.classes else None,
            min_group_size=settings.min_group_size,
            target_type="categorical" if self.classes else "continuous",
            sensitive_type=self.sensitive_types,
            sample_weight=rows.weights,
            balanced=self.balanced,
            random_state=self.seed,
            classes=self.classes,
            training=None if training is None else (_single_target(training), training.s),
        )

    @cached_property
    def validation(self) -> Auditor:
        return self.auditor(self.holdout.validation)

    @cached_property
    def test(self) -> Auditor:
        return self.auditor(self.holdout.test)

    def score_predictions(
        self, predicted: Array, head: Callable[[Array], Data] = np.asarray
    ) -> Score:
        return Score(
            *self.validation.headline(predicted),
            on_test=lambda output: audited_point(self.test.audit(head(output))),
        )

    def score_encoding(self, z: Array) -> Score:
        """For one target: the predictions of a logistic or linear regression on z."""
        auditor, weights = self.validation, self.holdout.validation.weight_array()
        if not isinstance(auditor, ClassAuditor):
            head = _fit(Ridge(), z, auditor.y, weights)
            return self.score_predictions(head(z), head)
        if self.balanced:
            weights = weights / np.bincount(auditor.y, weights)[auditor.y]
        model = LogisticRegression(max_iter=500) if np.ptp(auditor.y) else DummyClassifier()
        codes, classes = _fit(model, z, auditor.y, weights), np.array(auditor.classes)
        return self.score_predictions(classes[codes(z)], lambda z: classes[codes(z)])


@dataclass(frozen=True)
class Reconstruction:
    """Scores an encoder with several targets, or none, by what a linear map from z recovers.

    The gap is the Kolmogorov-Smirnov gap of one column, the widest on the validation rows: of the
    recovered targets, or without targets of z itself.
    """

    examiner: Examiner

    def __post_init__(self) -> None:
        if self.examiner.study.plan.settings.by_class:
            raise InputError(
                "A frontier compares groups within the classes of one target only. Combine the "
                "targets into one column, or use criterion='demographic_parity'."
            )

    @property
    def utility_name(self) -> Literal["mean_r2", "variance_kept"]:
        return "variance_kept" if self.examiner.holdout.test.y is None else "mean_r2"

    def score(self, z: Array) -> Score:
        examiner, (known, held_out) = self.examiner, self._targets
        weights = examiner.holdout.validation.weight_array()
        head = _fit(Ridge(), z, known, weights)

        def columns(z: Array) -> Array:
            return (z if examiner.holdout.test.y is None else head(z)).T[:MOST_COLUMNS]

        def on_test(z: Array) -> Point:
            utility = explained(held_out, head(z), examiner.holdout.test.weight_array())
            gap = examiner.test.headline(columns(z)[widest])[1]
            return Point(
                setting=0.0,
                utility=utility.value,
                utility_interval=utility.interval,
                gap=gap.value,
                gap_interval=gap.interval,
                noise_floor=gap.noise_floor,
            )

        candidates = columns(z)
        widest = np.argmax([examiner.validation.scores(column)[1] for column in candidates])
        gap = examiner.validation.headline(candidates[widest])[1]
        return Score(explained(known, head(z), weights).value, gap, on_test)

    @cached_property
    def _targets(self) -> Sequence[Array]:
        """Those of the validation rows and of the test rows."""
        holdout, plan = self.examiner.holdout, self.examiner.study.plan
        rows = Rows.concatenate([holdout.validation, holdout.test])
        if rows.y is None:
            targets = plan.schema.encode(rows.X, quiet=True)[:]
        else:
            categorical = plan.labels.target.grouping.columns
            targets = np.hstack([_unit_variance(c, c.name in categorical) for c in rows.y])
        return np.split(targets, [len(holdout.validation)])


def _single_target(rows: Rows) -> Data:
    """Without exactly one, any numbers that vary will do: they play no part in a parity gap."""
    return rows.y if rows.y is not None and rows.y.width == 1 else np.arange(len(rows), dtype=float)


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
