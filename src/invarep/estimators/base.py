"""The scikit-learn shell around a `Fitter` and its model, and the way to get at both."""

from copy import copy
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Generic, Self, TypeVar, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from invarep._errors import InputError
from invarep._typing import Array, Data, WeightType
from invarep.data.rows import Batches, Source, Survey
from invarep.data.schema import Encoded
from invarep.fit.path import Fitter, M, ModelPath
from invarep.fit.plan import surveyed
from invarep.kernel.arrays import serial_blas
from invarep.models.encoders import Encoding
from invarep.probing.screening import warn_of_giveaways

E = TypeVar("E", bound="Estimator[Any]")
Z = TypeVar("Z", bound=Encoding)


@dataclass_transform(eq_default=False)
def with_parameters(cls: type[E]) -> type[E]:
    """Give a class the constructor that scikit-learn asks for, which only stores its fields.

    It does not stay a dataclass. Dask knows one by its fields alone, and would confuse two fits.
    """
    made: Any = dataclass(repr=False, eq=False)(cls)
    for name in (*(field.name for field in fields(made)), "__dataclass_fields__"):
        delattr(cls, name)
    return cls


class Estimator(BaseEstimator, Generic[M]):
    """A subclass lists its parameters, and names the path that it is one point of."""

    __metadata_request__fit: ClassVar = {"sensitive_features": True, "subjects": True}

    _path: ClassVar[type[ModelPath[Any]]]
    _model: M
    _weight_type: str | None = None

    def fit(
        self,
        X: Data,
        y: Data = None,
        *,
        sensitive_features: Data,
        sample_weight: Data = None,
        weight_type: WeightType = "auto",
        subjects: Data = None,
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
        weight_type : {"auto", "counts", "sampling"}, default="auto"
            Whether a row stands for so many people, or only the weights' ratios matter. "auto"
            takes whole numbers whose smallest is 1 for counts, and `weight_type_` says what it did.
        subjects : array-like of shape (n_rows,), optional
            Whose row each is, where a person, firm or document has several. A subject's rows are
            left out together, so the fit is judged as it will be on new subjects. Without it,
            copies and near-copies among the rows are looked for, and warned of if found.
        """
        rows = fitter_of(self).rows(
            X, y, sensitive_features, sample_weight, subjects=subjects, weight_type=weight_type
        )
        return fit_source(self, Batches(rows.batches))

    def _keep(self, path: ModelPath[M]) -> None:
        self._model = path.at(path.settings.setting)

    def _read(self, X: Data) -> Encoded:
        return model_of(self).read(X, type(self).__name__)

    @property
    def n_features_in_(self) -> int:
        return len(self._model.schema.names)

    @property
    def feature_names_in_(self) -> Array:
        if not self._model.schema.named:
            raise AttributeError("feature_names_in_ is defined only after a fit on a frame.")
        return np.array(self._model.schema.caller_names, dtype=object)

    @property
    def weight_type_(self) -> str | None:
        """What `fit` took the weights for. A model file does not keep it."""
        check_is_fitted(self)
        return self._weight_type

    @property
    def regularization_(self) -> float:
        return self._model.gamma

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.required = self._path.needs_target
        return tags


class Encoder(TransformerMixin, Estimator[Z]):
    def transform(self, X: Data) -> Array:
        """Return z, of shape (n_rows, n_components_). A frame's columns are matched by name."""
        return model_of(self)(self._read(X))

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
        return np.array(self._model.output_names, dtype=object)

    @property
    def n_components_(self) -> int:
        return len(self._model.output_names)


def fitter_of(estimator: Estimator[M]) -> Fitter[M]:
    """Check the estimator's parameters."""
    settings = estimator._path.settings_type.of(estimator.get_params(deep=False))
    return Fitter(type(estimator).__name__, estimator._path, settings)


def fit_source(estimator: E, source: Source, survey: Survey | None = None) -> E:
    """Fit to rows that need not be in memory, and return the estimator."""
    with serial_blas():
        path = screened_path(fitter_of(estimator), source, survey)
        estimator._keep(path)
    estimator._weight_type = path.weight_type
    return estimator


def screened_path(
    fitter: Fitter[M], source: Source, survey: Survey | None = None, *, is_linked: bool = False
) -> ModelPath[M]:
    """Fit the path, and name any feature that gives its target away."""
    source, survey = surveyed(source, fitter.settings, survey, is_linked=is_linked)
    path = fitter.path(source, survey)
    if path.task != "eraser":
        warn_of_giveaways(survey.sample.rows, fitter.settings.target_type)
    return path


def model_of(estimator: Estimator[M]) -> M:
    check_is_fitted(estimator)
    return estimator._model


def fitted(estimator: E, model: Any, **parameters: Any) -> E:
    """Return a copy of the estimator that holds `model`, with some parameters changed."""
    twin = copy(estimator).set_params(**parameters)
    twin._model = model
    return twin
