"""Probes on one attribute, each scored on new rows that it did not learn from."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import sklearn
from sklearn.exceptions import ConvergenceWarning

from invarep._limits import FEWEST_ROWS
from invarep._typing import Array
from invarep.probing.probes import Lesson, Probes
from invarep.probing.representation import Representation
from invarep.probing.scoring import score

N_FOLDS = 3
ENOUGH_SCORED = 3000
"""Further folds are fitted only until this many rows were scored: an AUC is then within 0.02."""


def cross_validate(
    probes: Probes, rows: Representation, s: Array, folds: Array, seed: int
) -> Iterator[dict[str, Any]]:
    """Yield the measured fields of each `ProbeScore`. `s` holds group codes, or floats."""
    new = ~rows.fitted
    if s.dtype.kind == "i":
        s = np.unique(s, return_inverse=True)[1]
        n_fitted = np.bincount(s, rows.fitted).min()  # in the group that has fewest
    else:
        s, n_fitted = _standardised(s, like=s), rows.fitted.sum()
    n_folds = min(N_FOLDS, -(-ENOUGH_SCORED * N_FOLDS // int(new.sum())))
    splits = {"new rows": [(new & (folds != k), folds == k) for k in range(n_folds)]}
    if n_fitted >= FEWEST_ROWS:
        splits["fitted rows"] = [(rows.fitted, new)]

    for source, pairs in splits.items():
        results = [_scores(probes, rows, s, taught, scored, seed) for taught, scored in pairs]
        # Two folds that teach each other share their luck, which up to doubles the variance.
        overlap = 1 + (len(pairs) - 1) / (N_FOLDS - 1)
        for name in probes:
            figures, variances = zip(*(result[name] for result in results), strict=True)
            means = {key: float(np.mean([fold[key] for fold in figures])) for key in figures[0]}
            error = float(np.sqrt(overlap * sum(variances))) / len(pairs)
            yield {"probe": name, "learned_from": source, "standard_error": error, **means}


def _scores(
    probes: Probes, rows: Representation, s: Array, taught: Array, scored: Array, seed: int
) -> dict[str, tuple[dict[str, float], float]]:
    taught = np.random.default_rng(seed).permutation(np.flatnonzero(taught))
    z, weights = _standardised(rows.z, like=rows.z[taught]), rows.weights
    lesson = Lesson(z[taught], s[taught], weights[taught] / weights[taught].mean(), seed)
    truth = s[scored], weights[scored], rows.subjects[scored]
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        sklearn.config_context(
            transform_output="default", enable_metadata_routing=False, array_api_dispatch=False
        ),
    ):
        return {name: score(probe(lesson)(z[scored]), *truth) for name, probe in probes.items()}


def _standardised(values: Array, like: Array) -> Array:
    values, like = values - like[0], like - like[0]  # so that a constant column is exactly 0
    spread = like.std(axis=0)
    return (values - like.mean(axis=0)) / np.where(spread > 0, spread, 1)
