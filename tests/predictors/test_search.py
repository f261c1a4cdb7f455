"""The classifier's rule where rows are tied, beside every rule that keeps the order of merit."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from invarep import FairClassifier, InputError, InvarepWarning, load, save, trace_frontier
from tests.samples import rate_gap

N_GRADES = 6


def graded(seed, n_groups=3, n=30_000):
    """A risk grade and the group are all that is known of an applicant."""
    rng = np.random.default_rng(seed)
    group = rng.integers(n_groups, size=n)
    merit = rng.normal(size=n) - rng.uniform(0.4, 0.7) * group
    grade = np.digitize(merit, np.quantile(merit, np.sort(rng.uniform(0.1, 0.9, N_GRADES - 1))))
    p = pd.Series(expit(2 * merit + 1)).groupby(grade).transform("mean").to_numpy()
    return pd.DataFrame({"p": p, "group": group.astype(str)}), rng.random(n) < p, group, grade


def fit(X, y, s, *budget, **parameters):
    with warnings.catch_warnings(action="ignore", category=InvarepWarning):
        model = FairClassifier(*budget, n_features=32, **parameters)
        return model.fit(X, y, sensitive_features=s)


def inversions(approved, grade, group):
    lowest = pd.Series(grade).where(approved).groupby(group).transform("min")
    return np.count_nonzero(~approved & (grade > lowest))


@pytest.mark.parametrize("seed", range(6))
def test_it_is_as_good_as_trying_every_cutoff_for_every_group(seed):
    (X, y, group, grade), gap = graded(seed), 0.1
    p = X.p.to_numpy()

    def accuracy(approved):
        return np.mean(np.where(approved, p, 1 - p))

    cutoffs = product(range(N_GRADES + 1), repeat=3)
    every = (grade >= np.array(own)[group] for own in cutoffs)
    best = max(accuracy(rule) for rule in every if rate_gap(rule, group) <= gap)
    approved = fit(X, y, group, gap, base_score="p").predict(X)
    assert rate_gap(approved, group) <= gap + 0.005
    assert accuracy(approved) >= best - 0.001
    assert not inversions(approved, grade, group)


def test_it_finds_the_one_rate_at_which_every_group_has_a_cutoff():
    """The groups' cutoffs are far apart, but for those that select a fifth of each."""
    rng, n_groups = np.random.default_rng(0), 16
    others = np.sort(rng.uniform(0.3, 0.95, (n_groups, 2)))
    shares = np.diff(np.c_[np.full(n_groups, 0.2), others], prepend=0, append=1)
    counts = np.round(3000 * shares).astype(int).ravel()
    group, place = np.divmod(np.repeat(np.arange(counts.size), counts), 4)
    p = np.array([0.9, 0.7, 0.4, 0.1])[place]
    X = pd.DataFrame({"p": p, "group": group.astype(str)})
    approved = fit(X, rng.random(len(p)) < p, group, 0.02, base_score="p").predict(X)
    np.testing.assert_array_equal(approved, place == 0)


@pytest.mark.parametrize("criterion", ["demographic_parity", "equalized_odds", "equal_opportunity"])
@pytest.mark.parametrize("form", ["score", "score alone", "letters", "whole", "fractional"])
def test_no_better_grade_is_declined_where_a_worse_one_is_approved(form, criterion):
    X, y, group, grade = graded(7, n_groups=2, n=8000)
    X, base = {
        "score": (X, "p"),
        "score alone": (X[["p"]], "p"),
        "letters": (X.assign(p=np.array(list("FEDCBA"))[grade]), None),
        "whole": (X.assign(p=grade), None),
        "fractional": (X.assign(p=grade / 7), None),
    }[form]
    approved = fit(X, y, group, 0.03, base_score=base, criterion=criterion).predict(X)
    assert not inversions(approved, grade, group)


def test_a_grade_is_not_skipped_for_the_group_that_crowds_it():
    rng, n = np.random.default_rng(0), 10_000
    grade = rng.integers(5, size=n)
    p = np.array([0.1, 0.2, 0.7, 0.75, 0.9])[grade]
    group = rng.random(n) < np.where(grade == 3, 0.95, 0.3)
    group[grade == 0] = rng.random(np.sum(grade == 0)) < 0.1
    assert rate_gap(np.isin(grade, [2, 4]), group) < 0.2 < rate_gap(grade >= 2, group)
    model = fit(p[:, None], rng.random(n) < p, group, 0.2, base_score=0)
    assert not inversions(model.predict(p[:, None]), grade, np.zeros(n))
    assert 0 < model.gap_ < 0.2


def test_it_says_what_the_ties_cost():
    X, y, group, _ = graded(1)
    with pytest.warns(InvarepWarning) as caught:
        model = FairClassifier(0.02, base_score="p").fit(X, y, sensitive_features=group)
    assert any(f"its gap is {model.gap_:.3f}. The ties cost" in str(w.message) for w in caught)


def test_the_other_rows_make_up_for_a_large_kind_on_the_boundary():
    """Two in five of one group have no file, and so one score."""
    rng, n = np.random.default_rng(0), 20_000
    group = rng.integers(2, size=n)
    p = np.where((group == 1) & (rng.random(n) < 0.4), 0.4, expit(rng.normal(0.7 - group, 1.5)))
    X = pd.DataFrame({"p": p, "group": group})
    approved = fit(X, rng.random(n) < p, group, 0.02, base_score="p").predict(X)

    def best_with(cutoff):
        theirs = (p > cutoff) & (group == 1)
        own = np.quantile(p[group == 0], np.clip(1 - theirs[group == 1].mean() - 0.02, 0, 1))
        return np.mean(np.where(theirs | ((p > own) & (group == 0)), p, 1 - p))

    assert rate_gap(approved, group) < 0.025
    assert np.mean(np.where(approved, p, 1 - p)) > max(map(best_with, [0.399, 0.401])) - 0.003


def test_kinds_are_decided_alike_in_any_batch_and_from_a_file(tmp_path):
    X, y, group, _ = graded(2)
    model = fit(X, y, group, 0.1)
    save(model, tmp_path / "model")
    decided, loaded = model.predict(X), load(tmp_path / "model")
    assert rate_gap(decided, group) == pytest.approx(model.gap_)
    np.testing.assert_array_equal(
        [loaded.predict(X[i : i + 1])[0] for i in range(50)], decided[:50]
    )


def two_kinds():
    """A third of the rows are of the better kind, and nearly all of those are in one group."""
    rng, n = np.random.default_rng(0), 3000
    better = np.arange(n) % 3 == 0
    return better[:, None] * 1.0, rng.random(n) < 0.3 + 0.4 * better, better ^ (rng.random(n) < 0.2)


def test_a_budget_and_a_selection_rate_that_conflict_stop_a_fit():
    with pytest.raises(InputError, match=r"max_gap=0.1 and selection_rate=0.333 conflict"):
        fit(*two_kinds(), 0.1, selection_rate=0.333)
    assert fit(*two_kinds(), 0.9, selection_rate=0.333).gap_ > 0.5


def test_they_end_a_frontier():
    X, y, group, grade = graded(3, n=6000)
    rate = round(np.mean(grade >= 3), 2)
    model = FairClassifier(base_score="p", selection_rate=rate)
    with warnings.catch_warnings(action="ignore", category=InvarepWarning):
        frontier = trace_frontier(model, X[["p"]], y, sensitive_features=group, n_points=5)
    assert len(frontier.points) < 5
    assert "conflict" in str(frontier)


@pytest.mark.parametrize("gap", [None, 0.1])
def test_a_selection_rate_that_ties_put_out_of_reach_stops_a_fit(gap):
    with pytest.raises(InputError, match=r"selection_rate=0.45 cannot be met.*0.333"):
        fit(*two_kinds(), gap, selection_rate=0.45)
