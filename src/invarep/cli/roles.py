"""Which column of a file plays which part, and which rows take part."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from invarep._errors import InputError, listing
from invarep.cli.conditions import Condition, parse_condition
from invarep.cli.options import Options
from invarep.data.rows import Rows
from invarep.io import Header


@dataclass(frozen=True)
class Roles:
    targets: tuple[Condition, ...]
    attributes: tuple[Condition, ...]
    groups: tuple[Condition, ...]
    predictions: tuple[Condition, ...]  # of other models
    features: tuple[str, ...]
    base_score: tuple[str, ...]
    requested: frozenset[str]  # features that the user named, which no screening removes
    is_audit: bool

    @classmethod
    def of(cls, options: Options, header: Header) -> Self:
        is_audit = options.prediction is not None
        others = options.compare if options.prediction is None else [options.prediction]
        targets, attributes, groups, predictions = (
            _conditions(texts, header)
            for texts in (options.target, options.sensitive, options.groups, others)
        )
        _check_groups(groups, attributes)
        listed, base_score = header.expand(options.features), header.expand(options.base_score)
        sensitive = _columns(attributes)
        barred = dict.fromkeys(_columns(predictions) - set(base_score), "--compare")
        barred |= dict.fromkeys(() if options.use_sensitive else sensitive, "--sensitive")
        barred |= dict.fromkeys(_columns(targets), "--target")
        _check_not_barred([*listed, *base_score], barred)

        requested = {*listed, *base_score, *(sensitive if options.use_sensitive else ())}
        wanted = requested if listed else set(header.names)
        wanted = wanted - barred.keys() - (set(header.expand(options.drop)) - set(base_score))
        features = () if is_audit else tuple(name for name in header.names if name in wanted)
        parts = targets, attributes, groups, predictions, features
        return cls(*parts, tuple(base_score), frozenset(requested), is_audit)._checked()

    def without(self, columns: Iterable[str]) -> Self:
        gone = set(columns)
        return replace(self, features=tuple(c for c in self.features if c not in gone))._checked()

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return (*self.targets, *self.attributes, *self.groups, *self.predictions)

    @property
    def columns(self) -> list[str]:
        """All that must be read."""
        return list(dict.fromkeys([*self.features, *(c.column for c in self.conditions)]))

    def select(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
        """Keep the rows that take part, and count the others under the first reason for each."""
        # An audit shows the rows without an attribute as a group of their own.
        needed = (*self.targets, *(self.predictions if self.is_audit else self.attributes))
        tests = {f"outside {c}": c.apply(frame).fill_null(False) for c in self.groups}
        tests |= {f"with no {c.column!r}": frame[c.column].is_not_null() for c in needed}
        kept = pl.repeat(True, frame.height, eager=True)
        left_out: Counter[str] = Counter()
        for reason, passed in tests.items():
            left_out[reason] = int((kept & ~passed).sum())
            kept &= passed
        return frame if kept.all() else frame.filter(kept), +left_out

    def rows(self, frame: pl.DataFrame, start: int = 0, *, with_predictions: bool = False) -> Rows:
        """Sort selected rows into X, y and s. Other models' columns may ride along in X."""
        extra = [c.column for c in self.predictions] if with_predictions else []
        X = pl.DataFrame([frame[name] for name in dict.fromkeys([*self.features, *extra])])
        y = pl.DataFrame([target.apply(frame) for target in self.targets]) if self.targets else None
        s = pl.DataFrame([_sides(attribute, frame) for attribute in self.attributes])
        return Rows.of(X, y, s, start=start)

    def _checked(self) -> Self:
        if not (self.features or self.is_audit):
            raise InputError(
                "No column is left to be a feature: all are targets, attributes, compared, dropped "
                "or identifiers. Name some with --features, or check --separator."
            )
        return self


def _conditions(texts: Iterable[str], header: Header) -> tuple[Condition, ...]:
    found: list[Condition] = []
    for text in texts:
        columns = header.arrays.get(text)
        found += map(Condition, columns) if columns else [parse_condition(text, header.names)]
    return tuple(dict.fromkeys(found))


def _columns(conditions: Iterable[Condition]) -> set[str]:
    return {condition.column for condition in conditions}


def _sides(attribute: Condition, frame: pl.DataFrame) -> pl.Series:
    """A condition makes two groups, which are named as in "age>=62" and "age<62"."""
    values = attribute.apply(frame)
    if attribute.operator is None:
        return values
    names = pl.Series([str(attribute.opposite), str(attribute)])
    return names.gather(values.cast(pl.UInt32)).alias(str(attribute))


def _check_groups(groups: Iterable[Condition], attributes: Iterable[Condition]) -> None:
    sensitive = _columns(attributes)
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


def _check_not_barred(features: Iterable[str], barred: dict[str, str]) -> None:
    for name in features:
        if option := barred.get(name):
            remedy = ", or pass --use-sensitive" if option == "--sensitive" else ""
            raise InputError(
                f"Column {name!r} is given to {option}, so it cannot be a feature. "
                f"Name it in one place only{remedy}."
            )
