"""Filling the templates. Whatever a user named is escaped, and none of it reaches a script."""

from collections.abc import Callable
from functools import cache, partial

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes

from invarep.evaluation.audit.display import UTILITIES, gap_title
from invarep.evaluation.audit.result import Audit, sections
from invarep.evaluation.frontier.tradeoff import Tradeoff, audited_point
from invarep.report import (
    audit_words,
    card_columns,
    comparisons,
    findings,
    images,
    side_plots,
    terms,
)
from invarep.report.audit_tables import brief_sections
from invarep.report.command import fit_command
from invarep.report.context import Context
from invarep.report.measures import UTILITY_MEANINGS, measures_of, setting_text
from invarep.report.plots import draw_frontier
from invarep.report.style import SIZE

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
        other_criteria=side_plots.other_criteria(tradeoff),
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
    chart = images.chart(partial(draw_frontier, tradeoff=tradeoff))
    return _render("notebook.html", tradeoff=tradeoff, chart=chart, measures=measures_of(tradeoff))


def _drawings(tradeoff: Tradeoff) -> dict[str, Callable[..., None] | None]:
    """Each plot that a page can have, or None where this one has no use for it."""
    measures, is_audited = measures_of(tradeoff), tradeoff.points[0].audit is not None
    has_criteria = tradeoff.task != "eraser" and side_plots.other_criteria(tradeoff)
    hides_gap = tradeoff.task == "encoder" and is_audited and list(measures)[1] == "probe"
    return {
        "frontier": draw_frontier,
        "gap": partial(draw_frontier, across="gap") if hides_gap else None,
        "neighbors": partial(draw_frontier, up="neighbors") if "neighbors" in measures else None,
        "probes": side_plots.draw_probes if "probe" in measures else None,
        "bound": side_plots.draw_bound if tradeoff.bound else None,
        "criteria": side_plots.draw_criteria if has_criteria else None,
    }


def _charts(draw: Callable[[Axes], None], is_main: bool) -> dict[str, images.Chart]:
    height = SIZE[1] if is_main else SMALL_CHART
    return {"wide": images.chart(draw, height), "narrow": images.chart(draw, height, phone=True)}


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
        audit_words=audit_words,
        audited_point=audited_point,
        brief_sections=brief_sections,
        card_columns=card_columns,
        comparisons=comparisons,
        findings=findings,
        gap_title=gap_title,
        setting_text=setting_text,
        terms=terms,
        UTILITIES=UTILITIES,
    )
    environment.filters |= {"figure": _figure, "count": "{:,}".format, "capital": terms.capital}
    return environment


def _figure(value: float | None, form: str = ".3f") -> str:
    return "\N{EN DASH}" if value is None else f"{value:{form}}"
