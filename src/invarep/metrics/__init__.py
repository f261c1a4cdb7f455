"""Measures of dependence and of gaps between groups."""

from invarep.metrics.dependence import dep, hsic, kcc
from invarep.metrics.gaps import (
    demographic_parity_gap,
    equal_opportunity_gap,
    equalized_odds_gap,
    kolmogorov_smirnov_gap,
)

__all__ = [
    "demographic_parity_gap",
    "dep",
    "equal_opportunity_gap",
    "equalized_odds_gap",
    "hsic",
    "kcc",
    "kolmogorov_smirnov_gap",
]
