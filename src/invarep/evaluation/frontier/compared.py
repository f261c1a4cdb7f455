"""Other people's models, read from their columns and placed on the held-out rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from invarep._errors import InputError, listing
from invarep._typing import Array, Data
from invarep.data.frames import as_frame, caller_name, check_complete
from invarep.data.rows import Rows
from invarep.evaluation.audit.auditor import Auditor, ClassAuditor
from invarep.evaluation.frontier.scorers import Examiner
from invarep.evaluation.frontier.tradeoff import Curve
from invarep.evaluation.frontier.trials import audited_point
from invarep.metrics.labels import as_numbers

CUTOFF_SHARES = np.r_[0.01, 0.025, np.linspace(0.05, 0.95, 19), 0.975, 0.99]
"""A score is cut so as to select these shares of the validation rows."""

FEWEST_ROWS = 10

OFF_SCALE = (
    "It errs more than a constant prediction does, so it may be a score on another scale than "
    "the target. Its gap holds all the same, but its R² means little."
)


@dataclass(frozen=True)
class Part:
    """A compared column on the validation rows, or on the test rows."""

    present: Array  # marks the rows that have a value; all else is of those rows
    values: pl.Series
    weights: Array
    auditor: Auditor

    @classmethod
    def of(cls, column: pl.Series, rows: Rows, whole: Auditor, examiner: Examiner) -> Self:
        present = column.is_not_null().to_numpy()
        if present.sum() < FEWEST_ROWS:
            raise InputError(
                f"it has a value in only {present.sum()} of {len(rows):,} held-out rows. "
                "Fill it in, or leave it out."
            )
        check_complete(column.drop_nulls().to_frame(), "it")
        auditor = whole if present.all() else examiner.auditor(rows[present])
        return cls(present, column.drop_nulls(), rows.weight_array()[present], auditor)


@dataclass(frozen=True)
class Compared:
    curve: Curve
    validation: Part
    test: Part
    predict: Callable[[pl.Series], Data]  # a score's predictions are those at `cutoff`
    cutoff: float | None = None


def read_compared(columns: Callable[[Array], Data], examiner: Examiner) -> Iterator[Compared]:
    holdout = examiner.holdout
    if holdout.test.y is None or holdout.test.y.width > 1:
        raise InputError("compare needs one target to score predictions against. Leave it out.")
    parts = ((holdout.validation, examiner.validation), (holdout.test, examiner.test))
    positions = np.sort(np.concatenate([rows.position_array() for rows, _ in parts]))
    for column in as_frame(columns(positions), "compare"):
        name = caller_name(column.name)
        try:
            validation, test = (
                Part.of(column[np.searchsorted(positions, rows.positions)], rows, whole, examiner)
                for rows, whole in parts
            )
            yield _place(name, validation, test)
        except InputError as error:
            raise InputError(f"Cannot compare {name!r}: {error}") from None


def _place(name: str, validation: Part, test: Part) -> Compared:
    auditor, values = validation.auditor, pl.concat([validation.values, test.values]).unique()
    if not isinstance(auditor, ClassAuditor):
        numbers = partial(as_numbers, name="it")
        is_off = auditor.scores(numbers(validation.values))[0] < 0
        return _model(name, validation, test, numbers, *[OFF_SCALE] * is_off)
    classes = auditor.classes
    # A condition says nothing of which class is meant, though True equals a class called 1.
    is_condition = values.dtype == pl.Boolean and not isinstance(classes[0], bool)
    if not is_condition and len(values) <= len(classes) and set(values) <= set(classes):
        return _model(name, validation, test, lambda column: column)
    if len(classes) > 2 or not (is_condition or values.dtype.is_numeric()):
        raise InputError(
            f"it holds {listing((v for v in values.sort() if v not in classes), most=3)}, but the "
            f"classes are {listing(classes)}. Give labels spelled as the target is, or for two "
            "classes a score or a condition."
        )
    return _score(name, validation, test, auditor, sorted(values) if len(values) <= 2 else None)


def _score(
    name: str, validation: Part, test: Part, auditor: ClassAuditor, levels: list[Data] | None
) -> Compared:
    """Cut a score, whose good end is read from the validation rows. `levels` are its only two."""
    scores, weights = as_numbers(validation.values, name), validation.weights
    good = auditor.y == auditor.favorable
    ranks = validation.values.cast(pl.Float64).rank().to_numpy()
    sign = 1 if weights @ (ranks * (good - np.average(good, weights=weights))) >= 0 else -1
    labels = np.array(auditor.classes)[[1 - auditor.favorable, auditor.favorable]]
    favorable = auditor.classes[auditor.favorable]

    def at(cutoff: float) -> Callable[[pl.Series], Array]:
        return lambda column: labels[(sign * as_numbers(column, name) >= sign * cutoff).astype(int)]

    if levels:
        level = levels[-1 if sign > 0 else 0]
        note = f"{level} is read as predicting {favorable!r}, which it goes with in the data."
        return _model(name, validation, test, at(float(level)), note)
    ordered = np.quantile(sign * scores, CUTOFF_SHARES, method="inverted_cdf", weights=weights)
    cutoffs = (sign * np.unique(ordered) + 0.0).tolist()
    points = tuple(audited_point(test.auditor.audit(at(c)(test.values)), c) for c in cutoffs)
    best = max(cutoffs, key=lambda cutoff: auditor.scores(at(cutoff)(validation.values))[0])
    side = "above" if sign > 0 else "below"
    note = f"A value at or {side} the cutoff is read as predicting {favorable!r}."
    curve = Curve(name, "cutoffs", len(test.values), points, (note, *_missing(test)))
    return Compared(curve, validation, test, at(best), best)


def _model(
    name: str, validation: Part, test: Part, predict: Callable[[pl.Series], Data], *notes: str
) -> Compared:
    point = audited_point(test.auditor.audit(predict(test.values)))
    curve = Curve(name, "model", len(test.values), (point,), (*notes, *_missing(test)))
    return Compared(curve, validation, test, predict)


def _missing(test: Part) -> list[str]:
    if test.present.all():
        return []
    return [
        f"It has a value in {len(test.values):,} of the {len(test.present):,} test rows, and is "
        "measured on those alone."
    ]
