"""Auditing anyone's predictions."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from invarep._errors import InputError, Parameter, check_count, listing, warn
from invarep._typing import Array, ColumnType, ColumnTypes, Data, Label
from invarep.criteria import Criterion, criterion_named
from invarep.data.frames import as_frame, check_complete, check_lengths, warn_if_reordered
from invarep.data.groups import MIN_GROUP_SIZE, continuous_columns, favorable_index
from invarep.evaluation.audit.auditor import Auditor, ClassAuditor, NumericAuditor
from invarep.evaluation.audit.partition import Partition
from invarep.evaluation.audit.result import Audit
from invarep.metrics.labels import (
    as_numbers,
    class_codes,
    classes_of,
    complete_column,
    distinct_labels,
    relative_weights,
)
from invarep.metrics.strata import too_few_rows
from invarep.metrics.variables import MixedColumns


def audit(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    criterion: str = "demographic_parity",
    favorable_label: Label | None = None,
    min_group_size: int = MIN_GROUP_SIZE,
    target_type: ColumnType = "auto",
    sensitive_type: ColumnTypes = "auto",
    sample_weight: Data = None,
    balanced: bool = False,
    random_state: int = 0,
) -> Audit:
    """Measure utility, gaps and each group's rates, with 95% intervals and noise floors.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)
        Class labels, or numbers for a continuous target.
    sensitive_features : array-like of shape (n_rows,) or (n_rows, n_columns)
        Gaps are taken over the intersection of the columns, with a continuous one cut at its
        quintiles. Rows with a missing value form groups that are shown but not compared.
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"}
        The gap to report as `gap`. The last two need class labels.
    favorable_label : label, optional
        The good outcome; by default the last class in sorted order.
    min_group_size : int, default=30
        A group with fewer rows is shown but not compared, with a warning. For the last two
        criteria this holds within each class.
    target_type, sensitive_type : {"auto", "categorical", "continuous"}, default="auto"
        "auto" takes a numeric column with more than 20 distinct values as continuous.
        `sensitive_type` may be a list with one type for each column.
    sample_weight : array-like of shape (n_rows,), optional
        Sampling weights. Intervals and floors use effective sample sizes.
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
    warn_if_reordered(y_true=y_true, y_pred=y_pred, sensitive_features=sensitive_features)
    truth, predicted = complete_column(y_true, "y_true"), complete_column(y_pred, "y_pred")
    check_lengths(y_true=truth, y_pred=predicted)
    classes = None
    if not continuous_columns(truth.to_frame(), target_type):
        classes, known = classes_of(truth, predicted), distinct_labels(truth, "y_true")
        if len(classes) > len(known) > 1:
            others = listing(label for label in classes if label not in known)
            warn(
                Parameter("y_pred"),
                f" holds {others}, which the target never does. Those rows count as errors.",
            )
            favorable_label = known[-1] if favorable_label is None else favorable_label
    auditor = prepare_audit(
        truth,
        sensitive_features=sensitive_features,
        criterion=criterion,
        favorable_label=favorable_label,
        min_group_size=min_group_size,
        target_type=target_type,
        sensitive_type=sensitive_type,
        sample_weight=sample_weight,
        balanced=balanced,
        random_state=random_state,
        classes=classes,
    )
    for note in auditor.notes:
        warn(note)
    return auditor.audit(predicted)


def prepare_audit(
    y_true: Data,
    *,
    sensitive_features: Data,
    criterion: str = "demographic_parity",
    favorable_label: Label | None = None,
    min_group_size: int = MIN_GROUP_SIZE,
    target_type: ColumnType = "auto",
    sensitive_type: ColumnTypes = "auto",
    sample_weight: Data = None,
    balanced: bool = False,
    random_state: int = 0,
    classes: Sequence[Label] | None = None,
    training: tuple[Data, Data] | None = None,
) -> Auditor:
    """Do the part of `audit` that needs no predictions. Caveats go to `notes`, unwarned.

    `training` holds the y and the sensitive features of other rows, whose counts then decide which
    groups are large enough. `classes` are all that may be predicted; by default those of either y.
    """
    asked = criterion_named(criterion)
    check_count("min_group_size", min_group_size, least=0)
    truth, s = _read(y_true, sensitive_features)
    weights = relative_weights(sample_weight, len(truth))
    kept = weights > 0
    truth, s, weights = truth.filter(kept), s.filter(kept), weights[kept]
    deciding_y, deciding_s = (truth, s) if training is None else _read(*training)
    all_y = pl.concat([truth.to_frame("y"), deciding_y.to_frame("y")], how="vertical_relaxed")
    if continuous_columns(all_y, target_type):
        _refuse_class_options(asked, favorable_label, balanced)
        classes, y, codes = [], as_numbers(truth, "y_true"), np.zeros(len(deciding_y), np.intp)
    else:
        classes = classes or distinct_labels(all_y["y"], "y_true")
        y, codes = class_codes(truth, classes), class_codes(deciding_y, classes)

    continuous = continuous_columns(
        pl.concat([s, deciding_s], how="vertical_relaxed"), sensitive_type
    )
    partitions = [
        Partition.of(
            part,
            weights,
            _types(part, continuous),
            (codes, deciding_s),
            len(classes) or 1,
            min_group_size,
        )
        for part in ([column.to_frame() for column in s] + [s] if s.width > 1 else [s])
    ]
    known, continuous_s = s.drop_nulls(), None
    if continuous and known.height > 1:
        continuous_s = MixedColumns.read(known, "sensitive_features", _types(s, continuous))
    favorable = favorable_index(classes, favorable_label)
    rows = "rows" if training is None else "training rows"
    notes = _notes(partitions[-1], asked, classes, favorable, rows)
    shared = (kept, y, partitions, continuous_s, asked, notes, random_state)
    auditor = (
        ClassAuditor(*shared, classes, favorable, balanced) if classes else NumericAuditor(*shared)
    )
    if criterion not in auditor.gaps:
        raise too_few_rows(min_group_size, f"{rows} to compare for {criterion}")
    return auditor


def _read(y_true: Data, sensitive_features: Data) -> tuple[pl.Series, pl.DataFrame]:
    truth, s = complete_column(y_true, "y_true"), as_frame(sensitive_features, "sensitive_features")
    check_lengths(y_true=truth, sensitive_features=s)
    for column in s:
        check_complete(column.drop_nulls().to_frame(), "sensitive_features")
    return truth, s


def _types(frame: pl.DataFrame, continuous: Sequence[str]) -> list[ColumnType]:
    return ["continuous" if name in continuous else "categorical" for name in frame.columns]


def _refuse_class_options(criterion: Criterion, favorable: Label | None, balanced: bool) -> None:
    for option, given in (
        (Parameter("criterion", criterion.name), criterion.by_class),
        (Parameter("favorable_label"), favorable is not None),
        (Parameter("balanced"), balanced),
    ):
        if given:
            cause = " needs class labels, but the target is continuous. Leave it out, or pass "
            raise InputError(option, cause, Parameter("target_type", "categorical"), ".")


def _notes(
    partition: Partition, criterion: Criterion, classes: Sequence[Label], favorable: int, rows: str
) -> tuple[str, ...]:
    """Say which groups the criterion's gap leaves out."""
    names: Array = np.array(partition.names, dtype=object)
    is_favorable = np.arange(len(classes)) == favorable
    wanted = criterion.cell_sizes(np.ones_like(partition.class_sizes), is_favorable) > 0
    small = wanted & ~partition.counted(criterion, is_favorable) & ~partition.unknown
    where, left_out = "", listing(names[small[0]])
    if criterion.by_class:
        cells = (f"{names[g]} in class {classes[k]}" for g, k in np.argwhere(small.T))
        where, left_out = " in a class", listing(cells)
    notes = []
    if left_out:
        size = f"fewer than {partition.min_size:,} {rows}{where}"
        notes.append(f"Groups with {size} are left out of the gap: {left_out}.")
    if missing := int(partition.counts[partition.unknown].sum()):
        notes.append(
            f"The sensitive attribute is missing in {missing:,} {'row' if missing == 1 else 'rows'}"
            f", left out of the gap: {listing(names[partition.unknown])}."
        )
    return tuple(notes)
