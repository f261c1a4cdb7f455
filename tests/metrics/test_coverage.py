"""The 95% intervals against known truths. Run with -s to see each coverage."""

import numpy as np
import pytest
from scipy.stats import binomtest, norm

from invarep.metrics.cells import Cells, Sampling, wilson
from invarep.metrics.distributions import DistributionGap
from invarep.metrics.rates import RateGap
from invarep.metrics.strata import Stratum
from invarep.metrics.utility import Accuracy, RSquared

N_RUNS = 400
TWO, TEN = [700, 300], [900, 400, 200, 120, 80, 60, 45, 35, 30, 30]


def coverage(estimate, truth):
    rng = np.random.default_rng(0)
    lower, upper = np.transpose([estimate(rng).interval for _ in range(N_RUNS)])
    covered = np.mean((lower <= truth) & (truth <= upper))
    print(f"\ncoverage {covered:.3f}, mean width {np.mean(upper - lower):.3f}", end=" ")
    return covered


def arrange(sizes, y=None, weights=None):
    s = np.repeat(np.arange(len(sizes)), sizes)
    y = np.zeros_like(s) if y is None else y
    weights = np.ones(len(s)) if weights is None else weights
    cells, names = Cells.of(s, Sampling(weights)), list(map(str, range(len(sizes))))
    return s, [Stratum(cells.among(y == k), names) for k in np.unique(y)]


def rate_gap(strata, n_classes=2):
    return RateGap(strata, range(n_classes), np.arange(n_classes == 2, n_classes))


@pytest.mark.parametrize(
    ("sizes", "rate", "gap"),
    [
        (TWO, 0.3, 0),
        (TWO, 0.3, 0.1),
        (TWO, 0.01, 0.02),
        (TEN, 0.3, 0),
        (TEN, 0.05, 0),
        (TEN, 0.3, 0.02),
        (TEN, 0.3, 0.3),
    ],
)
def test_parity_gap(sizes, rate, gap):
    s, strata = arrange(sizes)
    p = rate + gap * s / s.max()
    assert coverage(lambda rng: rate_gap(strata).measure(rng.random(len(s)) < p), gap) >= 0.9


def test_the_check_fails_for_an_interval_that_ignores_the_weights(monkeypatch):
    weights = np.random.default_rng(1).lognormal(size=sum(TWO))
    _, strata = arrange(TWO, weights=weights)
    gap = rate_gap(strata)
    assert coverage(lambda rng: gap.measure(rng.random(len(weights)) < 0.3), 0) >= 0.9
    monkeypatch.setattr(Cells, "sizes_for", lambda cells, values: cells.counts)
    assert coverage(lambda rng: gap.measure(rng.random(len(weights)) < 0.3), 0) < 0.9


def test_equalized_odds_gap_of_three_classes():
    y = np.arange(sum(TEN[:4])) % 3
    _, strata = arrange(TEN[:4], y)

    def estimate(rng):
        guesses = rng.integers(3, size=len(y))
        return rate_gap(strata, 3).measure(np.where(rng.random(len(y)) < 0.6, y, guesses))

    assert coverage(estimate, 0) >= 0.9


@pytest.mark.parametrize(
    ("sizes", "first", "second"),
    [
        (TWO, 0.2, 0.15),
        (TWO, 0.2, 0),
        (TWO, 0.03, 0),
        (TWO, 0.1, -0.1),
        (TWO, 0, 0),
        (TEN, 0.2, 0),
        (TEN, 0.3, 0.3),
    ],
)
def test_difference_of_gaps(sizes, first, second):
    s, strata = arrange(sizes)

    def estimate(rng):
        shared = rng.normal(size=len(s))
        a, b = (norm.cdf(0.96 * shared + 0.28 * rng.normal(size=len(s))) for _ in range(2))
        return rate_gap(strata).difference(
            a < 0.3 + first * s / s.max(), b < 0.3 + second * s / s.max()
        )

    assert coverage(estimate, first - abs(second)) >= 0.9


@pytest.mark.parametrize(("sizes", "shift"), [(TWO, 0), (TWO, 0.5), (TEN, 0), (TEN, 1)])
def test_kolmogorov_smirnov_gap(sizes, shift):
    s, strata = arrange(sizes)
    gap, truth = DistributionGap(strata), 2 * norm.cdf(shift / 2) - 1
    assert coverage(lambda rng: gap.measure(rng.normal(shift * s / s.max())), truth) >= 0.9


@pytest.mark.parametrize("shift", [0, 0.5])
def test_kolmogorov_smirnov_gap_with_ten_rows_a_subject(shift):
    subjects, truth = np.arange(1000) // 10, 2 * norm.cdf(shift / 2) - 1
    s = (subjects >= 70).astype(int)
    gap = DistributionGap([Stratum(Cells.of(s, Sampling(np.ones(1000), subjects)), ["a", "b"])])

    def estimate(rng):
        return gap.measure(0.8 * rng.normal(size=100)[subjects] + rng.normal(shift * s, 0.6))

    assert coverage(estimate, truth) >= 0.93


def alike(rng, s, *shifts):
    """Predictions of variance 1 that correlate at 0.92, each shifted across the groups."""
    shared = rng.normal(size=len(s))
    return [0.96 * shared + rng.normal(shift * s / s.max(), 0.28) for shift in shifts]


@pytest.mark.parametrize(
    ("sizes", "shifts"),
    [(TWO, (1, 0)), (TWO, (1, 0.8)), (TWO, (0.3, -0.3)), (TWO, (0, 0)), (TEN, (1, 0.5))],
)
def test_difference_of_kolmogorov_smirnov_gaps(sizes, shifts):
    s, strata = arrange(sizes)
    gap, (first, second) = DistributionGap(strata), 2 * norm.cdf(np.abs(shifts) / 2) - 1
    assert coverage(lambda rng: gap.difference(*alike(rng, s, *shifts)), first - second) >= 0.9


def test_pairing_separates_models_whose_own_intervals_overlap():
    s, strata = arrange([3000, 2000])
    gap, (a, b) = DistributionGap(strata), alike(np.random.default_rng(0), s, 1, 0.85)
    assert gap.measure(a).interval[0] < gap.measure(b).interval[1]
    assert gap.difference(a, b).interval[0] > 0


@pytest.mark.parametrize(
    ("balanced", "paired"), [(False, False), (False, True), (True, False), (True, True)]
)
def test_accuracy(balanced, paired):
    shares, recalls = np.array([0.9, 0.1]), np.array([0.95, 0.6])

    def estimate(rng):
        y, luck = rng.choice(2, 300, p=shares), rng.random(300)
        a, b = (
            np.where((luck + shift) % 1 < recalls[y] - loss, y, 1 - y)
            for shift, loss in ((0, 0), (0.02, 0.05))
        )
        utility = Accuracy(y, Sampling(np.ones(300)), balanced)
        return utility.difference(a, b) if paired else utility.measure(a)

    truth = 0.05 if paired else recalls.mean() if balanced else shares @ recalls
    assert coverage(estimate, truth) >= 0.9


@pytest.mark.parametrize("paired", [False, True])
def test_r2(paired):
    def estimate(rng):
        signal, noise = rng.normal(size=300), rng.laplace(size=300)  # variances 1 and 2
        utility = RSquared(signal + noise, Sampling(np.ones(300)))
        return utility.difference(signal, signal / 2) if paired else utility.measure(signal)

    assert coverage(estimate, 0.25 / 3 if paired else 1 / 3) >= 0.9


def test_wilson_equals_scipy():
    for hits in (0, 7, 30):
        expected = binomtest(hits, 30).proportion_ci(method="wilson")
        assert wilson(np.array(hits / 30), np.array(30)) == pytest.approx(tuple(expected))


def test_newcombe_gives_the_published_example():
    _, strata = arrange([70, 80])
    predicted = np.r_[np.arange(70) < 56, np.arange(80) < 48]
    assert rate_gap(strata).measure(predicted).interval == pytest.approx((0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize(("n_classes", "decimals"), [(2, None), (4, None), (None, 0), (None, 9)])
def test_noise_floors_equal_those_of_shuffled_rows(n_classes, decimals):
    rng = np.random.default_rng(0)
    s, strata = arrange(TEN[:5])
    if n_classes:
        gap, predicted = (
            rate_gap(strata, n_classes),
            rng.binomial(n_classes - 1, 0.2 + s / 10),
        )
    else:
        gap, predicted = DistributionGap(strata), rng.normal(s / 4).round(decimals)
    shuffled = np.mean([gap.value(rng.permutation(predicted)) for _ in range(400)])
    assert gap.measure(predicted).noise_floor == pytest.approx(shuffled, rel=0.1)
    assert gap.measure(np.zeros_like(predicted)).noise_floor == 0
