"""What every classifier with a budget shares: its classes' weights, its groups, its warnings."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import scipy

from invarep._errors import Argument, InputError, Message, check_share, listing, suggestion, warn
from invarep._typing import Array, ColumnTypes, Label
from invarep.criteria import Budget, Constraints, selection_band
from invarep.data.groups import MAX_NUMERIC_LEVELS
from invarep.data.schema import Features
from invarep.fit.labels import Contingency
from invarep.fit.path import KernelPath, M
from invarep.fit.sample import GroupRates
from invarep.fit.settings import BudgetSettings
from invarep.fit.statistics import Statistics
from invarep.kernel.arrays import TILE_ROWS, slices
from invarep.models.classifier import Rule

OUT_OF_REACH = 1e12
"""Added to a pinned class's score, so that no multiplier or offset moves the row."""

RESOLUTION = 2e-6
"""Scores nearer than this are tied: single precision may order them either way on new rows."""


@dataclass(frozen=True)
class RuleProblem:
    """Training rows, with estimates that were made without each row's own labels.

    A group is one or more cells. Scores and decisions are held as classes by rows, the fast shape
    for a maximum over the classes.
    """

    values: Array  # (rows, classes): the expected gain from predicting each class, from 0 to 1
    memberships: Array  # (rows, cells), float32: P(cell | x) / P(cell)
    weights: Array  # (rows,), adding up to 1
    fingerprints: Array  # (rows,)
    recurs: Array  # (rows,): whether new rows will have exactly these features
    averages: Any  # sparse (groups, rows): the mean over a group's true members
    pooling: Any  # sparse (groups, cells): each cell's part of the group
    shares: Array  # (groups,): P(group)
    n_rows: float  # effective
    favorable: int
    selection_rate: float | None = None

    def merged(self) -> Self:
        """With one row for each kind that recurs, so that rounding cannot split a kind."""
        if not self.recurs.any():
            return self
        n = len(self.weights)
        kinds = np.unique(self.fingerprints, return_inverse=True)[1]
        keys = np.where(self.recurs, kinds, n + np.arange(n))
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        merge = scipy.sparse.csr_array((np.ones(n), (np.arange(n), places)))
        return replace(
            self,
            values=self.values[first],
            memberships=self.memberships[first],
            weights=self.weights @ merge,
            fingerprints=self.fingerprints[first],
            recurs=self.recurs[first],
            averages=self.averages @ merge,
        )

    def scores(self, rule: Rule) -> Array:
        scores = self._values + rule.offsets[:, None]
        moved = np.flatnonzero(rule.multipliers.any(axis=0))
        scores[moved] -= (self.memberships @ rule.multipliers[:, moved].astype(np.float32)).T
        rows, classes = rule.pins(self.fingerprints)
        scores[classes, rows] += OUT_OF_REACH
        return scores

    def decisions(self, rule: Rule) -> Array:
        """One True in each column. The other methods also take probabilities in this shape."""
        scores = self.scores(rule)
        winners = scores == scores.max(axis=0)
        if np.count_nonzero(winners) == scores.shape[1]:
            return winners
        return scores.argmax(axis=0) == np.arange(len(scores))[:, None]  # slower, but breaks ties

    def value(self, decisions: Array) -> float:
        return float(np.sum(decisions * self._values, axis=0) @ self.weights)

    def selected(self, decisions: Array) -> float:
        return float(decisions[self.favorable] @ self.weights)

    def rates(self, decisions: Array, classes: Array) -> Array:
        """(groups, classes): what the groups' true members receive."""
        return self.averages @ decisions[classes].T.astype(np.float64)

    def estimated_rates(self, decisions: Array, classes: Array) -> Array:
        """The same, with each row counted by its memberships."""
        return self.pooled((decisions[classes] * self._weights) @ self.memberships)

    def pooled(self, cell_rates: Array) -> Array:
        """From (classes, cells) to (groups, classes)."""
        return self._pooling @ cell_rates.T

    def multipliers(self, prices: Array) -> Array:
        """From a price on each group's estimated rate to a multiplier for each cell."""
        return self._unpooling @ prices

    @cached_property
    def unconstrained(self) -> Rule:
        n_cells, n_classes = self.memberships.shape[1], self.values.shape[1]
        return self.at_selection_rate(Rule(np.zeros((n_cells, n_classes)), np.zeros(n_classes)))

    def unconstrained_like(self, rule: Rule) -> Rule:
        """With the same pins."""
        free = self.unconstrained
        return self.at_selection_rate(
            replace(rule, multipliers=free.multipliers, offsets=free.offsets)
        )

    def constant(self, label: int) -> Rule:
        offsets = np.where(np.arange(self.values.shape[1]) == label, 1.01, 0)
        return Rule(np.zeros_like(self.unconstrained.multipliers), offsets)

    @cached_property
    def constant_values(self) -> Array:
        """(classes,): the value of predicting one class for every row."""
        return self.weights @ self.values

    @cached_property
    def scale(self) -> float:
        """The unit of values: 1, unless class weights shrink them."""
        return float(self.constant_values.sum())

    @cached_property
    def spreads(self) -> Array:
        """(groups,): the variance of the memberships, which is 0 for a group that x cannot see."""
        spreads = np.zeros(len(self.shares))
        for rows in slices(len(self.weights), 4 * TILE_ROWS):
            spreads += (self._pooling @ self.memberships[rows].T - 1) ** 2 @ self.weights[rows]
        return spreads

    @cached_property
    def influence(self) -> Array:
        """(rows,): how far a change in a row's decision moves the estimated rates."""
        squares = np.einsum("ij,ij->i", self.memberships, self.memberships)
        return self.weights * np.sqrt(1 + squares)

    def at_selection_rate(self, rule: Rule) -> Rule:
        if self.selection_rate is None:
            return rule
        return next(self.shifted(rule, self.favorable, np.array([self.selection_rate])))

    def shifted(self, rule: Rule, label: int, shares: Array) -> Iterator[Rule]:
        """Move one class's offset until it gets these shares of the rows, or as ties allow."""
        scores = self.scores(rule)
        deficits = np.delete(scores, label, axis=0).max(axis=0) - scores[label]
        free = np.abs(deficits) < OUT_OF_REACH / 2
        ends = deficits[free].min(initial=0) - 1, deficits[free].max(initial=0) + 1
        order = np.flatnonzero(free)[np.argsort(deficits[free])]
        levels = np.concatenate([ends[:1], deficits[order], ends[1:]])
        reached = np.cumsum(np.append(self.weights @ (~free & (deficits < 0)), self.weights[order]))
        possible = np.flatnonzero(np.diff(np.round(levels / RESOLUTION)))
        cuts, reached = (levels[possible] + levels[possible + 1]) / 2, reached[possible]
        for share in shares:
            cut = cuts[np.abs(reached - share).argmin()]
            yield replace(rule, offsets=rule.offsets + cut * (np.arange(len(scores)) == label))

    @cached_property
    def _values(self) -> Array:
        return np.ascontiguousarray(self.values.T, np.float64)

    @cached_property
    def _weights(self) -> Array:
        return self.weights.astype(np.float32)

    @cached_property
    def _pooling(self) -> Any:
        """Scaled so that a constant rule's estimated rates are exact."""
        means = self.pooling @ (self._weights @ self.memberships)
        return scipy.sparse.diags_array(1 / means) @ self.pooling

    @cached_property
    def _unpooling(self) -> Any:
        return self._pooling.T.tocsr()


NEARLY_CONSTANT = 0.05
"""A rule that keeps less than this share of the gain over a constant one is reported."""

NOTICEABLE_EXCESS = 0.01
"""A gap or a ratio on the training rows that misses the budget by more than this is reported."""


@dataclass(frozen=True)
class Performance:
    """What a rule does on the training rows."""

    value: float
    selected: float
    rates: Array  # (compared groups, classes)


@dataclass(frozen=True)
class Shortfalls:
    budget: Budget
    constraints: Constraints
    names: list[str]  # of the compared groups
    selection_rate: float | None
    n_rows: int
    unconstrained: Performance
    constant_value: float

    def caveats(self, outcome: Performance) -> Iterator[str]:
        if unshown := list(self._of_confidence(outcome)):
            yield from unshown
        elif self.selection_rate is None:
            yield from self._of_constant(outcome)
        else:
            yield from self._of_selection_rate(outcome, self.selection_rate)
        yield from self._of_leeway(outcome)

    def _of_confidence(self, outcome: Performance) -> Iterator[str]:
        """Say so if the margins for the confidence take up the whole budget."""
        constraints, rates = self.constraints, self._compared(self.unconstrained)
        if constraints.confidence is None or not (constraints.room(rates) < 0).any():
            return
        margins = constraints.margins(rates)
        usual = abs(outcome.selected - self.unconstrained.selected) < 0.01
        if usual and (constraints.excess(self._compared(outcome)) + margins <= 0).all():
            return  # a group that is well above its reference needs no narrow margin
        with np.errstate(divide="ignore"):
            used = (margins / np.maximum(margins + constraints.room(rates), 0)).max(axis=1)
        pair = constraints.high[used.argmax()], constraints.low[used.argmax()]
        smallest = min(pair, key=constraints.sizes.__getitem__)
        least = self.n_rows * used.max() ** 2  # margins shrink as the root of the rows
        needed = (
            f"It takes about {_round(least):,} rows in these proportions, and {_round(4 * least):,}"
            " to leave half of the budget to the model."
            if np.isfinite(least)
            else "No number of rows can show that rates are exactly equal."
        )
        yield Message(
            f"{self.n_rows:,} training rows are too few to show ",
            self.budget.parameter,
            " with ",
            Argument("confidence", constraints.confidence),
            f", above all in {self.names[smallest]!r}. {needed} The budget is kept by a rule that "
            f"gives {outcome.selected:.1%} of the rows the favourable class. Add rows, merge small "
            "groups, or ask for less.",
        )

    def _of_selection_rate(self, outcome: Performance, wanted: float) -> Iterator[str]:
        rate, noticeable = Argument("selection_rate", wanted), selection_band(wanted, self.n_rows)
        miss = abs(outcome.selected - wanted)
        if miss > abs(self.unconstrained.selected - wanted) + noticeable:
            yield Message(
                self.budget.parameter,
                " and ",
                rate,
                " conflict: no rule was found that meets both. The budget is kept, and the "
                f"selection rate is {outcome.selected:.3f}. Loosen the budget, change the rate, or "
                "add a feature that tells more rows apart.",
            )
        elif miss > noticeable:
            yield Message(
                rate,
                " cannot be met, because too many rows have the same score. The nearest rate is "
                f"{outcome.selected:.3f}. Add a feature that tells them apart.",
            )

    def _of_constant(self, outcome: Performance) -> Iterator[str]:
        possible = self.unconstrained.value - self.constant_value
        if possible <= 0:
            yield Message(
                "Even without a budget the best rule is constant: it predicts one class for every "
                "row. If a class is rare, use ",
                Argument("class_weight", "balanced"),
                " or a ",
                Argument("selection_rate"),
                ".",
            )
        elif outcome.value - self.constant_value <= NEARLY_CONSTANT * possible:
            yield Message(
                "Only a constant rule, or one hardly better, meets ",
                self.budget.parameter,
                ": what the features say of the target is tied to the sensitive attribute. Loosen "
                "the budget, or try another criterion.",
            )

    def _of_leeway(self, outcome: Performance) -> Iterator[str]:
        """Name the groups that were held to their sampling noise and not to the budget."""
        constraints, rates = self.constraints, self._compared(outcome)
        is_ratio = self.budget.min_ratio is not None
        unit = rates[constraints.high] if is_ratio else 1
        broken = (constraints.excess(rates) > NOTICEABLE_EXCESS * unit).any(axis=1)
        if not broken.any():
            return
        high, low = constraints.high[broken], constraints.low[broken]
        smaller = np.where(constraints.sizes[high] < constraints.sizes[low], high, low)
        loose = compress(self.names, np.bincount(smaller))
        figure = constraints.ratio(rates) if is_ratio else constraints.gap(rates)
        yield Message(
            "There are too few rows to verify ",
            self.budget.parameter,
            f" for {listing(loose)}. The {'ratio' if is_ratio else 'gap'} on the training rows is "
            f"{figure:.3f}. The miss is within sampling noise, but may be real. Add rows, or merge "
            "small groups.",
        )

    def _compared(self, outcome: Performance) -> Array:
        return outcome.rates[:, self.constraints.classes]


def _round(count: float) -> int:
    """To two digits."""
    return int(float(f"{count:.2g}"))


# What every classifier with a budget shares: its classes' weights, its groups, its warnings.

SAMPLE_ROWS = 100_000
"""Rows on which the budget is met. A rate is then known to about 0.002."""


@dataclass(frozen=True, kw_only=True)
class DecisionSettings(BudgetSettings):
    sample_rows = SAMPLE_ROWS

    target_type: ColumnTypes = "categorical"
    min_ratio: float | None
    selection_rate: float | None
    class_weight: str | Mapping[Any, float] | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.selection_rate is not None:
            check_share("selection_rate", self.selection_rate)

    @property
    def budget(self) -> Budget:
        return Budget(self.max_gap, self.min_ratio, self.confidence)

    @property
    def needs_favorable(self) -> str | Argument | None:
        names = "min_ratio", "selection_rate", "reference_group"
        asked = (Argument(name) for name in names if getattr(self, name) is not None)
        return next(asked, super().needs_favorable)


class ClassifierPath(KernelPath[M]):
    task = "classifier"
    settings: DecisionSettings
    problem: RuleProblem

    def __init__(self, statistics: Statistics, settings: DecisionSettings) -> None:
        super().__init__(statistics, settings)
        _refuse_measurements(statistics.table.classes)
        self.gains = _gains(settings.class_weight, statistics)
        self.groups = GroupRates(self.table, statistics.population)
        _warn_of_missing_outcomes(statistics.table)

    @abstractmethod
    def favorable_scores(self, X: Features) -> Callable[[M], Array]:
        """Like `outputs`, but for the score that ranks the rows for the favourable class."""

    def selecting(self, rate: float) -> Self:
        """Return the path of the same scores with the selection rate held at `rate`."""
        other = copy(self)
        other.settings = replace(self.settings, selection_rate=rate)
        other.problem = replace(self.problem, selection_rate=rate)
        return other

    def for_population(self, out_of_fold: Array, scorer: object) -> Array:
        return out_of_fold

    def pose(self, values: Array, memberships: Array) -> RuleProblem:
        """The problem of deciding the population's rows, given these estimates for them."""
        rows = self.statistics.population
        return RuleProblem(
            values,
            memberships.astype(np.float32, copy=False),
            weights=rows.shares,
            fingerprints=rows.x.fingerprints(),
            recurs=rows.left_out == 0,
            averages=self.groups.averages,
            pooling=self.groups.pooling,
            shares=self.groups.shares,
            n_rows=rows.effective_sizes().item(),
            favorable=self.table.favorable,
            selection_rate=self.settings.selection_rate,
        )

    def assess(
        self,
        setting: float | None,
        reached: Performance,
        unconstrained: Performance,
        constant: float,
    ) -> tuple[float, float | None, tuple[str, ...]]:
        """Return a model's gap, its ratio, and where it falls short.

        `constant` is the value of the best constant prediction.
        """
        budget, statistics = self.settings.budget.at(setting), self.statistics
        constraints = self.groups.constraints(budget)
        shortfalls = Shortfalls(
            budget,
            constraints,
            statistics.table.compared.names,
            self.settings.selection_rate,
            statistics.table.n_rows,
            unconstrained,
            constant,
        )
        ratio = constraints.ratio(reached.rates[:, [statistics.table.favorable]])
        gap = constraints.gap(reached.rates[:, constraints.classes])
        has_ratio = self.table.favorable_label is not None and not np.isnan(ratio)
        return gap, ratio if has_ratio else None, tuple(shortfalls.caveats(reached))


def _gains(weight: str | Mapping[Any, float] | None, statistics: Statistics) -> Array:
    classes, parameter = statistics.table.classes, Argument("class_weight")
    if weight is None:
        return np.ones(len(classes))
    if isinstance(weight, Mapping):
        if unknown := [label for label in weight if label not in classes]:
            raise InputError(
                parameter,
                f" names {unknown[0]!r}, which is not a class. {suggestion(unknown[0], classes)}",
            )
        gains = np.array([weight.get(label, 1) for label in classes], dtype=float)
    elif weight == "balanced":
        gains = 1 / np.bincount(statistics.sample.y.codes, statistics.sample.shares)
    else:
        raise InputError(parameter, f" cannot be {weight!r}. Give 'balanced' or a mapping.")
    if not (np.isfinite(gains).all() and gains.min() >= 0 and gains.max() > 0):
        raise InputError(parameter, " must be finite, 0 or more, and not all zero.")
    return gains / gains.max()


def _warn_of_missing_outcomes(table: Contingency) -> None:
    if table.n_rows == table.n_labelled:
        return
    use, strangers = "the groups' rates", ""
    if table.labels.by_class:
        use = "the selection rate alone"
        never = (table.counts.sum(axis=0) == 0) & (table.unlabelled > 0)
        if names := list(compress(table.labels.sensitive.grouping.names, never)):
            strangers = f" No row of {listing(names)} has one, so this criterion cannot judge them."
    warn(
        f"{table.n_rows - table.n_labelled:,} training rows have no outcome. They count in {use}."
        f"{strangers} Outcomes that are seen only for those who were approved are selective: for "
        "rows unlike them, a score is a guess."
    )


def _refuse_measurements(classes: list[Label]) -> None:
    if len(classes) > MAX_NUMERIC_LEVELS and any(isinstance(c, float) and c % 1 for c in classes):
        raise InputError(
            f"Unknown label type: continuous. The target has {len(classes)} different fractional "
            "values. Use FairRegressor, or convert the values to text if they are classes."
        )
