"""What the four estimators have in common."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from invarep._errors import InputError
from invarep._typing import Array, Data
from invarep.core.projection import Projection
from invarep.data.rows import Batches, Rows, Source
from invarep.data.schema import Encoded, Schema, as_features
from invarep.fitting.settings import Settings
from invarep.fitting.statistics import Study


class Model(Protocol):
    """The immutable result of a fit: all that prediction needs, and all that is saved."""

    @property
    def schema(self) -> Schema: ...

    @property
    def projection(self) -> Projection: ...

    @property
    def gamma(self) -> float: ...

    def __call__(self, x: Encoded) -> Array:
        """z, the predictions, or the class scores."""
        ...


M = TypeVar("M", bound=Model)


class Estimator(BaseEstimator, Generic[M], metaclass=ABCMeta):
    """An estimator with one dial, all of whose settings come from the same passes over the data."""

    __metadata_request__fit: ClassVar = {"sensitive_features": True}

    _dial: ClassVar[str]
    _model: M

    @abstractmethod
    def _settings(self) -> Settings:
        """Check the parameters, and say what is needed of the data."""

    @abstractmethod
    def _solver(self, study: Study) -> Callable[[Any], M]:
        """Do the work that all settings share, and return what makes the model for one."""

    def fit(
        self, X: Data, y: Data = None, *, sensitive_features: Data, sample_weight: Data = None
    ) -> Self:
        """Fit to these rows.

        Parameters
        ----------
        X : array, tensor, or pandas or polars frame of shape (n_rows, n_columns)
            Numbers, text, categories, booleans and dates, any of which may be missing.
        y : array-like of shape (n_rows,), or for an encoder (n_rows, n_targets)
        sensitive_features : array-like of shape (n_rows,) or (n_rows, n_attributes)
            Needed here only, never for prediction.
        sample_weight : array-like of shape (n_rows,), optional
        """
        return self._fit(Batches(self._rows(X, y, sensitive_features, sample_weight).batches))

    def _fit(self, source: Source) -> Self:
        self._model = self._solver(self._examine(source))(getattr(self, self._dial))
        return self

    def _examine(self, source: Source) -> Study:
        study = Study.of(source, self._settings())
        study.warn_of_small_groups()
        return study

    def _rows(self, X: Data, y: Data, s: Data, sample_weight: Data, start: int = 0) -> Rows:
        if y is None and self.__sklearn_tags__().target_tags.required:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return Rows.of(X, y, s, sample_weight, start=start)

    def _at(self, setting: Any, model: M) -> Self:
        """A fitted copy with the dial at `setting`."""
        twin = copy(self)
        setattr(twin, self._dial, setting)
        twin._model = model
        return twin

    def _apply(self, X: Data) -> Array:
        check_is_fitted(self)
        schema = self._model.schema
        features = as_features(X, schema.wanted)
        schema.check_columns(features, type(self).__name__)
        return self._model(schema.encode(features))

    @property
    def n_features_in_(self) -> int:
        return len(self._model.schema.names)

    @property
    def feature_names_in_(self) -> Array:
        if not self._model.schema.named:
            raise AttributeError("feature_names_in_ is defined only after a fit on a frame.")
        return np.array(self._model.schema.caller_names, dtype=object)

    @property
    def regularization_(self) -> float:
        return self._model.gamma

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.required = True
        return tags


class Predictor(Estimator[M]):
    _dial = "max_gap"

    def _rows(self, X: Data, y: Data, s: Data, sample_weight: Data, start: int = 0) -> Rows:
        if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        rows = super()._rows(X, y, s, sample_weight, start)
        assert rows.y is not None
        if rows.y.width > 1:
            raise InputError(f"y has {rows.y.width} columns. Pass one, or use an encoder.")
        return rows


class Encoder(TransformerMixin, Estimator[M]):
    _dial = "tau"

    def transform(self, X: Data) -> Array:
        """Return z, of shape (n_rows, n_components_). A frame's columns are matched by name."""
        return self._apply(X)

    def get_feature_names_out(self, input_features: Data = None) -> Array:
        """Return the names of z's columns: z0, z1, ..."""
        check_is_fitted(self)
        if input_features is not None:
            names: Data = getattr(self, "feature_names_in_", input_features)
            if list(input_features) != list(names):
                raise InputError("input_features is not equal to feature_names_in_. Leave it out.")
            if len(names) != self.n_features_in_:
                raise InputError(
                    "input_features should have length equal to number of features "
                    f"({self.n_features_in_}), got {len(names)}."
                )
        return np.array([f"z{i}" for i in range(self.n_components_)], dtype=object)

    @property
    def n_components_(self) -> int:
        return self._model.projection.width
