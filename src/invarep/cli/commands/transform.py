"""`invarep transform`: a saved encoder's columns for each row."""

from pathlib import Path

import polars as pl

from invarep._errors import InputError
from invarep.cli.application import write_outputs
from invarep.cli.options import Options
from invarep.cli.terminal import Terminal
from invarep.data.schema import Encoded
from invarep.models.encoders import Encoding
from invarep.models.file import ModelFile


def run(model: Path, data: Path, out: Path, options: Options, terminal: Terminal) -> None:
    file = ModelFile.read(model)
    if not isinstance(file.model, Encoding):
        raise InputError(
            f"{model.name} holds {file.estimator}, which makes predictions, not features. "
            "Use invarep predict."
        )
    write_outputs(file, _encoded, (model, data, out), options, terminal)


def _encoded(model: Encoding, x: Encoded) -> pl.DataFrame:
    return pl.from_numpy(model(x), model.output_names, orient="row")
