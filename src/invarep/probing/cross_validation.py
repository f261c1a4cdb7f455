"""Rows of a representation, how they are split for the probes, and how the probes are scored.

Every figure is an AUC. For a target t that is 1 in a group and 0 outside it, or that is a numeric
attribute, and with F and R the centred ranks of a probe's estimates and of t,

    AUC = 1/2 + E[F R] / (2 E[R^2]).

For a numeric attribute that is the mean AUC of "above a cut" over all cuts, each counted by the
pairs of rows that it parts. Ranks are taken within a fold and a stratum, so the strata are pooled.
The AUC is thus a sum of one term for each row. Adding up each subject's terms before multiplying
them gives covariances that allow for related rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import polars as pl
from scipy import sparse

from invarep._errors import FEWEST_ROWS
from invarep._typing import Array, Label
from invarep.data.frames import complete_rows
from invarep.data.groups import Grouping
from invarep.kernel.arrays import slices
from invarep.metrics.dependence import standardised
from invarep.models.leakage import TWO_SIDED_95, ProbeScore
from invarep.probing.probes import (
    MLP,
    QUICK_PROBES,
    TABLE_PROBES,
    TREES,
    WIDE,
    Probe,
    ProbeData,
    narrowed,
)

FEW_VALUES, ROWS_A_VALUE = 256, 10
"""A z with at most so many values, and on average so many rows for each, is read from tables."""

MOST_COUNTED = 200_000
"""People that a table is made of, where each row stands for several."""

MOST_POOLED = 30_000_000
"""Numbers in z, past which only a sample of the subjects have their rows taken together."""

COMMON_VALUE = 5
"""A value of z that occurs this often will occur in new rows too. Rarer equal rows are copies."""

N_FOLDS, N_TABLE_FOLDS = 3, 5
ENOUGH_SCORED = 3000
"""Further folds are fitted only until this many rows were scored: an AUC is then within 0.02."""

FULL_GROUP = 100
"""Scored rows from which a group counts in full in the mean AUC. Smaller ones add mostly noise."""

LARGE_CLASS = 300
"""Scored rows from which a class is also looked at by itself."""

MOST_BOOSTED = 16
"""Targets for which trees are grown, since each takes a model of its own."""

N_BATCHES = 2048
"""Subjects are summed in so many batches, over which the AUCs' covariances are taken."""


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
        **columns: Array,
    ) -> Self:
        """Leave out the rows that have no stratum (-1), no weight or no attribute."""
        kept = np.flatnonzero(
            (columns["strata"] >= 0) & (columns["weights"] > 0) & complete_rows(s)
        )
        z = z if len(kept) == len(z) else z[kept]
        columns = {name: column[kept] for name, column in columns.items()}
        attributes, numbers = _read_attributes(s[kept], continuous)
        return cls(attributes, classes, z, _value_codes(z), numbers, **columns)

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
    def has_few_values(self) -> bool:
        return self.values.max() < min(FEW_VALUES, self.copies[~self.fitted].sum() / ROWS_A_VALUE)

    def counted(self, rng: np.random.Generator) -> Self:
        """With a row for each of the observations, or of a sample of them."""
        if self.copies.max() == 1:
            return self
        counts = rng.binomial(self.copies.astype(int), min(MOST_COUNTED / self.copies.sum(), 1))
        rows = self[np.repeat(np.arange(len(counts)), counts)]
        subjects, ones = np.arange(counts.sum()), np.ones(counts.sum())
        return replace(rows, subjects=subjects, weights=rows.weights / rows.copies, copies=ones)

    def with_copies_joined(self) -> Self:
        """Make one subject of equal rows, unless subjects are known or the value is a common one.

        Where every count is a multiple of k, the table was repeated k times.
        """
        if np.bincount(self.subjects).max() > 1:
            return self
        counts = np.bincount(self.values)
        is_rare = counts[self.values] < COMMON_VALUE * np.gcd.reduce(counts)
        return replace(self, subjects=np.where(is_rare, self.values, len(counts) + self.subjects))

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

    def by_subject(self, rng: np.random.Generator) -> Self | None:
        """One row for each subject that has several in a stratum: the mean and spread of its z.

        Its attributes are the mean of each number, and the groups that subjects seldom leave.
        """
        if np.bincount(self.subjects).max() == 1:
            return None
        is_drawn = rng.random(self.subjects.max() + 1) < MOST_POOLED / self.z.size
        rows = self[is_drawn[self.subjects]]
        keys = (rows.subjects * (self.strata.max() + 1) + rows.strata) * 2 + rows.fitted
        _, first, unit, sizes = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        several, are_copies = sizes > 1, np.array_equal(rows.values, rows.values[first][unit])
        if are_copies or np.sum(several & ~rows.fitted[first]) < 2 * FEWEST_ROWS:
            return None
        mean = sparse.csr_array((1 / sizes[unit], (unit, np.arange(len(unit)))))[several]
        changes = mean @ (rows.s != rows.s[first][unit]) > 0
        if not (kept := rows.is_numeric | (changes.mean(axis=0) < 0.1)).any():
            return None
        if rows.has_few_values:
            one_hot = sparse.eye_array(rows.values.max() + 1, format="csr")[rows.values]
            z = (mean @ one_hot).toarray()
        else:
            z = standardised(rows.z)
            variances = np.maximum(mean @ z**2 - (mean @ z) ** 2, 0)
            spreads = variances if z.shape[1] <= WIDE else variances.mean(axis=1, keepdims=True)
            z = np.hstack([mean @ z, np.sqrt(spreads)])
        pooled = rows[first[several]]
        return replace(
            pooled,
            attributes=list(compress(rows.attributes, kept)),
            z=z,
            values=np.arange(len(z)),
            s=np.where(rows.is_numeric, mean @ rows.s, pooled.s)[:, kept],
            weights=mean @ rows.weights,
        )


@dataclass(frozen=True)
class Reading:
    score: ProbeScore
    noise: Array  # (N_BATCHES,): the product of two readings' is the covariance of their AUCs
    is_extra: bool  # of one class, or of subjects. There may be many, each of few rows


class CrossValidation:
    """Probes learn from new rows, a fold at a time, and from fitted rows. New rows score them."""

    def __init__(self, rows: Representation, min_group_size: int, *, is_table: bool) -> None:
        self.rows, self.min_group_size, self.is_table = rows, min_group_size, is_table
        n_folds, n_new = N_TABLE_FOLDS if is_table else N_FOLDS, int(np.sum(~rows.fitted))
        self.n_scored = n_folds if is_table else min(n_folds, -(-ENOUGH_SCORED * n_folds // n_new))
        # Two folds that teach each other share their luck, which up to doubles the variance.
        self.overlap = 1 + (self.n_scored - 1) / (n_folds - 1)
        self.folds = rows.folds(n_folds)
        self.blocks = (self.folds + 1) * (rows.strata.max() + 1) + rows.strata
        self.weights = rows.weights / rows.weights.mean()
        self.too_small: list[str] = []
        self.truths = [
            Truth(attribute, s, targets, self)
            for attribute, s in zip(rows.attributes, rows.s.T, strict=True)
            if (targets := self._targets(attribute, s)).size
        ]

    @cached_property
    def scored(self) -> Array:
        return np.flatnonzero((self.folds >= 0) & (self.folds < self.n_scored))

    def readings(self, seed: int, quickly: bool, stop_above: float) -> list[Reading]:
        if not self.truths:
            return []
        data, first, cells = self._data(seed)
        folds, blocks = self.folds[first], self.blocks[first]
        splits = [((folds >= 0) & (folds != k), folds == k) for k in range(self.n_scored)]
        if np.sum(self.rows.fitted) >= FEWEST_ROWS:
            splits.append((folds < 0, (folds >= 0) & (folds < self.n_scored)))
        ends = np.cumsum([truth.targets.shape[1] for truth in self.truths])[:-1]
        readings: list[Reading] = []
        for probe in self._probes(data, quickly):
            found = probe.estimates(data, splits)
            sources = [np.sum(found[: self.n_scored], axis=0), *found[self.n_scored :]]
            for source, estimates in zip(("new rows", "fitted rows"), sources, strict=False):
                ranks = _centred_ranks(estimates, blocks, data.weights)
                parts = (np.hsplit(each[cells[self.scored]], ends) for each in (estimates, ranks))
                for truth, own, own_ranks in zip(self.truths, *parts, strict=True):
                    readings += truth.readings(probe.name, source, own, own_ranks)
            lows = (
                (r.score.auc or 0) - TWO_SIDED_95 * r.score.standard_error
                for r in readings
                if not r.is_extra
            )
            if max(lows, default=0) > stop_above:
                break
        return readings

    def _probes(self, data: ProbeData, quickly: bool) -> Sequence[Probe]:
        if self.is_table or quickly:
            return TABLE_PROBES if self.is_table else QUICK_PROBES
        return [*QUICK_PROBES, MLP, *[TREES] * (data.targets.shape[1] <= MOST_BOOSTED)]

    def _targets(self, attribute: Attribute, s: Array) -> Array:
        """A numeric attribute's ranks, or an indicator for each group that is large enough."""
        rows, least = self.rows, self.min_group_size
        new = ~rows.fitted
        if attribute.groups is None:
            is_large = new.sum() >= least and len(np.unique(rows.subjects[new])) >= N_FOLDS
            self.too_small += [attribute.name] * (not is_large)
            return _centred_ranks(s[:, None], rows.strata, self.weights)[:, : int(is_large)]
        codes, count = s.astype(np.intp), len(attribute.groups)
        pairs = np.unique(rows.subjects[new] * count + codes[new]) % count
        sizes, n_subjects = (np.bincount(each, minlength=count) for each in (codes[new], pairs))
        is_large = (sizes >= least) & (n_subjects >= N_FOLDS)
        self.too_small += compress(attribute.groups, ~is_large)
        large = np.flatnonzero(is_large) if is_large.sum() > 1 else np.empty(0)
        return (codes[:, None] == (large[1:] if count == 2 else large)).astype(float)

    def _data(self, seed: int) -> tuple[ProbeData, Array, Array]:
        """What the probes learn from, one row of each of its cells, and the cell of each row."""
        rows, weights = self.rows, self.weights
        first = cells = np.arange(len(weights))
        if self.is_table:
            keys = self.blocks * FEW_VALUES + rows.values
            _, first, cells = np.unique(keys, return_index=True, return_inverse=True)
            order = np.argsort(first)
            first, cells = first[order], np.argsort(order)[cells]
        targets = np.hstack([truth.targets for truth in self.truths])
        targets = _means(targets - _means(targets, rows.strata, weights), cells, weights)[first]
        strata, weights = rows.strata[first], np.bincount(cells, weights)
        z = standardised(rows.z[first], np.float32 if rows.z.shape[1] > WIDE else np.float64)
        z -= _means(z, strata, weights.astype(z.dtype))
        data = ProbeData(narrowed(z), rows.values[first], targets, weights, strata, seed)
        return data, first, cells


class Truth:
    """One attribute on the scored rows, against which estimates are scored."""

    def __init__(
        self, attribute: Attribute, s: Array, targets: Array, trial: CrossValidation
    ) -> None:
        self.attribute, self.targets, self.overlap = attribute, targets, trial.overlap
        scored, rows = trial.scored, trial.rows
        self.s, self.members, self.strata = s[scored], targets[scored], rows.strata[scored]
        self.shares = trial.weights[scored] / trial.weights[scored].sum()
        self.batches = rows.subjects[scored] % N_BATCHES
        self.ranks = _centred_ranks(self.members, trial.blocks[scored], self.shares)
        strata, sizes = np.unique(self.strata, return_counts=True)
        labels = [rows.classes[stratum] for stratum in strata]
        self.scopes: list[tuple[Label | None, Array | slice]] = [(labels[0], slice(None))]
        if len(strata) > 1:
            own = zip(labels, (self.strata == stratum for stratum in strata), strict=True)
            self.scopes = [(None, slice(None)), *compress(own, sizes >= LARGE_CLASS)]

    def readings(self, probe: str, source: str, estimates: Array, ranks: Array) -> list[Reading]:
        """One for all rows and one for each large class, where the attribute varies."""
        readings = []
        for label, rows in self.scopes:
            shares, truth = self.shares[rows] / self.shares[rows].sum(), self.ranks[rows]
            variances = shares @ truth**2
            counts = np.minimum(np.count_nonzero(self.members[rows], axis=0), FULL_GROUP)
            if not (counts := counts * (variances > 1e-12)).any():
                continue
            scales = counts / counts.sum() / (2 * np.maximum(variances, 1e-12))
            covariances = shares @ (ranks[rows] * truth)
            residuals = ranks[rows] - truth * covariances / np.maximum(variances, 1e-12)
            noise = np.bincount(
                self.batches[rows], shares * (residuals * truth @ scales), N_BATCHES
            )
            noise *= np.sqrt(self.overlap if source == "new rows" else 1)
            auc, error = np.clip(0.5 + covariances @ scales, 0, 1), np.linalg.norm(noise)
            noise *= min(1, (1 - auc) / (error or 1))  # a perfect ranking does not vary
            if self.attribute.groups is None:
                figures = self._fit(estimates[rows, 0], ranks[rows, 0], rows, shares)
            else:
                figures = self._accuracy(estimates[rows], rows, shares)
            score = ProbeScore(
                probe,
                self.attribute.name,
                label,
                chance_margin=0,
                auc=float(auc),
                learned_from=source,
                standard_error=float(np.linalg.norm(noise)),
            )
            readings.append(Reading(replace(score, **figures), noise, not isinstance(rows, slice)))
        return readings

    @cached_property
    def _group_shares(self) -> Array:
        return _means(self.members, self.strata, self.shares)

    def _accuracy(self, estimates: Array, rows: Array | slice, shares: Array) -> dict[str, Any]:
        """Of the likeliest group, beside that of the stratum's largest."""

        def accuracy(chances: Array) -> float:
            members = self.members[rows]
            if members.shape[1] == 1:
                return float(shares @ ((chances > 0.5) == members)[:, 0])
            return float(shares @ members[np.arange(len(members)), chances.argmax(axis=1)])

        base = self._group_shares[rows]
        return {"accuracy": accuracy(base + estimates), "chance_accuracy": accuracy(base)}

    @cached_property
    def _numbers(self) -> Array:
        s = standardised(self.s[:, None])
        return (s - _means(s, self.strata, self.shares))[:, 0]

    def _fit(
        self, estimates: Array, ranks: Array, rows: Array | slice, shares: Array
    ) -> dict[str, Any]:
        """Spearman's correlation, and the R2 of a cubic that takes estimated ranks to values."""
        truth, roots = self.ranks[rows, 0], np.sqrt(shares)
        scale = np.sqrt((shares @ ranks**2) * (shares @ truth**2))
        powers, s = np.vander(estimates, 4) * roots[:, None], self._numbers[rows] * roots
        errors = s - powers @ np.linalg.lstsq(powers, s)[0]
        return {
            "rank_correlation": float(shares @ (ranks * truth) / scale) if scale > 1e-12 else 0.0,
            "r2": float(1 - errors @ errors / (s @ s or 1) * len(s) / max(len(s) - 3, 1)),
        }


def _read_attributes(s: pl.DataFrame, continuous: Sequence[str]) -> tuple[list[Attribute], Array]:
    """Each column and, last, the categorical ones together; and their numbers or group codes."""
    attributes = [Attribute(name, None) for name in continuous]
    values = [s[name].cast(pl.Float64).to_numpy() for name in continuous]
    names = [name for name in s.columns if name not in continuous]
    for columns in [[name] for name in names] + ([names] if len(names) > 1 else []):
        grouping = Grouping.of(s[columns], "categorical")
        attributes.append(Attribute(", ".join(columns), grouping.names))
        values.append(grouping.codes(s))
    return attributes, np.column_stack(values).astype(np.float64)


def _value_codes(z: Array) -> Array:
    """Number the different rows. Two share a code by accident less than once in 4e9 pairs."""
    factors = np.random.default_rng(0).integers(2**64, size=2 * z.shape[1], dtype=np.uint64)
    hashes = [factors[:0]] + [
        np.add(z[rows], 0.0, dtype=np.float64, order="C").view(np.uint32) @ factors  # -0 is 0
        for rows in slices(len(z), 1 + 2**16 // z.shape[1])
    ]
    return np.unique(np.concatenate(hashes), return_inverse=True)[1]


def _means(values: Array, parts: Array, weights: Array) -> Array:
    """For each row, the mean of its part."""
    shares = (weights / np.bincount(parts, weights)[parts]).astype(values.dtype)
    return (sparse.csr_array((shares, (parts, np.arange(len(parts))))) @ values)[parts]


def _centred_ranks(values: Array, blocks: Array, weights: Array) -> Array:
    """In each column, half of the block's weight below a value less that above: -1/2 to 1/2."""
    totals, ranks = np.bincount(blocks, weights), np.empty(values.shape)
    middles, sizes = (np.cumsum(totals) - totals / 2)[blocks], totals[blocks]
    for j, column in enumerate(values.T):
        levels = blocks * len(column) + np.unique(column, return_inverse=True)[1]
        levels = np.unique(levels, return_inverse=True)[1]
        masses = np.bincount(levels, weights)
        ranks[:, j] = ((np.cumsum(masses) - masses / 2)[levels] - middles) / sizes
    return ranks
