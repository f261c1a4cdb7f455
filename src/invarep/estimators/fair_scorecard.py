"""A table of points that keeps the gap between groups within a budget."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from invarep._typing import Array, ColumnTypes, Data, Label
from invarep.data.groups import MIN_GROUP_SIZE
from invarep.estimators.base import Estimator
from invarep.fitting.classification.scorecard_path import ScorecardPath
from invarep.models.scorecard import Scorecard


class FairScorecard(ClassifierMixin, Estimator[Scorecard]):
    """A classifier for two classes that adds up whole points, one number for each column.

    A row gets the favourable class if its total is above 0. The budget is met by the points
    themselves, so neither the sensitive attribute nor an estimate of it takes part in a decision.

    Parameters
    ----------
    max_gap, min_ratio, reference_group, intersections, confidence, criterion
        The budget, as for `FairClassifier`.
    favorable_label, selection_rate, class_weight
        As for `FairClassifier`.
    monotonic_cst : mapping from column to 1, -1 or 0, or one of those for each column, optional
        1 means that a larger value never lowers the favourable outcome's score, and -1 that it
        never raises it. A missing value has points of its own, outside that order.
    sensitive_type, categorical_features, min_group_size, allow_missing_target, random_state
        As for `FairClassifier`.

    Attributes
    ----------
    points_ : polars.DataFrame
        The whole model. A total is the `points` of the row of `kind` "base" and, for each `column`,
        of the row that its value matches: "missing"; a "range" with `low` <= value < `high`, where
        a blank end is open; its "category"; or else "other". `baseline` is the column's mean
        points among the training rows that got the favourable class.
    classes_, favorable_label_, gap_, ratio_, n_features_in_, feature_names_in_
        As for `FairClassifier`.

    Examples
    --------
    >>> from invarep.datasets import make_lending
    >>> data = make_lending(4000)
    >>> card = FairScorecard(min_ratio=0.8, monotonic_cst={"credit_score": 1})
    >>> card = card.fit(data.X, data.y, sensitive_features=data.sensitive_features)
    >>> card.points_.filter(column="credit_score", kind="range")["points"].is_sorted()
    True
    >>> card.reasons(data.X[:5], n=2).columns
    ['reason_1', 'cost_1', 'reason_2', 'cost_2']
    """

    _path = ScorecardPath

    def __init__(
        self,
        max_gap: float | None = 0.02,
        *,
        min_ratio: float | None = None,
        reference_group: Any = None,
        intersections: bool = True,
        confidence: float | None = None,
        criterion: str = "demographic_parity",
        favorable_label: Label | None = None,
        selection_rate: float | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        monotonic_cst: Mapping[Any, int] | Sequence[int] | None = None,
        sensitive_type: ColumnTypes = "auto",
        categorical_features: Data = None,
        min_group_size: int = MIN_GROUP_SIZE,
        allow_missing_target: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.max_gap = max_gap
        self.min_ratio = min_ratio
        self.reference_group = reference_group
        self.intersections = intersections
        self.confidence = confidence
        self.criterion = criterion
        self.favorable_label = favorable_label
        self.selection_rate = selection_rate
        self.class_weight = class_weight
        self.monotonic_cst = monotonic_cst
        self.sensitive_type = sensitive_type
        self.categorical_features = categorical_features
        self.min_group_size = min_group_size
        self.allow_missing_target = allow_missing_target
        self.random_state = random_state

    def decision_function(self, X: Data) -> Array:
        """Return each row's total of points. It rises with the odds of the favourable class.

        scikit-learn's scorers take it to rise with the last class, which is the default one.
        """
        x = self._read(X)
        return self._model.score(x)

    def predict(self, X: Data) -> Array:
        """Return each row's class, as it was spelled in `fit`."""
        x = self._read(X)
        return self._model(x)

    def predict_proba(self, X: Data) -> Array:
        """Return each class's probability among rows with the same total, of shape (n_rows, 2).

        Under a budget, a selection rate or class weights, the cutoff need not lie at one half.
        """
        x = self._read(X)
        return self._model.probabilities(x)

    def reasons(self, X: Data, n: int = 4) -> pl.DataFrame:
        """Return the `n` columns that cost each row most, as reason_1, cost_1, reason_2, ...

        A column's cost is its `baseline` in `points_`, less the row's points. Where fewer than `n`
        columns cost anything, the rest are null.
        """
        x = self._read(X)
        return self._model.reasons(x, n)

    @property
    def points_(self) -> pl.DataFrame:
        return self._model.table()

    @property
    def classes_(self) -> Array:
        return np.array(self._model.classes)

    @property
    def favorable_label_(self) -> Label:
        return self._model.classes[self._model.favorable]

    @property
    def gap_(self) -> float:
        return self._model.gap

    @property
    def ratio_(self) -> float:
        return np.nan if self._model.ratio is None else self._model.ratio

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
