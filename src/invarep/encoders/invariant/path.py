"""The closed form refined towards independence, at any tau."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

from invarep._errors import COMPONENTS, FEWEST_ROWS, Argument, Message, check_count, check_share
from invarep._typing import Array
from invarep.data.rows import Rows
from invarep.encoders.held_out import ProbedPath, held_out_rows, leakage_caveats, measure_leakage
from invarep.encoders.invariant.refinement import (
    Hsic,
    IndependenceTest,
    Iterate,
    Refinement,
    attribute_features,
    choose_spacing,
)
from invarep.fit.path import Solution
from invarep.fit.settings import KernelSettings
from invarep.fit.statistics import Statistics
from invarep.kernel.features import Projection
from invarep.kernel.ridge import Whitener
from invarep.models.encoders import Refined, rounded
from invarep.models.leakage import Leakage

# Setting up the refinement from the statistics: what z should keep, and what it should hide.

SAMPLE_ROWS = 50_000
"""Rows that the refinement sees. Their features are held in memory and read at every step."""

MOST_KEPT_COLUMNS = 512
"""Of a wider X, this many principal components stand for it."""

SIDE_WEIGHT = 0.3
"""How much keeping X counts beside the target, in columns that the target does not need."""


@dataclass(frozen=True)
class Refiner:
    statistics: Statistics
    whitener: Whitener
    refinement: Refinement

    @classmethod
    def of(cls, statistics: Statistics, n_components: int) -> Self:
        sample, labels = statistics.sample, statistics.table.labels
        supervised = sample.rows.y is not None
        whitener = statistics.covariances.whitener(
            statistics.covariances.target_contrast
            if supervised
            else statistics.covariances.sensitive_contrast
        )
        features = statistics.covariances.whitened(sample.x, whitener)
        hsic = hsic_of(statistics, np.ones(len(features), bool))
        targets = [_labelled(statistics, whitener)] if supervised else []
        if n_components > labels.target.rank:
            size = np.linalg.norm(targets[0].directions) * SIDE_WEIGHT if supervised else 1
            kept = _unlabelled(statistics, features, n_components)
            targets.append(kept * (size / (np.linalg.norm(kept.directions) or 1)))
        target = Iterate.beside(targets, features.dtype)
        weight = statistics.covariances.total.weight
        rest = sample.weights / weight, sample.omission(weight), statistics.covariances.precision
        return cls(statistics, whitener, Refinement(features, target, hsic, *rest))

    def projection(self, point: Iterate, width: int) -> Projection:
        """The fitted function, with columns of zeros to make up `width`."""
        coefficients = self.whitener.unwhiten(point.directions.astype(np.float64))
        return self.statistics.covariances.projection(
            np.pad(coefficients, [(0, 0), (0, width - point.width)])
        )

    def generator(self) -> np.random.Generator:
        return np.random.default_rng([self.statistics.plan.settings.seed, 1])


def hsic_of(statistics: Statistics, rows: Array) -> Hsic:
    """The measure of dependence on the marked rows of the sample."""
    sample = statistics.sample
    shares = sample.shares[rows] / sample.shares[rows].sum()
    s = attribute_features(
        sample.s.codes[rows], sample.s.basis(rows), strata_of(statistics)[rows], shares
    )
    # Rows of a subject are worth less the more their attribute agrees.
    attribute = sample.s.codes + sample.s.continuous.sum(axis=1)
    n_rows = sample.effective_sizes(np.where(rows, 0, -1), 1, attribute).item()
    return Hsic(s.astype(statistics.plan.settings.precision), shares, n_rows)


def strata_of(statistics: Statistics) -> Array:
    """Each sampled row's stratum, or -1 if its group is not constrained."""
    strata = statistics.sample.y.codes * statistics.table.labels.by_class
    return np.where(statistics.table.constrained.ravel()[statistics.sample.cells], strata, -1)


def _labelled(statistics: Statistics, whitener: Whitener) -> Iterate:
    """Cov(A, phi_y), from the moments of all rows and not the sample's alone."""
    moments, sample = statistics.covariances, statistics.sample
    centred = sample.raw_labels(statistics.table.labels) - moments.of_labels.mean
    return Iterate(
        whitener.whiten(moments.cross_covariance @ moments.target_contrast),
        centred @ moments.target_contrast * (sample.weights / moments.total.weight)[:, None],
    )


def _unlabelled(statistics: Statistics, features: Array, n_components: int) -> Iterate:
    """Cov(A, x). Where X has too few columns, faint nonlinear features of it fill in."""
    sample = statistics.sample
    x = sample.x[:]
    if x.shape[1] < 2 * n_components:
        waves = features[:, : 2 * n_components]
        x = np.hstack([x, 0.1 * waves * np.linalg.norm(x) / (np.linalg.norm(waves) or 1)])
    x = (x - sample.shares @ x).astype(features.dtype)
    weighted = x * sample.shares.astype(x.dtype)[:, None]
    if x.shape[1] > (most := max(MOST_KEPT_COLUMNS, 2 * n_components)):
        weighted = weighted @ randomized_svd(x, most, n_iter=2, random_state=0)[2].T
    return Iterate(features.T @ weighted, weighted)


# One descent under an ever heavier penalty, of which every tau is a stop.

STAGES = 16


def stage_weights(heaviest: float) -> Array:
    """Rising gently, to stay out of poor local optima. Under a weight of 1, means suffice."""
    return np.geomspace(min(1, heaviest / 4), heaviest, STAGES) if heaviest else np.ones(0)


class Descent:
    """It is followed only as far as asked, and ends at the first stage that `is_enough`."""

    def __init__(
        self,
        refinement: Refinement,
        weights: Array,
        width: int,
        rng: np.random.Generator,
        is_enough: Callable[[Iterate], bool] = lambda point: False,
    ) -> None:
        self.refinement, self.weights, self.width = refinement, weights, width
        self._passed: list[Iterate] = []
        self._ahead = self._stages(rng, is_enough)

    def towards(self, weight: float) -> tuple[float, Iterate]:
        """Return the last stage at or below this weight: its own weight, and its point."""
        count = int(np.searchsorted(self.weights, weight, side="right"))
        if count == 0:
            return weight, self.refinement.closed_form(weight, self.width)
        while len(self._passed) < count and (point := next(self._ahead, None)):
            self._passed.append(replace(point, influence=point.influence[:0].copy()))
        stage = min(count, len(self._passed)) - 1
        return float(self.weights[stage]), self._passed[stage]

    def _stages(
        self, rng: np.random.Generator, is_enough: Callable[[Iterate], bool]
    ) -> Iterator[Iterate]:
        # A descent cannot drop a column, so it starts without those that could only leak.
        strictest = self.refinement.closed_form(self.weights[-1], self.width)
        if strictest.width == 0:
            yield strictest
            return
        start = self.refinement.closed_form(self.weights[0], strictest.width)
        for point in self.refinement.descend(start, self.weights, rng):
            yield point
            if is_enough(point):
                return


# The refinement tried without some of the rows, which judge how far it needs to go.

BY_CHANCE = 2.6
"""The z-score that independent rows stay below, 19 times in 20."""

FEWEST_SUBJECTS = 100
"""With fewer, much dependence would pass for chance. The descent then goes all the way."""


class TrialFit:
    def __init__(self, refiner: Refiner, weights: Array, width: int) -> None:
        self._refiner, statistics = refiner, refiner.statistics
        held = held_out_rows(statistics.sample, statistics.plan.settings.seed)
        self.held = held & (min(held.sum(), (~held).sum()) >= FEWEST_ROWS)
        self.refinement, self._unseen = refiner.refinement.without(
            self.held, hsic_of(statistics, ~self.held)
        )
        self._descent = Descent(
            self.refinement, weights, width, refiner.generator(), self._looks_independent
        )

    @cached_property
    def is_needed(self) -> bool:
        """Whether z depends on the attribute at tau = 0, where no row has shown its attribute."""
        start = self.refinement.closed_form(0, self._descent.width)
        return start.width > 0 and not self._looks_independent(start)

    def towards(self, weight: float) -> tuple[float, Iterate]:
        """Go up to this weight, or until the rows show no more dependence than chance would."""
        return self._descent.towards(weight if weight and self.is_needed else 0)

    def scores(self, point: Iterate) -> Array:
        """z for the whole sample."""
        return self._beside_held_out(self.refinement.scores(point), point)

    def _looks_independent(self, point: Iterate) -> bool:
        """The held-out rows alone miss much, so the others are tested too, each as if left out."""
        if not self._can_judge:
            return False
        z = self._beside_held_out(self.refinement.left_out_scores(point), point)
        return self._test.z_score(z) < BY_CHANCE

    def _beside_held_out(self, fitted: Array, point: Iterate) -> Array:
        z = np.empty((len(self.held), point.width))
        z[~self.held], z[self.held] = fitted, self._unseen @ point.directions
        return z

    @cached_property
    def _can_judge(self) -> bool:
        statistics = self._refiner.statistics
        subjects = np.unique(statistics.sample.subjects[strata_of(statistics) >= 0])
        return bool(self.held.any()) and len(subjects) >= FEWEST_SUBJECTS

    @cached_property
    def _test(self) -> IndependenceTest:
        statistics, hsic = self._refiner.statistics, self._refiner.refinement.hsic
        subjects, seed = statistics.sample.subjects, statistics.plan.settings.seed
        return IndependenceTest.of(hsic, strata_of(statistics), subjects, seed)


# The warning that hiding the attribute has removed the target too.

CONFOUNDED = 0.25
"""The share of a target's variance that an attribute explains if the two agree 3 times in 4."""


def _confounding(refiner: Refiner, held: Array, before: Array, after: Array) -> Iterator[str]:
    """`before` and `after` are z of the held-out rows, with no penalty and with it.

    The part of the target that is judged is the one that the attribute predicts best, so that two
    confounded classes are noticed among many others.
    """
    sample, hsic = refiner.statistics.sample, refiner.refinement.hsic
    if sample.rows.y is None or refiner.statistics.table.labels.by_class or not held.any():
        return
    no_strata = np.zeros(len(held), int)
    target = attribute_features(sample.y.codes, sample.y.basis(), no_strata, sample.shares)
    axes, correlations, _ = np.linalg.svd((target.T * sample.shares) @ hsic.s, full_matrices=False)
    if (shared := min(correlations.max(initial=0) ** 2, 1)) < CONFOUNDED:
        return
    part = target[held] @ axes[:, 0]
    had, kept = (_explained(part, z, sample.shares[held]) for z in (before, after))
    if kept < had / 2:
        yield Message(
            f"The target is confounded with the sensitive attribute, which explains {shared:.0%} "
            f"of it, so hiding one has removed much of the other: z explains {kept:.0%} of it, "
            f"where it could explain {had:.0%}. To hide the attribute within each class and "
            "keep the target, ",
            "cut the target into classes and " if sample.y.variable.smooth else "",
            "pass ",
            Argument("criterion", "equalized_odds"),
            ".",
        )


def _explained(values: Array, z: Array, weights: Array) -> float:
    """The adjusted R2 of a linear regression."""
    both = np.column_stack([values, z])
    both = (both - np.average(both, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
    residuals = both[:, 0] - both[:, 1:] @ np.linalg.lstsq(both[:, 1:], both[:, 0])[0]
    left = np.sum(residuals**2) / max(len(z) - 1 - z.shape[1], 1) * (len(z) - 1)
    return max(1 - float(left / np.sum(both[:, 0] ** 2)), 0) if np.ptp(values) else 0.0


# The closed form refined towards independence, at any tau.

DEFAULT_COMPONENTS = 32

STRICT_TAU = 0.9
"""From here up the caller is asking for independence, and is told if it does not hold."""

MUCH_RECURRING = 0.1
"""The share of rows with recurring features from which z may need rounding."""


@dataclass(frozen=True, kw_only=True)
class RefinedSettings(KernelSettings):
    dial = "tau"
    sample_rows = SAMPLE_ROWS

    tau: float
    n_components: int | None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_share("tau", self.tau)
        if self.n_components is not None:
            check_count("n_components", self.n_components, least=1)
            COMPONENTS.check(self.n_components, "The representation")


class RefinedPath(ProbedPath[Refined]):
    """A trial fit says how far to go and what is left to read. A descent on all rows follows."""

    settings_type = RefinedSettings
    settings: RefinedSettings

    def __init__(self, statistics: Statistics, settings: RefinedSettings) -> None:
        super().__init__(_with_counts_unrolled(statistics), settings)
        needed = statistics.table.labels.target.rank or statistics.plan.schema.width
        self._most = most = settings.n_components or min(needed, DEFAULT_COMPONENTS)
        self._refiner = refiner = Refiner.of(self.statistics, most)
        weights = stage_weights(refiner.refinement.hsic.weight(1, most))
        self._trial = TrialFit(refiner, weights, most)
        self._descent = Descent(refiner.refinement, weights, most, refiner.generator())

    def unprobed(self, setting: float) -> Solution[Refined]:
        refiner, refinement = self._refiner, self._refiner.refinement
        point = refinement.standardised(self._descent.towards(self._stop(setting)[0])[1])
        width = self.settings.n_components or max(point.width, 1)
        caveats = (_zeros(setting, point.width, width),) * (point.width < width)
        spacing = 0.0
        if setting >= STRICT_TAU:
            spacing = self._spacing(refinement.scores(point), refinement.hsic, slice(None))
        projection = refiner.projection(point, width)
        return Solution(Refined(self.schema, refiner.whitener.gamma, projection, spacing), caveats)

    def with_leakage(
        self, found: Solution[Refined], setting: float, leakage: Leakage
    ) -> Solution[Refined]:
        more = self._caveats(leakage, self._stop(setting)[1]) if setting >= STRICT_TAU else ()
        return Solution(replace(found.model, leakage=leakage), (*found.caveats, *more))

    def _stop(self, tau: float) -> tuple[float, Iterate]:
        return self._trial.towards(self._refiner.refinement.hsic.weight(tau, self._most))

    def _leakage(self, setting: float) -> Leakage:
        trial, sample = self._trial, self.statistics.sample
        _, point = self._stop(setting)
        z, fitted = trial.scores(trial.refinement.standardised(point)), ~trial.held
        if setting >= STRICT_TAU:
            z = rounded(z, self._spacing(z[fitted], trial.refinement.hsic, fitted))
        z = z if point.width else np.zeros((len(z), 1))
        return measure_leakage(self.table, sample.rows, z, fitted, sample.shares)

    def _spacing(self, z: Array, hsic: Hsic, rows: Array | slice) -> float:
        sample = self.statistics.sample
        if z.size == 0 or sample.shares @ (sample.left_out == 0) < MUCH_RECURRING:
            return 0.0
        return choose_spacing(z, hsic, sample.subjects[rows])

    def _caveats(self, leakage: Leakage, point: Iterate) -> Iterator[str]:
        trial = self._trial
        remedy = "Add rows, or lower ", Argument("n_components"), "."
        if point.width == 1:
            remedy = "Add rows, or raise ", Argument("tau"), " if it is under 1."
        yield from leakage_caveats(leakage, *remedy, was_dependent=trial.is_needed)
        if trial.is_needed:
            before, after = (trial.scores(p)[trial.held] for p in (trial.towards(0)[1], point))
            yield from _confounding(self._refiner, trial.held, before, after)


def _with_counts_unrolled(statistics: Statistics) -> Statistics:
    """Repeat each row that stands for many, so that some of those can be held out."""
    rows = Rows.concatenate(statistics.sums.sample)
    if (copies := rows.copies()).max() == 1:
        return statistics
    pieces = np.ceil(copies * min(SAMPLE_ROWS / copies.sum(), 1)).astype(int)
    unrolled = replace(
        rows[np.repeat(np.arange(len(rows)), pieces)],
        weights=np.repeat(copies / pieces, pieces),
        positions=range(pieces.sum()),
    )
    return replace(statistics, sums=replace(statistics.sums, sample=(unrolled,)))


def _zeros(tau: float, n_used: int, width: int) -> str:
    return Message(
        "At ",
        Argument("tau", tau),
        f" only {n_used} of {width} columns can carry anything that is worth its dependence on the "
        "sensitive attribute. The rest of z is zeros. Lower ",
        Argument("tau"),
        " or ",
        Argument("n_components"),
        ", or add features.",
    )
