"""Between an estimator and its model file."""

import os
from collections.abc import Mapping
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from invarep._errors import Argument, InputError
from invarep._files import write_whole
from invarep.data.schema import NativeSchema
from invarep.estimators.base import Estimator, fitted, model_of
from invarep.fit.trees import lightgbm_classifier
from invarep.models.file import ModelFile, damaged

# These keys, and the names of each constructor's arguments, are part of the model format.
ESTIMATORS = {
    **dict.fromkeys(["ConceptEraser", "InvariantEncoder", "KernelEncoder"], "encoders"),
    **dict.fromkeys(["FairClassifier", "FairRegressor", "FairScorecard"], "predictors"),
}


def estimator_named(name: str) -> type[Estimator[Any]]:
    """Import just this one: a predictor does without the probes, which are slow to import."""
    return getattr(import_module(f"invarep.estimators.{ESTIMATORS[name]}"), name)


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to a file that every later release can load.

    The file is written whole or not at all. It holds category names and step edges from the
    training data, and under the exact kernel the training rows themselves.

    Parameters
    ----------
    estimator : any of invarep's estimators
    path : str or path
    """
    write_whole(path, model_bytes(estimator, {"record": {"version": version("invarep")}}))


def load(path: str | os.PathLike[str]) -> Any:
    """Read the fitted estimator that `save` or `invarep fit` wrote. No code in the file is run."""
    file = ModelFile.read(path)
    parameters = dict(file.parameters)
    try:
        if parameters.get("estimator") and find_spec("lightgbm"):
            parameters["estimator"] = lightgbm_classifier(parameters["estimator"])
        return fitted(estimator_named(file.estimator)(**parameters), file.model)
    except (KeyError, TypeError) as error:
        raise damaged(path) from error


def model_bytes(estimator: Any, extras: Mapping[str, Any]) -> bytes:
    """The content of a model file, with plain JSON of the caller's beside the model."""
    name = type(estimator).__name__
    if name not in ESTIMATORS or estimator_named(name) is not type(estimator):
        raise InputError(
            f"A model file holds one of invarep's estimators, not a {name}. Pass that step "
            "alone, as in save(pipeline[0], path), or pickle the whole."
        )
    model, parameters = model_of(estimator), estimator.get_params(deep=False)
    if isinstance(model.schema, NativeSchema):
        raise InputError(
            "A model file holds no code, so it cannot hold the classifier given as ",
            Argument("estimator"),
            ". Use pickle or joblib for this model, or fit with a plain lightgbm.LGBMClassifier, "
            "whose trees can be stored.",
        )
    if hasattr(parameters.get("estimator"), "get_params"):
        own = parameters["estimator"].get_params().items()
        parameters["estimator"] = {key: value for key, value in own if not callable(value)}
    return ModelFile(name, parameters, model, extras).to_bytes()
