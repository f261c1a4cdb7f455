"""The paper's closed form at any tau."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from invarep._errors import Argument, InputError, Message, check_share, check_valid, is_number
from invarep.fit.path import KernelPath, Solution
from invarep.fit.settings import KernelSettings
from invarep.fit.statistics import Statistics
from invarep.kernel.spectrum import Spectrum
from invarep.models.encoders import ClosedForm


@dataclass(frozen=True, kw_only=True)
class ClosedFormSettings(KernelSettings):
    dial = "tau"

    tau: float
    n_components: int | float | None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_share("tau", self.tau)
        n: Any = self.n_components
        is_count = is_number(n) and isinstance(n, Integral) and int(n) >= 1
        is_valid = n is None or is_count or (is_number(n) and 0 < n < 1)
        check_valid("n_components", n, is_valid, "a whole number, a fraction below 1, or None")


class ClosedFormPath(KernelPath[ClosedForm]):
    task = "encoder"
    settings_type = ClosedFormSettings
    settings: ClosedFormSettings

    def __init__(self, statistics: Statistics, settings: ClosedFormSettings) -> None:
        super().__init__(statistics, settings)
        plan, n_components = statistics.plan, self.settings.n_components
        n_spare = int(n_components) if isinstance(n_components, Integral) else 0
        if n_spare > plan.features.width:
            raise InputError(
                Argument("n_components"),
                f" is {n_spare}, but the kernel has only {plan.features.width} features. "
                "Lower it, or use a richer kernel.",
            )
        moments = statistics.covariances
        (whitener,), G = moments.whiteners(moments.gammas[:1]), moments.cross_covariance
        Gy, Gs = G @ moments.target_contrast, G @ moments.sensitive_contrast
        spectrum = Spectrum.of(whitener, Gy, Gs, moments.precision, n_spare)
        projection = moments.projection(spectrum.basis)
        self._unsolved = ClosedForm(plan.schema, whitener.gamma, projection, spectrum, np.empty(0))

    def solve(self, setting: float) -> Solution[ClosedForm]:
        return at_tau(self._unsolved, setting, self.settings.n_components)


def at_tau(model: ClosedForm, tau: float, n_components: int | float | None) -> Solution[ClosedForm]:
    """Solve Theorem 5 with the spectrum that a model keeps."""
    eigenvalues, coefficients = model.spectrum.solve(tau, n_components)
    caveats: tuple[str, ...] = ()
    if len(eigenvalues) == 0:
        eigenvalues, coefficients = np.zeros(1), np.zeros((len(coefficients), 1))
        caveats = (
            Message(
                "At ",
                Argument("tau", tau),
                " no function of X depends on the target enough to pay for its dependence on the "
                "sensitive attribute, so z is one column of zeros. Lower ",
                Argument("tau"),
                ", or add features that bear on the target.",
            ),
        )
    projection = replace(model.projection, coefficients=coefficients)
    return Solution(replace(model, projection=projection, eigenvalues=eigenvalues), caveats)
