"""The paper's closed form at any tau."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from invarep._errors import Argument, InputError, check_share, is_number
from invarep.fit.settings import Settings
from invarep.fit.statistics import ModelPath, Statistics
from invarep.kernel.spectrum import Spectrum
from invarep.models.encoders import ClosedForm


class ClosedFormPath(ModelPath[ClosedForm]):
    task = "encoder"

    @classmethod
    def settings_for(cls, parameters: Mapping[str, Any]) -> Settings:
        check_share("tau", parameters["tau"])
        n = parameters["n_components"]
        is_count = is_number(n) and isinstance(n, Integral) and int(n) >= 1
        if not (n is None or is_count or (is_number(n) and 0 < n < 1)):
            raise InputError(
                Argument("n_components"),
                f" cannot be {n!r}. Give a whole number, a fraction below 1, or None.",
            )
        return Settings.of(parameters)

    def __init__(self, statistics: Statistics, settings: Settings) -> None:
        super().__init__(statistics, settings)
        plan, n_components = statistics.plan, self.settings.n_components
        n_spare = int(n_components) if isinstance(n_components, Integral) else 0
        if n_spare > plan.features.width:
            raise InputError(
                Argument("n_components"),
                f" is {n_spare}, but the kernel has only {plan.features.width} features. "
                "Lower it, or use a richer kernel.",
            )
        whitener, G = statistics.whitener(statistics.target_contrast), statistics.cross_covariance
        Gy, Gs = G @ statistics.target_contrast, G @ statistics.sensitive_contrast
        spectrum = Spectrum.of(whitener, Gy, Gs, statistics.precision, n_spare)
        projection = statistics.projection(spectrum.basis)
        self._unsolved = ClosedForm(plan.schema, whitener.gamma, projection, spectrum, np.empty(0))

    def at(self, setting: float) -> ClosedForm:
        return self._unsolved.at(setting, self.settings.n_components)
