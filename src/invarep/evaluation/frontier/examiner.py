"""A path's models on the held-out rows, which are read as the estimator read its own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from invarep._typing import Array, ColumnType, Label
from invarep.data.rows import Rows
from invarep.evaluation.audit.auditor import Auditor
from invarep.evaluation.audit.preparation import prepare_audit
from invarep.evaluation.frontier.holdout import Holdout
from invarep.evaluation.frontier.tradeoff import UNCONSTRAINED, Task
from invarep.fitting.classification.classifier_path import ClassifierPath
from invarep.fitting.erasure.path import ErasurePath
from invarep.fitting.fitter import Path
from invarep.fitting.probed_path import ProbedPath
from invarep.metrics.ratios import FOUR_FIFTHS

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
    path: Path[Any]
    holdout: Holdout
    seed: int

    @cached_property
    def validation(self) -> HeldRows:
        return self._prepared(self.holdout.validation)

    @cached_property
    def test(self) -> HeldRows:
        return self._prepared(self.holdout.test)

    def model_at(self, setting: float, path: Path[Any] | None = None) -> Any:
        """With no budget there is no margin for a confidence either."""
        path, dial = path or self.path, self.path.settings.dial
        if isinstance(path, ProbedPath):
            return path.unprobed(setting)
        return path.at(None if dial != "tau" and setting == UNCONSTRAINED[dial] else setting)

    @property
    def task(self) -> Task:
        return "eraser" if isinstance(self.path, ErasurePath) else self.path.task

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
        labels = self.path.statistics.plan.labels
        return labels.classes if self.has_one_target and not labels.target.smooth else []

    @property
    def balanced(self) -> bool:
        if self.path.task != "encoder":
            return self.path.settings.class_weight == "balanced"
        sizes = self.path.statistics.sums.counts.sum(axis=1)
        return bool(self.classes and sizes.max() > LOPSIDED * sizes.sum())

    @cached_property
    def sensitive_types(self) -> list[ColumnType]:
        variable = self.path.statistics.plan.labels.sensitive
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
            favorable_label=classes[self.path.statistics.favorable] if classes else None,
            reference_group=settings.reference_group,
            intersections=settings.intersections,
            min_ratio=settings.min_ratio or FOUR_FIFTHS,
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
