"""A file and the user's choices, understood: what fit, frontier and audit all start from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add
from pathlib import Path
from typing import Any, Self

import polars as pl

from invarep._errors import InputError
from invarep._typing import Label
from invarep.cli.conditions import Condition
from invarep.cli.overview import Overview
from invarep.cli.passes import Passes, Work
from invarep.cli.readings import Reading, find_label, read_classes, read_numbers
from invarep.cli.recipe import Recipe, Task
from invarep.cli.roles import Choices, Roles
from invarep.data.groups import MAX_NUMERIC_LEVELS
from invarep.data.identifiers import Identifier, find_identifiers
from invarep.data.rows import Source
from invarep.estimators.base import Estimator
from invarep.evaluation.leakage.screening import Screening, screen
from invarep.io import Header, ReadOptions, open_table, read_header

FIRST_ROWS = 1_000
"""These many rows, in order, show a row number, which a sample's gaps would hide."""


@dataclass(frozen=True)
class Problem:
    path: Path
    header: Header
    passes: Passes
    roles: Roles
    recipe: Recipe
    overview: Overview
    screening: Screening | None = None  # an audit has no features to screen

    @classmethod
    def read(
        cls, path: Path, options: ReadOptions, choices: Choices, recipe: Recipe, work: Work
    ) -> Self:
        work.progress(f"Reading {path.name}")
        header = read_header(path, options)
        roles = Roles.of(choices, header)
        recipe.check_targets(len(roles.targets))
        options = replace(options, categorical=tuple(header.expand(options.categorical)))
        passes = Passes(open_table(path, options, only=roles.columns), work)
        look = partial(Overview.of, roles=roles, target_type=recipe.target_type, seed=recipe.seed)
        overview = reduce(add, passes.map("Counting", look))
        overview.check()
        problem = cls(path, header, passes, roles, recipe, overview)
        problem._check_classes()
        recipe.check_task(problem.task, roles.base_score)
        return problem if roles.is_audit else problem._screened()

    @property
    def task(self) -> Task:
        if len(self.roles.targets) != 1:
            return "several" if self.roles.targets else "none"
        return "numbers" if self.class_counts is None else "classes"

    @cached_property
    def class_counts(self) -> pl.DataFrame | None:
        y = self.overview.sample.y
        return self.overview.counts("y", y.columns[0]) if y is not None and y.width == 1 else None

    @property
    def classes(self) -> list[Label]:
        return [] if self.class_counts is None else self.class_counts["value"].to_list()

    @property
    def sampled_target(self) -> pl.Series:
        assert self.overview.sample.y is not None
        return self.overview.sample.y.to_series()

    @cached_property
    def favorable(self) -> Label | None:
        if self.recipe.favorable is not None:
            return find_label(self.recipe.favorable, self.classes, "--favorable")
        return self.classes[-1] if self.classes else None

    @cached_property
    def readings(self) -> tuple[Reading, ...]:
        """How each of the other models' columns is read."""
        return tuple(map(self._reading, self.roles.predictions))

    @property
    def columns_left_out(self) -> dict[str, str]:
        """Why each column of the file that plays no part does not."""
        used = set(self.roles.columns)
        reasons = {name: "not chosen" for name in self.header.names if name not in used}
        return reasons | {found.column: found.reason for found in self.identifiers}

    @property
    def identifiers(self) -> Sequence[Identifier]:
        return self.screening.identifiers if self.screening else ()

    def estimator(self) -> Estimator[Any]:
        return self.recipe.estimator(self.task, self.favorable, self.roles.base_score)

    def source(self) -> Source:
        return self.passes.source(self.roles)

    def _check_classes(self) -> None:
        n_classes, n_rows = len(self.classes), self.overview.rows_used
        if n_classes == 1:
            raise InputError(
                f"The target {str(self.roles.targets[0])!r} is {self.classes[0]!r} in every row "
                "used, so there is nothing to predict. Check --target and --groups."
            )
        if n_classes > max(MAX_NUMERIC_LEVELS, n_rows / 2):
            raise InputError(
                f"The target {str(self.roles.targets[0])!r} has {n_classes:,} classes in "
                f"{n_rows:,} rows, too many to learn. Check --target, or merge rare classes."
            )

    def _reading(self, condition: Condition) -> Reading:
        values, sample = self.overview.values[condition], self.overview.sample
        if self.task == "numbers":
            return read_numbers(condition, values)
        if self.task != "classes":
            raise InputError("--compare needs exactly one target. Name one, or leave it out.")
        assert isinstance(sample.X, pl.DataFrame)
        means = self.recipe.true_means
        return read_classes(
            condition,
            values,
            target=self.roles.targets[0],
            classes=self.classes,
            sample=(sample.X, self.sampled_target),
            true_means=None if means is None else find_label(means, self.classes, "--true-means"),
        )

    def _screened(self) -> Self:
        """Leave out the identifiers, and look for give-aways and proxies."""
        sample, features = self.overview.sample, self.roles.features
        assert isinstance(sample.X, pl.DataFrame)
        first = next(self.passes.frames("Screening", features)).head(FIRST_ROWS)
        counters = pl.DataFrame([column for column in first if _counts_rows(column)])
        screening = screen(
            pl.DataFrame([sample.X[name] for name in features]),
            sample.y if len(self.roles.targets) == 1 else None,
            sensitive_features=sample.s,
            target_type="categorical" if self.classes else "auto",
            random_state=self.recipe.seed,
        )
        found = {i.column: i for i in (*screening.identifiers, *find_identifiers(counters))}
        found = {name: i for name, i in found.items() if name not in self.roles.requested}
        screening = Screening(
            tuple(found.values()),
            tuple(g for g in screening.giveaways if g.column not in found),
            tuple(p for p in screening.proxies if p.column not in found),
        )
        return replace(self, roles=self.roles.without(found), screening=screening)


def _counts_rows(column: pl.Series) -> bool:
    return column.dtype.is_integer() and bool((column.diff() == 1).all())
