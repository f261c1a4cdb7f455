"""Plots as PNG, and as SVG to stand inside a page. No pyplot, so no window and no backend."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from invarep.evaluation.tradeoff import Tradeoff
from invarep.report.plots import SIZE, draw_frontier

Draw = Callable[[Axes, Tradeoff, int], None]

PHONE_WIDTH = 3.9
FALLBACK_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")
"""Used, where installed, for the scripts that matplotlib's own font lacks."""


@dataclass(frozen=True)
class Chart:
    svg: Markup
    places: list[tuple[float, float]]  # of the main curve's points: percent from left and top


def frontier_png(tradeoff: Tradeoff) -> bytes:
    with _plain_style():
        figure, file = Figure(SIZE, layout="constrained"), io.BytesIO()
        draw_frontier(figure.subplots(), tradeoff)
        caption = f"On {tradeoff.n_test:,} test rows."
        if tradeoff.favorable_label is not None:
            caption += f" The favourable outcome is {tradeoff.favorable_label!r}."
        figure.supxlabel(caption, fontsize=8, x=0.01, ha="left", parse_math=False)
        figure.savefig(file, format="png", dpi=160)
    return file.getvalue()


def chart(draw: Draw, tradeoff: Tradeoff, height: float = SIZE[1], *, phone: bool = False) -> Chart:
    """A phone gets a drawing of its own, since a shrunken one could not be read."""
    with _plain_style():
        size = (PHONE_WIDTH if phone else SIZE[0], height)
        figure, file = Figure(size, layout="constrained"), io.StringIO()
        draw(ax := figure.subplots(), tradeoff, 1 if phone else 3)
        figure.savefig(file, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type"]))
    to_figure = ax.transData + figure.transFigure.inverted()
    places = 100 * to_figure.transform([(p.gap, p.utility) for p in tradeoff.points])
    svg = file.getvalue()
    # Its style sheet would apply to the whole page, and its groups' names recur in every chart.
    svg = re.sub(r'<style.*?</style>|(?<=<g) id="\w+(\.\w+)?"', "", svg[svg.index("<svg") :])
    return Chart(Markup(svg), [(round(x, 2), round(100 - y, 2)) for x, y in places.tolist()])


@contextmanager
def _plain_style() -> Iterator[None]:
    installed = {font.name for font in fontManager.ttflist}
    fonts = ["DejaVu Sans", *(name for name in FALLBACK_FONTS if name in installed), "sans-serif"]
    settings = {"svg.fonttype": "none", "svg.hashsalt": "invarep", "font.family": fonts}
    with style.context(["default", settings]), warnings.catch_warnings():
        # A page's text is drawn by the browser. In a PNG such a letter shows as a box.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield
