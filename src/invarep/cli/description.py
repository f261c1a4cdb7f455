"""What was understood of a file, for the terminal and for a report."""

import platform
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl

from invarep._errors import InputError, counted
from invarep.cli.problem import Problem
from invarep.criteria import criterion_named
from invarep.data.schema import kind_of
from invarep.io import check_writable

LABEL_WIDTH = 12
MOST_NAMES = 16
TYPE_WORDS = {"number": "numeric", "category": "categorical", "date": "date", "boolean": "Boolean"}
LIBRARIES = ("numpy", "scipy", "scikit-learn", "polars")


def describe(problem: Problem, readings: Iterable[object], model: str = "") -> None:
    """Print the part that each column plays. `readings` say how other models' are read."""
    options, roles, overview = problem.options, problem.roles, problem.overview
    table, terminal = problem.passes.table, problem.passes.terminal
    rows = f"{table.n_rows:,} in {table.path.name}"
    if overview.left_out:
        rows += f"; {overview.n_rows:,} used. Left out: {overview.reasons}"
    probabilities = [f"the probabilities {some(overview.sample.s.columns)}"]
    lines: dict[str, Iterable[object]] = {
        "Rows": [rows],
        "Target" if roles.targets else "Prediction": _variables(problem, "y"),
        "Favourable": _favorable(problem),
        "Sensitive": probabilities if options.sensitive_probabilities else _variables(problem, "s"),
        "Prediction" if options.is_audit and roles.targets else "Compared": readings,
        "Score": [roles.score],
        "Within": roles.strata,
        "Weight": [roles.weight],
        "Subject": roles.subject,
        "Test rows": [f"{len(overview.test_rows):,} with {test}" for test in roles.test],
        "Features": _features(problem),
        "Left out": _left_out(problem) if model else (),
        "Increasing": [_names(problem, [k for k, sign in roles.directions.items() if sign > 0])],
        "Decreasing": [_names(problem, [k for k, sign in roles.directions.items() if sign < 0])],
        "Model": [model],
    }
    terminal.note(table.notices)
    for label, texts in lines.items():
        for place, text in enumerate(filter(None, texts)):
            terminal.say(str(text), ("" if place else label).ljust(LABEL_WIDTH))


def _variables(problem: Problem, role: str) -> Iterator[str]:
    """One line for each column of "y" or of "s"."""
    for name in getattr(getattr(problem.overview.sample, role), "columns", ()):
        counts = problem.overview.counts(role, name)
        if problem.passes.table.schema.get(name) in (pl.Date, pl.Datetime):
            name += ", a date read as a year with decimals"
        if counts:
            n_unknown, noun = counts.pop(None, 0), "classes" if role == "y" else "groups"
            sizes = some([f"{value!r} ({n:,})" for value, n in counts.items()])
            unknown = f"; unknown in {counted(n_unknown, 'row')}" if n_unknown else ""
            yield f"{name}, with {len(counts):,} {noun}: {sizes}{unknown}"
        elif role == "s":
            yield f"{name}, continuous; gaps are taken across its quintiles"
        else:
            advice = ", so it has no impact ratio. For a score, use --score or give its cutoff"
            yield f"{name}, continuous{'' if problem.roles.targets else advice}"


def _favorable(problem: Problem) -> Iterator[str]:
    """An encoder's fit has a use for the good outcome only if it works within classes."""
    options, is_by_class = problem.options, criterion_named(problem.options.criterion).by_class
    is_used = is_by_class or not (options.command == "fit" and options.encodes)
    if is_used and problem.favorable is not None:
        advice = "" if options.favorable else " (change it with --favorable)"
        yield f"{problem.favorable!r}{advice}"


def _features(problem: Problem) -> Iterator[str]:
    types = _column_types(problem)
    for kind in dict.fromkeys(types.values()):
        names = [name for name, own in types.items() if own == kind]
        yield f"{len(names):,} {kind}: {_names(problem, names)}"


def _left_out(problem: Problem) -> Iterator[str]:
    for found in problem.screening.identifiers:
        yield f"{found.column}, an identifier: {found.reason}"
    table = problem.passes.table
    yield _names(problem, [name for name in table.header.names if name not in table.schema])


def _column_types(problem: Problem) -> dict[str, str]:
    schema = problem.passes.table.schema
    return {name: TYPE_WORDS[kind_of(schema[name])] for name in problem.roles.features}


def _names(problem: Problem, names: Iterable[str]) -> str:
    """List columns, with a whole array under its own name."""
    words = dict.fromkeys(names)
    for array, columns in problem.passes.table.header.arrays.items():
        if (own := set(columns)) <= words.keys():
            words = {f"{array} ({len(own):,} columns)" if w in own else w: None for w in words}
    return some(list(words))


def some(words: Sequence[str]) -> str:
    if len(words) <= MOST_NAMES:
        return ", ".join(words)
    return f"{', '.join(words[: MOST_NAMES // 2])} and {len(words) - MOST_NAMES // 2:,} more"


def facts_of(problem: Problem, readings: Iterable[Any], out: Path) -> dict[str, Any]:
    """What a report says of its input and of the run, as the fields of its `Context`."""
    roles, table = problem.roles, problem.passes.table
    facts = {
        "file_name": table.path.name,
        "target": ", ".join(map(str, roles.targets)) or None,
        "sensitive": [str(attribute) for attribute in roles.attributes],
        "rows_read": table.n_rows,
        "rows_used": problem.overview.n_rows,
        "rows_left_out": dict(problem.overview.left_out),
        "notes": [*table.notices, *(str(reading) for reading in readings if reading.is_decision)],
        "warnings": list(problem.passes.terminal.warnings),
        "record": record_of(problem, out),
    }
    if problem.options.is_audit:
        return facts | {"prediction": (*map(str, roles.predictions), roles.score)[0]}
    used = set(roles.columns)
    reasons = {name: "not chosen" for name in table.header.names if name not in used}
    reasons |= dict.fromkeys(roles.subject, "it says whose row each is")
    reasons |= {roles.weight: "it says how much each row counts"} if roles.weight else {}
    reasons |= {found.column: found.reason for found in problem.screening.identifiers}
    columns = {"column_types": _column_types(problem), "columns_left_out": reasons}
    return facts | columns | {"screening": problem.screening}


def record_of(problem: Problem, out: Path) -> dict[str, Any]:
    """What it takes to redo a run, which each report, JSON file and model file keeps.

    These keys are part of the formats. Folders and addresses are no one else's business.
    """
    table = problem.passes.table
    points = problem.options.points and Path(problem.options.points).name
    options = replace(problem.options, scheduler=None, points=points)
    libraries = (f"{name} {version(name)}" for name in LIBRARIES)
    return {
        "version": version("invarep"),
        "command": options.line(table.path.name or ".", out.name or "."),
        "seed": options.seed,
        "sha256": table.sha256(),
        "libraries": ", ".join([f"Python {platform.python_version()}", *libraries]),
    }


def check_folder(folder: Path, names: Collection[str], *inputs: Path) -> None:
    """Refuse a place for a report's files before the work, not after it."""
    for name, kind in (("frontier.json", "a frontier"), ("audit.json", "an audit")):
        if name not in names and (folder / name).exists():
            raise InputError(
                f"{folder} holds the results of {kind}, whose report.html this run would replace. "
                f"Choose another --out, or remove {name} from it."
            )
    for name in names:
        check_writable(folder / name, *inputs)
