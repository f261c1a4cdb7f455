import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.linalg
import scipy.stats
import sklearn
from sklearn.datasets import make_circles
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.transport import gaussians, move, unprobed
from invarep import ConceptEraser, InputError, InvarepWarning, load, save
from invarep.data.rows import Batches, Rows
from invarep.estimators.base import fit_source
from invarep.metrics.utility import variance_kept
from tests.estimators.test_scikit_learn import Supplied
from tests.samples import checkerboard

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")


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
        eraser = unprobed(*gaussians(n, 1, apart=apart)[:2])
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
    Z = unprobed(X[:10_000], s[:10_000]).transform(X[10_000:])
    assert readable(X[10_000:], s[10_000:]) > 0.65
    assert readable(Z, s[10_000:]) < 0.55
    assert variance_kept(X[10_000:], Z).value > 0.75


@pytest.mark.parametrize(
    ("X", "s"),
    [make_circles(6000, noise=0.08, factor=0.5, random_state=0), checkerboard(6000)],
    ids=["rings", "checkerboard"],
)
def test_groups_that_are_not_gaussian_are_matched_locally(X, s):
    Z, probe = unprobed(X[:4000], s[:4000]).transform(X[4000:]), KNeighborsClassifier(15)
    assert readable(X[4000:], s[4000:], probe) > 0.85
    assert readable(Z, s[4000:], probe) < 0.58


@pytest.mark.parametrize(("n", "d", "groups"), [(2000, 4, 2), (600, 200, 3), (3000, 30, 12)])
def test_an_independent_attribute_moves_the_rows_hardly_at_all(n, d, groups):
    rng = np.random.default_rng(n)
    X = rng.standard_t(6, size=(2 * n, d)) @ rng.normal(size=(d, d))
    eraser = unprobed(X[:n], rng.integers(0, groups, n))
    assert variance_kept(X[n:], eraser.transform(X[n:])).value > 0.98


def test_a_shift_of_the_mean_alone_leaves_no_mark_on_the_covariances():
    rng = np.random.default_rng(0)
    s = rng.integers(0, 2, 3000)
    X = rng.normal(size=(3000, 150)) + s[:, None]
    Z = unprobed(X[:600], s[:600]).transform(X[600:])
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
    np.testing.assert_allclose(unprobed(X, s, **settings).transform(X), theirs, atol=1e-9)


def test_tau_runs_from_the_identity_in_straight_lines():
    X, s, _ = gaussians(500, 1)
    at = {tau: unprobed(X, s, tau=tau).transform(X) for tau in (0, 0.25, 0.5, 0.75, 1)}
    np.testing.assert_array_equal(at[0], X)
    np.testing.assert_allclose(at[0.25], (at[0] + at[0.5]) / 2)
    np.testing.assert_allclose(at[0.75], (at[0.5] + at[1]) / 2)


def test_units_and_origin_do_not_matter():
    X, s, _ = gaussians(600, 1)
    Z = unprobed(1e-9 * X + 1e-3, s).transform(1e-9 * X + 1e-3)
    np.testing.assert_allclose((Z - 1e-3) * 1e9, unprobed(X, s).transform(X), atol=1e-4)


def test_columns_of_any_scale_and_constant_ones():
    X, s, _ = gaussians(6000, 1)
    scales = 10.0 ** np.arange(-4, 8, 2)
    X = np.column_stack([X * scales, np.full(6000, 7), s])
    Z = unprobed(X[:4000], s[:4000]).transform(X[4000:])
    assert readable(Z[:, :6] / scales, s[4000:]) < 0.55
    np.testing.assert_allclose(Z[:, 6], 7, atol=1e-3)
    np.testing.assert_allclose(Z[:, 7], s[:4000].mean(), atol=0.01)


def test_rows_that_lie_in_a_plane_stay_in_it():
    X, s, _ = gaussians(3000, 1)
    X = np.column_stack([X, 5 - X @ np.arange(6)])
    Z = unprobed(X, s).transform(X)
    np.testing.assert_allclose(Z @ [*range(6), 1], 5, atol=1e-4)


def test_the_linear_erasure_writes_nothing_into_a_blank_column():
    X, s, _ = gaussians(300, 1)
    X[:, 0] = 0
    assert not unprobed(X, s + (X[:, 1] > 2), kernel="linear").transform(X)[:, 0].any()


def test_wrong_guesses_leave_no_difference_of_the_means_where_that_is_cheap():
    rng = np.random.default_rng(0)
    s = rng.integers(0, 2, 1000)
    X = rng.normal(size=(1000, 150)) * (1 + 0.1 * s[:, None])
    Z = unprobed(X, s).transform(X)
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
    eraser, new = unprobed(X[:3000], s[:3000]), s[3000:]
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
    within, across = (unprobed(X, batch, labels).transform(X) for labels in (y, None))
    assert (
        readable(within, y, LogisticRegression())
        > 0.98
        > 0.8
        > readable(across, y, LogisticRegression())
    )
    for label in (0, 1):
        means = [within[(y == label) & (batch == b)].mean(axis=0) for b in (0, 1)]
        np.testing.assert_allclose(*means, atol=0.1)
    ignoring = unprobed(X, batch, y, criterion="demographic_parity")
    np.testing.assert_allclose(ignoring.transform(X), across, atol=1e-6)


def test_a_continuous_target_has_no_classes_to_keep():
    X, s, _ = gaussians(300, 1)
    with pytest.warns(InvarepWarning, match="y is continuous"):
        eraser = unprobed(X, s, X[:, 0])
    np.testing.assert_allclose(eraser.transform(X), unprobed(X, s).transform(X), atol=1e-6)
    with pytest.raises(InputError, match="needs class labels"):
        unprobed(X, s, criterion="equalized_odds")


@pytest.mark.parametrize("given", [False, True])
def test_a_continuous_attribute_and_its_intersection_with_a_group(given):
    rng = np.random.default_rng(0)
    s = pl.DataFrame({"age": rng.uniform(20, 70, 8000), "sex": rng.choice(["f", "m"], 8000)})
    age, male = (s["age"].to_numpy() - 45) / 15, (s["sex"] == "m").to_numpy()
    X = rng.normal(size=(8000, 20))
    X[:, :3] += 3 * np.column_stack([age, age**2, male])
    eraser = unprobed(X[:5000], s[:5000])
    Z = eraser.transform(X[5000:], sensitive_features=s[5000:] if given else None)
    for column in (age > 0, np.abs(age) > 0.83, male):
        assert readable(X[5000:], column[5000:]) > 0.85
        assert readable(Z, column[5000:]) < 0.62


def test_weights_decide_where_the_groups_meet():
    X, s, _ = gaussians(1000, 1)
    weights = np.where(s == 1, 9.5, 0.5)
    Z = unprobed(X, s, sample_weight=weights).transform(X)
    np.testing.assert_allclose(Z[s == 0].mean(axis=0), np.average(X, 0, weights), atol=0.02)


def test_a_subjects_rows_are_no_evidence_for_its_group():
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(300), 10)
    X = rng.normal(size=(300, 20))[subjects] + 0.4 * rng.normal(size=(3000, 20))
    s = rng.integers(0, 2, 300)[subjects]
    told, untold = (unprobed(X, s, subjects=ids) for ids in (subjects, np.arange(3000)))
    assert move(X, told.transform(X)) < move(X, untold.transform(X)) / 4


def test_batches_give_the_same_eraser():
    X, s = checkerboard(400)
    rows = Rows.of(X, None, s)
    pieces = Batches(lambda: (rows[i : i + 70] for i in range(0, 400, 70)))
    whole, streamed = (
        ConceptEraser().fit(X, sensitive_features=s),
        fit_source(ConceptEraser(), pieces),
    )
    np.testing.assert_allclose(streamed.transform(X), whole.transform(X), atol=1e-4)
    np.testing.assert_allclose(whole.transform(X[:1]), whole.transform(X)[:1], atol=1e-12)


def test_leakage_is_measured_and_warned_of(recwarn):
    X, s, _ = gaussians(12_000, 1, d=2, unlike=1)
    assert ConceptEraser().fit(X, sensitive_features=s).leakage_.auc < 0.56
    assert not recwarn
    with pytest.warns(InvarepWarning, match="Probes still read.*Only linear probes"):
        linear = ConceptEraser(kernel="linear").fit(
            *checkerboard(1000)[:1], sensitive_features=checkerboard(1000)[1]
        )
    assert linear.leakage_.auc > 0.6


def test_a_warning_when_little_of_x_is_left():
    rng = np.random.default_rng(0)
    s = rng.integers(0, 5, 600)
    with pytest.warns(InvarepWarning, match="2 of the 2 directions"):
        ConceptEraser().fit(
            rng.normal(size=(600, 2)) + rng.normal(size=(5, 2))[s], sensitive_features=s
        )


def test_a_warning_when_outliers_decide_the_move():
    X, s, _ = gaussians(40, 1)
    X[0] = 1000
    with pytest.warns(InvarepWarning, match=r"Outliers hold most .* \(2.50% of the rows"):
        ConceptEraser(0.5).fit(X, sensitive_features=s)


def test_a_warning_when_the_classes_are_the_groups():
    X, s, _ = gaussians(40, 1)
    with pytest.warns(InvarepWarning, match="nothing to erase within"):
        Z = ConceptEraser().fit_transform(X, s, sensitive_features=s)
    np.testing.assert_allclose(Z, X, atol=1e-5)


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
    pipeline = make_pipeline(ConceptEraser(), LogisticRegression()).set_output(transform="pandas")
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
        ConceptEraser().fit(pl.DataFrame(X), sensitive_features=[0, 1, 0, 1])


def test_transform_refuses_blanks_and_groups_that_it_does_not_know():
    X, s, _ = gaussians(200, 1)
    eraser = unprobed(X, s)
    for rows, given, message in [
        (X * np.nan, None, "missing"),
        (X, s + 1, "did not see: 2"),
        (X, s[1:], "numbers of rows differ"),
        (X, np.column_stack([s, s]), "Pass the same ones"),
    ]:
        with pytest.raises(InputError, match=message):
            eraser.transform(rows, sensitive_features=given)


def test_too_many_columns_times_groups_are_refused_but_not_for_the_linear_erasure():
    X, s = np.random.default_rng(0).normal(size=(400, 200)), np.arange(400) % 200
    with pytest.raises(InputError, match=r"200 columns and 200 groups.*kernel='linear'"):
        ConceptEraser().fit(X, sensitive_features=s.astype(str))
    Z = unprobed(X, s.astype(str), kernel="linear").transform(X)
    np.testing.assert_allclose(Z[:200] + Z[200:], np.tile(2 * X.mean(axis=0), (200, 1)), atol=1e-8)


class Checked(Supplied, ConceptEraser): ...


def expected_failures(eraser):
    failures = {"check_sample_weight_equivalence_on_sparse_data": "Sparse input is refused."}
    if eraser.kernel != "linear":
        failures["check_sample_weight_equivalence_on_dense_data"] = (
            "Repeating rows moves them between the halves that confirm the covariances."
        )
    return failures


@parametrize_with_checks(
    [Checked(), Checked(kernel="linear")], expected_failed_checks=expected_failures
)
def test_estimator_checks(estimator, check):
    check(estimator)
