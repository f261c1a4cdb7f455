"""The paper's heads and measures, for anyone's embeddings."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np

from invarep._errors import InputError
from invarep._typing import Array, Data
from invarep.data.frames import as_array
from invarep.paper.points import Point
from invarep.paper.protocol import check_torch, protocol_for
from invarep.paper.splits import Splits

PARTS = ("training", "validation", "test")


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
    from invarep.paper.scoring import score, tune_head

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
