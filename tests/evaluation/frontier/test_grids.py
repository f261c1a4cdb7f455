from types import SimpleNamespace

import numpy as np
import pytest

from invarep.evaluation.frontier.grids import even_budgets, spread_taus


@pytest.mark.parametrize("stiffness", [0.1, 1, 30])
def test_taus_are_even_in_the_gap_whatever_its_shape(stiffness):
    def attempt(tau):
        return SimpleNamespace(
            setting=tau, gap=SimpleNamespace(value=(1 - tau) / (1 - tau + tau / stiffness))
        )

    trials = spread_taus(attempt, own=0.5, n_points=8, n_rounds=3)
    assert len(trials) == 8
    assert {0, 0.5, 1} <= {trial.setting for trial in trials}
    assert -np.diff([trial.gap.value for trial in trials]).min() < 2 / 7


@pytest.mark.parametrize("top", [0.0, 0.013, 0.18, 1.0])
def test_budgets_start_at_zero_and_hold_the_estimators_own(top):
    budgets = even_budgets(top, 24, own=0.0125)
    assert budgets[0] == 0
    assert 0.0125 in budgets
    assert len(budgets) == 24
