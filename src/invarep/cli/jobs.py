"""From a problem to a model file, a frontier or an audit."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from invarep._errors import InputError
from invarep._typing import Array
from invarep.cli.problem import Problem
from invarep.estimators.base import Estimator, fit_source
from invarep.evaluation.audit.audit import audit
from invarep.evaluation.audit.result import Audit
from invarep.evaluation.frontier.tracer import trace
from invarep.evaluation.frontier.tradeoff import Tradeoff
from invarep.storage import write_model


def fit_and_save(problem: Problem, path: Path) -> Estimator[Any]:
    estimator = fit_source(problem.estimator(), problem.source())
    extras = {  # part of the model file's format
        "reader": problem.passes.table.hints,
        "target": [str(target) for target in problem.roles.targets],
        "sensitive": [str(attribute) for attribute in problem.roles.attributes],
    }
    write_model(estimator, path, extras)
    return estimator


def trace_problem(problem: Problem) -> Tradeoff:
    tradeoff, _ = trace(
        problem.estimator(),
        problem.source(),
        compare=partial(_compared, problem) if problem.readings else None,
        random_state=problem.recipe.seed,
        progress=partial(problem.passes.work.progress, "Tracing"),
    )
    return tradeoff


def audit_problem(problem: Problem) -> Audit:
    (reading,), recipe = problem.readings, problem.recipe
    if reading.kind == "score":
        values = problem.overview.values[reading.condition].sort()
        example = f"{reading.name}>={values[len(values) // 2]:.4g}"
        raise InputError(
            f"Column {reading.name!r} holds scores, not the target's classes. "
            f"Give the cutoff, as in --prediction {example!r}."
        )
    frame = pl.concat(_without_features(problem, "Reading predictions"))
    rows = problem.roles.rows(frame, with_predictions=True)
    problem.passes.work.progress("Measuring")
    return audit(
        rows.y,
        reading.apply(frame),
        sensitive_features=rows.s,
        criterion=recipe.criterion,
        favorable_label=problem.favorable,
        min_group_size=recipe.min_group_size,
        target_type="categorical" if problem.classes else "continuous",
        balanced=recipe.balanced,
        random_state=recipe.seed,
    )


def _compared(problem: Problem, positions: Array) -> dict[str, pl.Series]:
    """Return the other models' predictions at these ascending positions among the used rows."""
    parts, start = [], 0
    for frame in _without_features(problem, "Reading the compared models"):
        low, high = np.searchsorted(positions, [start, start + frame.height])
        parts.append(frame[positions[low:high] - start])
        start += frame.height
    held_out = pl.concat(parts)
    return {reading.name: reading.apply(held_out) for reading in problem.readings}


def _without_features(problem: Problem, stage: str) -> Iterator[pl.DataFrame]:
    roles = problem.roles
    columns = list(dict.fromkeys(condition.column for condition in roles.conditions))
    return (roles.select(frame)[0] for frame in problem.passes.frames(stage, columns))
