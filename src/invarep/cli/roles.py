"""Which column of a file plays which part, and which rows take part."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from invarep._errors import InputError, listing
from invarep.cli.conditions import Condition, parse_condition, sides
from invarep.cli.options import Options
from invarep.data.rows import Rows, subject_keys
from invarep.io import Header, Table, TableFile


class Roles:
    """The options' names for columns, found in a file's header."""

    def __init__(self, options: Options, header: Header) -> None:
        self.options, conditions = options, partial(_conditions, options, header)
        probabilities = map(Condition, header.expand(options.sensitive_probabilities))
        self.targets = conditions(options.target)
        self.attributes = [*conditions(options.sensitive), *probabilities]
        self.groups = conditions(options.groups)
        self.predictions = conditions([options.prediction, *options.compare])  # of other models
        self.strata = conditions(options.within)
        self.test = conditions([options.test])  # one or none
        self.score = _one_column("--score", options.score, header)
        self.weight = _one_column("--weight", options.weight, header)
        self.subject = header.expand(options.subject)
        self.base_score = header.expand(options.base_score)
        self.directions = _directions(options, header)  # of a scorecard's columns
        # The features that were asked for by name, which no screening leaves out.
        self.named = {*header.expand(options.features), *self.base_score, *self.directions}
        self.named |= _columns(self.attributes) if options.use_sensitive else set()
        self._check(header)
        self.features = [] if options.is_audit else self._features(header)

        # An audit shows rows without an attribute as a group, and rates need no outcome.
        needed = [*self.targets] if len(self.targets) > 1 else []
        needed += self.attributes if options.encodes and not options.allow_missing_sensitive else []
        needed += self.predictions if options.is_audit else []
        plain = filter(None, [None if self.predictions else self.score, self.weight])
        self.needed = [*(c.column for c in needed), *plain]  # a row without one is left out

    @property
    def outcomes(self) -> list[Condition]:
        """What says which classes there are: the target, or in an audit without one the model."""
        return self.targets or (self.predictions if self.options.is_audit else [])

    @property
    def conditions(self) -> list[Condition]:
        measured = self.targets + self.attributes + self.groups
        return measured + self.predictions + self.strata + self.test

    @property
    def others(self) -> list[str]:
        """The columns that play a part other than that of a feature."""
        plain = filter(None, (self.score, self.weight, *self.subject))
        return list(dict.fromkeys([*(condition.column for condition in self.conditions), *plain]))

    @property
    def columns(self) -> list[str]:
        """All that must be read."""
        return list(dict.fromkeys([*self.features, *self.others]))

    def table(self, file: TableFile) -> Table:
        """Settle the types of those columns. A file's own categories are believed."""
        coded = _columns(self.attributes).union(self.features).intersection(file.header.categorical)
        return file.table(self.columns, dict.fromkeys(coded, "category"))

    def select(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
        """Keep the rows that take part, and count the others under the first reason for each."""
        tests = {f"outside {c}": c.apply(frame).fill_null(False) for c in self.groups}
        tests |= {f"with no {name!r}": frame[name].is_not_null() for name in self.needed}
        if name := self.weight:
            if not frame[name].dtype.is_numeric():
                raise InputError(f"Column {name!r} does not hold numbers. Give --weight another.")
            tests["with a weight of 0"] = frame[name].ne_missing(0)
        kept = pl.repeat(True, frame.height, eager=True)
        left_out: Counter[str] = Counter()
        for reason, passed in tests.items():
            left_out[reason] = int((kept & ~passed).sum())
            kept &= passed
        return frame if kept.all() else frame.filter(kept), +left_out

    def rows(self, frame: pl.DataFrame, start: int = 0, *, with_predictions: bool = False) -> Rows:
        """Sort selected rows into X, y and s. Other models' columns may ride along in X."""
        extra = [*(c.column for c in self.predictions), self.score] if with_predictions else []
        X = pl.DataFrame([frame[name] for name in dict.fromkeys([*self.features, *extra]) if name])
        y = pl.DataFrame([c.apply(frame) for c in self.outcomes]) if self.outcomes else None
        s = pl.DataFrame([sides(attribute, frame) for attribute in self.attributes])
        weights = frame[self.weight] if self.weight else None
        rows = Rows.of(X, y, s, weights, start=start, weight_type=self.options.weight_type)
        if not self.subject:
            return rows
        ids = pl.DataFrame([frame[name] for name in self.subject])
        known = np.all([column.is_not_null() for column in ids], axis=0)
        keys = ~rows.position_array().astype(np.uint64)  # a row with no id is a subject of its own
        keys[known] = subject_keys(ids.filter(known))
        return replace(rows, subjects=keys)

    def _check(self, header: Header) -> None:
        if not (sensitive := _columns(self.attributes)):
            raise InputError("There is no --sensitive. Name the column that holds the groups.")
        for group in self.groups:
            if group.column not in sensitive:
                raise InputError(
                    f"--groups names {group.column!r}, but the sensitive columns are "
                    f"{listing(sorted(sensitive))}. Pass it to --sensitive too."
                )
            if group.operator is None:
                raise InputError(
                    f"--groups {group.column!r} names no groups. "
                    f"List them, as in {group.column + '=A,B'!r}."
                )
        if len(self.targets) > 1 and not self.options.encodes:
            remedy = "" if self.options.is_audit else ", or pass --encoder"
            raise InputError(f"There are {len(self.targets)} targets. Name one{remedy}.")
        if repeated := [name for name in self.others if name in header.repeated]:
            raise InputError(
                f"Two columns are named {repeated[0]!r}, and their values differ. Rename one."
            )

    def _features(self, header: Header) -> list[str]:
        options = self.options
        listed = {*header.expand(options.features), *self.base_score}
        barred = dict.fromkeys(self.subject, "--subject") | {self.weight: "--weight"}
        barred |= dict.fromkeys(_columns(self.predictions) - set(self.base_score), "--compare")
        sensitive = _columns(self.attributes)
        barred |= dict.fromkeys(() if options.use_sensitive else sensitive, "--sensitive")
        barred |= dict.fromkeys(_columns(self.targets), "--target")
        for name in sorted(listed.union(self.directions).intersection(barred)):
            remedy = ", or pass --use-sensitive" if barred[name] == "--sensitive" else ""
            raise InputError(
                f"Column {name!r} is given to {barred[name]}, so it cannot be a feature. "
                f"Name it in one place only{remedy}."
            )
        listed |= sensitive if options.use_sensitive else set()
        # Beside an embedding, the other columns are labels and ids, which no eraser should move.
        vectors = {name for columns in header.arrays.values() for name in columns}
        offered = vectors if vectors and options.eraser else set(header.names)
        # The test rows differ from all others in their own column, so nothing is learned of it.
        wanted = listed | (set() if options.features else offered - _columns(self.test))
        wanted -= set(header.expand(options.drop)) - set(self.base_score)
        if unused := [name for name in self.directions if name not in wanted]:
            raise InputError(
                f"{listing(unused)} is given a direction, but is not a feature. Check --features "
                "and --drop."
            )
        return remaining((name for name in header.names if name in wanted), barred)


def remaining(features: Iterable[str], left_out: Collection[str | None]) -> list[str]:
    if not (rest := [name for name in features if name not in left_out]):
        raise InputError(
            "No column is left to be a feature: all are targets, attributes, compared, dropped "
            "or identifiers. Name some with --features, or check --separator."
        )
    return rest


def _conditions(options: Options, header: Header, texts: Iterable[str | None]) -> list[Condition]:
    found: list[Condition] = []
    for text in (text for text in texts if text is not None):
        columns = header.arrays.get(text)
        found += map(Condition, columns) if columns else [parse_condition(text, header.names)]
    categorical = header.expand(options.categorical)
    return list(dict.fromkeys(replace(c, as_written=c.column in categorical) for c in found))


def _columns(conditions: Iterable[Condition]) -> set[str]:
    return {condition.column for condition in conditions}


def _one_column(flag: str, text: str | None, header: Header) -> str | None:
    if text is None:
        return None
    if len(columns := header.expand([text])) != 1:
        raise InputError(f"{flag} names {len(columns):,} columns. Name one.")
    return columns[0]


def _directions(options: Options, header: Header) -> dict[str, int]:
    rising, falling = map(header.expand, (options.increasing, options.decreasing))
    if both := [name for name in rising if name in falling]:
        raise InputError(f"{listing(both)} is both --increasing and --decreasing. Choose one.")
    return dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)
