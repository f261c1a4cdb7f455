"""`predict` and `transform`: a saved model on a new file, one row out for each row in."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from invarep import io
from invarep._errors import InputError, counted, listing
from invarep._typing import Array
from invarep.cli.conditions import parse_condition, sides
from invarep.cli.options import Options
from invarep.cli.passes import Passes, open_file
from invarep.cli.terminal import Terminal
from invarep.data.columns import Unseen
from invarep.data.rows import Rows
from invarep.data.schema import Encoded, Schema
from invarep.io.cells import fold_name
from invarep.io.columnar import PARQUET_SUFFIXES
from invarep.models.base import Model
from invarep.models.classifier import BudgetedRule
from invarep.models.encoders import Encoding
from invarep.models.eraser import Erasure
from invarep.models.file import ModelFile
from invarep.models.scorecard import Scorecard


def run_predict(model: Path, data: Path, out: Path, options: Options, terminal: Terminal) -> None:
    saved = ModelFile.read(model)
    for objection in _objections(saved.model, options):
        raise InputError(f"{model.name} holds {saved.estimator}, {objection}")
    io.check_writable(out, model, data)
    io.check_table_path(out)
    file = open_file(data, options, terminal, saved.extras.get("reader"), _used(saved.model.schema))
    _check_widths(saved, file.header)
    applier = Applier(saved.model, options, file.header, out.suffix.lower())
    table, unseen = applier.table(file), Unseen()
    terminal.note(table.notices)

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal unseen
        for frame, found in Passes(table, terminal, options.scheduler).map("Applying", applier):
            unseen += found
            yield frame

    n_rows = io.write_table(frames(), out)
    unseen.warn()
    empty = f", {n_rows - table.n_rows:,} of them with no result" * (n_rows > table.n_rows)
    stream = sys.stdout if out.is_file() else sys.stderr  # the rows may be on standard output
    terminal.say(f"Wrote {counted(n_rows, 'row')} to {out}{empty}", stream=stream)


run_transform = run_predict


def _objections(model: Model, options: Options) -> Iterator[str]:
    if options.command == "predict" and isinstance(model, Encoding):
        yield "which makes features, not predictions. Use invarep transform."
    if options.command == "transform" and not isinstance(model, Encoding):
        yield "which makes predictions, not features. Use invarep predict."
    if options.scores and not isinstance(model, BudgetedRule | Scorecard):
        yield "which has no probabilities. Leave out --scores."
    if options.reasons and not isinstance(model, Scorecard):
        yield "which adds up no points. Leave out --reasons, or fit with --scorecard."
    if options.sensitive and not isinstance(model, Erasure):
        yield "which never looks at the attribute. Leave out --sensitive, which is for an eraser."


class Applier:
    """The work on one batch, which can be sent to another process."""

    def __init__(self, model: Model, options: Options, header: io.Header, suffix: str) -> None:
        self.model, self.options, self.kept = model, options, header.expand(options.keep)
        self.attributes = [parse_condition(text, header.names) for text in options.sensitive]
        others = [*self.kept, *(attribute.column for attribute in self.attributes)]
        features = _feature_columns(model.schema, header, others)
        self.in_file = dict(zip(_used(model.schema), features, strict=True))  # each one's name
        # What came as one column is written as one where the format can, and in an npz so is z.
        self.vectors = [*header.arrays.items()] if suffix in (*PARQUET_SUFFIXES, ".npz") else []
        if suffix == ".npz" and isinstance(model, Encoding) and not isinstance(model, Erasure):
            self.vectors.append(("z", tuple(model.output_names)))

    def table(self, file: io.TableFile) -> io.Table:
        """Give the columns the types and the levels that they had in training."""
        schema, in_file = self.model.schema, self.in_file
        trained = dict(zip(schema.names, schema.kinds, strict=True))
        kinds = {in_file[name]: trained[name] for name in in_file}
        levels = {
            in_file[name]: [value for value in known.values if value is not None]
            for name, known in schema.levels_by_name.items()
            if name in in_file
        }
        told = [attribute.column for attribute in self.attributes]
        if groups := getattr(self.model, "groups", None):  # codes that the fit read as text
            for name, *values in zip(groups.columns, *groups.keys, strict=True):
                if name in told and isinstance(values[0], str):
                    kinds[name], levels[name] = "category", sorted(set(values))
        return file.table([*in_file.values(), *told], kinds, levels).aligned(self.kept)

    def __call__(self, batch: pl.DataFrame) -> tuple[pl.DataFrame, Unseen]:
        if io.GAP not in batch.columns or not (is_gap := batch[io.GAP]).any():
            return self._on_data(batch)
        frame, unseen = self._on_data(batch.filter(~is_gap))
        places = ((~is_gap).cum_sum().cast(int) - 1).set(is_gap, None)
        return pl.DataFrame([column.gather(places) for column in frame]), unseen

    def _on_data(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, Unseen]:
        X = pl.DataFrame([frame[name] for name in self.in_file.values()])
        x = self.model.schema.encode(X)
        groups = [sides(attribute, frame) for attribute in self.attributes]
        s = Rows.of(X, None, pl.DataFrame(groups)).s if groups else None
        made = _outputs(self.model, x, s, self.options)
        outputs = self._gathered({self.in_file.get(c.name, c.name): c for c in made})
        kept = self._gathered({name: frame[io.KEPT + name] for name in self.kept})
        renamed = {}
        for name, column in kept.items():  # one may be named like an output, as last month's is
            apart = name
            while apart in outputs or (apart != name and apart in kept):
                apart += "_input"
            renamed[apart] = column
        return pl.DataFrame(renamed | outputs), x.unseen()

    def _gathered(self, columns: dict[str, pl.Series]) -> dict[str, pl.Series]:
        for name, own in self.vectors:
            if columns.keys() >= set(own):
                columns[name] = pl.Series(pl.DataFrame([columns.pop(c) for c in own]).to_numpy())
        return columns


def _outputs(model: Any, x: Encoded, s: pl.DataFrame | None, options: Options) -> pl.DataFrame:
    if isinstance(model, Encoding):
        values = model(x, s) if isinstance(model, Erasure) else model(x)
        return pl.from_numpy(values, model.output_names, orient="row")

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


def _used(schema: Schema) -> tuple[str, ...]:
    return schema.wanted or schema.names


def _check_widths(file: ModelFile, header: io.Header) -> None:
    """A wider embedding has all the columns that the model asks for, and is another embedding."""
    features = set(file.model.schema.names)
    for name, width in file.extras.get("arrays", {}).items():
        columns = header.arrays.get(name, ())
        if len(columns) != width and features.intersection(columns):
            raise InputError(
                f"{name!r} has {counted(len(columns), 'column')}, but had {width:,} in the fit. "
                "Use vectors that were made in the same way, or fit again."
            )


def _feature_columns(schema: Schema, header: io.Header, kept: Sequence[str]) -> tuple[str, ...]:
    """Return the names under which to read the features."""
    present = set(map(fold_name, header.names))
    missing = [name for name in _used(schema) if fold_name(name) not in present]
    if not missing:
        return _used(schema)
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
