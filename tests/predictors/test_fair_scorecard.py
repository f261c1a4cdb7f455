import csv
import datetime
import io
from itertools import islice

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from benchmarks import budgets
from invarep import FairClassifier, FairScorecard, InputError, InvarepWarning, load, save
from invarep.datasets import make_lending
from tests.samples import biased, rate_gap

DIRECTIONS = {"income": 1, "debt": -1, "since": -1, "owner": 1}
EPOCH = datetime.date(1970, 1, 1)


def applicants(n, seed=0):
    """Every kind of column, with blanks. Risk is not monotone in debt, and s goes with income."""
    rng = np.random.default_rng(seed)
    wealth, debt, age, days = rng.normal(size=(4, n))
    job, owner = rng.integers(5, size=n), rng.random(n) < 0.4
    no_debt = rng.random(n) < 0.1
    risk = np.where(no_debt, 1.5, np.sin(3 * debt) + 0.5 * debt)
    p = expit(1.3 * wealth - risk + 0.4 * (job - 2) - 0.5 * age**2 + 0.5 * owner - 0.4 * days + 0.5)
    X = pl.DataFrame(
        {
            "income": np.exp(10 + wealth).round(),
            "debt": pl.Series(np.where(no_debt, np.nan, 0.3 + 0.1 * debt), nan_to_null=True),
            "age": (45 + 10 * age).round(),
            "job": pl.Series(["clerk", 'say "no", please', None, "007", "nurse"]).gather(job),
            "owner": owner,
            "since": pl.Series((18_000 + 900 * days).astype("int32")).cast(pl.Date),
        }
    )
    y = np.where(rng.random(n) < p, "repaid", "default")
    return X, y, (rng.random(n) < expit(wealth + age)).astype(int)


@pytest.fixture(
    scope="module",
    params=[
        {"max_gap": None},
        {"min_ratio": 0.9, "selection_rate": 0.3},
        {"max_gap": 0.03, "criterion": "equalized_odds"},
        {"max_gap": 0.03, "favorable_label": "default", "class_weight": "balanced"},
    ],
    ids=str,
)
def card(request):
    X, y, s = applicants(4000)
    return FairScorecard(monotonic_cst=DIRECTIONS, **request.param).fit(X, y, sensitive_features=s)


def points_from_csv(text, applicant):
    """What a database would do with the table. It uses nothing of the library."""
    found = {}
    for line in csv.DictReader(io.StringIO(text)):
        name, kind, value = line["column"], line["kind"], applicant.get(line["column"])
        if isinstance(value, datetime.date):
            value = (value - EPOCH).total_seconds()
        if value is None:
            matches = kind in ("base", "missing")
        elif kind == "range":
            matches = float(line["low"] or "-inf") <= value < float(line["high"] or "inf")
        else:
            matches = value == line["category"] if kind == "category" else name not in found
        if matches:
            found[name] = int(line["points"])
    return found


def awkward_rows(card):
    """New rows, with values on and beside every edge, unseen levels, and blanks in every column."""
    X = applicants(600, seed=1)[0]
    rng, columns = np.random.default_rng(2), {}
    for name in ("income", "debt", "age"):
        edges = card.points_.filter(column=name)["low"].drop_nulls().to_numpy()
        near = np.concatenate([edges, np.nextafter(edges, -np.inf), [-1e12, 1e12]])
        columns[name] = rng.choice(near, len(X))
    columns["job"] = X["job"].scatter(range(0, len(X), 7), "astronaut")
    X = X.with_columns(**columns)
    return pl.DataFrame([column.set(pl.Series(rng.random(len(X)) < 0.1), None) for column in X])


@pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
def test_the_csv_alone_reproduces_every_score_and_decision(card):
    X, text = pl.concat([applicants(300, seed=3)[0], awkward_rows(card)]), card.points_.write_csv()
    found = [points_from_csv(text, row) for row in X.iter_rows(named=True)]
    assert all(list(points) == ["(base)", *X.columns] for points in found)
    totals = np.array([sum(points.values()) for points in found])
    np.testing.assert_array_equal(totals, card.decision_function(X))
    np.testing.assert_array_equal(totals > 0, card.predict(X) == card.favorable_label_)
    assert 0.1 < np.mean(totals > 0) < 0.9


@pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
@given(name=st.sampled_from(sorted(DIRECTIONS)), size=st.floats(-6, 1))
def test_improving_a_constrained_column_never_lowers_a_score(card, name, size):
    X = applicants(200, seed=4)[0]
    change = DIRECTIONS[name] * 10**size * X[name].to_physical().std()
    better = (X[name].to_physical() + change).cast(X[name].to_physical().dtype).cast(X[name].dtype)
    improved = X.with_columns(better)
    assert np.all(card.decision_function(improved) >= card.decision_function(X))
    favorable = list(card.classes_).index(card.favorable_label_)
    assert np.all((card.predict_proba(improved) >= card.predict_proba(X))[:, favorable])


def test_a_column_without_a_direction_follows_the_data():
    X, y, s = applicants(4000)
    free, held = (
        FairScorecard(None, monotonic_cst=given).fit(X, y, sensitive_features=s).points_
        for given in (None, [0, -1, 0, 0, 0, 0])
    )
    steps = [np.diff(table.filter(column="debt", kind="range")["points"]) for table in (free, held)]
    assert steps[0].max() > 0 > steps[1].max()


def test_reasons_are_the_largest_shortfalls_from_the_stated_baselines(card):
    X, text = applicants(100, seed=5)[0], card.points_.write_csv()
    baselines = dict(card.points_.select("column", "baseline").drop_nulls().iter_rows())
    for row, reasons in zip(X.iter_rows(named=True), card.reasons(X, n=3).iter_rows(), strict=True):
        points = points_from_csv(text, row)
        costs = {name: round(baseline - points[name], 2) for name, baseline in baselines.items()}
        worst = sorted((item for item in costs.items() if item[1] > 0), key=lambda item: -item[1])
        assert reasons == sum([*worst, *[(None, None)] * 3][:3], ())


def test_a_baseline_is_the_mean_of_those_just_above_the_cutoff(card):
    scores = card.decision_function(applicants(4000)[0])
    selected = np.sort(scores[scores > 0])
    peers = selected[selected <= selected[(len(selected) - 1) // 10]]
    baselines = card.points_.unique("column")["baseline"].sum() + card.points_["points"][0]
    assert baselines == pytest.approx(peers.mean(), abs=0.005 * card.n_features_in_)


def test_every_refusal_has_a_reason(card):
    X = applicants(2000, seed=8)[0]
    assert card.reasons(X, n=1).filter(card.decision_function(X) <= 0)["reason_1"].null_count() == 0


def test_each_row_of_the_table_counts_its_training_rows_and_none_is_a_sliver(card):
    X = applicants(4000)[0]
    for name in ("income", "debt", "age"):
        ranges = card.points_.filter(column=name, kind="range")
        edges = ranges["low"].drop_nulls().to_numpy()
        values = X[name].drop_nulls().to_numpy()
        assert ranges["rows"].to_list() == np.bincount(np.digitize(values, edges)).tolist()
        assert ranges["rows"].min() >= 10
        assert not np.isin(edges, values).any()
    totals = card.points_[1:].group_by("column").agg(pl.sum("rows"))
    assert set(totals["rows"]) == {4000}


def test_every_budget_and_rate_has_the_same_rows():
    X, y, s = applicants(3000)
    requests = [{"max_gap": None}, {"max_gap": 0.02}, {"min_ratio": 0.9, "selection_rate": 0.3}]
    free, *others = (
        FairScorecard(**one).fit(X, y, sensitive_features=s).points_ for one in requests
    )
    for table in others:
        assert table.drop("points", "baseline").equals(free.drop("points", "baseline"))
        assert not table["points"][1:].equals(free["points"][1:])


@pytest.mark.parametrize("rate", [0.05, 0.4, 0.85])
def test_without_a_budget_a_selection_rate_moves_only_the_cutoff(rate):
    X, y, s = applicants(6000)
    X = X.select("income")
    free, held = (
        FairScorecard(None, selection_rate=one).fit(X, y, sensitive_features=s)
        for one in (None, rate)
    )
    assert np.ptp(held.decision_function(X) - free.decision_function(X)) == 0
    assert np.mean(held.predict(X) == "repaid") == pytest.approx(rate, abs=0.02)


@pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
def test_what_training_never_saw_gets_the_lowest_points(card):
    X, text = applicants(50, seed=9)[0], card.points_.write_csv()
    for name, value in (("income", None), ("owner", None), ("job", "astronaut")):
        changed = X.with_columns(pl.lit(value, X[name].dtype).alias(name))
        lowest = card.points_.filter(pl.col("rows") > 0, column=name)["points"].min()
        own = [points_from_csv(text, row)[name] for row in X.iter_rows(named=True)]
        moves = card.decision_function(changed) - card.decision_function(X)
        np.testing.assert_array_equal(moves, lowest - np.array(own))
    assert moves.any()


def test_a_column_that_gets_points_only_for_the_budget_is_named():
    X, y, s = applicants(6000)
    rng = np.random.default_rng(1)
    X = X.with_columns(shop=np.where(rng.random(6000) < np.where(s, 0.8, 0.2), "east", "west"))
    free = FairScorecard(None).fit(X, y, sensitive_features=s)
    assert set(free.points_.filter(column="shop")["points"]) == {0}
    with pytest.warns(InvarepWarning, match="points for 'shop', which"):
        FairScorecard(0.02).fit(X, y, sensitive_features=s)


@pytest.mark.parametrize("step", [0.1, 0.07, 1e-3, 12_345.6])
def test_single_precision_changes_no_score(step):
    rng = np.random.default_rng(0)
    grade = rng.integers(-10, 30, 3000)
    y, X = rng.random(3000) < expit(0.2 * grade - 2), (step * grade).round(8)[:, None]
    card = FairScorecard(None).fit(X, y, sensitive_features=rng.integers(2, size=3000))
    assert np.ptp(card.decision_function(X)) > 400
    np.testing.assert_array_equal(card.decision_function(X.astype("f4")), card.decision_function(X))


def test_durations_and_times_of_day_show_their_unit():
    rng = np.random.default_rng(0)
    days, hours = rng.integers(0, 90, 3000), rng.integers(0, 24, 3000)
    X = pl.DataFrame(
        {"late": [datetime.timedelta(int(n)) for n in days], "at": list(map(datetime.time, hours))}
    )
    y = (days < 30) & (hours >= 8)
    card = FairScorecard(None).fit(X, y, sensitive_features=rng.integers(2, size=3000))
    edges = card.points_.filter(kind="range").select("column", "low", "description")
    assert edges.filter(column="late", low=30 * 86_400)["description"].item().startswith("30 days")
    assert edges.filter(column="at", low=8 * 3_600)["description"].item().startswith("08:00")


def test_the_table_is_short(card):
    assert len(card.points_) < 12 * card.n_features_in_


def test_probabilities_are_calibrated_under_any_budget(card):
    X, y, _ = applicants(20_000, seed=6)
    p, happened = card.predict_proba(X)[:, 1], y == card.classes_[1]
    for fifth in np.array_split(np.argsort(p), 5):
        # Three standard errors of a fifth of the training rows.
        assert abs(p[fifth].mean() - happened[fifth].mean()) < 3 * 0.5 / np.sqrt(800)


def test_a_ratio_is_met_at_a_held_rate_and_the_ranking_stays_good():
    (X, y, s), (X_new, y_new, s_new) = applicants(8000), applicants(40_000, seed=1)
    ratios, aucs = [], []
    for budget in ({"max_gap": None}, {"min_ratio": 0.9}):
        card = FairScorecard(selection_rate=0.3, **budget).fit(X, y, sensitive_features=s)
        scores = card.decision_function(X_new)
        assert np.mean(scores > 0) == pytest.approx(0.3, abs=3 * np.sqrt(0.21 / 8000))
        ratios.append(np.mean(scores[s_new == 0] > 0) / np.mean(scores[s_new == 1] > 0))
        aucs.append(roc_auc_score(y_new == "repaid", scores))
    assert ratios[0] < 0.6
    assert ratios[1] == pytest.approx(0.9, abs=3 * 0.033)  # the ratio's standard error
    assert card.ratio_ == pytest.approx(0.9, abs=0.01)
    rule = FairClassifier(selection_rate=0.3, **budget).fit(X, y, sensitive_features=s)
    of_rule = roc_auc_score(y_new == "repaid", rule.predict_proba(X_new)[:, 1])
    assert aucs[0] > aucs[1] > of_rule


@pytest.mark.parametrize("seed", [1, 3])
def test_a_gap_that_could_be_noise_is_closed_if_that_is_cheap(seed):
    loans = make_lending(900, seed)
    X, s = loans.X["credit_score", "district"], loans.sensitive_features
    free, fair = (FairScorecard(gap).fit(X, loans.y, sensitive_features=s) for gap in (None, 0.02))
    assert free.gap_ > 0.1
    assert fair.gap_ <= 0.02
    assert fair.score(X, loans.y) > free.score(X, loans.y) - 0.03


def test_a_confidence_aims_inside_the_budget():
    X, y, s = biased(4000)
    plain, sure = (
        FairScorecard(0.1, confidence=level).fit(X, y, sensitive_features=s)
        for level in (None, 0.95)
    )
    margin = 1.96 * 2 * 0.5 / np.sqrt(4000)
    assert rate_gap(plain.predict(X), s) == pytest.approx(0.1, abs=margin / 2)
    assert rate_gap(sure.predict(X), s) == pytest.approx(0.1 - margin, abs=margin / 2)


def test_weights_move_the_points():
    X, y, s = biased(3000)
    weights = np.where((X[:, 3] > 0) == y, 3.0, 1.0)
    for sample_weight, matters in ((None, False), (weights, True)):
        card = FairScorecard(None).fit(X, y, sensitive_features=s, sample_weight=sample_weight)
        assert (np.ptp(card.points_.filter(column="x3")["points"].to_numpy()) > 150) == matters


def test_copies_of_a_subject_do_not_lengthen_the_table():
    X, y, s = biased(500)
    subjects = np.repeat(np.arange(500), 10)
    copies = X[subjects] + np.random.default_rng(0).normal(0, 0.01, (5000, 5))
    once = FairScorecard(None).fit(X, y, sensitive_features=s)
    often = FairScorecard(None).fit(
        copies, y[subjects], sensitive_features=s[subjects], subjects=subjects
    )
    assert len(often.points_) < 1.25 * len(once.points_)


def test_a_saved_scorecard_is_the_same(card, tmp_path):
    save(card, tmp_path / "card")
    loaded, X = load(tmp_path / "card"), applicants(200, seed=7)[0]
    assert loaded.get_params() == card.get_params()
    assert loaded.points_.equals(card.points_)
    assert loaded.reasons(X).equals(card.reasons(X))
    np.testing.assert_array_equal(loaded.predict_proba(X), card.predict_proba(X))


def test_a_budget_that_only_a_constant_meets_is_warned_of():
    y = np.arange(400) % 2
    with pytest.warns(InvarepWarning, match="Only a constant rule"):
        card = FairScorecard().fit(y[:, None], y, sensitive_features=y)
    assert card.gap_ == 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"job": 1}, "'job', a column of categories"),
        ({"incom": 1}, "not a column of X.*income"),
        ({"income": 2}, "Give 1, -1 or 0"),
        ([1, 0], "each of the 6 columns"),
    ],
)
def test_a_direction_that_cannot_hold_is_refused(given, message):
    X, y, s = applicants(300)
    with pytest.raises(InputError, match=message):
        FairScorecard(monotonic_cst=given).fit(X, y, sensitive_features=s)


def test_three_classes_are_refused():
    X, _, s = applicants(300)
    with pytest.raises(InputError, match=r"two classes.*has 3.*FairClassifier"):
        FairScorecard().fit(X, np.arange(300) % 3, sensitive_features=s)


def test_rows_without_an_outcome_count_in_the_budget_and_the_selection_rate():
    (X, y, s), (X_new, _, s_new) = biased(8000), biased(30_000, 1)
    declined = X[:, 0] + X[:, 1] + np.random.default_rng(0).normal(size=len(X)) < -0.5
    card = FairScorecard(0.05, selection_rate=0.4, allow_missing_target=True)
    with pytest.warns(InvarepWarning, match=f"{declined.sum():,} training rows have no outcome"):
        card.fit(X, np.where(declined, np.nan, y), sensitive_features=s)
    noise = 3 * 0.5 * np.sqrt(4 / 8000 + 4 / 30_000)
    assert rate_gap(card.predict(X_new), s_new) == pytest.approx(0.05, abs=noise)
    assert card.predict(X_new).mean() == pytest.approx(0.4, abs=noise / 2)
    card.fit(X[~declined], y[~declined], sensitive_features=s[~declined])
    assert card.predict(X_new).mean() < 0.4 - noise


@pytest.mark.parametrize("seed", [3, 9, 11])
def test_on_generated_populations_a_looser_budget_is_no_worse_and_none_collapses(seed):
    for trial in budgets.trials(seed, FairScorecard, rows=10_000, most_classes=2):
        assert trial.fall <= 0.005, trial
        assert trial.breach <= 4, trial
        assert not trial.collapses, trial
        assert not trial.false_alarm, trial


def test_a_card_tells_two_small_groups_apart_to_keep_a_strict_budget():
    assert next(budgets.trials(21, FairScorecard, most_classes=2)).shortfall < 0.01


def test_a_budget_that_needs_rows_far_from_the_cutoff_is_not_called_a_conflict():
    _, trial = islice(budgets.trials(18, FairScorecard, most_classes=2), 2)
    assert not trial.false_alarm
    assert not trial.collapses
    assert trial.breach < 4


def test_a_budget_can_part_rows_that_the_outcome_does_not_tell_apart():
    assert next(budgets.trials(7032, FairScorecard, most_classes=2)).shortfall < 0.01


def test_a_loose_budget_holds_the_selection_rate_as_a_strict_one_does():
    for trial in budgets.trials(7001, FairScorecard, most_classes=2):
        assert trial.selection_miss < 0.015
        assert trial.shortfall < 0.01


def test_thirty_groups_with_two_large_ties_keep_most_of_what_can_be_gained():
    assert not any(trial.collapses for trial in budgets.trials(7009, FairScorecard, most_classes=2))


def test_sixteen_groups_of_two_clumps_each_cross_the_cutoff_by_degrees():
    for trial in budgets.trials(9029, FairScorecard, most_classes=2):
        assert not trial.collapses
        assert trial.fall < 0.005


def test_a_column_that_says_nothing_parts_a_tie_to_hold_the_selection_rate():
    for trial in budgets.trials(9017, FairScorecard, most_classes=2):
        assert trial.selection_miss < 0.015


@pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
@pytest.mark.parametrize("direction", [1, -1, "levels"])
def test_a_column_that_only_breaks_ties_is_named_and_keeps_its_direction(direction):
    rng, n = np.random.default_rng(0), 20_000
    s, ticket = rng.integers(4, size=n), rng.integers(40, size=n)
    y = rng.random(n) < 0.3 + 0.13 * s
    X = pl.DataFrame({"passed": y ^ (rng.random(n) < 0.02), "site": s.astype(str)})
    X = X.with_columns(ticket=ticket.astype(str) if direction == "levels" else ticket)
    card = FairScorecard(0.05, monotonic_cst={"ticket": 0 if direction == "levels" else direction})
    with pytest.warns(InvarepWarning, match="points for .*'ticket'.* breaks ties"):
        card.fit(X, y, sensitive_features=s)
    assert rate_gap(card.predict(X), s) < 0.05 + 2 * 0.5 * np.sqrt(2 * 4 / n)
    assert card.score(X, y) > 0.85  # any card that ignores the tickets gets 0.5
    if direction != "levels":
        ranges = card.points_.filter(column="ticket", kind="range")
        assert np.all(direction * np.diff(ranges["points"]) >= 0)


@pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
@pytest.mark.parametrize("trend", [1, -1])
def test_ties_are_broken_in_favour_of_the_better_rows(trend):
    rng, n = np.random.default_rng(0), 40_000
    s, merit = rng.integers(16, size=n), rng.random(n)
    passed = rng.random(n) < 0.2 + 0.04 * s
    y = rng.random(n) < expit(8 * passed - 4 + 0.8 * (merit - 0.5))
    X = pl.DataFrame({"passed": passed, "site": s.astype(str), "x": trend * merit})
    card = FairScorecard(0.05).fit(X, y, sensitive_features=s)
    assert np.corrcoef(card.predict(X), merit)[0, 1] > 0.1
