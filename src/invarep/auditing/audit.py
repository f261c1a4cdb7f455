"""Auditing anyone's predictions: from a caller's columns to an `Auditor`, and to its result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import polars as pl

from invarep._errors import Argument, InputError, Message, check_count, check_share, listing, warn
from invarep._typing import Array, ColumnType, ColumnTypes, Data, Label, WeightType
from invarep.auditing.attributes import Attributes, AuditedRows, Controls
from invarep.auditing.auditor import Auditor
from invarep.auditing.figures import AuditedScores
from invarep.auditing.result import Audit
from invarep.criteria import Criterion, criterion_named, every_class
from invarep.data.frames import (
    as_frame,
    as_weights,
    check_aligned,
    check_complete,
    check_lengths,
    has_category,
)
from invarep.data.groups import (
    MIN_GROUP_SIZE,
    REFERENCE,
    continuous_columns,
    favorable_index,
    no_favorable_error,
    quintiles,
)
from invarep.metrics.cells import critical_value
from invarep.metrics.rates import FOUR_FIFTHS
from invarep.metrics.variables import (
    BEYOND_DOUBT,
    as_numbers,
    check_not_codes,
    class_codes,
    classes_of,
    complete_column,
    distinct_labels,
    lean,
    partial_column,
    read_sampling,
    read_scores,
    weights_note,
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
    s, controls = sensitive_features, control_features
    columns = {"control_features": controls, "sample_weight": sample_weight, "subjects": subjects}
    check_aligned(y_true=y_true, y_pred=y_pred, scores=scores, sensitive_features=s, **columns)
    if target_type == "auto" and has_category(y_pred if y_true is None else y_true):
        target_type = "categorical"
    truth, values = _outcome_column(y_true), None if scores is None else read_scores(scores)
    if y_pred is None and values is not None:
        predicted, (classes, notes) = None, _classes_to_cut(truth, values)
        columns["sample_weight"] = as_weights(sample_weight, len(values)) * ~np.isnan(values)
    else:
        predicted = complete_column(y_pred, "y_pred")
        classes, notes = _classes(truth, predicted, target_type, favorable_label)
    auditor = prepare_audit(
        truth,
        sensitive_features=s,
        **columns,
        criterion=criterion,
        favorable_label=favorable_label,
        reference_group=reference_group,
        intersections=intersections,
        min_ratio=min_ratio,
        min_group_size=min_group_size,
        sensitive_type=sensitive_type,
        weight_type=weight_type,
        balanced=balanced,
        random_state=random_state,
        classes=classes,
        name=_name(truth, predicted),
    )
    codes, scored = _decisions(auditor, predicted, values)
    if auditor.attributes.continuous and sensitive_type != "probabilities":
        frame = as_frame(s, "sensitive_features").filter(auditor.kept)
        check_not_codes(frame, sensitive_type, auditor.design, codes, len(classes))
    result = auditor.measure(codes, scored)
    if predicted is None and scored:
        result = _allowing_for_ties(replace(result, is_cut_at_median=True), auditor, scored)
    result = replace(result, notes=(*notes, *result.notes))
    for note in result.notes:
        warn(note)
    return result


def prepare_audit(
    y_true: Data,
    *,
    sensitive_features: Data,
    criterion: str = "demographic_parity",
    favorable_label: Label | None = None,
    reference_group: Any = None,
    intersections: bool = True,
    control_features: Data = None,
    min_ratio: float = FOUR_FIFTHS,
    min_group_size: int = MIN_GROUP_SIZE,
    sensitive_type: ColumnTypes | Literal["probabilities"] = "auto",
    sample_weight: Data = None,
    weight_type: WeightType = "auto",
    subjects: Data = None,
    balanced: bool = False,
    random_state: int = 0,
    classes: Sequence[Label] | None = None,
    name: str | None = None,
    edges: Mapping[str, tuple[float, ...]] | None = None,
    training: tuple[Data, Data, Data] | None = None,
) -> Auditor:
    """Do the part of `audit` that needs no predictions. Caveats go to `notes`, unwarned.

    `classes` are all that may be predicted, by default those of y, and `name` is their column's.
    An audit of a fit takes the fit's groups: `edges` are where it cut the continuous attributes,
    and `training` holds the y, the attributes and the weights of the rows that decided which
    groups are large enough.
    """
    asked = criterion_named(criterion)
    check_count("min_group_size", min_group_size, least=0)
    check_share("min_ratio", min_ratio)
    truth, s = _outcome_column(y_true), _columns(sensitive_features, "sensitive_features")
    control = None if control_features is None else _columns(control_features, "control_features")
    check_lengths(y_true=truth, sensitive_features=s, control_features=control)
    kept, design = read_sampling(s.height, sample_weight, weight_type, subjects)
    truth, s = None if truth is None else _outcome_column(truth.filter(kept)), s.filter(kept)

    if classes is None:
        classes = [] if truth is None else _classes(truth, truth, "auto", None)[0]
    _check_target(asked, truth, classes, favorable_label, balanced)
    favorable = _favorable(truth, classes, favorable_label, name)
    if classes and favorable is None and asked.compares is not every_class:
        raise no_favorable_error(classes, Argument("criterion", asked.name))
    if classes and favorable is None and reference_group is not None:
        raise no_favorable_error(classes, REFERENCE)
    rows = AuditedRows(_outcomes(truth, classes, s.height), classes, favorable, design)

    if sensitive_type == "probabilities":
        attributes = Attributes.of_probabilities(s, rows, min_group_size, reference_group)
    else:
        edges = {**quintiles(s, sensitive_type, design.weights), **(edges or {})}
        fitted = training and _training_rows(rows, weight_type, *training)
        attributes = Attributes.of(
            s, rows, edges, min_group_size, reference_group, intersections, fitted
        )
    if control is not None:
        attributes = replace(attributes, controls=Controls.of(control.filter(kept), design.weights))
    caveats = weights_note(sample_weight, len(kept), weight_type)
    attributes.check_comparable(*(Message(" ", caveat) for caveat in caveats))
    return Auditor(kept, rows, attributes, asked, balanced, min_ratio, random_state, caveats)


def _outcome_column(y_true: Data) -> pl.Series | None:
    """None where no outcome is known."""
    column = None if y_true is None else partial_column(y_true, "y_true")
    return None if column is None or column.is_null().all() else column


def _columns(data: Data, name: str) -> pl.DataFrame:
    frame = as_frame(data, name)
    for column in frame:
        check_complete(column.drop_nulls().to_frame(), name)
    return frame


def _outcomes(truth: pl.Series | None, classes: Sequence[Label], n_rows: int) -> Array:
    if truth is None:
        return np.full(n_rows, -1 if classes else np.nan)
    return class_codes(truth, classes) if classes else as_numbers(truth, "y_true")


def _training_rows(
    rows: AuditedRows, weight_type: WeightType, y: Data, s: Data, sample_weight: Data
) -> tuple[AuditedRows, pl.DataFrame]:
    frame = _columns(s, "sensitive_features")
    kept, design = read_sampling(frame.height, sample_weight, weight_type)
    y = _outcomes(_outcome_column(y), rows.classes, frame.height)
    return replace(rows, y=y[kept], design=design), frame.filter(kept)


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


def _name(truth: pl.Series | None, predicted: pl.Series | None) -> str:
    """What the caller calls the outcome: the target's name if it has one, or the prediction's."""
    names = (column.name for column in (truth, predicted) if column is not None)
    return next((name for name in names if not name.startswith("y_true")), "")


def _favorable(
    truth: pl.Series | None, classes: Sequence[Label], label: Label | None, name: str | None
) -> int | None:
    """The target's own classes tell it, whatever else is predicted."""
    own = [] if truth is None or not classes else distinct_labels(truth, "y_true")
    among = own if len(own) > 1 and label is None else classes
    name = getattr(truth, "name", "") if name is None else name
    place = favorable_index(among, label, name) if classes else None
    return None if place is None else classes.index(among[place])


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


def _check_target(
    criterion: Criterion,
    truth: pl.Series | None,
    classes: Sequence[Label],
    favorable_label: Label | None,
    balanced: bool,
) -> None:
    if truth is None and criterion.by_class:
        cause = " compares rows with the same outcome, and none is known. Leave it out, or give "
        raise InputError(Argument("criterion", criterion.name), cause, Argument("y_true"), ".")
    if classes:
        return
    if truth is not None and truth.drop_nulls().n_unique() == 1:
        cause = " is constant, so R2 has no meaning. Pass rows where it varies."
        raise InputError(Argument("y_true"), cause)
    for option, given in (
        (Argument("criterion", criterion.name), criterion.by_class),
        (Argument("favorable_label"), favorable_label is not None),
        (Argument("balanced"), balanced),
    ):
        if given:
            cause = " needs class labels, but the target is continuous. Leave it out, or pass "
            raise InputError(option, cause, Argument("target_type", "categorical"), ".")
