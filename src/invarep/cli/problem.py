"""A file and the options, understood: what fit, frontier and audit all start from."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from invarep._errors import InputError, Parameter
from invarep._typing import Label
from invarep.cli import recipe
from invarep.cli.conditions import Condition
from invarep.cli.options import DECLARED, Options
from invarep.cli.passes import Passes, read_options
from invarep.cli.readings import PredictionColumn, find_label, read_classes, read_numbers
from invarep.cli.roles import Roles
from invarep.cli.sources import overview_of
from invarep.cli.terminal import Terminal
from invarep.criteria import criterion_named
from invarep.data.groups import MAX_NUMERIC_LEVELS
from invarep.data.identifiers import find_identifiers
from invarep.data.rows import Rows
from invarep.data.survey import Survey
from invarep.estimators.base import Estimator
from invarep.evaluation.leakage.screening import Screening, screen
from invarep.fitting.plan import survey_batch
from invarep.fitting.settings import Settings, draw_seed
from invarep.io import open_table, read_header

FIRST_ROWS = 1_000
"""These many rows, in order, show a row number, which a sample's gaps would hide."""


def _survey_for_fit(rows: Rows, **settings: Any) -> Survey:
    return survey_batch(rows, Settings(**settings))


class Problem:
    """Making one reads the file once, and refuses options that do not suit it.

    `survey_of(rows, seed=, target_type=)` is the survey that the work after it starts from.
    """

    def __init__(
        self,
        path: Path,
        options: Options,
        terminal: Terminal,
        survey_of: Callable[..., Survey] = _survey_for_fit,
    ) -> None:
        self.path, self.options = path, options
        criterion_named(options.criterion)
        reading = read_options(options)
        terminal.progress(f"Reading {path.name}")
        self.header = read_header(path, reading)
        self.roles = Roles.of(options, self.header)
        recipe.check_targets(options, len(self.roles.targets))
        reading = replace(reading, categorical=tuple(self.header.expand(options.categorical)))
        table = open_table(path, reading, only=self.roles.columns)
        self.passes = Passes(table, terminal, options.scheduler is not None)
        survey_of = partial(
            survey_of, seed=draw_seed(options.seed), target_type=options.target_type
        )
        self.overview = overview_of(self.passes, self.roles, survey_of)
        self.overview.check()
        self.classes = self._classes()
        recipe.check_task(options, self.task)
        self.favorable = self._label("favorable", self.classes[-1] if self.classes else None)
        self.readings = tuple(map(self._reading, self.roles.predictions))
        self.screening = Screening((), (), ()) if self.roles.is_audit else self._screening()
        self.roles = self.roles.without(found.column for found in self.screening.identifiers)

    @property
    def task(self) -> recipe.Task:
        if len(self.roles.targets) != 1:
            return "several" if self.roles.targets else "none"
        return "classes" if self.classes else "numbers"

    def arguments(self) -> dict[str, Any]:
        """The options as Python arguments. One that was not given leaves Python's own default."""
        given = self.options.given() | {"seed": self.options.seed}
        given |= {
            "favorable": self.favorable,
            "balanced": "balanced" if self.options.balanced else None,
            "base_score": list(self.roles.base_score) or None,
        }
        named = ((DECLARED[name].argument, value) for name, value in given.items())
        return {argument: value for argument, value in named if argument and value is not None}

    def estimator(self) -> Estimator[Any]:
        chosen, arguments = recipe.recipe_for(self.options, self.task), self.arguments()
        if chosen.takes("target_type"):
            arguments["target_type"] = self.options.target_type
        return chosen.kind(**arguments)

    def survey(self) -> Survey:
        """The first pass's survey, without the columns that are no features."""
        survey, sampled = self.overview.survey, self.overview.sampled
        X = pl.DataFrame([sampled[name] for name in self.roles.features])
        return replace(survey, sample=replace(survey.sample, rows=replace(survey.sample.rows, X=X)))

    def _classes(self) -> list[Label]:
        y, n_rows = self.overview.sample.y, self.overview.rows_used
        if y is None or y.width > 1 or (counts := self.overview.counts("y", y.columns[0])) is None:
            return []
        classes, target = counts["value"].to_list(), str(self.roles.targets[0])
        if len(classes) == 1:
            raise InputError(
                f"The target {target!r} is {classes[0]!r} in every row used, so there is nothing "
                "to predict. Check --target and --groups."
            )
        if len(classes) > max(MAX_NUMERIC_LEVELS, n_rows / 2):
            raise InputError(
                f"The target {target!r} has {len(classes):,} classes in {n_rows:,} rows, too many "
                "to learn. Check --target, or merge rare classes."
            )
        return classes

    def _label(self, option: str, default: Label | None = None) -> Label | None:
        text = getattr(self.options, option)
        return default if text is None else find_label(text, self.classes, Parameter(option))

    def _reading(self, condition: Condition) -> PredictionColumn:
        values, y = self.overview.values[condition], self.overview.sample.y
        if self.task == "numbers":
            return read_numbers(condition, values)
        if self.task != "classes" or y is None:
            raise InputError("--compare needs exactly one target. Name one, or leave it out.")
        return read_classes(
            condition,
            values,
            target=self.roles.targets[0],
            classes=self.classes,
            sample=(self.overview.sampled, y.to_series()),
            true_means=self._label("true_means"),
        )

    def _screening(self) -> Screening:
        """Look for identifiers, give-aways and proxies."""
        sample, roles = self.survey().sample.rows, self.roles
        first = next(self.passes.frames("Screening", roles.features)).head(FIRST_ROWS)
        counters = pl.DataFrame([column for column in first if _counts_rows(column)])
        screening = screen(
            sample.X,
            sample.y if len(roles.targets) == 1 else None,
            sensitive_features=sample.s,
            target_type="categorical" if self.classes else "auto",
            random_state=self.options.seed,
        )
        found = {i.column: i for i in (*screening.identifiers, *find_identifiers(counters))}
        found = {name: i for name, i in found.items() if name not in roles.requested}
        return Screening(
            tuple(found.values()),
            tuple(g for g in screening.giveaways if g.column not in found),
            tuple(p for p in screening.proxies if p.column not in found),
        )


def _counts_rows(column: pl.Series) -> bool:
    return column.dtype.is_integer() and bool((column.diff() == 1).all())
