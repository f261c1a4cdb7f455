import json
import pickle
import warnings
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure

from invarep import (
    FairClassifier,
    FairRegressor,
    InputError,
    InvarepWarning,
    InvariantEncoder,
    KernelEncoder,
    audit,
    trace_frontier,
)
from invarep.datasets import make_lending
from invarep.metrics import dep

SMALL = make_lending(2000)


def traced(estimator, data=SMALL, **options):
    options = {"y": data.y, "sensitive_features": data.sensitive_features} | options
    return trace_frontier(estimator, data.X, **options)


def latest(data):
    return np.arange(len(data.y)) >= 0.8 * len(data.y)


@pytest.fixture(scope="module")
def loans():
    return make_lending(20_000)


@pytest.fixture(scope="module")
def frontier(loans):
    score = loans.frame["current_score"].to_numpy()
    labels = np.where(score >= 0.5, "repaid", "defaulted")
    compare = {
        "labels": labels,
        "score": score,
        "risk": -score,
        "flag": score < 0.5,
        "patchy": [None if row % 2 else label for row, label in enumerate(labels)],
        "oracle": loans.y,
    }
    return traced(FairClassifier(), loans, compare=compare, test_rows=latest(loans))


def test_the_curve_is_within_a_point_of_the_best_possible(frontier):
    new = make_lending(20_000, random_state=1)
    p, q = new.p_repaid, new.p_minority
    for point in frontier.points[::4]:
        approved = frontier.best(point.setting).predict(new.X) == "repaid"
        gap = abs(np.average(approved, weights=q) - np.average(approved, weights=1 - q))
        assert 0 <= new.best_accuracy(gap) - np.where(approved, p, 1 - p).mean() < 0.01


def test_points_are_spread_evenly_with_settings_to_type(frontier):
    gaps = np.sort([point.gap for point in frontier.points])
    settings = [point.setting for point in frontier.points]
    assert len(gaps) == 25
    assert np.diff(gaps).max() < 3 * np.ptp(gaps) / 24
    assert settings == sorted(np.round(settings, 3), reverse=True)
    assert {1, 0.05, 0.02, 0} <= set(settings)


def test_a_point_shows_its_estimator_on_the_test_rows(frontier, loans):
    model = frontier.best(max_gap=0.05)
    X, y, s = (part.filter(latest(loans)) for part in (loans.X, loans.y, loans.sensitive_features))
    found = audit(y, model.predict(X), sensitive_features=s, favorable_label="repaid")
    (point,) = (point for point in frontier.points if point.setting == model.max_gap)
    assert 0.03 <= model.max_gap <= 0.05
    assert (point.utility, point.gap) == pytest.approx((found.utility, found.gap))


@pytest.mark.parametrize("kind", [FairClassifier, FairRegressor])
def test_a_predictors_dependence_is_the_papers(kind):
    data = make_lending(8000)  # on 400 test rows, chance alone gives a gap of 0.1
    data = replace(data, y=data.y if kind is FairClassifier else pl.Series(data.p_repaid))
    frontier = traced(kind(kernel="linear"), data, n_points=2, test_rows=latest(data))
    X, y, s = (part.filter(latest(data)) for part in (data.X, data.y, data.sensitive_features))
    model, y = frontier.best(0.1), y.to_numpy()
    (point,) = (point for point in frontier.points if point.setting == model.max_gap)
    z = model.predict(X)
    if kind is FairClassifier:
        z, y = z == "repaid", y == "repaid"
    assert point.dependence == pytest.approx(dep(z / y.std(), s))
    assert frontier.points[0].dependence > 0.01 > point.dependence > 0


def test_best_is_blind_to_the_test_rows():
    """With their outcomes reversed, the figures favour the other end of the curve."""
    y, test_rows = (SMALL.y == "repaid").to_numpy(), latest(SMALL)
    true, reversed_ = (
        traced(FairClassifier(kernel="linear"), y=y, test_rows=test_rows, n_points=5)
        for y in (y, y ^ test_rows)
    )
    assert true.points[0].utility > true.points[-1].utility
    assert reversed_.points[0].utility < reversed_.points[-1].utility
    assert reversed_.best().max_gap == true.best().max_gap > 0


@pytest.mark.parametrize("own", [0.0125, 0.9])
@pytest.mark.parametrize(("dial", "strictest"), [("max_gap", 0), ("min_ratio", 1)])
def test_budgets_run_to_the_strictest_and_hold_the_estimators_own(dial, strictest, own):
    found = traced(FairClassifier(kernel="linear", **{dial: own}), n_points=6).to_dict()
    settings = [point["setting"] for point in found["curves"][0]["points"]]
    assert settings == sorted(settings, reverse=not strictest)
    assert (settings[0], settings[found["chosen"]], settings[-1]) == (1 - strictest, own, strictest)


def test_values_of_tau_are_spread_evenly_in_the_gap():
    points = traced(KernelEncoder(0.4, kernel="linear"), y=SMALL.p_repaid).points
    gaps = [point.validation_gap.value for point in points]
    assert {0, 0.4, 1} <= {point.setting for point in points}
    assert len(points) == 8
    assert np.abs(np.diff(gaps)).max() < 2 / 7 * np.ptp(gaps)


def test_the_bound_lies_above_every_point(frontier):
    bound = frontier.to_dict()["bound"]
    for point in frontier.points:
        assert point.utility < np.interp(point.gap, bound["gaps"], bound["utilities"]) <= 1


def test_compared_columns_are_read_whichever_way_they_point(frontier):
    curves = {curve.name: curve for curve in frontier.curves}
    assert curves["flag"].points == curves["labels"].points
    assert [p.gap for p in curves["risk"].points] == [p.gap for p in curves["score"].points]
    assert len(curves["score"].points) > 15
    assert curves["patchy"].n_rows == pytest.approx(curves["labels"].n_rows / 2, rel=0.1)


def test_a_rival_is_found_for_a_weak_model_and_not_for_a_perfect_one(frontier):
    verdicts = {verdict.name: verdict for verdict in frontier.verdicts}
    assert verdicts["oracle"].outcome == "not_found"
    for verdict in verdicts["labels"], verdicts["score"]:
        assert verdict.outcome == "found"
        assert verdict.rival.gap < verdict.compared.gap - 0.05
        assert abs(verdict.rival.selection_rate - verdict.compared.selection_rate) < 0.03


def test_it_pickles_without_rows_or_moments(frontier, loans):
    pickled = pickle.dumps(frontier)
    again = pickle.loads(pickled)
    assert len(pickled) < 1_000_000
    assert again.to_dict() == frontier.to_dict()
    assert (
        again.best(0.05).predict(loans.X[:99]) == frontier.best(0.05).predict(loans.X[:99])
    ).all()


def test_it_shows_itself(frontier):
    ax = Figure().subplots()
    assert frontier.plot(ax) is ax
    assert list(ax.lines[0].get_xdata()) == [point.gap for point in frontier.points]
    assert frontier.to_frame().height == sum(len(curve.points) for curve in frontier.curves)
    assert "'repaid'" in repr(frontier)
    assert "<svg" in frontier._repr_html_()
    assert "<style" not in frontier._repr_html_()


def test_warnings_along_the_curve_wait_until_their_point_is_chosen():
    X = np.random.default_rng(0).normal(size=(1000, 1))
    y = X[:, 0] + np.random.default_rng(1).normal(size=1000) > 0
    with warnings.catch_warnings(action="error"):
        frontier = trace_frontier(FairClassifier(), np.sign(X), y, sensitive_features=X[:, 0] > 0)
    with pytest.warns(InvarepWarning, match="constant rule"):
        frontier.best(0.02)


@pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
def test_a_frontier_of_ratios_starts_from_a_rule_that_selects_nobody():
    y = np.random.default_rng(0).random(2000) < 0.02
    frontier = traced(FairClassifier(min_ratio=0.9, kernel="linear"), y=y, n_points=4)
    assert (frontier.points[0].audit.selection_rate, frontier.points[0].ratio) == (0, None)
    assert "makes any gap small" in repr(frontier)
    assert "<svg" in frontier._repr_html_()


def test_a_rare_class_is_scored_by_balanced_accuracy():
    estimator = FairClassifier(class_weight="balanced")
    found = traced(estimator, y=SMALL.p_repaid < 0.1, n_points=3).to_dict()
    assert (found["utility_name"], found["constant_utility"]) == ("balanced_accuracy", 0.5)


def test_a_regressor_trades_r2_for_a_smaller_gap():
    y = SMALL.p_repaid
    frontier = traced(FairRegressor(), y=y, n_points=5, compare={"exact": y})
    free, strict = frontier.points[0], frontier.points[-1]
    assert free.utility > max(strict.utility, 0.7)
    assert strict.gap < free.gap
    assert frontier.verdicts[0].outcome == "not_found"


def test_an_encoder_shows_leakage_and_says_when_no_point_qualifies():
    rng = np.random.default_rng(0)
    s = rng.random(1500) < 0.2
    x = rng.normal(size=(1500, 2)) * np.where(s, 6, 1)[:, None]  # tau cannot touch a spread
    frontier = trace_frontier(
        KernelEncoder(kernel="linear"), x, x.sum(axis=1), sensitive_features=s, n_points=3
    )
    assert frontier.points[0].leakage.auc > 0.75
    assert frontier.best().transform(x).shape == (1500, frontier.points[0].n_components)
    with pytest.raises(InputError, match=r"No point has a gap within 0\.01.*Raise max_gap"):
        frontier.best(0.01)


@pytest.mark.parametrize(
    ("estimator", "y", "name"),
    [
        (KernelEncoder(), pl.DataFrame({"a": SMALL.y, "b": SMALL.p_repaid}), "mean_r2"),
        (InvariantEncoder(n_components=3), None, "variance_kept"),
    ],
)
def test_an_encoder_with_several_targets_or_none(estimator, y, name):
    frontier = traced(estimator, y=y, n_points=2)
    free, strict = frontier.points[0], frontier.points[-1]
    assert json.loads(json.dumps(frontier.to_dict(), allow_nan=False))["utility_name"] == name
    assert 1 > free.utility > strict.utility > 0
    assert strict.dependence < free.dependence
    assert "<svg" in frontier._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_points": 1}, "n_points cannot be 1"),
        ({"test_size": 1.5}, "test_size cannot be 1.5"),
        ({"test_size": 0.6, "validation_size": 0.5}, "too few"),
        ({"compare": [1, 2]}, "must name each model"),
        ({"compare": {"a": [1, 2]}}, "numbers of rows differ"),
        ({"compare": {"a": ["yes"] * 2000}}, "Cannot compare 'a'.*'yes'"),
        ({"compare": {"a": [None] * 2000}}, "value in only 0"),
        ({"sensitive_features": [None] * 2000}, "missing .* in 2,000 rows"),
        ({"y": [None] * 1980 + [0, 1] * 10}, "validation rows have an outcome"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        traced(FairClassifier(kernel="linear"), **options)
