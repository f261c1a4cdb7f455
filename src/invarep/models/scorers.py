"""Raw scores from models other than the kernel's: log-odds for each class, then for each cell.

Trees are evaluated by table look-ups, and not by walking down each one.
A leaf is a box, so each column by itself rules some leaves out. A table for each column holds the
leaves that a value leaves open, one to a bit, and the only bit of a tree that survives all the
columns is the row's leaf. This is the idea of QuickScorer (Lucchese et al., 2015).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from invarep._typing import Array
from invarep.data.schema import Encoded, NativeRows
from invarep.kernel.arrays import TILE_ROWS, in_parallel, slices
from invarep.models.calibration import log_odds

WORD = 32
"""Leaves in one mask. A larger tree takes several, and the spare bits are leaves worth 0."""


@dataclass(frozen=True)
class TreeBlock:
    """Some trees. Its tables grow with the square of their number, so a forest has several."""

    columns: Array  # those that the trees split on
    starts: Array  # (columns + 1,): where each column's part of `edges` and `masks` begins
    edges: Array  # (bins,): each bin's upper end. A column's last two are infinity and NaN
    masks: Array  # (bins, words), uint32
    values: Array  # (words, WORD + 1): of the leaves, and then 0 for an empty mask

    def __call__(self, x: Array) -> Array:
        """The sum of the trees, for x of shape (rows, columns)."""
        open_leaves = np.full((len(x), len(self.values)), 2**WORD - 1, np.uint32)
        for column, start, stop in zip(self.columns, self.starts, self.starts[1:], strict=False):
            bins = np.searchsorted(self.edges[start:stop], x[:, column])
            open_leaves &= self.masks[start + bins]
        first_open = np.bitwise_count(~open_leaves & (open_leaves - 1))  # its trailing zeros
        places = first_open + np.arange(0, self.values.size, WORD + 1)
        return self.values.take(places).sum(axis=1)


@dataclass(frozen=True)
class Forest:
    """One sum of trees for each output."""

    outputs: tuple[tuple[TreeBlock, ...], ...]

    def __call__(self, x: Array) -> Array:
        def evaluate(rows: slice) -> Array:
            tile = np.asfortranarray(x[rows])
            return np.column_stack([sum(block(tile) for block in own) for own in self.outputs])

        tiles = in_parallel(evaluate, slices(len(x), 8 * TILE_ROWS))
        return np.vstack([np.empty((0, len(self.outputs))), *tiles])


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
    def logits(self, x: Encoded) -> Array:
        """A column for each of `labels`, or for the second of two."""

    def __call__(self, x: Encoded) -> Array:
        odds = log_odds(self.logits(x))
        scores = np.full((len(odds), self.n_labels), NEVER)
        scores[:, self.labels] = odds
        return scores


@dataclass(frozen=True)
class NoScorer(Scorer):
    """For a variable with nothing to learn, or whose scores the caller gives."""

    def logits(self, x: Encoded) -> Array:
        return np.empty((len(x), 0))


@dataclass(frozen=True)
class TreeScorer(Scorer):
    forest: Callable[[Array], Array]  # a `Forest`, in a model

    def logits(self, x: Encoded) -> Array:
        return self.forest(tree_columns(x))


@dataclass(frozen=True)
class EstimatorScorer(Scorer):
    """Holds the caller's own kind of classifier, and so cannot be stored."""

    estimator: Any

    def logits(self, x: Encoded) -> Array:
        assert isinstance(x, NativeRows)
        if len(x) == 0:
            return np.empty((0, len(self.labels)))
        X = x.native(slice(None))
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


def tree_columns(x: Encoded) -> Array:
    """The columns in their order: numbers as they came, and each category as its level or NaN."""
    schema, codes = x.schema, x.codes
    is_category = np.array([kind == "category" for kind in schema.kinds])
    starts = np.cumsum([schema.scaling.width, *(len(own.values) for own in schema.levels)])
    columns = np.empty((len(codes), len(is_category)))
    columns[:, ~is_category] = x.numbers
    columns[:, is_category] = np.where(codes == schema.width, np.nan, codes - starts[:-1])
    return columns
