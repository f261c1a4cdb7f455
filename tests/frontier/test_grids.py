import numpy as np
import pytest

from invarep.frontier.grids import budget_grid, spread_taus


@pytest.mark.parametrize("stiffness", [0.1, 1, 30])
def test_taus_are_even_in_the_exposure_whatever_its_shape(stiffness):
    def exposure(tau):
        return (1 - tau) / (1 - tau + tau / stiffness)

    taus = spread_taus(exposure, wanted=[0.5], n_points=8, n_rounds=3)
    assert len(taus) == 8
    assert {0, 0.5, 1} <= set(taus)
    assert -np.diff(list(map(exposure, taus))).min() < 2 / 7


@pytest.mark.parametrize("loosest", [0.0, 0.013, 0.18, 1.0])
@pytest.mark.parametrize(("dial", "strictest"), [("max_gap", 0), ("min_ratio", 1)])
def test_budgets_end_at_the_strictest_and_hold_the_estimators_own(dial, strictest, loosest):
    budgets = budget_grid(dial, loosest, 24, own=0.0125)
    assert budgets[-1] == strictest
    assert 0.0125 in budgets
    assert len(budgets) == 24
    assert budgets == sorted(np.clip(budgets, 0, 1), reverse=not strictest)
