"""The HTML pages, with their plots inline.

Whatever a user named is escaped, and none of it reaches a script.
"""

import io
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.colors import to_hex

from invarep.auditing.result import Audit, published, sections
from invarep.auditing.tables import UTILITIES, TableSection, gap_title
from invarep.criteria import CRITERIA, every_class
from invarep.frontier.tradeoff import CardRow, Tradeoff, audited_point
from invarep.report import findings
from invarep.report.audit_findings import audit_findings
from invarep.report.measures import (
    DIALS,
    UTILITY_MEANINGS,
    capital,
    gap_meaning,
    largest_difference,
    measures_of,
    setting_text,
    value_text,
)
from invarep.report.plots import (
    SIZE,
    draw_criteria,
    draw_frontier,
    draw_probes,
    drawn,
    other_criteria,
)
from invarep.report.tables import Context, brief_sections, fit_command

PHONE_WIDTH, SMALL_CHART = 3.9, 2.9  # inches

MOST_COLUMNS = 40
"""Of a wider card, the page draws those that the budget changes most."""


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
    shown = published(audit)
    return _render(
        "audit.html",
        audit=shown,
        paragraphs=audit_findings(audit),
        sections=sections(shown),
        utility_meaning=UTILITY_MEANINGS[audit.utility_name],
        context=context,
        favorable_label=audit.favorable_label,
        notes=audit.notes,
    )


def notebook_view(tradeoff: Tradeoff) -> str:
    """A fragment with no script, and no style that could reach the rest of the notebook."""
    chart = chart_of(partial(draw_frontier, tradeoff=tradeoff))
    return _render("notebook.html", tradeoff=tradeoff, chart=chart, measures=measures_of(tradeoff))


@dataclass(frozen=True)
class Chart:
    svg: Markup
    places: dict[int, tuple[float, float]]  # of the first line's points: percent from left and top


def chart_of(
    draw: Callable[[Axes], None], height: float = SIZE[1], *, phone: bool = False
) -> Chart:
    """A phone gets a drawing of its own, since a shrunken one could not be read."""
    with drawn(draw, (PHONE_WIDTH if phone else SIZE[0], height), dpi=72) as figure:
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


def _embeddable(svg: str) -> str:
    """Without the style sheet, which would apply to the whole page, and with repeatable ids."""
    svg = re.sub(r'<style.*?</style>|(?<=<g) id="\w+(\.\w+)?"', "", svg[svg.index("<svg") :])
    random_id = re.compile(r'(?:(?<= id=")|(?<=href="#)|(?<="url\(#))[mp][0-9a-f]{10}')
    ids = list(dict.fromkeys(random_id.findall(svg)))
    prefix = zlib.crc32(random_id.sub("", svg).encode(errors="replace"))
    return random_id.sub(lambda found: f"c{prefix:x}-{ids.index(found[0])}", svg)


@dataclass(frozen=True)
class CardColumn:
    name: str
    rows: Sequence[CardRow]

    @property
    def change(self) -> float:
        """How far the budget moves an applicant's points on average, less what it moves all by."""
        changes = np.array([row.points - row.unconstrained for row in self.rows])
        sizes = [row.n_rows or 0 for row in self.rows]
        return float(np.average(abs(changes - np.average(changes, weights=sizes)), weights=sizes))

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


def compared_rates(free: Audit, audit: Audit) -> TableSection:
    """The columns that make the gap, with no budget or at a point."""
    found = sections(audit)
    columns = {(c.field, c.place): c for section in found.values() for c in section.columns}
    pairs = (pair for pair in (free.contrast, audit.contrast) if pair and audit.classes)
    fields = ["mean_prediction", "selection_rate"]
    if (criterion := CRITERIA[audit.criterion]).by_class:  # first, to be in sight on a phone
        both = ["false_positive_rate"] * (criterion.compares is every_class)
        fields = ["false_negative_rate", *both, *fields]
    wanted: list[tuple[str, int | None]] = [(field, None) for field in fields]
    wanted += [("class_rates", audit.classes.index(pair.predicted_class)) for pair in pairs]
    kept = [columns[key] for key in dict.fromkeys(wanted) if key in columns]
    titled = (c if c.place is None else replace(c, title=f"Given “{c.title}”") for c in kept)
    return replace(found["main"], columns=list(titled) or found["main"].columns[1:2])


def _drawings(tradeoff: Tradeoff) -> dict[str, Callable[..., None] | None]:
    """Each plot that a page can have, or None where this one has no use for it."""
    measures, is_audited = measures_of(tradeoff), tradeoff.points[0].audit is not None
    has_criteria = tradeoff.task != "eraser" and other_criteria(tradeoff)
    hides_gap = tradeoff.task == "encoder" and is_audited and list(measures)[1] == "probe"
    whole = partial(draw_frontier, across="gap", reach=np.inf)
    return {
        "frontier": draw_frontier,
        "gap": whole if hides_gap or tradeoff.bound else None,
        "neighbors": partial(draw_frontier, up="neighbors") if "neighbors" in measures else None,
        "probes": draw_probes if "probe" in measures else None,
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
        audited_point=audited_point,
        brief_sections=brief_sections,
        card_columns=card_columns,
        card_scale=card_scale,
        compared_rates=compared_rates,
        DIALS=DIALS,
        value_text=value_text,
        MOST_COLUMNS=MOST_COLUMNS,
        findings=findings,
        gap_meaning=gap_meaning,
        gap_title=gap_title,
        largest_difference=largest_difference,
        setting_text=setting_text,
        UTILITIES=UTILITIES,
    )
    environment.filters |= {"figure": _figure, "count": "{:,}".format, "capital": capital}
    return environment


def _figure(value: float | None, form: str = ".3f") -> str:
    return "\N{EN DASH}" if value is None else f"{value:{form}}"
