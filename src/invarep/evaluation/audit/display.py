"""The names under which utilities and gaps are shown."""

from invarep.criteria import CRITERIA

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
