"""The closed form refined towards independence, at any tau."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from invarep._errors import Parameter, check_count, check_share, warn
from invarep._limits import COMPONENTS
from invarep._typing import Array
from invarep.core.refinement.independence import Hsic
from invarep.core.refinement.refinement import Iterate
from invarep.core.refinement.rounding import choose_spacing, rounded
from invarep.data.rows import Rows
from invarep.fitting.held_out import measure_leakage, warn_of_leakage
from invarep.fitting.probed_path import ProbedPath
from invarep.fitting.refinement.confounding import warn_if_confounded
from invarep.fitting.refinement.descent import Descent, stage_weights
from invarep.fitting.refinement.refiner import SAMPLE_ROWS, Refiner
from invarep.fitting.refinement.trial_fit import TrialFit
from invarep.fitting.settings import Settings
from invarep.fitting.statistics import Statistics
from invarep.models.encoders import Refined
from invarep.models.leakage import Leakage

DEFAULT_COMPONENTS = 32

STRICT_TAU = 0.9
"""From here up the caller is asking for independence, and is told if it does not hold."""

MUCH_RECURRING = 0.1
"""The share of rows with recurring features from which z may need rounding."""


class RefinedPath(ProbedPath[Refined]):
    """A trial fit says how far to go and what is left to read. A descent on all rows follows."""

    @classmethod
    def settings_for(cls, parameters: Mapping[str, Any]) -> Settings:
        check_share("tau", parameters["tau"])
        if (n_components := parameters["n_components"]) is not None:
            check_count("n_components", n_components, least=1)
            COMPONENTS.check(n_components, "The representation")
        return Settings.of(parameters, sample_rows=SAMPLE_ROWS)

    def __init__(self, statistics: Statistics, settings: Settings) -> None:
        super().__init__(_with_counts_unrolled(statistics), settings)
        needed = statistics.plan.labels.target.rank or statistics.plan.schema.width
        self._most = most = settings.n_components or min(needed, DEFAULT_COMPONENTS)
        self._refiner = refiner = Refiner.of(self.statistics, most)
        weights = stage_weights(refiner.refinement.hsic.weight(1, most))
        self._trial = TrialFit(refiner, weights, most)
        self._descent = Descent(refiner.refinement, weights, most, refiner.generator())

    def unprobed(self, setting: float) -> Refined:
        refiner, refinement = self._refiner, self._refiner.refinement
        point = refinement.standardised(self._descent.towards(self._stop(setting)[0])[1])
        width = self.settings.n_components or max(point.width, 1)
        if point.width < width:
            _warn_of_zeros(setting, point.width, width)
        spacing = 0.0
        if setting >= STRICT_TAU:
            spacing = self._spacing(refinement.scores(point), refinement.hsic, slice(None))
        projection = refiner.projection(point, width)
        return Refined(self.statistics.plan.schema, refiner.whitener.gamma, projection, spacing)

    def with_leakage(self, model: Refined, setting: float, leakage: Leakage) -> Refined:
        if setting >= STRICT_TAU:
            self._warn_of_what_was_measured(leakage, self._stop(setting)[1])
        return replace(model, leakage=leakage)

    def _stop(self, tau: float) -> tuple[float, Iterate]:
        return self._trial.towards(self._refiner.refinement.hsic.weight(tau, self._most))

    def _leakage(self, setting: float) -> Leakage:
        trial, sample = self._trial, self.statistics.sample
        _, point = self._stop(setting)
        z, fitted = trial.scores(trial.refinement.standardised(point)), ~trial.held
        if setting >= STRICT_TAU:
            z = rounded(z, self._spacing(z[fitted], trial.refinement.hsic, fitted))
        z = z if point.width else np.zeros((len(z), 1))
        return measure_leakage(self.statistics, sample.rows, z, fitted, sample.shares)

    def _spacing(self, z: Array, hsic: Hsic, rows: Array | slice) -> float:
        sample = self.statistics.sample
        if z.size == 0 or sample.shares @ (sample.left_out == 0) < MUCH_RECURRING:
            return 0.0
        return choose_spacing(z, hsic, sample.subjects[rows])

    def _warn_of_what_was_measured(self, leakage: Leakage, point: Iterate) -> None:
        trial = self._trial
        remedy = "Add rows, or lower ", Parameter("n_components"), "."
        if point.width == 1:
            remedy = "Add rows, or raise ", Parameter("tau"), " if it is under 1."
        warn_of_leakage(leakage, *remedy, was_dependent=trial.is_needed)
        if trial.is_needed:
            before, after = (trial.scores(p)[trial.held] for p in (trial.towards(0)[1], point))
            warn_if_confounded(self._refiner, trial.held, before, after)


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


def _warn_of_zeros(tau: float, n_used: int, width: int) -> None:
    warn(
        "At ",
        Parameter("tau", tau),
        f" only {n_used} of {width} columns can carry anything that is worth its dependence on the "
        "sensitive attribute. The rest of z is zeros. Lower ",
        Parameter("tau"),
        " or ",
        Parameter("n_components"),
        ", or add features.",
    )
