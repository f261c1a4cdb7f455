"""More rows than one batch holds, and than any of a fit's samples."""

import tracemalloc

import numpy as np
import polars as pl
import pytest

from invarep import FairClassifier, KernelEncoder
from tests.samples import biased, rate_gap, small

MANY = 300_000


def test_all_batches_count():
    X, y, s = biased(MANY)
    X[-30_000:, 3] += 5 * y[-30_000:]  # seen in the last batch alone
    encoder = KernelEncoder(0, kernel="linear", regularization=0)
    z = encoder.fit_transform(X, y, sensitive_features=s)[:, 0]

    def likeness(rows):
        centred = X[rows] - X[rows].mean(axis=0)
        return np.corrcoef(z, X @ np.linalg.lstsq(centred, y[rows])[0])[0, 1]

    assert likeness(slice(None)) > 1 - 1e-9 > 0.99 > likeness(slice(-30_000))


def test_sorted_rows_give_the_quality_of_shuffled_ones():
    def framed(X):
        return pl.DataFrame(X).with_columns(band=np.digitize(X[:, 0], [-1, 0, 1]).astype(str))

    (X, y, s), (X_new, y_new, s_new) = biased(MANY), biased(20_000, 1)
    scores = []
    for rows in (np.arange(MANY), np.lexsort((X[:, 0], y, s))):
        model = small(FairClassifier, kernel="gaussian")
        model.fit(framed(X[rows]), y[rows], sensitive_features=s[rows])
        scores.append(model.score(framed(X_new), y_new))
        assert rate_gap(model.predict(framed(X_new)), s_new) < 0.05
    assert scores[0] == pytest.approx(scores[1], abs=0.01)


def test_a_group_too_rare_for_a_uniform_sample_is_held_to_the_budget():
    X, y, s = biased(MANY)
    rare = np.flatnonzero(X[:, 0] > 1)[:300]
    X[:, 4], s[rare] = 0, 2
    X[rare, 4] = 1
    gaps = []
    for max_gap in (0.02, None):
        model = FairClassifier(max_gap, kernel="linear").fit(X, y, sensitive_features=s)
        gaps.append(rate_gap(model.predict(X), s))
    assert gaps[0] < 0.05 < 0.3 < gaps[1]


def test_memory_beyond_the_input_does_not_grow_with_the_rows():
    def peak(n):
        X, y, s = biased(n)
        tracemalloc.start()
        KernelEncoder(kernel="linear").fit(X, y, sensitive_features=s)
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    peak(4000)
    assert peak(5 * MANY)[0] < 1.2 * peak(2 * MANY)[0]
