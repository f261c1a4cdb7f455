"""Validation and test rows, set aside from a source of any size to measure a path's models on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.stats import binom

from invarep._display import FOUR_FIFTHS
from invarep._errors import CLASSES, FEWEST_ROWS, Argument, InputError, Message, counted
from invarep._typing import Array, ColumnType, ColumnTypes, Label
from invarep.auditing.attributes import Attributes, AuditedRows
from invarep.auditing.auditor import Auditor
from invarep.data.groups import quintiles
from invarep.data.rows import Batches, Rows, Source, Survey
from invarep.data.subjects import linked
from invarep.fit.path import ModelPath
from invarep.fit.settings import BudgetSettings

MOST_ROWS, MOST_CELLS, FEWEST_OF_MANY = 100_000, 10_000_000, 5_000
"""A share of the rows is cut down to this many, at which a rate is known to about 0.002."""

LOPSIDED = 0.9
"""Where one class has this share of the rows, a plain model on z would predict nothing else."""

GOLDEN = (5**0.5 - 1) / 2
"""Its multiples, modulo 1, cover the unit interval evenly over any run of them."""


@dataclass(frozen=True)
class Holdout:
    """Three parts. Each subject is whole in one, unless the caller marked the test rows."""

    training: Source
    validation: Rows
    test: Rows
    all_training: Rows | None  # if few enough to be kept; they decide which groups are compared
    seed: int
    notes: tuple[str, ...]  # what the split leaves in doubt

    @classmethod
    def of(
        cls,
        source: Source,
        survey: Survey,
        sizes: Sequence[float],
        seed: int,
        test_rows: Array | None = None,
    ) -> Self:
        """`survey` is the source's `survey_of`, and `test_rows` are positions in the source."""
        n_rows, width = survey.n_rows, survey.sample.rows.X.shape[1]
        if is_small := len(survey.sample.rows) == n_rows:
            source = Batches(survey.sample.rows.batches)
        source, survey = linked(source, survey)
        pool, most = survey.sample.rows, _most_rows(0, width)
        by_people = pool.weight_type == "counts" and pool.subjects is None

        marked = []
        if test_rows is not None:
            _check_test_rows(len(test_rows), n_rows, 1 if by_people else FEWEST_ROWS)
            marked = [source.where(partial(_at, test_rows, inside=True)).sample(most, seed)]
            unmarked = partial(_at, test_rows, inside=False)
            source, pool = source.where(unmarked), unmarked(pool)
            sizes, n_rows = sizes[:1], n_rows - len(test_rows)
        notes = _shared_subjects(marked[0], source) if marked and pool.subjects is not None else ()

        if by_people:
            *dealt, training = _deal_people(source, sizes, most / n_rows, seed)
            parts = [part.sample(MOST_ROWS, seed) for part in dealt] + marked
        else:
            counts = [int(size if size >= 1 else min(round(size * n_rows), most)) for size in sizes]
            _check_counts(counts, n_rows)
            if pool.subjects is not None and not is_small:  # the sample holds parts of subjects
                share = sum(counts) / n_rows
                drawn = source.where(lambda rows: rows[rows.draws(seed, "frontier") < share])
                pool = drawn.sample(n_rows, seed)
            parts = _deal(pool[np.argsort(pool.position_array())], survey, counts, seed)
            keys, parts = np.concatenate([_keys(part) for part in parts]), parts + marked
            training = source.where(lambda rows: rows[~np.isin(_keys(rows), keys)])
            _check_part("validation", parts[0])
            _check_part("test", parts[1])
        kept = training.sample(n_rows, seed) if is_small else None
        training = training if kept is None else Batches(kept.batches)
        return cls(training, parts[0], parts[1], kept, seed, notes)

    def measuring(self, path: ModelPath[Any]) -> "tuple[HeldRows, HeldRows]":
        """The validation rows and the test rows, for a path that learned from the others."""
        validation = HeldRows(self.validation, self, path)
        test, _ = replace(validation, rows=self.test), validation.auditor
        try:
            _ = test.auditor
        except InputError as error:
            cause = "The test rows cannot be measured. A group that they lack counts as empty. "
            raise InputError(cause, *error.args) from None
        return validation, test

    def some_training(self, size: int) -> Rows:
        return self.training.where(Rows.with_outcome).sample(size, self.seed)


@dataclass(frozen=True)
class HeldRows:
    """The validation rows or the test rows, which are read as a path read its own."""

    rows: Rows
    holdout: Holdout
    path: ModelPath[Any]

    @cached_property
    def output(self) -> Callable[[Any], Array]:
        """From any of the path's models to its predictions, or its z."""
        return self.path.outputs(self.rows.X)

    @cached_property
    def score(self) -> Callable[[Any], Array]:
        return self.path.favorable_scores(self.rows.X)

    @property
    def n_rows(self) -> int:
        """Where the weights are counts, the people."""
        return self.auditor.design.count(np.ones(len(self.rows), bool))

    @property
    def has_one_target(self) -> bool:
        return self.rows.y is not None and self.rows.y.width == 1

    @property
    def classes(self) -> list[Label]:
        """Those that were learned. Empty unless there is one target, which holds classes."""
        labels = self.path.table.labels
        return labels.classes if self.has_one_target and not labels.target.smooth else []

    @property
    def selects(self) -> bool:
        """Whether one of those classes is the favourable one."""
        return self.auditor.rows.favorable is not None

    @property
    def selection_rate(self) -> float | None:
        """That which is held along the path."""
        return self.budgeted.selection_rate if self.budgeted else None

    @property
    def budgeted(self) -> BudgetSettings | None:
        """A predictor's settings."""
        return self.path.settings if isinstance(self.path.settings, BudgetSettings) else None

    @property
    def balanced(self) -> bool:
        """Whether accuracy is."""
        if self.budgeted:
            return self.budgeted.class_weight == "balanced"
        sizes = self.path.table.counts.sum(axis=1)
        return bool(sizes.max() > LOPSIDED * sizes.sum())

    @property
    def utility_name(self) -> str:
        if self.path.task == "eraser" or self.rows.y is None:
            return "variance_kept"
        return self.auditor.utility_name if self.has_one_target else "mean_r2"

    @property
    def sensitive_types(self) -> list[ColumnType]:
        variable = self.path.table.labels.sensitive
        numbers = {*variable.grouping.edges, *(variable.smooth.columns if variable.smooth else ())}
        return ["continuous" if c in numbers else "categorical" for c in self.rows.s.columns]

    @cached_property
    def auditor(self) -> Auditor:
        settings, table, classes = self.path.settings, self.path.table, self.classes
        if classes and self.rows.y is not None:  # a test period may bring a class of its own
            seen = self.rows.y.to_series().drop_nulls().unique().sort()
            classes = list(dict.fromkeys([*classes, *seen]))
        favorable, training = table.favorable_label if classes else None, self.holdout.all_training

        def read(rows: Rows) -> AuditedRows:
            y, sampling = rows.y if self.has_one_target else None, (rows.weights, rows.weight_type)
            return AuditedRows.read(y, rows.s, classes, favorable, *sampling, rows.subjects)

        rows = read(self.rows)
        edges = quintiles(rows.s, self.sensitive_types, rows.design.weights)
        edges |= table.labels.sensitive.grouping.edges
        groups = settings.min_group_size, settings.reference_group, settings.intersections
        attributes = Attributes.of(rows, edges, *groups, read(training) if training else None)
        line = (self.budgeted.min_ratio if self.budgeted else None) or FOUR_FIFTHS
        balanced = self.balanced and bool(classes)
        return Auditor(attributes, settings.fairness, balanced, line, self.holdout.seed)


def survey_of(
    rows: Rows,
    *,
    seed: int,
    target_type: ColumnTypes,
    sensitive_type: ColumnTypes = "auto",
    sizes: Iterable[float] = (),
) -> Survey:
    """Survey a batch, with a sample that is large enough for the parts of these `sizes`."""
    width = rows.X.shape[1]
    size = max(sum(_most_rows(size, width) for size in sizes), 2 * _most_rows(0, width))
    return Survey.of(
        rows,
        size=size + CLASSES.most,  # a row of each class is kept for training
        seed=seed + 1,  # the estimator's own sample, by default from the same seed, is another
        target_type=target_type,
        sensitive_type=sensitive_type,
    )


def _deal(rows: Rows, survey: Survey, counts: list[int], seed: int) -> list[Rows]:
    """Return parts of about these sizes, in each of which classes and groups keep their shares.

    One subject of each class is never dealt, so that no held-out class is unknown to the models.
    """
    classes = survey.groups("y")[0].codes(rows.s if rows.y is None else rows.y)
    groups = survey.groups("s")[0].codes(rows.s)
    subjects = rows.subject_codes()
    by_cell = np.lexsort((rows.draws(seed, "split"), groups, classes))
    listed = pl.Series(subjects[by_cell]).unique(maintain_order=True).to_numpy()
    turns = (np.random.default_rng(seed).random() + GOLDEN * np.arange(len(listed))) % 1
    order = listed[np.argsort(turns, kind="stable")]  # any stretch of it is a stratified sample
    spared = subjects[by_cell[np.unique(classes[by_cell], return_index=True)[1]]]
    order = order[~np.isin(order, spared)]

    sizes = np.bincount(subjects)[order]
    if rows.subjects is None and sizes.sum() < sum(counts) / 2:
        raise InputError(
            "Most classes have a single row, so none is left to test on. Merge rare classes, "
            "or treat the target as continuous."
        )
    ends = np.cumsum(counts) * min(sizes.sum(), sum(counts)) // sum(counts)
    parts = np.searchsorted(ends, np.cumsum(sizes) - sizes / 2)
    return [rows[np.isin(subjects, order[parts == part])] for part in range(len(counts))]


def _deal_people(source: Source, sizes: Sequence[float], most: float, seed: int) -> list[Source]:
    """Part the people of each row of counts, which may be all those who had one outcome.

    They go by a multinomial draw, and the last part is what the `sizes` leave.
    """
    n_people = source.reduce(lambda rows: int(rows.weight_array().sum()))
    shares = [min(size, most) if size < 1 else size / n_people for size in sizes]
    _check_counts([round(share * n_people) for share in shares], n_people)

    def people(part: int, rows: Rows) -> Rows:
        left, parts = rows.weight_array(), []
        for place, share in enumerate(shares):
            chance = share / (1 - sum(shares[:place]))
            parts.append(binom.ppf(rows.row_draws(seed, f"people {place}"), left, chance).clip(0))
            left = left - parts[-1]
        return replace(rows, weights=[*parts, left][part]).weighted()

    return [source.where(partial(people, part)) for part in range(len(shares) + 1)]


def _most_rows(size: float, width: int) -> int:
    return int(size if size >= 1 else np.clip(MOST_CELLS // width, FEWEST_OF_MANY, MOST_ROWS))


def _check_test_rows(count: int, n_rows: int, fewest: int) -> None:
    if not fewest <= count < n_rows:
        raise InputError(
            Argument("test_rows"),
            f" marks {count:,} of the {n_rows:,} rows. Mark at least {fewest}, and leave the "
            "others to learn from.",
        )


def _check_counts(counts: list[int], n_rows: int) -> None:
    if min(*counts, n_rows - sum(counts)) < FEWEST_ROWS:
        aside = " and ".join(map("{:,} for {}".format, counts, ("validation", "testing")))
        rows = "rows" if len(counts) == 2 else "rows outside the test"
        raise InputError(
            f"{n_rows:,} {rows} are too few to set aside {aside}: each part, and the rest, needs "
            f"{FEWEST_ROWS}. Pass more rows, or hold out other shares of them."
        )


def _check_part(name: str, rows: Rows) -> None:
    if len(np.unique(_keys(rows))) < 2:
        raise InputError(
            f"The {name} rows would come from fewer than 2 subjects, so nothing could be said of "
            "others. Pass more subjects, or check that ",
            Argument("subjects"),
            " names people and not groups.",
        )
    if (n_known := int(rows.has_outcome().sum())) < FEWEST_ROWS:
        raise InputError(
            f"Only {n_known} of the {len(rows):,} {name} rows have an outcome, and a model cannot "
            f"be scored on fewer than {FEWEST_ROWS}. Pass more rows whose outcome is known."
        )


def _shared_subjects(test: Rows, others: Source) -> tuple[str, ...]:
    tested = np.unique(_keys(test))
    n_shared = others.reduce(lambda rows: int(np.isin(_keys(rows), tested).sum()))
    note = Message(
        f"{counted(n_shared, 'row')} outside ",
        Argument("test_rows"),
        f" {'belongs' if n_shared == 1 else 'belong'} to subjects who also have rows inside. The "
        "figures hold for returning subjects, and may be too good for new ones.",
    )
    return (note,) if n_shared else ()


def _keys(rows: Rows) -> Array:
    """What is dealt whole: each row's subject, or else its own position."""
    return rows.position_array() if rows.subjects is None else rows.subjects


def _at(positions: Array, rows: Rows, inside: bool) -> Rows:
    return rows[np.isin(rows.position_array(), positions, invert=not inside)]
