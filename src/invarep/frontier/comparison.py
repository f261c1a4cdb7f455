"""What a frontier is compared with: other people's models, a constant, and the best possible."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import polars as pl

from invarep._errors import FEWEST_ROWS, Argument, InputError, listing
from invarep._typing import Array, Data, Label
from invarep.auditing.attributes import Partition
from invarep.auditing.auditor import Auditor
from invarep.auditing.result import Audit, Comparison, Group
from invarep.criteria import every_class
from invarep.data.frames import as_frame, caller_name, check_complete
from invarep.frontier.grids import budget_grid, solved_in_turn
from invarep.frontier.holdout import HeldRows
from invarep.frontier.tradeoff import (
    AS_ACCURATE,
    UNCONSTRAINED,
    Bound,
    Curve,
    Outcome,
    Point,
    Swap,
    SwapSet,
    Verdict,
    audited_point,
)
from invarep.metrics.cells import Interval, critical_value
from invarep.metrics.variables import BEYOND_DOUBT, as_numbers, lean

Compare: TypeAlias = Callable[[Array], Data]
"""From the ascending positions of the held-out rows to a frame or a dict, with one column for each
compared model: labels, a bare score or booleans, any of which may be missing."""

CUTOFF_SHARES = np.r_[0.01, 0.025, np.linspace(0.05, 0.95, 19), 0.975, 0.99]
"""A score is cut so as to select these shares of the validation rows."""

OFF_SCALE = (
    "It errs more than a constant prediction does, so it may be a score on another scale than "
    "the target. Its gap holds all the same, but its R² means little."
)

PATCHY = "It has a value in only some of the test rows, and is measured on those alone."

N_BUDGETS = 8

CONVINCING = critical_value() + 1.28
"""Standard errors on the validation rows at which the test rows agree nine times in ten."""

N_BOUND_GAPS, MOST_BOUND_CELLS = 25, 2_000
"""The bound takes a linear program at each gap, with two unknowns for each class and group."""


@dataclass(frozen=True)
class HeldColumn:
    """A compared column on the validation rows, or on the test rows."""

    present: Array  # marks the rows that have a value; all else is of those rows
    values: pl.Series
    auditor: Auditor

    @classmethod
    def of(cls, column: pl.Series, held: HeldRows) -> Self:
        present, rows = column.is_not_null().to_numpy(), held.rows
        known, count = held.auditor.rows.known, held.auditor.design.count
        if (n_scored := count(present & known)) < FEWEST_ROWS:
            raise InputError(
                f"it has a value in only {n_scored} of {count(known):,} held-out rows that have an "
                "outcome. Fill it in, or leave it out."
            )
        check_complete(column.drop_nulls().to_frame(), "it")
        auditor = held.auditor if present.all() else replace(held, rows=rows[present]).auditor
        return cls(present, column.drop_nulls(), auditor)

    @property
    def passing(self) -> int:
        """Of two learned classes, the favourable one, or else the second."""
        return int(self.auditor.rows.favorable != 0)

    def cut(self, cutoff: float, sign: int) -> Self:
        """With a score turned into labels. It passes from the cutoff on towards `sign`."""
        passes = sign * as_numbers(self.values, "it") >= sign * cutoff
        codes = np.where(passes, self.passing, 1 - self.passing)
        return replace(self, values=pl.Series(self.auditor.rows.classes).gather(codes))


@dataclass(frozen=True)
class ComparedModel:
    curve: Curve
    validation: HeldColumn  # whose values are predictions by now
    test: HeldColumn
    audit: Audit  # of those, on the test rows
    cutoff: float | None = None  # where a score was cut to make them


class Traced(NamedTuple):
    """What the loop along a path returns, from the least constrained point on."""

    points: list[Point]
    models: list[Any]
    compared: list[ComparedModel]
    ending: str | None  # why the curve stops short, if it does


def read_compared(
    compare: Compare | None, validation: HeldRows, test: HeldRows, rate: float | None = None
) -> list[ComparedModel]:
    """A bare score is judged where it selects `rate` of the rows, or else where it does best."""
    if compare is None:
        return []
    if not test.has_one_target:
        raise InputError(
            Argument("compare"), " needs one target to score predictions against. Leave it out."
        )
    positions = np.union1d(validation.rows.position_array(), test.rows.position_array())
    models = []
    for column in as_frame(compare(positions), "compare"):
        name = caller_name(column.name)
        try:
            first, second = (
                HeldColumn.of(column[np.searchsorted(positions, held.rows.positions)], held)
                for held in (validation, test)
            )
            models.append(_read(name, first, second, test.classes, rate))
        except InputError as error:
            raise InputError(f"Cannot compare {name!r}: ", *error.args) from None
    return models


def _read(
    name: str, validation: HeldColumn, test: HeldColumn, classes: list[Label], rate: float | None
) -> ComparedModel:
    """Turn a score or a decision into labels, and measure the column."""
    values = pl.concat([validation.values, test.values]).unique()
    notes = [] if test.present.all() else [PATCHY]
    # True equals a class called 1, but a column "approved" does not predict a default.
    is_decision = values.dtype == pl.Boolean and not all(isinstance(c, bool) for c in classes)
    if not classes:
        notes = [OFF_SCALE, *notes] if validation.auditor.utility(validation.values) < 0 else notes
    elif others := [value for value in values.sort() if is_decision or value not in classes]:
        if len(classes) != 2 or not (is_decision or values.dtype.is_numeric()):
            raise InputError(
                f"it holds {listing(others, most=3)}, but the classes are {listing(classes)}. Give "
                "labels spelled as the target is, or for two classes a score or a condition."
            )
        sign, meaning = _direction(validation, test), f"predicting {classes[test.passing]!r}"
        if len(values) > 2:
            note = f"A value at or {'above' if sign > 0 else 'below'} the cutoff is read as"
            return _score(name, validation, test, sign, rate, (f"{note} {meaning}.", *notes))
        level = sorted(values)[-1 if sign > 0 else 0]
        validation, test = validation.cut(level, sign), test.cut(level, sign)
        notes = [f"{level} is read as {meaning}, which it goes with in the data.", *notes]
    audit = test.auditor.audit(test.values)
    curve = Curve(name, "model", audit.n_rows, (audited_point(audit),), tuple(notes))
    return ComparedModel(curve, validation, test, audit)


def _score(
    name: str,
    validation: HeldColumn,
    test: HeldColumn,
    sign: int,
    rate: float | None,
    notes: tuple[str, ...],
) -> ComparedModel:
    """Draw a score across its cutoffs, and cut it at the one where it is to be judged."""
    auditor, scores = validation.auditor, sign * as_numbers(validation.values, "it")

    def cutoffs_at(shares: Data) -> list[float]:
        found = np.quantile(scores, shares, method="inverted_cdf", weights=auditor.design.weights)
        return (sign * np.unique(found) + 0.0).tolist()

    cutoffs = cutoffs_at(CUTOFF_SHARES)
    candidates = cutoffs if rate is None else cutoffs_at(1 - rate)
    best = max(candidates, key=lambda cutoff: auditor.utility(validation.cut(cutoff, sign).values))
    decided = test.cut(best, sign)
    audit = test.auditor.audit(decided.values, test.values, low_is_favorable=sign < 0)
    points = (audited_point(test.auditor.audit(test.cut(at, sign).values), at) for at in cutoffs)
    ranked = tuple(replace(point, auc=audit.overall.auc) for point in points)
    curve = Curve(name, "cutoffs", audit.n_rows, ranked, notes)
    return ComparedModel(curve, validation.cut(best, sign), decided, audit, best)


def _direction(*parts: HeldColumn) -> int:
    """1 if high values go with the passing class; -1 if low ones do."""
    rows = [part.auditor.rows for part in parts]
    known = np.concatenate([own.known for own in rows])
    good = np.concatenate([own.y == parts[0].passing for own in rows])
    weights = np.concatenate([own.design.weights for own in rows])
    leaning = lean(pl.concat(p.values for p in parts).filter(known), good[known], weights[known])
    n_people = sum(own.design.count(own.known) for own in rows)
    if abs(leaning) * np.sqrt(n_people / known.sum()) < BEYOND_DOUBT:
        raise InputError(
            "the outcomes do not show which class its high values stand for. Give its decisions, "
            f"spelled as the classes are: {listing(rows[0].classes)}."
        )
    return 1 if leaning > 0 else -1


def swap_set(compared: ComparedModel, predicted: Array) -> SwapSet:
    """Who is selected by one model alone. `predicted` is a traced one's, on all test rows."""
    test, auditor, audit = compared.test, compared.test.auditor, compared.audit
    ours, theirs = (
        auditor.read(labels) == auditor.rows.favorable
        for labels in (predicted[test.present], test.values)
    )

    def swaps(partition: Partition, groups: Sequence[Group]) -> Iterator[Swap]:
        sides = [partition.cells.among(side) for side in (ours & ~theirs, theirs & ~ours)]
        counts, ranges = [side.counts for side in sides], list(map(auditor.rows.bad_rates, sides))
        changes = partition.cells.means(1.0 * ours - theirs)
        for place, group in enumerate(groups):
            known = group.name, group.n_rows, group.in_gap
            if group.is_withheld:
                yield Swap(*known)
                continue
            (bad_in, range_in), (bad_out, range_out) = (_bad_rate(*r[place]) for r in ranges)
            moved = int(counts[0][place]), int(counts[1][place]), float(changes[place])
            yield Swap(*known, *moved, bad_in, bad_out, range_in, range_out)

    tables = {table.columns: table.groups for table in audit.tables}
    (overall,) = swaps(auditor.attributes.everyone, [replace(audit.overall, name="All rows")])
    groups = (swaps(part, tables[part.groups.columns]) for part in auditor.attributes.judged)
    return SwapSet(compared.curve.name, overall, tuple(chain.from_iterable(groups)))


def _bad_rate(least: float, most: float) -> tuple[float | None, Interval | None]:
    """The rate where it is known, or else its range. There is neither of no rows."""
    if np.isnan(least):
        return None, None
    return (float(least), None) if least == most else (None, (float(least), float(most)))


def judge(compared: ComparedModel, validation: HeldRows, test: HeldRows) -> Verdict:
    """Is there a model as accurate, with a smaller gap?

    One rival is chosen on the validation rows, and compared just once on the test rows. It selects
    as many as the compared model does if it can, and else at the frontier's own rate.
    """
    theirs, path, dial = compared.validation, test.path, test.path.settings.dial
    audit = theirs.auditor.audit(theirs.values)
    rate = audit.selection_rate and round(audit.selection_rate, 3)
    held = path if rate is None else path.selecting(rate)
    if (free := held.solve(None)).refusal is not None:  # ties put that rate out of reach
        held, free, rate = path, path.solve(None), test.selection_rate
    if dial == "min_ratio":
        loosest = audit.lowest_ratio.value if audit.lowest_ratio else 0.0
    else:
        loosest = theirs.auditor.gap_value(theirs.values)

    rivals, _ = solved_in_turn(held.solve, dial, free, budget_grid(dial, loosest, N_BUDGETS))
    outputs = {at: validation.output(found.model)[theirs.present] for at, found in rivals.items()}
    merits = {
        at: _merit(theirs.auditor.compare(ours, theirs.values)) for at, ours in outputs.items()
    }
    budget = max(reversed(merits), key=merits.__getitem__)  # of equals, the strictest

    model, present, auditor = rivals[budget].model, compared.test.present, compared.test.auditor
    predicted = test.output(model)
    rival = auditor.audit(predicted[present], test.score(model)[present] if test.selects else None)
    difference = auditor.compare(predicted[present], compared.test.values)
    return Verdict(
        name=compared.curve.name,
        outcome=_outcome(difference, rival, compared.audit),
        cutoff=compared.cutoff,
        max_gap=budget if dial == "max_gap" else UNCONSTRAINED["max_gap"],
        min_ratio=budget if dial == "min_ratio" else None,
        selection_rate=rate,
        compared=compared.audit,
        rival=rival,
        difference=difference,
        swaps=swap_set(compared, predicted) if test.selects else None,
        notes=rivals[budget].caveats,
    )


def _merit(difference: Comparison) -> tuple[float, ...]:
    """Orders rivals by the verdict that they can hope for, and then by how surely.

    Failing one that seems as accurate with the worst outcomes, the most accurate of those with a
    surely smaller gap shows what such a gap costs, or what the outcomes would have to be.
    """
    utility, gap = difference.utility, difference.gap
    least = difference.utility_range[0] if difference.utility_range else utility.value
    leads = np.array([least + AS_ACCURATE, -gap.value])
    radii = np.array([least - utility.interval[0], gap.interval[1] - gap.value])
    as_accurate, smaller = critical_value() * leads / np.maximum(radii, 1e-9)  # standard errors
    weaker = min(as_accurate, smaller, CONVINCING)
    if weaker <= 0 and gap.interval[1] < 0:
        return 0, min(smaller, CONVINCING), least
    return (weaker,)


def _outcome(difference: Comparison, ours: Audit, theirs: Audit) -> Outcome:
    """An accuracy's interval holds whatever the missing outcomes are. An R2's does not."""
    lowest, highest = difference.utility.interval
    if None in (ours.gap, theirs.gap) or difference.gap.interval[1] >= 0:
        return "not_found"
    if lowest >= -AS_ACCURATE:
        return "found" if ours.classes or ours.n_outcomes == ours.n_rows else "possible"
    return "possible" if highest >= 0 else "not_found"


def constant_utility(free: Point, test: HeldRows) -> float:
    """Under a held rate, selection is random, and the rest get the likeliest other class."""
    if not free.audit or test.path.task == "eraser":
        return 0.0
    if (rate := test.selection_rate) is None:
        return free.audit.constant_utility or 0.0
    rows = test.auditor.rows
    shares = np.bincount(rows.y[rows.known], rows.design.weights[rows.known], len(rows.classes))
    shares = np.sign(shares) if test.balanced else shares
    others = shares[~rows.is_favorable].max()
    return float((rate * shares[rows.is_favorable].item() + (1 - rate) * others) / shares.sum())


def label_bound(curves: Sequence[Curve], test: HeldRows) -> Bound | None:
    """The best that any predictor could do, which is known for the parity gap of classes."""
    auditor, criterion = test.auditor, test.path.settings.fairness
    n_cells = len(test.classes) * len(auditor.attributes.shown[-1].groups.names)
    is_parity = not criterion.by_class and criterion.compares is every_class
    if not is_parity or test.path.task == "eraser" or not 0 < n_cells <= MOST_BOUND_CELLS:
        return None
    audits = (point.audit for curve in curves for point in curve.points)
    widest = max(
        audit.compared_interval[1] for audit in audits if audit and audit.compared_interval
    )
    gaps = np.linspace(0, widest, N_BOUND_GAPS).tolist()
    utilities = auditor.label_bound(gaps, test.selection_rate)
    return None if utilities is None else Bound(tuple(gaps), tuple(utilities.tolist()))
