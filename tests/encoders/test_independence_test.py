import numpy as np
import pytest

from invarep.encoders.invariant.path import BY_CHANCE
from invarep.encoders.invariant.refinement import Hsic, IndependenceTest, attribute_features

N = 600


def rejects(z, s, *, subjects=None, strata=None, seed=0):
    weights, strata = np.full(N, 1 / N), np.zeros(N, int) if strata is None else strata
    hsic = Hsic(attribute_features(s, np.ones((N, 1)), strata, weights), weights, N)
    subjects = np.arange(N) if subjects is None else subjects
    return IndependenceTest.of(hsic, strata, subjects, seed).z_score(z) > BY_CHANCE


@pytest.mark.parametrize(("r", "rows_a_subject"), [(1, 1), (8, 1), (3, 4)])
def test_independent_rows_are_seldom_rejected(r, rows_a_subject):
    rng, subjects = np.random.default_rng(0), np.arange(N) // rows_a_subject
    draws = ((rng.normal(size=(N, r)), rng.integers(2, size=N)) for _ in range(100))
    found = [rejects(z[subjects], s[subjects], subjects=subjects) for z, s in draws]
    assert np.mean(found) < 0.1


def test_copies_pass_for_dependence_unless_their_subjects_are_known():
    rng, subjects = np.random.default_rng(0), np.arange(N) // 4
    assert rejects(rng.normal(size=(N, 3))[subjects], rng.integers(2, size=N)[subjects])


@pytest.mark.parametrize("mark", ["mean", "spread", "humps", "clusters"])
def test_each_kind_of_dependence_is_rejected(mark):
    rng = np.random.default_rng(0)
    s, z, cluster = rng.integers(2, size=N), rng.normal(size=(N, 8)), rng.integers(6, size=N)
    marked = {
        "mean": z + 0.2 * s[:, None],
        "spread": z * (1 + 0.15 * s[:, None]),
        "humps": np.where(s, 0.95 * np.sign(z[:, 0]) + 0.31 * z[:, 1], z[:, 0])[:, None],
        "clusters": z + 0.6 * rng.normal(size=(2, 6, 8))[s, cluster],
    }
    assert rejects(marked[mark], s)


def test_within_strata_it_ignores_what_the_stratum_explains():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=N)
    s, z = (rng.random(N) < 0.2 + 0.6 * y).astype(int), y[:, None] + rng.normal(size=(N, 2))
    assert rejects(z, s)
    assert not rejects(z, s, strata=y)
