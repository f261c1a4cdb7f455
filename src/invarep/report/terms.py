"""What a report calls things, and how it writes a figure in a sentence."""

from invarep.criteria import CRITERIA
from invarep.metrics.intervals import Interval


def gap_meaning(name: str) -> str:
    """Completes "The groups differ ..."."""
    if name in CRITERIA:
        return CRITERIA[name].meaning
    return "in the share of their rows that would pass a cutoff, at the worst one"


def with_interval(value: float, interval: Interval, form: str = ".3f") -> str:
    return f"{value:{form}} (95% interval {interval[0]:{form}} to {interval[1]:{form}})"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
