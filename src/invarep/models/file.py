"""The model file: one safetensors file of arrays, with the rest as JSON in its metadata."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as to_bytes

from invarep._errors import InputError
from invarep._files import write_whole
from invarep._typing import Array
from invarep.models.base import Model
from invarep.models.format import FORMAT, pack, pack_parameter, unpack


@dataclass(frozen=True)
class ModelFile:
    estimator: str  # the name of its class
    parameters: Mapping[str, Any]
    model: Model
    extras: Mapping[str, Any] = field(default_factory=dict)  # plain JSON, from the command

    def write(self, path: str | os.PathLike[str]) -> None:
        arrays: dict[str, Array] = {}
        document = {
            "format": FORMAT,
            "class": self.estimator,
            "parameters": {key: pack_parameter(value) for key, value in self.parameters.items()},
            "model": pack(self.model, "model", arrays),
            "extras": json.loads(json.dumps(self.extras)),
        }
        document["sha256"] = _checksum(document, arrays)
        write_whole(path, to_bytes(arrays, {"invarep": json.dumps(document)}))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        document, arrays = _read(Path(path))
        if document.pop("sha256", None) != _checksum(document, arrays):
            raise damaged(path, "its checksum does not match")
        try:
            parameters = {key: unpack(item, arrays) for key, item in document["parameters"].items()}
            model = unpack(document["model"], arrays)
            return cls(document["class"], parameters, model, document["extras"])
        except (AttributeError, KeyError, TypeError) as error:
            raise damaged(path) from error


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


def damaged(
    path: str | os.PathLike[str], sign: str = "its contents are not those of a model"
) -> InputError:
    return InputError(
        f"The model file {str(path)!r} is damaged or was altered: {sign}. Copy it or fit it again."
    )


def _checksum(document: Mapping[str, Any], arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(document, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
