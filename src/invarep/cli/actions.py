"""The steps of each subcommand: check the output, say what was understood, work, and report."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from invarep.cli import results, terminal, understanding
from invarep.cli.applying import Application
from invarep.cli.jobs import audit_problem, fit_and_save, trace_problem
from invarep.cli.outputs import check_file, check_folder
from invarep.cli.passes import Work, working
from invarep.cli.problem import Problem
from invarep.cli.request import Request
from invarep.datasets import make_lending
from invarep.io import check_table_path, write_table
from invarep.io.cells import counted


def write_demo_table(path: Path) -> None:
    check_file(path)
    write_table(make_lending().frame, path)


def frontier(request: Request, folder: Path) -> None:
    from invarep import report

    check_folder(folder, report.FRONTIER_FILES, request.data)
    with _understood(request) as problem:
        tradeoff = results.respelled(trace_problem(problem))
        context = understanding.context(problem, request.fit_command(problem.roles))
        for note in tradeoff.points[tradeoff.chosen].notes:
            terminal.caution(note)
        problem.passes.work.progress("Writing the report")
        paths = report.write_frontier(tradeoff, folder, context)
    results.show_frontier(tradeoff)
    results.show_findings(report.frontier_findings(tradeoff))
    results.show_giveaways(problem.screening)
    results.show_commands(tradeoff, partial(report.fit_command, context, tradeoff.dial))
    results.show_written(paths)


def fit(request: Request, path: Path) -> None:
    check_file(path, request.data)
    with _understood(request) as problem:
        estimator = fit_and_save(problem, path)
    results.show_fitted(estimator, path)


def audit(request: Request, folder: Path) -> None:
    from invarep import report

    check_folder(folder, report.AUDIT_FILES, request.data)
    with _understood(request) as problem:
        context = understanding.context(problem)
        measured = audit_problem(problem)
        paths = report.write_audit(measured, folder, context)
    results.show_audit(measured)
    results.show_findings(report.audit_findings(measured))
    results.show_written(paths)


def apply(
    model: Path, request: Request, path: Path, *, encodes: bool, keep: Sequence[str], scores: bool
) -> None:
    check_file(path, model, request.data)
    check_table_path(path)
    options = request.read_options()
    with _working(request) as (work, clear):
        application = Application.read(
            model, request.data, options, work, encodes=encodes, keep=keep, scores=scores
        )
        clear()
        understanding.show_notices(application.table.notices)
        n_rows = application.write(path)
    stream = sys.stdout if path.is_file() else sys.stderr  # the rows may be on standard output
    terminal.say(f"Wrote {counted(n_rows, 'row')} to {path}", stream=stream)


@contextmanager
def _understood(request: Request) -> Iterator[Problem]:
    options, choices, recipe = request.read_options(), request.choices(), request.recipe()
    with _working(request) as (work, clear):
        problem = Problem.read(request.data, options, choices, recipe, work)
        clear()
        understanding.show(problem)
        yield problem


@contextmanager
def _working(request: Request) -> Iterator[tuple[Work, Callable[[], None]]]:
    bar = terminal.ProgressBar()
    try:
        with working(bar, request.scheduler) as work:
            yield work, bar.clear
    finally:
        bar.clear()
