"""All that two passes learn from the rows. Every estimator, at every setting, starts from it."""

from collections import deque
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from invarep._errors import InputError, Parameter, listing, warn
from invarep._typing import Array, Label
from invarep.core.chunks import TILE_ROWS, in_parallel, slices
from invarep.core.contrasts import contrast
from invarep.core.features import Stacked
from invarep.core.leverage import Omission
from invarep.core.moments import Moments, pooled
from invarep.core.projection import Projection
from invarep.core.ridge import Whitener
from invarep.core.tuning import balance_parts, choose_gammas
from invarep.data.groups import favorable_index
from invarep.data.rows import Batches, Rows, Source
from invarep.data.survey import Survey
from invarep.fitting.compared_groups import ComparedGroups
from invarep.fitting.plan import Plan, Sums, survey_batch, surveyed
from invarep.fitting.sample import Sample
from invarep.fitting.settings import Settings
from invarep.fitting.unlabelled import Unlabelled, with_outcome


@dataclass(frozen=True)
class Statistics:
    plan: Plan
    sums: Sums
    settled_penalties: Array | float = 1  # once gamma is no longer chosen
    unlabelled: Unlabelled | None = None

    @classmethod
    def of(
        cls,
        source: Source,
        settings: Settings,
        survey: Survey | None = None,
        kind: type[Plan] = Plan,
    ) -> Self:
        source, first_pass = source.where(Rows.weighted), partial(survey_batch, settings=settings)
        survey, unlabelled = survey or source.reduce(first_pass), None
        if settings.allow_missing_target and 0 < survey.missing[0] < survey.n_rows:
            source, _ = surveyed(source, settings, replace(survey, missing=survey.missing * [0, 1]))
            unlabelled = Unlabelled.of(source, survey, settings.seed)
            source = source.where(with_outcome)
            survey = source.reduce(first_pass)
        else:
            source, survey = surveyed(source, settings, survey)
        plan = kind.draw_up(survey, settings)
        _check_variety(plan)
        if plan.labels.target.grouping.columns:
            favorable_index(plan.labels.classes, settings.favorable_label)  # refuse a typo early
        return cls(plan, source.reduce(plan.measure), unlabelled=unlabelled)

    @classmethod
    def begin(cls, source: Source, settings: Settings) -> Self:
        """Measure a first batch, which need not yet show two classes or two groups."""
        source, survey = surveyed(source, settings)
        plan = Plan.draw_up(survey, settings)
        return cls(plan, source.reduce(plan.measure))

    def extended(self, rows: Rows) -> "Statistics":
        """With more rows under the same feature map, making room for new classes and groups."""
        if len(rows) == 0:
            return self
        labels, width = self.plan.labels, self.plan.features.width
        rows = labels.named_as_before(rows)
        plan = replace(self.plan, labels=labels.including(rows))
        classes, groups, columns = labels.places_in(plan.labels)
        positions = np.append(np.arange(width), width + columns)
        folds = [f.widened(positions, width + plan.labels.width) for f in self.sums.folds]
        counts = np.zeros((plan.labels.target.n_groups, plan.labels.sensitive.n_groups), int)
        counts[np.ix_(classes, groups)] = self.sums.counts
        added = Batches(rows.batches).reduce(plan.measure)
        return replace(self, plan=plan, sums=Sums(tuple(folds), counts, ()) + added)

    def condensed(self, gamma: float) -> "Statistics":
        """Without the folds, which take most of the memory, and so with gamma settled."""
        settings = replace(
            self.plan.settings, regularization=gamma, dtype=self.plan.settings.precision
        )
        total = replace(self.total, scatter=self.total.scatter.copy())
        sums = Sums((total,), self.sums.counts, ())
        return Statistics(
            replace(self.plan, settings=settings, n_held_out=0), sums, self._penalties
        )

    @property
    def n_rows(self) -> int:
        return int(self.sums.counts.sum())

    @cached_property
    def total(self) -> Moments:
        return pooled(self.sums.folds)

    @property
    def precision(self) -> float:
        return float(np.finfo(self.plan.settings.precision).eps)

    @property
    def classes(self) -> list[Label]:
        return self.plan.labels.classes

    @property
    def favorable(self) -> int:
        return favorable_index(self.classes, self.plan.settings.favorable_label)

    @cached_property
    def is_favorable(self) -> Array:
        """(classes,). In the first batches of `partial_fit` that class may be still to come."""
        label = self.plan.settings.favorable_label
        wanted = self.classes[-1] if label is None else label
        return np.array([found == wanted for found in self.classes])

    @cached_property
    def cell_counts(self) -> Array:
        """(strata, groups): rows in each cell that the criterion looks at."""
        return self.plan.settings.fairness.cell_sizes(self.sums.counts, self.is_favorable)

    @cached_property
    def compared(self) -> ComparedGroups:
        """Rows whose attribute is missing are in none."""
        plan, unknown = self.plan, int(self.plan.labels.sensitive.partly_known)
        counts = self.sums.counts[:, : -unknown or None]
        compared = ComparedGroups.of(plan.labels, counts, self.is_favorable, plan.settings)
        codes = np.pad(compared.codes, [(0, 0), (0, 0), (0, unknown)], constant_values=-1)
        return replace(compared, codes=codes)

    @property
    def constrained(self) -> Array:
        """(strata, groups): the cells that are compared with each other."""
        return self.compared.cells

    def cell_names(self, chosen: Array) -> list[str]:
        """Name the constrained cells marked in an array of shape (strata, groups)."""
        return [self.compared.names[code] for code in self.compared.codes[0][chosen]]

    def warn_of_small_groups(self) -> None:
        least = self.plan.settings.min_group_size
        if small := self.compared.too_small:
            outcome = "" if self.constrained.any() else " That leaves nothing constrained."
            warn(
                f"These groups have fewer than {least} training rows and are left out of the "
                f"constraint: {listing(small, most=20)}.{outcome} Merge them with others, or "
                "lower ",
                Parameter("min_group_size"),
                ".",
            )

    @cached_property
    def target_contrast(self) -> Array:
        return contrast(self._label_moments, [self.plan.labels.target_columns])

    @cached_property
    def sensitive_contrast(self) -> Array:
        strata = zip(self.plan.labels.sensitive_columns, self.constrained, strict=True)
        return contrast(self._label_moments, [cells[kept] for cells, kept in strata if kept.any()])

    @property
    def cross_covariance(self) -> Array:
        """Cov(phi_x, raw label columns)."""
        width = self.plan.features.width
        return self.total.covariance(slice(width), slice(width, None))

    def whiteners(self, *targets: Array) -> list[Whitener]:
        """Factorise at the caller's gamma, or at the best for each `raw labels @ targets`."""
        given, x = self.plan.settings.regularization, slice(self.plan.features.width)
        if isinstance(given, str):
            held_out = self.sums.folds[: self.plan.n_held_out]
            gammas = choose_gammas(
                held_out, self.total, targets, self.n_rows, self.precision, self._penalties
            )
        else:
            gammas = [given] * len(targets)
        covariance = self.total.covariance(x, x)
        return [Whitener.of(covariance, gamma, self.precision, self._penalties) for gamma in gammas]

    def whitener(self, targets: Array) -> Whitener:
        return self.whiteners(targets)[0]

    def projection(self, coefficients: Array) -> Projection:
        features = self.plan.features
        mean = self.total.mean[: features.width].copy()
        return Projection(features, mean, coefficients, self.plan.settings.precision)

    @cached_property
    def sample(self) -> Sample:
        return Sample.of(Rows.concatenate(self.sums.sample), self.plan)

    @cached_property
    def population(self) -> Sample:
        """The rows on which a budget is met: the sample, and then any without an outcome."""
        return self.unlabelled.joined(self.sample, self.plan) if self.unlabelled else self.sample

    @property
    def own_shares(self) -> Array:
        """Each sampled row's part of the weight of all rows."""
        return self.sample.weights / self.total.weight

    @cached_property
    def omission(self) -> Omission:
        return self.sample.omission(self.total.weight)

    def centred_labels(self) -> Array:
        """The raw label columns of the sample."""
        sample, labels = self.sample, self.plan.labels
        raw = np.empty((len(sample.x), labels.width))
        labels.write(sample.y, sample.s, np.arange(len(raw)), raw)
        return raw - self._label_moments.mean

    def whitened_sample(self, whitener: Whitener) -> Array:
        """R^-1 (phi - mean) for each sampled row, as rows."""
        x, features = self.sample.x, self.plan.features
        phi = np.empty((len(x), features.width), self.plan.settings.precision)
        mean = self.total.mean[: features.width].astype(phi.dtype)

        def fill(rows: slice) -> None:
            features.write(x[rows], phi[rows])
            phi[rows] -= mean

        deque(in_parallel(fill, slices(len(x), TILE_ROWS)), maxlen=0)
        return whitener.whiten_rows(phi)

    @cached_property
    def constrained_cells(self) -> Array:
        """Each sampled row's number among the constrained cells, or -1."""
        kept = self.constrained.ravel()
        return np.where(kept, np.cumsum(kept) - 1, -1)[self.sample.cells]

    @cached_property
    def _penalties(self) -> Array | float:
        features = self.plan.features
        if self.plan.settings.regularization != "auto" or not isinstance(features, Stacked):
            return self.settled_penalties
        both = np.hstack([self.target_contrast, self.sensitive_contrast])
        widths = [part.width for part in features.parts]
        n_subjects = max(int(self.n_rows / self.plan.rows_a_subject), 1)
        return balance_parts(self.total, both, widths, n_subjects, self.precision)

    @property
    def _label_moments(self) -> Moments:
        width = self.plan.features.width
        total = self.total
        return Moments(total.weight, total.mean[width:], total.scatter[width:, width:])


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
