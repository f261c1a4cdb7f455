"""Reading a new file as a saved model read its training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from invarep._errors import InputError, listing
from invarep.cli.conditions import Condition, parse_condition
from invarep.cli.options import Options
from invarep.cli.passes import read_options
from invarep.data.schema import Schema
from invarep.io import Header, Table, TableFile
from invarep.io.cells import fold_name
from invarep.models.file import ModelFile


@dataclass(frozen=True)
class ModelInput:
    table: Table
    features: tuple[str, ...]  # under the file's names, in the order of the schema
    attributes: tuple[Condition, ...]  # which an eraser may be told
    kept: Table | None  # the columns to copy, in the same batches

    @classmethod
    def open(cls, path: Path, file: ModelFile, options: Options) -> Self:
        data = TableFile(path, read_options(options), file.extras.get("reader"))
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
