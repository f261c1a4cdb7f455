"""Other people's models, read from their columns and placed on the held-out rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from invarep._errors import InputError, Parameter
from invarep._limits import FEWEST_ROWS
from invarep._typing import Array, Data
from invarep.data.frames import as_frame, caller_name, check_complete
from invarep.evaluation.audit.auditor import Auditor
from invarep.evaluation.audit.result import Audit
from invarep.evaluation.frontier.examiner import Examiner, HeldRows
from invarep.evaluation.frontier.tradeoff import Curve, audited_point
from invarep.evaluation.predictions import kind_of, lean
from invarep.fitting.unlabelled import has_outcome
from invarep.metrics.labels import as_numbers

CUTOFF_SHARES = np.r_[0.01, 0.025, np.linspace(0.05, 0.95, 19), 0.975, 0.99]
"""A score is cut so as to select these shares of the validation rows."""

OFF_SCALE = (
    "It errs more than a constant prediction does, so it may be a score on another scale than "
    "the target. Its gap holds all the same, but its R² means little."
)


@dataclass(frozen=True)
class HeldColumn:
    """A compared column on the validation rows, or on the test rows."""

    present: Array  # marks the rows that have a value; all else is of those rows
    values: pl.Series
    weights: Array
    auditor: Auditor

    @classmethod
    def of(cls, column: pl.Series, held: HeldRows, examiner: Examiner) -> Self:
        present, rows = column.is_not_null().to_numpy(), held.rows
        known = has_outcome(rows)
        if (n_scored := np.sum(present & known)) < FEWEST_ROWS:
            raise InputError(
                f"it has a value in only {n_scored} of {known.sum():,} held-out rows that have an "
                "outcome. Fill it in, or leave it out."
            )
        check_complete(column.drop_nulls().to_frame(), "it")
        auditor = held.auditor if present.all() else examiner.auditor(rows[present])
        return cls(present, column.drop_nulls(), rows.weight_array()[present], auditor)

    def cut(self, cutoff: float, sign: int) -> Self:
        """With a score turned into labels. It is favourable from the cutoff on towards `sign`."""
        rows, passes = self.auditor.rows, sign * as_numbers(self.values, "it") >= sign * cutoff
        labels = pl.Series(rows.classes).gather(
            np.where(passes, rows.favorable, 1 - rows.favorable)
        )
        return replace(self, values=labels)


@dataclass(frozen=True)
class ComparedModel:
    curve: Curve
    validation: HeldColumn  # whose values are predictions by now
    test: HeldColumn
    audit: Audit  # of those, on the test rows
    cutoff: float | None = None  # where a score was cut to make them


def read_compared(columns: Callable[[Array], Data], examiner: Examiner) -> Iterator[ComparedModel]:
    if not examiner.has_one_target:
        raise InputError(
            Parameter("compare"), " needs one target to score predictions against. Leave it out."
        )
    parts = examiner.validation, examiner.test
    positions = np.sort(np.concatenate([held.rows.position_array() for held in parts]))
    for column in as_frame(columns(positions), "compare"):
        name = caller_name(column.name)
        try:
            validation, test = (
                HeldColumn.of(
                    column[np.searchsorted(positions, held.rows.positions)], held, examiner
                )
                for held in parts
            )
            values = pl.concat([validation.values, test.values]).unique()
            kind = kind_of(values, examiner.classes)
            if kind in ("decision", "score"):
                yield _score(name, validation, test, values, examiner.path.settings.selection_rate)
            elif kind == "numbers" and validation.auditor.scores(validation.values)[0] < 0:
                yield _model(name, validation, test, OFF_SCALE)
            else:
                yield _model(name, validation, test)
        except InputError as error:
            raise InputError(f"Cannot compare {name!r}: ", *error.args) from None


def _score(
    name: str, validation: HeldColumn, test: HeldColumn, values: pl.Series, rate: float | None
) -> ComparedModel:
    """Cut a score or a decision, whose good end is read from the validation rows.

    A score is judged where it selects at the frontier's held `rate`, or else where it does best.
    """
    auditor, rows = validation.auditor, validation.auditor.rows
    scored, good = validation.values.filter(rows.known), rows.y[rows.known] == rows.favorable
    sign = 1 if lean(scored, good, validation.weights[rows.known]) >= 0 else -1
    favorable = rows.classes[rows.favorable]
    if len(values) <= 2:
        level = sorted(values)[-1 if sign > 0 else 0]
        note = f"{level} is read as predicting {favorable!r}, which it goes with in the data."
        return _model(name, validation.cut(level, sign), test.cut(level, sign), note)

    def cutoffs_at(shares: Data) -> list[float]:
        scores = sign * as_numbers(validation.values, "it")
        found = np.quantile(scores, shares, method="inverted_cdf", weights=validation.weights)
        return (sign * np.unique(found) + 0.0).tolist()

    cutoffs = cutoffs_at(CUTOFF_SHARES)
    candidates = cutoffs if rate is None else cutoffs_at(1 - rate)
    best = max(
        candidates, key=lambda cutoff: auditor.scores(validation.cut(cutoff, sign).values)[0]
    )
    decided = test.cut(best, sign)
    audit = test.auditor.audit(decided.values, test.values, low_is_favorable=sign < 0)
    points = tuple(
        replace(
            audited_point(test.auditor.audit(test.cut(cutoff, sign).values), cutoff),
            auc=audit.overall.auc,
        )
        for cutoff in cutoffs
    )
    side = "above" if sign > 0 else "below"
    note = f"A value at or {side} the cutoff is read as predicting {favorable!r}."
    curve = Curve(name, "cutoffs", len(test.values), points, (note, *_missing(test)))
    return ComparedModel(curve, validation.cut(best, sign), decided, audit, best)


def _model(name: str, validation: HeldColumn, test: HeldColumn, *notes: str) -> ComparedModel:
    audit = test.auditor.audit(test.values)
    curve = Curve(
        name, "model", len(test.values), (audited_point(audit),), (*notes, *_missing(test))
    )
    return ComparedModel(curve, validation, test, audit)


def _missing(test: HeldColumn) -> list[str]:
    if test.present.all():
        return []
    return [
        f"It has a value in {len(test.values):,} of the {len(test.present):,} test rows, and is "
        "measured on those alone."
    ]
