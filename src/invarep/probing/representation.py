"""Rows of a representation as the probes get them: which belong together, sampled, and pooled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import polars as pl
from scipy import sparse
from scipy.stats import contingency

from invarep._errors import FEWEST_ROWS
from invarep._typing import Array, Label
from invarep.data.frames import complete_rows
from invarep.data.groups import Grouping, quintile_edges
from invarep.kernel.arrays import slices
from invarep.metrics.dependence import standardised
from invarep.probing.probes import WIDE

FEW_VALUES, ROWS_A_VALUE = 256, 10
"""A z with at most so many values, and on average so many rows for each, is read from tables."""

MOST_POOLED = 30_000_000
"""Numbers in z, past which only a sample of the subjects have their rows taken together."""

COMMON_VALUE = 5
"""A value of z that occurs this often will occur in new rows too. Rarer ones may be copies."""

FEWEST_REPEATED = 100
"""Counts that are multiples of those of fewer rows were rounded or designed, and not repeated."""

BY_CHANCE = 0.005
"""How often independent rows may seem repeated, or subjects' sizes seem to go with a group."""


@dataclass(frozen=True)
class Attribute:
    name: str
    groups: Sequence[str] | None  # the names of its codes, or None if it is numeric


@dataclass(frozen=True)
class Representation:
    """Rows of z, with what is known of each."""

    attributes: Sequence[Attribute]
    classes: Sequence[Label | None]  # of each stratum
    z: Array
    values: Array  # a code for each different row of z
    s: Array  # (rows, attributes): numbers, or group codes
    strata: Array  # probes work within each
    subjects: Array  # codes from 0
    weights: Array
    copies: Array  # the independent observations in each row: its weight if weights are counts
    fitted: Array  # marks the rows that the encoder saw: probes learn from them, and score none

    @classmethod
    def of(
        cls,
        z: Array,
        s: pl.DataFrame,
        continuous: Sequence[str],
        classes: Sequence[Label | None],
        subjects: Array | None,
        **columns: Array,
    ) -> Self:
        """Leave out the rows that have no stratum (-1), no weight or no attribute.

        Without `subjects`, the rows that show themselves to be copies become one subject.
        """
        kept = np.flatnonzero(
            (columns["strata"] >= 0) & (columns["weights"] > 0) & complete_rows(s)
        )
        z = z if len(kept) == len(z) else z[kept]
        columns = {name: column[kept] for name, column in columns.items()}
        columns["subjects"] = _codes(kept if subjects is None else subjects[kept])
        attributes, numbers = _read_attributes(s[kept], continuous)
        rows = cls(attributes, classes, z, _row_codes(z), numbers, **columns)
        if subjects is not None or not len(kept):
            return rows
        return replace(rows, subjects=rows._repeats() if rows.has_few_values else rows._copies())

    def __getitem__(self, rows: Array) -> Self:
        own: dict[str, Any] = {
            n: v[rows] for n, v in vars(self).items() if isinstance(v, np.ndarray)
        }
        return replace(self, **own)

    @property
    def is_numeric(self) -> Array:
        return np.array([attribute.groups is None for attribute in self.attributes])

    @property
    def joint_groups(self) -> Array:
        """The intersection of the categorical attributes."""
        return np.where(self.is_numeric[-1], 0, self.s[:, -1]).astype(np.intp)

    @property
    def groups(self) -> Array:
        """`s` as codes, with each number cut into fifths."""
        columns = zip(self.s.T, self.is_numeric, strict=True)
        return np.column_stack([_fifths(s, self.weights) if cut else s for s, cut in columns])

    @property
    def has_few_values(self) -> bool:
        return self.values.max() < min(FEW_VALUES, self.copies[~self.fitted].sum() / ROWS_A_VALUE)

    @property
    def recur(self) -> bool:
        """Whether many rows have the z of another."""
        return bool(np.count_nonzero(np.bincount(self.values)) < 0.95 * len(self.values))

    def _copies(self) -> Array:
        """Subjects for a z of many values: one for all the rows of a rare value.

        Where every count is a multiple of k, the table was repeated k times. Where equal rows
        differ in the attribute they are strangers, as new rows will be.
        """
        counts = np.bincount(self.values)
        times = np.gcd.reduce(counts)
        is_rare = counts[self.values] < COMMON_VALUE * times
        rare = np.c_[self.values, self.s][is_rare]
        n_equal, n_same = (len(rare) - len(np.unique(_row_codes(v))) for v in (rare[:, :1], rare))
        if times == 1 and n_same < 0.95 * n_equal:
            return self.subjects
        return np.where(is_rare, self.values, len(counts) + self.subjects)

    def _repeats(self) -> Array:
        """Subjects for a z of few values, whose equal rows are mostly strangers.

        Repeats leave two traces. Either every kind of row occurs a multiple of k times, or a row
        is more often like the next one than like one a little further on, which sorting does not
        bring about. Shuffled repeats in unequal numbers leave none.
        """
        if self.copies.max() > 1:
            return self.subjects
        kinds = _row_codes(np.c_[self.values, self.s, self.strata])
        counts = np.bincount(kinds)
        times = np.gcd.reduce(counts)
        is_long = len(kinds) >= times * max(FEWEST_REPEATED, 2 * len(counts))
        if is_long and float(times) ** -len(counts) < BY_CHANCE / 5:  # of this k, or a larger one
            return np.argsort(np.argsort(kinds, kind="stable")) // times
        near, far = (np.count_nonzero(kinds[lag:] != kinds[:-lag]) for lag in (1, 4))
        if near > 2 * len(counts) and far > 1.25 * near + 3 * np.sqrt(near):
            return np.cumsum(np.diff(kinds, prepend=kinds[0]) != 0)
        return self.subjects

    def counted(self, most: int, rng: np.random.Generator) -> Self:
        """With a row for each of the observations, or of a sample of them."""
        if self.copies.max() == 1:
            return self
        counts = rng.binomial(self.copies.astype(int), min(most / self.copies.sum(), 1))
        rows = self[np.repeat(np.arange(len(counts)), counts)]
        subjects, ones = np.arange(counts.sum()), np.ones(counts.sum())
        return replace(rows, subjects=subjects, weights=rows.weights / rows.copies, copies=ones)

    def sample(self, most: int, rng: np.random.Generator) -> Self:
        """Up to `most` new rows and as many fitted ones, shuffled, with the shares of the groups.

        A fitted row is left out if its subject has a new one, which a probe would know by sight.
        """
        fitted = self.fitted & ~np.isin(self.subjects, self.subjects[~self.fitted])
        chosen = []
        for mask in (~self.fitted, fitted):
            rows = rng.permutation(np.flatnonzero(mask))
            if len(rows) > most:
                rows = rows[np.lexsort((self.s[rows, -1], self.strata[rows]))]
                rows = rows[np.arange(most) * len(rows) // most]
            chosen.append(rows)
        return self[rng.permutation(np.concatenate(chosen))]

    def folds(self, n_folds: int) -> Array:
        """Each new row's fold, and -1 for the fitted rows.

        Subjects are dealt out in turn along the strata and groups, so that the folds are alike.
        """
        rows = np.flatnonzero(~self.fitted)
        _, first, subject = np.unique(self.subjects[rows], return_index=True, return_inverse=True)
        order = np.lexsort((first, self.s[rows[first], -1], self.strata[rows[first]]))
        folds = np.full(len(self.z), -1)
        folds[rows] = np.argsort(order)[subject] % n_folds
        return folds

    def by_subject(self, rng: np.random.Generator) -> Iterator[Self]:
        """Tables with one row for each subject that has several in a stratum.

        A mean of more rows is less noisy. So where the subjects' sizes go with the attribute, which
        is not z's doing, each table takes one number of rows from all subjects that have so many.
        """
        if np.bincount(self.subjects).max() == 1:
            return
        is_drawn = rng.random(self.subjects.max() + 1) < MOST_POOLED / self.z.size
        units = _codes((self.subjects * (self.strata.max() + 1) + self.strata) * 2 + self.fitted)
        kept = np.flatnonzero(is_drawn[self.subjects] & (np.bincount(units)[units] > 1))
        kept = kept[np.argsort(units[kept], kind="stable")]
        _, first, sizes = np.unique(units[kept], return_index=True, return_counts=True)
        if np.array_equal(self.values[kept], self.values[kept[first]].repeat(sizes)):
            return  # they are copies
        if not any(_are_related(_fifths(sizes), each) for each in self[kept[first]].groups.T):
            yield from self[kept]._pooled(sizes)
            return
        smaller = 0
        for size in np.quantile(sizes, [0.02, 0.2, 0.5, 0.8], method="lower"):
            if size >= 1.5 * smaller:
                starts, smaller = first[sizes >= size, None], size
                rows = self[kept[starts + np.arange(size)].ravel()]
                yield from rows._pooled(np.full(len(starts), size))

    def _pooled(self, sizes: Array) -> Iterator[Self]:
        """The mean and spread of z in runs of rows of these sizes, if there is anything to probe.

        The attributes are the mean of each number, and the groups that subjects seldom leave.
        """
        first, run = np.cumsum(sizes) - sizes, np.arange(len(sizes)).repeat(sizes)
        mean = sparse.csr_array((1 / sizes[run], (run, np.arange(len(run)))))
        changes = mean @ (self.s != self.s[first][run]) > 0
        kept = self.is_numeric | (changes.mean(axis=0) < 0.1)
        if not kept.any() or np.sum(~self.fitted[first]) < 2 * FEWEST_ROWS:
            return
        if self.has_few_values:
            one_hot = sparse.eye_array(self.values.max() + 1, format="csr")[self.values]
            z = (mean @ one_hot).toarray()
        else:
            z = standardised(self.z)
            variances = np.maximum(mean @ z**2 - (mean @ z) ** 2, 0)
            spreads = variances if z.shape[1] <= WIDE else variances.mean(axis=1, keepdims=True)
            z = np.hstack([mean @ z, np.sqrt(spreads)])
        yield replace(
            self[first],
            attributes=list(compress(self.attributes, kept)),
            z=z,
            values=np.arange(len(z)),
            s=np.where(self.is_numeric, mean @ self.s, self.s[first])[:, kept],
            weights=mean @ self.weights,
        )


def _read_attributes(s: pl.DataFrame, continuous: Sequence[str]) -> tuple[list[Attribute], Array]:
    """Each column and, last, the categorical ones together; and their numbers or group codes."""
    attributes = [Attribute(name, None) for name in continuous]
    values = [s[name].cast(pl.Float64).to_numpy() for name in continuous]
    names = [name for name in s.columns if name not in continuous]
    for columns in [[name] for name in names] + ([names] if len(names) > 1 else []):
        grouping = Grouping.of(s[columns], "categorical")
        attributes.append(Attribute(", ".join(columns), grouping.names))
        values.append(grouping.codes(s) if len(s) else np.empty(0))
    return attributes, np.column_stack(values).astype(np.float64)


def _codes(keys: Array) -> Array:
    return np.unique(keys, return_inverse=True)[1]


def _row_codes(z: Array) -> Array:
    """Number the different rows. Two share a code by accident less than once in 4e9 pairs."""
    factors = np.random.default_rng(0).integers(2**64, size=2 * z.shape[1], dtype=np.uint64)
    hashes = [factors[:0]] + [
        np.add(z[rows], 0.0, dtype=np.float64, order="C").view(np.uint32) @ factors  # -0 is 0
        for rows in slices(len(z), 1 + 2**16 // z.shape[1])
    ]
    return _codes(np.concatenate(hashes))


def _fifths(numbers: Array, weights: Array | None = None) -> Array:
    return np.searchsorted(quintile_edges(numbers, weights), numbers)


def _are_related(codes: Array, others: Array) -> bool:
    table = contingency.crosstab(codes, others).count
    return bool(contingency.chi2_contingency(table).pvalue < BY_CHANCE)
