"""A quick look at each feature alone: is it a key, the target in disguise, or a proxy?"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from invarep._typing import Array, ColumnType, ColumnTypes, Data
from invarep.data.frames import as_column, as_frame, check_lengths
from invarep.data.groups import MIN_GROUP_SIZE, continuous_columns
from invarep.data.identifiers import Identifier, find_identifiers
from invarep.evaluation.leakage.column_scores import Measure, Response, bin_codes

MAX_ROWS, MIN_ROWS, MAX_CELLS = 20_000, 2_000, 2_000_000
"""The sample is shorter for a wider table."""

GIVES_AWAY = 0.98
"""An AUC or rank correlation that an honest single column hardly ever has."""

PURE = 0.99
"""Values that mean one class this surely, for half of that class's rows, give it away too."""


@dataclass(frozen=True)
class Giveaway:
    """A column that gives the target away, by its values or by where it is missing."""

    column: str
    by: Literal["values", "missingness"]
    measure: Measure
    score: float

    def __str__(self) -> str:
        how = "its values" if self.by == "values" else "where it is missing"
        measure = "AUC" if self.measure == "auc" else "rank correlation"
        return (
            f"Column {self.column!r} gives the target away by {how} ({measure} {self.score:.2f} "
            "alone). If it is known only after the outcome, leave it out."
        )


@dataclass(frozen=True)
class Proxy:
    """How well a column alone predicts the sensitive column that it predicts best."""

    column: str
    attribute: str
    measure: Measure
    score: float

    @property
    def strength(self) -> float:
        """From 0 at chance to 1, for either measure."""
        return max(2 * self.score - 1 if self.measure == "auc" else self.score, 0.0)


@dataclass(frozen=True)
class Screening:
    identifiers: tuple[Identifier, ...]
    giveaways: tuple[Giveaway, ...]
    proxies: tuple[Proxy, ...]  # every column that is no identifier, strongest first


def screen(
    X: Data,
    y: Data,
    *,
    sensitive_features: Data,
    target_type: ColumnType = "auto",
    sensitive_type: ColumnTypes = "auto",
    random_state: int = 0,
) -> Screening:
    """Screen the columns of X on a sample of the rows. Any value may be missing, and y None."""
    frame, s = as_frame(X, "X"), as_frame(sensitive_features, "sensitive_features")
    target = None if y is None else as_column(y, "y")
    check_lengths(X=frame, y=target, sensitive_features=s)
    identifiers, rng = find_identifiers(frame), np.random.default_rng(random_state)
    n_rows = min(int(np.clip(MAX_CELLS // frame.width, MIN_ROWS, MAX_ROWS)), frame.height)
    rows = np.sort(rng.choice(frame.height, n_rows, replace=False))

    def outcomes(columns: pl.DataFrame, types: ColumnTypes) -> dict[str, Response]:
        continuous = continuous_columns(columns, types)
        found = {c.name: Response.of(c[rows], c.name in continuous, rng) for c in columns}
        return {name: outcome for name, outcome in found.items() if outcome}

    targets = {} if target is None else outcomes(target.to_frame(), target_type)
    attributes, giveaways, proxies = outcomes(s, sensitive_type), [], []
    for column in frame.drop(identifier.column for identifier in identifiers)[rows]:
        bins, name = bin_codes(column), column.name
        giveaways += [found for o in targets.values() if (found := _giveaway(name, bins, o))]
        if scores := [Proxy(name, a, o.measure, o.score(bins)) for a, o in attributes.items()]:
            proxies.append(max(scores, key=lambda proxy: proxy.strength))
    proxies.sort(key=lambda proxy: -proxy.strength)
    return Screening(identifiers, tuple(giveaways), tuple(proxies))


def _giveaway(name: str, bins: Array, target: Response) -> Giveaway | None:
    present = np.minimum(bins, 1)
    if np.bincount(present[target.rows], minlength=2).min() >= MIN_GROUP_SIZE:
        if target.measure == "auc":
            score = target.score(present)
            marked = _marks_a_class(target.counts(present), largest_share=0.9)
        else:
            score, marked = _separation(target.values, present[target.rows] == 1), False
        if score >= GIVES_AWAY or marked:
            return Giveaway(name, "missingness", "auc", score)
    score = target.score(bins)
    # An honest strong column has a tail that is all of the common class, so that does not count.
    if score >= GIVES_AWAY or (
        target.measure == "auc" and _marks_a_class(target.counts(bins), largest_share=0.4)
    ):
        return Giveaway(name, "values", target.measure, score)
    return None


def _marks_a_class(counts: Array, largest_share: float) -> bool:
    """Whether the bins that hold one class alone in one half of the rows do so in the other."""
    pure = (counts >= PURE * counts.sum(axis=2, keepdims=True)) & (counts > 0)
    held_out, totals = counts[::-1], counts.sum(axis=(0, 1))
    right = (pure * held_out).sum(axis=(0, 1))
    marked = (pure * held_out.sum(axis=2, keepdims=True)).sum(axis=(0, 1))
    sure = (right >= PURE * marked) & (right >= np.maximum(totals / 2, MIN_GROUP_SIZE))
    return bool((sure & (totals <= largest_share * totals.sum())).any())


def _separation(ranks: Array, marked: Array) -> float:
    """The AUC with which the target's ranks tell marked rows from the others, either way round."""
    return 0.5 + abs(float(roc_auc_score(marked, ranks)) - 0.5)
