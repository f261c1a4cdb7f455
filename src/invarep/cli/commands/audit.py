"""`invarep audit`: measure anyone's predictions by group, and write the report."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from invarep import report
from invarep._errors import InputError
from invarep.cli.conditions import sides
from invarep.cli.description import context_of, describe
from invarep.cli.options import Options
from invarep.cli.outputs import check_folder, written
from invarep.cli.problem import Problem
from invarep.cli.selection import rows_of, select
from invarep.cli.spelling import as_options
from invarep.cli.terminal import Terminal
from invarep.evaluation.audit.audit import audit
from invarep.evaluation.audit.result import Audit


def run(data: Path, out: Path, options: Options, terminal: Terminal) -> None:
    if options.prediction is None and options.score is None:
        raise InputError("There is nothing to audit. Pass --prediction, --score or both.")
    check_folder(out, report.AUDIT_FILES, data)
    problem = Problem("audit", data, options, terminal)
    _check_cutoff(problem)
    describe(problem, terminal)
    measured = _measure(problem, terminal)
    measured = replace(measured, notes=tuple(map(as_options, measured.notes)))
    paths = report.write_audit(measured, out, context_of(problem, terminal.warnings, out))
    terminal.summarise([*report.audit_summary(measured), "", written(paths)])


def _check_cutoff(problem: Problem) -> None:
    for reading in problem.readings:
        if reading.kind == "score":
            values = problem.overview.values[reading.condition].sort()
            example = f"{reading.name}>={values[len(values) // 2]:.4g}"
            raise InputError(
                f"Column {reading.name!r} holds scores, not the target's classes. Give the cutoff, "
                f"as in --prediction {example!r}, or pass the column to --score."
            )


def _measure(problem: Problem, terminal: Terminal) -> Audit:
    roles, arguments = problem.roles, problem.arguments()
    frame = pl.concat(select(roles, batch)[0] for batch in problem.passes.frames("Reading"))
    rows = rows_of(roles, frame, with_predictions=True)
    strata = [sides(stratum, frame) for stratum in roles.strata]
    if problem.options.sensitive_probabilities:
        arguments["sensitive_type"] = "probabilities"
    terminal.progress("Measuring")
    return audit(
        rows.y if roles.targets else None,
        problem.readings[0].apply(frame) if problem.readings else None,
        sensitive_features=rows.s,
        scores=frame[roles.score] if roles.score else None,
        control_features=pl.DataFrame(strata) if strata else None,
        subjects=rows.subjects,
        sample_weight=rows.weights,
        target_type="continuous" if problem.task == "numbers" else "categorical",
        balanced=bool(arguments.pop("class_weight", None)),
        **arguments,
    )
