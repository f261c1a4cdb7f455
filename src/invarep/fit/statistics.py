"""All that two passes learn from the rows, in three parts: counts, covariances and a sample.

Each is worked out when it is first asked for, and then serves every setting of a model's dial.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from invarep._errors import Argument, InputError
from invarep._typing import Array
from invarep.data.groups import favorable_mask
from invarep.data.rows import Batches, Rows, Source, Survey
from invarep.fit.labels import Contingency, Labels
from invarep.fit.plan import Plan, Sums, surveyed
from invarep.fit.sample import Sample
from invarep.fit.settings import KernelSettings
from invarep.kernel.choice import with_levels
from invarep.kernel.features import Projection, Stacked
from invarep.kernel.moments import Moments, contrast, pooled
from invarep.kernel.ridge import Whitener, balance_parts, choose_gammas


class Covariances:
    """The moments of the features beside the raw label columns, and ridge regressions on them."""

    def __init__(self, plan: Plan, folds: tuple[Moments, ...], table: Contingency) -> None:
        self.plan, self._folds, self._n_rows = plan, folds, table.n_labelled
        self.precision = float(np.finfo(plan.settings.precision).eps)
        self.total = total = pooled(folds)
        self._x, own = slice(plan.features.width), slice(plan.features.width, None)
        self.of_labels = total[own]
        self.cross_covariance = total.covariance(self._x, own)
        strata = zip(plan.labels.sensitive_columns, table.constrained, strict=True)
        compared = [cells[kept] for cells, kept in strata if kept.any()]
        self.target_contrast = contrast(self.of_labels, [plan.labels.target_columns])
        self.sensitive_contrast = contrast(self.of_labels, compared)

    @cached_property
    def penalties(self) -> Array | float:
        """Each feature's part in the ridge penalty."""
        features = self.plan.features
        if self.plan.settings.regularization != "auto" or not isinstance(features, Stacked):
            return self.plan.penalties
        both = np.hstack([self.target_contrast, self.sensitive_contrast])
        widths = [part.width for part in features.parts]
        n_subjects = max(int(self._n_rows / self.plan.rows_a_subject), 1)
        return balance_parts(self.total, both, widths, n_subjects, self.precision)

    @cached_property
    def gammas(self) -> list[float]:
        """For the target and for the attribute: the caller's, or those that predict them best."""
        settings, held_out = self.plan.settings, self._folds[: self.plan.n_held_out]
        if not isinstance(settings.regularization, str):
            return [settings.regularization] * 2
        contrasts = self.target_contrast, self.sensitive_contrast
        options = self._n_rows, self.precision, self.penalties, settings.least_gamma
        return choose_gammas(held_out, self.total, contrasts, *options)

    def whiteners(self, gammas: list[float], dtype: DTypeLike = np.float64) -> list[Whitener]:
        covariance = self.total.covariance(self._x, self._x, dtype)
        gammas = [max(gamma, self.plan.settings.least_gamma) for gamma in gammas]
        return [Whitener.of(covariance, gamma, self.precision, self.penalties) for gamma in gammas]

    def projection(self, coefficients: Array) -> Projection:
        mean = self.total.mean[self._x].copy()
        return Projection(self.plan.features, mean, coefficients, self.plan.settings.precision)


@dataclass(frozen=True)
class Statistics:
    plan: Plan
    sums: Sums
    unlabelled: Sums | None = None  # of the rows without an outcome, put in the last class

    @classmethod
    def of(cls, source: Source, settings: KernelSettings, survey: Survey) -> "Statistics":
        plan = Plan.draw_up(survey, settings)
        _check_labels(plan.labels, settings)

        def measured(plan: Plan) -> "Statistics":
            if not survey.missing[0]:
                return cls(plan, source.reduce(plan.measure))
            parts = Rows.with_outcome, lambda rows: rows[~rows.has_outcome()]
            return cls(plan, *(source.where(part).reduce(plan.measure) for part in parts))

        statistics, least = measured(plan), settings.least_gamma
        if least and plan.labels.target.rank and statistics.covariances.gammas[0] < least:
            return measured(replace(plan, settings=replace(settings, dtype="float64")))
        return statistics

    @cached_property
    def table(self) -> Contingency:
        unlabelled = self.unlabelled.counts[-1] if self.unlabelled else 0
        return Contingency(self.plan.labels, self.sums.counts, self.plan.settings, unlabelled)

    @cached_property
    def covariances(self) -> Covariances:
        return Covariances(self.plan, self.sums.folds, self.table)

    @cached_property
    def sample(self) -> Sample:
        return Sample(Rows.concatenate(self.sums.sample), self.plan)

    @cached_property
    def everyone(self) -> "Statistics | None":
        """With the rows that have no outcome, if there are any. It speaks of the groups alone."""
        return Statistics(self.plan, self.sums + self.unlabelled) if self.unlabelled else None

    @property
    def population(self) -> Sample:
        """The rows on which a budget is met: the sample, and then any without an outcome."""
        return (self.everyone or self).sample

    # The rest serves `partial_fit`, which can read no row again.

    @classmethod
    def begin(cls, source: Source, settings: KernelSettings) -> "Statistics":
        """Measure a first batch, which need not yet show two classes or two groups."""
        if settings.least_gamma:  # should gamma come out smaller
            settings = replace(settings, dtype="float64")
        source, survey = surveyed(source, settings)
        plan = Plan.draw_up(survey, settings)
        return cls(plan, source.reduce(plan.measure))

    def extended(self, rows: Rows) -> "Statistics":
        """With more rows, and with room made for their new levels, classes and groups."""
        if len(rows) == 0 or rows.y is None:
            return self
        old, X = self.plan, rows.on_cpu().X
        target, classes, y = old.labels.target.including(rows.y, "y")
        sensitive, groups, s = old.labels.sensitive.including(rows.s, "sensitive_features")
        labels = Labels(target, sensitive, old.labels.by_class)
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
        penalties = np.broadcast_to(old.penalties, old.features.width)
        penalties = np.insert(penalties, new, penalties[new - 1])
        plan = replace(old, schema=schema, features=features, labels=labels, penalties=penalties)

        # Move the sums so far to where their columns now stand.
        cells = labels.sensitive_columns[classes if labels.by_class else [0]][:, groups]
        columns = features.width + np.append(labels.target_columns[classes], cells)
        is_old = np.insert(np.ones(old.features.width, bool), new, False)
        places = np.append(np.flatnonzero(is_old), columns)
        folds = [fold.widened(places, features.width + labels.width) for fold in self.sums.folds]
        counts = np.zeros((target.n_groups, sensitive.n_groups), int)
        counts[np.ix_(classes, groups)] = self.sums.counts
        batches = Batches(replace(rows, y=y, s=s).batches)
        return Statistics(plan, Sums(tuple(folds), counts, ()) + batches.reduce(plan.measure))

    def condensed(self, gamma: float) -> "Statistics":
        """Without the folds, which take most of the memory, and so with gamma settled."""
        plan, moments = self.plan, self.covariances
        settings = replace(plan.settings, regularization=gamma, dtype=plan.settings.precision)
        plan = replace(plan, settings=settings, n_held_out=0, penalties=moments.penalties)
        total = replace(moments.total, scatter=moments.total.scatter.copy())
        return Statistics(plan, Sums((total,), self.sums.counts, ()))


def _check_labels(labels: Labels, settings: KernelSettings) -> None:
    """Stop before the second pass, if at all."""
    target = labels.target
    if target.is_constant and (target.grouping.columns or target.smooth):
        raise InputError(
            "The target has one class or value only, so there is nothing to predict. "
            "Pass more than 1 sample, with targets that differ."
        )
    if labels.sensitive.is_constant:
        raise InputError(
            "The sensitive attribute has one group or value only, so there is nothing to be "
            "invariant to. Pass more than 1 sample, from two groups or more."
        )
    if target.grouping.columns:
        label, needed_by = settings.favorable_label, settings.needs_favorable
        favorable_mask(labels.classes, label, labels.name, needed_by)
