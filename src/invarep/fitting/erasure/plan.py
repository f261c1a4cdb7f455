"""The second pass of an eraser: the usual moments, and those of each cell in two halves."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from invarep._errors import Parameter, warn
from invarep._limits import ERASED_COLUMNS
from invarep._typing import Array
from invarep.core.moments import Moments, measure
from invarep.data.groups import Grouping
from invarep.data.rows import Rows
from invarep.data.scaling import Scaling
from invarep.data.schema import Schema
from invarep.data.survey import Survey
from invarep.fitting.plan import Plan, Sums
from invarep.fitting.settings import Settings
from invarep.models.eraser import check_numeric, check_present

ACROSS_CLASSES, WITHIN_CLASSES = "demographic_parity", "equalized_odds"

SAMPLE_CELLS, FEWEST_SAMPLE_ROWS, MOST_SAMPLE_ROWS = 8_000_000, 5_000, 50_000


@dataclass(frozen=True)
class ErasureSums(Sums):
    halves: tuple[Moments, ...]  # of x: each cell's first half, then its second

    def __add__(self, other: Self) -> "ErasureSums":
        halves = tuple(a + b for a, b in zip(self.halves, other.halves, strict=True))
        return ErasureSums(**vars(super().__add__(other)), halves=halves)

    def without(self, part: Self, sample: Rows) -> "ErasureSums":
        """With the sums of some rows taken out, and what is left of the sample."""
        folds, halves = (
            tuple(map(_remainder, whole, taken))
            for whole, taken in ((self.folds, part.folds), (self.halves, part.halves))
        )
        return ErasureSums(folds, self.counts - part.counts, (sample,), halves)


@dataclass(frozen=True)
class ErasurePlan(Plan):
    groups: Grouping | None  # with a continuous attribute in quintiles; None if only linear

    @classmethod
    def draw_up(cls, survey: Survey, settings: Settings) -> Self:
        rows = survey.sample.rows
        size = int(np.clip(SAMPLE_CELLS // rows.X.shape[1], FEWEST_SAMPLE_ROWS, MOST_SAMPLE_ROWS))
        linear = replace(_with_criterion(settings, survey), kernel="linear", sample_rows=size)
        plan = Plan.draw_up(survey, linear)
        schema = _in_one_unit(plan.schema, rows)
        plan = replace(plan, schema=schema)
        if settings.kernel == "linear":
            return cls(**vars(plan), groups=None)
        sensitive = plan.labels.sensitive
        if sensitive.smooth:
            continuous = rows.s[list(sensitive.smooth.columns)]
            sensitive = sensitive.with_quintiles(continuous, rows.weight_array())
        own = cls(**vars(plan), groups=sensitive.grouping)
        subject = f"X, with {schema.width:,} columns and {len(own.classes):,} groups"
        subject += " over all classes," if plan.labels.by_class else ","
        ERASED_COLUMNS.check(schema.width * len(own.classes), subject)
        return own

    @property
    def classes(self) -> Array:
        """Each cell's class."""
        n_classes = self.labels.target.n_groups if self.labels.by_class else 1
        return np.repeat(np.arange(n_classes), len(self.groups.keys) if self.groups else 0)

    def cells(self, rows: Rows) -> Array:
        assert self.groups
        classes = self.labels.read(rows)[0].codes * self.labels.by_class
        return classes * len(self.groups.keys) + self.groups.codes(rows.s)

    def in_first_half(self, rows: Rows) -> Array:
        return rows.draws(self.settings.seed, "halves") < 0.5

    def measure(self, rows: Rows) -> ErasureSums:
        x = self.schema.encode_in_place(rows.X)
        check_present(x)

        def write(index: Array, out: Array) -> None:
            out[:] = x[index]

        halves = []
        if self.groups:
            numbers = 2 * self.cells(rows) + ~self.in_first_half(rows)
            parts = [np.flatnonzero(numbers == half) for half in range(2 * len(self.classes))]
            halves = measure(
                write, parts, rows.weights, self.schema.width, np.float64, x.numbers.device
            )
        return ErasureSums(**vars(super().measure(rows)), halves=tuple(halves))


def _remainder(whole: Moments, part: Moments) -> Moments:
    if part.weight < whole.weight * (1 - 1e-9):
        return whole - part
    return Moments(0, whole.mean, np.zeros_like(whole.scatter))


def _in_one_unit(schema: Schema, rows: Rows) -> Schema:
    """With the columns only centred and all scaled alike, which keeps distances as they are."""
    check_numeric(schema)
    x = schema.encode(rows.X)
    check_present(x)
    centre = np.average(x.numbers.astype(float), axis=0, weights=rows.weights)
    unit = np.abs(x.numbers - centre).mean() or 1
    scaling = Scaling(centre, np.full(len(centre), unit), np.empty(0, int), shared=True)
    return replace(schema, scaling=scaling)


def _with_criterion(settings: Settings, survey: Survey) -> Settings:
    """Rows are compared within classes only if y holds some."""
    y = survey.sample.rows.y
    if not settings.classes_optional or (
        y is not None and survey.census.part("y").width == y.width
    ):
        return settings
    if y is not None:
        warn(
            "y is continuous, so it has no classes to keep, and the attribute is erased over all "
            "rows. Cut y into classes, or leave it out with ",
            Parameter("criterion", ACROSS_CLASSES),
            ".",
        )
    return replace(settings, criterion=ACROSS_CLASSES)
