"""A file and the options, understood: what fit, frontier and audit all start from."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import accumulate
from operator import add
from typing import Any, Self

import numpy as np
import polars as pl

from invarep._errors import CLASSES, InputError, listing, suggestion
from invarep._typing import Array, Label
from invarep.cli.conditions import Condition, matching
from invarep.cli.options import DECLARED, Options, flag_of
from invarep.cli.passes import Passes
from invarep.cli.roles import Roles
from invarep.data.groups import MAX_NUMERIC_LEVELS, favorable_index
from invarep.data.rows import Batches, Rows, Source, Survey
from invarep.fit.settings import draw_seed
from invarep.io.cells import fold_name
from invarep.probing.screening import Screening

MOST_VALUES = CLASSES.most + 1
"""Enough of a column's different values to show that they are not class labels."""

NOT_SCREENED = Screening((), (), ())


@dataclass(frozen=True)
class Overview:
    """What the first pass gathers. That of one batch adds to that of the next."""

    lengths: tuple[int, ...]  # the rows of each batch that take part
    left_out: Counter[str]  # reason: rows
    values: Mapping[Condition, pl.Series]  # different ones; those that it lists are always kept
    survey: Survey  # with other models' columns in X
    test_rows: Array  # positions among the rows that take part

    @classmethod
    def of(
        cls, roles: Roles, survey_of: Callable[[Rows], Survey], frame: pl.DataFrame, start: int
    ) -> Self:
        """Look at one batch, before which `start` rows took part."""
        selected, left_out = roles.select(frame)
        values = {c: _some_values(c, frame[c.column]) for c in roles.conditions}
        survey = survey_of(roles.rows(selected, start, with_predictions=True))
        tested = np.array(_marked(roles.test[0], selected) if roles.test else [], np.int64)
        return cls((selected.height,), left_out, values, survey, start + tested)

    def __add__(self, other: Self) -> "Overview":
        return Overview(
            self.lengths + other.lengths,
            self.left_out + other.left_out,
            {c: _some_values(c, pl.concat([v, other.values[c]])) for c, v in self.values.items()},
            self.survey + other.survey,
            np.concatenate([self.test_rows, other.test_rows]),
        )

    @property
    def n_rows(self) -> int:
        return sum(self.lengths)

    @property
    def reasons(self) -> str:
        """Why rows were left out: "3 with no 'sex', 12 outside race=A,B"."""
        return ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())

    @property
    def sample(self) -> Any:
        """Rows whose X is a frame."""
        return self.survey.sample.rows

    def counts(self, role: str, name: str) -> dict[Any, int]:
        """The rows with each value of a column of "y" or "s", sorted. A continuous one has none."""
        if (key := f"{role}:{name}") not in self.survey.counts.columns:
            return {}
        both = pl.DataFrame({"value": self.survey.counts[key], "n": self.survey.counts["count"]})
        return dict(both.group_by("value").sum().sort("value", nulls_last=True).rows())

    def levels(self, role: str, name: str) -> list[Label]:
        return [value for value in self.counts(role, name) if value is not None]


def _marked(test: Condition, frame: pl.DataFrame) -> pl.Series:
    marks = test.apply(frame)
    if not (marks.dtype == pl.Boolean or (marks.dtype.is_integer() and marks.is_in([0, 1]).all())):
        raise InputError(
            f"Column {test.column!r} is not true or false. Give --test a condition on it, as in "
            "'year>=2024' or 'split=test'."
        )
    return marks.cast(pl.Boolean).arg_true()


def _some_values(condition: Condition, column: pl.Series) -> pl.Series:
    values = column.drop_nulls().unique()
    if len(values) <= MOST_VALUES or not condition.lists_values:
        return values.head(MOST_VALUES)
    listed = values.filter(replace(condition, operator="=").apply(values.to_frame()))
    return pl.concat([listed, values.head(MOST_VALUES)]).unique()


@dataclass(frozen=True)
class Problem:
    options: Options
    passes: Passes
    roles: Roles
    overview: Overview
    classes: list[Label]  # of the one target, sorted; empty if there is no such thing
    screening: Screening = NOT_SCREENED

    @cached_property
    def favorable(self) -> Label | None:
        """The good outcome, as the library will find it."""
        if not self.classes:
            return None
        index = favorable_index(self.classes, self.label("favorable"), str(self.roles.outcomes[0]))
        return None if index is None else self.classes[index]

    def label(self, option: str) -> Label | None:
        """The class that an option names, if it was given."""
        if (text := getattr(self.options, option)) is None:
            return None
        if (label := matching(text, self.classes)) is None:
            remedy = suggestion(text, self.classes)
            raise InputError(f"{flag_of(option)} {text!r} is not a class. {remedy}")
        return label

    def arguments(self) -> dict[str, Any]:
        """The options as Python arguments. One that was not given leaves Python's own default."""
        looked_up = {
            "favorable_label": self.label("favorable"),
            "reference_group": self._reference(),
            "sensitive_type": self.options.sensitive_types,
            "base_score": self.roles.base_score or None,
            "monotonic_cst": self.roles.directions or None,
        }
        return self.options.arguments() | {k: v for k, v in looked_up.items() if v is not None}

    def survey(self) -> Survey:
        """The first pass's survey, with only the features in X."""
        survey, rows = self.overview.survey, self.overview.sample
        rows = replace(rows, X=pl.DataFrame([rows.X[name] for name in self.roles.features]))
        return replace(survey, sample=replace(survey.sample, rows=rows))

    def source(self) -> Source:
        """The rows that take part, numbered from 0 in the file's order."""
        passes, roles = self.passes, self.roles

        def rows_of(frame: pl.DataFrame, start: int = 0) -> Rows:
            return roles.rows(roles.select(frame)[0], start)

        def read() -> Iterator[Rows]:
            start = 0
            for frame in passes.frames("Fitting", roles.columns):
                rows = rows_of(frame, start)
                start += len(rows)
                yield from rows.batches()
            passes.terminal.progress("Solving")

        if not passes.scheduler:
            return Batches(read)
        from invarep.distributed import Partitions

        passes.terminal.progress("Fitting on the cluster")
        parts = passes.table.only(roles.columns).parts()
        return Partitions.of(lambda load: rows_of(load()), parts, self.overview.lengths)

    def _reference(self) -> Label | dict[str, Label] | None:
        """Read "White", or "race=White", as Python's `reference_group`."""
        columns = self.overview.sample.s.columns
        attributes = {name: self.overview.levels("s", name) for name in columns}
        if self.options.sensitive_probabilities:
            attributes = {"the probabilities": columns}
        found: dict[str, Label] = {}
        for text in self.options.reference:
            name, group = _attribute_and_group(text, attributes)
            if name in found:
                raise InputError(f"--reference names two groups of {name!r}. Name one.")
            found[name] = group
        return found.popitem()[1] if found and len(attributes) == 1 else found or None


def _attribute_and_group(text: str, attributes: dict[str, list[Label]]) -> tuple[str, Label]:
    """What is no group is passed on as it is: it may be a number of a continuous attribute."""
    owners = [name for name, groups in attributes.items() if matching(text, groups) is not None]
    column, _, value = text.partition("=")
    named = [name for name in attributes if value and fold_name(name) == fold_name(column)]
    if named and len(owners) != 1:
        owners, text = named[:1], value.strip()
    if len(owners) == 1 or len(attributes) == 1:
        name = (owners or [*attributes])[0]
        return name, text if (group := matching(text, attributes[name])) is None else group
    if owners:
        raise InputError(
            f"--reference {text!r} is a group of {listing(owners)}. "
            f"Say of which, as in {f'{owners[0]}={text}'!r}."
        )
    choices = [f"{name}={one}" for name, groups in attributes.items() for one in groups or [text]]
    raise InputError(f"--reference {text!r} is not a group. {suggestion(text, choices)}")


def problem_of(passes: Passes, roles: Roles, survey: Callable[..., Survey] = Survey.of) -> Problem:
    """Make the first pass, and refuse options that do not suit the rows.

    `survey` is that of the work that follows, which then need not make the pass again.
    """
    options = roles.options
    types = {"target_type": options.target_type, "sensitive_type": options.sensitive_types}
    overview = _overview(passes, roles, partial(survey, seed=draw_seed(options.seed), **types))
    for condition, values in overview.values.items():
        condition.check(values)
    if not overview.n_rows:
        raise InputError(
            f"No rows are left: {overview.reasons}. Choose other columns, or check --missing."
        )
    classes = _classes(overview, roles)
    _check_classes_suffice(roles, classes)
    return Problem(options, passes, roles, overview, classes)


def _overview(passes: Passes, roles: Roles, survey_of: Callable[[Rows], Survey]) -> Overview:
    look = partial(Overview.of, roles, survey_of)
    if passes.scheduler:
        few_columns = replace(passes, table=passes.table.only(roles.others))
        lengths = few_columns.map("Counting", lambda frame: roles.select(frame)[0].height)
        return reduce(add, passes.map("Surveying", look, list(accumulate(lengths, initial=0))))
    frames = passes.frames("Surveying")
    total = look(next(frames), 0)
    for frame in frames:
        total += look(frame, total.n_rows)
    return total


def _classes(overview: Overview, roles: Roles) -> list[Label]:
    if len(roles.outcomes) != 1 or not overview.counts("y", name := overview.sample.y.columns[0]):
        return []
    classes, role = overview.levels("y", name), "target" if roles.targets else "prediction"
    subject = f"The {role} {str(roles.outcomes[0])!r}"
    if not classes:
        raise InputError(f"{subject} is empty in every row used. Check --{role} and --missing.")
    if len(classes) == 1 and not roles.options.is_audit:
        raise InputError(
            f"{subject} is {classes[0]!r} in every row used, so there is nothing to tell apart. "
            "Check --target and --groups."
        )
    if len(classes) > max(MAX_NUMERIC_LEVELS, overview.n_rows / 2):
        raise InputError(
            f"{subject} has {len(classes):,} classes in {overview.n_rows:,} rows, too many to "
            f"learn. Check --{role}, or merge rare classes."
        )
    return classes


def _check_classes_suffice(roles: Roles, classes: list[Label]) -> None:
    """Refuse the options that need a target of classes, if there is none."""
    for name in roles.options.given():
        if not DECLARED[name].needs_classes or (classes and roles.targets):
            continue
        needs = f"{flag_of(name)} needs a target of classes"
        if len(roles.outcomes) == 1 and not classes:
            raise InputError(
                f"{needs}, but the target is continuous. Leave it out, make the target a "
                "condition, or pass --target-type categorical."
            )
        # Without outcomes, an audit still compares the shares that are selected.
        if not (name == "min_ratio" or (name == "favorable" and classes)):
            raise InputError(f"{needs}. Leave it out, or name just one --target.")
