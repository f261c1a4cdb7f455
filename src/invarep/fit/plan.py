"""What the first pass fixes, so that the second can measure any batch on its own."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl
from scipy.optimize import brentq

from invarep._errors import EXACT_ROWS, FEATURES, Argument, InputError, listing, warn
from invarep._typing import Array
from invarep.data.columns import FEWEST_ROWS_A_LEVEL, WILD_VALUES, fences
from invarep.data.frames import complete_rows
from invarep.data.groups import codes_error, possible_codes
from invarep.data.rows import Rows, Source, Survey
from invarep.data.schema import NativeSchema, Schema, column_names, named_columns
from invarep.data.subjects import as_numbers, find_keys, linked
from invarep.fit.labels import Labels, Smooth, Variable
from invarep.fit.settings import KernelSettings, Settings
from invarep.fit.trees import makes_forests
from invarep.kernel.arrays import WIDE, beside, release_blas
from invarep.kernel.choice import (
    EMBEDDING_BANDWIDTH,
    LABEL_LANDMARKS,
    narrowed,
    tabular,
    typical_bandwidth,
)
from invarep.kernel.features import FeatureMap, Fourier, Landmarks, Linear, Stacked
from invarep.kernel.moments import Moments, measure
from invarep.kernel.ridge import fold_numbers, folds_needed

SAMPLE_CELLS, FEWEST_SAMPLE_ROWS = 20_000_000, 5_000
"""The sample shrinks as the table widens, down to a floor."""

MOST_CAPPED = 0.002
"""So few wild targets are capped. With more, that would move the predictions for other rows."""

SMOOTH_COLUMNS = 1024
"""The allowance for a continuous label's features, over all the cells that repeat them."""

MANY_LABELS = 200
"""With more label columns, the products of their scores are large enough for BLAS's threads."""

RESERVED_SHARE = 0.2
"""Of the subjects, where some are kept out of the moments so that they can judge the model."""


@dataclass(frozen=True)
class Sums:
    """What the second pass gathers."""

    folds: tuple[Moments, ...]  # of [phi_x, raw label columns]
    counts: Array  # (classes, groups): rows, or the people that they are said to stand for
    sample: tuple[Rows, ...]

    def __add__(self, other: Self) -> "Sums":
        folds = tuple(a + b for a, b in zip(self.folds, other.folds, strict=True))
        return Sums(folds, self.counts + other.counts, self.sample + other.sample)


@dataclass(frozen=True)
class SamplingPlan:
    """How any second pass reads the rows, counts them and samples them."""

    settings: Settings
    schema: Schema
    labels: Labels
    inclusion: Array | None  # (classes, groups): a row's chance of joining the sample

    def tally(
        self, rows: Rows, classes: Array, groups: Array, copies: Array | None = None
    ) -> tuple[Array, tuple[Rows, ...]]:
        """Return the counts of a batch, and its part of the sample."""
        shape = self.labels.target.n_groups, self.labels.sensitive.n_groups
        counts = _tabulate(shape, classes, groups, copies)
        if self.inclusion is None:
            return counts, ()
        drawn = rows.row_draws(self.settings.seed, "sample") < self.inclusion[classes, groups]
        return counts, ((rows if drawn.all() else rows[drawn]).on_cpu(),)


@dataclass(frozen=True)
class Plan(SamplingPlan):
    """That of a kernel fit, which also takes the moments of the features."""

    settings: KernelSettings
    features: FeatureMap
    n_held_out: int  # folds kept apart for choosing gamma
    rows_a_subject: float
    reserved_share: float
    penalties: Array | float = 1  # each feature's part in the ridge penalty, if it is not tuned

    @classmethod
    def draw_up(cls, survey: Survey, settings: KernelSettings) -> Self:
        survey.check_complete(settings.allow_missing_sensitive, settings.allow_missing_target)
        if settings.is_exact:
            EXACT_ROWS.check(survey.n_rows, "The input to the exact kernel")
        sample = survey.sample.rows
        labels = read_labels(survey, settings)
        schema = infer_schema(survey, settings)
        features = _feature_map(schema, sample, settings)
        if settings.spanned and len(sample) == survey.n_rows < schema.width:
            features = narrowed(features, schema.encode(sample.X)[:])
        if features.width >= WIDE or labels.width > MANY_LABELS or settings.estimator is not None:
            release_blas()
        tuned = settings.regularization == "auto"
        sizes = np.bincount(sample.subject_codes())  # a row's fellows here tell its subject's size
        fellows = sizes @ (sizes - 1) / len(sample)
        rows_a_subject = float(1 + fellows * (survey.n_rows - 1) / max(len(sample) - 1, 1))
        n_held_out = folds_needed(int(survey.n_rows / rows_a_subject), features.width) * tuned
        inclusion = inclusion_chances(survey, labels, settings.sample_rows)
        n_subjects = (survey.n_rows - survey.n_unknown) / rows_a_subject
        # Rows with weights are no sample of people, so they could certify nothing.
        is_plain = np.ptp(sample.weight_array()) == 0 and sample.copies().max() == 1
        reserves = is_plain and n_subjects >= settings.reserves_from
        splits = n_held_out, rows_a_subject, RESERVED_SHARE * reserves
        return cls(settings, schema, labels, inclusion, features, *splits)

    def reserved(self, rows: Rows) -> Array:
        """Mark the rows that are counted and sampled, but left out of the moments."""
        return rows.draws(self.settings.seed, "reserved") < self.reserved_share

    def measure(self, rows: Rows) -> Sums:
        settings, labels, width = self.settings, self.labels, self.features.width
        x = self.schema.encode(rows.X, settings.precision)
        features, device = beside(x.numbers, self.features), x.numbers.device
        y, s = labels.read(rows)

        def write(index: Array, out: Array) -> None:
            features.write(x[index], out[:, :width])
            labels.write(y, s, index, out[:, width:])

        numbers = fold_numbers(rows.draws(settings.seed, "folds"), self.n_held_out)
        if self.reserved_share:
            numbers[self.reserved(rows)] = -1
        folds = [np.flatnonzero(numbers == fold) for fold in range(self.n_held_out + 1)]
        moments = measure(
            write, folds, rows.weights, width + labels.width, settings.precision, device
        )
        moments = [fold.mapped(self.features.accumulate) for fold in moments]
        copies = rows.copies() if rows.weight_type == "counts" else None
        return Sums(tuple(moments), *self.tally(rows, y.codes, s.codes, copies))


def surveyed(
    source: Source, settings: Settings, survey: Survey | None = None, *, is_linked: bool = False
) -> tuple[Source, Survey]:
    """Make the first pass unless it has been made, and find the subjects unless `is_linked`."""
    source = source.where(Rows.weighted)
    survey = survey or first_pass(source, settings)
    return (source, survey) if is_linked else linked(source, survey)


def first_pass(source: Source, settings: Settings) -> Survey:
    """For the exact kernel, the sample holds every row."""
    options = {name: getattr(settings, name) for name in ("seed", "target_type", "sensitive_type")}
    return source.reduce(partial(Survey.of, size=EXACT_ROWS.most * settings.is_exact, **options))


def _feature_map(schema: Schema, sample: Rows, settings: KernelSettings) -> FeatureMap:
    if settings.estimator is not None or not settings.has_features:
        return Stacked(())  # the second pass then only counts, and draws the sample
    if settings.kernel == "linear":
        FEATURES.check(schema.width, "The linear kernel")
        return Linear.identity(schema.width)
    x, weights = schema.encode(sample.X), sample.weight_array()
    numbers = schema.scaling.apply(x.numbers, np.float64, schema.numeric_names)
    bandwidth = settings.bandwidth
    if isinstance(bandwidth, str):
        shares = np.bincount(x.codes.ravel(), weights.repeat(x.codes.shape[1]))[: schema.width]
        bandwidth = typical_bandwidth(numbers, weights, shares / weights.sum())
        bandwidth *= EMBEDDING_BANDWIDTH if schema.scaling.shared else 1
    if settings.is_exact:
        return Landmarks.pick(x[:], bandwidth)
    rng = np.random.default_rng(settings.seed)
    if settings.kernel == "gaussian" or (settings.kernel == "auto" and schema.scaling.shared):
        return Fourier.draw(schema.width, settings.n_features or 1024, bandwidth, rng)
    gaussian = Fourier.draw(schema.width, settings.n_features or 512, bandwidth, rng)
    numbers = numbers[:, : len(schema.numeric_names)]
    is_wild = (numbers <= schema.scaling.low) | (numbers >= schema.scaling.high)
    features = tabular(numbers, is_wild, weights, gaussian, rng)
    FEATURES.check(features.width, "The tabular kernel")
    return features


def read_labels(survey: Survey, settings: Settings) -> Labels:
    rows, weights = survey.sample.rows, survey.sample.rows.weight_array()
    # Where only groups are compared, a missing value is a level of its column.
    partly_known = survey.n_unknown > 0 and not settings.quintiles
    target = Variable(survey.groups("y", known=True)[0])
    sensitive = Variable(survey.groups("s", known=partly_known)[0], partly_known=partly_known)
    y = pl.DataFrame() if rows.y is None else rows.y.drop(target.grouping.columns)
    s = rows.s.drop(sensitive.grouping.columns)
    if settings.by_class and (y.width or rows.y is None):
        raise InputError(
            Argument("criterion", settings.criterion),
            " compares groups within each class, so it needs class labels as the target. "
            "Pass classes, or use ",
            Argument("criterion", "demographic_parity"),
            ".",
        )

    def landmarks(cells: int) -> int | None:
        allowed = int(np.clip(SMOOTH_COLUMNS // cells, 3, LABEL_LANDMARKS))
        return None if settings.is_exact else allowed

    if y.width:
        kernel, bandwidth = settings.target_kernel, settings.target_bandwidth
        if kernel == "linear":
            _check_amounts(y)
        smooth = Smooth(y, weights, kernel, bandwidth, landmarks(target.n_groups))
        target = replace(target, smooth=smooth)
    others = [rows.X] if rows.y is None else [rows.X, rows.y]
    for column in possible_codes(rows.s, settings.sensitive_type, lambda: map(as_numbers, others)):
        raise codes_error(column)
    if s.width and settings.quintiles:
        sensitive = sensitive.with_quintiles(s, weights, survey.n_unknown > 0)
    elif s.width:
        most = landmarks(sensitive.n_groups * (target.n_groups if settings.by_class else 1))
        kernel, bandwidth = settings.sensitive_kernel, settings.sensitive_bandwidth
        known = complete_rows(rows.s)
        smooth = Smooth(s.filter(known), weights[known], kernel, bandwidth, most)
        sensitive = replace(sensitive, smooth=smooth)
    return Labels(target, sensitive, settings.by_class)


def inclusion_chances(survey: Survey, labels: Labels, size: int) -> Array | None:
    """Sample each class and group in proportion to the root of its size, so small ones stay."""
    if size == 0:
        return None
    size = min(size, max(SAMPLE_CELLS // survey.sample.rows.X.shape[1], FEWEST_SAMPLE_ROWS))
    if survey.n_rows <= size:
        return np.ones((labels.target.n_groups, labels.sensitive.n_groups))
    partly_known = labels.sensitive.partly_known
    _, classes = survey.groups("y", known=True)
    grouping, groups = survey.groups("s", known=partly_known)  # before any cut into quintiles
    shape = labels.target.n_groups, len(grouping.keys) + partly_known
    counts = _tabulate(shape, classes, groups, survey.counts["count"].to_numpy())
    if partly_known:  # those counts do not see where a continuous column is missing
        known = counts[:, :-1] * (survey.n_rows - survey.n_unknown) / counts[:, :-1].sum()
        counts = np.column_stack([known, counts.sum(axis=1) - known.sum(axis=1)])

    def chances(level: float) -> Array:
        return np.minimum(1, level / np.sqrt(np.maximum(counts, 1)))

    level = brentq(lambda level: np.sum(chances(level) * counts) - size, 0, survey.n_rows)
    return np.repeat(chances(level), labels.sensitive.n_groups // shape[1], axis=1)


def _tabulate(shape: tuple[int, int], classes: Array, groups: Array, rows: Array | None) -> Array:
    """A row with no outcome is in the last class, and one with no group in the last group."""
    cells = np.ravel_multi_index((classes, groups), shape, mode="wrap")
    return np.bincount(cells, rows, shape[0] * shape[1]).reshape(shape).astype(np.int64)


def infer_schema(survey: Survey, settings: KernelSettings) -> Schema:
    """Types are believed, and a column that says whose row each is says nothing else."""
    sample, option = survey.sample.rows, Argument("categorical_features")
    names = column_names(sample.X)
    marked = named_columns(settings.categorical_features, names, option.name)
    found = {} if sample.subjects is None else find_keys(sample)  # a key would have given subjects
    keys = [name for name in found.values() if name not in marked]
    is_native = settings.estimator is not None and not makes_forests(settings.estimator)
    for key in keys:
        fate = "your estimator gets it as it is" if is_native else "is no feature"
        said = f"{key!r} says whose row each is, and {fate}."
        warn(said, " If it is meant as a category, name it in ", option, ".")
    types = zip(names, getattr(sample.template, "dtypes", ()), strict=False)
    marked += [name for name, dtype in types if str(dtype) == "category"]
    weights, is_sample = sample.weight_array(), len(sample) < survey.n_rows
    kind = NativeSchema if is_native else Schema
    schema = kind.infer(sample.X, weights, marked, keys, sample.copies(), is_sample=is_sample)
    if isinstance(schema, NativeSchema):
        return replace(schema, template=sample.template)
    if not schema.width:
        raise InputError(
            f"There is nothing to learn from: no value of {listing(names)} is shared by "
            f"{FEWEST_ROWS_A_LEVEL} rows. Add numbers or coarser categories, or if rows stand for "
            "several people pass ",
            Argument("weight_type", "counts"),
            ".",
        )
    return schema


def _check_amounts(y: pl.DataFrame) -> None:
    """Under squared errors, a code for "unknown" such as 9999 would outweigh all other rows."""
    values = y.cast(pl.Float64).to_numpy()
    low, high = fences(values)
    beyond = (values < low) | (values > high)
    for name, column, wild in zip(y.columns, values.T, beyond.T, strict=True):
        if not wild.any():
            continue
        found = (
            f"The target {name!r} has values such as {column[wild][0]:g}, far from the rest, which "
            f"lie between {np.nanmin(column[~wild]):.3g} and {np.nanmax(column[~wild]):.3g}. "
        )
        if wild.sum() > max(WILD_VALUES, MOST_CAPPED * len(wild)):
            raise InputError(
                found,
                "If they are codes, remove those rows. If not, cap them or take logarithms.",
            )
        warn(found, "They are few, and count as just beyond that range.")
