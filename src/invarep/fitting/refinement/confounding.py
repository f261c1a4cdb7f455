"""The warning that hiding the attribute has removed the target too."""

import numpy as np

from invarep._errors import Parameter, warn
from invarep._typing import Array
from invarep.core.refinement.independence import attribute_features
from invarep.fitting.refinement.refiner import Refiner

CONFOUNDED = 0.25
"""The share of a target's variance that an attribute explains if the two agree 3 times in 4."""


def warn_if_confounded(refiner: Refiner, held: Array, before: Array, after: Array) -> None:
    """`before` and `after` are z of the held-out rows, with no penalty and with it.

    The part of the target that is judged is the one that the attribute predicts best, so that two
    confounded classes are noticed among many others.
    """
    sample, hsic = refiner.statistics.sample, refiner.refinement.hsic
    if sample.rows.y is None or refiner.statistics.plan.labels.by_class or not held.any():
        return
    no_strata = np.zeros(len(held), int)
    target = attribute_features(sample.y.codes, sample.y.basis(), no_strata, sample.shares)
    axes, correlations, _ = np.linalg.svd((target.T * sample.shares) @ hsic.s, full_matrices=False)
    if (shared := min(correlations.max(initial=0) ** 2, 1)) < CONFOUNDED:
        return
    part = target[held] @ axes[:, 0]
    had, kept = (_explained(part, z, sample.shares[held]) for z in (before, after))
    if kept < had / 2:
        warn(
            f"The target is confounded with the sensitive attribute, which explains {shared:.0%} "
            f"of it, so hiding one has removed much of the other: z explains {kept:.0%} of it, "
            f"where it could explain {had:.0%}. To hide the attribute within each class and "
            "keep the target, ",
            "cut the target into classes and " if sample.y.variable.smooth else "",
            "pass ",
            Parameter("criterion", "equalized_odds"),
            ".",
        )


def _explained(values: Array, z: Array, weights: Array) -> float:
    """The adjusted R2 of a linear regression."""
    both = np.column_stack([values, z])
    both = (both - np.average(both, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
    residuals = both[:, 0] - both[:, 1:] @ np.linalg.lstsq(both[:, 1:], both[:, 0])[0]
    left = np.sum(residuals**2) / max(len(z) - 1 - z.shape[1], 1) * (len(z) - 1)
    return max(1 - float(left / np.sum(both[:, 0] ** 2)), 0) if np.ptp(values) else 0.0
