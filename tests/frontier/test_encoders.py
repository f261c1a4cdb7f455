"""Frontiers whose axis is what probes read, on groups that differ in mean and in spread."""

import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone

from invarep import (
    ConceptEraser,
    InputError,
    InvariantEncoder,
    KernelEncoder,
    leakage,
    trace_frontier,
)

pytestmark = pytest.mark.filterwarnings("ignore:The rows are too few to show")

N = 1500
LATEST = np.arange(N) >= 1000


def vectors():
    rng = np.random.default_rng(0)
    s = rng.random(N) < 0.5
    return rng.normal(size=(N, 2)) * np.where(s[:, None], [1, 1], [0.1, 1]) + np.outer(s, [4, 0]), s


X, S = vectors()
Y = X[:, 1] + np.random.default_rng(1).normal(size=N)


def traced(estimator, y=None, X=X, **options):
    options = {"sensitive_features": S, "test_rows": LATEST, "n_points": 4} | options
    return trace_frontier(estimator, X, y, **options)


def point_of(frontier, model):
    setting = model.get_params()[frontier.to_dict()["dial"]]
    return next(point for point in frontier.points if point.setting == setting)


@pytest.fixture(
    scope="module", params=[ConceptEraser(), ConceptEraser(1), InvariantEncoder()], ids=repr
)
def frontier(request):
    return traced(request.param)


def test_without_a_target_the_best_point_hides_the_attribute(frontier):
    model = frontier.best()
    point = point_of(frontier, model)
    assert frontier.points[0].leakage.auc > 0.95
    assert point.leakage.auc < 0.7
    assert model.leakage_ == point.leakage
    assert point.leakage.n_rows == LATEST.sum()


@pytest.mark.parametrize("kind", [ConceptEraser, InvariantEncoder])
def test_best_keeps_the_leakage_budget_that_is_asked_for_or_else_the_estimators(kind):
    frontier = traced(kind(max_leakage=0.6), n_points=6)
    settings = [point.setting for point in frontier.points]
    assert settings == sorted(settings, reverse=True)
    assert frontier.best().max_leakage <= 0.6 < frontier.best(max_leakage=1).max_leakage
    for most in (0.6, 0.8):
        z = frontier.best(max_leakage=most).transform(X[LATEST])
        assert leakage(z, sensitive_features=S[LATEST]).auc_interval[0] < most
    with pytest.raises(InputError, match=r"No point keeps max_leakage=0\.4"):
        frontier.best(max_leakage=0.4)


def test_where_one_model_keeps_every_budget_best_has_the_one_that_was_asked_for():
    frontier = traced(InvariantEncoder(max_leakage=0.6), Y, X[:, 1:])
    *_, own, strictest = frontier.points
    assert (own.setting, own.utility) == (0.6, strictest.utility)
    assert frontier.best().max_leakage == 0.6


def test_a_leakage_budget_is_only_asked_of_a_frontier_along_it():
    with pytest.raises(InputError, match="runs along tau"):
        traced(KernelEncoder(kernel="linear"), Y, n_points=2).best(max_leakage=0.6)


def test_a_model_from_a_frontier_holds_nothing_of_an_earlier_fit():
    earlier = KernelEncoder(kernel="linear").partial_fit(-X, Y, sensitive_features=S)
    fresh, used = (traced(e, Y, n_points=2).best() for e in (clone(earlier), earlier))
    assert len(pickle.dumps(used)) == len(pickle.dumps(fresh))
    with pytest.raises(InputError, match="a frontier lacks the moments"):
        used.partial_fit(X, Y, sensitive_features=S)


def test_the_plot_runs_along_the_probes_figure(frontier):
    line = frontier.plot(Figure().subplots()).lines[0]
    assert line.get_xydata().tolist() == [[p.leakage.auc, p.utility] for p in frontier.points]


def test_an_erasers_figures_are_those_of_its_output():
    eraser = ConceptEraser(kernel="linear")
    frontier = trace_frontier(eraser, X, sensitive_features=S, test_rows=LATEST, n_points=2)
    model = frontier.best()
    point = point_of(frontier, model)
    test, erased = X[LATEST], model.transform(X[LATEST])

    def nearest(rows):
        return np.argsort(np.linalg.norm(rows[:, None] - rows, axis=2))[:, 1:11]

    shared = [len(set(a) & set(b)) for a, b in zip(nearest(test), nearest(erased), strict=True)]
    assert point.utility == pytest.approx(1 - np.mean((erased - test) ** 2) / test.var(0).mean())
    assert point.neighbors_kept == pytest.approx(np.mean(shared) / 10)
    assert (frontier.points[0].utility, frontier.points[0].neighbors_kept) == (1, 1)
