"""`invarep fit`: fit on all rows, and save the model."""

from pathlib import Path
from typing import Any

import numpy as np

from invarep._errors import InputError
from invarep.cli.declaration import flag_of
from invarep.cli.description import describe
from invarep.cli.options import Options
from invarep.cli.outputs import check_file
from invarep.cli.passes import cluster
from invarep.cli.problem import Problem
from invarep.cli.record import record_of
from invarep.cli.sources import source_of
from invarep.cli.terminal import Terminal
from invarep.estimators.base import fit_source, fitter_of, model_of
from invarep.evaluation.audit.display import ratio_text
from invarep.io import check_table_path, write_table
from invarep.models.encoders import Encoding
from invarep.models.leakage import NOT_MEASURED, best_figures
from invarep.storage import write_model

RATE_ROWS = 10_000
"""Enough to give a share to the nearest per cent."""


def run(data: Path, out: Path, options: Options, terminal: Terminal) -> None:
    check_file(out, data)
    if points := Path(options.points) if options.points else None:
        check_file(points, data)
        check_table_path(points)
        if points.resolve() == out.resolve():
            raise InputError("--points and --out name the same file. Give each its own.")
    with cluster(options.scheduler, terminal):
        problem = Problem("fit", data, options, terminal)
        describe(problem, terminal)
        source = source_of(problem.passes, problem.roles)
        estimator = fit_source(problem.estimator(), source, problem.survey())
    extras = {  # part of the model file's format
        "reader": problem.passes.table.hints,
        "target": [str(target) for target in problem.roles.targets],
        "sensitive": [str(attribute) for attribute in problem.roles.attributes],
        "arrays": {name: len(columns) for name, columns in problem.header.arrays.items()},
        "record": record_of(problem, out),
    }
    write_model(estimator, out, extras)

    settings, model = fitter_of(estimator).settings, model_of(estimator)
    if isinstance(model, Encoding):
        verb, outcome = "transform", _columns(model)
    else:
        verb, outcome = "predict", _decisions(model, problem, settings.dial, settings.setting)
    fitted = f"Fitted at {flag_of(settings.dial)} {settings.setting:g}: {outcome}"
    terminal.summarise(["", fitted, f"Wrote {out}, for invarep {verb}."])
    if points:
        terminal.say(f"Wrote its {write_table(model.table(), points):,} rows of points to {points}")


def _decisions(model: Any, problem: Problem, dial: str, setting: Any) -> str:
    gap = f"its gap on these rows, each scored as if new, is {model.gap:.3f}"
    if dial == "max_gap" and round(model.gap, 3) > setting:
        gap += ", sampling noise included"
    is_two_sided = (
        len(problem.classes) == 2 or problem.options.favorable or problem.options.min_ratio
    )
    if not is_two_sided:
        return f"{gap}."
    rows = problem.survey().sample.rows
    rows = rows[np.argsort(rows.row_draws(0, "selected"))[:RATE_ROWS]]
    selected = model(model.schema.encode(rows.X, quiet=True)) == problem.favorable
    rate = np.average(selected, weights=rows.weights)
    ratio = (
        "" if model.ratio is None else f", and its lowest impact ratio {ratio_text(model.ratio)}"
    )
    return f"{gap}{ratio}. It predicts {problem.favorable!r} for about {rate:.0%} of them."


def _columns(model: Encoding) -> str:
    first, *others = model.output_names
    columns = f"columns {first} to {others[-1]}" if others else f"one column {first}"
    made, found = f"it makes the {columns}.", getattr(model, "leakage", NOT_MEASURED)
    if not found.probes:
        return f"{made} What they leak was not measured: invarep frontier probes them."
    return (
        f"{made} On {found.n_rows:,} rows that the fit did not see, the best probe reads the "
        f"attribute from them with {best_figures(found)}."
    )
