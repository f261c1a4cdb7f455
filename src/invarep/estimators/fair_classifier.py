"""A classifier that keeps the gap between groups within a budget."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from invarep._errors import InputError, check_share, suggestion
from invarep._typing import Array, ColumnTypes, Data, Label
from invarep.core.calibration import Calibration
from invarep.core.kernels import Kernel
from invarep.core.projection import Projection
from invarep.core.rule import Problem, Rule
from invarep.data.groups import MAX_NUMERIC_LEVELS, MIN_GROUP_SIZE
from invarep.data.schema import Encoded, Schema
from invarep.estimators.base import Predictor
from invarep.fitting.class_scores import BaseScore, ClassScores, ridge_scores
from invarep.fitting.settings import Settings
from invarep.fitting.shortfalls import report_leeway, report_shortfalls
from invarep.fitting.statistics import Study

SAMPLE_ROWS = 100_000
"""Rows on which the multipliers are set. A rate is then known to about 0.002."""


@dataclass(frozen=True)
class BudgetedRule:
    schema: Schema
    projection: Projection
    gamma: float
    scores: ClassScores
    rule: Rule
    classes: tuple[Label, ...]
    favorable: int
    gap: float

    def __call__(self, x: Encoded) -> Array:
        return self.decide(self.estimate(x))

    def estimate(self, x: Encoded) -> tuple[Array, Array]:
        """The part of a prediction that is the same at every budget."""
        return self.scores(self.projection(x), x)

    def decide(self, estimates: tuple[Array, Array]) -> Array:
        return self.rule.scores(*estimates)


class FairClassifier(ClassifierMixin, Predictor[BudgetedRule]):
    """The most accurate deterministic classifier found whose gap is at most `max_gap`.

    The budget is set on scores that were made without each row's own labels, so it carries over
    to new rows up to sampling noise. Prediction needs no sensitive attribute.

    Parameters
    ----------
    max_gap : float or None
        The largest difference allowed between two groups' rates of any predicted class.
        None leaves the classifier unconstrained.
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"}
        Compare the rates over all rows, within each true class, or the rate of the favourable
        prediction within the favourable class.
    favorable_label : label, optional
        The good outcome. By default the last class in sorted order.
    selection_rate : float, optional
        Hold the overall rate of the favourable prediction at this share.
    class_weight : "balanced" or mapping from class to weight, optional
        "balanced" maximises balanced accuracy, which suits rare classes.
    base_score : column name or place, or one for each class, optional
        Columns of X that hold your own model's probabilities, out of fold for the training rows.
        They replace the class scores, and only the correction is learned. With two classes one
        column does, and the training labels tell which class it is the probability of.
    kernel, n_features, bandwidth, regularization, categorical_features, dtype, random_state
        As for `KernelEncoder`.
    sensitive_type, min_group_size
        As for `KernelEncoder`. A continuous attribute is compared across its quintiles.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    favorable_label_ : label
    gap_ : float
        The gap on the training rows, each scored as if it were new. It includes sampling noise,
        so with small groups it may exceed `max_gap`, and a warning names them.
    regularization_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from invarep.datasets import make_lending
    >>> data = make_lending(4000)
    >>> model = FairClassifier(max_gap=0.05)
    >>> model = model.fit(data.X, data.y, sensitive_features=data.sensitive_features)
    >>> model.gap_ < 0.06
    True
    """

    def __init__(
        self,
        max_gap: float | None = 0.02,
        *,
        criterion: str = "demographic_parity",
        favorable_label: Label | None = None,
        selection_rate: float | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        base_score: Data = None,
        kernel: Kernel = "auto",
        n_features: int | None = None,
        bandwidth: float | str = "auto",
        regularization: float | str = "auto",
        sensitive_type: ColumnTypes = "auto",
        categorical_features: Data = None,
        min_group_size: int = MIN_GROUP_SIZE,
        dtype: Any = "auto",
        random_state: Any = 0,
    ) -> None:
        self.max_gap = max_gap
        self.criterion = criterion
        self.favorable_label = favorable_label
        self.selection_rate = selection_rate
        self.class_weight = class_weight
        self.base_score = base_score
        self.kernel = kernel
        self.n_features = n_features
        self.bandwidth = bandwidth
        self.regularization = regularization
        self.sensitive_type = sensitive_type
        self.categorical_features = categorical_features
        self.min_group_size = min_group_size
        self.dtype = dtype
        self.random_state = random_state

    def predict(self, X: Data) -> Array:
        """Return each row's class, as it was spelled in `fit`."""
        scores = self._apply(X)
        return self.classes_[scores.argmax(axis=1)]

    def predict_proba(self, X: Data) -> Array:
        """Return scores of shape (n_rows, n_classes) that add up to 1; the largest is predicted.

        Without a budget, a selection rate or class weights they are calibrated probabilities.
        Otherwise they include the correction, and the budget holds for the decisions alone.
        """
        scores = self._apply(X)
        scores += (1 - scores.sum(axis=1, keepdims=True)) / scores.shape[1]
        positive = scores + np.hypot(scores, 1e-3)  # 2 max(score, 0), but strictly increasing
        return positive / positive.sum(axis=1, keepdims=True)

    @property
    def classes_(self) -> Array:
        return np.array(self._model.classes)

    @property
    def favorable_label_(self) -> Label:
        return self._model.classes[self._model.favorable]

    @property
    def gap_(self) -> float:
        return self._model.gap

    def _settings(self) -> Settings:
        for name in ("max_gap", "selection_rate"):
            if getattr(self, name) is not None:
                check_share(name, getattr(self, name))
        needs = {"target_type": "categorical", "quintiles": True, "sample_rows": SAMPLE_ROWS}
        return Settings.of(self.get_params(), **needs)

    def _solver(self, study: Study) -> Callable[[float | None], BudgetedRule]:
        classes, examples, constrained = study.classes, study.examples, study.constrained
        _refuse_measurements(classes)
        gains, base = self._gains(study), None
        if self.base_score is not None:
            base = BaseScore.find(self.base_score, study.plan.schema, examples, len(classes))

        projection, gamma, ridge = ridge_scores(study)
        weights, n_rows = examples.shares, examples.effective_sizes().item()
        scores = ClassScores(
            classes=Calibration.fit(ridge[:, : len(classes)], examples.y.codes, weights, n_rows),
            cells=Calibration.fit(ridge[:, len(classes) :], examples.cells, weights, n_rows),
            base=base,
            gains=gains,
            constrained=constrained,
            shares=study.total.mean[-constrained.size :][constrained.ravel()],
        )
        cells = study.constrained_cells
        only_favorable = self.criterion == "equal_opportunity" or len(classes) == 2
        problem = Problem(
            *scores(ridge, examples.x),
            cells=cells,
            weights=weights,
            sizes=examples.effective_sizes(cells, len(scores.shares)),
            conditions=np.nonzero(constrained)[0],
            watched=np.array([study.favorable]) if only_favorable else np.arange(len(classes)),
            favorable=study.favorable,
            selection_rate=self.selection_rate,
        )

        def solve(max_gap: float | None) -> BudgetedRule:
            rule = problem.solve(max_gap)
            report_shortfalls(problem, rule, max_gap)
            report_leeway(problem, rule, max_gap, study.cell_names(constrained))
            shared = study.plan.schema, projection, gamma, scores
            return BudgetedRule(*shared, rule, tuple(classes), study.favorable, problem.gap(rule))

        return solve

    def _gains(self, study: Study) -> Array:
        classes, weight = study.classes, self.class_weight
        if weight is None:
            return np.ones(len(classes))
        if isinstance(weight, Mapping):
            if unknown := [label for label in weight if label not in classes]:
                raise InputError(
                    f"class_weight names {unknown[0]!r}, which is not a class. "
                    + suggestion(unknown[0], classes)
                )
            gains = np.array([weight.get(label, 1) for label in classes], dtype=float)
        elif weight == "balanced":
            gains = 1 / np.bincount(study.examples.y.codes, study.examples.shares)
        else:
            raise InputError(f"class_weight cannot be {weight!r}. Give 'balanced' or a mapping.")
        if not (np.isfinite(gains).all() and gains.min() >= 0 and gains.max() > 0):
            raise InputError("class_weight must be finite, 0 or more, and not all zero.")
        return gains / gains.max()


def _refuse_measurements(classes: list[Label]) -> None:
    if len(classes) > MAX_NUMERIC_LEVELS and any(isinstance(c, float) and c % 1 for c in classes):
        raise InputError(
            f"Unknown label type: continuous. The target has {len(classes)} different fractional "
            "values. Use FairRegressor, or convert the values to text if they are classes."
        )
