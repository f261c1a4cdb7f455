"""The model format: every stored part, with its tag and its keys.

The strings below are in users' files, and never change. A class or a field can be renamed freely:
for a field, add `renamed={"stored key": "new name"}` to its part. A key that a later format adds
needs a default in its dataclass that gives the older files' behaviour.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from invarep._typing import Array
from invarep.core.calibration import Calibration, CalibrationCurve
from invarep.core.classification.rule import Rule
from invarep.core.erasure.anchors import Anchors, LocalScores
from invarep.core.erasure.chain import Chain
from invarep.core.erasure.gaussian import GaussianTransport
from invarep.core.erasure.linear import LinearErasure
from invarep.core.erasure.local import LocalShift, Rescaling
from invarep.core.erasure.marginals import MarginalTransport
from invarep.core.erasure.overlap import BlendedTransport
from invarep.core.features import Fourier, Landmarks, Linear, Stacked, Steps
from invarep.core.forest import Forest, Grove
from invarep.core.logistic import LogisticCalibration
from invarep.core.projection import Projection
from invarep.core.ranks import NormalScores, Ranked
from invarep.core.regression.rule import Ironing, Lookup, RegressionRule, Tariff
from invarep.core.spectrum import Spectrum
from invarep.data.groups import Grouping
from invarep.data.levels import Levels
from invarep.data.ranges import Ranges
from invarep.data.scaling import Scaling
from invarep.data.schema import Schema
from invarep.models.class_scores import BaseScore, ClassScores
from invarep.models.classifier import BudgetedRule
from invarep.models.encoders import ClosedForm, Refined
from invarep.models.eraser import Erasure
from invarep.models.leakage import Leakage, ProbeScore
from invarep.models.points import Term
from invarep.models.regressor import Regression
from invarep.models.scorecard import Scorecard
from invarep.models.scorers import NoScorer, Scorers, TreeScorer

FORMAT = 2


@dataclass(frozen=True)
class StoredPart:
    kind: type
    keys: str  # separated by spaces
    renamed: Mapping[str, str] = field(default_factory=dict)

    @property
    def fields(self) -> dict[str, str]:
        """From each stored key to the field that holds it."""
        return {key: self.renamed.get(key, key) for key in self.keys.split()}

    def write(self, part: Any) -> dict[str, Any]:
        return {key: getattr(part, name) for key, name in self.fields.items()}

    def read(self, stored: Mapping[str, Any]) -> Any:
        return self.kind(**{self.fields[key]: value for key, value in stored.items()})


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
    "curve": StoredPart(CalibrationCurve, "knots heights slope"),
    "erasure": StoredPart(Erasure, "schema gamma linear linear_share chain groups leakage"),
    "forest": StoredPart(Forest, "outputs"),
    "fourier": StoredPart(Fourier, "frequencies phases"),
    "gaussian_transport": StoredPart(GaussianTransport, "means centres maps whiteners log_peaks"),
    "grouping": StoredGrouping(Grouping, "columns edges keys"),
    "grove": StoredPart(Grove, "columns starts edges masks values"),
    "ironing": StoredPart(Ironing, "cutoffs values"),
    "landmarks": StoredPart(Landmarks, "points factor bandwidth"),
    "leakage": StoredPart(
        Leakage,
        "n_rows criterion auc accuracy chance_accuracy r2 rank_correlation hsic kcc probes "
        "auc_interval rank_correlation_interval related_rows not_probed",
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
    "normal_scores": StoredPart(NormalScores, "column values scores"),
    "probe_score": StoredPart(
        ProbeScore,
        "probe attribute within chance_margin auc accuracy chance_accuracy r2 rank_correlation "
        "learned_from standard_error",
    ),
    "projection": StoredPart(Projection, "features mean coefficients dtype"),
    "ranges": StoredPart(Ranges, "median low high"),
    "ranked": StoredPart(Ranked, "features columns"),
    "refined": StoredPart(Refined, "schema projection gamma spacing leakage"),
    "regression": StoredPart(Regression, "schema projection gamma head gap cells rule"),
    "regression_rule": StoredPart(RegressionRule, "centre scale members choice ironing"),
    "rescaling": StoredPart(Rescaling, "centre gain power"),
    "rule": StoredPart(Rule, "multipliers offsets pinned pinned_classes"),
    "scaling": StoredPart(Scaling, "centre scale flagged shared"),
    "schema": StoredSchema(Schema, "names named kinds scaling levels ranges"),
    "scorecard": StoredPart(
        Scorecard, "schema gamma base terms log_odds classes favorable gap ratio"
    ),
    "scorers": StoredPart(Scorers, "classes cells"),
    "spectrum": StoredPart(Spectrum, "basis target sensitive spare precision"),
    "stacked": StoredPart(Stacked, "parts"),
    "steps": StoredPart(Steps, "column edges"),
    "term": StoredPart(Term, "edges points baseline typical"),
    "tariff": StoredPart(Tariff, "knots slopes"),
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
