"""What an audit cannot compare widens its interval, and is said."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from invarep import InputError, InvarepWarning, audit, metrics
from tests.auditing.tables import repeated, selecting

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")

BOOKED = repeated(
    *(("A", "repaid", "repaid", 720), ("A", "bad", "repaid", 80), ("A", None, "bad", 200)),
    *(("B", "repaid", "repaid", 400), ("B", "bad", "repaid", 100), ("B", None, "bad", 500)),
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
    result = audit(**BOOKED | {"y_true": y}, favorable_label="repaid")
    assert (result.gap, result.utility, result.n_outcomes) == (pytest.approx(0.3), None, 0)
    with pytest.raises(InputError, match="none is known"):
        audit(**BOOKED | {"y_true": y}, criterion="equalized_odds")


def test_accuracy_and_the_bad_rate_are_ranges():
    rows = repeated(
        *(("A", 1, 1, 60), ("A", 0, 1, 20), ("A", None, 1, 20), ("A", None, 0, 50)),
        *(("B", 1, 1, 40), ("B", 0, 1, 10)),
    )
    result = audit(**rows)
    a, b = result.tables[0].groups
    assert result.utility_range == pytest.approx((100 / 200, 170 / 200))
    assert result.utility_interval[0] < 0.5 < 0.85 < result.utility_interval[1]
    assert [*a.false_discovery_range, *b.false_discovery_range] == pytest.approx(
        [0.2, 0.4, 0.2, 0.2]
    )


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
    [{"s": DISTRICT}, {"zip": 2 * np.arange(2400) + DISTRICT % 2}],
    ids=["recurring", "named so"],
)
@pytest.mark.parametrize("measure", [audit, metrics.demographic_parity_gap])
def test_codes_are_not_cut_into_fifths(columns, measure):
    with pytest.raises(InputError, match="sensitive_type='categorical'"):
        measure(None, DISTRICT % 2, sensitive_features=columns)


def test_nor_are_those_of_a_table_of_counts():
    branch, selected = np.divmod(np.arange(48), 2)
    counts = {"sample_weight": np.where(branch % 2 == selected, 80, 20), "weight_type": "counts"}
    with pytest.raises(InputError, match="sensitive_type='categorical'"):
        audit(None, selected, sensitive_features=branch, **counts)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "kind", "n_groups"),
    [("age", "auto", 5), ("s", "continuous", 5), ("s", "categorical", 24)],
)
def test_numbers_of_a_known_kind_need_no_warning(name, kind, n_groups):
    result = audit(None, DISTRICT % 2, sensitive_features={name: DISTRICT}, sensitive_type=kind)
    assert len(result.tables[0].groups) == n_groups


@pytest.mark.parametrize(
    "name", ["Unknown", "Race Not Available", "Decline to state", "N/A", "", "PREFER_NOT_TO_SAY"]
)
def test_those_who_gave_no_answer_are_a_group_but_not_the_reference(name):
    rows = repeated(*selecting(F=450, M=500), (name, None, 1, 90), (name, None, 0, 10))
    with pytest.warns(InvarepWarning, match=f"{name}.*no ratio is taken against it"):
        result = audit(**rows)
    (table,), lowest = result.tables, result.lowest_ratio
    assert (table.reference, lowest.reference, lowest.value) == ("M", "M", pytest.approx(0.9))
    assert {g.name: g.impact_ratio for g in table.groups} == {"F": 0.9, "M": 1, name: 1.8}
    assert result.gap == pytest.approx(0.45)
    assert audit(**rows, reference_group=name).lowest_ratio.value == pytest.approx(0.5)


@pytest.mark.parametrize("names", [("Declared", "Not declared"), ("EU", "NA", "APAC")])
def test_a_level_that_only_sounds_like_no_answer_can_be_the_highest(names):
    rows = repeated(*selecting(**dict.fromkeys(names, 500) | {names[1]: 800}))
    assert audit(**rows).tables[0].reference == names[1]


@pytest.mark.parametrize(("size", "reference"), [(20, "rare"), (15, "b"), (4, "b")])
def test_a_small_group_that_local_law_144_counts_can_be_the_highest(size, reference):
    """Of 15 in 815 rows, it is under 2%. Of 4 in 84 it is over, but they are too few."""
    n = 400 if size > 4 else 40
    s = np.repeat(["a", "b", "rare"], [n, n, size])
    selected = np.r_[np.arange(n) < 0.4 * n, np.arange(n) < 0.5 * n, [True] * size]
    assert audit(None, selected, sensitive_features=s).tables[0].reference == reference


@pytest.mark.parametrize("amounts", [False, True])
@pytest.mark.parametrize(
    ("second_job", "reference"), [("bc", "a"), ("bc" * 50 + "a", "a"), ("c", None)]
)
def test_rows_with_nobody_to_be_compared_with_widen_the_interval(second_job, reference, amounts):
    s, job = np.r_[np.resize([*"abc"], 900), np.resize([*second_job], 900)], np.arange(1800) // 900
    selected = np.arange(1800) // 3 % 10 < np.where((job == 1) & (s == "c"), 1, 7)
    options = {"control_features": job, "reference_group": reference}
    with pytest.warns(InvarepWarning, match="no group to compare with .*'c within"):
        result = audit(None, selected + 0.5 * amounts, sensitive_features=s, **options)
    assert result.gap == 0
    assert result.compared_interval[1] < 0.15 < 0.6 < result.gap_interval[1]
    assert "'c within" in result.uncounted[-1]
    assert not any(group.in_gap for group in result.tables_within[1].groups)
    if reference:
        assert (result.overlooked.group, result.overlooked.reference) == ("c", "b")


@pytest.mark.parametrize("sexes", [["F", "M"], [None]])
def test_a_row_that_the_intersections_leave_out_counts_for_each_attribute(sexes):
    """Nobody in b is selected. Its intersections are too small, or unknown."""
    sex = [*np.resize(["F", "M"], 200), *(sexes * 40)[:40]]
    s = {"race": np.repeat(["a", "b"], [200, 40]), "sex": sex}
    result = audit(None, np.arange(240) < 100, sensitive_features=s)
    assert (result.gap, result.contrast.columns, result.lowest_ratio.value) == (0.5, ("race",), 0)
    races, _, both = ([group.in_gap for group in table.groups] for table in result.tables)
    assert (races, both) == ([True, True], [True, True] + [False] * len(sexes))


def test_a_group_is_out_of_the_gap_if_it_is_small_in_every_stratum():
    s, job = np.repeat(["a", "b", "c"], [100, 100, 40]), np.arange(240) % 2
    result = audit(None, np.arange(240) % 3 == 0, sensitive_features=s, control_features=job)
    last = result.tables[0].groups[-1]
    assert (last.status, last.in_gap) == ("compared", False)
    assert "c (not in gap)" in repr(result)


def test_a_reference_too_small_to_compare_with_is_refused():
    s = ["a"] * 48 + ["b"] * 48 + ["c"] * 4
    with pytest.raises(InputError, match="reference group 'c' has fewer than 30"):
        audit(None, [0, 1] * 50, sensitive_features=s, reference_group="c")
