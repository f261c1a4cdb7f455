"""X with the attribute erased: from not at all, through LEACE, to as far as the rows allow."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from invarep._errors import (
    ERASED_COLUMNS,
    FEATURES,
    FEWEST_ROWS,
    Argument,
    InputError,
    Message,
    check_choice,
    check_share,
    warn,
)
from invarep._typing import Array
from invarep.data.columns import Scaling
from invarep.data.groups import Grouping
from invarep.data.rows import Rows, Source
from invarep.data.schema import Schema
from invarep.data.survey import Survey
from invarep.encoders.eraser.matching import CellSample, fit_chain, independent_rows
from invarep.encoders.eraser.transport import Covariation, gaussian_transport
from invarep.encoders.held_out import (
    MOST_HELD_OUT,
    held_out_rows,
    leakage_caveats,
    measure_leakage,
)
from invarep.fit.labels import Contingency
from invarep.fit.path import ModelPath, Solution
from invarep.fit.plan import SamplingPlan, inclusion_chances, read_labels, surveyed
from invarep.fit.sample import Sample
from invarep.fit.settings import Settings
from invarep.kernel.choice import LabelKernel
from invarep.kernel.moments import Moments, contrast, measure
from invarep.metrics.utility import variance_kept
from invarep.models.eraser import Chain, Erasure, LinearErasure, check_numeric, check_present
from invarep.models.leakage import Leakage

ACROSS_CLASSES, WITHIN_CLASSES = "demographic_parity", "equalized_odds"

SAMPLE_CELLS, FEWEST_SAMPLE_ROWS, MOST_SAMPLE_ROWS = 8_000_000, 5_000, 50_000


@dataclass(frozen=True, kw_only=True)
class ErasureSettings(Settings):
    dial = "tau"

    tau: float
    classes_optional: bool = False  # without class labels, compare over all rows
    kernel: str
    sensitive_kernel: LabelKernel = "linear"
    min_group_size: int = 0

    @classmethod
    def of(cls, parameters: Mapping[str, Any]) -> Self:
        criterion = parameters["criterion"]
        check_share("tau", parameters["tau"])
        check_choice(Argument("kernel"), parameters["kernel"], ("auto", "linear"))
        check_choice(Argument("criterion"), criterion, ("auto", ACROSS_CLASSES, WITHIN_CLASSES))
        if criterion == "auto":
            return super().of({**parameters, "criterion": WITHIN_CLASSES, "classes_optional": True})
        return super().of(parameters)


@dataclass(frozen=True)
class ErasureSums:
    """What the second pass gathers."""

    joint: Moments  # of [x, raw label columns]
    halves: tuple[Moments, ...]  # of x: each cell's first half, then its second
    counts: Array  # (classes, groups): rows
    sample: tuple[Rows, ...]

    def __add__(self, other: Self) -> "ErasureSums":
        halves = tuple(a + b for a, b in zip(self.halves, other.halves, strict=True))
        counts, sample = self.counts + other.counts, self.sample + other.sample
        return ErasureSums(self.joint + other.joint, halves, counts, sample)

    def without(self, part: Self, sample: Rows) -> "ErasureSums":
        """With the sums of some rows taken out, and what is left of the sample."""
        halves = tuple(map(_remainder, self.halves, part.halves))
        return ErasureSums(self.joint - part.joint, halves, self.counts - part.counts, (sample,))


@dataclass(frozen=True)
class ErasurePlan(SamplingPlan):
    groups: Grouping | None  # with a continuous attribute in quintiles; None if only linear

    @classmethod
    def draw_up(cls, survey: Survey, settings: ErasureSettings) -> Self:
        rows = survey.sample.rows
        size = int(np.clip(SAMPLE_CELLS // rows.X.shape[1], FEWEST_SAMPLE_ROWS, MOST_SAMPLE_ROWS))
        labels = read_labels(survey, settings)
        if labels.sensitive.is_constant:
            raise InputError(
                "The sensitive attribute has one group or value only, so there is nothing to "
                "erase. Pass more than 1 sample, from two groups or more."
            )
        schema = _in_one_unit(Schema.infer(rows.X, rows.weight_array()), rows)
        FEATURES.check(schema.width, "X")
        plan = SamplingPlan(settings, schema, labels, inclusion_chances(survey, labels, size))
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

        (y, s), d = self.labels.read(rows), self.schema.width

        def write(index: Array, out: Array) -> None:
            out[:, :d] = x[index]
            if out.shape[1] > d:
                self.labels.write(y, s, index, out[:, d:])

        def moments(parts: list[Array], width: int) -> list[Moments]:
            return measure(write, parts, rows.weights, width, np.float64, x.numbers.device)

        (joint,) = moments([np.arange(len(rows))], d + self.labels.width)
        halves = []
        if self.groups:
            numbers = 2 * self.cells(rows) + ~self.in_first_half(rows)
            parts = [np.flatnonzero(numbers == half) for half in range(2 * len(self.classes))]
            halves = moments(parts, d)
        return ErasureSums(joint, tuple(halves), *self.tally(rows, y.codes, s.codes))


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


def _with_criterion(settings: ErasureSettings, survey: Survey) -> ErasureSettings:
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
            Argument("criterion", ACROSS_CLASSES),
            ".",
        )
    return replace(settings, criterion=ACROSS_CLASSES)


class ErasureFit:
    """Each part is fitted when a setting first needs it."""

    def __init__(self, plan: ErasurePlan, sums: ErasureSums) -> None:
        self.plan, self.sums = plan, sums
        self.table = Contingency(plan.labels, sums.counts, plan.settings)
        self.sample = Sample.of(Rows.concatenate(sums.sample), plan)

    def at(self, tau: float) -> Erasure:
        """X itself at 0, the linear erasure at 0.5 and the chain at 1, with lines in between."""
        schema, groups = self.plan.schema, self.plan.groups
        if groups is None:
            return Erasure(schema, 0.0, self._linear, float(tau))
        if tau <= 0.5:
            return Erasure(schema, 0.0, self._linear, 2.0 * tau)
        return Erasure(schema, 0.0, self._linear, 2.0 - 2 * tau, self._chain, groups)

    def without(self, held_out: Array) -> "ErasureFit":
        """The fit to all rows but those marked in the sample."""
        rows = self.sample.rows
        sums = self.sums.without(self.plan.measure(rows[held_out]), rows[~held_out])
        return ErasureFit(self.plan, sums)

    @cached_property
    def _linear(self) -> LinearErasure:
        """Within classes, each has its own directions, and erasing all would erase the classes."""
        covariation = self._covariation
        return covariation.worthwhile() if self.plan.labels.by_class else covariation.leace()

    @cached_property
    def _chain(self) -> Chain:
        plan, sample, halves = self.plan, self.sample, self.sums.halves
        pairs = list(zip(halves[::2], halves[1::2], strict=True))
        gaussian = gaussian_transport(pairs, plan.classes, self._covariation.n_rows)
        centred = sample.raw_labels(plan.labels) - self.sums.joint.mean[plan.schema.width :]
        rows = CellSample(
            z=sample.x[:].astype(np.float32),
            weights=(sample.shares * len(sample.rows)).astype(np.float32),
            cells=plan.cells(sample.rows),
            subjects=sample.subjects,
            in_first_half=plan.in_first_half(sample.rows),
            labels=(centred @ self._whitening).astype(np.float32),
            classes=plan.classes,
        )
        rng = np.random.default_rng(plan.settings.seed)
        return fit_chain(gaussian, self._covariation.significant(), rows, rng)

    @cached_property
    def _covariation(self) -> Covariation:
        sample, total, d = self.sample, self.sums.joint, self.plan.schema.width
        x = Moments(total.weight, total.mean[:d], total.scatter[:d, :d])
        if np.any(sample.copies > 1):  # the weights are counts
            n_rows = total.weight
        else:
            worth = independent_rows(sample.weights, sample.subjects, sample.cells)
            n_rows = self.table.n_labelled * worth / len(sample.rows)
        cross = total.covariance(slice(d), slice(d, None))
        return Covariation(x, cross @ self._whitening, n_rows)

    @cached_property
    def _whitening(self) -> Array:
        """From the raw label columns to the attribute's, centred within classes and whitened."""
        joint, d = self.sums.joint, self.plan.schema.width
        labels = Moments(joint.weight, joint.mean[d:], joint.scatter[d:, d:])
        strata = zip(self.plan.labels.sensitive_columns, self.table.constrained, strict=True)
        centring = contrast(labels, [cells[kept] for cells, kept in strata if kept.any()])
        covariance = centring.T @ labels.covariance() @ centring
        variances, axes = np.linalg.eigh(covariance)
        kept = variances > 1e-12 * variances.max(initial=0)
        return centring @ axes[:, kept] / np.sqrt(variances[kept])


STRICT_TAU = 0.9
"""From here up the caller is asking for independence, and is told if it does not hold."""

NEGLIGIBLE_SHARE = 0.05
"""With a smaller share of the rows held out for the probes, the fit is not repeated on them all."""

MOVED = 0.02
"""A share of the variance that only an attribute with a real mark on X takes to erase."""

MOST_FLATTENED = 0.5

FAR = 10
"""A row is an outlier at this many times the median distance from the mean."""


class ErasurePath(ModelPath[Erasure]):
    task = "eraser"
    needs_target = False
    settings_type = ErasureSettings
    settings: ErasureSettings

    @classmethod
    def of(cls, source: Source, settings: Any, survey: Survey | None = None) -> Self:
        source, survey = surveyed(source.where(Rows.weighted), settings, survey)
        settings = _with_criterion(settings, survey)
        plan = ErasurePlan.draw_up(survey, settings)
        return cls(ErasureFit(plan, source.reduce(plan.measure)), settings)

    def __init__(self, whole: ErasureFit, settings: ErasureSettings) -> None:
        self.settings, self.schema, self.table = settings, whole.plan.schema, whole.table
        self.sample = whole.sample
        self._held_out = held_out = held_out_rows(whole.sample, settings.seed)
        enough = min(held_out.sum(), (~held_out).sum()) >= FEWEST_ROWS
        self._trial = whole.without(held_out) if enough else None
        negligible = held_out.sum() < NEGLIGIBLE_SHARE * self.table.n_labelled
        self._fit = self._trial if self._trial and negligible else whole

    def solve(self, setting: float) -> Solution[Erasure]:
        return self.with_leakage(self.unprobed(setting), setting, self._leakage(setting))

    def unprobed(self, setting: float) -> Solution[Erasure]:
        return Solution(self._fit.at(setting))

    def with_leakage(
        self, found: Solution[Erasure], setting: float, leakage: Leakage
    ) -> Solution[Erasure]:
        model = replace(found.model, leakage=leakage)
        return Solution(model, tuple(self._caveats(model, setting, leakage)))

    def _caveats(self, model: Erasure, setting: float, leakage: Leakage) -> Iterator[str]:
        if setting > 0:
            yield from self._outliers()
        if setting > 0 and self._classes_are_groups:
            yield Message(
                "Each class of y holds one group only, so there is nothing to erase within the "
                "classes. To erase over all rows, pass ",
                Argument("criterion", ACROSS_CLASSES),
                ".",
            )
        elif setting >= STRICT_TAU:
            yield from self._flattening(model)
            X = self.sample.rows.X[:: len(self._held_out) // 500 + 1]
            x = model.schema.encode(X, quiet=True)
            moved = variance_kept(x.numbers, model(x)).value < 1 - MOVED
            yield from leakage_caveats(leakage, *self._remedy, was_dependent=moved)

    def _leakage(self, setting: float) -> Leakage:
        if self._trial is None:
            return Leakage(0, self.settings.criterion)
        sample, held_out = self.sample, self._held_out
        draws = sample.rows.row_draws(self.settings.seed, "probed")
        probed = held_out | (draws < MOST_HELD_OUT / np.sum(~held_out))
        rows = sample.rows[probed]
        z = self.outputs(rows.X)(self._trial.at(setting))
        return measure_leakage(self.table, rows, z, ~held_out[probed], sample.shares[probed])

    @property
    def _remedy(self) -> tuple[str | Argument, ...]:
        if self.settings.kernel == "linear":
            return "Only linear probes are defeated by ", Argument("kernel", "linear"), "."
        return (
            "More rows lower that. InvariantEncoder hides more, but gives up the columns of X.",
        )

    @property
    def _classes_are_groups(self) -> bool:
        labels, counts = self.table.labels, self.table.counts
        mixed = np.count_nonzero(counts, axis=1).max() > 1
        return labels.by_class and not (mixed or labels.sensitive.smooth)

    def _outliers(self) -> Iterator[str]:
        sample = self.sample
        squares = np.sum(sample.x[:] ** 2, axis=1)
        far, variances = squares > FAR**2 * np.median(squares), sample.shares * squares
        if variances[far].sum() > variances[~far].sum():
            yield Message(
                f"Outliers hold most of the variance of X ({sample.shares[far].sum():.2%} of the "
                f"rows, over {FAR} times as far from the mean as a typical one), so they decide "
                "how the other rows move. Remove them, or scale all rows to one length."
            )

    def _flattening(self, model: Erasure) -> Iterator[str]:
        steps = model.chain.if_guessed if model.chain else (model.linear,)
        rank = sum(len(step.writers) for step in steps if isinstance(step, LinearErasure))
        if rank > MOST_FLATTENED * model.schema.width:
            yield Message(
                f"The groups differ along {rank} of the {model.schema.width} directions of X, and "
                "all rows were made alike along those, so little of X is left. Merge groups, or "
                "where each row's group is known, pass it to transform."
            )
