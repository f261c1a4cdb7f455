"""`invarep transform`: a saved encoder's or eraser's columns for each row."""

from pathlib import Path

import polars as pl

from invarep._errors import InputError
from invarep.cli.application import write_outputs
from invarep.cli.options import Options
from invarep.cli.terminal import Terminal
from invarep.data.schema import Encoded
from invarep.models.encoders import Encoding
from invarep.models.eraser import Erasure
from invarep.models.file import ModelFile


def run(model: Path, data: Path, out: Path, options: Options, terminal: Terminal) -> None:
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
