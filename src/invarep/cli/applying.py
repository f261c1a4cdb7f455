"""A saved model on a new file: one row out for each row in."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from pathlib import Path
from typing import Any, Self

import polars as pl

from invarep._errors import InputError, listing, warn
from invarep.cli.passes import Work, on_workers
from invarep.data.schema import Schema
from invarep.estimators.base import Encoder, Estimator, fitted, model_of
from invarep.estimators.fair_classifier import FairClassifier
from invarep.io import (
    Header,
    Part,
    ReadOptions,
    Table,
    open_table,
    read_header,
    write_table,
)
from invarep.io.cells import counted, fold_name, shorten
from invarep.storage import read_model

EXAMPLES = 3
"""Unseen categories that are quoted for each column."""

COLUMNS = 8
"""Columns with blanks that are named. A row without its embedding has hundreds."""


@dataclass(frozen=True)
class Unseen:
    """Cells unlike any in training: a new category, or a blank where there was always a number."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str | None]] = field(default_factory=dict)
    blanks: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, X: pl.DataFrame, schema: Schema) -> Self:
        unseen = cls()
        categories = [c for c, kind in zip(X, schema.kinds, strict=True) if kind == "category"]
        for column, levels in zip(categories, schema.levels, strict=True):
            if not levels.pooled and len(found := column.filter(levels.codes(column) < 0)):
                unseen.note(column.name, len(found), found.unique(maintain_order=True).to_list())
        numbers = [c for c, kind in zip(X, schema.kinds, strict=True) if kind != "category"]
        had_blanks = set(schema.scaling.flagged)
        unseen.blanks.update(
            {c.name: c.null_count() for i, c in enumerate(numbers) if i not in had_blanks}
        )
        return unseen

    def note(self, column: str, count: int, values: list[str | None]) -> None:
        self.counts[column] += count
        self.examples[column] = [*dict.fromkeys(self.examples.get(column, []) + values)][:EXAMPLES]

    def add(self, other: "Unseen") -> None:
        self.blanks.update(other.blanks)
        for column, count in other.counts.items():
            self.note(column, count, other.examples[column])

    def warn(self) -> None:
        found = [
            f"{count:,} in {name!r} (such as {', '.join(map(_quoted, self.examples[name]))})"
            for name, count in self.counts.items()
        ]
        if found:
            warn(
                "Some rows have categories unseen in training, and are treated as having none of "
                f"the known ones: {'; '.join(found)}."
            )
        if blanks := [f"{n:,} in {name!r}" for name, n in self.blanks.most_common() if n]:
            if rest := blanks[COLUMNS:]:
                blanks[COLUMNS:] = [f"and some in {counted(len(rest), 'more column')}"]
            warn(
                "Some rows lack a value that the training rows had, and are given its mean: "
                f"{'; '.join(blanks)}."
            )


@dataclass(frozen=True)
class Applier:
    """The work on one batch, which can be sent to another process."""

    estimator: Estimator[Any]  # warns of nothing: `Unseen` counts over the whole file instead
    schema: Schema
    columns: tuple[str, ...]  # the file's, in the order of the schema
    scores: bool

    def __call__(
        self, frame: pl.DataFrame, kept: pl.DataFrame | None
    ) -> tuple[pl.DataFrame, Unseen]:
        X = pl.DataFrame([frame[name] for name in self.columns])
        outputs = self._outputs(X)
        carried = [] if kept is None else _named_apart(kept, outputs.columns)
        return pl.DataFrame([*carried, *outputs]), Unseen.of(X, self.schema)

    def on_parts(self, parts: tuple[Part, Part | None]) -> tuple[pl.DataFrame, Unseen] | None:
        frame = parts[0].load()
        return self(frame, parts[1].load() if parts[1] else None) if frame.height else None

    def _outputs(self, X: pl.DataFrame) -> pl.DataFrame:
        estimator = self.estimator
        if isinstance(estimator, Encoder):
            names = list(estimator.get_feature_names_out())
            return pl.DataFrame(model_of(estimator).apply(X), schema=names, orient="row")
        outputs = pl.DataFrame({"prediction": estimator.predict(X)})
        if not self.scores:
            return outputs
        names = [f"probability_{label}" for label in estimator.classes_]
        return outputs.hstack(pl.DataFrame(estimator.predict_proba(X), schema=names, orient="row"))


@dataclass(frozen=True)
class Application:
    applier: Applier
    table: Table
    kept: Table | None
    work: Work

    @classmethod
    def read(
        cls,
        model: Path,
        path: Path,
        options: ReadOptions,
        work: Work,
        *,
        encodes: bool,
        keep: Sequence[str] = (),
        scores: bool = False,
    ) -> Self:
        estimator, extras = read_model(model)
        _check_kind(estimator, model, encodes=encodes, scores=scores)
        schema, hints = model_of(estimator).schema, extras.get("reader")
        work.progress(f"Reading {path.name}")
        header = read_header(path, options, hints=hints)
        carried = header.expand(keep)
        columns = _feature_columns(schema, header, carried)
        kinds = dict(zip(columns, schema.kinds, strict=True))
        categories = [name for name, kind in kinds.items() if kind == "category"]
        levels = {
            name: [value for value in known.values if value is not None]
            for name, known in zip(categories, schema.levels, strict=True)
        }
        table = open_table(path, options, kinds=kinds, only=columns, levels=levels, hints=hints)
        applier = Applier(_quiet(estimator), schema, columns, scores)
        return cls(applier, table, table.verbatim(carried) if carried else None, work)

    def write(self, path: Path) -> int:
        """Write the output, and count its rows."""
        unseen = Unseen()

        def frames() -> Iterator[pl.DataFrame]:
            for frame, found in self._on_cluster() if self.work.on_cluster else self._here():
                unseen.add(found)
                yield frame

        n_rows = write_table(frames(), path)
        unseen.warn()
        return n_rows

    def _here(self) -> Iterator[tuple[pl.DataFrame, Unseen]]:
        done = 0
        kept = self.kept.batches() if self.kept else repeat(None)
        for frame, carried in zip(self.table.batches(), kept, strict=False):
            self.work.progress("Applying", done, self.table.n_rows)
            yield self.applier(frame, carried)
            done += frame.height

    def _on_cluster(self) -> Iterator[tuple[pl.DataFrame, Unseen]]:
        kept = self.kept.parts() if self.kept else repeat(None)
        parts = list(zip(self.table.parts(), kept, strict=False))
        return filter(
            None, on_workers(self.applier.on_parts, parts, "Applying", self.work.progress)
        )


def _quoted(value: str | None) -> str:
    return "an empty cell" if value is None else shorten(value)


def _check_kind(estimator: Estimator[Any], model: Path, *, encodes: bool, scores: bool) -> None:
    holds = f"{model.name} holds {type(estimator).__name__}"
    if isinstance(estimator, Encoder) and not encodes:
        raise InputError(f"{holds}, which makes features, not predictions. Use invarep transform.")
    if not isinstance(estimator, Encoder) and encodes:
        raise InputError(f"{holds}, which makes predictions, not features. Use invarep predict.")
    if scores and not isinstance(estimator, FairClassifier):
        raise InputError(f"{holds}, which has no probabilities. Leave out --scores.")


def _feature_columns(schema: Schema, header: Header, kept: Sequence[str]) -> tuple[str, ...]:
    """Return the names under which to read the features."""
    present = set(map(fold_name, header.names))
    missing = [name for name in schema.names if fold_name(name) not in present]
    if not missing:
        return schema.names
    if schema.named:
        others = [name for name in header.names if name not in schema.names]
        hint = f" Its other columns are {listing(others)}." if others else ""
        raise InputError(
            f"The file has no column {listing(missing)}, which the model needs.{hint} "
            "Add or rename what is missing."
        )
    rest = tuple(name for name in header.names if name not in kept)
    for choices in ([header.names], [rest], header.arrays.values()):
        fitting = [names for names in choices if len(names) == len(schema.names)]
        if len(fitting) == 1:
            return fitting[0]
    raise InputError(
        f"The model was fitted on an array of {len(schema.names):,} unnamed columns, and the file "
        f"has {len(header.names):,}. Give it those columns in order, and --keep any others."
    )


def _quiet(estimator: Estimator[Any]) -> Estimator[Any]:
    """A copy that takes every unknown category for a pooled one, which is encoded alike."""
    schema = model_of(estimator).schema
    levels = tuple(replace(known, pooled=True) for known in schema.levels)
    model = replace(model_of(estimator), schema=replace(schema, levels=levels))
    return fitted(estimator, model)


def _named_apart(kept: pl.DataFrame, outputs: Sequence[str]) -> list[pl.Series]:
    """A kept column named like an output, such as last month's "prediction", gets a suffix."""
    taken, columns = {*kept.columns, *outputs}, []
    for column in kept:
        name = column.name
        while column.name in outputs and name in taken:
            name += "_input"
        columns.append(column.alias(name))
    return columns
