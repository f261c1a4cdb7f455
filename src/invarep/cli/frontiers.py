"""The subcommands that trace curves: `frontier`, `demo` and `reproduce`."""

import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from invarep import report
from invarep._typing import Array
from invarep.cli.description import check_folder, facts_of
from invarep.cli.fitting import describe_fit, prepare
from invarep.cli.options import DECLARED, Options
from invarep.cli.problem import Problem
from invarep.cli.readings import Reading, read
from invarep.cli.terminal import Terminal, respelled
from invarep.datasets import make_lending
from invarep.frontier.holdout import survey_of
from invarep.frontier.tradeoff import Tradeoff
from invarep.io import check_writable, write_table
from invarep.report.findings import verdict_sentences
from invarep.tracing import trace

SUGGESTED_MODEL = "model.safetensors"


def run_frontier(data: Path, out: Path, options: Options, terminal: Terminal) -> None:
    """Trace an estimator's dial, and write the report."""
    check_folder(out, report.FRONTIER_FILES, data)
    tradeoff, from_here = _reported(data, out, options, terminal)
    terminal.summarise(report.frontier_summary(tradeoff))
    command = partial(report.fit_command, from_here, tradeoff.dial)
    marked = command(tradeoff.points[tradeoff.chosen].setting)
    terminal.show("", "To fit the marked point on all rows:", marked)
    for verdict in tradeoff.verdicts:
        rival = command(tradeoff.setting_of(verdict), verdict.selection_rate)
        terminal.show("", f"To fit the rival of {verdict.name}:", rival)
    terminal.summarise(["", f"Wrote {', '.join(report.FRONTIER_FILES)} to {out}"])


def _reported(
    data: Path, out: Path, options: Options, terminal: Terminal, *, is_described: bool = True
) -> tuple[Tradeoff, report.Context]:
    """Trace, and write the files. The context returned has a command that works from here."""
    problem, estimator = prepare(data, options, terminal, survey_of)
    readings = [read(problem, condition) for condition in problem.roles.predictions]
    if is_described:
        describe_fit(problem, readings)
    tradeoff, _ = trace(
        estimator,
        problem.source(),
        survey=problem.survey(),
        compare=partial(_compared, problem, readings) if readings else None,
        test_rows=problem.overview.test_rows if options.test else None,
        random_state=options.seed,
        progress=partial(terminal.progress, "Tracing"),
    )
    main = replace(tradeoff.curves[0], points=tuple(map(respelled, tradeoff.points)))
    verdicts = tuple(map(respelled, tradeoff.verdicts))
    tradeoff = replace(respelled(tradeoff), curves=(main, *tradeoff.curves[1:]), verdicts=verdicts)

    fit_command = _fit_command(problem, _seen_from(out, data))
    context = report.Context(**facts_of(problem, readings, out), fit_command=fit_command)
    for note in tradeoff.points[tradeoff.chosen].notes:
        terminal.warn(note)
    terminal.progress("Writing the report")
    report.write_frontier(tradeoff, out, context)
    return tradeoff, replace(context, fit_command=_fit_command(problem, str(data)))


def _compared(problem: Problem, readings: list[Reading], positions: Array) -> dict[str, pl.Series]:
    """The other models' predictions at these ascending positions among the rows used."""
    parts, start = [], 0
    for batch in problem.passes.frames("Reading the compared models", problem.roles.others):
        frame, _ = problem.roles.select(batch)
        low, high = np.searchsorted(positions, [start, start + frame.height])
        parts.append(frame[positions[low:high] - start])
        start += frame.height
    return {reading.name: reading.apply(pl.concat(parts)) for reading in readings}


def _fit_command(problem: Problem, data: str) -> list[str]:
    """The words that fit on the same columns, except for the dial."""
    roles, given = problem.roles, problem.options.given()
    unwanted = ("max_gap", "min_ratio", "max_leakage", "tau", "scheduler")
    kept = {k: v for k, v in given.items() if "fit" in DECLARED[k].commands and k not in unwanted}
    if "features" not in kept:
        others = (c.column for c in roles.predictions + roles.test)
        dropped = [*problem.options.drop, *(name for name in others if name not in roles.features)]
        kept["drop"] = tuple(dict.fromkeys(dropped))
    return Options("fit", **kept).line(data, SUGGESTED_MODEL)


def _seen_from(folder: Path, data: Path) -> str:
    """The way to the data for someone in the report's folder."""
    place = data.parent.resolve() / data.name
    if data.is_absolute() or place.drive != folder.resolve().drive:
        return str(place)
    return os.path.relpath(place, folder.resolve())


def run_demo(out: Path, _: Options, terminal: Terminal) -> None:
    """Trace a frontier of decisions and one of encoders, on a generated table of loans."""
    data, loans = out / "demo-loans.csv", make_lending().frame
    shared = partial(Options, "frontier", target=("outcome",), sensitive=("community",))
    halves = {
        "Decisions": (out, shared(compare=("current_score>=0.5",))),
        "Encoder": (out / "encoder", shared(drop=("current_score",), encoder=True)),
    }
    check_writable(data)
    for folder, _options in halves.values():
        check_folder(folder, report.FRONTIER_FILES)
    write_table(loans, data)

    terminal.say(f"What treating two communities alike costs, in {len(loans):,} generated loans:")
    tables = []
    for half, (folder, options) in halves.items():
        tradeoff = _reported(data, folder, options, terminal, is_described=False)[0]
        finding, *_others, caption, table = filter(None, report.frontier_summary(tradeoff))
        verdicts = (verdict_sentences(verdict)[0] for verdict in tradeoff.verdicts)
        terminal.summarise(["", f"{half}. {finding}", *verdicts])
        tables += ["", f"{half}: {caption}", table]
    terminal.summarise(tables)
    pages = (f"{half}: {folder / 'report.html'}" for half, (folder, _) in halves.items())
    terminal.show("", *pages, f"The loans: {data}", "For your own table: invarep frontier --help")


def run_reproduce(experiment: Path, out: Path, options: Options, terminal: Terminal) -> None:
    """Run one of the paper's experiments."""
    from invarep.paper.experiment import run_experiment  # which needs PyTorch

    given = {DECLARED[name].argument or name: value for name, value in options.given().items()}
    progress = partial(terminal.say, stream=sys.stderr)
    results = run_experiment(str(experiment), out, **given, progress=progress)
    terminal.show(*map(str, results.verdicts))
    terminal.say(f"The steps took {results.cpu_seconds / 60:.1f} minutes of CPU time.")
    terminal.say(f"Wrote results.json, points.csv, summary.csv and four figures to {out}")
