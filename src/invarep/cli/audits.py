"""`audit`: anyone's predictions, measured by group."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from invarep import report
from invarep._errors import InputError, check_count, check_share
from invarep._typing import Label
from invarep.auditing.audit import PAIRS, audit
from invarep.cli.conditions import sides
from invarep.cli.description import check_folder, describe, facts_of
from invarep.cli.options import Options
from invarep.cli.passes import Passes, open_file
from invarep.cli.problem import Problem, problem_of
from invarep.cli.readings import SCORE, read
from invarep.cli.roles import Roles
from invarep.cli.terminal import Terminal, respelled
from invarep.io.cells import fold


def run_audit(data: Path, out: Path, options: Options, terminal: Terminal) -> None:
    """Measure anyone's predictions by group, and write the report."""
    if options.prediction is None and options.score is None:
        raise InputError("There is nothing to audit. Pass --prediction, --score or both.")
    if options.min_ratio is not None:  # as `audit` will, but before a long read
        check_share("min_ratio", options.min_ratio)
    check_count("min_group_size", options.min_group_size or 0, least=0)
    check_folder(out, report.AUDIT_FILES, data)
    file = open_file(data, options, terminal)
    roles = Roles(options, file.header)
    problem = problem_of(Passes(roles.table(file), terminal), roles)
    if len(problem.classes) == 1:  # nobody was hired, or every loan was repaid
        problem = replace(problem, classes=_with_another(problem))
    readings = [read(problem, condition) for condition in roles.predictions]
    if readings and readings[0].meaning == SCORE:
        name, values = readings[0].name, problem.overview.values[roles.predictions[0]].sort()
        example = f"{name}>={values[len(values) // 2]:.4g}"
        raise InputError(
            f"Column {name!r} holds scores, not the target's classes. Give the cutoff, as in "
            f"--prediction {example!r}, or pass the column to --score."
        )
    arguments = problem.arguments()
    arguments["balanced"] = bool(arguments.pop("class_weight", None))
    if options.sensitive_probabilities:
        arguments["sensitive_type"] = "probabilities"
    describe(problem, readings if roles.targets else ())

    frame = pl.concat(roles.select(batch)[0] for batch in problem.passes.frames("Reading"))
    rows = roles.rows(frame, with_predictions=True)
    strata = [sides(stratum, frame) for stratum in roles.strata]
    terminal.progress("Measuring")
    measured = audit(
        rows.y if roles.targets else None,
        readings[0].apply(frame) if readings else None,
        sensitive_features=rows.s,
        scores=frame[roles.score] if roles.score else None,
        control_features=pl.DataFrame(strata) if strata else None,
        subjects=rows.subjects,
        sample_weight=rows.weights,
        weight_type=rows.weight_type,
        target_type="continuous" if roles.outcomes and not problem.classes else "categorical",
        **arguments,
    )
    measured = respelled(measured)
    report.write_audit(measured, out, report.Context(**facts_of(problem, readings, out)))
    written = f"Wrote {', '.join(report.AUDIT_FILES)} to {out}"
    terminal.summarise([*report.audit_summary(measured), "", written])


def _with_another(problem: Problem) -> list[Label]:
    """The classes, where all rows have one. A yes implies a no, and others may be named."""
    label, values = problem.classes[0], problem.overview.values
    if pair := next((pair for pair in PAIRS if label in pair), None):
        return [type(label)(one) for one in pair]
    named = [one for c in problem.roles.predictions if not c.operator for one in values[c]]
    others = (one for one in (*named, problem.options.favorable) if type(one) is type(label) is str)
    return sorted({fold(str(one)): one for one in (*others, label)}.values())
