"""An audit for a terminal: paragraphs, and tables within 80 columns."""

from collections.abc import Iterator

from invarep.evaluation.audit.group_table import text_rows
from invarep.evaluation.audit.result import Audit, summary_rows
from invarep.report.audit_words import audit_findings


def audit_summary(audit: Audit) -> Iterator[str | list[list[str]]]:
    """Yield paragraphs, of which an empty one is a blank line, and tables with their headings."""
    yield [["", "with 95% interval", "by chance"], *summary_rows(audit)]
    yield from map(text_rows, audit.tables)
    if audit.selection_rate is not None:
        yield (
            f"Selected is the share predicted {audit.favorable_label!r}, and the ratio divides it "
            "by the highest group's. False + and false - are error rates, with that class as +."
        )
    for finding in audit_findings(audit):
        yield from ("", finding)
