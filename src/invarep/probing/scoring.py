"""How well a probe's estimates rank the rows, and how far luck alone would move that.

An AUC less one half, like a rank correlation, is a sum of one term for each row. Adding up the
terms of each subject before squaring them gives a variance that allows for related rows.
"""

import numpy as np

from invarep._typing import Array


def score(
    estimates: Array, s: Array, weights: Array, subjects: Array
) -> tuple[dict[str, float], float]:
    """Return the fields of a `ProbeScore`, and the variance by luck of its AUC or correlation."""
    shares = weights / weights.sum()
    ranks = np.column_stack([_centred_ranks(column, shares) for column in estimates.T])
    figures, terms = (_of_groups if s.dtype.kind == "i" else _of_numbers)(
        estimates, ranks, s, shares
    )
    variance = np.sum(np.bincount(subjects, terms) ** 2)
    return {name: float(value) for name, value in figures.items()}, float(variance)


def _of_groups(
    estimates: Array, ranks: Array, s: Array, shares: Array
) -> tuple[dict[str, float], Array]:
    members = s[:, None] == np.arange(estimates.shape[1])
    sizes = shares @ members
    terms = shares * np.mean(ranks * (members - sizes) / (sizes * (1 - sizes)), axis=1)
    accuracy = np.average(estimates.argmax(axis=1) == s, weights=shares)
    auc = np.clip(0.5 + terms.sum(), 0, 1)
    return {"auc": auc, "accuracy": accuracy, "chance_accuracy": sizes.max()}, terms


def _of_numbers(
    estimates: Array, ranks: Array, s: Array, shares: Array
) -> tuple[dict[str, float], Array]:
    ours, theirs = ranks[:, 0], _centred_ranks(s, shares)
    terms = shares * ours * theirs / (np.sqrt((shares @ ours**2) * (shares @ theirs**2)) or 1)
    error, variance = shares @ (estimates[:, 0] - s) ** 2, shares @ (s - shares @ s) ** 2
    r2 = 1 - error / variance if np.ptp(s) else 0.0
    return {"r2": r2, "rank_correlation": terms.sum()}, terms


def _centred_ranks(values: Array, shares: Array) -> Array:
    """Half of the weight below each value less the weight above it: from -1/2 to 1/2."""
    _, level = np.unique(values, return_inverse=True)
    up_to = np.cumsum(mass := np.bincount(level, shares))
    return (up_to - mass / 2 - up_to[-1] / 2)[level]
