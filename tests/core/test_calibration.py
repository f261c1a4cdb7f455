import numpy as np

from invarep.core.calibration import CalibrationCurve


def test_a_curve_learns_a_bend_and_rises_strictly():
    rng = np.random.default_rng(0)
    scores = rng.uniform(0, 1, 20_000)
    curve = CalibrationCurve.fit(
        scores, rng.random(20_000) < scores**3, np.full(20_000, 1 / 20_000), 20_000
    )
    grid = np.linspace(0.05, 0.95, 50)
    assert np.abs(curve(grid) - grid**3).max() < 0.06
    assert np.all(np.diff(curve(np.linspace(-5, 5, 1000))) > 0)
