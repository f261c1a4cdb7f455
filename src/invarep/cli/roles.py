"""Which column of a file plays which part, and which rows take part."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import polars as pl

from invarep._errors import InputError, listing
from invarep._typing import Array, WeightType
from invarep.cli.conditions import Condition, parse_condition, sides
from invarep.cli.options import Options, flag_of
from invarep.data.rows import Rows, subject_keys
from invarep.io import Header

Conditions = tuple[Condition, ...]


@dataclass(frozen=True, kw_only=True)
class Roles:
    targets: Conditions
    attributes: Conditions
    groups: Conditions
    predictions: Conditions  # of other models
    strata: Conditions
    test: Condition | None
    score: str | None
    weight: str | None
    weight_type: WeightType
    subject: tuple[str, ...]
    features: tuple[str, ...]
    base_score: tuple[str, ...]
    directions: tuple[tuple[str, int], ...]  # of a scorecard's columns
    requested: frozenset[str]  # features that the user named, which no screening removes
    needed: tuple[str, ...]  # a row without a value in one of these is left out
    is_audit: bool

    @classmethod
    def of(cls, subcommand: str, options: Options, header: Header) -> Self:
        is_audit, declared = subcommand == "audit", header.expand(options.categorical)
        targets, attributes, groups, predictions, strata, test = (
            _conditions(texts, header, declared)
            for texts in (
                options.target,
                options.sensitive,
                options.groups,
                [options.prediction] if options.prediction else options.compare,
                options.within,
                [options.test] if options.test else [],
            )
        )
        attributes += tuple(map(Condition, header.expand(options.sensitive_probabilities)))
        score, weight = (_one_column(name, options, header) for name in ("score", "weight"))
        listed, base_score, subject = map(
            header.expand, (options.features, options.base_score, options.subject)
        )
        _check_groups(groups, attributes)
        directions = _directions(options, header)

        sensitive = _columns(attributes)
        barred = dict.fromkeys(subject, "--subject") | {weight: "--weight"}
        barred |= dict.fromkeys(_columns(predictions) - set(base_score), "--compare")
        barred |= dict.fromkeys(() if options.use_sensitive else sensitive, "--sensitive")
        barred |= dict.fromkeys(_columns(targets), "--target")
        _check_not_barred([*listed, *base_score, *directions], barred)
        requested = {*listed, *base_score, *(sensitive if options.use_sensitive else ())}
        # The test rows differ from all others in their own column, so nothing is learned of it.
        wanted = requested if listed else requested | (_offered(options, header) - _columns(test))
        wanted = wanted - barred.keys() - (set(header.expand(options.drop)) - set(base_score))
        if unused := [name for name in directions if name not in wanted]:
            raise InputError(
                f"{listing(unused)} is given a direction, but is not a feature. Check --features "
                "and --drop."
            )

        # An audit shows rows without an attribute as a group, and rates need no outcome.
        learned = targets if len(targets) > 1 else ()
        is_encoder = options.encoder or options.closed_form or options.eraser
        learned += attributes if is_encoder and not options.allow_missing_sensitive else ()
        needed = [c.column for c in (predictions if is_audit else learned)]
        needed += [name for name in (None if predictions else score, weight) if name]
        roles = cls(
            targets=targets,
            attributes=attributes,
            groups=groups,
            predictions=predictions,
            strata=strata,
            test=test[0] if test else None,
            score=score,
            weight=weight,
            weight_type=cast("WeightType", options.weight_type or "auto"),
            subject=tuple(subject),
            features=() if is_audit else tuple(name for name in header.names if name in wanted),
            base_score=tuple(base_score),
            directions=tuple(directions.items()),
            requested=frozenset({*requested, *directions}),
            needed=tuple(needed),
            is_audit=is_audit,
        )
        if repeated := [name for name in roles.others if name in header.repeated]:
            raise InputError(
                f"Two columns are named {repeated[0]!r}, and their values differ. Rename one."
            )
        return roles.without(())

    def without(self, columns: Iterable[str]) -> Self:
        gone = set(columns)
        features = tuple(name for name in self.features if name not in gone)
        if not (features or self.is_audit):
            raise InputError(
                "No column is left to be a feature: all are targets, attributes, compared, dropped "
                "or identifiers. Name some with --features, or check --separator."
            )
        return replace(self, features=features)

    def with_outcomes_needed(self) -> Self:
        return replace(self, needed=(*(target.column for target in self.targets), *self.needed))

    @property
    def outcomes(self) -> Conditions:
        """What says which classes there are: the target, or in an audit without one the model."""
        return self.targets or (self.predictions if self.is_audit else ())

    @property
    def conditions(self) -> Conditions:
        test = [self.test] if self.test else []
        return (
            *self.targets,
            *self.attributes,
            *self.groups,
            *self.predictions,
            *self.strata,
            *test,
        )

    @property
    def others(self) -> list[str]:
        """The columns that play a part other than that of a feature."""
        plain = filter(None, (self.score, self.weight, *self.subject))
        return list(dict.fromkeys([*(condition.column for condition in self.conditions), *plain]))

    @property
    def columns(self) -> list[str]:
        """All that must be read."""
        return list(dict.fromkeys([*self.features, *self.others]))


def _one_column(name: str, options: Options, header: Header) -> str | None:
    if (text := getattr(options, name)) is None:
        return None
    if len(columns := header.expand([text])) != 1:
        raise InputError(f"{flag_of(name)} names {len(columns):,} columns. Name one.")
    return columns[0]


def _offered(options: Options, header: Header) -> set[str]:
    """Beside an embedding, the other columns are labels and ids, which no eraser should move."""
    vectors = {name for columns in header.arrays.values() for name in columns}
    return vectors if vectors and options.eraser else set(header.names)


def _directions(options: Options, header: Header) -> dict[str, int]:
    rising, falling = map(header.expand, (options.increasing, options.decreasing))
    if both := [name for name in rising if name in falling]:
        raise InputError(f"{listing(both)} is both --increasing and --decreasing. Choose one.")
    return dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)


def _conditions(texts: Iterable[str], header: Header, categorical: Collection[str]) -> Conditions:
    found: list[Condition] = []
    for text in texts:
        columns = header.arrays.get(text)
        found += map(Condition, columns) if columns else [parse_condition(text, header.names)]
    return tuple(dict.fromkeys(replace(c, as_written=c.column in categorical) for c in found))


def _columns(conditions: Iterable[Condition]) -> set[str]:
    return {condition.column for condition in conditions}


def _check_groups(groups: Iterable[Condition], attributes: Iterable[Condition]) -> None:
    if not (sensitive := _columns(attributes)):
        raise InputError("There is no --sensitive. Name the column that holds the groups.")
    for group in groups:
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


def _check_not_barred(features: Iterable[str], barred: dict[str | None, str]) -> None:
    for name in features:
        if option := barred.get(name):
            remedy = ", or pass --use-sensitive" if option == "--sensitive" else ""
            raise InputError(
                f"Column {name!r} is given to {option}, so it cannot be a feature. "
                f"Name it in one place only{remedy}."
            )


def select(roles: Roles, frame: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
    """Keep the rows that take part, and count the others under the first reason for each."""
    tests = {f"outside {c}": c.apply(frame).fill_null(False) for c in roles.groups}
    tests |= {f"with no {name!r}": frame[name].is_not_null() for name in roles.needed}
    if roles.weight:
        tests["with a weight of 0"] = _weights(frame[roles.weight]).ne_missing(0)
    kept = pl.repeat(True, frame.height, eager=True)
    left_out: Counter[str] = Counter()
    for reason, passed in tests.items():
        left_out[reason] = int((kept & ~passed).sum())
        kept &= passed
    return frame if kept.all() else frame.filter(kept), +left_out


def rows_of(
    roles: Roles, frame: pl.DataFrame, start: int = 0, *, with_predictions: bool = False
) -> Rows:
    """Sort selected rows into X, y and s. Other models' columns may ride along in X."""
    extra = [*(c.column for c in roles.predictions), roles.score] if with_predictions else []
    X = pl.DataFrame([frame[name] for name in dict.fromkeys([*roles.features, *extra]) if name])
    y = pl.DataFrame([target.apply(frame) for target in roles.outcomes]) if roles.outcomes else None
    s = pl.DataFrame([sides(attribute, frame) for attribute in roles.attributes])
    weights = frame[roles.weight] if roles.weight else None
    rows = Rows.of(X, y, s, weights, start=start, weight_type=roles.weight_type)
    return replace(rows, subjects=_subjects(roles, frame, rows.position_array()))


def _subjects(roles: Roles, frame: pl.DataFrame, positions: Array) -> Array | None:
    """A row without an id is a subject of its own."""
    if not roles.subject:
        return None
    ids = pl.DataFrame([frame[name] for name in roles.subject])
    known = np.all([column.is_not_null() for column in ids], axis=0)
    keys = ~positions.astype(np.uint64)
    keys[known] = subject_keys(ids.filter(known))
    return keys


def _weights(column: pl.Series) -> pl.Series:
    if not column.dtype.is_numeric():
        raise InputError(f"Column {column.name!r} does not hold numbers. Give --weight another.")
    return column
