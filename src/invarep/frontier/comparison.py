"""Other people's models on the held-out rows, and whether a point of the frontier beats them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from invarep._errors import FEWEST_ROWS, Argument, InputError
from invarep._typing import Array, Data
from invarep.auditing.auditor import Auditor
from invarep.auditing.result import Audit, Comparison
from invarep.criteria import every_class
from invarep.data.frames import as_frame, caller_name, check_complete
from invarep.fit.sample import has_outcome
from invarep.frontier.examiner import Examiner, HeldRows
from invarep.frontier.grids import budget_grid
from invarep.frontier.tradeoff import (
    AS_ACCURATE,
    UNCONSTRAINED,
    Bound,
    Curve,
    Outcome,
    Swap,
    SwapSet,
    Verdict,
    audited_point,
)
from invarep.metrics.cells import critical_value
from invarep.metrics.variables import as_numbers, kind_of, lean
from invarep.predictors.decisions import ClassifierPath

# Other people's models, read from their columns and placed on the held-out rows.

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
            Argument("compare"), " needs one target to score predictions against. Leave it out."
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
                yield _score(name, validation, test, values, examiner.asked("selection_rate"))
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


# Who is selected by one model and not by another.


def swap_set(compared: ComparedModel, predicted: Array) -> SwapSet:
    """`predicted` holds a traced classifier's labels for all test rows."""
    test, auditor = compared.test, compared.test.auditor
    rows = auditor.rows
    favorable = rows.classes[rows.favorable]
    ours, theirs = predicted[test.present] == favorable, test.values.to_numpy() == favorable
    has_outcome, is_bad = rows.known, rows.y != rows.favorable

    def swaps(codes: Array, names: list[str]) -> list[Swap]:
        def total(marked: Array, weights: Array | None = test.weights) -> Array:
            return np.bincount(codes, marked if weights is None else marked * weights)

        def bad_rates(marked: Array) -> list[float | None]:
            pairs = zip(
                total(marked & has_outcome & is_bad), total(marked & has_outcome), strict=True
            )
            return [float(bad / known) if known else None for bad, known in pairs]

        entered, left, everyone = ours & ~theirs, theirs & ~ours, np.ones_like(ours)
        counts = (total(marked, None).astype(int).tolist() for marked in (everyone, entered, left))
        changes = ((total(entered) - total(left)) / total(everyone)).tolist()
        return list(map(Swap, names, *counts, changes, bad_rates(entered), bad_rates(left)))

    (overall,) = swaps(np.zeros(len(ours), np.intp), ["All rows"])
    groups = [
        swap
        for part in auditor.compared_partitions
        for swap in swaps(part.codes, part.groups.names)
    ]
    return SwapSet(compared.curve.name, overall, tuple(groups))


# Is there a model as accurate as a compared one, with a smaller gap?

N_BUDGETS = 8

CONVINCING = critical_value() + 1.28
"""Standard errors on the validation rows at which the test rows agree nine times in ten."""


def judge(compared: ComparedModel, examiner: Examiner) -> Verdict:
    """Choose one rival on the validation rows, and compare it just once on the test rows."""
    validation, test, path = compared.validation, compared.test, examiner.path
    audit, dial = validation.auditor.audit(validation.values), path.settings.dial
    rate = audit.selection_rate and round(audit.selection_rate, 3)
    if rate is not None and isinstance(path, ClassifierPath):
        path = path.selecting(rate)
    if dial == "min_ratio":
        loosest = audit.lowest_ratio.value if audit.lowest_ratio else 0.0
    else:
        loosest = validation.auditor.scores(validation.values)[1]

    rivals = []
    for budget in [*budget_grid(dial, loosest, N_BUDGETS), UNCONSTRAINED[dial]]:
        solution = examiner.solve(budget, path)
        model, notes = solution.model, solution.caveats
        ours = examiner.validation.output(model)[validation.present]
        evidence = _evidence(validation.auditor.compare(ours, validation.values))
        rivals.append((evidence, budget, model, notes))
        if evidence >= CONVINCING:  # the smallest such gap is the one to offer
            break
    _, budget, model, notes = max(rivals, key=lambda rival: rival[0])

    predicted, has_classes = examiner.test.output(model), bool(examiner.classes)
    ours, score = predicted[test.present], examiner.test.score(model)[test.present]
    rival = test.auditor.audit(ours, score if has_classes else None)
    difference = test.auditor.compare(ours, test.values)
    return Verdict(
        name=compared.curve.name,
        outcome="not_found" if None in (rival.gap, compared.audit.gap) else _outcome(difference),
        cutoff=compared.cutoff,
        max_gap=budget if dial == "max_gap" else UNCONSTRAINED["max_gap"],
        min_ratio=budget if dial == "min_ratio" else None,
        selection_rate=rate,
        compared=compared.audit,
        rival=rival,
        difference=difference,
        swaps=swap_set(compared, predicted) if has_classes else None,
        notes=tuple(notes),
    )


def _evidence(difference: Comparison) -> float:
    """Standard errors by which the weaker of the two claims holds."""
    utility, gap = difference.utility, difference.gap
    leads = np.array([utility.value + AS_ACCURATE, -gap.value])
    radii = np.array([utility.value - utility.interval[0], gap.interval[1] - gap.value])
    return float(critical_value() * np.min(leads / np.maximum(radii, 1e-9)))


def _outcome(difference: Comparison) -> Outcome:
    lowest, highest = difference.utility.interval
    if difference.gap.interval[1] >= 0:
        return "not_found"
    if lowest >= -AS_ACCURATE:
        return "found"
    return "possible" if highest >= 0 else "not_found"


# What a frontier lies between: predictions that use no features, and the best possible ones.

N_BOUND_GAPS, MOST_BOUND_CELLS = 25, 2_000
"""The bound takes a linear program at each gap, with two unknowns for each class and group."""


def constant_utility(examiner: Examiner, audit: Audit | None) -> float:
    """Under a held rate, selection is random, and the rest get the likeliest other class."""
    if examiner.recovers or audit is None:
        return 0.0
    rate, rows = examiner.asked("selection_rate"), examiner.test.auditor.rows
    if rate is None:
        return audit.constant_utility or 0.0
    shares = np.bincount(rows.y[rows.known], rows.design.weights[rows.known], len(rows.classes))
    shares = np.sign(shares) if examiner.balanced else shares
    others = np.delete(shares, rows.favorable).max()
    return float((rate * shares[rows.favorable] + (1 - rate) * others) / shares.sum())


def bound(examiner: Examiner, curves: tuple[Curve, ...]) -> Bound | None:
    """The label-space bound, which is known for the parity gap of classes."""
    auditor, criterion = examiner.test.auditor, examiner.path.settings.fairness
    n_cells = len(examiner.classes) * len(auditor.partitions[-1].groups.names)
    is_parity = not criterion.by_class and criterion.compares is every_class
    if examiner.recovers or not is_parity or not 0 < n_cells <= MOST_BOUND_CELLS:
        return None
    audits = (point.audit for curve in curves for point in curve.points)
    widest = max(
        audit.compared_interval[1] for audit in audits if audit and audit.compared_interval
    )
    gaps = np.linspace(0, widest, N_BOUND_GAPS).tolist()
    utilities = auditor.label_bound(gaps, examiner.asked("selection_rate"))
    return None if utilities is None else Bound(tuple(gaps), tuple(utilities.tolist()))
