"""The predictors that keep the gap between groups within a budget."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any, TypeVar

import numpy as np
import polars as pl
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from invarep._typing import Array, ColumnTypes, Data, Label
from invarep.data.frames import check_aligned
from invarep.data.groups import MIN_GROUP_SIZE
from invarep.estimators.base import Estimator, model_of, with_parameters
from invarep.kernel.choice import Kernel
from invarep.models.classifier import BudgetedRule
from invarep.models.regressor import Regression
from invarep.models.scorecard import Scorecard
from invarep.predictors.classifier import RulePath
from invarep.predictors.regressor import RegressionPath
from invarep.predictors.scorecard.path import ScorecardPath

C = TypeVar("C", bound=BudgetedRule | Scorecard)


class AlignedScore:
    """Goes before scikit-learn's mixin, whose `score` would pair any rows by position."""

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """Return a classifier's accuracy on these rows, or a regressor's R²."""
        check_aligned(X=X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)  # type: ignore[misc]


class Classifier(AlignedScore, ClassifierMixin, Estimator[C]):
    def predict(self, X: Data) -> Array:
        """Return each row's class, as it was spelled in `fit`."""
        return model_of(self)(self._read(X))

    @property
    def classes_(self) -> Array:
        return np.array(self._model.classes)

    @property
    def favorable_label_(self) -> Label | None:
        favorable = self._model.favorable
        return None if favorable is None else self._model.classes[favorable]

    @property
    def gap_(self) -> float:
        return self._model.gap

    @property
    def ratio_(self) -> float:
        return np.nan if self._model.ratio is None else self._model.ratio


@with_parameters
class FairClassifier(Classifier[BudgetedRule]):
    """The most accurate deterministic classifier found that keeps within `max_gap` or `min_ratio`.

    The budget is set on scores that were made without each row's own labels, so it carries over
    to new rows up to sampling noise. Prediction needs no sensitive attribute.

    Parameters
    ----------
    max_gap : float or None
        The largest difference allowed between two groups' rates of any predicted class.
        None leaves the classifier unconstrained.
    min_ratio : float, optional
        Every group's rate of the favourable prediction is at least this share of the highest
        group's, or of the reference group's. When given, it takes the place of `max_gap`.
    reference_group : value, or mapping from attribute to value, optional
        Compare each group with this one. Only shortfalls in the favourable prediction count, so
        no group is held back for being above it.
    intersections : bool
        With several attributes, compare their combinations, and each by itself too if some are
        too small or incomplete. False compares each by itself only.
    confidence : float, optional
        The probability, such as 0.95, with which the budget holds in the population. Without it
        the budget is aimed at, and the true gap is above it about half of the time.
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"}
        Compare the rates over all rows, within each true class, or the rate of the favourable
        prediction within the favourable class.
    favorable_label : label, optional
        The good outcome. By default a plainly good word such as "approved", or else 1, true or yes
        unless y is named as a harm such as "default". Where there is none, a ratio, a reference
        group, a selection rate and equal opportunity ask for it.
    selection_rate : float, optional
        Hold the overall rate of the favourable prediction at this share. If ties or the budget
        put that out of reach, `fit` stops.
    class_weight : "balanced" or mapping from class to weight, optional
        "balanced" maximises balanced accuracy, which suits rare classes.
    estimator : scikit-learn classifier, optional
        Takes the kernel's place. Clones of it learn the target and the groups, from up to 100,000
        rows of X as you pass it, in five folds and then whole. An `LGBMClassifier` also takes text
        columns, and is the only kind that `save` can store.
    base_score : column name or place, or one for each class, optional
        Columns of X that hold your own model's scores, out of fold for the training rows. They
        replace the class scores, and only the correction is learned. Probabilities are taken as
        they are; log-odds or points are calibrated first. With two classes one column does, and
        the training labels tell which class it favours.
    allow_missing_target : bool
        Accept rows whose y is None or NaN, such as declined applicants. The scores are learned
        from the others, and the budget and the selection rate are met over all, also for a group
        in which nobody has an outcome.
    kernel, n_features, bandwidth, regularization, categorical_features, dtype, random_state
        As for `KernelEncoder`.
    sensitive_type, min_group_size
        As for `KernelEncoder`. A continuous attribute is compared across its quintiles.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    favorable_label_ : label or None
    gap_ : float
        The gap on the training rows, each scored as if it were new. It includes sampling noise,
        so with small groups it may exceed `max_gap`, and a warning names them.
    ratio_ : float
        The smallest ratio of two groups' favourable rates on the same rows. NaN if there is no
        favourable class or nobody gets it, or if the model comes from a file of format 1.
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

    _path = RulePath

    max_gap: float | None = 0.02
    _: KW_ONLY
    min_ratio: float | None = None
    reference_group: Any = None
    intersections: bool = True
    confidence: float | None = None
    criterion: str = "demographic_parity"
    favorable_label: Label | None = None
    selection_rate: float | None = None
    class_weight: str | Mapping[Any, float] | None = None
    estimator: Any = None
    base_score: Data = None
    kernel: Kernel = "auto"
    n_features: int | None = None
    bandwidth: float | str = "auto"
    regularization: float | str = "auto"
    sensitive_type: ColumnTypes = "auto"
    categorical_features: Data = None
    min_group_size: int = MIN_GROUP_SIZE
    allow_missing_target: bool = False
    dtype: Any = "auto"
    random_state: Any = 0

    def predict_proba(self, X: Data) -> Array:
        """Return scores of shape (n_rows, n_classes) that add up to 1; the largest is predicted.

        Without a budget, a selection rate or class weights they are calibrated probabilities.
        Otherwise they include the correction, and the budget holds for the decisions alone.
        To read a risk, use `predict_outcome_proba`.
        """
        return model_of(self).probabilities(self._read(X))

    def predict_outcome_proba(self, X: Data) -> Array:
        """Return each class's calibrated probability, of shape (n_rows, n_classes).

        This is the risk that the rule starts from, the same under any budget. The budget does not
        hold for it, or for a cutoff put on it.
        """
        return model_of(self).outcome_probabilities(self._read(X))


@with_parameters
class FairRegressor(AlignedScore, RegressorMixin, Estimator[Regression]):
    """The most accurate regressor found whose gap is at most `max_gap`.

    The gap is the largest Kolmogorov-Smirnov distance between two groups' predictions: the
    largest parity gap of any cutoff put on them. Prediction needs no sensitive attribute.

    Where it costs least, the budget is met by giving a range of rows the same prediction, so that
    no cutoff can part them. Breaking those ties by another score would bring the gap back.

    Parameters
    ----------
    max_gap : float or None
        The budget; None leaves the regressor unconstrained. A pair of groups too small to show
        so fine a difference is held to what it can show, with a warning.
    reference_group : value, or mapping from attribute to value, optional
        Compare each group with this one only. A number has no favourable end, so a group may be
        neither above nor below it.
    intersections, confidence
        As for `FairClassifier`.
    kernel, n_features, bandwidth, regularization, categorical_features, dtype, random_state
        As for `KernelEncoder`.
    sensitive_type, min_group_size
        As for `KernelEncoder`. A continuous attribute is compared across its quintiles.

    Attributes
    ----------
    gap_ : float
        The gap on the training rows, each scored as if it were new. It includes sampling noise.
    regularization_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from invarep.datasets import make_lending
    >>> data = make_lending(6000)
    >>> model = FairRegressor(max_gap=0.1)
    >>> model = model.fit(data.X, data.p_repaid, sensitive_features=data.sensitive_features)
    >>> model.gap_ < 0.12
    True
    """

    _path = RegressionPath

    max_gap: float | None = 0.05
    _: KW_ONLY
    reference_group: Any = None
    intersections: bool = True
    confidence: float | None = None
    kernel: Kernel = "auto"
    n_features: int | None = None
    bandwidth: float | str = "auto"
    regularization: float | str = "auto"
    sensitive_type: ColumnTypes = "auto"
    categorical_features: Data = None
    min_group_size: int = MIN_GROUP_SIZE
    dtype: Any = "auto"
    random_state: Any = 0

    def predict(self, X: Data) -> Array:
        """Return one prediction a row."""
        return model_of(self)(self._read(X))

    @property
    def gap_(self) -> float:
        return self._model.gap


@with_parameters
class FairScorecard(Classifier[Scorecard]):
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

    max_gap: float | None = 0.02
    _: KW_ONLY
    min_ratio: float | None = None
    reference_group: Any = None
    intersections: bool = True
    confidence: float | None = None
    criterion: str = "demographic_parity"
    favorable_label: Label | None = None
    selection_rate: float | None = None
    class_weight: str | Mapping[Any, float] | None = None
    monotonic_cst: Mapping[Any, int] | Sequence[int] | None = None
    sensitive_type: ColumnTypes = "auto"
    categorical_features: Data = None
    min_group_size: int = MIN_GROUP_SIZE
    allow_missing_target: bool = False
    random_state: Any = 0

    def decision_function(self, X: Data) -> Array:
        """Return each row's total of points. It rises with the odds of the favourable class.

        scikit-learn's scorers take it to rise with the last class, which may be the other one.
        """
        return model_of(self).score(self._read(X))

    def predict_proba(self, X: Data) -> Array:
        """Return each class's probability among rows with the same total, of shape (n_rows, 2).

        Under a budget, a selection rate or class weights, the cutoff need not lie at one half.
        """
        return model_of(self).probabilities(self._read(X))

    def reasons(self, X: Data, n: int = 4) -> pl.DataFrame:
        """Return the `n` columns that cost each row most, as reason_1, cost_1, reason_2, ...

        A column's cost is its `baseline` in `points_`, less the row's points. Where fewer than `n`
        columns cost anything, the rest are null.
        """
        return model_of(self).reasons(self._read(X), n)

    @property
    def points_(self) -> pl.DataFrame:
        return self._model.table()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
