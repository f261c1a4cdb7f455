"""What a frontier says, on rows that were made so that the right sentence is known."""

import numpy as np
import pytest

from invarep import ConceptEraser, FairClassifier, trace_frontier

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")

N = 5000
RNG = np.random.default_rng(0)
B = RNG.random(N) < 0.5
S = np.where(B, "b", "a")
MERIT, OTHER, NOISE = RNG.normal(size=(3, N))
X = np.c_[MERIT + B, OTHER, B + 0.1 * NOISE]


def traced(y, estimator=None, X=X, **options):
    estimator = (estimator or FairClassifier()).set_params(kernel="linear")
    return trace_frontier(estimator, X, y, **{"sensitive_features": S, "n_points": 3} | options)


def said(frontier):
    return " ".join(frontier.to_dict()["findings"])


@pytest.mark.parametrize(("share_of_b", "levels_down"), [(0.02, True), (0.5, False)])
def test_lowering_one_group_and_lifting_none_is_said(share_of_b, levels_down):
    """A small group is cheaper to move than a large one."""
    b = np.random.default_rng(1).random(N) < share_of_b
    s, x = np.where(b, "b", "a"), np.c_[MERIT + 1.5 * b, b]
    frontier = traced(x[:, 0] > 0, X=x, sensitive_features=s)
    assert ("levelling down: it lowers “b”" in said(frontier)) == levels_down


@pytest.mark.parametrize("favorable", [None, "rare"])
def test_with_several_classes_it_speaks_of_the_one_that_makes_the_gap(favorable):
    y = np.select([OTHER > 2.4, X[:, 0] > 0.8, OTHER > 0], ["rare", "high", "left"], "right")
    frontier = traced(y, FairClassifier(favorable_label=favorable))
    before, after = (
        point.audit.tables[0].groups[0].class_rates[0]
        for point in (frontier.points[0], frontier.points[frontier.to_dict()["chosen"]])
    )
    assert f"“high” goes from {before:.1%} to {after:.1%} for “a”" in said(frontier)
    assert "levelling down" not in said(frontier)
    assert "makes any gap small" not in said(frontier)
    assert frontier.to_frame()["rate_of_high[sensitive_features: a]"][0] == before


def test_with_no_favourable_class_it_speaks_of_classes_and_says_how_to_get_ratios():
    y, old = np.where(X[:, 0] > 0.5, "north", "south"), X[:, 0] + NOISE
    frontier = traced(y, compare={"old": old})
    point, (verdict,) = frontier.points[-1], frontier.verdicts
    assert (point.ratio, point.bad_rate, point.swaps, verdict.selection_rate) == (
        None,
        None,
        (),
        None,
    )
    assert not {"selects", "selected", "favourable", "ratio"} & set(said(frontier).split())
    assert "is read as predicting 'south'" in repr(frontier)
    assert "favorable_label" in repr(frontier)


def test_a_rule_that_is_nearly_constant_is_called_so():
    frontier = traced(B, X=X[:, 2:])
    assert "of the rows, which makes any gap small" in said(frontier)
    assert "set selection_rate" in said(frontier)


@pytest.mark.parametrize("dial", [{"max_gap": 0.05}, {"min_ratio": 0.9}])
@pytest.mark.parametrize("drift", [0, 1.5])
def test_a_budget_that_the_test_rows_refute_is_said_to_be_missed(dial, drift):
    latest = np.arange(N) >= 4000
    x = X + np.outer(drift * (latest & B), [1, 0, 0])
    frontier = traced(x[:, 0] + NOISE > 0.5, FairClassifier(**dial), x, test_rows=latest)
    assert ("misses its budget" in said(frontier)) == bool(drift)


def test_a_group_that_makes_the_gap_noisy_is_named():
    s = np.where(np.arange(N) < 100, "few", S)
    assert "in the gap, “few”, has only 2" in said(traced(X[:, 0] > 0.5, sensitive_features=s))


def test_of_groups_of_one_size_none_is_blamed():
    text = said(traced(X[:1000, 0] > 0.5, X=X[:1000], sensitive_features=S[:1000]))
    assert "Chance alone" in text
    assert "has only" not in text


def test_where_no_intersection_is_large_enough_it_speaks_of_the_attribute():
    s = {name: RNG.choice(list("abcdefghijkl"), N) for name in ("town", "trade")}
    text = said(traced(X[:, 0] > 0.5, sensitive_features={"side": S} | s))
    assert "By side, the share given “True” goes from" in text
    assert "Chance alone" in text


def test_what_is_printed_holds_the_chosen_points_caveats():
    frontier = traced(B, X=X[:, 2:])
    note, *_ = frontier.points[frontier.to_dict()["chosen"]].notes
    assert note in repr(frontier)
    assert note[:30] in frontier._repr_html_()


def test_a_figure_that_rests_on_some_outcomes_says_so():
    y, eraser = np.where(OTHER > 0, MERIT, np.nan)[:600], ConceptEraser()
    frontier = traced(y, eraser, X[:600], sensitive_features=S[:600], n_points=2)
    assert "on the erased ones that have an outcome" in said(frontier)


def test_warnings_and_tables_cut_a_number_at_the_same_places():
    age = MERIT.round(2) * 10 + 40
    y = (X[:, 1] > 0) & ((age < 49) | (np.arange(N) % 20 == 0))  # hardly any of the oldest fifth
    with pytest.warns(match="in class True") as caught:
        frontier = traced(y, FairClassifier(criterion="equalized_odds"), sensitive_features=age)
    oldest = frontier.points[0].audit.tables[0].groups[-1].name
    assert any(f"{oldest} in class True" in str(warning.message) for warning in caught)


def test_it_prints_its_findings_and_then_a_short_table():
    frontier = traced(X[:, 0] > 0.5, compare={"old": X[:, 0] + NOISE > 0.5}, n_points=25)
    lines = repr(frontier).splitlines()
    assert lines[2] == frontier.to_dict()["findings"][0]
    assert len(lines) < 25
    assert [line.split()[0] for line in lines if line.startswith("*")] == ["*0.02"]
    assert f"{frontier.verdicts[0].compared.utility:.3f} [" in lines[-2]
