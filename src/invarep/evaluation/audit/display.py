"""The names under which utilities and gaps are shown."""

import math

from invarep.criteria import CRITERIA
from invarep.metrics.ratios import FOUR_FIFTHS

UTILITIES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "r2": "R²",
    "mean_r2": "mean R²",
    "variance_kept": "variance kept",
}


def gap_title(name: str) -> str:
    """`name` is a criterion's, or "kolmogorov_smirnov"."""
    return f"{CRITERIA[name].title if name in CRITERIA else 'Kolmogorov-Smirnov'} gap"


def ratio_text(value: float, line: float = FOUR_FIFTHS) -> str:
    """Three decimals, rounded away from a line that the nearest would carry the ratio across."""
    shown = round(value, 3)
    if any((shown < mark) != (value < mark) for mark in (line, FOUR_FIFTHS)):
        shown += math.copysign(0.001, value - shown)
    return f"{shown:.3f}"


def line_title(line: float) -> str:
    return "four fifths" if line == FOUR_FIFTHS else f"{line:g}"


def p_text(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"
