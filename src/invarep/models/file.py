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
from invarep.data.columns import Levels, Ranges, Scaling
from invarep.data.groups import Grouping
from invarep.data.schema import Schema
from invarep.kernel.features import (
    Fourier,
    Landmarks,
    Linear,
    NormalScores,
    Projection,
    Ranked,
    Stacked,
    Steps,
)
from invarep.kernel.spectrum import Spectrum
from invarep.models.base import Model
from invarep.models.calibration import Calibration, CalibrationCurve, LogisticCalibration
from invarep.models.classifier import BaseScore, BudgetedRule, ClassScores, Rule
from invarep.models.encoders import ClosedForm, Codebook, InvariantEncoding, Scoring
from invarep.models.eraser import (
    Anchors,
    BlendedTransport,
    Chain,
    Erasure,
    GaussianTransport,
    LinearErasure,
    LocalScores,
    LocalShift,
    MarginalTransport,
    Narrowing,
    Newcomer,
    Rescaling,
)
from invarep.models.leakage import Leakage, ProbeScore
from invarep.models.regressor import Lookup, Pooling, ProximalMap, Regression, RegressionRule
from invarep.models.scorecard import Scorecard, Term
from invarep.models.scorers import Forest, NoScorer, Scorers, TreeBlock, TreeScorer

FORMAT = 3


@dataclass(frozen=True)
class StoredPart:
    kind: type
    keys: str  # separated by spaces

    def write(self, part: Any) -> dict[str, Any]:
        return {key: getattr(part, key) for key in self.keys.split()}

    def read(self, stored: Mapping[str, Any]) -> Any:
        return self.kind(**stored)


class StoredSchema(StoredPart):
    def read(self, stored: Mapping[str, Any]) -> Any:
        """Format 1 padded a name that looks like a pattern with a word joiner, not a space."""
        names = tuple(re.sub("\N{WORD JOINER}$", " ", name) for name in stored["names"])
        return super().read({**stored, "names": names})


class StoredGrouping(StoredPart):
    def write(self, part: Any) -> dict[str, Any]:
        return super().write(part) | {"edges": tuple(part.edges.items())}

    def read(self, stored: Mapping[str, Any]) -> Any:
        return super().read({**stored, "edges": dict(stored["edges"])})


PARTS = {
    "anchors": StoredPart(Anchors, "directions offsets"),
    "base_score": StoredPart(BaseScore, "places reversed calibration"),
    "blended_transport": StoredPart(BlendedTransport, "gaussian gains"),
    "budgeted_rule": StoredPart(
        BudgetedRule, "schema projection gamma scores rule classes favorable gap ratio"
    ),
    "calibration": StoredPart(Calibration, "curves shares"),
    "chain": StoredPart(Chain, "gaussian local_scores local if_known if_guessed"),
    "class_scores": StoredPart(ClassScores, "classes cells base gains constrained shares"),
    "closed_form": StoredPart(ClosedForm, "schema projection gamma spectrum eigenvalues"),
    "codebook": StoredPart(Codebook, "scoring readers offsets table slopes"),
    "curve": StoredPart(CalibrationCurve, "knots heights slope"),
    "erasure": StoredPart(
        Erasure, "schema gamma linear linear_share chain groups leakage newcomers"
    ),
    "forest": StoredPart(Forest, "outputs"),
    "fourier": StoredPart(Fourier, "frequencies phases"),
    "gaussian_transport": StoredPart(
        GaussianTransport, "means centres maps whiteners log_peaks ridge"
    ),
    "grouping": StoredGrouping(Grouping, "columns edges keys"),
    "grove": StoredPart(TreeBlock, "columns starts edges masks values"),
    "ironing": StoredPart(Pooling, "cutoffs values"),
    "landmarks": StoredPart(Landmarks, "points factor bandwidth"),
    "leakage": StoredPart(
        Leakage,
        "n_rows criterion auc accuracy chance_accuracy r2 rank_correlation hsic kcc probes "
        "auc_interval rank_correlation_interval related_rows not_probed certified_gap uncertified",
    ),
    "levels": StoredPart(Levels, "values pooled"),
    "linear": StoredPart(Linear, "gains low high"),
    "linear_erasure": StoredPart(LinearErasure, "mean readers writers"),
    "local_scores": StoredPart(LocalScores, "anchors scores"),
    "local_shift": StoredPart(LocalShift, "anchors offsets shifts kept"),
    "logistic_calibration": StoredPart(LogisticCalibration, "curves shares"),
    "lookup": StoredPart(Lookup, "kinds values"),
    "no_scorer": StoredPart(NoScorer, "labels n_labels"),
    "marginal_transport": StoredPart(MarginalTransport, "columns knots heights"),
    "narrowing": StoredPart(Narrowing, "mean axes"),
    "newcomer": StoredPart(Newcomer, "host mean centre map"),
    "normal_scores": StoredPart(NormalScores, "column values scores"),
    "probe_score": StoredPart(
        ProbeScore,
        "probe attribute within chance_margin auc accuracy chance_accuracy r2 rank_correlation "
        "learned_from standard_error",
    ),
    "projection": StoredPart(Projection, "features mean coefficients dtype"),
    "ranges": StoredPart(Ranges, "median low high"),
    "ranked": StoredPart(Ranked, "features columns"),
    "refined": StoredPart(InvariantEncoding, "schema projection gamma spacing leakage codebook"),
    "regression": StoredPart(Regression, "schema projection gamma head gap cells rule"),
    "regression_rule": StoredPart(RegressionRule, "centre scale members choice ironing"),
    "rescaling": StoredPart(Rescaling, "centre gain power"),
    "rule": StoredPart(Rule, "multipliers offsets pinned pinned_classes"),
    "scaling": StoredPart(Scaling, "centre scale flagged shared low high"),
    "schema": StoredSchema(Schema, "names named kinds scaling levels ranges"),
    "scorecard": StoredPart(
        Scorecard, "schema gamma base terms log_odds classes favorable gap ratio"
    ),
    "scorers": StoredPart(Scorers, "classes cells"),
    "scoring": StoredPart(Scoring, "classes cells n_targets"),
    "spectrum": StoredPart(Spectrum, "basis target sensitive spare precision"),
    "stacked": StoredPart(Stacked, "parts"),
    "steps": StoredPart(Steps, "column edges"),
    "term": StoredPart(Term, "edges points baseline typical counts unit"),
    "tariff": StoredPart(ProximalMap, "knots slopes"),
    "tree_scorer": StoredPart(TreeScorer, "labels n_labels forest"),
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
    for tag, part in PARTS.items():
        if type(value) is part.kind:
            own = part.write(value).items()
            return {"type": tag} | {key: pack(item, f"{name}.{key}", arrays) for key, item in own}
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
        case {"type": tag, **own}:
            return PARTS[tag].read({str(key): unpack(item, arrays) for key, item in own.items()})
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
