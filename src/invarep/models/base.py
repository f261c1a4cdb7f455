"""What every fitted model offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from invarep._typing import Array, Data
from invarep.data.schema import Encoded, Schema, as_features


@dataclass(frozen=True)
class Model(ABC):
    """The immutable result of a fit: all that prediction needs, and all that is saved."""

    schema: Schema
    gamma: float  # the ridge penalty that the fit used

    @abstractmethod
    def __call__(self, x: Encoded) -> Array:
        """Return z, or one prediction a row."""

    def read(self, X: Data, owner: str = "the model") -> Encoded:
        """Check a caller's rows, and warn of any surprises. A frame is matched by name."""
        features = as_features(X, self.schema.wanted)
        self.schema.check_columns(features, owner)
        x = self.schema.encode(features)
        x.unseen().warn()
        return x

    def apply(self, X: Data) -> Array:
        return self(self.read(X))
