"""Raw scores from models other than the kernel's: log-odds for each class, then for each cell."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from invarep._typing import Array
from invarep.core.logistic import log_odds
from invarep.data.native import NativeRows
from invarep.data.schema import Encoded

NEVER = -30.0
"""Part of the model format: the log-odds of a label that a model was not taught."""

FAINT = -8
"""Logarithms of probabilities below this are drawn together, in order, so that 0 is no outlier."""


@dataclass(frozen=True)
class Scorer(ABC):
    """A fitted model of one variable: the class, or the cell."""

    labels: Array  # those that it was taught, numbered among all
    n_labels: int

    @abstractmethod
    def logits(self, x: Encoded, rows: slice | Array) -> Array:
        """A column for each of `labels`, or for the second of two."""

    def __call__(self, x: Encoded, rows: slice | Array = slice(None)) -> Array:
        odds = log_odds(self.logits(x, rows))
        scores = np.full((len(odds), self.n_labels), NEVER)
        scores[:, self.labels] = odds
        return scores


@dataclass(frozen=True)
class NoScorer(Scorer):
    """For a variable with nothing to learn, or whose scores the caller gives."""

    def logits(self, x: Encoded, rows: slice | Array) -> Array:
        return np.empty((len(x.numbers[rows]), 0))


@dataclass(frozen=True)
class TreeScorer(Scorer):
    forest: Callable[[Array], Array]  # a `Forest`, in a model

    def logits(self, x: Encoded, rows: slice | Array) -> Array:
        return self.forest(tree_columns(x, rows))


@dataclass(frozen=True)
class EstimatorScorer(Scorer):
    """Holds the caller's own kind of classifier, and so cannot be stored."""

    estimator: Any

    def logits(self, x: Encoded, rows: slice | Array) -> Array:
        assert isinstance(x, NativeRows)
        X = x.native(rows)
        if len(X) == 0:
            return np.empty((0, len(self.labels)))
        if not hasattr(self.estimator, "predict_proba"):
            return np.asarray(self.estimator.decision_function(X), float).reshape(len(X), -1)
        logs = np.log(np.asarray(self.estimator.predict_proba(X), float).clip(min=1e-300))
        return np.maximum(logs, FAINT) - np.log1p(np.maximum(FAINT - logs, 0))


@dataclass(frozen=True)
class Scorers:
    classes: Scorer
    cells: Scorer

    def __call__(self, x: Encoded) -> Array:
        return np.hstack([self.classes(x), self.cells(x)])


def tree_columns(x: Encoded, rows: slice | Array) -> Array:
    """The columns in their order: numbers as they came, and each category as its level or NaN."""
    schema, codes = x.schema, x.codes[rows]
    is_category = np.array([kind == "category" for kind in schema.kinds])
    starts = np.cumsum([schema.scaling.width, *(len(own.values) for own in schema.levels)])
    columns = np.empty((len(codes), len(is_category)))
    columns[:, ~is_category] = x.numbers[rows]
    columns[:, is_category] = np.where(codes == schema.width, np.nan, codes - starts[:-1])
    return columns
