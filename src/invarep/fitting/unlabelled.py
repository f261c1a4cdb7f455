"""Rows without an outcome. They teach nothing, but count in the groups' rates."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from invarep._errors import listing, warn
from invarep._typing import Array
from invarep.data.frames import complete_rows
from invarep.data.rows import Rows, Source
from invarep.data.survey import Reservoir, Survey
from invarep.fitting.plan import Plan
from invarep.fitting.sample import Sample


@dataclass(frozen=True)
class Unlabelled:
    rows: Rows  # a uniform sample
    n_rows: int

    @classmethod
    def of(cls, source: Source, survey: Survey, seed: int) -> Self:
        draw = partial(_reservoir, size=survey.sample.size, seed=seed)
        return cls(source.where(_without_outcome).reduce(draw).rows, int(survey.missing[0]))

    def joined(self, sample: Sample, plan: Plan) -> Sample:
        """The sample's rows, and then these."""
        chances = np.full(len(self.rows), len(self.rows) / self.n_rows)
        rows = Rows.concatenate([sample.rows, self.rows])
        return Sample.of(rows, plan, np.append(sample.chances, chances))

    def report(self, plan: Plan) -> None:
        use = "the selection rate alone" if plan.labels.by_class else "the groups' rates"
        warn(
            f"{self.n_rows:,} training rows have no outcome. They count in {use}, and the scores "
            "are learned from the others. Outcomes that are seen only for those who were approved "
            "are selective: for rows unlike them, a score is a guess."
        )
        strangers = self.rows.s.filter(plan.labels.sensitive.read(self.rows.s).codes < 0)
        if names := sorted(", ".join(map(str, key)) for key in strangers.unique().rows()):
            warn(
                f"No row of {listing(names)} has an outcome, so these groups are left out of the "
                "constraint. Merge them with others, and audit the predictions for all rows."
            )


def has_outcome(rows: Rows) -> Array:
    """Mark the rows in which no target is missing."""
    return np.ones(len(rows), bool) if rows.y is None else complete_rows(rows.y)


def with_outcome(rows: Rows) -> Rows:
    return rows[has_outcome(rows)]


def _without_outcome(rows: Rows) -> Rows:
    return rows[~has_outcome(rows)]


def _reservoir(rows: Rows, size: int, seed: int) -> Reservoir:
    return Reservoir.of(rows, rows.row_draws(seed, "sample"), size)
