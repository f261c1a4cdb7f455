"""`invarep frontier`: trace an estimator's dial, and write the report."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from invarep import report
from invarep._errors import listing
from invarep._typing import Array
from invarep.cli.description import context_of, describe
from invarep.cli.options import DECLARED, Options
from invarep.cli.outputs import check_folder, written
from invarep.cli.passes import cluster
from invarep.cli.problem import Problem
from invarep.cli.record import as_word
from invarep.cli.selection import select
from invarep.cli.sources import source_of
from invarep.cli.spelling import as_options
from invarep.cli.terminal import Terminal
from invarep.evaluation.frontier.tracer import trace
from invarep.evaluation.frontier.tradeoff import Tradeoff

SUGGESTED_MODEL = "model.safetensors"


def run(data: Path, out: Path, options: Options, terminal: Terminal) -> None:
    check_folder(out, report.FRONTIER_FILES, data)
    with cluster(options.scheduler, terminal):
        problem = Problem("frontier", data, options, terminal)
        describe(problem, terminal)
        tradeoff, _ = trace(
            problem.estimator(),
            source_of(problem.passes, problem.roles),
            survey=problem.survey(),
            compare=partial(_compared, problem) if problem.readings else None,
            test_rows=problem.overview.test_rows if options.test else None,
            random_state=options.seed,
            progress=partial(terminal.progress, "Tracing"),
        )
    tradeoff = _respelled(tradeoff)
    context = context_of(
        problem, terminal.warnings, out, _fit_command(problem, _seen_from(out, data))
    )
    chosen = tradeoff.points[tradeoff.chosen]
    for note in chosen.notes:
        terminal.warn(note)
    terminal.progress("Writing the report")
    paths = report.write_frontier(tradeoff, out, context)

    terminal.summarise(report.frontier_summary(tradeoff))
    if problem.screening.giveaways:  # their warnings have scrolled out of sight by now
        columns = listing(giveaway.column for giveaway in problem.screening.giveaways)
        caveat = f"These figures may be too good to be true: see the warning on {columns}."
        terminal.summarise(["", caveat])
    from_here = replace(context, fit_command=_fit_command(problem, str(data)))
    command = partial(report.fit_command, from_here, tradeoff.dial)
    terminal.show("", "To fit the marked point on all rows:", command(chosen.setting))
    for verdict in tradeoff.verdicts:
        rival = command(tradeoff.setting_of(verdict), verdict.selection_rate)
        terminal.show("", f"To fit the rival of {verdict.name}:", rival)
    terminal.summarise(["", written(paths)])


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
    unwanted = ("max_gap", "min_ratio", "tau", "scheduler")
    kept = {k: v for k, v in given.items() if "fit" in DECLARED[k].commands and k not in unwanted}
    if "features" not in kept:
        only_here = (*roles.predictions, *filter(None, [roles.test]))
        others = [c.column for c in only_here if c.column not in roles.features]
        # A line break in a header could not be pasted, and a space finds the same column.
        others = [re.sub(r"[\t\r\n]+", " ", name) for name in others]
        kept["drop"] = tuple(dict.fromkeys([*problem.options.drop, *others]))
    return ["invarep", "fit", as_word(data), *Options(**kept).words(), "--out", SUGGESTED_MODEL]


def _seen_from(folder: Path, data: Path) -> str:
    """The way to the data for someone in the report's folder."""
    place = data.parent.resolve() / data.name
    if data.is_absolute() or place.drive != folder.resolve().drive:
        return str(place)
    return os.path.relpath(place, folder.resolve())
