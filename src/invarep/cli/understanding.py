"""What was understood of a file, for the terminal and for a report."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import polars as pl

from invarep._errors import listing
from invarep.cli import terminal
from invarep.cli.problem import Problem
from invarep.cli.readings import Reading
from invarep.io.cells import counted

if TYPE_CHECKING:
    from invarep.report import Context

LABEL_WIDTH = 12
MOST_NAMES = 16
MOST_NOTICES = 12
"""A wide table can have a notice on every column. A report lists them all."""


def show(problem: Problem) -> None:
    lines = list(_lines(problem))
    show_notices(problem.passes.table.notices)
    previous = None
    for label, text in lines:
        terminal.say(text, ("" if label == previous else label).ljust(LABEL_WIDTH))
        previous = label
    for giveaway in problem.screening.giveaways if problem.screening else ():
        terminal.tell("Warning", str(giveaway).replace("leave it out", "pass it to --drop"))
    for reading in problem.readings:
        if reading.is_guess:
            terminal.caution(
                f"{reading.name!r} hardly goes with either class, so its meaning is a guess. "
                "Name the class that it predicts with --true-means."
            )


def show_notices(notices: Sequence[str]) -> None:
    for notice in notices[:MOST_NOTICES]:
        terminal.tell("Note", notice, translate=False)
    if rest := notices[MOST_NOTICES:]:
        terminal.tell("Note", f"Not shown: {counted(len(rest), 'more note')} on reading the file.")


def context(problem: Problem, fit_command: Sequence[str] = ()) -> "Context":
    from invarep.report import Context

    roles, overview = problem.roles, problem.overview
    meanings = [_meaning(r) for r in problem.readings if r.kind == "decision"]
    if problem.favorable is not None and problem.recipe.favorable is None:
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
        columns_left_out={} if roles.is_audit else problem.columns_left_out,
        rows_left_out=dict(overview.left_out),
        notes=[*problem.passes.table.notices, *meanings],
        warnings=list(terminal.warned),
        screening=problem.screening,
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
        advice = "" if problem.recipe.favorable else " (change it with --favorable)"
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


def _meaning(reading: Reading) -> str:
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
    for found in problem.identifiers:
        yield "Left out", f"{found.column}, an identifier: {found.reason}"
    if unused := [name for name in problem.header.names if name not in problem.passes.table.schema]:
        yield "Left out", _names(unused, problem)


def _model(problem: Problem) -> str:
    estimator = problem.estimator()
    criterion = problem.recipe.criterion.replace("_", " ")
    if problem.recipe.is_encoder:
        return f"an encoder ({type(estimator).__name__}), under {criterion}"
    if problem.task == "numbers":
        return "a regressor, whose gap is the Kolmogorov-Smirnov distance between groups"
    base = f", correcting {listing(problem.roles.base_score)}" if problem.roles.base_score else ""
    return f"a classifier, under {criterion}{base}"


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
