"""This project's curves, drawn beside the paper's. Its estimators run with their defaults."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from invarep.data.rows import Batches, Rows
from invarep.estimators.base import Estimator, fitter_of
from invarep.estimators.encoders import InvariantEncoder
from invarep.estimators.predictors import FairClassifier
from invarep.fit.statistics import ModelPath
from invarep.metrics.utility import label_bound
from invarep.paper.points import BOUND, CONSTANT, FAIR, FLOOR, INVARIANT, Point
from invarep.paper.protocol import Protocol
from invarep.paper.scoring import Embedding, dependence, measure, score, tune_head, violation
from invarep.paper.splits import Splits
from invarep.paper.steps import Method, Search, Settings

BUDGETS = (0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 1.0)
"""The classifier's max_gap. 1 leaves it unconstrained."""

BOUND_GAPS = tuple(step / 40 for step in range(17))
"""Up to 0.4, which is past the gap of Adult's labels."""

FLOOR_BUDGET = 0.1
"""The floor depends a little on how often a rule says yes, so it is that of a rule in mid-curve."""

N_SHUFFLES = 200
"""The mean DPV under a shuffle is then known to about 3% of itself."""


def tune_invariant(splits: Splits, protocol: Protocol) -> Search:
    return tune_head(_unconstrained(splits), splits, protocol)


def trace_invariant(splits: Splits, protocol: Protocol, settings: Settings) -> list[Point]:
    embeddings = _embeddings(splits, protocol.invariant_taus)
    return score(INVARIANT, embeddings, settings["learning_rate"], splits, protocol)


def trace_fair(splits: Splits, protocol: Protocol, settings: Settings) -> list[Point]:
    path = _path(FairClassifier, splits)
    return [measure(FAIR, gap, path.at(gap).apply(splits.test.table), splits) for gap in BUDGETS]


def trace_bound(splits: Splits, protocol: Protocol, settings: Settings) -> list[Point]:
    """The best accuracy that any predictor has on these test rows, at each gap."""
    y, groups = splits.test.y, splits.test.sensitive
    counts = np.zeros((y.max() + 1, groups.max() + 1))
    np.add.at(counts, (y, groups), 1)
    return [
        Point(splits.task, BOUND, splits.seed, gap, accuracy=float(accuracy), dpv=gap)
        for gap, accuracy in zip(BOUND_GAPS, label_bound(counts, BOUND_GAPS), strict=True)
    ]


def trace_floor(splits: Splits, protocol: Protocol, settings: Settings) -> list[Point]:
    """What the measures show once s is shuffled: KCC for an embedding, and DPV for a fair rule."""
    test, rng = splits.test, np.random.default_rng(splits.seed)
    kcc, dpv = dependence(rng.permutation(_unconstrained(splits)[2]), test), None
    if test.groups is not None:
        predicted = _path(FairClassifier, splits).at(FLOOR_BUDGET).apply(test.table)
        shuffled = (rng.permutation(predicted) for _ in range(N_SHUFFLES))
        dpv = float(np.mean([violation(each, test.groups) for each in shuffled]))
    return [Point(splits.task, FLOOR, splits.seed, 0.0, kcc=kcc, dpv=dpv)]


def trace_constant(splits: Splits, protocol: Protocol, settings: Settings) -> list[Point]:
    """The best prediction without x. To lie ahead of a curve, a point must do better than this."""
    y = splits.train.y
    best = y.mean(axis=0) if y.ndim > 1 else np.bincount(y).argmax()
    point = measure(CONSTANT, 0.0, np.full_like(splits.test.y, best), splits)
    return [replace(point, kcc=0.0, dep_y=0.0, dep_s=0.0)]


def _unconstrained(splits: Splits) -> Embedding:
    return _embeddings(splits, [0.0])[0.0]


def _embeddings(splits: Splits, taus: Iterable[float]) -> dict[float, Embedding]:
    path = _path(InvariantEncoder, splits)
    encoders = {tau: path.at(tau) for tau in taus}
    return {tau: [each.apply(rows.table) for rows in splits] for tau, each in encoders.items()}


@lru_cache(maxsize=2)  # a seed's steps share its encoder and its classifier
def _path(kind: type[Estimator[Any]], splits: Splits) -> ModelPath[Any]:
    """Pass over the training rows once, for every setting of the estimator's dial."""
    rows = Rows.of(splits.train.table, splits.train.y, splits.train.sensitive, None)
    return fitter_of(kind().set_params(random_state=splits.seed)).path(Batches(rows.batches))


METHODS = (
    Method(INVARIANT, trace_invariant, tune_invariant),
    Method(FAIR, trace_fair, tasks=("adult",)),  # these two need discrete groups
    Method(BOUND, trace_bound, tasks=("adult",)),
    Method(FLOOR, trace_floor),
    Method(CONSTANT, trace_constant),
)
