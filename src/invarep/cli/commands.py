"""The subcommands that learn or measure: `fit`, `frontier`, `audit`, `demo` and `reproduce`."""

import os
import sys
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from invarep import report
from invarep._errors import InputError
from invarep._files import write_together, write_whole
from invarep._typing import Array
from invarep.auditing.audit import audit
from invarep.auditing.result import Audit
from invarep.auditing.tables import ratio_text
from invarep.cli.conditions import sides
from invarep.cli.description import as_word, context_of, describe, record_of
from invarep.cli.options import DECLARED, Options, flag_of
from invarep.cli.passes import cluster, open_file
from invarep.cli.problem import Problem, give_roles
from invarep.cli.roles import rows_of, select
from invarep.cli.terminal import Terminal, as_options
from invarep.datasets import make_lending
from invarep.estimators.base import fit_source, fitter_of, model_of
from invarep.estimators.storage import model_bytes
from invarep.frontier.tradeoff import Tradeoff
from invarep.io import check_table_path, check_writable, table_bytes, write_table
from invarep.models.encoders import Encoding
from invarep.models.leakage import NOT_MEASURED, best_figures, certificate_sentence
from invarep.report.findings import verdict_sentences
from invarep.tracing import trace

SUGGESTED_MODEL = "model.safetensors"
RATE_ROWS = 10_000
"""Enough to give a share to the nearest per cent."""


def run_fit(data: Path, out: Path, options: Options, terminal: Terminal) -> None:
    """Fit on all rows, and save the model."""
    check_writable(out, data)
    if points := Path(options.points) if options.points else None:
        check_writable(points, data)
        check_table_path(points)
        if points.resolve() == out.resolve():
            raise InputError("--points and --out name the same file. Give each its own.")
    with cluster(options.scheduler, terminal):
        problem = give_roles("fit", open_file(data, options, terminal), options, terminal)
        describe(problem, terminal)
        estimator = fit_source(problem.estimator(), problem.source(), problem.survey())
    extras = {  # part of the model file's format
        "reader": problem.table.hints,
        "target": [str(target) for target in problem.roles.targets],
        "sensitive": [str(attribute) for attribute in problem.roles.attributes],
        "arrays": {name: len(columns) for name, columns in problem.table.header.arrays.items()},
        "record": record_of(problem, out),
    }
    if points:
        both = {out: model_bytes(estimator, extras), points: table_bytes(estimator.points_, points)}
        write_together(out.parent, {str(path.absolute()): made for path, made in both.items()})
    else:
        write_whole(out, model_bytes(estimator, extras))

    settings, model = fitter_of(estimator).settings, model_of(estimator)
    if isinstance(model, Encoding):
        verb, outcome = "transform", _columns(model)
    else:
        verb, outcome = "predict", _decisions(model, problem, settings.dial, settings.setting)
    fitted = f"Fitted at {flag_of(settings.dial)} {settings.setting:g}: {outcome}"
    if estimator.weight_type_ and not options.weight_type:
        fitted += f" It took the weights as with --weight-type {estimator.weight_type_}."
    terminal.summarise(["", fitted, f"Wrote {out}, for invarep {verb}."])
    if points:
        terminal.say(f"Wrote its points to {points}")


def _decisions(model: Any, problem: Problem, dial: str, setting: Any) -> str:
    gap = f"its gap on these rows, each scored as if new, is {model.gap:.3f}"
    if dial == "max_gap" and round(model.gap, 3) > setting:
        gap += ", sampling noise included"
    if problem.favorable is None:
        return f"{gap}."
    rows = problem.survey().sample.rows
    rows = rows[np.argsort(rows.row_draws(0, "selected"))[:RATE_ROWS]]
    selected = model(model.schema.encode(rows.X)) == problem.favorable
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
        f"attribute from them with {best_figures(found)}. {certificate_sentence(found)}"
    )


def run_frontier(data: Path, out: Path, options: Options, terminal: Terminal) -> None:
    """Trace an estimator's dial, and write the report."""
    _check_folder(out, report.FRONTIER_FILES, data)
    with cluster(options.scheduler, terminal):
        problem = give_roles("frontier", open_file(data, options, terminal), options, terminal)
        describe(problem, terminal)
        tradeoff = _traced(problem, terminal)
    context = _reported(tradeoff, problem, data, out, terminal)

    terminal.summarise(report.frontier_summary(tradeoff))
    from_here = replace(context, fit_command=_fit_command(problem, str(data)))
    command = partial(report.fit_command, from_here, tradeoff.dial)
    marked = command(tradeoff.points[tradeoff.chosen].setting)
    terminal.show("", "To fit the marked point on all rows:", marked)
    for verdict in tradeoff.verdicts:
        rival = command(tradeoff.setting_of(verdict), verdict.selection_rate)
        terminal.show("", f"To fit the rival of {verdict.name}:", rival)
    terminal.summarise(["", f"Wrote {', '.join(report.FRONTIER_FILES)} to {out}"])


def _traced(problem: Problem, terminal: Terminal) -> Tradeoff:
    tradeoff, _ = trace(
        problem.estimator(),
        problem.source(),
        survey=problem.survey(),
        compare=partial(_compared, problem) if problem.readings else None,
        test_rows=problem.overview.test_rows if problem.options.test else None,
        random_state=problem.options.seed,
        progress=partial(terminal.progress, "Tracing"),
    )
    return _respelled(tradeoff)


def _reported(
    tradeoff: Tradeoff, problem: Problem, data: Path, out: Path, terminal: Terminal
) -> report.Context:
    """Write the frontier's files, and return what they say of the run."""
    fit_command = _fit_command(problem, _seen_from(out, data))
    context = context_of(problem, terminal.warnings, out, fit_command)
    for note in tradeoff.points[tradeoff.chosen].notes:
        terminal.warn(note)
    terminal.progress("Writing the report")
    report.write_frontier(tradeoff, out, context)
    return context


def _compared(problem: Problem, positions: Array) -> dict[str, pl.Series]:
    """The other models' predictions at these ascending positions among the rows used."""
    sampled = problem.overview.sample.position_array()
    if np.isin(positions, sampled).all():
        held_out = problem.overview.sampled[np.searchsorted(sampled, positions)]
    else:
        parts, start = [], 0
        for batch in problem.passes.frames("Reading the compared models", problem.roles.others):
            frame, _ = select(problem.roles, batch)
            low, high = np.searchsorted(positions, [start, start + frame.height])
            parts.append(frame[positions[low:high] - start])
            start += frame.height
        held_out = pl.concat(parts)
    return {reading.name: reading.apply(held_out) for reading in problem.readings}


def _respelled(tradeoff: Tradeoff) -> Tradeoff:
    """The same, with notes that name options and not Python's arguments."""

    def respell(found: Any) -> Any:
        return replace(found, notes=tuple(map(as_options, found.notes)))

    main = replace(tradeoff.curves[0], points=tuple(map(respell, tradeoff.points)))
    verdicts = tuple(map(respell, tradeoff.verdicts))
    return replace(respell(tradeoff), curves=(main, *tradeoff.curves[1:]), verdicts=verdicts)


def _fit_command(problem: Problem, data: str) -> list[str]:
    """The words that fit on the same columns, except for the dial."""
    roles, given = problem.roles, problem.options.given()
    unwanted = ("max_gap", "min_ratio", "max_leakage", "tau", "scheduler")
    kept = {k: v for k, v in given.items() if "fit" in DECLARED[k].commands and k not in unwanted}
    if "features" not in kept:
        only_here = (*roles.predictions, *filter(None, [roles.test]))
        others = [c.column for c in only_here if c.column not in roles.features]
        kept["drop"] = tuple(dict.fromkeys([*problem.options.drop, *others]))
    return ["invarep", "fit", as_word(data), *Options(**kept).words(), "--out", SUGGESTED_MODEL]


def _seen_from(folder: Path, data: Path) -> str:
    """The way to the data for someone in the report's folder."""
    place = data.parent.resolve() / data.name
    if data.is_absolute() or place.drive != folder.resolve().drive:
        return str(place)
    return os.path.relpath(place, folder.resolve())


def run_audit(data: Path, out: Path, options: Options, terminal: Terminal) -> None:
    """Measure anyone's predictions by group, and write the report."""
    if options.prediction is None and options.score is None:
        raise InputError("There is nothing to audit. Pass --prediction, --score or both.")
    _check_folder(out, report.AUDIT_FILES, data)
    problem = give_roles("audit", open_file(data, options, terminal), options, terminal)
    _check_cutoff(problem)
    describe(problem, terminal)
    measured = _measure(problem, terminal)
    measured = replace(measured, notes=tuple(map(as_options, measured.notes)))
    report.write_audit(measured, out, context_of(problem, terminal.warnings, out))
    written = f"Wrote {', '.join(report.AUDIT_FILES)} to {out}"
    terminal.summarise([*report.audit_summary(measured), "", written])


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
        weight_type=rows.weight_type,
        target_type="continuous" if problem.task == "numbers" else "categorical",
        balanced=bool(arguments.pop("class_weight", None)),
        **arguments,
    )


def run_demo(out: Path, _: Options, terminal: Terminal) -> None:
    """Trace a frontier of decisions and one of encoders, on a generated table of loans."""
    data, loans = out / "demo-loans.csv", make_lending().frame
    shared = partial(Options, target=["outcome"], sensitive=["community"])
    halves = {
        "Decisions": (out, shared(compare=["current_score>=0.5"])),
        "Encoder": (out / "encoder", shared(drop=["current_score"], encoder=True)),
    }
    check_writable(data)
    for folder, _options in halves.values():
        _check_folder(folder, report.FRONTIER_FILES)
    write_table(loans, data)

    terminal.say(f"What treating two communities alike costs, in {len(loans):,} generated loans:")
    tables = []
    for half, (folder, options) in halves.items():
        problem = give_roles("frontier", open_file(data, options, terminal), options, terminal)
        tradeoff = _traced(problem, terminal)
        _reported(tradeoff, problem, data, folder, terminal)
        finding, *_others, caption, table = filter(None, report.frontier_summary(tradeoff))
        verdicts = (verdict_sentences(verdict)[0] for verdict in tradeoff.verdicts)
        terminal.summarise(["", f"{half}. {finding}", *verdicts])
        tables += ["", f"{half}: {caption}", table]
    terminal.summarise(tables)
    pages = (f"{half}: {folder / 'report.html'}" for half, (folder, _) in halves.items())
    terminal.show("", *pages, f"The loans: {data}", "For your own table: invarep frontier --help")


def run_reproduce(experiment: str, out: Path, options: Options, terminal: Terminal) -> None:
    """Run one of the paper's experiments."""
    from invarep.paper.experiment import run_experiment  # which needs PyTorch

    given = {DECLARED[name].argument or name: value for name, value in options.given().items()}
    progress = partial(terminal.say, stream=sys.stderr)
    results = run_experiment(experiment, out, **given, progress=progress)
    terminal.show(*map(str, results.verdicts))
    terminal.say(f"The steps took {results.cpu_seconds / 60:.1f} minutes of CPU time.")
    terminal.say(f"Wrote results.json, points.csv, summary.csv and four figures to {out}")


def _check_folder(folder: Path, names: Collection[str], *inputs: Path) -> None:
    for name, kind in (("frontier.json", "a frontier"), ("audit.json", "an audit")):
        if name not in names and (folder / name).exists():
            raise InputError(
                f"{folder} holds the results of {kind}, whose report.html this run would replace. "
                f"Choose another --out, or remove {name} from it."
            )
    for name in names:
        check_writable(folder / name, *inputs)
