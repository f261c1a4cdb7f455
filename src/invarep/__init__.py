"""What invariance to a sensitive attribute costs, and the model at the point you pick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from invarep._errors import InputError, InvarepWarning

if TYPE_CHECKING:
    from invarep.auditing.audit import audit
    from invarep.estimators.encoders import ConceptEraser, InvariantEncoder, KernelEncoder
    from invarep.estimators.predictors import FairClassifier, FairRegressor, FairScorecard
    from invarep.estimators.storage import load, save
    from invarep.probing.leakage import leakage
    from invarep.tracing import Frontier, trace_frontier

# Imported on first use, so that `invarep --help` does not wait for the numerical stack.
_HOMES = {
    "ConceptEraser": "estimators.encoders",
    "FairClassifier": "estimators.predictors",
    "FairRegressor": "estimators.predictors",
    "FairScorecard": "estimators.predictors",
    "InvariantEncoder": "estimators.encoders",
    "KernelEncoder": "estimators.encoders",
    "audit": "auditing.audit",
    "leakage": "probing.leakage",
    "Frontier": "tracing",
    "trace_frontier": "tracing",
    "load": "estimators.storage",
    "save": "estimators.storage",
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
