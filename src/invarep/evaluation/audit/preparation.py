"""The part of an audit that needs no predictions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import polars as pl

from invarep._errors import InputError, Parameter, check_count, check_share
from invarep._typing import Array, ColumnType, ColumnTypes, Data, Label
from invarep.criteria import Criterion, criterion_named
from invarep.data.frames import as_frame, check_complete, check_lengths
from invarep.data.groups import MIN_GROUP_SIZE, continuous_columns, favorable_index
from invarep.data.subjects import subject_keys
from invarep.evaluation.audit import caveats
from invarep.evaluation.audit.attributes import Attributes, Controls
from invarep.evaluation.audit.auditor import Auditor
from invarep.evaluation.audit.rows import AuditedRows
from invarep.metrics.cells import Sampling
from invarep.metrics.labels import (
    as_numbers,
    class_codes,
    distinct_labels,
    partial_column,
    relative_weights,
)
from invarep.metrics.ratios import FOUR_FIFTHS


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
    classes = classes or _classes([y for y in (truth, other_y) if y is not None], target_type)
    _check_options(asked, truth, classes, favorable_label, balanced)
    design = Sampling(weights[kept], None if keys is None else _subject_codes(keys[kept]))
    favorable = favorable_index(classes, favorable_label)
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

    caveats.check_comparable(attributes)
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


def _classes(targets: Sequence[pl.Series], target_type: ColumnType) -> list[Label]:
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
        raise InputError(Parameter("criterion", criterion.name), cause, Parameter("y_true"), ".")
    if classes:
        return
    if truth is not None and truth.drop_nulls().n_unique() == 1:
        cause = " is constant, so R2 has no meaning. Pass rows where it varies."
        raise InputError(Parameter("y_true"), cause)
    for option, given in (
        (Parameter("criterion", criterion.name), criterion.by_class),
        (Parameter("favorable_label"), favorable_label is not None),
        (Parameter("balanced"), balanced),
    ):
        if given:
            cause = " needs class labels, but the target is continuous. Leave it out, or pass "
            raise InputError(option, cause, Parameter("target_type", "categorical"), ".")
