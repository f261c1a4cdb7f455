"""From a caller's targets, predictions and attributes to integer codes or plain numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from invarep._errors import CLASSES, Argument, InputError, listing
from invarep._typing import Array, ColumnTypes, Data, Label, WeightType
from invarep.data.frames import (
    as_column,
    as_frame,
    as_weights,
    check_complete,
    check_lengths,
    count_missing,
)
from invarep.data.groups import Grouping, codes_error, continuous_columns, possible_codes
from invarep.data.rows import subject_keys
from invarep.metrics.cells import Sampling

BEYOND_DOUBT = 3.3
"""Standard errors by which a column must go with one class. Chance does that once in 1,000."""

MOST_PEOPLE = 100_000
"""A table of counts is spelled out to this many rows, where a check needs rows."""


def complete_column(data: Data, name: str) -> pl.Series:
    column = as_column(data, name)
    if column.is_empty():
        raise InputError(Argument(name), " has no rows. Pass at least one.")
    check_complete(column.to_frame(), name)
    return column


def partial_frame(data: Data, name: str) -> pl.DataFrame:
    """Columns that may have missing values, but no infinite ones."""
    frame = as_frame(data, name)
    count_missing(frame, name)
    return frame


def partial_column(data: Data, name: str) -> pl.Series:
    return partial_frame(as_column(data, name), name).to_series()


def as_numbers(column: pl.Series, name: str) -> Array:
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        raise InputError(Argument(name), f" holds {column.dtype} values. Pass numbers.")
    return column.cast(pl.Float64).to_numpy()


def read_scores(scores: Data) -> Array:
    """Numbers, with NaN for a missing one."""
    column = partial_column(scores, "scores")
    if column.is_null().all():
        raise InputError(Argument("scores"), " has no values. Fill it in, or leave it out.")
    return as_numbers(column, "scores")


def relative_weights(sample_weight: Data, n_rows: int, weight_type: WeightType = "auto") -> Array:
    """Return weights of which the largest is 1, so that their squares cannot overflow."""
    weights = as_weights(sample_weight, n_rows, weight_type)
    if not weights.any():
        raise InputError("All sample weights are zero. Give some rows a positive weight.")
    return weights / weights.max()


def read_sampling(
    n_rows: int, sample_weight: Data, weight_type: WeightType = "auto", subjects: Data = None
) -> tuple[Array, Sampling]:
    """Mark the rows of positive weight, and say how those were sampled."""
    given = as_weights(sample_weight, n_rows, weight_type)
    weights = relative_weights(given, n_rows)
    kept = weights > 0
    is_counts = weight_type == "counts"
    people = given[kept] if is_counts else np.ones(kept.sum())
    design = Sampling(people if is_counts else weights[kept], people)
    if subjects is None:
        return kept, design
    keys = subject_keys(subjects)
    check_lengths(sensitive_features=kept, subjects=keys)
    distinct, codes = np.unique(keys[kept], return_inverse=True)
    some_recur = len(distinct) < people.sum()
    return kept, replace(design, subjects=codes if some_recur else None)


def too_few_rows(min_group_size: int, rows: str, *advice: str) -> InputError:
    remedy = "Pass more rows, merge groups, or lower ", Argument("min_group_size"), "."
    cause = f"No two groups have {max(min_group_size, 1):,} or more {rows}. "
    return InputError(cause, *remedy, *advice)


def check_not_codes(
    s: pl.DataFrame, types: ColumnTypes, design: Sampling, predicted: Array, n_classes: int
) -> None:
    """Stop at numbers that may be codes, where cutting them into fifths would hide a gap."""
    if design.has_counts:
        copies = np.ceil(design.people * min(MOST_PEOPLE / design.people.sum(), 1)).astype(np.intp)
        rows = np.repeat(np.arange(len(copies)), copies)
        s, predicted = s[rows], predicted[rows]

    def responses() -> list[Array]:
        return [predicted[:, None] == np.arange(n_classes) if n_classes else predicted]

    for column in possible_codes(s, types, responses):
        raise codes_error(column)


def classes_of(y_true: pl.Series | None, y_pred: pl.Series) -> list[Label]:
    """Sort the labels of both columns, refusing predictions that are scores or spelled apart."""
    known = [] if y_true is None else distinct_labels(y_true, "y_true")
    predicted = y_pred.unique()
    if y_pred.dtype.is_float():
        fractions = predicted.filter(predicted != predicted.round())
        if len(fractions) > len(known) or not set(fractions) <= set(known):
            raise InputError(
                Argument("y_pred"),
                f" holds scores such as {fractions[0]:.4g}, not class labels. Cut them at a "
                "threshold, or pass ",
                Argument("target_type", "continuous"),
                ".",
            )
    others = [label for label in distinct_labels(predicted, "y_pred") if label not in known]
    disjoint = len(others) == len(predicted) and len(known) > 1
    respelled = {str(o).strip().casefold() for o in others} & {str(k).casefold() for k in known}
    if y_true is not None and others and (disjoint or respelled or not _same_kind(y_true, y_pred)):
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


def read_predictions(y_pred: Data, classes: Sequence[Label]) -> Array:
    """Class codes, or with no classes numbers. An array of these very classes is read directly."""
    if not classes:
        return as_numbers(complete_column(y_pred, "y_pred"), "y_pred")
    labels = np.array(classes)
    if isinstance(y_pred, np.ndarray) and y_pred.ndim == 1 and y_pred.dtype == labels.dtype != "O":
        order = np.argsort(labels)
        codes = order[np.searchsorted(labels[order], y_pred).clip(max=len(labels) - 1)]
        if np.array_equal(labels[codes], y_pred):
            return codes
    return class_codes(complete_column(y_pred, "y_pred"), classes)


def unknown_labels_error(labels: Sequence[Label], classes: Sequence[Label]) -> InputError:
    return InputError(
        Argument("y_pred"),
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


@dataclass(frozen=True, eq=False)
class MixedColumns:
    """A representation or an attribute, split into its categorical and its continuous part."""

    codes: Array  # (n,): the intersection of the categorical columns, all 0 if there are none
    values: Array  # (n, d): the continuous columns

    @classmethod
    def read(cls, data: Data, name: str, types: ColumnTypes | None = None) -> Self:
        """Read complete rows. With no `types`, every numeric or boolean column is continuous."""
        frame = as_frame(data, name)
        check_complete(frame, name)
        if frame.height < 2:
            raise InputError(f"{name} has {frame.height} rows. Pass at least two.")
        if types is None:
            continuous = [c.name for c in frame if c.dtype.is_numeric() or c.dtype == pl.Boolean]
        else:
            continuous = continuous_columns(frame, types)
        codes, values = np.zeros(frame.height, dtype=np.intp), np.empty((frame.height, 0))
        if continuous:
            values = frame.select(continuous).cast(pl.Float64).to_numpy(order="c")
        if len(continuous) < frame.width:
            categorical = frame.drop(continuous)
            codes = Grouping.of(categorical, "categorical").codes(categorical)
        return cls(codes, values)

    @property
    def n_codes(self) -> int:
        return int(self.codes.max()) + 1

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array) -> Self:
        return replace(self, codes=self.codes[rows], values=self.values[rows])

    def centred(self, weights: Array | None = None) -> Self:
        shifted = self.values - self.values[0]  # so that a constant column is exactly 0
        shares = np.full(len(self), 1 / len(self)) if weights is None else weights / weights.sum()
        return replace(self, values=shifted - shares @ shifted)

    def one_hot(self, rows: Array | slice) -> Array:
        return self.codes[rows, None] == np.arange(self.n_codes)

    def is_constant(self) -> bool:
        return bool((self.codes == self.codes[0]).all() and (self.values == self.values[0]).all())


def lean(values: pl.Series, truth: Array, weights: Array | None = None) -> float:
    """The correlation of a column's ranks with a Boolean truth, in standard errors."""
    if len(values) < 2:
        return 0.0
    ranks = values.cast(pl.Float64).rank().to_numpy()
    (a, covariance), (_, b) = np.cov(ranks, truth, aweights=weights)
    return float(covariance * np.sqrt(len(ranks) / (a * b))) if a * b > 0 else 0.0
