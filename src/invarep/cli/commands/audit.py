"""`invarep audit`: measure anyone's predictions by group, and write the report."""

from pathlib import Path

import polars as pl

from invarep import report
from invarep._errors import InputError
from invarep.cli.description import context_of, describe
from invarep.cli.options import Options
from invarep.cli.outputs import check_folder, written
from invarep.cli.problem import Problem
from invarep.cli.terminal import Terminal
from invarep.evaluation.audit.audit import audit


def run(data: Path, out: Path, options: Options, terminal: Terminal) -> None:
    check_folder(out, report.AUDIT_FILES, data)
    problem = Problem(data, options, terminal)
    describe(problem, terminal)
    context = context_of(problem, terminal.warnings)
    (reading,), roles = problem.readings, problem.roles
    if reading.kind == "score":
        values = problem.overview.values[reading.condition].sort()
        example = f"{reading.name}>={values[len(values) // 2]:.4g}"
        raise InputError(
            f"Column {reading.name!r} holds scores, not the target's classes. "
            f"Give the cutoff, as in --prediction {example!r}."
        )
    frame = pl.concat(roles.select(f)[0] for f in problem.passes.frames("Reading predictions"))
    rows, arguments = roles.rows(frame, with_predictions=True), problem.arguments()
    terminal.progress("Measuring")
    measured = audit(
        rows.y,
        reading.apply(frame),
        sensitive_features=rows.s,
        target_type="categorical" if problem.classes else "continuous",
        balanced=bool(arguments.pop("class_weight", None)),
        **arguments,
    )
    paths = report.write_audit(measured, out, context)
    terminal.summarise([*report.audit_summary(measured), "", written(paths)])
