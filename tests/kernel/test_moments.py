import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from invarep.kernel.features import Fourier, Linear, Stacked, Steps
from invarep.kernel.moments import CHUNK_ROWS, Moments, pooled, sum_products

seeds = st.integers(0, 2**32 - 1)


def assert_describes(moments, rows, weights, tolerance=1e-10):
    expected = np.cov(rows.T, aweights=weights, ddof=0)
    np.testing.assert_allclose(moments.weight, weights.sum(), rtol=tolerance)
    np.testing.assert_allclose(moments.mean, np.average(rows, 0, weights), tolerance, tolerance)
    np.testing.assert_allclose(moments.covariance(), expected, atol=tolerance)


@given(seeds, st.lists(st.integers(0, 60), max_size=5))
def test_merged_pieces_equal_the_whole(seed, cuts):
    rng = np.random.default_rng(seed)
    rows, weights = rng.normal(5, 2, (60, 4)), rng.uniform(0.1, 3, 60)
    pieces = np.split(rng.permutation(60), sorted(cuts))
    assert_describes(pooled(Moments.of(rows[p], weights[p]) for p in pieces), rows, weights)


@given(seeds)
def test_taking_a_part_out_leaves_the_rest(seed):
    rows = np.random.default_rng(seed).normal(size=(50, 3))
    assert_describes(Moments.of(rows) - Moments.of(rows[:10]), rows[10:], np.ones(40))


def test_chunks_on_threads_equal_the_whole():
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(3 * CHUNK_ROWS + 7, 5)), rng.random(3 * CHUNK_ROWS + 7)
    with threadpool_limits(2):
        assert_describes(Moments.of(rows, weights), rows, weights)


def test_float32_keeps_the_covariance_of_columns_far_from_zero():
    rows = np.random.default_rng(0).normal(1000, 1, (20_000, 3)).astype(np.float32)
    assert_describes(Moments.of(rows), rows.astype(float), np.ones(len(rows)), tolerance=1e-5)


def test_widening_equals_columns_of_zeros():
    rows = np.random.default_rng(0).normal(size=(30, 2))
    widened = Moments.of(rows).widened(np.array([0, 2]), 3)
    assert_describes(widened, np.insert(rows, 1, 0, axis=1), np.ones(30))


def test_histograms_of_steps_and_levels_equal_the_dense_products():
    rng = np.random.default_rng(0)
    n = CHUNK_ROWS + 7
    x = np.hstack([rng.normal(size=(n, 2)), np.eye(80)[rng.integers(80, size=n)]])
    weights = rng.random(n)
    steps = (Steps.place(x, column, weights, 100) for column in (0, 1))
    features = Stacked((Fourier.draw(82, 20, 1.0, rng), Linear.identity(82), *steps))
    sparse = np.empty((n, features.width))
    features.write(x, sparse)
    assert_describes(Moments.of(sparse, weights).mapped(features.accumulate), features(x), weights)

    def write(index, out):
        out[:] = sparse[index]

    centre, _ = sum_products(write, [np.arange(n)], weights, features.width, np.float64)
    assert np.count_nonzero(centre) < 40  # only dense columns are centred
