"""Plots as PNG, and as SVG to stand inside a page. No pyplot, so no window and no backend."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from textwrap import fill
from typing import Any

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.layout_engine import ConstrainedLayoutEngine

from invarep.evaluation.frontier.tradeoff import Tradeoff
from invarep.report.context import Context
from invarep.report.plots import (
    GREY,
    INK,
    N_COLUMNS,
    SIZE,
    draw_frontier,
    label_points,
    shortened,
)
from invarep.report.words import TITLE

Draw = Callable[[Axes, Tradeoff, int], None]

PHONE_WIDTH, PNG_SIZE = 3.9, (8.0, 5.0)
CAPTION_WIDTH = 120  # characters
FALLBACK_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")
"""Used, where installed, for the scripts that matplotlib's own font lacks."""


@dataclass(frozen=True)
class Chart:
    svg: Markup
    places: list[tuple[float, float]]  # of the main curve's points: percent from left and top


def frontier_png(tradeoff: Tradeoff, context: Context) -> bytes:
    """The plot with the words that let it stand alone."""
    layout = ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.08)
    with _plain_style():
        figure, file = Figure(PNG_SIZE, layout=layout), io.BytesIO()
        draw_frontier(ax := figure.subplots(), tradeoff)
        label_points(ax, tradeoff)
        left: dict[str, Any] = {"x": 0.016, "ha": "left", "parse_math": False}
        figure.suptitle(TITLE, color=INK, fontsize=14, fontweight="bold", **left)
        figure.supxlabel(_caption(tradeoff, context), color=GREY, fontsize=8.5, **left)
        figure.savefig(file, format="png", dpi=180)
    return file.getvalue()


def chart(draw: Draw, tradeoff: Tradeoff, height: float = SIZE[1], *, phone: bool = False) -> Chart:
    """A phone gets a drawing of its own, since a shrunken one could not be read."""
    with _plain_style():
        size = (PHONE_WIDTH if phone else SIZE[0], height)
        figure, file = Figure(size, layout="constrained"), io.StringIO()
        draw(ax := figure.subplots(), tradeoff, 1 if phone else N_COLUMNS)
        figure.savefig(file, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type"]))
    to_figure = ax.transData + figure.transFigure.inverted()
    places = 100 * to_figure.transform([(p.gap, p.utility) for p in tradeoff.points])
    svg = file.getvalue()
    # Its style sheet would apply to the whole page, and its groups' names recur in every chart.
    svg = re.sub(r'<style.*?</style>|(?<=<g) id="\w+(\.\w+)?"', "", svg[svg.index("<svg") :])
    return Chart(Markup(svg), [(round(x, 2), round(100 - y, 2)) for x, y in places.tolist()])


def _caption(tradeoff: Tradeoff, context: Context) -> str:
    text = f"On {tradeoff.n_test:,} test rows of {shortened(context.file_name)}"
    text += f", with groups by {shortened(', '.join(context.sensitive))}."
    if tradeoff.favorable_label is not None:
        text += f" The favourable outcome is {shortened(repr(tradeoff.favorable_label))}."
    return fill(text, CAPTION_WIDTH)


@contextmanager
def _plain_style() -> Iterator[None]:
    installed = {font.name for font in fontManager.ttflist}
    fonts = ["DejaVu Sans", *(name for name in FALLBACK_FONTS if name in installed), "sans-serif"]
    settings = {"svg.fonttype": "none", "svg.hashsalt": "invarep", "font.family": fonts}
    with style.context(["default", settings]), warnings.catch_warnings():
        # A page's text is drawn by the browser. In a PNG such a letter shows as a box.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield
