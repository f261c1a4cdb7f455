"""`FairScorecard`'s points at any budget."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import expit, xlogy

from invarep._errors import InputError, Parameter, is_number, listing
from invarep._limits import Limit
from invarep._typing import Array
from invarep.core.additive import Logistic, log_odds_curve, smooth_steps, worthwhile_steps
from invarep.core.calibration import CalibrationCurve
from invarep.core.card_budget import CardBudget
from invarep.core.card_search import CardSearch
from invarep.core.cutoff import POINTS, Card, CutoffProblem
from invarep.data.schema import Features, Schema, named_columns
from invarep.fitting.binning import Binning
from invarep.fitting.classifier_path import ClassifierPath
from invarep.fitting.group_rates import GroupRates
from invarep.fitting.settings import Settings
from invarep.fitting.shortfalls import Outcome
from invarep.fitting.statistics import Statistics
from invarep.models.scorecard import Scorecard

SCORECARD_COLUMNS = Limit(500, "columns", "Select the columns first, or use FairClassifier.")

STEP_SPREAD = 3.0
"""In log-odds, the standard deviation of a weak prior that keeps every step finite."""

LEAST_SAVING = 1e-4
"""However many rows there are, a step must save this share of the outcome's entropy."""

TRUSTED_ROWS = 5_000
"""With so many rows the calibration relies half on the outcomes, and half on the smooth fit."""


class ScorecardPath(ClassifierPath[Scorecard]):
    """A smooth additive fit gives each row a probability, and few steps are fitted to those."""

    @classmethod
    def settings_for(cls, parameters: Mapping[str, Any]) -> Settings:
        """The kernel goes unused, so it is the cheapest."""
        kernel = {"kernel": "gaussian", "n_features": 1, "regularization": 1}
        return super().settings_for({**parameters, **kernel})

    def __init__(self, statistics: Statistics, settings: Settings) -> None:
        _check_two_classes(statistics)
        super().__init__(statistics, settings)
        sample, schema, favorable = statistics.sample, statistics.plan.schema, statistics.favorable
        SCORECARD_COLUMNS.check(len(schema.names), "The input to a scorecard")
        self._n_rows = n_rows = sample.effective_sizes().item()
        outcomes, gamma = sample.y.codes == favorable, 1 / (n_rows * STEP_SPREAD**2)
        directions = _directions(settings, schema)
        self._binning = binning = Binning.of(sample.x, outcomes, sample.shares, directions)
        loss = Logistic(binning.design, outcomes, sample.shares, gamma)

        theta = smooth_steps(loss, binning.columns, binning.trends, n_rows)
        p = expit(binning.design.scores(theta))
        self._outcomes = p + (outcomes - p) * n_rows / (n_rows + TRUSTED_ROWS)
        rate, loss = sample.shares @ outcomes, replace(loss, outcomes=p)
        entropy = -xlogy(rate, rate) - xlogy(1 - rate, 1 - rate)
        least = max(1 / (2 * n_rows), LEAST_SAVING * entropy)

        theta, root = loss.minimum(theta, least)
        kept, start = worthwhile_steps(theta, root, binning.design.signs, least)
        short = loss.keeping(kept)
        self._short = short.design, short.minimum(start, least)[0]
        # A budget may need steps that the outcome does not.
        theta[kept], theta[~kept] = start, 0
        loss = loss.keeping(kept | binning.coarse)
        self._start = loss, loss.minimum(theta[kept | binning.coarse], least)[0], least

        self.groups = GroupRates(statistics, p)
        gains = self.gains[favorable], self.gains[1 - favorable]
        self._refusing = float(gains[1] * (1 - sample.shares @ p))
        problem = CutoffProblem(
            values=gains[0] * p - gains[1] * (1 - p),
            weights=sample.shares,
            averages=self.groups.averages,
            shares=self.groups.shares,
            subjects=sample.subjects,
            copies=sample.copies,
            n_rows=n_rows,
            scale=float(self.gains @ np.bincount(sample.y.codes, sample.shares)),
            selection_rate=settings.selection_rate,
        )
        totals = problem.card(*self._short, 0).totals
        self._problem, self._cutoff = problem, _break_even(self._calibration(totals), *gains)

    def at(self, setting: float | None) -> Scorecard:
        problem, statistics = self._problem, self.statistics
        free = problem.card(*self._short, self._cutoff)
        constraints = self.groups.constraints(self.settings.budget.at(setting))
        card = CardSearch(CardBudget(problem, constraints, free), *self._start).best()
        constant = self._refusing + max(problem.weights @ problem.values, 0)
        gap, ratio = self.assess(setting, self._outcome(card), self._outcome(free), constant)
        return Scorecard(
            schema=statistics.plan.schema,
            gamma=1 / (self._n_rows * STEP_SPREAD**2),
            base=int(card.points[0] - card.cutoff),
            terms=self._binning.terms(card.points, problem.weights, card.selected),
            log_odds=self._calibration(card.totals - card.cutoff),
            classes=tuple(statistics.classes),
            favorable=statistics.favorable,
            gap=gap,
            ratio=ratio,
        )

    def favorable_scores(self, X: Features) -> Callable[[Scorecard], Array]:
        x = self.statistics.plan.schema.encode(X, quiet=True)
        return lambda model: model.score(x)

    def selecting(self, rate: float) -> Self:
        other = copy(self)
        other.settings = replace(self.settings, selection_rate=rate)
        other._problem = replace(self._problem, selection_rate=rate)
        return other

    def _calibration(self, scores: Array) -> CalibrationCurve:
        return log_odds_curve(scores, self._outcomes, self.statistics.sample.shares, self._n_rows)

    def _outcome(self, card: Card) -> Outcome:
        problem, rates = self._problem, self._problem.rates(card)
        value = self._refusing + problem.weights @ (problem.values * card.selected)
        by_class = np.where(self.statistics.is_favorable, rates, 1 - rates)
        return Outcome(float(value), float(problem.weights @ card.selected), by_class)


def _break_even(log_odds: CalibrationCurve, gain: float, other_gain: float) -> int:
    """The highest total at which the favourable class is not yet the better prediction."""
    totals = np.arange(-50 * POINTS, 50 * POINTS)
    p = expit(log_odds(totals))
    return int(totals[0] + np.count_nonzero(gain * p <= other_gain * (1 - p)) - 1)


def _check_two_classes(statistics: Statistics) -> None:
    if len(classes := statistics.classes) != 2:
        raise InputError(
            "Only binary classification is supported. A scorecard decides between two classes, "
            f"and the target has {len(classes):,}: {listing(classes)}. Merge them into two, or use "
            "FairClassifier, which takes any number."
        )


def _directions(settings: Settings, schema: Schema) -> Array:
    """1, -1 or 0 for each column, from a mapping of columns or a sequence of them all."""
    given, parameter = settings.monotonic_cst, Parameter("monotonic_cst")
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
