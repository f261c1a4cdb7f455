from dataclasses import replace
from functools import partial

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure

from invarep.report import page as images
from invarep.report.measures import LONGEST_NAME, short_names
from invarep.report.plots import draw_frontier

STEM = "probability of default from the bureau's scorecard, as recalibrated in "
LONG = [f"{STEM}{year} for unsecured loans to existing customers" for year in (2023, 2024)]


@pytest.mark.parametrize(
    "names", [LONG, [STEM + "a", STEM + "b", "c"], ["a\n", "a\t"], ["x" * 99] * 2]
)
def test_shortened_names_stay_apart(names):
    short = short_names(names)
    assert len(set(short)) == len(names)
    assert max(map(len, short)) <= LONGEST_NAME + 6


def test_a_shortened_name_keeps_what_sets_it_apart():
    assert [("2023" in name, "2024" in name) for name in short_names(LONG)] == [
        (True, False),
        (False, True),
    ]


@pytest.mark.parametrize("phone", [False, True])
def test_long_names_leave_the_legend_on_the_plot_and_the_plot_its_size(awkward, phone):
    tradeoff, axes = awkward[0]._tradeoff, []
    renamed = [
        replace(c, name=n) for c, n in zip(tradeoff.curves[1:], [*LONG, "W" * 80], strict=False)
    ]
    tradeoff = replace(tradeoff, curves=(tradeoff.curves[0], *renamed))
    images.chart_of(lambda ax: (draw_frontier(ax, tradeoff), axes.append(ax)), phone=phone)
    (ax,) = axes
    assert all(
        ax.figure.bbox.contains(*corner) for corner in ax.get_legend().get_window_extent().corners()
    )
    assert ax.bbox.width > 0.7 * ax.figure.bbox.width
    assert ax.bbox.height > 3.5 * ax.figure.dpi


def test_a_distant_bound_and_baseline_do_not_flatten_the_curve(awkward):
    tradeoff = replace(awkward[0]._tradeoff, constant_utility=0.1)
    draw_frontier(ax := Figure().subplots(), tradeoff)
    ends = [point.utility_interval for point in tradeoff.points]
    assert min(tradeoff.bound.utilities) > 0.85
    assert np.ptp(ends) > 0.5 * np.ptp(ax.get_ylim())
    assert "0.100" in ax.get_legend().get_texts()[-1].get_text()


def test_drawing_neither_sets_nor_needs_the_callers_settings(awkward):
    draw = partial(draw_frontier, tradeoff=awkward[0]._tradeoff)
    plain = images.chart_of(draw).svg
    with mpl.rc_context({"text.color": "w", "axes.facecolor": "k", "svg.fonttype": "path"}):
        before, during = mpl.rcParams.copy(), []
        styled = images.chart_of(lambda ax: (draw(ax), during.append(mpl.rcParams.copy()))).svg
        assert dict.items(during[0]) == dict.items(before) == dict.items(mpl.rcParams)
    assert styled == plain
