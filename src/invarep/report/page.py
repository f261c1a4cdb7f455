"""The HTML pages. Whatever a user named is escaped, and none of it reaches a script."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from invarep.auditing.result import Audit, sections
from invarep.auditing.tables import UTILITIES, TableSection, gap_title
from invarep.criteria import CRITERIA, every_class
from invarep.frontier.tradeoff import CardRow, Tradeoff, audited_point
from invarep.report import findings, measures
from invarep.report.tables import fit_command

BRIEF = {"n_rows", "selection_rate", "impact_ratio", "base_rate", "error_rate"}
BRIEF |= {"false_positive_rate", "false_negative_rate"}

MOST_COLUMNS = 40
"""Of a wider card, the page draws those that the budget changes most."""


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


def brief_sections(audit: Audit) -> list[TableSection]:
    """Rates and errors in one table, and each class's rates if there are several."""
    found = sections(audit)
    if not audit.classes:
        return [found["main"]]
    columns = [c for c in found["main"].columns if c.field in BRIEF or c.field == "class_rates"]
    columns += [c for section in found.values() for c in section.columns if c.field in BRIEF]
    brief = replace(found["main"], columns=list(dict.fromkeys(columns)))
    return [brief, *(section for name, section in found.items() if name.startswith("classes"))]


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


def card_columns(card: Sequence[CardRow]) -> Iterator[dict[str, Any]]:
    """Each with how far the budget moves an applicant's points, less what it moves all by."""
    for name, group in groupby(card[1:], attrgetter("column")):  # the base is no column
        rows = list(group)
        changes = np.array([row.points - row.unconstrained for row in rows])
        sizes = [row.n_rows or 0 for row in rows]
        change = np.average(abs(changes - np.average(changes, weights=sizes)), weights=sizes)
        counts = any(row.points or row.unconstrained for row in rows)
        yield {"name": name, "rows": rows, "change": change, "counts": counts}


def card_scale(tradeoff: Tradeoff) -> tuple[int, int]:
    """The lowest points of any card, and how far the highest lie above. All bars share them."""
    points = [0, *(row.points for point in tradeoff.points for row in point.card[1:])]
    return min(points), max(max(points) - min(points), 1)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("invarep.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    tables = brief_sections, compared_rates, card_columns, card_scale, sections
    for function in (*tables, audited_point, fit_command, gap_title):
        environment.globals[function.__name__] = function
    environment.globals.update(
        findings=findings, words=measures, UTILITIES=UTILITIES, MOST_COLUMNS=MOST_COLUMNS
    )
    environment.filters.update(figure=_figure, count="{:,}".format, capital=measures.capital)
    return environment


def _figure(value: float | None, form: str = ".3f") -> str:
    return "\N{EN DASH}" if value is None else f"{value:{form}}"
