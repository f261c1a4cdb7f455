"""`invarep fit`: fit on all rows, and save the model."""

from pathlib import Path

from invarep.cli.declaration import flag_of
from invarep.cli.description import describe
from invarep.cli.options import Options
from invarep.cli.outputs import check_file
from invarep.cli.passes import cluster
from invarep.cli.problem import Problem
from invarep.cli.sources import source_of
from invarep.cli.terminal import Terminal
from invarep.estimators.base import Encoder, fit_source, fitter_of
from invarep.storage import write_model


def run(data: Path, out: Path, options: Options, terminal: Terminal) -> None:
    check_file(out, data)
    with cluster(options.scheduler, terminal):
        problem = Problem(data, options, terminal)
        describe(problem, terminal)
        source = source_of(problem.passes, problem.roles)
        estimator = fit_source(problem.estimator(), source, problem.survey())
    extras = {  # part of the model file's format
        "reader": problem.passes.table.hints,
        "target": [str(target) for target in problem.roles.targets],
        "sensitive": [str(attribute) for attribute in problem.roles.attributes],
    }
    write_model(estimator, out, extras)

    if isinstance(estimator, Encoder):
        first, *others = estimator.get_feature_names_out()
        columns = f"columns {first} to {others[-1]}" if others else f"one column {first}"
        outcome, verb = f"it makes the {columns}", "transform"
    else:
        outcome = f"its gap on these rows, each scored as if new, is {estimator.gap_:.3f}"
        verb = "predict"
    settings = fitter_of(estimator).settings
    terminal.say("")
    terminal.say(f"Fitted at {flag_of(settings.dial)} {settings.setting}: {outcome}.")
    terminal.say(f"Wrote {out}, for invarep {verb}.")
