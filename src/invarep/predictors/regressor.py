"""A regressor at any budget on the distance between its groups' predictions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.spatial.distance import cdist

from invarep._errors import Argument, Message, listing
from invarep._typing import Array, ColumnTypes
from invarep.criteria import Band, Budget
from invarep.data.schema import Features
from invarep.fit.path import KernelPath, Solution
from invarep.fit.sample import GroupRates
from invarep.fit.scores import ridge_scores
from invarep.fit.settings import BudgetSettings
from invarep.fit.statistics import Statistics
from invarep.models.calibration import Calibration, CalibrationCurve
from invarep.models.regressor import Regression, RegressionRule
from invarep.predictors.decisions import NEARLY_CONSTANT, NOTICEABLE_EXCESS, too_few_to_show
from invarep.predictors.proximal import RegressionProblem, best_rule

CHANCE = 0.05
"""How often some group's distribution may stand out from the others' by sampling alone."""

INSET = 0.25
"""The part of a group's noise by which the dual aims within the band, so that little is pooled."""

MOST_INSET = 0.1
"""Of the band. At a strict budget, what a regressor can explain is in proportion to its room."""

NOTICEABLE_LOSS = 0.05

KOLMOGOROV_95 = 1.36
"""Over the root of a group's rows: what its distribution function stays within, 19 times in 20."""


class DistanceBudget:
    """Distribution functions, such as the `unconstrained` ones, are (groups, cutoffs)."""

    def __init__(self, groups: GroupRates, unconstrained: Array, confidence: float | None) -> None:
        self.compared = compared = groups.table.compared
        self.sizes, self.n_rows = groups.sizes, groups.table.n_labelled
        self.unconstrained, self.confidence = unconstrained, confidence
        self._fellows = compared.blocks[:, None] == compared.blocks
        self._has_reference = self._fellows @ compared.is_reference
        counts = compared.is_reference | ~self._has_reference
        self._pairs = self._fellows & (counts[:, None] | counts) & ~np.eye(len(counts), dtype=bool)

    def bands(self, max_gap: float) -> tuple[Band, Band]:
        """The band to aim at, and the one to keep.

        Correcting sampling noise costs accuracy and gains nothing on new rows. So a group may stray
        by its noise as well, and by ever less of it as it stands out without a budget. Under a
        confidence its noise is taken off the budget instead.
        """
        blocks, noise = self.compared.blocks, self._noise(CHANCE)
        limits = max_gap * np.where(self._has_reference, ~self.compared.is_reference, 0.5)
        if self.confidence is None:
            common = self._fellows * self.sizes / (self._fellows @ self.sizes)[:, None]
            apart = np.abs(self.unconstrained - common @ self.unconstrained).max(axis=1)
            doubt = (noise / np.maximum(apart, noise)) ** 2
            limits += doubt * (np.hypot(max_gap / 2, noise) - max_gap / 2)
        else:
            limits -= self._noise(1 - self.confidence)
        limit = Band(limits[:, None], limits[:, None], blocks).lent()
        inset = np.minimum(INSET * noise[:, None], MOST_INSET * limit.above)
        return limit.widened(-np.where(limit.above < 0, limit.above, inset)), limit

    def distances(self, below: Array) -> Array:
        """(groups, groups): Kolmogorov-Smirnov distances, and 0 for pairs that are not compared."""
        return cdist(below, below, "chebyshev") * self._pairs

    def caveats(self, max_gap: float, loss: float, distances: Array, tied: float) -> Iterator[str]:
        """`tied` is the part of the loss that is due to rows with equal features."""
        budget, names = Argument("max_gap", max_gap), self.compared.names
        if self.confidence is not None and self.bands(max_gap)[1].above.min() < 0:
            noise = self._noise(1 - self.confidence)
            margin = (np.add.outer(noise, noise) * self._pairs).max()
            used = margin / max_gap if max_gap else np.inf
            asked, smallest = Budget(max_gap, None, self.confidence), names[noise.argmax()]
            yield too_few_to_show(asked, self.n_rows, used, smallest, "a constant prediction")
            return
        if tied > NOTICEABLE_LOSS:
            yield Message(
                "Many rows have the same features and must get one prediction. To keep ",
                budget,
                f", that costs about {tied:.0%} of the explained variance, which a finer feature "
                "would win back.",
            )
        if loss - tied > 1 - NEARLY_CONSTANT:
            yield Message(
                "Only a constant prediction, or one hardly better, was found to meet ",
                budget,
                ": what the features say of the target is tied to the sensitive attribute. Loosen "
                "the budget, or add features.",
            )
        is_smaller = self.sizes[:, None] <= self.sizes
        unclear = ((distances > max_gap + NOTICEABLE_EXCESS) & is_smaller).any(axis=1)
        unclear |= KOLMOGOROV_95 / np.sqrt(self.sizes) > max(2 * max_gap, 0.05)
        if unclear.any() and distances.any() and self.confidence is None:
            yield Message(
                "These groups have too few rows to verify ",
                budget,
                f": {listing(compress(names, unclear))}. The gap on the training rows is "
                f"{distances.max():.3f}, and so few rows cannot tell how much of that is real. Add "
                "rows, or merge small groups.",
            )

    def _noise(self, chance: float) -> Array:
        """How far each group's distribution function may stray from its block's, by sampling.

        This is the Dvoretzky-Kiefer-Wolfowitz bound, for all groups at once. Two count as one.
        """
        count = np.where(self._fellows.sum(axis=1) == 2, 0.5, 1).sum()
        variances = 1 / self.sizes - 1 / (self._fellows @ self.sizes)
        return np.sqrt(np.log(2 * count / chance) / 2 * variances)


SAMPLE_ROWS = 50_000
"""Rows on which the budget is met. A distance is then known to about 0.01."""


@dataclass(frozen=True, kw_only=True)
class RegressionSettings(BudgetSettings):
    sample_rows = SAMPLE_ROWS

    target_type: ColumnTypes = "continuous"


class RegressionPath(KernelPath[Regression]):
    task = "regressor"
    settings_type = RegressionSettings
    settings: RegressionSettings

    def __init__(self, statistics: Statistics, settings: RegressionSettings) -> None:
        super().__init__(statistics, settings)
        sample, (projection, gamma, raw) = statistics.sample, ridge_scores(statistics)
        # The first raw label column is the indicator of a numeric target's only class.
        projection = replace(projection, coefficients=projection.coefficients[:, 1:])
        z, y = raw[:, 1].astype(np.float64), sample.y.amounts()[:, 0]
        n_rows = sample.effective_sizes().item()
        head = CalibrationCurve.fit(z, y, sample.shares, n_rows)
        cells = Calibration.fit(raw[:, 2:], sample.cells, sample.shares, n_rows)
        self._free = Regression(statistics.plan.schema, gamma, projection, head, 0, cells)

        groups, compared = GroupRates(self.table, statistics.population, z), self.table.compared
        expected = head(z)
        centre = float(sample.shares @ expected)
        scale = float(sample.shares @ (expected - centre) ** 2) ** 0.5 if np.ptp(expected) else 1
        members = np.zeros((compared.cells.size, len(compared)), settings.precision)
        members[compared.cells.ravel()] = (groups.pooling > 0).T.toarray() / groups.shares
        self._units = centre, scale, members
        first, merge = sample.merged
        self._problem = problem = RegressionProblem(
            (expected[first] - centre) / scale,
            cells(raw[first, 2:]).astype(members.dtype) @ members - 1,
            sample.shares @ merge,
            groups.averages @ merge,
        )
        _, unconstrained = problem.below(problem.expected)
        self._budget = DistanceBudget(groups, unconstrained, settings.confidence)

    def solve(self, setting: float | None) -> Solution[Regression]:
        problem, budget = self._problem, self._budget
        if setting in (None, 1) or not np.ptp(problem.expected):
            gap = budget.distances(budget.unconstrained).max()
            return Solution(replace(self._free, gap=float(gap)))
        best, relaxed = best_rule(problem, *budget.bands(setting))
        distances = budget.distances(problem.below(best.predicted)[1])
        rule = RegressionRule(*self._units, best.choice, best.pooling)
        is_coarse = 2 * len(problem.weights) < len(self.statistics.sample.shares)
        tied = best.loss - relaxed if is_coarse else 0
        model = replace(self._free, gap=float(distances.max()), rule=rule if best.loss else None)
        return Solution(model, tuple(budget.caveats(setting, best.loss, distances, tied)))

    def outputs(self, X: Features) -> Callable[[Regression], Array]:
        raw = self._free.projection(self.schema.encode(X))
        return lambda model: model.predict(raw)
