import numpy as np
import pytest

from invarep.paper import Point
from invarep.paper.points import verdicts

TASK = "synthetic-classes"
LINE = [(0.2, 0.5), (0.5, 0.7), (0.8, 0.9)]


def judged(arl, rng, *, noise=0.01, arl_noise=0.01, seeds=5):
    """The findings on ARL, whose curve is given, where every other method's is LINE."""
    curves = {"L": LINE, "D": LINE, "Spectral-ARL": LINE, "ARL": arl, "Constant": [(0, 0.1)]}
    points = []
    for method, curve in curves.items():
        for seed in range(seeds):
            noisy = rng.normal(curve, arl_noise if method == "ARL" else noise)
            points += [
                Point(TASK, method, seed, setting, accuracy=y, kcc=x, dep_y=y, dep_s=x)
                for setting, (x, y) in enumerate(noisy)
            ]
    return [each.finding for each in verdicts(TASK, points) if "ARL" in each.claim.split()]


@pytest.mark.parametrize(
    ("arl", "expected"),
    [
        ([(0.2, 0.3), (0.5, 0.5), (0.8, 0.9)], "held"),
        ([(0.0, 0.1), (0.8, 0.9)], "held"),  # a constant is ahead of nothing
        ([(0.2, 0.3), (0.5, 0.85), (0.8, 0.9)], "failed"),
        ([(0.05, 0.3), *LINE], "failed"),
        ([(x, y + 0.005) for x, y in LINE], "not distinguishable"),
    ],
)
def test_a_claim_of_dominance_is_judged_alike_in_both_planes(arl, expected):
    assert judged(arl, np.random.default_rng(0))[:2] == [expected] * 2


def test_equal_methods_are_told_apart_in_under_one_run_in_twenty():
    rng = np.random.default_rng(0)
    findings = np.array([judged(LINE, rng)[0] for _ in range(40)])
    assert np.mean(findings != "not distinguishable") < 0.05


@pytest.mark.parametrize(("noise", "expected"), [(0.1, "held"), (0.001, "failed")])
def test_the_spread_between_seeds_is_tested(noise, expected):
    assert judged(LINE, np.random.default_rng(0), arl_noise=noise, seeds=12)[2:] == [expected] * 2


def test_one_seed_gives_no_verdict():
    findings = judged([(0.9, 0.2)], np.random.default_rng(0), seeds=1)
    assert set(findings) == {"not judged with one seed"}
