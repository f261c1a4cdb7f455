"""`invarep predict`: a saved predictor's prediction for each row."""

from pathlib import Path

import polars as pl

from invarep._errors import InputError
from invarep.cli.application import write_outputs
from invarep.cli.options import Options
from invarep.cli.terminal import Terminal
from invarep.data.schema import Encoded
from invarep.models.base import Model
from invarep.models.classifier import BudgetedRule
from invarep.models.encoders import Encoding
from invarep.models.file import ModelFile


def run(model: Path, data: Path, out: Path, options: Options, terminal: Terminal) -> None:
    file = ModelFile.read(model)
    holds = f"{model.name} holds {file.estimator}"
    if isinstance(file.model, Encoding):
        raise InputError(f"{holds}, which makes features, not predictions. Use invarep transform.")
    if options.scores and not isinstance(file.model, BudgetedRule):
        raise InputError(f"{holds}, which has no probabilities. Leave out --scores.")
    outputs = _with_scores if options.scores else _predictions
    write_outputs(file, outputs, (model, data, out), options, terminal)


def _predictions(model: Model, x: Encoded, _: object) -> pl.DataFrame:
    return pl.DataFrame({"prediction": model(x)})


def _with_scores(model: BudgetedRule, x: Encoded, _: object) -> pl.DataFrame:
    names = [f"probability_{label}" for label in model.classes]
    return _predictions(model, x, None).hstack(
        pl.from_numpy(model.probabilities(x), names, orient="row")
    )
