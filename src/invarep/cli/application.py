"""A saved model on a new file: one row out for each row in."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl

from invarep.cli.conditions import Condition, sides
from invarep.cli.model_input import ModelInput
from invarep.cli.options import Options
from invarep.cli.outputs import check_file
from invarep.cli.passes import Passes, cluster
from invarep.cli.terminal import Terminal
from invarep.data.rows import Rows
from invarep.data.schema import Encoded
from invarep.data.unseen import Unseen
from invarep.io import Part, Table, check_table_path, write_table
from invarep.io.cells import counted
from invarep.io.folders import PARQUET_SUFFIXES
from invarep.models.base import Model
from invarep.models.encoders import Encoding
from invarep.models.file import ModelFile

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
    check_file(out, model, data)
    check_table_path(out)
    terminal.progress(f"Reading {data.name}")
    source = ModelInput.open(data, file, options)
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
    return {name: own for name, own in source.table.arrays.items() if features.issuperset(own)}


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
