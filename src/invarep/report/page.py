"""Filling the templates. Whatever a user named is escaped, and none of it reaches a script.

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
from functools import cache, partial
from itertools import groupby
from operator import attrgetter
from textwrap import fill
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text

from invarep.auditing.result import Audit, sections
from invarep.auditing.tables import UTILITIES, gap_title
from invarep.frontier.tradeoff import CardRow, Tradeoff, audited_point
from invarep.report import findings, measures
from invarep.report.audit_findings import audit_findings
from invarep.report.findings import title
from invarep.report.measures import UTILITY_MEANINGS, capital, measures_of, setting_text
from invarep.report.plots import (
    GREY,
    INK,
    SIZE,
    draw_bound,
    draw_criteria,
    draw_frontier,
    draw_probes,
    label_points,
    other_criteria,
    short_names,
)
from invarep.report.tables import Context, brief_sections, fit_command

# Plots as PNG, and as SVG to stand inside a page.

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


def chart_of(
    draw: Callable[[Axes], None], height: float = SIZE[1], *, phone: bool = False
) -> Chart:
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


# A scorecard's rows, grouped by column for the page.

MOST_COLUMNS = 40
"""Of a wider card, the page draws those that the budget changes most."""


@dataclass(frozen=True)
class CardColumn:
    name: str
    rows: Sequence[CardRow]

    @property
    def change(self) -> int:
        """The most that the budget moves two of its values against each other."""
        changes = [row.points - row.unconstrained for row in self.rows]
        return max(changes) - min(changes)

    @property
    def counts(self) -> bool:
        return any(row.points or row.unconstrained for row in self.rows)


def card_columns(card: Sequence[CardRow]) -> list[CardColumn]:
    """The most changed first. The base is left out."""
    columns = (
        CardColumn(name, list(rows)) for name, rows in groupby(card[1:], attrgetter("column"))
    )
    return sorted(columns, key=lambda column: -column.change)


def card_scale(tradeoff: Tradeoff) -> tuple[int, int]:
    """The lowest points of any card, and how far the highest lie above. All bars share them."""
    points = [0, *(row.points for point in tradeoff.points for row in point.card[1:])]
    return min(points), max(max(points) - min(points), 1)


# Filling the templates. Whatever a user named is escaped, and none of it reaches a script.

SMALL_CHART = 2.9


def frontier_page(tradeoff: Tradeoff, context: Context) -> str:
    charts = {
        name: draw and _charts(partial(draw, tradeoff=tradeoff), name == "frontier")
        for name, draw in _drawings(tradeoff).items()
    }
    return _render(
        "frontier.html",
        tradeoff=tradeoff,
        context=context,
        favorable_label=tradeoff.favorable_label,
        notes=tradeoff.notes,
        measures=measures_of(tradeoff),
        charts=charts,
        other_criteria=other_criteria(tradeoff),
        command=partial(fit_command, context, tradeoff.dial),
    )


def audit_page(audit: Audit, context: Context) -> str:
    return _render(
        "audit.html",
        audit=audit,
        sections=sections(audit),
        utility_meaning=UTILITY_MEANINGS[audit.utility_name],
        context=context,
        favorable_label=audit.favorable_label,
        notes=audit.notes,
    )


def notebook_view(tradeoff: Tradeoff) -> str:
    """A fragment with no script, and no style that could reach the rest of the notebook."""
    chart = chart_of(partial(draw_frontier, tradeoff=tradeoff))
    return _render("notebook.html", tradeoff=tradeoff, chart=chart, measures=measures_of(tradeoff))


def _drawings(tradeoff: Tradeoff) -> dict[str, Callable[..., None] | None]:
    """Each plot that a page can have, or None where this one has no use for it."""
    measures, is_audited = measures_of(tradeoff), tradeoff.points[0].audit is not None
    has_criteria = tradeoff.task != "eraser" and other_criteria(tradeoff)
    hides_gap = tradeoff.task == "encoder" and is_audited and list(measures)[1] == "probe"
    return {
        "frontier": draw_frontier,
        "gap": partial(draw_frontier, across="gap") if hides_gap else None,
        "neighbors": partial(draw_frontier, up="neighbors") if "neighbors" in measures else None,
        "probes": draw_probes if "probe" in measures else None,
        "bound": draw_bound if tradeoff.bound else None,
        "criteria": draw_criteria if has_criteria else None,
    }


def _charts(draw: Callable[[Axes], None], is_main: bool) -> dict[str, Chart]:
    height = SIZE[1] if is_main else SMALL_CHART
    return {"wide": chart_of(draw, height), "narrow": chart_of(draw, height, phone=True)}


def _render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("invarep.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        audit_findings=audit_findings,
        audited_point=audited_point,
        brief_sections=brief_sections,
        card_columns=card_columns,
        card_scale=card_scale,
        MOST_COLUMNS=MOST_COLUMNS,
        findings=findings,
        gap_title=gap_title,
        setting_text=setting_text,
        terms=measures,
        UTILITIES=UTILITIES,
    )
    environment.filters |= {"figure": _figure, "count": "{:,}".format, "capital": capital}
    return environment


def _figure(value: float | None, form: str = ".3f") -> str:
    return "\N{EN DASH}" if value is None else f"{value:{form}}"
