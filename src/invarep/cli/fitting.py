"""`fit`, and what `frontier` shares with it: the choice of the model and of its features."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from invarep._display import ratio_text
from invarep._errors import InputError, counted, listing
from invarep._files import write_together, write_whole
from invarep.cli.description import describe, record_of
from invarep.cli.options import DECLARED, Options, flag_of
from invarep.cli.passes import Passes, open_file
from invarep.cli.problem import Problem, problem_of
from invarep.cli.roles import Roles, remaining
from invarep.cli.terminal import Terminal
from invarep.criteria import criterion_named
from invarep.data.rows import Survey
from invarep.data.subjects import find_keys
from invarep.estimators.base import Estimator, fit_source, fitter_of, model_of
from invarep.estimators.storage import estimator_named, model_bytes
from invarep.fit.trees import lightgbm_classifier
from invarep.io import check_table_path, check_writable, table_bytes
from invarep.models.encoders import Encoding
from invarep.models.leakage import NOT_MEASURED, best_figures, certificate_sentence
from invarep.probing.screening import Screening, screen

RATE_ROWS = 10_000
"""Enough to give a share to the nearest per cent."""

STAND_IN = 0.8
"""The strength of a proxy, here an AUC of 0.9, from which it is nearly the attribute itself. That
is a mean over the groups, so a column that names most of them outright may score no more."""


class Recipe(NamedTuple):
    estimator: str
    noun: str
    flag: str = ""  # that chooses it; without one, the target decides

    def takes(self, argument: str) -> bool:
        return argument in signature(estimator_named(self.estimator)).parameters

    def made(self, arguments: dict[str, Any]) -> Estimator[Any]:
        taken = {name: value for name, value in arguments.items() if self.takes(name)}
        taken |= {"estimator": lightgbm_classifier()} if "estimator" in taken else {}
        return estimator_named(self.estimator)(**taken)


RECIPES = CLASSIFIER, REGRESSOR, SCORECARD, ENCODER, CLOSED_FORM, ERASER = (
    Recipe("FairClassifier", "a classifier"),
    Recipe("FairRegressor", "a regressor"),
    Recipe("FairScorecard", "a scorecard", "--scorecard"),
    Recipe("InvariantEncoder", "an encoder", "--encoder"),
    Recipe("KernelEncoder", "the closed-form encoder", "--closed-form"),
    Recipe("ConceptEraser", "an eraser", "--eraser"),
)


def recipe_for(options: Options, has_classes: bool) -> Recipe:
    """Choose the model, and refuse any option that it would ignore."""
    flagged = [recipe for recipe in RECIPES if recipe.flag in map(flag_of, options.given())]
    chosen = flagged[-1] if flagged else CLASSIFIER if has_classes else REGRESSOR
    for name in options.given():
        if (argument := DECLARED[name].argument) and not chosen.takes(argument):
            other = next(recipe for recipe in RECIPES if recipe.takes(argument))
            way = f"add {other.flag}" if other.flag else f"do without {chosen.flag}"
            if other.flag and chosen.flag:
                way = f"pass {other.flag} in place of {chosen.flag}"
            raise InputError(
                f"{flag_of(name)} is for {other.noun}, not for {chosen.noun}. "
                f"Leave it out, or {way}."
            )
    if options.eraser and options.linear and options.max_leakage is not None:
        raise InputError("A linear eraser keeps no --max-leakage. Leave out that, or --linear.")
    return chosen


def prepare(
    data: Path, options: Options, terminal: Terminal, survey: Callable[..., Survey] = Survey.of
) -> tuple[Problem, Estimator[Any]]:
    """Open the file, give its columns their roles, and make the estimator that is asked for."""
    recipe = recipe_for(options, has_classes=True)
    fitter_of(recipe.made(options.arguments()))  # which checks them, before any long reading
    file = open_file(data, options, terminal)
    if not options.target and recipe not in (ENCODER, ERASER):
        raise InputError(
            "There is no --target. Name the column of true outcomes, which all but --encoder and "
            "--eraser need."
        )
    roles = Roles(options, file.header)
    passes = Passes(roles.table(file), terminal, options.scheduler)
    problem = problem_of(passes, roles, survey)
    recipe = recipe_for(options, bool(problem.classes))
    lacks_outcomes = bool(problem.overview.survey.missing[0])
    if lacks_outcomes and options.command == "fit" and not recipe.takes("allow_missing_target"):
        roles.needed.insert(0, roles.targets[0].column)
        problem = problem_of(passes, roles, survey)
    categorical = [c for c in file.header.expand(options.categorical) if c in roles.features]
    screening = _screening(problem, categorical)
    roles.features = remaining(roles.features, {found.column for found in screening.identifiers})
    more = {
        "categorical_features": [name for name in categorical if name in roles.features] or None,
        "target_type": options.target_type,
        "allow_missing_target": lacks_outcomes,
    }
    return replace(problem, screening=screening), recipe.made(problem.arguments() | more)


def _screening(problem: Problem, categorical: list[str]) -> Screening:
    """Find the identifiers, and the other features that give the target or the groups away."""
    roles, rows, options = problem.roles, problem.survey().sample.rows, problem.options
    keys = set(find_keys(rows).values()) - set(categorical)  # which the fit will ignore
    columns = [problem.overview.sample.X[name] for name in roles.features]
    X = pl.DataFrame([column for column in columns if column.name not in keys] or columns)
    types, n_rows = (options.target_type, options.sensitive_types), problem.passes.table.n_rows
    return screen(replace(rows, X=X), *types, options.seed, roles.named, n_rows)


def describe_fit(problem: Problem, compared: Iterable[object] = ()) -> None:
    """Say what will be fitted, and warn of what its user may have overlooked."""
    options, base_score = problem.options, problem.roles.base_score
    recipe = recipe_for(options, bool(problem.classes))
    criterion = criterion_named(options.criterion)
    if recipe == REGRESSOR:
        model = "a regressor, whose gap is the Kolmogorov-Smirnov distance between groups"
    elif recipe == ERASER:
        model = "a linear eraser, " if options.linear else "an eraser, "
        model += "within each class of the target" if criterion.by_class else "over all rows"
    else:
        model = f"{recipe.noun}{' on boosted trees' * options.trees}, under {criterion.title}"
        model += f", correcting {listing(base_score)}" if base_score else ""
    describe(problem, compared, model)
    for caveat in _caveats(problem):
        problem.passes.terminal.warn(caveat)


def _caveats(problem: Problem) -> Iterator[str]:
    options, roles, left_out = problem.options, problem.roles, problem.overview.left_out
    # A frontier and a classifier are given such rows, and say this themselves.
    if count := sum(left_out[f"with no {name!r}"] for name in {c.column for c in roles.targets}):
        yield (
            f"The fit leaves out {counted(count, 'row')} with no outcome. If outcomes are known "
            "only for those who were approved, they are selective: the model learns from those "
            "alone, and the groups may differ more among all applicants."
        )
    features, arrays = set(roles.features), problem.passes.table.header.arrays
    used = {name: own for name, own in arrays.items() if features.intersection(own)}
    if used and (others := features.difference(*used.values(), roles.named)):
        yield (
            f"Beside {listing(used)}, the features include {listing(sorted(others))}. If that is a "
            f"label or an id, pass it to --drop, or use --features {next(iter(used))!r}."
        )
    # An encoder is there to hide such columns, but a predictor would treat groups apart.
    near = [proxy for proxy in problem.screening.proxies if proxy.strength >= STAND_IN]
    if near and not (options.use_sensitive or options.encodes):
        yield (
            f"{listing(proxy.column for proxy in near)} can nearly stand in for "
            f"{near[0].attribute!r}, so the model can in effect use the attribute. If it may not, "
            "pass such columns to --drop."
        )


def run_fit(data: Path, out: Path, options: Options, terminal: Terminal) -> None:
    """Fit on all rows, and save the model."""
    check_writable(out, data)
    if points := Path(options.points) if options.points else None:
        check_writable(points, data)
        check_table_path(points)
        if points.resolve() == out.resolve():
            raise InputError("--points and --out name the same file. Give each its own.")
    problem, estimator = prepare(data, options, terminal)
    describe_fit(problem)
    fit_source(estimator, problem.source(), problem.survey())
    table = problem.passes.table
    extras = {  # part of the model file's format
        "reader": table.hints,
        "target": [str(target) for target in problem.roles.targets],
        "sensitive": [str(attribute) for attribute in problem.roles.attributes],
        "arrays": {name: len(columns) for name, columns in table.header.arrays.items()},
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
    if estimator.weight_type_ and options.weight_type == "auto":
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
    if model.ratio is not None:
        gap += f", and its lowest impact ratio {ratio_text(model.ratio)}"
    return f"{gap}. It predicts {problem.favorable!r} for about {rate:.0%} of them."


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
