"""All that two passes learn from the rows, in three parts: counts, covariances and a sample.

Each is worked out when it is first asked for, and then serves every setting of a model's dial.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import is_
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from invarep._errors import Argument, InputError
from invarep._typing import Array
from invarep.data.groups import favorable_mask
from invarep.data.rows import Batches, Rows, Source, Survey
from invarep.fit.labels import Contingency
from invarep.fit.plan import Plan, Sums, surveyed
from invarep.fit.sample import Sample, with_outcome, without_outcome
from invarep.fit.settings import KernelSettings
from invarep.kernel.choice import with_levels
from invarep.kernel.features import Projection, Stacked
from invarep.kernel.moments import Moments, contrast, pooled
from invarep.kernel.ridge import Whitener, balance_parts, choose_gammas


@dataclass(frozen=True)
class Covariances:
    """The moments of the features beside the raw label columns, and ridge regressions on them."""

    plan: Plan
    folds: tuple[Moments, ...]
    table: Contingency
    settled_penalties: Array | float  # once gamma is no longer chosen

    @cached_property
    def total(self) -> Moments:
        return pooled(self.folds)

    @property
    def precision(self) -> float:
        return float(np.finfo(self.plan.settings.precision).eps)

    @cached_property
    def target_contrast(self) -> Array:
        return contrast(self.of_labels, [self.plan.labels.target_columns])

    @cached_property
    def sensitive_contrast(self) -> Array:
        strata = zip(self.plan.labels.sensitive_columns, self.table.constrained, strict=True)
        return contrast(self.of_labels, [cells[kept] for cells, kept in strata if kept.any()])

    @property
    def cross_covariance(self) -> Array:
        """Cov(phi_x, raw label columns)."""
        width = self.plan.features.width
        return self.total.covariance(slice(width), slice(width, None))

    def whiteners(self, *targets: Array, dtype: DTypeLike = np.float64) -> list[Whitener]:
        """Factorise at the caller's gamma, or at the best for each `raw labels @ targets`."""
        given, x = self.plan.settings.regularization, slice(self.plan.features.width)
        gammas = [given] * len(targets) if not isinstance(given, str) else self._tuned(targets)
        covariance, least = self.total.covariance(x, x, dtype), self.plan.settings.least_gamma
        return [
            Whitener.of(covariance, max(gamma, least), self.precision, self.penalties)
            for gamma in gammas
        ]

    @property
    def needs_float64(self) -> bool:
        """Whether the target is best learned at a gamma that these moments are too rough for."""
        least = self.plan.settings.least_gamma
        return bool(least and self.plan.labels.target.rank and self._usual_gammas[0] < least)

    @cached_property
    def _usual_gammas(self) -> list[float]:
        return self._search([self.target_contrast, self.sensitive_contrast])

    def _tuned(self, targets: Sequence[Array]) -> list[float]:
        usual = self.target_contrast, self.sensitive_contrast
        if all(map(is_, targets, usual)):
            return self._usual_gammas[: len(targets)]
        return self._search(targets)

    def _search(self, targets: Sequence[Array]) -> list[float]:
        held_out, n_rows = self.folds[: self.plan.n_held_out], self.table.n_labelled
        options = self.precision, self.penalties, self.plan.settings.least_gamma
        return choose_gammas(held_out, self.total, targets, n_rows, *options)

    def whitener(self, targets: Array) -> Whitener:
        return self.whiteners(targets)[0]

    def projection(self, coefficients: Array) -> Projection:
        features = self.plan.features
        mean = self.total.mean[: features.width].copy()
        return Projection(features, mean, coefficients, self.plan.settings.precision)

    @cached_property
    def penalties(self) -> Array | float:
        features = self.plan.features
        if self.plan.settings.regularization != "auto" or not isinstance(features, Stacked):
            return self.settled_penalties
        both = np.hstack([self.target_contrast, self.sensitive_contrast])
        widths = [part.width for part in features.parts]
        n_subjects = max(int(self.table.n_labelled / self.plan.rows_a_subject), 1)
        return balance_parts(self.total, both, widths, n_subjects, self.precision)

    @property
    def of_labels(self) -> Moments:
        width = self.plan.features.width
        total = self.total
        return Moments(total.weight, total.mean[width:], total.scatter[width:, width:])


@dataclass(frozen=True)
class Statistics:
    plan: Plan
    sums: Sums
    settled_penalties: Array | float = 1
    unlabelled: Sums | None = None  # of the rows without an outcome, put in the last class

    @classmethod
    def of(cls, source: Source, settings: KernelSettings, survey: Survey) -> "Statistics":
        plan = Plan.draw_up(survey, settings)
        _check_variety(plan)
        if plan.labels.target.grouping.columns:
            labels = plan.labels  # to stop before the second pass, if at all
            favorable_mask(
                labels.classes, settings.favorable_label, labels.name, settings.needs_favorable
            )

        def measured(plan: Plan) -> "Statistics":
            if not survey.missing[0]:
                return cls(plan, source.reduce(plan.measure))
            parts = (source.where(part) for part in (with_outcome, without_outcome))
            sums, unlabelled = (part.reduce(plan.measure) for part in parts)
            return cls(plan, sums, unlabelled=unlabelled)

        statistics = measured(plan)
        if not statistics.covariances.needs_float64:
            return statistics
        return measured(replace(plan, settings=replace(settings, dtype="float64")))

    @classmethod
    def begin(cls, source: Source, settings: KernelSettings) -> Self:
        """Measure a first batch, which need not yet show two classes or two groups."""
        if settings.least_gamma:  # no row can be read again, should gamma come out smaller
            settings = replace(settings, dtype="float64")
        source, survey = surveyed(source, settings)
        plan = Plan.draw_up(survey, settings)
        return cls(plan, source.reduce(plan.measure))

    def extended(self, rows: Rows) -> "Statistics":
        """With more rows, and with room made for their new levels, classes and groups."""
        if len(rows) == 0:
            return self
        old, X = self.plan, rows.on_cpu().X
        rows = old.labels.named_as_before(rows)
        schema, levels = old.schema.including(X, rows.copies())
        if len(levels) and old.settings.is_exact:
            raise InputError(
                "This batch has new categories, but the exact kernel's features are the first "
                "batch's rows. Fit all rows at once, or use ",
                Argument("kernel", "gaussian"),
                ".",
            )
        schema.check_batch(X, is_linear=old.settings.kernel == "linear")
        rng = np.random.default_rng([old.settings.seed, schema.width])
        features, new = with_levels(old.features, levels, rng)
        plan = replace(old, schema=schema, features=features, labels=old.labels.including(rows))

        classes, groups, columns = old.labels.places_in(plan.labels)
        is_old = np.insert(np.ones(old.features.width, bool), new, False)
        positions = np.append(np.flatnonzero(is_old), features.width + columns)
        folds = [f.widened(positions, features.width + plan.labels.width) for f in self.sums.folds]
        counts = np.zeros((plan.labels.target.n_groups, plan.labels.sensitive.n_groups), int)
        counts[np.ix_(classes, groups)] = self.sums.counts
        sums = Sums(tuple(folds), counts, ()) + Batches(rows.batches).reduce(plan.measure)
        penalties = np.broadcast_to(self.settled_penalties, old.features.width)
        return Statistics(plan, sums, np.insert(penalties, new, penalties[new - 1]))

    def condensed(self, gamma: float) -> "Statistics":
        """Without the folds, which take most of the memory, and so with gamma settled."""
        settings = replace(
            self.plan.settings, regularization=gamma, dtype=self.plan.settings.precision
        )
        total = replace(self.covariances.total, scatter=self.covariances.total.scatter.copy())
        sums = Sums((total,), self.sums.counts, ())
        return Statistics(
            replace(self.plan, settings=settings, n_held_out=0), sums, self.covariances.penalties
        )

    @cached_property
    def table(self) -> Contingency:
        unlabelled = self.unlabelled.counts[-1] if self.unlabelled else 0
        return Contingency(self.plan.labels, self.sums.counts, self.plan.settings, unlabelled)

    @cached_property
    def covariances(self) -> Covariances:
        return Covariances(self.plan, self.sums.folds, self.table, self.settled_penalties)

    @cached_property
    def sample(self) -> Sample:
        return Sample.of(Rows.concatenate(self.sums.sample), self.plan)

    @cached_property
    def everyone(self) -> "Statistics | None":
        """With the rows that have no outcome, if there are any. It speaks of the groups alone."""
        return Statistics(self.plan, self.sums + self.unlabelled) if self.unlabelled else None

    @property
    def population(self) -> Sample:
        """The rows on which a budget is met: the sample, and then any without an outcome."""
        return (self.everyone or self).sample


def _check_variety(plan: Plan) -> None:
    target, sensitive = plan.labels.target, plan.labels.sensitive
    if target.is_constant and (target.grouping.columns or target.smooth):
        raise InputError(
            "The target has one class or value only, so there is nothing to predict. "
            "Pass more than 1 sample, with targets that differ."
        )
    if sensitive.is_constant:
        raise InputError(
            "The sensitive attribute has one group or value only, so there is nothing to be "
            "invariant to. Pass more than 1 sample, from two groups or more."
        )
