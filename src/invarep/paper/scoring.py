"""From embeddings to points: the same heads and measures for every method."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from invarep._typing import Array
from invarep.metrics import demographic_parity_gap, kcc
from invarep.paper.heads import fit_heads
from invarep.paper.objective import place
from invarep.paper.points import Point
from invarep.paper.protocol import Protocol
from invarep.paper.search import Candidate, Search, Settings, Stage, search
from invarep.paper.splits import Rows, Splits

Embedding: TypeAlias = Sequence[Array]
"""The training, validation and test rows of z, each of shape (n_rows, width)."""


def try_out(
    embeddings: Sequence[Embedding], settings: list[Settings], splits: Splits, protocol: Protocol
) -> list[Candidate]:
    """Judge each embedding on the validation rows, with the learning rate in its settings."""
    heads = fit_heads(embeddings, [each["learning_rate"] for each in settings], splits, protocol)
    distinct = {id(z): z for z in embeddings}  # a search over learning rates repeats one
    leaks = {key: dependence(z[1], splits.validation) for key, z in distinct.items()}
    return [
        Candidate(each, head.loss, leaks[id(z)])
        for each, head, z in zip(settings, heads, embeddings, strict=True)
    ]


def tune_head(z: Embedding, splits: Splits, protocol: Protocol) -> Search:
    def attempt(settings: list[Settings]) -> list[Candidate]:
        return try_out([z] * len(settings), settings, splits, protocol)

    return search({}, [Stage("learning_rate", protocol.learning_rates)], attempt)


def score(
    method: str,
    embeddings: Mapping[float, Embedding],
    learning_rate: float,
    splits: Splits,
    protocol: Protocol,
    in_plane: Mapping[float, Embedding] | None = None,
) -> list[Point]:
    """Train a head on the embedding at each setting, and measure both on the test rows.

    `in_plane` are embeddings that the method made for the width and the kernels of `place`.
    """
    rates = [learning_rate] * len(embeddings)
    heads = fit_heads(list(embeddings.values()), rates, splits, protocol)
    points = []
    for (setting, z), head in zip(embeddings.items(), heads, strict=True):
        point = measure(method, setting, head.predictions, splits, z[2])
        dep_y, dep_s = place(in_plane[setting] if in_plane else z, splits, protocol.plane_width)
        points.append(replace(point, dep_y=dep_y, dep_s=dep_s))
    return points


def measure(
    method: str, setting: float, predicted: Array, splits: Splits, z: Array | None = None
) -> Point:
    """Measure predictions for the test rows, and the embedding that they came from, if any."""
    test, regression = splits.test, splits.test.y.ndim > 1
    return Point(
        splits.task,
        method,
        splits.seed,
        float(setting),
        accuracy=None if regression else float(np.mean(predicted == test.y)),
        mse=float(np.mean((predicted - test.y) ** 2 / test.y.var(axis=0))) if regression else None,
        kcc=None if z is None else dependence(z, test),
        dpv=None if test.groups is None else violation(predicted, test.groups),
        dimension=None if z is None else z.shape[1],
    )


def dependence(z: Array, rows: Rows) -> float:
    return kcc(z, rows.sensitive)


def violation(predicted: Array, groups: Array) -> float:
    """DPV. As in the paper, every group counts, even one of 30 rows."""
    return demographic_parity_gap(None, predicted, sensitive_features=groups, min_group_size=1)
