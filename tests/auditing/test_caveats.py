"""What an audit cannot compare widens its interval, and is said."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from invarep import InputError, InvarepWarning, audit, metrics
from tests.auditing.tables import repeated

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")

BOOKED = repeated(
    *(("A", "paid", "paid", 720), ("A", "bad", "paid", 80), ("A", None, "bad", 200)),
    *(("B", "paid", "paid", 400), ("B", "bad", "paid", 100), ("B", None, "bad", 500)),
)
DISTRICT = np.repeat(np.arange(24), 100)


def test_rates_use_every_row_and_errors_those_with_an_outcome():
    with pytest.warns(InvarepWarning, match="known in 1,300 of 2,000 rows.*selective"):
        result = audit(**BOOKED)
    group = result.tables[0].groups[1]
    assert (result.gap, group.impact_ratio) == pytest.approx((0.3, 0.625))
    assert (group.n_rows, group.n_outcomes) == (1000, 500)
    assert group.false_discovery_rate == pytest.approx(0.2)
    assert group.false_positive_rate is group.false_omission_rate is None


@pytest.mark.parametrize("criterion", ["equalized_odds", "equal_opportunity"])
def test_error_gaps_are_not_measurable_from_the_approved_alone(criterion):
    result = audit(**BOOKED, criterion=criterion)
    assert result.gap is None
    assert "no outcome" in result.unmeasured[criterion]
    assert result.gap_interval[1] > 500 / 900


@pytest.mark.parametrize("y", [None, [None] * 2000, np.full(2000, np.nan)])
def test_no_outcome_at_all(y):
    result = audit(**BOOKED | {"y_true": y}, favorable_label="paid")
    assert (result.gap, result.utility, result.n_outcomes) == (pytest.approx(0.3), None, 0)
    with pytest.raises(InputError, match="none is known"):
        audit(**BOOKED | {"y_true": y}, criterion="equalized_odds")


@pytest.mark.parametrize(
    ("good", "bad"),
    [("hire", "reject"), ("Advanced", "Not advanced"), ("not flagged", "flagged"), ("up", "down")],
)
def test_a_guess_at_the_favourable_outcome_is_announced_and_is_no_refusal(good, bad):
    with pytest.warns(InvarepWarning, match=f"taken to be '{good}'"):
        result = audit(None, [good, bad] * 50, sensitive_features=np.arange(100) < 50)
    assert result.favorable_label == good


@given(seed=st.integers(0, 999), missing=st.floats(0.02, 0.5))
def test_the_interval_holds_the_gap_whatever_the_missing_outcomes_are(seed, missing):
    rng = np.random.default_rng(seed)
    s, y, predicted = rng.integers(2, size=(3, 4000))
    unknown = rng.random(len(y)) < missing
    options = {"sensitive_features": s, "criterion": "equalized_odds"}
    result = audit(np.where(unknown, np.nan, y), predicted, **options)
    for filled in (y, np.where(unknown, predicted ^ s, y)):  # the second sets the groups apart
        whole, ratios = audit(filled, predicted, **options), result.lowest_ratio.interval
        assert result.gap_interval[0] <= whole.gap <= result.gap_interval[1]
        assert ratios[0] <= whole.lowest_ratio.value <= ratios[1]


def test_a_cell_too_small_to_count_still_shows_its_disparity():
    rows = repeated(("A", 1, 1, 25), ("A", 0, 0, 975), ("B", 1, 0, 25), ("B", 0, 0, 975))
    result = audit(**rows, criterion="equalized_odds")
    assert result.compared_interval[1] < 0.01
    assert result.gap_interval[1] == result.overlooked.value == 1
    assert (result.overlooked.group, result.overlooked.true_class) == ("B", 1)
    assert [group.small_classes for group in result.tables[0].groups] == [(1,), (1,)]
    assert audit(**rows, criterion="equal_opportunity").gap is None


@pytest.mark.parametrize(
    "columns",
    [
        {"s": DISTRICT},
        {"census_tract": 4000.01 + DISTRICT},
        {"zip": 2 * np.arange(2400) + DISTRICT % 2},
        {"s": 2 * (np.arange(2400) % 550) + DISTRICT % 2},
    ],
    ids=["recurring", "fractional", "distinct", "past the limit"],
)
def test_codes_are_not_cut_in_silence(columns):
    with pytest.warns(InvarepWarning, match="If they are codes"):
        assert audit(None, DISTRICT % 2, sensitive_features=columns).gap_interval[1] == 1
    with pytest.warns(InvarepWarning, match="If they are codes"):
        metrics.demographic_parity_gap(None, DISTRICT % 2, sensitive_features=columns)


def test_codes_may_matter_only_together_with_another_attribute():
    sex = np.arange(2400) % 2
    result = audit(None, (DISTRICT + sex) % 2, sensitive_features={"s": DISTRICT, "sex": sex})
    assert result.gap_interval[1] == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "kind", "n_groups"),
    [("age", "auto", 5), ("s", "continuous", 5), ("s", "categorical", 24)],
)
def test_numbers_of_a_known_kind_need_no_warning(name, kind, n_groups):
    result = audit(None, DISTRICT % 2, sensitive_features={name: DISTRICT}, sensitive_type=kind)
    assert len(result.tables[0].groups) == n_groups


@pytest.mark.parametrize("name", ["Unknown", "Race Not Available", "Decline to state", "N/A"])
def test_a_group_that_means_no_answer_gets_a_hint(name):
    with pytest.warns(InvarepWarning, match=f"--missing '{name}'"):
        audit(None, [0, 1] * 50, sensitive_features=["Native"] * 50 + [name] * 50)


def test_a_reference_too_small_to_compare_with_is_refused():
    s = ["a"] * 48 + ["b"] * 48 + ["c"] * 4
    with pytest.raises(InputError, match="reference group 'c' has fewer than 30"):
        audit(None, [0, 1] * 50, sensitive_features=s, reference_group="c")
