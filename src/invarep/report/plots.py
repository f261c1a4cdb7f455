"""Drawing a frontier. Series differ in marker or line as well as in colour.

Neither pyplot nor `rcParams` is touched: both belong to the caller, who may be drawing in another
thread. What matters is set on each figure.
"""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle, pairwise
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import PathPatch, Polygon
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from scipy.spatial import ConvexHull

from invarep._typing import Array
from invarep.auditing.tables import gap_title
from invarep.frontier.tradeoff import Point, Tradeoff, audited_point
from invarep.metrics.rates import FOUR_FIFTHS
from invarep.report.findings import (
    baseline_name,
    compared_models,
    has_baseline,
    setting_title,
    title,
)
from invarep.report.measures import DIALS, Measure, capital, measures_of, setting_text, short_names
from invarep.report.tables import Context

SIZE, PNG_SIZE = (7.6, 4.5), (8.0, 4.7)
CAPTION_WIDTH = 120  # characters
FALLBACK_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")
"""Used, where installed, for the scripts that matplotlib's own font lacks."""

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
BLUE, INK, GREY, PALE = "#0072b2", "#1d2630", "#66707a", "#e6e9ec"
OTHERS = (
    ("#d55e00", "s"),
    ("#009e73", "^"),
    ("#cc79a7", "D"),
    ("#e69f00", "v"),
    (INK, "P"),
    ("#56b4e9", "X"),
    (BLUE, "o"),
    (GREY, "*"),
)

LAYOUTS = ((4, 30), (3, 30), (2, 44), (2, 30), (1, 44), (1, 30), (1, 16))
"""Columns, and characters in a line: the first that fits is taken."""

LABEL_HEIGHT = 0.17  # of the axes

FARTHEST_GUIDE = 0.75
"""A baseline further from the models than this share of their own spread would flatten their
curve. The legend gives its value instead."""


def frontier_png(tradeoff: Tradeoff, context: Context) -> bytes:
    """The plot with the words that let it stand alone."""

    def draw(ax: Axes) -> None:
        draw_frontier(ax, tradeoff)
        _label_points(ax, tradeoff)
        left: dict[str, Any] = {"x": 0.016, "ha": "left", "parse_math": False}
        ax.figure.suptitle(title(tradeoff), color=INK, fontsize=14, fontweight="bold", **left)
        ax.figure.supxlabel(_caption(tradeoff, context), color=GREY, fontsize=8.5, **left)

    with drawn(draw, PNG_SIZE, dpi=180) as figure:
        FigureCanvasAgg(figure).print_png(file := io.BytesIO())
    return file.getvalue()


@contextmanager
def drawn(draw: Callable[[Axes], None], size: tuple[float, float], dpi: int) -> Iterator[Figure]:
    """Yield a figure to be saved within the block. Its legend's height is added to `size`."""
    layout = ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.06)
    figure = Figure(size, dpi, facecolor="white", layout=layout)
    FigureCanvasAgg(figure)
    installed = {font.name for font in fontManager.ttflist}
    fonts = ["DejaVu Sans", *(name for name in FALLBACK_FONTS if name in installed)]
    with warnings.catch_warnings():
        # A page's text is drawn by the browser. In a PNG such a letter shows as a box.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        draw(ax := figure.add_subplot(facecolor="white"))
        for text in figure.findobj(Text):
            text.set(usetex=False, fontfamily=fonts)
        if legend := ax.get_legend():
            for text in legend.get_texts():
                text.set_color(INK)
            figure.set_figheight(size[1] + legend.get_window_extent().height / dpi)
        yield figure


def draw_frontier(
    ax: Axes,
    tradeoff: Tradeoff,
    across: str | None = None,
    up: str = "utility",
    reach: float = FARTHEST_GUIDE,
) -> None:
    """Draw one of `measures_of` against another, by default the frontier's own two."""
    measures = measures_of(tradeoff)
    across = across or list(measures)[1]
    x, y = measures[across], measures[up]
    main = _crosses(tradeoff.points, x, y)
    (line,) = ax.plot(*main[:, 0].T, "o-", c=BLUE, ms=4.5, lw=1.8, zorder=3)
    name = f"{tradeoff.task.capitalize()}s" if tradeoff.encodes else "Models"
    is_range = y.range(tradeoff.points[0]) is not None
    name += " on the rows with an outcome; band for all rows" if is_range else ", 95% intervals"
    series: dict[str, Any] = {name: (_band(ax, main), line)}

    shown = [main.reshape(-1, 2)]  # the corners that must be in view
    if across != "probe":
        series |= _draw_compared(ax, tradeoff, x, y, shown)

    corners = np.concatenate(shown)
    (left, low), (right, high) = np.nanmin(corners, axis=0), np.nanmax(corners, axis=0)
    series |= _mark_across(ax, tradeoff, across, left, right)
    if up == "utility":
        reach *= max(high - low, 1e-9)
        guides, levels = _mark_up(ax, tradeoff, across, low - reach, high + reach)
        series, low, high = series | guides, min([low, *levels]), max([high, *levels])
    margin = 0.06 * max(high - low, 0.01)
    ax.set_ylim(low - margin, high + margin)
    _finish(ax, x.title, y.title, series)


def _label_points(ax: Axes, tradeoff: Tradeoff) -> None:
    """Write out the figures of the free point above it, and of the chosen one below it."""
    y, x, *_ = measures_of(tradeoff).values()
    limits, middle = list(ax.get_ylim()), np.mean(ax.get_xlim())
    room = LABEL_HEIGHT * np.ptp(limits)
    for place, side in zip(sorted({0, tradeoff.chosen}), (1, -1), strict=False):
        point = tradeoff.points[place]
        if (across := x.value(point)) is None:
            continue
        edge, is_left = point.utility_interval[side > 0], across < middle
        limits.append(edge + side * room)
        ax.plot(across, point.utility, "o", ms=9, mfc="none", mec=INK, mew=1.3, zorder=4)
        ax.vlines(across, point.utility, edge, color=INK, lw=0.8)
        ax.annotate(
            f"{setting_title(tradeoff.dial, point.setting)}:\n"
            f"{y.short} {y.text(point)}, {x.short} {x.text(point)}",
            (across, edge),
            (-8 if is_left else 8, 6 * side),
            textcoords="offset points",
            ha="left" if is_left else "right",
            va="bottom" if side > 0 else "top",
            color=INK,
            fontsize=9.5,
            bbox={"boxstyle": "round,pad=0.25", "fc": "white", "lw": 0, "alpha": 0.85},
        )
    ax.set_ylim(min(limits), max(limits))


def _draw_compared(
    ax: Axes, tradeoff: Tradeoff, x: Measure, y: Measure, shown: list[Array]
) -> dict[str, Any]:
    """Under a held rate a score is one point, since its other cutoffs select other shares."""
    series, models = {}, compared_models(tradeoff)
    labels = short_names([curve.name for curve, _, _ in models])
    for (curve, _, audit), label, (colour, marker) in zip(models, labels, cycle(OTHERS)):
        if audit and (curve.kind == "model" or tradeoff.selection_rate is not None):
            (cross,) = _crosses([audited_point(audit)], x, y)
            ax.plot(*cross[1:3].T, "-", *cross[3:].T, "-", c=colour, lw=1)
            (series[label],) = ax.plot(*cross[0], marker, c=colour, ms=7, zorder=3)
            shown.append(cross)
        else:
            dots = _crosses(curve.points, x, y)[:, 0]
            (line,) = ax.plot(*dots.T, marker + "-", c=colour, ms=3.5, lw=1, zorder=3)
            series[f"{label}, by cutoff"] = line
            foot = min(np.nanmin(shown[0][:, 1]), dots[:, 1].max())  # worse cutoffs run off it
            shown.append(dots[dots[:, 1] >= foot])
    return series


def _crosses(points: Sequence[Point], x: Measure, y: Measure) -> Array:
    """(n_points, 5, 2): each point, and the ends of its interval across and of that up."""

    def cross(point: Point) -> list[tuple[float | None, float | None]]:
        a, b = x.value(point), y.value(point)
        across = x.interval(point)
        if audit := point.audit:  # cells too small to count would fill the plot
            measured = {"gap": audit, "ratio": audit.lowest_ratio}.get(x.short)
            across = getattr(measured, "compared_interval", across)
        ends = [(end, b) for end in across or (a, a)]
        return [(a, b), *ends, *((a, end) for end in y.interval(point) or (b, b))]

    return np.array(list(map(cross, points)), dtype=float)


def _band(ax: Axes, crosses: Array) -> Any:
    """Shade what the points' intervals sweep along the curve. Bars on each would hide it."""
    known = crosses[np.isfinite(crosses).all(axis=(1, 2))]
    # Hulls all run anticlockwise, so as one path they fill their union once. QJ allows flat ones.
    hulls = [ConvexHull(np.r_[a, b], qhull_options="QJ") for a, b in pairwise([*known[:1], *known])]
    outlines = (Polygon(hull.points[hull.vertices]).get_path() for hull in hulls)
    return ax.add_patch(PathPatch(Path.make_compound_path(*outlines), fc=BLUE, alpha=0.16, lw=0))


def _mark_across(
    ax: Axes, tradeoff: Tradeoff, across: str, left: float, right: float
) -> dict[str, Any]:
    """Set the limits across, and mark what a figure there is judged by."""
    points = tradeoff.points
    if across == "ratio":
        left, right = min(left, FOUR_FIFTHS), max(right, 1)
        ax.set_xlim(left - 0.03 * (right - left), right + 0.03 * (right - left))
        return {"Four fifths": ax.axvline(FOUR_FIFTHS, c=GREY, ls="-.", lw=1)}
    if across == "probe":
        name, zero = "Within chance", 0.5
        luck = np.median([p.leakage.probes[0].chance_margin for p in points if p.leakage])
        right = min(max(right, zero + 4 * luck), 1)  # noise should look small
    else:
        name, zero = "Noise floor", 0
        luck = np.median([point.noise_floor for point in points])
    left, right = min(left, zero), max(right, zero + 0.01)
    ax.set_xlim(left - 0.02 * (right - left), right + 0.03 * (right - left))
    return {name: ax.axvspan(ax.get_xlim()[0], zero + luck, color=PALE, lw=0, zorder=0)}


def _mark_up(
    ax: Axes, tradeoff: Tradeoff, across: str, lowest: float, highest: float
) -> tuple[dict[str, Any], list[float]]:
    """Draw the baseline and the bound. Return them, and those of their levels to keep in view."""
    guides, levels = {}, []
    if has_baseline(tradeoff):
        label, level = baseline_name(tradeoff).capitalize(), tradeoff.constant_utility
        if level >= lowest:
            levels.append(level)
        else:
            label += f": {level:.3f}, below the plot"
        guides[label] = ax.axhline(level, c=GREY, ls=":", lw=1.3)
    if (bound := tradeoff.bound) and across == "gap" and min(bound.utilities) <= highest:
        levels.append(min(max(bound.utilities), highest))
        (guides["Label-space bound"],) = ax.plot(bound.gaps, bound.utilities, "--", c=INK, lw=1.1)
    return guides, levels


def draw_criteria(ax: Axes, tradeoff: Tradeoff) -> None:
    """The other criteria's gaps against this one's."""
    audits = [point.audit for point in tradeoff.points if point.audit]
    series = {}
    for criterion, (colour, marker) in zip(other_criteria(tradeoff), cycle(OTHERS)):
        gaps = np.transpose(sorted((audit.gap, audit.gaps[criterion].value) for audit in audits))
        line = ax.plot(*gaps, marker + "-", c=colour, ms=4.5, mfc="none", lw=1.2)[0]
        series[capital(gap_title(criterion))] = line
    ax.set_ylim(bottom=0)
    _finish(ax, gap_title(tradeoff.gap_name), "other gaps", series)


def draw_probes(ax: Axes, tradeoff: Tradeoff) -> None:
    """Each kind of probe's best reading of the sensitive attribute, at each setting."""
    series = {}
    scores = [point.leakage.probes if point.leakage else () for point in tradeoff.points]
    names = sorted({score.probe for found in scores for score in found})
    for name, (colour, marker) in zip(names, cycle(OTHERS)):
        best = [
            max((s.auc or 0 for s in found if s.probe == name), default=np.nan) for found in scores
        ]
        (series[capital(name)],) = ax.plot(best, marker + "-", c=colour, ms=4.5, lw=1.2)
    series["Chance"] = ax.axhline(0.5, c=GREY, ls=":", lw=1.3)
    ax.set_ylim(min(ax.get_ylim()[0], 0.45), 1)  # noise should look small
    _finish(ax, DIALS[tradeoff.dial], "AUC", series)
    places = range(0, len(scores), -(-len(scores) // 8))
    ax.set_xticks(places, [setting_text(tradeoff.dial, tradeoff.points[i].setting) for i in places])


def other_criteria(tradeoff: Tradeoff) -> list[str]:
    """Those that can be measured at every point, if this one can and no outcome is missing."""
    audits = (point.audit for point in tradeoff.points)
    gaps = [audit.gaps if audit and not audit.utility_range else {} for audit in audits]
    names = [name for name in gaps[0] if all(name in found for found in gaps)]
    return [name for name in names if name != tradeoff.criterion and tradeoff.criterion in names]


def _finish(ax: Axes, x: str, y: str, series: Mapping[str, Any]) -> None:
    """Name the axes and the series."""
    ax.set_xlabel(capital(x), color=INK, fontsize=10)
    ax.set_ylabel(capital(y), color=INK, fontsize=10)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelcolor=INK, labelsize=9)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    ax.grid(axis="y", color="#eef0f2")
    ax.set_axisbelow(True)
    _add_legend(ax, series)


def _add_legend(ax: Axes, series: Mapping[str, Any]) -> None:
    assert ax.figure is not None
    room = min(1.1 * ax.bbox.width, 0.84 * ax.figure.bbox.width)
    for n_columns, width in LAYOUTS:
        legend = ax.legend(
            series.values(),
            ["name"] * len(series),
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=n_columns,
            borderaxespad=0.3,
            borderpad=0.3,
            columnspacing=1.4,
            handletextpad=0.6,
            frameon=False,
            fontsize=9,
        )
        # Set afterwards, or "$x$" would be read as mathematics and "_x" as a label to hide.
        for text, label in zip(legend.get_texts(), series, strict=True):
            text.set(text=fill(label, width), parse_math=False, usetex=False)
        if legend.get_window_extent().width <= room:
            return


def _caption(tradeoff: Tradeoff, context: Context) -> str:
    names = (context.file_name, ", ".join(context.sensitive), repr(tradeoff.favorable_label))
    file, groups, label = (short_names([name])[0] for name in names)
    text = f"On {tradeoff.n_test:,} test rows of {file}, with groups by {groups}."
    if tradeoff.favorable_label is not None:
        text += f" The favourable outcome is {label}."
    return fill(text, CAPTION_WIDTH)
