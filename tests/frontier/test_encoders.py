"""Frontiers whose axis is what probes read, on groups that differ in mean and in spread."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from invarep import ConceptEraser, InvariantEncoder, trace_frontier

pytestmark = pytest.mark.filterwarnings("ignore:The rows are too few to show")

N = 1500
LATEST = np.arange(N) >= 1000


def vectors():
    rng = np.random.default_rng(0)
    s = rng.random(N) < 0.5
    return rng.normal(size=(N, 2)) * np.where(s[:, None], [1, 1], [0.1, 1]) + np.outer(s, [4, 0]), s


X, S = vectors()


@pytest.fixture(scope="module", params=[ConceptEraser(), InvariantEncoder()], ids=repr)
def frontier(request):
    return trace_frontier(request.param, X, sensitive_features=S, test_rows=LATEST, n_points=3)


def test_without_a_target_the_best_point_hides_the_attribute(frontier):
    model = frontier.best()
    (point,) = (point for point in frontier.points if point.setting == model.tau)
    assert frontier.points[0].leakage.auc > 0.95
    assert point.leakage.auc < 0.7
    assert model.leakage_ == point.leakage
    assert point.leakage.n_rows == LATEST.sum()


def test_the_plot_runs_along_the_probes_figure(frontier):
    line = frontier.plot(Figure().subplots()).lines[0]
    assert line.get_xydata().tolist() == [[p.leakage.auc, p.utility] for p in frontier.points]


def test_an_erasers_figures_are_those_of_its_output():
    eraser = ConceptEraser(kernel="linear")
    frontier = trace_frontier(eraser, X, sensitive_features=S, test_rows=LATEST, n_points=2)
    model = frontier.best()
    (point,) = (point for point in frontier.points if point.setting == model.tau)
    test, erased = X[LATEST], model.transform(X[LATEST])

    def nearest(rows):
        return np.argsort(np.linalg.norm(rows[:, None] - rows, axis=2))[:, 1:11]

    shared = [len(set(a) & set(b)) for a, b in zip(nearest(test), nearest(erased), strict=True)]
    assert point.utility == pytest.approx(1 - np.mean((erased - test) ** 2) / test.var(0).mean())
    assert point.neighbors_kept == pytest.approx(np.mean(shared) / 10)
    assert (frontier.points[0].utility, frontier.points[0].neighbors_kept) == (1, 1)
