from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from invarep import InputError
from invarep.metrics import (
    demographic_parity_gap,
    equal_opportunity_gap,
    equalized_odds_gap,
    kolmogorov_smirnov_gap,
)

PEERS = [
    (demographic_parity_gap, fairlearn.demographic_parity_difference),
    (equalized_odds_gap, fairlearn.equalized_odds_difference),
    (equal_opportunity_gap, fairlearn.equal_opportunity_difference),
]
S = ["a", "a", "b", "b"]


@pytest.mark.parametrize(("ours", "theirs"), PEERS)
@pytest.mark.parametrize(("columns", "weighted"), [("race", False), (["race", "sex"], True)])
def test_equal_to_fairlearn(ours, theirs, columns, weighted):
    rng = np.random.default_rng(0)
    s = pd.DataFrame(
        {
            "race": rng.choice(list("abc"), 400, p=[0.7, 0.24, 0.06]),
            "sex": rng.integers(2, size=400),
        }
    )
    y = rng.integers(2, size=400)
    predicted = (y + s["sex"] + rng.normal(size=400) > 1).astype(int)
    options = {
        "sensitive_features": s[columns],
        "sample_weight": rng.random(400) if weighted else None,
    }
    assert ours(y, predicted, **options) == pytest.approx(theirs(y, predicted, **options))


@given(st.integers(0, 1000))
def test_multiclass_gaps_are_over_all_classes(seed):
    y, predicted, s = np.random.default_rng(seed).integers(3, size=(3, 200))

    def largest(rows, classes):
        return max(
            np.ptp([np.mean(predicted[rows & (s == g)] == k) for g in range(3)]) for k in classes
        )

    assert demographic_parity_gap(y, predicted, sensitive_features=s) == pytest.approx(
        largest(True, range(3))
    )
    assert equalized_odds_gap(y, predicted, sensitive_features=s) == pytest.approx(
        max(largest(y == k, range(3)) for k in range(3))
    )
    assert equal_opportunity_gap(
        y, predicted, sensitive_features=s, favorable_label=0
    ) == pytest.approx(largest(y == 0, [0]))


@given(st.integers(0, 1000), st.integers(0, 3))
def test_kolmogorov_smirnov_equals_scipy_with_ties_and_weights(seed, decimals):
    rng = np.random.default_rng(seed)
    s, copies = rng.integers(3, size=(2, 90))
    predicted = rng.normal(s / 3).round(decimals)
    samples = [np.repeat(predicted, copies * (s == g)) for g in range(3)]
    expected = max(ks_2samp(a, b, method="asymp").statistic for a, b in combinations(samples, 2))
    found = kolmogorov_smirnov_gap(None, predicted, sensitive_features=s, sample_weight=copies)
    assert found == pytest.approx(expected)


def test_a_continuous_attribute_is_cut_at_its_quintiles():
    age = np.arange(100)
    assert demographic_parity_gap(None, age >= 90, sensitive_features=age) == pytest.approx(0.5)
    options = {"sensitive_features": age, "sensitive_type": "categorical"}
    assert demographic_parity_gap(None, age >= 90, **options) == 1


def test_small_groups_count_unless_asked():
    predicted, s = [0, 1, 0, 1, 1], [*S, "c"]
    assert demographic_parity_gap(None, predicted, sensitive_features=s) == 0.5
    assert demographic_parity_gap(None, predicted, sensitive_features=s, min_group_size=2) == 0


@pytest.mark.parametrize(
    ("true_type", "predicted_type"), list(product([bool, int, float], repeat=2))
)
def test_true_and_one_are_one_label(true_type, predicted_type):
    y, predicted = np.array([0, 1, 0, 1], true_type), np.array([0, 1, 0, 0], predicted_type)
    assert equal_opportunity_gap(y, predicted, sensitive_features=S, favorable_label=1) == 1


@pytest.mark.parametrize(
    ("y", "predicted", "options", "message"),
    [
        ([0, 1, 0, 1], [0.1, 0.7, 0.2, 0.9], {}, "scores"),
        (["no", "yes"] * 2, [0, 1, 0, 1], {}, "Spell the predictions"),
        (["no", "yes"] * 2, ["N", "Y"] * 2, {}, "Spell the predictions"),
        ([0, 1, 0, 1], [0, 1, None, 1], {}, "missing"),
        ([0, 1, 0], [0, 1, 0, 1], {}, "rows differ"),
        ([], [], {}, "no rows"),
        ([0, 1, 0, 1], [0, 1, 0, 1], {"sensitive_features": ["a"] * 4}, "No two groups"),
        ([0, 1, 0, 1], [0, 1, 0, 1], {"sensitive_features": [*S[:3], None]}, "missing"),
        ([0, 1, 0, 1], [0, 1, 0, 1], {"sample_weight": [0] * 4}, "zero"),
        ([0, 1, 0, 1], [0, 1, 0, 1], {"min_group_size": 0.5}, "min_group_size"),
    ],
)
def test_bad_input_is_refused(y, predicted, options, message):
    with pytest.raises(InputError, match=message):
        equalized_odds_gap(y, predicted, **{"sensitive_features": S, **options})
