"""An audit for a terminal: paragraphs, and tables within 80 columns."""

from collections.abc import Iterator

from invarep.evaluation.audit.result import MOST_PRINTED, Audit, summary_rows, text_tables
from invarep.report.audit_words import audit_findings


def audit_summary(audit: Audit) -> Iterator[str | list[list[str]]]:
    """Yield paragraphs, of which an empty one is a blank line, and tables with their headings."""
    yield [["", "with 95% interval", "by chance"], *summary_rows(audit)]
    for section, tables in text_tables(audit):
        yield from tables
        if key := section.key(brief=True):
            yield key
    if len(audit.tables_within) > MOST_PRINTED:
        yield "Each stratum's own rates are on the page and in audit.csv."
    for finding in audit_findings(audit):
        yield from ("", finding)
