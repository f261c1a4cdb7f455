"""From embeddings to points: the same heads and measures for every method, a caller's too.

Only the heads need PyTorch, so it is imported when they are first trained.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias, TypedDict

import numpy as np

from invarep._errors import InputError, check_count, counted
from invarep._typing import Array, Data
from invarep.data.frames import as_array
from invarep.metrics import demographic_parity_gap, dep, kcc
from invarep.paper.points import Point
from invarep.paper.protocol import (
    Protocol,
    Rows,
    Settings,
    Splits,
    label_features,
    protocol_for,
    standardized,
)

Embedding: TypeAlias = Sequence[Array]
"""The training, validation and test rows of z, each of shape (n_rows, width)."""

TUNING_TAU = 0.5
"""The paper does not say at which tau it tunes. At 0 the settings that concern s do nothing."""

TRADE_OFF_TAUS = {"sigma_s": 0.95, "game_rate": 0.5, "width": 0.5, "adversary_steps": 0.5}
"""These settings govern how hard s is penalised, so the target's loss is lowest where they do
nothing. They are judged by (1 - tau) loss + tau KCC instead, each at its tau. At 0.5 the bandwidths
on s can differ by less than the noise."""

ROUNDING = 1e-6
"""Embeddings may come in single precision, where a direction this much shorter is noise."""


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
    bench = Bench(name, splits, protocol_for(splits.task, epochs=epochs, device=device))
    if not isinstance(embeddings, Mapping) or not embeddings:
        raise InputError("Pass embeddings as {setting: (train_z, validation_z, test_z), ...}.")
    checked = {setting: _checked(setting, z, splits) for setting, z in embeddings.items()}
    middle = sorted(checked)[len(checked) // 2]
    return bench.score(checked, bench.tune_head(checked[middle])["chosen"])


def _checked(setting: float, embedding: Sequence[Data], splits: Splits) -> Embedding:
    if not isinstance(setting, Real) or not math.isfinite(setting):
        raise InputError(f"A setting cannot be {setting!r}. Key each embedding by a number.")
    if len(embedding) != 3:
        raise InputError(
            f"The embedding at {setting} has {len(embedding):,} parts. "
            "Pass three: z for the training, validation and test rows."
        )
    parts: list[Array] = []
    for part, data, rows in zip(("training", "validation", "test"), embedding, splits, strict=True):
        subject = f"The {part} embedding at {setting}"
        z = as_array(data, subject)
        if z.ndim not in (1, 2) or z.dtype.kind not in "biuf":
            raise InputError(f"{subject} is not a matrix of numbers. Pass (rows, width).")
        if n := np.count_nonzero(~np.isfinite(z)):
            values = counted(n, "value that is", "values that are")
            raise InputError(f"{subject} has {values} NaN or infinite. Give finite numbers.")
        parts.append((z[:, None] if z.ndim == 1 else z).astype(np.float64))
        if parts[-1].shape != (expected := (len(rows.y), max(parts[0].shape[1], 1))):
            raise InputError(
                f"{subject} has shape {parts[-1].shape}, expected {expected}. "
                "Embed every row of each split, in order, with one encoder."
            )
    return parts


class Search(TypedDict):
    chosen: Settings
    trials: list[dict[str, Any]]  # "settings", and their "loss" and "kcc" on the validation rows


@dataclass(frozen=True)
class Bench:
    """What a method is tuned and measured on: one seed's rows of a task, under a protocol."""

    method: str
    splits: Splits
    protocol: Protocol

    def search(
        self,
        start: Settings,
        grids: Mapping[str, Sequence[float]],
        embed: Callable[[list[Settings]], list[Embedding]],
    ) -> Search:
        """Settle each grid in turn on the validation rows, with the rest held, as the paper does.

        `embed` gets a grid's settings at once, tau among them, but none that it has had before.
        """
        from invarep.paper.networks import fit_heads

        splits, chosen, trials = self.splits, dict(start), []
        made: dict[frozenset[tuple[str, float]], tuple[Embedding, float]] = {}
        for name, grid in grids.items():
            tau = TRADE_OFF_TAUS.get(name, TUNING_TAU)
            candidates = [{**chosen, "tau": tau, name: value} for value in grid]
            # The learning rate is the head's, and leaves the embedding as it is.
            keys = [frozenset((each | {"learning_rate": 0}).items()) for each in candidates]
            new = [key for key in dict.fromkeys(keys) if key not in made]
            for key, z in zip(new, embed([dict(key) for key in new]), strict=True):
                made[key] = z, dependence(z[1], z[0], splits.validation)
            embeddings, leaks = zip(*(made[key] for key in keys), strict=True)
            rates = [each["learning_rate"] for each in candidates]
            losses, _ = fit_heads(embeddings, rates, splits, self.protocol)
            for settings, loss, leak in zip(candidates, losses, leaks, strict=True):
                trials.append({"settings": settings, "loss": loss, "kcc": leak})
            weight = tau if name in TRADE_OFF_TAUS else 0
            costs = (1 - weight) * np.array(losses) + weight * np.array(leaks)
            chosen[name] = grid[int(costs.argmin())]
        return Search(chosen=chosen, trials=trials)

    def tune_head(self, z: Embedding) -> Search:
        grids = {"learning_rate": self.protocol.learning_rates}
        return self.search({}, grids, lambda candidates: [z] * len(candidates))

    def score(
        self,
        embeddings: Mapping[float, Embedding],
        settings: Settings,
        in_plane: Mapping[float, Embedding] | None = None,
    ) -> list[Point]:
        """Train a head on the embedding at each setting, and measure both on the test rows.

        `in_plane` are embeddings that the method made for the width and the kernels of `place`.
        """
        from invarep.paper.networks import fit_heads

        rates = [settings["learning_rate"]] * len(embeddings)
        _, predictions = fit_heads(list(embeddings.values()), rates, self.splits, self.protocol)
        points = []
        for (setting, z), predicted in zip(embeddings.items(), predictions, strict=True):
            dep_y, dep_s = self.place((in_plane or embeddings)[setting])
            measures = {"kcc": dependence(z[2], z[0], self.splits.test), "dimension": z[0].shape[1]}
            points.append(self.point(setting, predicted, dep_y=dep_y, dep_s=dep_s, **measures))
        return points

    def point(self, setting: float, predicted: Array | None = None, **measures: Any) -> Point:
        """Add to these measures those of any predictions for the test rows."""
        y, groups = self.splits.test.y, self.splits.test.groups
        if predicted is not None and y.ndim > 1:
            measures["mse"] = float(np.mean((predicted - y) ** 2 / y.var(axis=0)))
        elif predicted is not None:
            measures["accuracy"] = float(np.mean(predicted == y))
            measures["dpv"] = None if groups is None else violation(predicted, groups)
        return Point(self.splits.task, self.method, self.splits.seed, float(setting), **measures)

    def place(self, embedding: Embedding) -> tuple[float, float]:
        """Return dep(z, y) and dep(z, s) on the test rows: the plane of the paper's theorems.

        Both grow with the width of z. So it is whitened, and if it is wider than the protocol's
        `plane_width` it keeps the directions that say most of y on the training rows.
        """
        (train, _, z), test, width = embedding, self.splits.test, self.protocol.plane_width
        if z.shape[1] > width:
            whitener = _whitener(train)
            left = np.linalg.svd((train @ whitener).T @ self._target, full_matrices=False)[0]
            z = z @ whitener @ left[:, :width]
        z = z @ _whitener(z)
        return (_dep(z, test.y), _dep(z, test.sensitive)) if z.size else (0.0, 0.0)

    @cached_property
    def _target(self) -> Array:
        return label_features(self.splits.train.y)


def dependence(z: Array, train_z: Array, rows: Rows) -> float:
    """KCC of z as the heads see it. Unscaled, a loud column of noise would drown the others."""
    return kcc(standardized(z, train_z), rows.sensitive)


def violation(predicted: Array, groups: Array) -> float:
    """DPV. As in the paper, every group counts, even one of 30 rows."""
    return demographic_parity_gap(None, predicted, sensitive_features=groups, min_group_size=1)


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
    a = 0.22  # the proof's constant, which divides the error among three U-statistics
    return n_components * max_square * math.sqrt(math.log(6 / delta) / (a**2 * n_rows))
