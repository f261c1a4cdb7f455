"""The model file: one safetensors file of arrays, with the rest as JSON in its metadata."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as to_bytes
from sklearn.utils.validation import check_is_fitted

from invarep._errors import InputError
from invarep._files import write_whole
from invarep._typing import Array
from invarep.core.calibration import Calibration, Curve
from invarep.core.features import Fourier, Landmarks, Linear, Stacked, Steps
from invarep.core.projection import Projection
from invarep.core.rule import Rule
from invarep.core.spectrum import Spectrum
from invarep.data.levels import Levels
from invarep.data.scaling import Scaling
from invarep.data.schema import Schema
from invarep.estimators.base import Estimator
from invarep.estimators.fair_classifier import BudgetedRule, FairClassifier
from invarep.estimators.fair_regressor import FairRegressor, Regression
from invarep.estimators.invariant_encoder import InvariantEncoder, Refined
from invarep.estimators.kernel_encoder import ClosedForm, KernelEncoder
from invarep.fitting.class_scores import BaseScore, ClassScores

FORMAT = 1

# The keys below and the fields of these classes are the format. Changing one takes a new
# FORMAT, and a step in `read_model` that brings older documents up to it.
_ESTIMATORS: dict[str, type[Estimator[Any]]] = {
    "FairClassifier": FairClassifier,
    "FairRegressor": FairRegressor,
    "InvariantEncoder": InvariantEncoder,
    "KernelEncoder": KernelEncoder,
}
_PARTS: dict[str, Any] = {
    "base_score": BaseScore,
    "budgeted_rule": BudgetedRule,
    "calibration": Calibration,
    "class_scores": ClassScores,
    "closed_form": ClosedForm,
    "curve": Curve,
    "fourier": Fourier,
    "landmarks": Landmarks,
    "levels": Levels,
    "linear": Linear,
    "projection": Projection,
    "refined": Refined,
    "regression": Regression,
    "rule": Rule,
    "scaling": Scaling,
    "schema": Schema,
    "spectrum": Spectrum,
    "stacked": Stacked,
    "steps": Steps,
}
_TAGS = {part: tag for tag, part in _PARTS.items()}


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to a file that every later release can load.

    The file is written whole or not at all. It holds category names and step edges from the
    training data, and under the exact kernel the training rows themselves.

    Parameters
    ----------
    estimator : KernelEncoder, InvariantEncoder, FairClassifier or FairRegressor
    path : str or path
    """
    write_model(estimator, path, {})


def load(path: str | os.PathLike[str]) -> Any:
    """Read the fitted estimator that `save` or `invarep fit` wrote. No code in the file is run."""
    return read_model(path)[0]


def write_model(estimator: Any, path: str | os.PathLike[str], extras: Mapping[str, Any]) -> None:
    """Save, with plain JSON of the caller's beside the model."""
    name = type(estimator).__name__
    if _ESTIMATORS.get(name) is not type(estimator):
        raise InputError(
            f"A model file holds one of invarep's four estimators, not a {name}. Pass that step "
            "alone, as in save(pipeline[0], path), or pickle the whole."
        )
    check_is_fitted(estimator)
    arrays: dict[str, Array] = {}
    document = {
        "format": FORMAT,
        "class": name,
        "parameters": {key: _plain(value) for key, value in estimator.get_params().items()},
        "model": _pack(estimator._model, "model", arrays),
        "extras": json.loads(json.dumps(extras)),
    }
    document["sha256"] = _checksum(document, arrays)
    write_whole(path, to_bytes(arrays, {"invarep": json.dumps(document)}))


def read_model(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any]]:
    document, arrays = _read(Path(path))
    if document.pop("sha256", None) != _checksum(document, arrays):
        raise _damaged(path, "its checksum does not match")
    try:
        parameters = {key: _unpack(value, arrays) for key, value in document["parameters"].items()}
        estimator = _ESTIMATORS[document["class"]](**parameters)
        estimator._model = _unpack(document["model"], arrays)
        return estimator, document["extras"]
    except (AttributeError, KeyError, TypeError) as error:
        raise _damaged(path, "its contents are not those of a model") from error


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    if not path.is_file():
        kind = IsADirectoryError if path.is_dir() else FileNotFoundError
        raise kind(f"There is no model file at {str(path)!r}.")
    try:
        with safe_open(path, framework="numpy") as file:
            document = json.loads((file.metadata() or {})["invarep"])
            newer = document["format"] > FORMAT
            names = [] if newer else file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{str(path)!r} is not an invarep model file, or is truncated or damaged. "
            "Use a file that `invarep fit` or `invarep.save` wrote, or copy it again."
        ) from error
    if newer:
        raise InputError(
            f"{str(path)!r} has model format {document['format']}, and this release reads formats "
            f"up to {FORMAT}. Upgrade invarep to load it."
        )
    return document, arrays


def _damaged(path: str | os.PathLike[str], sign: str) -> InputError:
    return InputError(
        f"The model file {str(path)!r} is damaged or was altered: {sign}. Copy it or fit it again."
    )


def _checksum(document: Mapping[str, Any], arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(document, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _pack(value: Any, name: str, arrays: dict[str, Array]) -> Any:
    """Describe a fitted part in JSON, moving its arrays to `arrays`."""
    if isinstance(value, np.ndarray):
        # The order in memory is kept, since BLAS rounds differently for each.
        transposed = value.flags.f_contiguous and not value.flags.c_contiguous
        arrays[name] = np.ascontiguousarray(value.T if transposed else value)
        return {"type": "array", "name": name, "transposed": transposed}
    if isinstance(value, tuple):
        return [_pack(item, f"{name}.{i}", arrays) for i, item in enumerate(value)]
    if type(value) in _TAGS:
        own = {
            f.name: _pack(getattr(value, f.name), f"{name}.{f.name}", arrays) for f in fields(value)
        }
        return {"type": _TAGS[type(value)], **own}
    return value.item() if isinstance(value, np.generic) else value


def _plain(parameter: Any) -> Any:
    """Describe a constructor argument in JSON."""
    match parameter:
        case np.generic():
            return parameter.item()
        case None | str() | int() | float():
            return parameter
        case type() | np.dtype():
            return np.dtype(parameter).name
        case np.random.RandomState() | np.random.Generator():
            return None  # what it drew is in the model
        case tuple():
            return [_plain(item) for item in parameter]
        case Mapping():
            return {"type": "dict", "items": [_plain(pair) for pair in parameter.items()]}
    return {"type": "list", "items": [_plain(item) for item in parameter]}


def _unpack(node: Any, arrays: Mapping[str, Array]) -> Any:
    match node:
        case list():
            return tuple(_unpack(item, arrays) for item in node)
        case {"type": "array", "name": name, "transposed": transposed}:
            return arrays[name].T if transposed else arrays[name]
        case {"type": "list", "items": items}:
            return list(_unpack(items, arrays))
        case {"type": "dict", "items": items}:
            return dict(_unpack(items, arrays))
        case {"type": tag, **own}:
            return _PARTS[tag](**{str(key): _unpack(value, arrays) for key, value in own.items()})
    return node
