import numpy as np
import pytest

from invarep.paper import Point
from invarep.paper.points import as_table, stored_points, summarize, verdicts
from invarep.paper.protocol import PROTOCOLS, TASKS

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
    return [
        each.finding for each in verdicts(TASK, as_table(points)) if "ARL" in each.claim.split()
    ]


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


@pytest.mark.parametrize(
    ("point", "expected"),
    [((0.5, 0.69), 1), ((0.5, 0.71), 0), ((0.1, 0.2), 0), ((0.2, 0.5), 1), ((1.0, 0.9), 1)],
)
def test_a_curve_covers_what_is_under_it_and_to_its_right(point, expected):
    points = [
        Point(TASK, method, seed, setting, accuracy=y, kcc=x, dep_y=y, dep_s=x)
        for method, curve in {"L": [(0.8, 0.9), (0.2, 0.5), (0.9, 0.6)], "D": [point]}.items()
        for seed in range(2)
        for setting, (x, y) in enumerate(curve)
    ]
    constant = [Point(TASK, "Constant", seed, 0, accuracy=0.1, kcc=0) for seed in range(2)]
    assert (next(verdicts(TASK, as_table(points + constant))).finding != "failed") == expected


@pytest.mark.parametrize("task", TASKS)
def test_the_stored_results_have_five_seeds_at_the_protocols_values_of_tau(task):
    means, protocol = summarize(stored_points()).filter(task=task), PROTOCOLS[task]
    assert set(means["seeds"]) == {5}
    for method in ("L", "D", "Spectral-ARL", "ARL", "HSIC"):
        assert tuple(means.filter(method=method)["setting"]) == protocol.taus
    assert tuple(means.filter(method="InvariantEncoder")["setting"]) == protocol.invariant_taus


def test_a_lower_error_is_the_better_one():
    task, errors = "synthetic-regression", {"L": 0.1, "D": 0.2, "Spectral-ARL": 0.3, "ARL": 0.05}
    points = [
        Point(task, method, seed, 0.5, mse=mse + seed / 1e3, kcc=kcc, dep_y=seed, dep_s=0)
        for method, mse in (errors | {"Constant": 1.0}).items()
        for seed, kcc in enumerate((0.5, 0.5))
    ]
    assert [each.finding for each in verdicts(task, as_table(points))][:3] == [
        "held",
        "held",
        "failed",
    ]
