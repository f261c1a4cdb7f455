"""A saved model on a new file: one row out for each row in."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any

import polars as pl

from invarep._errors import InputError, listing
from invarep.cli.options import Options
from invarep.cli.outputs import check_file
from invarep.cli.passes import Passes, cluster, read_options
from invarep.cli.terminal import Terminal
from invarep.data.schema import Encoded, Schema
from invarep.data.unseen import Unseen
from invarep.io import Header, Part, Table, check_table_path, open_table, read_header, write_table
from invarep.io.cells import counted, fold_name
from invarep.models.base import Model
from invarep.models.file import ModelFile


def write_outputs(
    file: ModelFile,
    outputs: Callable[[Any, Encoded], pl.DataFrame],
    paths: tuple[Path, Path, Path],
    options: Options,
    terminal: Terminal,
) -> None:
    """Write `outputs(model, batch)` for every batch. The paths are of model, data and output."""
    model, data, out = paths
    check_file(out, model, data)
    check_table_path(out)
    terminal.progress(f"Reading {data.name}")
    table, columns, kept = _open(data, file, options)
    terminal.note(table.notices)
    applier, unseen = Applier(file.model, outputs, columns), Unseen()

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal unseen
        for frame, found in applier.over(Passes(table, terminal, bool(options.scheduler)), kept):
            unseen += found
            yield frame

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
    outputs: Callable[[Any, Encoded], pl.DataFrame]
    columns: tuple[str, ...]  # the file's, in the order of the schema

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
        outputs = self.outputs(self.model, x)
        carried = [] if kept is None else _named_apart(kept, outputs.columns)
        return pl.DataFrame([*carried, *outputs]), x.unseen()

    def _on_parts(self, parts: tuple[Part, Part | None]) -> tuple[pl.DataFrame, Unseen] | None:
        frame = parts[0].load()
        return (
            self._on_batch(frame, parts[1].load() if parts[1] else None) if frame.height else None
        )


def _open(
    path: Path, file: ModelFile, options: Options
) -> tuple[Table, tuple[str, ...], Table | None]:
    """Return the features as the model read them, their names in the file, and the kept columns."""
    schema, hints, reading = file.model.schema, file.extras.get("reader"), read_options(options)
    header = read_header(path, reading, hints=hints)
    carried = header.expand(options.keep)
    columns = _feature_columns(schema, header, carried)
    kinds = dict(zip(columns, schema.kinds, strict=True))
    categories = [name for name, kind in kinds.items() if kind == "category"]
    levels = {
        name: [value for value in known.values if value is not None]
        for name, known in zip(categories, schema.levels, strict=True)
    }
    table = open_table(path, reading, kinds=kinds, only=columns, levels=levels, hints=hints)
    return table, columns, table.verbatim(carried) if carried else None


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


def _named_apart(kept: pl.DataFrame, outputs: Sequence[str]) -> list[pl.Series]:
    """A kept column named like an output, such as last month's "prediction", gets a suffix."""
    taken, columns = {*kept.columns, *outputs}, []
    for column in kept:
        name = column.name
        while column.name in outputs and name in taken:
            name += "_input"
        columns.append(column.alias(name))
    return columns
