"""The model file: one safetensors file of arrays, with the rest as JSON in its metadata.

The strings below are in users' files, and never change. A class can be renamed freely, but a field
has the name of its key. A key that a later format adds needs a default in its dataclass that gives
the older files' behaviour.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as to_bytes

from invarep._errors import InputError
from invarep._typing import Array
from invarep.data import columns, groups, schema
from invarep.kernel import features, spectrum
from invarep.models import (
    calibration,
    classifier,
    encoders,
    eraser,
    leakage,
    regressor,
    scorecard,
    scorers,
)
from invarep.models.base import Model

FORMAT = 3


# Each part's tag, its class, and its keys with spaces between them.
PARTS: dict[str, tuple[type, str]] = {
    "anchors": (eraser.Anchors, "directions offsets"),
    "base_score": (classifier.BaseScore, "places reversed calibration"),
    "blended_transport": (eraser.BlendedTransport, "gaussian gains"),
    "budgeted_rule": (
        classifier.BudgetedRule,
        "schema projection gamma scores rule classes favorable gap ratio",
    ),
    "calibration": (calibration.Calibration, "curves shares"),
    "chain": (eraser.Chain, "gaussian local_scores local if_known if_guessed"),
    "class_scores": (
        classifier.ClassScores,
        "classes cells base gains constrained shares independence",
    ),
    "closed_form": (encoders.ClosedForm, "schema projection gamma spectrum eigenvalues"),
    "codebook": (encoders.Codebook, "scoring readers offsets table slopes"),
    "curve": (calibration.CalibrationCurve, "knots heights slope"),
    "erasure": (eraser.Erasure, "schema gamma linear linear_share chain groups leakage newcomers"),
    "forest": (scorers.Forest, "outputs"),
    "fourier": (features.Fourier, "frequencies phases"),
    "gaussian_transport": (
        eraser.GaussianTransport,
        "means centres maps whiteners log_peaks ridge",
    ),
    "grouping": (groups.Grouping, "columns edges keys"),
    "grove": (scorers.TreeBlock, "columns starts edges masks values"),
    "ironing": (regressor.Pooling, "cutoffs values"),
    "landmarks": (features.Landmarks, "points factor bandwidth"),
    "leakage": (
        leakage.Leakage,
        "n_rows criterion auc accuracy chance_accuracy r2 rank_correlation hsic kcc probes "
        "auc_interval rank_correlation_interval related_rows not_probed certified_gap uncertified",
    ),
    "levels": (columns.Levels, "values pooled"),
    "linear": (features.Linear, "gains low high"),
    "linear_erasure": (eraser.LinearErasure, "mean readers writers"),
    "local_scores": (eraser.LocalScores, "anchors scores"),
    "local_shift": (eraser.LocalShift, "anchors offsets shifts kept"),
    "logistic_calibration": (calibration.LogisticCalibration, "curves shares"),
    "lookup": (regressor.Lookup, "kinds values"),
    "no_scorer": (scorers.NoScorer, "labels n_labels"),
    "marginal_transport": (eraser.MarginalTransport, "columns knots heights"),
    "narrowing": (eraser.Narrowing, "mean axes"),
    "newcomer": (eraser.Newcomer, "host mean centre map"),
    "normal_scores": (features.NormalScores, "column values scores"),
    "probe_score": (
        leakage.ProbeScore,
        "probe attribute within chance_margin auc accuracy chance_accuracy r2 rank_correlation "
        "learned_from standard_error",
    ),
    "projection": (features.Projection, "features mean coefficients dtype"),
    "ranges": (columns.Ranges, "median low high"),
    "ranked": (features.Ranked, "features columns"),
    "refined": (encoders.InvariantEncoding, "schema projection gamma spacing leakage codebook"),
    "regression": (regressor.Regression, "schema projection gamma head gap cells rule"),
    "regression_rule": (regressor.RegressionRule, "centre scale members choice ironing"),
    "rescaling": (eraser.Rescaling, "centre gain power"),
    "rule": (classifier.Rule, "multipliers offsets pinned pinned_classes"),
    "scaling": (columns.Scaling, "centre scale flagged shared low high"),
    "schema": (schema.Schema, "names named kinds scaling levels ranges"),
    "scorecard": (
        scorecard.Scorecard,
        "schema gamma base terms log_odds classes favorable gap ratio",
    ),
    "scorers": (scorers.Scorers, "classes cells"),
    "scoring": (encoders.Scoring, "classes cells n_targets"),
    "spectrum": (spectrum.Spectrum, "basis target sensitive spare precision"),
    "stacked": (features.Stacked, "parts"),
    "steps": (features.Steps, "column edges"),
    "term": (scorecard.Term, "edges points baseline typical counts unit"),
    "tariff": (regressor.ProximalMap, "knots slopes"),
    "tree_scorer": (scorers.TreeScorer, "labels n_labels forest"),
}


def pack(value: Any, name: str, arrays: dict[str, Array]) -> Any:
    """Describe a fitted part in JSON, moving its arrays to `arrays`."""
    if isinstance(value, np.ndarray):
        # The order in memory is kept, since BLAS rounds differently for each.
        transposed = value.flags.f_contiguous and not value.flags.c_contiguous
        arrays[name] = np.ascontiguousarray(value.T if transposed else value)
        return {"type": "array", "name": name, "transposed": transposed}
    if isinstance(value, tuple):
        return [pack(item, f"{name}.{i}", arrays) for i, item in enumerate(value)]
    for tag, (kind, keys) in PARTS.items():
        if type(value) is kind:
            own = {key: getattr(value, key) for key in keys.split()}
            if tag == "grouping":
                own["edges"] = tuple(own["edges"].items())
            return {"type": tag} | {key: pack(own[key], f"{name}.{key}", arrays) for key in own}
    return value.item() if isinstance(value, np.generic) else value


def pack_parameter(parameter: Any) -> Any:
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
            return [pack_parameter(item) for item in parameter]
        case Mapping():
            return {"type": "dict", "items": [pack_parameter(pair) for pair in parameter.items()]}
    return {"type": "list", "items": [pack_parameter(item) for item in parameter]}


def unpack(node: Any, arrays: Mapping[str, Array]) -> Any:
    match node:
        case list():
            return tuple(unpack(item, arrays) for item in node)
        case {"type": "array", "name": name, "transposed": transposed}:
            return arrays[name].T if transposed else arrays[name]
        case {"type": "list", "items": items}:
            return list(unpack(items, arrays))
        case {"type": "dict", "items": items}:
            return dict(unpack(items, arrays))
        case {"type": tag, **stored}:
            own = {str(key): unpack(item, arrays) for key, item in stored.items()}
            if tag == "grouping":
                own["edges"] = dict(own["edges"])
            if tag == "schema":  # format 1 padded a name like a pattern with another character
                own["names"] = tuple(re.sub("\N{WORD JOINER}$", " ", name) for name in own["names"])
            return PARTS[tag][0](**own)
    return node


@dataclass(frozen=True)
class ModelFile:
    estimator: str  # the name of its class
    parameters: Mapping[str, Any]
    model: Model
    extras: Mapping[str, Any] = field(default_factory=dict)  # plain JSON, from the command

    def to_bytes(self) -> bytes:
        arrays: dict[str, Array] = {}
        document = {
            "format": FORMAT,
            "class": self.estimator,
            "parameters": {key: pack_parameter(value) for key, value in self.parameters.items()},
            "model": pack(self.model, "model", arrays),
            "extras": json.loads(json.dumps(self.extras)),
        }
        document["sha256"] = _checksum(document, arrays)
        return to_bytes(arrays, {"invarep": json.dumps(document)})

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
            if document["format"] <= FORMAT:
                names = file.keys()
                return document, {name: file.get_tensor(name) for name in names}
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{str(path)!r} is not an invarep model file, or is truncated or damaged. "
            "Use a file that `invarep fit` or `invarep.save` wrote, or copy it again."
        ) from error
    raise InputError(
        f"{str(path)!r} has model format {document['format']}, and this release reads formats "
        f"up to {FORMAT}. Upgrade invarep to load it."
    )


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
