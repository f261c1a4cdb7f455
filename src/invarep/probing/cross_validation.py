"""How the probes are trained and scored.

Every figure is an AUC. For a target t that is 1 in a group and 0 outside it, or that is a numeric
attribute, and with F and R the centred ranks of a probe's estimates and of t,

    AUC = 1/2 + E[F R] / (2 E[R^2]).

For a numeric attribute that is the mean AUC of "above a cut" over all cuts, each counted by the
pairs of rows that it parts. Ranks are taken within a fold and a stratum, so the strata are pooled.
The AUC is thus a sum of one term for each row. Adding up each subject's terms before multiplying
them gives covariances that allow for related rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse

from invarep._errors import FEWEST_ROWS
from invarep._typing import Array, Label
from invarep.data.columns import winsorized
from invarep.metrics.dependence import TINY, standardised
from invarep.models.leakage import TWO_SIDED_95, ProbeScore
from invarep.probing import probes
from invarep.probing.probes import WIDE, Probe, ProbeData, narrowed
from invarep.probing.representation import FEW_VALUES, Attribute, Representation

N_FOLDS, N_TABLE_FOLDS = 3, 5
ENOUGH_SCORED = 3000
"""Further folds are fitted only until this many rows were scored: an AUC is then within 0.02."""

FULL_GROUP = 100
"""Scored rows from which a group counts in full in the mean AUC. Smaller ones add mostly noise."""

BEYOND_DOUBT = 3.3
"""Standard errors above chance, from which a smaller group counts in full too."""

VIEWS = np.array([[1, 0, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 0, 0], [0, 0, 1, 1, 1, 1, 1]])
"""A number is read three ways, from seven targets: its rank, the rank of that rank's distance from
the middle, and its fifths as groups. The last two see what does not rise or fall with it."""

LARGE_CLASS = 50
"""Scored rows from which a class is also looked at by itself. It counts only beyond luck."""

MOST_BOOSTED = 16
"""Targets for which trees are boosted, since each takes a model of its own. More share a forest."""

CONSTANT = 1e-12
"""A variance of ranks that is only rounding."""

N_BATCHES = 2048
"""Subjects are summed in so many batches, over which the AUCs' covariances are taken."""


@dataclass(frozen=True)
class Reading:
    score: ProbeScore  # with the highest of the AUCs
    aucs: Array  # (views,)
    noise: Array  # (views, N_BATCHES): the product of two rows is the covariance of their AUCs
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
        first, cells = self._cells()
        data = self._data(first, cells, seed)
        folds, blocks = self.folds[first], self.blocks[first]
        splits = [((folds >= 0) & (folds != k), folds == k) for k in range(self.n_scored)]
        if np.sum(self.rows.fitted) >= FEWEST_ROWS:
            splits.append((folds < 0, (folds >= 0) & (folds < self.n_scored)))
        ends = np.cumsum([truth.targets.shape[1] for truth in self.truths])[:-1]
        readings: list[Reading] = []
        for probe, own_data in self._probes(data, quickly):
            found = probe.estimates(own_data, splits)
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

    def _probes(self, data: ProbeData, quickly: bool) -> Iterator[tuple[Probe, ProbeData]]:
        """Each probe with what it reads, the quick ones first."""
        scaled = replace(data, z=narrowed(data.z))
        if self.is_table:
            yield from ((probe, scaled) for probe in probes.TABLE_PROBES)
            return
        yield from ((probe, scaled) for probe in probes.QUICK_PROBES)
        if self.rows.recur:
            yield probes.TABLE, scaled
        if (spreads := _unequal_spreads(self.rows.z)) is not None:
            unscaled = replace(data, z=narrowed(data.z * spreads.astype(data.z.dtype)))
            yield from ((probe, unscaled) for probe in probes.UNSCALED_PROBES)
        if not quickly:
            yield probes.MLP, scaled
            yield probes.TREES if data.is_main.sum() <= MOST_BOOSTED else probes.FOREST, scaled

    def _targets(self, attribute: Attribute, s: Array) -> Array:
        """Those of a number's `VIEWS`, or an indicator for each group that is large enough."""
        rows, least = self.rows, self.min_group_size
        new = ~rows.fitted
        if attribute.groups is None:
            is_large = new.sum() >= least and len(np.unique(rows.subjects[new])) >= N_FOLDS
            self.too_small += [attribute.name] * (not is_large)
            ranks = _centred_ranks(s[:, None], rows.strata, self.weights)
            distances = _centred_ranks(np.abs(ranks), rows.strata, self.weights)
            fifths = np.floor(5 * ranks + 2.5) == np.arange(5)
            return np.hstack([ranks, distances, fifths]) if is_large else np.empty(0)
        codes, count = s.astype(np.intp), len(attribute.groups)
        pairs = np.unique(rows.subjects[new] * count + codes[new]) % count
        sizes, n_subjects = (np.bincount(each, minlength=count) for each in (codes[new], pairs))
        is_large = (sizes >= least) & (n_subjects >= N_FOLDS)
        self.too_small += compress(attribute.groups, ~is_large)
        large = np.flatnonzero(is_large) if is_large.sum() > 1 else np.empty(0)
        return (codes[:, None] == (large[1:] if count == 2 else large)).astype(float)

    def _cells(self) -> tuple[Array, Array]:
        """Return a row of each cell, and each row's cell. Only in a table has a cell several."""
        if not self.is_table:
            return np.arange(len(self.folds)), np.arange(len(self.folds))
        keys = self.blocks * FEW_VALUES + self.rows.values
        _, first, cells = np.unique(keys, return_index=True, return_inverse=True)
        order = np.argsort(first)  # the rows' own, which is random
        return first[order], np.argsort(order)[cells]

    def _data(self, first: Array, cells: Array, seed: int) -> ProbeData:
        rows, weights = self.rows, self.weights
        targets = np.hstack([truth.targets for truth in self.truths])
        targets = _means(targets - _means(targets, rows.strata, weights), cells, weights)[first]
        strata, weights = rows.strata[first], np.bincount(cells, weights)
        z = standardised(rows.z[first], np.float32 if rows.z.shape[1] > WIDE else np.float64)
        z -= _means(z, strata, weights.astype(z.dtype))
        is_main = np.concatenate([truth.is_main for truth in self.truths])
        return ProbeData(z, rows.values[first], targets, is_main, weights, strata, seed)


class Truth:
    """One attribute on the scored rows, against which estimates are scored."""

    def __init__(
        self, attribute: Attribute, s: Array, targets: Array, trial: CrossValidation
    ) -> None:
        self.attribute, self.targets, self.overlap = attribute, targets, trial.overlap
        self.views = VIEWS if attribute.groups is None else np.ones((1, targets.shape[1]))
        self.is_main = self.views[:2].any(axis=0)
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
            shares = self.shares[rows] / self.shares[rows].sum()
            overlap = self.overlap if source == "new rows" else 1
            if np.max(shares @ self.ranks[rows] ** 2) <= CONSTANT:
                continue
            aucs, noise, error = self._aucs(ranks[rows], rows, shares, overlap)
            if self.attribute.groups is None:
                figures = self._fit(estimates[rows, 0], ranks[rows, 0], rows, shares)
            else:
                figures = self._accuracy(estimates[rows], rows, shares)
            score = ProbeScore(
                probe,
                self.attribute.name,
                label,
                chance_margin=0,
                auc=float(aucs.max()),
                learned_from=source,
                standard_error=error,
            )
            is_extra = not isinstance(rows, slice)
            readings.append(Reading(replace(score, **figures), aucs, noise, is_extra))
        return readings

    def _aucs(
        self, ranks: Array, rows: Array | slice, shares: Array, overlap: float
    ) -> tuple[Array, Array, float]:
        """Return each view's mean AUC over its targets, their noise, and the first one's error.

        A few rows may agree by chance, so the error is at least what one of them could change.
        """
        truth, sizes = self.ranks[rows], np.count_nonzero(self.members[rows], axis=0)
        variances = np.maximum(shares @ truth**2, CONSTANT)
        slopes = shares @ (ranks * truth) / variances  # 2 AUC - 1, of variance 1 / (3 sizes)
        is_plain = slopes * np.sqrt(3 * sizes / overlap) > BEYOND_DOUBT
        counts = np.where(is_plain, FULL_GROUP, sizes.clip(max=FULL_GROUP)) * (variances > CONSTANT)
        counts = (self.views * counts)[self.views @ counts > 0]
        scales = counts / counts.sum(axis=1, keepdims=True) / 2
        aucs = np.clip(0.5 + scales @ slopes, 0, 1)
        terms = (scales / variances) @ ((ranks - truth * slopes) * truth).T * shares
        noise = np.zeros((len(aucs), N_BATCHES))
        for sums, own, auc in zip(noise, terms, aucs, strict=True):
            sums += np.bincount(self.batches[rows], own, N_BATCHES) * np.sqrt(overlap)
            sums *= min(1, (1 - auc) / (np.linalg.norm(sums) or 1))  # a perfect ranking is certain
        one_row = min(np.linalg.norm(scales[0] / variances) / (4 * len(shares)), 0.5)
        return aucs, noise, float(max(np.linalg.norm(noise[0]), one_row))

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
            "rank_correlation": float(shares @ (ranks * truth) / max(scale, CONSTANT)),
            "r2": float(1 - errors @ errors / (s @ s or 1) * len(s) / max(len(s) - 3, 1)),
        }


def _unequal_spreads(z: Array) -> Array | None:
    """Those of z's columns, if a minority hold its variance: standardising would drown them.

    Their squares have mean 1, and those that add next to nothing to a distance are 0.
    """
    some = winsorized(z[:512]).astype(np.float64)
    variances = np.var((some - some[0]) / np.abs(some).max(initial=TINY), axis=0)
    if variances.sum() ** 2 >= np.count_nonzero(variances) / 2 * np.sum(variances**2):
        return None
    variances *= variances > 0.01 * variances.mean()
    return np.sqrt(variances * np.count_nonzero(variances) / variances.sum())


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
