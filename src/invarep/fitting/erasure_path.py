"""X with the attribute erased: from not at all, through LEACE, to as far as the rows allow."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from invarep._errors import Parameter, check_choice, check_share, warn
from invarep._limits import FEWEST_ROWS
from invarep.core.erasure.linear import LinearErasure
from invarep.fitting.erasure_fit import ErasureFit
from invarep.fitting.erasure_plan import ACROSS_CLASSES, WITHIN_CLASSES, ErasurePlan
from invarep.fitting.held_out import MOST_HELD_OUT, held_out_rows, measure_leakage, warn_of_leakage
from invarep.fitting.probed_path import ProbedPath
from invarep.fitting.settings import Settings
from invarep.fitting.statistics import Statistics
from invarep.metrics.preservation import variance_kept
from invarep.models.eraser import Erasure
from invarep.models.leakage import Leakage

STRICT_TAU = 0.9
"""From here up the caller is asking for independence, and is told if it does not hold."""

NEGLIGIBLE_SHARE = 0.05
"""With a smaller share of the rows held out for the probes, the fit is not repeated on them all."""

MOVED = 0.02
"""A share of the variance that only an attribute with a real mark on X takes to erase."""

MOST_FLATTENED = 0.5


class ErasurePath(ProbedPath[Erasure]):
    plan = ErasurePlan

    @classmethod
    def settings_for(cls, parameters: Mapping[str, Any]) -> Settings:
        criterion = parameters["criterion"]
        check_share("tau", parameters["tau"])
        check_choice(Parameter("kernel"), parameters["kernel"], ("auto", "linear"))
        check_choice(Parameter("criterion"), criterion, ("auto", ACROSS_CLASSES, WITHIN_CLASSES))
        needs = {"regularization": 0, "sensitive_kernel": "linear", "min_group_size": 0}
        if criterion == "auto":
            return Settings.of(parameters, **needs, criterion=WITHIN_CLASSES, classes_optional=True)
        return Settings.of(parameters, **needs)

    def __init__(self, statistics: Statistics, settings: Settings) -> None:
        criterion = statistics.plan.settings.criterion
        super().__init__(statistics, replace(settings, criterion=criterion))
        self._held_out = held_out = held_out_rows(statistics)
        whole = ErasureFit(statistics)
        enough = min(held_out.sum(), (~held_out).sum()) >= FEWEST_ROWS
        self._trial = whole.without(held_out) if enough else None
        negligible = held_out.sum() < NEGLIGIBLE_SHARE * statistics.n_rows
        self._fit = self._trial if self._trial and negligible else whole

    def unprobed(self, setting: float) -> Erasure:
        return self._fit.at(setting)

    def with_leakage(self, model: Erasure, setting: float, leakage: Leakage) -> Erasure:
        if setting >= STRICT_TAU:
            self._warn_if_flattened(model)
            X = self.statistics.sample.rows.X[:: len(self._held_out) // 500 + 1]
            x = model.schema.encode(X, quiet=True)
            moved = variance_kept(x.numbers, model(x)).value < 1 - MOVED
            warn_of_leakage(leakage, *self._remedy, was_dependent=moved)
        return replace(model, leakage=leakage)

    def _leakage(self, setting: float) -> Leakage:
        if self._trial is None:
            return Leakage(0, self.settings.criterion)
        sample, held_out = self.statistics.sample, self._held_out
        draws = sample.rows.row_draws(self.settings.seed, "probed")
        probed = held_out | (draws < MOST_HELD_OUT / np.sum(~held_out))
        rows = sample.rows[probed]
        z = self.outputs(rows.X)(self._trial.at(setting))
        return measure_leakage(self.statistics, rows, z, ~held_out[probed], sample.shares[probed])

    @property
    def _remedy(self) -> tuple[str | Parameter, ...]:
        if self.settings.kernel == "linear":
            return "Only linear probes are defeated by ", Parameter("kernel", "linear"), "."
        return (
            "More rows lower that. InvariantEncoder hides more, but gives up the columns of X.",
        )

    def _warn_if_flattened(self, model: Erasure) -> None:
        steps = model.chain.if_guessed if model.chain else (model.linear,)
        rank = sum(len(step.writers) for step in steps if isinstance(step, LinearErasure))
        if rank > MOST_FLATTENED * model.schema.width:
            warn(
                f"The groups differ along {rank} of the {model.schema.width} directions of X, and "
                "all rows were made alike along those, so little of X is left. Merge groups, or "
                "where each row's group is known, pass it to transform."
            )
