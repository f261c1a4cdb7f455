"""A file and the options, understood: what fit, frontier and audit all start from."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from invarep._errors import InputError, Parameter
from invarep._typing import Label
from invarep.cli.conditions import Condition
from invarep.cli.labels import classes_of, find_label, find_reference
from invarep.cli.options import DECLARED, Options
from invarep.cli.passes import Passes, read_options
from invarep.cli.readings import PredictionColumn, read_classes, read_numbers
from invarep.cli.recipe import (
    DEFAULT_CRITERION,
    Recipe,
    Task,
    check_targets,
    check_task,
    recipe_for,
)
from invarep.cli.roles import Roles
from invarep.cli.screening import repeating_key, screen_features
from invarep.cli.selection import subjects_of
from invarep.cli.sources import overview_of
from invarep.cli.terminal import Terminal
from invarep.criteria import criterion_named
from invarep.data.rows import Rows
from invarep.data.survey import Survey
from invarep.estimators.base import Estimator
from invarep.evaluation.audit.favorable import presumed_favorable
from invarep.evaluation.frontier.holdout import survey_of
from invarep.evaluation.leakage.screening import Screening
from invarep.fitting.classification.trees import lightgbm_classifier
from invarep.fitting.plan import survey_batch
from invarep.fitting.settings import Settings, draw_seed
from invarep.io import TableFile

MISSING_TARGET = "allow_missing_target"


class Problem:
    """Making one reads the file once, and refuses options that do not suit it."""

    def __init__(self, subcommand: str, path: Path, options: Options, terminal: Terminal) -> None:
        self.subcommand, self.path, self.options = subcommand, path, options
        self.criterion = criterion_named(options.criterion or DEFAULT_CRITERION)
        self._trees = lightgbm_classifier() if options.trees else None  # or refused at once
        terminal.progress(f"Reading {path.name}")
        file = TableFile(path, read_options(options))
        self.header = file.header
        self.roles = roles = Roles.of(subcommand, options, self.header)
        check_targets(subcommand, options, len(roles.targets))
        self.passes = Passes(file.table(roles.columns), terminal, options.scheduler is not None)
        self._look()
        check_task(options, self.task)
        if subcommand == "fit" and self._lacks_outcomes and not self.recipe.takes(MISSING_TARGET):
            self.roles = roles = roles.with_outcomes_needed()
            self._look()

        self.favorable = self._label("favorable", self._presumed_favorable())
        self.reference = find_reference(
            options.reference,
            self.overview,
            are_probabilities=bool(options.sensitive_probabilities),
        )
        self.readings = tuple(map(self._reading, roles.predictions))
        self.screening = Screening((), (), ())
        if not roles.is_audit:
            if not roles.subject and (key := repeating_key(self.survey().sample.rows, roles)):
                self.roles = replace(roles, subject=(key,)).without([key])
            self.screening = screen_features(
                self.survey().sample.rows,
                self.passes,
                self.roles,
                target_type="categorical" if self.classes else "auto",
                sensitive_type=_sensitive_type(options),
                random_state=options.seed,
            )
            self.roles = self.roles.without(found.column for found in self.screening.identifiers)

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

    def arguments(self) -> dict[str, Any]:
        """The options as Python arguments. One that was not given leaves Python's own default."""
        options = self.options
        given = options.given() | {
            "seed": options.seed,
            "favorable": self.favorable if self.roles.targets or options.favorable else None,
            "reference": self.reference,
            "sensitive_type": _sensitive_type(options),
            "base_score": list(self.roles.base_score) or None,
            "trees": self._trees,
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
        arguments |= {"target_type": self.options.target_type, MISSING_TARGET: self._lacks_outcomes}
        return chosen.kind(**{key: value for key, value in arguments.items() if chosen.takes(key)})

    def survey(self) -> Survey:
        """The first pass's survey, under the roles that the columns have been given since."""
        survey, sampled = self.overview.survey, self.overview.sampled
        rows = survey.sample.rows
        rows = replace(rows, X=pl.DataFrame([sampled[name] for name in self.roles.features]))
        if rows.subjects is None:
            rows = replace(rows, subjects=subjects_of(self.roles, sampled, rows.position_array()))
        return replace(survey, sample=replace(survey.sample, rows=rows))

    @property
    def _lacks_outcomes(self) -> bool:
        return bool(self.overview.survey.missing[0])

    def _look(self) -> None:
        survey = partial(_survey, self.subcommand, self.options)
        self.overview = overview_of(self.passes, self.roles, survey)
        self.overview.check()
        self.classes = classes_of(self.overview, self.roles)

    def _presumed_favorable(self) -> Label | None:
        if not self.classes:
            return None
        return self.classes[-1] if self.roles.targets else presumed_favorable(self.classes)

    def _label(self, option: str, default: Label | None = None) -> Label | None:
        text = getattr(self.options, option)
        return default if text is None else find_label(text, self.classes, Parameter(option))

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


def _survey(subcommand: str, options: Options, rows: Rows) -> Survey:
    """Survey a batch as the work that follows would, so that it need not."""
    shared: dict[str, Any] = {
        "seed": draw_seed(options.seed),
        "target_type": options.target_type,
        "sensitive_type": _sensitive_type(options),
    }
    if subcommand == "frontier":
        return survey_of(rows, **shared)
    return survey_batch(rows, Settings(**shared))


def _sensitive_type(options: Options) -> str | list[str]:
    types = options.sensitive_type or ["continuous" if options.sensitive_probabilities else "auto"]
    return types[0] if len(types) == 1 else list(types)
