"""Validation and test rows, set aside from a source of any size to measure a path's models on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.stats import binom

from invarep._errors import CLASSES, FEWEST_ROWS, Argument, InputError, Message
from invarep._typing import Array, ColumnType, ColumnTypes, Label
from invarep.auditing.audit import prepare_audit
from invarep.auditing.auditor import Auditor
from invarep.data.groups import Grouping
from invarep.data.rows import Batches, Census, Reservoir, Rows, Source, Survey
from invarep.data.subjects import linked
from invarep.fit.path import ModelPath
from invarep.fit.sample import has_outcome, with_outcome
from invarep.metrics.rates import FOUR_FIFTHS

MOST_ROWS, MOST_CELLS, FEWEST_OF_MANY = 100_000, 10_000_000, 5_000
"""A share of the rows is cut down to this many, at which a rate is known to about 0.002."""

GOLDEN = (5**0.5 - 1) / 2
"""Its multiples, modulo 1, cover the unit interval evenly over any run of them."""


@dataclass(frozen=True)
class HeldRows:
    """The validation rows or the test rows, which are read as a path read its own."""

    rows: Rows
    path: ModelPath[Any]
    training: Rows | None  # if kept, their counts decide which groups are large enough
    seed: int
    balanced: bool  # whether accuracy is
    min_ratio: float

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
    def sensitive_types(self) -> list[ColumnType]:
        variable = self.path.table.labels.sensitive
        continuous = {
            *variable.grouping.edges,
            *(variable.smooth.columns if variable.smooth else ()),
        }
        return ["continuous" if c in continuous else "categorical" for c in self.rows.s.columns]

    @cached_property
    def auditor(self) -> Auditor:
        def target(rows: Rows) -> pl.DataFrame | None:
            return rows.y if self.has_one_target else None

        rows, training, settings = self.rows, self.training, self.path.settings
        classes = self.classes
        if classes and rows.y is not None:  # a test period may bring a class of its own
            seen = rows.y.to_series().drop_nulls().unique().sort()
            classes = list(dict.fromkeys([*classes, *seen]))
        return prepare_audit(
            target(rows),
            sensitive_features=rows.s,
            criterion=settings.criterion,
            favorable_label=self.path.table.favorable_label if classes else None,
            reference_group=settings.reference_group,
            intersections=settings.intersections,
            min_ratio=self.min_ratio,
            min_group_size=settings.min_group_size,
            sensitive_type=self.sensitive_types,
            sample_weight=rows.weights,
            weight_type=rows.weight_type,
            subjects=rows.subjects,
            balanced=self.balanced and bool(classes),
            random_state=self.seed,
            classes=classes,
            edges=self.path.table.labels.sensitive.grouping.edges,
            training=None if training is None else (target(training), training.s, training.weights),
        )


@dataclass(frozen=True)
class Holdout:
    """Three parts. Each subject is whole in one, unless the caller marked the test rows."""

    training: Source
    validation: Rows
    test: Rows
    all_training: Rows | None  # where they are few enough to be kept
    seed: int
    notes: tuple[str, ...]  # what the split leaves in doubt

    @classmethod
    def of(
        cls,
        source: Source,
        survey: Survey,
        sizes: tuple[float, float],
        seed: int,
        test_rows: Array | None = None,
    ) -> Self:
        """`survey` is the source's `survey_of`, and `test_rows` are positions in the source."""
        pool, n_rows = survey.sample.rows, survey.n_rows
        is_small, width = len(pool) == n_rows, pool.X.shape[1]
        unlinked = Batches(pool.batches) if is_small else source
        source = linked(unlinked, survey)[0]
        has_subjects = pool.subjects is not None or source is not unlinked
        by_people = pool.weight_type == "counts" and not has_subjects

        test = None
        if test_rows is not None:
            _check_test_rows(len(test_rows), n_rows, 1 if by_people else FEWEST_ROWS)
            chosen = source.where(lambda rows: _at(rows, test_rows, inside=True))
            source = source.where(lambda rows: _at(rows, test_rows, inside=False))
            test = _gathered(chosen, _most_rows(0, width), seed)
            pool, n_rows = _at(pool, test_rows, inside=False), n_rows - len(test_rows)
        wanted = sizes[: 2 if test is None else 1]
        if by_people:
            return cls._of_people(source, wanted, test, _most_rows(0, width) / n_rows, seed)
        counts = [_count(size, n_rows, width) for size in wanted]
        _check_counts(counts, n_rows)
        if has_subjects:  # the survey's sample holds parts of subjects, and none that were found
            share = 1 if is_small else sum(counts) / n_rows
            drawn = source.where(lambda rows: rows[rows.draws(seed, "frontier") < share])
            pool = _gathered(drawn, n_rows, seed)
        pool = pool[np.argsort(pool.position_array())]
        dealt = _deal(pool, survey.census, counts, seed)

        validation, tested = dealt if test is None else [*dealt, test]
        _check_part("validation", validation)
        _check_part("test", tested)
        notes = _shared_subjects(test, source) if test is not None and has_subjects else ()
        keep = partial(_without, keys=np.concatenate([_keys(part) for part in dealt]))
        kept = keep(pool) if is_small else None
        training = source.where(keep) if kept is None else Batches(kept.batches)
        return cls(training, validation, tested, kept, seed, notes)

    @classmethod
    def _of_people(
        cls, source: Source, sizes: Sequence[float], test: Rows | None, most: float, seed: int
    ) -> Self:
        """Deal the people of each row. A row of counts may be all those who had one outcome."""
        n_people = source.reduce(lambda rows: int(rows.weight_array().sum()))
        shares = [min(size, most) if size < 1 else size / n_people for size in sizes]
        _check_counts([round(share * n_people) for share in shares], n_people)
        *held, training = (
            source.where(partial(_people, shares=shares, part=part, seed=seed))
            for part in range(len(shares) + 1)
        )
        validation, *others = (_gathered(part, MOST_ROWS, seed) for part in held)
        kept = _gathered(training, MOST_ROWS, seed) if most >= 1 else None
        return cls(training, validation, others[0] if test is None else test, kept, seed, ())

    def measuring(
        self, path: ModelPath[Any], balanced: bool, min_ratio: float = FOUR_FIFTHS
    ) -> tuple[HeldRows, HeldRows]:
        """The validation rows and the test rows, for a path that learned from the others."""
        held = HeldRows(self.validation, path, self.all_training, self.seed, balanced, min_ratio)
        test, _ = replace(held, rows=self.test), held.auditor
        try:
            _ = test.auditor
        except InputError as error:
            cause = "The test rows cannot be measured. A group that they lack counts as empty. "
            raise InputError(cause, *error.args) from None
        return held, test

    def some_training(self, size: int) -> Rows:
        return _gathered(self.training.where(with_outcome), size, self.seed)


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


def check_size(name: str, size: object) -> None:
    is_count = isinstance(size, Integral) and not isinstance(size, bool) and int(size) >= 1
    if not (is_count or (isinstance(size, Real) and 0 < float(size) < 1)):
        raise InputError(
            Argument(name), f" cannot be {size!r}. Give a share below 1, or a number of rows."
        )


def _deal(rows: Rows, census: Census, counts: list[int], seed: int) -> list[Rows]:
    """Return parts of about these sizes, in each of which classes and groups keep their shares.

    One subject of each class is never dealt, so that no held-out class is unknown to the models.
    """
    classes, groups = (
        Grouping.of(seen, "categorical").codes(frame)
        if frame is not None and seen.width
        else np.zeros(len(rows), np.intp)
        for frame, seen in ((rows.y, census.part("y")), (rows.s, census.part("s")))
    )
    subjects = rows.subject_codes()
    by_cell = np.lexsort((rows.draws(seed, "split"), groups, classes))
    listed = subjects[by_cell[np.sort(_firsts(subjects[by_cell]))]]
    turns = (np.random.default_rng(seed).random() + GOLDEN * np.arange(len(listed))) % 1
    order = listed[np.argsort(turns, kind="stable")]  # any stretch of it is a stratified sample
    order = order[~np.isin(order, subjects[by_cell[_firsts(classes[by_cell])]])]

    sizes = np.bincount(subjects)[order]
    if rows.subjects is None and sizes.sum() < sum(counts) / 2:
        raise InputError(
            "Most classes have a single row, so none is left to test on. Merge rare classes, "
            "or treat the target as continuous."
        )
    ends = np.cumsum(counts) * min(sizes.sum(), sum(counts)) // sum(counts)
    parts = np.searchsorted(ends, np.cumsum(sizes) - sizes / 2)
    return [rows[np.isin(subjects, order[parts == part])] for part in range(len(counts))]


def _people(rows: Rows, shares: Sequence[float], part: int, seed: int) -> Rows:
    """Of rows of counts, one part of a multinomial draw. The last part is what the shares leave."""
    left, parts = rows.weight_array(), []
    for place, share in enumerate(shares):
        chance = share / (1 - sum(shares[:place]))
        parts.append(binom.ppf(rows.row_draws(seed, f"people {place}"), left, chance).clip(0))
        left = left - parts[-1]
    return replace(rows, weights=[*parts, left][part]).weighted()


def _firsts(codes: Array) -> Array:
    return np.unique(codes, return_index=True)[1]


def _most_rows(size: float, width: int) -> int:
    return int(size if size >= 1 else np.clip(MOST_CELLS // width, FEWEST_OF_MANY, MOST_ROWS))


def _count(size: float, n_rows: int, width: int) -> int:
    return min(round(size * n_rows), _most_rows(size, width)) if size < 1 else int(size)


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
    if (n_known := int(has_outcome(rows).sum())) < FEWEST_ROWS:
        raise InputError(
            f"Only {n_known} of the {len(rows):,} {name} rows have an outcome, and a model cannot "
            f"be scored on fewer than {FEWEST_ROWS}. Pass more rows whose outcome is known."
        )


def _shared_subjects(test: Rows, others: Source) -> tuple[str, ...]:
    tested = np.unique(_keys(test))
    n_shared = others.reduce(lambda rows: int(np.isin(_keys(rows), tested).sum()))
    note = Message(
        f"{n_shared:,} rows outside ",
        Argument("test_rows"),
        " belong to subjects who also have rows inside. The figures hold for returning "
        "subjects, and may be too good for new ones.",
    )
    return (note,) if n_shared else ()


def _gathered(source: Source, size: int, seed: int) -> Rows:
    """A random sample of at most this size, in the source's order."""
    sample = source.reduce(lambda rows: Reservoir.of(rows, rows.row_draws(seed, "test"), size))
    return sample.rows[np.argsort(sample.rows.position_array())]


def _keys(rows: Rows) -> Array:
    """What is dealt whole: each row's subject, or else its own position."""
    return rows.position_array() if rows.subjects is None else rows.subjects


def _without(rows: Rows, keys: Array) -> Rows:
    return rows[~np.isin(_keys(rows), keys)]


def _at(rows: Rows, positions: Array, inside: bool) -> Rows:
    return rows[np.isin(rows.position_array(), positions, invert=not inside)]
