"""An audit's groups as a frame for audit.csv, and the columns that a frontier's page shows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from invarep.criteria import CRITERIA
from invarep.evaluation.audit.figures import QUANTILES
from invarep.evaluation.audit.group_table import Group
from invarep.evaluation.audit.result import Audit, sections
from invarep.evaluation.audit.sections import TableSection

BRIEF = {"n_rows", "selection_rate", "impact_ratio", "base_rate", "error_rate"}
BRIEF |= {"false_positive_rate", "false_negative_rate"}


def audit_frame(audit: Audit) -> pl.DataFrame:
    """One row for each group of each table. Columns that apply to no group are left out."""
    rows = [
        {"attribute": ", ".join(table.columns), "within": table.within, "group": group.name}
        | {"reference": table.reference, "n_unknown": table.n_unknown}
        | dict(_cells(group, audit))
        for table in audit.tables + audit.tables_within
        for group in table.groups
    ]
    frame = pl.DataFrame(rows, infer_schema_length=None)
    return pl.DataFrame([column for column in frame if column.null_count() < frame.height])


def brief_sections(audit: Audit) -> list[TableSection]:
    """Rates and errors in one table, and each class's rates if there are several."""
    found = sections(audit)
    if not audit.classes:
        return [found["main"]]
    columns = [c for section in found.values() for c in section.columns if c.field in BRIEF]
    marked = CRITERIA[audit.criterion].by_class
    brief = replace(found["main"], columns=list(dict.fromkeys(columns)), marks_cells=marked)
    return [brief, *(section for name, section in found.items() if name.startswith("classes"))]


def _cells(group: Group, audit: Audit) -> Iterator[tuple[str, Any]]:
    for field, value in vars(group).items():
        if field.endswith("_interval"):
            name = field.removesuffix("_interval")
            yield from zip((f"{name}_low", f"{name}_high"), value or (None, None), strict=True)
        elif field == "class_rates":
            names = [f"rate_of_{label}" for label in audit.classes]
            yield from zip(names, value or [None] * len(names), strict=True)
        elif field == "quantiles":
            yield from zip((f"quantile_{100 * q:.0f}" for q in QUANTILES), value, strict=True)
        elif field == "small_classes":
            yield field, "; ".join(map(str, value)) or None
        elif field != "name":
            yield field, value
