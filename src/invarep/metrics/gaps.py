"""The gaps between groups as plain functions, called as fairlearn's are."""

import numpy as np

from invarep._errors import check_count
from invarep._typing import ColumnTypes, Data, Label, WeightType
from invarep.criteria import CRITERIA, Criterion, every_class
from invarep.data.frames import as_frame, check_aligned, check_complete, check_lengths
from invarep.data.groups import Grouping, favorable_mask, quintiles
from invarep.metrics.cells import Cells, shares_of
from invarep.metrics.distributions import Distributions
from invarep.metrics.variables import (
    check_not_codes,
    class_codes,
    classes_of,
    complete_column,
    read_predictions,
    read_sampling,
    too_few_rows,
)


def demographic_parity_gap(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    sample_weight: Data = None,
    weight_type: WeightType = "auto",
    sensitive_type: ColumnTypes = "auto",
    min_group_size: int = 1,
) -> float:
    """Return the largest difference between two groups in how often a class is predicted.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,) or None
        The true classes. This gap does not depend on them.
    y_pred : array-like of shape (n_rows,)
        The predicted classes.
    sensitive_features : array-like of shape (n_rows,) or (n_rows, n_columns)
        Several columns form their intersection. A continuous one is cut at its quintiles.
    sample_weight : array-like of shape (n_rows,), optional
    weight_type : {"auto", "sampling", "counts"}, default="auto"
        With "counts" a row stands for so many people, who all count towards `min_group_size`.
    sensitive_type : {"auto", "categorical", "continuous"} or a list of them, default="auto"
        "auto" takes a numeric column with more than 20 distinct values as continuous.
    min_group_size : int, default=1
        Groups with fewer rows are left out.

    Examples
    --------
    >>> demographic_parity_gap(None, [1, 1, 1, 0], sensitive_features=["a", "a", "b", "b"])
    0.5
    """
    groups = (sensitive_features, sample_weight, weight_type, sensitive_type, min_group_size)
    return _gap(CRITERIA["demographic_parity"], y_true, y_pred, *groups)


def equalized_odds_gap(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    sample_weight: Data = None,
    weight_type: WeightType = "auto",
    sensitive_type: ColumnTypes = "auto",
    min_group_size: int = 1,
) -> float:
    """Return the largest demographic parity gap among the rows of one true class.

    With two classes, that is the larger of the gaps in true and in false positive rates. The
    parameters are those of `demographic_parity_gap`; `min_group_size` applies within each class.

    Examples
    --------
    >>> equalized_odds_gap([0, 1, 0, 1], [0, 1, 1, 1], sensitive_features=["a", "a", "b", "b"])
    1.0
    """
    groups = (sensitive_features, sample_weight, weight_type, sensitive_type, min_group_size)
    return _gap(CRITERIA["equalized_odds"], y_true, y_pred, *groups)


def equal_opportunity_gap(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    sample_weight: Data = None,
    weight_type: WeightType = "auto",
    favorable_label: Label | None = None,
    sensitive_type: ColumnTypes = "auto",
    min_group_size: int = 1,
) -> float:
    """Return the largest difference between two groups in recall of the favourable class.

    `favorable_label` is as in `audit`, and needed unless it is plain. The other parameters are
    those of `demographic_parity_gap`; `min_group_size` counts rows of the favourable class.

    Examples
    --------
    >>> equal_opportunity_gap([0, 1, 0, 1], [0, 1, 1, 1], sensitive_features=["a", "a", "b", "b"])
    0.0
    """
    groups = (sensitive_features, sample_weight, weight_type, sensitive_type, min_group_size)
    return _gap(CRITERIA["equal_opportunity"], y_true, y_pred, *groups, favorable_label)


def kolmogorov_smirnov_gap(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    sample_weight: Data = None,
    weight_type: WeightType = "auto",
    sensitive_type: ColumnTypes = "auto",
    min_group_size: int = 1,
) -> float:
    """Return the largest Kolmogorov-Smirnov distance between two groups' numeric predictions.

    It is the largest demographic parity gap that any threshold on them has. The parameters are
    those of `demographic_parity_gap`.

    Examples
    --------
    >>> kolmogorov_smirnov_gap(None, [0.1, 0.6, 0.4, 0.9], sensitive_features=["a", "a", "b", "b"])
    0.5
    """
    groups = (sensitive_features, sample_weight, weight_type, sensitive_type, min_group_size)
    return _gap(None, y_true, y_pred, *groups)


def _gap(
    criterion: Criterion | None,
    y_true: Data,
    y_pred: Data,
    s: Data,
    sample_weight: Data,
    weight_type: WeightType,
    sensitive_type: ColumnTypes,
    min_group_size: int,
    favorable_label: Label | None = None,
) -> float:
    """The gap in the rates of classes or, with no criterion, in the distribution of numbers."""
    check_aligned(y_true=y_true, y_pred=y_pred, sensitive_features=s, sample_weight=sample_weight)
    check_count("min_group_size", min_group_size, least=0)
    column, frame = complete_column(y_pred, "y_pred"), as_frame(s, "sensitive_features")
    check_lengths(y_true=y_true, y_pred=column, sensitive_features=frame)
    check_complete(frame, "sensitive_features")
    classes, strata = list[Label](), np.zeros(len(column), np.intp)
    if criterion:
        is_given = y_true is not None or criterion.by_class
        truth = complete_column(y_true, "y_true") if is_given else column
        classes = classes_of(truth if is_given else None, column)
        needed_by = None if criterion.compares is every_class else criterion.title.capitalize()
        is_favorable = favorable_mask(classes, favorable_label, truth.name, needed_by)
        strata = criterion.strata(class_codes(truth, classes), is_favorable)

    kept, design = read_sampling(len(column), sample_weight, weight_type)
    frame, strata = frame.filter(kept), strata[kept]
    predicted = read_predictions(column, classes)[kept]
    check_not_codes(frame, sensitive_type, design, predicted, len(classes))
    grouping = Grouping.cut(frame, quintiles(frame, sensitive_type, design.weights))
    cells = Cells.of(grouping.codes(frame), design, len(grouping.keys))
    cells = cells.among(strata >= 0).split(strata, strata.max() + 1)
    large = np.flatnonzero(cells.counts >= max(min_group_size, 1))
    blocks = np.split(large, np.flatnonzero(np.diff(large // len(grouping.keys))) + 1)
    if max(map(len, blocks)) < 2:
        raise too_few_rows(min_group_size, "rows to compare")

    if criterion is None:
        distances = Distributions(cells, predicted).distances
        return float(max(distances(np.full(cells.n_groups, g))[large].max() for g in large[1:]))
    rates = shares_of(cells.tally(predicted, len(classes)))
    rates = rates[:, criterion.predicted_classes(is_favorable)]
    return float(max(np.ptp(rates[block], axis=0).max() for block in blocks))
