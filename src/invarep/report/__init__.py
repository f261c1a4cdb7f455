"""Plots, pages and data files, from plain results."""

import os
from pathlib import Path

from invarep.evaluation.audit_result import Audit
from invarep.evaluation.tradeoff import Tradeoff
from invarep.report.context import Context

FRONTIER_FILES = ("frontier.json", "frontier.csv", "frontier.png", "report.html")
AUDIT_FILES = ("audit.json", "report.html")

__all__ = [
    "AUDIT_FILES",
    "FRONTIER_FILES",
    "Context",
    "audit_findings",
    "frontier_findings",
    "write_audit",
    "write_frontier",
]


def write_frontier(
    tradeoff: Tradeoff, folder: str | os.PathLike[str], context: Context
) -> list[Path]:
    """Write FRONTIER_FILES, and return their paths."""
    raise NotImplementedError


def write_audit(audit: Audit, folder: str | os.PathLike[str], context: Context) -> list[Path]:
    """Write AUDIT_FILES, and return their paths."""
    raise NotImplementedError


def frontier_findings(tradeoff: Tradeoff) -> list[str]:
    """The finding in plain words: what the chosen point costs, then each compared model."""
    raise NotImplementedError


def audit_findings(audit: Audit) -> list[str]:
    """The finding in plain words."""
    raise NotImplementedError
