"""Filling the templates. Whatever a user named is escaped, and none of it reaches a script."""

from functools import cache, partial

from jinja2 import Environment, PackageLoader, StrictUndefined

from invarep.evaluation.audit.display import UTILITIES, gap_title
from invarep.evaluation.audit.result import Audit, sections
from invarep.evaluation.audit.sections import RATIOS
from invarep.evaluation.frontier.tradeoff import Tradeoff
from invarep.report import audit_words, images, plots, terms, words
from invarep.report.audit_tables import brief_sections
from invarep.report.command import fit_command
from invarep.report.context import Context

SMALL_CHART = 3.3


def frontier_page(tradeoff: Tradeoff, context: Context) -> str:
    def charts(draw: images.Draw, height: float) -> dict[str, images.Chart]:
        return {
            "wide": images.chart(draw, tradeoff, height),
            "narrow": images.chart(draw, tradeoff, height, phone=True),
        }

    audit = tradeoff.points[0].audit
    is_probed = any(map(words.leak_of, tradeoff.points))
    return _render(
        "frontier.html",
        tradeoff=tradeoff,
        context=context,
        favorable_label=tradeoff.favorable_label,
        notes=tradeoff.notes,
        frontier=charts(plots.draw_frontier, plots.SIZE[1]),
        criteria=audit and len(audit.gaps) > 1 and charts(plots.draw_criteria, SMALL_CHART),
        leakage=is_probed and charts(plots.draw_leakage, SMALL_CHART),
        command=partial(fit_command, context, tradeoff.dial),
    )


def audit_page(audit: Audit, context: Context) -> str:
    return _render(
        "audit.html",
        audit=audit,
        sections=sections(audit),
        context=context,
        favorable_label=audit.favorable_label,
        notes=audit.notes,
    )


def notebook_view(tradeoff: Tradeoff) -> str:
    """A fragment with no script, and no style that could reach the rest of the notebook."""
    chart = images.chart(plots.draw_frontier, tradeoff)
    return _render("notebook.html", tradeoff=tradeoff, chart=chart)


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
    environment.globals |= {
        "words": words,
        "audit_words": audit_words,
        "brief_sections": brief_sections,
    }
    environment.globals |= {
        "terms": terms,
        "UTILITIES": UTILITIES,
        "RATIOS": RATIOS,
        "gap_title": gap_title,
    }
    environment.filters |= {"figure": _figure, "count": "{:,}".format, "capital": terms.capital}
    return environment


def _figure(value: float | None, form: str = ".3f") -> str:
    return "\N{EN DASH}" if value is None else f"{value:{form}}"
