"""What every classifier with a budget shares: its classes' weights, its groups, its warnings."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from invarep._errors import (
    Argument,
    InputError,
    Message,
    check_share,
    counted,
    listing,
    suggestion,
    warn,
)
from invarep._typing import Array, ColumnTypes, Label
from invarep.criteria import Budget, Constraints, selection_band
from invarep.data.groups import MAX_NUMERIC_LEVELS
from invarep.data.schema import Features
from invarep.fit.labels import Contingency
from invarep.fit.path import KernelPath, M
from invarep.fit.sample import GroupRates
from invarep.fit.settings import BudgetSettings
from invarep.fit.statistics import Statistics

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
    relaxed_value: float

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
        if abs(outcome.selected - wanted) > selection_band(wanted, self.n_rows):
            yield Message(
                "Many rows have the same score, so the nearest rate to ",
                Argument("selection_rate", wanted),
                f" that was found is {outcome.selected:.3f}. A finer score would come closer.",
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
        elif (
            np.fmax(outcome.value, self.relaxed_value) - self.constant_value
            <= NEARLY_CONSTANT * possible
        ):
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
            f"{figure:.3f}, and so few rows cannot tell how much of that is real. Add rows, merge "
            "small groups, or raise ",
            Argument("min_group_size"),
            ".",
        )

    def _compared(self, outcome: Performance) -> Array:
        return outcome.rates[:, self.constraints.classes]


def _round(count: float) -> int:
    """To two digits."""
    return int(float(f"{count:.2g}"))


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
    groups: GroupRates  # which a subclass makes once it has scores

    def __init__(self, statistics: Statistics, settings: DecisionSettings) -> None:
        super().__init__(statistics, settings)
        _refuse_measurements(statistics.table.classes)
        self.gains = _gains(settings.class_weight, statistics)
        self.n_effective = statistics.population.effective_sizes().item()
        _warn_of_missing_outcomes(statistics.table)

    @abstractmethod
    def favorable_scores(self, X: Features) -> Callable[[M], Array]:
        """Like `outputs`, but for the score that ranks the rows for the favourable class."""

    def selecting(self, rate: float | None) -> Self:
        """Return the path of the same scores with the selection rate held at `rate`."""
        other = copy(self)
        other.settings = replace(self.settings, selection_rate=rate)
        return other

    def miss(self, selected: float) -> float:
        """Of any held selection rate, where 1 is as near as counts as holding it."""
        held = self.settings.selection_rate
        return 0 if held is None else abs(selected - held) / selection_band(held, self.n_effective)

    def conflict(self, setting: float | None) -> str:
        """The refusal for a budget that no rule keeps at the held selection rate."""
        budget, level = self.settings.budget.at(setting), self.settings.confidence
        margins = () if level is None else (", with the margins of ", Argument("confidence", level))
        return Message(
            budget.parameter,
            " and ",
            Argument("selection_rate", self.settings.selection_rate),
            " conflict: no rule was found that meets both",
            *margins,
            ". Loosen the budget, change the rate, or add a feature that tells more rows apart.",
        )

    def assess(
        self,
        setting: float | None,
        reached: Performance,
        unconstrained: Performance,
        constant: float,
        relaxed: float = np.nan,
    ) -> tuple[float, float | None, tuple[str, ...]]:
        """Return a model's gap, its ratio, and where it falls short.

        `constant` is the value of the best constant prediction, and `relaxed` what splitting tied
        rows would reach.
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
            relaxed,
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
    rows = counted(table.n_rows - table.n_labelled, "training row has", "training rows have")
    warn(
        f"{rows} no outcome. Such rows count in {use}.{strangers} Outcomes that are seen only for "
        "those who were approved are selective: for rows unlike them, a score is a guess."
    )


def _refuse_measurements(classes: list[Label]) -> None:
    if len(classes) > MAX_NUMERIC_LEVELS and any(isinstance(c, float) and c % 1 for c in classes):
        raise InputError(
            f"Unknown label type: continuous. The target has {len(classes)} different fractional "
            "values. Use FairRegressor, or convert the values to text if they are classes."
        )
