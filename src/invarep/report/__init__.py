"""Plots, pages and data files, from plain results."""

import json
import os
from pathlib import Path
from typing import Any

from invarep._display import to_plain
from invarep._files import write_together
from invarep.auditing.result import Audit, published
from invarep.frontier.tradeoff import Tradeoff
from invarep.io import table_bytes
from invarep.report.audit_findings import audit_findings, audit_summary
from invarep.report.page import render
from invarep.report.tables import (
    FORMAT,
    Context,
    audit_frame,
    fit_command,
    frontier_dict,
    frontier_frame,
    frontier_summary,
)

FRONTIER_FILES = ("frontier.json", "frontier.csv", "frontier.png", "report.html")
AUDIT_FILES = ("audit.json", "audit.csv", "report.html")

__all__ = [
    "AUDIT_FILES",
    "FRONTIER_FILES",
    "Context",
    "audit_findings",
    "audit_summary",
    "fit_command",
    "frontier_summary",
    "write_audit",
    "write_frontier",
]


def write_frontier(
    tradeoff: Tradeoff, folder: str | os.PathLike[str], context: Context
) -> list[Path]:
    """Write FRONTIER_FILES as a set, and return their paths."""
    from invarep.report.plots import frontier_png, page_charts  # an audit need not wait for these

    contents = (
        _json(frontier_dict(tradeoff, context)),
        table_bytes(frontier_frame(tradeoff)),
        frontier_png(tradeoff, context),
        _page("frontier.html", context, tradeoff, charts=page_charts(tradeoff)),
    )
    return write_together(folder, dict(zip(FRONTIER_FILES, contents, strict=True)))


def write_audit(audit: Audit, folder: str | os.PathLike[str], context: Context) -> list[Path]:
    """Write AUDIT_FILES as a set, and return their paths."""
    shown, findings = published(audit), audit_findings(audit)
    data = {"format": FORMAT, "data": to_plain(context), "findings": findings}
    contents = (
        _json(data | audit.to_dict()),
        table_bytes(audit_frame(shown)),
        _page("audit.html", context, shown, paragraphs=findings),
    )
    return write_together(folder, dict(zip(AUDIT_FILES, contents, strict=True)))


def _json(data: dict[str, Any]) -> bytes:
    return (json.dumps(data, indent=1, allow_nan=False) + "\n").encode()


def _page(template: str, context: Context, result: Tradeoff | Audit, **values: object) -> bytes:
    page = render(template, context=context, result=result, **values)
    return page.encode(errors="replace")  # a file's name need not be valid Unicode
