"""Telling the caller where a classifier is less than what was asked for."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from invarep._errors import Parameter, listing, warn
from invarep._typing import Array
from invarep.core.constraints import Constraints, selection_band
from invarep.criteria import Budget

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

    def report(self, outcome: Performance) -> None:
        if not self._report_confidence(outcome):
            if self.selection_rate is None:
                self._report_constant(outcome)
            else:
                self._report_selection_rate(outcome, self.selection_rate)
        self._report_leeway(outcome)

    def _report_confidence(self, outcome: Performance) -> bool:
        """Warn if the margins for the confidence take up the whole budget."""
        constraints, rates = self.constraints, self._compared(self.unconstrained)
        if constraints.confidence is None or not (constraints.room(rates) < 0).any():
            return False
        margins = constraints.margins(rates)
        usual = abs(outcome.selected - self.unconstrained.selected) < 0.01
        if usual and (constraints.excess(self._compared(outcome)) + margins <= 0).all():
            return False  # a group that is well above its reference needs no narrow margin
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
        warn(
            f"{self.n_rows:,} training rows are too few to show ",
            self.budget.parameter,
            " with ",
            Parameter("confidence", constraints.confidence),
            f", above all in {self.names[smallest]!r}. {needed} The budget is kept by a rule that "
            f"gives {outcome.selected:.1%} of the rows the favourable class. Add rows, merge small "
            "groups, or ask for less.",
        )
        return True

    def _report_selection_rate(self, outcome: Performance, wanted: float) -> None:
        rate, noticeable = Parameter("selection_rate", wanted), selection_band(wanted, self.n_rows)
        miss = abs(outcome.selected - wanted)
        if miss > abs(self.unconstrained.selected - wanted) + noticeable:
            warn(
                self.budget.parameter,
                " and ",
                rate,
                " conflict: no rule was found that meets both. The budget is kept, and the "
                f"selection rate is {outcome.selected:.3f}. Loosen the budget, change the rate, or "
                "add a feature that tells more rows apart.",
            )
        elif miss > noticeable:
            warn(
                rate,
                " cannot be met, because too many rows have the same score. The nearest rate is "
                f"{outcome.selected:.3f}. Add a feature that tells them apart.",
            )

    def _report_constant(self, outcome: Performance) -> None:
        possible = self.unconstrained.value - self.constant_value
        if possible <= 0:
            warn(
                "Even without a budget the best rule is constant: it predicts one class for every "
                "row. If a class is rare, use ",
                Parameter("class_weight", "balanced"),
                " or a ",
                Parameter("selection_rate"),
                ".",
            )
        elif outcome.value - self.constant_value <= NEARLY_CONSTANT * possible:
            warn(
                "Only a constant rule, or one hardly better, meets ",
                self.budget.parameter,
                ": what the features say of the target is tied to the sensitive attribute. Loosen "
                "the budget, or try another criterion.",
            )

    def _report_leeway(self, outcome: Performance) -> None:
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
        warn(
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
