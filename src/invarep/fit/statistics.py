"""All that two passes learn from the rows. Every estimator, at every setting, starts from it."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

import numpy as np
from scipy.sparse import csr_array, diags_array
from sklearn.utils.validation import column_or_1d

from invarep._errors import Argument, InputError, listing, warn
from invarep._typing import Array, Data, Label
from invarep.criteria import Budget, Constraints
from invarep.data.groups import favorable_index
from invarep.data.rows import Batches, Rows, Source
from invarep.data.schema import Features
from invarep.data.survey import Survey
from invarep.fit.plan import Plan, Sums, survey_batch, surveyed
from invarep.fit.sample import ComparedGroups, Sample, Unlabelled, with_outcome
from invarep.fit.settings import Settings
from invarep.kernel.arrays import TILE_ROWS, in_parallel, slices
from invarep.kernel.features import Projection, Stacked
from invarep.kernel.moments import Moments, contrast, pooled
from invarep.kernel.ridge import Omission, Whitener, balance_parts, choose_gammas
from invarep.models.base import Model

# All that two passes learn from the rows. Every estimator, at every setting, starts from it.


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
                Argument("min_group_size"),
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


# The one way into a fit: rows go in, and a path of models comes out.

M = TypeVar("M", bound=Model)


class ModelPath(ABC, Generic[M]):
    """One kind of model at every setting of its dial.

    A subclass does the work that all settings share when it is made, and the rest in `at`.
    """

    task: ClassVar[Literal["classifier", "regressor", "encoder"]]
    needs_target: ClassVar[bool] = True
    plan: ClassVar[type[Plan]] = Plan  # what the second pass gathers

    def __init__(self, statistics: Statistics, settings: Settings) -> None:
        self.statistics, self.settings = statistics, settings

    @classmethod
    @abstractmethod
    def settings_for(cls, parameters: Mapping[str, Any]) -> Settings:
        """Check an estimator's parameters, and add what this path needs of the passes."""

    @abstractmethod
    def at(self, setting: Any) -> M:
        """Return the model at this setting of `settings.dial`, without reading the source."""

    def outputs(self, X: Features) -> Callable[[M], Array]:
        """Prepare some rows once, and return what applies any of this path's models to them."""
        x = self.statistics.plan.schema.encode(X, quiet=True)
        return lambda model: model(x)


@dataclass(frozen=True)
class Fitter(Generic[M]):
    """An estimator's checked parameters. It is small, so it can be sent to a worker."""

    name: str
    kind: type[ModelPath[M]]
    settings: Settings

    def rows(
        self,
        X: Data,
        y: Data,
        s: Data,
        sample_weight: Data = None,
        start: int = 0,
        *,
        subjects: Data = None,
    ) -> Rows:
        """Take rows as a caller holds them. `start` is the position of the first."""
        if y is None and self.kind.needs_target:
            raise InputError(f"{self.name} requires y to be passed, but the target y is None.")
        predicts = self.kind.task != "encoder"
        if predicts and isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        rows = Rows.of(X, y, s, sample_weight, subjects, start=start)
        if predicts and rows.y is not None and rows.y.width > 1:
            raise InputError(f"y has {rows.y.width} columns. Pass one, or use an encoder.")
        return rows

    def path(self, source: Source, survey: Survey | None = None) -> ModelPath[M]:
        """Make two passes over the rows, or one if their `survey` has been made already."""
        return self.path_from(Statistics.of(source, self.settings, survey, self.kind.plan))

    def path_from(self, statistics: Statistics) -> ModelPath[M]:
        statistics.warn_of_small_groups()
        return self.kind(statistics, self.settings)


# From a fit's sample to the compared groups' rates, and a budget's constraints on them.


@dataclass(frozen=True)
class GroupRates:
    statistics: Statistics
    scores: Array | None = None  # of the population, to tell how alike a subject's rows are

    @cached_property
    def averages(self) -> Any:
        """Sparse (groups, population): times the rows' decisions, it gives the groups' rates."""
        return self._means(self._groups, self.statistics.population.shares)

    @cached_property
    def pooling(self) -> Any:
        """Sparse (groups, constrained cells): each cell's part of a group."""
        compared = self.statistics.compared
        return self._means(compared.codes[:, compared.cells], self.cell_shares)

    @cached_property
    def cell_shares(self) -> Array:
        """(constrained cells,): P(cell)."""
        rows, cells = self.statistics.population, self.statistics.compared.cells.ravel()
        return np.bincount(rows.cells + 1, rows.shares, len(cells) + 1)[1:][cells]

    @cached_property
    def shares(self) -> Array:
        """(groups,): P(group)."""
        return (self.pooling > 0) @ self.cell_shares

    @cached_property
    def sizes(self) -> Array:
        """(groups,): effective numbers of rows."""
        sample, sizes = self.statistics.population, np.empty(len(self.statistics.compared))
        for groups in self._groups:
            own = np.unique(groups[groups >= 0])
            places = np.where(groups < 0, -1, np.searchsorted(own, groups))
            sizes[own] = sample.effective_sizes(places, len(own), self.scores)
        return sizes

    def constraints(self, budget: Budget) -> Constraints:
        statistics, compared = self.statistics, self.statistics.compared
        return budget.constraints(
            statistics.plan.settings.fairness,
            statistics.is_favorable,
            compared.blocks,
            compared.is_reference,
            self.sizes,
        )

    @cached_property
    def _groups(self) -> Array:
        return self.statistics.compared.of_cells(self.statistics.population.cells)

    def _means(self, groups: Array, weights: Array) -> Any:
        """Weighted means over the members of each group, from codes (families, members)."""
        family, member = np.nonzero(groups >= 0)
        shape = len(self.statistics.compared), len(weights)
        sums = csr_array((weights[member], (groups[family, member], member)), shape=shape)
        return diags_array(1 / sums.sum(axis=1)) @ sums
