"""The one way into a fit: rows go in, and a path of models comes out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, TypeVar

import numpy as np
from sklearn.utils.validation import column_or_1d

from invarep._errors import InputError
from invarep._typing import Array, Data
from invarep.data.rows import Rows, Source
from invarep.data.schema import Features
from invarep.data.survey import Survey
from invarep.fitting.plan import Plan
from invarep.fitting.settings import Settings
from invarep.fitting.statistics import Statistics
from invarep.models.base import Model

M = TypeVar("M", bound=Model)


class Path(ABC, Generic[M]):
    """One kind of model at every setting of its dial.

    A subclass does the work that all settings share when it is made, and the rest in `at`.
    """

    task: ClassVar[Literal["classifier", "regressor", "encoder"]]
    needs_target: ClassVar[bool] = True
    plan: ClassVar[type[Plan]] = Plan  # what the second pass gathers

    def __init__(self, statistics: Statistics, settings: Settings) -> None:
        self.statistics, self.settings = statistics, settings

    @classmethod
    @abstractmethod
    def settings_for(cls, parameters: Mapping[str, Any]) -> Settings:
        """Check an estimator's parameters, and add what this path needs of the passes."""

    @abstractmethod
    def at(self, setting: Any) -> M:
        """Return the model at this setting of `settings.dial`, without reading the source."""

    def outputs(self, X: Features) -> Callable[[M], Array]:
        """Prepare some rows once, and return what applies any of this path's models to them."""
        x = self.statistics.plan.schema.encode(X, quiet=True)
        return lambda model: model(x)


@dataclass(frozen=True)
class Fitter(Generic[M]):
    """An estimator's checked parameters. It is small, so it can be sent to a worker."""

    name: str
    kind: type[Path[M]]
    settings: Settings

    def rows(
        self,
        X: Data,
        y: Data,
        s: Data,
        sample_weight: Data = None,
        start: int = 0,
        *,
        subjects: Data = None,
    ) -> Rows:
        """Take rows as a caller holds them. `start` is the position of the first."""
        if y is None and self.kind.needs_target:
            raise InputError(f"{self.name} requires y to be passed, but the target y is None.")
        predicts = self.kind.task != "encoder"
        if predicts and isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        rows = Rows.of(X, y, s, sample_weight, subjects, start=start)
        if predicts and rows.y is not None and rows.y.width > 1:
            raise InputError(f"y has {rows.y.width} columns. Pass one, or use an encoder.")
        return rows

    def path(self, source: Source, survey: Survey | None = None) -> Path[M]:
        """Make two passes over the rows, or one if their `survey` has been made already."""
        return self.path_from(Statistics.of(source, self.settings, survey, self.kind.plan))

    def path_from(self, statistics: Statistics) -> Path[M]:
        statistics.warn_of_small_groups()
        return self.kind(statistics, self.settings)
