"""Verdicts and swaps where outcomes are missing, against the outcomes that were hidden."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from invarep import FairClassifier, FairRegressor, InputError, trace_frontier

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")

N = 6000
RNG = np.random.default_rng(4)
TEST = np.arange(N) >= 4000
S = RNG.random(N) < 0.4
X = RNG.normal(size=(N, 2)) + np.outer(S, [-1, 2.5])
GOOD = RNG.random(N) < expit(0.8 + 2 * X[:, 0])
APPROVED = X[:, 0] > -0.7  # the best rule of all that approve as many
NOISY = X[:, 0] + 1.5 * RNG.normal(size=N) - 0.5 * X[:, 1] > -1.5


def traced(y, compare, estimator=None, **options):
    estimator = estimator or FairClassifier(0.05, selection_rate=0.6, kernel="linear")
    options = {"sensitive_features": S, "test_rows": TEST, "n_points": 3} | options
    return trace_frontier(estimator, X, y, compare={"old": compare}, **options)


def seen(among, y=GOOD):
    return pd.Series(y, dtype=object).where(among, None)


@pytest.fixture(scope="module")
def selective():
    return traced(seen(APPROVED), APPROVED)


@pytest.fixture(scope="module")
def chosen(selective):
    model = selective.best(0.05)
    (point,) = (point for point in selective.points if point.setting == model.max_gap)
    return point, model.predict(X).astype(bool)


def extremes(figure):
    """Of a figure of the outcomes, with the missing ones all good and all bad."""
    return sorted(figure(np.where(APPROVED, GOOD, fill)) for fill in (True, False))


def test_accuracy_runs_from_all_missing_outcomes_wrong_to_all_right(chosen):
    point, selected = chosen
    right = np.mean(((selected == GOOD) & APPROVED)[TEST])
    assert point.utility_range == pytest.approx((right, right + np.mean(~APPROVED[TEST])))
    assert point.utility_range[0] < np.mean((selected == GOOD)[TEST]) < point.utility_range[1]


def test_the_bad_rate_is_a_range_that_holds_the_true_one(selective, chosen):
    point, selected = chosen
    true, known = (np.mean(~GOOD[selected & TEST & rows]) for rows in (True, APPROVED))
    assert point.bad_rate is None
    assert point.bad_rate_range == pytest.approx(extremes(lambda y: np.mean(~y[selected & TEST])))
    assert point.bad_rate_range[0] < known < true < point.bad_rate_range[1]
    assert selective.curves[1].points[0].bad_rate == pytest.approx(np.mean(~GOOD[APPROVED & TEST]))
    row = selective.to_frame().filter(setting=point.setting).row(0, named=True)
    assert (row["bad_rate_range_low"], row["bad_rate_range_high"]) == point.bad_rate_range


def test_nothing_is_known_of_those_swapped_in(chosen):
    point, selected = chosen
    swap = point.swaps[0].overall
    assert (swap.bad_rate_in, swap.bad_rate_in_range) == (None, (0, 1))
    assert swap.bad_rate_out == pytest.approx(np.mean(~GOOD[APPROVED & ~selected & TEST]))


def test_no_rival_is_found_on_the_outcomes_that_the_incumbent_chose(selective):
    (verdict,) = selective.verdicts
    assert verdict.outcome != "found"
    assert verdict.difference.gap.interval[1] < 0
    assert verdict.difference.utility_range[0] < 0 < verdict.difference.utility_range[1]


def test_the_break_even_is_where_the_two_are_equally_accurate(selective):
    difference = selective.verdicts[0].difference
    swaps = selective.verdicts[0].swaps.overall
    lost = swaps.n_out * (1 - 2 * swaps.bad_rate_out)
    gained = swaps.n_in * (1 - 2 * difference.break_even)
    assert gained == pytest.approx(lost)
    said = (
        f"if at most {int(100 * difference.break_even)}% of the {swaps.n_in} that it newly selects"
    )
    assert said in repr(selective)


@pytest.mark.parametrize("dial", [{"max_gap": 0.05}, {"min_ratio": 0.8}])
def test_the_break_even_is_that_of_a_rival_whose_gap_is_surely_smaller(dial):
    """The rival that is least at risk from the missing outcomes is the incumbent's twin."""
    estimator = FairClassifier(**dial, kernel="linear")
    (verdict,) = traced(seen(APPROVED), APPROVED, estimator).verdicts
    assert verdict.outcome == "possible"
    assert verdict.difference.gap.interval[1] < 0
    assert verdict.rival.gap > verdict.compared.gap / 2  # and no stricter than that takes


def test_a_score_is_not_cut_where_the_outcomes_of_the_approved_would_have_it():
    """Of those, most are good, so it would do best by selecting everyone."""
    frontier = traced(seen(X[:, 0] > 0), X[:, 0], FairClassifier(kernel="linear"))
    selected = frontier.verdicts[0].compared.selection_rate
    assert selected == pytest.approx(frontier.points[0].audit.selection_rate, abs=0.04)
    assert 0.5 < selected < 0.95


@pytest.mark.parametrize("is_marked", [False, True])
def test_a_short_table_of_counts_is_compared_as_its_people_are(is_marked):
    people = pd.DataFrame({"old": X[:, 0] > 0, "s": S, "y": 1 * GOOD, "test": TEST & is_marked})
    table = people.value_counts().reset_index()
    frontier = trace_frontier(
        FairClassifier(),
        table[["old"]],
        table.y,
        sensitive_features=table.s,
        sample_weight=table["count"],
        weight_type="counts",
        compare=table[["old"]],
        test_rows=table.test if is_marked else None,
        n_points=2,
    )
    compared = frontier.verdicts[0].compared
    assert compared.n_rows > 1000
    assert compared.utility == pytest.approx(np.mean(people.old == GOOD), abs=0.03)


def test_a_class_that_only_the_test_rows_have_does_not_turn_a_score_round():
    y = np.where(TEST & (np.arange(N) % 50 == 0), "west", np.where(GOOD, "south", "north"))
    frontier = traced(y, X[:, 0], FairClassifier(kernel="linear"))
    (verdict,) = frontier.verdicts
    decided = np.where(X[:, 0] >= verdict.cutoff, "south", "north")
    assert verdict.compared.utility == pytest.approx(np.mean((decided == y)[TEST]))


def test_a_few_missing_outcomes_leave_a_clear_verdict_standing():
    assert traced(seen(np.arange(N) % 50 > 0), NOISY).verdicts[0].outcome == "found"


def test_best_does_not_prefer_a_model_for_selecting_the_unknown(selective):
    first, *_, last = selective.points
    assert selective.best().max_gap == first.setting
    assert last.difference.utility_range[0] < 0 < last.difference.utility_range[1]


@pytest.mark.parametrize(("known", "outcome"), [(True, "found"), (APPROVED, "possible")])
def test_missing_amounts_have_no_range_so_no_rival_is_found(known, outcome):
    y = np.where(known, X[:, 0] + 0.2 * np.random.default_rng(0).normal(size=N), np.nan)
    old = X[:, 0] - 0.4 * X[:, 1] + 0.6 * np.random.default_rng(1).normal(size=N)
    assert traced(y, old, FairRegressor(kernel="linear")).verdicts[0].outcome == outcome


@pytest.mark.parametrize("column", [APPROVED, ~APPROVED, np.random.default_rng(0).random(N)])
def test_a_column_whose_meaning_the_outcomes_do_not_show_is_refused(column):
    y = seen(APPROVED, np.where(GOOD, "repaid", "defaulted"))
    with pytest.raises(InputError, match=r"Cannot compare 'old'.*'defaulted', 'repaid'"):
        traced(y, column)


def test_a_rate_that_ties_put_out_of_reach_leaves_the_rival_free():
    options = {"sensitive_features": S, "compare": {"old": NOISY}, "n_points": 2}
    (verdict,) = trace_frontier(FairClassifier(), X[:, :1] > -2, GOOD, **options).verdicts
    assert verdict.selection_rate is None
    assert verdict.rival.selection_rate > verdict.compared.selection_rate + 0.1


def test_swaps_mark_a_group_left_out_and_give_a_tiny_ones_count_alone():
    s = np.where(S, "b", "a").astype(object)
    s[-3:], s[-13:-3] = "three", "ten"
    point = traced(GOOD, NOISY, sensitive_features=s, n_points=2).points[-1]
    swaps = {swap.group: swap for swap in point.swaps[0].groups}
    assert [swaps[name].in_gap for name in ("a", "ten", "three")] == [True, False, False]
    assert (swaps["three"].n_rows, swaps["three"].n_in, swaps["three"].change) == (3, None, None)
    assert swaps["ten"].change is not None
    rates = {group.name: group.selection_rate for group in point.audit.tables[0].groups}
    assert rates["three"] is None
    assert rates["ten"] is not None
