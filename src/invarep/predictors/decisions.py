"""What every classifier with a budget shares: its classes' weights, its groups, its warnings."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from invarep._errors import Argument, InputError, Message, counted, listing, suggestion, warn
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


SAMPLE_ROWS = 100_000
"""Rows on which the budget is met. A rate is then known to about 0.002."""


@dataclass(frozen=True, kw_only=True)
class DecisionSettings(BudgetSettings):
    sample_rows = SAMPLE_ROWS

    target_type: ColumnTypes = "categorical"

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
        budget, held = self.settings.budget.at(setting), self.settings.selection_rate
        constraints = self.groups.constraints(budget)
        caveats = list(self._of_confidence(budget, constraints, reached, unconstrained))
        if held is not None:
            caveats = caveats or list(_of_selection_rate(held, reached.selected, self.table.n_rows))
        else:
            gains = np.fmax(reached.value, relaxed) - constant, unconstrained.value - constant
            caveats = caveats or list(_of_constant(budget, *gains))
        rates = reached.rates[:, constraints.classes]
        caveats += self._of_leeway(budget, constraints, rates)
        ratio = constraints.ratio(reached.rates[:, [self.table.favorable]])
        has_ratio = self.table.favorable_label is not None and not np.isnan(ratio)
        return constraints.gap(rates), ratio if has_ratio else None, tuple(caveats)

    def _of_confidence(
        self, budget: Budget, constraints: Constraints, reached: Performance, free: Performance
    ) -> Iterator[str]:
        """Say so if the margins for the confidence take up the whole budget."""
        rates, own = (rule.rates[:, constraints.classes] for rule in (free, reached))
        if constraints.confidence is None or not (constraints.room(rates) < 0).any():
            return
        margins = constraints.margins(rates)
        is_usual = abs(reached.selected - free.selected) < 0.01
        if is_usual and (constraints.excess(own) + margins <= 0).all():
            return  # a group that is well above its reference needs no narrow margin
        with np.errstate(divide="ignore"):
            used = (margins / np.maximum(margins + constraints.room(rates), 0)).max(axis=1)
        pair = constraints.high[used.argmax()], constraints.low[used.argmax()]
        smallest = self.table.compared.names[min(pair, key=constraints.sizes.__getitem__)]
        rule = f"a rule that gives {reached.selected:.1%} of the rows the favourable class"
        yield too_few_to_show(budget, self.table.n_rows, used.max(), smallest, rule)

    def _of_leeway(self, budget: Budget, constraints: Constraints, rates: Array) -> Iterator[str]:
        """Name the groups that were held to their sampling noise and not to the budget."""
        is_ratio = budget.min_ratio is not None
        unit = rates[constraints.high] if is_ratio else 1
        broken = (constraints.excess(rates) > NOTICEABLE_EXCESS * unit).any(axis=1)
        if not broken.any():
            return
        high, low = constraints.high[broken], constraints.low[broken]
        smaller = np.where(constraints.sizes[high] < constraints.sizes[low], high, low)
        loose = compress(self.table.compared.names, np.bincount(smaller))
        figure = constraints.ratio(rates) if is_ratio else constraints.gap(rates)
        yield Message(
            "There are too few rows to verify ",
            budget.parameter,
            f" for {listing(loose)}. The {'ratio' if is_ratio else 'gap'} on the training rows is "
            f"{figure:.3f}, and so few rows cannot tell how much of that is real. Add rows, merge "
            "small groups, or raise ",
            Argument("min_group_size"),
            ".",
        )


def too_few_to_show(budget: Budget, n_rows: int, used: float, group: str, kept_by: str) -> str:
    """The caveat where the margins for a confidence take up `used` times the whole budget."""
    needed = "No number of rows can show that the groups' results are exactly equal."
    if np.isfinite(least := n_rows * used**2):  # margins shrink as the root of the rows
        whole, half = (float(f"{count:.2g}") for count in (least, 4 * least))
        needed = (
            f"It takes about {whole:,.0f} rows in these proportions, and {half:,.0f} to leave half "
            "of the budget to the model."
        )
    return Message(
        f"{n_rows:,} training rows are too few to show ",
        budget.parameter,
        " with ",
        Argument("confidence", budget.confidence),
        f", above all in {group!r}. {needed} The budget is kept by {kept_by}. Add rows, merge "
        "small groups, or ask for less.",
    )


def _of_selection_rate(wanted: float, selected: float, n_rows: int) -> Iterator[str]:
    if abs(selected - wanted) > selection_band(wanted, n_rows):
        yield Message(
            "Many rows have the same score, so the nearest rate to ",
            Argument("selection_rate", wanted),
            f" that was found is {selected:.3f}. A finer score would come closer.",
        )


def _of_constant(budget: Budget, gain: float, possible: float) -> Iterator[str]:
    """The gains are over a constant rule: with the budget, and without."""
    if possible <= 0:
        yield Message(
            "Even without a budget the best rule is constant: it predicts one class for every "
            "row. If a class is rare, use ",
            Argument("class_weight", "balanced"),
            " or a ",
            Argument("selection_rate"),
            ".",
        )
    elif gain <= NEARLY_CONSTANT * possible:
        yield Message(
            "Only a constant rule, or one hardly better, meets ",
            budget.parameter,
            ": what the features say of the target is tied to the sensitive attribute. Loosen "
            "the budget, or try another criterion.",
        )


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
