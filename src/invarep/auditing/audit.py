"""Auditing anyone's predictions: from a caller's columns to an `Auditor`, and to its result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import polars as pl

from invarep._display import FOUR_FIFTHS
from invarep._errors import Argument, InputError, Message, check_count, check_share, listing, warn
from invarep._typing import Array, ColumnType, ColumnTypes, Data, Label, WeightType
from invarep.auditing.attributes import Attributes, AuditedRows
from invarep.auditing.auditor import Auditor, needs_classes_error
from invarep.auditing.figures import AuditedScores
from invarep.auditing.result import Audit
from invarep.criteria import criterion_named
from invarep.data.frames import as_weights, check_aligned, check_lengths, has_category
from invarep.data.groups import MIN_GROUP_SIZE, continuous_columns, favorable_index, quintiles
from invarep.metrics.cells import critical_value
from invarep.metrics.variables import (
    BEYOND_DOUBT,
    check_not_codes,
    classes_of,
    complete_column,
    distinct_labels,
    lean,
    partial_column,
    partial_frame,
    read_scores,
)

PAIRS: tuple[list[Label], ...] = ([False, True], ["no", "yes"], ["No", "Yes"], ["N", "Y"])
"""Labels that name their other class."""


def audit(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    scores: Data = None,
    criterion: str = "demographic_parity",
    favorable_label: Label | None = None,
    reference_group: Any = None,
    intersections: bool = True,
    control_features: Data = None,
    min_ratio: float = FOUR_FIFTHS,
    min_group_size: int = MIN_GROUP_SIZE,
    target_type: ColumnType = "auto",
    sensitive_type: ColumnTypes | Literal["probabilities"] = "auto",
    sample_weight: Data = None,
    weight_type: WeightType = "auto",
    subjects: Data = None,
    balanced: bool = False,
    random_state: int = 0,
) -> Audit:
    """Measure utility, gaps, and each group's rates and impact ratio, with 95% intervals.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,) or None
        Class labels, or numbers for a continuous target. Rates and ratios need none, and use the
        rows where it is missing too.
    y_pred : array-like of shape (n_rows,) or None
        The decisions, or the predicted numbers. None selects the rows on the favourable side of the
        median of `scores`: above it, unless the outcomes say that low scores are better.
    sensitive_features : array-like of shape (n_rows,) or (n_rows, n_columns)
        A continuous column is cut at its quintiles. Rows with a missing value are shown but not
        compared. A level such as "Not stated" is compared, but no ratio is taken against it.
    scores : array-like of shape (n_rows,), optional
        Adds AUC, KS, the standardised mean difference and the share above the median. A score
        that is lower in the rows given the favourable outcome is read in reverse.
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"}
        The gap to report as `gap`. The last two need true class labels.
    favorable_label : label, optional
        The good outcome. By default it is 1, true, yes or a plainly good word such as "approved".
        With none, the audit gives the rates of all classes, and no impact ratios.
    reference_group : value or mapping from column to value, optional
        Ratios are taken against this group, not the highest, and a gap in rates is the largest
        shortfall from it in the favourable outcome.
    intersections : bool, default=True
        Take the gaps over the combinations of several columns. If False, over each by itself.
    control_features : array-like of shape (n_rows,) or (n_rows, n_columns), optional
        Take the gaps within their strata, such as jobs, and add tables and ratios within them.
    min_ratio : float, default=0.8
        Impact ratios under this are marked.
    min_group_size : int, default=30
        A group with fewer rows is no part of the gap's value, and widens its interval. For the
        last two criteria this holds within each class.
    target_type : {"auto", "categorical", "continuous"}, default="auto"
        "auto" takes a numeric column with more than 20 distinct values as continuous.
    sensitive_type : one of those, a list with one for each column, or "probabilities"
        With "probabilities", each column holds the rows' probabilities of being in one group.
    sample_weight : array-like of shape (n_rows,), optional
    weight_type : {"auto", "sampling", "counts"}, default="auto"
        With "counts" a row stands for so many people. Otherwise the weights' scale does not
        matter, and intervals and tests use effective sample sizes.
    subjects : array-like of shape (n_rows,), optional
        Whose row each is. Intervals and tests then allow for a subject's rows being alike.
    balanced : bool, default=False
        Report balanced accuracy in place of accuracy.
    random_state : int, default=0
        Seeds the draws behind the noise floors.

    Returns
    -------
    Audit

    Examples
    --------
    >>> from invarep.datasets import make_lending
    >>> loans = make_lending(5000)
    >>> result = audit(
    ...     loans.y == "repaid",
    ...     loans.frame["current_score"] > 0.5,
    ...     sensitive_features=loans.sensitive_features,
    ... )
    >>> result.gap_interval[0] > result.noise_floor
    True
    """
    asked = criterion_named(criterion)
    check_count("min_group_size", min_group_size, least=0)
    check_share("min_ratio", min_ratio)
    columns = {"y_true": y_true, "y_pred": y_pred, "sensitive_features": sensitive_features}
    columns |= {"scores": scores, "control_features": control_features}
    check_aligned(**columns, sample_weight=sample_weight, subjects=subjects)
    s = partial_frame(sensitive_features, "sensitive_features")
    truth = None if y_true is None else partial_column(y_true, "y_true")
    truth = None if truth is None or truth.is_null().all() else truth
    values = None if scores is None else read_scores(scores)
    check_lengths(y_true=truth, sensitive_features=s, scores=values)

    if target_type == "auto" and has_category(y_pred if y_true is None else y_true):
        target_type = "categorical"
    if y_pred is None and values is not None:
        predicted, (classes, notes) = None, _classes_to_cut(truth, values)
        sample_weight = as_weights(sample_weight, len(values)) * ~np.isnan(values)
    else:
        predicted = complete_column(y_pred, "y_pred")
        classes, notes = _classes(truth, predicted, target_type, favorable_label)
    favorable = _favorable(truth, predicted, classes, favorable_label)
    rows = AuditedRows.read(truth, s, classes, favorable, sample_weight, weight_type, subjects)

    if sensitive_type == "probabilities":
        attributes = Attributes.of_probabilities(rows, min_group_size, reference_group)
    else:
        edges = quintiles(rows.s, sensitive_type, rows.design.weights)
        attributes = Attributes.of(rows, edges, min_group_size, reference_group, intersections)
    if control_features is not None:
        controls = partial_frame(control_features, "control_features")
        check_lengths(sensitive_features=s, control_features=controls)
        attributes = attributes.controlling_for(controls.filter(rows.kept))
    auditor = Auditor(attributes, asked, balanced, min_ratio, random_state)

    codes, scored = _decisions(auditor, predicted, values)
    if attributes.continuous and sensitive_type != "probabilities":
        check_not_codes(rows.s, sensitive_type, rows.design, codes, len(classes))
    result = auditor.measure(codes, scored)
    if predicted is None and scored:
        result = _allowing_for_ties(replace(result, is_cut_at_median=True), auditor, scored)
    result = replace(result, notes=(*notes, *result.notes))
    for note in result.notes:
        warn(note)
    return result


def _classes(
    truth: pl.Series | None, predicted: pl.Series, kind: ColumnType, favorable: Label | None
) -> tuple[list[Label], list[str]]:
    """The classes, none for a continuous target, and a note of any that are only predicted."""
    check_lengths(y_true=truth, y_pred=predicted)
    if continuous_columns((predicted if truth is None else truth).to_frame(), kind):
        return [], []
    if truth is not None:
        classes, known = classes_of(truth, predicted), distinct_labels(truth, "y_true")
        others = listing(label for label in classes if label not in known)
        said = f" holds {others}, which the target never does. Those rows count as errors."
        return classes, [Message(Argument("y_pred"), said)] if others and len(known) > 1 else []
    if kind == "auto" and predicted.dtype.is_float() and (predicted % 1 != 0).any():
        return [], []
    labels = distinct_labels(predicted, "y_pred")  # nobody may have been given the favourable one
    if pair := next((pair for pair in PAIRS if set(labels) <= set(pair)), None):
        return [type(labels[0])(label) for label in pair], []
    if len(labels) == 1 and favorable is not None and isinstance(favorable, type(labels[0])):
        labels = sorted({*labels, favorable})
    return labels, []


def _classes_to_cut(truth: pl.Series | None, scores: Array) -> tuple[list[Label], list[str]]:
    """The two that a score's median decides between, and a note of any rows that it cannot."""
    if truth is not None and (n_values := truth.drop_nulls().n_unique()) != 2:
        said = f" is not given, and a score's median cannot decide among {n_values:,} outcomes."
        raise InputError(Argument("y_pred"), said, " Pass the predictions, or no target.")
    n_missing = np.isnan(scores).sum()
    notes = [f"The score is missing in {n_missing:,} of {len(scores):,} rows, left out."]
    classes: list[Label] = [False, True] if truth is None else distinct_labels(truth, "y_true")
    return classes, notes if n_missing else []


def _favorable(
    truth: pl.Series | None, predicted: pl.Series | None, classes: Sequence[Label], label: Any
) -> Label | None:
    """The target's own classes tell it, with its name or else the prediction's."""
    if not classes and label is not None:
        raise needs_classes_error(Argument("favorable_label"))
    names = (column.name for column in (truth, predicted) if column is not None)
    name = next((name for name in names if not name.startswith("y_true")), "")
    own = [] if truth is None or not classes else distinct_labels(truth, "y_true")
    among = own if len(own) > 1 and label is None else classes
    place = favorable_index(among, label, name)
    return None if place is None else among[place]


def _decisions(
    auditor: Auditor, predicted: pl.Series | None, values: Array | None
) -> tuple[Array, AuditedScores | None]:
    """Read the predictions, or make them at the median score.

    A score is read in reverse if it is lower, beyond chance, in the rows that are given the
    favourable class. With no predictions, those that have it tell.
    """
    rows, codes = auditor.rows, auditor.rows.y if predicted is None else auditor.read(predicted)
    if values is None:
        return codes, None
    scores = auditor.read_scores(values)
    if rows.favorable is not None or predicted is None:
        told = scores.present & (codes >= 0)
        good, design = rows.is_favorable[codes[told]], rows.design
        leaning = lean(pl.Series(scores.values[told]), good, design.weights[told])
        leaning *= np.sqrt(design.count(told) / max(len(good), 1))
        if predicted is None and -BEYOND_DOUBT < leaning < -critical_value():
            raise InputError(
                "Low scores seem to go with the favourable outcome, but not beyond doubt. To say "
                "which rows are selected, pass ",
                Argument("y_pred"),
                ".",
            )
        if leaning < -critical_value():
            scores = auditor.read_scores(values, low_is_favorable=True)
    return _selecting(rows, scores.above_median) if predicted is None else codes, scores


def _selecting(rows: AuditedRows, marked: Array) -> Array:
    """Of two classes, the favourable one for the marked rows."""
    return 1 * (marked == rows.is_favorable[1])


def _allowing_for_ties(result: Audit, auditor: Auditor, scores: AuditedScores) -> Audit:
    """The rows at the median could as well be selected, and they may be most of the rows."""
    if result.gap is None:
        return result
    other = auditor.counted(_selecting(auditor.rows, scores.values >= scores.median))
    if other.value <= result.gap_interval[1]:
        return result
    note = (
        f"Many rows have the median score, {result.median_score:g}. If they are selected too, the "
        f"gap is {other.value:.3f}. To audit the cutoff that is in use, pass "
    )
    name, interval = result.criterion, (result.gap_interval[0], other.interval[1])
    return replace(
        result,
        gap_interval=interval,
        gaps={**result.gaps, name: replace(result.gaps[name], interval=interval)},
        uncounted=(*result.uncounted, "the rows at the median score"),
        notes=(*result.notes, Message(note, Argument("y_pred"), ".")),
    )
