import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from invarep import InputError
from invarep.metrics import dep, hsic, kcc

N = 400


def gram(values, bandwidth=None):
    values = np.reshape(values, (len(values), -1))
    variance = values.var(axis=0).sum() if bandwidth is None else bandwidth**2
    return np.exp(-cdist(values, values, "sqeuclidean") / (2 * variance))


def centred(kernel):
    centring = np.eye(len(kernel)) - 1 / len(kernel)
    return centring @ kernel @ centring / len(kernel)


def median_bandwidth(values):
    return np.sqrt(np.median(pdist(np.reshape(values, (len(values), -1)), "sqeuclidean")) / 2)


def draw(kind, n=N):
    """Return z, s and the kernel matrix of s, given the kernel for its continuous part."""
    rng = np.random.default_rng(0)
    group, age = rng.integers(3, size=n), rng.normal(40, 10, n)
    z = np.column_stack([group**2 / 3, np.abs(age - 40) / 10]) + rng.normal(0, 0.7, (n, 2))
    same = group[:, None] == group if n <= N else None
    return z, *{
        "categorical": (group, lambda kernel: same),
        "continuous": (age, lambda kernel: kernel(age)),
        "mixed": ({"group": group, "age": age}, lambda kernel: same * kernel(age)),
    }[kind]


@pytest.mark.parametrize("kind", ["categorical", "continuous", "mixed"])
def test_equal_to_the_dense_formulas(kind):
    z, s, s_gram = draw(kind)
    k_z, k_s = centred(gram(z)), centred(s_gram(gram))
    assert dep(z, s) == pytest.approx(np.sum(centred(z @ z.T) * k_s) / k_s.trace(), rel=1e-3)
    assert hsic(z, s) == pytest.approx(np.sum(k_z * k_s) / k_z.trace() / k_s.trace(), rel=1e-3)

    def smoother(kernel):
        return np.linalg.solve(centred(kernel) + 1e-3 * np.eye(N), centred(kernel))

    def median_gram(values):
        return gram(values, median_bandwidth(values))

    exact = np.linalg.eigvals(smoother(median_gram(z)) @ smoother(s_gram(median_gram))).real.max()
    assert kcc(z, s) == pytest.approx(exact, abs=0.02)


def test_random_features_approximate_the_kernel_of_a_wide_z():
    rng = np.random.default_rng(0)
    s = rng.integers(2, size=600)
    z = rng.normal(s[:, None], size=(600, 8))
    k_z, k_s = centred(gram(z)), centred(s[:, None] == s)
    assert hsic(z, s) == pytest.approx(np.sum(k_z * k_s) / k_z.trace() / k_s.trace(), rel=0.1)


def test_only_the_kernel_measures_see_a_difference_in_spread():
    s = np.arange(4000) % 2
    noise = np.random.default_rng(0).normal(size=4000)
    z = noise * (1 + 2 * s)
    assert dep(z / z.std(), s) < 0.002
    assert hsic(z, s) > 0.05 > 0.002 > hsic(noise, s)
    assert kcc(z, s) > 0.25 > 0.01 > kcc(noise, s)


def test_the_mean_of_hsic_over_shuffles_is_known():
    z, s, _ = draw("categorical", 41)
    rng = np.random.default_rng(0)
    shuffled = [hsic(z[:, 0] > 1, rng.permutation(s)) for _ in range(150)]
    assert np.mean(shuffled) == pytest.approx(1 / 40, rel=0.25)


@pytest.mark.parametrize("measure", [dep, hsic])
def test_a_weight_of_two_is_two_rows(measure):
    z, s, _ = draw("continuous")
    copies = np.arange(N) % 3
    repeated = measure(np.repeat(z, copies, axis=0), np.repeat(s, copies))
    assert measure(z, s, sample_weight=copies) == pytest.approx(repeated, rel=1e-3)


@pytest.mark.parametrize("measure", [dep, hsic, kcc])
def test_offsets_units_and_codes_do_not_matter(measure):
    z, s, _ = draw("continuous")
    assert measure(z + 1e9, s * 1e-9) == pytest.approx(measure(z, s), rel=1e-3)
    z, s, _ = draw("categorical")
    assert measure(z, np.array([5, 100, -3])[s]) == pytest.approx(measure(z, s), rel=1e-3)
    assert measure(np.full(N, 0.1), s) == measure(z, np.zeros(N)) == 0


@pytest.mark.parametrize("wild", [-999, 19_850_412, 1e30])
@pytest.mark.parametrize("measure", [dep, hsic, kcc])
def test_one_wild_value_changes_little(measure, wild):
    z, s, _ = draw("continuous")
    assert measure(z, np.r_[wild, s[1:]]) == pytest.approx(measure(z, s), rel=0.1)


@pytest.mark.parametrize("measure", [dep, hsic, kcc])
def test_memory_stays_far_below_a_kernel_matrix(measure):
    z, s, _ = draw("continuous", 30_000)
    tracemalloc.start()
    measure(z, s)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30_000**2 * 8 / 50


@pytest.mark.parametrize("measure", [dep, hsic, kcc])
def test_bad_input_is_refused(measure):
    for z, message in (([1, np.inf, 2], "infinity"), ([1, None, 2], "missing"), ([1, 2], "differ")):
        with pytest.raises(InputError, match=message):
            measure(z, ["a", "b", "a"])
