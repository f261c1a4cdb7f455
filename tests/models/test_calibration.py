import numpy as np

from invarep.models.calibration import CalibrationCurve


def test_a_curve_learns_a_bend_and_rises_strictly():
    rng = np.random.default_rng(0)
    scores = rng.uniform(0, 1, 20_000)
    curve = CalibrationCurve.fit(
        scores, rng.random(20_000) < scores**3, np.full(20_000, 1 / 20_000), 20_000
    )
    grid = np.linspace(0.05, 0.95, 50)
    assert np.abs(curve(grid) - grid**3).max() < 0.06
    assert np.all(np.diff(curve(np.linspace(-5, 5, 1000))) > 0)


def test_rounding_within_a_tie_is_not_magnified():
    rng, n = np.random.default_rng(0), 10_000
    kinds = rng.integers(0, 4, n)
    scores = kinds + rng.choice([0, 1e-6], n)
    outcomes = kinds**2 + rng.normal(size=n)
    curve = CalibrationCurve.fit(scores, outcomes, np.full(n, 1 / n), n)
    assert max(np.ptp(curve(scores)[kinds == kind]) for kind in range(4)) < 1e-5
