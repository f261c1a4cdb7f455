import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from invarep import FairClassifier, trace_frontier
from tests.report.names import NAMES

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")

STEM = "probability of default from the bureau's scorecard, as recalibrated in "
LONG = [f"{STEM}{year} for unsecured loans to existing customers" for year in (2023, 2024)]

RNG = np.random.default_rng(0)
S = RNG.random(2000) < 0.5
X = RNG.normal(size=(2000, 2)) + np.outer(S, [0.3, 4])
Y = X[:, 0] + 0.5 * RNG.normal(size=2000) > 0


def beside(names):
    compare = dict.fromkeys(names, X[:, 0] > 0)
    estimator = FairClassifier(kernel="linear")
    return trace_frontier(estimator, X, Y, sensitive_features=S, compare=compare, n_points=3)


def plotted(frontier, width=7.6):
    figure = Figure((width, 6), layout="constrained")
    ax = frontier.plot(figure.subplots())
    FigureCanvasAgg(figure).draw()
    return ax


def legend(ax):
    return [" ".join(text.get_text().split()) for text in ax.get_legend().get_texts()]


def test_names_are_kept_as_they_are():
    texts = plotted(beside(NAMES)).get_legend().get_texts()
    assert set(NAMES) <= {text.get_text() for text in texts if not text.get_parse_math()}


@pytest.mark.parametrize("names", [[STEM + "a", STEM + "b"], ["a\n", "a\t"]])
def test_shortened_names_stay_apart(names):
    first, second = legend(plotted(beside(names)))[1:3]
    assert first != second
    assert len(first) < len(STEM)


@pytest.mark.parametrize("width", [7.6, 3.9])
def test_long_names_stay_apart_and_fit_the_figure(width):
    ax = plotted(beside([*LONG, "W" * 80]), width)
    assert len(set(legend(ax)[1:4])) == 3
    corners = ax.get_legend().get_window_extent().corners()
    assert all(ax.figure.bbox.contains(*corner) for corner in corners)
    assert ax.bbox.width > 0.7 * ax.figure.bbox.width


def test_a_distant_bound_and_baseline_do_not_flatten_the_curve():
    frontier = beside([])
    ax, found = plotted(frontier), frontier.to_dict()
    ends = [point.utility_interval for point in frontier.points]
    assert min(found["bound"]["utilities"]) - found["constant_utility"] > 3 * np.ptp(ends)
    assert np.ptp(ends) > 0.5 * np.ptp(ax.get_ylim())
    assert f"{found['constant_utility']:.3f}, below the plot" in legend(ax)[-1]


def test_a_notebooks_view_neither_sets_nor_needs_the_callers_settings():
    frontier = beside([])
    plain = frontier._repr_html_()
    with mpl.rc_context({"text.color": "w", "axes.facecolor": "k", "svg.fonttype": "path"}):
        before = mpl.rcParams.copy()
        assert frontier._repr_html_() == plain
        assert dict.items(before) == dict.items(mpl.rcParams)


@pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
def test_a_gap_that_missing_outcomes_leave_unmeasurable_is_said_in_the_plot():
    y = np.where(X[:, 0] > 1, X[:, 0] + 0.6 * X[::-1, 0] > 1, np.nan)
    estimator = FairClassifier(selection_rate=0.4, criterion="equalized_odds", kernel="linear")
    frontier = trace_frontier(estimator, X[:, :1], y, sensitive_features=S, n_points=2)
    assert np.isnan([point.gap for point in frontier.points]).all()
    assert "gap is measurable" in frontier._repr_html_()
