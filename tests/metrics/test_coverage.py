"""The 95% intervals against known truths. Run with -s to see each coverage.

An `Auditor` is what `audit` and a frontier measure with. Prepared once, it makes runs quick.
"""

import numpy as np
import pytest
from scipy.stats import binomtest, norm

from invarep import audit
from tests.auditing.tables import auditor_of

N_RUNS = 400
TWO, TEN = [700, 300], [900, 400, 200, 120, 80, 60, 45, 35, 30, 30]


def coverage(estimate, truth):
    rng = np.random.default_rng(0)
    lower, upper = np.transpose([estimate(rng).interval for _ in range(N_RUNS)])
    covered = np.mean((lower <= truth) & (truth <= upper))
    print(f"\ncoverage {covered:.3f}, mean width {np.mean(upper - lower):.3f}", end=" ")
    return covered


def arrange(sizes, classes=(False, True), y=None, **options):
    """Each row's place from the first group, at 0, to the last, at 1; and an auditor."""
    s = np.repeat(np.arange(len(sizes)), sizes)
    y = np.resize(classes or [0.0, 1.0], len(s)) if y is None else y
    return s / s.max(), auditor_of(y, s, classes, **options)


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
    s, auditor = arrange(sizes)
    assert coverage(lambda rng: auditor.gap(rng.random(len(s)) < rate + gap * s), gap) >= 0.93


@pytest.mark.parametrize(("weight_type", "holds"), [("sampling", True), ("counts", False)])
def test_sampling_weights_widen_the_interval(weight_type, holds):
    weights = np.ceil(np.random.default_rng(1).lognormal(size=sum(TWO)))
    s, auditor = arrange(TWO, weights=weights, weight_type=weight_type)
    assert (coverage(lambda rng: auditor.gap(rng.random(len(s)) < 0.3), 0) >= 0.93) == holds


def test_equalized_odds_gap_of_three_classes():
    y = np.arange(sum(TEN[:4])) % 3
    _, auditor = arrange(TEN[:4], (0, 1, 2), y, criterion="equalized_odds")

    def estimate(rng):
        return auditor.gap(np.where(rng.random(len(y)) < 0.6, y, rng.integers(3, size=len(y))))

    assert coverage(estimate, 0) >= 0.93


def alike(rng, s, *shifts):
    """Predictions of variance 1 that correlate at 0.92, each shifted across the groups."""
    shared = rng.normal(size=len(s))
    return [0.96 * shared + rng.normal(shift * s, 0.28) for shift in shifts]


@pytest.mark.parametrize(
    ("sizes", "gaps"),
    [
        (TWO, (0.2, 0.15)),
        (TWO, (0.2, 0)),
        (TWO, (0.03, 0)),
        (TWO, (0.1, -0.1)),
        (TWO, (0, 0)),
        (TEN, (0.2, 0)),
        (TEN, (0.3, 0.3)),
    ],
)
def test_difference_of_gaps(sizes, gaps):
    s, auditor = arrange(sizes)
    cutoffs = [norm.ppf(0.3 + gap * s) for gap in gaps]

    def estimate(rng):
        return auditor.compare(*np.less(alike(rng, s, 0, 0), cutoffs)).gap

    assert coverage(estimate, gaps[0] - abs(gaps[1])) >= 0.93


@pytest.mark.parametrize(("sizes", "shift"), [(TWO, 0), (TWO, 0.5), (TEN, 0), (TEN, 1)])
def test_kolmogorov_smirnov_gap(sizes, shift):
    s, auditor = arrange(sizes, ())
    truth = 2 * norm.cdf(shift / 2) - 1
    assert coverage(lambda rng: auditor.gap(rng.normal(shift * s)), truth) >= 0.93


@pytest.mark.parametrize(("shift", "is_told"), [(0, True), (0.5, True), (0, False)])
def test_kolmogorov_smirnov_gap_with_ten_rows_a_subject(shift, is_told):
    subjects, truth = np.arange(1000) // 10, 2 * norm.cdf(shift / 2) - 1
    s, auditor = arrange(TWO, (), subjects=subjects if is_told else None)

    def estimate(rng):
        return auditor.gap(0.8 * rng.normal(size=100)[subjects] + rng.normal(shift * s, 0.6))

    assert (coverage(estimate, truth) >= 0.93) == is_told


@pytest.mark.parametrize(
    ("sizes", "shifts"),
    [(TWO, (1, 0)), (TWO, (1, 0.8)), (TWO, (0.3, -0.3)), (TWO, (0, 0)), (TEN, (1, 0.5))],
)
def test_difference_of_kolmogorov_smirnov_gaps(sizes, shifts):
    (s, auditor), (first, second) = arrange(sizes, ()), 2 * norm.cdf(np.abs(shifts) / 2) - 1
    assert (
        coverage(lambda rng: auditor.compare(*alike(rng, s, *shifts)).gap, first - second) >= 0.93
    )


def test_pairing_separates_models_whose_own_intervals_overlap():
    s, auditor = arrange([3000, 2000], ())
    a, b = alike(np.random.default_rng(0), s, 1, 0.85)
    assert auditor.gap(a).interval[0] < auditor.gap(b).interval[1]
    assert auditor.compare(a, b).gap.interval[0] > 0


def test_newcombe_gives_the_published_example():
    predicted = np.r_[np.arange(70) < 56, np.arange(80) < 48]
    result = audit(None, predicted, sensitive_features=np.arange(150) < 70)
    assert result.gap_interval == pytest.approx((0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize("hits", [0, 7, 30])
def test_wilson_equals_scipy(hits):
    result = audit(None, np.arange(60) < hits, sensitive_features=np.arange(60) >= 30)
    expected = binomtest(hits, 30).proportion_ci(method="wilson")
    assert result.tables[0].groups[0].selection_rate_interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("n_classes", "decimals"), [(2, None), (4, None), (0, 0), (0, 9)])
def test_noise_floors_equal_those_of_shuffled_rows(n_classes, decimals):
    rng, (s, auditor) = np.random.default_rng(0), arrange(TEN[:5], range(n_classes))
    if n_classes:
        predicted = rng.binomial(n_classes - 1, 0.2 + 0.4 * s)
    else:
        predicted = rng.normal(s).round(decimals)
    shuffled = np.mean([auditor.gap_value(rng.permutation(predicted)) for _ in range(400)])
    assert auditor.gap(predicted).noise_floor == pytest.approx(shuffled, rel=0.1)
    assert auditor.gap(np.zeros_like(predicted)).noise_floor == 0
