"""More rows than one batch and than the samples, with those bounds scaled down."""

import tracemalloc

import numpy as np
import polars as pl
import pytest

from invarep import FairClassifier, FairRegressor, InvariantEncoder, KernelEncoder
from invarep.data.rows import Batches, Rows
from invarep.estimators.base import fitter_of
from invarep.fit.statistics import Statistics
from tests.samples import ESTIMATORS, biased, output, rate_gap, small


@pytest.fixture(autouse=True)
def small_bounds(monkeypatch):
    monkeypatch.setattr("invarep.data.rows.BATCH_ROWS", 2000)
    monkeypatch.setattr("invarep.fit.plan.SURVEY_ROWS", 2000)
    for kind in (FairClassifier, FairRegressor, InvariantEncoder):
        monkeypatch.setattr(type(fitter_of(kind()).settings), "sample_rows", 6000)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_size_of_the_batches_does_not_matter(kind, monkeypatch):
    X, y, s = biased(9000)
    batched = small(kind, dtype="float64").fit(X, y, sensitive_features=s)
    monkeypatch.setattr("invarep.data.rows.BATCH_ROWS", 10**6)
    whole = small(kind, dtype="float64").fit(X, y, sensitive_features=s)
    np.testing.assert_allclose(output(batched, X[:500]), output(whole, X[:500]), atol=1e-8)


def test_sorted_rows_give_the_quality_of_shuffled_ones():
    def framed(X):
        return pl.DataFrame(X).with_columns(band=np.digitize(X[:, 0], [-1, 0, 1]).astype(str))

    (X, y, s), (X_new, y_new, s_new) = biased(20_000), biased(20_000, 1)
    scores = []
    for rows in (np.arange(20_000), np.lexsort((X[:, 0], y, s))):
        model = small(FairClassifier).fit(framed(X[rows]), y[rows], sensitive_features=s[rows])
        scores.append(model.score(framed(X_new), y_new))
        assert rate_gap(model.predict(framed(X_new)), s_new) < 0.05
    assert scores[0] == pytest.approx(scores[1], abs=0.01)


def test_the_sample_keeps_a_small_group_and_its_weights_undo_that():
    X, y, s = biased(40_000)
    s[-60:] = 2
    settings = fitter_of(small(InvariantEncoder)).settings
    sample = Statistics.of(Batches(Rows.of(X, y, s).batches), settings).sample
    assert len(sample.rows) == pytest.approx(6000, rel=0.05)
    assert np.sum(sample.s.codes == 2) == 60
    shares = np.bincount(sample.s.codes, sample.shares)
    np.testing.assert_allclose(shares, np.bincount(s) / 40_000, rtol=0.05)


def test_memory_beyond_the_input_does_not_grow_with_the_rows():
    def peak(n):
        X, y, s = biased(n)
        tracemalloc.start()
        small(KernelEncoder, kernel="gaussian").fit(X, y, sensitive_features=s)
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    peak(4000)
    assert peak(160_000)[0] < 1.2 * peak(20_000)[0]
