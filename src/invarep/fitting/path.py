"""One estimator at any setting of its dial, from the same passes over the data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import clone

from invarep._typing import Array
from invarep.data.rows import Source
from invarep.data.schema import Features
from invarep.estimators.base import Estimator
from invarep.estimators.fair_classifier import FairClassifier
from invarep.fitting.statistics import Study


@dataclass(frozen=True)
class Path:
    template: Estimator[Any]
    study: Study
    solve: Callable[[Any], Any]

    @classmethod
    def of(cls, estimator: Estimator[Any], source: Source) -> Self:
        """Make the passes. `estimator` is left as it was."""
        template = clone(estimator)
        study = template._examine(source)
        return cls(template, study, template._solver(study))

    @property
    def dial(self) -> str:
        """The parameter that varies: "tau" or "max_gap"."""
        return self.template._dial

    def at(self, setting: float | None) -> Estimator[Any]:
        """What `fit` would give at this setting."""
        return self.template._at(setting, self.solve(setting))

    def outputs(self, X: Features) -> Callable[[Estimator[Any]], Array]:
        """Return what gives any of this path's estimators' z, or predictions, on these rows."""
        x = self.study.plan.schema.encode(X, quiet=True)
        if not isinstance(self.template, FairClassifier):
            return lambda fitted: fitted._model(x)
        estimates = self.solve(None).estimate(x)
        return lambda fitted: fitted.classes_[fitted._model.decide(estimates).argmax(axis=1)]
