import numpy as np
import polars as pl
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from invarep.probing.prober import Prober, Representation
from invarep.probing.probes import QUICK_PROBES, score

ROWS = np.arange(500)


def test_the_auc_equals_scikit_learns_with_ties_and_weights():
    rng = np.random.default_rng(0)
    s, weights = rng.integers(3, size=500), rng.exponential(size=500)
    estimates = np.round(rng.normal(size=(500, 3)) + np.eye(3)[s])
    expected = roc_auc_score(np.eye(3)[s], estimates, sample_weight=weights)
    assert score(estimates, s, weights, ROWS)[0]["auc"] == pytest.approx(expected)


def test_the_rank_correlation_equals_scipys():
    s, noise = np.random.default_rng(0).normal(size=(2, 500))
    estimates = np.round(s + noise)
    found = score(estimates[:, None], s, np.ones(500), ROWS)[0]["rank_correlation"]
    assert found == pytest.approx(spearmanr(estimates, s).statistic)


def beyond_luck(seed, copies):
    """Whether the best probe's interval excludes chance, where z says nothing of s."""
    rng = np.random.default_rng(seed)
    subjects = np.arange(150 * copies) // copies
    z, s = rng.normal(size=(150, 1))[subjects], rng.integers(2, size=150)[subjects]
    ones = np.ones(len(s), int)
    rows = Representation(z, pl.DataFrame({"s": s}), 0 * ones, subjects, ones, subjects < 50)
    prober = Prober(QUICK_PROBES, "demographic_parity", [None], [], 10, seed)
    low, high = prober.measure(rows, 1000, kernel_measures=False).auc_interval
    return not low <= 0.5 <= high


@pytest.mark.parametrize("copies", [1, 3])
def test_the_best_probes_interval_covers_chance(copies):
    """At a rate of 5%, more than 5 of 40 has a chance of 1 in 70."""
    assert sum(beyond_luck(seed, copies) for seed in range(40)) <= 5
