"""The closed form refined towards independence, at any tau."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from invarep._errors import Parameter, check_count, check_share, listing, warn
from invarep._limits import COMPONENTS
from invarep.core.projection import Projection
from invarep.core.refinement import Point
from invarep.core.rounding import choose_spacing
from invarep.fitting.fitter import Path
from invarep.fitting.refiner import SAMPLE_ROWS, Refiner
from invarep.fitting.settings import Settings
from invarep.fitting.statistics import Statistics
from invarep.models.encoders import Refined

STEPS = 120
DEFAULT_COMPONENTS = 32

STRICT_TAU = 0.9
"""From here up the caller is asking for independence, and is told if it will not hold."""

NOTICEABLE_DEPENDENCE = 0.02
"""A squared correlation of 0.02 lets a probe reach an AUC of about 0.58."""

MUCH_RECURRING = 0.1
"""The share of rows with recurring features from which z may need rounding."""

FEWEST_ROWS = 100
"""In a group of fewer, the mean of z on new rows is off by over a tenth of its spread."""


class RefinedPath(Path[Refined]):
    task = "encoder"
    needs_target = False

    @classmethod
    def settings_for(cls, parameters: Mapping[str, Any]) -> Settings:
        check_share("tau", parameters["tau"])
        if (n_components := parameters["n_components"]) is not None:
            check_count("n_components", n_components, least=1)
            COMPONENTS.check(n_components, "The representation")
        return Settings.of(parameters, sample_rows=SAMPLE_ROWS)

    def __init__(self, statistics: Statistics, settings: Settings) -> None:
        super().__init__(statistics, settings)
        needed = statistics.plan.labels.target.rank or statistics.plan.schema.width
        self._most = settings.n_components or min(needed, DEFAULT_COMPONENTS)
        self._refiner = Refiner.of(statistics, self._most)

    def at(self, setting: float) -> Refined:
        tau, refiner, refinement = setting, self._refiner, self._refiner.refinement
        weight, rng = refinement.dependence.weight(tau, self._most), refiner.generator()
        point = refinement.closed_form(weight, self._most)
        if point.width and weight:
            point = deque(refinement.descend(point, _schedule(weight), rng), maxlen=1).pop()
            if tau >= STRICT_TAU:
                _warn_if_unreliable(refiner, point, rng)
        width = self.settings.n_components or max(point.width, 1)
        if point.width < width:
            warn(
                "At ",
                Parameter("tau", tau),
                f" only {point.width} of {width} columns can carry anything that is worth its "
                "dependence on the sensitive attribute. The rest of z is zeros. Lower ",
                Parameter("tau"),
                " or ",
                Parameter("n_components"),
                ", or add features.",
            )
        point = refinement.standardised(point) if point.width else point
        projection = refiner.projection(point, width)
        spacing = _spacing(refiner, projection) if tau >= STRICT_TAU else 0.0
        return Refined(self.statistics.plan.schema, refiner.whitener.gamma, projection, spacing)


def _schedule(weight: float) -> list[tuple[float, float]]:
    """Raise the weight gently, to stay out of poor local optima, and slow down at the end."""
    progress = np.arange(STEPS) / STEPS
    start = min(weight, 1 + weight / 10)
    weights = start * (weight / start) ** np.minimum(progress / 0.4, 1)
    return list(zip(weights, np.minimum(3 * (1 - progress), 1), strict=True))


def _spacing(refiner: Refiner, projection: Projection) -> float:
    sample = refiner.statistics.sample
    if sample.shares @ (sample.left_out == 0) < MUCH_RECURRING:
        return 0.0
    z = projection(sample.x)
    spacing, readable = choose_spacing(z, refiner.refinement.dependence, sample.copies)
    if readable > NOTICEABLE_DEPENDENCE:
        warn(
            "The rows come in too few kinds for z to hide the sensitive attribute: a probe that "
            f"looks up z's exact values can reach a correlation of about {readable**0.5:.2f} with "
            "it. Lower ",
            Parameter("n_components"),
            ", or add features with more values.",
        )
    return spacing


def _warn_if_unreliable(refiner: Refiner, point: Point, rng: np.random.Generator) -> None:
    statistics = refiner.statistics
    expected = refiner.refinement.expected_dependence(point, rng)
    small = statistics.cell_names(statistics.constrained & (statistics.cell_counts < FEWEST_ROWS))
    if expected > NOTICEABLE_DEPENDENCE:
        cause = f"a correlation of about {min(expected, 1) ** 0.5:.2f} with it is likely to remain"
    elif small:
        cause = f"{listing(small)} have fewer than {FEWEST_ROWS} rows"
    else:
        return
    warn(
        f"The data are too few for z to be independent of the sensitive attribute on new rows: "
        f"{cause}. Add rows, lower ",
        Parameter("n_components"),
        " or merge small groups, and measure `leakage` on held-out rows before relying on z.",
    )
