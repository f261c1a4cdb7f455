"""The gaps between groups as plain functions, called as fairlearn's are."""

import numpy as np

from invarep._errors import check_count
from invarep._typing import Array, ColumnTypes, Data, Label, WeightType
from invarep.criteria import CRITERIA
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
    return _rate_gap("demographic_parity", y_true, y_pred, None, *groups)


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
    return _rate_gap("equalized_odds", y_true, y_pred, None, *groups)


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
    return _rate_gap("equal_opportunity", y_true, y_pred, favorable_label, *groups)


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
    s = sensitive_features
    check_aligned(y_pred=y_pred, sensitive_features=s, sample_weight=sample_weight)
    predicted = read_predictions(y_pred, classes=())
    check_lengths(y_true=y_true, y_pred=predicted)
    groups = (s, sample_weight, weight_type, sensitive_type, min_group_size)
    kept, cells, (large,) = _cells(predicted, 0, np.zeros(len(predicted), np.intp), *groups)
    found, n_groups = Distributions(cells.only(large), predicted[kept]), large.sum()
    return float(max(found.distances(np.full(n_groups, g)).max() for g in range(n_groups - 1)))


def _rate_gap(
    name: str, y_true: Data, y_pred: Data, favorable_label: Label | None, *groups: Data
) -> float:
    s, weights = groups[:2]
    check_aligned(y_true=y_true, y_pred=y_pred, sensitive_features=s, sample_weight=weights)
    criterion, column = CRITERIA[name], complete_column(y_pred, "y_pred")
    truth = None if y_true is None and not criterion.by_class else complete_column(y_true, "y_true")
    check_lengths(y_true=truth, y_pred=column)
    classes, named = classes_of(truth, column), column if truth is None else truth
    needed_by = "Equal opportunity" if name == "equal_opportunity" else None
    is_favorable = favorable_mask(classes, favorable_label, named.name, needed_by)
    predicted, y = class_codes(column, classes), class_codes(named, classes)
    kept, cells, large = _cells(predicted, len(classes), criterion.strata(y, is_favorable), *groups)
    rates = shares_of(cells.tally(predicted[kept], len(classes))).reshape(*large.shape, -1)
    strata = zip(rates[..., criterion.predicted_classes(is_favorable)], large, strict=True)
    return float(max(np.ptp(own[marks], axis=0).max() for own, marks in strata if marks.any()))


def _cells(
    predicted: Array,
    n_classes: int,
    strata: Array,
    s: Data,
    sample_weight: Data,
    weight_type: WeightType,
    sensitive_type: ColumnTypes,
    min_group_size: int,
) -> tuple[Array, Cells, Array]:
    """Mark the rows that have weight, put them in cells, and mark the large ones (strata, groups).

    A row whose stratum is -1 is in no cell.
    """
    frame = as_frame(s, "sensitive_features")
    check_lengths(y_pred=strata, sensitive_features=frame)
    check_complete(frame, "sensitive_features")
    check_count("min_group_size", min_group_size, least=0)
    kept, design = read_sampling(len(strata), sample_weight, weight_type)
    frame, strata = frame.filter(kept), strata[kept]
    check_not_codes(frame, sensitive_type, design, predicted[kept], n_classes)
    grouping = Grouping.cut(frame, quintiles(frame, sensitive_type, design.weights))
    cells = Cells.of(grouping.codes(frame), design, len(grouping.keys))
    cells = cells.among(strata >= 0).split(strata, strata.max() + 1)
    large = cells.counts.reshape(-1, len(grouping.keys)) >= max(min_group_size, 1)
    if (large.sum(axis=1) < 2).all():
        raise too_few_rows(min_group_size, "rows to compare")
    return kept, cells, large
