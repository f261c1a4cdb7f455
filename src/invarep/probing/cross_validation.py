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
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from invarep._errors import FEWEST_ROWS
from invarep._typing import Array, Label
from invarep.data.columns import winsorized
from invarep.metrics.dependence import TINY, standardised
from invarep.models.leakage import TWO_SIDED_95, ProbeScore
from invarep.probing.probes import PROBES, WIDE, ProbeData, estimate, narrowed
from invarep.probing.representation import FEW_VALUES, Representation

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

Scope: TypeAlias = tuple[Label | None, Array | slice]
"""A class and its rows, or all rows."""


@dataclass(frozen=True)
class Reading:
    score: ProbeScore  # with the highest of the AUCs
    aucs: Array  # (views,)
    noise: Array  # (views, N_BATCHES): the product of two rows is the covariance of their AUCs
    is_extra: bool  # of one class, or of subjects. There may be many, each of few rows


def cross_validate(
    rows: Representation, least: int, seed: int, *, is_table: bool, quickly: bool, stop_above: float
) -> tuple[list[Reading], list[str]]:
    """Probes learn from new rows, a fold at a time, and from fitted rows. New rows score them.

    Also return the names of the groups that have under `least` new rows, or too few subjects.
    """
    rows = replace(rows, weights=rows.weights / rows.weights.mean())
    n_folds, n_new = N_TABLE_FOLDS if is_table else N_FOLDS, int(np.sum(~rows.fitted))
    n_scored = n_folds if is_table else min(n_folds, -(-ENOUGH_SCORED * n_folds // n_new))
    folds = rows.folds(n_folds)
    scored = (folds >= 0) & (folds < n_scored)
    blocks = (folds + 1) * (rows.strata.max() + 1) + rows.strata
    targets, too_small = _targets(rows, least)
    if not targets:
        return [], too_small
    truths = [Truth(rows, place, own, scored, blocks) for place, own in targets.items()]

    # In a table, the equal rows of a block are one cell, which the first of them stands for.
    keys = blocks * FEW_VALUES + rows.values if is_table else np.arange(len(blocks))
    _, first, cells = np.unique(keys, return_index=True, return_inverse=True)
    first, cells = np.sort(first), np.argsort(np.argsort(first))[cells]  # in the rows' random order
    data = _probe_data(rows, truths, first, cells, seed)
    folds, blocks, fitted = folds[first], blocks[first], rows.fitted[first]
    splits = [(~fitted & (folds != k), folds == k) for k in range(n_scored)]
    if np.sum(rows.fitted) >= FEWEST_ROWS:
        splits.append((fitted, scored[first]))
    # Two folds that teach each other share their luck, which up to doubles the variance.
    overlaps = {"new rows": 1 + (n_scored - 1) / (n_folds - 1), "fitted rows": 1}

    readings: list[Reading] = []
    ends = np.cumsum([own.shape[1] for own in targets.values()])[:-1]
    for name, own_data in _probes(rows, data, is_table, quickly):
        found = estimate(PROBES[name.removeprefix("unscaled ")], own_data, splits)
        sources = [np.sum(found[:n_scored], axis=0), *found[n_scored:]]
        for source, estimates in zip(overlaps, sources, strict=False):
            ranks = _centred_ranks(estimates, blocks, data.weights)
            parts = (np.hsplit(each[cells[scored]], ends) for each in (estimates, ranks))
            for truth, own, own_ranks in zip(truths, *parts, strict=True):
                readings += truth.readings(name, source, own, own_ranks, overlaps[source])
        scores = (reading.score for reading in readings if not reading.is_extra)
        if any((s.auc or 0) - TWO_SIDED_95 * s.standard_error > stop_above for s in scores):
            break
    return readings, too_small


def _targets(rows: Representation, least: int) -> tuple[dict[int, Array], list[str]]:
    """By each attribute's place, a number's `VIEWS` or an indicator for each large group."""
    new, targets, too_small = ~rows.fitted, {}, list[str]()
    for place, (attribute, s) in enumerate(zip(rows.attributes, rows.s.T, strict=True)):
        groups = attribute.groups or [attribute.name]  # a number's rows count as one group
        codes, count = (s if attribute.groups else 0 * s).astype(np.intp), len(groups)
        pairs = np.unique(rows.subjects[new] * count + codes[new]) % count
        sizes, n_subjects = (np.bincount(each, minlength=count) for each in (codes[new], pairs))
        is_large = (sizes >= least) & (n_subjects >= N_FOLDS)
        too_small += compress(groups, ~is_large)
        if len(large := np.flatnonzero(is_large)) > 1:
            targets[place] = (codes[:, None] == (large[1:] if count == 2 else large)).astype(float)
        elif len(large) and not attribute.groups:
            ranks = _centred_ranks(s[:, None], rows.strata, rows.weights)
            distances = _centred_ranks(np.abs(ranks), rows.strata, rows.weights)
            fifths = np.floor(5 * ranks + 2.5) == np.arange(5)
            targets[place] = np.hstack([ranks, distances, fifths])
    return targets, too_small


def _probe_data(
    rows: Representation, truths: list["Truth"], first: Array, cells: Array, seed: int
) -> ProbeData:
    targets, weights = np.hstack([truth.targets for truth in truths]), rows.weights
    targets = _means(targets - _means(targets, rows.strata, weights), cells, weights)[first]
    strata, weights = rows.strata[first], np.bincount(cells, weights)
    z = standardised(rows.z[first], np.float32 if rows.z.shape[1] > WIDE else np.float64)
    z -= _means(z, strata, weights.astype(z.dtype))
    is_main = np.concatenate([truth.views[:2].any(axis=0) for truth in truths])
    return ProbeData(z, rows.values[first], targets, is_main, weights, strata, seed)


def _probes(
    rows: Representation, data: ProbeData, is_table: bool, quickly: bool
) -> Iterator[tuple[str, ProbeData]]:
    """Each probe's name with what it reads: first the quick ones, the likeliest to find a leak."""
    scaled = replace(data, z=narrowed(data.z))
    if is_table:  # the kernels let values that lie close share their rows
        yield from ((name, scaled) for name in ("table of counts", "wide kernel", "narrow kernel"))
        return
    for name in ("wide kernel", "linear", "narrow kernel", "nearest neighbours"):
        yield name, scaled
    if rows.recur:
        yield "table of counts", scaled
    if (spreads := _unequal_spreads(rows.z)) is not None:  # many will use z in its own units
        unscaled = replace(data, z=narrowed(data.z * spreads.astype(data.z.dtype)))
        yield "unscaled wide kernel", unscaled
        yield "unscaled nearest neighbours", unscaled
    if not quickly:
        yield "MLP", scaled
        yield "boosted trees" if data.is_main.sum() <= MOST_BOOSTED else "forest", scaled


class Truth:
    """One attribute on the scored rows, against which estimates are scored."""

    def __init__(
        self, rows: Representation, place: int, targets: Array, scored: Array, blocks: Array
    ) -> None:
        self.attribute, self.targets = rows.attributes[place], targets
        self.views = VIEWS if self.attribute.groups is None else np.ones((1, targets.shape[1]))
        self.members, strata = targets[scored], rows.strata[scored]
        self.shares = rows.weights[scored] / rows.weights[scored].sum()
        self.batches = rows.subjects[scored] % N_BATCHES
        self.ranks = _centred_ranks(self.members, blocks[scored], self.shares)
        s = rows.s[scored, place, None]
        self.values = self.members if self.attribute.groups else standardised(s)
        self.means = _means(self.values, strata, self.shares)
        distinct, sizes = np.unique(strata, return_counts=True)
        self.scopes: list[Scope] = [(rows.classes[strata[0]], slice(None))]
        if len(distinct) > 1:
            own = [(rows.classes[each], strata == each) for each in distinct[sizes >= LARGE_CLASS]]
            self.scopes = [(None, slice(None)), *own]

    def readings(
        self, probe: str, source: str, estimates: Array, ranks: Array, overlap: float
    ) -> Iterator[Reading]:
        """One for all rows and one for each large class, where the attribute varies."""
        figures = self._accuracy if self.attribute.groups else self._fit
        for label, rows in self.scopes:
            shares = self.shares[rows] / self.shares[rows].sum()
            if np.max(shares @ self.ranks[rows] ** 2) > CONSTANT:
                aucs, noise, error = self._aucs(ranks[rows], rows, shares, overlap)
                score = ProbeScore(probe, self.attribute.name, label, 0, float(aucs.max()))
                others = figures(estimates[rows], ranks[rows], rows, shares)
                score = replace(score, learned_from=source, standard_error=error, **others)
                yield Reading(score, aucs, noise, is_extra=not isinstance(rows, slice))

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

    def _accuracy(
        self, estimates: Array, ranks: Array, rows: Array | slice, shares: Array
    ) -> dict[str, Any]:
        """Of the likeliest group, beside that of the stratum's largest."""
        members, base = self.members[rows], self.means[rows]

        def accuracy(chances: Array) -> float:
            if members.shape[1] == 1:
                return float(shares @ ((chances > 0.5) == members)[:, 0])
            return float(shares @ members[np.arange(len(members)), chances.argmax(axis=1)])

        return {"accuracy": accuracy(base + estimates), "chance_accuracy": accuracy(base)}

    def _fit(
        self, estimates: Array, ranks: Array, rows: Array | slice, shares: Array
    ) -> dict[str, Any]:
        """Spearman's correlation, and the R2 of a cubic that takes estimated ranks to values."""
        ranks, truth, roots = ranks[:, 0], self.ranks[rows, 0], np.sqrt(shares)
        scale = np.sqrt((shares @ ranks**2) * (shares @ truth**2))
        powers = np.vander(estimates[:, 0], 4) * roots[:, None]
        s = (self.values - self.means)[rows, 0] * roots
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
