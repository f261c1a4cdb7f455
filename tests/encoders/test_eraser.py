import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.linalg
import scipy.stats
import sklearn
from safetensors.numpy import load_file
from sklearn.datasets import make_circles
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.transport import gaussians, move
from invarep import ConceptEraser, InputError, InvarepWarning, load, save
from tests.estimators.test_scikit_learn import groups_for
from tests.samples import checkerboard

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")


def transport(X, s, y=None, *, sample_weight=None, subjects=None, tau=1, **parameters):
    """The eraser at a given point, by default the full transport."""
    given = {"sample_weight": sample_weight, "subjects": subjects}
    return ConceptEraser(tau, **parameters).fit(X, y, sensitive_features=s, **given)


def variance_kept(X, Z):
    return 1 - move(X, Z) / X.var(axis=0).sum()


def readable(Z, s, probe=None):
    """A probe's accuracy, by default the best one for Gaussian groups."""
    return cross_val_score(
        probe or QuadraticDiscriminantAnalysis(reg_param=1e-3), Z, s, cv=2
    ).mean()


@pytest.mark.parametrize(("apart", "given"), [(8, False), (1, True)])
def test_gaussian_groups_meet_at_the_cost_of_optimal_transport(apart, given):
    new, s, cost = gaussians(8000, 2, apart=apart)
    found = []
    for n in (150, 20_000):
        eraser = transport(*gaussians(n, 1, apart=apart)[:2])
        Z = eraser.transform(new, sensitive_features=s if given else None)
        found.append(readable(Z, s))
    assert readable(new, s) > 0.7
    assert found[0] > 0.55
    assert found[1] < 0.5 + 3 * 0.5 / 8000**0.5 + 0.005  # the fit's own error is about 0.005
    assert move(new, Z) == pytest.approx(cost, rel=0.03)


@pytest.mark.parametrize(
    "make",
    [
        lambda rng, s: rng.normal(size=(len(s), 8)) + 0.4 * s[:, None],
        lambda rng, s: rng.normal(size=(len(s), 40)) * (1 + 0.15 * s[:, None]),
        lambda rng, s: rng.normal(size=(len(s), 6)) * (1 + 0.6 * s[:, None]),
    ],
    ids=["mean", "spread in many columns", "spread in few"],
)
def test_groups_that_overlap_are_hidden_without_being_given(make):
    rng = np.random.default_rng(0)
    s = rng.integers(0, 2, 14_000)
    X = make(rng, s)
    Z = transport(X[:10_000], s[:10_000]).transform(X[10_000:])
    assert readable(X[10_000:], s[10_000:]) > 0.65
    assert readable(Z, s[10_000:]) < 0.55
    assert variance_kept(X[10_000:], Z) > 0.75


@pytest.mark.parametrize(
    ("X", "s"),
    [make_circles(6000, noise=0.08, factor=0.5, random_state=0), checkerboard(6000)],
    ids=["rings", "checkerboard"],
)
def test_groups_that_are_not_gaussian_are_matched_locally(X, s):
    Z, probe = transport(X[:4000], s[:4000]).transform(X[4000:]), KNeighborsClassifier(15)
    assert readable(X[4000:], s[4000:], probe) > 0.85
    assert readable(Z, s[4000:], probe) < 0.58


@pytest.mark.parametrize(("n", "d", "groups"), [(2000, 4, 2), (600, 200, 3), (3000, 30, 12)])
def test_an_independent_attribute_moves_the_rows_hardly_at_all(n, d, groups):
    rng = np.random.default_rng(n)
    X = rng.standard_t(6, size=(2 * n, d)) @ rng.normal(size=(d, d))
    eraser = transport(X[:n], rng.integers(0, groups, n))
    assert variance_kept(X[n:], eraser.transform(X[n:])) > 0.98


def test_a_shift_of_the_mean_alone_leaves_no_mark_on_the_covariances():
    rng = np.random.default_rng(0)
    s = rng.integers(0, 2, 3000)
    X = rng.normal(size=(3000, 150)) + s[:, None]
    Z = transport(X[:600], s[:600]).transform(X[600:])
    assert np.var(Z - X[600:] + s[600:, None], axis=0).mean() < 0.02


@pytest.mark.parametrize("settings", [{"kernel": "linear"}, {"tau": 0.5}])
@pytest.mark.parametrize("continuous", [False, True])
def test_the_linear_erasure_is_concept_erasures(settings, continuous):
    torch, peer = pytest.importorskip("torch"), pytest.importorskip("concept_erasure")
    rng = np.random.default_rng(0)
    s = rng.normal(size=300) if continuous else rng.integers(0, 3, 300)
    concept = s[:, None] if continuous else np.eye(3)[s]
    X = rng.normal(size=(300, 12)) @ rng.normal(size=(12, 12)) + 5
    X += concept @ rng.normal(size=(concept.shape[1], 12))
    theirs = peer.LeaceEraser.fit(torch.tensor(X), torch.tensor(concept))(torch.tensor(X))
    np.testing.assert_allclose(transport(X, s, **settings).transform(X), theirs, atol=1e-9)


def test_tau_runs_from_the_identity_in_straight_lines():
    X, s, _ = gaussians(500, 1)
    at = {tau: transport(X, s, tau=tau).transform(X) for tau in (0, 0.25, 0.5, 0.75, 1)}
    np.testing.assert_array_equal(at[0], X)
    np.testing.assert_allclose(at[0.25], (at[0] + at[0.5]) / 2)
    np.testing.assert_allclose(at[0.75], (at[0.5] + at[1]) / 2)


def test_units_and_origin_do_not_matter():
    X, s, _ = gaussians(600, 1)
    Z = transport(1e-9 * X + 1e-3, s).transform(1e-9 * X + 1e-3)
    np.testing.assert_allclose((Z - 1e-3) * 1e9, transport(X, s).transform(X), atol=1e-4)


def test_columns_of_any_scale_and_constant_ones():
    X, s, _ = gaussians(6000, 1)
    scales = 10.0 ** np.arange(-4, 8, 2)
    X = np.column_stack([X * scales, np.full(6000, 7), s])
    Z = transport(X[:4000], s[:4000]).transform(X[4000:])
    assert readable(Z[:, :6] / scales, s[4000:]) < 0.55
    np.testing.assert_allclose(Z[:, 6], 7, atol=1e-3)
    np.testing.assert_allclose(Z[:, 7], s[:4000].mean(), atol=0.01)


def test_rows_that_lie_in_a_plane_stay_in_it():
    X, s, _ = gaussians(3000, 1)
    X = np.column_stack([X, 5 - X @ np.arange(6)])
    new = 2 * X[:200] - X[200:400]
    eraser = transport(X, s).adapt(new, sensitive_features=[2] * 200)
    Z = eraser.transform(np.vstack([X, new]), sensitive_features=[*s, *[2] * 200])
    np.testing.assert_allclose(Z[:3000] @ [*range(6), 1], 5, atol=1e-4)
    np.testing.assert_allclose(Z[3000:] @ [*range(6), 1], 5, atol=1e-3)


def test_the_linear_erasure_writes_nothing_into_a_blank_column():
    X, s, _ = gaussians(300, 1)
    X[:, 0] = 0
    assert not transport(X, s + (X[:, 1] > 2), kernel="linear").transform(X)[:, 0].any()


def test_wrong_guesses_leave_no_difference_of_the_means_where_that_is_cheap():
    rng = np.random.default_rng(0)
    s = rng.integers(0, 2, 1000)
    X = rng.normal(size=(1000, 150)) * (1 + 0.1 * s[:, None])
    Z = transport(X, s).transform(X)
    np.testing.assert_allclose(Z[s == 0].mean(axis=0), Z[s == 1].mean(axis=0), atol=1e-5)


def after_relu(n):
    rng = np.random.default_rng(0)
    s = rng.integers(0, 2, n)
    hidden = rng.normal(size=(n, 12)) + 2 * s[:, None]
    return np.maximum(hidden @ rng.normal(size=(12, 24)) - 1, 0), s


def with_dead_units(n):
    X, s, _ = gaussians(n, 1, d=21)
    rng = np.random.default_rng(0)
    dead = np.zeros(n), 1e-30 * rng.normal(size=n), 6e-8 * (rng.random(n) < 0.1)
    return np.column_stack([X[:, :10], *dead, X[:, 10:]]), s


def widest_gap(X, s, given=False):
    """The largest Kolmogorov-Smirnov distance between the groups in a column of new rows."""
    eraser, new = transport(X[:3000], s[:3000]), s[3000:]
    Z = eraser.transform(X[3000:], sensitive_features=new if given else None)
    return scipy.stats.ks_2samp(Z[new == 0], Z[new == 1], method="asymp").statistic.max()


@pytest.mark.parametrize("make", [after_relu, with_dead_units])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("given", [False, True])
def test_no_single_column_keeps_a_mark_of_the_group(make, dtype, given):
    X, s = make(5000)
    assert widest_gap(X.astype(dtype), s, given) < 0.12  # chance, on both sides, reaches 0.1


def test_a_transport_of_the_means_and_covariances_alone_would_leave_one():
    X, s = after_relu(5000)
    white = [scipy.linalg.sqrtm(np.linalg.pinv(np.cov(X[s == g].T))).real for g in (0, 1)]
    Z = [(X[s == g] - X[s == g].mean(axis=0)) @ white[g] for g in (0, 1)]
    assert scipy.stats.ks_2samp(*Z, method="asymp").statistic.max() > 0.12


def test_with_classes_a_confounded_batch_goes_and_the_classes_stay():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 4000)
    batch = np.where(rng.random(4000) < 0.9, y, 1 - y)
    X = rng.normal(size=(4000, 5)) + np.outer(y, [8, 0, 0, 0, 0]) + np.outer(batch, [0, 8, 0, 0, 0])
    within = transport(X, batch, y, criterion="equalized_odds").transform(X)
    across = transport(X, batch).transform(X)
    assert (
        readable(within, y, LogisticRegression())
        > 0.98
        > 0.8
        > readable(across, y, LogisticRegression())
    )
    for label in (0, 1):
        means = [within[(y == label) & (batch == b)].mean(axis=0) for b in (0, 1)]
        np.testing.assert_allclose(*means, atol=0.1)
    with pytest.warns(InvarepWarning, match="confounded.*criterion='equalized_odds'"):
        np.testing.assert_allclose(transport(X, batch, y).transform(X), across, atol=1e-6)


@pytest.mark.parametrize("target", ["classes", "numbers", "constant"])
def test_a_target_changes_nothing_and_is_not_spoken_of_if_it_is_independent(target, recwarn):
    X, s, _ = gaussians(600, 1, d=2)
    y = {"classes": np.arange(600) % 7, "numbers": np.sin(range(600)), "constant": 0 * s}[target]
    np.testing.assert_allclose(
        transport(X, s, y).transform(X), transport(X, s).transform(X), atol=1e-5
    )
    assert not any("confounded" in str(warning.message) for warning in recwarn)


def test_ten_classes_by_ten_groups_of_many_columns_give_a_figure():
    rng = np.random.default_rng(0)
    y, s = rng.integers(0, 10, (2, 2000))
    X = rng.normal(size=(2000, 330)) + rng.normal(size=(10, 330))[y] + rng.normal(size=(10, 330))[s]
    eraser = transport(X.astype("float32"), s, y, criterion="equalized_odds", tau=0.1)
    assert eraser.leakage_.auc > 0.9


@pytest.mark.parametrize("given", [False, True])
def test_a_continuous_attribute_and_its_intersection_with_a_group(given):
    rng = np.random.default_rng(0)
    s = pl.DataFrame({"age": rng.uniform(20, 70, 8000), "sex": rng.choice(["f", "m"], 8000)})
    age, male = (s["age"].to_numpy() - 45) / 15, (s["sex"] == "m").to_numpy()
    X = rng.normal(size=(8000, 20))
    X[:, :3] += 3 * np.column_stack([age, age**2, male])
    eraser = transport(X[:5000], s[:5000])
    Z = eraser.transform(X[5000:], sensitive_features=s[5000:] if given else None)
    for column in (age > 0, np.abs(age) > 0.83, male):
        assert readable(X[5000:], column[5000:]) > 0.85
        assert readable(Z, column[5000:]) < 0.62


def test_weights_decide_where_the_groups_meet():
    X, s, _ = gaussians(1000, 1)
    weights = np.where(s == 1, 9.5, 0.5)
    Z = transport(X, s, sample_weight=weights).transform(X)
    np.testing.assert_allclose(Z[s == 0].mean(axis=0), np.average(X, 0, weights), atol=0.02)


def test_for_the_linear_erasure_counts_are_repeated_rows():
    X, s, _ = gaussians(60, 1)
    counts = np.arange(60) % 4
    weighted = transport(X, s, sample_weight=counts, kernel="linear")
    repeated = transport(X.repeat(counts, axis=0), s.repeat(counts), kernel="linear")
    np.testing.assert_allclose(weighted.transform(X), repeated.transform(X))


def test_a_subjects_rows_are_no_evidence_for_its_group():
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(300), 10)
    X = rng.normal(size=(300, 20))[subjects] + 0.4 * rng.normal(size=(3000, 20))
    s = rng.integers(0, 2, 300)[subjects]
    told, untold = (transport(X, s, subjects=ids) for ids in (subjects, np.arange(3000)))
    assert move(X, told.transform(X)) < move(X, untold.transform(X)) / 4


def test_a_given_point_is_probed_and_warned_of(recwarn):
    X, s, _ = gaussians(6000, 1, d=2, unlike=1)
    assert transport(X, s).leakage_.auc < 0.56
    assert not recwarn
    with pytest.warns(InvarepWarning, match="Probes still read.*leave out kernel='linear'"):
        linear = transport(*checkerboard(1000), kernel="linear")
    assert linear.leakage_.auc > 0.6


def test_a_warning_when_little_of_x_is_left():
    rng = np.random.default_rng(0)
    s = rng.integers(0, 5, 600)
    with pytest.warns(InvarepWarning, match="so many directions.*keeps only 0%"):
        transport(rng.normal(size=(600, 2)) + rng.normal(size=(5, 2))[s], s)


def topics(n, d=150):
    """Three sites of unlike shapes. One strong direction holds the class."""
    rng = np.random.default_rng(0)
    shapes = np.eye(d) + rng.normal(size=(3, d, d)) / d**0.5
    y, s = rng.integers(0, 2, n), rng.integers(0, 3, n)
    X = (
        np.einsum("ni,nij->nj", rng.normal(size=(n, d)), shapes[s]) / 2
        + rng.normal(0, 0.3, (3, d))[s]
    )
    return X + 4 * np.eye(d)[0] * y[:, None], y, s


def svm_auc(Z, s):
    return cross_val_score(SVC(C=3), Z, s == 0, cv=2, scoring="roc_auc").mean()


def test_by_default_directions_go_until_the_budget_is_kept_and_the_cost_is_told_once(recwarn):
    X, y, s = topics(4500)
    eraser = ConceptEraser().fit(X[:1500], sensitive_features=s[:1500])
    (said,) = (str(warning.message) for warning in recwarn)
    Z, rank, looser, share = (
        eraser.transform(X),
        *re.search(r"keeps (\d+) of.*=([\d.]+) it .* (\d+)%\. About", said).groups(),
    )
    assert np.linalg.matrix_rank(Z - Z.mean(axis=0), tol=1e-3) == int(rank)
    assert eraser.leakage_.auc <= 0.55
    assert svm_auc(Z[1500:], s[1500:]) < 0.59
    assert LogisticRegression().fit(X[:1500], y[:1500]).score(Z[1500:], y[1500:]) > 0.95
    assert svm_auc(transport(X[:1500], s[:1500]).transform(X[1500:]), s[1500:]) > 0.59

    wide = ConceptEraser(max_leakage=float(looser)).fit(X[:1500], sensitive_features=s[:1500])
    assert variance_kept(X[1500:], wide.transform(X[1500:])) > int(share) / 100 - 0.03


def test_the_budget_takes_the_least_move_that_keeps_it():
    rng = np.random.default_rng(0)
    s, noise = rng.integers(0, 2, 4000), rng.normal(size=(4000, 3))

    def default(X, **parameters):
        return ConceptEraser(**parameters).fit_transform(X, sensitive_features=s)

    np.testing.assert_array_equal(default(noise), noise)
    np.testing.assert_array_equal(
        default(noise + 0.3 * s[:, None], max_leakage=0.7), noise + 0.3 * s[:, None]
    )
    apart = noise + 9 * s[:, None]  # LEACE hides it too, but flattens a direction
    assert move(apart, default(apart)) < move(apart, default(apart, tau=0.5)) - 0.5


@pytest.mark.parametrize("given", [False, True])
def test_the_budget_holds_whether_or_not_transform_is_told_the_groups(given):
    rng = np.random.default_rng(0)
    s = rng.integers(0, 2, 8000)
    X = rng.normal(size=(8000, 150)) + 0.1 * s[:, None]
    X[:, :75] *= 1 + 0.08 * s[:, None]
    eraser = ConceptEraser().fit(X[:2000], sensitive_features=s[:2000])
    Z = eraser.transform(X[2000:], sensitive_features=s[2000:] if given else None)
    assert readable(X[2000:], s[2000:], LogisticRegression()) > 0.65
    assert svm_auc(Z[:3000], s[2000:5000]) < 0.59


def test_the_errors_in_the_means_count_though_the_held_out_rows_are_too_few_to_show_them():
    rng = np.random.default_rng(0)
    s = np.arange(21_000) % 2
    X = rng.normal(size=(21_000, 100)) + s[:, None]

    def linear_auc(**parameters):
        Z = (
            ConceptEraser(**parameters)
            .fit(X[:1000], sensitive_features=s[:1000])
            .transform(X[1000:])
        )
        return cross_val_score(RidgeClassifier(), Z, s[1000:], cv=2, scoring="roc_auc").mean()

    assert linear_auc() < 0.6 < linear_auc(tau=1)


def test_it_stops_where_any_direction_gives_the_group_away():
    rng = np.random.default_rng(0)
    s = rng.integers(0, 2, 2000)
    flags = rng.random((2000, 6)) < 0.3 + 0.3 * s[:, None]  # a tree can look up each kind of row
    with pytest.raises(InputError, match="Only a constant would keep max_leakage"):
        ConceptEraser().fit(flags, sensitive_features=s)


@pytest.mark.parametrize("n", [200, 400])
@pytest.mark.parametrize("seed", range(3))
def test_it_stops_there_also_where_the_held_out_rows_are_too_few_to_show_it(seed, n):
    rng = np.random.default_rng(seed)
    s = rng.integers(0, 2, n)
    grades = np.round(rng.normal(size=(n, 3)) + s[:, None] * [0.8, 0, 0.3]).clip(-1, 2)
    with pytest.raises(InputError, match="Only a constant"):
        ConceptEraser().fit(grades, sensitive_features=s)


def test_with_too_few_rows_to_tell_it_takes_the_safe_side():
    X, s, _ = gaussians(120, 1, d=20)
    with pytest.warns(InvarepWarning, match="too few to show.*1 of the 20 directions"):
        Z = ConceptEraser().fit_transform(X, sensitive_features=s)
    assert np.linalg.matrix_rank(Z - Z.mean(axis=0), tol=1e-3) == 1


@pytest.mark.parametrize("n", [24, 60, 99])
def test_rows_too_few_to_keep_any_budget_stop_it_unless_a_point_is_given(n):
    rng = np.random.default_rng(0)
    s = np.arange(3000) % 2
    flags = rng.random((3000, 6)) < 0.3 + 0.3 * s[:, None]
    with pytest.raises(InputError, match=f"{n} rows are too few.*max_leakage=0.55.*tau=1"):
        ConceptEraser().fit(flags[:n], sensitive_features=s[:n])
    Z = transport(flags[:n], s[:n]).transform(flags[n:])
    assert readable(Z, s[n:], KNeighborsClassifier(15)) > 0.7


def two_groups(family, n, seed):
    rng = np.random.default_rng(seed)
    s, X = rng.integers(0, 2, n), rng.normal(size=(n, 8))
    centres = 2 * np.random.default_rng(0).normal(size=(2, 3, 8))
    return {
        "shifted": (X + 2 * np.eye(8)[0] * s[:, None], s),
        "scaled": (X * (1 + s[:, None]), s),
        "clumps": (X + centres[s, rng.integers(0, 3, n)], s),
        "rings": make_circles(n, noise=0.08, factor=0.5, random_state=seed),
        "independent": (X, s),
    }[family]


@pytest.mark.parametrize(
    ("family", "n"),
    [("shifted", 160), ("independent", 200), ("scaled", 800), ("clumps", 800), ("rings", 800)],
)
@pytest.mark.parametrize("seed", range(2))
def test_a_small_table_keeps_the_budget_on_new_rows(family, n, seed):
    (X, s), (new, new_s) = two_groups(family, n, seed), two_groups(family, 4000, 9)
    Z = ConceptEraser().fit(X, sensitive_features=s).transform(new)
    assert cross_val_score(KNeighborsClassifier(40), Z, new_s, cv=2, scoring="roc_auc").max() < 0.59


def test_many_rows_do_not_make_up_for_few_subjects():
    (X, s), who = two_groups("shifted", 60, 0), np.repeat(np.arange(60), 30)
    rows = X[who] + 0.3 * np.random.default_rng(0).normal(size=(len(who), 8))
    with pytest.raises(InputError, match=r"1,800 rows, worth 60 independent subjects"):
        ConceptEraser().fit(rows, sensitive_features=s[who], subjects=who)


@pytest.mark.parametrize("family", ["scaled", "clumps", "rings"])
def test_groups_that_differ_in_shape_need_more_rows(family):
    X, s = two_groups(family, 160, 0)
    with pytest.raises(InputError, match=r"160 rows are too few.*more subjects"):
        ConceptEraser().fit(X, sensitive_features=s)


@pytest.mark.parametrize(("family", "n"), [("shifted", 60), ("rings", 200)])
def test_it_counts_subjects_and_not_their_rows(family, n):
    (X, s), subjects = two_groups(family, n, 0), np.arange(n).repeat(5)
    X = X[subjects] + np.random.default_rng(0).normal(0, 0.02, X[subjects].shape)
    with pytest.raises(InputError, match=f"worth {n} independent subjects, are too few"):
        ConceptEraser().fit(X, sensitive_features=s[subjects], subjects=subjects)


@pytest.mark.parametrize("kernel", ["auto", "linear"])
@pytest.mark.parametrize("slip", ["row", "rows", "narrow column", "constant column", "huge"])
def test_wild_rows_are_left_out(kernel, slip):
    X, s, _ = gaussians(1500, 1)
    X = np.column_stack([X * [1, 1, 1, 1, 1, 1e-3], np.ones(1500)])
    place, value = {
        "row": (0, -999),
        "rows": (slice(30), 9999),
        "narrow column": ((0, 5), 2),
        "constant column": ((0, 6), 9999),
        "huge": ((0, 1), 1e300),
    }[slip]
    spoilt = X.copy()
    spoilt[place] = value
    tame = (spoilt == X).all(axis=1)
    with pytest.warns(InvarepWarning, match=f"^{np.sum(~tame)} of the 1,500 rows"):
        Z = transport(spoilt, s, kernel=kernel).transform(X)
    expected = transport(X[tame], s[tame], kernel=kernel).transform(X)
    assert move(Z / X.std(axis=0).clip(1e-3), expected / X.std(axis=0).clip(1e-3)) < 0.01


def test_a_small_group_that_lies_far_out_is_not_wild(recwarn):
    X, s = np.random.default_rng(0).normal(size=(3000, 3)), np.arange(3000) % 50 == 0
    Z = transport(X + 500 * s[:, None], s).transform(X + 500 * s[:, None])
    np.testing.assert_allclose(Z[s].mean(axis=0), Z[~s].mean(axis=0), atol=0.01)
    assert not any("as far from" in str(warning.message) for warning in recwarn)


@pytest.mark.parametrize("kernel", ["auto", "linear"])
def test_a_tiny_group_leaves_no_trace_in_the_file(kernel, tmp_path):
    X, s, _ = gaussians(400, 1)
    names = np.array(["north", "south"], object)[s]
    names[-3:] = "Dr Okafor"
    with pytest.warns(InvarepWarning, match="fewer than 5 rows.*'Dr Okafor'"):
        save(transport(X, names, kernel=kernel), tmp_path / "with")
    save(transport(X[:-3], names[:-3], kernel=kernel), tmp_path / "without")
    assert (tmp_path / "with").read_bytes() == (tmp_path / "without").read_bytes()


def test_nor_is_the_only_row_of_a_group_in_a_class_stored(tmp_path):
    X, s, _ = gaussians(600, 1, d=3)
    y = (np.arange(600) % 2 == 0) & (s == 0)
    y[lone := np.argmax(s)] = True

    def stored(X):
        with pytest.warns(InvarepWarning, match="fewer than 5 rows.*in class True"):
            save(transport(X, s, y, criterion="equalized_odds"), tmp_path / "model")
        arrays = load_file(tmp_path / "model")
        scaling = (arrays[f"model.schema.scaling.{name}"] for name in ("scale", "centre"))
        return arrays["model.chain.gaussian.means"] * next(scaling) + next(scaling)

    assert np.abs(stored(X) - X[lone]).max(axis=1).min() > 0.01
    assert np.abs(stored(X) - X[y & (s == 0)].mean(axis=0)).max(axis=1).min() < 0.01


def test_rows_without_the_attribute_are_left_out_if_allowed_and_guessed_in_transform():
    X, s, _ = gaussians(600, 1, apart=1)
    partly = np.where(np.arange(600) < 400, s, np.nan)
    with pytest.raises(InputError, match="missing"):
        transport(X, partly)
    eraser, expected = (
        transport(X, partly, allow_missing_sensitive=True),
        transport(X[:400], s[:400]),
    )
    Z = eraser.transform(X, sensitive_features=partly)
    np.testing.assert_allclose(Z[:400], expected.transform(X[:400], sensitive_features=s[:400]))
    np.testing.assert_allclose(Z[400:], expected.transform(X[400:]))


def sites(n, gains=1):
    """Three classes at four sites, of which the last is shifted furthest and has these gains."""
    rng = np.random.default_rng(0)
    y, site = rng.integers(0, 3, n), np.arange(n) % 4
    X = rng.normal(size=(n, 8)) + 3 * np.eye(3, 8)[y]
    X[site == 3] *= gains
    return (
        X
        + rng.normal(size=(4, 8))[site] * [0, 0, 0, 3, 3, 3, 3, 3]
        + [4, -3, 0, 0, 0, 0, 0, 0] * (site == 3)[:, None],
        y,
        site,
    )


@pytest.mark.parametrize(
    ("parameters", "gains"),
    [
        ({"kernel": "linear"}, 1),
        ({}, 1),
        ({}, [3, 0.3, 1, 2, 1, 1, 1, 1]),
        ({"criterion": "equalized_odds"}, 2),
    ],
)
def test_a_new_site_joins_from_unlabelled_rows(parameters, gains, tmp_path):
    X, y, site = sites(6000, gains)
    old, new = site < 3, np.flatnonzero(site == 3)
    eraser = ConceptEraser(**parameters).fit(X[old], y[old], sensitive_features=site[old])
    with pytest.raises(InputError, match=r"does not know: 3.*adapt"):
        eraser.transform(X, sensitive_features=site)
    save(eraser.adapt(X[:800], sensitive_features=site[:800]), tmp_path / "model")
    wider = load(tmp_path / "model")

    Z = wider.transform(X, sensitive_features=site)
    np.testing.assert_array_equal(
        *(e.transform(X[old], sensitive_features=site[old]) for e in (wider, eraser))
    )
    with pytest.warns(InvarepWarning, match="never guessed"):
        np.testing.assert_array_equal(wider.transform(X[old]), eraser.transform(X[old]))
    head = LogisticRegression().fit(Z[old], y[old])
    at_home = head.score(Z[old], y[old])
    assert head.score(Z[new], y[new]) > at_home - 0.025
    assert head.score(eraser.transform(X[new]), y[new]) < at_home - 0.1
    assert readable(Z[site > 1], site[site > 1]) < 0.6


def test_within_classes_a_new_site_keeps_its_own_mix_of_them():
    X, y, site = sites(6000)
    old, new = site < 3, (site == 3) & ((y == 0) | (np.arange(6000) % 5 == 0))
    accuracies = []
    for criterion in ("equalized_odds", "demographic_parity"):
        eraser = transport(X[old], site[old], y[old], criterion=criterion)
        Z = eraser.adapt(X[new], sensitive_features=site[new]).transform(X, sensitive_features=site)
        accuracies.append(LogisticRegression().fit(Z[old], y[old]).score(Z[new], y[new]))
    assert accuracies[0] > 0.94 > accuracies[1]


def test_adapt_can_be_repeated_leaves_out_wild_rows_and_refuses_too_few():
    X, _, site = sites(2000)
    eraser = transport(X[site < 2], site[site < 2])
    once = eraser.adapt(X, sensitive_features=site)
    twice = eraser.adapt(X[site < 3], sensitive_features=site[site < 3])
    twice = twice.adapt(np.vstack([X, 1e6 * X[:1]]), sensitive_features=[*site, 3])
    np.testing.assert_allclose(
        *(e.transform(X, sensitive_features=site) for e in (once, twice)), atol=1e-5
    )
    with pytest.raises(InputError, match="has 3 rows, too few"):
        eraser.adapt(X[:12], sensitive_features=site[:12])
    with pytest.raises(InputError, match="holds no groups"):
        transport(X, X[:, 0], kernel="linear").adapt(X, sensitive_features=X[:, 0])


def test_adapt_says_when_its_rows_are_too_few_for_the_budget():
    X, _, site = sites(4000)
    eraser = ConceptEraser().fit(X[site < 3], sensitive_features=site[site < 3])
    with pytest.warns(InvarepWarning, match="From 10 rows.*max_leakage=0.55"):
        eraser.adapt(X[:40], sensitive_features=site[:40])


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"criterion": "equalized_odds"}, lambda s: s, "nothing to erase within"),
        ({"criterion": "equalized_odds"}, lambda s: None, "needs class labels"),
        ({"criterion": "auto"}, lambda s: s, "criterion cannot be 'auto'"),
        ({"max_leakage": 0.05}, lambda s: None, "from 0.5"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(parameters, y, message):
    X, s, _ = gaussians(100, 1)
    with pytest.raises(InputError, match=message):
        ConceptEraser(**parameters).fit(X, y(s), sensitive_features=s)


def test_the_model_file_keeps_everything(tmp_path):
    X, s = checkerboard(600)
    s = pl.DataFrame({"type": X[:, 0] + s, "site": s.astype(str)})
    eraser = ConceptEraser(0.9).fit(X, sensitive_features=s)
    save(eraser, tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(eraser))):
        assert (copy.get_params(), copy.leakage_) == (eraser.get_params(), eraser.leakage_)
        for given in (None, s):
            expected = eraser.transform(X, sensitive_features=given)
            np.testing.assert_array_equal(copy.transform(X, sensitive_features=given), expected)


@pytest.mark.parametrize("routing", [False, True])
def test_in_a_pipeline_with_frames(routing):
    X, s, _ = gaussians(200, 1, d=2)
    frame, y = pd.DataFrame(X, columns=["b", "a"], dtype="float32"), X[:, 0] > X[:, 1]
    pipeline = make_pipeline(ConceptEraser(1), LogisticRegression()).set_output(transform="pandas")
    with sklearn.config_context(enable_metadata_routing=routing):
        name = "sensitive_features" if routing else "concepteraser__sensitive_features"
        assert pipeline.fit(frame, y, **{name: s}).score(frame, y) > 0.8
    Z = pipeline[0].transform(frame[["a", "b"]])
    assert (list(Z.columns), Z["a"].dtype) == (["b", "a"], np.float32)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ({"a": [1.0, 2, 3, 4], "job": list("abab")}, "'job' hold categories.*InvariantEncoder"),
        ({"a": [1.0, 2, None, 4]}, "missing.*'a'.*InvariantEncoder"),
        ({"a": [1.0, 2, np.inf, 4]}, "infinity"),
    ],
)
def test_what_cannot_be_moved_is_refused(X, message):
    with pytest.raises(InputError, match=message):
        ConceptEraser().fit(pl.concat([pl.DataFrame(X)] * 3), sensitive_features=[0, 1] * 6)


def test_transform_refuses_blanks_and_groups_that_it_does_not_know():
    X, s, _ = gaussians(200, 1)
    eraser = transport(X, s)
    for rows, given, message in [
        (X * np.nan, None, "missing"),
        (X, s + 1, "does not know: 2"),
        (X, s[1:], "numbers of rows differ"),
        (X, np.column_stack([s, s]), "Pass the same ones"),
    ]:
        with pytest.raises(InputError, match=message):
            eraser.transform(rows, sensitive_features=given)


def test_too_many_columns_times_groups_are_refused_but_not_for_the_linear_erasure():
    X, s = np.random.default_rng(0).normal(size=(1000, 330)), np.arange(1000) % 200
    with pytest.raises(InputError, match=r"330 columns and 200 groups.*kernel='linear'"):
        ConceptEraser().fit(X, sensitive_features=s.astype(str))
    Z = transport(X, s.astype(str), kernel="linear").transform(X)
    np.testing.assert_allclose(
        Z.reshape(5, 200, -1).mean(axis=0), np.tile(X.mean(axis=0), (200, 1)), atol=1e-8
    )


class Checked(ConceptEraser):
    """The checks cannot pass `sensitive_features`, so it is made up, in groups of like size."""

    def fit(self, X, y=None, sample_weight=None):
        s = groups_for(X)
        if len(s) == 12:  # those groups have 8 and 4 rows
            s = np.arange(12) % 2
        return super().fit(X, y, sensitive_features=s, sample_weight=sample_weight)


def expected_failures(eraser):
    return {
        "check_sample_weight_equivalence_on_sparse_data": "Sparse input is refused.",
        "check_sample_weight_equivalence_on_dense_data": "Its 9 rows are too few for two groups.",
    }


# The checks have too few rows for a budget.
@parametrize_with_checks(
    [Checked(tau=1), Checked(kernel="linear")], expected_failed_checks=expected_failures
)
def test_estimator_checks(estimator, check):
    check(estimator)
