"""`invarep fit`: fit on all rows, and save the model."""

from pathlib import Path
from typing import Any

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
        "record": record_of(problem, out),
    }
    write_model(estimator, out, extras)

    settings, model = fitter_of(estimator).settings, model_of(estimator)
    fitted = f"Fitted at {flag_of(settings.dial)} {settings.setting:g}: {_outcome(model)}"
    verb = "transform" if isinstance(model, Encoding) else "predict"
    terminal.summarise(["", fitted, f"Wrote {out}, for invarep {verb}."])
    if points:
        terminal.say(f"Wrote its {write_table(model.table(), points):,} rows of points to {points}")


def _outcome(model: Any) -> str:
    if not isinstance(model, Encoding):
        gap = f"its gap on these rows, each scored as if new, is {model.gap:.3f}"
        if (ratio := getattr(model, "ratio", None)) is None:
            return f"{gap}."
        return f"{gap}, and its lowest ratio of favourable rates is {ratio_text(ratio)}."
    first, *others = model.output_names
    columns = f"columns {first} to {others[-1]}" if others else f"one column {first}"
    made, found = f"it makes the {columns}.", getattr(model, "leakage", NOT_MEASURED)
    if not found.probes:
        return f"{made} What they leak was not measured: invarep frontier probes them."
    return (
        f"{made} On {found.n_rows:,} rows that the fit did not see, the best probe reads the "
        f"attribute from them with {best_figures(found)}."
    )
