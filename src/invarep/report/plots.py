"""Drawing a frontier. Series differ in marker or line as well as in colour.

Neither pyplot nor `rcParams` is touched: both belong to the caller, who may be drawing in another
thread. What matters is set on each figure.
"""

import io
import re
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import cycle, pairwise
from textwrap import fill
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch, Polygon
from matplotlib.path import Path
from matplotlib.text import Text
from scipy.spatial import ConvexHull

from invarep._display import FOUR_FIFTHS
from invarep._typing import Array
from invarep.auditing.tables import gap_title
from invarep.frontier.tradeoff import Point, Tradeoff, audited_point
from invarep.report.findings import baseline_name, setting_title, title
from invarep.report.measures import Measure, capital, measures_of, short_names
from invarep.report.tables import Context

Series: TypeAlias = Iterator[tuple[str, Any]]
"""Drawing yields each name for the legend, with what it names."""

SIZE, PNG_SIZE = (7.6, 4.5), (8.0, 4.7)
PHONE_WIDTH, SMALL_CHART = 3.9, 2.9  # inches
CAPTION_WIDTH = 120  # characters
FALLBACK_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")
"""Used, where installed, for the scripts that matplotlib's own font lacks."""

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
BLUE, INK, GREY, PALE = "#0072b2", "#1d2630", "#66707a", "#e6e9ec"
COLOURS = "#d55e00", "#009e73", "#cc79a7", "#e69f00", INK, "#56b4e9", BLUE, GREY
MARKERS = "s^DvPXo*"

LAYOUTS = ((4, 30), (3, 30), (2, 44), (2, 30), (1, 44), (1, 30), (1, 16))
"""Columns, and characters in a line: the first that fits is taken."""

LABEL_HEIGHT = 0.17  # of the axes

FARTHEST_GUIDE = 0.75
"""A baseline further from the models than this share of their own spread would flatten their
curve. The legend gives its value instead."""


def draw_frontier(
    ax: Axes,
    tradeoff: Tradeoff,
    across: str | None = None,
    up: str = "utility",
    reach: float = FARTHEST_GUIDE,
) -> None:
    """Draw one of `measures_of` against another, by default the frontier's own two."""
    measures = measures_of(tradeoff)
    x, y = measures[across or list(measures)[1]], measures[up]
    main = _crosses(tradeoff.points, x, y)
    (line,) = ax.plot(*main[:, 0].T, "o-", c=BLUE, ms=4.5, lw=1.8, zorder=3)
    ax.update_datalim(main.reshape(-1, 2))
    if np.isnan(main[:, 0, 0]).all():
        ax.annotate("No point's gap is measurable", (0.5, 0.5), xycoords=ax, c=INK, ha="center")
    name = f"{tradeoff.task.capitalize()}s" if tradeoff.encodes else "Models"
    is_range = y.range(tradeoff.free) is not None
    name += " on the rows with an outcome; band for all rows" if is_range else ", 95% intervals"
    series = [(name, (_band(ax, main), line))]
    if x.name != "probe_auc":
        series += _compared(ax, tradeoff, x, y)
    series += _guides_across(ax, tradeoff, x)
    if up == "utility":
        series += _guides_up(ax, tradeoff, x, reach)
    ax.margins(0.025, 0.06)
    _finish(ax, x.title, y.title, series)


def _crosses(points: Sequence[Point], x: Measure, y: Measure) -> Array:
    """(n_points, 5, 2): each point, and the ends of its interval across and of that up."""

    def cross(point: Point) -> list[tuple[float | None, float | None]]:
        a, b = x.value(point), y.value(point)
        across = x.interval(point)
        if audit := point.audit:  # cells too small to count would fill the plot
            measured = {"gap": audit, "ratio": audit.lowest_ratio}.get(x.name)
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


def _compared(ax: Axes, tradeoff: Tradeoff, x: Measure, y: Measure) -> Series:
    """Under a held rate a score is one point, since its other cutoffs select other shares."""
    names, foot = short_names([curve.name for curve in tradeoff.curves[1:]]), ax.dataLim.y0
    styled = zip(tradeoff.compared(), names, cycle(COLOURS), cycle(MARKERS))
    for (curve, _, audit), name, colour, marker in styled:
        if audit and (curve.kind == "model" or tradeoff.selection_rate is not None):
            (cross,) = _crosses([audited_point(audit)], x, y)
            ax.plot(*cross[1:3].T, "-", *cross[3:].T, "-", c=colour, lw=1)
            yield name, ax.plot(*cross[0], marker, c=colour, ms=7, zorder=3)[0]
        else:
            dots = _crosses(curve.points, x, y)[:, 0]
            line = Line2D(*dots.T, marker=marker, color=colour, markersize=3.5, lw=1, zorder=3)
            ax.update_datalim(dots[dots[:, 1] >= min(foot, dots[:, 1].max())])
            yield f"{name}, by cutoff", ax.add_artist(line)  # whose worse cutoffs run off the plot


def _guides_across(ax: Axes, tradeoff: Tradeoff, x: Measure) -> Series:
    """Mark what a figure across is judged by."""
    if x.name == "ratio":
        ax.update_datalim([(1, 0)], updatey=False)
        yield "Four fifths", ax.axvline(FOUR_FIFTHS, c=GREY, ls="-.", lw=1)
    elif x.name == "probe_auc":
        luck = np.median([p.leakage.probes[0].chance_margin for p in tradeoff.points if p.leakage])
        ax.update_datalim([(min(0.5 + 4 * luck, 1), 0)], updatey=False)  # noise should look small
        yield "Within chance", ax.axvspan(min(ax.dataLim.x0, 0.5), 0.5 + luck, fc=PALE, zorder=0)
    else:
        luck = np.median([point.noise_floor for point in tradeoff.points])
        yield "Noise floor", ax.axvspan(0, luck, fc=PALE, zorder=0)


def _guides_up(ax: Axes, tradeoff: Tradeoff, x: Measure, reach: float) -> Series:
    """Draw the baseline and the bound, if they are within `reach` of the models."""
    reach *= max(ax.dataLim.height, 1e-9)
    lowest, highest = ax.dataLim.y0 - reach, ax.dataLim.y1 + reach
    if name := baseline_name(tradeoff):
        if (level := tradeoff.constant_utility) >= lowest:
            yield capital(name), ax.axhline(level, c=GREY, ls=":", lw=1.3)
        else:
            unseen = Line2D([], [], color=GREY, ls=":", lw=1.3)
            yield f"{capital(name)}: {level:.3f}, below the plot", unseen
    if (bound := tradeoff.bound) and x.name == "gap" and min(bound.utilities) <= highest:
        ax.update_datalim([(0, min(max(bound.utilities), highest))])
        line = Line2D(bound.gaps, bound.utilities, color=INK, ls="--", lw=1.1)
        yield "Label-space bound", ax.add_artist(line)


def draw_criteria(ax: Axes, tradeoff: Tradeoff) -> None:
    """The other criteria's gaps against this one's."""
    audits, series = [point.audit for point in tradeoff.points if point.audit], []
    for criterion, colour, marker in zip(tradeoff.other_criteria, COLOURS, MARKERS, strict=False):
        gaps = np.transpose(sorted((audit.gap, audit.gaps[criterion].value) for audit in audits))
        (line,) = ax.plot(*gaps, marker + "-", c=colour, ms=4.5, mfc="none", lw=1.2)
        series.append((capital(gap_title(criterion)), line))
    ax.set_ylim(bottom=0)
    _finish(ax, gap_title(tradeoff.gap_name), "other gaps", series)


def _finish(ax: Axes, x: str, y: str, series: Sequence[tuple[str, Any]]) -> None:
    """Name the axes, and above them the series."""
    ax.set_xlabel(capital(x), color=INK, fontsize=10)
    ax.set_ylabel(capital(y), color=INK, fontsize=10)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelcolor=INK, labelsize=9)
    ax.locator_params(steps=[1, 2, 5, 10])
    ax.grid(axis="y", color="#eef0f2")
    ax.set_axisbelow(True)
    names, handles = zip(*series, strict=True)
    room = min(1.1 * ax.bbox.width, 0.84 * ax.figure.bbox.width)
    spacing = {"borderaxespad": 0.3, "borderpad": 0.3, "columnspacing": 1.4, "handletextpad": 0.6}
    for n_columns, width in LAYOUTS:
        labels = [fill(name, width) for name in names]
        legend = ax.legend(
            handles, labels, loc=(0, 1.01), ncols=n_columns, frameon=False, fontsize=9, **spacing
        )
        for text in legend.get_texts():
            text.set(parse_math=False, usetex=False)  # or "$x$" would be read as mathematics
        if legend.get_window_extent().width <= room:
            return


def frontier_png(tradeoff: Tradeoff, context: Context) -> bytes:
    """The plot with the words that let it stand alone."""
    names = (context.file_name, ", ".join(context.sensitive), repr(tradeoff.favorable_label))
    file, groups, label = (short_names([name])[0] for name in names)
    caption = f"On {tradeoff.n_test:,} test rows of {file}, with groups by {groups}."
    if tradeoff.favorable_label is not None:
        caption += f" The favourable outcome is {label}."

    def draw(ax: Axes) -> None:
        draw_frontier(ax, tradeoff)
        _label_points(ax, tradeoff)
        left: dict[str, Any] = {"x": 0.016, "ha": "left", "parse_math": False}
        ax.figure.suptitle(title(tradeoff), color=INK, fontsize=14, fontweight="bold", **left)
        ax.figure.supxlabel(fill(caption, CAPTION_WIDTH), color=GREY, fontsize=8.5, **left)

    with _drawn(draw, PNG_SIZE, dpi=180) as figure:
        FigureCanvasAgg(figure).print_png(png := io.BytesIO())
    return png.getvalue()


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


@dataclass(frozen=True)
class Chart:
    svg: str
    places: dict[int, tuple[float, float]]  # of the first line's points: percent from left and top


def page_charts(tradeoff: Tradeoff) -> dict[str, dict[str, Chart]]:
    """Those that a page has a use for. A phone gets its own, since shrunken ones cannot be read."""
    measures, drawings = measures_of(tradeoff), {"frontier": partial(draw_frontier)}
    hides_gap = tradeoff.task == "encoder" and list(measures)[1] == "probe_auc"
    if tradeoff.bound or (hides_gap and tradeoff.free.audit):
        drawings["gap"] = partial(draw_frontier, across="gap", reach=np.inf)
    if "neighbors_kept" in measures:
        drawings["neighbors"] = partial(draw_frontier, up="neighbors_kept")
    if tradeoff.task != "eraser" and tradeoff.other_criteria:
        drawings["criteria"] = partial(draw_criteria)
    charts = {}
    for name, draw in drawings.items():
        height = SIZE[1] if name == "frontier" else SMALL_CHART
        sizes = {"wide": (SIZE[0], height), "narrow": (PHONE_WIDTH, height)}
        charts[name] = {kind: chart_of(tradeoff, draw, size) for kind, size in sizes.items()}
    return charts


def chart_of(
    tradeoff: Tradeoff, draw: Callable[..., None] = draw_frontier, size: tuple[float, float] = SIZE
) -> Chart:
    with _drawn(partial(draw, tradeoff=tradeoff), size, dpi=72) as figure:
        metadata = dict.fromkeys(["Date", "Creator", "Type", "Format"])
        renderer = _LiveText(*figure.bbox.size, file := io.StringIO(), metadata=metadata)
        figure.draw(renderer)
        renderer.finalize()
    ax = figure.axes[0]
    places = 100 * (ax.transData - figure.transFigure).transform(ax.lines[0].get_xydata())
    shown = {i: (x, 100 - y) for i, (x, y) in enumerate(places.tolist()) if np.isfinite(x + y)}
    return Chart(_embeddable(file.getvalue()), shown)


@contextmanager
def _drawn(draw: Callable[[Axes], None], size: tuple[float, float], dpi: int) -> Iterator[Figure]:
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


class _LiveText(RendererSVG):
    """Writes text as text, which the browser draws in any script, whatever `svg.fonttype` is."""

    def draw_text(  # type: ignore[override]
        self, gc: Any, x: float, y: float, s: str, prop: Any, angle: float, **_: Any
    ) -> None:
        place = f"translate({x:.1f} {y:.1f}) rotate({-angle:g})"
        style = f"font-size: {prop.get_size_in_points():g}px; fill: {to_hex(gc.get_rgb())}"
        self.writer.element("text", s, transform=place, style=style)


def _embeddable(svg: str) -> str:
    """Without the style sheet, which would apply to the whole page, and with repeatable ids."""
    svg = re.sub(r'<style.*?</style>|(?<=<g) id="\w+(\.\w+)?"', "", svg[svg.index("<svg") :])
    random_id = re.compile(r'(?:(?<= id=")|(?<=href="#)|(?<="url\(#))[mp][0-9a-f]{10}')
    ids = list(dict.fromkeys(random_id.findall(svg)))
    prefix = zlib.crc32(random_id.sub("", svg).encode(errors="replace"))
    return random_id.sub(lambda found: f"c{prefix:x}-{ids.index(found[0])}", svg)
