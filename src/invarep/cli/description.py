"""What was understood of a file, for the terminal and for a report."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import polars as pl

from invarep._errors import listing
from invarep.cli.problem import Problem
from invarep.cli.readings import PredictionColumn
from invarep.cli.recipe import REGRESSOR, recipe_for
from invarep.cli.terminal import Terminal
from invarep.criteria import criterion_named

if TYPE_CHECKING:
    from invarep.report import Context

LABEL_WIDTH = 12
MOST_NAMES = 16


def describe(problem: Problem, terminal: Terminal) -> None:
    lines = list(_lines(problem))
    terminal.note(problem.passes.table.notices)
    previous = None
    for label, text in lines:
        terminal.say(text, ("" if label == previous else label).ljust(LABEL_WIDTH))
        previous = label
    for giveaway in problem.screening.giveaways:
        terminal.tell("Warning", str(giveaway).replace("leave it out", "pass it to --drop"))
    for reading in problem.readings:
        if reading.is_guess:
            terminal.warn(
                f"{reading.name!r} hardly goes with either class, so its meaning is a guess. "
                "Name the class that it predicts with --true-means."
            )


def context_of(
    problem: Problem, warnings: Sequence[str], fit_command: Sequence[str] = ()
) -> "Context":
    from invarep.report import Context

    roles, overview = problem.roles, problem.overview
    meanings = [_meaning(r) for r in problem.readings if r.kind == "decision"]
    if problem.favorable is not None and problem.options.favorable is None:
        meanings.append(
            f"No favourable outcome was named, so the last class, {problem.favorable!r}, is taken "
            "for it. If that is the bad outcome, pass --favorable."
        )
    return Context(
        file_name=problem.path.name,
        target=", ".join(map(str, roles.targets)) or None,
        sensitive=[str(attribute) for attribute in roles.attributes],
        rows_read=overview.rows_read,
        rows_used=overview.rows_used,
        prediction=problem.readings[0].name if roles.is_audit else None,
        column_types=_column_types(problem),
        columns_left_out={} if roles.is_audit else _columns_left_out(problem),
        rows_left_out=dict(overview.left_out),
        notes=[*problem.passes.table.notices, *meanings],
        warnings=list(warnings),
        screening=None if roles.is_audit else problem.screening,
        fit_command=fit_command,
    )


def _lines(problem: Problem) -> Iterator[tuple[str, str]]:
    overview, roles = problem.overview, problem.roles
    rows = f"{overview.rows_read:,} in {problem.path.name}"
    if overview.left_out:
        rows += f"; {overview.rows_used:,} used. Left out: {overview.reasons}"
    yield "Rows", rows
    for column in overview.sample.y if overview.sample.y is not None else ():
        yield "Target", _variable(problem, "y", column.name)
    if problem.favorable is not None:
        advice = "" if problem.options.favorable else " (change it with --favorable)"
        yield "Favourable", f"{problem.favorable!r}{advice}"
    for column in overview.sample.s:
        yield "Sensitive", _variable(problem, "s", column.name)
    for reading in problem.readings:
        yield "Prediction" if roles.is_audit else "Compared", _meaning(reading)
    if not roles.is_audit:
        yield from _features(problem)
        yield "Model", _model(problem)


def _variable(problem: Problem, role: str, name: str) -> str:
    counts, noun = problem.overview.counts(role, name), "classes" if role == "y" else "groups"
    if problem.passes.table.schema.get(name) in (pl.Date, pl.Datetime):
        name += ", a date read as a year with decimals"
    if counts is None:
        gaps = "; gaps are taken across its quintiles" if noun == "groups" else ""
        return f"{name}, continuous{gaps}"
    sizes = [f"{'unknown' if v is None else repr(v)} ({n:,})" for v, n in counts.iter_rows()]
    return f"{name}, with {counts.height:,} {noun}: {_some(sizes)}"


def _meaning(reading: PredictionColumn) -> str:
    if reading.kind == "decision" and reading.labels:
        meant, other = reading.labels[True], reading.labels[False]
        return f"{reading.name} is read as predicting {meant!r} where true, and else {other!r}."
    text = f"{reading.name}, " + {
        "numbers": "predicted values",
        "labels": "predicted classes",
        "score": "a score",
    }.get(reading.kind, "")
    if reading.condition.operator:
        return f"{text}, read as {reading.condition}"
    changes = [f"{a!r} as {b!r}" for a, b in sorted((reading.labels or {}).items()) if a != b]
    return f"{text}, with {_some(changes)}" if changes else text


def _features(problem: Problem) -> Iterator[tuple[str, str]]:
    by_type = defaultdict(list)
    for name, kind in _column_types(problem).items():
        by_type[kind].append(name)
    for kind, names in by_type.items():
        yield "Features", f"{len(names):,} {kind}: {_names(names, problem)}"
    for found in problem.screening.identifiers:
        yield "Left out", f"{found.column}, an identifier: {found.reason}"
    read = problem.passes.table.schema
    if unused := [name for name in problem.header.names if name not in read]:
        yield "Left out", _names(unused, problem)


def _model(problem: Problem) -> str:
    recipe = recipe_for(problem.options, problem.task)
    if recipe == REGRESSOR:
        return "a regressor, whose gap is the Kolmogorov-Smirnov distance between groups"
    base = f", correcting {listing(problem.roles.base_score)}" if problem.roles.base_score else ""
    return f"{recipe.noun}, under {criterion_named(problem.options.criterion).title}{base}"


def _columns_left_out(problem: Problem) -> dict[str, str]:
    """Why each column of the file that plays no part does not."""
    used = set(problem.roles.columns)
    reasons = {name: "not chosen" for name in problem.header.names if name not in used}
    return reasons | {found.column: found.reason for found in problem.screening.identifiers}


def _column_types(problem: Problem) -> dict[str, str]:
    schema = problem.passes.table.schema
    return {name: _type_word(schema[name]) for name in problem.roles.features}


def _type_word(dtype: pl.DataType) -> str:
    if dtype in (pl.Date, pl.Datetime):
        return "date"
    return "categorical" if dtype == pl.String else "Boolean" if dtype == pl.Boolean else "numeric"


def _names(names: Iterable[str], problem: Problem) -> str:
    """List columns, with a whole array under its own name."""
    words = dict.fromkeys(names)
    for array, columns in problem.header.arrays.items():
        if all(column in words for column in columns):
            own = set(columns)
            words = {f"{array} ({len(own):,} columns)" if w in own else w: None for w in words}
    return _some(list(words))


def _some(words: Sequence[str]) -> str:
    if len(words) <= MOST_NAMES:
        return ", ".join(words)
    return f"{', '.join(words[: MOST_NAMES // 2])} and {len(words) - MOST_NAMES // 2:,} more"
