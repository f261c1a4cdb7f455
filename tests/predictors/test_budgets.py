"""Ratios, reference groups, each attribute by itself, and a confidence."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression

from benchmarks import confidence, splits
from invarep import FairClassifier, InputError, InvarepWarning
from tests.samples import biased

pytestmark = pytest.mark.filterwarnings("error")


def table(n, seed):
    X, y, s = biased(n, seed)
    bands = np.digitize(X[:, 1] + X[:, 3], [-0.7, 0.7])
    names = {"sex": np.array(["f", "m"])[s], "band": np.array(["low", "mid", "high"])[bands]}
    return X, y, pd.DataFrame(names)


X, y, S = table(12_000, 0)
X_new, y_new, S_new = table(30_000, 1)
NOISE = 3 * 0.5 * np.sqrt(2 / 3_700 + 2 / 9_200)
"""Three standard errors of a gap between two bands, from the training and the new rows."""


def fit(s, rows=slice(None), **parameters):
    model = FairClassifier(kernel="linear", **parameters)
    return model.fit(X[rows], y[rows], sensitive_features=s[rows])


def rates(model, *by):
    return pd.Series(model.predict(X_new)).groupby([S_new[name] for name in by]).mean()


@pytest.mark.parametrize("criterion", ["demographic_parity", "equal_opportunity"])
def test_a_ratio_takes_the_place_of_the_gap(criterion):
    free, fair = (fit(S.sex, min_ratio=ratio, criterion=criterion) for ratio in (0, 0.9))
    assert free.ratio_ < 0.85
    assert fair.ratio_ == pytest.approx(0.9, abs=0.01)
    assert fair.gap_ > fair.max_gap


def test_a_ratio_holds_on_new_rows_for_the_favourable_class():
    for favorable in (0, 1):
        model = fit(S.sex, min_ratio=0.8, favorable_label=favorable, selection_rate=0.3)
        own = np.abs(1 - favorable - rates(model, "sex"))
        assert own.min() - 0.8 * own.max() == pytest.approx(0, abs=NOISE)


def test_no_group_is_held_back_for_being_above_the_reference():
    own = rates(fit(S.band, max_gap=0.05, reference_group="mid"), "band")
    assert own["mid"] - own["low"] == pytest.approx(0.05, abs=NOISE)
    assert own["high"] - own["mid"] > 0.05 + NOISE


def test_a_reference_that_is_lowest_already_costs_nothing():
    free, fair = fit(S.band, max_gap=None), fit(S.band, reference_group="low")
    np.testing.assert_array_equal(fair.predict(X_new), free.predict(X_new))


def test_each_attribute_is_met_by_itself_against_its_own_reference():
    each = fit(S, max_gap=0.05, intersections=False)
    assert max(np.ptp(rates(each, "sex")), np.ptp(rates(each, "band"))) < 0.05 + NOISE
    crossed = fit(S, max_gap=0.05)
    assert np.ptp(rates(each, "sex", "band")) > np.ptp(rates(crossed, "sex", "band"))
    assert each.score(X_new, y_new) > crossed.score(X_new, y_new)
    named = fit(S, max_gap=0.05, intersections=False, reference_group={"sex": "m", "band": "low"})
    assert np.ptp(rates(named, "sex")) < 0.05 + NOISE < 0.2 < np.ptp(rates(named, "band"))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"reference_group": "hihg"}, "'hihg'.*'high'"),
        ({"reference_group": "high", "min_group_size": 4_000}, "reference group.*fewer than"),
        ({"min_ratio": 80}, "min_ratio"),
        ({"confidence": 95}, "confidence cannot be 95"),
        ({"intersections": "no"}, "intersections"),
    ],
)
def test_a_mistaken_budget_is_refused(parameters, message):
    with pytest.raises(InputError, match=message):
        fit(S.band, **parameters)


def test_with_a_confidence_the_budget_holds_that_often_and_without_one_it_does_not():
    found = confidence.outcomes(3_000, 2, n_fits=30, n_population=30_000)
    aimed, assured = found[..., 0].sum(axis=0).T
    assert aimed.max() < binom.ppf(0.005, 30, 0.95) <= assured.min()


def test_a_confidence_that_the_rows_cannot_support_says_how_many_would():
    with pytest.warns(InvarepWarning, match="too few to show max_gap=0.05") as caught:
        fit(S.sex, slice(300), max_gap=0.05, confidence=0.95)
    figures = re.search(r"about ([\d,]+) rows.* and ([\d,]+) to leave", str(caught[0].message))
    least, ample = (int(figure.replace(",", "")) for figure in figures.groups())
    assert least == pytest.approx((1.96 / 0.05) ** 2, rel=0.05)  # two halves at a rate of 1/2
    model = fit(S.sex, slice(ample), max_gap=0.05, confidence=0.95)
    assert model.gap_ < 0.03
    assert model.score(X_new, y_new) > 0.7


def test_a_gap_that_is_cheap_to_close_is_not_put_down_to_noise(data_dir):
    train = splits.mortgages(data_dir, 0).train
    s = train.s.to_numpy() == "Black or African American"  # few, and hard to tell from X
    model = FairClassifier(0.02).fit(train.X, train.y, sensitive_features=s)
    standard_error = 0.5 / np.sqrt(s.sum())
    assert model.gap_ < 0.02 + standard_error / 2


def test_a_gap_that_is_dear_to_close_and_may_be_noise_is_reported():
    rng = np.random.default_rng(3)
    s = rng.random(18_000) < 0.07
    features = rng.normal(size=(len(s), 4)) - 0.2 * s[:, None] * [1, 1, 0, 0]
    outcome = 2 * features[:, 0] + rng.logistic(size=len(s)) > 0
    with pytest.warns(InvarepWarning, match="too few rows to verify max_gap=0.02") as caught:
        model = FairClassifier(0.02, kernel="linear").fit(features, outcome, sensitive_features=s)
    assert f"is {model.gap_:.3f}" in str(caught[0].message)


DECLINED = X[:, 0] + np.random.default_rng(0).normal(size=len(X)) < 0


def fit_to_approved(s, **parameters):
    model = FairClassifier(kernel="linear", allow_missing_target=True, **parameters)
    return model.fit(X, np.where(DECLINED, np.nan, y), sensitive_features=s)


@pytest.mark.parametrize("estimator", [None, LogisticRegression()])
def test_rows_without_an_outcome_count_in_the_budget_and_the_selection_rate(estimator):
    wanted = {"max_gap": 0.05, "selection_rate": 0.4, "estimator": estimator}
    with pytest.warns(InvarepWarning, match=f"{DECLINED.sum():,} training rows have no outcome"):
        model = fit_to_approved(S.sex, **wanted)
    assert list(model.classes_) == [0, 1]
    assert np.ptp(rates(model, "sex")) == pytest.approx(0.05, abs=NOISE)
    assert model.predict(X_new).mean() == pytest.approx(0.4, abs=NOISE / 2)
    assert fit(S.sex, ~DECLINED, **wanted).predict(X_new).mean() < 0.4 - NOISE


def test_under_a_criterion_within_classes_they_count_in_the_selection_rate_alone():
    with pytest.warns(InvarepWarning, match="selection rate alone"):
        model = fit_to_approved(S.sex, criterion="equalized_odds", selection_rate=0.4)
    assert model.predict(X_new).mean() == pytest.approx(0.4, abs=NOISE / 2)


@pytest.mark.parametrize("estimator", [None, LogisticRegression()])
def test_a_group_in_which_nobody_has_an_outcome_is_constrained(estimator):
    def groups(X, S):
        return np.where(X[:, 4] - X[:, 0] > 1.5, "never approved", S.sex)

    model = FairClassifier(min_ratio=0.8, kernel="linear", estimator=estimator)
    outcomes = np.where(groups(X, S) == "never approved", np.nan, y)
    with pytest.warns(InvarepWarning, match="have no outcome"):
        model.set_params(allow_missing_target=True).fit(
            X, outcomes, sensitive_features=groups(X, S)
        )
    fair, free = (
        pd.Series(selected).groupby(groups(X_new, S_new)).mean()
        for selected in (model.predict(X_new), model.predict_outcome_proba(X_new)[:, 1] > 0.5)
    )
    assert fair.min() - 0.8 * fair.max() == pytest.approx(0, abs=NOISE)
    assert free.min() < 0.5 * free.max()
    assert model.score(X_new, y_new) > 0.7


def test_within_classes_such_a_group_is_named():
    groups = np.where(DECLINED & (X[:, 4] > 1), "never approved", S.sex)
    with pytest.warns(InvarepWarning, match="No row of 'never approved'"):
        fit_to_approved(groups, criterion="equalized_odds")


@pytest.mark.parametrize("intersections", [True, False])
@pytest.mark.parametrize("other", [S.band, pd.Series(X[:, 3])], ids=["groups", "numbers"])
def test_a_row_that_lacks_one_attribute_counts_for_the_others(other, intersections):
    lacks = (S.sex == "f") & (X[:, 0] < -0.5)  # those who fare worst
    s = pd.DataFrame({"sex": S.sex, "other": other.mask(lacks)})
    with warnings.catch_warnings(action="ignore", category=InvarepWarning):
        counted, dropped = (
            fit(s, rows, max_gap=0.05, intersections=intersections)
            for rows in (slice(None), ~lacks)
        )
    assert np.ptp(rates(counted, "sex")) < 0.05 + NOISE < np.ptp(rates(dropped, "sex"))


def test_a_group_is_constrained_by_itself_where_its_intersections_are_too_small():
    def attributes(X):
        is_rare = X[:, 0] + X[:, 2] / 2 < -1.9
        return pd.DataFrame(
            {"rare": is_rare, "ward": (1000 * X[:, 4] % 20).astype(int).astype(str)}
        )

    with pytest.warns(InvarepWarning) as caught:
        model = fit(attributes(X), max_gap=0.1, min_group_size=60)
    assert "count for each attribute by itself" in str(caught[0].message)
    own = pd.Series(model.predict(X_new)).groupby(attributes(X_new).rare).mean()
    assert np.ptp(own) < 0.1 + 3 * 0.5 / attributes(X).rare.sum() ** 0.5


def test_a_budget_with_nothing_to_compare_stops():
    with pytest.raises(InputError, match="constrain nothing"):
        fit(S.sex.where(S.sex == "f"))
