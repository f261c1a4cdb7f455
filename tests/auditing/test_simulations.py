"""A quick part of `python -m benchmarks audits`, with controls that show it can fail."""

import pytest
from scipy.stats import binom

from benchmarks.audits import COVERED, DISPARITIES, coverages, errors

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")

N_RUNS = 40
MOST_MISSES = binom.isf(0.001, N_RUNS, 0.05) / N_RUNS
"""A 95% interval misses more often in one of 1,000 such simulations."""


@pytest.mark.parametrize("name", COVERED)
def test_intervals_hold_the_truth(name):
    found = coverages(COVERED[name], N_RUNS)
    assert {figure for figure, share in found.items() if 1 - share > MOST_MISSES} == set()
    assert found


@pytest.mark.parametrize("name", DISPARITIES)
def test_a_real_disparity_gets_no_false_all_clear(name):
    missed, cleared = errors(DISPARITIES[name], N_RUNS)
    assert missed <= MOST_MISSES
    assert cleared <= 0.05


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("20 rows a subject", {"subjects": None}),
        ("one in ten of the selected sampled", {"sample_weight": None}),
        ("30 coded districts", {"sensitive_type": "continuous"}),
    ],
)
def test_an_audit_that_is_told_less_fails_the_suite(name, mistake):
    assert errors(DISPARITIES[name], N_RUNS, **mistake)[0] > MOST_MISSES
