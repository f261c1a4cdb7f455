"""X with the attribute erased: from not at all, through LEACE, to as far as the rows allow."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from invarep._errors import Parameter, check_choice, check_share, warn
from invarep._limits import FEWEST_ROWS
from invarep.core.erasure.linear import LinearErasure
from invarep.fitting.erasure.fit import ErasureFit
from invarep.fitting.erasure.plan import ACROSS_CLASSES, WITHIN_CLASSES, ErasurePlan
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

FAR = 10
"""A row is an outlier at this many times the median distance from the mean."""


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
        if setting > 0:
            self._warn_of_outliers()
        if setting > 0 and self._classes_are_groups:
            warn(
                "Each class of y holds one group only, so there is nothing to erase within the "
                "classes. To erase over all rows, pass ",
                Parameter("criterion", ACROSS_CLASSES),
                ".",
            )
        elif setting >= STRICT_TAU:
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

    @property
    def _classes_are_groups(self) -> bool:
        labels, counts = self.statistics.plan.labels, self.statistics.sums.counts
        mixed = np.count_nonzero(counts, axis=1).max() > 1
        return labels.by_class and not (mixed or labels.sensitive.smooth)

    def _warn_of_outliers(self) -> None:
        sample = self.statistics.sample
        squares = np.sum(sample.x[:] ** 2, axis=1)
        far, variances = squares > FAR**2 * np.median(squares), sample.shares * squares
        if variances[far].sum() > variances[~far].sum():
            warn(
                f"Outliers hold most of the variance of X ({sample.shares[far].sum():.2%} of the "
                f"rows, over {FAR} times as far from the mean as a typical one), so they decide "
                "how the other rows move. Remove them, or scale all rows to one length."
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
