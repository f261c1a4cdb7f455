"""What another model's column holds, and which way it points."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from invarep._errors import InputError, listing
from invarep._typing import Array, Label

Kind: TypeAlias = Literal["numbers", "labels", "decision", "score"]
"""Numbers predict a continuous target, labels are classes, a decision is true or false, and a score
orders the rows but has no cutoff."""


def kind_of(values: pl.Series, classes: Sequence[Label]) -> Kind:
    """Tell from a column's different values. A continuous target has no classes."""
    if not classes:
        return "numbers"
    # True equals a class called 1, but a column "approved" does not predict a default.
    is_decision = values.dtype == pl.Boolean and not isinstance(classes[0], bool)
    if not is_decision and len(values) <= len(classes) and set(values) <= set(classes):
        return "labels"
    if len(classes) == 2 and (is_decision or values.dtype.is_numeric()):
        return "decision" if is_decision else "score"
    others = (value for value in values.sort() if is_decision or value not in classes)
    raise InputError(
        f"it holds {listing(others, most=3)}, but the classes are {listing(classes)}. Give labels "
        "spelled as the target is, or for two classes a score or a condition."
    )


def lean(values: pl.Series, truth: Array, weights: Array | None = None) -> float:
    """The correlation of a column's ranks with a Boolean truth, in standard errors."""
    if len(values) < 2:
        return 0.0
    ranks = values.cast(pl.Float64).rank().to_numpy()
    (a, covariance), (_, b) = np.cov(ranks, truth, aweights=weights)
    return float(covariance * np.sqrt(len(ranks) / (a * b))) if a * b > 0 else 0.0
