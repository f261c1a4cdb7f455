"""From an opened file and the options to roles for its columns, and to the model to fit."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from inspect import signature
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import polars as pl

import invarep
from invarep._errors import Argument, InputError
from invarep._typing import Label
from invarep.cli.conditions import Condition
from invarep.cli.labels import (
    PredictionColumn,
    classes_of,
    find_label,
    find_reference,
    read_classes,
    read_numbers,
)
from invarep.cli.options import DECLARED, Options, flag_of
from invarep.cli.passes import Overview, Passes, overview_of, source_of
from invarep.cli.roles import Roles
from invarep.cli.terminal import Terminal
from invarep.criteria import Criterion, criterion_named
from invarep.data.groups import favorable_index
from invarep.data.rows import Rows, Source, Survey
from invarep.data.schema import Kind
from invarep.data.subjects import find_keys
from invarep.estimators.base import Estimator
from invarep.fit.plan import survey_batch
from invarep.fit.settings import draw_seed
from invarep.fit.trees import lightgbm_classifier
from invarep.frontier.holdout import survey_of
from invarep.io import Table, TableFile
from invarep.probing.screening import FEWEST_KEYS, Identifier, Screening, screen

Task: TypeAlias = Literal["classes", "numbers", "several", "none"]
"""What the target is."""

DEFAULT_CRITERION = "demographic_parity"
MISSING_TARGET = "allow_missing_target"
NOT_SCREENED = Screening((), (), ())

_NO_CLASSES = {
    "numbers": "the target is continuous. Leave it out, make the target a condition, "
    "or pass --target-type categorical",
    "several": "there are several targets. Leave it out, or name one",
    "none": "there is no target. Leave it out, or pass --target",
}


class Recipe(NamedTuple):
    estimator: str  # its name in the package
    noun: str
    chosen_by: str | None = None  # the flag; without one, the target decides
    encodes: bool = False
    needs_target: bool = True

    @property
    def kind(self) -> Any:
        return getattr(invarep, self.estimator)

    def takes(self, argument: str) -> bool:
        return argument in signature(self.kind).parameters


CLASSIFIER = Recipe("FairClassifier", "a classifier")
REGRESSOR = Recipe("FairRegressor", "a regressor")
SCORECARD = Recipe("FairScorecard", "a scorecard", "scorecard")
ENCODER = Recipe("InvariantEncoder", "an encoder", "encoder", encodes=True, needs_target=False)
CLOSED_FORM = Recipe("KernelEncoder", "the closed-form encoder", "closed_form", encodes=True)
ERASER = Recipe("ConceptEraser", "an eraser", "eraser", encodes=True, needs_target=False)
RECIPES = (CLASSIFIER, REGRESSOR, SCORECARD, ENCODER, CLOSED_FORM, ERASER)


def recipe_for(options: Options, task: Task = "classes") -> Recipe:
    """Choose the model, and refuse any option that it would ignore."""
    flagged = [r for r in RECIPES if r.chosen_by and getattr(options, r.chosen_by)]
    recipe = flagged[-1] if flagged else CLASSIFIER if task == "classes" else REGRESSOR
    for name in _demands(options):
        if (argument := DECLARED[name].argument) and not recipe.takes(argument):
            other = next(r for r in RECIPES if r.takes(argument))
            raise InputError(
                f"{flag_of(name)} is for {other.noun}, not for {recipe.noun}. "
                f"Leave it out, or {_way_to(other, recipe)}."
            )
    if recipe == ERASER and options.linear and options.max_leakage is not None:
        raise InputError("A linear eraser keeps no --max-leakage. Leave out that, or --linear.")
    return recipe


def check_targets(subcommand: str, options: Options, count: int) -> None:
    recipe = None if subcommand == "audit" else recipe_for(options)
    if count == 0 and recipe and recipe.needs_target:
        raise InputError(
            "There is no --target. Name the column of true outcomes, which all but --encoder and "
            "--eraser need."
        )
    if count > 1 and not (recipe and recipe.encodes):
        remedy = ", or pass --encoder" if recipe else ""
        raise InputError(f"There are {count} targets. Name one{remedy}.")


def check_task(options: Options, task: Task) -> None:
    """Refuse the options that need a target of classes, if it is not one."""
    for name in _demands(options):
        if name == "min_ratio" and task == "none":
            continue  # an audit of a score alone compares the shares above its median
        own = "none" if name in ("balanced", "true_means") and not options.target else task
        if DECLARED[name].needs_classes and own != "classes":
            raise InputError(f"{flag_of(name)} needs a target of classes, but {_NO_CLASSES[own]}.")


def _demands(options: Options) -> list[str]:
    """The options that were given, but for the criterion that suits every model and target."""
    given = options.given().items()
    return [name for name, value in given if (name, value) != ("criterion", DEFAULT_CRITERION)]


def _way_to(wanted: Recipe, chosen: Recipe) -> str:
    if wanted.chosen_by and chosen.chosen_by:
        return f"pass {flag_of(wanted.chosen_by)} in place of {flag_of(chosen.chosen_by)}"
    if wanted.chosen_by:
        return f"add {flag_of(wanted.chosen_by)}"
    return f"do without {flag_of(chosen.chosen_by)}" if chosen.chosen_by else "change --target-type"


def give_roles(subcommand: str, file: TableFile, options: Options, terminal: Terminal) -> "Problem":
    """Survey the file, and refuse options that do not suit it."""
    roles = Roles.of(subcommand, options, file.header)
    check_targets(subcommand, options, len(roles.targets))
    coded = {*roles.features, *(attribute.column for attribute in roles.attributes)}
    kinds: dict[str, Kind] = dict.fromkeys(coded.intersection(file.header.categorical), "category")
    passes = Passes(file.table(roles.columns, kinds), terminal, options.scheduler is not None)
    problem = _surveyed(subcommand, options, passes, roles)
    if subcommand == "fit" and problem.lacks_outcomes and not problem.recipe.takes(MISSING_TARGET):
        problem = _surveyed(subcommand, options, passes, roles.with_outcomes_needed())
    return problem if roles.is_audit else _screened(problem)


@dataclass(frozen=True)
class Problem:
    """A file and the options, understood: what fit, frontier and audit all start from."""

    subcommand: str
    options: Options
    passes: Passes
    roles: Roles
    overview: Overview
    classes: list[Label]
    screening: Screening = NOT_SCREENED

    @property
    def table(self) -> Table:
        return self.passes.table

    @property
    def criterion(self) -> Criterion:
        return criterion_named(self.options.criterion or DEFAULT_CRITERION)

    @cached_property
    def favorable(self) -> Label | None:
        """The good outcome, as the library will find it."""
        if not self.classes:
            return None
        name = str(self.roles.outcomes[0])
        index = favorable_index(self.classes, self._label("favorable"), name)
        return None if index is None else self.classes[index]

    @cached_property
    def readings(self) -> tuple[PredictionColumn, ...]:
        """How each other model's column is read."""
        return tuple(map(self._reading, self.roles.predictions))

    @property
    def task(self) -> Task:
        if len(self.roles.outcomes) != 1:
            return "several" if self.roles.outcomes else "none"
        return "classes" if self.classes else "numbers"

    @property
    def recipe(self) -> Recipe:
        return recipe_for(self.options, self.task)

    @property
    def uses_the_favourable(self) -> bool:
        return self.subcommand != "fit" or not self.recipe.encodes or self.criterion.by_class

    @property
    def categorical(self) -> list[str]:
        """The features that the user has declared so."""
        declared = self.table.header.expand(self.options.categorical)
        return [name for name in declared if name in self.roles.features]

    def arguments(self) -> dict[str, Any]:
        """The options as Python arguments. One that was not given leaves Python's own default."""
        options = self.options
        given = options.given() | {
            "seed": options.seed,
            "favorable": self._label("favorable"),
            "reference": find_reference(
                options.reference,
                self.overview,
                are_probabilities=bool(options.sensitive_probabilities),
            ),
            "sensitive_type": _sensitive_type(options),
            "base_score": list(self.roles.base_score) or None,
            "trees": lightgbm_classifier() if options.trees else None,
            "increasing": dict(self.roles.directions) or None,
            "decreasing": None,
        }
        return {
            declared.argument: declared.means if value is True and not declared.metavar else value
            for name, value in given.items()
            if (declared := DECLARED[name]).argument and value is not None
        }

    def estimator(self) -> Estimator[Any]:
        chosen, arguments = self.recipe, self.arguments()
        arguments["categorical_features"] = self.categorical or None
        arguments |= {"target_type": self.options.target_type, MISSING_TARGET: self.lacks_outcomes}
        return chosen.kind(**{key: value for key, value in arguments.items() if chosen.takes(key)})

    def source(self) -> Source:
        return source_of(self.passes, self.roles)

    def survey(self) -> Survey:
        """The first pass's survey, with only the features in X."""
        survey, sampled = self.overview.survey, self.overview.sampled
        rows = survey.sample.rows
        rows = replace(rows, X=pl.DataFrame([sampled[name] for name in self.roles.features]))
        return replace(survey, sample=replace(survey.sample, rows=rows))

    @property
    def lacks_outcomes(self) -> bool:
        return bool(self.overview.survey.missing[0])

    def _label(self, option: str) -> Label | None:
        text = getattr(self.options, option)
        return None if text is None else find_label(text, self.classes, Argument(option))

    def _reading(self, condition: Condition) -> PredictionColumn:
        values, y = self.overview.values[condition], self.overview.sample.y
        if self.task == "numbers":
            return read_numbers(condition, values)
        if self.task != "classes" or y is None:
            raise InputError("--compare needs exactly one target. Name one, or leave it out.")
        if not self.roles.targets:  # its own values are the classes
            return PredictionColumn(str(condition), condition, "labels")
        return read_classes(
            condition,
            values,
            target=self.roles.targets[0],
            classes=self.classes,
            sample=(self.overview.sampled, y.to_series()),
            true_means=self._label("true_means"),
            favorable=self.favorable,
        )


def _surveyed(subcommand: str, options: Options, passes: Passes, roles: Roles) -> Problem:
    overview = overview_of(passes, roles, partial(_survey, subcommand, options))
    overview.check()
    classes = classes_of(overview, roles, options.favorable)
    problem = Problem(subcommand, options, passes, roles, overview, classes)
    check_task(options, problem.task)
    return problem


def _screened(problem: Problem) -> Problem:
    """Leave out the identifiers, and note the features that give the target or the groups away."""
    roles, rows, options = problem.roles, problem.survey().sample.rows, problem.options
    keys = set(find_keys(rows).values()) - set(problem.categorical)  # which the fit will ignore
    columns = [problem.overview.sampled[name] for name in roles.features]
    counters = [
        Identifier(column.name, "it numbers the rows")
        for column in columns
        if _counts_rows(column, problem.overview.rows_read)
    ]
    X = pl.DataFrame([column for column in columns if column.name not in keys] or columns)
    target_type: Any = options.target_type
    screening = screen(replace(rows, X=X), target_type, _sensitive_type(options), options.seed)
    found = {i.column: i for i in (*screening.identifiers, *counters)}
    found = {name: i for name, i in found.items() if name not in roles.requested}
    screening = Screening(
        tuple(found.values()),
        tuple(giveaway for giveaway in screening.giveaways if giveaway.column not in found),
        tuple(proxy for proxy in screening.proxies if proxy.column not in found),
    )
    return replace(problem, roles=roles.without(found), screening=screening)


def _counts_rows(sampled: pl.Series, n_rows: int) -> bool:
    """Tell a row number in a sample, whose gaps would hide it from `screen`."""
    if not sampled.dtype.is_integer() or len(sampled) < FEWEST_KEYS:
        return False
    steps = np.diff(sampled.cast(pl.Float64).to_numpy())
    return bool((steps > 0).all() and steps.sum() < n_rows)


def _survey(subcommand: str, options: Options, rows: Rows) -> Survey:
    """Survey a batch as the work that follows would, so that it need not."""
    shared: dict[str, Any] = {
        "seed": draw_seed(options.seed),
        "target_type": options.target_type,
        "sensitive_type": _sensitive_type(options),
    }
    if subcommand == "frontier":
        return survey_of(rows, **shared)
    return survey_batch(rows, **shared)


def _sensitive_type(options: Options) -> Any:
    """One type for all attributes, or a list of one for each. `Options` has checked them."""
    types = options.sensitive_type or ["continuous" if options.sensitive_probabilities else "auto"]
    return types[0] if len(types) == 1 else list(types)
