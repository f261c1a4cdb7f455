"""The gaps between groups as plain functions, called as fairlearn's are."""

import numpy as np

from invarep._errors import check_count
from invarep._typing import Array, ColumnTypes, Data, Label, WeightType
from invarep.criteria import CRITERIA
from invarep.data.frames import as_frame, check_aligned, check_complete, check_lengths
from invarep.data.groups import Grouping, favorable_mask, quintiles
from invarep.metrics.cells import Cells
from invarep.metrics.distributions import DistributionGap
from invarep.metrics.rates import RateGap
from invarep.metrics.strata import CellName, Strata, too_few_rows
from invarep.metrics.variables import (
    as_numbers,
    check_not_codes,
    class_codes,
    classes_of,
    complete_column,
    read_sampling,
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
    predicted = as_numbers(complete_column(y_pred, "y_pred"), "y_pred")
    check_lengths(y_true=y_true, y_pred=predicted)
    groups = (s, sample_weight, weight_type, sensitive_type, min_group_size)
    kept, strata = _strata(predicted, 0, np.zeros(len(predicted), np.intp), *groups)
    return DistributionGap(strata, predicted[kept]).value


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
    kept, strata = _strata(predicted, len(classes), criterion.strata(y, is_favorable), *groups)
    compared = criterion.predicted_classes(is_favorable)
    return RateGap(strata, predicted[kept], classes, compared).value


def _strata(
    predicted: Array,
    n_classes: int,
    codes: Array,
    s: Data,
    sample_weight: Data,
    weight_type: WeightType,
    sensitive_type: ColumnTypes,
    min_group_size: int,
) -> tuple[Array, Strata]:
    """Mark the rows that have weight, and put them in cells. `codes` are their strata, or -1."""
    frame = as_frame(s, "sensitive_features")
    check_lengths(y_pred=codes, sensitive_features=frame)
    check_complete(frame, "sensitive_features")
    check_count("min_group_size", min_group_size, least=0)
    kept, design = read_sampling(len(codes), sample_weight, weight_type)
    frame, codes = frame.filter(kept), codes[kept]
    check_not_codes(frame, sensitive_type, design, predicted[kept], n_classes)
    grouping = Grouping.cut(frame, quintiles(frame, sensitive_type, design.weights))
    shape = codes.max() + 1, len(grouping.keys)
    cells = Cells.of(grouping.codes(frame), design, shape[1]).among(codes >= 0)
    cells = cells.split(codes, shape[0])
    large = cells.counts >= max(min_group_size, 1)
    names = [CellName(name) for name in grouping.names] * shape[0]
    codes = np.arange(len(large)) // shape[1]
    strata = Strata(cells, names, codes, large, ~large, ~large).only(large)
    if not strata.n_pairs:
        raise too_few_rows(min_group_size, "rows to compare")
    return kept, strata
