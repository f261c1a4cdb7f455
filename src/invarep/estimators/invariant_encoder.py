"""The closed form refined until probes cannot read the sensitive attribute."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import Tags

from invarep._errors import check_count, check_share, listing, warn
from invarep._limits import COMPONENTS
from invarep._typing import Array, ColumnTypes, Data, Label
from invarep.core.kernels import Kernel
from invarep.core.projection import Projection
from invarep.core.refinement import Point
from invarep.core.rounding import choose_spacing, rounded
from invarep.data.groups import MIN_GROUP_SIZE
from invarep.data.schema import Encoded, Schema
from invarep.estimators.base import Encoder
from invarep.fitting.refiner import SAMPLE_ROWS, Refiner
from invarep.fitting.settings import Settings
from invarep.fitting.statistics import Study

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


@dataclass(frozen=True)
class Refined:
    schema: Schema
    projection: Projection
    gamma: float
    spacing: float  # of the grid that z is rounded to, or 0

    def __call__(self, x: Encoded) -> Array:
        return rounded(self.projection(x), self.spacing)


class InvariantEncoder(Encoder[Refined]):
    """A representation z that keeps the target, or as much of X as it can, and is independent of s.

    It starts from `KernelEncoder`'s closed form, which equalises the groups' means, and refines
    it until their spreads and shapes agree too. Where many rows have the same features, z is also
    rounded, or its exact values would give them away. Check the result with `leakage` on new rows.

    Parameters
    ----------
    tau : float between 0 and 1
        The weight of invariance. The default is close to independent; 1 is as independent as the
        rows can show, at a little more cost.
    n_components : int or None
        Columns of z, which has unit covariance. None gives what the target needs: one less than
        its classes, or one for each continuous target, up to 32. Further columns, and all of them
        when y is None, keep as much of X as they can.
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"}
        Independence over all rows, within each class, or within the favourable class.
    favorable_label, kernel, n_features, bandwidth, regularization, target_type, sensitive_type
        As for `KernelEncoder`.
    categorical_features, min_group_size, dtype, random_state
        As for `KernelEncoder`.

    Attributes
    ----------
    n_components_, regularization_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from invarep.datasets import make_lending
    >>> data = make_lending(2000)
    >>> encoder = InvariantEncoder(n_components=4)
    >>> encoder.fit_transform(data.X, sensitive_features=data.sensitive_features).shape
    (2000, 4)
    """

    def __init__(
        self,
        tau: float = 0.98,
        *,
        n_components: int | None = None,
        criterion: str = "demographic_parity",
        favorable_label: Label | None = None,
        kernel: Kernel = "auto",
        n_features: int | None = None,
        bandwidth: float | str = "auto",
        regularization: float | str = "auto",
        target_type: ColumnTypes = "auto",
        sensitive_type: ColumnTypes = "auto",
        categorical_features: Data = None,
        min_group_size: int = MIN_GROUP_SIZE,
        dtype: Any = "auto",
        random_state: Any = 0,
    ) -> None:
        self.tau = tau
        self.n_components = n_components
        self.criterion = criterion
        self.favorable_label = favorable_label
        self.kernel = kernel
        self.n_features = n_features
        self.bandwidth = bandwidth
        self.regularization = regularization
        self.target_type = target_type
        self.sensitive_type = sensitive_type
        self.categorical_features = categorical_features
        self.min_group_size = min_group_size
        self.dtype = dtype
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags

    def _settings(self) -> Settings:
        check_share("tau", self.tau)
        if self.n_components is not None:
            check_count("n_components", self.n_components, least=1)
            COMPONENTS.check(self.n_components, "The representation")
        return Settings.of(self.get_params(), sample_rows=SAMPLE_ROWS)

    def _solver(self, study: Study) -> Callable[[float], Refined]:
        needed = study.plan.labels.target.rank or study.plan.schema.width
        asked = self.n_components
        most = asked or min(needed, DEFAULT_COMPONENTS)
        refiner = Refiner.of(study, most)
        refinement = refiner.refinement

        def solve(tau: float) -> Refined:
            weight, rng = refinement.dependence.weight(tau, most), refiner.generator()
            point = refinement.closed_form(weight, most)
            if point.width and weight:
                point = deque(refinement.descend(point, _schedule(weight), rng), maxlen=1).pop()
                if tau >= STRICT_TAU:
                    _warn_if_unreliable(refiner, point, rng)
            width = asked or max(point.width, 1)
            if point.width < width:
                warn(
                    f"At tau={tau:g} only {point.width} of {width} columns can carry anything that "
                    "is worth its dependence on the sensitive attribute. The rest of z is zeros. "
                    "Lower tau or n_components, or add features."
                )
            point = refinement.standardised(point) if point.width else point
            projection = refiner.projection(point, width)
            spacing = _spacing(refiner, projection) if tau >= STRICT_TAU else 0.0
            return Refined(study.plan.schema, projection, refiner.whitener.gamma, spacing)

        return solve


def _schedule(weight: float) -> list[tuple[float, float]]:
    """Raise the weight gently, to stay out of poor local optima, and slow down at the end."""
    progress = np.arange(STEPS) / STEPS
    start = min(weight, 1 + weight / 10)
    weights = start * (weight / start) ** np.minimum(progress / 0.4, 1)
    return list(zip(weights, np.minimum(3 * (1 - progress), 1), strict=True))


def _spacing(refiner: Refiner, projection: Projection) -> float:
    examples = refiner.study.examples
    if examples.shares @ (examples.left_out == 0) < MUCH_RECURRING:
        return 0.0
    z = projection(examples.x)
    spacing, readable = choose_spacing(z, refiner.refinement.dependence, examples.copies)
    if readable > NOTICEABLE_DEPENDENCE:
        warn(
            "The rows come in too few kinds for z to hide the sensitive attribute: a probe that "
            f"looks up z's exact values can reach a correlation of about {readable**0.5:.2f} with "
            "it. Lower n_components, or add features with more values."
        )
    return spacing


def _warn_if_unreliable(refiner: Refiner, point: Point, rng: np.random.Generator) -> None:
    study = refiner.study
    expected = refiner.refinement.expected_dependence(point, rng)
    small = study.cell_names(study.constrained & (study.cell_counts < FEWEST_ROWS))
    if expected > NOTICEABLE_DEPENDENCE:
        cause = f"a correlation of about {min(expected, 1) ** 0.5:.2f} with it is likely to remain"
    elif small:
        cause = f"{listing(small)} have fewer than {FEWEST_ROWS} rows"
    else:
        return
    warn(
        f"The data are too few for z to be independent of the sensitive attribute on new rows: "
        f"{cause}. Add rows, lower n_components or merge small groups, and measure `leakage` on "
        "held-out rows before relying on z."
    )
