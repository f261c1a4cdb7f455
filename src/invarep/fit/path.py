"""The one way into a fit: rows go in, and a path of models comes out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, Self, TypeAlias, TypeVar

import numpy as np
from sklearn.utils.validation import column_or_1d

from invarep._errors import InputError, warn
from invarep._typing import Array, Data
from invarep.data.frames import category_values
from invarep.data.rows import Rows, Source, Survey
from invarep.data.schema import Features, Schema
from invarep.fit.labels import Contingency
from invarep.fit.plan import surveyed
from invarep.fit.settings import Settings
from invarep.fit.statistics import Statistics
from invarep.models.base import Model
from invarep.models.leakage import Leakage

M = TypeVar("M", bound=Model)

Task: TypeAlias = Literal["classifier", "regressor", "encoder", "eraser"]


@dataclass(frozen=True)
class Solution(Generic[M]):
    """A model, and how it stands to what was asked for. A solve says that here, and never aloud."""

    model: M
    caveats: tuple[str, ...] = ()  # the model is right, but uncertain or costly
    refusal: str | None = None  # the model is not what was asked for, and none is

    def accepted(self) -> M:
        """Stop at a refusal, or warn of each caveat and return the model."""
        if self.refusal is not None:
            raise InputError(self.refusal)
        for caveat in self.caveats:
            warn(caveat)
        return self.model


class ModelPath(ABC, Generic[M]):
    """One kind of model at every setting of its dial, as a lasso path is at every penalty.

    A subclass does the work that all settings share when it is made, and the rest in `solve`.
    """

    task: ClassVar[Task]
    needs_target: ClassVar[bool] = True
    settings_type: ClassVar[type[Settings]]

    settings: Settings
    schema: Schema  # how it reads X
    table: Contingency  # the classes and groups of the rows that it learned from
    weight_type: str | None = None  # what it took their weights for, if they had any

    @classmethod
    @abstractmethod
    def of(cls, source: Source, settings: Any, survey: Survey) -> Self:
        """Make the second pass over rows that have been `surveyed`."""

    @abstractmethod
    def solve(self, setting: Any) -> Solution[M]:
        """Find the model at this setting of `settings.dial`, without reading the source."""

    def at(self, setting: Any) -> M:
        return self.solve(setting).accepted()

    def outputs(self, X: Features) -> Callable[[M], Array]:
        """Prepare some rows once, and return what applies any of this path's models to them."""
        x = self.schema.encode(X)
        return lambda model: model(x)

    # A frontier also asks these. The defaults are for a model that selects nobody, and keeps no
    # record of what it leaks.

    def favorable_scores(self, X: Features) -> Callable[[M], Array]:
        """Like `outputs`, but for the score that ranks the rows for the favourable outcome."""
        return self.outputs(X)

    def selecting(self, rate: float) -> Self:
        """Return the path of the same scores with the selection rate held at `rate`."""
        return self

    def unprobed(self, setting: Any) -> Solution[M]:
        """That of `solve`, for a caller who has new rows and will probe the model on those."""
        return self.solve(setting)

    def with_leakage(self, found: Solution[M], setting: float, leakage: Leakage) -> Solution[M]:
        """Add what probes read from rows that the model did not see, and what follows from it."""
        return found


class KernelPath(ModelPath[M]):
    """A path that starts from the statistics of a kernel's features."""

    def __init__(self, statistics: Statistics, settings: Settings) -> None:
        self.statistics, self.settings = statistics, settings
        self.schema, self.table = statistics.plan.schema, statistics.table

    @classmethod
    def of(cls, source: Source, settings: Any, survey: Survey) -> Self:
        statistics = Statistics.of(source, settings, survey)
        statistics.table.check_constrained()
        statistics.table.warn_of_small_groups()
        return cls(statistics, settings)


@dataclass(frozen=True)
class Fitter(Generic[M]):
    """An estimator's checked parameters. It is small, so it can be sent to a worker."""

    name: str
    kind: type[ModelPath[M]]
    settings: Settings

    def rows(
        self,
        X: Data,
        y: Data = None,
        sensitive_features: Data = None,
        sample_weight: Data = None,
        start: int = 0,
        **others: Any,
    ) -> Rows:
        """Take the arguments of `fit`. `start` is the position of the first row."""
        if y is None and self.kind.needs_target:
            raise InputError(f"{self.name} requires y to be passed, but the target y is None.")
        predicts = self.kind.task in ("classifier", "regressor")
        if predicts and isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        y = category_values(y) if predicts else y
        rows = Rows.of(X, y, sensitive_features, sample_weight, start=start, **others)
        if predicts and rows.y is not None and rows.y.width > 1:
            raise InputError(f"y has {rows.y.width} columns. Pass one, or use an encoder.")
        return rows

    def path(self, source: Source, survey: Survey | None = None) -> ModelPath[M]:
        """A source that comes with its survey has been `surveyed`."""
        if survey is None:
            source, survey = surveyed(source, self.settings)
        path, sample = self.kind.of(source, self.settings, survey), survey.sample.rows
        if sample.weights is not None:
            path.weight_type = "counts" if sample.are_counts else "sampling"
        return path
