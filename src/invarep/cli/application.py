"""`predict` and `transform`: a saved model on a new file, one row out for each row in."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, Self, TypeAlias

import polars as pl

from invarep._errors import InputError, listing
from invarep._typing import Array
from invarep.cli.conditions import Condition, parse_condition, sides
from invarep.cli.options import Options
from invarep.cli.passes import Passes, cluster, open_file
from invarep.cli.terminal import Terminal
from invarep.data.columns import Unseen
from invarep.data.rows import Rows
from invarep.data.schema import Encoded, Schema
from invarep.io import Header, Part, Table, TableFile, check_table_path, check_writable, write_table
from invarep.io.cells import counted, fold_name
from invarep.io.columnar import PARQUET_SUFFIXES
from invarep.models.base import Model
from invarep.models.classifier import BudgetedRule
from invarep.models.encoders import Encoding
from invarep.models.eraser import Erasure
from invarep.models.file import ModelFile
from invarep.models.scorecard import Scorecard


def run_predict(model: Path, data: Path, out: Path, options: Options, terminal: Terminal) -> None:
    file = ModelFile.read(model)
    holds = f"{model.name} holds {file.estimator}"
    if isinstance(file.model, Encoding):
        raise InputError(f"{holds}, which makes features, not predictions. Use invarep transform.")
    if options.scores and not isinstance(file.model, BudgetedRule | Scorecard):
        raise InputError(f"{holds}, which has no probabilities. Leave out --scores.")
    if options.reasons and not isinstance(file.model, Scorecard):
        raise InputError(
            f"{holds}, whose decisions are not sums of points. Leave out --reasons, or fit with "
            "--scorecard."
        )
    write_outputs(file, partial(_outputs, options), (model, data, out), options, terminal)


def _outputs(options: Options, model: Any, x: Encoded, _: object) -> pl.DataFrame:
    def by_class(name: str, values: Array) -> pl.DataFrame:
        return pl.from_numpy(values, [f"{name}_{label}" for label in model.classes], orient="row")

    columns = [pl.Series("prediction", model(x))]
    if isinstance(model, Scorecard) and (options.scores or options.reasons):
        columns.append(pl.Series("score", model.score(x)).cast(pl.Int64))
    if options.scores:
        columns.extend(by_class("probability", model.probabilities(x)))
    if options.scores and isinstance(model, BudgetedRule):
        columns.extend(by_class("outcome_probability", model.outcome_probabilities(x)))
    if options.reasons:
        columns.extend(model.reasons(x, options.reasons))
    return pl.DataFrame(columns)


def run_transform(model: Path, data: Path, out: Path, options: Options, terminal: Terminal) -> None:
    file = ModelFile.read(model)
    if not isinstance(file.model, Encoding):
        raise InputError(
            f"{model.name} holds {file.estimator}, which makes predictions, not features. "
            "Use invarep predict."
        )
    if options.sensitive and not isinstance(file.model, Erasure):
        raise InputError(
            f"{model.name} holds {file.estimator}, which never looks at the attribute. Leave out "
            "--sensitive, which is for an eraser."
        )
    write_outputs(file, _encoded, (model, data, out), options, terminal)


def _encoded(model: Encoding, x: Encoded, s: pl.DataFrame | None) -> pl.DataFrame:
    values = model(x, s) if isinstance(model, Erasure) else model(x)
    return pl.from_numpy(values, model.output_names, orient="row")


@dataclass(frozen=True)
class ModelInput:
    """A new file, read as a saved model read its training rows."""

    table: Table
    features: tuple[str, ...]  # under the file's names, in the order of the schema
    attributes: tuple[Condition, ...]  # which an eraser may be told
    kept: Table | None  # the columns to copy, in the same batches

    @classmethod
    def open(cls, data: TableFile, file: ModelFile, options: Options) -> Self:
        schema, header = file.model.schema, data.header
        _check_widths(file, header)
        carried = header.expand(options.keep)
        attributes = tuple(parse_condition(text, header.names) for text in options.sensitive)
        told = [attribute.column for attribute in attributes]
        features = _feature_columns(schema, header, [*carried, *told])
        kinds = dict(zip(features, schema.kinds, strict=True))
        categories = [name for name, kind in kinds.items() if kind == "category"]
        levels = {
            name: [value for value in known.values if value is not None]
            for name, known in zip(categories, schema.levels, strict=True)
        }
        if groups := getattr(file.model, "groups", None):  # codes that the fit read as text
            for name, *values in zip(groups.columns, *groups.keys, strict=True):
                if name in told and isinstance(values[0], str):
                    kinds[name], levels[name] = "category", sorted(set(values))
        only = list(dict.fromkeys([*features, *told]))
        table = data.table(only, kinds, levels)
        return cls(table, features, attributes, table.verbatim(carried) if carried else None)


def _check_widths(file: ModelFile, header: Header) -> None:
    """A wider embedding has all the columns that the model asks for, and is another embedding."""
    features = set(file.model.schema.names)
    for name, width in file.extras.get("arrays", {}).items():
        columns = header.arrays.get(name, ())
        if len(columns) != width and features.intersection(columns):
            raise InputError(
                f"{name!r} has {len(columns):,} columns, but had {width:,} in the fit. Use vectors "
                "that were made in the same way, or fit again."
            )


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


Outputs: TypeAlias = Callable[[Any, Encoded, pl.DataFrame | None], pl.DataFrame]
"""From a model, a batch and its attribute if that was given, to the columns to write."""


def write_outputs(
    file: ModelFile,
    outputs: Outputs,
    paths: tuple[Path, Path, Path],
    options: Options,
    terminal: Terminal,
) -> None:
    """The paths are those of the model, the data and the output."""
    model, data, out = paths
    check_writable(out, model, data)
    check_table_path(out)
    source = ModelInput.open(
        open_file(data, options, terminal, file.extras.get("reader")), file, options
    )
    terminal.note(source.table.notices)
    passes, unseen = Passes(source.table, terminal, bool(options.scheduler)), Unseen()
    applier = Applier(file.model, outputs, source.features, source.attributes)
    vectors = _vectors(source, file.model, out)

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal unseen
        for frame, found in applier.over(passes, source.kept):
            unseen += found
            yield _packed(frame, vectors)

    with cluster(options.scheduler, terminal):
        n_rows = write_table(frames(), out)
    unseen.warn_of_categories()
    unseen.warn_of_blanks()
    unseen.warn_of_ranges()
    stream = sys.stdout if out.is_file() else sys.stderr  # the rows may be on standard output
    terminal.say(f"Wrote {counted(n_rows, 'row')} to {out}", stream=stream)


@dataclass(frozen=True)
class Applier:
    """The work on one batch, which can be sent to another process."""

    model: Model
    outputs: Outputs
    columns: tuple[str, ...]  # the file's, in the order of the schema
    attributes: tuple[Condition, ...]

    def over(self, passes: Passes, kept: Table | None) -> Iterator[tuple[pl.DataFrame, Unseen]]:
        table, done = passes.table, 0
        if passes.on_cluster:
            parts = list(zip(table.parts(), kept.parts() if kept else repeat(None), strict=False))
            yield from filter(None, passes.on_workers("Applying", self._on_parts, parts))
            return
        for batch in zip(table.batches(), kept.batches() if kept else repeat(None), strict=False):
            passes.terminal.progress("Applying", done, table.n_rows)
            yield self._on_batch(*batch)
            done += batch[0].height

    def _on_batch(
        self, frame: pl.DataFrame, kept: pl.DataFrame | None
    ) -> tuple[pl.DataFrame, Unseen]:
        X = pl.DataFrame([frame[name] for name in self.columns])
        x = self.model.schema.encode(X, quiet=True)
        groups = [sides(attribute, frame) for attribute in self.attributes]
        s = Rows.of(X, None, pl.DataFrame(groups)).s if groups else None
        in_file = dict(zip(self.model.schema.names, self.columns, strict=True))
        outputs = pl.DataFrame(
            [c.alias(in_file.get(c.name, c.name)) for c in self.outputs(self.model, x, s)]
        )
        carried = [] if kept is None else _named_apart(kept, outputs.columns)
        return pl.DataFrame([*carried, *outputs]), x.unseen()

    def _on_parts(self, parts: tuple[Part, Part | None]) -> tuple[pl.DataFrame, Unseen] | None:
        frame, kept = parts[0].load(), parts[1].load() if parts[1] else None
        return self._on_batch(frame, kept) if frame.height else None


def _vectors(source: ModelInput, model: Model, out: Path) -> dict[str, Sequence[str]]:
    """The columns to write as one: an embedding that came as one, and in an npz file z too."""
    suffix = out.suffix.lower()
    if not isinstance(model, Encoding) or suffix not in (*PARQUET_SUFFIXES, ".npz"):
        return {}
    if tuple(model.output_names) != model.schema.names:
        return {"z": model.output_names} if suffix == ".npz" else {}
    features = set(source.features)
    return {
        name: own for name, own in source.table.header.arrays.items() if features.issuperset(own)
    }


def _packed(frame: pl.DataFrame, vectors: Mapping[str, Sequence[str]]) -> pl.DataFrame:
    for name, columns in vectors.items():
        vector = pl.Series(name, frame[list(columns)].to_numpy())
        gone = set(columns)
        others = pl.DataFrame([column for column in frame if column.name not in gone])
        frame = pl.DataFrame([*_named_apart(others, [name]), vector])
    return frame


def _named_apart(kept: pl.DataFrame, outputs: Sequence[str]) -> list[pl.Series]:
    """A kept column named like an output, such as last month's "prediction", gets a suffix."""
    taken, columns = {*kept.columns, *outputs}, []
    for column in kept:
        name = column.name
        while column.name in outputs and name in taken:
            name += "_input"
        columns.append(column.alias(name))
    return columns
