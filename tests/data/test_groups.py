import numpy as np
import pandas as pd
import pytest

from invarep import FairClassifier, InputError, KernelEncoder, audit, load, save, trace_frontier
from invarep.metrics import demographic_parity_gap, equal_opportunity_gap
from tests.samples import biased

X, y, s = biased(600)


def target(bad, good, name="outcome"):
    return pd.Series([[bad, good][k] for k in y], name=name)


def fitted(y, **parameters):
    return FairClassifier(kernel="linear", **parameters).fit(X, y, sensitive_features=s)


@pytest.mark.parametrize(
    ("bad", "good", "name"),
    [
        (0, 1, "outcome"),
        (-1.0, 1.0, "badge"),
        (False, True, "latest_offer"),
        ("N", "Y", "Loan_Status"),
        ("no", "Yes", "y"),
        ("Rejected", "Accepted", "decision"),
        ("not hired", "hired", "stage"),
        ("Waitlisted", "GRANTED", "fraud_review"),
        ("Charged Off", "Fully Paid", "status"),
        ("bad", "good", "risk"),
    ],
)
def test_a_plainly_good_class_is_favourable_wherever_it_sorts(bad, good, name):
    model = fitted(target(bad, good, name), min_ratio=0.9)
    rates = pd.Series(model.predict(X) == good).groupby(s).mean()
    assert model.favorable_label_ == good
    assert model.ratio_ == pytest.approx(rates.min() / rates.max(), abs=0.05)


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        (0, 1, "IsFraud"),
        (False, True, "two_year_recid"),
        ("No", "Yes", "Churn"),
        (0, 1, "not_approved"),
        (1, 2, "class"),
        ("Interview", "Pass", "stage"),
        ("hired", "promoted", "fate"),
        ("<=50K", ">50K", "income"),
    ],
)
def test_no_other_class_is_presumed_favourable(first, second, name, tmp_path):
    save(fitted(target(first, second, name)), tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.favorable_label_ is None
    assert np.isnan(model.ratio_)
    np.testing.assert_array_equal(model.predict(X) == second, fitted(y).predict(X))


@pytest.mark.parametrize(
    "asked",
    [
        {"min_ratio": 0.8},
        {"selection_rate": 0.3},
        {"reference_group": 1},
        {"criterion": "equal_opportunity"},
    ],
    ids=lambda asked: next(iter(asked)),
)
def test_what_needs_the_favourable_class_asks_for_it(asked):
    with pytest.raises(InputError, match=f"{next(iter(asked))}.*'east', 'west'.*favorable_label"):
        fitted(target("west", "east"), **asked)
    named = fitted(target("west", "east"), favorable_label="east", **asked)
    assert np.mean((named.predict(X) == "east") == fitted(y, **asked).predict(X)) > 0.98


def test_so_do_an_encoder_and_a_measure_of_equal_opportunity():
    lapsed = target(0, 1, "defaulted")
    with pytest.raises(InputError, match="favorable_label"):
        KernelEncoder(criterion="equal_opportunity").fit(X, lapsed, sensitive_features=s)
    with pytest.raises(InputError, match="favorable_label"):
        equal_opportunity_gap(lapsed, y, sensitive_features=s)
    assert demographic_parity_gap(lapsed, y, sensitive_features=s) > 0.1


@pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
@pytest.mark.parametrize("shift", [-2, 2])
def test_a_fit_its_frontier_and_an_audit_agree_on_those_who_gave_no_answer(shift):
    rng, n = np.random.default_rng(3), 3000
    s = rng.choice(["F", "M", "Not stated"], n, p=[0.4, 0.4, 0.2])
    X = rng.normal(size=(n, 3)) + np.outer(s == "Not stated", [shift, 0, 0])
    y, test = X[:, 0] + X[:, 1] + rng.normal(size=n) > 0, np.arange(n) >= 2000
    frontier = trace_frontier(
        FairClassifier(kernel="linear"), X, y, sensitive_features=s, test_rows=test, n_points=3
    )
    for point in frontier.points[0], frontier.points[-1]:
        predicted = frontier.best(max_gap=point.setting).predict(X[test])
        result = audit(y[test], predicted, sensitive_features=s[test])
        assert result.gap == pytest.approx(np.ptp([predicted[s[test] == g].mean() for g in set(s)]))
        assert (result.gap, result.lowest_ratio.value) == pytest.approx((point.gap, point.ratio))
    assert frontier.points[-1].gap < 0.15 < 0.3 < frontier.points[0].gap
