"""What invariance to a sensitive attribute costs, and the model at the point you pick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from invarep._errors import InputError, InvarepWarning

if TYPE_CHECKING:
    from invarep.estimators.concept_eraser import ConceptEraser
    from invarep.estimators.fair_classifier import FairClassifier
    from invarep.estimators.fair_regressor import FairRegressor
    from invarep.estimators.fair_scorecard import FairScorecard
    from invarep.estimators.invariant_encoder import InvariantEncoder
    from invarep.estimators.kernel_encoder import KernelEncoder
    from invarep.evaluation.audit.audit import audit
    from invarep.evaluation.leakage.leakage import leakage
    from invarep.frontier import Frontier, trace_frontier
    from invarep.storage import load, save

# Imported on first use, so that `invarep --help` does not wait for the numerical stack.
_HOMES = {
    "ConceptEraser": "estimators.concept_eraser",
    "FairClassifier": "estimators.fair_classifier",
    "FairRegressor": "estimators.fair_regressor",
    "FairScorecard": "estimators.fair_scorecard",
    "InvariantEncoder": "estimators.invariant_encoder",
    "KernelEncoder": "estimators.kernel_encoder",
    "audit": "evaluation.audit.audit",
    "leakage": "evaluation.leakage.leakage",
    "Frontier": "frontier",
    "trace_frontier": "frontier",
    "load": "storage",
    "save": "storage",
}

__all__ = [
    "ConceptEraser",
    "FairClassifier",
    "FairRegressor",
    "FairScorecard",
    "Frontier",
    "InputError",
    "InvarepWarning",
    "InvariantEncoder",
    "KernelEncoder",
    "audit",
    "leakage",
    "load",
    "save",
    "trace_frontier",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(import_module(f"invarep.{_HOMES[name]}"), name)
        if name in ("datasets", "distributed", "metrics", "paper", "torch"):
            return import_module(f"invarep.{name}")
        raise AttributeError(f"module 'invarep' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
