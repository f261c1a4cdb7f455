"""Plots as PNG, and as SVG to stand inside a page.

Neither pyplot nor `rcParams` is touched: both belong to the caller, who may be drawing in another
thread. What matters is set on each figure.
"""

import io
import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from textwrap import fill
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text

from invarep.evaluation.frontier.tradeoff import Tradeoff
from invarep.report.context import Context
from invarep.report.findings import title
from invarep.report.plots import draw_frontier, label_points
from invarep.report.style import GREY, INK, SIZE, short_names

PHONE_WIDTH, PNG_SIZE = 3.9, (8.0, 4.7)
CAPTION_WIDTH = 120  # characters
FALLBACK_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")
"""Used, where installed, for the scripts that matplotlib's own font lacks."""


@dataclass(frozen=True)
class Chart:
    svg: Markup
    places: dict[int, tuple[float, float]]  # of the first line's points: percent from left and top


def frontier_png(tradeoff: Tradeoff, context: Context) -> bytes:
    """The plot with the words that let it stand alone."""

    def draw(ax: Axes) -> None:
        draw_frontier(ax, tradeoff)
        label_points(ax, tradeoff)
        left: dict[str, Any] = {"x": 0.016, "ha": "left", "parse_math": False}
        ax.figure.suptitle(title(tradeoff), color=INK, fontsize=14, fontweight="bold", **left)
        ax.figure.supxlabel(_caption(tradeoff, context), color=GREY, fontsize=8.5, **left)

    with _drawn(draw, PNG_SIZE, dpi=180) as figure:
        FigureCanvasAgg(figure).print_png(file := io.BytesIO())
    return file.getvalue()


def chart(draw: Callable[[Axes], None], height: float = SIZE[1], *, phone: bool = False) -> Chart:
    """A phone gets a drawing of its own, since a shrunken one could not be read."""
    with _drawn(draw, (PHONE_WIDTH if phone else SIZE[0], height), dpi=72) as figure:
        metadata = dict.fromkeys(["Date", "Creator", "Type", "Format"])
        renderer = _LiveText(*figure.bbox.size, file := io.StringIO(), metadata=metadata)
        figure.draw(renderer)
        renderer.finalize()
    ax = figure.axes[0]
    places = 100 * (ax.transData - figure.transFigure).transform(ax.lines[0].get_xydata())
    shown = {i: (round(x, 2), round(100 - y, 2)) for i, (x, y) in enumerate(places.tolist())}
    svg = _embeddable(file.getvalue())
    return Chart(Markup(svg), {i: place for i, place in shown.items() if np.isfinite(place).all()})


class _LiveText(RendererSVG):
    """Writes text as text, which the browser draws in any script, whatever `svg.fonttype` is."""

    def draw_text(  # type: ignore[override]
        self, gc: Any, x: float, y: float, s: str, prop: Any, angle: float, **_: Any
    ) -> None:
        place = f"translate({x:.1f} {y:.1f}) rotate({-angle:g})"
        style = f"font-size: {prop.get_size_in_points():g}px; fill: {to_hex(gc.get_rgb())}"
        self.writer.element("text", s, transform=place, style=style)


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


def _embeddable(svg: str) -> str:
    """Without the style sheet, which would apply to the whole page, and with repeatable ids."""
    svg = re.sub(r'<style.*?</style>|(?<=<g) id="\w+(\.\w+)?"', "", svg[svg.index("<svg") :])
    random_id = re.compile(r'(?:(?<= id=")|(?<=href="#)|(?<="url\(#))[mp][0-9a-f]{10}')
    ids = list(dict.fromkeys(random_id.findall(svg)))
    prefix = zlib.crc32(random_id.sub("", svg).encode(errors="replace"))
    return random_id.sub(lambda found: f"c{prefix:x}-{ids.index(found[0])}", svg)


def _caption(tradeoff: Tradeoff, context: Context) -> str:
    names = (context.file_name, ", ".join(context.sensitive), repr(tradeoff.favorable_label))
    file, groups, label = (short_names([name])[0] for name in names)
    text = f"On {tradeoff.n_test:,} test rows of {file}, with groups by {groups}."
    if tradeoff.favorable_label is not None:
        text += f" The favourable outcome is {label}."
    return fill(text, CAPTION_WIDTH)
