"""`FairScorecard`'s points at any budget."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import entr, expit

from invarep._errors import Argument, InputError, Limit, is_number, listing
from invarep._typing import Array
from invarep.data.groups import no_favorable_error
from invarep.data.schema import Features, Schema, named_columns
from invarep.fit.path import Solution
from invarep.fit.sample import GroupRates, Sample
from invarep.fit.statistics import Statistics
from invarep.models.calibration import CalibrationCurve, LogisticCalibration
from invarep.models.scorecard import Scorecard
from invarep.predictors.decisions import ClassifierPath, DecisionSettings, Performance
from invarep.predictors.scorecard.additive import (
    Logistic,
    inverse_root,
    smooth_steps,
    worthwhile_steps,
)
from invarep.predictors.scorecard.binning import POINTS, Binning
from invarep.predictors.scorecard.budget import LARGEST_TIE, Applicants, Card, CardProblem

SCORECARD_COLUMNS = Limit(500, "columns", "Select the columns first, or use FairClassifier.")

STEP_SPREAD = 3.0
"""In log-odds, the standard deviation of a weak prior that keeps every step finite."""

LEAST_EVIDENCE, LEAST_SAVING = 1.0, 1.5e-4
"""A step must raise the log-likelihood by the first, and however many rows there are, save the
second as a share of the outcome's entropy."""

FEWEST_IN_A_BIN = 10
"""Rows, for a range or a level to have points of its own."""

LEAST_TELLING, TELLING_SHARE = 0.003, 0.02
"""A step that the outcome does not need must add so much to the groups' chi-squared for each row,
and set apart such a share of the rows, or half the smallest group. Fewer could not move a rate."""

LARGEST_PATTERN = 0.015
"""The share of a group that may lie in all the same ranges, if some column can part them."""

PEERS = 0.1
"""The lowest share of the selected, who are "at or slightly above" the cutoff."""

PROXY_POINTS, PROXY_FACTOR = 10, 5
"""A proxy's points vary by the first under a budget, and by the second times less without."""

TRUSTED_ROWS = 5_000
"""With so many rows the calibration relies half on the outcomes, and half on the smooth fit."""


@dataclass(frozen=True, kw_only=True)
class ScorecardSettings(DecisionSettings):
    has_features = False

    monotonic_cst: Any


class ScorecardPath(ClassifierPath[Scorecard]):
    """A smooth additive fit gives each row a probability, and few steps are fitted to those.

    The steps are chosen once, without the budget, so every card on the path has the same rows.
    """

    settings_type = ScorecardSettings

    def __init__(self, statistics: Statistics, settings: ScorecardSettings) -> None:
        _check_two_classes(statistics)
        table = statistics.table
        if table.favorable_label is None:
            raise no_favorable_error(table.classes, "A scorecard")
        super().__init__(statistics, settings)
        SCORECARD_COLUMNS.check(len(self.schema.names), "The input to a scorecard")
        sample, rows = statistics.sample, statistics.population
        self._n_rows = n_rows = sample.effective_sizes().item()
        outcomes = rows.y.codes == self.table.favorable
        taught = np.pad(sample.shares, (0, len(rows.x) - len(sample.x)))  # none without an outcome
        directions, fewest = _directions(settings, self.schema), min(FEWEST_IN_A_BIN / n_rows, 0.1)
        binning = Binning.of(rows.rows.X, rows.x, outcomes, taught, directions, fewest)

        loss = Logistic(
            binning.design.keeping(slice(None)), outcomes, taught, 1 / (n_rows * STEP_SPREAD**2)
        )
        theta = smooth_steps(loss, *binning.shapes(), n_rows)
        p = expit(binning.design.scores(theta))
        self._outcomes = (p + (outcomes - p) * n_rows / (n_rows + TRUSTED_ROWS))[: len(sample.x)]
        entropy = entr(np.bincount(outcomes, taught)).sum()
        least = max(LEAST_EVIDENCE / n_rows, LEAST_SAVING * entropy)
        loss = replace(loss, outcomes=p, weights=rows.shares)
        needed, self._theta = _shortened(binning, loss, theta, least)

        self.groups = GroupRates(self.table, rows, p)
        telling = _with_telling_steps(binning, needed, self.groups, n_rows)
        self._kept, patterns = _with_parting_steps(binning, telling, rows, n_rows)
        used = self._kept & binning.in_columns_of(needed)  # a proxy gets no points without a budget
        self._theta[used] = loss.keeping(used).minimum(self._theta[used], least / 100)[0]
        self._ladder = binning.ladder(self._kept, self._kept & ~telling, self._theta)
        gain, other_gain = self.gains[np.argsort(~self.table.is_favorable)]
        self._constants = rows.shares @ (gain * p), rows.shares @ (other_gain * (1 - p))
        self._applicants = Applicants(
            binning,
            rows.shares,
            (gain * p - other_gain * (1 - p)) / sum(self._constants),
            self.groups.averages,
            rows.subjects,
            rows.copies,
            rows.effective_sizes().item(),
            selection_rate=None,
        )
        self._merged, self._loss = self._applicants.merged(patterns, loss.keeping(self._kept))
        log_odds = self._calibration(self._applicants.card(self._theta).totals)
        self._cutoff = _break_even(log_odds, gain, other_gain)

    def solve(self, setting: float | None) -> Solution[Scorecard]:
        merged = replace(self._merged, selection_rate=self.settings.selection_rate)
        free, rows, kept = merged.card(self._theta, self._cutoff), self._applicants, self._kept
        constraints = self.groups.constraints(self.settings.budget.at(setting))
        card = CardProblem(free, constraints, kept, self._ladder, self._loss).best()
        card = replace(card, rows=rows, totals=rows.binning.totals(card.points))
        performances = self._performance(card), self._performance(free)
        gap, ratio, caveats = self.assess(setting, *performances, max(self._constants))
        counts = rows.weights * self.table.n_rows
        model = Scorecard(
            schema=self.schema,
            gamma=float(self._loss.gamma),
            base=int(card.points[0] - card.cutoff),
            terms=rows.binning.terms(kept, card.points, counts, _peers(card)),
            log_odds=self._calibration(card.totals - card.cutoff),
            classes=tuple(self.table.classes),
            favorable=self.table.favorable,
            gap=gap,
            ratio=ratio,
        )
        is_conflict = self.miss(card.share) > self.miss(free.share) + 2
        refusal = self.conflict(setting) if is_conflict else None
        return Solution(model, (*caveats, *self._proxies(card, free)), refusal)

    def favorable_scores(self, X: Features) -> Callable[[Scorecard], Array]:
        x = self.schema.encode(X)
        return lambda model: model.score(x)

    def _calibration(self, totals: Array) -> CalibrationCurve:
        """Each total stands in twice: for its favourable outcomes, and for its others."""
        shares, p = self.statistics.sample.shares, self._outcomes
        scores, places = np.unique(totals[: len(shares)], return_inverse=True)
        weights = np.r_[np.bincount(places, shares * p), np.bincount(places, shares * (1 - p))]
        scores, labels = np.tile(1.0 * scores, 2)[:, None], np.repeat([0, 1], len(scores))
        return LogisticCalibration.fit(scores, labels, weights, self._n_rows).curves[0]

    def _performance(self, card: Card) -> Performance:
        value = self._constants[1] + card.gain * sum(self._constants)
        by_class = np.where(self.table.is_favorable, card.rates, 1 - card.rates)
        return Performance(value, card.share, by_class)

    def _proxies(self, card: Card, free: Card) -> Iterator[str]:
        """Name the columns that have points for no other reason than the budget."""
        weights, places = card.rows.weights, card.rows.binning.places[:, 1:]
        own, usual = (
            weights @ np.abs(points - weights @ points)
            for points in (card.points[places], free.points[places])
        )
        is_proxy = own > np.maximum(PROXY_POINTS, PROXY_FACTOR * usual)
        if names := list(compress(self.schema.caller_names, is_proxy)):
            yield (
                f"The budget is met by giving points for {listing(names)}, which would get next "
                "to none for the outcome's sake. Such a column stands in for the sensitive "
                "attribute or breaks ties, and can be named as a reason for a refusal. If it may "
                "not be used so, leave it out."
            )


def _shortened(binning: Binning, loss: Logistic, theta: Array, least: float) -> tuple[Array, Array]:
    """Mark the steps that each save `least` of the loss, and minimise it over those alone.

    Smaller savings count too while many rows have one total, since no cutoff can part those.
    """
    whole, root = loss.minimum(theta, least)
    signs, is_intercept = loss.design.signs, np.arange(len(theta)) == 0

    def unfit(kept: Array, theta: Array) -> Array:
        return binning.slivers(kept) | (signs * theta[:, 0] < 0)

    for saving in least * 0.2 ** np.arange(4):
        kept = worthwhile_steps(whole[:, None], root, saving, unfit, spared=is_intercept)
        theta = np.zeros(len(kept))
        theta[kept] = loss.keeping(kept).minimum(whole[kept], saving / 100)[0]
        totals = binning.totals(binning.points(theta))
        if np.bincount(totals - totals.min(), loss.weights).max() <= LARGEST_TIE:
            break
    return kept, theta


def _with_telling_steps(
    binning: Binning, needed: Array, groups: GroupRates, n_rows: float
) -> Array:
    """Add the steps that tell the groups apart, which only a budget has a use for.

    They are chosen as for a least-squares regression of each row's group on the steps.
    """
    blocks, design, shares = groups.table.compared.blocks, binning.design, groups.shares
    means = design.sums(groups.averages)
    fellows = (blocks[:, None] == blocks) * shares
    contrasts = (means - fellows @ means / fellows.sum(axis=1)[:, None]) * np.sqrt(shares)[:, None]
    root = inverse_root(design.gram(groups.population.shares) + np.eye(len(needed)) / n_rows)
    least = max(LEAST_TELLING, (len(shares) + 10) / n_rows) / 2

    def unfit(kept: Array, _: Array) -> Array:
        return binning.slivers(kept, min(TELLING_SHARE, shares.min() / 2))

    return worthwhile_steps(root.T @ (root @ contrasts.T), root, least, unfit, spared=needed)


def _with_parting_steps(
    binning: Binning, kept: Array, rows: Sample, n_rows: float
) -> tuple[Array, Array]:
    """Add steps that halve the large patterns, which a budget could otherwise move only whole.

    Also return the patterns that are left.
    """
    of_cell = np.bincount(rows.cells + 1, rows.shares)[rows.cells + 1]
    noise = 2 * np.sqrt(of_cell / n_rows)  # a finer step would be lost in it
    parts = rows.shares / np.maximum(LARGEST_PATTERN * of_cell, noise).clip(4 * binning.least_share)
    kept = kept.copy()
    while True:
        patterns = binning.patterns(kept, rows.cells)
        members = csr_array((parts, (patterns, np.arange(len(parts)))))
        large = members[members.sum(axis=1) > 1]
        beyond = binning.design.sums(large)
        lesser = np.minimum(beyond, large.sum(axis=1)[:, None] - beyond)
        if not (gains := np.sum(lesser, axis=0, where=lesser > 1 / 4) * ~kept).any():
            return kept, patterns
        kept[gains.argmax()] = True


def _peers(card: Card) -> Array:
    """Weigh the rows whose mean points are the baselines: those just above the cutoff, or all."""
    weights = card.rows.weights
    if not card.selected.any():
        return weights
    selected = weights * card.selected
    highest = np.quantile(card.totals, PEERS, weights=selected, method="inverted_cdf")
    return selected * (card.totals <= highest)


def _break_even(log_odds: CalibrationCurve, gain: float, other_gain: float) -> int:
    """The highest total at which the favourable class is not yet the better prediction."""
    totals = np.arange(-50 * POINTS, 50 * POINTS)
    p = expit(log_odds(totals))
    return int(totals[0] + np.count_nonzero(gain * p <= other_gain * (1 - p)) - 1)


def _check_two_classes(statistics: Statistics) -> None:
    if len(classes := statistics.table.classes) != 2:
        raise InputError(
            "Only binary classification is supported. A scorecard decides between two classes, "
            f"and the target has {len(classes):,}: {listing(classes)}. Merge them into two, or use "
            "FairClassifier, which takes any number."
        )


def _directions(settings: ScorecardSettings, schema: Schema) -> Array:
    """1, -1 or 0 for each column, from a mapping of columns or a sequence of them all."""
    given, parameter = settings.monotonic_cst, Argument("monotonic_cst")
    directions = np.zeros(len(schema.names))
    if given is None:
        return directions
    if not isinstance(given, Mapping):
        if np.shape(given) != directions.shape:
            raise InputError(
                parameter,
                f" cannot be {given!r}. Give a mapping such as {{'income': 1, 'debt': -1}}, or one "
                f"of 1, -1 and 0 for each of the {len(directions)} columns.",
            )
        given = dict(enumerate(given))
    for column, direction in given.items():
        (name,) = named_columns([column], schema.names, parameter.name)
        if not (is_number(direction) and direction in (1, -1, 0)):
            raise InputError(parameter, f" gives {name!r} {direction!r}. Give 1, -1 or 0.")
        if direction and name not in schema.numeric_names:
            raise InputError(
                parameter,
                f" gives a direction to {name!r}, a column of categories, which have no order. "
                "Turn them into numbers in their order, or give it no direction.",
            )
        directions[schema.names.index(name)] = direction
    return directions
