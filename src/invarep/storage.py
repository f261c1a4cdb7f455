"""Between an estimator and its model file."""

import os
from collections.abc import Mapping
from typing import Any

from invarep._errors import InputError
from invarep.estimators.base import Estimator, fitted, model_of
from invarep.estimators.concept_eraser import ConceptEraser
from invarep.estimators.fair_classifier import FairClassifier
from invarep.estimators.fair_regressor import FairRegressor
from invarep.estimators.invariant_encoder import InvariantEncoder
from invarep.estimators.kernel_encoder import KernelEncoder
from invarep.models.file import ModelFile, damaged

# These keys, and the names of each constructor's arguments, are part of the model format.
ESTIMATORS: dict[str, type[Estimator[Any]]] = {
    "ConceptEraser": ConceptEraser,
    "FairClassifier": FairClassifier,
    "FairRegressor": FairRegressor,
    "InvariantEncoder": InvariantEncoder,
    "KernelEncoder": KernelEncoder,
}


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to a file that every later release can load.

    The file is written whole or not at all. It holds category names and step edges from the
    training data, and under the exact kernel the training rows themselves.

    Parameters
    ----------
    estimator : any of invarep's estimators
    path : str or path
    """
    write_model(estimator, path, {})


def load(path: str | os.PathLike[str]) -> Any:
    """Read the fitted estimator that `save` or `invarep fit` wrote. No code in the file is run."""
    file = ModelFile.read(path)
    try:
        return fitted(ESTIMATORS[file.estimator](**file.parameters), file.model)
    except (KeyError, TypeError) as error:
        raise damaged(path) from error


def write_model(estimator: Any, path: str | os.PathLike[str], extras: Mapping[str, Any]) -> None:
    """Save, with plain JSON of the caller's beside the model."""
    name = type(estimator).__name__
    if ESTIMATORS.get(name) is not type(estimator):
        raise InputError(
            f"A model file holds one of invarep's estimators, not a {name}. Pass that step "
            "alone, as in save(pipeline[0], path), or pickle the whole."
        )
    ModelFile(name, estimator.get_params(deep=False), model_of(estimator), extras).write(path)
