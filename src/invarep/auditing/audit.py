"""Auditing anyone's predictions."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import polars as pl

from invarep._errors import Argument, InputError, check_count, check_share, listing, warn
from invarep._typing import Array, ColumnType, ColumnTypes, Data, Label
from invarep.auditing.attributes import Attributes, AuditedRows, Controls
from invarep.auditing.auditor import Auditor, check_comparable
from invarep.auditing.figures import above_median, read_scores
from invarep.auditing.result import Audit
from invarep.criteria import Criterion, criterion_named
from invarep.data.frames import as_frame, check_aligned, check_complete, check_lengths
from invarep.data.groups import MIN_GROUP_SIZE, continuous_columns, favorable_mask
from invarep.data.rows import subject_keys
from invarep.metrics.cells import Sampling, critical_value
from invarep.metrics.rates import FOUR_FIFTHS
from invarep.metrics.variables import (
    as_numbers,
    class_codes,
    classes_of,
    complete_column,
    distinct_labels,
    lean,
    partial_column,
    relative_weights,
)

# Which class is the good one, where nobody has said.

BAD_OUTCOME = re.compile(
    r"(?<![a-z])(reject|den[iy]|declin|refus|default|delinq|charged?.?off|fail|fraud|recid|bad|flag"
    r"|unsuccess|unqualif|ineligib)"
)
NEGATION = re.compile(r"(?<![a-z])(no[nt]?|never)(?![a-z])|!=|<")


def sounds_bad(name: str) -> bool:
    return bool(BAD_OUTCOME.search(name.lower()) and not NEGATION.search(name.lower()))


def presumed_favorable(decisions: Sequence[Label]) -> Label:
    """The last that does not sound like a refusal, such as "Declined" or "Not hired", if any."""

    def is_refusal(name: str) -> bool:
        return bool(BAD_OUTCOME.search(name)) != bool(NEGATION.search(name))

    welcome = [label for label in decisions if not is_refusal(str(label).lower())]
    return (welcome or decisions)[-1]


# The part of an audit that needs no predictions.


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
    target_type: ColumnType = "auto",
    sensitive_type: ColumnTypes | Literal["probabilities"] = "auto",
    sample_weight: Data = None,
    subjects: Data = None,
    balanced: bool = False,
    random_state: int = 0,
    classes: Sequence[Label] | None = None,
    training: tuple[Data, Data] | None = None,
) -> Auditor:
    """The parameters are those of `audit`. Caveats go to `notes`, unwarned.

    `training` holds the y and the sensitive features of other rows, whose counts then decide which
    groups are large enough. `classes` are all that may be predicted; by default those of either y.
    """
    asked = criterion_named(criterion)
    check_count("min_group_size", min_group_size, least=0)
    check_share("min_ratio", min_ratio)
    truth, s = outcome_column(y_true), _columns(sensitive_features, "sensitive_features")
    control = None if control_features is None else _columns(control_features, "control_features")
    keys = None if subjects is None else subject_keys(subjects)
    check_lengths(y_true=truth, sensitive_features=s, control_features=control, subjects=keys)
    weights = relative_weights(sample_weight, s.height)
    kept = weights > 0
    truth, s = None if truth is None else outcome_column(truth.filter(kept)), s.filter(kept)

    other_y = None if training is None else outcome_column(training[0])
    classes = classes or _classes_among([y for y in (truth, other_y) if y is not None], target_type)
    _check_options(asked, truth, classes, favorable_label, balanced)
    design = Sampling(weights[kept], None if keys is None else _subject_codes(keys[kept]))
    favorable = int(favorable_mask(classes, favorable_label, "").argmax()) if classes else -1
    rows = AuditedRows(_outcomes(truth, classes, s.height), classes, favorable, design)
    if sensitive_type == "probabilities":
        attributes = Attributes.of_probabilities(s, rows, min_group_size, reference_group)
    else:
        others = None
        if training is not None:
            other_s = _columns(training[1], "sensitive_features")
            others = replace(rows, y=_outcomes(other_y, classes, other_s.height)).codes, other_s
        options = (sensitive_type, min_group_size, reference_group, intersections)
        attributes = Attributes.of(s, rows, *options, others)
    if control is not None:
        attributes = replace(attributes, controls=Controls.of(control.filter(kept)))

    check_comparable(attributes)
    return Auditor(kept, rows, attributes, asked, balanced, min_ratio, random_state)


def outcome_column(y_true: Data) -> pl.Series | None:
    """None where no outcome is known."""
    column = None if y_true is None else partial_column(y_true, "y_true")
    return None if column is None or column.is_null().all() else column


def _columns(data: Data, name: str) -> pl.DataFrame:
    frame = as_frame(data, name)
    for column in frame:
        check_complete(column.drop_nulls().to_frame(), name)
    return frame


def _classes_among(targets: Sequence[pl.Series], target_type: ColumnType) -> list[Label]:
    if not targets:
        return []
    y = pl.concat([target.to_frame("y") for target in targets], how="vertical_relaxed")
    return [] if continuous_columns(y, target_type) else distinct_labels(y["y"], "y_true")


def _outcomes(truth: pl.Series | None, classes: Sequence[Label], n_rows: int) -> Array:
    if truth is None:
        return np.full(n_rows, -1 if classes else np.nan)
    return class_codes(truth, classes) if classes else as_numbers(truth, "y_true")


def _subject_codes(keys: Array) -> Array | None:
    distinct, codes = np.unique(keys, return_inverse=True)
    return codes if len(distinct) < len(keys) else None


def _check_options(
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


# Auditing anyone's predictions.

__all__ = ["audit", "prepare_audit"]

PAIRS: tuple[list[Label], ...] = ([False, True], ["no", "yes"], ["No", "Yes"], ["N", "Y"])
"""Labels that name their other class, and say which of the two is favourable."""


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
        A continuous column is cut at its quintiles. Rows with a missing value form groups that
        are shown but not compared.
    scores : array-like of shape (n_rows,), optional
        Adds AUC, KS, the standardised mean difference and the share above the median. A score
        that is lower in the rows given the favourable outcome is read in reverse.
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"}
        The gap to report as `gap`. The last two need true class labels.
    favorable_label : label, optional
        The good outcome; by default the last class in sorted order. Without outcomes, a class
        that sounds like a refusal is passed over.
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
        Sampling weights. Intervals, tests and floors use effective sample sizes.
    subjects : array-like of shape (n_rows,), optional
        Whose row each is. Intervals and tests then allow for a subject's rows being alike.
    balanced : bool, default=False
        Report balanced accuracy in place of accuracy.
    random_state : int, default=0
        Seeds the shuffles behind the noise floors.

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
    columns = {"sensitive_features": sensitive_features, "control_features": control_features}
    columns |= {"sample_weight": sample_weight, "subjects": subjects}
    check_aligned(y_true=y_true, y_pred=y_pred, scores=scores, **columns)
    truth = outcome_column(y_true)
    if y_pred is None and scores is not None:
        y_pred, columns["sample_weight"] = _cut_at_median(
            read_scores(scores), truth, favorable_label, sample_weight
        )
    predicted = complete_column(y_pred, "y_pred")
    check_lengths(y_true=truth, y_pred=predicted)
    classes, favorable_label = _classes(truth, predicted, target_type, favorable_label)
    auditor = prepare_audit(
        truth,
        criterion=criterion,
        favorable_label=favorable_label,
        reference_group=reference_group,
        intersections=intersections,
        min_ratio=min_ratio,
        min_group_size=min_group_size,
        target_type=target_type,
        sensitive_type=sensitive_type,
        balanced=balanced,
        random_state=random_state,
        classes=classes,
        **columns,
    )
    is_reversed = False
    if scores is not None and classes:
        selected = class_codes(predicted, classes) == auditor.rows.favorable
        is_reversed = _goes_against(read_scores(scores), selected)
    result = auditor.audit(predicted, scores, low_is_favorable=is_reversed)
    for note in result.notes:
        warn(note)
    return result


def _classes(
    truth: pl.Series | None, predicted: pl.Series, kind: ColumnType, favorable: Label | None
) -> tuple[list[Label], Label | None]:
    """The classes, none for a continuous target, and the favourable one if it is not the last."""
    if truth is None:
        is_fractional = kind == "auto" and predicted.dtype.is_float() and (predicted % 1 != 0).any()
        if is_fractional or continuous_columns(predicted.to_frame(), kind):
            return [], favorable
        return _classes_without_outcomes(distinct_labels(predicted, "y_pred"), favorable)
    if continuous_columns(truth.to_frame(), kind):
        return [], favorable
    classes, known = classes_of(truth, predicted), distinct_labels(truth, "y_true")
    if len(classes) > len(known) > 1:
        others = listing(label for label in classes if label not in known)
        said = f" holds {others}, which the target never does. Those rows count as errors."
        warn(Argument("y_pred"), said)
        return classes, known[-1] if favorable is None else favorable
    return classes, favorable


def _classes_without_outcomes(
    labels: list[Label], favorable: Label | None
) -> tuple[list[Label], Label | None]:
    """Nobody may have been given the favourable class, and no target then says what it is."""
    if pair := next((pair for pair in PAIRS if set(labels) <= set(pair)), None):
        return [type(labels[0])(label) for label in pair], favorable
    if favorable is None:
        favorable = presumed_favorable(labels)
        said = f"Of {listing(labels)}, the favourable outcome is taken to be {favorable!r}."
        warn(said, " If that is wrong, so is every ratio: pass ", Argument("favorable_label"), ".")
    elif len(labels) == 1 and isinstance(favorable, type(labels[0])):
        labels = sorted({*labels, favorable})
    return labels, favorable


def _cut_at_median(
    scores: Array, truth: pl.Series | None, favorable: Label | None, sample_weight: Data
) -> tuple[pl.Series, Array]:
    """Return decisions, and weights that are 0 in the rows with no score to decide by."""
    if truth is not None and (n_values := truth.drop_nulls().n_unique()) != 2:
        said = f" is not given, and a score's median cannot decide among {n_values:,} outcomes."
        raise InputError(Argument("y_pred"), said, " Pass the predictions, or no target.")
    classes = [False, True] if truth is None else distinct_labels(truth, "y_true")
    good = int(favorable_mask(classes, favorable, "", "A score without decisions").argmax())
    if truth is not None:
        check_lengths(y_true=truth, scores=scores)
        y = class_codes(truth, classes)
        scores = -scores if _goes_against(scores[y >= 0], y[y >= 0] == good) else scores
    weights, missing = relative_weights(sample_weight, len(scores)), np.isnan(scores)
    if missing.any():
        warn(f"The score is missing in {missing.sum():,} of {len(scores):,} rows, left out.")
    codes = np.where(above_median(scores, weights), good, 1 - good)
    return pl.Series(classes).gather(codes), weights * ~missing


def _goes_against(scores: Array, selected: Array) -> bool:
    check_lengths(y_pred=selected, scores=scores)
    present = ~np.isnan(scores)
    return lean(pl.Series(scores[present]), selected[present]) < -critical_value()
