"""What a reviewer asks of a frontier, each against a plain computation on its test rows."""

import warnings

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from invarep import FairClassifier, FairScorecard, InputError, InvarepWarning, trace_frontier

N = 4000
LATEST = np.arange(N) >= 3000


def applicants(n=N, seed=0):
    """Group "b" has lower merit, and only `district` tells the groups apart well."""
    rng = np.random.default_rng(seed)
    b = rng.random(n) < 0.4
    merit, noise = rng.normal(size=(2, n)) - [0.8 * b, 0 * b]
    district = np.where(b ^ (rng.random(n) < 0.1), "east", "west")
    X = pl.DataFrame({"merit": merit, "noise": noise, "district": district})
    return X, merit + 0.7 * rng.normal(size=n) > -0.3, np.where(b, "b", "a")


X, Y, S = applicants()
CURRENT = X["merit"].to_numpy() > 0.2
WEIGHTS = np.where(Y, 1.0, 2.5)


def traced(estimator, y=Y, **options):
    options = {"sensitive_features": S, "test_rows": LATEST, "n_points": 5} | options
    return trace_frontier(estimator.set_params(kernel="linear"), X, y, **options)


def mean(values, among):
    return np.average(values[LATEST & among], weights=WEIGHTS[LATEST & among])


@pytest.fixture(scope="module")
def frontier():
    estimator = FairClassifier(min_ratio=0.8)
    return traced(estimator, sample_weight=WEIGHTS, compare={"current": CURRENT})


@pytest.fixture(scope="module")
def chosen(frontier):
    model = frontier.best(min_ratio=0.8)
    return model, next(point for point in frontier.points if point.setting == model.min_ratio)


def test_it_runs_along_the_ratio(frontier, chosen):
    settings = [point.setting for point in frontier.points]
    assert settings == sorted(settings)
    assert {0, 0.8, 1} <= set(settings)
    assert frontier.points[0].ratio < 0.6
    assert chosen[0].min_ratio == 0.8
    assert chosen[1].audit.lowest_ratio.interval[1] > 0.8
    assert frontier.verdicts[0].min_ratio > 0


def test_a_points_figures_are_those_of_its_model_on_the_chosen_rows(frontier, chosen):
    model, point = chosen
    selected, rates = model.predict(X), frontier.to_frame().filter(pl.col("setting") == 0.8)
    a, b = mean(selected, S == "a"), mean(selected, S == "b")
    score = model.predict_proba(X[3000:])[:, 1]
    assert point.ratio == pytest.approx(min(a / b, b / a))
    assert point.bad_rate == pytest.approx(mean(~Y, selected))
    assert point.auc == pytest.approx(
        roc_auc_score(Y[LATEST], score, sample_weight=WEIGHTS[LATEST])
    )
    assert rates["selection_rate[sensitive_features: b]"][0] == pytest.approx(b)
    assert rates["impact_ratio[sensitive_features: b]"][0] == pytest.approx(b / max(a, b))


def test_swap_sets_count_who_changes_hands(chosen):
    selected = chosen[0].predict(X)
    entered, left = selected & ~CURRENT, CURRENT & ~selected
    assert [swap.group for swap in chosen[1].swaps[0].groups] == ["a", "b"]
    for swap in chosen[1].swaps[0].groups:
        own = swap.group == S
        assert (swap.n_in, swap.n_out) == (sum(entered & own & LATEST), sum(left & own & LATEST))
        assert swap.change == pytest.approx(mean(selected, own) - mean(CURRENT, own))
        assert swap.bad_rate_in == pytest.approx(mean(~Y, entered & own))


def test_the_correction_is_traced_to_the_proxy(frontier, chosen):
    assert [driver.column for driver in chosen[1].drivers][:1] == ["district"]
    assert "noise" not in [driver.column for driver in chosen[1].drivers]
    assert frontier.points[0].drivers == ()


def test_a_ratio_is_only_asked_of_a_frontier_along_it():
    with pytest.raises(InputError, match="runs along max_gap"):
        traced(FairClassifier(), n_points=2).best(min_ratio=0.8)


def test_the_baseline_selects_at_the_held_rate():
    found = traced(FairClassifier(selection_rate=0.9), n_points=2).to_dict()
    good = Y[LATEST].mean()
    assert found["constant_utility"] == pytest.approx(0.9 * good + 0.1 * (1 - good))


def test_a_compared_score_is_judged_at_the_held_rate():
    frontier = traced(FairClassifier(selection_rate=0.2), compare={"m": X["merit"]}, n_points=2)
    assert frontier.verdicts[0].selection_rate == pytest.approx(0.2, abs=0.005)


@pytest.mark.parametrize("criterion", ["demographic_parity", "equalized_odds"])
@pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
def test_the_declined_count_in_the_rates_though_they_have_no_outcome(criterion):
    y = pl.Series(Y).scatter(np.flatnonzero(~CURRENT), None)
    estimator = FairClassifier(criterion=criterion, class_weight="balanced")
    with pytest.warns(InvarepWarning, match="have no outcome.*selective"):
        frontier = traced(estimator, y, compare={"current": CURRENT}, n_points=2)
    theirs = frontier.curves[1].points[0].audit
    a, b = (CURRENT[LATEST & (group == S)].mean() for group in "ab")
    assert theirs.gaps["demographic_parity"].value == pytest.approx(a - b)
    assert (theirs.n_rows, theirs.n_outcomes) == (1000, sum(CURRENT & LATEST))
    assert f"since {sum(LATEST & ~CURRENT)} test rows have no outcome" in repr(frontier)
    assert frontier.verdicts[0].outcome != "found"


@pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
def test_a_group_that_was_always_declined_is_in_the_gap():
    s = np.where(X["merit"] < -1.5, "c", S)
    y = pl.Series(Y).scatter(np.flatnonzero(s == "c"), None)
    free = traced(FairClassifier(), y, sensitive_features=s, n_points=2).points[0]
    assert (free.audit.contrast.group, free.gap) == ("c", free.audit.contrast.reference_rate)


def test_rows_of_counts_are_counted_as_people():
    counts = 1 + np.arange(N) % 3
    options = {"sample_weight": counts, "weight_type": "counts", "compare": {"m": CURRENT}}
    found = traced(FairClassifier(), n_points=2, **options).to_dict()
    assert {found["n_test"], *(c["n_rows"] for c in found["curves"])} == {counts[LATEST].sum()}
    assert found["data"]["rows_used"] == counts.sum()


def test_the_curve_ends_where_no_rule_keeps_both_the_budget_and_the_rate():
    """The one feature is the group, so a rule selects all of a group or none."""
    x, rate = (S == "a")[:, None], np.mean(S[~LATEST] == "a")
    estimator = FairClassifier(0.05, selection_rate=round(rate, 2))
    frontier = trace_frontier(estimator, x, Y, sensitive_features=S, test_rows=LATEST, n_points=4)
    found = frontier.to_dict()
    assert [point.setting for point in frontier.points] == [1]
    assert (found["setting"], found["chosen"]) == (0.05, 0)
    assert "The curve ends before max_gap=" in found["notes"][-1]
    with pytest.raises(InputError, match=r"No point has a gap within 0\.05"):
        frontier.best(0.05)


def test_a_selection_rate_is_held_among_all_applicants():
    y = pl.Series(Y).scatter(np.flatnonzero(X["merit"] < -0.3), None)
    with pytest.warns(InvarepWarning, match="have no outcome"):
        frontier = traced(FairClassifier(selection_rate=0.3), y, compare={"m": CURRENT}, n_points=2)
    (verdict,), noise = frontier.verdicts, 3 * (0.25 / 1000 + 0.25 / 600) ** 0.5
    assert frontier.points[0].audit.selection_rate == pytest.approx(0.3, abs=noise)
    assert verdict.rival.selection_rate == pytest.approx(CURRENT[LATEST].mean(), abs=noise)
    assert frontier.to_dict()["data"]["rows_used"] == N


def test_a_reference_group_and_separate_attributes_reach_the_audits():
    s = pl.DataFrame({"group": S, "odd": np.arange(N) % 2})
    estimator = FairClassifier(reference_group={"group": "b"}, intersections=False)
    audit = traced(estimator, sensitive_features=s, n_points=2).points[0].audit
    assert (audit.tables[0].reference, audit.intersections) == ("b", False)


@pytest.mark.parametrize("named", [True, False])
def test_repeated_people_inflate_neither_a_figure_nor_its_precision(named):
    X, _, s = applicants(300)
    y, person = np.random.default_rng(1).random(300) < 0.5, np.repeat(np.arange(300), 8)
    X = X[person].with_columns(month=np.arange(2400) % 8)
    subjects = person if named else None
    with warnings.catch_warnings(record=True, action="always") as caught:
        frontier = trace_frontier(
            FairClassifier(),
            X,
            y[person],
            sensitive_features=s[person],
            subjects=subjects,
            n_points=2,
        )
    low, high = frontier.points[0].utility_interval
    assert low < 0.5 < high
    assert high - low > 0.2  # 60 people; 480 rows would give 0.09
    assert any("copies" in str(warning.message) for warning in caught) != named


@pytest.mark.parametrize(
    ("test_rows", "message"),
    [
        (np.arange(100), "True or False"),
        (LATEST[1:], "numbers of rows differ"),
        (np.zeros(N, bool), "marks 0 of"),
        (np.ones(N, bool), "marks 4,000 of"),
    ],
)
def test_bad_test_rows_are_named(test_rows, message):
    with pytest.raises(InputError, match=message):
        traced(FairClassifier(), test_rows=test_rows)


@pytest.mark.filterwarnings("ignore:The budget is met by giving points")
def test_a_scorecards_points_stand_beside_those_without_a_budget():
    options = {"sensitive_features": S, "compare": {"current": CURRENT}, "n_points": 3}
    frontier = trace_frontier(FairScorecard(min_ratio=0.8), X, Y, **options)
    model, free = frontier.best(min_ratio=0.8), frontier.best()
    (point,) = (point for point in frontier.points if point.setting == model.min_ratio)

    for estimator, field in ((model, "points"), (free, "unconstrained")):
        card = [(row.column, row.values, row.n_rows, getattr(row, field)) for row in point.card]
        assert card == estimator.points_.select("column", "description", "rows", "points").rows()
    assert any(row.points != row.unconstrained for row in point.card)
    assert free.min_ratio == 0
    assert frontier.verdicts[0].swaps.overall.n_rows == 800


def test_scores_may_come_from_another_estimator():
    estimator = FairClassifier(min_ratio=0.8, estimator=LogisticRegression())
    numbers = X.with_columns(pl.col("district") == "east")
    frontier = trace_frontier(estimator, numbers, Y, sensitive_features=S, n_points=3)
    assert frontier.points[0].ratio < 0.7 < frontier.points[-1].ratio
    assert frontier.points[0].auc > 0.85
