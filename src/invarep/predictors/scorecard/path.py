"""`FairScorecard`'s points at any budget."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import entr, expit

from invarep._errors import Argument, InputError, Limit, is_number, listing
from invarep._typing import Array
from invarep.data.schema import Features, Schema, named_columns
from invarep.fit.path import Solution
from invarep.fit.sample import GroupRates
from invarep.fit.scores import fit_class_scores
from invarep.fit.statistics import Statistics
from invarep.kernel.choice import Kernel
from invarep.models.calibration import CalibrationCurve
from invarep.models.scorecard import Scorecard
from invarep.predictors.decisions import ClassifierPath, DecisionSettings, Performance
from invarep.predictors.scorecard.additive import Binning, Logistic, log_odds_curve, smooth_steps
from invarep.predictors.scorecard.search import POINTS, Card, CardSearch

SCORECARD_COLUMNS = Limit(500, "columns", "Select the columns first, or use FairClassifier.")

STEP_SPREAD = 3.0
"""In log-odds, the standard deviation of a weak prior that keeps every step finite."""

LEAST_SAVING = 1e-4
"""However many rows there are, a step must save this share of the outcome's entropy."""

FOURIER_FEATURES = 64
"""A sum of points cannot follow interactions in the groups, so few are looked for."""

TRUSTED_ROWS = 5_000
"""With so many rows the calibration relies half on the outcomes, and half on the smooth fit."""


@dataclass(frozen=True, kw_only=True)
class ScorecardSettings(DecisionSettings):
    kernel: Kernel = "tabular"  # which serves only to estimate the groups
    n_features: int | None = FOURIER_FEATURES
    monotonic_cst: Any


class ScorecardPath(ClassifierPath[Scorecard]):
    """A smooth additive fit gives each row a probability, and few steps are fitted to those."""

    settings_type = ScorecardSettings

    def __init__(self, statistics: Statistics, settings: ScorecardSettings) -> None:
        _check_two_classes(statistics)
        super().__init__(statistics, settings)
        sample, rows, schema = statistics.sample, statistics.population, statistics.plan.schema
        SCORECARD_COLUMNS.check(len(schema.names), "The input to a scorecard")
        self._n_rows = n_rows = sample.effective_sizes().item()
        outcomes = rows.y.codes == statistics.table.favorable
        taught = np.pad(sample.shares, (0, len(rows.x) - len(sample.x)))  # none without an outcome
        self._binning = binning = Binning.of(
            rows.x, outcomes, taught, _directions(settings, schema)
        )
        loss = Logistic(binning.design, outcomes, taught, 1 / (n_rows * STEP_SPREAD**2))
        theta = smooth_steps(loss, binning.columns, binning.trends, n_rows)
        p = expit(binning.design.scores(theta))
        self._outcomes = (p + (outcomes - p) * n_rows / (n_rows + TRUSTED_ROWS))[: len(sample.x)]

        least = max(1 / (2 * n_rows), LEAST_SAVING * entr(np.bincount(outcomes, taught)).sum())
        loss = replace(loss, outcomes=p, weights=rows.shares)
        kept, short, self._theta = loss.shortened(theta, least)
        self._design, self._gamma = short.design, float(loss.gamma)

        self.groups = GroupRates(self.table, statistics.population, p)
        memberships, imprints = self._memberships()
        values = np.where(statistics.table.is_favorable, p[:, None], 1 - p[:, None]) * self.gains
        self.problem = self.pose(values, memberships)
        log_odds = self._calibration(Card.of(self.problem, self._design, self._theta).totals)
        self._cutoff = _break_even(
            log_odds, *self.gains[np.argsort(~statistics.table.is_favorable)]
        )

        theta[kept], theta[~kept] = self._theta, 0
        wider = kept | binning.coarse  # a budget may need steps that the outcome does not
        self._search = CardSearch(
            loss.keeping(wider), theta[wider], least, sum(self.gains), imprints
        )

    def solve(self, setting: float | None) -> Solution[Scorecard]:
        problem, statistics = self.problem, self.statistics
        free = Card.of(problem, self._design, self._theta, self._cutoff)
        constraints = self.groups.constraints(self.settings.budget.at(setting))
        card, rates = self._search.best(free, constraints)
        outcomes = self._outcome(card, rates), self._outcome(free, free.rates)
        gap, ratio, caveats = self.assess(setting, *outcomes, problem.constant_values.max())
        model = Scorecard(
            schema=statistics.plan.schema,
            gamma=self._gamma,
            base=int(card.points[0] - card.cutoff),
            terms=self._binning.terms(card.points, problem.weights, card.selected),
            log_odds=self._calibration(card.totals - card.cutoff),
            classes=tuple(statistics.table.classes),
            favorable=statistics.table.favorable,
            gap=gap,
            ratio=ratio,
        )
        return Solution(model, caveats)

    def favorable_scores(self, X: Features) -> Callable[[Scorecard], Array]:
        x = self.schema.encode(X, quiet=True)
        return lambda model: model.score(x)

    def _memberships(self) -> tuple[Array, Array]:
        """Each row's as a new row, and what having seen its subject adds to those."""
        scorer, _, scores, raw = fit_class_scores(self.statistics, self.gains)
        x = self.statistics.population.x
        new, seen = (scores(one, x)[1] for one in (self.for_population(raw, scorer), scorer(x)))
        return new, (seen - new).astype(np.float32)

    def _calibration(self, totals: Array) -> CalibrationCurve:
        shares = self.statistics.sample.shares
        return log_odds_curve(totals[: len(shares)], self._outcomes, shares, self._n_rows)

    def _outcome(self, card: Card, rates: Array) -> Performance:
        by_class = np.where(self.table.is_favorable, rates, 1 - rates)
        return Performance(card.value, card.share, by_class)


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
