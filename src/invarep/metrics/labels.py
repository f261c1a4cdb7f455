"""From a caller's targets and predictions to integer codes or plain numbers."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from invarep._errors import InputError, Parameter, listing
from invarep._limits import CLASSES
from invarep._typing import Array, Data, Label
from invarep.data.frames import as_column, as_weights, check_complete


def complete_column(data: Data, name: str) -> pl.Series:
    column = as_column(data, name)
    if column.is_empty():
        raise InputError(Parameter(name), " has no rows. Pass at least one.")
    check_complete(column.to_frame(), name)
    return column


def partial_column(data: Data, name: str) -> pl.Series:
    """A column that may have missing values, but no infinite ones."""
    column = as_column(data, name)
    check_complete(column.drop_nulls().to_frame(), name)
    return column


def as_numbers(column: pl.Series, name: str) -> Array:
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        raise InputError(Parameter(name), f" holds {column.dtype} values. Pass numbers.")
    return column.cast(pl.Float64).to_numpy()


def relative_weights(sample_weight: Data, n_rows: int) -> Array:
    """Return weights of which the largest is 1, so that their squares cannot overflow."""
    weights = as_weights(sample_weight, n_rows)
    if not weights.any():
        raise InputError("All sample weights are zero. Give some rows a positive weight.")
    return weights / weights.max()


def classes_of(y_true: pl.Series | None, y_pred: pl.Series) -> list[Label]:
    """Sort the labels of both columns, refusing predictions that are scores or spelled apart."""
    known = [] if y_true is None else distinct_labels(y_true, "y_true")
    predicted = y_pred.unique()
    if y_pred.dtype.is_float():
        fractions = predicted.filter(predicted != predicted.round())
        if len(fractions) > len(known) or not set(fractions) <= set(known):
            raise InputError(
                Parameter("y_pred"),
                f" holds scores such as {fractions[0]:.4g}, not class labels. Cut them at a "
                "threshold, or pass ",
                Parameter("target_type", "continuous"),
                ".",
            )
    others = [label for label in distinct_labels(predicted, "y_pred") if label not in known]
    disjoint = len(others) == len(predicted) and len(known) > 1
    if y_true is not None and others and (disjoint or not _same_kind(y_true, y_pred)):
        raise unknown_labels_error(others, known)
    return sorted(known + others)


def class_codes(column: pl.Series, classes: Sequence[Label]) -> Array:
    """Return each row's index in `classes`. A missing value is -1.

    As in Python, True, 1 and 1.0 are one label.
    """
    index = {label: code for code, label in enumerate(classes)}
    distinct = column.drop_nulls().unique().sort()
    if others := [label for label in distinct if label not in index]:
        raise unknown_labels_error(others, classes)
    codes = np.array([index[label] for label in distinct], dtype=np.intp)
    return column.replace_strict(distinct, pl.Series(codes), default=-1).to_numpy()


def predicted_codes(y_pred: Data, classes: Sequence[Label]) -> Array:
    """`class_codes` of a complete column. An array of these very classes needs no converting."""
    labels = np.array(classes)
    if isinstance(y_pred, np.ndarray) and y_pred.ndim == 1 and y_pred.dtype == labels.dtype != "O":
        order = np.argsort(labels)
        codes = order[np.searchsorted(labels[order], y_pred).clip(max=len(labels) - 1)]
        if np.array_equal(labels[codes], y_pred):
            return codes
    return class_codes(complete_column(y_pred, "y_pred"), classes)


def unknown_labels_error(labels: Sequence[Label], classes: Sequence[Label]) -> InputError:
    return InputError(
        Parameter("y_pred"),
        f" holds {listing(labels)}, but the classes of the target are {listing(classes)}. "
        "Spell the predictions as the target is spelled.",
    )


def distinct_labels(column: pl.Series, name: str) -> list[Label]:
    distinct = column.drop_nulls().unique()
    CLASSES.check(len(distinct), name)
    return distinct.sort().to_list()


def _same_kind(*columns: pl.Series) -> bool:
    dtypes = {column.dtype for column in columns}
    return len(dtypes) == 1 or all(d.is_numeric() or d == pl.Boolean for d in dtypes)
