import numpy as np
import polars as pl
import pytest

from invarep import FairClassifier, InputError, audit, criteria, trace_frontier
from invarep.cli.app import run
from invarep.criteria import Criterion, favorable_class
from tests.samples import biased, rate_gap

X, y, s = biased(8_000)
X_new, y_new, s_new = biased(20_000, seed=1)
NOISE = 3 * 0.5 * np.sqrt(1 / 1_400 + 1 / 2_600 + 1 / 3_500 + 1 / 6_500)
"""Three standard errors of a gap among the negatives, from the training and the new rows."""


@pytest.fixture
def name(monkeypatch):
    """Equal false-positive rates: a criterion of which no other line of code knows."""
    criterion = Criterion(
        "predictive_equality",
        "in how often they are given the favourable outcome, among rows that do not have it",
        within=np.logical_not,
        compares=favorable_class,
    )
    monkeypatch.setitem(criteria.CRITERIA, criterion.name, criterion)
    return criterion.name


def gap_among_negatives(predicted):
    return rate_gap(predicted[y_new == 0], s_new[y_new == 0])


def test_an_unknown_criterion_is_refused():
    with pytest.raises(InputError, match="criterion"):
        FairClassifier(criterion="predictive_equality").fit(X, y, sensitive_features=s)


def test_a_new_criterion_is_fitted(name):
    models = (FairClassifier(gap, criterion=name, kernel="linear") for gap in (None, 0.01))
    free, fair = (model.fit(X, y, sensitive_features=s).predict(X_new) for model in models)
    assert gap_among_negatives(fair) < 0.01 + NOISE < gap_among_negatives(free)
    assert rate_gap(fair, s_new) > 0.01 + NOISE


def test_a_new_criterion_is_audited(name):
    predicted = (X_new[:, 0] > 0).astype(int)
    found = audit(y_new, predicted, sensitive_features=s_new)
    assert found.gaps[name].value == pytest.approx(gap_among_negatives(predicted))


def test_a_new_criterion_has_a_frontier(name):
    model = FairClassifier(criterion=name, kernel="linear")
    frontier = trace_frontier(model, X, y, sensitive_features=s)
    assert gap_among_negatives(frontier.best(max_gap=0.02).predict(X_new)) < 0.02 + NOISE


def test_a_new_criterion_is_reported_by_the_command(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(X).with_columns(y=y, s=s).head(2_000).write_csv("rows.csv")
    line = f"frontier rows.csv --target y --sensitive s --criterion {name} --out ."
    assert run(line.split()) == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "predictive equality" in page
    assert criteria.CRITERIA[name].meaning in page
