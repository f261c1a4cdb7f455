"""The AUCs, against scikit-learn's. A z of few values, each with many rows, is ranked as it is."""

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from invarep import leakage

N = 20_000
rng = np.random.default_rng(0)
Z, NOISE, WEIGHTS = rng.integers(4, size=N), rng.normal(size=N), rng.exponential(size=N)


def test_the_auc_is_the_mean_of_each_group_against_the_rest():
    s = np.digitize(Z + 2 * NOISE, [0, 2])
    members = np.eye(3)[s]
    shares = np.array([np.average(members[code == Z], 0, WEIGHTS[code == Z]) for code in range(4)])
    found = leakage(Z, sensitive_features=s, sample_weight=WEIGHTS)
    expected = roc_auc_score(members, shares[Z], sample_weight=WEIGHTS)
    assert found.auc == pytest.approx(expected, abs=0.005)
    right = shares.argmax(axis=1)[Z] == s
    assert found.accuracy == pytest.approx(np.average(right, weights=WEIGHTS), abs=0.005)


def test_a_numeric_attributes_auc_is_the_mean_over_its_cuts():
    s = np.exp(Z + 2 * NOISE)
    below = np.linspace(0.02, 0.98, 25)
    aucs = [roc_auc_score(s > cut, Z) for cut in np.quantile(s, below)]
    found = leakage(Z, sensitive_features=s)
    assert found.auc == pytest.approx(np.average(aucs, weights=below * (1 - below)), abs=0.002)
    assert found.rank_correlation == pytest.approx(spearmanr(Z, s).statistic, abs=0.002)


def test_a_z_that_tells_the_middle_from_both_ends_has_the_auc_of_that_distance():
    distance = np.exp((Z + NOISE) / 4)
    s = distance * np.random.default_rng(1).choice([-1, 1], N)
    found = leakage(Z, sensitive_features=s)
    assert found.auc == pytest.approx(leakage(Z, sensitive_features=distance).auc, abs=0.005)
    assert found.auc > 0.85 > 0.03 > found.rank_correlation


def test_a_z_that_tells_alternate_fifths_has_their_auc():
    fifths = np.digitize(NOISE, np.quantile(NOISE, [0.2, 0.4, 0.6, 0.8]))
    found, groups = (leakage(fifths % 2, sensitive_features=s).auc for s in (NOISE, fifths))
    assert found == pytest.approx(groups, abs=0.005)
    assert found > 0.75


def test_a_small_group_that_is_given_away_counts_in_full():
    s = np.where(np.arange(N) < 40, 2, Z % 2)
    z = np.where(s == 2, 2, NOISE > 0)
    assert leakage(z, sensitive_features=s).auc == pytest.approx((0.5 + 0.5 + 1) / 3, abs=0.01)


def test_a_perfect_ranking_of_few_rows_is_not_certain():
    s = np.arange(20) % 2
    few, many = (
        leakage(np.tile(s, k), sensitive_features=np.tile(s, k), min_group_size=10) for k in (1, 50)
    )
    assert few.auc_interval[0] < 0.9 < 0.99 < many.auc_interval[0]


@pytest.mark.parametrize("copies", [1, 3])
def test_on_noise_the_best_probe_owes_nothing_to_luck(copies):
    """At a rate of 5%, more than 5 intervals of 40 miss with a chance of 1 in 70."""
    found, rows = [], np.arange(300).repeat(copies)
    for rng in map(np.random.default_rng, range(40)):
        z, s = rng.integers(6, size=300)[rows], rng.integers(2, size=(300, 2))[rows]
        found.append(leakage(z, sensitive_features=s, subjects=rows, min_group_size=10))
    assert sum(each.auc_interval[0] > 0.5 for each in found) <= 5
    aucs = np.array([(each.auc, each.probes[0].auc) for each in found])
    estimate, highest = np.median(aucs, axis=0)
    assert estimate < 0.5 + 2 * 0.007 < highest  # the standard error of such a median
