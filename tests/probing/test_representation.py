"""Rows that belong together: subjects, copies and repeats."""

import numpy as np
import pytest

from invarep import InvarepWarning, InvariantEncoder, leakage

pytestmark = pytest.mark.filterwarnings("error")

N = 1200
rng = np.random.default_rng(0)
S, OTHER = rng.integers(2, size=(2, N))
NOISE = rng.normal(size=N)


def test_a_subject_is_never_on_both_sides():
    subjects = np.arange(N) // 4
    rng, s = np.random.default_rng(0), S[subjects]
    z = rng.normal(size=(N // 4, 8))[subjects] + rng.normal(size=(N, 8)) / 20
    assert leakage(z, sensitive_features=s).auc > 0.8
    found = leakage(z, sensitive_features=s, subjects=subjects, fitted_rows=np.arange(N) % 4 == 0)
    assert found.auc_interval[0] < 0.5 < found.auc_interval[1]
    assert {score.learned_from for score in found.probes} == {"new rows"}


def test_translations_on_both_sides_are_reported_and_not_taken_for_safety():
    sentences, s = np.arange(N) // 2, np.arange(N) % 2
    rng = np.random.default_rng(0)
    z = rng.normal(size=(N // 2, 8))[sentences] + rng.normal(size=(N, 8)) / 20
    with pytest.warns(InvarepWarning, match="far below chance.*subjects"):
        found = leakage(z, sensitive_features=s)
    assert (found.related_rows, found.auc_interval[1]) == (True, 1)
    assert "do not show that the attribute is hidden" in repr(found)
    assert not leakage(z, sensitive_features=s, subjects=sentences).related_rows


@pytest.mark.parametrize("copies", [2, 10, 1 + np.arange(400) % 3], ids=["2", "10", "1 to 3"])
def test_repeated_rows_are_not_recognised(copies):
    rows = np.arange(400).repeat(copies)
    z = np.random.default_rng(0).normal(size=(400, 4))
    assert leakage(z[rows], sensitive_features=S[rows]).auc < 0.56


def test_values_that_recur_among_strangers_are_looked_up():
    rng = np.random.default_rng(0)
    district = rng.integers(300, size=3000)
    assert leakage(rng.normal(size=300)[district], sensitive_features=district % 2).auc > 0.9


@pytest.mark.parametrize(
    "tokens",
    [
        lambda noise, s: noise + 0.25 * s,
        lambda noise, s: noise * (1 + 0.25 * s),
        lambda noise, s: noise + 0.3 * s > 0,
    ],
    ids=["mean", "spread", "codes"],
)
def test_a_subjects_rows_together_give_what_no_row_does(tokens):
    subjects = np.arange(200).repeat(40)
    z = tokens(np.random.default_rng(0).normal(size=len(subjects)), S[subjects])
    options = {"sensitive_features": S[subjects], "max_rows": 1500}
    found = leakage(z, subjects=subjects, **options)
    assert found.auc > 0.78 > 0.62 > leakage(z, **options).auc
    assert found.probes[0].probe.startswith("subject-level")


def test_subjects_whose_rows_all_have_one_code_count_too():
    """One group's subjects keep to a code, and the other's change. No single row shows that."""
    subjects = np.arange(N) // 6
    z = np.where(S[subjects], OTHER[subjects], NOISE > 0)
    assert leakage(z, sensitive_features=S[subjects], subjects=subjects).auc > 0.95


def test_rows_are_not_pooled_by_a_group_that_varies_within_subjects():
    """The mean of a site's few members of a small group would stand out by its noise alone."""
    s = np.arange(N) % 10 == 0
    assert leakage(NOISE, sensitive_features=s, subjects=np.arange(N) // 20).auc < 0.56


def test_rare_values_are_looked_up_if_their_rows_are_no_copies():
    rng = np.random.default_rng(0)
    kind = rng.integers(500, size=N)
    s = (kind + (rng.random(N) < 0.1)) % 2
    assert leakage(rng.normal(size=(500, 5))[kind], sensitive_features=s).auc > 0.75


def test_a_long_table_of_counts_is_read_as_its_people_are():
    rng = np.random.default_rng(0)
    kind = rng.integers(300, size=3000)
    z, s = rng.normal(size=(300, 3)), (kind + (rng.random(3000) < 0.3)) % 2
    cells, counts = np.unique(np.c_[kind, s], axis=0, return_counts=True)
    options = {"sensitive_features": cells[:, 1], "sample_weight": counts, "weight_type": "counts"}
    people = leakage(z[kind], sensitive_features=s).auc
    assert leakage(z[cells[:, 0]], **options).auc > people - 0.02 > 0.6


@pytest.mark.parametrize("shift", [0, 0.5])
@pytest.mark.parametrize("numeric", [False, True])
def test_a_difference_in_rows_per_subject_is_no_leak_and_hides_none(numeric, shift):
    rng = np.random.default_rng(0)
    subjects = np.arange(300).repeat(rng.poisson(np.where(S[:300], 40, 12)))
    z = rng.normal(size=(len(subjects), 2)) + shift * S[subjects, None]
    s = (S + numeric * NOISE / 10)[subjects]
    found = leakage(z, sensitive_features=s, subjects=subjects, max_rows=1500)
    assert found.auc > 0.8 if shift else found.auc < 0.56


@pytest.mark.parametrize(
    "repeat",
    [
        lambda rng: np.arange(N).repeat(10),
        lambda rng: rng.permutation(np.tile(np.arange(N), 4)),
        lambda rng: np.arange(N).repeat(rng.geometric(0.1, N)),
    ],
    ids=["in order", "shuffled", "in unequal numbers"],
)
def test_repeats_of_a_few_valued_z_give_no_more_certainty(repeat):
    rng = np.random.default_rng(1)
    z, rows = rng.integers(32, size=N), repeat(rng)
    found = leakage(z[rows], sensitive_features=S[rows])
    told = leakage(z[rows], sensitive_features=S[rows], subjects=rows)
    assert found.certified_gap == pytest.approx(told.certified_gap, abs=0.005)
    assert found.auc_interval[0] < 0.5
    strangers = leakage(z[rows], sensitive_features=S[rows], subjects=np.arange(len(rows)))
    assert strangers.certified_gap < found.certified_gap - 0.03


@pytest.mark.parametrize("keys", [[S], [NOISE], [S, NOISE], [NOISE, S, OTHER]])
def test_sorted_rows_are_no_repeats(keys):
    z, order = np.digitize(NOISE + OTHER, [0, 1]), np.lexsort(keys)
    found, shuffled = (leakage(z[i], sensitive_features=S[i]) for i in (order, slice(None)))
    assert found.certified_gap == pytest.approx(shuffled.certified_gap)


def test_a_table_of_round_counts_is_no_repeat():
    z, s = np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], [3000, 2000, 2000, 3000], axis=1)
    assert leakage(z, sensitive_features=s).certified_gap == pytest.approx(0.2245, abs=1e-4)


def test_a_fit_to_copies_is_not_certified_on_copies():
    rng = np.random.default_rng(0)
    s = rng.integers(2, size=6000)
    X = rng.normal(size=(6000, 2)) + np.outer(s, [0.5, 0])
    y, rows = X.sum(axis=1) > 1 + rng.normal(size=6000), rng.integers(1500, size=6000)
    assert InvariantEncoder().fit(X, y, sensitive_features=s).leakage_.certified_gap < 0.2
    with pytest.warns(InvarepWarning, match="copies"):
        copied = InvariantEncoder().fit(X[rows], y[rows], sensitive_features=s[rows])
    assert copied.leakage_.certified_gap is None
