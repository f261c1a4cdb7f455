"""From embeddings to points: the same heads and measures for every method, a caller's too.

Only the heads need PyTorch, so it is imported when they are first trained.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from numbers import Real
from typing import TypeAlias

import numpy as np

from invarep._errors import InputError, check_count
from invarep._typing import Array, Data
from invarep.data.frames import as_array
from invarep.metrics import demographic_parity_gap, dep, kcc
from invarep.paper.points import Point
from invarep.paper.protocol import (
    Candidate,
    Protocol,
    Rows,
    Search,
    Settings,
    Splits,
    Stage,
    check_torch,
    label_features,
    protocol_for,
    search,
    standardized,
)

Embedding: TypeAlias = Sequence[Array]
"""The training, validation and test rows of z, each of shape (n_rows, width)."""

PARTS = ("training", "validation", "test")

ROUNDING = 1e-6
"""Embeddings may come in single precision, where a direction this much shorter is noise."""

A = 0.22
"""The constant of the paper's proof, which divides the error among three U-statistics."""


def evaluate(
    embeddings: Mapping[float, Sequence[Data]],
    splits: Splits,
    *,
    name: str,
    epochs: int | None = None,
    device: str = "cpu",
) -> list[Point]:
    """Train the paper's head on each embedding, and measure both on the test rows.

    As for the paper's methods, the head's learning rate is searched once on the validation rows,
    here at the middle setting, and each head is kept at its best validation epoch.

    Parameters
    ----------
    embeddings : mapping from float to three array-likes of shape (n_rows, width)
        For each setting of your method's dial, z for the training, validation and test rows.
    splits : Splits
        The rows that were embedded, from `load_splits`.
    name : str
        The method's name in the legend.
    epochs : int, optional
        The most that a head trains for. By default, as for the stored results.
    device : str, default="cpu"
        The PyTorch device.

    Returns
    -------
    list of Point
        One for each setting. Add up the lists of several seeds, and pass them to `plot`.

    Examples
    --------
    >>> from invarep.paper import load_splits
    >>> splits = load_splits("synthetic-classes")
    >>> kept = {width: [rows.X[:, :width] for rows in splits] for width in (2, 4)}
    >>> [point.dimension for point in evaluate(kept, splits, name="First columns", epochs=2)]
    [2, 4]
    """
    protocol = protocol_for(splits.task, epochs=epochs, device=device)
    if not isinstance(embeddings, Mapping) or not embeddings:
        raise InputError("Pass embeddings as {setting: (train_z, validation_z, test_z), ...}.")
    checked = {setting: _checked(setting, z, splits) for setting, z in embeddings.items()}
    check_torch(device)
    middle = sorted(checked)[len(checked) // 2]
    rate = tune_head(checked[middle], splits, protocol).chosen["learning_rate"]
    return score(name, checked, rate, splits, protocol)


def _checked(setting: float, embedding: Sequence[Data], splits: Splits) -> list[Array]:
    if not isinstance(setting, Real) or not math.isfinite(setting):
        raise InputError(f"A setting cannot be {setting!r}. Key each embedding by a number.")
    if len(embedding) != len(PARTS):
        raise InputError(
            f"The embedding at {setting} has {len(embedding):,} parts. "
            "Pass three: z for the training, validation and test rows."
        )
    parts: list[Array] = []
    for part, data, rows in zip(PARTS, embedding, splits, strict=True):
        subject = f"The {part} embedding at {setting}"
        z = _as_matrix(data, subject)
        expected = (len(rows.y), max((parts[0] if parts else z).shape[1], 1))
        if z.shape != expected:
            raise InputError(
                f"{subject} has shape {z.shape}, expected {expected}. "
                "Embed every row of each split, in order, with one encoder."
            )
        parts.append(z)
    return parts


def _as_matrix(data: Data, subject: str) -> Array:
    z = as_array(data, subject)
    if z.ndim not in (1, 2) or z.dtype.kind not in "biuf":
        raise InputError(f"{subject} is not a matrix of numbers. Pass (rows, width).")
    if bad := np.count_nonzero(~np.isfinite(z)):
        raise InputError(f"{subject} has {bad:,} values that are NaN or infinite. Correct them.")
    return (z[:, None] if z.ndim == 1 else z).astype(np.float64)


def try_out(
    embeddings: Sequence[Embedding], settings: list[Settings], splits: Splits, protocol: Protocol
) -> list[Candidate]:
    """Judge each embedding on the validation rows, with the learning rate in its settings."""
    from invarep.paper.networks import fit_heads

    heads = fit_heads(embeddings, [each["learning_rate"] for each in settings], splits, protocol)
    distinct = {id(z): z for z in embeddings}  # a search over learning rates repeats one
    leaks = {key: dependence(z[1], z[0], splits.validation) for key, z in distinct.items()}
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
    from invarep.paper.networks import fit_heads

    rates = [learning_rate] * len(embeddings)
    heads = fit_heads(list(embeddings.values()), rates, splits, protocol)
    points = []
    for (setting, z), head in zip(embeddings.items(), heads, strict=True):
        dep_y, dep_s = place(in_plane[setting] if in_plane else z, splits, protocol.plane_width)
        leak, width = dependence(z[2], z[0], splits.test), z[0].shape[1]
        point = measure(method, setting, head.predictions, splits)
        points.append(replace(point, kcc=leak, dimension=width, dep_y=dep_y, dep_s=dep_s))
    return points


def measure(method: str, setting: float, predicted: Array, splits: Splits) -> Point:
    """Measure predictions for the test rows."""
    test, regression = splits.test, splits.test.y.ndim > 1
    return Point(
        splits.task,
        method,
        splits.seed,
        float(setting),
        accuracy=None if regression else float(np.mean(predicted == test.y)),
        mse=float(np.mean((predicted - test.y) ** 2 / test.y.var(axis=0))) if regression else None,
        dpv=None if test.groups is None else violation(predicted, test.groups),
    )


def dependence(z: Array, train_z: Array, rows: Rows) -> float:
    """KCC of z as the heads see it. Unscaled, a loud column of noise would drown the others."""
    return kcc(standardized(z, train_z), rows.sensitive)


def violation(predicted: Array, groups: Array) -> float:
    """DPV. As in the paper, every group counts, even one of 30 rows."""
    return demographic_parity_gap(None, predicted, sensitive_features=groups, min_group_size=1)


def place(embedding: Sequence[Array], splits: Splits, width: int) -> tuple[float, float]:
    """Return dep(z, y) and dep(z, s) on the test rows, with z whitened and at most `width` wide.

    That is the plane of the paper's theorems. Both grow with the width, so a wider z keeps the
    directions that say most of y on the training rows.
    """
    train, _, z = embedding
    if z.shape[1] > width:
        whitener = _whitener(train)
        left = np.linalg.svd((train @ whitener).T @ _target(splits.train), full_matrices=False)[0]
        z = z @ whitener @ left[:, :width]
    z = z @ _whitener(z)
    return (_dep(z, splits.test.y), _dep(z, splits.test.sensitive)) if z.size else (0.0, 0.0)


def _whitener(z: Array) -> Array:
    """The matrix that gives z the identity as its covariance, without its constant directions."""
    centred = (z - z[:1]).astype(np.float64)  # so that a constant column is exactly 0
    centred -= centred.mean(axis=0)
    scales = np.where(centred.any(axis=0), centred.std(axis=0), 1)
    _, lengths, directions = np.linalg.svd(centred / scales, full_matrices=False)
    kept = lengths > ROUNDING * lengths.max(initial=0)
    return directions[kept].T / scales[:, None] / lengths[kept] * np.sqrt(len(z))


def _dep(z: Array, labels: Array) -> float:
    return dep(z, labels, sensitive_type="categorical" if labels.ndim == 1 else "continuous")


@lru_cache(maxsize=1)
def _target(rows: Rows) -> Array:
    return label_features(rows.y)


def error_bound(
    n_rows: int, n_components: int, *, max_square: float = 1.0, delta: float = 0.05
) -> float:
    """Return Theorem 6's bound, r M sqrt(log(6 / delta) / (a^2 n)) with a = 0.22.

    With probability at least 1 - delta, the objective (1 - tau) dep(z, y) - tau dep(z, s) on
    `n_rows` rows is this close to its true value, up to a term of order 1 / n.

    The encoder must be fixed before the rows are drawn, so the bound is for held-out rows. The
    paper also states it for a fitted encoder's training rows, where it can fail. The kernels on y
    and s must be at most 1, whereas `invarep.metrics.dep` scales them to total variance 1.

    Parameters
    ----------
    n_rows : int
    n_components : int
        r, the number of columns of z.
    max_square : float, default=1.0
        M, a bound on the square of every entry of z.
    delta : float, default=0.05

    Examples
    --------
    >>> round(error_bound(10_000, 1), 3)
    0.099
    """
    check_count("n_rows", n_rows, least=2)
    check_count("n_components", n_components, least=1)
    if not max_square >= 0:
        raise InputError(f"max_square cannot be {max_square!r}. Pass the largest square in z.")
    if not 0 < delta < 1:
        raise InputError(f"delta cannot be {delta!r}. Pass a probability between 0 and 1.")
    return n_components * max_square * math.sqrt(math.log(6 / delta) / (A**2 * n_rows))
