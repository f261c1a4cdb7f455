"""What was understood of a file, for the terminal and for a report."""

import platform
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl

from invarep._errors import counted, listing
from invarep.cli.labels import PredictionColumn, matching
from invarep.cli.problem import ERASER, REGRESSOR, Problem
from invarep.cli.terminal import Terminal
from invarep.data.schema import kind_of
from invarep.report import Context

LABEL_WIDTH = 12
MOST_NAMES = 16
TYPE_WORDS = {"number": "numeric", "category": "categorical", "date": "date", "boolean": "Boolean"}
LIBRARIES = ("numpy", "scipy", "scikit-learn", "polars")

STAND_IN = 0.8
"""The strength of a proxy, here an AUC of 0.9, from which it is nearly the attribute itself. That
is a mean over the groups, so a column that names most of them outright may score no more."""


def describe(problem: Problem, terminal: Terminal) -> None:
    lines = list(_lines(problem))
    terminal.note(problem.table.notices)
    previous = None
    for label, text in lines:
        terminal.say(text, ("" if label == previous else label).ljust(LABEL_WIDTH))
        previous = label
    for caveats in (_missing_outcomes, _columns_beside_an_array, _attributes_under_other_names):
        for caveat in caveats(problem):
            terminal.warn(caveat)


def context_of(
    problem: Problem, warnings: Sequence[str], out: Path, fit_command: Sequence[str] = ()
) -> Context:
    roles, overview = problem.roles, problem.overview
    meanings = [_meaning(r) for r in problem.readings if r.kind == "decision"]
    return Context(
        file_name=problem.table.path.name,
        target=", ".join(map(str, roles.targets)) or None,
        sensitive=[str(attribute) for attribute in roles.attributes],
        rows_read=overview.rows_read,
        rows_used=overview.rows_used,
        prediction=(*map(str, roles.predictions), roles.score)[0] if roles.is_audit else None,
        column_types=_column_types(problem),
        columns_left_out={} if roles.is_audit else _columns_left_out(problem),
        rows_left_out=dict(overview.left_out),
        notes=[*problem.table.notices, *meanings],
        warnings=list(warnings),
        screening=None if roles.is_audit else problem.screening,
        fit_command=fit_command,
        record=record_of(problem, out),
    )


def _lines(problem: Problem) -> Iterator[tuple[str, str]]:
    overview, roles = problem.overview, problem.roles
    rows = f"{overview.rows_read:,} in {problem.table.path.name}"
    if overview.left_out:
        rows += f"; {overview.rows_used:,} used. Left out: {overview.reasons}"
    yield "Rows", rows
    for column in overview.sample.y if overview.sample.y is not None else ():
        yield "Target" if roles.targets else "Prediction", _variable(problem, "y", column.name)
    if problem.favorable is not None and problem.uses_the_favourable:
        advice = "" if problem.options.favorable else " (change it with --favorable)"
        yield "Favourable", f"{problem.favorable!r}{advice}"
    if problem.options.sensitive_probabilities:
        yield "Sensitive", f"the probabilities {_some(overview.sample.s.columns)}"
    else:
        for name in overview.sample.s.columns:
            yield "Sensitive", _variable(problem, "s", name)
    for reading in problem.readings if roles.targets else ():
        yield "Prediction" if roles.is_audit else "Compared", _meaning(reading)
    for label, columns in (
        ("Score", [roles.score]),
        ("Within", roles.strata),
        ("Weight", [roles.weight]),
        ("Subject", roles.subject),
    ):
        if any(columns):
            yield label, ", ".join(map(str, columns))
    if roles.test:
        yield "Test rows", f"{len(overview.test_rows):,} with {roles.test}"
    if not roles.is_audit:
        yield from _features(problem)
        for label, sign in (("Increasing", 1), ("Decreasing", -1)):
            if names := [name for name, own in roles.directions if own == sign]:
                yield label, _names(names, problem)
        yield "Model", _model(problem)


def _variable(problem: Problem, role: str, name: str) -> str:
    counts, noun = problem.overview.counts(role, name), "classes" if role == "y" else "groups"
    if problem.table.schema.get(name) in (pl.Date, pl.Datetime):
        name += ", a date read as a year with decimals"
    if counts is None:
        gaps = "; gaps are taken across its quintiles" if noun == "groups" else ""
        if role == "y" and not problem.roles.targets:
            gaps = ", so it has no impact ratio. For a score, use --score or give its cutoff"
        return f"{name}, continuous{gaps}"
    known = counts.drop_nulls()
    sizes = _some([f"{value!r} ({n:,})" for value, n in known.iter_rows()])
    n_unknown = int(counts.filter(pl.col("value").is_null())["count"].sum())
    unknown = f"; unknown in {counted(n_unknown, 'row')}" if n_unknown else ""
    return f"{name}, with {known.height:,} {noun}: {sizes}{unknown}"


def _meaning(reading: PredictionColumn) -> str:
    if reading.kind == "decision" and reading.labels:
        by_truth = {matching(value, [False, True]): c for value, c in reading.labels.items()}
        meant, other = by_truth[True], by_truth[False]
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
    read = problem.table.schema
    if unused := [name for name in problem.table.header.names if name not in read]:
        yield "Left out", _names(unused, problem)


def _model(problem: Problem) -> str:
    recipe = problem.recipe
    if recipe == REGRESSOR:
        return "a regressor, whose gap is the Kolmogorov-Smirnov distance between groups"
    if recipe == ERASER:
        within = problem.criterion.by_class
        kind = "a linear eraser, " if problem.options.linear else "an eraser, "
        return kind + ("within each class of the target" if within else "over all rows")
    base = f", correcting {listing(problem.roles.base_score)}" if problem.roles.base_score else ""
    trees = " on boosted trees" * problem.options.trees
    return f"{recipe.noun}{trees}, under {problem.criterion.title}{base}"


def _columns_left_out(problem: Problem) -> dict[str, str]:
    """Why each column of the file that plays no part does not."""
    used = set(problem.roles.columns)
    reasons = {name: "not chosen" for name in problem.table.header.names if name not in used}
    reasons |= dict.fromkeys(problem.roles.subject, "it says whose row each is")
    if problem.roles.weight:
        reasons[problem.roles.weight] = "it says how much each row counts"
    return reasons | {found.column: found.reason for found in problem.screening.identifiers}


def _column_types(problem: Problem) -> dict[str, str]:
    schema = problem.table.schema
    return {name: TYPE_WORDS[kind_of(schema[name])] for name in problem.roles.features}


def _names(names: Iterable[str], problem: Problem) -> str:
    """List columns, with a whole array under its own name."""
    words = dict.fromkeys(names)
    for array, columns in problem.table.header.arrays.items():
        if all(column in words for column in columns):
            own = set(columns)
            words = {f"{array} ({len(own):,} columns)" if w in own else w: None for w in words}
    return _some(list(words))


def _some(words: Sequence[str]) -> str:
    if len(words) <= MOST_NAMES:
        return ", ".join(words)
    return f"{', '.join(words[: MOST_NAMES // 2])} and {len(words) - MOST_NAMES // 2:,} more"


def record_of(problem: Problem, out: Path) -> dict[str, Any]:
    """What it takes to redo a run, which each report, JSON file and model file keeps.

    These keys are part of the formats. Folders and addresses are no one else's business.
    """
    data, output = (as_word(path.name or ".") for path in (problem.table.path, out))
    points = problem.options.points and Path(problem.options.points).name
    options = replace(problem.options, scheduler=None, points=points)
    libraries = (f"{name} {version(name)}" for name in LIBRARIES)
    return {
        "version": version("invarep"),
        "command": ["invarep", problem.subcommand, data, *options.words(), "--out", output],
        "seed": options.seed,
        "sha256": problem.table.sha256(),
        "libraries": ", ".join([f"Python {platform.python_version()}", *libraries]),
    }


def as_word(path: str) -> str:
    """A path that no parser takes for an option."""
    return f"./{path}" if path.startswith("-") else path


def _columns_beside_an_array(problem: Problem) -> Iterator[str]:
    features, arrays = set(problem.roles.features), problem.table.header.arrays
    used = {name: own for name, own in arrays.items() if features.intersection(own)}
    if used and (others := sorted(features.difference(*used.values(), problem.roles.requested))):
        yield (
            f"Beside {listing(used)}, the features include {listing(others)}. If that is a label "
            f"or an id, pass it to --drop, or use --features {next(iter(used))!r}."
        )


def _attributes_under_other_names(problem: Problem) -> Iterator[str]:
    """An encoder is there to hide such columns, but a predictor would treat groups apart."""
    near = [proxy for proxy in problem.screening.proxies if proxy.strength >= STAND_IN]
    if near and not (problem.options.use_sensitive or problem.recipe.encodes):
        yield (
            f"{listing(proxy.column for proxy in near)} can nearly stand in for "
            f"{near[0].attribute!r}, so the model can in effect use the attribute. If it may not, "
            "pass such columns to --drop."
        )


def _missing_outcomes(problem: Problem) -> Iterator[str]:
    """An audit, a frontier and a classifier are given such rows, and say this themselves."""
    reasons = (f"with no {target.column!r}" for target in problem.roles.targets)
    if count := sum(problem.overview.left_out[reason] for reason in set(reasons)):
        yield (
            f"The fit leaves out {counted(count, 'row')} with no outcome. If outcomes are known "
            "only for those who were approved, they are selective: the model learns from those "
            "alone, and the groups may differ more among all applicants."
        )
