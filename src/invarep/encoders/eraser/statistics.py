"""The eraser's second pass, and what is fitted from it.

The pass takes the moments of X beside the labels, those of each cell in two halves, and a sample.
Rows that would spoil the fit, or that the model would give away, are left out first.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Self

import numpy as np

from invarep._errors import ERASED_COLUMNS, FEATURES, Argument, InputError, listing, warn
from invarep._typing import Array
from invarep.data.columns import Scaling
from invarep.data.frames import complete_rows
from invarep.data.groups import Grouping
from invarep.data.rows import Rows, Source, Survey
from invarep.data.schema import Schema
from invarep.encoders.eraser.matching import CellSample, fit_chain, independent_rows
from invarep.encoders.eraser.transport import FLOOR, Covariation, gaussian_transport
from invarep.fit.labels import Contingency
from invarep.fit.plan import SamplingPlan, Sums, first_pass, inclusion_chances, read_labels
from invarep.fit.sample import Sample
from invarep.fit.settings import Settings
from invarep.kernel.arrays import Matrix, beside, library, slices
from invarep.kernel.moments import CHUNK_ROWS, Moments, contrast, measure
from invarep.models.eraser import TO_THE_ENCODER, Chain, Erasure, Narrowing, check_present

SAMPLE_CELLS, FEWEST_SAMPLE_ROWS, MOST_SAMPLE_ROWS = 8_000_000, 5_000, 50_000

SMALLEST_CELL = 5
"""The stored mean of fewer rows is as good as the rows themselves."""

USUAL, FAR = 0.95, 5
"""A row is wild at this many times the distance from the centre within which that share lies."""

FINEST = 1e-4
"""Of a typical deviation: a column that varies less is rounding noise, and makes no row wild."""


@dataclass(frozen=True)
class ErasurePlan(SamplingPlan):
    groups: Grouping  # for the transport, with a continuous attribute in quintiles
    classes: Array  # (cells,): each cell's class. LEACE alone has no cells

    @classmethod
    def draw_up(cls, survey: Survey, settings: Settings, *, linear: bool) -> Self:
        rows, labels = survey.sample.rows, read_labels(survey, settings)
        schema, sensitive = _in_one_unit(rows), labels.sensitive
        if sensitive.is_constant:
            raise InputError(
                f"The sensitive attribute has one group of {SMALLEST_CELL} rows or more, or one "
                "value, so there is nothing to erase. Pass more than 1 sample, from two groups."
            )
        if sensitive.smooth and not linear:
            continuous = rows.s[list(sensitive.smooth.columns)]
            sensitive = sensitive.with_quintiles(continuous, rows.weight_array())
        n_classes = labels.target.n_groups if labels.by_class else 1
        classes = np.repeat(np.arange(n_classes), 0 if linear else sensitive.n_groups)
        subject = f"X, with {schema.width:,} columns and {len(classes):,} groups"
        subject += " over all classes," if labels.by_class else ","
        ERASED_COLUMNS.check(schema.width * len(classes), subject)
        FEATURES.check(schema.width, "X")
        size = int(np.clip(SAMPLE_CELLS // schema.width, FEWEST_SAMPLE_ROWS, MOST_SAMPLE_ROWS))
        inclusion = inclusion_chances(survey, labels, size)
        return cls(settings, schema, labels, inclusion, sensitive.grouping, classes)

    def cells(self, rows: Rows) -> Array:
        classes = self.labels.read(rows)[0].codes * self.labels.by_class
        return classes * len(self.groups.keys) + self.groups.codes(rows.s)

    def in_first_half(self, rows: Rows) -> Array:
        return rows.draws(self.settings.seed, "halves") < 0.5

    def tame(self, fence: "Fence", rows: Rows) -> Rows:
        check_present(x := self.schema.encode(rows.X))
        inside = fence.contains(x, self.cells(rows))
        return rows if inside.all() else rows[inside]

    def measure(self, rows: Rows) -> Sums:
        """The moments of [x, raw label columns], then those of x in each half of each cell."""
        x, d = self.schema.encode(rows.X), self.schema.width
        y, s = self.labels.read(rows)

        def write(index: Array, out: Array) -> None:
            out[:, :d] = x[index]
            if out.shape[1] > d:
                self.labels.write(y, s, index, out[:, d:])

        moments = partial(measure, write, dtype=np.float64, device=x.numbers.device)
        folds = moments([np.arange(len(rows))], rows.weights, d + self.labels.width)
        numbers = 2 * self.cells(rows) + ~self.in_first_half(rows)
        if halves := [np.flatnonzero(numbers == half) for half in range(2 * len(self.classes))]:
            folds += moments(halves, rows.weights, d)
        return Sums(tuple(folds), *self.tally(rows, y.codes, s.codes))


class Fence:
    """Which rows are not wild: by their distance from the origin, and by that in columns' scales.

    The first finds a slip in a constant column, and the second one in a narrow column.
    """

    def __init__(self, x: Array, cells: Array) -> None:
        """From centred rows. A small cell that lies far out as a whole is not wild."""
        squares = x**2
        self.gains = np.column_stack([np.ones(x.shape[1]), 1 / _usual(squares).clip(FINEST**2)])
        distances = squares @ self.gains
        usual = _usual(distances, np.floor)
        self.limits = np.full((cells.max() + 2, 2), np.inf)  # the last is for cells not seen here
        for cell in np.unique(cells):
            own = np.median(distances[cells == cell], axis=0)
            self.limits[cell] = FAR**2 * np.maximum(usual, own)

    def contains(self, x: Matrix, cells: Array) -> Array:
        gains, tiles = beside(x[:1], self.gains), slices(len(x), CHUNK_ROWS)
        distances = library(gains).concatenate([x[tile] ** 2 @ gains for tile in tiles])
        limits = self.limits[cells.clip(max=len(self.limits) - 1)]
        return (np.array(distances.tolist()) <= limits).all(axis=1)


class ErasureFit:
    """The erasures of some rows. The chain is fitted when it is first needed."""

    def __init__(self, plan: ErasurePlan, sums: Sums, table: Contingency) -> None:
        """`table` is of all rows, also in a fit that leaves some out."""
        self.plan, self.sums, self.table = plan, sums, table
        self.sample = sample = Sample(Rows.concatenate(sums.sample), plan)
        joint, d = sums.folds[0], plan.schema.width
        self.n_rows = joint.weight  # the independent rows that the sums are worth
        if np.all(sample.copies <= 1):  # the weights are no counts
            worth = independent_rows(sample.weights, sample.subjects, sample.cells)
            self.n_rows = float(sums.counts.sum() * worth / len(sample.rows))

        # From the raw label columns to the attribute's, centred within classes and whitened.
        self._labels = labels = joint[d:]
        strata = zip(plan.labels.sensitive_columns, table.constrained, strict=True)
        centring = contrast(labels, [cells[kept] for cells, kept in strata if kept.any()])
        variances, axes = np.linalg.eigh(centring.T @ labels.covariance() @ centring)
        kept = variances > 1e-12 * variances.max(initial=0)
        self._whitening = centring @ axes[:, kept] / np.sqrt(variances[kept])
        cross = joint.covariance(slice(d), slice(d, None)) @ self._whitening
        self._covariation = Covariation(joint[:d], cross, self.n_rows)

    @classmethod
    def of(cls, source: Source, settings: Settings, survey: Survey, *, linear: bool) -> Self:
        source, survey = _with_large_groups(source, settings, survey)
        plan, seen = ErasurePlan.draw_up(survey, settings, linear=linear), survey.sample.rows
        fence = Fence(plan.schema.encode(seen.X)[:], plan.cells(seen))
        sums = source.where(partial(plan.tame, fence)).reduce(plan.measure)
        table = Contingency(plan.labels, sums.counts, settings)
        if not table.constrained.any():
            raise InputError(
                f"No class of y holds {SMALLEST_CELL} rows each of two groups, so there is nothing "
                "to erase within the classes. To erase over all rows, pass ",
                Argument("criterion", "demographic_parity"),
                ".",
            )
        if n_wild := survey.n_rows - table.n_labelled:
            warn(
                f"{n_wild:,} of the {survey.n_rows:,} rows {'lies' if n_wild == 1 else 'lie'} over "
                f"{FAR} times as far from the centre as most. The fit and its probes leave such "
                "rows out. Check them for slips and fill values."
            )
        return cls(plan, sums, table)

    def without(self, held_out: Array) -> "ErasureFit":
        """The fit to all rows but those marked in the sample."""
        rows, sums = self.sample.rows, self.sums
        taken = self.plan.measure(rows[held_out])
        folds = tuple(
            whole - part if part.weight < whole.weight * (1 - 1e-9) else _emptied(whole)
            for whole, part in zip(sums.folds, taken.folds, strict=True)
        )
        rest = Sums(folds, sums.counts - taken.counts, (rows[~held_out],))
        return ErasureFit(self.plan, rest, self.table)

    def at(self, tau: float, rank: int | None = None) -> Erasure:
        """X itself at 0, the linear erasure at 0.5 and the chain at 1, with lines in between."""
        schema, groups = self.plan.schema, self.plan.groups if self.plan.groups.columns else None
        # Within classes, each has its own directions, and erasing all would erase the classes.
        by_class, covariation = self.plan.labels.by_class, self._covariation
        linear = covariation.worthwhile if by_class else covariation.leace
        if tau <= 0.5:
            return Erasure(schema, 0.0, linear, 2.0 * tau, None, groups)
        chain = self._transport[0]
        if rank is not None:
            last = self.narrowing(rank)
            chain = replace(chain, if_known=(*(chain.if_known or ()), last))
            chain = replace(chain, if_guessed=(*chain.if_guessed, last))
        return Erasure(schema, 0.0, linear, 2.0 - 2 * tau, chain, groups)

    def narrowing(self, rank: int) -> Narrowing:
        """Onto the leading principal axes of the chain's output."""
        mean, axes, _ = self._axes
        return Narrowing(mean, axes[:, :rank].copy())

    def error(self, rank: int, *, linear: bool = False) -> float:
        """The squared Mahalanobis distance that the fit's own errors put between groups' new rows.

        Those in the means add up over the axes that are kept, and those in the covariances over
        the pairs of axes. The latter are harder to learn, and count by the half that a probe finds
        with as many rows as the fit had. The `linear` erasure fits no covariances.
        """
        (_, erased, credences), (_, _, errors) = self._transport, self._axes
        belief = 0 if linear else erased.shares @ credences[erased.cells] ** 2
        return float(errors[:rank] @ (1 + belief * np.arange(1, rank + 1) / 2))

    def within_cells(self) -> float:
        """The share of X's variance that is not in the differences between the cells' means."""
        within = sum(np.trace((first + second).scatter) for first, second in self._halves)
        return float(within / (np.trace(self._covariation.x.scatter) or 1))

    def confounding(self) -> float:
        """The largest share of a class's or a target's variance that the attribute explains."""
        covariance, columns = self._labels.covariance(), self.plan.labels.target_columns.ravel()
        explained = np.sum((covariance[columns] @ self._whitening) ** 2, axis=1)
        by_chance = (np.sqrt(self._whitening.shape[1]) + 2) ** 2 / self.n_rows
        return float(np.max(explained / (np.diag(covariance)[columns] + 1e-9)) - by_chance)

    @cached_property
    def _halves(self) -> list[tuple[Moments, Moments]]:
        """Each cell's. One that is too small to hide in counts as empty."""
        halves, cells = self.sums.folds[1:], self.plan.cells(self.sample.rows)
        sizes = np.bincount(cells, minlength=len(self.plan.classes))
        if sizes.max() < SMALLEST_CELL:
            raise InputError(
                f"No group has {SMALLEST_CELL} rows once numbers are cut into fifths. Add rows, "
                "or pass ",
                Argument("kernel", "linear"),
                ".",
            )
        return [
            (first, second) if size >= SMALLEST_CELL else (_emptied(first), _emptied(second))
            for size, first, second in zip(sizes, halves[::2], halves[1::2], strict=True)
        ]

    @cached_property
    def _transport(self) -> tuple[Chain, CellSample, Array]:
        """The chain, the sample as it leaves it, and the credence of each cell's covariance."""
        plan, sample = self.plan, self.sample
        gaussian, credences = gaussian_transport(self._halves, plan.classes, self.n_rows)
        centred = sample.raw_labels(plan.labels) - self._labels.mean
        rows = CellSample(
            z=sample.x[:].astype(np.float32),
            weights=(sample.shares * len(sample.rows)).astype(np.float32),
            cells=plan.cells(sample.rows),
            subjects=sample.subjects,
            in_first_half=plan.in_first_half(sample.rows),
            labels=(centred @ self._whitening).astype(np.float32),
            classes=plan.classes,
        )
        filled = np.array([first.weight + second.weight > 0 for first, second in self._halves])
        linear, rng = self._covariation.significant, np.random.default_rng(plan.settings.seed)
        return *fit_chain(gaussian, linear, rows[filled[rows.cells]], rng), credences

    @cached_property
    def _axes(self) -> tuple[Array, Array, Array]:
        """The mean and principal axes of the chain's output, and the error along each.

        That is the squared error in a typical cell's mean against the rest, at unit variance.
        """
        erased, sample, n = self._transport[1], self.sample, self.sums.counts.sum()
        moments = Moments.of(erased.z, erased.weights)
        axes = np.linalg.eigh(moments.covariance())[1][:, ::-1].astype(np.float32)
        mean = moments.mean.astype(np.float32)
        z = (erased.z - mean) @ axes
        variances = erased.shares @ z**2
        errors = (variances > FLOOR * variances[0]) / erased.balance
        if sample.rows.subjects is None:
            return mean, axes, errors / self.n_rows
        # A sample holds only some of a subject's rows, and so shows only part of the effect.
        errors *= (1 + (erased.design_effects(z) - 1) * n / len(erased)).clip(0)
        return mean, axes, errors * np.mean(sample.weights**2) / (n * sample.weights.mean() ** 2)


def too_small(names: Iterable[str]) -> str:
    return (
        f"These groups have fewer than {SMALLEST_CELL} rows, too few to hide in, so the eraser "
        f"neither learns nor stores them: {listing(names)}. Merge them with others."
    )


def _with_large_groups(source: Source, settings: Settings, survey: Survey) -> tuple[Source, Survey]:
    """Leave out the rows whose attribute is missing, and then those of the smallest groups."""
    survey.check_complete(settings.allow_missing_sensitive)
    if survey.n_unknown:
        source = source.where(lambda rows: rows[complete_rows(rows.s)])
        survey = first_pass(source, settings)
    groups, lines = survey.groups("s")
    sizes = np.bincount(lines, survey.counts["count"])
    if groups.columns and (small := sizes < SMALLEST_CELL).any():
        if sizes[small].sum() > survey.n_rows / 2:
            raise InputError(
                f"Most rows are in groups of fewer than {SMALLEST_CELL}, too few to hide in. Merge "
                "groups, or pass more than 1 sample of each."
            )
        warn(too_small(compress(groups.names, small)))
        source = source.where(lambda rows: rows[~small[groups.codes(rows.s)]])
        survey = first_pass(source, settings)
    return source, survey


def _in_one_unit(rows: Rows) -> Schema:
    """With the columns only centred and all scaled alike, which keeps distances as they are."""
    schema = Schema.infer(rows.X, rows.weight_array())
    if others := schema.not_numeric:
        raise InputError(
            f"An eraser moves numbers, and the columns {listing(others)} hold categories or dates. "
            "Leave them out, ",
            TO_THE_ENCODER,
        )
    check_present(x := schema.encode(rows.X))
    centre = np.median(numbers := x.numbers.astype(float), axis=0)
    (unit,) = _usual(np.abs(numbers - centre).mean(axis=1, keepdims=True), np.floor)
    scaling = Scaling(centre, np.full(len(centre), unit), np.empty(0, int), shared=True)
    return replace(schema, scaling=scaling)


def _usual(sizes: Array, rounding: np.ufunc = np.ceil) -> Array:
    """The `USUAL` quantile of each column's values above 0, or 1 if it has none."""
    n_zeros = np.sum(sizes == 0, axis=0)
    places = n_zeros + rounding(USUAL * (len(sizes) - n_zeros - 1)).astype(int)
    found = np.sort(sizes, axis=0)[places.clip(max=len(sizes) - 1), np.arange(sizes.shape[1])]
    return np.where(found > 0, found, 1)


def _emptied(moments: Moments) -> Moments:
    return Moments(0, np.zeros_like(moments.mean), np.zeros_like(moments.scatter))
