"""What a report calls things, and how it writes a figure in a sentence."""

from invarep.criteria import CRITERIA
from invarep.evaluation.audit.group_table import GroupTable
from invarep.evaluation.audit.result import Audit
from invarep.metrics.intervals import Interval


def gap_meaning(name: str) -> str:
    """Completes "The groups differ ..."."""
    if name in CRITERIA:
        return CRITERIA[name].meaning
    return "in the share of their rows that would pass a cutoff, at the worst one"


def largest_difference(audit: Audit | None) -> str:
    if audit and any(table.is_reference_named for table in audit.tables):
        return "the most that a group falls short of the reference group"
    return "the largest difference between two groups"


def compared_tables(audit: Audit) -> tuple[GroupTable, ...]:
    """Those whose groups make the gap: the intersection's, or each attribute's."""
    return audit.tables[-1:] if audit.intersections else audit.tables


def with_interval(value: float, interval: Interval, form: str = ".3f") -> str:
    return f"{value:{form}} (95% interval {interval[0]:{form}} to {interval[1]:{form}})"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
