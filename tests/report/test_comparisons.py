import numpy as np
import pytest

from invarep import audit
from invarep.report.findings import levelling_down


def selecting(a, b):
    predicted = np.r_[np.arange(200) < round(200 * a), np.arange(200) < round(200 * b)]
    return audit(np.arange(400) % 2 == 0, predicted, sensitive_features=np.repeat(["a", "b"], 200))


def test_lowering_one_group_and_lifting_nobody_is_said():
    (said,) = levelling_down(selecting(0.8, 0.5), selecting(0.55, 0.5), "it")
    assert "lowers “a” from 80.0% to 55.0% selected, and lifts nobody" in said


@pytest.mark.parametrize("rates", [(0.7, 0.6), (0.8, 0.7), (0.8, 0.5), (0.7, 0.2)])
def test_a_lift_or_a_gap_that_is_no_smaller_is_not_levelling_down(rates):
    assert levelling_down(selecting(0.8, 0.5), selecting(*rates), "it") == []
