"""`invarep predict`: a saved predictor's prediction for each row."""

from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from invarep._errors import InputError
from invarep._typing import Array
from invarep.cli.application import write_outputs
from invarep.cli.options import Options
from invarep.cli.terminal import Terminal
from invarep.data.schema import Encoded
from invarep.models.classifier import BudgetedRule
from invarep.models.encoders import Encoding
from invarep.models.file import ModelFile
from invarep.models.scorecard import Scorecard


def run(model: Path, data: Path, out: Path, options: Options, terminal: Terminal) -> None:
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
