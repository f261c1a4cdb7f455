"""Choosing how many codes there are, and their weight, by what they would leak on new rows.

The best probe of a code is the table of counts, so none has to be trained. But the training rows'
table misleads in two ways. Chance lifts its AUC. And where prices have evened the table out, they
have undone the sample's luck too, which on new rows is a leak of the same size. With f the share
of the luck that was undone, and AUCs counted from 0.5,

    leak^2 = max(seen^2 - (1 - f)^2 chance^2, 0) + f^2 chance^2

This is Stein's estimate of a held-out figure, without the noise of holding rows out.
"""

from bisect import bisect
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtri

from invarep._typing import Array
from invarep.encoders.invariant.quantizer import CodingProblem, Quantizer
from invarep.fit.sample import Sample
from invarep.probing.cross_validation import FULL_GROUP

CODE_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
WEIGHTS = (0, 0.3, 1, 3, 9, 27, 81, 243, 729)

REFINEMENTS, CLOSE_ENOUGH = 3, 0.95
"""Weights tried between two of those, until this share of the budget is used."""

FALSE_ALARMS = 0.01
"""How often codes that are independent of the attribute may seem to depend on it."""

MOST_CHANCE = 1.25
"""Times the budget. Where chance alone gives more, the estimate is too rough to choose by."""

UNPROVEN = 0.05
"""How far over the budget sampling error may put the estimate before classes must share codes."""

NEARLY_FREE = 0.04
"""The share of its use that a quantizer may give up to hide what could be chance."""

RETREATS = np.geomspace(0.45, 0.005, 24)
"""Shares of the rows that are left to one of two codes, on the way to a constant."""


class Reading(NamedTuple):
    """What the best probe makes of some codes. Each figure is an AUC, less 0.5."""

    leak: float  # the estimate for new rows
    floor: float  # the part of it that a heavier weight can only raise
    chance: float  # what the training rows would show of independent codes
    row_leak: float  # the estimate for one row, where `leak` is for a subject's rows together
    evident: bool  # whether the training rows show more than chance could


NOTHING = Reading(0, 0, 0, 0, evident=False)


class Question:
    """Some groups that a probe tries to tell apart, within one stratum."""

    def __init__(self, sample: Sample, problem: CodingProblem, groups: Array) -> None:
        """`groups` is -1 for the rows that are not asked about."""
        self.rows = rows = np.flatnonzero(groups >= 0)
        self.groups = groups = np.unique(groups[rows], return_inverse=True)[1]
        own = problem[rows]
        self.shares, self.mass = own.shares, problem.shares[rows].sum()
        sizes = np.bincount(groups, own.shares)
        squares = np.bincount(groups, own.shares**2 / sample.copies[rows])
        counted = np.minimum(sizes**2 / squares, FULL_GROUP)
        self.importance = counted / counted.sum()  # of each group's AUC against the rest
        variances = squares / sizes**2 + (squares.sum() - squares) / (1 - sizes) ** 2
        self.noise = self.importance @ np.sqrt(variances)  # times `_spread`, the AUC by chance
        # The part of the groups that each column of phi accounts for.
        means = own.means(groups, own.attribute)
        self.loadings = means.T**2 @ (self.importance * sizes / (1 - sizes))
        # A probe sees a subject's rows together, if they are all of one group.
        self.subjects = np.unique(sample.subjects[rows], return_inverse=True)[1]
        n_subjects = self.subjects.max() + 1
        has_one_group = len(np.unique(self.subjects * len(sizes) + groups)) == n_subjects
        self.rows_pooled = len(rows) / n_subjects if has_one_group else 1

    def read(self, codes: Array, freedom: Array | float, false_alarms: float) -> Reading:
        codes, n_groups = codes[self.rows], len(self.importance)
        cells = codes * n_groups + self.groups
        table = np.bincount(cells, self.shares, (codes.max() + 1) * n_groups).reshape(-1, n_groups)
        shares = table.sum(axis=1)
        if np.count_nonzero(shares) == 1:
            return NOTHING
        seen = self.importance @ _aucs(table[shares > 0]) - 0.5
        effect = self._design_effect(codes, shares)
        chance = self.noise * _spread(shares[shares > 0]) * np.sqrt(effect)
        undone = min(float(np.sum(self.loadings * freedom)), 1)
        leak = np.sqrt(max(seen**2 - ((1 - undone) * chance) ** 2, 0) + (undone * chance) ** 2)
        degrees = max(np.sqrt(shares).sum() ** 2 - 1, 1) * (n_groups - 1)
        # The mean of a chi variable is a little under the root of its degrees of freedom.
        evident = seen**2 * (degrees - 0.4) > chance**2 * chdtri(degrees, false_alarms)
        gain = np.sqrt(max(self.rows_pooled / max(effect, 1), 1))  # of averaging over those rows
        return Reading(gain * leak, gain * undone * chance, gain * chance, leak, evident)

    def _design_effect(self, codes: Array, shares: Array) -> float:
        """The table's variance, as a multiple of what it would be if the rows were independent.

        It is above 1 where a subject keeps its group, and below where each is seen in every group.
        """
        if self.subjects.max() + 1 == len(codes):
            return 1
        terms = self.shares * (self.groups % 2 - self.shares @ (self.groups % 2))
        scaled = csr_array((terms / np.sqrt(shares[codes]), (self.subjects, codes)))
        by_subject = np.sum(scaled.data**2) - np.sum(np.bincount(self.subjects, terms) ** 2)
        return max(float(by_subject / (terms**2 @ (1 / shares[codes] - 1))), 0)


def _questions(sample: Sample, problem: CodingProblem) -> Iterator[list[Question]]:
    """For each way of grouping the rows, what a probe is asked in each stratum.

    The ways are each column's groups and their intersections. A number is cut at its median, and
    into its middle half and the rest.
    """
    grouping, known = sample.s.variable.grouping, problem.strata >= 0
    ways = [sample.s.codes]
    if len(grouping.columns) > 1:
        owners = (grouping.margin((column,))[1] for column in grouping.columns)
        ways += [own.take(sample.s.codes, mode="clip") for own in owners]
    for values in sample.s.continuous.T:
        ranks = np.unique(values, return_inverse=True)[1]
        masses = np.bincount(ranks, sample.shares * known)
        places = ((np.cumsum(masses) - masses / 2) / (masses.sum() or 1))[ranks]
        ways += [1 * (places > 0.5), 1 * (np.abs(places - 0.5) > 0.25)]
    strata = problem.strata == np.unique(problem.strata[known])[:, None]
    for groups in ways:
        asked = [np.where(rows, groups, -1) for rows in strata if np.ptp(groups[rows])]
        if asked:
            yield [Question(sample, problem, own) for own in asked]


def _aucs(table: Array) -> Array:
    """Of each group against the rest, with the codes ranked by their odds."""
    rest = table.sum(axis=1, keepdims=True) - table
    order = np.argsort(table / (table + rest), axis=0)
    own, others = (np.take_along_axis(t / t.sum(axis=0), order, axis=0) for t in (table, rest))
    return np.sum(own * (others.cumsum(axis=0) - others / 2), axis=0)


def _spread(shares: Array) -> float:
    """The AUC, less 0.5, of codes whose odds have normal errors of variance 1 / share."""
    products = np.outer(shares, shares)
    errors = np.sqrt(2 / np.pi * products * (shares[:, None] + shares))
    return float(errors.sum() - errors.trace()) / 4


class Candidate:
    """A quantizer without its unused codes, and what it does on the training rows."""

    def __init__(self, search: "CodeSearch", quantizer: Quantizer) -> None:
        codes = quantizer.codes(search.problem)
        is_used = np.bincount(codes, minlength=len(quantizer)) > 0
        self.quantizer, self.codes = quantizer.only(is_used), (np.cumsum(is_used) - 1)[codes]
        self.explained = search.problem.explained(self.codes)  # the share of t's variance
        self.reading = search.read(self.codes, quantizer.freedom)
        self.leak = self.reading.leak


class CodeSearch:
    """Follows each number of codes through ever heavier weights, as far as is asked of it."""

    def __init__(
        self, sample: Sample, problem: CodingProblem, classes: Array, most_codes: int | None
    ) -> None:
        """`classes` are the rows' likeliest, or all 0. Each gets a code of its own if it can."""
        self.problem, self.questions = problem, list(_questions(sample, problem))
        self.classes, self.n_classes = classes, max(len(np.unique(classes)), 2)
        self.target_rank = sample.y.variable.rank
        most = most_codes or max(CODE_COUNTS[-1], self.n_classes)
        counts = {*CODE_COUNTS, self.n_classes, most}
        self.counts = sorted((n for n in counts if n <= most), reverse=True)
        self.needed = min(self.n_classes, most)
        self._paths: dict[int, list[Candidate]] = {}

    def read(self, codes: Array, freedom: Array | float = 0) -> Reading:
        """The worst of each figure over the ways of grouping, with the strata pooled.

        A stratum that evidently leaks also counts by itself, or larger ones would dilute it.
        """
        false_alarms = FALSE_ALARMS / max(sum(map(len, self.questions)), 1)
        worst = np.array(NOTHING, float)
        for strata in self.questions:
            readings = [asked.read(codes, freedom, false_alarms) for asked in strata]
            pooled = np.average(readings, axis=0, weights=[asked.mass for asked in strata])
            alone = [own._replace(floor=0, chance=0) for own in readings if own.evident]
            worst = np.vstack([worst, pooled, *alone]).max(axis=0)
        leak, floor, chance, row_leak, evident = worst
        return Reading(leak, floor, chance, row_leak, evident > 0)

    def free(self, n_codes: int) -> Candidate:
        """The codes of k-means, which hide nothing."""
        return next(self._path(n_codes))

    def supported(self, chance: float) -> list[int]:
        """The numbers of codes that the target needs, or for which chance gives at most this."""
        fewest = self.free(self.needed)
        for_each = fewest.reading.chance**2 / max(len(fewest.quantizer) - 1, 1)
        return [n for n in self.counts if n <= self.needed or (n - 1) * for_each <= chance**2]

    def at_weight(self, weight: float, chance: float) -> Candidate:
        """The better by the objective of the most codes that are supported, and those needed."""

        def reached(n_codes: int) -> Candidate:
            *_, last = islice(self._path(n_codes), bisect(WEIGHTS, weight))
            return self._fitted(last.quantizer, weight) if last.quantizer.weight < weight else last

        found = map(reached, sorted({self.supported(chance)[0], self.needed}))
        return min(found, key=lambda candidate: self.problem.objective(candidate.codes, weight))

    def within(self, budget: float) -> Candidate | None:
        """The most useful codes that keep the budget, or come as near as the rows can show."""
        best: Candidate | None = None
        tried = np.inf
        for n_codes in self.supported(MOST_CHANCE * budget):
            if n_codes >= tried and n_codes > self.needed:  # t had no room for so many
                continue
            free, to_beat = self.free(n_codes), best.explained if best else 0
            if free.explained <= to_beat:
                break
            tried = len(free.quantizer)
            for option in self._options(n_codes, budget, to_beat):
                if best is None or option.explained > best.explained:
                    best = option
        return best

    def _options(self, n_codes: int, budget: float, to_beat: float) -> Iterator[Candidate]:
        """Codes of this number that keep the budget, or else come as near as the rows can show."""
        over: list[Candidate] = []
        found, is_spare = None, n_codes > self.needed
        for candidate in self._path(n_codes):
            if candidate.leak <= budget:
                found = self._between(over[-1], candidate, budget) if over else candidate
                break
            if is_spare and (candidate.reading.floor > budget or candidate.explained < to_beat):
                return  # a heavier weight would only make that worse
            over.append(candidate)
        if found and len(found.quantizer) > 1:
            yield found
        elif over and not is_spare:
            yield from _safe_side(over, budget, is_last=n_codes == 2)
        if over and n_codes == 2:
            yield from (c for c in self._retreats(over[0], over[-1]) if c.leak <= budget)

    def _between(self, over: Candidate, within: Candidate, budget: float) -> Candidate:
        """Close in on the lightest weight that keeps the budget."""
        for _ in range(REFINEMENTS):
            if within.leak >= CLOSE_ENOUGH * budget:
                break
            aim = (1 + CLOSE_ENOUGH) / 2 * budget
            share = np.clip((over.leak - aim) / (over.leak - within.leak), 0.2, 0.8)
            low, high = np.log1p([over.quantizer.weight, within.quantizer.weight])
            middle = self._fitted(over.quantizer, float(np.expm1(low + share * (high - low))))
            over, within = (over, middle) if middle.leak <= budget else (middle, within)
        return within

    def _retreats(self, *candidates: Candidate) -> Iterator[Candidate]:
        """Where prices cannot mix the groups, a code that few rows take still says little."""
        problem = self.problem
        for quantizer in (c.quantizer for c in candidates if len(c.quantizer) == 2):
            scores = quantizer.values(problem.kept) - (problem.memberships @ quantizer.prices).T
            levels = np.append(RETREATS, 1 - RETREATS)
            leads = scores[1] - scores[0]
            cuts = np.quantile(leads, levels, weights=problem.shares, method="inverted_cdf")
            for cut in np.unique(cuts):
                beyond = leads[leads > cut + 1e-5].min(initial=np.inf)
                if np.isfinite(beyond):
                    offsets = quantizer.offsets - [0, (cut + beyond) / 2]
                    yield Candidate(self, replace(quantizer, offsets=offsets, weight=0))

    def _path(self, n_codes: int) -> Iterator[Candidate]:
        if n_codes not in self._paths:
            codes = self.classes * (n_codes >= self.n_classes)
            n_directions = max(self.target_rank, (n_codes - 1).bit_length())  # one a bit
            start = Quantizer.start(self.problem, codes, n_codes, n_directions)
            self._paths[n_codes] = [self._fitted(start, 0)]
        path = self._paths[n_codes]
        for step, weight in enumerate(WEIGHTS):
            if step == len(path):
                if not path[-1].quantizer.prices[:, 1:].size:  # one code, or nothing to price
                    return
                path.append(self._fitted(path[-1].quantizer, weight))
            yield path[step]

    def _fitted(self, start: Quantizer, weight: float) -> Candidate:
        return Candidate(self, start.fitted(self.problem, weight))


def _safe_side(path: list[Candidate], budget: float, *, is_last: bool) -> list[Candidate]:
    """The first codes that hide about as well as any, if only sampling error is left in them.

    They must be near the budget too, unless nothing shows at all or there can be no fewer codes.
    """
    is_evident = path[0].reading.evident
    if not (is_evident or is_last):
        path = [c for c in path if c.explained >= (1 - NEARLY_FREE) * path[0].explained]
    least = min(candidate.leak for candidate in path)
    found = next(candidate for candidate in path if candidate.leak <= 1.1 * least)
    is_noise = not found.reading.evident or found.leak <= 1.5 * found.reading.chance
    is_near = found.reading.row_leak <= budget + UNPROVEN or is_last or not is_evident
    return [found] if is_noise and is_near else []
